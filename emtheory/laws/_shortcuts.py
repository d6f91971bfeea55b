"""A short cut equals its definition. Each test has the name of the short cut that it tries."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emtheory._base.errors import Degenerate, Unavailable
from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._data.arrays import take
from emtheory._numerics.coordinates import Coordinates
from emtheory.constraints import violation
from emtheory.derivation.model import ExponentialFamily, Model
from emtheory.derivation.problem import Problem
from emtheory.fitting.fix import Fixed
from emtheory.laws._case import Case, NotApplicable, Violation, collapsed, finite
from emtheory.laws._consistency import same
from emtheory.laws._identities import slope
from emtheory.laws._m_step import m_step_maximizes
from emtheory.laws._mishaps import MethodError
from emtheory.statistics import Statistics, total


def expected_log_joint(case: Case) -> None:
    """It is the expectation of `log_joint`."""
    model, theta, x, q = case.model, case.theta, case.x, case.q
    closed = model.expected_log_joint(theta, x, q).sum()
    defined = Model.expected_log_joint(model, theta, x, q).sum()
    case.equal({"expected_log_joint": closed, "q.expect(log_joint)": defined})


def expected_statistics(case: Case) -> None:
    """It is the weighted sum of the expectations of `statistics`."""
    model, x, q, weights = case.model, case.x, case.q, _weights(case)
    defined = total(q.expect(lambda z: model.statistics(x, z)), weights)
    same(case, {"in closed form": model.expected_statistics(x, q, weights), "as defined": defined})


def statistics_given(case: Case) -> None:
    """A weight is a number of repeats. With no further latents, it is `expected_statistics`."""
    model, theta, x, q, weights = case.model, case.nearby(), case.x, case.q, _weights(case)
    given = model.statistics_given(theta, x, q, weights)
    repeated = Problem.of(model, take(x, np.repeat(np.arange(len(x)), weights.astype(int))))
    of_repeats = repeated.statistics(theta, repeated.posterior(case.old))
    same(case, {"of repeated units": of_repeats, "with weights": given})
    with suppress(Unavailable):
        same(case, {"as defined": model.expected_statistics(x, q, weights), "given θ": given})


def e_step(case: Case) -> None:
    """It gives the ℓ and the statistics that the default gives."""
    model, theta, x, weights = case.model, case.theta, case.x, _weights(case)
    ell, s = ExponentialFamily.e_step(model, theta, x, weights)
    fast_ell, fast_s = model.e_step(theta, x, weights)
    finite(ell)
    case.equal({"ℓ from `e_step`": fast_ell, "from `log_likelihood`": ell})
    try:
        same(case, {"as defined": s, "from `e_step`": fast_s})
    except Violation:
        # It may leave out entries that the M-step never reads, as for a diagonal covariance.
        if not set(fast_s) >= set(s) or not _maximize_alike(case, s, fast_s):
            raise


def maximize_free(case: Case) -> None:
    """It maximises Q over the entries that are not held, or raises Q if the M-step is partial."""
    for held, note in _holdings(case):
        with suppress(NotApplicable):
            Q = partial(held.problem.Q, q=held.q)
            sides = {"Q at θ′": Q(held.old), "Q after `maximize_free`": Q(held.m_step(held.q))}
            held.at_most(sides, slack=case.shortfall, note=note)
            if not case.model.partial_m_step:
                try:
                    m_step_maximizes(held)
                except Violation as missed:
                    raise Violation(missed.numbers, "be at most", note) from None


def expected_score(case: Case) -> None:
    """It is the slope of `expected_log_joint`, along each parameter."""
    model, theta, x, q = case.model, case.nearby(), case.x, case.q
    score = Params(model.expected_score(theta, case.problem.statistics(theta, q)))

    def tangent(t: Params) -> float:
        # On a boundary the score may be infinite, but there θ does not move.
        return sum(np.where(t[k] == theta[k], 0, score[k] * (t[k] - theta[k])).sum() for k in t)

    for name, u in case.directions(theta).items():
        claimed, error = slope(case, tangent, theta, u)
        Q_slope, Q_error = slope(case, lambda t: model.expected_log_joint(t, x, q).sum(), theta, u)
        sides = {"the slope from `expected_score`": claimed, "the slope of Q": Q_slope}
        case.equal(sides, slack=error + Q_error, note=f"The slopes are along `{name}`.")


def batch_step(case: Case) -> None:
    """It gives ℓ at each θ of a batch, and the step that EM takes from that θ alone."""
    model, x, weights = case.model, case.x, _weights(case)
    problem, starts = Problem.of(model, x, weights), [case.theta, case.nearby(), case.nearby()]
    batch = Params({k: np.concatenate([np.atleast_1d(t[k]) for t in starts]) for k in case.theta})
    ells, stepped = model.batch_step(batch, x, weights)
    if np.isnan(ells).all():
        raise NotApplicable
    for i in np.flatnonzero(~np.isnan(ells)):
        old, note = starts[i], f"This is θ number {i + 1} in a batch of {len(starts)}."
        ell = weights @ model.log_likelihood(old, x)
        case.equal({"ℓ from `batch_step`": ells[i], "from `log_likelihood`": ell}, note=note)
        q = problem.posterior(old)
        alone = problem.m_step(old, q)
        if collapsed(model, old, alone):
            continue
        new = Params({k: np.split(stepped[k], len(starts))[i].reshape(old[k].shape) for k in old})
        broken = violation(model.constraints, new)
        if broken:
            raise MethodError("batch_step", f"returned an invalid θ: {broken}")
        sides = {"Q after `batch_step`": problem.Q(new, q), "after `m_step`": problem.Q(alone, q)}
        case.equal(sides, slack=case.shortfall, note=note)


def accelerated_step(case: Case) -> None:
    """It never lowers the objective: from the start, from the fit, and whatever is held."""
    _climbs(case, case.problem, "")
    for held, note in _holdings(case):
        with suppress(Degenerate):
            _climbs(held, Problem.of(held.model, case.x, _weights(case)), note)


def _climbs(case: Case, problem: Problem, note: str) -> None:
    new = problem.accelerated().m_step(case.old, problem.posterior(case.old))
    if not collapsed(case.model, case.old, new):
        before, after = problem.value(case.old), problem.value(new)
        case.at_most({"the objective": before, "after `accelerated_step`": after}, note=note)


def _weights(case: Case) -> Array:
    return case.rng.integers(1, 4, len(case.x)).astype(float)


def _holdings(case: Case) -> Iterator[tuple[Case, str]]:
    """The case from a nearby θ′: with nothing held, and then with half of each parameter held."""
    old = case.nearby()
    coordinates = Coordinates(case.model.constraints, old)
    steps = dict(zip(coordinates.labels, np.broadcast_to(case.steps, coordinates.size)))

    def holding(values: Mapping[str, Array]) -> Case:
        model = Fixed(case.model, Params(values))
        left = np.array([steps[label] for label in Coordinates(model.constraints, old).labels])
        return replace(case, model=model, theta=old, old=old, steps=left)

    yield holding({}), "Nothing is held."
    for name, value in old.items():
        free = case.rng.permutation(value.size).reshape(value.shape) < value.size // 2
        what = f"Part of `{name}`" if free.any() else f"`{name}`"
        yield holding({name: np.where(free, np.nan, value)}), f"{what} is held."


def _maximize_alike(case: Case, *both: Mapping[str, Any]) -> bool:
    # Added to other statistics, as blocks of data are, so that a wrong scale does not cancel.
    other = case.problem.statistics(case.theta, case.q)
    a, b = (Params(case.model.maximize(case.theta, other + Statistics(s))) for s in both)
    return all(np.allclose(a[k], b[k], 100 * case.rtol, case.rtol, equal_nan=True) for k in a)
