"""Fast paths for K normal components, each tested against the plain definition that it replaces.

Rows go on the last axis, where NumPy's inner loops are long, in blocks that stay in the cache.
Every component is centred on a point of its own, so an offset in the data costs no digits. Only
where that is known to be harmless do they share a centre, which is faster still.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from emtheory._base.scaling import deviations
from emtheory._base.types import Array
from emtheory._numerics.logs import normalise
from emtheory._numerics.normals import whiteners
from emtheory.statistics import LeanMoments, Moments

BLOCK = 40_000  # numbers in one (K, d, rows) array
_WIDE = 24  # columns from which matrix products cost more than NumPy's loops over rows
_UNFELT = 1e-16  # a row with this share of another's weight is left out of a wide scatter
_MOST_CANCELLED = 1000  # the factor by which a shared centre may magnify rounding errors


class Components:
    """`covariances` is (K, d, d), or (K, d) for diagonal ones."""

    def __init__(self, means: Array, covariances: Array) -> None:
        self.means, self.covariances = means, covariances
        self.diagonal = covariances.ndim == 2
        if self.diagonal:
            scales = math.sqrt(0.5) / np.sqrt(covariances)
            self.whiten = scales[:, :, None]
        else:
            self.whiten = math.sqrt(0.5) * whiteners(covariances)
            scales = self.whiten.diagonal(axis1=1, axis2=2)
        # The exponent's ½ is in `whiten`, which leaves π for 2π.
        self.peaks = np.log(scales / math.sqrt(math.pi)).sum(axis=1, keepdims=True)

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


def _normalised(r: Array, weights: Array) -> float:
    """Turn log joints (K, rows) into weighted responsibilities in place, and return ℓ."""
    weights = np.ascontiguousarray(weights)
    return weights.dot(normalise(r, weights))


def sweep(
    components: Components, log_weights: Array, x: Array, weights: Array
) -> tuple[float, Moments]:
    """A mixture's ℓ and expected statistics, in one pass over the data."""
    K, d = components.means.shape
    peaks = components.peaks + log_weights[:, None]
    if len(x) > 2000 and d < 3 * K and not components.diagonal:
        found = _sweep_by_features(components, peaks, x, weights)
        if found:
            return found
    log_likelihoods = {}

    def responsibilities(rows: slice, centred: Array, centres: Array) -> Array:
        if centres is not components.means:
            centred = x[rows].T - components.means[:, :, None]
        r = components.log_densities(centred, peaks)
        log_likelihoods[rows.start] = _normalised(r, weights[rows])
        return r

    m = moments(x, responsibilities, components.means, components.diagonal)
    # Added one by one, the blocks would give ℓ enough rounding error to delay the stop.
    return math.fsum(log_likelihoods.values()), m


def _sweep_by_features(
    components: Components, peaks: Array, x: Array, weights: Array
) -> tuple[float, Moments] | None:
    """With T(x) the products of pairs from (1, x − centre), each step is one matrix product.

    The log joints are η T and the statistics are r Tᵀ. Both cancel if a component is narrow or far
    from the centre, and then the answer is None.
    """
    K, d = components.means.shape
    centre = components.means.mean(axis=0)
    W, offsets = components.whiten, (components.means - centre)[:, :, None]
    reach = abs(offsets) + deviations(components.covariances)[:, :, None]
    if ((abs(W) @ reach) ** 2).sum(axis=1).max() > _MOST_CANCELLED:
        return None
    affine = np.concatenate([-W @ offsets, W], axis=2)
    i, j = np.triu_indices(d + 1)
    eta = -(affine.mT @ affine)[:, i, j] * np.where(i == j, 1, 2)
    eta[:, :1] += peaks

    size = max(BLOCK // len(i), 1024)
    buffer = np.ones((len(i), size))
    sums, log_likelihoods = np.zeros((K, len(i))), []
    for start in range(0, len(x), size):
        block = x[start : start + size]
        T = buffer[:, : len(block)]
        u = np.subtract(block.T, centre[:, None], out=T[1 : d + 1])
        row = d + 1
        for a in range(d):
            np.multiply(u[a:], u[a], out=T[row : row + d - a])
            row += d - a
        r = eta @ T
        log_likelihoods.append(_normalised(r, weights[start : start + size]))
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
        parts = (_sums(c, weigh(rows, c, centres), diagonal) for rows, c in blocks(x, centres))
        weight, first, second = next(parts)
        for more in parts:
            weight += more[0]
            first += more[1]
            second += more[2]
        divisor = np.maximum(weight, 5e-324)[:, None, None]
        shift = first / divisor
        moved = shift[..., 0]
        centres, squared = centres + moved, moved * moved
        if diagonal:
            variances = (second / divisor)[..., 0] - squared
            m: Moments = LeanMoments(weight, centres, np.empty((K, 0, d)), variances)
        else:
            covariances = (second + second.mT) / (2 * divisor) - shift * shift.mT
            variances = covariances.diagonal(axis1=1, axis2=2)
            m = Moments.from_parts(weight, centres, covariances)
        # If a mean has jumped far, that subtraction cancelled; go round again from the new mean.
        if np.count_nonzero(squared <= 16 * variances) == squared.size:
            break
    return m


def _sums(centred: Array, r: Array, diagonal: bool) -> tuple[Array, Array, Array]:
    """Σ r, Σ r u and Σ r u uᵀ over one block of centred rows u."""
    column = r[:, :, None]
    second = centred**2 @ column if diagonal else _products(centred, r)
    return r.sum(axis=1), centred @ column, second


def _products(centred: Array, r: Array) -> Array:
    if centred.shape[1] < _WIDE or r.min() < 0:
        return (centred * r[:, None]) @ centred.mT
    # Judged against the component's own largest weight, so that a rare one loses nothing either.
    felt = r > _UNFELT * r.max(axis=1, keepdims=True)
    if np.count_nonzero(felt) < felt.size / 2 and np.isfinite(r).all():
        parts = (c[:, rows] * np.sqrt(w[rows]) for c, w, rows in zip(centred, r, felt))
        return np.array([part @ part.T for part in parts])
    scaled = centred * np.sqrt(r)[:, None]
    return scaled @ scaled.mT  # of a matrix times its own transpose, BLAS computes only half


def weighted(x: Array, r: Array, diagonal: bool) -> Moments:
    """The moments of x under each column of the weights r."""
    by_component = np.ascontiguousarray(r.T)
    counts = by_component.sum(axis=1, keepdims=True)
    centres = by_component @ x / np.where(counts > 0, counts, 1)
    return moments(x, lambda rows, *_: by_component[:, rows], centres, diagonal)
