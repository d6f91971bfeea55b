"""A chain of normal latent variables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.errors import TooManyStates
from emtheory._base.types import Array, Data, Latent, Rng
from emtheory._data.sequences import ends, firsts, join, split, starts, sum_each
from emtheory._fast.kalman import SquareRootSmoother
from emtheory._numerics.kalman import Smoother, System
from emtheory.distributions.base import Distribution
from emtheory.distributions.normal import standard_nodes

MOST_NUMBERS = 40  # in a path, for `expect`


class NormalChain(Distribution):
    """The states of a linear-Gaussian state-space model, given x: the Kalman smoother.

    z is (n, T, q), or a list of (Tᵢ, q) if the lengths differ; other results with a time axis come
    in the same way. Entropy and cross-entropy are exact for any length. `expect` is exact for
    polynomials up to degree 5, and is refused if T · q is over 40. With a singular covariance
    there are moments and draws, but no density or entropy.

    Parameters
    ----------
    x : (n, T, d), or a list of (Tᵢ, d)
        NaN marks a gap.
    transition, state_covariance, observation, observation_covariance
    initial_mean, initial_covariance
        As in the θ of `StateSpace`, whose ``posterior`` checks them first.

    Attributes
    ----------
    mean : (n, T, q)
    covariance : (n, T, q, q)
        The moments of each state, given its whole sequence.

    Examples
    --------
    >>> names = "transition", "state_covariance", "observation", "observation_covariance"
    >>> ones = dict.fromkeys([*names, "initial_covariance"], [[1]])
    >>> q = em.distributions.NormalChain([[[2], [6]]], initial_mean=[0], **ones)
    >>> print(q.filtered.ravel().round(6), q.mean.ravel().round(6))
    [1. 4.] [2. 4.]
    """

    def __init__(
        self,
        x: Data,
        *,
        transition: ArrayLike,
        state_covariance: ArrayLike,
        observation: ArrayLike,
        observation_covariance: ArrayLike,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
    ) -> None:
        x, self._lengths = join(x)
        given = (
            transition,
            state_covariance,
            observation,
            observation_covariance,
            initial_mean,
            initial_covariance,
        )
        system = System(*(np.asarray(part, dtype=float) for part in given))
        self.smoother: Smoother | SquareRootSmoother
        try:
            self.smoother = SquareRootSmoother(x, self._lengths, system)
        except np.linalg.LinAlgError:
            if not all(map(_is_semidefinite, (system.Gamma, system.Sigma, system.Omega))):
                raise
            self.smoother = Smoother(x, self._lengths, system)
        self.mean = split(self.smoother.mean, self._lengths)
        self.covariance = split(self.smoother.covariance, self._lengths)

    @property
    def lag_covariance(self) -> Any:
        """Entry t is Cov(zₜ₊₁, zₜ), with rows for the later state; shape (n, T − 1, q, q)."""
        lag = np.delete(self.smoother.lag, ends(self._lengths), axis=0)
        return split(lag, self._lengths - 1)

    @property
    def filtered(self) -> Any:
        """The mean of each state given x up to its own time, shaped like `mean`."""
        return split(self.smoother.filtered()[0], self._lengths)

    @property
    def filtered_covariance(self) -> Any:
        """Its covariance, shaped like `covariance`."""
        return split(self.smoother.filtered()[1], self._lengths)

    def _deviations(self, noise: Array) -> Array:
        """The paths, less their means, that this standard normal noise gives."""
        J, root = self.smoother.backwards()
        z = root @ noise
        for t in np.flatnonzero(~firsts(self._lengths))[::-1].tolist():
            z[t - 1] += J[t - 1].dot(z[t])
        return z

    def _density(self) -> tuple[Array, Array]:
        """Rows that take (zₜ, zₜ₊₁), less their means, to standard noise; and log constants."""
        if isinstance(self.smoother, Smoother):
            raise ValueError("a NormalChain with a singular covariance has no density")
        return self.smoother.links[..., :-1], self.smoother.log_constants

    def sample(self, rng: Rng) -> Latent:
        mean = self.smoother.mean
        noise = np.random.default_rng(rng).standard_normal((*mean.shape, 1))
        return split(mean + self._deviations(noise)[..., 0], self._lengths)

    def log_prob(self, z: Latent) -> Array:
        rows, log_constants = self._density()
        z = join(z)[0] - self.smoother.mean
        white = np.einsum("tij,tj->ti", rows, np.hstack([z, np.roll(z, -1, axis=0)]))
        return sum_each(log_constants - (white**2).sum(axis=1) / 2, self._lengths)

    def nodes(self) -> Iterator[tuple[Array, Latent]]:
        mean, lengths = self.smoother.mean, self._lengths
        N, q = mean.shape
        size = lengths.max() * q
        if size > MOST_NUMBERS:
            raise TooManyStates(
                f"`expect` would integrate over {size} dimensions, and the limit is "
                f"{MOST_NUMBERS}; use `mean`, `covariance` and `lag_covariance`, and for standard "
                "errors method='oakes'"
            )
        times = np.arange(N) - np.repeat(starts(lengths), lengths)
        axes = self._deviations(np.eye(size).reshape(-1, q, size)[times])
        for weight, point in standard_nodes(size):
            yield np.full(len(lengths), weight), split(mean + axes @ point, lengths)

    def cross_entropy(self, p: Distribution) -> Array:
        if not isinstance(p, NormalChain):
            return super().cross_entropy(p)
        same_shape = p.smoother.mean.shape == self.smoother.mean.shape
        if not (same_shape and np.array_equal(p._lengths, self._lengths)):
            raise ValueError("the chains differ in their lengths or in the size of the state")
        now, later = np.split(p._density()[0], 2, axis=2)
        spread = total_variance(self, now, later)
        return sum_each(spread, self._lengths) / 2 - p.log_prob(self.mean)


def total_variance(q: NormalChain, now: Array, later: Array) -> Array:
    """The total variance of now @ zₜ + later @ zₜ₊₁ for each t, as a sum of positive terms."""
    J, root = q.smoother.backwards()
    B = now @ J + later
    V_next = np.roll(q.smoother.covariance, -1, axis=0)
    return ((now @ root) ** 2 + B @ V_next * B).sum(axis=(1, 2))


def _is_semidefinite(covariance: Array) -> bool:
    values = np.linalg.eigvalsh(covariance)
    return values[0] >= -1e-14 * values[-1]
