"""The normal family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emtheory._base.params import Diagonal, Params, diagonals
from emtheory._base.types import Array, Rng, Theta
from emtheory._data.arrays import warn_of_unseen_pairs
from emtheory._fast import gaussian as kernel
from emtheory._numerics import collapse, normals
from emtheory._numerics.conditioning import Conditioned
from emtheory._numerics.holding import maximum_holding
from emtheory._numerics.logs import LOG_2PI, log
from emtheory.constraints import Constraint, PositiveDefinite, Real
from emtheory.derivation.shortcuts import only_if, replaces
from emtheory.distributions.gaps import drawn_gaps
from emtheory.families.base import Family
from emtheory.families.covariance_prior import CovariancePrior
from emtheory.statistics import Moments, Statistics, total


def m_step(x: Array, r: Array, kind: str = "full") -> tuple[Array, Array]:
    """Chapter 14, "The Gaussian M-step, for four kinds of covariance".

    The means (K, d) and covariances (K, d, d), from rows x (n, d) and responsibilities r (n, K).
    A fit takes this step in two halves: the sums, a block of rows at a time, and then
    `Gaussian.maximize`.
    """
    n = r.sum(axis=0)
    means = r.T @ x / n[:, None]
    S = np.array([r[:, j] * (x - means[j]).T @ (x - means[j]) / n[j] for j in range(len(n))])
    return means, best_covariances(n, S, kind)


def best_covariances(n: Array, S: Array, kind: str) -> Array:
    """The table of that result, for components of sizes n (K,) and scatters S (K, d, d)."""
    K, d, _ = S.shape
    match kind:
        case "diag":
            return S * np.eye(d)
        case "spherical":
            return S.trace(axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
        case "tied":
            return np.tile(np.tensordot(n / n.sum(), S, 1), (K, 1, 1))
    return S


@dataclass(frozen=True, repr=False, kw_only=True)
class Gaussian(Family):
    """x | z = k ~ N(means[k], covariances[k]).

    θ is ``means`` (K, d) and ``covariances`` (K, d, d), and a row is d numbers. Components are
    sorted by the first coordinate of their means.

    Parameters
    ----------
    covariance : "full", "diag", "tied" or "spherical"
        Unrestricted, diagonal, shared by all the components, or multiples of the identity.
    prior : CovariancePrior, optional
        With it, `fit` climbs the log posterior, and no component can collapse.
    floor : float
        The least variance in any direction, in the units of the data. The M-step is the exact
        maximum under that constraint, so ascent is kept; ``init`` must satisfy it.

    Examples
    --------
    >>> model = em.models.Mixture(2, em.families.Gaussian(covariance="tied"))
    >>> print(em.fit(model, em.datasets.faithful(), rng=0).theta.means[:, 1].round(1))
    [54.6 80. ]
    """

    covariance: str = "full"
    prior: CovariancePrior | None = None
    floor: float = 0.0

    gaps = "latent"
    axes = {"means": ("component", "column"), "covariances": ("component", "column", "column")}
    measure = "density"

    def __post_init__(self) -> None:
        if not isinstance(self.prior, CovariancePrior | None):
            raise TypeError(f"prior must be a CovariancePrior, not {self.prior!r}")
        PositiveDefinite(kind=self.covariance, floor=self.floor)  # which refuses a bad one

    @property
    def _allowed(self) -> PositiveDefinite:
        return PositiveDefinite(kind=self.covariance, floor=self.floor)

    @property
    def _diagonal(self) -> bool:
        return self.covariance in ("diag", "spherical")

    @property
    def separable(self) -> bool:
        return self.covariance != "tied" and self.prior is None

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return {"means": Real(), "covariances": self._allowed}

    def log_density(self, theta: Params, x: Array) -> Array:
        if not np.isnan(x.min()):
            return kernel.log_densities(self._components(theta), x).T
        if self._diagonal:
            variances = diagonals(theta, "covariances")
            terms = (np.log(v) + LOG_2PI + (x - m) ** 2 / v for m, v in zip(theta.means, variances))
            return -np.column_stack([np.nansum(term, axis=1) for term in terms]) / 2
        return Conditioned(x, theta.means, theta.covariances).log_densities()

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        if not np.isnan(x).any():
            return {"x": Moments(x, weight=r)}
        rows = Conditioned(x, theta.means, theta.covariances)
        return {"x": Moments.from_parts(r, rows.filled, rows.spreads())}

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        m = s["x"]
        if self._diagonal and m.weight.all():
            return {"means": m.mean, "covariances": self._variances(m.variances, m.weight)}
        m = with_idle(m, theta["means"], theta["covariances"])
        covariances, _ = self._covariances(m.covariance, m.weight)
        return {"means": m.mean, "covariances": normals.floored(covariances, self.floor)}

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        m = with_idle(s["x"], theta.means, theta.covariances)
        means, covariances = maximum_holding(
            m,
            theta.covariances,
            held["means"],
            held["covariances"],
            lambda S: self._covariances(S, m.weight),
            self._allowed,
        )
        return {"means": means, "covariances": covariances}

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        means, covariances = normals.slopes(s["x"], s["x"].weight, theta.means, theta.covariances)
        return {"means": means, "covariances": covariances}

    def _covariances(self, S: Array, n: Array) -> tuple[Array, Array]:
        """The maximum but for the floor, and the number of rows that each matrix stands for."""
        if self.prior:
            n, S = self.prior._added_to(n, S)
        return best_covariances(n, S, self.covariance), n

    def _variances(self, scatter: Array, counts: Array) -> Diagonal:
        """The maximum for a diagonal kind, from the diagonals alone."""
        if self.prior:
            _, scatter = self.prior._added_to(counts, scatter)
        if self.covariance == "spherical":
            scatter = np.broadcast_to(scatter.mean(axis=1, keepdims=True), scatter.shape)
        return Diagonal(np.maximum(scatter, self.floor))

    @only_if(lambda self: self.prior)
    def log_prior(self, theta: Params) -> float:
        assert self.prior
        return self.prior._log_density(np.asarray(theta["covariances"]))

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        x = rng.standard_normal(x.shape)
        for k, root in enumerate(np.linalg.cholesky(theta.covariances)):
            x[z == k] = theta.means[k] + x[z == k] @ root.T
        return x

    @replaces("log_density")
    def fill(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        return drawn_gaps(x, z, theta.means, theta.covariances, rng)

    @replaces("log_density")
    def moments(self, theta: Params) -> tuple[Array, Array]:
        return theta.means, diagonals(theta, "covariances")

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Each group's own mean and spread, widened where its rows are too few to show one."""
        d = x.shape[1]
        m = _of_groups(x, r, self._diagonal)
        spread = m.variances > (collapse.RESOLUTION * m.mean) ** 2 + 1e-300
        overall = np.nanvar(x, axis=0)
        fallback = np.where(overall > 0, overall, overall.max() or 1) / 100
        variances = np.where(spread, m.variances, fallback)
        # A share of its own variances takes a group off a line or a plane. A group stays off the
        # floor too, which numerical steps cannot leave.
        share = np.where(m.weight > 2 * d + 2, 1e-9, 1 / (1 + m.weight))
        wider = np.where(spread, share[:, None] * variances, variances) + self.floor
        if self._diagonal:
            diagonal = m.variances + wider
            if self.covariance == "spherical":
                diagonal = np.tile(diagonal.mean(axis=1, keepdims=True), d)
            return {"means": m.mean, "covariances": Diagonal(diagonal)}
        covariances = m.covariance + wider[:, :, None] * np.eye(d)
        if self.covariance == "tied":
            pooled = np.average(covariances, axis=0, weights=m.weight + 1e-9)
            covariances = np.tile(pooled, (len(covariances), 1, 1))
        return {"means": m.mean, "covariances": covariances}

    def _spreads(self, theta: Params) -> Array:
        lean = self._diagonal or theta["means"].shape[1] == 1
        return diagonals(theta, "covariances") if lean else theta["covariances"]

    def collapsed(self, theta: Params, x: Array) -> Mapping[int, str]:
        return collapse.among(theta["means"], self._spreads(theta), x)

    def least_rows(self, d: int) -> int:
        return 0 if self.covariance == "tied" else 2 * (2 if self._diagonal else d + 1)

    def refuse_unfittable(self, x: Array, K: int, columns: Sequence) -> None:
        if not (self.prior or self.floor):
            collapse.refuse_for_mixture(x, K, columns, self.covariance)
        if not self._diagonal:
            warn_of_unseen_pairs(x, columns)

    # Short cuts.

    def _components(self, theta: Params) -> kernel.Components:
        return kernel.Components(theta["means"], self._spreads(theta))

    @replaces("statistics")
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        if not np.isnan(x.min()):
            return {"x": kernel.weighted(x, r, self._diagonal)}
        size = max(256, 200_000 // theta.means.size)
        blocks = (slice(i, i + size) for i in range(0, len(x), size))
        sums = (_moments_with_gaps(theta, x[rows], r[rows]) for rows in blocks)
        return {"x": sum(sums, start=next(sums))}

    @replaces("log_density", "statistics", "summed_statistics")
    def mixture_e_step(self, theta: Params, x: Array, weights: Array) -> tuple[float, Any]:
        ell, m = kernel.sweep(self._components(theta), log(theta["weights"]), x, weights)
        return ell, {"members": m.weight, "x": m}


def _moments_with_gaps(theta: Params, x: Array, r: Array) -> Moments:
    """The sum of `Gaussian.statistics`, with no d × d matrix for each row."""
    rows, d = Conditioned(x, theta.means, theta.covariances), x.shape[1]
    m = total({"x": Moments.from_parts(r, rows.filled, np.zeros((d, d)))}, np.ones(len(x)))["x"]
    return Moments.from_parts(m.weight, m.mean, m.covariance + rows.mean_spread(r))


def with_idle(m: Moments, means: Any, covariances: Any) -> Moments:
    """Q does not depend on a component with no rows, so that one stays where it is."""
    if np.count_nonzero(m.weight) == len(m.weight):  # quicker than `all`
        return m
    used = m.weight[:, None] > 0
    spread = np.where(used[:, None], m.covariance, covariances)
    return Moments.from_parts(m.weight, np.where(used, m.mean, means), spread)


def _of_groups(x: Array, r: Array, diagonal: bool) -> Moments:
    """The moments of hard groups, with each gap at its own group's mean. An empty one has all."""
    r = r + (r.sum(axis=0) == 0) / len(x)
    gaps = np.isnan(x)
    if not gaps.any():
        return kernel.weighted(x, r, diagonal)
    centre = np.nanmean(x, axis=0)
    means = centre + r.T @ np.where(gaps, 0, x - centre) / (r.T @ ~gaps).clip(1e-300)
    covariances = []
    for mean, members in zip(means, r.T):
        rows = np.flatnonzero(members)
        centred = np.where(gaps[rows], 0, x[rows] - mean)
        covariances.append(centred.T @ centred / len(rows))
    return Moments.from_parts(r.sum(axis=0), means, np.array(covariances))
