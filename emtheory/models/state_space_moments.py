"""The statistics of a state-space model: the moments of the rows of its three regressions."""

from typing import Any

import numpy as np

from emtheory._base.errors import MissingMethod
from emtheory._base.params import Params
from emtheory._base.scaling import padded
from emtheory._base.types import Array, Data, Latent
from emtheory._data.sequences import all_steps, firsts, join, lengths_of, sum_each
from emtheory._fast.kalman import patterns
from emtheory._numerics.normals import is_diagonal, whitener
from emtheory.distributions import Distribution, NormalChain
from emtheory.models.normal_forecast import expected_reading
from emtheory.statistics import Moments, Statistics


def of_paths(x: Data, z: Latent) -> dict[str, Any]:
    """Each sequence's statistics, if its path were known."""
    z, lengths = join(z)
    found = {}
    for name, (rows, counted) in _rows(None, all_steps(x), z, firsts(lengths)).items():
        count = sum_each(counted.astype(float), lengths)
        shares = counted[:, None] / np.repeat(count.clip(1), lengths)[:, None]
        mean = sum_each(shares * rows, lengths)
        rows = rows - np.repeat(mean, lengths, axis=0)
        spread = sum_each((shares * rows)[:, :, None] * rows[:, None], lengths)
        found[name] = Moments(mean, weight=count, covariance=spread)
    return found


def expected(theta: Params | None, x: Data, q: Distribution, weights: Array) -> Statistics:
    """Their expectation under q, summed over the sequences. Only partly seen rows need θ."""
    if isinstance(q, NormalChain):
        return _summed(theta, x, weights, q.smoother.mean, q.smoother.covariance, q.smoother.lag)

    def at_node(w: Array, path: Latent) -> Statistics:
        z = join(path)[0]
        no_spread = np.zeros((*z.shape, z.shape[1]))
        return _summed(theta, x, w * weights, z, no_spread, no_spread)

    terms = (at_node(w, path) for w, path in q.nodes())
    return sum(terms, start=next(terms))


def completed(x: Array, guess: Array, Sigma: Array) -> Array:
    """x with its gaps from the guess, corrected by the guess's errors in the seen cells."""
    if not is_diagonal(Sigma):
        for at, seen in patterns(x):
            if seen.any() and not seen.all():
                guess[at] += (x[at] - guess[at])[:, seen] @ _on_the_seen(Sigma, seen).T
    return np.where(np.isnan(x), guess, x)


def _rows(theta: Params | None, x: Array, z: Array, first: Array) -> dict[str, tuple]:
    """For each regression, its row at every step, and whether that row counts."""
    gaps = np.isnan(x)
    counted = np.ones(len(x), dtype=bool)
    if gaps.any():
        counted[gaps.all(axis=1)] = False
        x = np.where(counted[:, None], x, 0)
        if theta is not None:
            x = completed(x, expected_reading(theta, z), theta.observation_covariance)
        elif gaps[counted].any():
            raise MissingMethod(
                "the statistics of a partly seen row need θ; use `statistics_given`"
            )
    return {
        "moves": (np.hstack([np.roll(z, 1, axis=0), z]), ~first),
        "readings": (np.hstack([z, x]), counted),
        "first": (z, first),
    }


def _summed(
    theta: Params | None, x: Data, weights: Array, z: Array, V: Array, C: Array
) -> Statistics:
    """The moments of the rows at the mean z, plus what its covariances V and lag-one C add."""
    steps, lengths = all_steps(x), lengths_of(x)
    q = z.shape[1]
    found = {}
    for name, (rows, counted) in _rows(theta, steps, z, firsts(lengths)).items():
        w = np.repeat(weights, lengths) * counted
        weight = w.sum()
        w = w / (weight or 1)
        mean = w @ rows
        rows = rows - mean
        rest = w @ rows  # the rounding error of the mean, which an offset makes large
        spread = rows.T * w @ rows - np.outer(rest, rest)
        if name == "moves":
            before, lag, now = (np.tensordot(w[1:], v, 1) for v in (V[:-1], C[:-1], V[1:]))
            spread += np.block([[before, lag.T], [lag, now]])
        else:
            spread[:q, :q] += np.tensordot(w, V, 1)
        if name == "readings" and theta is not None:
            partly = counted & np.isnan(steps @ np.ones(steps.shape[1]))  # quicker than `any`
            if partly.any():
                spread += _spread_of_gaps(theta, steps[partly], w[partly], V[partly])
        found[name] = Moments.from_parts(np.asarray(weight), mean + rest, (spread + spread.T) / 2)
    return Statistics(found)


def _spread_of_gaps(theta: Params, x: Array, w: Array, V: Array) -> Array:
    """What gaps add to the covariance of (z, x). Given z, a gap is G z + noise + a constant."""
    W, Sigma = theta.observation, theta.observation_covariance
    G = np.isnan(x)[..., None] * W
    if is_diagonal(Sigma):
        noise = np.diag(w @ np.isnan(x)) * Sigma
    else:
        noise = np.zeros(Sigma.shape)
        for at, seen in patterns(x):
            rest = np.eye(len(Sigma))
            rest[:, seen] -= _on_the_seen(Sigma, seen)
            G[at] = rest @ W
            noise += w[at].sum() * rest @ Sigma @ rest.T
    cross = w[:, None, None] * G @ V
    xx = np.tensordot(cross, G, ((0, 2), (0, 2))) + noise
    xz = cross.sum(axis=0)
    return np.block([[np.zeros_like(V[0]), xz.T], [xz, xx]])


def _on_the_seen(Sigma: Array, seen: Array) -> Array:
    """The slopes of every cell's noise on that of the seen cells."""
    # `Conditioned` could serve here, but makes a short sequence's E-step a third slower.
    white = whitener(padded(Sigma[np.ix_(seen, seen)]))
    return Sigma[:, seen] @ white.T @ white
