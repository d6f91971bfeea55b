"""Turning what users hold into arrays, or saying why that cannot be done."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from emtheory._base.errors import InformationWarning
from emtheory._base.types import Array, Data

LARGEST = 1e140  # squares of larger numbers, summed, come too near float64's limit
FIRST_TEXT = 2.0**40  # text is coded from here up, where no user's own codes will be


def as_frame(x: Data) -> Any:
    """x through narwhals if it is a frame or a series of any library, and otherwise None."""
    if isinstance(x, np.ndarray | list | tuple):
        return None
    if issparse(x):
        raise TypeError("x is a sparse matrix, and models take dense data; pass x.toarray()")
    import narwhals as nw

    if _repeats_a_name(x):
        x = x.set_axis(range(x.shape[1]), axis=1)
    frame = nw.from_native(x, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"x is a lazy {type(x).__name__}; collect it, or pass it as a Dask array")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def _repeats_a_name(x: Data) -> bool:
    """pandas allows that and narwhals does not, so `as_frame` numbers such a frame's columns."""
    return hasattr(x, "iloc") and x.ndim == 2 and not x.columns.is_unique


def as_native(frame: Any, x: Data) -> Data:
    """Undo `as_frame`, for a frame that was made from x."""
    if _repeats_a_name(x):
        return frame.to_native().set_axis(x.columns[frame.columns], axis=1)
    return frame.to_native()


def names(x: Data) -> tuple | None:
    """The names of the columns of a frame, or of the first in a list of frames."""
    if isinstance(x, list | tuple):
        return names(x[0]) if len(x) else None
    frame = x if _repeats_a_name(x) else as_frame(x)
    return tuple(frame.columns) if hasattr(frame, "columns") else None


def selected(x: Data, columns: tuple) -> Data:
    """A frame's columns of these names, in this order."""
    positions = defaultdict(list)
    for j, name in enumerate(names(x) or ()):
        positions[name].append(j)
    # By position, since narwhals would take a name that is a number for one.
    return as_native(as_frame(x)[:, [j for name in columns for j in positions[name]]], x)


def matched(x: Data, columns: tuple | None) -> Data:
    """x with its columns in this order, if both have names; or a list of frames matched alike."""
    if isinstance(x, list | tuple):
        columns = columns or names(x)
        return [matched(unit, columns) for unit in x] if columns and names(x) else x
    if columns is None:
        return x
    own = names(x)
    if own is None or own == columns or len(own) != len(columns):
        return x
    if set(own) == set(columns) and len(set(own)) == len(own):
        return selected(x, columns)
    if tuple(range(len(own))) in (own, columns):  # those are positions, not names
        return x
    raise ValueError(
        f"x has the columns {list(own)}, where {list(columns)} were expected; rename them, or pass "
        "an array to go by position"
    )


def as_units(x: Data) -> Data:
    """x for a model that does not say what it wants: frames and ragged lists stay as they are."""
    if hasattr(x, "ngroups"):
        raise TypeError("x is a groupby; pass its groups as a list, [group for _, group in x]")
    x = _computed(x)
    is_frame = hasattr(as_frame(x), "columns")
    if isinstance(x, Mapping | str) or not hasattr(x, "__len__") or getattr(x, "ndim", 1) == 0:
        raise TypeError(f"x must be an array, a frame or a list of units, not {type(x).__name__}")
    if len(x) == 0:
        raise ValueError("x has no rows")
    if is_frame:
        return x
    if isinstance(x, list | tuple) and not (
        all(np.isscalar(unit) for unit in x)
        or all(isinstance(unit, list | np.ndarray) and len(unit) == len(x[0]) for unit in x)
    ):
        return matched(list(x), None)
    if _has_masks(x):
        return as_floats(x)
    # Narrow types overflow, or round, in the middle of a reader's arithmetic.
    x = np.asarray(x)
    return x.astype({"i": int, "u": int, "f": float}.get(x.dtype.kind, x.dtype), copy=False)


def _computed(x: Data) -> Data:
    """A Dask array in memory. NumPy's own conversion would drop its mask."""
    return x.compute() if hasattr(x, "rechunk") and hasattr(x, "compute") else x


def is_gap(value: Any) -> bool:
    """Whether one value is some library's mark for a missing one."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


def _has_masks(x: Data) -> bool:
    return any(map(np.ma.isMaskedArray, x if isinstance(x, list | tuple) else [x]))


def as_floats(
    x: Data, name: str = "x", texts: Callable[[int], Sequence[str]] = lambda j: ()
) -> Array:
    """A float64 array, with NaN for masked and missing entries. Column j may hold `texts(j)`."""
    x = _computed(x)
    if _has_masks(x) and not np.ma.isMaskedArray(x):
        return as_floats(
            [np.ma.filled(np.ma.asarray(row, object), np.nan) for row in x], name, texts
        )
    if np.ma.isMaskedArray(x):
        plain = np.ma.filled(x.astype(float if x.dtype.kind in "biuf" else object), np.nan)
        return as_floats(plain, name, texts)
    array = _values(x, name)
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, a frame or a list, not {type(x).__name__}")
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    if array.dtype.kind in "cmM":
        index = np.unravel_index(np.iscomplex(array).argmax(), array.shape)
        raise TypeError(f"{name} holds {array.dtype}, not real numbers ({place(x, index)})")
    floats = np.empty(array.shape)
    # In a list that mixes them, NumPy would have made text of the numbers.
    values = array if array.dtype == object else np.asarray(x, object)
    for at, value in np.ndenumerate(values):
        if is_gap(value):
            floats[at] = np.nan
        elif isinstance(value, Real | Decimal | np.bool_):
            floats[at] = value
        else:
            levels = texts(_column_of(at))
            if not levels:
                raise TypeError(f"{name} holds {_not_a_number(x, values, at)}")
            if value not in levels:
                raise TypeError(
                    f"{name} holds {value!r} in {place(x, at)}, which is not one of {list(levels)}"
                )
            floats[at] = FIRST_TEXT + levels.index(value)
    return floats


def _not_a_number(x: Data, values: Array, first: tuple) -> str:
    """One "?" in a CSV file makes text of its whole column, so look there for the cause."""
    for row in range(first[0], len(values)):
        at = (row, *first[1:])
        try:
            float(np.nan if is_gap(values[at]) else values[at])
        except (TypeError, ValueError):
            return (
                f"{values[at]!r} in {place(x, at)}, which is not a number. If it marks a gap, "
                "read it as one, as with na_values in pandas.read_csv"
            )
    return f"{values[first]!r} in {place(x, first)}, which is not a number but text; convert it"


def _values(x: Data, name: str) -> Array:
    frame = as_frame(x)
    if frame is None:
        try:
            return np.asarray(x)
        except ValueError:
            raise ValueError(f"the rows of {name} differ in length") from None
    if not hasattr(frame, "columns"):
        return _column(frame)
    # Column by column, since a library's own conversion can turn a gap into a number.
    return np.column_stack([np.empty((len(frame), 0)), *map(_column, frame.iter_columns())])


def _column(series: Any) -> Array:
    import narwhals as nw

    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    values = np.fromiter(series.to_list(), object, len(series))
    return np.where(series.is_null().to_numpy(), None, values)  # type: ignore[call-overload]


def as_matrix(
    x: Data, *, missing: bool = False, texts: Callable[[int], Sequence[str]] = lambda j: ()
) -> Array:
    """Shape (n, d), finite unless `missing` allows NaN. A 1-D input is n scalars."""
    array = as_floats(x, texts=texts)
    if array.ndim > 2:
        raise ValueError(f"x must have shape (n,) or (n, d), not {array.shape}")
    if array.size == 0:
        raise ValueError(f"x has no {'columns' if len(array) else 'rows'}")
    if not -LARGEST <= array.min() <= array.max() <= LARGEST:
        if not missing:
            refuse(x, array, np.isnan(array), "this model cannot take missing values")
        refuse(x, array, np.isinf(array), "every value must be finite")
        refuse(x, array, abs(array) > LARGEST, "its variance is out of range; rescale the data")
    return array.reshape(len(array), -1)


def is_category(series: Any) -> bool:
    import narwhals as nw

    return series.dtype in (nw.Categorical, nw.Enum)


def refuse_categories(x: Data, covariates: Iterable[int]) -> None:
    """A category's labels may be numbers, but a slope on them would mean nothing."""
    frame = as_frame(x)
    for j in covariates if hasattr(frame, "columns") else ():
        if j < frame.shape[1] and is_category(frame[:, j]):
            raise TypeError(
                f"{column(names(x), j)} is a category, and this model would give it one slope. "
                "Pass columns of 0 and 1, one for each level but the first; or convert it to "
                "numbers, if one slope is meant"
            )


def as_vector(x: Data) -> Array:
    """Shape (n,), finite."""
    matrix = as_matrix(x)
    if matrix.shape[1] != 1:
        raise ValueError(f"x must have shape (n,), not {matrix.shape}")
    return matrix[:, 0]


def as_weights(sample_weight: Any, n: int) -> Array:
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but x has {n} rows")
    bad = ~np.isfinite(weights) | (weights < 0)
    refuse(weights, weights, bad, "weights are finite and not negative", "sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def take(x: Data, rows: Array) -> Data:
    """The units at these positions."""
    frame = as_frame(x)
    if frame is None:
        return [x[i] for i in rows] if isinstance(x, list) else x[rows]
    import narwhals as nw

    return as_native(nw.maybe_reset_index(frame[rows]), x)


def refuse(x: Data, array: Array, bad: Array, why: str, name: str = "x") -> None:
    """Raise an error that points at the first bad entry, if there is one."""
    if bad.any():
        index = np.argwhere(bad)[0]
        raise ValueError(f"{name} holds {array[tuple(index)]:g} in {place(x, index)}: {why}")


def require(x: Data, array: Array, rules: Callable[[Array], Any]) -> Array:
    """`rules` yields masks of bad entries, each with a reason."""
    # In pieces, so that the check needs no copy of large data.
    pieces = np.array_split(array, 1 + array.size // 200_000) if array.size > 200_000 else [array]
    if any(bad.any() for piece in pieces for bad, _ in rules(piece)):
        for bad, why in rules(array):
            refuse(x, array, bad, why)
    return array


def counts(x: Array) -> Any:
    yield x > 2**53, "float64 cannot hold so large a count exactly"
    yield (x < 0) | (x > np.floor(x)), "counts are whole and not negative"


def bits(x: Array) -> Any:
    yield abs(x * (x - 1)) > 0, "every value must be 0 or 1"


def warn_of_unseen_pairs(x: Array, columns: Sequence | None) -> None:
    """For a model with a full covariance, of which data can show only the pairs that they hold."""
    if not np.isnan(x[:1]).any():  # one complete row holds every pair
        return
    seen = ~np.isnan(x)
    apart = np.argwhere(~(seen.T @ seen)).tolist()
    if apart:
        j, k = apart[0]
        warnings.warn(
            f"{column(columns, j)} and {column(columns, k)} of x are never present in the same "
            "row, so their covariance is not identified: it, and the imputations, depend on "
            "the start.",
            InformationWarning,
            stacklevel=2,
        )


def gap_hint(x: Data) -> str:
    """A reader's model may well take NaN for data, so it is pointed out only after a mishap."""
    values = x if as_frame(x) is None else _values(x, "x")
    if isinstance(values, list):
        gaps = np.array([bool(np.any(np.asarray(unit != unit))) for unit in values])
    elif not hasattr(values, "dtype"):
        return ""
    else:
        gaps = values != values
        if values.dtype == object:
            gaps |= np.equal(values, None)  # type: ignore[call-overload]
    if not np.any(gaps):
        return ""
    return f" The cause may be that x holds NaN in {place(x, np.argwhere(gaps)[0])}."


def lying_down(x: Data) -> int:
    """The length of x's one row, if x looks like a column that was passed as a row; otherwise 0."""
    shape = np.shape(x) if not isinstance(x, list | tuple) or len(x) == 1 else ()
    return shape[1] if len(shape) == 2 and shape[0] == 1 and shape[1] > 4 else 0


def place(x: Data, index: Any) -> str:
    known = None if isinstance(x, list | tuple) else names(x)
    if known or (len(index) > 1 and np.ndim(x) > 1):
        return f"row {index[0]}, {column(known, _column_of(index))}"
    return f"row {index[0]}"


def _column_of(index: Any) -> int:
    return index[-1] if len(index) > 1 else 0


def column(columns: Sequence | None, j: int) -> str:
    return f"column {columns[j]!r}" if columns else f"column {j}"


def whole(name: str, value: Any, least: int = 1) -> int:
    """A setting that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def per_unit(method: str, values: Any, n: int) -> Array:
    """What a model's method returned, checked to be one number a unit."""
    array = np.asarray(values, dtype=float)
    if array.shape != (n,):
        raise ValueError(
            f"{method} must return one value a unit, shape ({n},), but returned shape {array.shape}"
        )
    return array
