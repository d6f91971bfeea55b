"""Two fast ways to run `_numerics.forward_backward`: compiled, or on many steps at once in NumPy.

For NumPy, the sequences are laid end to end as one chain that restarts at each boundary, and the
chain is cut into chunks that advance side by side. A chunk's effect on the chain is a K × K matrix,
so a short loop over those matrices says how each chunk is entered.

Arrays have states on the first axis and time on the last.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from emtheory._base.types import Array
from emtheory._data.sequences import starts, sum_each
from emtheory._fast import compiled
from emtheory._numerics import forward_backward as plain
from emtheory._numerics.logs import log

# Scaling loses a state once it is 1e-308 times as likely as the best. If every transition is at
# least this likely, what follows cannot favour it by enough to matter. Otherwise we use logs.
SAFE_TRANSITION = 1e-100


def compiled_sweep(
    A: Array, log_evidence: Array, lengths: Array, weights: Array
) -> tuple[float, Array, Array] | None:
    """ℓ, the expected moves (K, K) and r (K, N), all weighted; or None, if `Chain` must find them.

    `log_evidence` includes the initial weights. On success it has been overwritten.
    """
    K, N = log_evidence.shape
    scaled = A.min() >= SAFE_TRANSITION
    forward = compiled.if_it_pays(N, plain.forward if scaled else plain.forward_in_logs)
    backward = compiled.if_it_pays(N, plain.backward if scaled else plain.backward_in_logs)
    if forward is None or backward is None:
        return None
    top = log_evidence.max(axis=0)
    if not np.isfinite(top.min()):
        return None
    log_evidence -= top
    shift = weights @ sum_each(top, lengths)
    del top  # c takes its place in memory
    if scaled:
        pi, e = np.ones(K), np.exp(log_evidence, out=log_evidence).T
    else:
        pi, e = np.zeros(K), log_evidence.T
    # These are copies, since numba compiles anew for a read-only array.
    A, weights = np.array(A) if scaled else log(A), np.array(weights)
    alpha, c = forward(pi, A, e, lengths)
    r, moves = backward(A, e, alpha, c, lengths, weights)
    log_c = np.log(c, out=c) if scaled else c
    if not np.isfinite(log_c.min()):  # some step is impossible
        return -np.inf, moves, r.T
    return shift + weights @ sum_each(log_c, lengths), moves, r.T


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
    """Chapter 16, "Scaled forward-backward", on all the chunks at once.

    `log_evidence` is (K, N), for sequences of these lengths. It includes the initial weights.
    """

    log_transition: Array
    log_evidence: Array
    lengths: Array

    def __post_init__(self) -> None:
        K, N = self.log_evidence.shape
        self.starts = starts(self.lengths)
        top = self.log_evidence.max(axis=0)
        safe = self.log_transition.min() >= np.log(SAFE_TRANSITION) and top.min() > -np.inf
        self.ring: type[Scaled] | type[Logs] = Scaled if safe else Logs
        self.A = self.ring.from_log(self.log_transition)
        top[top == -np.inf] = 0
        if self.lengths.min() == self.lengths.max() and len(self.lengths) ** 2 * 16 >= N:
            span = int(self.lengths[0])  # a chunk a sequence, so there is nothing to join
        elif self.ring.most_states >= K:
            span = int(np.sqrt(N / 2)) + 1
        else:
            span = N
        evidence = self.ring.from_log(self.log_evidence - top)
        log_c = self._forward(evidence, span)
        if span < N and log_c.min() == -np.inf:
            # An impossible sequence would spoil its neighbours through the joins.
            log_c = self._forward(evidence, N)
        self.log_steps = log_c + top  # log p(xₜ | what came before)
        self.log_normalizers = sum_each(self.log_steps, self.lengths)

    def _forward(self, evidence: Array, span: int) -> Array:
        ring = self.ring
        K, N = evidence.shape
        chunks = ceil(N / span)
        padded = np.full((K, chunks * span), ring.one)
        padded[:, :N] = evidence
        self.e = np.ascontiguousarray(padded.reshape(K, chunks, span).transpose(2, 0, 1))
        restart = np.zeros(chunks * span, dtype=bool)
        restart[self.starts] = restart[N:] = True
        by_step = restart.reshape(chunks, span).T
        times = np.flatnonzero(by_step.any(axis=1)).tolist()
        self.restarts: dict[int, Array] = {t: np.flatnonzero(by_step[t]) for t in times}
        self.joins = None if by_step[0].all() else self._chunk_matrices()

        entering = np.full((K, chunks), ring.one)
        if self.joins is not None:
            for i in range(1, chunks):
                entering[:, i] = self._normalised(ring.push(self.joins[i - 1], entering[:, i - 1]))
        alpha, c = np.empty_like(self.e), np.empty((span, chunks))
        before = entering
        for t in range(span):
            predicted = ring.push(self.A, before)
            if t in self.restarts:
                predicted[:, self.restarts[t]] = ring.one
            joint = ring.times(predicted, self.e[t], out=alpha[t])
            before = ring.over(joint, ring.plus.reduce(joint, out=c[t]))
        self._alpha = alpha
        return ring.log(c).T.reshape(-1)[:N]

    def _chunk_matrices(self) -> Array:
        """joins[i, j, k] ∝ the weight of chunk i's paths that follow state j and end in k."""
        ring = self.ring
        span, K, chunks = self.e.shape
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
        """α̃ₜ = p(zₜ | x up to t), in the ring's own form."""
        return self._flat(self._alpha)

    @cached_property
    def _smoothed(self) -> Array:
        ring = self.ring
        span, K, chunks = self.e.shape
        beta = np.full((K, chunks), ring.one)  # β̃ up to a factor, which normalising r removes
        if self.joins is not None:
            for i in range(chunks - 2, -1, -1):
                beta[:, i] = self._normalised(ring.push(self.joins[i + 1].T, beta[:, i + 1]))
        r = np.empty_like(self.e)
        for t in range(span - 1, -1, -1):
            self._normalised(ring.times(self._alpha[t], beta, out=r[t]))
            ahead = self._normalised(ring.times(beta, self.e[t], out=beta))
            beta = ring.push(self.A.T, ahead)
            if t in self.restarts:
                beta[:, self.restarts[t]] = ring.one
        return self._flat(r)

    @cached_property
    def marginals(self) -> Array:
        """rₜ = p(zₜ | its whole sequence), shape (K, N)."""
        return self.ring.probability(self._smoothed)

    @cached_property
    def transitions(self) -> Array:
        """The expected number of moves from j to k in each sequence, shape (sequences, K, K)."""
        ring, A = self.ring, self.A
        before = np.roll(self.filtered, 1, axis=1)
        # ξₜ(j, k) = α̃ₜ₋₁(j) · A[j, k] · rₜ(k) / predictedₜ(k)
        ratio = ring.over(self._smoothed.copy(), ring.push(A, before))
        ratio[:, self.starts] = ring.from_log(np.array(-np.inf))
        if ring is Scaled and self.lengths.min() == self.lengths.max():
            before, ratio = (m.reshape(len(A), len(self.lengths), -1) for m in (before, ratio))
            return A * (before.transpose(1, 0, 2) @ ratio.transpose(1, 2, 0))
        pairs = (ring.times(ring.times(ratio, row[:, None]), a) for row, a in zip(A, before))
        counts = [sum_each(ring.probability(pair), self.lengths, axis=1) for pair in pairs]
        return np.transpose(counts, (2, 0, 1))
