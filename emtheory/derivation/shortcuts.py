"""Methods that are there only sometimes: defaults, short cuts, and those that rest on a part."""

from collections.abc import Callable
from typing import Any, TypeVar

from emtheory._base.errors import MissingMethod
from emtheory.protocols import OPTIONAL

Method = TypeVar("Method")


def default(method: Method) -> Method:
    """Mark what a base class does for a subclass that has not written the method."""
    vars(method)["is_default"] = True
    return method


def defines(owner: object, name: str) -> bool:
    """Whether a model or a family has this method, other than by default."""
    method = getattr(owner, name, None)
    return method is not None and not getattr(method, "is_default", False)


def missing(owner: object, method: str, remedy: str) -> MissingMethod:
    return MissingMethod(f"{owner!r} does not define `{method}`; {remedy}")


def replaces(*definitions: str) -> Callable[[Method], Method]:
    """Mark a method as a short cut that gives what these other methods define.

    A subclass that overrides one of the ``definitions`` does not get the short cut, but whatever
    the short cut itself overrode. A subclass that overrides the short cut too has taken charge of
    it, and ``super()`` gives it the parent's.

    Returns
    -------
    decorator

    Examples
    --------
    >>> class Quick(em.models.NoisyCoin):
    ...     @em.replaces("statistics")
    ...     def expected_statistics(self, x, q, weights):
    ...         tails, heads = weights @ q.probs
    ...         return {"heads": heads, "tails": tails}
    >>> print(f"{em.fit(Quick(), [1, 1, 1, 0, 0]).theta.heads:.3f}")
    0.700
    """
    if not definitions or not all(isinstance(name, str) for name in definitions):
        raise TypeError('replaces takes the names of methods, as in @em.replaces("statistics")')

    def mark(method: Any) -> Any:
        shortcut = method if isinstance(method, Shortcut) else Shortcut(method)
        shortcut.definitions = frozenset(definitions)
        return shortcut

    return mark


def only_if(condition: Callable[[Any], object]) -> Callable[[Method], Method]:
    """Mark a method that an instance has only if ``condition(instance)`` is true."""

    def mark(method: Any) -> Any:
        return Shortcut(method, condition)

    return mark


class Shortcut:
    """A method that gives way to the one that it overrode, or to none, when it does not apply."""

    definitions: frozenset[str] = frozenset()

    def __init__(self, method: Any, condition: Callable[[Any], object] | None = None) -> None:
        self.method = method
        self.condition = condition

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner = owner
        self.name = name
        unknown = self.definitions - set(dir(owner)) - OPTIONAL
        if unknown:
            raise TypeError(
                f"`{name}` replaces `{min(unknown)}`, which {owner.__name__} does not have"
            )

    def __get__(self, instance: Any, cls: type) -> Any:
        met = instance is None or self.condition is None or self.condition(instance)
        if met and not self._is_outdated_in(cls):
            return self.method.__get__(instance, cls)
        return getattr(super(self.owner, cls if instance is None else instance), self.name)

    def _is_outdated_in(self, cls: type) -> bool:
        """Whether a subclass has changed a definition, and has not taken charge of this method."""
        for subclass in cls.__mro__:
            written = vars(subclass)
            if subclass is self.owner or not isinstance(written.get(self.name, self), Shortcut):
                break
            if not self.definitions.isdisjoint(written):
                return True
        return False
