"""Linear-Gaussian state-space models: factor analysis whose factors form a Markov chain."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from emtheory._base.errors import Degenerate, Unsuited
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Latent, Rng, Theta
from emtheory._data.arrays import as_matrix, column, require, warn_of_unseen_pairs, whole
from emtheory._data.sequences import (
    all_steps,
    as_sequences,
    ends,
    firsts,
    join,
    lengths_of,
    split,
    sum_each,
    warn_of_single_steps,
)
from emtheory._fast.kalman import singular_log_likelihood, whiten
from emtheory._numerics import collapse
from emtheory._numerics.kalman import System
from emtheory._numerics.multivariate_regression import maximum, slopes_of_Q
from emtheory._numerics.normals import require_density, whitener
from emtheory.constraints import Constraint, PositiveDefinite, Real
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import E_STEP, ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Distribution, NormalChain
from emtheory.distributions.normal import log_density
from emtheory.distributions.normal_chain import total_variance
from emtheory.models import state_space_basis as basis
from emtheory.models import state_space_moments as moments
from emtheory.models.normal_forecast import NormalForecast, expected_reading, normal_noise, walk
from emtheory.statistics import Moments, Statistics

# Q is three regressions. Each has a statistic, its slopes and the covariance of its noise.
_REGRESSIONS = (
    ("moves", "transition", "state_covariance"),
    ("readings", "observation", "observation_covariance"),
    ("first", "initial_mean", "initial_covariance"),
)
_SYSTEM = [name for _, *names in _REGRESSIONS for name in names]
_NOTHING: Theta = MappingProxyType({})
_NO_DENSITY = (
    "with these variances of 0, some cell of x is known exactly before it is seen, so x has no "
    "density. A series that is seen without error needs fresh noise from the state at every step, "
    "the first included"
)
MOST_STATES = 1000  # each step of each sequence keeps several matrices of q × q


@checks_inputs
@dataclass(frozen=True, repr=False)
class StateSpace(ExponentialFamily):
    """zₜ = transition @ zₜ₋₁ + noise, and xₜ = observation @ zₜ + noise, with all noise normal.

    θ is ``transition`` (q, q), ``state_covariance`` (q, q), ``observation`` (d, q),
    ``observation_covariance`` (d, d), ``initial_mean`` (q,) and ``initial_covariance`` (q, q). The
    last two describe the state at the first step. ``x`` is sequences, as for an `HMM`, so pass one
    as ``[x]``. The posterior is a `NormalChain`.

    Any invertible map of the state leaves ℓ as it is, so most uses hold some of θ with `fix`. With
    nothing held, `fit` returns a ``state_covariance`` of I, and an ``observation`` whose columns
    are orthogonal in units of the noise, strongest first. One sequence has one first state, which
    cannot show a spread: a free ``initial_covariance`` then creeps towards 0, so hold it.

    `fix` may hold any variance at exactly 0: for a series seen without error, a constant drift, a
    lag of the state, or a known first state. EM cannot move the slopes of an equation that has no
    noise, so each step then ends by maximising ℓ itself over those. There is then no ``log_joint``.

    Parameters
    ----------
    q : int
        The size of the state, at most 1,000.
    mean : bool, optional
        With True, θ gains ``mean`` (d,), which is added to every observation. With False there is
        none. If it is not given there is none either, but a fit with a free ``transition`` and no
        ``init`` is refused if a column's average is over 3 standard deviations from 0.
    observation_noise : "full" or "diag"
        The form of ``observation_covariance``.
    missing : bool
        Whether NaN marks a cell that is missing at random. Rows may be partly or wholly missing.

    Examples
    --------
    >>> known = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}
    >>> level = em.fix(em.models.StateSpace(1), **known)
    >>> theta = em.fit(level, [em.datasets.nile()], rng=0).theta
    >>> print(theta.state_covariance.round(-1), theta.observation_covariance.round(-1))
    [[1470.]] [[15100.]]
    """

    q: int
    _: KW_ONLY
    observation_noise: str = "full"
    missing: bool = False
    mean: bool | None = None

    units = "sequences"
    measure = "density"

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", whole("q", self.q))
        if self.q > MOST_STATES:
            raise ValueError(
                f"q is the size of the state, and at most {MOST_STATES:,}, not {self.q:,}"
            )
        if not isinstance(self.mean, bool | np.bool_ | None):
            raise TypeError(f"mean is True or False, not {self.mean!r}; em.fix holds it at a value")
        if self.observation_noise not in ("full", "diag"):
            raise ValueError(
                f"observation_noise is 'full' or 'diag', not {self.observation_noise!r}"
            )

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        always = {
            "transition": Real(),
            "state_covariance": PositiveDefinite(allow_zero=True),
            "observation": Real(),
            "observation_covariance": PositiveDefinite(
                kind=self.observation_noise, allow_zero=True
            ),
            "initial_mean": Real(),
            "initial_covariance": PositiveDefinite(allow_zero=True),
        }
        return always | {"mean": Real()} if self.mean else always

    @property
    def axes(self) -> Axes:
        q = self.q
        always: Axes = {
            "transition": (q, q),
            "state_covariance": (q, q),
            "observation": ("column", q),
            "observation_covariance": ("column", "column"),
            "initial_mean": (q,),
            "initial_covariance": (q, q),
        }
        return {**always, "mean": ("column",)} if self.mean else always

    @property
    def partial_m_step(self) -> bool:  # type: ignore[override]
        """The gaps of a partly seen row are latents besides z, averaged over at the current θ."""
        return self.missing

    def log_joint(self, theta: Params, x: Data, z: Latent) -> Array:
        require_density(*_covariances(theta))
        z, lengths = join(z)
        W = theta.observation
        first = firsts(lengths)
        moves = z - np.roll(z, 1, axis=0) @ theta.transition.T
        steps = log_density(moves, np.zeros(self.q), theta.state_covariance)
        steps[first] = log_density(z[first], theta.initial_mean, theta.initial_covariance)
        noise = _less_mean(theta, x) - z @ W.T
        errors, _, _, constant = whiten(noise, W, theta.observation_covariance)
        steps += constant - np.nansum(errors**2, axis=1) / 2
        return sum_each(steps, lengths)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        if all(covariance.diagonal().all() for covariance in _covariances(theta)):
            return sum_each(_smoothed(theta, x).smoother.log_steps, lengths_of(x))
        system = System(*(theta[name] for name in _SYSTEM))
        ell = singular_log_likelihood(_less_mean(theta, x), lengths_of(x), system)
        if ell.min() > -1e12:
            return ell
        return sum_each(_smoothed(theta, x).smoother.log_steps, lengths_of(x))  # which may refuse

    def posterior(self, theta: Params, x: Data) -> NormalChain:
        return _smoothed(theta, x)

    def latent_prior(self, theta: Params, x: Data) -> NormalChain:
        return _smoothed(theta, split(np.nan * all_steps(x), lengths_of(x)))

    def statistics(self, x: Data, z: Latent) -> Mapping[str, Any]:
        return moments.of_paths(x, z)

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        return self._maximum(theta, s, {name: np.nan * v for name, v in Params(theta).items()})

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self._maximum(theta, s, held)

    def pinned_entries(self, theta: Params) -> Mapping[str, Array]:
        """Under the posterior, an equation with no noise holds exactly, at its present slopes."""
        found: dict[str, Array] = {}
        for _, slopes, noise in _REGRESSIONS:
            exact = theta[noise].diagonal()[:, None] == 0
            found |= _named(np.broadcast_to(exact, _slopes(theta, slopes).shape), theta, slopes)
        return found

    def _maximum(self, theta: Theta, s: Statistics, held: Mapping[str, Array]) -> Params:
        new = {k: np.where(np.isnan(held[k]), theta[k], held[k]) for k in self.constraints}
        for name, slopes, noise in _REGRESSIONS:
            d = len(new[noise])
            loose = np.isnan(held[noise])
            if name == "readings" and self.observation_noise == "diag":
                loose &= np.eye(d, dtype=bool)
            free = np.isnan(_slopes(held, slopes))
            if s[name].weight > 0 and (free.any() or loose.any()):
                B, new[noise] = maximum(s[name], _slopes(new, slopes), new[noise], free, loose)
                new |= _named(B, new, slopes)
                _refuse_vanished(noise, new[noise], s[name], loose.diagonal())
        return Params(new)

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Data, Latent]:
        first = theta.initial_mean + normal_noise(theta.initial_covariance, len(x), rng)
        lengths = lengths_of(x)
        new, z = walk(theta, first, lengths, rng)
        return split(np.where(np.isnan(all_steps(x)), np.nan, new), lengths), split(z, lengths)

    def fill(self, theta: Params, x: Data, rng: Rng) -> Data:
        z, lengths = join(self.posterior(theta, x).sample(rng))
        Sigma = theta.observation_covariance
        guess = expected_reading(theta, z) + normal_noise(Sigma, len(z), rng)
        return split(moments.completed(all_steps(x), guess, Sigma), lengths)

    def forecast(self, theta: Params, x: Data, steps: int) -> NormalForecast:
        """What the next ``steps`` steps of each sequence will be, given all that was seen of it."""
        q = self.posterior(theta, x)
        m = np.array([mean[-1] for mean in q.mean])
        V = np.array([covariance[-1] for covariance in q.covariance])
        return NormalForecast(theta, m, V, steps=whole("steps", steps))

    # Short cuts. The smoother gives every expectation without an integral over paths.

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, NormalChain):
            return super().expected_log_joint(theta, x, q)
        require_density(*_covariances(theta))
        # The log joint at the mean, less half the variance of each standardised error.
        lengths = lengths_of(x)
        first = firsts(lengths)
        V = q.smoother.covariance
        white = whitener(theta.state_covariance)
        spread = total_variance(q, -white @ theta.transition, white)
        spread[ends(lengths)] = 0
        y, rows, which, _ = whiten(all_steps(x), theta.observation, theta.observation_covariance)
        rows = rows[which] * ~np.isnan(y)[..., None]
        spread += (rows @ V * rows).sum(axis=(1, 2))
        start = whitener(theta.initial_covariance)
        spread[first] += (start @ V[first] * start).sum(axis=(1, 2))
        return self.log_joint(theta, x, q.mean) - sum_each(spread, lengths) / 2

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        return moments.expected(None, x, q, weights)

    @replaces("statistics", "expected_statistics")
    def statistics_given(
        self, theta: Params, x: Data, q: Distribution, weights: Array
    ) -> Mapping[str, Any]:
        return moments.expected(theta, x, q, weights)

    @replaces(*E_STEP)
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        q = _smoothed(theta, x)
        ell = sum_each(q.smoother.log_steps, lengths_of(x))
        return float(weights @ ell), moments.expected(theta, x, q, weights)

    @replaces("log_joint", "statistics", "expected_statistics", "statistics_given")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        score = {}
        for name, slopes, noise in _REGRESSIONS:
            along, score[noise] = slopes_of_Q(s[name], _slopes(theta, slopes), theta[noise])
            score |= _named(along, theta, slopes)
        return score

    # What ℓ cannot tell apart.

    def flat_directions(self, theta: Params) -> Sequence[Theta]:
        """The q² changes of basis; and if q > d, noise added where ``observation`` cannot see."""
        return basis.flat_directions(theta)

    def relabelling(self, theta: Params) -> Callable[[Params], Theta]:
        M = basis.standard(theta)
        return lambda t: basis.in_basis(t, M)

    def matched_to(self, theta: Params, reference: Params, x: Data) -> Theta:
        """With the reference's state noise, turned so that the smoothed states agree best."""
        own, theirs = (join(self.posterior(t, x).mean)[0] for t in (theta, reference))
        return basis.in_basis(theta, basis.matching(theta, own, reference, theirs))

    # Data, starts and messages.

    def prepare(self, x: Data) -> Data:
        def steps(rows: Data) -> Array:
            table = as_matrix(rows, missing=True)
            if self.missing:
                return table
            why = "to integrate gaps out, pass missing=True"
            return require(rows, table, lambda t: [(np.isnan(t), why)])

        return as_sequences(x, steps, "a state-space model")

    def start(self, x: Data, rng: Rng) -> Params:
        """The state is x's leading principal components, and their changes are part noise."""
        return basis.from_principal_components(x, self.q, bool(self.mean), rng)

    def count_observations(self, x: Data) -> Array:
        seen = ~np.isnan(all_steps(x)).all(axis=1)
        return sum_each(seen.astype(int), lengths_of(x))

    def refuse_unfittable(self, x: Data, columns: Sequence | None, held: Theta = _NOTHING) -> None:
        warn_of_single_steps(x)
        rows = all_steps(x)
        unseen = np.isnan(rows).all(axis=0)
        if not any(noise in held for *_, noise in _REGRESSIONS):  # which can give ℓ a maximum
            if unseen.any():
                name = column(columns, int(unseen.argmax()))
                raise ValueError(f"{name} of x is wholly missing; leave it out")
            collapse.refuse_constant(rows, columns)
            if self.observation_noise == "full" and not np.isnan(rows).any():
                collapse.refuse_collinear(rows, columns)
            if self.observation_noise == "full":
                warn_of_unseen_pairs(rows, columns)
        if self.mean is None and np.isnan(held.get("transition", np.nan)).any():
            _refuse_far_from_zero(np.where(unseen, 0, rows), columns)

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> list[str]:
        Gamma, W, Sigma = theta.state_covariance, theta.observation, theta.observation_covariance
        Omega = theta.initial_covariance
        both = (Omega.diagonal() > 0) & (Gamma.diagonal() > 0)
        free = np.isnan(held["initial_covariance"].diagonal())
        remarks = []
        if _least_share(Omega, Gamma, both & free) < 1e-3:
            remarks.append(
                "initial_covariance is near 0 beside state_covariance, in some direction. It goes "
                "there when the sequences are too few to show a spread of first states, as one "
                "always is; hold it with em.fix, at 0 or at a vague value."
            )
        elif _least_share(Omega, Gamma, both) < 1e-3:
            remarks.append(
                "initial_covariance is near 0 beside state_covariance, in some direction, so check "
                "that initial_mean suits x."
            )
        free = np.isnan(held["observation_covariance"].diagonal())
        if _least_share(Sigma, Sigma + W @ Gamma @ W.T, free) < 1e-4:
            remarks.append(
                "observation_covariance is near 0 in some direction, so the fit is on or next to a "
                "boundary. If a series is seen without error, hold its variance at 0 with em.fix."
            )
        return remarks


def _less_mean(theta: Params, x: Data) -> Array:
    return all_steps(x) - theta.get("mean", 0)


def _covariances(theta: Params) -> list[Array]:
    return [theta[noise] for *_, noise in _REGRESSIONS]


def _slopes(theta: Theta, name: str) -> Array:
    """A regression's slopes as a matrix. Those of the readings end with any mean."""
    with_mean = name == "observation" and "mean" in theta
    return np.column_stack([theta[name], theta["mean"]] if with_mean else [theta[name]])


def _named(B: Array, theta: Theta, name: str) -> dict[str, Array]:
    """The inverse of `_slopes`."""
    if name == "observation" and "mean" in theta:
        return {name: B[:, :-1], "mean": B[:, -1]}
    return {name: B.reshape(np.shape(theta[name]))}


def _smoothed(theta: Params, x: Data) -> NormalChain:
    if "mean" in theta:
        x = split(_less_mean(theta, x), lengths_of(x))
    system = {name: theta[name] for name in _SYSTEM}
    if theta.observation_covariance.diagonal().all():
        return NormalChain(x, **system)
    with suppress(np.linalg.LinAlgError):
        q = NormalChain(x, **system)
        if q.smoother.log_steps.min() > -1e12:  # or else a variance was 0 but for rounding
            return q
    raise ValueError(_NO_DENSITY)


def _refuse_far_from_zero(rows: Array, columns: Sequence | None) -> None:
    """The state would have to carry the mean, which drags the transition towards 1."""
    centre, sd = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
    far = (abs(centre) > 3 * sd) & (sd > 0)
    if far.any():
        j = int(far.argmax())
        raise Unsuited(
            f"{column(columns, j)} of x lies {abs(centre[j]) / sd[j]:.3g} standard deviations from "
            "0, which would drag a free transition towards 1. Pass mean=True to fit its mean, or "
            "mean=False if the state is meant to carry it"
        )


def _refuse_vanished(name: str, noise: Array, uv: Moments, loose: Array) -> None:
    """The M-step finds a noise as a difference of variances, so rounding spoils a tiny one."""
    size = np.sqrt(uv.covariance.diagonal() + (1e-9 * uv.mean) ** 2 + 1e-300)[-len(noise) :]
    if loose.any():
        values, axes = np.linalg.eigh((noise / size / size[:, None])[np.ix_(loose, loose)])
        if not values[0] > 1e-12:
            j = np.flatnonzero(loose)[abs(axes[:, 0]).argmax()]
            raise Degenerate(
                f"{name} has vanished, mostly in its column {j}, beside the values that it is the "
                "noise of. Either the model fits them exactly, or x has an offset or a trend so "
                "large that it must be subtracted first"
            )


def _least_share(part: Array, whole: Array, among: Array) -> float:
    if not among.any():
        return np.inf
    block = np.ix_(among, among)
    white = whitener(whole[block])
    return float(np.linalg.eigvalsh(white @ part[block] @ white.T)[0])
