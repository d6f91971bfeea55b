"""What a model's ``axes`` say: the shape of each parameter, and the labels of its entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from emtheory._base.params import Params, stored
from emtheory._base.types import Array, Data
from emtheory._data.arrays import names
from emtheory._data.groups import Groups


@dataclass(frozen=True)
class OfColumn:
    """Not an axis, but a last label: the name of the one column that a parameter describes."""

    position: int


Axis: TypeAlias = str | int | slice | tuple | OfColumn | EllipsisType
Axes: TypeAlias = Mapping[str, tuple[Axis, ...]]


def width(x: Data, units: str) -> int:
    """The number of columns of prepared data."""
    if isinstance(x, np.ndarray | list):
        row = x[0][0] if units == "sequences" else x[0]
        return row.size if isinstance(row, np.ndarray) else 1
    return len(names(x) or [None])


def axes_for(axes: Axes, x: Data) -> Axes:
    """For these prepared data, in which a label that names a category stands for its contrasts."""
    if not (isinstance(x, Groups) and x.levels):
        return axes
    return {
        name: tuple(x.terms(axis) if isinstance(axis, tuple) else axis for axis in each)
        for name, each in axes.items()
    }


def expected_shape(axes: tuple[Axis, ...], shape: tuple, K: int | None, d: int) -> tuple:
    """The shape that these axes call for. Where they do not say, the given `shape` is right."""
    wanted: list[int] = []
    for axis in axes:
        match axis:
            case EllipsisType():
                wanted += shape[len(wanted) :]
            case "component" if K is not None:
                wanted.append(K)
            case "column":
                wanted.append(d)
            case str():
                wanted.append(shape[len(wanted)] if len(wanted) < len(shape) else 1)
            case int():
                wanted.append(axis)
            case slice():
                wanted.append(len(range(d)[axis]))
            case tuple() if isinstance(axis[0], tuple):
                wanted.append(max(map(len, axis)))
            case tuple():
                wanted.append(len(axis))
    return tuple(wanted)


def entry_labels(axes: tuple[Axis, ...], index: tuple, columns: Sequence) -> list | None:
    """What a summary calls one entry's index. It is None for the padding of a ragged axis."""
    labels: list[Any] = list(index)
    for i, axis in enumerate(axes):
        match axis:
            case "column":
                labels[i] = columns[index[i]]
            case slice():
                labels[i] = columns[axis][index[i]]
            case tuple():
                listed = axis[index[i - 1]] if isinstance(axis[0], tuple) else axis
                if index[i] >= len(listed):
                    return None
                labels[i] = listed[index[i]]
            case OfColumn(position):
                labels.append(columns[position])
    return labels


def within(axes: tuple[Axis, ...], start: int, stop: int | None) -> tuple[Axis, ...]:
    """The same axes, for a family that sees only the columns ``start:stop`` of x."""

    def moved(axis: Axis) -> Axis:
        match axis:
            case "column":
                return slice(start, stop)
            case slice():
                end = stop if axis.stop is None else start + axis.stop
                return slice(start + (axis.start or 0), end)
            case OfColumn(position):
                return OfColumn(start + position)
        return axis

    return tuple(map(moved, axes))


def has_components(axes: Axes) -> bool:
    return any("component" in each for each in axes.values())


def permuted(axes: Axes, theta: Params, order: Array) -> Params:
    """θ with its components in this order."""
    entries = dict(stored(theta))
    for name, each in axes.items():
        for i, axis in enumerate(each):
            if axis == "component":
                entries[name] = entries[name][(slice(None),) * i + (order,)]
    return Params(entries)
