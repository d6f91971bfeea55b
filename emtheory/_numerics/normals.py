"""What the models built on normal distributions share: gaps, and the M-step under restrictions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize

from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.coordinates import ascend
from emtheory._numerics.held import Held
from emtheory.constraints import PositiveDefinite
from emtheory.statistics import Moments


class Conditioned(NamedTuple):
    """Each row under each of K normal distributions, given the entries that are present."""

    distances: Array  # (n, K): squared, in standard deviations
    log_volumes: Array  # (n, K): half the log determinant of those entries' covariance
    filled: Array  # (n, K, d): the row, with the mean of each gap
    spreads: Array  # (n, K, d, d): the covariance of its gaps


def patterns(x: Array) -> Iterator[tuple[Array, Array]]:
    """Each set of rows with the same gaps, and a mask of those gaps."""
    gaps = np.isnan(x)
    order = np.lexsort(gaps.T)
    changes = np.flatnonzero((gaps[order[1:]] != gaps[order[:-1]]).any(axis=1))
    return ((rows, gaps[rows[0]]) for rows in np.split(order, changes + 1))


def condition(x: Array, means: Array, covariances: Array, fill: bool = False) -> Conditioned:
    (n, d), K = x.shape, len(means)
    distances, log_volumes = np.empty((2, n, K))
    filled = np.repeat(x[:, None], K if fill else 0, axis=1)
    spreads = np.zeros((n, K, d, d) if fill and np.isnan(x).any() else (d, d))
    for rows, gaps in patterns(x):
        # With the present columns first, the Cholesky factor holds the whole regression.
        order, p = np.argsort(gaps, kind="stable"), np.sum(~gaps)
        L = np.linalg.cholesky(covariances[:, order[:, None], order])
        sd = L.diagonal(axis1=1, axis2=2)[:, :p, None]
        centred = x[rows[:, None], order[:p]].T - means[:, order[:p], None]
        white = np.linalg.inv(L[:, :p, :p] / sd) @ (centred / sd)
        distances[rows], log_volumes[rows] = (white**2).sum(axis=1).T, np.log(sd).sum(axis=(1, 2))
        if fill and p < d:
            guesses = means[:, gaps, None] + L[:, p:, :p] @ white
            filled[np.ix_(rows, np.arange(K), gaps)] = guesses.transpose(2, 0, 1)
            spreads[np.ix_(rows, np.arange(K), gaps, gaps)] = L[:, p:, p:] @ L[:, p:, p:].mT
    return Conditioned(distances, log_volumes, filled, spreads)


def restrict(covariances: Array, counts: Array, allowed: PositiveDefinite) -> Array:
    """The allowed matrices that maximise Q, from the unrestricted ones."""
    (K, d), floor = covariances.shape[:2], allowed.floor
    match allowed.kind:
        case "diag":
            covariances = covariances * np.eye(d)
        case "tied":
            covariances = np.tile(np.tensordot(counts / counts.sum(), covariances, 1), (K, 1, 1))
        case "spherical":
            covariances = covariances.trace(axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
    if floor:
        # Beside a huge eigenvalue the small ones are noise, so they are read off an inverse.
        padded = covariances + floor * np.eye(d)
        sd = np.sqrt(padded.diagonal(axis1=1, axis2=2))
        units = sd[:, :, None] * sd[:, None]
        precisions, axes = np.linalg.eigh(np.linalg.inv(padded / units) / units)
        values = 1 / np.maximum(precisions, 0.25 / floor) - floor
        lift = axes * np.sqrt(np.maximum(floor - values, 0))[:, None]
        covariances = covariances + lift @ lift.mT
    return covariances


def height(covariances: Array, scatter: Array, counts: Array) -> Array:
    """Each component's share of Q, up to a constant, given the scatter about its mean."""
    sd = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    units = sd[:, :, None] * sd[:, None]
    spread = np.linalg.solve(covariances / units, scatter / units).trace(axis1=1, axis2=2)
    return -counts * (np.linalg.slogdet(covariances)[1] + spread) / 2


def scatter_about(m: Moments, means: Array) -> Array:
    offsets = m.mean - means
    return m.covariance + offsets[:, :, None] * offsets[:, None]


def slopes(m: Moments, counts: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The gradient of Q in K means and covariances. `m.weight` is `counts`, except for a t."""
    sd = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    units, weights = sd[:, :, None] * sd[:, None], m.weight[:, None, None]
    inverse = np.linalg.inv(covariances / units)
    excess = (weights * scatter_about(m, means) - counts[:, None, None] * covariances) / units
    pull = weights * inverse @ ((m.mean - means) / sd)[:, :, None]
    return pull[..., 0] / sd, inverse @ excess @ inverse / units / 2


def maximum_holding(
    m: Moments,
    old: Array,
    held: tuple[Array, Array],
    allowed: PositiveDefinite,
    target: Callable[[Array], tuple[Array, Array]],
) -> tuple[Array, Array]:
    """K means and covariances that maximise Q, with the `held` entries of each as they are.

    `target` turns the scatter about the means into the unrestricted covariances, and their counts.
    The best means depend on the covariances only if part of a mean is held; then the two alternate.
    """
    free, covariances = np.isnan(held[0]), old
    means, constraint = np.where(free, m.mean, held[0]), Held(allowed, held[1], "")
    partly = np.flatnonzero(free.any(axis=1) & ~free.all(axis=1))
    if len(partly) and allowed == PositiveDefinite():  # for a free matrix, this start is exact
        covariances = np.where(
            np.isnan(held[1]).all((1, 2), keepdims=True), target(m.covariance)[0], old
        )
    for _ in range(500):
        before = covariances
        for k in partly:
            S, f = covariances[k], free[k]
            sd = np.sqrt(S.diagonal()[~f])
            pull = np.linalg.solve(
                S[np.ix_(~f, ~f)] / sd / sd[:, None], (means - m.mean)[k, ~f] / sd
            )
            means[k, f] = m.mean[k, f] + S[np.ix_(f, ~f)] @ (pull / sd)
        covariances = _covariances(*target(scatter_about(m, means)), covariances, constraint)
        if not len(partly) or np.allclose(covariances, before, rtol=1e-12, atol=0):
            break
    return means, covariances


def _covariances(best: Array, counts: Array, old: Array, held: Held) -> Array:
    assert isinstance(held.base, PositiveDefinite)
    free = np.isnan(held.given)
    whole = (free.all(axis=(1, 2)) | ~free.any(axis=(1, 2))).all()
    if whole or held.base.kind in ("diag", "spherical"):
        return np.where(free, restrict(best, counts, held.base), held.given)
    # With only part of a full matrix held, there is no closed form.
    if not held.base.floor:
        found = ascend(lambda t: height(t.S, best, counts).sum(), {"S": held}, Params(S=old))
        return np.array(found.S)
    allowed = replace(held.base, floor=0.0)
    triples = zip(restrict(best, counts, allowed), old, held.given)
    return np.array([_above_floor(*triple, held.base) for triple in triples])


def _above_floor(best: Array, old: Array, given: Array, allowed: PositiveDefinite) -> Array:
    """The best matrix of the form floor · I + L Lᵀ that has the given entries.

    A search that puts those entries in afterwards would stall where it meets the floor.
    """
    d, sd = len(old), np.sqrt(np.fmax(best.diagonal(), old.diagonal()))
    units, eye, (i, j) = np.outer(sd, sd), np.eye(d), np.nonzero(np.tril(~np.isnan(given)))
    floor, scatter = allowed.floor * eye / units, best / units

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


def whitener(covariance: ArrayLike) -> Array:
    """The triangular matrix that takes noise with this covariance to standard normal noise."""
    return dtrtri(np.linalg.cholesky(np.asarray(covariance, dtype=float)), lower=True)[0]


def is_diagonal(matrix: Array) -> bool:
    return np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
