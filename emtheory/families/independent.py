"""Columns of mixed kinds, each with a family of its own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Theta
from emtheory._data.arrays import whole
from emtheory.constraints import Constraint
from emtheory.derivation.axes import Axes, OfColumn, within
from emtheory.derivation.measures import measures
from emtheory.derivation.shortcuts import defines, only_if, replaces
from emtheory.families import blanks
from emtheory.families.base import Family
from emtheory.statistics import Statistics
from emtheory.supports import Support


class Part(NamedTuple):
    """One family of an `Independent`, and how the whole names what belongs to it."""

    family: Any
    at: slice  # its columns
    names: dict[str, str]  # of its parameters, and what the whole calls them
    prefix: str  # of its statistics

    @property
    def width(self) -> int:
        return self.at.stop - self.at.start

    def own(self, theta: Any) -> Any:
        return theta and Params({name: theta[outer] for name, outer in self.names.items()})

    def shown(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {outer: named[name] for name, outer in self.names.items() if name in named}

    def axes(self) -> Axes:
        """A parameter that has no axis of columns is still labelled with its one column."""
        found = {}
        for name in self.names:
            axes = self.family.axes.get(name, ("component", ...))
            if self.width == 1 and axes[1:] in ((), (...,)):
                axes += (OfColumn(0),)
            found[name] = within(axes, self.at.start, self.at.stop)
        return found

    def sums(self, s: Statistics) -> Statistics:
        return Statistics(
            {k.removeprefix(self.prefix): s[k] for k in s if k.startswith(self.prefix)}
        )


@dataclass(frozen=True)
class SideBySide(Support):
    """The supports of the parts, each on its own columns."""

    parts: tuple[Part, ...]

    def features(self, x: Array) -> Array:
        return np.hstack([p.family.support.features(x[:, p.at]) for p in self.parts])

    def refusals(self, x: Array) -> Iterator[tuple[Array, str]]:
        for p in self.parts:
            for bad, why in blanks.refusals(p.family, x[:, p.at]):
                yield np.pad(bad, [(0, 0), (p.at.start, x.shape[1] - p.at.stop)]), why

    def texts(self, column: int) -> Sequence[str]:
        for p in self.parts:
            if column < p.at.stop:
                return p.family.support.texts(column - p.at.start)
        return ()

    def seen(self, x: Array) -> Array:
        return np.any([p.family.support.seen(x[:, p.at]) for p in self.parts], axis=0)

    def possible_rows(self, d: int) -> float:
        return math.prod(p.family.support.possible_rows(p.width) for p in self.parts)


def _every_part_has(method: str) -> Callable[["Independent"], bool]:
    return lambda whole: all(defines(p.family, method) for p in whole.layout)


@dataclass(frozen=True, repr=False, init=False)
class Independent(Family):
    """Given z, groups of columns are independent, and each follows a family of its own.

    θ holds the parameters of all the parts. A name that several parts use gets the part's position
    after it, as in ``rates_0`` and ``rates_2``. Components are sorted as by the first part.

    Parameters
    ----------
    *parts : Family, or (Family, int)
        The families in the order of their columns, each with its number of columns unless 1.

    Examples
    --------
    >>> from emtheory.families import Categorical, Gaussian, Independent
    >>> family = Independent((Gaussian(), 2), Categorical(["day", "night"]))
    >>> x = [[1, 2, "day"], [2, 1, "day"], [4, 4, "night"], [5, 3, "day"]]
    >>> print(*em.fit(em.models.Mixture(1, family), x).theta)
    weights means covariances probs
    """

    parts: tuple[Family | tuple[Family, int], ...]
    layout: tuple[Part, ...] = field(init=False, compare=False)

    def __init__(self, *parts: Family | tuple[Family, int], **named: Any) -> None:
        # `dataclasses.replace` passes the parts by name.
        object.__setattr__(self, "parts", tuple(named.pop("parts", parts)))
        pairs = self._pairs()
        if named or not pairs or not all(len(p) == 2 and isinstance(p[0], Family) for p in pairs):
            raise TypeError("Independent takes families, as in (Gaussian(), 2), Poisson()")
        for family, d in pairs:
            if family.columns not in (None, whole("a number of columns", d)):
                raise ValueError(f"{family!r} takes {family.columns} of the columns, not {d}")
        object.__setattr__(self, "layout", self._laid_out())

    def _pairs(self) -> list[tuple[Family, int]]:
        """Each family with its number of columns."""
        return [
            p if isinstance(p, tuple) else (p, getattr(p, "columns", 1) or 1) for p in self.parts
        ]

    def _laid_out(self) -> tuple[Part, ...]:
        uses = Counter(name for family, _ in self._pairs() for name in family.constraints)
        layout, start = [], 0
        for i, (family, d) in enumerate(self._pairs()):
            names = {name: f"{name}_{i}" if uses[name] > 1 else name for name in family.constraints}
            layout.append(Part(family, slice(start, start + d), names, prefix=f"{i}: "))
            start += d
        return tuple(layout)

    @property
    def columns(self) -> int:  # type: ignore[override]
        return self.layout[-1].at.stop

    @property
    def column_names(self) -> tuple:
        """With ``None`` for each column that goes by position."""
        each = (getattr(p.family, "column_names", None) or (None,) * p.width for p in self.layout)
        return sum(each, ())

    @property
    def gaps(self) -> str:  # type: ignore[override]
        latent = any(p.family.gaps == "latent" and p.width > 1 for p in self.layout)
        return "latent" if latent else "skipped"

    @property
    def has_latents(self) -> bool:  # type: ignore[override]
        return any(p.family.has_latents for p in self.layout)

    @property
    def separable(self) -> bool:
        return all(getattr(p.family, "separable", False) for p in self.layout)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return SideBySide(self.layout)

    @property
    def axes(self) -> Axes:
        return self._joined(p.axes() for p in self.layout)

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return self._joined(p.family.constraints for p in self.layout)

    def measures(self, columns: Sequence) -> Sequence[str]:
        return [kind for p in self.layout for kind in measures(p.family, columns[p.at])]

    def _joined(self, each: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        return {k: v for p, named in zip(self.layout, each) for k, v in p.shown(named).items()}

    def log_density(self, theta: Params, x: Array) -> Array:
        return np.sum(
            [blanks.log_densities(p.family, p.own(theta), x[:, p.at]) for p in self.layout], 0
        ).T

    def _statistics(self, method: str, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        each = (
            getattr(p.family, method)(p.own(theta), *blanks.counted(p.family, x[:, p.at], r))
            for p in self.layout
        )
        return {p.prefix + name: s[name] for p, s in zip(self.layout, each) for name in s}

    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return self._statistics("statistics", theta, x, r)

    @replaces("statistics")
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        return self._statistics("summed_statistics", theta, x, r)

    def maximize(self, theta: Any, s: Statistics) -> Theta:
        return self._joined(p.family.maximize(p.own(theta), p.sums(s)) for p in self.layout)

    @replaces("maximize")
    @only_if(_every_part_has("maximize_free"))
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self._joined(
            p.family.maximize_free(p.own(theta), p.sums(s), p.own(held)) for p in self.layout
        )

    @replaces("log_density", "statistics")
    @only_if(_every_part_has("expected_score"))
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        return self._joined(p.family.expected_score(p.own(theta), p.sums(s)) for p in self.layout)

    @replaces("log_density")
    @only_if(_every_part_has("moments"))
    def moments(self, theta: Params) -> tuple[Array, Array]:
        means, variances = zip(*(p.family.moments(p.own(theta)) for p in self.layout))
        return np.hstack(means), np.hstack(variances)

    @replaces("log_density")
    def fill(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        return np.hstack(
            [blanks.fill(p.family, p.own(theta), x[:, p.at], z, rng) for p in self.layout]
        )

    @only_if(_every_part_has("sample"))
    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        return np.column_stack(
            [p.family.sample(p.own(theta), x[:, p.at], z, rng) for p in self.layout]
        )

    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        return self._joined(blanks.start(p.family, x[:, p.at], r, rng) for p in self.layout)

    def sort_keys(self, theta: Params) -> Array:
        return np.hstack([blanks.sort_keys(p.family, p.own(theta)) for p in self.layout])

    def collapsed(self, theta: Params, x: Array) -> Mapping[int, str]:
        return {
            k: f"{how}, in part {i} of the family"
            for i, p in enumerate(self.layout)
            for k, how in p.family.collapsed(p.own(theta), x[:, p.at]).items()
        }

    def _having(self, method: str) -> list[Part]:
        return [p for p in self.layout if defines(p.family, method)]

    def least_rows(self, d: int) -> int:
        return max((p.family.least_rows(p.width) for p in self._having("least_rows")), default=0)

    @only_if(lambda self: any(defines(p.family, "log_prior") for p in self.layout))
    def log_prior(self, theta: Params) -> float:
        return sum(p.family.log_prior(p.own(theta)) for p in self.layout)

    def refuse_unfittable(self, x: Array, K: int, columns: Sequence) -> None:
        for p in self._having("refuse_unfittable"):
            rows = x[:, p.at]
            p.family.refuse_unfittable(rows[p.family.support.seen(rows)], K, columns[p.at])

    def remark_on(self, theta: Params) -> str:
        remarks = [p.family.remark_on(p.own(theta)) for p in self._having("remark_on")]
        return " ".join(filter(None, remarks))
