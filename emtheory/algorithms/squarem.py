"""SQUAREM: extrapolate along two EM steps, and keep the result only if it climbs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from emtheory._base.errors import Degenerate
from emtheory._base.params import Params
from emtheory._base.types import Array, Rng
from emtheory._numerics.vectors import Vectors
from emtheory.algorithms.base import Algorithm, State
from emtheory.algorithms.stopping import fell, rounding
from emtheory.derivation.problem import Problem


@dataclass(frozen=True)
class SQUAREM(Algorithm):
    """Squared extrapolation of EM (Varadhan and Roland, 2008), safeguarded. Needs what EM needs.

    A step is one cycle: two EM steps, a jump, and a third EM step to settle. A jump that breaks a
    constraint is shortened. One that ends lower than the two plain steps gets one more step to
    settle, and is then discarded, so the trace never falls. Compare it with EM by
    ``result.evaluations``, not by steps.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.SQUAREM())
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    by_statistics: ClassVar[bool] = True

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        value, q = problem.e_step(theta)
        yield State(theta, value)
        vectors = Vectors(problem.model.constraints, theta)
        longest, slowest = 4.0, 1.0  # the largest α that may be tried, and that has been kept
        while True:
            start, start_value = vectors.of(theta), value
            first, first_value, q = _em(problem, theta, q)
            theta, value, q = _em(problem, first, q)
            evaluations, plain_gain = 2, value - first_value

            r = vectors.of(first) - start
            v = vectors.of(theta) - vectors.of(first) - r
            alpha = min(_step_length(r, v), longest)
            while alpha > 1.01:  # α = 1 would land on the second step
                jump = vectors.theta(start + 2 * alpha * r + alpha**2 * v)
                if vectors.inside(jump, theta):
                    break
                alpha = (alpha + 1) / 2
            if alpha > 1.01:
                settled, steps = _settle(problem, jump, value)
                evaluations += steps
                if settled:
                    theta, value, q = settled
                    longest, slowest = max(longest, 4 * alpha), max(slowest, alpha)
                else:
                    longest = max(4, alpha / 4)

            # α estimates 1 / (1 − rate), which turns one plain step's gain into the gain to come.
            to_come = slowest * max(plain_gain - rounding(value, problem.n), 0)
            remaining = value - start_value + to_come
            yield State(theta, value, evaluations=evaluations, remaining=remaining)

    def verdict(
        self, problem: Problem, state: State, trace: Sequence[float], tol: float
    ) -> str | None:
        if fell(trace, problem.n):
            return "decreased"
        small = tol + rounding(trace[-1], problem.n)
        done = tol > 0 and len(trace) > 3 and max(state.remaining, trace[-1] - trace[-3]) < small
        return "converged" if done else None


def _em(problem: Problem, theta: Params, q: Any) -> tuple[Params, float, Any]:
    """One evaluation of the EM map, from an E-step already taken, and the next E-step."""
    theta = problem.m_step(theta, q)
    return theta, *problem.e_step(theta)


def _settle(problem: Problem, theta: Params, least: float) -> tuple[tuple | None, int]:
    """The first of two EM steps from a jump that reaches `least`, if any, and the steps taken."""
    steps = 1
    # A collapse is the jump's fault, and not the fit's.
    with suppress(Degenerate, np.linalg.LinAlgError):
        _, q = problem.e_step(theta)
        for steps in 1, 2:
            theta, value, q = _em(problem, theta, q)
            if value >= least:
                return (theta, value, q), steps
    return None, steps


def _step_length(r: Array, v: Array) -> float:
    """The α for which r + αv is shortest."""
    size = abs(v).max()
    return float(abs(r @ (v / size)) / (v @ (v / size))) if size else 1.0
