"""Results in the container that the data came in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emtheory._base.types import Array, Data
from emtheory._data.arrays import as_frame, as_native, names, selected


def headings(x: Data) -> Sequence | None:
    """The names of a frame's columns, or a series' own name."""
    first = x[0] if isinstance(x, list | tuple) and len(x) else x
    name = getattr(as_frame(first), "name", None)
    return names(x) or ([name] if name else None)


def chosen(x: Data, columns: tuple | None) -> Data:
    """A frame's columns of these names, if it has more or fewer. `matched` sees to their order."""
    if columns and isinstance(x, list | tuple) and names(x):
        return [chosen(unit, columns) for unit in x]
    own = names(x)
    if not columns or not own or len(own) == len(columns):
        return x
    absent = [name for name in columns if name not in own]
    if absent:
        raise ValueError(f"x lacks the columns {absent}, which were fitted")
    return selected(x, columns)


def with_inserted(x: Data, at: int, new: Mapping[str, Array]) -> Data:
    """x with more columns, from position `at`. A frame stays a frame, and a mask is kept."""
    own = names(x)
    if own is None:
        is_numeric = isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
        table: Any = np.ma.asarray(x, float if is_numeric else object).reshape(len(x), -1)
        return np.ma.column_stack([table[:, :at], *new.values(), table[:, at:]])
    import narwhals as nw

    frame, added = as_frame(x), []
    for name, values in new.items():
        while name in own:
            name += "_"
        added.append(nw.new_series(name, values, backend=frame.implementation))
    order = np.insert(np.arange(len(own)), at, len(own) + np.arange(len(new))).tolist()
    return frame.with_columns(*added)[:, order].to_native()


def row_names(x: Data) -> tuple | None:
    """The index of a frame or a series, in a library that has one."""
    frame = as_frame(x)
    if frame is None:
        return None
    import narwhals as nw

    index = nw.maybe_get_index(frame)
    return None if index is None else tuple(index)


def library(x: Data) -> str:
    frame = as_frame(x[0] if isinstance(x, list | tuple) else x)
    return "pandas" if frame is None else str(frame.implementation)


def table_in(backend: Any, labels: list[str], columns: Mapping[str, Array]) -> Any:
    import narwhals as nw

    frame = nw.from_dict({"parameter": labels, **columns}, backend=backend)
    return nw.maybe_set_index(frame, "parameter").to_native()


def completed(x: Data, filled: Data) -> Data:
    """`filled` in the form of x. A frame's columns that it leaves as they were keep their type."""
    import narwhals as nw

    if isinstance(x, list | tuple) and (as_frame(x[0]) is not None or np.ndim(x[0]) > 1):
        return [completed(*pair) for pair in zip(x, filled)]
    frame = as_frame(x)
    if frame is None:
        if isinstance(filled, list) or (isinstance(x, list | tuple) and hasattr(x[0], "shape")):
            return [np.reshape(new, np.shape(old)) for old, new in zip(x, filled)]
        return np.reshape(filled, np.shape(x))
    table = frame if hasattr(frame, "columns") else frame.to_frame()
    for old, new in zip(table.iter_columns(), np.reshape(filled, table.shape).T):
        if old.is_null().any() or old.to_list() != new.tolist():
            dtype = nw.Float64 if old.dtype.is_numeric() or old.dtype == nw.Boolean else old.dtype
            dtype = None if dtype == nw.Object else dtype
            column = nw.new_series(old.name, new.tolist(), dtype, backend=table.implementation)
            table = table.with_columns(column)
    if not hasattr(frame, "columns"):
        return next(table.clone().iter_columns()).alias(frame.name).to_native()
    return as_native(table.clone(), x)
