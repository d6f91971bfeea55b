"""What the models built on normal distributions share: their part of Q, and whitening."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf, dtrtri

from emtheory._base import scaling
from emtheory._base.types import Array
from emtheory.statistics import Moments


def floored(covariances: Array, floor: float) -> Array:
    """Chapter 14, "An eigenvalue floor keeps ascent".

    Each matrix, with any eigenvalue below the floor raised to it.
    """
    if not floor:
        return covariances
    # Beside a huge eigenvalue the small ones are noise, so they are read off an inverse.
    padded = covariances + floor * np.eye(covariances.shape[-1])
    units = scaling.units_of(padded)
    precisions, axes = np.linalg.eigh(np.linalg.inv(padded / units) / units)
    values = 1 / np.maximum(precisions, 0.25 / floor) - floor
    lift = axes * np.sqrt(np.maximum(floor - values, 0))[..., None, :]
    return covariances + lift @ lift.mT


def height(covariances: Array, scatter: Array, counts: Array | float) -> Array:
    """Each component's share of Q, up to a constant, given the scatter about its mean."""
    units = scaling.units_of(covariances)
    spread = np.linalg.solve(covariances / units, scatter / units).trace(axis1=-2, axis2=-1)
    return -counts * (np.linalg.slogdet(covariances)[1] + spread) / 2


def scatter_about(m: Moments, means: Array) -> Array:
    offsets = m.mean - means
    return m.covariance + offsets[:, :, None] * offsets[:, None]


def slopes(m: Moments, counts: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The gradient of Q in K means and covariances. `m.weight` is `counts`, except for a t."""
    sd, units = scaling.deviations(covariances), scaling.units_of(covariances)
    weights = m.weight[:, None, None]
    inverse = np.linalg.inv(covariances / units)
    excess = (weights * scatter_about(m, means) - counts[:, None, None] * covariances) / units
    pull = weights * inverse @ ((m.mean - means) / sd)[:, :, None]
    return pull[..., 0] / sd, inverse @ excess @ inverse / units / 2


def whitener(covariance: ArrayLike) -> Array:
    """The triangular matrix that takes noise with this covariance to standard normal noise."""
    return dtrtri(np.linalg.cholesky(np.asarray(covariance, dtype=float)), lower=True)[0]


def root_of(covariance: Array) -> Array:
    """A matrix R with R Rᵀ = covariance, which may be singular. If not, R is Cholesky's."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        sd = scaling.deviations(abs(covariance))[..., None]
        units = np.where(sd > 0, sd, 1)
        values, axes = np.linalg.eigh((covariance / units / units.mT).clip(-1, 1))
        return sd * axes * np.sqrt(values.clip(0))[..., None, :]


def require_density(*covariances: Array) -> None:
    if not all(covariance.diagonal().all() for covariance in covariances):
        raise ValueError(
            "with a variance of 0, x and z have no joint density, so there is no log_joint or Q; "
            "log_likelihood and posterior do without it"
        )


def whiteners(covariances: Array) -> Array:
    """The same for K matrices. The product of each one's diagonal is 1 / √det covariance."""
    if len(covariances) <= 4 and covariances.shape[1] <= 16:
        # NumPy takes longer to check so few numbers than LAPACK takes to factorise them.
        W = np.empty(covariances.shape)
        for k, covariance in enumerate(covariances):
            root, failed = dpotrf(covariance, lower=True)
            if failed:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            W[k] = dtrtri(root, lower=True)[0]
    else:
        root = np.linalg.cholesky(covariances)
        sd = root.diagonal(axis1=1, axis2=2)
        # With a unit diagonal, the inverse does not depend on the columns' units.
        W = np.linalg.inv(root / sd[:, :, None]) / sd[:, None]
    return W


def is_diagonal(matrix: Array) -> bool:
    return np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
