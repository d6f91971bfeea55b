"""The Kalman filter and smoother, on square roots of precisions, in NumPy and as loops for numba.

Each factor of the joint is a few equations in z with standard normal errors. Step t stacks three:

    zₜ₋₁   zₜ   right side
    [  move   |  pull ]     the state equation, or at a first step the initial state
    [ S    0  |  s    ]     the filter at t − 1, which says that S zₜ₋₁ = s
    [ 0   rows|  y    ]     the cells seen at t

A QR factorisation rotates them to a triangle. Its first q rows, the link, give zₜ₋₁ from zₜ. The
next q are the filter at t. What is left on the right is the standardised innovation. No covariance
is ever subtracted from another, so a vague start or a tiny noise costs few digits.
"""

import numpy as np
from scipy.linalg.lapack import dgeqrf

from emtheory._base.types import Array
from emtheory._fast import compiled


def sweep(
    start: Array, move: Array, pull: Array, rows: Array, which: Array, y: Array, first: Array
) -> tuple[Array, ...]:
    """The filters, links, squared innovations, smoothed means, covariances and lag-one covariances.

    Sequences lie end to end, and `first` marks their starts. Step t uses `rows[which[t]]`, and
    skips the cells of y that are NaN.
    """
    (N, q), loops = pull.shape, (forward, backward)
    if N >= compiled.LEAST_STEPS and compiled._compiled(forward_loop):
        loops = compiled._compiled(forward_loop), compiled._compiled(backward_loop)
    filters, links, misfit = np.zeros((N, q, q + 1)), np.zeros((N, q, 2 * q + 1)), np.zeros(N)
    given = map(np.ascontiguousarray, (start, move, pull, rows, which, y, first))
    loops[0](*given, filters, links, misfit)
    last = np.flatnonzero(np.roll(first, -1))
    links[last] = np.insert(filters[last], [q] * q, 0, axis=2)  # no later state to depend on
    mean, covariance, lag = np.zeros((N + 1, q)), np.zeros((N + 1, q, q)), np.zeros((N, q, q))
    loops[1](links, mean, covariance, lag)
    return filters, links, misfit, mean[:-1], covariance[:-1], lag


def forward(*arrays: Array) -> None:
    start, move, pull, rows, which, y, first, filters, links, misfit = arrays
    (N, q), seen = pull.shape, ~np.isnan(y)
    stack = np.zeros((N, 2 * q + 1, 2 * q + y.shape[1])).mT  # each laid out as LAPACK wants it
    stack[:, :q, :-1], stack[:, :q, -1] = move, pull
    stack[first, :q] = np.eye(q, 2 * q + 1)  # a stand-in for the state before the first
    stack[first, q : 2 * q, q:-1], stack[first, q : 2 * q, -1] = start, pull[first]
    stack[:, 2 * q :, q:-1] = rows[which] * seen[..., None]
    stack[:, 2 * q :, -1] = np.where(seen, y, 0)
    upper, middle = np.triu(np.ones((q, q))), stack[:, q : 2 * q]
    for t, begins in enumerate(first.tolist()):
        if not begins:
            middle[t, :, :q] = middle[t - 1, :, q:-1] * upper
            middle[t, :, -1] = middle[t - 1, :, -1]
        stack[t] = dgeqrf(stack[t])[0]
    filters[:], links[:-1] = np.triu(middle[:, :, q:]), np.triu(stack[1:, :q])
    misfit[:] = stack[:, 2 * q, -1] ** 2


def backward(links: Array, mean: Array, covariance: Array, lag: Array) -> None:
    q = mean.shape[1]
    root = np.linalg.inv(links[..., :q])
    gain = -root @ links[..., q:-1]
    mean[:-1], covariance[:-1] = (root @ links[..., -1:])[..., 0], root @ root.mT
    for t in range(len(links) - 1, -1, -1):
        J = gain[t]
        mean[t] += J.dot(mean[t + 1])
        covariance[t] += J.dot(covariance[t + 1]).dot(J.T)
    covariance[:] = (covariance + covariance.mT) / 2
    lag[:] = covariance[1:] @ gain.mT


def forward_loop(*arrays: Array) -> None:
    start, move, pull, rows, which, y, first, filters, links, misfit = arrays
    (N, q), d = pull.shape, y.shape[1]
    width = 2 * q + 1
    M, along = np.zeros((2 * q + d, width)), np.zeros(width)
    for t in range(N):
        M[:], height = 0.0, 2 * q
        for i in range(q):
            if first[t]:
                M[i, i], M[q + i, -1] = 1.0, pull[t, i]
                for j in range(q):
                    M[q + i, q + j] = start[i, j]
            else:
                M[i, -1], M[q + i, -1] = pull[t, i], filters[t - 1, i, q]
                for j in range(q):
                    M[i, j], M[i, q + j] = move[i, j], move[i, q + j]
                    M[q + i, j] = filters[t - 1, i, j]
        for i in range(d):
            if not np.isnan(y[t, i]):
                for j in range(q):
                    M[height, q + j] = rows[which[t], i, j]
                M[height, -1], height = y[t, i], height + 1
        for k in range(2 * q):  # Householder's reflection clears column k below the diagonal
            end, length = q + k + 1 if k < q else height, 0.0
            for i in range(k, end):
                length += M[i, k] ** 2
            length = np.copysign(np.sqrt(length), M[k, k])
            M[k, k] += length
            share, rest = 1 / (length * M[k, k]), range(np.uintp(k + 1), np.uintp(width))
            along[:] = 0.0
            for i in range(k, end):
                v = M[i, k] * share
                for c in rest:
                    along[c] += v * M[i, c]
            for i in range(k, end):
                v = M[i, k]
                for c in rest:
                    M[i, c] -= v * along[c]
            M[k, k] = -length
        for i in range(q):
            for j in range(i, q + 1):
                filters[t, i, j] = M[q + i, q + j]
            for j in range(i, width * (t > 0)):
                links[t - 1, i, j] = M[i, j]
        for i in range(2 * q, height):
            misfit[t] += M[i, -1] ** 2


def backward_loop(links: Array, mean: Array, covariance: Array, lag: Array) -> None:
    q = mean.shape[1]
    B = np.zeros((q, 2 * q + 1))  # the root, minus the gain, and the intercept
    for t in range(len(links) - 1, -1, -1):
        for i in range(q - 1, -1, -1):
            share = 1 / links[t, i, i]
            for j in range(i, 2 * q + 1):
                total = links[t, i, j] if j >= q else 1.0 * (i == j)
                for k in range(i + 1, q):
                    total -= links[t, i, k] * B[k, j]
                B[i, j] = total * share
        for i in range(q):
            mean[t, i] = B[i, -1]
            for j in range(q):
                mean[t, i] -= B[i, q + j] * mean[t + 1, j]
                total = 0.0
                for k in range(q):
                    total -= covariance[t + 1, i, k] * B[j, q + k]
                lag[t, i, j] = total
        for i in range(q):
            for j in range(i + 1):
                total = 0.0
                for k in range(q):
                    total += B[i, k] * B[j, k] - B[i, q + k] * lag[t, k, j]
                covariance[t, i, j] = covariance[t, j, i] = total
