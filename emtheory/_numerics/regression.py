"""For models in which x is linear in z, the M-step is a regression of x on z."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag

from emtheory._base import scaling
from emtheory._base.types import Array
from emtheory.statistics import LeanMoments, Moments, Statistics, total


def expected_moments(x: Array, mean: Array, covariance: Array, weights: Array) -> Statistics:
    """The moments of (z, x), from each unit's E[z] and the units' average covariance of z."""
    spread = block_diag(covariance, np.zeros((x.shape[1],) * 2))
    return total({"zx": Moments(np.hstack([mean, x]), covariance=spread)}, weights)


def lean_moments(x: Array, mean: Array, covariance: Array, weights: Array) -> Statistics:
    """The same without the covariances among the columns of x, which the M-step never uses."""
    both, q = np.hstack([mean, x]), len(covariance)
    shares = weights / weights.sum()
    centre = shares @ both
    centre += shares @ (both - centre)  # removes the rounding error that an offset makes large
    both -= centre
    rows, variances = both[:, :q].T * shares @ both, shares @ both**2
    rows[:, :q] += covariance
    variances[:q] += covariance.diagonal()
    return Statistics({"zx": LeanMoments(np.asarray(weights.sum()), centre, rows, variances)})


def column_moments(x: Array, mean: Array, covariance: Array) -> dict[str, Moments]:
    """Each unit's moments of (z, xⱼ) for every column j, with a weight of 0 at a gap."""
    (n, d), q, seen = x.shape, mean.shape[1], ~np.isnan(x)
    both, spread = np.empty((n, d, q + 1)), np.zeros((n, 1, q + 1, q + 1))
    both[..., :q], both[..., q] = mean[:, None], np.where(seen, x, 0)
    spread[:, 0, :q, :q] = covariance
    return {"zx": Moments.from_parts(seen.astype(float), both, spread)}


def each_column(zx: Moments) -> Iterator[tuple[slice, Moments]]:
    """The columns of x that were seen, with their moments: all at once if they share their rows."""
    if zx.mean.ndim == 1:
        yield slice(None), zx
        return
    for j in np.flatnonzero(zx.weight):
        yield slice(j, j + 1), Moments.from_parts(zx.weight[j], zx.mean[j], zx.covariance[j])


def residual_variances(zx: Moments, W: Array) -> Array:
    """The variance of each coordinate of x − W z, shape (d,)."""
    q = W.shape[1]
    rows, variances = zx.leading_rows(q)
    return variances[q:] - ((2 * rows[:, q:].T - W @ rows[:, :q]) * W).sum(axis=1)


def line_slopes(zx: Moments, intercepts: Array, W: Array, variances: Array) -> tuple[Array, ...]:
    """The gradient of Q in the intercepts (d,), the slopes W (d, q) and the noise variances."""
    q = W.shape[1]
    rows, _ = zx.leading_rows(q)
    centre, precision = zx.mean[:q], zx.weight / variances
    bias = zx.mean[q:] - intercepts - W @ centre
    along = rows[:, q:].T - W @ rows[:, :q] + np.outer(bias, centre)
    excess = (residual_variances(zx, W) + bias**2) / variances - 1
    return precision * bias, precision[:, None] * along, precision * excess / 2


def regress(zx: Moments, q: int) -> tuple[Array, Array, Array]:
    """The intercepts, slopes and residual variances of the other columns on the first q."""
    rows, _ = zx.leading_rows(q)
    W = scaling.solve(rows[:, :q], rows[:, q:]).T
    return zx.mean[q:] - W @ zx.mean[:q], W, residual_variances(zx, W)


def regress_holding(zx: Moments, intercepts: Array, slopes: Array) -> tuple[Array, Array, Array]:
    """`regress`, with the intercepts (d,) and slopes (d, q) that are not NaN held as they are."""
    W, q = np.array(slopes), slopes.shape[1]
    centre, S = zx.mean[:q], zx.leading_rows(q)[0]
    for j, (w, free) in enumerate(zip(W, np.isnan(slopes))):
        zz, zx_j = S[:q, :q], S[:q, q + j]
        if not np.isnan(intercepts[j]):  # then the line cannot go through the means
            zz = zz + np.outer(centre, centre)
            zx_j = zx_j + centre * (zx.mean[q + j] - intercepts[j])
        right = zx_j - zz[:, ~free] @ w[~free]
        w[free] = scaling.solve_singular(zz[np.ix_(free, free)], right[free])
    best = zx.mean[q:] - W @ centre
    intercepts = np.where(np.isnan(intercepts), best, intercepts)
    return intercepts, W, residual_variances(zx, W) + (best - intercepts) ** 2
