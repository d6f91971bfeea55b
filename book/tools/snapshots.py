"""Record what each chapter states and what it prints, for the tests to compare against.

python -m book.tools.snapshots [chapter.md ...]
python -m book.tools.snapshots --statements [chapter.md ...]
"""

import argparse
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from book.tools import sources

STATEMENTS = sources.ROOT / "tests/notebooks/statements"

_DISPLAY = re.compile(r"\$\$.*?\$\$(?: *\(([\w-]+)\))?", re.DOTALL)


def statement(result: sources.Result) -> str:
    """As printed, followed by each equation from elsewhere that it refers to by number."""
    cited = dict.fromkeys(re.findall(r"\{eq\}`([\w-]+)`", result.body))
    formulas = [_equations()[label] for label in cited if _equations()[label] not in result.body]
    heading = f"**{result.kind.capitalize()}.** {result.title}".strip()
    return "\n\n".join([heading, result.body, *(f"It refers to:\n\n{f}" for f in formulas)])


def recorded_statements() -> dict[str, str]:
    """By label."""
    text = "".join(map(sources.text, sorted(STATEMENTS.glob("*.md"))))
    _, *pieces = re.split(r"^## (\S+)$", text, flags=re.MULTILINE)
    return {label: body.strip() for label, body in zip(pieces[::2], pieces[1::2])}


def record_statements(chapters: list[Path]) -> None:
    """Of those chapters, or of all if none is named."""
    STATEMENTS.mkdir(exist_ok=True)
    names = {chapter.name for chapter in chapters or [*sources.chapters(), *STATEMENTS.iterdir()]}
    results = sources.results()
    for name in sorted(names):
        if entries := [f"## {r.label}\n\n{statement(r)}\n" for r in results if r.page.name == name]:
            (STATEMENTS / name).write_text("\n".join(entries), encoding="utf-8")
        else:
            (STATEMENTS / name).unlink(missing_ok=True)


@cache
def _equations() -> dict[str, str]:
    displays = (
        found for page in sources.pages() for found in _DISPLAY.finditer(sources.text(page))
    )
    return {found[1]: found[0] for found in displays if found[1]}


def code(chapter: Path) -> list[str]:
    # Jupyter's libraries are slow to import, and the statements do without them.
    from myst_nb.core.read import read_myst_markdown_notebook

    cells = read_myst_markdown_notebook(chapter.read_text(encoding="utf-8")).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]


def path(chapter: Path) -> Path:
    return sources.ROOT / "tests/notebooks" / f"{chapter.stem}.ipynb"


def record(chapter: Path) -> None:
    import nbformat
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    cells = [new_code_cell(source, id=f"cell-{i}") for i, source in enumerate(code(chapter))]
    notebook = new_notebook(cells=cells)
    with TemporaryDirectory() as empty:
        NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=empty)
    notebook.metadata = {}
    for cell in notebook.cells:
        for output in cell.outputs:
            if "data" in output:
                output.data, output.metadata = {"text/plain": output.data["text/plain"]}, {}
    nbformat.write(notebook, path(chapter))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m book.tools.snapshots")
    parser.add_argument("chapters", nargs="*", type=Path, help="all, if none is named")
    parser.add_argument("--statements", action="store_true", help="only those: run no chapter")
    options = parser.parse_args()
    for chapter in options.chapters:
        if chapter.resolve() not in map(Path.resolve, sources.pages()):
            parser.error(f"{chapter} is not a page of the book")
    record_statements(options.chapters)
    print("recorded", STATEMENTS.relative_to(sources.ROOT))
    if not options.statements:
        for chapter in options.chapters or sources.executed():
            record(chapter)
            print("recorded", path(chapter).relative_to(sources.ROOT))


if __name__ == "__main__":
    main()
