"""A long table, whose units are groups of rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emtheory._base.types import Array, Data
from emtheory._data.arrays import LARGEST, as_floats, as_frame, as_native, names


@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """The rows of a table, group after group. Its length and its indexing count groups.

    It keeps the table, since a larger model may want more columns from simulated data.
    """

    table: Data
    group: Hashable
    labels: Array  # one for each group
    sizes: Array
    rows: Array  # where each row is in the table
    wanted: tuple = ()  # the columns of numbers that the model reads
    read: dict[Hashable, Array] = field(default_factory=dict)
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)  # for the model's designs

    @classmethod
    def of(cls, x: Data, group: Hashable, wanted: tuple) -> "Groups":
        """Groups in ascending order of their labels. The columns `wanted` must be numbers."""
        if not isinstance(x, Groups):
            table = _as_table(x)
            labels, codes = _codes(_pick(table, group), group)
            x = cls(table, group, labels, np.bincount(codes), np.argsort(codes, kind="stable"))
        if x.group != group:
            raise ValueError(f"x is already grouped by column {x.group!r}, not by {group!r}")
        if x.wanted == wanted:
            return x
        new = {name: _numbers(x.table, name)[x.rows] for name in wanted if name not in x.read}
        return replace(x, wanted=wanted, read=x.read | new)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, which: Any) -> "Groups":
        """These groups. One that is taken twice counts as two groups."""
        which = np.atleast_1d(np.arange(len(self))[which])
        sizes = self.sizes[which]
        at = np.repeat(self.starts[which] - (sizes.cumsum() - sizes), sizes)
        at += np.arange(len(at))
        read = {name: values[at] for name, values in self.read.items()}
        return replace(self, labels=self.labels[which], sizes=sizes, rows=self.rows[at], read=read)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.column_stack([self.read[name] for name in self.wanted])

    def __repr__(self) -> str:
        return f"<{len(self)} groups, with {len(self.rows)} rows in all>"

    @property
    def columns(self) -> tuple | None:
        """The names of the columns that are read, if the table is a frame."""
        return names(self.table) and tuple(dict.fromkeys([*self.wanted, self.group]))

    @cached_property
    def starts(self) -> Array:
        return self.sizes.cumsum() - self.sizes

    def sum(self, per_row: Array) -> Array:
        """One sum for each group."""
        return np.add.reduceat(per_row, self.starts, axis=0)

    def repeat(self, per_group: Array) -> Array:
        """Each group's value, once for each of its rows."""
        return np.repeat(per_group, self.sizes, axis=0)

    def products(self, a: Array, b: Array) -> Array:
        """aᵢᵀ bᵢ for each group, where aᵢ and bᵢ are its rows of two matrices."""
        return np.stack([self.sum(column[:, None] * b) for column in a.T], axis=1)

    def with_column(self, name: Hashable, values: Array) -> "Groups":
        return replace(self, read=self.read | {name: values})

    def table_with(self, name: Any, values: Array) -> Data:
        """A copy of the whole table, in its own container and order, with one column changed."""
        import narwhals as nw

        values = values[np.argsort(self.rows)]
        if isinstance(self.table, np.ndarray):
            table = self.table.astype(float if self.table.dtype.kind in "biuf" else object)
            table[:, name] = values
            return table
        old = _pick(self.table, name)
        new = nw.new_series(old.name, values, backend=old.implementation)
        return as_native(as_frame(self.table).with_columns(new).clone(), self.table)


def _as_table(x: Data) -> Data:
    if names(x) is None or isinstance(x, list | tuple):
        given = type(x).__name__
        if not np.ma.isMaskedArray(x):
            # In a list that mixes them, NumPy would make text of the numbers.
            x = np.asarray(x, object if isinstance(x, list | tuple) else None)
        if x.ndim != 2:
            raise TypeError(
                "x must be one long table, a frame or a 2-D array with a row for each measurement; "
                f"this {given} has shape {x.shape}"
            )
    if len(x) == 0:
        raise ValueError("x has no rows")
    return x


def _pick(table: Data, name: Any) -> Any:
    """One column, as an array or a narwhals series. No other column is looked at."""
    known = names(table)
    if known is None:
        if not (isinstance(name, int) and 0 <= name < table.shape[1]):
            raise ValueError(
                f"x has no column {name!r}: it is an array, whose columns are the positions 0 to "
                f"{table.shape[1] - 1}"
            )
        return table[:, name]
    if name not in known:
        raise ValueError(f"x has no column {name!r}; its columns are {list(known)}")
    if known.count(name) > 1:
        raise ValueError(f"x has more than one column {name!r}")
    return as_frame(table)[:, known.index(name)]


def _numbers(table: Data, name: Hashable) -> Array:
    column = _pick(table, name)
    try:
        values = as_floats(column if isinstance(column, np.ndarray) else column.to_native())
    except TypeError as error:
        raise TypeError(
            f"in column {name!r}, {error}. Give a category as columns of 0 and 1, one for each "
            "level but the first, and a date as a number"
        ) from None
    for bad, why in (
        (np.isnan(values), "this model cannot take missing values; leave out those rows"),
        (np.isinf(values), "every value must be finite"),
        (abs(values) > LARGEST, "its variance is out of range; rescale the data"),
    ):
        if bad.any():
            i = bad.argmax()
            raise ValueError(f"x holds {values[i]:g} in row {i}, column {name!r}: {why}")
    return values


def _codes(column: Any, name: Hashable) -> tuple[Array, Array]:
    """The distinct labels in ascending order, and each row's place among them."""
    if isinstance(column, np.ndarray):
        gaps = np.ma.getmaskarray(column)
        values = np.asarray(column)
    else:
        gaps = column.is_null().to_numpy()
        plain = column.dtype.is_numeric()
        values = column.to_numpy() if plain else np.fromiter(column.to_list(), object, len(column))
    if values.dtype == object:
        gaps = gaps | [v is None or type(v).__name__ == "NAType" or v != v for v in values]
    else:
        gaps = gaps | (values != values)
    if gaps.any():
        i = gaps.argmax()
        raise ValueError(f"x has a gap in row {i}, column {name!r}: every row needs a group")
    if values.dtype != object:
        return np.unique(values, return_inverse=True)
    try:
        labels = sorted(set(values), key=lambda label: (isinstance(label, str), label))
    except TypeError as error:
        raise TypeError(f"the labels in column {name!r} cannot be put in order: {error}") from None
    place = {label: i for i, label in enumerate(labels)}
    return np.fromiter(labels, object, len(labels)), np.array([place[v] for v in values])
