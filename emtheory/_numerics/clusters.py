"""Rough groups, from which to start a mixture or a chain."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from emtheory._base.types import Array, Rng


def clusters(x: Array, K: int, rng: Rng, known: Array | None = None) -> Array:
    """Rough labels to start from, shape (n,): spread-out seeds, then a few rounds of k-means.

    Columns are standardised, so that their units do not matter. The number of rounds is random,
    because k-means run to its end sends most starts to the same place. Where a label is
    `known`, and not NaN, it is kept.
    """
    if known is not None and rng.random() < 0.5:  # a few known rows can make poor centres
        return agreeing(clusters(x, K, rng), known, K)
    u = x - x.mean(axis=0)
    sd = u.std(axis=0)
    u /= np.where(sd > 0, sd, 1)
    centres = u[rng.integers(len(u), size=K)]
    nearest = ((u - centres[0]) ** 2).sum(axis=1)
    for k in range(1, K):
        if nearest.any():
            # Of a few far-flung candidates, keep the one that leaves the rows best covered.
            rows = rng.choice(len(u), size=2, p=nearest / nearest.sum())
            options = [np.minimum(nearest, ((u - u[i]) ** 2).sum(axis=1)) for i in rows]
            best = np.argmin([option.sum() for option in options])
            centres[k], nearest = u[rows[best]], options[best]
    known = np.full(len(u), np.nan) if known is None else known
    for k in np.unique(known[known >= 0]).astype(int):
        centres[k] = u[known == k].mean(axis=0)
    for _ in range(rng.choice([1, 2, 10])):
        labels = ((centres**2).sum(axis=1) - 2 * u @ centres.T).argmin(axis=1)
        labels = np.where(known >= 0, known, labels).astype(int)
        for k in np.unique(labels):
            centres[k] = u[labels == k].mean(axis=0)
    return labels


def agreeing(labels: Array, known: Array, K: int) -> Array:
    """The same groups, numbered to agree best with the known labels, which are then put in."""
    seen = known >= 0
    votes = np.eye(K)[labels[seen]].T @ np.eye(K)[known[seen].astype(int)]
    return np.where(seen, known, linear_sum_assignment(votes, maximize=True)[1][labels]).astype(int)


def many_clusters(x: Array, K: int, count: int, rng: Rng) -> Array:
    """Varied rough labels, shape (count, n).

    Random rows as centres find groups in the thick of the data, and spread-out centres (k-means++)
    find far ones. Half of each kind work on whitened columns, which shows groups that lie side by
    side along a strong correlation.
    """
    u = x - x.mean(axis=0)
    u /= np.where((sd := u.std(axis=0)) > 0, sd, 1)
    white, sizes, _ = np.linalg.svd(u, full_matrices=False)
    views = u, white[:, sizes > 1e-7 * sizes[0]] if sizes[0] else u
    labels = np.empty((count, len(x)), dtype=int)
    for i, view in enumerate(views):
        spread = np.arange(len(labels[i::2])) % 2 == 0
        labels[i::2] = _nearest(view, K, spread, rng)
    # In many dimensions EM hardly moves from a poor start, so one is the best of several k-means.
    labels[0] = _k_means(u, _nearest(u, K, np.ones(12, dtype=bool), rng), K)
    return labels


def _k_means(u: Array, labels: Array, K: int) -> Array:
    for _ in range(2 + min(u.shape[1], 10)):
        members = (labels[:, None] == np.arange(K)[:, None]).astype(float)
        centres = members @ u / members.sum(axis=2, keepdims=True).clip(1)
        distances = (centres**2).sum(axis=2)[:, None] - 2 * u @ centres.mT
        labels = distances.argmin(axis=2)
    return labels[distances.min(axis=2).sum(axis=1).argmin()]


def _nearest(u: Array, K: int, spread: Array, rng: Rng) -> Array:
    squares, starts = (u**2).sum(axis=1), np.arange(len(spread))

    def distances(rows: Array) -> Array:
        return (squares + squares[rows, None] - 2 * u[rows] @ u.T).clip(0)

    def pick(chances: Array) -> Array:
        edges = (chances + 1e-300).cumsum(axis=1)
        return (edges < rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)

    nearest = distances(rng.integers(len(u), size=len(spread)))
    labels = np.zeros(nearest.shape, dtype=int)
    for k in range(1, K):
        chances = np.where(spread[:, None], nearest, nearest > 1e-12 * squares.mean())
        options = np.array([distances(pick(chances)) for _ in range(3)])
        # Of a few far-flung candidates, keep the one that leaves the rows best covered.
        new = options[np.minimum(options, nearest).sum(axis=2).argmin(axis=0) * spread, starts]
        labels[new < nearest], nearest = k, np.minimum(nearest, new)
    return labels
