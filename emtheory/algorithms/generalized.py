"""Generalised EM: raise Q without maximising it."""

from collections.abc import Iterator
from dataclasses import dataclass

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory._data.arrays import whole
from emtheory.algorithms.base import Algorithm, State
from emtheory.derivation.problem import Problem


@dataclass(frozen=True, kw_only=True)
class GeneralizedEM(Algorithm):
    """Replace the M-step by ``steps`` line searches uphill on Q, the first along its gradient.

    Needs ``posterior`` and ``log_joint``; the model's own M-step is not used. Derivatives are
    numerical, so this suits models with tens of parameters, not thousands.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.GeneralizedEM(steps=2))
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    steps: int = 1

    def __post_init__(self) -> None:
        whole("steps", self.steps)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        while True:
            yield State(theta, problem.value(theta))
            q = problem.posterior(theta)
            theta = problem.raise_Q(theta, q, self.steps)
