"""Replicates of data whose gaps may depend on the values that were seen.

`simulate` copies the gaps of x to fresh values, as if they had been missing completely at random.
"""

import numpy as np
from scipy.spatial import KDTree

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng
from emtheory._data.arrays import as_frame
from emtheory.derivation.model import Model


def has_gaps(x: Data) -> bool:
    if isinstance(x, list | tuple):
        return any(map(has_gaps, x))
    values = np.asarray(x if as_frame(x) is None else as_frame(x).to_numpy())
    return values.dtype.kind == "f" and bool(np.isnan(values).any())


def simulated(model: Model, theta: Params, x: Data, rng: Rng) -> Data:
    """New data. A row has the gaps of the row of x that is nearest in the columns with none."""
    new = model.simulate(theta, x, rng)[0]
    if not (model.units == "rows" and isinstance(x, np.ndarray) and x.ndim == 2 and has_gaps(x)):
        return new
    # A model that draws gaps of its own knows best where they go.
    if not np.array_equal(np.isnan(model.prepare(new)), np.isnan(x)):
        return new
    x = x[~np.isnan(x).all(axis=1)]
    gaps = np.isnan(x)
    complete = ~gaps.any(axis=0)
    if complete.all() or not complete.any():
        return new
    without_gaps = np.where(gaps, np.fmax.reduce(x), x)  # any valid values will do
    new = model.prepare(model.simulate(theta, without_gaps, rng)[0])
    _, nearest = KDTree(_ranks(x[:, complete], rng)).query(_ranks(new[:, complete], rng))
    return np.where(gaps[nearest], np.nan, new)


def _ranks(x: Array, rng: Rng) -> Array:
    """Ranks have no units, and keep the share of gaps even if θ fits badly. Ties go by chance."""
    return np.lexsort([rng.random(x.shape), x], axis=0).argsort(axis=0)
