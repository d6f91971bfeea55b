"""Directions in which to differentiate θ in its own parameters, and second differences."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.coordinates import bending_steps
from emtheory._numerics.vectors import flatten, unflatten
from emtheory.constraints import Constraint, Real, entry

Function = Callable[[Params], float]


def first_difference(f: Callable[[Array], Any], step: Array) -> Array:
    """How much f rises over one step, at the origin.

    `scipy.differentiate` gives the same, but holds twelve times the memory for a large θ, and takes
    seven times as many points for a Hessian. Here every point is a pass over the data.
    """
    return np.subtract(f(step), f(-step)) / 2


class Frame:
    """Directions at θ that keep its constraints and along which f bends by about one nat.

    `basis` has a row for each entry of θ and a column for each direction. Entries on a boundary
    are held still. `tick` is called for each point that is visited.
    """

    def __init__(
        self, constraints: Mapping[str, Constraint], theta: Params, f: Function, tick: Callable
    ) -> None:
        self.theta = theta
        self.entries = flatten(theta)
        self.tick = tick
        self.labels = np.array(
            [entry(name, np.array(i)) for name in theta for i in np.ndindex(theta[name].shape)]
        )
        found = [
            (flatten({k: direction if k == name else 0 * v for k, v in theta.items()}), room)
            for name, value in theta.items()
            for direction, room in constraints.get(name, Real()).directions(value)
            if room > 0
        ]
        basis = np.reshape([direction for direction, _ in found], (-1, len(self.entries))).T
        room = np.array([room for _, room in found]) / 4
        first = np.where(np.isinf(room), abs(self.entries) @ (basis != 0) / 8, room)

        def along(step: Array) -> float:
            return f(self.at(basis @ step))

        steps = bending_steps(along, np.where(first > 1e-300, first, 1), room)
        # EM only nears a boundary. An entry has arrived once f cannot feel a quarter of it.
        up, down = (np.array([along(s * h) for h in np.diag(steps)]) - f(theta) for s in (1, -1))
        inside = (abs(up + down) > 1e-5) | (abs(up - down) > 1e-2) | np.isinf(room)
        self.basis = (basis * steps)[:, inside]
        self.room = (room / steps)[inside]
        self.on_boundary = ~self.basis.any(axis=1) & _bounded(constraints, theta)
        # Those among them that f cannot feel at all, such as the row of a state that is never left.
        self.idle = self.on_boundary & ~self._felt(constraints, f)
        # This balances the rounding error of a second difference against its truncation error.
        self.h = 10 * (np.finfo(float).eps * (1 + abs(f(theta)))) ** 0.25
        self._round()

    def _felt(self, constraints: Mapping[str, Constraint], f: Function) -> Array:
        """The entries that were taken to be on a boundary, and of which f feels a long step."""
        theta, centre = self.theta, f(self.theta)
        stuck = unflatten(self.on_boundary, theta)
        felt = {name: np.zeros(value.shape, dtype=bool) for name, value in theta.items()}
        for name, value in theta.items():
            c = constraints.get(name, Real())
            for direction, _ in c.directions(value):
                moved = direction != 0
                if stuck[name][moved].any():
                    step = direction * max(abs(value[moved]).max(), 1) / 100
                    ends = [end for end in (value + step, value - step) if not c.violation("", end)]
                    changes = (abs(f(theta.replace(**{name: end})) - centre) for end in ends)
                    felt[name] |= moved & (not next(changes, np.inf) < 1e-6)
        return flatten(felt)

    def at(self, step: Array) -> Params:
        self.tick()
        return unflatten(self.entries + step, self.theta)

    @property
    def steps(self) -> Array:
        return self.h * self.basis.T

    def precise_hessian(self, f: Function) -> Array:
        """Longer steps lose less to rounding, and Richardson's rule removes what they add."""
        stretch = 2.0 ** np.clip(np.floor(np.log2(0.1 / self.h)), 0, 3)
        return (4 * self.hessian(f, stretch) - self.hessian(f, 2 * stretch)) / 3

    def bends(self, f: Function, steps: Iterable[Array]) -> Array:
        """The second difference of f over each step."""
        centre = f(self.theta)
        return np.array([f(self.at(step)) - 2 * centre + f(self.at(-step)) for step in steps])

    def hessian(self, f: Function, stretch: float = 1) -> Array:
        """The bend along a + b is H(a, a) + 2 H(a, b) + H(b, b), which gives H(a, b)."""
        steps = stretch * self.steps
        alone = self.bends(f, steps)
        i, j = np.triu_indices(len(steps), 1)
        together = self.bends(f, (steps[a] + steps[b] for a, b in zip(i, j)))
        result = np.diag(alone)
        result[i, j] = result[j, i] = (together - alone[i] - alone[j]) / 2
        return result / (stretch * self.h) ** 2

    def gradient(self, f: Callable[[Params], Array | float]) -> Array:
        """The slopes of f, with the directions on the last axis."""
        rises = [first_difference(lambda a: f(self.at(a)), step) for step in self.steps]
        return np.stack(rises, axis=-1) / self.h

    def decorrelate(self, hessian: Array) -> None:
        """Turn to the Hessian's axes. An intercept and a slope can differ by little but noise."""
        # A boundary counts as curvature, or a flat entry would crowd the others out of every axis.
        hessian = hessian - np.diag(self.room**-2.0)
        scale = np.sqrt(abs(hessian.diagonal()).clip(1e-12))
        values, axes = np.linalg.eigh(hessian / scale / scale[:, None])
        axes = axes / scale[:, None] / np.sqrt(abs(values).clip(1e-9))
        reach = (abs(axes) / self.room[:, None]).sum(axis=0)
        self.basis = self.basis @ (axes / np.maximum(reach, 1))
        self._round()

    def _round(self) -> None:
        # Beside an entry of 1e9 a small step is rounded; use the step that is really taken.
        self.basis = ((self.entries + self.steps) - self.entries).T / self.h


def _bounded(constraints: Mapping[str, Constraint], theta: Params) -> Array:
    """The entries that could vary but for a boundary; a diagonal matrix's zeros are not such."""
    masks = {}
    for name, value in theta.items():
        directions = [abs(d) for d, _ in constraints.get(name, Real()).directions(value)]
        masks[name] = sum(directions, np.zeros(value.shape)) > 0
    return flatten(masks)
