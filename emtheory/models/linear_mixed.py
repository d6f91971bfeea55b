"""The linear mixed model: a regression in which each group has a line of its own."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.scaling import deviations, independence, padded, varying
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.groups import Groups, term
from emtheory._numerics.effects import Conditioned, Regressions, definite
from emtheory._numerics.estimable import refuse_inestimable
from emtheory._numerics.holding import covariances_holding
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import require_density
from emtheory._numerics.regression import line_slopes, regress, regress_holding
from emtheory.constraints import Positive, PositiveDefinite, Real
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import as_given, checked_inputs, checks_inputs
from emtheory.derivation.model import E_STEP, ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Distribution, MultivariateNormal
from emtheory.distributions.normal import log_density
from emtheory.statistics import Moments, Statistics, total


class RandomEffects(MultivariateNormal):
    """The posterior of a `LinearMixed`. Row i of ``mean`` belongs to the group ``groups[i]``."""

    def __init__(self, mean: Array, root: Array, groups: Array) -> None:
        # From the root, since near a boundary the covariance is too thin to be factorised again.
        self._root, self.covariance = root, root @ root.mT
        self.mean, self.groups = mean, groups

    def log_prob(self, z: Array) -> Array:
        if not self._root.any(axis=-1).all():
            raise ValueError("effects with a variance of 0 have moments and draws, but no density")
        return super().log_prob(z)


@checks_inputs
@dataclass(frozen=True, repr=False)
class LinearMixed(ExponentialFamily):
    """z ~ N(0, covariance) for each group, and y | z ~ N(X coefficients + Z z, noise_variance · I).

    X is a column of ones and then the ``fixed`` columns, and Z likewise with the ``random`` ones.
    θ is ``coefficients`` (p,), ``covariance`` (q, q) and the scalar ``noise_variance``. The fit is
    by maximum likelihood, not REML.

    ``x`` is a long frame or a 2-D array, with rows in any order; columns that are not named here
    are ignored. A unit is a group, and groups come in ascending order of their labels, which
    `groups` and the posterior's ``groups`` give. z is (groups, q). A ``sample_weight`` has one
    entry for each group, in that order, and 3 means three such groups. BIC counts rows.

    `EM` takes plain steps, which crawl if a variance is near 0. `Anderson`, and so the default
    `fit`, takes `accelerated_step`. The fit's message says if the maximum is on a boundary.

    `fix` may hold the variance of an effect at 0. So ``covariance=[[0, 0], [0, nan]]`` gives a
    random slope with no random intercept.

    Parameters
    ----------
    response, group : column name, or position in an array
        The labels in ``group`` may be numbers or text.
    fixed : columns
        The covariates. A frame's column of text, or of a category type, gives a contrast of each
        later level with the first, named as in ``site=north``. Text is put in ascending order. θ
        remembers the levels, and refuses new rows that have any other.
    random : columns
        The covariates whose slopes vary between groups. Those slopes have mean 0, so a column that
        is here is usually in ``fixed`` too. One that lies over 1e5 times its own range from 0 is
        refused, since float64 cannot hold that ``covariance``.

    Examples
    --------
    >>> x = em.datasets.sleepstudy()  # reaction time, day, person
    >>> result = em.fit(em.models.LinearMixed(0, group=2, fixed=[1], random=[1]), x, rng=0)
    >>> print(result.theta.coefficients.round(1), f"{result.log_likelihood:.2f}")
    [251.4  10.5] -875.97
    >>> q = result.posterior(x)
    >>> print(q.groups[0], q.mean[0].round(1))
    1.0 [2.8 9.1]
    """

    response: Hashable
    _: KW_ONLY
    group: Hashable
    fixed: Any = ()
    random: Any = ()

    constraints = {
        "coefficients": Real(),
        "covariance": PositiveDefinite(allow_zero=True),
        "noise_variance": Positive(allow_zero=False),
    }
    units = "groups"

    def __post_init__(self) -> None:
        for role in "response", "group":
            object.__setattr__(self, role, _name(role, getattr(self, role)))
        for role in "fixed", "random":
            object.__setattr__(self, role, _names(role, getattr(self, role)))
        if self.response in (self.group, *self.fixed, *self.random):
            raise ValueError(
                f"column {self.response!r} is the response, so it can have no other role"
            )

    @property
    def axes(self) -> Axes:
        fixed, random = tuple(_terms(self.fixed)), tuple(_terms(self.random))
        return {"coefficients": (fixed,), "covariance": (random, random), "noise_variance": ()}

    def prepare(self, x: Data) -> Groups:
        wanted = tuple(dict.fromkeys([self.response, *self.fixed, *self.random]))
        return Groups.of(x, self.group, wanted)

    def measures(self, columns: Sequence) -> Sequence[str]:
        return ["density" if column == self.response else "given" for column in columns]

    def groups(self, x: Data) -> Array:
        """The label of each unit: the order of z, of `log_likelihood` and of ``sample_weight``."""
        return self.prepare(x).labels

    def _data(self, x: Data) -> Regressions:
        x, roles = self.prepare(x), (self.response, self.fixed, self.random)
        if roles not in x.memo:
            x.memo[roles] = Regressions(x, *roles)
        return x.memo[roles]

    def _given(self, theta: Params, x: Data) -> Conditioned:
        return Conditioned(self._data(x), _root(theta.covariance), theta.noise_variance)

    def start(self, x: Data, rng: Rng) -> Params:
        """Random variances, and the coefficients that are best for them.

        If a slope within groups differs from that between them, ℓ can have a top for each. Small
        effects lead to the one, and large effects to the other.
        """
        data = self._data(x)
        Z, whole = data.Z, np.var(data.y - data.y[0]) or 1.0
        # The noise is what lines of their own would leave of the groups.
        noise = max(np.mean(data.within**2), 1e-12 * whole)
        if x.sizes.max() <= len(Z.scaling):  # then they would leave nothing
            noise = whole * rng.uniform(0.05, 0.5)
        sd = np.sqrt(noise * (10 * whole / noise) ** rng.uniform(size=len(Z.scaling)))
        # The effects are independent at the covariates' centre or, as `fix` may want, at their 0.
        sizes = np.diag(abs(Z.matrix).max(axis=0).clip(Z.scaling.diagonal()))
        root = np.linalg.inv(Z.scaling if rng.random() < 0.5 else sizes) * sd
        if rng.random() < 0.5:
            # A covariate that is small in some group needs a large slope to show there.
            in_groups = np.sqrt(x.sum(Z.matrix**2) / x.sizes[:, None])
            least = np.where(in_groups > 0, in_groups, np.inf).min(axis=0)
            least = least.clip(1e-4 * sizes.diagonal(), sizes.diagonal())
            root = np.diag(sd / least)
        flat = np.pad(data.y[:1], (0, len(data.X.columns)))
        best = Conditioned(data, root, noise).best_coefficients(
            flat, np.ones(len(flat), dtype=bool), np.ones(len(data.gram))
        )
        return Params(coefficients=best, covariance=definite(root @ root.T), noise_variance=noise)

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        require_density(theta.covariance)
        data, s = self._data(x), theta.noise_variance
        noise = data.residuals(theta.coefficients) - data.shifts(z)
        log_prior = log_density(z, np.zeros(z.shape[1]), theta.covariance)
        return log_prior - x.sum(LOG_2PI + np.log(s) + noise**2 / s) / 2

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, MultivariateNormal):
            return super().expected_log_joint(theta, x, q)
        require_density(theta.covariance)
        white = np.linalg.inv(np.linalg.cholesky(theta.covariance)) @ q.root
        in_noise = self._data(x).uncertainty(q.root) / theta.noise_variance
        return self.log_joint(theta, x, q.mean) - ((white**2).sum(axis=(-2, -1)) + in_noise) / 2

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        """log N(y; X coefficients, Z covariance Zᵀ + noise_variance · I), for each group."""
        return self._given(theta, x).log_likelihood(theta.coefficients)

    def posterior(self, theta: Params, x: Data) -> RandomEffects:
        given = self._given(theta, x)
        u, _ = given.split(given.data.residuals(theta.coefficients)[:, None])
        return RandomEffects(u[..., 0] @ given.root.T, given.root @ given.spread, x.labels)

    def latent_prior(self, theta: Params, x: Data) -> MultivariateNormal:
        root = _root(theta.covariance)
        return RandomEffects(np.zeros((len(x), len(root))), root, x.labels)

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        """z zᵀ, and the moments of the rows of (covariates, y − Z z)."""
        second = z[:, :, None] * z[:, None]
        return {"groups": np.ones(len(x)), "zz": second, "rows": self._moments(x, z, 0.0)}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        if not isinstance(q, MultivariateNormal):
            return super().expected_statistics(x, q, weights)
        second = q.mean[:, :, None] * q.mean[:, None] + q.covariance
        rows = self._moments(x, q.mean, self._data(x).uncertainty(q.root))
        return total({"groups": np.ones(len(x)), "zz": second, "rows": rows}, weights)

    def _moments(self, x: Groups, z: Array, uncertainty: Array | float) -> Moments:
        data = self._data(x)
        rows = np.column_stack([data.X.matrix[:, 1:], data.y - data.shifts(z)])
        means = x.sum(rows) / x.sizes[:, None]
        centred = rows - x.repeat(means)
        scatter = x.products(centred, centred)
        scatter[:, -1, -1] += uncertainty
        return Moments(means, weight=x.sizes, covariance=scatter / x.sizes[:, None, None])

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        """Regress y − Z z on the covariates, and average z zᵀ."""
        return _params(*regress(s["rows"], len(s["rows"].mean) - 1), s["zz"] / s["groups"])

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        line = regress_holding(s["rows"], held["coefficients"][:1], held["coefficients"][None, 1:])
        D = covariances_holding(s["zz"] / s["groups"], 1, theta.covariance, held["covariance"])
        return _params(*line, D)

    @replaces(*E_STEP, "e_step", "maximize", "maximize_free", "log_prior")
    def accelerated_step(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> Theta:
        """PX-EM for the variances, and then the coefficients that maximise ℓ, as in ECME.

        It never lowers ℓ, but it may lower Q, so it is not the M-step. It takes a variance no lower
        than 1e-12 of the noise. ``held`` is as for `maximize_free`.
        """
        given, beta = self._given(theta, x), theta.coefficients
        D, noise = given.expanded_step(beta, weights, held["covariance"])
        noise = noise if np.isnan(held["noise_variance"]) else theta.noise_variance
        new = theta.replace(covariance=D, noise_variance=noise)
        if self.degenerate(new, x):
            return new
        after = self._given(new, x)
        best = after.best_coefficients(beta, np.isnan(held["coefficients"]), weights)
        # Near a correlation of ±1, rounding D can lose more than is left to gain.
        thin = independence(padded(D)) < 1e-6
        if thin and weights @ (after.log_likelihood(best) - given.log_likelihood(beta)) < 0:
            return theta
        return new.replace(coefficients=best)

    @replaces("log_joint", "statistics", "expected_statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        beta, D = theta.coefficients, theta.covariance
        noise = np.array([theta.noise_variance])
        in_intercept, in_slopes, in_noise = line_slopes(s["rows"], beta[:1], beta[None, 1:], noise)
        inverse = np.linalg.inv(D)
        in_D = inverse @ (s["zz"] - s["groups"] * D) @ inverse / 2
        return _params(in_intercept, in_slopes, in_noise, in_D)

    @as_given
    def simulate(self, theta: Theta, x: Data, rng: Rng) -> tuple[Data, Array]:
        """A copy of x with a new response, and each group's new effects."""
        theta, groups = checked_inputs(self, theta, x)
        rng = np.random.default_rng(rng)
        data, z = self._data(groups), self.latent_prior(theta, groups).sample(rng)
        mean = data.X.matrix @ theta.coefficients + data.shifts(z)
        y = rng.normal(mean, np.sqrt(theta.noise_variance))
        put = groups.with_column if isinstance(x, Groups) else groups.table_with
        return put(self.response, y), z

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        if theta["noise_variance"] > (1e-12 * np.ptp(self._data(x).y)) ** 2 + 1e-300:
            return None
        return f"the noise variance has vanished beside the variance of column {self.response!r}"

    def refuse_unfittable(self, x: Data, columns: Sequence | None) -> None:
        refuse_inestimable(self._data(x), self.response)

    def count_observations(self, x: Data) -> Array:
        return self.prepare(x).sizes

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> str:
        """Names a boundary, and any covariate that lies too far from 0 for standard errors."""
        X = self._data(x).X
        far = abs(X.scaling[0, 1:]) > 1e6 * X.scaling.diagonal()[1:]
        remarks = [self._boundary(theta, x, weights, np.isnan(held["covariance"]))]
        remarks += [
            f"Column {name!r} lies so far from 0 that its coefficient may get no standard error; "
            "subtract its mean, or use em.bootstrap."
            for name in compress(X.columns, far)
        ]
        return " ".join(filter(None, remarks))

    def _boundary(self, theta: Params, x: Data, weights: Array, free: Array) -> str:
        """Is there a small part of the effects without which ℓ would be no lower?"""
        given = self._given(theta, x)
        data, root = given.data, given.root
        terms = _terms(data.Z.columns)
        rounding = data.uncertainty(1e-7 * np.diag(deviations(theta.covariance)))
        nats = weights @ rounding / theta.noise_variance
        if independence(padded(theta.covariance)) < 1e-12 and nats > 1e-4:
            return (
                "The random effects are so nearly linear in one another that float64's precision "
                "may have stopped the fit short of the maximum, which may be on that boundary. "
                f"Subtract the means of the columns {list(self.random)}, or use fewer of them."
            )
        least = weights @ given.log_likelihood(theta.coefficients) - 1e-6

        def needless(part: Array) -> bool:
            rest = Conditioned(data, root - part, theta.noise_variance)
            small = data.uncertainty(part).mean() < 0.01 * theta.noise_variance
            return bool(small and weights @ rest.log_likelihood(theta.coefficients) >= least)

        alone = np.eye(len(root))[:, :, None] * root
        none = needless(root)  # far from 0, a covariate hides that from each effect alone
        zero = [name for j, name in enumerate(terms) if free[j, j] and (none or needless(alone[j]))]
        rank = np.count_nonzero(root.diagonal())
        thinnest = np.linalg.svd(data.Z.scaling @ root)[2][rank - 1]
        if zero:
            what = f"a variance of 0 for the random effect of {' and of '.join(zero)}"
        elif np.tril(free, -1).any() and needless(root @ np.outer(thinnest, thinnest)):
            what = "random effects that are linear in one another"
            if len(root) == 2:
                sign = "−" if theta.covariance[0, 1] < 0 else "+"
                what = f"a correlation of {sign}1 between the effects of {' and '.join(terms)}"
        else:
            return ""
        return (
            f"The fit is on or next to a boundary, with {what} (a singular fit). The usual "
            "standard errors and χ² tests do not hold for the covariance there."
        )


def _root(covariance: Array) -> Array:
    return np.linalg.cholesky(padded(covariance)) * varying(covariance)


def _params(intercept: Array, slopes: Array, noise: Array, covariance: Array) -> Params:
    coefficients = np.append(intercept, slopes)
    return Params(coefficients=coefficients, covariance=covariance, noise_variance=noise[0])


def _terms(columns: tuple) -> list[str]:
    return ["intercept", *map(term, columns)]


def _name(role: str, name: Any) -> Hashable:
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, bool) or not isinstance(name, str | int):
        raise TypeError(f"{role} takes a column's name or position, not a {type(name).__name__}")
    return name


def _names(role: str, given: Any) -> tuple:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    if isinstance(given, set | frozenset):
        raise TypeError(f"{role} must be a list, since its order is that of θ")
    names = tuple(_name(role, name) for name in (given if several else [given]))
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"column {name!r} is in `{role}` twice")
    return names
