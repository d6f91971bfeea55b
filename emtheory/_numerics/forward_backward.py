"""Forward-backward, as the book states it. These loops are plain Python, and numba compiles them.

Sequences of the given lengths lie end to end, N steps in all. With K states, `pi` is (K,), `A` is
(K, K), `e` and `alpha` are (N, K), and `c` is (N,).
"""

import numpy as np

from emtheory._base.types import Array


def forward(pi: Array, A: Array, e: Array, lengths: Array) -> tuple[Array, Array]:
    """Chapter 16, "Scaled forward-backward": α̃, and its divisors c."""
    N, K = e.shape
    alpha, c = np.empty_like(e), np.empty(N)
    predicted, joint = np.empty(K), np.empty(K)
    end = 0
    for T in lengths:
        start, end = end, end + T
        for k in range(K):
            predicted[k] = pi[k]
        for t in range(start, end):
            total = 0.0
            for k in range(K):
                joint[k] = predicted[k] * e[t, k]
                total += joint[k]
            c[t] = total
            share = 1 / total
            for k in range(K):
                alpha[t, k] = joint[k] * share
                inflow = 0.0
                for j in range(K):
                    inflow += joint[j] * A[j, k]
                predicted[k] = inflow * share  # Σⱼ α̃ₜ(j) A[j, k]
    return alpha, c


def backward(
    A: Array, e: Array, alpha: Array, c: Array, lengths: Array, weights: Array
) -> tuple[Array, Array]:
    """Chapter 16, "Scaled forward-backward": r = α̃ β̃, and the sum of ξ, the expected moves.

    Both count each sequence by its weight. To save memory, r overwrites α̃, and one β̃ is kept.
    """
    K = len(A)
    r, moves = alpha, np.zeros((K, K))
    beta, ahead = np.empty(K), np.empty(K)
    end = 0
    for T, weight in zip(lengths, weights):
        start, end = end, end + T
        ahead[:] = 0  # this will be eₜ₊₁ β̃ₜ₊₁ / cₜ₊₁
        for t in range(end - 1, start - 1, -1):
            for j in range(K):
                filtered, outflow = alpha[t, j], 0.0
                for k in range(K):
                    outflow += A[j, k] * ahead[k]
                    moves[j, k] += filtered * ahead[k]  # ξₜ₊₁(j, k), but for the factor A[j, k]
                beta[j] = weight if t == end - 1 else outflow
                r[t, j] = filtered * beta[j]
            share = 1 / c[t]
            for k in range(K):
                ahead[k] = e[t, k] * share * beta[k]
    return r, moves * A


def forward_in_logs(pi: Array, A: Array, e: Array, lengths: Array) -> tuple[Array, Array]:
    """`forward` with every array as its logarithm, so that no state is lost to underflow."""
    N, K = e.shape
    alpha, c = np.empty_like(e), np.empty(N)
    end = 0
    for T in lengths:
        start, end = end, end + T
        for t in range(start, end):
            total = -np.inf
            for k in range(K):
                if t == start:
                    predicted = pi[k]
                else:
                    predicted = -np.inf
                    for j in range(K):
                        predicted = np.logaddexp(predicted, alpha[t - 1, j] + A[j, k])
                alpha[t, k] = predicted + e[t, k]
                total = np.logaddexp(total, alpha[t, k])
            c[t] = total
            for k in range(K):
                alpha[t, k] -= total
    return alpha, c


def backward_in_logs(
    A: Array, e: Array, alpha: Array, c: Array, lengths: Array, weights: Array
) -> tuple[Array, Array]:
    """`backward`, after `forward_in_logs`. Its results are not logarithms."""
    K = len(A)
    r, moves = alpha, np.zeros((K, K))
    beta, ahead = np.empty(K), np.empty(K)
    end = 0
    for T, weight in zip(lengths, weights):
        start, end = end, end + T
        beta[:] = 0.0
        for t in range(end - 1, start - 1, -1):
            for k in range(K):
                r[t, k] = weight * np.exp(alpha[t, k] + beta[k])
                ahead[k] = e[t, k] - c[t] + beta[k]
            if t > start:
                for j in range(K):
                    beta[j] = -np.inf
                    for k in range(K):
                        beta[j] = np.logaddexp(beta[j], A[j, k] + ahead[k])
                        moves[j, k] += weight * np.exp(alpha[t - 1, j] + A[j, k] + ahead[k])
    return r, moves
