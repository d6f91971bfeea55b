"""A model or a family as the call that makes it. Each keeps its arguments under their own names."""

import inspect
from typing import Any


def arguments(thing: Any) -> tuple[list, dict[str, Any]]:
    """What would make it again: any `*arguments`, and the rest by name."""
    given: list[Any] = []
    named = {}
    for name, p in inspect.signature(type(thing)).parameters.items():
        if p.kind is p.VAR_POSITIONAL:
            given += getattr(thing, name, ())
        elif hasattr(thing, name):
            named[name] = getattr(thing, name)
    return given, named


def as_call(thing: Any) -> str:
    """The call as text, with no argument that is at its default."""
    given, named = arguments(thing)
    parameters = inspect.signature(type(thing)).parameters
    shown = []
    for name, p in parameters.items():
        if p.kind is p.VAR_POSITIONAL:
            shown += [repr(value) for value in given]
        elif name in named and repr(named[name]) != repr(p.default):
            bare = p.default is p.empty and p.kind is not p.KEYWORD_ONLY
            shown.append(repr(named[name]) if bare else f"{name}={named[name]!r}")
    return f"{type(thing).__name__}({', '.join(shown)})"
