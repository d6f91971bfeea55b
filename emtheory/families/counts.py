"""Families for counts and for yes-or-no answers, whose M-step is a weighted mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Theta
from emtheory._numerics.logs import log
from emtheory.constraints import Positive, UnitInterval
from emtheory.derivation.shortcuts import replaces
from emtheory.families.base import Family
from emtheory.statistics import Statistics
from emtheory.supports import Bits, Counts


@dataclass(frozen=True, repr=False)
class Poisson(Family):
    """x | z = k ~ Poisson(rates[k]).

    θ is ``rates`` (K,), and a row is one count. Components are sorted by rate.

    Examples
    --------
    >>> model = em.models.Mixture(2, em.families.Poisson())
    >>> print(em.fit(model, em.datasets.earthquakes(), rng=0).theta.rates.round(1))
    [15.8 26.8]
    """

    constraints = {"rates": Positive()}
    axes = {"rates": ("component",)}
    support = Counts()
    columns = 1
    separable = True

    def log_density(self, theta: Params, x: Array) -> Array:
        # x log λ − λ − log x! cancels to 1e-6 at counts of 1e9, which would swamp EM's last gains.
        # So split it into the log probability at λ = x, and the small drop from there.
        rates, least = theta.rates, np.maximum(x, 1)
        near = xlog1py(x, (rates - x) / least) - (rates - x)
        drop = np.where(rates < x / 2, xlogy(x, rates / least) + x - rates, near)
        big = np.maximum(x, 1e3)
        stirling = -np.log(2 * np.pi * big) / 2 - 1 / (12 * big) + (1 / big) ** 3 / 360
        return np.where(x < 1e3, xlogy(x, x) - x - gammaln(x + 1), stirling) + drop

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return {"count": r, "sum": r * x}

    @replaces("statistics")
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return {"count": r.sum(axis=0), "sum": r.T @ x[:, 0]}

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        return {"rates": share(s["sum"], s["count"], theta["rates"] if theta else 1)}

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self.maximize(theta, s)  # no rate's maximum depends on another rate

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        return {"rates": share(s["sum"], theta.rates, 0) - s["count"]}

    @replaces("log_density")
    def moments(self, theta: Params) -> tuple[Array, Array]:
        return theta.rates[:, None], theta.rates[:, None]

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        return rng.poisson(theta.rates[z, None]).astype(float)

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Half a count more in each group, since EM never leaves a rate of 0."""
        return {"rates": (r.T @ x[:, 0] + 0.5) / r.sum(axis=0).clip(1)}


@dataclass(frozen=True, repr=False)
class Bernoulli(Family):
    """Given z = k, the columns are independent bits, each 1 with probability probs[k, column].

    θ is ``probs`` (K, d), and a row is d values of 0 or 1. Components are sorted by the mean of
    their ``probs``.

    Examples
    --------
    >>> model = em.models.Mixture(2, em.families.Bernoulli())
    >>> print(em.fit(model, em.datasets.carcinoma(), rng=0).theta.weights.round(2))
    [0.5 0.5]
    """

    constraints = {"probs": UnitInterval()}
    axes = {"probs": ("component", "column")}
    support = Bits()
    gaps = "skipped"
    separable = True

    def log_density(self, theta: Params, x: Array) -> Array:
        result = np.zeros((len(x), len(theta.probs)))
        for value, p in ((1, theta.probs.T), (0, 1 - theta.probs.T)):
            seen = (x == value).astype(float)
            result += seen @ log(np.where(p > 0, p, 1))  # a matrix product would make 0 log 0 NaN
            if (p <= 0).any():
                result[seen @ (p <= 0) > 0] = -np.inf
        return result

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        ones, gaps = (x == 1)[:, None], np.isnan(x)[:, None]
        return {"count": r, "sum": r[:, :, None] * ones, "gaps": r[:, :, None] * gaps}

    @replaces("statistics")
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        ones, gaps = (x == 1).astype(float), np.isnan(x)
        absent = r.T @ gaps if gaps.any() else np.zeros((r.shape[1], x.shape[1]))
        return {"count": r.sum(axis=0), "sum": r.T @ ones, "gaps": absent}

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        old = np.asarray(theta["probs"] if theta else 0.5)
        probs = share(s["sum"], s["count"][:, None] - s["gaps"], old)
        # Rounding up to 1 would rule out rows for which the component has some responsibility.
        return {"probs": np.minimum(probs, np.where(old == 1, 1, 1 - 2**-53))}

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self.maximize(theta, s)

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        zeros = s["count"][:, None] - s["gaps"] - s["sum"]
        return {"probs": share(s["sum"], theta.probs, 0) - share(zeros, 1 - theta.probs, 0)}

    @replaces("log_density")
    def moments(self, theta: Params) -> tuple[Array, Array]:
        return theta.probs, theta.probs * (1 - theta.probs)

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        return (rng.random(x.shape) < theta.probs[z]).astype(float)

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Each group has one more row, of the average kind, since EM never leaves a 0 or a 1."""
        theta = super().start(x, r + 1 / len(x), rng)
        return {"probs": theta["probs"].clip(1e-6, 1 - 1e-6)}

    def sort_keys(self, theta: Params) -> Array:
        return theta.probs.mean(axis=1, keepdims=True)


def share(part: Array, whole: Array, old: Any) -> Array:
    """part / whole. Where there are no rows Q does not depend on it, so it stays as it was."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), old)
