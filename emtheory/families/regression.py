"""A family of straight lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Theta
from emtheory._numerics import collapse
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.regression import line_slopes, regress_holding
from emtheory.constraints import Positive, Real
from emtheory.derivation.shortcuts import replaces
from emtheory.families.base import Family
from emtheory.statistics import Moments, Statistics
from emtheory.supports import Response


@dataclass(frozen=True, repr=False)
class Regression(Family):
    """Given z = k, the response is N(intercepts[k] + covariates @ slopes[k], variances[k]).

    θ is ``intercepts`` (K,), ``slopes`` (K, p) and ``variances`` (K,). A row is the response, then
    p covariates. The covariates are not modelled, so only a response may be missing. Components
    are sorted by their first slope.

    Examples
    --------
    >>> model = em.models.Mixture(2, em.families.Regression())
    >>> print(em.fit(model, em.datasets.tones(), rng=0).theta.slopes[1].round(1))
    [1.]
    """

    constraints = {"intercepts": Real(), "slopes": Real(), "variances": Positive(allow_zero=False)}
    axes = {
        "intercepts": ("component",),
        "slopes": ("component", slice(1, None)),
        "variances": ("component",),
    }
    support = Response()
    measure = "density"

    def log_density(self, theta: Params, x: Array) -> Array:
        # About a middling row, since far from zero, rounding each row's line would make ℓ jitter.
        middle = np.partition(x, len(x) // 2, axis=0)[len(x) // 2]
        heights = theta.intercepts + theta.slopes @ middle[1:] - middle[0]
        residuals = x[:, :1] - middle[0] - (x[:, 1:] - middle[1:]) @ theta.slopes.T - heights
        return -(LOG_2PI + np.log(theta.variances) + residuals**2 / theta.variances) / 2

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return {"x": Moments(np.roll(x, -1, axis=1), weight=r)}  # the response comes last

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        K, d = s["x"].mean.shape
        return self._maximize(theta, s["x"], np.full(K, np.nan), np.full((K, d - 1), np.nan))

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self._maximize(theta, s["x"], held["intercepts"], held["slopes"])

    def _maximize(self, theta: Any, m: Moments, intercepts: Array, slopes: Array) -> Theta:
        lines = []
        for k, (weight, mean, covariance) in enumerate(zip(m.weight, m.mean, m.covariance)):
            if theta and not weight:  # Q does not depend on a component with no rows
                lines.append([theta[name][k] for name in self.constraints])
                continue
            one = Moments.from_parts(weight, mean, covariance)
            (a,), (b,), (v,) = regress_holding(one, intercepts[k, None], slopes[k, None])
            # The variance is a difference, and below this share it is only rounding error.
            lines.append([a, b, 0.0 if v <= collapse.FLAT * covariance[-1, -1] else v])
        return dict(zip(self.constraints, map(np.array, zip(*lines))))

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        m = s["x"]
        each = zip(m.weight, m.mean, m.covariance, theta.intercepts, theta.slopes, theta.variances)
        lines = [
            line_slopes(Moments.from_parts(*one), a, b[None], v[None]) for *one, a, b, v in each
        ]
        return dict(zip(self.constraints, map(np.concatenate, zip(*lines))))

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        line = theta.intercepts[z] + (x[:, 1:] * theta.slopes[z]).sum(axis=1)
        return np.column_stack(
            [line + np.sqrt(theta.variances[z]) * rng.normal(size=len(x)), x[:, 1:]]
        )

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Each group's own line. One that fits its few rows exactly is given some noise."""
        theta = Params(super().start(x, r, rng))
        exact = ~(theta.variances > 0)
        return theta.replace(variances=np.where(exact, (x[:, 0].var() or 1) / 1e4, theta.variances))

    def sort_keys(self, theta: Params) -> Array:
        return np.column_stack([theta.slopes, theta.intercepts])

    def collapsed(self, theta: Params, x: Array) -> Mapping[int, str]:
        gone = ~(theta.variances > (collapse.RESOLUTION * theta.intercepts) ** 2 + 1e-300)
        for k in np.flatnonzero(~gone & (theta.variances < 1e-12 * theta.variances.max())):
            residuals = x[:, 0] - theta.intercepts[k] - x[:, 1:] @ theta.slopes[k]
            gone[k] = collapse.on_ties(x[:, 0], residuals, theta.variances[k])
        how = "has collapsed onto a line that fits its rows exactly"
        return dict.fromkeys(np.flatnonzero(gone).tolist(), how)

    def least_rows(self, d: int) -> int:
        return 2 * (d + 1)

    def refuse_unfittable(self, x: Array, K: int, columns: Sequence) -> None:
        order = np.roll(np.arange(x.shape[1]), -1)
        collapse.refuse_for_mixture(x[:, order], K, [columns[j] for j in order.tolist()], "full")
