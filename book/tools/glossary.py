"""The glossary's terms, and where the chapters use them."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from book.tools import sources

PAGE = sources.ROOT / "book/reference/glossary.md"
_ENTRY = re.compile(r"^(?P<names>(?:[\w#].*\n)+)(?P<text>  .*(?:\n  .*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Term:
    names: tuple[str, ...]
    text: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Any of the names, perhaps in the plural, capitalised or broken across lines."""
        forms = [
            f"[{name[0]}{name[0].upper()}]" + r"\s+".join(map(re.escape, name[1:].split(" ")))
            for name in self.names
        ]
        either = "|".join(re.sub("y$", "(?:y|ies)", form).replace("'", "['’]") for form in forms)
        return re.compile(rf"(?<![\w-])(?:{either})(?:e?s)?(?![\w-])")

    @cached_property
    def chapters(self) -> list[Path]:
        # A plain search for a stem rules out most pages, far sooner than the pattern can.
        stems = [max(re.findall(r"\w+", name), key=len).lower()[:-1] for name in self.names]
        likely = [page for page, text in _lowered().items() if any(s in text for s in stems)]
        return [page for page in likely if self.pattern.search(_texts()[page])]

    @cached_property
    def home(self) -> Path:
        """The first chapter that has it in bold."""
        for page in self.chapters:
            if re.search(rf"\*\*{self.pattern.pattern}\*\*", _texts()[page]):
                return page
        raise ValueError(f"no chapter has the glossary's {self.names[0]!r} in bold")


@cache
def terms() -> list[Term]:
    entries = _ENTRY.finditer(sources.text(PAGE))
    return [Term(tuple(entry["names"].splitlines()), entry["text"]) for entry in entries]


@cache
def _texts() -> dict[Path, str]:
    return {page: sources.text(page) for page in sources.chapters()}


@cache
def _lowered() -> dict[Path, str]:
    return {page: text.lower() for page, text in _texts().items()}
