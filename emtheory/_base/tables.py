"""Named arrays and texts as a table, for a terminal and for a notebook."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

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
        first, *rest = (max(map(len, column)) for column in zip(*rows))
        lines = [
            (row[0].ljust(first) + "".join(c.rjust(w + 2) for c, w in zip(row[1:], rest))).rstrip()
            for row in rows
        ]
        above, below = ([textwrap.fill(line, _WIDTH) for line in part] for part in (above, below))
        return "\n\n".join("\n".join(part) for part in (above, lines, below) if part)

    def _repr_html_(self) -> str:
        above, rows, below = self._parts()
        head, *body = (
            "<tr>" + "".join(_cell(cell, i, j) for j, cell in enumerate(row)) + "</tr>"
            for i, row in enumerate(rows)
        )
        table = f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
        before, after = ("<br>".join(map(_escaped, part)) for part in (above, below))
        # These classes keep MathJax from reading a column's name as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{before}</p>'
            f'<div style="overflow-x:auto;margin-bottom:0.6em">{table}</div><p>{after}</p></div>'
        ).replace("<p></p>", "")


def _cell(content: str, i: int, j: int) -> str:
    tag, side = "td" if i and j else "th", "right" if j else "left"
    weight = "normal" if i else "bold"
    style = f"text-align:{side};font-weight:{weight};white-space:nowrap;padding:0.1em 0.6em"
    return f'<{tag} style="{style}">{_escaped(content)}</{tag}>'


def _escaped(content: str) -> str:
    """JupyterLab's MathJax reads every class, but it does not pair dollars across elements."""
    return html.escape(content).replace("$", "<span>$</span>")


def text(rows: Mapping[str, Any]) -> str:
    width = max(map(len, rows), default=0) + 2
    return "\n".join(
        f"{name if i == 0 else '':{width}}{line}"
        for name, value in rows.items()
        for i, line in enumerate(filter(None, _shown(value).splitlines()))
    )


def markup(rows: Mapping[str, Any]) -> str:
    body = "".join(
        f"<tr><th {_CELL}>{html.escape(name)}</th><td {_CELL}>{html.escape(_shown(v))}</td></tr>"
        for name, v in rows.items()
    )
    return f"<table>{body}</table>"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=60, max_line_width=60)
    return value if isinstance(value, str) else f"{value:.6g}"
