"""Cutting long sequences into pieces, short enough that every path can be summed over."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from emtheory._base.errors import TooManyStates, Unavailable
from emtheory._base.params import Params
from emtheory._base.types import Data
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model
from emtheory.distributions import Distribution
from emtheory.laws._mishaps import MethodError

MOST_PIECES = 40


def few_nodes(q: Distribution, most: int) -> bool:
    try:
        return sum(1 for _ in islice(q.nodes(), most + 1)) <= most
    except TooManyStates:
        return False


def shortened(model: Model, theta: Params, x: Data, run: Callable[[Data], None]) -> Data | None:
    """x in pieces, if its posterior has too many nodes and `run` works on the pieces."""
    try:
        if few_nodes(model.posterior(theta, x), 100):
            return None
    except Unavailable:
        return None
    if not (isinstance(x, list) or (isinstance(x, np.ndarray) and x.ndim > 1)):
        return None
    for length in (5, 4, 3, 2):
        try:
            pieces = checked_inputs(model, theta, _pieces(x, length))[1]
            if few_nodes(model.posterior(theta, pieces), 32 if length > 2 else 1000):
                run(pieces)
                return pieces
        except (MethodError, Unavailable, TypeError, ValueError, LookupError):
            continue  # a unit need not be a sequence, nor one that the model takes at this length
    return None


def _pieces(x: Data, length: int) -> Data:
    pieces = [
        unit[start : start + length]
        for unit in x
        for start in range(0, max(len(unit) - length, 0) + 1, length)
    ]
    pieces = pieces[:: -(-len(pieces) // MOST_PIECES)]
    return np.array(pieces) if isinstance(x, np.ndarray) else pieces
