"""Variational EM: coordinate ascent on the ELBO, with q in a restricted family."""

from collections.abc import Iterator
from dataclasses import dataclass

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory._data.arrays import whole
from emtheory.algorithms.base import Algorithm, State
from emtheory.derivation.problem import Problem, finite
from emtheory.derivation.steps import require_steps_on_Q

_FIRST_SWEEPS = 50


@dataclass(frozen=True, kw_only=True)
class VariationalEM(Algorithm):
    """Replace the E-step by calls of ``model.variational_step``. Also needs ``log_joint``.

    The trace is the ELBO, plus the log prior if there is one. It never falls, though the
    log-likelihood may.

    Parameters
    ----------
    sweeps : int
        The calls in each E-step, which goes on from the last q. The first E-step, which starts
        from nothing, makes at least 50.

    Examples
    --------
    >>> model, x = em.models.BinarySparseCoding(1), [0.1, -0.1, 2.9, 3.1]
    >>> result = em.fit(model, x, algorithm=em.VariationalEM(), rng=0)
    >>> print(result.objective, result.theta.dictionary.round(1))
    ELBO [[3.]]
    """

    sweeps: int = 3

    def __post_init__(self) -> None:
        whole("sweeps", self.sweeps)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        require_steps_on_Q(problem.model, "VariationalEM")
        model, x = problem.model, problem.x
        q, sweeps = model.variational_step(theta, x, None), max(self.sweeps, _FIRST_SWEEPS)
        while True:
            for _ in range(sweeps):
                q = model.variational_step(theta, x, q)
            yield State(theta, finite(problem.elbo(theta, q)))
            theta, sweeps = problem.m_step(theta, q), self.sweeps

    def objective(self, problem: Problem, theta: Params) -> str:
        return "ELBO"
