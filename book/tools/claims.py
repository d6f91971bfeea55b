"""The tests that claim the book's results, as the page shows them."""

import ast
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from book.tools import excerpts, sources


@dataclass(frozen=True)
class Test:
    label: str
    path: Path
    name: str
    source: str

    @property
    def id(self) -> str:
        return f"{self.path.relative_to(sources.ROOT).as_posix()}::{self.name}"

    @property
    def shown(self) -> str:
        """Its source, with that of any model-wide law that it calls."""
        laws = [
            source
            for name, _, source in _functions(sources.ROOT / "emtheory/laws/_identities.py")
            if f"laws.{name}(" in self.source
        ]
        return "\n\n\n".join([self.source, *laws])

    @cached_property
    def script(self) -> str:
        """It with its imports and helpers, ready to run outside pytest."""
        code = re.sub(r"@pytest\.mark\.claim.*\n", "", self.source)
        code = code.replace("@given(", "@settings(deadline=None)\n@given(") + f"\n\n{self.name}()"
        module = re.sub(r"from tests\.\S+ import (\([^)]*\)|.*)", "", sources.text(self.path))
        earlier = [sources.text(sources.ROOT / "tests/cases.py"), module]
        needed = excerpts.needed(code, "\n".join(["from hypothesis import settings", *earlier]))
        return f"{needed}\n\n{code}"


@cache
def tests() -> list[Test]:
    return [
        Test(label, path, name, source)
        for path in sorted((sources.ROOT / "tests/claims").glob("test_*.py"))
        for name, labels, source in _functions(path)
        for label in labels
    ]


@cache
def _functions(path: Path) -> list[tuple[str, list[str], str]]:
    """Each top-level function's name, claimed labels and source."""
    text = sources.text(path)
    lines, found = text.splitlines(), []
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(mark.lineno for mark in node.decorator_list)])
            labels = [
                ast.literal_eval(mark.args[0])
                for mark in node.decorator_list
                if isinstance(mark, ast.Call) and ast.unparse(mark.func) == "pytest.mark.claim"
            ]
            found.append((node.name, labels, "\n".join(lines[first - 1 : node.end_lineno])))
    return found
