"""Data whose units are whole sequences."""

import warnings
from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np

from emtheory._base.errors import InformationWarning
from emtheory._base.types import Array, Data
from emtheory._data.arrays import as_units, matched, names

_STRETCH = 250  # steps


def as_sequences(
    x: Data, steps: Callable[[Data], Array], owner: str, *, scalars: bool = False
) -> Data:
    """An array of sequences, or a list if their lengths differ. `steps` converts their rows."""
    if hasattr(x, "ngroups"):
        as_units(x)  # which says how to pass a groupby
    if getattr(x, "dtype", None) == np.dtype(object) and x.ndim == 1:  # a column of sequences
        x = [np.asarray(s) if isinstance(s, list) else s for s in x]
    axes = 2 if scalars else 3  # of an array of sequences
    if _is_unclear(x, axes):
        raise ValueError(
            f"a unit of {owner} is a whole sequence, and it is not clear how x divides into "
            "sequences; for one sequence pass [x], and for several a list of arrays"
        )
    if len(x) == 0:
        raise ValueError("x has no sequences")
    if isinstance(x, np.ndarray) and x.size:
        try:
            flat, lengths = join(x)
            return split(steps(flat), lengths)
        except (TypeError, ValueError):
            pass  # the loop below finds the sequence at fault
    x = matched(x, None)
    flat_rows = isinstance(x, list | tuple) and axes == 3 and np.ndim(x[0]) == 1
    if flat_rows and len(set(map(len, x))) == 1 and 1 < len(x[0]) < np.sqrt(len(x) / 2):
        why = f"x is read as {len(x)} sequences, each of {len(x[0])} numbers"
        _warn_of_a_table(f"{why} (shape them (sequences, T, 1) if that is meant)")
    sequences = [_sequence(i, sequence, steps) for i, sequence in enumerate(x)]
    for i, sequence in enumerate(sequences):
        if sequence.shape[1:] != sequences[0].shape[1:]:
            raise ValueError(f"sequences 0 and {i} of x differ in their number of columns")
    return np.array(sequences) if len(set(map(len, sequences))) == 1 else sequences


def _is_unclear(x: Data, axes: int) -> bool:
    if not isinstance(x, list | tuple):
        return np.ndim(x) not in (axes, 3) or names(x) is not None
    if any(np.isscalar(s) for s in x):
        return True
    if axes == 2 or len(x) < 2:
        return False
    # A table's rows as nested lists would pass for so many short sequences.
    return all(isinstance(row, list) for row in x) and all(
        len(row) == len(x[0]) and np.ndim(row[:1]) == 1 for row in x
    )


def _sequence(i: int, sequence: Data, steps: Callable[[Data], Array]) -> Array:
    if len(sequence) == 0:
        raise ValueError(f"sequence {i} of x is empty")
    try:
        return steps(sequence)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in sequence {i}, {error}") from None


def in_stretches(x: Data) -> Data:
    if lengths_of(x).max() < 2 * _STRETCH:
        return x
    stretches = [s for steps in x for s in np.array_split(steps, ceil(len(steps) / _STRETCH))]
    return split(*join(stretches))


def warn_of_single_steps(x: Data) -> None:
    if len(x) > 1 and lengths_of(x).max() == 1:
        _warn_of_a_table("every sequence has one step, so no transition was seen")


def _warn_of_a_table(why: str) -> None:
    message = f"{why}. If the rows of x are the steps of one sequence, pass [x]."
    warnings.warn(message, InformationWarning, stacklevel=2)


def all_steps(x: Data) -> Array:
    """Every step of every sequence, shape (N, d)."""
    steps = join(x)[0]
    return steps.reshape(len(steps), -1)


def lengths_of(x: Data) -> Array:
    return np.full(*x.shape[:2]) if isinstance(x, np.ndarray) else np.array(list(map(len, x)))


def join(sequences: Any) -> tuple[Array, Array]:
    """Sequences laid end to end, and their lengths."""
    if isinstance(sequences, np.ndarray):
        S, T, *rest = sequences.shape
        return sequences.reshape(S * T, *rest), np.full(S, T)
    return np.concatenate(sequences), np.array([len(sequence) for sequence in sequences])


def split(flat: Array, lengths: Array) -> Any:
    """The inverse of `join`: one array if the lengths are equal, and otherwise a list."""
    if lengths.min() == lengths.max():
        return flat.reshape(len(lengths), lengths[0], *flat.shape[1:])
    return np.split(flat, starts(lengths)[1:])


def starts(lengths: Array) -> Array:
    """Where each sequence begins, when they are laid end to end."""
    return lengths.cumsum() - lengths


def sum_each(steps: Array, lengths: Array, axis: int = 0) -> Array:
    """The sum over each sequence, for sequences laid end to end along this axis."""
    return np.add.reduceat(steps, starts(lengths), axis=axis)


def firsts(lengths: Array) -> Array:
    """A mask of the first steps, for sequences laid end to end."""
    first = np.zeros(lengths.sum(), dtype=bool)
    first[starts(lengths)] = True
    return first


def ends(lengths: Array) -> Array:
    """Where each sequence's last step is."""
    return lengths.cumsum() - 1
