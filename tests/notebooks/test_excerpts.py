"""An excerpt takes the earlier lines that it needs and no others, on every Python."""

import pytest

from book.tools import excerpts

EARLIER = "x = 1\nrows = [[2]]"


@pytest.mark.parametrize(
    "code",
    [
        "[x for x in rows]",
        "{x for x in rows}",
        "{x: x for x in rows}",
        "sum(x for x in rows)",
        "[[x for x in row] for row in rows]",
        "def f(a=[x for x in rows]): ...",
    ],
)
def test_a_comprehensions_variable_is_its_own(code):
    assert excerpts.needed(code, EARLIER) == "rows = [[2]]"


@pytest.mark.parametrize(
    "code",
    [
        "[x for row in rows]",
        "{x: row for row in rows}",
        "{row: x for row in rows}",
        "[x for x in rows[x]]",
        "def f(): return [x for x in rows], [x for row in rows]",
    ],
)
def test_a_global_that_a_comprehension_reads_is_needed(code):
    assert excerpts.needed(code, EARLIER) == EARLIER
