"""`_numerics.kalman` on square roots of precisions, in NumPy and as loops for numba.

Each factor of the joint is a few equations in z with standard normal errors. Step t stacks three:

    zₜ₋₁   zₜ   right side
    [  move   |  pull ]     the state equation, or at a first step the initial state
    [ S    0  |  s    ]     the filter at t − 1, which says that S zₜ₋₁ = s
    [ 0   rows|  y    ]     the cells seen at t

A QR factorisation rotates them to a triangle. Its first q rows, the link, give zₜ₋₁ from zₜ. The
next q are the filter at t. What is left on the right is the standardised innovation. No covariance
is ever subtracted from another, so a vague start or a tiny noise costs few digits. But every
covariance must be positive definite.
"""

import numpy as np
from scipy.linalg.lapack import dgbsv, dgeqrf

from emtheory._base.types import Array
from emtheory._data.sequences import ends, firsts, sum_each
from emtheory._fast import compiled
from emtheory._numerics.kalman import System, log_constant
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import is_diagonal, whitener


class SquareRootSmoother:
    """What `Smoother` finds, and also each step's link and the log constant of its density."""

    def __init__(self, x: Array, lengths: Array, system: System) -> None:
        self._origin: Array | float = 0.0
        self._sweep(x, lengths, system)
        if abs(self.links[..., -1]).max() > 1e5:
            # An offset has cost digits. They come back if z is measured from this first answer.
            self._origin = self.mean
            self._sweep(x, lengths, system, origin=self.mean)
            self.mean: Array = self._origin + self.mean

    def _sweep(self, x: Array, lengths: Array, system: System, origin: Array | None = None) -> None:
        A, Gamma, W, Sigma, mu, Omega = system
        N, q = len(x), len(A)
        first = firsts(lengths)
        start, noise = whitener(Omega), whitener(Gamma)
        move = np.hstack([-noise @ A, noise])
        if origin is None:
            pull = np.zeros((N, q))
            pull[first] = start @ mu
        else:
            x = x - origin @ W.T
            pull = (np.roll(origin, 1, axis=0) @ A.T - origin) @ noise.T
            pull[first] = (mu - origin[first]) @ start.T
        y, rows, which, constants = whiten(x, W, Sigma)
        constants += np.where(first, log_constant(start), log_constant(noise))

        filters = np.zeros((N, q, q + 1))
        links = np.zeros((N, q, 2 * q + 1))
        misfit = np.zeros(N)  # the squared length of the standardised innovation
        given = map(np.ascontiguousarray, (start, move, pull, rows, which, y, first))
        run_forward = compiled.if_it_pays(N, forward_loop) or forward
        run_forward(*given, filters, links, misfit)
        last = ends(lengths)  # these have no later state to depend on
        links[last] = np.insert(filters[last], [q] * q, 0, axis=2)

        mean = np.zeros((N + 1, q))
        covariance = np.zeros((N + 1, q, q))
        self.lag = np.zeros((N, q, q))
        run_backward = compiled.if_it_pays(N, backward_loop) or backward
        run_backward(links, mean, covariance, self.lag)
        self.mean, self.covariance = mean[:-1], covariance[:-1]
        self._filters, self.links = filters, links
        self.log_constants = log_constant(links[..., :q])
        self.log_steps = constants - self.log_constants - misfit / 2

    def filtered(self) -> tuple[Array, Array]:
        S, s = self._filters[..., :-1], self._filters[..., -1:]
        root = np.linalg.inv(S)
        return self._origin + np.linalg.solve(S, s)[..., 0], root @ root.mT

    def backwards(self) -> tuple[Array, Array]:
        return _gain_and_root(self.links)


def singular_log_likelihood(x: Array, lengths: Array, system: System) -> Array:
    """Each sequence's ℓ, as `Smoother` finds it, from one banded solve that inverts no noise.

    Write the model as H z + noise = b, with noise of covariance C, and solve

        [ C   H ] [ λ ]   [ b ]
        [ Hᵀ  0 ] [ z ] = [ 0 ].

    This matrix has the determinant of x's covariance, and λᵀ C λ is x's squared distance from its
    mean. A step's unknowns are the λ of its move, the λ of its reading, and its state.
    """
    A, Gamma, W, Sigma, mu, Omega = system
    (N, d), q = x.shape, len(A)
    size, first, seen = 2 * q + d, firsts(lengths), ~np.isnan(x)
    move, reading, state = slice(q), slice(q, q + d), slice(q + d, size)
    C, H, b = np.zeros((N, size, size)), np.zeros((N, size, size)), np.zeros((N, size))
    C[:, move, move] = np.where(first[:, None, None], Omega, Gamma)
    C[:, reading, reading] = np.where(seen[:, None] & seen[..., None], Sigma, np.eye(d))
    H[:, move, state], H[:, reading, state] = np.eye(q), W * seen[..., None]
    b[first, move], b[:, reading] = mu, np.where(seen, x, 0)

    # LAPACK keeps entry (i, j) in row 2 · reach + i − j of column j.
    reach = size - 1
    band = np.zeros((N, size, 3 * reach + 1))
    i, j = np.indices((size, size))
    band[:, j, 2 * reach + i - j] = C + H + H.mT
    i, j = np.indices((q, q))
    back = -A * ~first[1:, None, None]  # a move depends on the state before it
    band[:-1, q + d + j, 2 * reach + q + i - j] = back
    band[1:, i, 2 * reach - q + j - i] = back
    factors, _, solution, singular = dgbsv(reach, reach, band.reshape(N * size, -1).T, b.ravel())
    if singular:
        return np.full(len(lengths), -np.inf)
    pulls = solution.reshape(N, size)
    log_det = np.log(abs(factors[2 * reach])).reshape(N, size).sum(axis=1)
    distance = np.einsum("ti,tij,tj->t", pulls, C, pulls)
    return -sum_each(seen.sum(axis=1) * LOG_2PI + log_det + distance, lengths) / 2


def whiten(x: Array, W: Array, Sigma: Array) -> tuple[Array, Array, Array, Array]:
    """x = W z + noise as y = rows[which] @ z + standard noise; and each step's log constant."""
    seen = ~np.isnan(x)
    which = np.zeros(len(x), dtype=int)
    if (
        is_diagonal(Sigma) and Sigma.diagonal().min() > 0
    ):  # a gap changes nothing in the other cells
        sd = np.sqrt(Sigma.diagonal())
        return x / sd, (W / sd[:, None])[None], which, seen @ (-np.log(sd) - LOG_2PI / 2)
    if seen.all():
        white = whitener(Sigma)
        return x @ white.T, (white @ W)[None], which, np.full(len(x), log_constant(white))
    y, constants = np.full(x.shape, np.nan), np.zeros(len(x))
    rows: list[Array] = []
    for at, cells in patterns(x):
        which[at] = len(rows)
        rows.append(np.zeros(W.shape))
        if cells.any():
            white = whitener(Sigma[np.ix_(cells, cells)])
            y[np.ix_(at, cells)] = x[np.ix_(at, cells)] @ white.T
            rows[-1][cells] = white @ W[cells]
            constants[at] = log_constant(white)
    return y, np.array(rows), which, constants


def patterns(x: Array) -> list[tuple[Array, Array]]:
    """The rows that share each pattern of gaps, and a mask of the cells that are seen in them."""
    seen = ~np.isnan(x)
    order = np.lexsort(np.packbits(seen, axis=1).T)
    changes = (seen[order[1:]] != seen[order[:-1]]).any(axis=1)
    return [(at, seen[at[0]]) for at in np.split(order, 1 + np.flatnonzero(changes))]


def _gain_and_root(links: Array) -> tuple[Array, Array]:
    q = links.shape[1]
    root = np.linalg.inv(links[..., :q])
    return -root @ links[..., q:-1], root


def forward(*arrays: Array) -> None:
    """Fill the last three arrays. Step t uses `rows[which[t]]`, and skips the NaN cells of y."""
    start, move, pull, rows, which, y, first, filters, links, misfit = arrays
    N, q = pull.shape
    seen = ~np.isnan(y)
    stack = np.zeros((N, 2 * q + 1, 2 * q + y.shape[1])).mT  # each laid out as LAPACK wants it
    stack[:, :q, :-1], stack[:, :q, -1] = move, pull
    stack[first, :q] = np.eye(q, 2 * q + 1)  # a stand-in for the state before the first
    stack[first, q : 2 * q, q:-1], stack[first, q : 2 * q, -1] = start, pull[first]
    stack[:, 2 * q :, q:-1] = rows[which] * seen[..., None]
    stack[:, 2 * q :, -1] = np.where(seen, y, 0)
    upper = np.triu(np.ones((q, q)))
    middle = stack[:, q : 2 * q]
    for t, begins in enumerate(first.tolist()):
        if not begins:
            middle[t, :, :q] = middle[t - 1, :, q:-1] * upper
            middle[t, :, -1] = middle[t - 1, :, -1]
        stack[t] = dgeqrf(stack[t])[0]
    filters[:] = np.triu(middle[:, :, q:])
    links[:-1] = np.triu(stack[1:, :q])
    misfit[:] = stack[:, 2 * q, -1] ** 2


def backward(links: Array, mean: Array, covariance: Array, lag: Array) -> None:
    """Fill the last three arrays. `mean` and `covariance` have a spare row of zeros at the end."""
    gain, root = _gain_and_root(links)
    mean[:-1] = (root @ links[..., -1:])[..., 0]
    covariance[:-1] = root @ root.mT
    for t in range(len(links) - 1, -1, -1):
        J = gain[t]
        mean[t] += J.dot(mean[t + 1])
        covariance[t] += J.dot(covariance[t + 1]).dot(J.T)
    covariance[:] = (covariance + covariance.mT) / 2
    lag[:] = covariance[1:] @ gain.mT


def forward_loop(*arrays: Array) -> None:
    """`forward`, a number at a time."""
    start, move, pull, rows, which, y, first, filters, links, misfit = arrays
    N, q = pull.shape
    d = y.shape[1]
    width = 2 * q + 1
    M, along = np.zeros((2 * q + d, width)), np.zeros(width)
    for t in range(N):
        M[:] = 0.0
        height = 2 * q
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
                M[height, -1] = y[t, i]
                height += 1
        for k in range(2 * q):  # Householder's reflection clears column k below the diagonal
            end = q + k + 1 if k < q else height
            length = 0.0
            for i in range(k, end):
                length += M[i, k] ** 2
            length = np.copysign(np.sqrt(length), M[k, k])
            M[k, k] += length
            share = 1 / (length * M[k, k])
            rest = range(np.uintp(k + 1), np.uintp(width))  # unsigned, so never wrapped round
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
            if t > 0:
                for j in range(i, width):
                    links[t - 1, i, j] = M[i, j]
        for i in range(2 * q, height):
            misfit[t] += M[i, -1] ** 2


def backward_loop(links: Array, mean: Array, covariance: Array, lag: Array) -> None:
    """`backward`, a number at a time."""
    q = mean.shape[1]
    identity = np.eye(q)
    B = np.zeros((q, 2 * q + 1))  # the root, minus the gain, and the intercept
    for t in range(len(links) - 1, -1, -1):
        for i in range(q - 1, -1, -1):
            share = 1 / links[t, i, i]
            for j in range(i, 2 * q + 1):
                total = links[t, i, j] if j >= q else identity[i, j]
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
