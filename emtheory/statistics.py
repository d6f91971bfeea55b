"""Sufficient statistics, and the two things EM does with them: add and scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.params import Record
from emtheory._base.types import Array


class Moments:
    """A weighted mean and covariance, to use as a statistic in place of x and x².

    E[x²] − E[x]² has no correct digit left when the data lie near 1e8. Moments are kept
    centred, so they do, and they still add and scale as sums do.

    Parameters
    ----------
    values : (n,) or (n, d)
        One value a unit.
    weight : scalar, (n,) or (n, K)
        With K columns, K sets of moments are kept, one for each column of weights.
    covariance : (n,), (d, d) or (n, d, d), optional
        The uncertainty of each value, for writing an expectation in closed form.

    Attributes
    ----------
    weight : () or (K,)
        The total weight, once summed over units as ``maximize`` receives it.
    mean : (..., d)
        The weighted mean. For scalar values there is no d axis.
    covariance : (..., d, d)
        The weighted covariance, with the total weight as its divisor.

    Examples
    --------
    >>> each = em.Moments([1e9, 1e9 + 2], weight=[3, 1])
    >>> s = em.statistics.total({"x": each}, np.ones(2))["x"]
    >>> print(s.weight, s.mean, s.covariance)
    4.0 1000000000.5 0.75
    """

    def __init__(
        self, values: ArrayLike, *, weight: ArrayLike = 1.0, covariance: ArrayLike | None = None
    ) -> None:
        mean, w = np.asarray(values, dtype=float), np.asarray(weight, dtype=float)
        if mean.ndim not in (1, 2) or w.ndim > 2 or (w.ndim and len(w) != len(mean)):
            raise ValueError(
                "Moments takes values of shape (n,) or (n, d) and weight of shape (n,) or (n, K), "
                f"not {mean.shape} and {w.shape}"
            )
        self._scalar = mean.ndim == 1
        mean = mean.reshape(len(mean), -1)
        d = mean.shape[1]
        spread = np.zeros((d, d)) if covariance is None else np.asarray(covariance, dtype=float)
        if self._scalar and covariance is not None:
            spread = spread[..., None, None]
        if w.ndim == 2:
            mean, spread = mean[:, None], spread[:, None] if spread.ndim == 3 else spread
        self.weight: Array = w if w.ndim else np.full(len(mean), w)
        self._mean, self._covariance = mean, spread

    @classmethod
    def from_parts(
        cls, weight: Array, mean: Array, covariance: Array, scalar: bool = False
    ) -> "Moments":
        new = cls.__new__(cls)
        new.weight, new._scalar = weight, scalar
        new._mean, new._covariance = mean, covariance
        return new

    @property
    def mean(self) -> Array:
        return self._mean[..., 0] if self._scalar else self._mean

    @property
    def covariance(self) -> Array:
        return self._covariance[..., 0, 0] if self._scalar else self._covariance

    @property
    def variances(self) -> Array:
        return self.leading_rows(0)[1]

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        a, b = _share(self.weight, weight)[..., None], _share(other.weight, weight)[..., None]
        gap = other._mean - self._mean
        covariance = (
            a[..., None] * self._covariance
            + b[..., None] * other._covariance
            + (a * gap)[..., :, None] * (b * gap)[..., None, :]
        )
        return self.from_parts(weight, a * self._mean + b * other._mean, covariance, self._scalar)

    def __mul__(self, factor: ArrayLike) -> "Moments":
        weight = scale(self.weight, factor)
        return self.from_parts(weight, self._mean, self._covariance, self._scalar)

    def _sum(self) -> "Moments":
        weight = self.weight.sum(axis=0)
        share = _share(self.weight, weight)
        mean = np.einsum("n...,n...d->...d", share, self._mean)
        # A second pass removes the first one's rounding error, which an offset makes large.
        mean += np.einsum("n...,n...d->...d", share, self._mean - mean)
        centred = np.moveaxis(self._mean - mean, 0, -2)
        covariance = (centred.mT * np.moveaxis(share, 0, -1)[..., None, :]) @ centred
        if self._covariance.ndim == 2:
            covariance += self._covariance
        else:
            covariance += np.einsum("n...,n...de->...de", share, self._covariance)
        return self.from_parts(weight, mean, (covariance + covariance.mT) / 2, self._scalar)

    def leading_rows(self, q: int) -> tuple[Array, Array]:
        """The first q rows of the covariance, and its diagonal."""
        return self._covariance[..., :q, :], self._covariance.diagonal(axis1=-2, axis2=-1)

    def __repr__(self) -> str:
        return f"Moments(weight={self.weight}, mean={self.mean}, covariance={self.covariance})"


class LeanMoments(Moments):
    """Moments of which only some rows of the covariance, and its diagonal, are kept.

    That is all that a diagonal covariance or a factor model needs, and it is linear in d.
    """

    _scalar = False

    def __init__(self, weight: Array, mean: Array, rows: Array, variances: Array) -> None:
        self.weight, self._mean = weight, mean
        self._kept = rows, variances
        self.kept_rows = rows.shape[-2]

    def leading_rows(self, q: int) -> tuple[Array, Array]:
        return self._kept

    @property
    def _covariance(self) -> Array:  # type: ignore[override]
        rows, variances = self._kept
        whole, q = variances[..., None] * np.eye(variances.shape[-1]), rows.shape[-2]
        whole[..., :q, :], whole[..., :, :q] = rows, rows.mT
        return whole

    def __add__(self, other: Moments) -> Moments:
        weight, q = self.weight + other.weight, self.kept_rows
        a, b = _share(self.weight, weight)[..., None], _share(other.weight, weight)[..., None]
        gap = other._mean - self._mean
        rows, variances = self._kept
        their_rows, their_variances = other.leading_rows(q)
        between = (a * gap)[..., :q, None] * (b * gap)[..., None, :]
        rows = a[..., None] * rows + b[..., None] * their_rows + between
        variances = a * variances + b * their_variances + a * b * gap**2
        return LeanMoments(weight, a * self._mean + b * other._mean, rows, variances)

    def __mul__(self, factor: ArrayLike) -> Moments:
        return LeanMoments(scale(self.weight, factor), self._mean, *self._kept)


class Statistics(Record):
    """Named arrays and `Moments`, which add entry by entry."""

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics({name: value + other[name] for name, value in self.items()})


def scale(value: Any, factor: ArrayLike) -> Any:
    """Multiply by one factor, or by one a unit. Zero times anything, even −inf, is zero."""
    if isinstance(value, Mapping):
        return Statistics({name: scale(entry, factor) for name, entry in value.items()})
    if isinstance(value, Moments):
        return value * factor
    value, factor = np.asarray(value, dtype=float), np.asarray(factor)
    if factor.ndim and value.ndim:
        if len(value) != len(factor):
            raise ValueError(
                f"expected one value a unit, so a first axis of length {len(factor)}, "
                f"but got shape {value.shape}"
            )
        factor = factor.reshape((-1,) + (1,) * (value.ndim - 1))
    return np.where(factor != 0, value, 0.0) * factor


def total(per_unit: Mapping[str, Any], weights: Array) -> Statistics:
    """Per-unit statistics summed over units, with frequency weights of shape (n,)."""
    return Statistics(
        {
            name: value._sum() if isinstance(value, Moments) else value.sum(axis=0)
            for name, value in scale(per_unit, weights).items()
        }
    )


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole == 0, 1.0, whole))
