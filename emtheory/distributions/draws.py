"""Monte Carlo draws, standing in for the distribution that they came from."""

from collections.abc import Iterator, Sequence

import numpy as np

from emtheory._base.errors import MissingMethod
from emtheory._base.types import Array, Latent, Rng
from emtheory.distributions.base import Distribution


class Draws(Distribution):
    """M draws of z. `expect` is their mean, with an error of order M^−1/2.

    Draws have no density, so they have no entropy, ELBO or KL.

    Parameters
    ----------
    draws : sequence of M values of z, or an array of shape (M, n, ...)

    Examples
    --------
    >>> print(em.distributions.Draws(np.array([[1], [3]])).expect(np.square))
    [5.]
    """

    def __init__(self, draws: Sequence[Latent] | Array) -> None:
        if len(draws) == 0:
            raise ValueError("Draws needs at least one draw")
        self.draws = draws

    def log_prob(self, z: Latent) -> Array:
        raise NoDensity("Monte Carlo draws have no density, so no entropy, ELBO or KL")

    def sample(self, rng: Rng) -> Latent:
        return self.draws[int(np.random.default_rng(rng).integers(len(self.draws)))]

    def nodes(self) -> Iterator[tuple[Array, Latent]]:
        weight = np.full(len(self.draws[0]), 1 / len(self.draws))
        return ((weight, z) for z in self.draws)


class NoDensity(MissingMethod, TypeError):
    """A density was asked of Monte Carlo draws."""
