"""A method that cannot run, told in a sentence that quotes the reader's own line."""

import inspect
import linecache
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from emtheory.distributions import Distribution

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


class MethodError(Exception):
    """`quoted` says whether the message has the reader's line in it already."""

    def __init__(self, method: str, problem: str, *, quoted: bool = False) -> None:
        super().__init__(f"`{method}` {problem}")
        self.method, self.quoted, self.of_family = method, quoted, False

    @property
    def numerical(self) -> bool:
        """Whether a few units or an extreme θ could make a correct method do this."""
        kinds = ValueError, ArithmeticError, RuntimeError, IndexError, AssertionError, Warning
        return isinstance(self.__cause__, kinds)


def mishap(method: str, error: Exception) -> MethodError:
    """The error, as that of `method` unless it arose in the distribution that a posterior gave."""
    frames = list(traceback.walk_tb(error.__traceback__))
    outside = [(f, n) for f, n in frames if not f.f_code.co_filename.startswith(_PACKAGE)]
    problem = f"raised {type(error).__name__}: {str(error) or 'no message'}"
    if outside:
        # The first frame is the reader's. Later ones in other files belong to libraries.
        first = outside[0][0]
        file = first.f_code.co_filename
        number = [n for f, n in outside if f.f_code.co_filename == file][-1]
        problem += _quote(linecache.getline(file, number), number)
        owner = _distribution(first)
        if owner:
            method = "posterior"
            problem = f"returned a {owner} whose `{first.f_code.co_name}` {problem}"
    found = MethodError(method, problem, quoted=bool(outside))
    found.__cause__ = error
    return found


def in_a_distribution(error: Exception) -> bool:
    return any(_distribution(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def line_of(function: Any) -> str:
    """Where a method gives its answer: its only `return`, or else its first line."""
    try:
        lines, start = inspect.getsourcelines(function)
        if inspect.getfile(inspect.unwrap(function)).startswith(_PACKAGE):
            return ""
    except (OSError, TypeError):
        return ""
    returns = [i for i, line in enumerate(lines) if line.lstrip().startswith("return ")]
    i = returns[0] if len(returns) == 1 else 0
    return _quote(lines[i], start + i)


def _distribution(frame: FrameType) -> str | None:
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    owner = frame.f_locals.get(names[0]) if names else None
    is_method = isinstance(owner, Distribution) and hasattr(owner, frame.f_code.co_name)
    return type(owner).__name__ if is_method else None


def _quote(line: str, number: int) -> str:
    return f", at line {number}" + (f": `{line.strip()}`" if line.strip() else "")
