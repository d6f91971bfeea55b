"""A family for answers that are chosen from a list."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Theta
from emtheory._data.arrays import FIRST_TEXT, is_gap
from emtheory._numerics.held import Held
from emtheory._numerics.logs import log
from emtheory.constraints import Constraint, Simplex
from emtheory.derivation.axes import Axes
from emtheory.derivation.shortcuts import replaces
from emtheory.families.base import Family
from emtheory.families.counts import share
from emtheory.statistics import Statistics
from emtheory.supports import Support


@dataclass(frozen=True)
class Levels(Support):
    """Each item's answers, as numbers or as text. One list of them may serve every item."""

    items: tuple[tuple, ...]

    #: The levels as x holds them, shape (d or 1, C), with NaN past the last.
    codes: Array = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        codes = np.full((len(self.items), max(map(len, self.items))), np.nan)
        for row, levels in zip(codes, self.items):
            is_text = isinstance(levels[0], str)
            row[: len(levels)] = FIRST_TEXT + np.arange(len(levels)) if is_text else levels
        object.__setattr__(self, "codes", codes)

    def chosen(self, x: Array) -> Array:
        """Whether each row gave each answer to each item, shape (n, d, C)."""
        return x[:, :, None] == self.codes

    def _of(self, column: int) -> tuple:
        return self.items[min(column, len(self.items) - 1)]

    def features(self, x: Array) -> Array:
        return self.chosen(x).reshape(len(x), -1).astype(float)

    def refusals(self, x: Array) -> Iterable[tuple[Array, str]]:
        unknown = ~self.chosen(x).any(axis=2)
        for j in np.flatnonzero((unknown & ~np.isnan(x)).any(axis=0)).tolist():
            yield unknown & (np.arange(x.shape[1]) == j), f"the levels are {list(self._of(j))}"

    def texts(self, column: int) -> Sequence[str]:
        levels = self._of(column)
        return levels if isinstance(levels[0], str) else ()

    def possible_rows(self, d: int) -> float:
        sizes = np.broadcast_to([len(levels) for levels in self.items], d)
        return float(np.exp(np.log(sizes).sum().clip(max=700)).round())


@dataclass(frozen=True, repr=False)
class Categorical(Family):
    """Given z = k, the items are independent, and item j is its c-th level with probs[k, j, c].

    θ is ``probs`` (K, d, C), where C is the most levels of any item; a shorter item's are followed
    by zeros, which are not parameters. A row holds one answer for each of d items. Components are
    sorted by the mean position of their answers among the levels.

    Parameters
    ----------
    levels : sequence or dict
        The possible answers, as numbers or as strings. Give one sequence for all the items, a
        sequence of them, one for each item, or a dict of them by the name of a frame's column.
        NaN or a null is a gap and not an answer, so it is left out.
    column_names : sequence, optional
        The items' names, which a dict gives. `fit` takes a frame's columns in this order.

    Examples
    --------
    >>> model = em.models.Mixture(1, em.families.Categorical(["no", "yes"]))
    >>> print(em.fit(model, ["yes", "no", "yes", "yes"]).theta.probs)
    [[[0.25 0.75]]]
    """

    levels: Any
    column_names: tuple | None = field(default=None, kw_only=True)
    support: Levels = field(init=False, compare=False)

    gaps = "skipped"
    separable = True
    measure = "mass"

    def __post_init__(self) -> None:
        given, named = self.levels, self.column_names
        if isinstance(given, Mapping):
            given, named = list(given.values()), tuple(given)
        given = _listed(given)
        shared = all(np.isscalar(level) for level in given)
        levels = _checked(given) if shared else tuple(map(_checked, given))
        if named is not None:
            if shared or len(named) != len(levels):
                raise ValueError(f"each of the columns {list(named)} needs a list of levels")
            object.__setattr__(self, "column_names", tuple(named))
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "support", Levels((levels,) if shared else levels))

    @property
    def columns(self) -> int | None:  # type: ignore[override]
        return len(self.levels) if isinstance(self.levels[0], tuple) else None

    @property
    def axes(self) -> Axes:
        return {"probs": ("component", "column", self.levels)}

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        absent = np.isnan(self.support.codes)
        padded = Held(Simplex(), np.where(absent, 0, np.nan)[None], "probs")
        return {"probs": padded if absent.any() else Simplex()}

    def log_density(self, theta: Params, x: Array) -> Array:
        chosen = self.support.chosen(x).reshape(len(x), -1).astype(float)
        p = theta.probs.reshape(len(theta.probs), -1).T
        result = chosen @ log(np.where(p > 0, p, 1))  # a matrix product would make 0 log 0 NaN
        return np.where(chosen @ (p <= 0) > 0, -np.inf, result) if (p <= 0).any() else result

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return {"answers": r[:, :, None, None] * self.support.chosen(x)[:, None]}

    @replaces("statistics")
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return {"answers": np.tensordot(r.T, self.support.chosen(x).astype(float), 1)}

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        old = theta["probs"] if theta else self._uniform()
        return {"probs": share(s["answers"], s["answers"].sum(axis=2, keepdims=True), old)}

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self.maximize(theta, s)

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        return {"probs": share(s["answers"], theta.probs, 0)}

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        picks = (log(theta.probs[z]) + rng.gumbel(size=theta.probs[z].shape)).argmax(axis=2)
        codes = np.broadcast_to(self.support.codes, theta.probs.shape[1:])
        return codes[np.arange(len(codes)), picks]

    def _uniform(self) -> Array:
        present = ~np.isnan(self.support.codes)
        return present / present.sum(axis=1, keepdims=True)

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Each group has one more row, with every answer alike, since EM never leaves a 0."""
        answers = self.summed_statistics(None, x, r)["answers"] + self._uniform()
        return {"probs": answers / answers.sum(axis=2, keepdims=True)}

    def sort_keys(self, theta: Params) -> Array:
        positions = theta.probs @ np.arange(theta.probs.shape[2])
        return np.column_stack([positions.mean(axis=1), positions])


def _listed(given: Any) -> list:
    if np.isscalar(given):  # a string would pass for a list of its letters
        raise TypeError(f"levels must be a list of all the possible answers, not {given!r}")
    kept = (level for level in given if not is_gap(level))
    return [level.item() if isinstance(level, np.generic) else level for level in kept]


def _checked(given: Iterable) -> tuple:
    levels = tuple(_listed(given))
    numbers = all(isinstance(level, Real) and np.isfinite(float(level)) for level in levels)
    if not (numbers or all(isinstance(level, str) for level in levels)):
        raise TypeError(f"an item's levels must be all numbers or all strings, not {list(levels)}")
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(f"an item needs levels, each listed once, not {list(levels)}")
    return levels
