"""Linear-Gaussian state-space models: factor analysis whose factors form a Markov chain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from emtheory._base.errors import Degenerate, MissingMethod
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Latent, Rng, Theta
from emtheory._data.arrays import as_matrix, column, require, whole
from emtheory._data.sequences import (
    all_steps,
    as_sequences,
    firsts,
    join,
    lengths_of,
    split,
    warn_of_single_steps,
)
from emtheory._numerics import collapse
from emtheory._numerics.multivariate_regression import maximum, slopes_of_Q
from emtheory._numerics.normals import is_diagonal, whitener
from emtheory.constraints import Constraint, PositiveDefinite, Real
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import E_STEP, ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Distribution, NormalChain
from emtheory.distributions.normal import log_density
from emtheory.distributions.normal_chain import patterns, whiten
from emtheory.models.normal_forecast import NormalForecast, normal_noise, walk
from emtheory.statistics import Moments, Statistics

# Q is three regressions. Each has a statistic, its slopes and the covariance of its noise.
_REGRESSIONS = (
    ("moves", "transition", "state_covariance"),
    ("readings", "observation", "observation_covariance"),
    ("first", "initial_mean", "initial_covariance"),
)


@checks_inputs
@dataclass(frozen=True, repr=False)
class StateSpace(ExponentialFamily):
    """zₜ = transition @ zₜ₋₁ + noise, and xₜ = observation @ zₜ + noise, with all noise normal.

    θ is ``transition`` (q, q), ``state_covariance`` (q, q), ``observation`` (d, q),
    ``observation_covariance`` (d, d), ``initial_mean`` (q,) and ``initial_covariance`` (q, q). The
    last two describe the state at the first step. ``x`` is sequences, as for an `HMM`, so pass one
    as ``[x]``. The posterior is a `NormalChain`. There is no intercept: centre x, unless the state
    is meant to carry its level.

    Any invertible map of the state leaves ℓ as it is, so most uses hold some of θ with `fix`. With
    nothing held, `fit` returns a ``state_covariance`` of I, and an ``observation`` whose columns
    are orthogonal in units of the noise, strongest first. One sequence has one first state, which
    cannot show a spread: a free ``initial_covariance`` then creeps towards 0, so hold it.

    Parameters
    ----------
    q : int
        The size of the state.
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

    units = "sequences"

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", whole("q", self.q))
        if self.observation_noise not in ("full", "diag"):
            raise ValueError(
                f"observation_noise is 'full' or 'diag', not {self.observation_noise!r}"
            )

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return {
            "transition": Real(),
            "state_covariance": PositiveDefinite(),
            "observation": Real(),
            "observation_covariance": PositiveDefinite(kind=self.observation_noise),
            "initial_mean": Real(),
            "initial_covariance": PositiveDefinite(),
        }

    @property
    def axes(self) -> Axes:
        q = self.q
        return {
            "transition": (q, q),
            "state_covariance": (q, q),
            "observation": ("column", q),
            "observation_covariance": ("column", "column"),
            "initial_mean": (q,),
            "initial_covariance": (q, q),
        }

    @property
    def partial_m_step(self) -> bool:  # type: ignore[override]
        """The gaps of a partly seen row are latents besides z, averaged over at the current θ."""
        return self.missing

    def log_joint(self, theta: Params, x: Data, z: Latent) -> Array:
        z, lengths = join(z)
        W, first = theta.observation, firsts(lengths)
        moves = z - np.roll(z, 1, axis=0) @ theta.transition.T
        steps = log_density(moves, np.zeros(self.q), theta.state_covariance)
        steps[first] = log_density(z[first], theta.initial_mean, theta.initial_covariance)
        errors, _, _, constant = whiten(all_steps(x) - z @ W.T, W, theta.observation_covariance)
        steps += constant - np.nansum(errors**2, axis=1) / 2
        return np.add.reduceat(steps, np.flatnonzero(first))

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        return _smoothed(theta, x)._log_normalizers

    def posterior(self, theta: Params, x: Data) -> NormalChain:
        return _smoothed(theta, x)

    def latent_prior(self, theta: Params, x: Data) -> NormalChain:
        return _smoothed(theta, split(np.nan * all_steps(x), lengths_of(x)))

    def statistics(self, x: Data, z: Latent) -> Mapping[str, Any]:
        (z, lengths), found = join(z), {}
        first, starts = firsts(lengths), lengths.cumsum() - lengths
        for name, (rows, counted) in _pairs(None, all_steps(x), z, first).items():
            count = np.add.reduceat(counted.astype(float), starts)
            shares = counted[:, None] / np.repeat(count.clip(1), lengths)[:, None]
            mean = np.add.reduceat(shares * rows, starts)
            rows = rows - np.repeat(mean, lengths, axis=0)
            spread = np.add.reduceat((shares * rows)[:, :, None] * rows[:, None], starts)
            found[name] = Moments(mean, weight=count, covariance=spread)
        return found

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        return self._maximum(theta, s, {name: np.nan * v for name, v in Params(theta).items()})

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self._maximum(theta, s, held)

    def _maximum(self, theta: Theta, s: Statistics, held: Mapping[str, Array]) -> Params:
        new = {k: np.where(np.isnan(held[k]), theta[k], held[k]) for k in self.constraints}
        for name, slopes, noise in _REGRESSIONS:
            d, loose = len(new[noise]), np.isnan(held[noise])
            if name == "readings" and self.observation_noise == "diag":
                loose &= np.eye(d, dtype=bool)
            free = np.isnan(held[slopes]).reshape(d, -1)
            if s[name].weight > 0 and (free.any() or loose.any()):
                B, new[noise] = maximum(
                    s[name], new[slopes].reshape(d, -1), new[noise], free, loose
                )
                new[slopes] = B.reshape(new[slopes].shape)
                _refuse_vanished(noise, new[noise], s[name], loose.diagonal())
        return Params(new)

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Data, Latent]:
        first = theta.initial_mean + normal_noise(theta.initial_covariance, len(x), rng)
        new, z = walk(theta, first, lengths := lengths_of(x), rng)
        return split(np.where(np.isnan(all_steps(x)), np.nan, new), lengths), split(z, lengths)

    def fill(self, theta: Params, x: Data, rng: Rng) -> Data:
        z, lengths = join(self.posterior(theta, x).sample(rng))
        guess = z @ theta.observation.T + normal_noise(
            R := theta.observation_covariance, len(z), rng
        )
        return split(_completed(all_steps(x), guess, R), lengths)

    def forecast(self, theta: Params, x: Data, steps: int) -> NormalForecast:
        """What the next ``steps`` steps of each sequence will be, given all that was seen of it."""
        q = self.posterior(theta, x)
        now = (np.array([each[-1] for each in moment]) for moment in (q.mean, q.covariance))
        return NormalForecast(theta, *now, steps=whole("steps", steps))

    # Short cuts. The smoother gives every expectation without an integral over paths.

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, NormalChain):
            return super().expected_log_joint(theta, x, q)
        y, rows, which, _ = whiten(all_steps(x), theta.observation, theta.observation_covariance)
        rows, white = rows[which] * ~np.isnan(y)[..., None], whitener(theta.state_covariance)
        start = whitener(theta.initial_covariance)
        spread = np.where(np.roll(q._first, -1), 0, q._variance(-white @ theta.transition, white))
        spread += (rows @ q._covariance * rows).sum(axis=(1, 2))
        spread[q._first] += (start @ q._covariance[q._first] * start).sum(axis=(1, 2))
        return self.log_joint(theta, x, q.mean) - q._sum(spread) / 2

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        return _expected(None, x, q, weights)

    @replaces("statistics", "expected_statistics")
    def statistics_given(
        self, theta: Params, x: Data, q: Distribution, weights: Array
    ) -> Mapping[str, Any]:
        return _expected(theta, x, q, weights)

    @replaces(*E_STEP)
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        q = _smoothed(theta, x)
        return float(weights @ q._log_normalizers), _expected(theta, x, q, weights)

    @replaces("log_joint", "statistics", "expected_statistics", "statistics_given")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        score = {}
        for name, slopes, noise in _REGRESSIONS:
            B = theta[slopes].reshape(len(theta[noise]), -1)
            along, score[noise] = slopes_of_Q(s[name], B, theta[noise])
            score[slopes] = along.reshape(theta[slopes].shape)
        return score

    # What ℓ cannot tell apart.

    def flat_directions(self, theta: Params) -> Sequence[Theta]:
        """The q² changes of basis; and if q > d, noise added where ``observation`` cannot see."""
        A, U, W, _, m, P = (theta[name] for name in self.constraints)
        sd, (d, q) = np.sqrt(U.diagonal()), W.shape
        flat = [
            (E @ A - A @ E, E @ U + U @ E.T, -W @ E, np.zeros((d, d)), E @ m, E @ P + P @ E.T)
            for E in (np.outer(a * sd, b / sd) for a, b in product(np.eye(q), repeat=2))
        ]
        unseen = np.linalg.svd(whitener(theta.observation_covariance) @ W * sd)[2][d:] * sd
        for a, b in combinations_with_replacement(unseen, 2):
            X = np.outer(a, b) + np.outer(b, a)
            flat.append((0 * A, X - A @ X @ A.T, 0 * W, np.zeros((d, d)), 0 * m, X))
        return [dict(zip(self.constraints, direction)) for direction in flat]

    def relabelling(self, theta: Params) -> Callable[[Params], Theta]:
        white = whitener(theta.state_covariance)
        W = whitener(theta.observation_covariance) @ theta.observation @ np.linalg.inv(white)
        turn = np.linalg.svd(W)[2]
        W = W @ turn.T
        signs = np.where(W[abs(W).argmax(axis=0), np.arange(self.q)] < 0, -1, 1)
        return lambda t: _in_basis(t, signs[:, None] * turn @ white)

    def matched_to(self, theta: Params, reference: Params, x: Data) -> Theta:
        """With the reference's state noise, turned so that the smoothed states agree best."""
        whites = [whitener(t.state_covariance) for t in (theta, reference)]
        own, theirs = (self.posterior(t, x)._mean @ w.T for t, w in zip((theta, reference), whites))
        left, _, right = np.linalg.svd(theirs.T @ own)
        return _in_basis(theta, np.linalg.solve(whites[1], left @ right @ whites[0]))

    # Data, starts and messages.

    def prepare(self, x: Data) -> Data:
        def steps(rows: Data) -> Array:
            table, why = as_matrix(rows, missing=True), "to integrate gaps out, pass missing=True"
            return table if self.missing else require(rows, table, lambda t: [(np.isnan(t), why)])

        return as_sequences(x, steps, "a state-space model")

    def start(self, x: Data, rng: Rng) -> Params:
        """The state is x's leading principal components, and their changes are part noise."""
        q = self.q
        y, first = all_steps(x).copy(), firsts(lengths_of(x))
        for values, gaps in zip(y.T, np.isnan(y.T)):
            seen = np.flatnonzero(~gaps)
            values[gaps] = np.interp(np.flatnonzero(gaps), seen, values[seen]) if len(seen) else 0
        (d, k), sd = (y.shape[1], min(y.shape[1], q)), np.where(np.ptp(y, axis=0), y.std(axis=0), 1)
        axes = np.eye(d) if d <= q else np.linalg.eigh((y / sd).T @ (y / sd))[1][:, : -q - 1 : -1]
        axes = axes * np.where(axes[0] < 0, -1, 1)
        z = y / sd @ axes
        before, after = z[:-1][~first[1:]], z[1:][~first[1:]]
        slopes = np.linalg.lstsq(before, after)[0].T
        change = ((after - before @ slopes.T) ** 2).sum(axis=0) / max(len(after), 1) + 1e-8
        left = (y / sd - z @ axes.T).var(axis=0) + axes**2 @ change
        noise = np.resize(change, q) * rng.uniform(0.1, 0.9, q)
        theta = Params(
            transition=block_diag(slopes, np.diag(rng.uniform(-0.5, 0.95, q - k))),
            state_covariance=np.diag(noise),
            observation=sd[:, None] * np.hstack([axes, rng.normal(0, 0.5, (d, q - k))]),
            observation_covariance=np.diag(sd**2 * left * rng.uniform(0.1, 0.9, d)),
            initial_mean=np.pad(z[first].mean(axis=0), (0, q - k)),
            initial_covariance=np.diag(noise + np.pad(z[first].var(axis=0), (0, q - k))),
        )
        # `fix` may hold the state in the units of x, or its noise at 1. Some starts suit each.
        return _in_basis(theta, np.diag(np.resize(sd, q) if rng.random() < 0.6 else noise**-0.5))

    def count_observations(self, x: Data) -> Array:
        seen, lengths = ~np.isnan(all_steps(x)).all(axis=1), lengths_of(x)
        return np.add.reduceat(seen.astype(int), lengths.cumsum() - lengths)

    def refuse_unfittable(self, x: Data, columns: Sequence | None) -> None:
        warn_of_single_steps(x)
        for j in np.flatnonzero(np.isnan(rows := all_steps(x)).all(axis=0)):
            raise ValueError(f"{column(columns, int(j))} of x is wholly missing; leave it out")
        collapse.refuse_constant(rows, columns)
        if self.observation_noise == "full" and not np.isnan(rows).any():
            collapse.refuse_collinear(rows, columns)

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> list[str]:
        U, W, R = theta.state_covariance, theta.observation, theta.observation_covariance
        remarks = []
        if _least_share(theta.initial_covariance, U) < 1e-3:
            remarks.append(
                "initial_covariance is near 0 beside state_covariance, in some direction. A free "
                "one goes there when the sequences are too few to show a spread of first states, "
                "as one always is; hold it with em.fix. If it is held, check that initial_mean "
                "suits x."
            )
        if _least_share(R, R + W @ U @ W.T) < 1e-4:
            remarks.append(
                "observation_covariance is near 0 in some direction. If it keeps falling, the "
                "maximum is at 0, which no step will reach; hold it with em.fix."
            )
        return remarks


def _smoothed(theta: Params, x: Data) -> NormalChain:
    return NormalChain(x, **{name: theta[name] for _, *names in _REGRESSIONS for name in names})


def _pairs(theta: Params | None, x: Array, z: Array, first: Array) -> dict[str, tuple]:
    """For each regression, its row at every step, and whether that row counts."""
    gaps = np.isnan(x)
    counted = np.asarray(~gaps.all(axis=1)) if gaps.any() else np.ones(len(x), dtype=bool)
    if theta is None and gaps[counted].any():
        raise MissingMethod("the statistics of a partly seen row need θ; use `statistics_given`")
    if gaps.any():
        x = np.where(counted[:, None], x, 0)
        if theta is not None:
            x = _completed(x, z @ theta.observation.T, theta.observation_covariance)
    return {
        "moves": (np.hstack([np.roll(z, 1, axis=0), z]), ~first),
        "readings": (np.hstack([z, x]), counted),
        "first": (z, first),
    }


def _expected(theta: Params | None, x: Data, q: Distribution, weights: Array) -> Statistics:
    if isinstance(q, NormalChain):
        return _summed(theta, x, weights, q._mean, q._covariance, q._lag)
    paths = ((w * weights, join(z)[0]) for w, z in q.nodes())
    terms = (_summed(theta, x, w, z, *np.zeros((2, *z.shape, z.shape[1]))) for w, z in paths)
    return sum(terms, start=next(terms))


def _summed(
    theta: Params | None, x: Data, weights: Array, z: Array, P: Array, lag: Array
) -> Statistics:
    """The moments of the rows at the mean z, plus what its covariances P and `lag` add."""
    x, lengths, found = all_steps(x), lengths_of(x), {}
    for name, (rows, counted) in _pairs(theta, x, z, firsts(lengths)).items():
        weight = (w := np.repeat(weights, lengths) * counted).sum()
        mean = (w := w / (weight or 1)) @ rows
        rows = rows - mean
        rest = w @ rows  # the rounding error of the mean, which an offset makes large
        spread, q = rows.T * w @ rows - np.outer(rest, rest), z.shape[1]
        if name == "moves":
            before, C, now = (np.tensordot(w[1:], v, 1) for v in (P[:-1], lag[:-1], P[1:]))
            spread += np.block([[before, C.T], [C, now]])
        else:
            spread[:q, :q] += np.tensordot(w, P, 1)
        if name == "readings" and theta is not None and (at := counted & _has_gaps(x)).any():
            spread += _spread_of_gaps(theta, np.isnan(x[at]), w[at], P[at])
        found[name] = Moments.from_parts(np.asarray(weight), mean + rest, (spread + spread.T) / 2)
    return Statistics(found)


def _has_gaps(x: Array) -> Array:
    return np.isnan(x @ np.ones(x.shape[1]))


def _spread_of_gaps(theta: Params, gaps: Array, w: Array, P: Array) -> Array:
    """What gaps add to the covariance of (z, x). Given z, a gap is G z + noise + a constant."""
    W, R = theta.observation, theta.observation_covariance
    G, noise = gaps[..., None] * W, np.diag(w @ gaps) * R
    if not is_diagonal(R):
        noise = np.zeros(R.shape)
        for at, o in patterns(~gaps):
            rest = np.eye(len(R))
            rest[:, o] -= _on_the_seen(R, o)
            G[at], noise = rest @ W, noise + w[at].sum() * rest @ R @ rest.T
    cross = w[:, None, None] * G @ P
    xx, xz = np.tensordot(cross, G, ((0, 2), (0, 2))) + noise, cross.sum(axis=0)
    return np.block([[0 * P[0], xz.T], [xz, xx]])


def _on_the_seen(R: Array, o: Array) -> Array:
    """The slopes of every cell's noise on that of the cells o."""
    white = whitener(R[np.ix_(o, o)])
    return R[:, o] @ white.T @ white


def _completed(x: Array, guess: Array, R: Array) -> Array:
    """x with its gaps from the guess, corrected by the guess's errors in the seen cells."""
    seen = ~np.isnan(x)
    for at, o in () if is_diagonal(R) else patterns(seen):
        if o.any() and not o.all():
            guess[at] += (x[at] - guess[at])[:, o] @ _on_the_seen(R, o).T
    return np.where(seen, x, guess)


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


def _least_share(part: Array, whole: Array) -> float:
    white = whitener(whole)
    return float(np.linalg.eigvalsh(white @ part @ white.T)[0])


def _in_basis(theta: Params, M: Array) -> Params:
    """The θ whose state is M z."""
    inverse = np.linalg.inv(M)
    U, P = M @ theta.state_covariance @ M.T, M @ theta.initial_covariance @ M.T
    return theta.replace(
        transition=M @ theta.transition @ inverse,
        state_covariance=(U + U.T) / 2,
        observation=theta.observation @ inverse,
        initial_mean=M @ theta.initial_mean,
        initial_covariance=(P + P.T) / 2,
    )
