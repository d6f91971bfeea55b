"""A multivariate normal with values missing at random."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import as_matrix, column, warn_of_unseen_pairs
from emtheory._numerics import collapse, normals
from emtheory._numerics.conditioning import Conditioned
from emtheory._numerics.holding import maximum_holding
from emtheory.constraints import PositiveDefinite, Real
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import ConditionalNormal, Distribution
from emtheory.distributions.normal import log_density
from emtheory.statistics import Moments, Statistics, total


@checks_inputs
@dataclass(frozen=True, repr=False)
class MissingNormal(ExponentialFamily):
    """Rows are N(mean, covariance), and some of their entries are missing at random.

    θ is ``mean`` (d,) and ``covariance`` (d, d). ``x`` is (n, d), with NaN, ``None``, ``pd.NA`` or
    a mask where a value is missing, and z is the completed table. The posterior's ``mean`` and
    ``variance`` are the imputations and their variances.

    Examples
    --------
    >>> x = [[1, 2], [2, 1], [3, 4], [4, 5], [5, np.nan], [6, np.nan]]
    >>> print(em.fit(em.models.MissingNormal(), x).theta.mean.round(2))
    [3.5 4.2]
    """

    constraints = {"mean": Real(), "covariance": PositiveDefinite()}
    axes = {"mean": ("column",), "covariance": ("column", "column")}
    measure = "density"

    def prepare(self, x: Data) -> Array:
        return as_matrix(x, missing=True)

    def start(self, x: Data, rng: Rng) -> Params:
        seen, d = ~np.isnan(x), x.shape[1]
        sd = np.nanstd(x, axis=0)
        # With symmetric data, no correlation at all can be a saddle, which EM would never leave.
        correlation = np.where(np.eye(d), 1, (seen.T @ seen) * min(0.01, 0.5 / d))
        return Params(mean=np.nanmean(x, axis=0), covariance=correlation * np.outer(sd, sd))

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        return log_density(np.where(np.isnan(x), z, x), theta.mean, theta.covariance)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        return Conditioned(x, theta.mean[None], theta.covariance[None]).log_densities()[:, 0]

    def posterior(self, theta: Params, x: Data) -> ConditionalNormal:
        return ConditionalNormal(theta.mean, theta.covariance, x)

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, ConditionalNormal):
            return super().expected_log_joint(theta, x, q)
        return self.log_joint(theta, x, q.mean) - q.spread_in(theta.covariance) / 2

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        return {"x": Moments(np.where(np.isnan(x), z, x))}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        if not isinstance(q, ConditionalNormal):
            return super().expected_statistics(x, q, weights)
        return total({"x": Moments(q.mean, covariance=q.mean_covariance(weights))}, weights)

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        return Params(mean=s["x"].mean, covariance=s["x"].covariance)

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        m = _one_component(s["x"])
        (mean,), (covariance,) = maximum_holding(
            m,
            theta.covariance[None],
            held["mean"][None],
            held["covariance"][None],
            lambda S: (S, m.weight),
        )
        return {"mean": mean, "covariance": covariance}

    @replaces("log_joint", "statistics", "expected_statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        m = _one_component(s["x"])
        mean, covariance = normals.slopes(m, m.weight, theta.mean[None], theta.covariance[None])
        return {"mean": mean[0], "covariance": covariance[0]}

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Array, Array]:
        z = self.posterior(theta, np.full(x.shape, np.nan)).sample(rng)
        return np.where(np.isnan(x), np.nan, z), z

    def fill(self, theta: Params, x: Data, rng: Rng) -> Array:
        return np.where(np.isnan(x), self.posterior(theta, x).sample(rng), x)

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        mean, covariance = np.asarray(theta["mean"]), np.asarray(theta["covariance"])
        found = collapse.among(mean[None], covariance[None], np.asarray(x))
        return f"the distribution {found[0]}" if found else None

    def count_observations(self, x: Array) -> Array:
        return np.where(np.isnan(x).all(axis=1), 0, 1)

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        gaps = np.isnan(x)
        absent = gaps.all(axis=0)
        if absent.any():
            name = column(columns, int(absent.argmax()))
            raise ValueError(f"{name} of x is missing in every row; leave it out")
        collapse.refuse_constant(x, columns)
        if not gaps.any() or len(x) <= x.shape[1]:
            collapse.refuse_collinear(x, columns)
        for j in np.flatnonzero((~gaps).sum(axis=0) <= x.shape[1]).tolist():
            rows = x[~gaps[:, j]]
            others = np.delete((rows - rows[0]) / np.nanstd(x, axis=0), j, axis=1)
            others = others[:, ~np.isnan(others).any(axis=0)]
            if others.size and np.linalg.matrix_rank(others) == len(rows) - 1:
                raise ValueError(
                    f"{column(columns, j)} of x is present in only {len(rows)} rows, where the "
                    "other columns predict it perfectly, so the likelihood has no maximum; "
                    "leave it out"
                )
        warn_of_unseen_pairs(x, columns)


def _one_component(m: Moments) -> Moments:
    return Moments.from_parts(m.weight[None], m.mean[None], m.covariance[None])
