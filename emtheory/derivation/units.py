"""A model's data, wherever they are: in memory, on disk or on a cluster.

Statistics add, so the E-step is a sum over blocks. Only θ and the sums need travel.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from emtheory._base.types import Array, Data
from emtheory._data.arrays import as_weights, matched, names, take
from emtheory._data.groups import Groups
from emtheory.derivation.model import Model
from emtheory.statistics import Statistics

BLOCK = 250_000  # numbers read from disk at a time

Step = Callable[[Data, Array], tuple[float, Mapping[str, Any]]]


class Units:
    """Prepared units in memory, with their weights and the names of their columns."""

    in_memory = True

    def __init__(self, model: Model, x: Data, weights: Any = None) -> None:
        given = names(x)
        if given and hasattr(model, "column_order"):
            x = matched(x, model.column_order(given))
        self.model, self.columns, self.x = model, names(x), model.prepare(x)
        self.weights = np.broadcast_to(1.0, len(self.x))
        if isinstance(self.x, Groups):
            self.columns = self.x.columns
            if weights is not None and np.shape(weights) != (len(self.x),):
                raise ValueError(
                    f"sample_weight has shape {np.shape(weights)}, but takes one weight for each "
                    f"of the {len(self.x)} groups, in the order of model.groups(x). Single rows "
                    "cannot be weighted"
                )
        if weights is not None:
            self.weights = as_weights(weights, len(self.x))
            self._keep(self.weights > 0)

    def _keep(self, wanted: Array) -> None:
        if not wanted.all():
            rows = np.flatnonzero(wanted)
            self.x, self.weights = self.model.prepare(take(self.x, rows)), self.weights[rows]

    @property
    def are_frequencies(self) -> bool:
        """Whether the weights could count rows. Shares cannot, since they sum to fewer."""
        return bool(self.weights.mean() > 0.999 if self.in_memory else self.n > 1.001)

    def drop_blanks(self) -> bool:
        """Leave out the units that say nothing about θ. Returns whether any others are there."""
        counts = np.asarray(self.model.count_observations(self.x))
        if counts.any() and not counts.all():
            self._keep(counts > 0)
        return bool(counts.any())

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def n(self) -> float:
        """The number of observations, which also sets the scale of rounding errors."""
        return float(np.einsum("i,i", self.weights, self.model.count_observations(self.x)))

    def part(self, rows: Array, scale: Array | None = None) -> "Units | None":
        """The units at these positions, with weights scaled; or None if they count for nothing."""
        x, weights = self._read(rows)
        if scale is not None:
            weights = scale if weights is None else scale * weights
        return _load(self.model, x, weights, rows)

    def _read(self, rows: Any) -> tuple:
        return self.x[rows] if isinstance(rows, slice) else take(self.x, rows), self.weights[rows]

    def map(self, f: Callable[[Data, Any, range], Any], block: int = BLOCK) -> Iterable[Any]:
        """``f(x, weights, rows)`` for each block of an array. Other data are one block."""
        if not isinstance(self.x, np.ndarray):
            return [f(self.x, self.weights, range(len(self)))]
        n, size = len(self), 1 + block // self.x[0].size
        ranges = (range(start, min(start + size, n)) for start in range(0, n, size))
        blocks = ((self._read(slice(rows.start, rows.stop)), rows) for rows in ranges)
        return (f(x, weights, rows) for (x, weights), rows in blocks)

    def sum(self, step: Step) -> tuple[float, Statistics]:
        """``step(x, weights)``, summed over blocks."""
        value, s = step(self.x, self.weights)
        return float(value), Statistics(s)


class OnDisk(Units):
    """`x` holds only the first few rows, for the methods that ask what the data look like."""

    in_memory = False

    def __init__(self, model: Model, x: Data, weights: Any = None) -> None:
        if weights is not None:
            weights = _sized(weights) if hasattr(weights, "chunks") else np.asanyarray(weights)
        if weights is not None and np.shape(weights) != (len(x),):
            raise ValueError(
                f"sample_weight has shape {np.shape(weights)}, but x has {len(x)} rows"
            )
        self.source = x, weights
        first, _ = self._read(slice(min(100, 1 + BLOCK * len(x) // max(x.size, 1))))
        super().__init__(model, first)
        self.n = len(x)  # until the first sum has counted, which spares a pass of its own

    def __len__(self) -> int:
        return len(self.source[0])

    def _read(self, rows: Any) -> tuple:
        return tuple(None if array is None else array[rows] for array in self.source)

    def sum(self, step: Step) -> tuple[float, Statistics]:
        value, n, s = 0.0, 0.0, None
        # In the order of the rows, so that the sum does not depend on which worker was quickest.
        for part_n, part_value, part_s in filter(None, self.map(partial(_on, step, self.model))):
            if not np.isfinite(part_value):
                return part_value, part_s
            value, n, s = value + part_value, n + part_n, part_s if s is None else s + part_s
        if s is None:
            raise ValueError("every row of x is blank or has a sample_weight of zero")
        self.n = n
        return value, s


class OnDask(OnDisk):
    def __init__(self, model: Model, x: Data, weights: Any = None) -> None:
        if not hasattr(x, "rechunk"):
            raise TypeError("x must be a Dask array; for a frame, pass x.to_dask_array()")
        super().__init__(model, _sized(x).rechunk(dict.fromkeys(range(1, x.ndim), -1)), weights)

    def _read(self, rows: Any) -> tuple:
        import dask

        return dask.compute(*super()._read(rows))

    @cached_property
    def _chunks(self) -> list[tuple[Any, Any, range]]:
        import dask.array

        x, w = self.source
        sizes = x.chunks[0]
        w = (
            [None] * len(sizes)
            if w is None
            else dask.array.asarray(w).rechunk((sizes,)).to_delayed()
        )
        rows = [range(end - size, end) for size, end in zip(sizes, np.cumsum(sizes))]
        return list(zip(x.to_delayed().ravel(), w, rows))

    def map(self, f: Callable[[Data, Any, range], Any], block: int = BLOCK) -> Iterable[Any]:
        import dask

        task = dask.delayed(lambda *chunk: f(*chunk))  # or Dask would take θ apart
        return dask.compute(*(task(*chunk) for chunk in self._chunks))


def _sized(array: Any) -> Any:
    """A Dask array that has been filtered does not know its length."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def is_dask(x: Data) -> bool:
    return getattr(x, "__dask_graph__", lambda: None)() is not None


def prepared_block(model: Model, x: Data, rows: Any) -> Data:
    with _numbered_as(rows):
        return model.prepare(x)


def _load(model: Model, x: Data, weights: Any, rows: Any) -> Units | None:
    if len(x) == 0 or (weights is not None and not np.any(weights)):
        return None
    with _numbered_as(rows):
        units = Units(model, x, weights)
    return units if units.drop_blanks() else None


@contextmanager
def _numbered_as(rows: Any) -> Iterator[None]:
    """A message about a block gives a row's number in the whole data."""
    try:
        yield
    except (TypeError, ValueError) as error:
        renumbered = re.sub(r"(?<=\brow )\d+", lambda i: str(rows[int(i[0])]), str(error))
        raise type(error)(renumbered) from None


def _on(step: Step, model: Model, *block: Any) -> tuple[float, float, Statistics] | None:
    units = _load(model, *block)
    if units is None:
        return None
    with np.errstate(all="ignore"):
        return units.n, *units.sum(step)
