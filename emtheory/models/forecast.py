"""The future of a hidden Markov model."""

import numpy as np

from emtheory._base.errors import MissingMethod
from emtheory._base.params import Params
from emtheory._base.types import Array, Seed, Shape
from emtheory._numerics.logs import log
from emtheory.derivation.shortcuts import defines, missing
from emtheory.distributions import Categorical
from emtheory.models.composed import Composed


def moved_forward(alpha: Array, A: Array, steps: int) -> Array:
    """Chapter 16, "A forecast is the last filter, moved forward": α̃ Aʰ, for h = 1 to `steps`."""
    ahead = []
    for _ in range(steps):
        alpha = alpha @ A
        ahead.append(alpha)
    return np.stack(ahead, axis=1)


class ChainForecast:
    """What ``HMM.forecast`` returns. Index 0 of the steps is the first after the data end.

    It takes θ as known. Each step is a mixture of the family's components, so it may be skewed or
    have several peaks; take intervals from `sample`, and not from the variance.

    Attributes
    ----------
    probs : (sequences, steps, K)
        The probability of each state.

    Examples
    --------
    >>> model, x = em.models.PoissonHMM(2), [em.datasets.earthquakes()]
    >>> future = model.forecast(em.fit(model, x, rng=0).theta, x, 3)
    >>> print(future.mean.round(1))
    [[16.2 16.8 17.3]]
    """

    def __init__(self, model: Composed, theta: Params, now: Array, steps: int, row: Shape) -> None:
        self._model, self._theta, self._row = model, theta, row
        self.probs: Array = moved_forward(now, theta.transition, steps)

    @property
    def mean(self) -> Array:
        """The mean of x, shaped (sequences, steps, ...) like the data."""
        return self._average(self._moments()[0])

    @property
    def variance(self) -> Array:
        """The variance of each entry of x: that within the states, plus that between them."""
        means, variances = self._moments()
        return self._average(variances + (means - (self.probs @ means)[:, :, None]) ** 2)

    def _moments(self) -> tuple[Array, Array]:
        family = self._model.family
        if not defines(family, "moments"):
            remedy = "this forecast has no mean or variance, so use `probs` or `sample`"
            raise missing(family, "moments", remedy)
        return family.moments(self._theta)

    def _average(self, values: Array) -> Array:
        p = self.probs[..., None]
        return (p * np.where(p > 0, values, 0)).sum(axis=2).reshape(p.shape[:2] + self._row)

    def sample(self, rng: Seed) -> Array:
        """One whole future for each sequence, shaped like `mean`."""
        rng = np.random.default_rng(rng)
        z = []
        p = self.probs[:, 0]
        for _ in range(self.probs.shape[1]):
            z.append(Categorical(log(p)).sample(rng))
            p = self._theta.transition[z[-1]]
        states = np.column_stack(z).ravel()
        blank = np.full((len(states), *(self._row or (1,))), np.nan)
        rows = np.reshape(self._model.family.sample(self._theta, blank, states, rng), blank.shape)
        if np.isnan(rows).any():
            raise MissingMethod(f"{self._model.family!r} needs covariates; use `probs` with yours")
        return self._model._with_texts(rows).reshape(self.probs.shape[:2] + self._row)

    def __repr__(self) -> str:
        return "ChainForecast of {} sequences, {} steps and {} states".format(*self.probs.shape)
