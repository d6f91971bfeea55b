"""Normal distributions, given the entries of a row that are present.

With W the inverse of a covariance's root, the density of a whole row falls with |W (x − mean)|².
The mean of the gaps makes that least, so it is a least-squares fit on the gaps' columns of W. A QR
factorisation of those few columns gives everything, and never squares W.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emtheory._base.types import Array
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import whiteners

_MOST_NUMBERS = 2**18  # in one batch's columns of W


class Batch(NamedTuple):
    """P patterns, each of g gaps and shared by m rows."""

    rows: Array  # (P, m)
    gaps: Array  # (P, g)
    roots: Array  # (K, P, g, g): the Cholesky factor of the gaps' covariance

    @property
    def cells(self) -> tuple[Array, Array]:
        """The index that takes the gaps (P, m, g) out of a table (n, d)."""
        return self.rows[:, :, None], self.gaps[:, None]


class Conditioned:
    """Each row of x under each of K normal distributions, given the entries that are not NaN.

    Attributes
    ----------
    present : (n, 1)
        The number of those entries.
    distances : (n, K)
        Their squared distance from the mean, in standard deviations.
    log_volumes : (n, K)
        Half the log determinant of their covariance.
    filled : (n, K, d)
        The row, with the mean of each gap.
    """

    def __init__(self, x: Array, means: Array, covariances: Array) -> None:
        missing, W = np.isnan(x), whiteners(covariances)
        white = np.where(missing, 0, x - means[:, None]) @ W.mT
        filled = np.repeat(x[None], len(means), axis=0)
        log_volumes = np.repeat(-_log_determinants(W)[:, None], len(x), axis=1)
        self.batches = []
        for rows, gaps in _batches(missing, _MOST_NUMBERS // means.size):
            basis, roots = _factorised(W.mT[:, gaps].mT)
            along = white[:, rows] @ basis
            white[:, rows] -= along @ basis.mT
            batch = Batch(rows, gaps, roots)
            filled[:, *batch.cells] = means[:, gaps[:, None]] - along @ roots.mT
            log_volumes[:, rows] -= _log_determinants(roots)[..., None]
            self.batches.append(batch)
        self.present = x.shape[1] - missing.sum(axis=1, keepdims=True)
        self.distances = np.einsum("knd,knd->kn", white, white).T
        self.log_volumes = np.where(self.present > 0, log_volumes.T, 0)  # exactly, for a blank row
        self.filled = filled.swapaxes(0, 1)

    def log_densities(self) -> Array:
        """Of the entries that are present, shape (n, K)."""
        return -(self.present * LOG_2PI + self.distances) / 2 - self.log_volumes

    def spreads(self) -> Array:
        """The covariance of each row's gaps, shape (n, K, d, d), or one matrix of 0 if none."""
        n, K, d = self.filled.shape
        result = np.zeros((n, K, d, d) if self.batches else (d, d))
        for rows, gaps, roots in self.batches:
            i, j = gaps[:, None, :, None], gaps[:, None, None, :]
            result[rows[..., None, None], :, i, j] = np.moveaxis(roots @ roots.mT, 0, -1)[:, None]
        return result

    def mean_spread(self, r: Array) -> Array:
        """`spreads`, averaged over rows with the weights r (n, K). Shape (K, d, d)."""
        _, K, d = self.filled.shape
        result, totals = np.zeros((K, d, d)), r.sum(axis=0)
        shares = (r / np.where(totals == 0, 1, totals)).T
        for rows, gaps, roots in self.batches:
            weighted = shares[:, rows].sum(axis=2)[..., None, None] * (roots @ roots.mT)
            cells: Any = np.s_[:, gaps[:, :, None], gaps[:, None]]
            np.add.at(result, cells, weighted)
        return result


def _log_determinants(triangles: Array) -> Array:
    return np.log(triangles.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)


def _factorised(columns: Array) -> tuple[Array, Array]:
    """An orthonormal basis and a Cholesky factor, such that basis = columns @ root."""
    # Factorised from the last column, so that the triangle is a lower one.
    basis, triangle = np.linalg.qr(columns[..., ::-1])
    signs = np.sign(triangle.diagonal(axis1=-2, axis2=-1))[..., None, :]
    return (basis * signs)[..., ::-1].copy(), (np.linalg.inv(triangle) * signs)[..., ::-1, ::-1]


def _batches(missing: Array, most_gaps: int) -> Iterator[tuple[Array, Array]]:
    """The rows (P, m) and gaps (P, g) of patterns that are of one size, and so can be stacked."""
    incomplete = np.flatnonzero(missing.any(axis=1))
    if not len(incomplete):
        return
    keys = np.packbits(missing[incomplete], axis=1)
    order = np.lexsort(keys.T)
    rows, keys = incomplete[order], keys[order]
    starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
    patterns = missing[rows[starts]]
    n_rows, n_gaps = np.diff(starts, append=len(rows)), patterns.sum(axis=1)
    for m, g in sorted(set(zip(n_rows.tolist(), n_gaps.tolist()))):
        alike, size = np.flatnonzero((n_rows == m) & (n_gaps == g)), max(1, most_gaps // g)
        for first in range(0, len(alike), size):
            some = alike[first : first + size]
            yield (
                rows[starts[some, None] + np.arange(m)],
                patterns[some].nonzero()[1].reshape(-1, g),
            )
