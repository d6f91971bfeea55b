"""What a family states: a weighted maximum-likelihood problem, K times over."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from emtheory._base.calls import as_call
from emtheory._base.errors import MissingMethod
from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Theta
from emtheory.constraints import Constraint
from emtheory.derivation.axes import Axes
from emtheory.derivation.shortcuts import default
from emtheory.statistics import Statistics, total
from emtheory.supports import Support


class Family:
    """p(x | z = k), for each of K components. It knows nothing of how z is drawn.

    Write `log_density`, `statistics` and `maximize`, and `Mixture` and `HMM` do the rest. Every
    parameter has a first axis of length K. ``x`` is always a float array of shape (n, d), and
    ``r``, of shape (n, K), says how much each row counts towards each component. It may also have
    any of the methods in `emtheory.protocols` that are for a family.

    Examples
    --------
    >>> class Exponential(em.families.Family):
    ...     constraints = {"rates": em.constraints.Positive()}
    ...
    ...     def log_density(self, theta, x):
    ...         return np.log(theta.rates) - x * theta.rates
    ...
    ...     def statistics(self, theta, x, r):
    ...         return {"count": r, "time": r * x}
    ...
    ...     def maximize(self, theta, s):
    ...         return {"rates": s["count"] / s["time"]}
    >>> result = em.fit(em.models.Mixture(1, Exponential()), [1, 2, 9])
    >>> print(result.theta.rates)
    [0.25]
    """

    #: The number of columns in a row, if the family takes no other.
    columns: int | None = None
    #: What it does with NaN in part of a row. With ``"refused"`` it never sees NaN, though a row
    #: may be missing whole. With ``"skipped"`` its methods leave such entries out. With
    #: ``"latent"`` its statistics average over them at θ.
    gaps = "refused"
    #: Whether `statistics` averages over latents of its own, such as a t's scale, at θ.
    has_latents = False
    #: Where a row may lie, as one of `emtheory.supports`. By default it is any real numbers.
    support: Support = Support()

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        """Where each parameter may lie. Set it as a class attribute, and name every parameter."""
        return MappingProxyType({})

    @property
    def axes(self) -> Axes:
        """As for `Model`. Each parameter's first axis is ``"component"``."""
        return {name: ("component", ...) for name in self.constraints}

    @default
    def log_density(self, theta: Params, x: Array) -> Array:
        """log p(xᵢ | z = k), shape (n, K)."""
        raise self._missing("log_density")

    @default
    def statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        """Each row's statistics, weighted by r: `Moments`, or arrays whose first axis is n.

        ``theta`` may be ``None``, unless there are latents or gaps to average over.
        """
        raise self._missing("statistics")

    @default
    def maximize(self, theta: Any, s: Statistics) -> Theta:
        """The parameters, from the statistics summed over rows. At the start ``theta`` is None."""
        raise self._missing("maximize")

    @default
    def sample(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        """A row from each component z, shape (n, d), with the covariates of ``x`` if it has any."""
        raise self._missing("sample")

    @default
    def start(self, x: Array, r: Array, rng: Rng) -> Theta:
        """Starting parameters, from rough groups r of 0 and 1. A row may be in no group.

        By default it is one M-step.
        """
        # A trace of every row in every group, so that no group is empty or has a spread of 0.
        sizes = r.sum(axis=0)
        trace = np.where(sizes > 2 * x.shape[1] + 2, 1e-6, 0.1) / len(x)
        return self.maximize(None, Statistics(self.summed_statistics(None, x, r + trace)))

    @default
    def collapsed(self, theta: Params, x: Array) -> Mapping[int, str]:
        """The components that have collapsed, and how, as in ``{2: "has lost its variance"}``."""
        return {}

    @default
    def log_prior(self, theta: Params) -> float:
        """As for `Model`; `maximize` must include it."""
        return 0.0

    @default
    def summed_statistics(self, theta: Any, x: Array, r: Array) -> Mapping[str, Any]:
        """`statistics`, summed over rows. A quicker form `replaces` it."""
        size = max(256, 200_000 // (r.shape[1] * x.shape[1] ** 2))
        blocks = ((x[i : i + size], r[i : i + size]) for i in range(0, len(x), size))
        sums = (total(self.statistics(theta, a, b), np.ones(len(a))) for a, b in blocks)
        return sum(sums, start=next(sums))

    def _missing(self, method: str) -> MissingMethod:
        return MissingMethod(f"the family {type(self).__name__} does not define `{method}`")

    def __repr__(self) -> str:
        return as_call(self)
