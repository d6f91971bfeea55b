"""Checks for the book's exercises. The private modules give answers away, so do not read ahead."""

import inspect
import pkgutil
import textwrap
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from emtheory.exercises._attempt import Attempt, Wrong

__all__ = ["check"]


def check(exercise: str, answer: Callable[..., Any]) -> None:
    """Try your answer on cases of the check's own, and print what differs, if anything does.

    Parameters
    ----------
    exercise : str
        The name that the exercise's starter gives, such as ``"jensen-bug"``.
    answer : function or class
        Your answer itself, without brackets after it.

    Returns
    -------
    None

    Examples
    --------
    >>> from emtheory import exercises
    >>> exercises.check("jensen-bug", lambda joint, weights: ...)
    Not yet. <lambda> returns nothing so far.
    """
    test = _checks().get(exercise)
    if test is None:
        raise ValueError(f"no exercise is named {exercise!r}; there are {', '.join(_checks())}")
    if not callable(answer):
        raise TypeError("pass your function itself, without calling it")
    attempt = Attempt(answer)
    try:
        with np.errstate(all="ignore"):
            test(attempt, np.random.default_rng(0))
        verdict = "Correct on every case tried."
    except Wrong as wrong:
        verdict = f"Not yet. {wrong}"
    except (TypeError, ValueError, LookupError, AttributeError):
        verdict = f"Not yet. {attempt.last}, which is not in the form that the exercise asks for."
    print(textwrap.fill(verdict, 74))


def _checks() -> dict[str, Callable[..., None]]:
    """Each public function of a chapter's module checks the exercise that it is named after."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name.startswith("_ch")]
    return {
        name.replace("_", "-"): function
        for module in (import_module(f"{__name__}.{name}") for name in names)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
