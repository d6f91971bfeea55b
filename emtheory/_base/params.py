"""The parameters θ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emtheory._base import tables
from emtheory._base.types import Array, Theta


class Record(Mapping[str, Any]):
    """An immutable mapping whose entries also read as attributes."""

    _entries: dict[str, Any]

    def __init__(self, entries: Theta) -> None:
        self.__dict__["_entries"] = dict(entries)

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getattr__(self, name: str) -> Any:
        if name in self._entries:
            return self[name]
        raise AttributeError(f"there is no {name!r} here, only {', '.join(self)}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._entries,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self.items())})"


class Diagonal:
    """Diagonal matrices, kept as their diagonals (..., d) until they are asked for."""

    def __init__(self, variances: Array) -> None:
        self.variances, self.shape = variances, variances.shape + variances.shape[-1:]

    def __getitem__(self, index: Any) -> "Diagonal":
        return Diagonal(self.variances[index])

    def whole(self) -> Array:
        matrices = np.zeros(self.shape)
        np.einsum("...ii->...i", matrices)[...] = self.variances
        matrices.setflags(write=False)
        return matrices


class Params(Record):
    """θ: an immutable mapping from names to float arrays, which also reads as attributes.

    ``Params({"mean": 0, "variance": 1})`` and ``Params(mean=0, variance=1)`` are the same.
    Values are copied, and a scalar stays a scalar.

    Examples
    --------
    >>> print(em.Params(mean=[0, 1], variance=2).replace(variance=3))
    mean      [0. 1.]
    variance  3
    """

    def __init__(self, entries: Theta | None = None, /, **named: Any) -> None:
        if type(entries) is Params and not named:  # nothing can change, so nothing is copied
            self.__dict__.update(_entries=entries._entries, _columns=entries._columns)
            return
        if entries is not None and not isinstance(entries, Mapping):
            hint = "; pass its .theta" if hasattr(entries, "theta") else ""
            kind = type(entries).__name__
            raise TypeError(f"parameters must be a dict from names to values, not {kind}{hint}")
        given = entries._entries if isinstance(entries, Params) else entries or {}
        super().__init__({k: _frozen(k, v) for k, v in {**given, **named}.items()})
        self.__dict__["_columns"] = columns_of(entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),), {"_columns": self._columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __getitem__(self, name: str) -> Any:
        value = self._entries[name]
        return value.whole() if type(value) is Diagonal else value

    def replace(self, **changes: Any) -> "Params":
        """A copy with some parameters changed."""
        unknown = changes.keys() - self.keys()
        if unknown:
            raise ValueError(f"no parameter is named {min(unknown)!r}; there are {list(self)}")
        return Params(self, **changes)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(
                np.array_equal(value, other[name], equal_nan=True) for name, value in self.items()
            )
        )

    def __str__(self) -> str:
        return tables.text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return tables.markup(self)


# These are functions, since a method would hide any parameter of the same name.


def stored(theta: Params) -> Mapping[str, Any]:
    """The entries as they are kept, with each `Diagonal` left as it is."""
    return theta._entries


def diagonals(theta: Params, name: str) -> Array:
    """The diagonals (..., d) of a parameter that holds matrices."""
    value = theta._entries[name]
    return value.variances if type(value) is Diagonal else value.diagonal(axis1=-2, axis2=-1)


def components(theta: Params, which: Any) -> Params:
    """The same index on the first axis of every parameter."""
    return Params({name: value[which] for name, value in theta._entries.items()})


def joined(thetas: Sequence[Params]) -> Params:
    """Several θ as one, along the first axis of every parameter."""
    entries: dict[str, Any] = {}
    for name, first in thetas[0]._entries.items():
        if type(first) is Diagonal:
            entries[name] = Diagonal(np.concatenate([diagonals(t, name) for t in thetas]))
        else:
            entries[name] = np.concatenate([t[name] for t in thetas])
    return Params(entries)


def columns_of(theta: object) -> tuple | None:
    """The names of the frame that θ was fitted to, by which later frames are matched."""
    return theta._columns if isinstance(theta, Params) else None


def with_columns(theta: Theta, columns: tuple | None) -> Params:
    named = Params(theta)
    named.__dict__["_columns"] = columns
    return named


def vouch_for(theta: Params, model: object) -> None:
    """Note that θ keeps the model's constraints. Neither can change, so it always will."""
    theta.__dict__["_valid_for"] = model


def is_vouched_for(theta: Params, model: object) -> bool:
    return theta.__dict__.get("_valid_for") is model


def _frozen(name: str, value: Any) -> Any:
    if type(value) is Diagonal:
        return value
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise TypeError(f"parameter {name!r} is not an array of real numbers: {error}") from None
    array.setflags(write=False)
    return array[()] if array.ndim == 0 else array
