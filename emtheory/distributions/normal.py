"""Normal latent variables."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from emtheory._base.types import Array, Rng
from emtheory._numerics.logs import LOG_2PI
from emtheory.distributions.base import Distribution, checked, columns, positive


class Normal(Distribution):
    """A real z, of shape (n,).

    `expect` is 40-node Gauss–Hermite quadrature: exact for polynomials up to degree 79, and
    close for any f that is smooth over a standard deviation.

    Parameters
    ----------
    mean : (n,)
    variance : scalar or (n,)

    Examples
    --------
    >>> print(em.distributions.Normal([1, 2], 3).expect(np.square).round(6))
    [4. 7.]
    """

    def __init__(self, mean: ArrayLike, variance: ArrayLike) -> None:
        self.mean, self.variance = columns("Normal", mean=mean, variance=variance)
        positive("Normal", "variance", self.variance)

    def log_prob(self, z: Array) -> Array:
        return -(LOG_2PI + np.log(self.variance) + (z - self.mean) ** 2 / self.variance) / 2

    def sample(self, rng: Rng) -> Array:
        return np.random.default_rng(rng).normal(self.mean, np.sqrt(self.variance))

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        for weight, point in standard_nodes(1):
            yield np.full(len(self.mean), weight), self.mean + np.sqrt(self.variance) * point


class MultivariateNormal(Distribution):
    """A real vector z, of shape (n, q).

    `expect` is exact for polynomials up to degree 5, which covers every linear-Gaussian model,
    from 2q² + 1 nodes. For any other f it is a rough approximation, unless q = 1.

    Parameters
    ----------
    mean : (n, q)
    covariance : (q, q) or (n, q, q)

    Examples
    --------
    >>> q = em.distributions.MultivariateNormal([[1, 2]], np.eye(2))
    >>> print(q.expect(np.square).round(6))
    [[2. 5.]]
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean = checked("MultivariateNormal", "mean", mean, 2, "(n, q)")
        self.covariance = np.asarray(covariance, dtype=float)
        n, q = self.mean.shape
        if self.covariance.shape not in ((q, q), (n, q, q)):
            raise ValueError(
                f"MultivariateNormal takes covariance of shape {(q, q)} or {(n, q, q)}, "
                f"not {self.covariance.shape}"
            )
        try:
            self._root = np.linalg.cholesky(self.covariance)
        except np.linalg.LinAlgError:
            raise ValueError("MultivariateNormal: covariance is not positive definite") from None

    @property
    def root(self) -> Array:
        """The Cholesky factor of the covariance, in the same shape."""
        return self._root

    def log_prob(self, z: Array) -> Array:
        white = (np.linalg.inv(self._root) @ (z - self.mean)[..., None])[..., 0]
        half_log_det = np.log(self._root.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)
        return -(LOG_2PI + white**2).sum(axis=1) / 2 - half_log_det

    def sample(self, rng: Rng) -> Array:
        noise = np.random.default_rng(rng).standard_normal(self.mean.shape)
        return self.mean + (self._root @ noise[..., None])[..., 0]

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        for weight, point in standard_nodes(self.mean.shape[1]):
            yield np.full(len(self.mean), weight), self.mean + self._root @ point


def log_density(x: Array, mean: Array, covariance: Array) -> Array:
    """log N(xᵢ; mean, covariance) for the rows of x, shape (n,)."""
    root = np.linalg.cholesky(covariance)
    white = solve_triangular(root, (x - mean).T, lower=True, check_finite=False)
    distance = np.einsum("dn,dn->n", white, white)
    return -(len(root) * LOG_2PI + distance) / 2 - np.log(root.diagonal()).sum()


@cache
def standard_nodes(q: int) -> list[tuple[float, Array]]:
    """Weights and points that integrate against N(0, I) in q dimensions."""
    if q == 1:
        points, weights = hermegauss(40)
        return list(zip(weights / weights.sum(), points[:, None]))
    axes = np.sqrt(3) * np.eye(q)
    # The weights that match E 1, E z², E z⁴ and E zᵢ²zⱼ². Those on the axes are negative for
    # q > 4, so they come last: a running total of weights must not pass through zero.
    return [
        (1 + (q * q - 7 * q) / 18, np.zeros(q)),
        *(
            (1 / 36, s * a + t * b)
            for a, b in combinations(axes, 2)
            for s, t in product((-1, 1), repeat=2)
        ),
        *(((4 - q) / 18, s * a) for a in axes for s in (-1, 1)),
    ]
