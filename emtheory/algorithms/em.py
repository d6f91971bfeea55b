"""The EM algorithm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory.algorithms.base import Algorithm, State
from emtheory.derivation.problem import Problem


@dataclass(frozen=True)
class EM(Algorithm):
    """Alternate the exact E-step and the model's M-step. Needs ``posterior``.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.EM())
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    by_statistics: ClassVar[bool] = True

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        while True:
            value, q = problem.e_step(theta)
            yield State(theta, value)
            theta = problem.m_step(theta, q)
