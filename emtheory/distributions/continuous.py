"""Continuous latents on part of the line, integrated through their quantiles."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from emtheory._base.types import Array, Rng
from emtheory._numerics.logs import LOG_2PI
from emtheory.distributions.base import Distribution, columns, positive

# The tanh-sinh rule on (0, 1). Its nodes crowd towards both ends fast enough that an integrand
# which blows up there, as log z does, costs no accuracy. TAILS are the nodes below one half.
_T = np.arange(0.5, 26) / 8
TAILS = special.expit(-np.pi * np.sinh(_T))
WEIGHTS = np.tile(np.cosh(_T) * TAILS * (1 - TAILS), 2)
WEIGHTS /= WEIGHTS.sum()


class Gamma(Distribution):
    """A positive z, of shape (n,), with density ∝ z^(shape − 1) exp(−rate · z).

    `expect` is a 52-node tanh-sinh rule on the quantiles. For z, z² and log z its relative error
    is below 1e-10 when the shape is at least 0.1.

    Parameters
    ----------
    shape, rate : scalar or (n,)
        The mean is shape / rate.

    Examples
    --------
    >>> print(em.distributions.Gamma(2, 4).expect(np.square).round(6))
    [0.375]
    """

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        shape, rate = columns("Gamma", shape=shape, rate=rate)
        self.shape, self.rate = positive("Gamma", "shape", shape), positive("Gamma", "rate", rate)

    @property
    def mean(self) -> Array:
        """E z, shape (n,)."""
        return self.shape / self.rate

    def log_prob(self, z: Array) -> Array:
        kernel = special.xlogy(self.shape - 1, abs(z)) - self.rate * z
        log_density = kernel + self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return np.where(z >= 0, log_density, -np.inf)

    def sample(self, rng: Rng) -> Array:
        return np.random.default_rng(rng).gamma(self.shape, 1 / self.rate)

    @cached_property
    def _quantiles(self) -> Array:
        shapes, which = np.unique(self.shape, return_inverse=True)
        inverses = (special.gammaincinv, special.gammainccinv)
        standard = np.vstack([inverse(shapes, TAILS[:, None]) for inverse in inverses])
        return np.maximum(standard[:, which] / self.rate, 1e-300)

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        return _nodes(self._quantiles)


class TruncatedNormal(Distribution):
    """N(mean, variance) restricted to lower ≤ z ≤ upper, of shape (n,).

    Where the two limits are equal, z is known, and its log probability is 0. `expect` is the same
    rule as `Gamma`'s, with a relative error below 1e-8 for z and z² while the mean is within 100
    standard deviations of the limits. Further out, a z near 0 is a difference of large numbers.

    Parameters
    ----------
    mean, variance : scalar or (n,)
        Of the normal distribution before it is restricted.
    lower, upper : scalar or (n,)

    Examples
    --------
    >>> print(em.distributions.TruncatedNormal(0, 1, lower=0).mean.round(4))
    [0.7979]
    """

    def __init__(
        self,
        mean: ArrayLike,
        variance: ArrayLike,
        *,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
    ) -> None:
        self._centre, variance, self.lower, self.upper = columns(
            "TruncatedNormal", mean=mean, variance=variance, lower=lower, upper=upper
        )
        if (self.lower > self.upper).any():
            raise ValueError("TruncatedNormal: lower must not exceed upper")
        self._known = self.lower == self.upper
        sd = np.sqrt(positive("TruncatedNormal", "variance", variance))
        # Reflected into the left tail, where the normal's distribution function keeps its digits.
        self._scale = np.where(self.lower - self._centre > self._centre - self.upper, -sd, sd)
        ends = (np.array([self.lower, self.upper]) - self._centre) / self._scale
        self._log_cdfs = special.log_ndtr(np.sort(ends, axis=0))

    @cached_property
    def mean(self) -> Array:
        """E z after the restriction, shape (n,)."""
        middle = self._quantiles[0]
        return middle + WEIGHTS @ (self._quantiles - middle)

    @cached_property
    def variance(self) -> Array:
        """The variance of z after the restriction, shape (n,)."""
        return WEIGHTS @ (self._quantiles - self.mean) ** 2

    def log_prob(self, z: Array) -> Array:
        low, high = self._log_cdfs
        log_mass = high + np.log(np.where(self._known, 1, -np.expm1(low - high)))
        log_density = -(LOG_2PI + ((z - self._centre) / self._scale) ** 2) / 2 - np.log(
            abs(self._scale)
        )
        inside = (self.lower <= z) & (z <= self.upper)
        return np.where(inside, np.where(self._known, 0, log_density - log_mass), -np.inf)

    def _quantile(self, log_u: Array, log_rest: Array) -> Array:
        """The point with a share u of the mass on one side, and the rest on the other."""
        free = ~self._known
        low, high = self._log_cdfs[:, free]
        standard = special.ndtri_exp(np.logaddexp(log_rest + low, log_u + high))
        z = np.tile(self.lower, (*standard.shape[:-1], 1))
        z[..., free] = self._centre[free] + self._scale[free] * standard
        return z.clip(self.lower, self.upper)

    def sample(self, rng: Rng) -> Array:
        u = np.random.default_rng(rng).uniform(1e-300, 1, np.sum(~self._known))
        return self._quantile(np.log(u), np.log1p(-u))

    @cached_property
    def _quantiles(self) -> Array:
        small, large = np.log(TAILS), np.log1p(-TAILS)
        return self._quantile(np.r_[small, large][:, None], np.r_[large, small][:, None])

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        return _nodes(self._quantiles)


def _nodes(quantiles: Array) -> Iterator[tuple[Array, Array]]:
    return ((np.full(len(z), weight), z) for weight, z in zip(WEIGHTS, quantiles))
