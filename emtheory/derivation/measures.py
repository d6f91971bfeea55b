"""What a likelihood describes, and so which likelihoods can be set side by side."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from emtheory._base.types import Data
from emtheory._data.arrays import names
from emtheory.derivation.model import Model
from emtheory.supports import Bits, Counts, Response

UNSTATED = "mass or density"


def measures(owner: Any, columns: Sequence) -> Sequence[str]:
    """What a model's or a family's ℓ is for each column, as in `protocols.Comparable`."""
    if getattr(owner, "measures", None):
        return owner.measures(columns)
    support = getattr(owner, "support", None)
    kind = getattr(owner, "measure", "mass" if isinstance(support, Counts | Bits) else UNSTATED)
    if isinstance(support, Response):
        return [kind] + ["given"] * (len(columns) - 1)
    return [kind] * len(columns)


def require_comparable(models: Sequence[Model], x: Data) -> None:
    """A model that does not say what it describes is taken on trust."""
    stated = [m for m in models if getattr(m, "measure", None) or getattr(m, "measures", None)]
    described = [(model, _described(model, x)) for model in stated]
    for (one, a), (other, b) in combinations(described, 2):
        # A row of one model may be a sequence of another, and then the columns do not pair off.
        pairs = zip(a.values(), b.values()) if len(a) == len(b) else product(a.values(), b.values())
        if not all(p == q or (UNSTATED in (p, q) and "given" not in (p, q)) for p, q in pairs):
            raise ValueError(
                f"these likelihoods cannot be compared: {one!r} describes {_in_words(a)}; "
                f"{other!r} describes {_in_words(b)}"
            )


def _described(model: Model, x: Data) -> dict[Any, str]:
    columns: Sequence | None = names(x)
    if columns is None:
        by_steps = model.units == "sequences" and isinstance(x, list | tuple | np.ndarray)
        shape = np.shape(x[0] if by_steps and len(x) else x)
        columns = range(shape[1] if len(shape) > 1 else 1)
    return dict(zip(columns, measures(model, columns)))


def _in_words(described: dict[Any, str]) -> str:
    kinds = [kind for kind in dict.fromkeys(described.values()) if kind != "given"]
    parts = []
    for kind in kinds:
        columns = [column for column in described if described[column] == kind]
        which = "every column" if len(columns) == len(described) else f"the columns {columns}"
        parts.append(f"{which} by a {kind}")
    return " and ".join(parts) or "none of the columns"
