"""Anderson acceleration: combine the last few EM steps, and keep the result only if it climbs."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from emtheory._base.errors import Degenerate
from emtheory._base.params import Params
from emtheory._base.types import Array, Rng
from emtheory._data.arrays import whole
from emtheory._numerics.vectors import Vectors
from emtheory.algorithms.base import Algorithm, State
from emtheory.algorithms.secants import Memory
from emtheory.algorithms.stopping import fell, gain_to_come, rounding
from emtheory.derivation.problem import Problem

_JUMPS = 8  # the most between two pairs of plain steps
_LONG = 100  # steps


@dataclass(frozen=True, kw_only=True)
class Anderson(Algorithm):
    """Anderson's (1965) acceleration of EM, safeguarded. Needs what EM needs.

    It finds the combination of recent iterates whose EM steps most nearly cancel, and jumps to
    where EM would take that. A jump that breaks a constraint is shortened. One that would lower the
    objective gives way to a plain step, so the trace never falls. Every few jumps come two plain
    steps, on which convergence is judged. Compare it with EM by ``result.evaluations``. A step
    may cost two of those, so ``max_iter`` is 5,000 by default.

    Parameters
    ----------
    memory : int
        How many past steps are combined.

    Examples
    --------
    >>> counts, days = np.unique(em.datasets.london_deaths(), return_counts=True)
    >>> model, init = em.models.PoissonMixture(2), {"weights": [0.5, 0.5], "rates": [1, 3]}
    >>> result = em.fit(model, counts, sample_weight=days, init=init, algorithm=em.Anderson())
    >>> print(f"{result.log_likelihood:.4f}", result.evaluations < 100)
    -1989.9459 True
    """

    memory: int = 20

    by_statistics: ClassVar[bool] = True
    max_iter: ClassVar[int] = 5000

    def __post_init__(self) -> None:
        whole("memory", self.memory)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        """Chapter 12, "Safeguarded Anderson acceleration stays valid and never falls"."""
        here = _Point(problem.accelerated(), Vectors(problem.model.constraints, theta), theta)
        memory, jumps = self.first_memory(), _Jumps()
        values = deque[float](maxlen=3)  # of the latest points

        def visit(point: _Point, **report: Any) -> Iterator[State]:
            values.append(point.value)
            yield State(point.theta, point.value, secants=memory.secants, **report)
            memory.add(point.now, point.image)

        yield from visit(here)
        while True:
            # Two plain steps, on which convergence is judged.
            first = here.plain_step()
            yield from visit(first)
            here = first.plain_step()
            remaining = _remaining(first, [*values, here.value], jumps.slowest)
            yield from visit(here, remaining=remaining)

            # Then jumps, for as long as they gain enough. One that fails gives way to a plain step.
            plain_gain = here.value - first.value
            for _ in range(_JUMPS):
                landed, wasted = jumps.attempt(here, memory)
                before, here = here.value, landed or here.plain_step()
                yield from visit(here, evaluations=1 + wasted)
                if here.value - before < max(plain_gain / 1000, rounding(here.value, problem.n)):
                    break

    def first_memory(self) -> Memory:
        # A subclass that already knows something of the EM map can start with that.
        return Memory(self.memory)

    def verdict(
        self, problem: Problem, state: State, trace: Sequence[float], tol: float
    ) -> str | None:
        if fell(trace, problem.n):
            return "decreased"
        # Towards a boundary EM's rate tends to 1, so the estimate of what remains never shrinks,
        # though the gains do. There the second half of a long run gains more than all that follows.
        half = len(trace) // 2
        stalled = half >= _LONG and state.remaining < np.inf and trace[-1] - trace[half] < tol
        return "converged" if state.remaining < tol or (stalled and tol > 0) else None


class _Point:
    """θ and its objective. F(θ) costs an M-step, so it waits until it is wanted."""

    def __init__(self, problem: Problem, vectors: Vectors, theta: Params) -> None:
        self.problem, self.vectors, self.theta = problem, vectors, theta
        self._q: Any
        self.value, self._q = problem.e_step(theta)

    @cached_property
    def F(self) -> Params:
        q, self._q = self._q, None  # a posterior may be large
        return self.problem.m_step(self.theta, q)

    @cached_property
    def now(self) -> Array:
        """θ as a vector."""
        return self.vectors.of(self.theta)

    @cached_property
    def image(self) -> Array:
        """F(θ) as a vector."""
        return self.vectors.of(self.F)

    def plain_step(self) -> "_Point":
        return _Point(self.problem, self.vectors, self.F)


@dataclass
class _Jumps:
    """The safeguards on a leap, and what they have learnt from earlier ones."""

    boldness: float = 1.0  # the share of a leap that is taken
    slowest: float = 1.0  # the longest leap that was kept, in EM steps: about 1 / (1 − rate)

    def attempt(self, here: _Point, memory: Memory) -> tuple[_Point | None, int]:
        """Where a jump lands, if it is kept, and the evaluations that were wasted if not."""
        leap, length = memory.leap(here.now, here.image)
        jump = _shortened(here, self.boldness * leap)
        landed = None if jump is None else _unless_lower(here, jump)
        if landed:
            self.boldness = min(1, 2 * self.boldness)
            self.slowest = max(self.slowest, length)
            return landed, 0
        self.boldness = max(self.boldness / 4, 1 / 64)
        memory.forget_older()
        return None, 0 if jump is None else 1


def _shortened(here: _Point, leap: Array) -> Params | None:
    """The jump, shortened up to twice if it breaks a constraint."""
    vectors = here.vectors
    for share in 1, 1 / 4, 1 / 16:
        jump = vectors.restrained(here.image + share * leap, here.image, here.now)
        # If nothing is declared, any entry may be a variance or a probability.
        plausible = vectors.constraints or _same_side(vectors.of(jump), here.image)
        if plausible and vectors.inside(jump, here.F):
            return jump
    return None


def _same_side(a: Array, b: Array) -> bool:
    return all((np.sign(a - edge) == np.sign(b - edge)).all() for edge in (0, 1))


def _unless_lower(here: _Point, jump: Params) -> _Point | None:
    """The jump, unless the objective falls. A collapse is the jump's fault, and not the fit's."""
    try:
        if here.problem.model.degenerate(jump, here.problem.x):
            return None
        landed = _Point(here.problem, here.vectors, jump)
        if landed.value < here.value:
            return None
        _ = landed.F  # the step from it must not collapse either
    except (Degenerate, ValueError, ArithmeticError):  # a model may refuse a θ that EM never visits
        return None
    return landed


def _remaining(last: _Point, values: list[float], slowest: float) -> float:
    """The gain to come, from `values` that end with two plain steps, the second from `last`."""
    if last.vectors.leaving_boundary(last.image, last.now):
        return np.inf
    a, b, c = values[-3:]
    noise = rounding(c, last.problem.n)
    recent = max(c - values[0] - noise, 0)
    return recent + max(slowest * (c - b - noise), gain_to_come(a, b, c, noise))
