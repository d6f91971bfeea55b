"""A known total, split at random among K parts."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from emtheory._base.errors import TooManyStates
from emtheory._base.types import Array, Rng
from emtheory.distributions.base import Distribution, checked

MOST_SPLITS = 2**16


class Multinomial(Distribution):
    """K counts with a known total, an integer array of shape (n, K).

    It is the posterior of independent Poisson counts when only their sum is seen. `expect` is
    exact. It visits every split of the largest total, and refuses if there are more than 65,536,
    so on a large problem use `mean`.

    Parameters
    ----------
    trials : scalar or (n,)
        The total of each unit's counts.
    weights : (n, K)
        The chance of each part, which need not be normalised: the Poisson means will do. A row
        may be all 0 if it has no trials.

    Attributes
    ----------
    trials : (n,)
    probs : (n, K)

    Examples
    --------
    >>> print(em.distributions.Multinomial([8, 2], [[1, 3], [5, 5]]).mean)
    [[2. 6.]
     [1. 1.]]
    """

    def __init__(self, trials: ArrayLike, weights: ArrayLike) -> None:
        weights = checked("Multinomial", "weights", weights, 2, "(n, K)")
        trials = checked("Multinomial", "trials", np.atleast_1d(trials), 1, "(n,)")
        if len(trials) not in (1, len(weights)):
            raise ValueError(f"Multinomial has {len(trials)} trials for {len(weights)} rows")
        if not (np.isfinite(trials) & (trials >= 0) & (trials == trials.round())).all():
            raise ValueError("Multinomial: trials must be whole numbers of at least 0")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("Multinomial: weights must be finite and at least 0")
        self.trials: Array = np.broadcast_to(trials, len(weights)).astype(int)
        empty = weights.sum(axis=1) == 0
        if self.trials[empty].any():
            row = np.argmax(empty & (self.trials > 0))
            raise ValueError(f"row {row} has no distribution: it has trials, but no weight")
        weights = weights + empty[:, None]
        self.probs: Array = weights / weights.sum(axis=1, keepdims=True)

    @property
    def mean(self) -> Array:
        """E z, shape (n, K)."""
        return self.trials[:, None] * self.probs

    def log_prob(self, z: Array) -> Array:
        z = np.asarray(z, dtype=float)  # a small integer type would overflow in z + 1
        possible = ((z >= 0) & (z == np.round(z))).all(axis=1) & (z.sum(axis=1) == self.trials)
        terms = special.xlogy(abs(z), self.probs) - special.gammaln(abs(z) + 1)
        return np.where(possible, special.gammaln(self.trials + 1) + terms.sum(axis=1), -np.inf)

    def sample(self, rng: Rng) -> Array:
        return np.random.default_rng(rng).multinomial(self.trials, self.probs)

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        most, K = int(self.trials.max()), self.probs.shape[1]
        if comb(most + K - 1, K - 1) > MOST_SPLITS:
            raise TooManyStates(
                f"there are too many ways to split {most} trials among {K} parts; "
                "write the expectation in closed form, from `mean`"
            )
        # A split is K − 1 cuts in a row of trials. A unit whose row is too short gets weight 0.
        for cuts in combinations_with_replacement(range(most + 1), K - 1):
            ends = np.minimum([0, *cuts, most], self.trials[:, None])
            z = np.diff(ends, axis=1)
            yield np.exp(self.log_prob(z)) * (max(cuts, default=0) <= self.trials), z
