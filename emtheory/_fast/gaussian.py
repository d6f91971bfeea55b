"""Fast paths for K normal components, each tested against the plain definition that it replaces.

Rows go on the last axis, where NumPy's inner loops are long, in blocks that stay in the cache.
Every component is centred on a point of its own, so an offset in the data costs no digits. Only
where that is known to be harmless do they share a centre, which is faster still.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from emtheory._base.types import Array
from emtheory._numerics.logs import LOG_2PI
from emtheory.statistics import LeanMoments, Moments

BLOCK = 40_000  # numbers in one (K, d, rows) array
_WIDE = 24  # columns from which matrix products cost more than NumPy's loops over rows
_FLOOR = -300.0  # exp is slow on smaller arguments, and products of its results are slower still
_EXP_FLOOR = np.exp(_FLOOR)
_MOST_CANCELLED = 1000  # the factor by which a shared centre may magnify rounding errors


class Components:
    """`covariances` is (K, d, d), or (K, d) for diagonal ones."""

    def __init__(self, means: Array, covariances: Array) -> None:
        self.means, self.covariances = means, covariances
        self.diagonal = covariances.ndim == 2
        if self.diagonal:
            sd = np.sqrt(covariances)
            self.whiten = math.sqrt(0.5) / sd[:, :, None]
        else:
            root = np.linalg.cholesky(covariances)
            sd = root.diagonal(axis1=1, axis2=2)
            # With a unit diagonal, the inverse does not depend on the columns' units.
            self.whiten = np.linalg.inv(root / sd[:, :, None]) * (math.sqrt(0.5) / sd[:, None])
        self.peaks = -(np.log(sd) + LOG_2PI / 2).sum(axis=1, keepdims=True)

    def log_densities(self, centred: Array, peaks: Array) -> Array:
        """Shape (K, rows), from x − means of shape (K, d, rows)."""
        white = self.whiten * centred if self.diagonal else self.whiten @ centred
        distances = np.einsum("kdn,kdn->kn", white, white)
        return np.subtract(peaks, distances, out=distances)


def blocks(x: Array, centres: Array) -> Iterator[tuple[slice, Array]]:
    """Each block of rows, and its x − centres, of shape (K, d, rows)."""
    least = 256 if centres.shape[1] < _WIDE else 128
    size = max(BLOCK // centres.size, min(least, 25 * BLOCK // centres.size + 1))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        yield rows, np.ascontiguousarray(x[rows].T) - centres[:, :, None]


def log_densities(components: Components, x: Array) -> Array:
    """Shape (K, n)."""
    result = np.empty((len(components.means), len(x)))
    for rows, centred in blocks(x, components.means):
        result[:, rows] = components.log_densities(centred, components.peaks)
    return result


def normalise(r: Array, weights: Array) -> float:
    """Turn log joints (K, rows) into weighted responsibilities in place, and return ℓ."""
    top, weights = r.max(axis=0), np.ascontiguousarray(weights)
    r -= top
    np.exp(np.maximum(r, _FLOOR, out=r), out=r)
    r -= _EXP_FLOOR  # what was raised to the floor is exactly 0
    sums = r.sum(axis=0)
    r *= weights / sums
    return weights @ (top + np.log(sums))


def sweep(
    components: Components, log_weights: Array, x: Array, weights: Array
) -> tuple[float, Moments]:
    """A mixture's ℓ and expected statistics, in one pass over the data."""
    (K, d), peaks = components.means.shape, components.peaks + log_weights[:, None]
    pays = len(x) > 2000 and d < 3 * K and not components.diagonal
    if pays and (found := _sweep_by_features(components, peaks, x, weights)):
        return found
    log_likelihoods = {}

    def responsibilities(rows: slice, centred: Array, centres: Array) -> Array:
        if centres is not components.means:
            centred = x[rows].T - components.means[:, :, None]
        r = components.log_densities(centred, peaks)
        log_likelihoods[rows.start] = normalise(r, weights[rows])
        return r

    m = moments(x, responsibilities, components.means, components.diagonal)
    # Added one by one, the blocks would give ℓ enough rounding error to delay the stop.
    return np.sum([*log_likelihoods.values()]), m


def _sweep_by_features(
    components: Components, peaks: Array, x: Array, weights: Array
) -> tuple[float, Moments] | None:
    """With T(x) the products of pairs from (1, x − centre), each step is one matrix product.

    The log joints are η T and the statistics are r Tᵀ. Both cancel if a component is narrow or far
    from the centre, and then the answer is None.
    """
    (K, d), centre = components.means.shape, components.means.mean(axis=0)
    W, offsets = components.whiten, (components.means - centre)[:, :, None]
    reach = abs(offsets) + np.sqrt(components.covariances.diagonal(axis1=1, axis2=2))[:, :, None]
    if ((abs(W) @ reach) ** 2).sum(axis=1).max() > _MOST_CANCELLED:
        return None
    affine, (i, j) = np.concatenate([-W @ offsets, W], axis=2), np.triu_indices(d + 1)
    eta = -(affine.mT @ affine)[:, i, j] * np.where(i == j, 1, 2)
    eta[:, :1] += peaks

    size = max(BLOCK // len(i), 1024)
    buffer, sums, log_likelihoods = np.ones((len(i), size)), np.zeros((K, len(i))), []
    for start in range(0, len(x), size):
        block = x[start : start + size]
        T = buffer[:, : len(block)]
        u, row = np.subtract(block.T, centre[:, None], out=T[1 : d + 1]), d + 1
        for a in range(d):
            np.multiply(u[a:], u[a], out=T[row : row + d - a])
            row += d - a
        r = eta @ T
        log_likelihoods.append(normalise(r, weights[start : start + size]))
        sums += r @ T.T

    raw = np.empty((K, d + 1, d + 1))
    raw[:, i, j] = raw[:, j, i] = sums / sums[:, :1]
    shift = raw[:, 1:, :1]
    covariance = raw[:, 1:, 1:] - shift * shift.mT
    if not (shift[..., 0] ** 2 < _MOST_CANCELLED * covariance.diagonal(axis1=1, axis2=2)).all():
        return None
    return np.sum(log_likelihoods), Moments.from_parts(
        sums[:, 0], centre + shift[..., 0], covariance
    )


def moments(
    x: Array, weigh: Callable[[slice, Array, Array], Array], centres: Array, diagonal: bool
) -> Moments:
    """Weighted moments, from sums about `centres`. With `diagonal`, variances alone."""
    K, d = centres.shape
    for _ in range(4):
        weight, first, second = (
            np.zeros(K),
            np.zeros((K, d, 1)),
            np.zeros((K, d, 1 if diagonal else d)),
        )
        for rows, centred in blocks(x, centres):
            r = weigh(rows, centred, centres)
            weight += r.sum(axis=1)
            first += centred @ r[:, :, None]
            second += centred**2 @ r[:, :, None] if diagonal else _products(centred, r)
        divisor = np.maximum(weight, 5e-324)[:, None, None]
        shift = first / divisor
        centres = centres + shift[..., 0]
        if diagonal:
            m: Moments = LeanMoments(
                weight, centres, np.empty((K, 0, d)), (second / divisor - shift**2)[..., 0]
            )
        else:
            m = Moments.from_parts(
                weight, centres, (second + second.mT) / (2 * divisor) - shift * shift.mT
            )
        # If a mean has jumped far, that subtraction cancelled; go round again from the new mean.
        if (shift[..., 0] ** 2 - 16 * m.variances).max() <= 0:
            break
    return m


def _products(centred: Array, r: Array) -> Array:
    if centred.shape[1] < _WIDE or r.min() < 0:
        return (centred * r[:, None]) @ centred.mT
    scaled = centred * np.sqrt(r)[:, None]
    return scaled @ scaled.mT  # of a matrix times its own transpose, BLAS computes only half


def weighted(x: Array, r: Array, diagonal: bool) -> Moments:
    """The moments of x under each column of the weights r."""
    by_component = np.ascontiguousarray(r.T)
    counts = by_component.sum(axis=1, keepdims=True)
    centres = by_component @ x / np.where(counts > 0, counts, 1)
    return moments(x, lambda rows, *_: by_component[:, rows], centres, diagonal)
