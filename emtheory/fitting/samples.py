"""Samples that stand in for large data while starts are raced.

Each is a priority sample (Duffield, Lund and Thorup 2007): a unit's key is its importance over a
uniform draw, and those with the largest keys are taken. It can be drawn a block at a time, and its
weights make every sum unbiased.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from emtheory._base import tuning
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng
from emtheory._data.sequences import in_stretches, lengths_of
from emtheory._numerics.held import Held
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.derivation.units import Units, prepared_block
from emtheory.models.groupings import surprises


@dataclass(frozen=True)
class Largest:
    """Units, each with the key by which the largest are kept."""

    rows: Array
    keys: Array
    importances: Array

    def kept(self, count: int) -> "Largest":
        best = np.flatnonzero(self.keys > -np.inf)
        if len(best) > count:
            best = best[np.argpartition(-self.keys[best], count)[:count]]
        return Largest(self.rows[best], self.keys[best], self.importances[best])

    def __add__(self, other: "Largest") -> "Largest":
        pairs = zip(vars(self).values(), vars(other).values())
        return Largest(*(np.concatenate(pair) for pair in pairs))


class Sampler:
    def __init__(self, problem: Problem, rng: Rng) -> None:
        self.problem = problem
        self.rng = rng
        self.units = _cut(problem)
        model, n = problem.model, len(self.units)
        self.weighable = problem.has_statistics or not defines(model, "m_step")
        per_unit = max(float(np.mean(model.count_observations(self.units.x)[:100])), 1)
        # The steps of one sequence are alike, so a sample of sequences needs somewhat more of them.
        first = int(np.ceil(tuning.SAMPLE / per_unit**0.85))
        x = self.units.x
        most = tuning.MOST_NUMBERS // (np.size(x[0]) if isinstance(x, np.ndarray) else 1)
        sizes = [first * tuning.GROWTH**k for k in range(3 if problem.units.in_memory else 2)]
        self.sizes = [size for size in sizes if 3 * size <= n and size <= max(first, most)]
        self.certain = int(np.ceil(first * tuning.CERTAIN / tuning.SAMPLE))
        if not self.sizes and not problem.units.in_memory:
            self.sizes = [n]

    def first(self) -> Problem | None:
        """A sample by weight and label. It is None if the data are small, or it has no maximum."""
        return next(iter(self._draw(self.sizes[:1], None, None)), None) if self.sizes else None

    def informed(self, theta: Params, first: Problem) -> list[Problem]:
        """Ever larger samples, with more of θ's small components and its worst-explained units."""
        model, shares = self.problem.model, None
        if defines(model, "groupings"):
            weights = model.table(first.x, first.weights).weights
            shares = weights @ model.responsibilities(theta, first.x) / weights.sum()
        return self._draw(self.sizes, theta if self.weighable else None, shares)

    def _draw(self, sizes: list[int], theta: Params | None, shares: Array | None) -> list[Problem]:
        counts = sizes[-1] + 1, self.certain, self.certain
        seed = int(self.rng.integers(2**62))
        judge = partial(_judged, self.problem.model, theta, shares, seed, counts)

        def merged(a: list[Largest], b: list[Largest]) -> list[Largest]:
            both = [p + q for p, q in zip(a, b)]
            return [c.kept(n) if len(c.rows) > 2 * n else c for c, n in zip(both, counts)]

        found = reduce(merged, filter(None, self.units.map(judge, tuning.BLOCK)))
        drawn, worst, labelled = (each.kept(count) for each, count in zip(found, counts))
        certain = np.union1d(worst.rows, labelled.rows)
        samples = [self._sample(drawn, size, certain) for size in sizes]
        return [sample for sample in samples if sample]

    def _sample(self, drawn: Largest, size: int, certain: Array) -> Problem | None:
        drawn = drawn.kept(size + 1)
        threshold = drawn.keys.min() if len(drawn.rows) > size else 0
        taken = (drawn.keys > threshold) & ~np.isin(drawn.rows, certain)
        rows = np.concatenate([certain, drawn.rows[taken]])
        # One over each unit's chance of being taken.
        scale = np.concatenate(
            [np.ones(len(certain)), (threshold / drawn.importances[taken]).clip(1)]
        )
        order = np.argsort(rows)
        return self._fittable(
            self.units.part(rows[order], scale[order] if self.weighable else None)
        )

    def _fittable(self, units: Units | None) -> Problem | None:
        try:
            if units is None:
                raise ValueError("every row is blank or has a sample_weight of zero")
            Problem(units).refuse_unfittable()
        except ValueError as error:
            if self.problem.units.in_memory:
                return None
            raise ValueError(
                f"in a sample of the rows, {error}. If other rows differ, pass init"
            ) from None
        return Problem(units).rough()


def _judged(
    model: Any,
    theta: Params | None,
    shares: Array | None,
    seed: int,
    counts: tuple[int, ...],
    x: Data,
    weights: Array | None,
    rows: range,
) -> list[Largest] | None:
    """A block's candidates: by priority, by how ill θ explains them, and for having a label."""
    n = len(rows)
    if n == 0:
        return None
    # A row's draw depends on its position alone, however the data are cut into blocks.
    uniform = 1 - np.random.Generator(np.random.PCG64(seed).advance(int(rows.start))).random(n)
    importances = np.ones(n) if weights is None else np.array(weights, dtype=float)
    surprise, label = np.full((2, n), -np.inf)
    if theta is not None or getattr(model, "labelled", False):
        x = prepared_block(model, x, rows)
    if getattr(model, "labelled", False):
        label = np.where(np.isnan(x[:, -1]), -np.inf, uniform * 1e6 % 1)
    with np.errstate(all="ignore"):
        if theta is not None and shares is not None:
            surprise, rarity = surprises(model, theta, x, shares)
            importances *= 1 + rarity
        elif theta is not None and defines(model, "log_likelihood"):
            surprise = -model.log_likelihood(theta, x) / model.count_observations(x)
    keys = importances / uniform, surprise, label
    positions = np.arange(rows.start, rows.stop)
    return [
        Largest(positions, np.where(importances > 0, key, -np.inf), importances).kept(count)
        for key, count in zip(keys, counts)
    ]


def _cut(problem: Problem) -> Units:
    """Long sequences as short stretches, unless the chain is told where it starts or cannot go."""
    model, units = problem.model, problem.units
    if model.units != "sequences" or not units.in_memory:
        return units
    if defines(model, "groupings"):
        initial, transition = model.constraints["initial"], model.constraints["transition"]
        if isinstance(initial, Held) or (
            isinstance(transition, Held) and (transition.given == 0).any()
        ):
            return units
    x = in_stretches(units.x)
    if len(x) == len(units):
        return units
    owners = np.searchsorted(lengths_of(units.x).cumsum(), lengths_of(x).cumsum())
    return Units(model, x, units.weights[owners])
