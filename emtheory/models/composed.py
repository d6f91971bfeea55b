"""What a mixture and a chain share: all that concerns x given z is left to a family."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from emtheory._base.errors import MissingMethod
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Latent, Rng, Theta
from emtheory._data.arrays import (
    FIRST_TEXT,
    as_matrix,
    column,
    names,
    refuse_categories,
    require,
    whole,
)
from emtheory._data.sequences import join
from emtheory._numerics.held import hold, impose
from emtheory.constraints import Constraint
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.measures import measures
from emtheory.derivation.model import ExponentialFamily
from emtheory.derivation.shortcuts import defines, only_if, replaces
from emtheory.derivation.symmetry import reordered, sorting_by
from emtheory.families import Family, blanks
from emtheory.families.counts import share
from emtheory.models.groupings import Groupings
from emtheory.models.table import Table
from emtheory.protocols import Empty, Spike

#: The largest K, by the model's units. A chain's K² transitions make its limit the lower.
MOST_COMPONENTS = {"rows": 5_000, "sequences": 1_000}


def _family_has(method: str) -> Callable[["Composed"], bool]:
    return lambda model: defines(model.family, method)


@checks_inputs
@dataclass(frozen=True, repr=False)
class Composed(ExponentialFamily):
    """Its methods take `rows`: the family's columns of all the units, shape (n, d)."""

    K: int
    family: Any
    _: KW_ONLY
    missing: bool = False

    _noun: ClassVar[str]  # what a message calls a value of z

    def __post_init__(self) -> None:
        family = self.family
        if not isinstance(family, Family):
            raise TypeError(
                f"family must be an instance such as families.Poisson(), not {family!r}"
            )
        if not family.constraints:
            raise TypeError(f"{family!r} must name its parameters in `constraints`")
        taken = family.constraints.keys() & {"weights", "initial", "transition"}
        if taken:
            raise ValueError(f"{family!r} has a parameter named {min(taken)!r}, which belongs to z")
        object.__setattr__(self, "K", whole("K", self.K))
        most = MOST_COMPONENTS[self.units]
        if most < self.K:
            raise ValueError(f"K is the number of {self._noun}s, at most {most:,}, not {self.K:,}")
        object.__setattr__(self, "missing", flag("missing", self.missing))

    def _family_axes(self) -> Axes:
        declared = self.family.axes
        return {name: declared.get(name, ("component", ...)) for name in self.family.constraints}

    @property
    def partial_m_step(self) -> bool:  # type: ignore[override]
        """With latents besides z, the M-step is itself one step of EM, which only raises Q."""
        return self.family.has_latents or (self.missing and self.family.gaps == "latent")

    @only_if(_family_has("sample"))
    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Data, Latent]:
        z = self.latent_prior(theta, x).sample(rng)
        return self._draw(theta, x, z, rng), z

    def _draw(self, theta: Params, x: Data, z: Latent, rng: Rng) -> Data:
        """New data like x, given z."""
        raise NotImplementedError

    @only_if(_family_has("log_prior"))
    def log_prior(self, theta: Theta) -> float:
        return self.family.log_prior(Params(theta))

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> list[str]:
        family = self.family
        remarks = [family.remark_on(theta)] if defines(family, "remark_on") else []
        # EM only nears a boundary, so a trace of a row counts as none.
        empty = self._chances(theta) * (weights @ self.count_observations(x)) < 1e-4
        remarks += [
            self._about_empty(k, theta, x, weights, held) for k in np.flatnonzero(empty).tolist()
        ]
        d = self._rows(x[:1]).shape[1]
        least = family.least_rows(d) if defines(family, "least_rows") else 0
        if self.K > 1 and least:
            rows = np.where(empty, np.inf, self._occupancy(theta, x, weights, held))
            if rows.min() < least - 0.5:
                remarks.append(
                    Spike(f"{self._noun} {rows.argmin()} rests on only {rows.min():.1f} rows")
                )
        return remarks

    def _about_empty(
        self, k: int, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> str:
        """Whether having no rows is a maximum on a boundary, or may be an accident."""
        of_z = self.constraints.keys() - self.family.constraints.keys()
        rules = {name: hold(c, held[name], name) for name, c in self.constraints.items()}
        towards = np.arange(self.K) == k
        nudged = {name: (1 - 1e-6) * theta[name] + 1e-6 * towards for name in of_z}
        nudged_theta = impose(rules, theta.replace(**nudged))
        if self._chances(nudged_theta)[k] == 0:
            return ""  # `fix` holds it empty
        said = f"{self._noun.capitalize()} {k} has no rows"
        gains = self.log_likelihood(nudged_theta, x) - self.log_likelihood(theta, x)
        if weights @ gains > 1e-9 * weights.sum():
            return Empty(f"{said}, though ℓ would rise if it had some. Try another start.")
        if any(rules[name].free(theta[name].shape)[k].any() for name in self.family.constraints):
            return Empty(
                f"{said}, so its parameters are not identified. That may be a maximum on a "
                "boundary, or the fault of the start."
            )
        return f"{said}: the maximum is on a boundary."

    def _chances(self, theta: Theta) -> Array:
        """For each value of z, a probability that is 0 if z never takes it."""
        raise NotImplementedError

    def _occupancy(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> Array:
        """The expected number of rows in each component."""
        return self.table(x, weights).weights @ self.responsibilities(theta, x)

    def relabelling(self, theta: Params) -> Callable[[Params], Theta]:
        return sorting_by(self, blanks.sort_keys(self.family, theta))

    def matched_to(self, theta: Params, reference: Params, x: Data) -> Theta:
        return reordered(self, theta, reference, x)

    def _rows(self, x: Data) -> Array:
        raise NotImplementedError

    def _covariates(self, d: int) -> list[int]:
        """The columns that the family has slopes on."""
        slopes = [axes for name, axes in self.family.axes.items() if "slopes" in name]
        return [j for axes in slopes if isinstance(axes[-1], slice) for j in range(d)[axes[-1]]]

    def column_order(self, given: tuple) -> tuple:
        """A frame's names, with any that the family asks for moved to where it takes them."""
        asked = getattr(self.family, "column_names", None) or ()
        absent = [name for name in asked if name is not None and name not in given]
        if absent:
            raise ValueError(f"x lacks the columns {absent}, for which there are levels")
        order = [name for name in given if name not in asked]
        for j, name in enumerate(asked):
            if name is not None:
                order.insert(j, name)
        return tuple(order)

    def _table(self, x: Data, labels: int = 0) -> Array:
        """x as the family takes it, shape (n, d + labels)."""
        given = names(x)
        if given and given != self.column_order(given):  # a fitted θ would have put them in order
            raise ValueError(f"pass the columns of x in the order {list(self.column_order(given))}")
        refuse_categories(x, self._covariates(len(given or ()) - labels))
        table = as_matrix(x, missing=True, texts=self.family.support.texts)
        d, wanted = table.shape[1] - labels, self.family.columns
        if d != (wanted or max(d, 1)):
            needs = {None: "at least 1 column", 1: "1 column"}.get(wanted, f"{wanted} columns")
            if labels:
                needs += ", then one of labels"
            raise ValueError(f"x has shape {table.shape}, but {self!r} needs {needs}")

        def rules(table: Array) -> Iterator[tuple[Array, str]]:
            rows = table[:, :d]
            if not self.missing:
                yield np.isnan(rows), "to integrate gaps out, pass missing=True"
            yield from blanks.refusals(self.family, rows)

        return require(x, table, rules)

    def start(self, x: Data, rng: Rng) -> Params:
        """From rough groups of the rows."""
        return Groupings(self, x, np.ones(len(x)), self.constraints, rng).any_start()

    @replaces("start")
    def groupings(
        self, x: Data, weights: Array, constraints: Mapping[str, Constraint], rng: Rng
    ) -> Groupings:
        """Where the search gets its starts, and the neighbours of a fit."""
        return Groupings(self, x, weights, constraints, rng)

    def table(self, x: Data, weights: Array) -> Table:
        raise NotImplementedError

    def start_of_z(self, table: Table, z: Array, rng: Rng) -> Mapping[str, Array]:
        """The parameters that say how z is drawn, from a grouping."""
        raise NotImplementedError

    def responsibilities(self, theta: Params, x: Data) -> Array:
        """Of each component for each row, shape (n, K)."""
        probs = self.posterior(theta, x).probs  # type: ignore[attr-defined]
        return probs if self.units == "rows" else join(probs)[0]

    def measures(self, columns: Sequence) -> Sequence[str]:
        if getattr(self, "labelled", False):
            return [*measures(self.family, columns[:-1]), "mass"]
        return measures(self.family, columns)

    def _require_plain_statistics(self) -> None:
        if self.partial_m_step:
            raise MissingMethod(f"the statistics of {self!r} depend on θ; use `statistics_given`")

    def _emit(self, theta: Params, rows: Array, z: Array, rng: Rng) -> Array:
        """New rows with the gaps of these, and with text where the family has it."""
        new = np.reshape(self.family.sample(theta, rows, z, rng), rows.shape)
        return self._with_texts(np.where(np.isnan(rows), np.nan, new))

    def _filled(self, theta: Params, rows: Array, z: Array, rng: Rng) -> Array:
        return self._with_texts(blanks.fill(self.family, theta, rows, z, rng))

    def _with_texts(self, new: Array) -> Array:
        texts = {j: levels for j in range(new.shape[1]) if (levels := self.family.support.texts(j))}
        shown = new.astype(object) if texts else new
        for j, levels in texts.items():
            positions = np.nan_to_num(new[:, j] - FIRST_TEXT, nan=-1).astype(int)
            shown[:, j] = np.array([*levels, None])[positions]
        return shown

    def refuse_unfittable(self, x: Data, columns: Sequence | None) -> None:
        rows = self._rows(x)
        if self.missing:
            absent = np.isnan(rows).all(axis=0)
            if absent.any():
                name = column(columns, int(absent.argmax()))
                raise ValueError(f"{name} of x is missing in every row; leave it out")
            rows = rows[self.family.support.seen(rows)]
        if defines(self.family, "refuse_unfittable"):
            self.family.refuse_unfittable(rows, self.K, columns or range(rows.shape[1]))

    def _collapsed(self, theta: Params, rows: Array, if_empty: str) -> str | None:
        """Emptiness comes last, since `fix` may excuse it, and must not excuse a collapse."""
        chances = self._chances(theta)
        for k, how in self.family.collapsed(theta, rows).items():
            if not chances[k] < 1e-16:
                return f"{self._noun} {k} {how}"
        if not chances.min() < 1e-16:
            return None
        empty = np.flatnonzero(chances < 1e-16).tolist()
        return Empty(f"{self._noun} {empty[0]} is empty: {if_empty}").about(empty)

    def _latent_maximum(self, theta: Theta, s: Any) -> Mapping[str, Array]:
        """The M-step of the parameters that say how z is drawn."""
        raise NotImplementedError

    def maximize(self, theta: Theta, s: Any) -> Params:
        theta = theta if isinstance(theta, Params) else Params(theta)
        return Params({**self._latent_maximum(theta, s), **self.family.maximize(theta, s)})

    @replaces("maximize")
    @only_if(_family_has("maximize_free"))
    def maximize_free(self, theta: Params, s: Any, held: Mapping[str, Array]) -> Theta:
        return {**self._latent_maximum(theta, s), **self.family.maximize_free(theta, s, held)}

    def _score(self, theta: Params, s: Any, **counts: Array) -> Theta:
        """`counts` says how often each probability of z was expected to be used."""
        own = {name: share(n, theta[name], 0) for name, n in counts.items()}
        return {**own, **self.family.expected_score(theta, s)}


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
