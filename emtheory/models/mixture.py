"""A finite mixture: z picks a component, and the component draws x."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from emtheory._base.params import Params, columns_of
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import matched, names, require
from emtheory._data.frames import chosen
from emtheory._numerics.coordinates import Coordinates
from emtheory._numerics.held import hold
from emtheory._numerics.logs import log, normalise
from emtheory.constraints import Constraint, Simplex
from emtheory.derivation.axes import Axes, expected_shape, within
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import E_STEP
from emtheory.derivation.shortcuts import defines, only_if, replaces
from emtheory.distributions import Categorical, Distribution
from emtheory.families import blanks
from emtheory.models.composed import Composed, flag
from emtheory.models.table import Table
from emtheory.statistics import Statistics


@checks_inputs
@dataclass(frozen=True, repr=False)
class Mixture(Composed):
    """z ~ Categorical(weights), and x | z = k comes from component k of a family.

    θ is ``weights`` (K,) and the family's parameters. ``x`` is (n, d), or (n,) for one column, and
    z is (n,). `fit` sorts the components in the family's order, unless there are labels.

    Parameters
    ----------
    K : int
        The number of components, up to 5,000. With 1, the family is fitted alone.
    family : Family
    missing : bool
        Whether NaN, a null or a mask means a value that is missing at random, to be integrated out.
    labelled : bool
        Whether the last column of x is the component, from 0 to K − 1, or NaN where it is unknown.
        For a row with a label, ℓ counts log p(x, z). Rows given to a fitted θ may lack the column.

    Examples
    --------
    >>> model = em.models.Mixture(2, em.families.Gaussian(), missing=True)
    >>> print(f"{em.fit(model, em.datasets.airquality()[:, [0, 3]], rng=0).n:.0f} rows")
    153 rows
    """

    _: KW_ONLY
    labelled: bool = False

    _noun = "component"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "labelled", flag("labelled", self.labelled))

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return {"weights": Simplex(), **self.family.constraints}

    @property
    def axes(self) -> Axes:
        stop = -1 if self.labelled else None
        of_family = {name: within(axes, 0, stop) for name, axes in self._family_axes().items()}
        return {"weights": ("component",), **of_family}

    def _log_joints(self, theta: Params, x: Array) -> Array:
        """log p(xᵢ, z = k), shape (K, n)."""
        values = blanks.log_densities(self.family, theta, self._rows(x))
        values = values + log(theta.weights)[:, None]
        if self.labelled:
            values[abs(np.arange(len(values))[:, None] % self.K - x[:, -1]) > 0] = -np.inf
        return values

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        values = self._log_joints(theta, x)
        return values[z, np.arange(values.shape[1])]

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        return logsumexp(self._log_joints(theta, x), axis=0)

    def posterior(self, theta: Params, x: Data) -> Categorical:
        return Categorical(self._log_joints(theta, x).T)

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        self._require_plain_statistics()
        r, rows = np.eye(self.K)[z], self._rows(x)
        return {"members": r, **self.family.statistics(None, *blanks.counted(self.family, rows, r))}

    def _latent_maximum(self, theta: Theta, s: Any) -> Mapping[str, Array]:
        return {"weights": s["members"] / s["members"].sum()}

    def latent_prior(self, theta: Params, x: Data) -> Categorical:
        return Categorical(np.tile(log(theta.weights), (len(x), 1)))

    def _draw(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        new = self._emit(theta, self._rows(x), z, rng)
        return np.column_stack([new, z + 0 * x[:, -1]]) if self.labelled else new.reshape(x.shape)

    def fill(self, theta: Params, x: Data, rng: Rng) -> Array:
        z = self.posterior(theta, x).sample(rng)
        new = self._filled(theta, self._rows(x), z, rng)
        return np.column_stack([new, z]) if self.labelled else new.reshape(x.shape)

    # Short cuts. With K values of z, an expectation is a sum weighted by responsibilities r.

    def _responsibilities(self, q: Distribution) -> Array:
        r = q.probs if isinstance(q, Categorical) else q.expect(lambda z: np.eye(self.K)[z])
        if r.shape[1:] != (self.K,):
            raise ValueError(f"q has shape {r.shape}, but the model has {self.K} components")
        return r

    def _summed(self, theta: Params | None, x: Array, r: Array) -> Statistics:
        s = self.family.summed_statistics(theta, *blanks.counted(self.family, self._rows(x), r))
        return Statistics({"members": r.sum(axis=0), **s})

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        r, values = self._responsibilities(q), self._log_joints(theta, x).T
        return (r * np.where(r > 0, values, 0)).sum(axis=1)

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        self._require_plain_statistics()
        return self._summed(None, x, self._responsibilities(q) * weights[:, None])

    @replaces("statistics", "expected_statistics")
    def statistics_given(
        self, theta: Params, x: Data, q: Distribution, weights: Array
    ) -> Mapping[str, Any]:
        return self._summed(theta, x, self._responsibilities(q) * weights[:, None])

    @replaces("log_joint", "statistics", "expected_statistics", "statistics_given", "constraints")
    @only_if(lambda self: defines(self.family, "expected_score"))
    def expected_score(self, theta: Params, s: Any) -> Theta:
        return self._score(theta, s, weights=s["members"])

    @replaces(*E_STEP)
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        plain = not (self.missing or self.labelled)
        if plain and defines(self.family, "mixture_e_step"):
            return self.family.mixture_e_step(theta, self._rows(x), weights)
        ell, sums, size = 0.0, None, max(256, 40_000 // max(self.K, x[0].size))
        for start in range(0, len(x), size):
            block, w = x[start : start + size], weights[start : start + size]
            r = self._log_joints(theta, block)
            top = r.max(axis=0)
            if not np.isfinite(top).all():
                return top.sum(), {}
            ell += w @ normalise(r, w, exact=True)
            s = self._summed(theta, block, r.T)
            sums = s if sums is None else sums + s
        return ell, sums or {}

    # Data, starts and messages.

    def _rows(self, x: Array) -> Array:
        return x[:, :-1] if self.labelled else x.reshape(len(x), -1)

    def prepare(self, x: Data) -> Array:
        table = self._table(x, self.labelled)
        if self.labelled:
            last = np.arange(table.shape[1]) == table.shape[1] - 1
            why = f"a label is a whole number from 0 to {self.K - 1}, or NaN"
            require(
                x, table, lambda t: [(last & (abs(t - t.round().clip(0, self.K - 1)) > 0), why)]
            )
        return table[:, 0] if self.family.columns == table.shape[1] == 1 else table

    def with_labels(self, theta: Theta, x: Data) -> Data:
        """x, with a column of unknown labels if θ shows that it has none."""
        fitted, own = columns_of(theta), names(x)
        if fitted and own:
            if fitted[-1] in own:
                return x
            x = matched(chosen(x, fitted[:-1]), fitted[:-1])
        else:
            shape = np.shape(x)
            d = shape[1] if len(shape) > 1 else 1
            if not self._suits(theta, d) or self._suits(theta, d - 1):
                return x
        return np.pad(self._table(x), [(0, 0), (0, 1)], constant_values=np.nan)

    def _suits(self, theta: Theta, d: int) -> bool:
        """Whether θ could be that of a family with d columns."""
        shapes = {name: np.shape(value) for name, value in theta.items()}
        axes = self._family_axes()
        return 0 < d == (self.family.columns or d) and all(
            expected_shape(axes[name], shapes[name], self.K, d) == shapes[name]
            for name in axes.keys() & shapes.keys()
        )

    def table(self, x: Data, weights: Array) -> Table:
        return Table(self._rows(x), weights, labels=x[:, -1] if self.labelled else None)

    def start_of_z(self, table: Table, z: Array, rng: Rng) -> Mapping[str, Array]:
        counts = table.counts(z, self.K) + table.weights.min()
        return {"weights": counts / counts.sum()}

    @replaces(*E_STEP, "e_step", "maximize", "m_step", "log_prior", "degenerate", "constraints")
    @only_if(lambda self: getattr(self.family, "separable", False))
    def batch_step(self, thetas: Params, x: Data, weights: Array) -> tuple[Array, Params]:
        """A batch is one long mixture, whose responsibilities are normalised K at a time."""
        r = self._log_joints(thetas, x).reshape(-1, self.K, len(x))
        ell = normalise(r, weights) @ weights
        s = self._summed(thetas, x, r.reshape(-1, len(x)).T)
        new = Params({"weights": s["members"] / weights.sum(), **self.family.maximize(thetas, s)})
        gone = [*self.family.collapsed(new, self._rows(x)), *np.flatnonzero(new.weights < 1e-16)]
        ell[np.array(gone, dtype=int) // self.K] = np.nan
        return ell, new

    def count_observations(self, x: Data) -> Array:
        if not self.missing:
            return super().count_observations(x)
        seen = self.family.support.seen(self._rows(x))
        return (seen | ~np.isnan(x[:, -1]) if self.labelled else seen).astype(float)

    def _chances(self, theta: Theta) -> Array:
        return np.asarray(theta["weights"])

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        rows = self._rows(x if isinstance(x, np.ndarray) else self.prepare(x))
        theta = theta if isinstance(theta, Params) else Params(theta)
        return self._collapsed(theta, rows, "it is responsible for no row")

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> list[str]:
        remarks = super().remark_on_fit(theta, x, weights, held)
        most = self.family.support.possible_rows(self._rows(x).shape[1]) - 1
        if self.labelled or most == np.inf:
            return remarks
        rules = {name: hold(c, held[name], name) for name, c in self.constraints.items()}
        free = Coordinates(rules, theta).size
        if free > most:
            remarks.append(
                f"The model is not identified: it has {free} free parameters, and such data can "
                f"determine only {most:.0f}, so other values of θ fit just as well."
            )
        return remarks

    def _occupancy(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> Array:
        if not np.isnan(held["weights"]).all():
            return super()._occupancy(theta, x, weights, held)
        # At a maximum the weights are the shares of the rows, so no pass over x is needed.
        return weights.sum() * theta.weights

    def relabelling(self, theta: Params) -> Callable[[Params], Theta]:
        return Params if self.labelled else super().relabelling(theta)
