"""Anderson acceleration: combine the last few EM steps, and keep the result only if it climbs."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from emtheory._base.errors import Degenerate
from emtheory._base.params import Params
from emtheory._base.types import Array, Rng
from emtheory._data.arrays import whole
from emtheory._numerics.vectors import Vectors
from emtheory.algorithms.base import Algorithm, State
from emtheory.algorithms.stopping import fell, gain_to_come, rounding
from emtheory.derivation.problem import Problem

_JUMPS = 8  # the most between two pairs of plain steps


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
        problem = problem.accelerated()
        value, q = problem.e_step(theta)
        yield State(theta, value)
        vectors, plain = Vectors(problem.model.constraints, theta), problem.m_step(theta, q)
        # Each secant is a change in θ, and the change that it made in EM's step.
        secants = deque[Array](getattr(self, "secants", ()), maxlen=self.memory)
        probes = [np.array(p) for p in [getattr(self, "probes", ())] if p]
        # `due` counts down the two plain steps, and then, from 0, the jumps.
        values, due, boldness, slowest, plain_gain, last = [value], 2, 1.0, 1.0, np.inf, None
        while True:
            now, step = pair = np.array([vectors.of(theta), vectors.of(plain)])
            secants += [] if last is None else [pair - last]
            last = pair
            landed, evaluations = None, 1
            if due <= 0:
                leap, length = extrapolate(now, step, np.array(secants), *probes)
                jump = _shortened(vectors, boldness * leap, step, now, plain)
                if jump is not None:
                    landed = _try(problem, jump, value)
                    evaluations += landed is None
                boldness = min(1, 2 * boldness) if landed else max(boldness / 4, 1 / 64)
                slowest = max(slowest, length) if landed else slowest
                while not landed and len(secants) > 2:  # the older steps have misled it
                    secants.popleft()
            if landed:
                theta, value, plain = landed
            else:
                theta, (value, q) = plain, problem.e_step(plain)
            values.append(value)
            gain, remaining, noise = value - values[-2], np.inf, rounding(value, problem.n)
            if due == 1 and not vectors.leaving_boundary(step, now):
                # `slowest` estimates 1 / (1 − rate), which turns one gain into the gain to come.
                aitken = gain_to_come(values[-3], values[-2], value, noise)
                recent = max(value - values[-4:][0] - noise, 0)
                remaining = recent + max(slowest * (gain - noise), aitken)
            plain_gain = gain if due == 1 else plain_gain
            finishing = gain < max(plain_gain / 1000, noise)
            due = 2 if due <= 0 and (finishing or due == 1 - _JUMPS) else due - 1
            yield State(theta, value, evaluations=evaluations, remaining=remaining, secants=secants)
            plain = plain if landed else problem.m_step(theta, q)

    def verdict(
        self, problem: Problem, state: State, trace: Sequence[float], tol: float
    ) -> str | None:
        if fell(trace, problem.n):
            return "decreased"
        return "converged" if state.remaining < tol else None


def extrapolate(now: Array, step: Array, *memories: Array) -> tuple[Array, float]:
    """How far past EM's step to go, and how many such steps long that is.

    A memory is (m, 2, P): changes in θ, and the changes that they made in EM's step. Each deals
    with the part of the step that those before it could not cancel.
    """
    # Each entry is measured against its own recent steps, so that its units do not matter.
    units = abs(np.diff(memories[0], axis=1)[:, 0]).max(axis=0)
    units = units + abs(step - now) + 1e-11 * abs(step) + 1e-300
    leap, last = np.zeros(len(now)), (step - now) / units
    rest = last
    for secants in memories:
        changes = (secants[:, 1] - secants[:, 0]) / units
        sizes = np.linalg.norm(changes, axis=1) + 1e-300
        changes /= sizes[:, None]
        gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
        mix = np.linalg.solve(gram, changes @ rest)
        leap, rest = leap - mix / sizes @ secants[:, 1], rest - mix @ changes
    # A leap against EM's own step heads for a saddle, which is a fixed point too. Go the other way.
    leap *= np.sign(leap / units @ last)
    return leap, float(np.linalg.norm(leap / units) / (np.linalg.norm(last) + 1e-300))


def _shortened(vectors: Vectors, leap: Array, step: Array, now: Array, plain: Params) -> Any:
    jumps = (vectors.restrained(step + leap / 4**k, step, now) for k in range(3))
    if not vectors.constraints:  # then any entry may be a variance or a probability
        jumps = (jump for jump in jumps if _same_side(vectors.of(jump), step))
    return next((jump for jump in jumps if vectors.inside(jump, plain)), None)


def _same_side(a: Array, b: Array) -> bool:
    return all((np.sign(a - edge) == np.sign(b - edge)).all() for edge in (0, 1))


def _try(problem: Problem, jump: Params, least: float) -> tuple[Params, float, Params] | None:
    """The jump, its objective and its EM step. A collapse is the jump's fault, not the fit's."""
    try:
        if problem.model.degenerate(jump, problem.x):
            return None
        value, q = problem.e_step(jump)
        return (jump, value, problem.m_step(jump, q)) if value >= least else None
    except (Degenerate, ValueError, ArithmeticError):  # a model may refuse a θ that EM never visits
        return None
