"""v = B u + normal noise, with any entries of B or the covariance held."""

import numpy as np

from emtheory._base.types import Array
from emtheory._numerics.normals import is_diagonal, whitener
from emtheory.statistics import Moments


def as_rows(uv: Moments, B: Array) -> tuple[Array, Array]:
    """A few rows of u and of v, whose sums of products are the second moments of (u, v).

    The mean keeps a row to itself, so an offset is never squared. If B has a column to spare, that
    is an intercept, and u gains the number 1.
    """
    # A constant column has a spread of rounding error, whose correlations would be nonsense.
    sd = np.sqrt(uv.covariance.diagonal().clip((1e-12 * uv.mean) ** 2 + 1e-300))
    values, axes = np.linalg.eigh((uv.covariance / sd / sd[:, None]).clip(-1, 1))
    rows = np.vstack([uv.mean, (axes * np.sqrt(values.clip(0))).T * sd])
    u, v = rows[:, : -len(B)], rows[:, -len(B) :]
    return np.hstack([u, np.eye(len(u), B.shape[1] - u.shape[1])]), v


def slopes_of_Q(uv: Moments, B: Array, covariance: Array) -> tuple[Array, Array]:
    """The gradient in B and in the covariance."""
    u, v = as_rows(uv, B)
    white = whitener(covariance)
    pulls = (v - u @ B.T) @ white.T @ white
    return uv.weight * pulls.T @ u, uv.weight * (pulls.T @ pulls - white.T @ white) / 2


def maximum(uv: Moments, B: Array, covariance: Array, free: Array, loose: Array) -> tuple:
    """Chapter 21, "The M-step of a state-space model": one of its regressions.

    Returns the best B and covariance, changing only the `free` entries of one, and the `loose`
    entries of the other. A row with no noise fits its v exactly already, so it stays as it is.
    """
    u, v = as_rows(uv, B)
    noisy = (covariance.diagonal() > 0) | loose.diagonal()
    if noisy.all():
        return _maximum(u, v, B, covariance, free, loose)
    B, covariance, block = B.copy(), covariance.copy(), np.ix_(noisy, noisy)
    if noisy.any():
        B[noisy], covariance[block] = _maximum(
            u, v[:, noisy], B[noisy], covariance[block], free[noisy], loose[block]
        )
    return B, covariance


def _maximum(u: Array, v: Array, B: Array, covariance: Array, free: Array, loose: Array) -> tuple:
    alike = (free == free[0]).all()  # then the best B is the same for every covariance
    diagonal = is_diagonal(loose) and is_diagonal(covariance)
    for _ in range(500):
        B = B.copy()
        residual = v - u @ B.T
        if alike:
            B[:, free[0]] += _least_squares(u[:, free[0]], residual).T
        else:
            white = whitener(covariance)
            basis, triangle = np.linalg.qr(u)
            design = np.kron(white, triangle)[:, free.ravel()]
            B[free] += _least_squares(design, (white @ residual.T @ basis).reshape(-1, 1))[:, 0]
        residual = v - u @ B.T
        S = residual.T @ residual
        if diagonal or loose.all() or not loose.any():
            new = np.where(loose, S, covariance)
            if alike or diagonal:
                return B, new
        else:
            new = _towards(S, covariance, loose)
        white = whitener(covariance)
        change = new - covariance
        covariance = new
        if abs(white @ change @ white.T).max() < 1e-9:
            break
    return B, covariance


def _towards(S: Array, covariance: Array, loose: Array) -> Array:
    """A step of Fisher scoring in the loose entries, halved until it raises Q."""
    white, eye = whitener(covariance), np.eye(len(S))
    entries = [np.outer(eye[i], eye[j]) for i, j in np.argwhere(np.tril(loose))]
    moves = np.array([e + e.T for e in entries])
    S = white @ S @ white.T
    design = (white @ moves @ white.T).reshape(len(moves), -1).T
    step = np.tensordot(_least_squares(design, (S - eye).reshape(-1, 1))[:, 0], moves, 1)
    growth, axes = np.linalg.eigh(white @ step @ white.T)
    spread = (axes.T @ S @ axes).diagonal()
    for share in 0.5 ** np.arange(60):
        g = share * growth
        if g.min() > -1 and (spread * g / (1 + g) - np.log1p(g)).sum() >= 0:
            return covariance + share * step
    return covariance


def _least_squares(design: Array, target: Array) -> Array:
    size = abs(design).max(axis=0).clip(1e-300)
    return np.linalg.lstsq(design / size, target)[0] / size[:, None]
