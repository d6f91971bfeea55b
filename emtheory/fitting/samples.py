"""Samples that stand in for large data while starts are raced."""

from functools import partial

import numpy as np

from emtheory._base.types import Array, Rng
from emtheory._data.sequences import in_stretches
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.derivation.units import Units

PLAIN = 20_000  # rows in a plain sample
_MOST_NUMBERS = 2_000_000  # in any sample of an array
_FIRST, _GROWTH = 4000, 6  # observations in the first of a series of samples, and their ratio
_OUTLYING = 500


def plain(problem: Problem, rng: Rng) -> Problem | None:
    """Random rows; None if these happen to have no maximum."""
    size = min(PLAIN, _most_units(problem), len(problem))
    return _fittable(problem, problem.units.part(np.sort(rng.choice(len(problem), size, False))))


def growing(problem: Problem, rng: Rng) -> list[Problem]:
    """Ever larger samples, each weighted to stand for all the data; none if the data are small.

    A random sample would miss a rare group, so each also has the rows that lie furthest out.
    """
    model, units = problem.model, problem.units
    if units.in_memory and model.units == "sequences" and (units.weights == 1).all():
        units = Units(model, in_stretches(units.x))
    n, per_unit = len(units), float(np.mean(model.count_observations(units.x)[:100]))
    # The steps of one sequence are alike, so a sample of sequences needs somewhat more of them.
    first = int(np.ceil(_FIRST / max(per_unit, 1) ** 0.85))
    sizes = [first * _GROWTH**k for k in range(3 if problem.units.in_memory else 2)]
    sizes = [size for size in sizes if 3 * size <= n and size <= max(first, _most_units(problem))]
    if not sizes:
        return [] if units.in_memory else [sample for sample in [plain(problem, rng)] if sample]
    weighable = problem.has_statistics or not defines(model, "m_step")
    order, samples = rng.choice(n, sizes[-1], replace=False), list[Problem]()
    far = _outlying(units, order[: sizes[0]]) if weighable else np.zeros(0, dtype=int)
    for size in sizes:
        drawn = np.setdiff1d(order[:size], far)
        rows = np.union1d(drawn, far)
        scale = np.where(np.isin(rows, far), 1, (n - len(far)) / len(drawn)) if weighable else None
        samples += filter(None, [_fittable(problem, units.part(rows, scale))])
    return samples


def _outlying(units: Units, typical: Array) -> Array:
    sample = units.part(np.sort(typical))
    x = sample and sample.x
    if not (isinstance(x, np.ndarray) and x.ndim <= 2 and x.dtype.kind in "if"):
        return np.zeros(0, dtype=int)
    x = np.nan_to_num(x.reshape(len(x), -1))
    ruler = 1 / np.where((sd := x.std(axis=0)) > 0, sd, 1e-100)
    found = units.map(partial(_furthest, np.median(x, axis=0), ruler))
    distances, rows = map(np.concatenate, zip(*found))
    return rows[np.lexsort([rows, -distances])[: min(_OUTLYING, len(typical) // 8)]]


def _furthest(centre: Array, ruler: Array, x: Array, weights: object, rows: range) -> tuple:
    if len(x) == 0 or x.dtype.kind not in "biuf":
        return np.zeros(0), np.zeros(0, dtype=int)
    u = (np.reshape(x, (len(x), -1))[:, : len(centre)] - centre) * ruler
    with np.errstate(all="ignore"):
        distances = np.einsum("nd,nd->n", u := np.nan_to_num(u, copy=False), u)
    cut = np.partition(distances, max(len(x) - _OUTLYING, 0))[max(len(x) - _OUTLYING, 0)]
    best = np.flatnonzero(distances >= cut)
    best = best[np.argsort(-distances[best], kind="stable")[:_OUTLYING]]
    return distances[best], rows.start + best


def _most_units(problem: Problem) -> int:
    x = problem.x
    return max(10, _MOST_NUMBERS // np.size(x[0])) if isinstance(x, np.ndarray) else _MOST_NUMBERS


def _fittable(problem: Problem, units: Units | None) -> Problem | None:
    try:
        if units is None:
            raise ValueError("every row is blank or has a sample_weight of zero")
        Problem(units).refuse_unfittable()
    except ValueError as error:
        if problem.units.in_memory:
            return None
        raise ValueError(
            f"in a sample of the rows, {error}. If other rows differ, pass init"
        ) from None
    return Problem(units)
