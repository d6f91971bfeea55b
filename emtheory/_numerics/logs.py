"""Logarithms of probabilities."""

import numpy as np

from emtheory._base.types import Array

LOG_2PI = float(np.log(2 * np.pi))


def log(p: Array) -> Array:
    """The logarithm of probabilities, of which some may be 0."""
    with np.errstate(divide="ignore"):
        return np.log(p)
