"""The Kalman filter and smoother, as the book states them.

The state has q entries and a row of x has d. `A` and `Gamma` are (q, q), `W` is (d, q), and `Sigma`
is (d, d). No noise covariance is inverted, so any of them may be singular.
"""

from typing import NamedTuple

import numpy as np

from emtheory._base.types import Array
from emtheory._data.sequences import split
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.normals import root_of, whitener


class System(NamedTuple):
    """z₁ ~ N(mu, Omega), zₜ ~ N(A zₜ₋₁, Gamma), and xₜ ~ N(W zₜ, Sigma)."""

    A: Array
    Gamma: Array
    W: Array
    Sigma: Array
    mu: Array
    Omega: Array


def predict(m: Array, V: Array, A: Array, Gamma: Array) -> tuple[Array, Array]:
    """Chapter 21, "The Kalman filter": the prediction N(a, P), from the last filter N(m, V)."""
    return m @ A.T, A @ V @ A.T + Gamma


def update(a: Array, P: Array, x: Array, W: Array, Sigma: Array) -> tuple[Array, Array, float]:
    """Chapter 21, "The Kalman filter": the filter N(m, V) after seeing x, and log N(x | W a, S)."""
    if len(x) == 0:
        return a, P, 0.0
    S = W @ P @ W.T + Sigma
    white = whitener(S)  # S⁻¹ = whiteᵀ white
    K = P @ W.T @ white.T @ white
    innovation = x - W @ a
    m = a + K @ innovation
    kept = np.eye(len(a)) - K @ W
    V = kept @ P @ kept.T + K @ Sigma @ K.T  # P − K W P, as a sum in which nothing cancels
    return m, V, log_constant(white) - np.sum((white @ innovation) ** 2) / 2


def kalman_filter(x: Array, system: System) -> tuple[Array, Array, Array]:
    """Chapter 21, "The Kalman filter": m (T, q), V (T, q, q), and each step's term of ℓ.

    x is (T, d), and its NaN cells are skipped.
    """
    A, Gamma, W, Sigma, a, P = system
    m, V, ell = np.empty((len(x), *a.shape)), np.empty((len(x), *P.shape)), np.empty(len(x))
    for t, row in enumerate(x):
        seen = ~np.isnan(row)
        m[t], V[t], ell[t] = update(a, P, row[seen], W[seen], Sigma[seen][:, seen])
        a, P = predict(m[t], V[t], A, Gamma)
    return m, V, ell


def kalman_smoother(m: Array, V: Array, A: Array, Gamma: Array) -> tuple[Array, ...]:
    """Chapter 21, "The Kalman smoother, with lag-one covariances": ẑ, V̂, C and J.

    It also returns E, the covariance of zₜ given zₜ₊₁ and x. The last C and J are 0.
    """
    z_hat, V_hat, E = m.copy(), V.copy(), V.copy()
    C, J = np.zeros_like(V), np.zeros_like(V)
    for t in range(len(m) - 2, -1, -1):
        a, P = predict(m[t], V[t], A, Gamma)
        J[t] = V[t] @ A.T @ _inverse(P)
        kept = np.eye(len(a)) - J[t] @ A
        E[t] = kept @ V[t] @ kept.T + J[t] @ Gamma @ J[t].T  # V − J P Jᵀ, as in `update`
        z_hat[t] = m[t] + J[t] @ (z_hat[t + 1] - a)
        V_hat[t] = E[t] + J[t] @ V_hat[t + 1] @ J[t].T
        C[t] = V_hat[t + 1] @ J[t].T
    return z_hat, V_hat, C, J, E


class Smoother:
    """The filter and the smoother, for sequences laid end to end. Results have a row a step."""

    def __init__(self, x: Array, lengths: Array, system: System) -> None:
        found = []
        for sequence in split(x, lengths):
            m, V, ell = kalman_filter(sequence, system)
            found.append((m, V, ell, *kalman_smoother(m, V, system.A, system.Gamma)))
        m, V, ell, z_hat, V_hat, C, J, E = map(np.concatenate, zip(*found))
        self.log_steps = ell  # over each sequence, these sum to its ℓ
        self.mean, self.covariance, self.lag = z_hat, V_hat, C
        self._filter = m, V
        self._J, self._E = J, E

    def filtered(self) -> tuple[Array, Array]:
        """m and V."""
        return self._filter

    def backwards(self) -> tuple[Array, Array]:
        """With z measured from its mean, zₜ = J @ zₜ₊₁ + root @ standard normal noise."""
        return self._J, root_of(self._E)


def log_constant(white: Array) -> Array:
    """The log density at its mean of a normal distribution with this triangular whitener."""
    terms = np.log(abs(white.diagonal(axis1=-2, axis2=-1))) - LOG_2PI / 2
    return terms @ np.ones(white.shape[-1])  # quicker than a sum over a short axis


def _inverse(P: Array) -> Array:
    """P⁻¹, but for the directions in which the state is known exactly."""
    sd = _units(P)
    return np.linalg.pinv(P / sd / sd.T, hermitian=True) / sd / sd.T


def _units(covariance: Array) -> Array:
    """The standard deviations, with 1 for a variance that is 0, or has been rounded below it."""
    variances = covariance.diagonal(axis1=-2, axis2=-1)[..., None]
    return np.sqrt(np.where(variances > 0, variances, 1))
