"""A long table, whose units are groups of rows."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emtheory._base.types import Array, Data
from emtheory._data.arrays import LARGEST, as_floats, as_frame, as_native, is_category, names

MOST_LEVELS = 1000  # each is a column of the design
_NUMBER = r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*"


class Columns(tuple):
    """The names of the columns that were fitted, and the levels of those that are categories."""

    levels: dict[Hashable, tuple]

    def __new__(cls, columns: Any, levels: Any = ()) -> "Columns":
        new = super().__new__(cls, columns)
        new.levels = dict(levels)
        return new


def levels_in(columns: tuple | None) -> dict[Hashable, tuple]:
    return columns.levels if isinstance(columns, Columns) else {}


def term(name: Hashable) -> str:
    """What a summary calls a column."""
    return name if isinstance(name, str) else f"column {name}"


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
    wanted: tuple = ()  # the columns that the model reads, the response first
    read: dict[Hashable, Array] = field(default_factory=dict)
    levels: dict[Hashable, tuple] = field(default_factory=dict)  # a category is read as 0, 1, …
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)  # for the model's designs

    @classmethod
    def of(cls, x: Data, group: Hashable, wanted: tuple) -> "Groups":
        """Groups in ascending order of their labels. A frame's covariates may be categories."""
        if not isinstance(x, Groups):
            table = _as_table(x)
            labels, codes = _codes(_pick(table, group), group)
            x = cls(table, group, labels, np.bincount(codes), np.argsort(codes, kind="stable"))
        if x.group != group:
            raise ValueError(f"x is already grouped by column {x.group!r}, not by {group!r}")
        if x.wanted == wanted:
            return x
        new = [name for name in wanted if name not in x.read]
        levels = {name: _levels(x.table, name) for name in new if name != wanted[0]}
        return replace(x, wanted=wanted)._reading(new, levels)

    def as_fitted(self, columns: tuple | None, prepared: bool) -> "Groups":
        """With the levels that θ was fitted to, so that each coefficient keeps its meaning."""
        if columns is None:
            return self
        fitted = levels_in(columns)
        other = [name for name in self.wanted if self.levels.get(name) != fitted.get(name)]
        if other and prepared:  # then the caller goes on using its own levels
            own, theirs = (list(levels.get(other[0], ())) for levels in (self.levels, fitted))
            raise ValueError(
                f"column {other[0]!r} has the levels {own}, but was fitted with the levels {theirs}"
            )
        return self._reading(other, fitted) if other else self

    def _reading(self, columns: list, levels: Mapping[Hashable, tuple]) -> "Groups":
        read, kept = dict(self.read), dict(self.levels)
        for name in columns:
            if levels.get(name):
                kept[name] = levels[name]
                read[name] = _places(self.table, name, levels[name])[self.rows]
            else:
                kept.pop(name, None)
                read[name] = _numbers(self.table, name)[self.rows]
        return replace(self, read=read, levels=kept)

    def covariates(self, name: Hashable) -> list[Array]:
        """A column itself, or for a category an indicator of each level but the first."""
        if name not in self.levels:
            return [self.read[name]]
        return [self.read[name] == i for i in range(1, len(self.levels[name]))]

    def terms(self, columns: tuple) -> tuple:
        """The names of those `covariates`. A column may be given as its `term`."""
        levels = {term(name): each for name, each in self.levels.items()}
        found: list[Hashable] = []
        for name in columns:
            own = levels.get(term(name))
            found += [f"{term(name)}={level}" for level in own[1:]] if own else [name]
        return tuple(found)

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
        if not names(self.table):
            return None
        columns = tuple(dict.fromkeys([*self.wanted, self.group]))
        return Columns(columns, self.levels) if self.levels else columns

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
            f"in column {name!r}, {error}. Give a date as a number. A covariate may be a category "
            "if it is all text, or has that type, in the frame that is fitted"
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


def _levels(table: Data, name: Hashable) -> tuple:
    """The levels that occur, in a category's own order or ascending. Numbers have none."""
    column = _pick(table, name)
    if isinstance(column, np.ndarray) or column.dtype.is_numeric():
        return ()
    found = set(column.drop_nulls().to_list())
    if is_category(column):
        levels = tuple(
            _plain(level) for level in _declared(column) or sorted(found) if level in found
        )
    elif all(isinstance(value, str) for value in found):
        levels = tuple(sorted(found))
        _refuse_numbers_as_text(levels, name)
    else:
        return ()
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"column {name!r} is a category of {len(levels):,} levels; the limit is {MOST_LEVELS:,}"
        )
    return levels


def _declared(column: Any) -> list:
    """The order that a category was given, if any. narwhals would make text of the labels."""
    native = column.to_native()
    if hasattr(native, "iloc") and hasattr(native, "cat"):
        return list(native.cat.categories)
    if hasattr(native, "chunks") and native.type.ordered:
        return native.combine_chunks().dictionary.to_pylist()
    return list(getattr(column.dtype, "categories", ()))


def _plain(level: Any) -> Any:
    """A level that can be saved. An interval, such as `pandas.cut` makes, goes by its text."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | int | float) else str(level)


def _refuse_numbers_as_text(levels: tuple, name: Hashable) -> None:
    """One "?" in a CSV file makes text of a whole column of measurements."""
    words = [level for level in levels if not re.fullmatch(_NUMBER, level)]
    if len(levels) - len(words) > len(words):
        such_as = f", and also {words[0]!r}" if words else ""
        raise TypeError(
            f"column {name!r} holds numbers as text{such_as}. Convert it to numbers for a slope, "
            "or to a category for contrasts"
        )


def _places(table: Data, name: Hashable, levels: tuple) -> Array:
    """Each row's place among the levels."""
    column = _pick(table, name)
    values = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    place = {level: i for i, level in enumerate(levels)}
    places = np.array([place.get(_plain(value), np.nan) for value in values], dtype=float)
    if not isinstance(column, np.ndarray):
        places[column.is_null().to_numpy()] = np.nan
    if np.isnan(places).any():
        i = np.isnan(places).argmax()
        raise ValueError(
            f"x holds {values[i]!r} in row {i}, column {name!r}, which is not one of its levels, "
            f"{list(levels)}; leave out those rows"
        )
    return places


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
