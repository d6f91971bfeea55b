"""A chain of normal latent variables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.errors import TooManyStates
from emtheory._base.types import Array, Data, Latent, Rng
from emtheory._data.sequences import firsts, join, split
from emtheory._fast import kalman
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import is_diagonal, whitener
from emtheory.distributions.base import Distribution
from emtheory.distributions.normal import standard_nodes

MOST_NUMBERS = 40  # in a path, for `expect`


class NormalChain(Distribution):
    """The states of a linear-Gaussian state-space model, given x: the Kalman smoother.

    z is (n, T, q), or a list of (Tᵢ, q) if the lengths differ; other results with a time axis come
    in the same way. Entropy and cross-entropy are exact for any length. `expect` is exact for
    polynomials up to degree 5, and is refused if T · q is over 40.

    Parameters
    ----------
    x : (n, T, d), or a list of (Tᵢ, d)
        NaN marks a gap.
    transition, state_covariance, observation, observation_covariance
    initial_mean, initial_covariance
        As in the θ of `StateSpace`, whose ``posterior`` checks them first.

    Attributes
    ----------
    mean : (n, T, q)
    covariance : (n, T, q, q)
        The moments of each state, given its whole sequence.

    Examples
    --------
    >>> names = "transition", "state_covariance", "observation", "observation_covariance"
    >>> ones = dict.fromkeys([*names, "initial_covariance"], [[1]])
    >>> q = em.distributions.NormalChain([[[2], [6]]], initial_mean=[0], **ones)
    >>> print(q.filtered.ravel().round(6), q.mean.ravel().round(6))
    [1. 4.] [2. 4.]
    """

    def __init__(
        self,
        x: Data,
        *,
        transition: ArrayLike,
        state_covariance: ArrayLike,
        observation: ArrayLike,
        observation_covariance: ArrayLike,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
    ) -> None:
        (x, lengths), A, W = join(x), np.asarray(transition), np.asarray(observation)
        self._lengths, self._starts, q = lengths, lengths.cumsum() - lengths, len(A)
        self._first = first = firsts(lengths)
        start, noise = whitener(initial_covariance), whitener(state_covariance)
        move, R = np.hstack([-noise @ A, noise]), np.asarray(observation_covariance)
        y, rows, which, constant = whiten(x, W, R)
        constant += np.where(first, log_constant(start), log_constant(noise))
        pull, self._origin = np.zeros((len(x), q)), np.zeros((len(x), q))
        pull[first] = start @ np.asarray(initial_mean)
        found = kalman.sweep(start, move, pull, rows, which, y, first)
        if abs(found[1][..., -1]).max() > 1e5:
            # An offset has cost digits. They come back if z is measured from this first answer.
            z = self._origin = found[3]
            pull = (np.roll(z, 1, axis=0) @ A.T - z) @ noise.T
            pull[first] = (np.asarray(initial_mean) - z[first]) @ start.T
            found = kalman.sweep(
                start, move, pull, rows, which, whiten(x - z @ W.T, W, R)[0], first
            )
        self._filters, self._links, misfit, mean, self._covariance, self._lag = found
        self._mean, self._constant = self._origin + mean, log_constant(self._links[..., :q])
        self._log_normalizers = self._sum(constant - self._constant - misfit / 2)
        self.mean, self.covariance = split(self._mean, lengths), split(self._covariance, lengths)

    @property
    def lag_covariance(self) -> Any:
        """Entry t is Cov(zₜ₊₁, zₜ), with rows for the later state; shape (n, T − 1, q, q)."""
        return split(self._lag[~np.roll(self._first, -1)], self._lengths - 1)

    @property
    def filtered(self) -> Any:
        """The mean of each state given x up to its own time, shaped like `mean`."""
        shift = np.linalg.solve(self._filters[..., :-1], self._filters[..., -1:])[..., 0]
        return split(self._origin + shift, self._lengths)

    @property
    def filtered_covariance(self) -> Any:
        """Its covariance, shaped like `covariance`."""
        root = np.linalg.inv(self._filters[..., :-1])
        return split(root @ root.mT, self._lengths)

    def _sum(self, steps: Array) -> Array:
        return np.add.reduceat(steps, self._starts)

    def _backwards(self) -> tuple[Array, Array]:
        """With z measured from its mean, zₜ = gain @ zₜ₊₁ + root @ standard normal noise."""
        root = np.linalg.inv(self._links[..., : (q := self._mean.shape[1])])
        return -root @ self._links[..., q:-1], root

    def _deviations(self, noise: Array) -> Array:
        gain, root = self._backwards()
        z = root @ noise
        for t in np.flatnonzero(~self._first)[::-1].tolist():
            z[t - 1] += gain[t - 1].dot(z[t])
        return z

    def _variance(self, now: Array, later: Array) -> Array:
        """The total variance of now @ zₜ + later @ zₜ₊₁ for each t, as a sum of positive terms."""
        gain, root = self._backwards()
        B, P = now @ gain + later, np.roll(self._covariance, -1, axis=0)
        return ((now @ root) ** 2 + B @ P * B).sum(axis=(1, 2))

    def sample(self, rng: Rng) -> Latent:
        noise = np.random.default_rng(rng).standard_normal((*self._mean.shape, 1))
        return split(self._mean + self._deviations(noise)[..., 0], self._lengths)

    def log_prob(self, z: Latent) -> Array:
        z = join(z)[0] - self._mean
        white = np.einsum("tij,tj->ti", self._links[..., :-1], np.hstack([z, np.roll(z, -1, 0)]))
        return self._sum(self._constant - (white**2).sum(axis=1) / 2)

    def nodes(self) -> Iterator[tuple[Array, Latent]]:
        (N, q), lengths = self._mean.shape, self._lengths
        if (size := lengths.max() * q) > MOST_NUMBERS:
            raise TooManyStates(
                f"`expect` would integrate over {size} dimensions, and the limit is "
                f"{MOST_NUMBERS}; use `mean`, `covariance` and `lag_covariance`, and for standard "
                "errors method='oakes'"
            )
        times = np.arange(N) - np.repeat(self._starts, lengths)
        axes = self._deviations(np.eye(size).reshape(-1, q, size)[times])
        for weight, point in standard_nodes(size):
            yield np.full(len(lengths), weight), split(self._mean + axes @ point, lengths)

    def cross_entropy(self, p: Distribution) -> Array:
        if not isinstance(p, NormalChain):
            return super().cross_entropy(p)
        if p._mean.shape != self._mean.shape or (p._first != self._first).any():
            raise ValueError("the chains differ in their lengths or in the size of the state")
        spread = self._variance(*np.split(p._links[..., :-1], 2, axis=2))
        return self._sum(spread) / 2 - p.log_prob(self.mean)


def log_constant(white: Array) -> Array:
    """The log density at its mean of a normal distribution with this triangular whitener."""
    return (np.log(abs(white.diagonal(axis1=-2, axis2=-1))) - LOG_2PI / 2) @ np.ones(
        white.shape[-1]
    )


def patterns(seen: Array) -> Iterator[tuple[Any, Array]]:
    """The rows that have each pattern of gaps, and the columns that are seen in them."""
    if seen.all():
        yield slice(None), seen[0]
        return
    order = np.lexsort(np.packbits(seen, axis=1).T)
    edges = 1 + np.flatnonzero((seen[order[1:]] != seen[order[:-1]]).any(axis=1))
    yield from ((at, seen[at[0]]) for at in np.split(order, edges))


def whiten(x: Array, W: Array, R: Array) -> tuple[Array, Array, Array, Array]:
    """x = W z + noise as y = rows[which] @ z + standard noise; and each step's log constant."""
    seen, which = ~np.isnan(x), np.zeros(len(x), dtype=int)
    if is_diagonal(R):  # then a gap changes nothing in the other cells
        sd = np.sqrt(R.diagonal())
        return x / sd, (W / sd[:, None])[None], which, seen @ (-np.log(sd) - LOG_2PI / 2)
    y, rows, constant = np.zeros(x.shape), list[Array](), np.zeros(len(x))
    for at, o in patterns(seen):
        white, which[at] = np.zeros(R.shape), len(rows)
        if o.any():
            white[np.ix_(o, o)] = part = whitener(R[np.ix_(o, o)])
            y[at], constant[at] = np.where(o, x[at], 0) @ white.T, log_constant(part)
        rows.append(white @ W)
    return np.where(seen, y, np.nan), np.array(rows), which, constant
