"""The missing entries of normal rows, given the entries that are present."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from emtheory._base.types import Array, Rng
from emtheory._data.arrays import as_matrix
from emtheory._numerics.normals import patterns
from emtheory.distributions.base import Distribution, checked
from emtheory.distributions.normal import log_density, standard_nodes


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
        self.mean, self.variance = x.copy(), np.zeros(x.shape)
        self._groups = []  # the rows that share a pattern, its gaps, and a root of their covariance
        for rows, gaps in patterns(x):
            if gaps.any():
                # With the present columns first, the Cholesky factor holds the whole regression.
                order, p = np.argsort(gaps, kind="stable"), np.sum(~gaps)
                try:
                    L = np.linalg.cholesky(S[np.ix_(order, order)])
                except np.linalg.LinAlgError:
                    raise ValueError(
                        "ConditionalNormal: covariance is not positive definite"
                    ) from None
                white = solve_triangular(L[:p, :p], (x[rows] - mu)[:, ~gaps].T, lower=True)
                self.mean[np.ix_(rows, gaps)] = mu[gaps] + (L[p:, :p] @ white).T
                self.variance[np.ix_(rows, gaps)] = (L[p:, p:] ** 2).sum(axis=1)
                self._groups.append((rows, gaps, L[p:, p:]))

    def log_prob(self, z: Array) -> Array:
        result = np.zeros(len(z))
        for rows, gaps, root in self._groups:
            cells = np.ix_(rows, gaps)
            result[rows] = log_density(z[cells], self.mean[cells], root @ root.T)
        return result

    def _fill(self, noise: Array) -> Array:
        z = self.mean.copy()
        for rows, gaps, root in self._groups:
            z[np.ix_(rows, gaps)] += noise[rows, : len(root)] @ root.T
        return z

    def sample(self, rng: Rng) -> Array:
        return self._fill(np.random.default_rng(rng).standard_normal(self.mean.shape))

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        n, most = len(self.mean), max((len(root) for _, _, root in self._groups), default=0)
        for weight, point in standard_nodes(max(most, 2)):
            yield np.full(n, weight), self._fill(np.tile(point, (n, 1)))

    def _mean_covariance(self, weights: Array) -> Array:
        """The covariance of z, averaged over rows, shape (d, d)."""
        result = np.zeros((self.mean.shape[1],) * 2)
        for rows, gaps, root in self._groups:
            result[np.ix_(gaps, gaps)] += weights[rows].sum() * root @ root.T
        return result / weights.sum()

    def _spread(self, covariance: Array) -> Array:
        """The trace of covariance⁻¹ times the covariance of z, shape (n,)."""
        result = np.zeros(len(self.mean))
        whiten = solve_triangular(
            np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True
        )
        for rows, gaps, root in self._groups:
            result[rows] = np.sum((whiten[:, gaps] @ root) ** 2)
        return result


def drawn_gaps(x: Array, z: Array, means: Array, covariances: Array, rng: Rng) -> Array:
    """x with each row's gaps drawn from normal distribution z, given the rest of the row."""
    x = x.copy()
    for k in np.unique(z):
        x[z == k] = ConditionalNormal(means[k], covariances[k], x[z == k]).sample(rng)
    return x
