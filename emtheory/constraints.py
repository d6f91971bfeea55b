"""Where each parameter may lie.

One declaration validates θ, counts its free parameters, and tells numerical steps how to move
without leaving the valid set. Shapes come from θ. A boundary, such as a weight of 0, is valid.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from emtheory._base.params import Diagonal, Params, stored
from emtheory._base.scaling import independence, padded, units_of, varying
from emtheory._base.types import Array, Shape

__all__ = ["Constraint", "Positive", "PositiveDefinite", "Real", "Simplex", "UnitInterval"]

_ROUNDING = 1e-9
_PATTERNS = {
    "full": "symmetric",
    "diag": "diagonal",
    "tied": "symmetric and all equal",
    "spherical": "multiples of the identity",
}


@dataclass(frozen=True)
class Constraint:
    """The base of the constraints below. Its methods are for the package, and may change.

    Examples
    --------
    >>> em.models.NoisyCoin().constraints
    {'heads': UnitInterval()}
    """

    def violation(self, name: str, value: Array) -> str | None:
        """What is wrong with a finite value, in words."""
        return None

    def free(self, shape: Shape) -> Array:
        """A mask of the entries that determine all the others."""
        return np.ones(shape, dtype=bool)

    def complete(self, value: Array) -> Array:
        """The whole value, from an array that holds the free entries and zeros."""
        return value

    def move(self, value: Array, u: Array) -> Array:
        """A valid value for any real u, laid out like the free entries; u = 0 stays put."""
        return value + u

    def room(self, value: Array) -> Array:
        """For each entry, the order of its distance from the boundary."""
        return np.full(np.shape(value), np.inf)

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        """The least and the most that each entry can be."""
        return -np.inf, np.inf

    def directions(self, value: Array) -> Iterator[tuple[Array, float]]:
        """For each free entry, a direction that keeps the constraint, and how far it can go."""
        room = self.room(value)
        for index in map(tuple, np.argwhere(self.free(value.shape))):
            direction = np.zeros(value.shape)
            direction[index] = 1
            yield self.complete(direction), float(room[index])


@dataclass(frozen=True)
class Real(Constraint):
    """Any finite numbers, in any shape.

    Examples
    --------
    >>> class Mine(em.Model):
    ...     constraints = {"a": em.constraints.Real()}
    >>> print(em.checked_inputs(Mine(), {"a": -1}, [0])[0].a)
    -1.0
    """


@dataclass(frozen=True, kw_only=True)
class Positive(Constraint):
    """Numbers of at least 0, in any shape. With ``allow_zero=False``, greater than 0.

    Examples
    --------
    >>> class Mine(em.Model):
    ...     constraints = {"a": em.constraints.Positive()}
    >>> print(em.checked_inputs(Mine(), {"a": 2}, [0])[0].a)
    2.0
    """

    allow_zero: bool = True

    def violation(self, name: str, value: Array) -> str | None:
        return _first(name, value, value < 0 if self.allow_zero else value <= 0, "be positive")

    def move(self, value: Array, u: Array) -> Array:
        return value * np.exp(u)

    def room(self, value: Array) -> Array:
        return value

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        return 0, np.inf


@dataclass(frozen=True)
class UnitInterval(Constraint):
    """Probabilities, in any shape.

    Examples
    --------
    >>> class Mine(em.Model):
    ...     constraints = {"a": em.constraints.UnitInterval()}
    >>> print(em.checked_inputs(Mine(), {"a": 0.5}, [0])[0].a)
    0.5
    """

    def violation(self, name: str, value: Array) -> str | None:
        # A ratio of two sums can exceed 1 by a rounding error alone.
        return _first(name, value, (value < 0) | (value > 1 + 1e-15), "lie between 0 and 1")

    def move(self, value: Array, u: Array) -> Array:
        return expit(logit(np.minimum(value, 1)) + u)

    def room(self, value: Array) -> Array:
        return np.minimum(value, 1 - value)

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        return 0, 1


@dataclass(frozen=True)
class Simplex(Constraint):
    """Probabilities that sum to 1 along the last axis, shape (..., K).

    Examples
    --------
    >>> class Mine(em.Model):
    ...     constraints = {"a": em.constraints.Simplex()}
    >>> print(em.checked_inputs(Mine(), {"a": [0.25, 0.75]}, [0])[0].a)
    [0.25 0.75]
    """

    def violation(self, name: str, value: Array) -> str | None:
        if value.ndim == 0:
            return f"{name} must be an array that sums to 1, not a scalar"
        sums = value.sum(axis=-1)
        return _first(name, value, value < 0, "not be negative") or _first(
            f"the sum of {name}", sums, abs(sums - 1) > _ROUNDING, "be 1"
        )

    def free(self, shape: Shape) -> Array:
        return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - 1, shape)

    def complete(self, value: Array) -> Array:
        value[..., -1] = 1 - value.sum(axis=-1)
        return value

    def move(self, value: Array, u: Array) -> Array:
        moved = value * np.exp(u - u.max(axis=-1, keepdims=True))
        return moved / moved.sum(axis=-1, keepdims=True)

    def room(self, value: Array) -> Array:
        return np.minimum(value, value[..., -1:])

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        return 0, 1

    def directions(self, value: Array) -> Iterator[tuple[Array, float]]:
        for index in np.ndindex(value.shape):
            direction = np.zeros(value.shape)
            direction[index] = 1
            # Taken from the largest weight, since the last may itself be on the boundary.
            direction[(*index[:-1], value[index[:-1]].argmax())] -= 1
            if direction.any():
                yield direction, float(value[index])


@dataclass(frozen=True, kw_only=True)
class PositiveDefinite(Constraint):
    """Covariance matrices on the last two axes, shape (..., d, d).

    ``kind`` is ``"full"``, ``"diag"``, ``"tied"`` (all the matrices are equal) or ``"spherical"``
    (each is a multiple of the identity). The shape is the same for every kind. No eigenvalue may
    be below ``floor``. With ``allow_zero=True`` a variance may be 0, with its row and column, so
    that `fix` can hold it there.

    Examples
    --------
    >>> class Mine(em.Model):
    ...     constraints = {"a": em.constraints.PositiveDefinite(kind="diag")}
    >>> print(em.checked_inputs(Mine(), {"a": [[2]]}, [0])[0].a)
    [[2.]]
    """

    kind: str = "full"
    floor: float = 0.0
    allow_zero: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.floor < np.inf:
            raise ValueError(f"floor must be a variance of at least 0, not {self.floor}")
        if self.kind not in ("full", "diag", "tied", "spherical"):
            raise ValueError(
                f"the covariance kind is 'full', 'diag', 'tied' or 'spherical', not {self.kind!r}"
            )

    def violation(self, name: str, value: Array) -> str | None:
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            return f"{name} must have shape (..., d, d), not {value.shape}"
        if self.allow_zero and not value[~varying(value)].any():
            value = padded(value)
        bad = (value.diagonal(axis1=-2, axis2=-1) <= 0).any(axis=-1)
        if not bad.any():
            # Judged as correlations, so that the columns' units do not matter.
            full = self.kind == "full"
            patterned = value.mT if full else self.complete(value * self.free(value.shape))
            if (abs(value - patterned) > _ROUNDING * units_of(value)).any():
                return f"{name} must be {_PATTERNS[self.kind]}"
            if self.kind in ("full", "tied"):
                bad = independence(value) <= 1e-15
        if bad.any():
            return f"{entry(name, np.argwhere(bad)[0])} is not positive definite"
        if self.floor:
            values = np.linalg.eigvalsh(value)
            low = values[..., 0] < self.floor * (1 - _ROUNDING) - 1e-14 * values[..., -1]
            if low.any():
                which = entry(name, np.argwhere(low)[0])
                return f"{which} has an eigenvalue below the floor, {self.floor}"
        return None

    def free(self, shape: Shape) -> Array:
        d = shape[-1]
        pattern = np.tri(d) if self.kind in ("full", "tied") else np.eye(d)
        free = np.broadcast_to(pattern, shape).astype(bool, order="C")
        if self.kind == "spherical":
            free[..., 1:, :] = False
        if self.kind == "tied":
            free.reshape(-1, d, d)[1:] = False
        return free

    def complete(self, value: Array) -> Array:
        d = value.shape[-1]
        if self.kind == "spherical":
            return value[..., :1, :1] * np.eye(d)
        if self.kind == "tied":
            value = np.broadcast_to(value.reshape(-1, d, d)[0], value.shape)
        return value + value.mT * (1 - np.eye(d))

    def move(self, value: Array, u: Array) -> Array:
        u, eye = np.tril(self.complete(u)), np.eye(value.shape[-1], dtype=bool)
        if self.floor:  # what lies above the floor may be singular
            values, axes = np.linalg.eigh(value - self.floor * eye)
            root = (axes * np.sqrt(values.clip(0))[..., None, :]) @ axes.mT
        else:
            root = np.linalg.cholesky(padded(value)) * varying(value)
        root = root @ np.where(eye, np.exp(u / 2), u)
        return root @ root.mT + self.floor * eye

    def room(self, value: Array) -> Array:
        if self.allow_zero and not varying(value).all():
            return self.room(padded(value)) * varying(value)
        units = units_of(value)
        above = value - self.floor * np.eye(value.shape[-1])
        if self.kind in ("diag", "spherical"):
            return np.where(np.eye(value.shape[-1]), above.clip(0), units)
        return units * np.linalg.eigvalsh(above / units)[..., :1, None].clip(0)

    def bounds(self, shape: Shape) -> tuple[Any, Any]:
        return np.where(np.eye(shape[-1]), self.floor, -np.inf), np.inf

    def directions(self, value: Array) -> Iterator[tuple[Array, float]]:
        if self.kind in ("diag", "spherical"):
            yield from super().directions(value)
            return
        # Along its own axes, a matrix has room to move however correlated its columns are.
        d = value.shape[-1]
        least = 1e-10 * abs(value) if self.floor else 0
        roomy = np.asarray((self.room(value) > least).all(axis=(-2, -1)))
        root = np.linalg.cholesky(
            np.where(roomy[..., None, None], value - self.floor * np.eye(d), np.eye(d))
        )
        for direction, _ in super().directions(value):
            turned = root @ direction @ root.mT
            yield (turned + turned.mT) / 2, float(roomy[direction.any(axis=(-2, -1))].all())


class Incomplete(dict):
    """The constraints of only some of the parameters. Any others are real."""


def violation(constraints: Mapping[str, Constraint], theta: Params) -> str | None:
    """The first thing wrong with θ, in words. With no constraints, every parameter is real."""
    named = {**stored(theta), **constraints} if isinstance(constraints, Incomplete) else constraints
    if constraints and theta.keys() != named.keys():
        return f"the parameters are named {list(theta)}, but the model declares {list(constraints)}"
    for name, value in stored(theta).items():
        c = constraints.get(name, Real())
        if isinstance(value, Diagonal):  # quick, for matrices that may be large
            v = value.variances
            if isinstance(c, PositiveDefinite) and v.min() > c.floor and np.isfinite(v).all():
                continue
            value = theta[name]
        problem = _first(name, value, ~np.isfinite(value), "be finite") or c.violation(name, value)
        if problem:
            return problem
    return None


def entry(name: str, index: Array) -> str:
    """The label of one entry of a parameter, such as ``means[0, 1]``."""
    return f"{name}{index.tolist()}" if len(index) else name


def _first(name: str, value: Array, bad: Array, rule: str) -> str | None:
    if not bad.any():
        return None
    index = np.argwhere(bad)[0]
    return f"{entry(name, index)} is {value[tuple(index)]:.10g}, and must {rule}"
