"""Forward-backward for many sequences at once, with few Python-level steps.

The sequences are laid end to end as one chain that restarts at each boundary, and the chain is cut
into chunks that advance side by side. A chunk's effect on the chain is a K × K matrix, so a short
loop over those matrices says how each chunk is entered.

Arrays have states on the first axis and time on the last.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emtheory._base.types import Array

# Scaling loses a state once it is 1e-308 times as likely as the best. If every transition is at
# least this likely, what follows cannot favour it by enough to matter. Otherwise we use logs.
SAFE_TRANSITION = 1e-100


class Scaled:
    """Arithmetic on probabilities."""

    one = 1.0
    times, plus = np.multiply, np.add
    most_states = 32  # past this, the K³ work of joining chunks costs more than it saves

    @staticmethod
    def push(A: Array, a: Array) -> Array:
        """Σᵢ A[i, j] a[i, ...]."""
        return (A.T @ a.reshape(len(A), -1)).reshape(a.shape)

    @staticmethod
    def over(a: Array, b: Array) -> Array:
        return np.divide(a, b, out=a)

    from_log, log = np.exp, np.log
    probability = staticmethod(np.asarray)


class Logs:
    """The same arithmetic on their logarithms, where 0 / 0 is 0."""

    one = 0.0
    times, plus = np.add, np.logaddexp
    most_states = 10

    @staticmethod
    def push(A: Array, a: Array) -> Array:
        return np.logaddexp.reduce(A.reshape(A.shape + (1,) * (a.ndim - 1)) + a[:, None])

    @staticmethod
    def over(a: Array, b: Array) -> Array:
        return np.subtract(a, np.where(b > -np.inf, b, 0), out=a)

    from_log = log = staticmethod(np.asarray)
    probability = np.exp


@dataclass
class Chain:
    """log_evidence is (K, N), for sequences of these lengths; it includes the initial weights."""

    log_transition: Array
    log_evidence: Array
    lengths: Array

    def __post_init__(self) -> None:
        K, N = self.log_evidence.shape
        self.starts = np.cumsum(self.lengths) - self.lengths
        top = self.log_evidence.max(axis=0)
        safe = self.log_transition.min() >= np.log(SAFE_TRANSITION) and top.min() > -np.inf
        self.ring: type[Scaled] | type[Logs] = Scaled if safe else Logs
        self.A = self.ring.from_log(self.log_transition)
        top[top == -np.inf] = 0
        if self.lengths.min() == self.lengths.max() and len(self.lengths) ** 2 * 16 >= N:
            span = int(self.lengths[0])  # a chunk a sequence, so there is nothing to join
        else:
            span = int(np.sqrt(N / 2)) + 1 if self.ring.most_states >= K else N
        evidence = self.ring.from_log(self.log_evidence - top)
        log_scales = self._forward(evidence, span)
        if span < N and log_scales.min() == -np.inf:
            # An impossible sequence would spoil its neighbours through the joins.
            log_scales = self._forward(evidence, N)
        self.log_steps = log_scales + top  # log p(xₜ | what came before)
        self.log_normalizers = np.add.reduceat(self.log_steps, self.starts)

    def _forward(self, evidence: Array, span: int) -> Array:
        ring, A, (K, N) = self.ring, self.A, evidence.shape
        chunks = -(-N // span)
        padded = np.full((K, chunks * span), ring.one)
        padded[:, :N] = evidence
        self.e = e = np.ascontiguousarray(padded.reshape(K, chunks, span).transpose(2, 0, 1))
        restart = np.zeros(chunks * span, dtype=bool)
        restart[self.starts] = restart[N:] = True
        by_step = restart.reshape(chunks, span).T
        times = np.flatnonzero(by_step.any(axis=1)).tolist()
        self.restarts: dict[int, Array] = {t: np.flatnonzero(by_step[t]) for t in times}
        self.joins = None if by_step[0].all() else self._chunk_matrices()

        a = np.full((K, chunks), ring.one)
        if self.joins is not None:
            for c in range(1, chunks):
                a[:, c] = self._normalised(ring.push(self.joins[c - 1], a[:, c - 1]))
        filtered, scales = np.empty_like(e), np.empty((span, chunks))
        for t in range(span):
            a = ring.push(A, a)
            if t in self.restarts:
                a[:, self.restarts[t]] = ring.one
            a = ring.times(a, e[t], out=filtered[t])
            ring.over(a, ring.plus.reduce(a, out=scales[t]))
        self._filtered = filtered
        return ring.log(scales).T.reshape(-1)[:N]

    def _chunk_matrices(self) -> Array:
        """joins[c, i, j] ∝ the weight of chunk c's paths that follow state i and end in j."""
        ring, (span, K, chunks) = self.ring, self.e.shape
        M = np.tile(ring.from_log(np.where(np.eye(K), 0, -np.inf))[:, :, None], chunks)
        for t in range(span):
            before, M = M, ring.push(self.A, M)
            if t in self.restarts:
                M[..., self.restarts[t]] = ring.plus.reduce(before[..., self.restarts[t]])
            ring.times(M, self.e[t, :, None], out=M)
            ring.over(M, M.reshape(K * K, -1).max(axis=0))
        return np.ascontiguousarray(M.T)

    def _normalised(self, a: Array) -> Array:
        return self.ring.over(a, self.ring.plus.reduce(a))

    def _flat(self, by_step: Array) -> Array:
        return by_step.transpose(1, 2, 0).reshape(len(self.A), -1)[:, : len(self.log_steps)]

    @cached_property
    def filtered(self) -> Array:
        """p(zₜ | x up to t), in the ring's own form."""
        return self._flat(self._filtered)

    @cached_property
    def _smoothed(self) -> Array:
        ring, e, (span, K, chunks) = self.ring, self.e, self.e.shape
        b = np.full((K, chunks), ring.one)
        if self.joins is not None:
            for c in range(chunks - 2, -1, -1):
                b[:, c] = self._normalised(ring.push(self.joins[c + 1].T, b[:, c + 1]))
        smoothed = np.empty_like(e)
        for t in range(span - 1, -1, -1):
            self._normalised(ring.times(self._filtered[t], b, out=smoothed[t]))
            b = ring.push(self.A.T, self._normalised(ring.times(b, e[t], out=b)))
            if t in self.restarts:
                b[:, self.restarts[t]] = ring.one
        return self._flat(smoothed)

    @cached_property
    def marginals(self) -> Array:
        """p(zₜ | its whole sequence), shape (K, N)."""
        return self.ring.probability(self._smoothed)

    @cached_property
    def transitions(self) -> Array:
        """The expected number of moves from i to j in each sequence, shape (sequences, K, K)."""
        ring, A, before = self.ring, self.A, np.roll(self.filtered, 1, axis=1)
        # p(zₜ₋₁ = i, zₜ = j | x) = filteredₜ₋₁(i) · A[i, j] · smoothedₜ(j) / predictedₜ(j)
        ratio = ring.over(self._smoothed.copy(), ring.push(A, before))
        ratio[:, self.starts] = ring.from_log(np.array(-np.inf))
        if ring is Scaled and self.lengths.min() == self.lengths.max():
            before, ratio = (m.reshape(len(A), len(self.lengths), -1) for m in (before, ratio))
            return A * (before.transpose(1, 0, 2) @ ratio.transpose(1, 2, 0))
        pairs = (ring.times(ring.times(ratio, row[:, None]), a) for row, a in zip(A, before))
        counts = [np.add.reduceat(ring.probability(pair), self.starts, axis=1) for pair in pairs]
        return np.transpose(counts, (2, 0, 1))
