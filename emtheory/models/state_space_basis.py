"""A basis for the state of a state-space model: to start in, to report in, and to compare in."""

from itertools import combinations_with_replacement, product

import numpy as np
from scipy.linalg import block_diag, null_space

from emtheory._base import scaling
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.sequences import all_steps, firsts, lengths_of
from emtheory._numerics.normals import whitener


def in_basis(theta: Params, M: Array) -> Params:
    """Chapter 21, "The state has no basis of its own": the θ whose state is M z."""
    inverse = np.linalg.inv(M)
    Gamma = M @ theta.state_covariance @ M.T
    Omega = M @ theta.initial_covariance @ M.T
    return theta.replace(
        transition=M @ theta.transition @ inverse,
        state_covariance=(Gamma + Gamma.T) / 2,
        observation=theta.observation @ inverse,
        initial_mean=M @ theta.initial_mean,
        initial_covariance=(Omega + Omega.T) / 2,
    )


def flat_directions(theta: Params) -> list[Theta]:
    A, Gamma, W = theta.transition, theta.state_covariance, theta.observation
    d, q = W.shape
    sd = scaling.deviations(scaling.padded(Gamma))
    changes = []
    for a, b in product(np.eye(q), repeat=2):
        E = np.outer(a * sd, b / sd)  # the derivative of `in_basis` at M = I, along E
        change = {
            "transition": E @ A - A @ E,
            "state_covariance": E @ Gamma + Gamma @ E.T,
            "observation": -W @ E,
            "initial_mean": E @ theta.initial_mean,
            "initial_covariance": E @ theta.initial_covariance + theta.initial_covariance @ E.T,
        }
        changes.append(change)
    white = whitener(scaling.padded(theta.observation_covariance))
    unseen = np.linalg.svd(white @ W * sd)[2][d:] * sd
    for a, b in combinations_with_replacement(unseen, 2):
        X = np.outer(a, b) + np.outer(b, a)
        changes.append({"state_covariance": X - A @ X @ A.T, "initial_covariance": X})
    if "mean" in theta:  # a part of the state that never decays can stand in for the mean
        changes += [{"initial_mean": v, "mean": -W @ v} for v in null_space(A - np.eye(q)).T]
    still = {name: np.zeros_like(value) for name, value in theta.items()}
    return [still | change for change in changes]


def standard(theta: Params) -> Array:
    """The M that makes the state noise I, and the columns of the whitened W orthogonal."""
    white = whitener(theta.state_covariance)
    W = whitener(theta.observation_covariance) @ theta.observation @ np.linalg.inv(white)
    turn = np.linalg.svd(W)[2]
    W = W @ turn.T
    largest = W[abs(W).argmax(axis=0), np.arange(len(turn))]
    return np.where(largest < 0, -1, 1)[:, None] * turn @ white


def matching(theta: Params, z: Array, reference: Params, target: Array) -> Array:
    """Of the M that give the reference's state noise, that which brings M z nearest the target."""
    own, theirs = whitener(theta.state_covariance), whitener(reference.state_covariance)
    left, _, right = np.linalg.svd((target @ theirs.T).T @ (z @ own.T))
    return np.linalg.solve(theirs, left @ right @ own)


def from_principal_components(x: Data, q: int, centred: bool, rng: Rng) -> Params:
    """A start. Where x has fewer than q columns, the rest of the state is random."""
    y = _interpolated(all_steps(x))
    mean = {"mean": y.mean(axis=0)} if centred else {}
    y -= mean.get("mean", 0)
    first = firsts(lengths_of(x))
    d = y.shape[1]
    extra = max(q - d, 0)
    sd = np.where(np.ptp(y, axis=0), y.std(axis=0), 1)
    axes = np.eye(d) if d <= q else np.linalg.eigh((y / sd).T @ (y / sd))[1][:, : -q - 1 : -1]
    axes = axes * np.where(axes[0] < 0, -1, 1)
    z = y / sd @ axes
    before, after = z[:-1][~first[1:]], z[1:][~first[1:]]
    slopes = np.linalg.lstsq(before, after)[0].T
    change = ((after - before @ slopes.T) ** 2).sum(axis=0) / max(len(after), 1) + 1e-8
    left = (y / sd - z @ axes.T).var(axis=0) + axes**2 @ change
    noise = np.resize(change, q) * rng.uniform(0.1, 0.9, q)
    theta = Params(
        transition=block_diag(slopes, np.diag(rng.uniform(-0.5, 0.95, extra))),
        state_covariance=np.diag(noise),
        observation=sd[:, None] * np.hstack([axes, rng.normal(0, 0.5, (d, extra))]),
        observation_covariance=np.diag(sd**2 * left * rng.uniform(0.1, 0.9, d)),
        initial_mean=np.pad(z[first].mean(axis=0), (0, extra)),
        initial_covariance=np.diag(noise + np.pad(z[first].var(axis=0), (0, extra))),
        **mean,
    )
    # `fix` may hold the state in the units of x, or its noise at 1. Some starts suit each.
    return in_basis(theta, np.diag(np.resize(sd, q) if rng.random() < 0.6 else noise**-0.5))


def _interpolated(x: Array) -> Array:
    y = x.copy()
    for values, gaps in zip(y.T, np.isnan(y.T)):
        seen = np.flatnonzero(~gaps)
        values[gaps] = np.interp(np.flatnonzero(gaps), seen, values[seen]) if len(seen) else 0
    return y
