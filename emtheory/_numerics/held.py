"""A constraint under which some entries are held at given values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emtheory._base.params import Params, stored
from emtheory._base.scaling import varying
from emtheory._base.types import Array, Shape, Theta
from emtheory.constraints import Constraint, PositiveDefinite, Simplex, entry, violation


@dataclass(frozen=True)
class Held(Constraint):
    """`given` has NaN at the free entries. Axes of length 1 may be left out, or stand for all."""

    base: Constraint
    given: Array = field(compare=False)
    name: str

    def values(self, shape: Shape) -> Array:
        """The held values in a parameter's own shape, with all that the constraint implies."""
        given, squeezed = self.given, tuple(size for size in shape if size != 1)
        if given.squeeze().shape == squeezed:
            given = given.reshape(shape)
        if given.ndim not in (0, len(shape)) or any(
            size not in (1, wanted) for size, wanted in zip(given.shape, shape)
        ):
            raise ValueError(f"{self.name} is fixed in shape {given.shape}, but has shape {shape}")
        values = np.array(np.broadcast_to(given, shape))
        base = self.base
        if isinstance(base, PositiveDefinite):
            d = shape[-1]
            values = _either(values, values.mT)
            if base.kind == "tied":
                values = _either(values, np.fmax.reduce(values.reshape(-1, d, d)))
            if base.kind == "spherical":
                variances = np.fmax.reduce(values.diagonal(axis1=-2, axis2=-1), axis=-1)
                values = _either(values, variances[..., None, None] * np.eye(d))
            values = _either(values, np.where(varying(values), np.nan, 0))
        return values

    def impose(self, value: Array) -> Array:
        """A value that agrees with the held entries, and is as valid as they allow."""
        values = self.values(np.shape(value))
        free = np.isnan(values)
        value = _either(values, value)
        if isinstance(self.base, Simplex):
            shares = np.where((value * free).any(axis=-1, keepdims=True), value, 1) * free
            left = (1 - np.nansum(values, axis=-1, keepdims=True)).clip(0)
            return _either(values, left * shares / shares.sum(axis=-1, keepdims=True).clip(1e-300))
        if isinstance(self.base, PositiveDefinite):
            for _ in range(200):  # a heavy enough diagonal makes it positive definite
                if not self.base.violation("", value):
                    break
                value = _either(values, value * np.where(np.eye(value.shape[-1]), 2, 0.5))
        return value

    def violation(self, name: str, value: Array) -> str | None:
        values = self.values(value.shape)
        moved = abs(value - values) > 1e-12 * abs(values)
        if moved.any():
            index = np.argwhere(moved)[0]
            at = tuple(index)
            return f"{entry(name, index)} is {value[at]:.10g}, but is fixed at {values[at]:.10g}"
        if isinstance(self.base, PositiveDefinite) and not self.base.allow_zero:
            zero = np.argwhere((values == 0) & np.eye(value.shape[-1], dtype=bool))
            if len(zero):
                return (
                    f"{entry(name, zero[0])} is fixed at 0, but this model has no density unless "
                    "the matrix is positive definite"
                )
        return self.base.violation(name, value)

    def _last(self, shape: Shape) -> Array:
        """In each row of a simplex, the entry that the others determine."""
        unheld = np.isnan(self.values(shape))
        return unheld & (unheld.cumsum(axis=-1) == unheld.sum(axis=-1, keepdims=True))

    def free(self, shape: Shape) -> Array:
        free = ~self._last(shape) if isinstance(self.base, Simplex) else self.base.free(shape)
        return np.asarray(free & np.isnan(self.values(shape)))

    def complete(self, value: Array) -> Array:
        values = self.values(value.shape)
        if not isinstance(self.base, Simplex):
            return _either(values, self.base.complete(value))
        value = _either(values, value)
        return value + self._last(value.shape) * (1 - value.sum(axis=-1, keepdims=True))

    def move(self, value: Array, u: Array) -> Array:
        return self.impose(self.base.move(value, u))

    def room(self, value: Array) -> Array:
        room = self.base.room(value)
        if isinstance(self.base, Simplex):
            room = np.minimum(value, (value * self._last(value.shape)).sum(axis=-1, keepdims=True))
        return np.where(np.isnan(self.values(np.shape(value))), room, np.inf)

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        if isinstance(self.base, Simplex):
            return 0, 1 - np.nansum(self.values(shape), axis=-1, keepdims=True)
        return self.base.bounds(shape)

    def directions(self, value: Array) -> Iterator[tuple[Array, float]]:
        held = ~np.isnan(self.values(value.shape))
        shown = np.where(held, -1, value) if isinstance(self.base, Simplex) else value
        by_entry = Constraint if isinstance(self.base, PositiveDefinite) else type(self.base)
        directions = by_entry.directions(self.base, shown)
        return ((direction, room) for direction, room in directions if not direction[held].any())


def hold(constraint: Constraint, given: Array, name: str) -> Held:
    """The constraint with these entries held, as well as any that it held already."""
    if not isinstance(constraint, Held):
        return Held(constraint, given, name)
    shape = np.broadcast_shapes(constraint.given.shape, given.shape)
    return Held(constraint.base, _either(np.broadcast_to(given, shape), constraint.given), name)


def unheld(constraint: Constraint) -> Constraint:
    return constraint.base if isinstance(constraint, Held) else constraint


def holds_a_zero_variance(constraints: Mapping[str, Constraint]) -> bool:
    """Then x and z have no joint density, and so there is no Q."""
    return any(
        isinstance(c, Held)
        and isinstance(c.base, PositiveDefinite)
        and c.base.allow_zero
        and not varying(np.atleast_2d(c.given)).all()
        for c in constraints.values()
    )


def require_movable(constraints: Mapping[str, Constraint], init: Params) -> Params:
    """EM cannot leave a variance of 0, so only a held one may start there."""
    for name, held in held_values(constraints, init).items():
        c = unheld(constraints.get(name, Constraint()))
        if isinstance(c, PositiveDefinite) and c.allow_zero:
            stuck = (init[name] == 0) & np.isnan(held) & np.eye(held.shape[-1], dtype=bool)
            if stuck.any():
                raise ValueError(
                    f"init: {entry(name, np.argwhere(stuck)[0])} is 0, which no step can leave; "
                    "start it higher, or hold it with em.fix"
                )
    return init


def held_values(constraints: Mapping[str, Constraint], theta: Params) -> dict[str, Array]:
    """θ with NaN at every entry that is not held."""
    found = {}
    for name, value in stored(theta).items():
        c = constraints.get(name)
        found[name] = (
            c.values(value.shape) if isinstance(c, Held) else np.broadcast_to(np.nan, value.shape)
        )
    return found


def impose(constraints: Mapping[str, Constraint], theta: Theta) -> Params:
    """θ with the held values put in."""
    held = {name: c for name, c in constraints.items() if isinstance(c, Held)}
    theta = Params(theta)
    return Params(
        theta, **{name: c.impose(theta[name]) for name, c in held.items() if name in theta}
    )


def require_possible(constraints: Mapping[str, Constraint], start: Params) -> Params:
    """A start into which the held values have been put. If it is not valid, no θ is."""
    problem = violation(constraints, start)
    if problem:
        raise ValueError(f"no θ has the fixed values: {problem}")
    return start


def _either(first: Array, second: Array) -> Array:
    return np.where(np.isnan(first), second, first)
