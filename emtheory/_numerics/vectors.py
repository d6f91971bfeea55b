"""θ as a vector in its own parameters: every entry, one after another."""

import math
from collections.abc import Mapping

import numpy as np

from emtheory._base.params import Diagonal, Params, diagonals
from emtheory._base.types import Array, Shape
from emtheory._numerics.held import Held, unheld
from emtheory.constraints import (
    Constraint,
    PositiveDefinite,
    Real,
    Simplex,
    UnitInterval,
    violation,
)


def flatten(theta: Mapping[str, Array]) -> Array:
    return np.concatenate([np.ravel(value) for value in theta.values()])


def split(vector: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The inverse of `flatten`, as views of the vector."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        parts[name] = vector[start:stop].reshape(shape)
        start = stop
    return parts


def unflatten(entries: Array, like: Params) -> Params:
    return Params(split(entries, {name: value.shape for name, value in like.items()}))


class Vectors:
    """For the algorithms that extrapolate. Of a diagonal matrix, only the diagonal is kept."""

    def __init__(self, constraints: Mapping[str, Constraint], like: Params) -> None:
        self.constraints = constraints
        self.each = {name: constraints.get(name, Real()) for name in like}
        self.diagonal = [
            n for n, c in self.each.items() if getattr(c, "kind", "") in ("diag", "spherical")
        ]
        self.shapes = {name: np.shape(value) for name, value in self._parts(like).items()}
        self.edges = np.cumsum([0, *map(math.prod, self.shapes.values())])

    def _parts(self, theta: Params) -> dict[str, Array]:
        return {n: diagonals(theta, n) if n in self.diagonal else theta[n] for n in self.each}

    def of(self, theta: Params) -> Array:
        return flatten(self._parts(theta))

    def theta(self, vector: Array) -> Params:
        parts = split(vector, self.shapes)
        return Params(parts | {name: Diagonal(parts[name]) for name in self.diagonal})

    def inside(self, jump: Params, plain: Params) -> bool:
        """Whether a jump is valid, and off every boundary that the plain step is off.

        EM cannot leave a boundary, and `violation` forgives a rounding error beyond one.
        """
        return not violation(self.constraints, jump) and all(
            (np.sign(c.room(jump[name])) >= np.sign(c.room(plain[name]))).all()
            for name, c in self.each.items()
            if not isinstance(c, Real) and (not isinstance(c, PositiveDefinite) or c.floor)
        )

    def restrained(self, jump: Array, plain: Array, now: Array) -> Params:
        """The jump, with no entry sent more than nine tenths of the way to a boundary at 0 or 1.

        Otherwise one probability that is heading for 0 would hold back all the other entries. A
        small entry that EM is raising is not lowered, since 0 is a fixed point too.
        """
        jump = jump.copy()
        for (name, c), a, b in zip(self.each.items(), self.edges, self.edges[1:]):
            kind = unheld(c)
            new, step = jump[a:b], plain[a:b]
            if isinstance(kind, Simplex | UnitInterval):
                np.maximum(new, np.where(rising(step, now[a:b]), step, step / 10), out=new)
            if isinstance(kind, UnitInterval):
                room = np.where(rising(1 - step, 1 - now[a:b], 1e-14), 1 - step, (1 - step) / 10)
                np.minimum(new, 1 - np.maximum(room, np.minimum(1 - step, 2**-52)), out=new)
            if isinstance(kind, Simplex):
                rows = new.reshape(self.shapes[name])
                if isinstance(c, Held):
                    rows[...] = c.impose(rows)
                else:
                    rows /= rows.sum(axis=-1, keepdims=True)
        return self.theta(jump)

    def leaving_boundary(self, plain: Array, now: Array) -> bool:
        """Whether a probability is leaving 0 or 1, which at first gains next to nothing."""
        return any(
            rising(plain[a:b], now[a:b]).any() or rising(1 - plain[a:b], 1 - now[a:b], 1e-14).any()
            for c, a, b in zip(self.each.values(), self.edges, self.edges[1:])
            if isinstance(unheld(c), Simplex | UnitInterval)
        )


def rising(new: Array, old: Array, least: float = 1e-300) -> Array:
    return (new < 1e-3) & (new > 1.0001 * old + least)
