"""Student's t family: a normal distribution whose precision is scaled by a latent u."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit, gammaln, logit

from emtheory._base.params import Params, diagonals
from emtheory._base.types import Array, Rng, Shape, Theta
from emtheory._data.arrays import warn_of_unseen_pairs
from emtheory._numerics import collapse, normals
from emtheory._numerics.conditioning import Conditioned
from emtheory._numerics.held import Held
from emtheory._numerics.holding import maximum_holding
from emtheory.constraints import Constraint, Positive, PositiveDefinite, Real
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions.gaps import drawn_gaps
from emtheory.families.base import Family
from emtheory.families.gaussian import Gaussian, with_idle
from emtheory.statistics import Moments, Statistics

LEAST, MOST = 0.2, 1000.0  # estimated degrees of freedom
# A log density is so smooth in log df that its values at these points give it to 13 digits.
_POINTS = chebyshev.chebpts1(44)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, len(_POINTS) - 1))


@dataclass(frozen=True, repr=False)
class StudentT(Family):
    """Given z = k, u ~ Gamma(df[k]/2, df[k]/2) and x ~ N(means[k], scales[k] / u).

    θ is ``means`` (K, d), ``scales`` (K, d, d) and ``df`` (K,), and a row is d numbers. The
    covariance is scales · df / (df − 2). Components are sorted as for `Gaussian`.

    EM's own update of ``df`` crawls. So each step moves either a component's mean and scale, by EM
    over u, or its ``df``, to the top of its weighted likelihood, whichever gains more.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom of every component. By default each is estimated, from 0.2 to 1,000.

    Examples
    --------
    >>> model = em.models.Mixture(1, em.families.StudentT())
    >>> theta = em.fit(model, em.datasets.newcomb()).theta
    >>> print(f"centre {theta.means.item():.1f}, df {theta.df.item():.1f}")
    centre 27.4, df 2.1
    """

    df: float | None = None

    axes = {
        "means": ("component", "column"),
        "scales": ("component", "column", "column"),
        "df": ("component",),
    }
    gaps = "latent"
    has_latents = True
    measure = "density"

    def __post_init__(self) -> None:
        if self.df is not None and not 0 < self.df < np.inf:
            raise ValueError(f"df must be a positive number, or None to estimate it, not {self.df}")

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        df = Held(Positive(), np.array(float(self.df)), "df") if self.df else _Estimable()
        return {"means": Real(), "scales": PositiveDefinite(), "df": df}

    def log_density(self, theta: Params, x: Array) -> Array:
        rows = Conditioned(x, theta.means, theta.scales)
        return _log_t(theta.df, rows.present, rows.distances) - rows.log_volumes

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        rows = Conditioned(x, theta.means, theta.scales)
        u = (theta.df + rows.present) / (theta.df + rows.distances)  # E[u | x, z = k]
        spreads = rows.spreads() / u[..., None, None] if rows.batches else rows.spreads()
        s = {"count": r, "x": Moments.from_parts(r * u, rows.filled, spreads)}
        if self.df is None:
            by_df = _log_t(_df(_POINTS), rows.present[..., None], rows.distances[..., None])
            s["by df"] = r[..., None] * by_df
        return s

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        return self._maximize(theta, s, {name: theta[name] * np.nan for name in self.constraints})

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self._maximize(theta, s, held)

    def _maximize(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        m, counts = with_idle(s["x"], theta.means, theta.scales), s["count"]
        mean_u = np.where(counts > 0, m.weight / counts.clip(1e-300), 1)[:, None, None]
        means, scales = maximum_holding(
            m, theta.scales, held["means"], held["scales"], lambda S: (mean_u * S, counts)
        )
        df = np.array(theta.df)
        if self.df is None and not collapse.among(means, scales, means[:0]):
            before, after = (
                normals.height(S, mean_u * normals.scatter_about(m, mu), counts)
                for mu, S in ((theta.means, theta.scales), (means, scales))
            )
            for k in np.flatnonzero(np.isnan(held["df"])):
                best, gain = _best_df(s["by df"][k], df[k])
                # The margin is rounding, below which the mean and scale can still be improved.
                if gain > after[k] - before[k] + 1e-13 * counts[k]:
                    means[k], scales[k], df[k] = theta.means[k], theta.scales[k], best
        return {"means": means, "scales": scales, "df": df}

    @replaces("log_density", "statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        means, scales = normals.slopes(s["x"], s["count"], theta.means, theta.scales)
        df = 0 * theta.df
        if self.df is None:
            series = chebyshev.chebder(_TO_SERIES @ s["by df"].T)
            along = chebyshev.chebval(_point(theta.df), series, tensor=False)
            df = along * 2 / np.log(MOST / LEAST) / theta.df
        return {"means": means, "scales": scales, "df": df}

    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        noise = Gaussian().sample(
            Params(means=0 * theta.means, covariances=theta.scales), x, z, rng
        )
        u = rng.gamma(theta.df[z] / 2, 2 / theta.df[z])
        return theta.means[z] + noise / np.sqrt(u.clip(1e-200))[:, None]

    @replaces("log_density")
    def fill(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        """Draw u given the entries that are present. Given u, the row is normal."""
        rows = Conditioned(x, theta.means, theta.scales)
        mine = range(len(x)), z
        df, centres = theta.df[z], rows.filled[mine]
        u = rng.gamma((df + rows.present[:, 0]) / 2, 2 / (df + rows.distances[mine]))
        noise = drawn_gaps(x, z, theta.means, theta.scales, rng) - centres
        return centres + noise / np.sqrt(u.clip(1e-200))[:, None]

    @replaces("log_density")
    def moments(self, theta: Params) -> tuple[Array, Array]:
        df = theta.df[:, None]
        inflation = np.where(df > 2, df / (df - 2).clip(1e-300), np.inf)
        return np.where(df > 1, theta.means, np.nan), inflation * diagonals(theta, "scales")

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """A normal's start, without the rows that lie far out in their own group."""
        core = r.copy()
        for k in np.flatnonzero(r.sum(axis=0) > 2):
            rows = np.flatnonzero(r[:, k])
            # A gap counts as an entry at the median.
            away = abs(x[rows] - np.ma.median(np.ma.masked_invalid(x[rows]), axis=0).filled(0))
            typical = np.median(np.nan_to_num(away), axis=0)
            core[rows[((away > 10 * typical) & (typical > 0)).any(axis=1)], k] = 0
        normal, df = Gaussian().start(x, core, rng), np.full(r.shape[1], self.df or 10)
        return {"means": normal["means"], "scales": normal["covariances"], "df": df}

    def collapsed(self, theta: Params, x: Array) -> Mapping[int, str]:
        return collapse.among(theta.means, theta.scales, x)

    def least_rows(self, d: int) -> int:
        return 2 * (d + 1)

    def refuse_unfittable(self, x: Array, K: int, columns: Sequence) -> None:
        collapse.refuse_for_mixture(x, K, columns, "full")
        warn_of_unseen_pairs(x, columns)

    def remark_on(self, theta: Params) -> str:
        if self.df is None and (theta.df >= MOST).any():
            return f"df[{theta.df.argmax()}] is at its limit, since those tails are not heavy."
        return ""


@dataclass(frozen=True)
class _Estimable(Constraint):
    def violation(self, name: str, value: Array) -> str | None:
        if LEAST <= value.min() <= value.max() <= MOST:
            return None
        return f"{name} is {value}, and must lie between {LEAST} and {MOST:g} if it is estimated"

    def move(self, value: Array, u: Array) -> Array:
        return LEAST + (MOST - LEAST) * expit(logit((value - LEAST) / (MOST - LEAST)) + u)

    def room(self, value: Array) -> Array:
        return np.minimum(value - LEAST, MOST - value)

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        return LEAST, MOST


def _log_t(df: Array, d: Array, distances: Array) -> Array:
    """The log density of a standard t in d dimensions, at these squared distances."""
    dimensions = np.arange(d.max() + 1)[:, None]
    peaks = gammaln((df + dimensions) / 2) - gammaln(df / 2) - dimensions / 2 * np.log(np.pi * df)
    return peaks[d[..., 0]] - (df + d) / 2 * np.log1p(distances / df)


def _df(point: Array) -> Array:
    """[−1, 1] mapped onto the range of df, evenly in its logarithm."""
    return (LEAST * (MOST / LEAST) ** ((point + 1) / 2)).clip(LEAST, MOST)


def _point(df: Any) -> Array:
    return 2 * np.log(df / LEAST) / np.log(MOST / LEAST) - 1


def _best_df(heights: Array, df: float) -> tuple[float, float]:
    """The top of the curve through these heights, and how far that is above its height at df."""
    series = _TO_SERIES @ heights
    turns = chebyshev.chebroots(chebyshev.chebder(series)).real.clip(-1, 1)
    points = np.r_[_point(df), -1, 1, turns]
    values = np.asarray(chebyshev.chebval(points, series))
    return float(_df(points[values.argmax()])), values.max() - values[0]
