"""The genetic-linkage example of Dempster, Laird and Rubin (1977)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data import arrays
from emtheory._data.arrays import as_matrix, require
from emtheory.constraints import UnitInterval
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import E_STEP, ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Categorical, Distribution
from emtheory.statistics import Statistics, total

MOST_ANIMALS = 100_000


@checks_inputs
@dataclass(frozen=True, repr=False)
class Linkage(ExponentialFamily):
    """Four counts with probabilities (1/2 + θ/4, (1 − θ)/4, (1 − θ)/4, θ/4).

    θ is the scalar ``linkage``. A unit is one whole table, so ``x`` is (n, 4), or (4,) for a
    single table. z, of shape (n,), is how many of the first count belong to its θ/4 part.
    The likelihood includes the multinomial coefficient. The posterior lists every value of z,
    so a table may hold at most 100,000 animals.

    Examples
    --------
    >>> print(f"{em.fit(em.models.Linkage(), [125, 18, 20, 34]).theta.linkage:.4f}")
    0.6268
    """

    constraints = {"linkage": UnitInterval()}
    axes = {"linkage": ()}
    measure = "mass given the total"

    def prepare(self, x: Data) -> Array:
        counts = require(x, as_matrix(x), arrays.counts)
        counts = counts.T if counts.shape == (4, 1) else counts
        if counts.shape[1] != 4:
            raise ValueError(f"x must hold four counts a table, shape (n, 4), not {np.shape(x)}")
        if counts.sum(axis=1).max() > MOST_ANIMALS:
            raise ValueError(
                f"row {counts.sum(axis=1).argmax()} of x is past the limit of "
                f"{MOST_ANIMALS:,} animals a table"
            )
        return counts

    def start(self, x: Data, rng: Rng) -> Params:
        return Params(linkage=0.5)

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        split = np.column_stack([x[:, 0] - z, np.broadcast_to(z, len(x)), x[:, 1:]])
        return _log_multinomial(split, _five_cells(theta.linkage))

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        t = theta.linkage
        return _log_multinomial(x, np.array([2 + t, 1 - t, 1 - t, t]) / 4)

    def posterior(self, theta: Params, x: Data) -> Categorical:
        return _binomial(x[:, 0], theta.linkage / (2 + theta.linkage), x)

    def latent_prior(self, theta: Params, x: Data) -> Categorical:
        return _binomial(x.sum(axis=1), theta.linkage / 4, x)

    def statistics(self, x: Data, z: Array) -> Mapping[str, Array]:
        return {"for": z + x[:, 3], "against": x[:, 1] + x[:, 2]}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Statistics:
        # The statistics are linear in z, so here, unusually, it is enough to plug in E[z].
        return total(self.statistics(x, q.expect(lambda z: z)), weights)

    @replaces(*E_STEP)
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        mean = x[:, 0] * theta.linkage / (2 + theta.linkage)  # of the binomial z
        ell = float(weights @ self.log_likelihood(theta, x))
        return ell, total(self.statistics(x, mean), weights)

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, Categorical):
            return super().expected_log_joint(theta, x, q)
        tables, z = np.nonzero(q.probs)  # of a large table, few values of z have any weight
        return np.bincount(tables, q.probs[tables, z] * self.log_joint(theta, x[tables], z), len(x))

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        informative = s["for"] + s["against"]
        return Params(linkage=s["for"] / informative if informative else theta["linkage"])

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self.maximize(theta, s)

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Array, Array]:
        animals = x.sum(axis=1).astype(int)
        split = rng.multinomial(animals, _five_cells(theta.linkage))
        return np.column_stack([split[:, :2].sum(axis=1), split[:, 2:]]).astype(float), split[:, 1]


def _five_cells(t: float) -> Array:
    return np.array([2, t, 1 - t, 1 - t, t]) / 4


def _log_multinomial(counts: Array, probs: Array) -> Array:
    terms = xlogy(abs(counts), probs) - gammaln(counts + 1)  # −inf at a negative count
    return gammaln(counts.sum(axis=1) + 1) + terms.sum(axis=1)


def _binomial(trials: Array, p: float, x: Array) -> Categorical:
    """Binomial(trials, p), on 0, …, the size of the largest table."""
    z, trials = np.arange(x.sum(axis=1).max() + 1), trials[:, None]
    return Categorical(
        xlogy(z, p) + xlog1py(trials - z, -p) - gammaln(z + 1) - gammaln(trials - z + 1)
    )
