"""The package's functions whose docstrings name a result, as in: Chapter 16, "Its title"."""

import ast
import re
import textwrap
from dataclasses import dataclass
from functools import cache

from book.tools import sources

_NAMES_A_RESULT = re.compile(r'Chapter (\d+), "([^"]+)"')


@dataclass(frozen=True)
class Implementation:
    chapter: int
    title: str
    file: str
    name: str
    source: str

    def is_of(self, result: sources.Result) -> bool:
        return (sources.number(result.page), result.title) == (self.chapter, self.title)


@cache
def implementations() -> list[Implementation]:
    found = []
    # The definitions come before their fast forms.
    paths = sorted((sources.ROOT / "emtheory").rglob("*.py"), key=lambda p: ("_fast" in p.parts, p))
    for path in paths:
        text, file = sources.text(path), path.relative_to(sources.ROOT).as_posix()
        if not _NAMES_A_RESULT.search(text):
            continue
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.FunctionDef):
                continue
            docstring = " ".join((ast.get_docstring(node) or "").split())
            source = textwrap.dedent(ast.get_source_segment(text, node, padded=True) or "")
            for chapter, title in _NAMES_A_RESULT.findall(docstring):
                found.append(Implementation(int(chapter), title, file, node.name, source))
    return found


@cache
def by_label() -> dict[str, list[Implementation]]:
    return {r.label: [i for i in implementations() if i.is_of(r)] for r in sources.results()}
