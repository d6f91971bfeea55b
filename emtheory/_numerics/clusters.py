"""Rough groups of weighted rows. Each function makes many groupings at once, shape (count, n)."""

import numpy as np

from emtheory._base.types import Array, Rng


def standardised(u: Array, w: Array) -> Array:
    """So that the columns' units do not matter."""
    u = u - np.average(u, axis=0, weights=w)
    sd = np.sqrt(np.average(u**2, axis=0, weights=w))
    return u / np.where(sd > 0, sd, 1)


def whitened(u: Array, w: Array) -> Array:
    """So that groups show which lie side by side along a strong correlation."""
    u = standardised(u, w)
    if len(u) <= 2 * u.shape[1]:  # so few rows would all come out equally far apart
        return u
    variances, axes = np.linalg.eigh(u.T * (w / w.sum()) @ u)
    kept = variances > 1e-14 * variances[-1]
    return u @ (axes[:, kept] / np.sqrt(variances[kept])) if kept.any() else u


def unskewed(u: Array) -> Array:
    """Each positive column as its logarithm, if that is the more symmetric."""
    positive = np.nanmin(u, axis=0) > 0
    logs = np.log(np.where(positive, u, 1))

    def skewness(v: Array) -> Array:
        v = v - np.nanmean(v, axis=0)
        return abs(np.nanmean((v / np.nanstd(v, axis=0).clip(1e-300)) ** 3, axis=0))

    return np.where(positive & (skewness(logs) < skewness(u)), logs, u)


def with_gaps_filled(u: Array, donors: Array) -> Array:
    """Each gap is taken from the nearest of the `donors`, rows that have none.

    A column's mean would put the row between the groups.
    """
    seen = ~np.isnan(u)
    means = np.where(seen, u, 0).sum(axis=0) / seen.sum(axis=0).clip(1)
    filled = np.where(seen, u, means)
    if len(donors) == 0:
        return filled
    v = standardised(filled, np.ones(len(u))) * seen
    needy = np.flatnonzero(~seen.all(axis=1))
    for rows in np.array_split(needy, 1 + len(needy) // 500):
        distances = seen[rows] @ v[donors].T ** 2 - 2 * v[rows] @ v[donors].T
        filled[rows] = np.where(seen[rows], u[rows], u[donors[distances.argmin(axis=1)]])
    return filled


def round_centres(u: Array, w: Array, K: int, spread: Array, rng: Rng) -> Array:
    """Each row goes to the nearest of K rows that are drawn as centres.

    Centres drawn by weight find groups in the thick of the data. Where `spread` is true they are
    drawn far apart, as in k-means++, which finds groups that lie far out.
    """
    squares, each = (u**2).sum(axis=1), np.arange(len(spread))

    def distances_to_a_drawn_row(chances: Array) -> Array:
        edges = (chances * w + 1e-300).cumsum(axis=1)
        rows = (edges < rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)
        return (squares + squares[rows, None] - 2 * u[rows] @ u.T).clip(0)

    nearest = distances_to_a_drawn_row(np.ones((len(spread), len(u))))
    z = np.zeros(nearest.shape, dtype=int)
    for k in range(1, K):
        chances = np.where(spread[:, None], nearest, nearest > 1e-14 * squares.mean())
        options = np.array([distances_to_a_drawn_row(chances) for _ in range(3)])
        # Of a few far-flung candidates, keep the one that leaves the rows best covered.
        best = (np.minimum(options, nearest) @ w).argmin(axis=0)
        new = options[np.where(spread, best, 0), each]
        z[new < nearest] = k
        nearest = np.minimum(nearest, new)
    return z


def k_means(u: Array, w: Array, K: int, tries: int, rng: Rng) -> Array:
    """The tightest of several tries, shape (n,). More columns call for more rounds."""
    z = round_centres(u, w, K, np.ones(tries, dtype=bool), rng)
    for _ in range(2 + min(u.shape[1], 10)):
        members = (z[:, None] == np.arange(K)[:, None]) * w
        centres = members @ u / members.sum(axis=2, keepdims=True).clip(1e-300)
        distances = (centres**2).sum(axis=2)[:, :, None] - 2 * centres @ u.T
        z = distances.argmin(axis=1)
    return z[(distances.min(axis=1) @ w).argmin()]


def crowd(u: Array, w: Array, log_density: Array, size: int, candidates: Array) -> Array:
    """The `size` rows round the candidate that is most crowded for the density that it is given."""
    squares = (u**2).sum(axis=1)
    distances = squares + squares[candidates, None] - 2 * u[candidates] @ u.T
    nearest = np.argpartition(distances, size - 1, axis=1)[:, :size]
    radii = np.sqrt(np.take_along_axis(distances, nearest, axis=1).max(axis=1).clip(1e-12))
    seen_density = np.log(w[nearest].sum(axis=1)) - u.shape[1] * np.log(radii)
    return nearest[(seen_density - log_density[candidates]).argmax()]
