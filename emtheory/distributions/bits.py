"""Vectors of H binary latent variables, independent or coupled."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from emtheory._base.errors import TooManyStates
from emtheory._base.types import Array, Rng
from emtheory._numerics.logs import normalise
from emtheory.distributions.base import Distribution, checked

MOST_BITS = 20
BLOCK = 2**17  # numbers held at once while enumerating, or one row's 2^H if that is more


def refuse_enumeration(H: int) -> None:
    if H > MOST_BITS:
        raise TooManyStates(
            f"an exact sum over H = {H} bits has 2^{H} terms a row, and the limit is "
            f"H = {MOST_BITS}; past it, use Monte Carlo (MonteCarloEM, SAEM) or variational "
            "methods (VariationalEM)"
        )


def states(H: int, start: int = 0, stop: int | None = None) -> Array:
    """The binary digits of start, …, stop − 1, least significant first; shape (states, H)."""
    index = np.arange(start, 2**H if stop is None else min(stop, 2**H))
    return (index[:, None] >> np.arange(H) & 1).astype(float)


class Bits(Distribution):
    """log q(z) = Σₕ log σ(±fieldsₕ) + ½ zᵀ couplings z − log Z, the sign following zₕ.

    The first sum is fields · z up to a constant, and stays defined when a field is infinite.
    """

    _fields: Array
    _couplings: Array

    @property
    def probs(self) -> Array:
        """P(zₕ = 1), shape (n, H)."""
        return self._marginals[1]

    @cached_property
    def _marginals(self) -> tuple[Array, Array, Array]:
        """log Z, P(zₕ = 1) and P(zₕ = 0); the last is not 1 − P, which rounds away a small one."""
        raise NotImplementedError

    def mean_covariance(self, weights: Array) -> Array:
        """The covariance of z, averaged over units, shape (H, H)."""
        raise NotImplementedError

    def trace_with(self, A: Array) -> Array:
        """trace(A Cov z) for each unit, shape (n,)."""
        raise NotImplementedError

    def log_prob(self, z: Array) -> Array:
        z = np.asarray(z, dtype=float)
        alone = log_expit(np.where(z, self._fields, -self._fields)).sum(axis=1)
        return alone + (z @ self._couplings * z).sum(axis=1) / 2 - self._marginals[0]

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        n, H = self._fields.shape
        refuse_enumeration(H)
        for index in range(2**H):
            z = states(H, index, index + 1).repeat(n, axis=0)
            yield np.exp(self.log_prob(z)), z

    def cross_entropy(self, p: Distribution) -> Array:
        if not isinstance(p, Bits):
            return super().cross_entropy(p)
        _, on, off = self._marginals
        alone = on * np.where(on > 0, log_expit(p._fields), 0)
        alone += off * np.where(off > 0, log_expit(-p._fields), 0)
        coupled = (on @ p._couplings * on).sum(axis=1) + self.trace_with(p._couplings)
        return p._marginals[0] - alone.sum(axis=1) - coupled / 2


class Bernoulli(Bits):
    """Independent bits: z of shape (n, H), holding 0.0 and 1.0.

    Moments and entropy are closed forms, for any H. `expect` is an exact sum over the 2^H
    states, refused past H = 20.

    Parameters
    ----------
    logits : (n, H)
        The log odds that each bit is 1; ±inf is allowed.

    Examples
    --------
    >>> print(em.distributions.Bernoulli([[0, np.log(3)]]).probs)
    [[0.5  0.75]]
    """

    def __init__(self, logits: ArrayLike) -> None:
        self.logits = self._fields = checked("Bernoulli", "logits", logits, 2, "(n, H)")
        self._couplings = np.zeros((self.logits.shape[1],) * 2)

    @cached_property
    def _marginals(self) -> tuple[Array, Array, Array]:
        return np.zeros(len(self.logits)), expit(self.logits), expit(-self.logits)

    def mean_covariance(self, weights: Array) -> Array:
        _, on, off = self._marginals
        return np.diag(np.average(on * off, axis=0, weights=weights))

    def trace_with(self, A: Array) -> Array:
        _, on, off = self._marginals
        return (on * off) @ A.diagonal()

    def sample(self, rng: Rng) -> Array:
        u = np.random.default_rng(rng).random(self.logits.shape)
        return (u < expit(self.logits)).astype(float)


class Ising(Bits):
    """Coupled bits, q(z) ∝ exp(fields · z + ½ zᵀ couplings z): z of shape (n, H).

    Everything is an exact sum over the 2^H states, refused past H = 20. Moments and entropy are
    summed in blocks; `expect` calls f once for every state, which is slow past H = 12 or so.

    Parameters
    ----------
    fields : (n, H)
        ±inf is allowed, and fixes a bit.
    couplings : (H, H)
        Symmetric, and the same for every unit.

    Examples
    --------
    >>> print(em.distributions.Ising([[0, 0]], [[0, 1], [1, 0]]).probs.round(3))
    [[0.65 0.65]]
    """

    def __init__(self, fields: ArrayLike, couplings: ArrayLike) -> None:
        self._fields = checked("Ising", "fields", fields, 2, "(n, H)")
        self._couplings = checked("Ising", "couplings", couplings, 2, "(H, H)")
        H = self._fields.shape[1]
        refuse_enumeration(H)
        if self._couplings.shape != (H, H) or not np.allclose(self._couplings, self._couplings.T):
            raise ValueError(f"Ising: couplings must be symmetric, of shape {(H, H)}")
        self._halves = states(H // 2), states(H - H // 2)

    def _tables(self) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of rows, each with its log Z and its probabilities.

        A row's states form a table, first half of the bits by second half, so that sums over
        2^H states become matrix products and no (2^H, H) array is ever made.
        """
        a, b = self._halves
        J, h = self._couplings, a.shape[1]
        coupled = a @ J[:h, h:] @ b.T
        coupled += (a @ J[:h, :h] * a).sum(axis=1)[:, None] / 2
        coupled += (b @ J[h:, h:] * b).sum(axis=1) / 2
        size = max(1, BLOCK // coupled.size)
        for start in range(0, len(self._fields), size):
            rows = slice(start, start + size)
            on, off = log_expit(self._fields[rows, None]), log_expit(-self._fields[rows, None])
            table = coupled + np.where(a, on[..., :h], off[..., :h]).sum(axis=2)[:, :, None]
            table += np.where(b, on[..., h:], off[..., h:]).sum(axis=2)[:, None, :]
            flat = table.reshape(len(table), -1)
            log_z = normalise(flat.T, exact=True)
            yield rows, log_z, flat.reshape(table.shape)

    @cached_property
    def _sums(self) -> tuple[Array, Array, Array, Array]:
        a, b = self._halves
        n, H = self._fields.shape
        h = a.shape[1]
        log_normalizer, off, second = np.empty(n), np.empty((n, H)), np.empty((n, H, H))
        for rows, log_z, table in self._tables():
            first, last = table.sum(axis=2), table.sum(axis=1)
            log_normalizer[rows] = log_z
            off[rows] = np.hstack([first @ (1 - a), last @ (1 - b)])
            second[rows, :h, :h] = (a.T * first[:, None]) @ a
            second[rows, h:, h:] = (b.T * last[:, None]) @ b
            second[rows, :h, h:] = a.T @ table @ b
            second[rows, h:, :h] = second[rows, :h, h:].mT
        on = second.diagonal(axis1=1, axis2=2).copy()
        second -= on[:, :, None] * on[:, None, :]
        return log_normalizer, on, off, second

    @cached_property
    def _marginals(self) -> tuple[Array, Array, Array]:
        return self._sums[:3]

    @property
    def covariance(self) -> Array:
        """The covariance of the bits, shape (n, H, H)."""
        return self._sums[3]

    def mean_covariance(self, weights: Array) -> Array:
        return np.tensordot(weights / weights.sum(), self.covariance, 1)

    def trace_with(self, A: Array) -> Array:
        return np.tensordot(self.covariance, A)

    def _edges(self) -> Iterator[tuple[slice, Array]]:
        for rows, _, table in self._tables():
            yield rows, table.reshape(len(table), -1).cumsum(axis=1)

    @cached_property
    def _kept_edges(self) -> list[tuple[slice, Array]]:
        """Monte Carlo EM samples one posterior many times, so tables up to 16 MB are kept."""
        return list(self._edges()) if len(self._fields) << len(self._couplings) <= 2**21 else []

    def sample(self, rng: Rng) -> Array:
        rng = np.random.default_rng(rng)
        a, b = self._halves
        z = np.empty(self._fields.shape)
        for rows, edges in self._kept_edges or self._edges():
            index = (rng.random((len(edges), 1)) * edges[:, -1:] < edges).argmax(axis=1)
            z[rows] = np.hstack([a[index // len(b)], b[index % len(b)]])
        return z
