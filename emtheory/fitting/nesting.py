"""A larger model that contains a smaller one should never be reported below it."""

from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.held import impose, unheld
from emtheory.constraints import PositiveDefinite, Real, Simplex
from emtheory.fitting.result import Fit

_TRACE = 1e-4  # of what the smaller model lacks, since EM cannot leave an exact 0


def embedded(small: Fit, large: Fit) -> Params | None:
    """The smaller fit's θ in the larger model's shapes, if the two are of one kind."""
    if small.theta.keys() != large.theta.keys():
        return None
    entries = {}
    for name, value in small.theta.items():
        like = large.theta[name]
        if value.ndim != like.ndim or np.greater(value.shape, like.shape).any():
            return None
        entries[name] = _grown(value, like, name, small.model, large.model)
    return impose(large.model.constraints, entries)


def _grown(value: Array, like: Array, name: str, small: Any, large: Any) -> Array:
    constraint = unheld(large.constraints.get(name, Real()))
    own, theirs = (dict(enumerate(model.axes.get(name, ()))) for model in (small, large))
    places = []
    for axis, (size, wanted) in enumerate(zip(value.shape, like.shape)):
        if theirs.get(axis) == "component":
            # Copies of components share their probability, and describe the same distribution.
            copies = np.arange(wanted) % size
            value = value.take(copies, axis)
            if isinstance(constraint, Simplex) and axis == value.ndim - 1:
                value = value / np.bincount(copies)[copies]
            places.append(np.arange(wanted))
        elif size < wanted and _are_among(own.get(axis), theirs.get(axis)):
            places.append(np.array([theirs[axis].index(label) for label in own[axis]]))
        else:
            places.append(np.arange(size))
    if value.shape == like.shape:
        return value
    grown = _TRACE * like
    if isinstance(constraint, PositiveDefinite):
        grown = _TRACE * grown * np.eye(like.shape[-1])
    grown[np.ix_(*places)] = value
    return grown


def _are_among(labels: Any, others: Any) -> bool:
    return isinstance(labels, tuple) and isinstance(others, tuple) and set(labels) <= set(others)
