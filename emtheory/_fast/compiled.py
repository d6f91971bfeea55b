"""Forward-backward as plain loops, compiled by numba if the `fast` extra is installed."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from emtheory._base.types import Array
from emtheory._fast.forward_backward import SAFE_TRANSITION
from emtheory._numerics.logs import log

LEAST_STEPS = 2000  # on fewer, loading numba takes longer than the whole fit


def sweep(A: Array, log_evidence: Array, lengths: Array, weights: Array) -> tuple | None:
    """ℓ, the expected moves (K, K) and the marginals (K, N), all weighted; or None if it cannot.

    `log_evidence` includes the initial weights. On success it has been overwritten.
    """
    if log_evidence.shape[1] < LEAST_STEPS or not _compiled(forward_backward):
        return None
    top = log_evidence.max(axis=0)
    if not np.isfinite(top.min()):
        return None
    log_evidence -= top
    ell = weights @ np.add.reduceat(top, lengths.cumsum() - lengths)
    if A.min() >= SAFE_TRANSITION:
        loop, A, e = forward_backward, np.array(A), np.exp(log_evidence, out=log_evidence)
    else:
        loop, A, e = forward_backward_in_logs, log(A), log_evidence
    moves, r = np.zeros(A.shape), np.empty_like(e)
    weights = np.array(weights)  # numba compiles anew for each kind of array
    return ell + _compiled(loop)(A, e, lengths, weights, moves, r), moves, r


@cache
def _compiled(loop: Callable[..., float]) -> Any:
    if not find_spec("numba"):
        return None
    import numba

    return numba.njit(cache=True, error_model="numpy")(loop)


def forward_backward(
    A: Array, e: Array, lengths: Array, weights: Array, moves: Array, r: Array
) -> float:
    K, ell, end = len(A), 0.0, 0
    predicted, b, ahead = np.empty(K), np.empty(K), np.empty(K)
    for T, weight in zip(lengths, weights):
        start, end, scale = np.uintp(end), end + T, 1.0  # an unsigned index is never wrapped round
        predicted[:] = 1
        for t in range(start, np.uintp(end)):  # r holds p(zₜ | x up to t), and e is rescaled
            total = 0.0
            for j in range(K):
                ahead[j] = predicted[j] * e[j, t]
                total += ahead[j]
            share = 1 / total
            for j in range(K):
                r[j, t], e[j, t], inflow = ahead[j] * share, e[j, t] * share, 0.0
                for i in range(K):
                    inflow += ahead[i] * A[i, j]
                predicted[j] = inflow * share
            scale *= total
            if scale < 1e-200 or t == end - 1:  # a logarithm at every step would be slow
                ell, scale = ell + weight * np.log(scale), 1.0
        b[:], ahead[:] = weight, 0
        for t in range(end - 1, end - T - 1, -1):  # r becomes the weighted p(zₜ | x)
            for i in range(K * (t < end - 1)):
                filtered, outflow = r[i, t], 0.0
                for j in range(K):
                    outflow += A[i, j] * ahead[j]
                    moves[i, j] += filtered * ahead[j]
                b[i] = outflow
            for j in range(K):
                ahead[j] = e[j, t] * b[j]
                r[j, t] *= b[j]
    moves *= A
    return ell


def forward_backward_in_logs(
    A: Array, e: Array, lengths: Array, weights: Array, moves: Array, r: Array
) -> float:
    """The same loop, with A and e as logarithms, so that no state is lost to underflow."""
    K, ell, end = len(A), 0.0, 0
    b, ahead = np.empty(K), np.empty(K)
    for T, weight in zip(lengths, weights):
        start, end = end, end + T
        for t in range(start, end):
            total = -np.inf
            for j in range(K):
                predicted = 0.0 if t == start else -np.inf
                for i in range(K * (t > start)):
                    predicted = np.logaddexp(predicted, r[i, t - 1] + A[i, j])
                r[j, t] = predicted + e[j, t]
                total = np.logaddexp(total, r[j, t])
            if total == -np.inf:
                return total
            for j in range(K):
                r[j, t] -= total
                e[j, t] -= total
            ell += weight * total
        b[:] = 0.0
        for t in range(end - 1, start - 1, -1):
            for j in range(K):
                ahead[j] = e[j, t] + b[j]
                r[j, t] = weight * np.exp(r[j, t] + b[j])
            for i in range(K * (t > start)):
                b[i] = -np.inf
                for j in range(K):
                    b[i] = np.logaddexp(b[i], A[i, j] + ahead[j])
                    moves[i, j] += weight * np.exp(r[i, t - 1] + A[i, j] + ahead[j])
    return ell
