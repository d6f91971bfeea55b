"""Covariances (..., d, d) in units of their own standard deviations.

Linear algebra is done in these units, so that the units of the data cost no digits.
"""

import numpy as np

from emtheory._base.types import Array


def deviations(covariance: Array) -> Array:
    """The standard deviations, shape (..., d)."""
    return np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))


def varying(covariance: Array) -> Array:
    """A mask of the entries that are not in the row or the column of a variance of 0."""
    some = covariance.diagonal(axis1=-2, axis2=-1) != 0
    return some[..., :, None] & some[..., None, :]


def padded(covariance: Array) -> Array:
    """With 1 for each variance of 0, so that the other entries can be factorised as usual."""
    return covariance + np.eye(covariance.shape[-1]) * (covariance == 0)


def units_of(covariance: Array) -> Array:
    """The unit of each entry, which is the product of two standard deviations."""
    sd = deviations(covariance)
    return sd[..., :, None] * sd[..., None, :]


def correlations(covariance: Array) -> Array:
    return covariance / units_of(covariance)


def independence(covariance: Array) -> Array:
    """The least eigenvalue of the correlations. It is 0 if some columns determine another."""
    return np.linalg.eigvalsh(correlations(covariance))[..., 0]


def solve(covariance: Array, right: Array) -> Array:
    """covariance⁻¹ right, for `right` of shape (..., d, m)."""
    sd = deviations(covariance)[..., None]
    return np.linalg.solve(covariance / sd / sd.mT, right / sd) / sd


def solve_singular(gram: Array, right: Array) -> Array:
    """A solution of normal equations (d, d) that may have many, for `right` of shape (d,)."""
    sd = deviations(gram)
    sd[sd < 1e-150] = 1
    return np.linalg.lstsq(gram / sd / sd[:, None], right / sd)[0] / sd
