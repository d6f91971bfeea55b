"""Logarithms of probabilities."""

import numpy as np

from emtheory._base.types import Array

LOG_2PI = float(np.log(2 * np.pi))
_FLOOR = -300.0  # exp is slow on smaller arguments, and products of its results are slower still
_EXP_FLOOR = np.exp(_FLOOR)


def log(p: Array) -> Array:
    """The logarithm of probabilities, of which some may be 0."""
    with np.errstate(divide="ignore"):
        return np.log(p)


def normalise(r: Array, weights: Array | None = None, *, exact: bool = False) -> Array:
    """Turn log joints (..., K, n) into responsibilities in place, and return log p(x), (..., n).

    Each row's responsibilities add up to 1, or to its weight. Unless `exact`, any below e⁻³⁰⁰
    becomes 0. A row that is impossible gives NaN.
    """
    top = r.max(axis=-2)
    r -= top[..., None, :]
    if exact:
        np.exp(r, out=r)
    else:
        np.exp(np.maximum(r, _FLOOR, out=r), out=r)
        r -= _EXP_FLOOR
    sums = r.sum(axis=-2)
    if weights is None:
        r /= sums[..., None, :]
    else:
        r *= (weights / sums)[..., None, :]
    return top + np.log(sums)
