"""Normal regression in which some responses are known only to lie beyond a limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.special import log_ndtr

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import as_matrix, column, names, refuse, refuse_categories
from emtheory._numerics import collapse
from emtheory._numerics.regression import regress, regress_holding
from emtheory.constraints import Positive, Real
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Distribution, Normal, TruncatedNormal
from emtheory.statistics import Moments, Statistics, total


@checks_inputs
@dataclass(frozen=True, repr=False, kw_only=True)
class CensoredNormal(ExponentialFamily):
    """z ~ N(intercept + covariates @ slopes, variance), seen exactly or only as beyond a limit.

    ``x`` is (n, 2 + p): a value, its status, then p covariates, which may be none. The status is 1
    if z equals the value, 0 if z is known only to be above it, and −1 if only to be below it.
    θ is the scalars ``intercept`` and ``variance``, and ``slopes`` (p,); z is (n,).
    The posterior's ``mean`` and ``variance`` are the imputations and their variances.

    Parameters
    ----------
    lower, upper : float, optional
        The limits at which `simulate` censors every row; ``-np.inf`` or ``np.inf`` for none. They
        do not change a fit, but a row that is censored on the wrong side of one is refused.
        Without one, a censored row keeps its own limit. Any other row is given a limit beyond its
        value, drawn from the Kaplan-Meier estimate of the limits among the rows with its
        covariates, or among all rows if none of those is censored.

    Examples
    --------
    >>> theta = em.fit(em.models.CensoredNormal(), [[1, 1], [2, 1], [3, 1], [3, 0]]).theta
    >>> print(f"{theta.intercept:.2f}")
    2.41
    """

    lower: float | None = None
    upper: float | None = None

    constraints = {"intercept": Real(), "slopes": Real(), "variance": Positive(allow_zero=False)}
    axes = {"intercept": (), "slopes": (slice(2, None),), "variance": ()}

    def __post_init__(self) -> None:
        if not all(limit is None or np.isscalar(limit) for limit in (self.lower, self.upper)):
            raise TypeError("the model's limits are scalars; give `simulate` one limit per row")

    def prepare(self, x: Data) -> Array:
        refuse_categories(x, range(2, len(names(x) or ())))
        table = as_matrix(x)
        if table.shape[1] < 2:
            raise ValueError(
                "x needs a column of values, a column of statuses, then any covariates"
            )
        is_status = np.arange(table.shape[1]) == 1
        bad = is_status & (table != np.sign(table))
        refuse(x, table, bad, "a status is 1 (exact), 0 (right-censored) or -1 (left-censored)")
        if self.lower != self.upper:
            # R marks a censored row with 0 on either side, so this slip is easy to make.
            why = "that status means above its value, which is the lower limit; for below, use -1"
            refuse(x, table, is_status & (table == 0) & (table[:, :1] == self.lower), why)
            why = "that status means below its value, which is the upper limit; for above, use 0"
            refuse(x, table, is_status & (table == -1) & (table[:, :1] == self.upper), why)
        return table

    def measures(self, columns: Sequence) -> Sequence[str]:
        return ["censored density"] * 2 + ["given"] * (len(columns) - 2)

    def start(self, x: Data, rng: Rng) -> Params:
        return Params(intercept=x[:, 0].mean(), slopes=0 * x[0, 2:], variance=x[:, 0].var())

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        lower, upper = _limits(x)
        inside = (lower <= z) & (z <= upper)
        return np.where(inside, _noise(theta).log_prob(_residuals(theta, x, z)), -np.inf)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        residuals, status = _residuals(theta, x, x[:, 0]), x[:, 1]
        tail = log_ndtr(np.where(status, residuals, -residuals) / np.sqrt(theta.variance))
        return np.where(status == 1, _noise(theta).log_prob(residuals), tail)

    def posterior(self, theta: Params, x: Data) -> TruncatedNormal:
        lower, upper = _limits(x)
        return TruncatedNormal(_line(theta, x), theta.variance, lower=lower, upper=upper)

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, TruncatedNormal):
            return super().expected_log_joint(theta, x, q)
        lower, upper = _limits(x)
        expected = self.log_joint(theta, x, q.mean) - q.variance / theta.variance / 2
        return np.where((lower <= q.lower) & (q.upper <= upper), expected, -np.inf)

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        return {"uz": Moments(np.column_stack([x[:, 2:], z]))}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        if not isinstance(q, TruncatedNormal):
            return super().expected_statistics(x, q, weights)
        means = np.column_stack([x[:, 2:], q.mean])
        spread = np.zeros((means.shape[1],) * 2)
        spread[-1, -1] = np.average(q.variance, weights=weights)
        return total({"uz": Moments(means, covariance=spread)}, weights)

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        (intercept,), (slopes,), (variance,) = regress(s["uz"], len(theta["slopes"]))
        return Params(intercept=intercept, slopes=slopes, variance=variance)

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        (a,), (b,), (v,) = regress_holding(s["uz"], held["intercept"][None], held["slopes"][None])
        return {"intercept": a, "slopes": b, "variance": v}

    def simulate(
        self, theta: Params, x: Data, rng: Rng, *, lower: Any = None, upper: Any = None
    ) -> tuple[Array, Array]:
        """New responses, censored below `lower` and above `upper`: scalars, or one limit per row.

        They default to the model's. Without either, see the class's description.
        """
        z = Normal(_line(theta, x), theta.variance).sample(rng)
        lower = self.lower if lower is None else lower
        upper = self.upper if upper is None else upper
        lower = -_guess_limits(x, -1, rng) if lower is None else np.broadcast_to(lower, len(x))
        upper = _guess_limits(x, 0, rng) if upper is None else np.broadcast_to(upper, len(x))
        if not (lower <= upper).all():
            raise ValueError("every lower limit must be a number, and not above its upper limit")
        status = np.select([z > upper, z < lower], [0, -1], 1)
        return np.column_stack([z.clip(lower, upper), status, x[:, 2:]]), z

    def fill(self, theta: Params, x: Data, rng: Rng) -> Array:
        """Censored values are drawn, and then marked as exact."""
        z = np.where(x[:, 1] == 1, x[:, 0], self.posterior(theta, x).sample(rng))
        return np.column_stack([z, np.ones(len(x)), x[:, 2:]])

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        x = self.prepare(x)
        exact = x[x[:, 1] == 1, 0]  # a limit may be far from everything, and says nothing of scale
        values = exact if (exact != exact[:1]).any() else x[:, 0]
        if theta["variance"] > 1e-14 * values.var() + (4e-15 * abs(values).max()) ** 2:
            return None
        return "the variance has vanished, because the model fits every exact value perfectly"

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        if not (x[:, 1] == 1).any():
            raise ValueError(
                "every row of x is censored, so the likelihood need not have a maximum; "
                "at least one value must be exact"
            )
        if np.ptp(x[:, 0]) == 0:
            raise ValueError("every value in x is the same, so the likelihood has no maximum")
        covariates = np.arange(2, x.shape[1])
        collapse.refuse_constant(x, columns, among=np.r_[0, covariates])
        if len(covariates):
            collapse.refuse_collinear(x, columns, among=covariates)
            separating = _separating(x)
            if separating:
                raise ValueError(
                    "censored rows are separated from the exact ones by "
                    f"{' and '.join(column(columns, j) for j in separating)} of x, so a slope can "
                    "grow for ever and the likelihood has no maximum; leave out a covariate"
                )


def _line(theta: Params, x: Array) -> Array:
    return theta.intercept + x[:, 2:] @ theta.slopes


def _noise(theta: Params) -> Normal:
    return Normal(0, theta.variance)


def _residuals(theta: Params, x: Array, z: Array) -> Array:
    """z less the line. Far from zero, rounding the line row by row would make ℓ jitter."""
    middle = np.partition(x, len(x) // 2, axis=0)[len(x) // 2]
    height = theta.intercept + middle[2:] @ theta.slopes - middle[0]
    return (z - middle[0]) - (x[:, 2:] - middle[2:]) @ theta.slopes - height


def _separating(x: Array) -> list[int]:
    """Columns whose slopes can move censored rows past their limits, and no other row at all."""
    exact = x[:, 1] == 1
    u = x[:, 2:] - x[exact, 2:][0]
    u /= np.where(u[exact].any(axis=0), abs(u[exact]).max(axis=0), abs(u).max(axis=0))
    u /= abs(u).max(axis=1, keepdims=True) + 1e-300  # or one far row would hide the rest
    _, sizes, axes = np.linalg.svd(np.linalg.qr(u[exact], mode="r"))
    free = axes[np.sum(sizes > 1e-12) :].T  # the changes of slope that no exact row notices
    if not free.size:
        return []
    gains = np.unique(np.where(x[:, 1:2] == 0, u, -u)[~exact], axis=0) @ free
    best = linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
    return (2 + np.flatnonzero(abs(free @ best.x) > 1e-6)).tolist()


def _guess_limits(x: Array, status: int, rng: Rng) -> Array:
    """An upper limit for every row. For the status −1, values and limits are negated."""
    values, censored = x[:, 0] * (-1 if status else 1), x[:, 1] == status
    limits = _draw_limits(values, censored, rng)
    groups = np.unique(x[:, 2:], axis=0, return_inverse=True)[1].ravel()
    mixed = np.intersect1d(groups[censored], groups[~censored])
    for rows in (groups == group for group in mixed):
        limits[rows] = _draw_limits(values[rows], censored[rows], rng)
    return limits


def _draw_limits(values: Array, censored: Array, rng: Rng) -> Array:
    """A row seen exactly tells only that its limit lay beyond it, so the roles are reversed."""
    limits, counts = np.unique(values[censored], return_counts=True)
    at_risk = counts + len(values) - np.searchsorted(np.sort(values), limits, side="right")
    beyond = np.r_[1, np.cumprod(1 - counts / at_risk)]  # the chance that a limit exceeds each
    level = beyond[np.searchsorted(limits, values)] * rng.random(len(values))
    drawn = np.r_[limits, np.inf][np.searchsorted(-beyond[1:], -level)]
    return np.where(censored, values, drawn)


def _limits(x: Array) -> tuple[Array, Array]:
    value, status = x[:, 0], x[:, 1]
    return np.where(status == -1, -np.inf, value), np.where(status == 0, np.inf, value)
