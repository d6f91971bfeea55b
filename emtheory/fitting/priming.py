"""What a run on a sample passes on to more data, whose EM map is nearly the same."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from emtheory._base.errors import Degenerate
from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.coordinates import Coordinates
from emtheory._numerics.vectors import Vectors
from emtheory.algorithms import Anderson
from emtheory.algorithms.secants import Memory
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.fitting.run import Run

_PASSES = 6  # over the larger data: the most that probing the sample may cost


@dataclass(frozen=True, kw_only=True)
class Primed(Anderson):
    """It starts with these `secants`, and keeps the `probes` behind its own for good."""

    secants: Sequence[Array] = field(default=(), repr=False, compare=False)
    probes: Sequence[Array] = field(default=(), repr=False, compare=False)

    def first_memory(self) -> Memory:
        return Memory(self.memory, self.secants, self.probes)


def primed(run: Run, larger: Problem) -> Primed:
    if not run.sound or defines(larger.model, "rough_step"):  # which is another map
        return Primed()
    vectors = Vectors(larger.model.constraints, run.start)
    if vectors.edges[-1] * len(run.problem) < _PASSES * len(larger):
        with suppress(Degenerate, ValueError, ArithmeticError), np.errstate(all="ignore"):
            return Primed(probes=_probes(run, vectors))
    return Primed(secants=tuple(run.state.secants))


def _probes(run: Run, vectors: Vectors) -> list[Array]:
    """A secant along each free entry of θ. With the whole Jacobian, a jump is Newton's step."""
    problem, theta = run.problem.accelerated(), run.state.theta
    free = Coordinates(problem.model.constraints, theta)

    def pair(t: Params) -> Array:
        return np.array([vectors.of(t), vectors.of(problem.m_step(t, problem.e_step(t)[1]))])

    travelled, here = abs(free.pack(theta) - free.pack(run.start)), pair(theta)
    steps = np.diag(1e-5 * np.minimum(travelled, free.room))
    return [pair(free.shift(step)) - here for step in steps if step.any()]
