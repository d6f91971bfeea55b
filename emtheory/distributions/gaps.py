"""The missing entries of normal rows, given the entries that are present."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.types import Array, Rng
from emtheory._data.arrays import as_matrix
from emtheory._numerics.conditioning import Conditioned
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import whitener
from emtheory.distributions.base import Distribution, checked
from emtheory.distributions.normal import standard_nodes


class ConditionalNormal(Distribution):
    """Rows of N(mean, covariance), given the entries of ``x`` that are not NaN.

    z is the completed table, shape (n, d). `expect` is exact for polynomials up to degree 5, and
    a rough approximation for any other f.

    Parameters
    ----------
    mean : (d,)
    covariance : (d, d)
    x : (n, d)

    Attributes
    ----------
    mean : (n, d)
        The imputations.
    variance : (n, d)
        Their variances; an entry that is present has variance 0.

    Examples
    --------
    >>> q = em.distributions.ConditionalNormal([0, 0], [[1, 0.5], [0.5, 1]], [[2, np.nan]])
    >>> print(q.mean, q.variance)
    [[2. 1.]] [[0.   0.75]]
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, x: ArrayLike) -> None:
        mu = checked("ConditionalNormal", "mean", mean, 1, "(d,)")
        S = checked("ConditionalNormal", "covariance", covariance, 2, "(d, d)")
        x = as_matrix(x, missing=True)
        if S.shape != mu.shape * 2 or x.shape[1:] != mu.shape:
            raise ValueError(
                "ConditionalNormal takes mean (d,), covariance (d, d) and x (n, d), "
                f"not {mu.shape}, {S.shape} and {x.shape}"
            )
        try:
            self._given = Conditioned(x, mu[None], S[None])
        except np.linalg.LinAlgError:
            raise ValueError("ConditionalNormal: covariance is not positive definite") from None
        self.mean, self.variance = self._given.filled[:, 0], np.zeros(x.shape)
        for batch in self._given.batches:
            self.variance[batch.cells] = (batch.roots[0] ** 2).sum(axis=2)[:, None]

    def log_prob(self, z: Array) -> Array:
        result = np.zeros(len(z))
        for batch in self._given.batches:
            roots = batch.roots[0]
            sd = roots.diagonal(axis1=1, axis2=2)[:, :, None]
            centred = (z[batch.cells] - self.mean[batch.cells]).mT
            white = np.linalg.solve(roots / sd, centred / sd)
            result[batch.rows] = -((LOG_2PI + white**2) / 2 + np.log(sd)).sum(axis=1)
        return result

    def _fill(self, noise: Array) -> Array:
        z = self.mean.copy()
        for batch in self._given.batches:
            z[batch.cells] += noise[batch.rows, : batch.gaps.shape[1]] @ batch.roots[0].mT
        return z

    def sample(self, rng: Rng) -> Array:
        return self._fill(np.random.default_rng(rng).standard_normal(self.mean.shape))

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        n = len(self.mean)
        most = max((batch.gaps.shape[1] for batch in self._given.batches), default=0)
        for weight, point in standard_nodes(max(most, 2)):
            yield np.full(n, weight), self._fill(np.tile(point, (n, 1)))

    def mean_covariance(self, weights: Array) -> Array:
        """The covariance of z, averaged over rows, shape (d, d)."""
        return self._given.mean_spread(weights[:, None])[0]

    def spread_in(self, covariance: Array) -> Array:
        """trace(covariance⁻¹ Cov z) for each row, shape (n,)."""
        result, W = np.zeros(len(self.mean)), whitener(covariance)
        for rows, gaps, roots in self._given.batches:
            result[rows] = ((W.T[gaps].mT @ roots[0]) ** 2).sum(axis=(1, 2))[:, None]
        return result


def drawn_gaps(x: Array, z: Array, means: Array, covariances: Array, rng: Rng) -> Array:
    """x with each row's gaps drawn from normal distribution z, given the rest of the row."""
    x = x.copy()
    for k in np.unique(z):
        x[z == k] = ConditionalNormal(means[k], covariances[k], x[z == k]).sample(rng)
    return x
