"""Where the rows of a family may lie.

One declaration refuses values that the family cannot take, and says by which numbers a start should
put rows in groups. NaN is a gap, and is never refused here.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from emtheory._base.types import Array
from emtheory._data import arrays

__all__ = ["Bits", "Circle", "Counts", "Interval", "Response", "Support"]


@dataclass(frozen=True)
class Support:
    """Any real numbers. For another support, subclass it and write what differs.

    Examples
    --------
    >>> class Even(em.supports.Support):
    ...     def refusals(self, x):
    ...         yield x % 2 > 0, "every value must be even"
    >>> print(*next(Even().refusals(np.array([[2.0, 3.0]]))))
    [[False  True]] every value must be even
    """

    def refusals(self, x: Array) -> Iterable[tuple[Array, str]]:
        """Masks, shaped like x, of the values that lie outside it, each with the reason."""
        return []

    def features(self, x: Array) -> Array:
        """The numbers by which rows are put in rough groups, shape (n, any)."""
        return x

    def texts(self, column: int) -> Sequence[str]:
        """The texts that a column may hold. The i-th reaches the family as 2⁴⁰ + i."""
        return ()

    def seen(self, x: Array) -> Array:
        """A mask of the rows that hold an observation. `Mixture` and `HMM` pass by the others."""
        return np.asarray(~np.isnan(x).all(axis=1))

    def possible_rows(self, d: int) -> float:
        """How many different rows there can be, which limits what data can identify."""
        return np.inf


@dataclass(frozen=True)
class Interval(Support):
    """The numbers between ``low`` and ``high``. With ``closed=True``, those two as well.

    Examples
    --------
    >>> print(*next(em.supports.Interval(0, np.inf).refusals(np.array([[1.0, 0.0]]))))
    [[False  True]] every value must lie in (0, inf)
    """

    low: float
    high: float
    _: KW_ONLY
    closed: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError(f"low must be below high, not {self.low} and {self.high}")

    def refusals(self, x: Array) -> Iterator[tuple[Array, str]]:
        ends = f"{self.low:g}, {self.high:g}"
        if self.closed:
            yield (x < self.low) | (x > self.high), f"every value must lie in [{ends}]"
        else:
            yield (x <= self.low) | (x >= self.high), f"every value must lie in ({ends})"

    def features(self, x: Array) -> Array:
        """The logarithms of the distances to its ends, since rows crowd towards an open end."""
        if self.closed or (np.isinf(self.low) and np.isinf(self.high)):
            return x
        above = np.log(x - self.low) if np.isfinite(self.low) else 0
        below = np.log(self.high - x) if np.isfinite(self.high) else 0
        return np.subtract(above, below)


@dataclass(frozen=True)
class Circle(Support):
    """Angles, of which two are the same if they differ by ``period``.

    Examples
    --------
    >>> print(em.supports.Circle(24).features(np.array([[1.0], [25.0]])).round(2))
    [[0.97 0.26]
     [0.97 0.26]]
    """

    period: float = 2 * np.pi

    def __post_init__(self) -> None:
        if not 0 < self.period < np.inf:
            raise ValueError(f"period must be a positive number, not {self.period}")

    def features(self, x: Array) -> Array:
        angles = 2 * np.pi * x / self.period
        return np.hstack([np.cos(angles), np.sin(angles)])


@dataclass(frozen=True)
class Counts(Support):
    """0, 1, 2, …

    Examples
    --------
    >>> em.families.Poisson.support
    Counts()
    """

    def refusals(self, x: Array) -> Iterable[tuple[Array, str]]:
        return arrays.counts(x)

    def features(self, x: Array) -> Array:
        """The root of a Poisson count has much the same spread at every rate."""
        return np.sqrt(x)


@dataclass(frozen=True)
class Bits(Support):
    """0 and 1.

    Examples
    --------
    >>> em.supports.Bits().possible_rows(3)
    8.0
    """

    def refusals(self, x: Array) -> Iterable[tuple[Array, str]]:
        return arrays.bits(x)

    def possible_rows(self, d: int) -> float:
        return 2.0 ** min(d, 1000)


@dataclass(frozen=True)
class Response(Support):
    """A real response in the first column. The others are covariates, which are not modelled.

    Examples
    --------
    >>> print(em.supports.Response().seen(np.array([[1, 5], [np.nan, 5]])))
    [ True False]
    """

    def seen(self, x: Array) -> Array:
        return ~np.isnan(x[:, 0])
