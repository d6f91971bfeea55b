"""The M-step of normal distributions, with some entries held. NaN marks an entry that is free."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from emtheory._base import scaling
from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.coordinates import ascend
from emtheory._numerics.held import Held
from emtheory._numerics.normals import floored, height, scatter_about
from emtheory.constraints import PositiveDefinite
from emtheory.statistics import Moments

_ANY = PositiveDefinite()


def maximum_holding(
    m: Moments,
    old: Array,
    held_means: Array,
    held_covariances: Array,
    best_for: Callable[[Array], tuple[Array, Array]],
    allowed: PositiveDefinite = _ANY,
) -> tuple[Array, Array]:
    """K means and covariances that maximise Q. `old` holds the covariances so far.

    `best_for` turns the scatter about the means into the `best` and `counts` of the function below.
    The best means depend on the covariances only if part of a mean is held; then the two alternate.
    """
    free, covariances = np.isnan(held_means), old
    means = np.where(free, m.mean, held_means)
    partly = np.flatnonzero(free.any(axis=1) & ~free.all(axis=1))
    if len(partly) and allowed == _ANY:  # for a free matrix, this start is exact
        wholly_free = np.isnan(held_covariances).all(axis=(1, 2), keepdims=True)
        covariances = np.where(wholly_free, best_for(m.covariance)[0], old)
    for _ in range(500):
        before = covariances
        for k in partly:  # the regression of the free entries on the held ones
            S, f = covariances[k], free[k]
            pull = scaling.solve(S[np.ix_(~f, ~f)], (means - m.mean)[k, ~f, None])
            means[k, f] = m.mean[k, f] + S[np.ix_(f, ~f)] @ pull[:, 0]
        best, counts = best_for(scatter_about(m, means))
        covariances = covariances_holding(best, counts, covariances, held_covariances, allowed)
        if not len(partly) or np.allclose(covariances, before, rtol=1e-12, atol=0):
            break
    return means, covariances


def covariances_holding(
    best: Array, counts: Array | float, old: Array, held: Array, allowed: PositiveDefinite = _ANY
) -> Array:
    """The matrices (..., d, d) that maximise Q, from those of the allowed kind that are `best`."""
    free = np.isnan(held)
    whole = (free.all(axis=(-2, -1)) | ~free.any(axis=(-2, -1))).all()
    if whole or allowed.kind in ("diag", "spherical"):
        return np.where(free, floored(best, allowed.floor), held)
    if allowed.floor:
        return np.array([_above_floor(*each, allowed) for each in zip(best, old, held)])
    if _in_blocks(held):
        return np.where(free, best, held)
    if not scaling.varying(held).all():
        best, old = scaling.padded(best), scaling.padded(old)
        rest = covariances_holding(best, counts, old, scaling.padded(held), allowed)
        return rest * scaling.varying(held)
    # Otherwise there is no closed form.
    constraint = Held(allowed, held, "covariance")
    start = Params(S=constraint.impose(old))
    return np.array(ascend(lambda t: height(t.S, best, counts).sum(), {"S": constraint}, start).S)


def _in_blocks(held: Array) -> bool:
    """Whether zeros split each matrix into blocks, of which each is wholly free or wholly held."""
    free = np.isnan(held)
    if not (free @ free == free).all():
        return False
    return not np.nan_to_num(held)[free.any(axis=-1)].any()


def _above_floor(best: Array, old: Array, given: Array, allowed: PositiveDefinite) -> Array:
    """The best matrix of the form floor · I + L Lᵀ that has the given entries.

    A search that puts those entries in afterwards would stall where it meets the floor.
    """
    d, units = len(old), scaling.units_of(np.fmax(best, old))
    i, j = np.nonzero(np.tril(~np.isnan(given)))
    floor, scatter = allowed.floor * np.eye(d) / units, best / units

    def matrix(v: Array) -> Array:
        return floor + v.reshape(d, d) @ v.reshape(d, d).T

    def loss(v: Array) -> tuple[float, Array]:
        inverse = np.linalg.inv(matrix(v))
        slope = 2 * (inverse - inverse @ scatter @ inverse) @ v.reshape(d, d)
        return np.sum(inverse * scatter) - np.linalg.slogdet(inverse)[1], slope.ravel()

    values, axes = np.linalg.eigh(old / units - floor)
    start = axes * np.sqrt(values.clip(1e-6))  # a column of zeros would stay so
    holds = {"type": "eq", "fun": lambda v: (matrix(v) - given / units)[i, j]}
    options = {"ftol": 1e-14, "maxiter": 500}
    found = minimize(
        loss, start.ravel(), jac=True, method="SLSQP", constraints=holds, options=options
    )
    new = np.where(np.isnan(given), matrix(found.x) * units, given)
    if allowed.violation("", new):
        return old
    gain = np.diff(height(np.array([old, new]), best, np.ones(2)))[0]
    return new if gain > 0 else old
