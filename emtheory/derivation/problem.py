"""A model bound to its data: the two steps, as the algorithms see them."""

import copy
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from emtheory._base.errors import Degenerate, InformationWarning, Unavailable
from emtheory._base.params import Params, stored, vouch_for
from emtheory._base.types import Array, Data, Shape, Theta
from emtheory._data.arrays import as_weights, names, per_unit, refuse, take
from emtheory._numerics.coordinates import ascend
from emtheory._numerics.held import held_values, impose
from emtheory._numerics.vectors import Vectors
from emtheory.constraints import violation
from emtheory.derivation.model import (
    ExponentialFamily,
    Model,
    checked_posterior,
    has_statistics,
    require_model,
    summed_statistics,
)
from emtheory.derivation.shortcuts import defines
from emtheory.derivation.units import Units
from emtheory.distributions import Distribution
from emtheory.protocols import Spike
from emtheory.statistics import Statistics, scale

MOST_REPEATS = 10_000_000
_MANY_REPEATS = 20_000  # fewer rows than this are quick anyway
_CHECKED_STEPS = 3  # checking the constraints after every M-step would double a small one's time


class Problem:
    """A model bound to its data. It is what an `Algorithm` is given to work on.

    Attributes
    ----------
    model : Model
    x
        The data, as ``model.prepare`` returns them.
    weights : (n,)

    Examples
    --------
    >>> problem = em.algorithms.Problem.of(em.models.NoisyCoin(), [1, 1, 0])
    >>> theta = em.Params(heads=0.5)
    >>> ell, q = problem.e_step(theta)
    >>> print(f"{ell:.3f} {problem.m_step(theta, q).heads:.3f}")
    -2.079 0.583
    """

    _whole_step: Any = None

    def __init__(self, units: Units) -> None:
        self.units = units
        self.model: Any = units.model
        self.x = units.x
        self.weights = units.weights
        self.has_prior = defines(self.model, "log_prior")
        self.has_statistics = has_statistics(self.model)
        # Shared with an accelerated twin.
        self._m_steps = count()
        self._latest: deque[Params] = deque(maxlen=1)

    @classmethod
    def of(cls, model: Model, x: Data, sample_weight: Any = None) -> "Problem":
        """Bind a model to data, as `fit` does, to try an algorithm's steps by hand."""
        require_model(model)
        return cls(in_memory(model, x, sample_weight))

    def __len__(self) -> int:
        return len(self.units)

    @property
    def n(self) -> float:
        return self.units.n

    def part(self, rows: Array) -> "Problem | None":
        units = self.units.part(rows)
        return None if units is None else Problem(units)

    def accelerated(self) -> "Problem":
        """The same, with the model's ``accelerated_step`` for its M-step if it has one."""
        return self if self._whole_step else self._stepping_by("accelerated_step")

    def rough(self) -> "Problem":
        """The same for the search, with a cheap step in place of a numerical one under `fix`."""
        return self._stepping_by("rough_step")

    def _stepping_by(self, method: str) -> "Problem":
        if not (self.units.in_memory and defines(self.model, method)):
            return self
        twin = copy.copy(self)
        twin._whole_step = getattr(self.model, method)
        return twin

    def refuse_unfittable(self) -> None:
        if defines(self.model, "refuse_unfittable"):
            self.model.refuse_unfittable(self.x, self.units.columns)

    def remarks(self, theta: Params) -> list[str]:
        """What the model says of a fit."""
        if not defines(self.model, "remark_on_fit"):
            return []
        # Out of memory, x is only the first rows, which then stand for all.
        weights = self.weights if self.units.in_memory else self.weights * self.n / len(self.x)
        held = held_values(self.model.constraints, theta)
        said = self.model.remark_on_fit(theta, self.x, weights, held)
        remarks = [said] if isinstance(said, str) else said
        counts_rows = self.units.are_frequencies and (
            self.units.in_memory or self.model.units == "rows"
        )
        return [r for r in remarks if r and (counts_rows or not isinstance(r, Spike))]

    def spike(self, theta: Params) -> str | None:
        return next((r for r in self.remarks(theta) if isinstance(r, Spike)), None)

    def between(self, first: Params, second: Params, share: float) -> Params:
        """first + share · (second − first). Past either end, it may break a constraint."""
        vectors = Vectors(self.model.constraints, first)
        return vectors.theta(vectors.of(first) + share * (vectors.of(second) - vectors.of(first)))

    def sum(self, values: Array) -> float:
        return float(scale(values, self.weights).sum())

    def log_likelihoods(self, theta: Params) -> Array:
        return per_unit("log_likelihood", self.model.log_likelihood(theta, self.x), len(self.x))

    def log_likelihood(self, theta: Params) -> float | None:
        if not self.units.in_memory:
            return None if self.objective == "ELBO" else self.sweep(theta)[0]
        try:
            return self.sum(self.log_likelihoods(theta))
        except Unavailable:
            return None

    def log_prior(self, theta: Params) -> float:
        return float(np.sum(self.model.log_prior(theta))) if self.has_prior else 0.0

    def Q(self, theta: Params, q: Distribution) -> float:
        """What the M-step maximises, the prior included."""
        return self.sum(self.model.expected_log_joint(theta, self.x, q)) + self.log_prior(theta)

    def elbo(self, theta: Params, q: Distribution) -> float:
        return self.Q(theta, q) + self.sum(q.entropy())

    @cached_property
    def objective(self) -> str:
        """What `e_step` reports. With no ℓ it is the ELBO, which the posterior makes equal to ℓ."""
        if not defines(self.model, "log_likelihood"):
            return "ELBO"
        return "log posterior" if self.has_prior else "log-likelihood"

    def value(self, theta: Params) -> float:
        """The objective at θ: ℓ, plus the log prior if there is one."""
        if self.objective == "ELBO":
            return finite(self.elbo(theta, self.posterior(theta)))
        return finite(self.sum(self.log_likelihoods(theta)) + self.log_prior(theta))

    def posterior(self, theta: Params) -> Distribution:
        """p(z | x) for each unit."""
        return checked_posterior(self.model, theta, self.x)

    def has_posterior(self, theta: Params) -> bool:
        try:
            self.posterior(theta)
        except Unavailable:
            return False
        return True

    def e_step(self, theta: Params) -> tuple[float, Distribution | Statistics]:
        """The objective at θ, and what the M-step needs: the posterior, or just its statistics."""
        if not self.has_statistics:
            return self.value(theta), self.posterior(theta)
        value, s = self.sweep(theta)
        return finite(value + self.log_prior(theta)), s

    def sweep(self, theta: Params) -> tuple[float, Statistics]:
        """The objective without the prior, and the expected statistics: both add over units."""
        e_step = partial(_by_elbo, self.model) if self.objective == "ELBO" else self.model.e_step
        return self.units.sum(partial(e_step, theta))

    def statistics(self, theta: Params, q: Distribution) -> Statistics:
        return Statistics(summed_statistics(self.model, theta, self.x, q, self.weights))

    def maximize(self, theta: Params, s: Statistics) -> Params:
        return self.sound(theta, self.model.maximize(theta, s))

    def m_step(self, theta: Params, q: Distribution | Statistics) -> Params:
        """The next θ, from what `e_step` gave, or from any distribution q."""
        if self._whole_step:
            constraints = self.model.constraints
            held = held_values(constraints, theta)
            new = self._whole_step(theta, self.x, self.weights, held)
            return self.sound(theta, impose(constraints, new))
        if isinstance(q, Statistics):
            return self.maximize(theta, q)
        if self.has_statistics:
            return self.maximize(theta, self.statistics(theta, q))
        if defines(self.model, "m_step"):
            return self.sound(theta, self.model.m_step(theta, self.x, q))
        return self.raise_Q(theta, q)

    def raise_Q(self, theta: Params, q: Distribution, max_steps: int = 200) -> Params:
        new = ascend(lambda t: self.Q(t, q), self.model.constraints, theta, max_steps)
        return self.sound(theta, new)

    def sound(self, old: Params, new: Theta) -> Params:
        """The result of an M-step, unless it is malformed or has collapsed.

        After the first few, the constraints are left to `Run`, which can take steps back.
        """
        if new is None:
            raise TypeError("the M-step returned None; it must return the new parameters")
        theta = new if isinstance(new, Params) else Params(new)
        checking = next(self._m_steps) < _CHECKED_STEPS
        if checking and _shapes(old) != _shapes(theta):
            raise ValueError(
                f"the M-step was given parameters {_shapes(old)} but returned {_shapes(theta)}"
            )
        self._latest.append(theta)
        collapse = self.model.degenerate(theta, self.x)
        if collapse:
            raise Degenerate(collapse, theta)
        if checking and self.fault(theta):
            raise Degenerate(self.fault(theta))
        vouch_for(theta, self.model)
        return theta

    def fault(self, theta: Params) -> str | None:
        """The constraint that a new θ breaks, in words, or ``None``."""
        broken = violation(self.model.constraints, theta)
        return f"after the M-step, {broken}" if broken else None

    def latest_fault(self) -> str | None:
        """The same for the last M-step, which may be the cause of whatever failed after it."""
        return self.fault(self._latest[0]) if self._latest else None


def in_memory(model: Model, x: Data, sample_weight: Any) -> Units:
    if sample_weight is None or has_statistics(model) or not defines(model, "m_step"):
        return Units(model, x, sample_weight)
    # A hand-written M-step knows nothing of weights, so it is shown repeated rows.
    units = Units(model, x)
    units.weights = as_weights(sample_weight, len(units))
    why = "a model with its own m_step sees repeated rows"
    remedy = (
        ". To take any weights at no cost, make it an ExponentialFamily, with `statistics` and "
        "`maximize` in place of `m_step`"
    )
    try:
        repeated = repeated_rows(units, why)
    except ValueError as error:
        raise ValueError(f"{error}{remedy}") from None
    if len(repeated) > max(10 * len(units), _MANY_REPEATS):
        slow = f"{why}, here {len(repeated):,} for {len(units):,}, which is slow{remedy}."
        warnings.warn(slow, InformationWarning, stacklevel=2)
    return repeated


@contextmanager
def advice_on_frames(problem: Problem) -> Iterator[None]:
    """Equations that were written for an array fail on a frame, in the frame library's words."""
    try:
        yield
    except Exception as error:
        if names(problem.x) and not defines(problem.model, "prepare"):
            error.add_note(
                f"{problem.model!r} was given the frame as it is. If its methods expect an array, "
                "pass x.to_numpy(), or give it a `prepare` that returns np.asarray(x, float)."
            )
        raise


def repeated_rows(units: Units, why: str) -> Units:
    """The same data with no weights."""
    model, weights = units.model, units.weights
    if (weights == 1).all():
        return units
    why += ", so weights must be whole numbers"
    refuse(weights, weights, weights != np.floor(weights), why, "sample_weight")
    if weights.sum() > MOST_REPEATS:
        raise ValueError(
            f"sample_weight would repeat x to more than {MOST_REPEATS:,} rows; "
            "only the fit of an ExponentialFamily takes weights of any size"
        )
    repeated = Units(model, take(units.x, np.repeat(np.arange(len(units)), weights.astype(int))))
    repeated.columns = units.columns
    return repeated


def _by_elbo(model: ExponentialFamily, theta: Params, x: Data, weights: Array) -> tuple:
    q = checked_posterior(model, theta, x)
    elbo = scale(model.expected_log_joint(theta, x, q) + q.entropy(), weights).sum()
    return float(elbo), summed_statistics(model, theta, x, q, weights)


def finite(value: float) -> float:
    if not np.isfinite(value):
        raise Degenerate(f"the objective became {value}")
    return value


def _shapes(theta: Params) -> dict[str, Shape]:
    return {name: value.shape for name, value in stored(theta).items()}
