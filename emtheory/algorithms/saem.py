"""Stochastic approximation EM: keep a running average of the statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory._data.arrays import whole
from emtheory.algorithms.base import State, require_decay
from emtheory.algorithms.sampling import Gain, Sampler, Sampling, remaining
from emtheory.derivation.model import require_statistics
from emtheory.derivation.problem import Problem
from emtheory.statistics import scale


@dataclass(frozen=True, kw_only=True)
class SAEM(Sampling):
    """Move the statistics a share γ of the way to those of a few fresh draws, then maximise.

    Needs an `ExponentialFamily` with ``log_joint``, and ``posterior`` or ``draw``. The trace is
    as for `MonteCarloEM`.

    Convergence is tested 50, 100, 200, … steps after the burn-in, with as many new draws as have
    been averaged. It needs the 95% upper limits of two gains in Q to be below ``tol``: that of one
    more EM step, and that made since the last test. Shrinking steps travel little, so where EM is
    slow the burn-in must be long enough to arrive. The defaults are ``tol=0.01``,
    ``max_iter=10_000`` and one start. ``Fit.draws`` leaves out the draws of those tests.
    ``tol`` is in total nats, so with thousands of rows the default can take minutes to confirm.

    Parameters
    ----------
    draws : int, optional
        The draws of z in each step. By default 10, or as many as make 1,000 over all units.
    burn_in : int
        The steps taken with γ = 1, which forget all earlier draws.
    decay : float
        The j-th step after those has γ = j^−decay, with 1/2 < decay ≤ 1.
    mcmc : bool, optional
        As for `MonteCarloEM`.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.SAEM(), rng=0)
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    draws: int | None = None
    burn_in: int = 100
    decay: float = 0.8

    max_iter: ClassVar[int] = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws is not None:
            whole("draws", self.draws)
        whole("burn_in", self.burn_in, 0)
        require_decay(self.decay)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        require_statistics(problem.model, "SAEM", "EM or MonteCarloEM")
        sampler = Sampler(problem, theta, self.mcmc, rng)
        M = self.draws or max(10, 1000 // len(problem.x))
        s = None
        anchor, next_test = theta, 50  # θ at the last test of convergence, and the step of the next
        for j in count(1 - self.burn_in):
            left = np.inf
            if j > next_test:
                left = _remaining(problem, sampler, anchor, theta, next_test * M)
                anchor, next_test = theta, 2 * next_test
            elif j <= 1:
                anchor = theta
            q = sampler.draws(theta, M)
            yield State(theta, self._value(problem, theta, q), draws=M, remaining=left)

            fresh, gamma = problem.statistics(theta, q), max(j, 1) ** -self.decay
            s = fresh if s is None else scale(s, 1 - gamma) + scale(fresh, gamma)
            theta = problem.maximize(theta, s)


def _remaining(problem: Problem, sampler: Sampler, anchor: Params, theta: Params, M: int) -> float:
    M = min(M, sampler.most_draws)
    q = sampler.draws(theta, M)
    pairs = (anchor, theta), (theta, problem.m_step(theta, q))
    return remaining(M, *(Gain.of(problem, old, new, q.draws, M) for old, new in pairs))
