"""Named arrays and texts as a table, for a terminal and for a notebook."""

import html
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from tabulate import tabulate

_CELL = 'style="text-align:left;vertical-align:top;white-space:pre;font-family:monospace"'
_WIDTH = 74

#: Lines above, the rows of a table with its heading first, and paragraphs below.
Parts: TypeAlias = tuple[Sequence[str], Sequence[Sequence[str]], Sequence[str]]


class Report:
    """Something that shows as a table, whose first column is text and the rest numbers."""

    def _parts(self) -> Parts:
        raise NotImplementedError

    def __repr__(self) -> str:
        above, rows, below = self._parts()
        rows = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
        sides = ["left"] + ["right"] * (len(rows[0]) - 1)
        parts = _filled(above), _plain(rows, sides), _filled(below)
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        above, (head, *body), below = self._parts()
        rows = "".join(_row(row, "td", "normal") for row in body)
        table = f"<table><thead>{_row(head, 'th', 'bold')}</thead><tbody>{rows}</tbody></table>"
        # These classes keep MathJax from reading a column's name as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{_paragraph(above)}'
            f'<div style="overflow-x:auto;margin-bottom:0.6em">{table}</div>'
            f"{_paragraph(below)}</div>"
        )


def _plain(rows: Sequence[Sequence[str]], sides: Sequence[str] | None = None) -> str:
    return tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True)


def _filled(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(line, _WIDTH) for line in lines)


def _paragraph(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(escaped, lines))}</p>" if lines else ""


def _row(cells: Sequence[str], tag: str, weight: str) -> str:
    """A notebook's style sheet sets each cell, so each needs a style, which tabulate cannot add."""
    label, *numbers = map(escaped, cells)
    style = f"font-weight:{weight};white-space:nowrap;padding:0.1em 0.6em"
    rest = "".join(f'<{tag} style="text-align:right;{style}">{n}</{tag}>' for n in numbers)
    return f'<tr><th style="text-align:left;{style}">{label}</th>{rest}</tr>'


def escaped(content: str) -> str:
    """JupyterLab's MathJax reads every class, but it does not pair dollars across elements."""
    return html.escape(content).replace("$", "<span>$</span>")


def text(rows: Mapping[str, Any]) -> str:
    # NumPy puts blank lines between the matrices of a stack.
    return _plain([(name, re.sub(r"\n+", "\n", _shown(value))) for name, value in rows.items()])


def markup(rows: Mapping[str, Any]) -> str:
    body = "".join(
        f"<tr><th {_CELL}>{escaped(name)}</th><td {_CELL}>{escaped(_shown(value))}</td></tr>"
        for name, value in rows.items()
    )
    return f"<table>{body}</table>"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=60, max_line_width=60)
    return value if isinstance(value, str) else f"{value:.6g}"
