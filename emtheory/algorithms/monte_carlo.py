"""Monte Carlo EM: average over draws where EM takes an expectation."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory._data.arrays import whole
from emtheory.algorithms.base import State
from emtheory.algorithms.sampling import Gain, Sampler, Sampling, remaining
from emtheory.derivation.problem import Problem
from emtheory.derivation.steps import require_steps_on_Q

_FIRST_DRAWS = 10
_GROWTH = 4 / 3
_WINDOW = 5


@dataclass(frozen=True, kw_only=True)
class MonteCarloEM(Sampling):
    """Replace the E-step by M draws of z. Needs ``log_joint``, and ``posterior`` or ``draw``.

    The M-step receives `Draws`, so it must use only ``q.expect``. The trace is the log-likelihood
    if the model has one, and otherwise an estimate of Q(θₖ | θₖ); either may fall.

    The run has converged when the gain in Q is lost in Monte Carlo error, M exceeds 1 / tol,
    and the 95% upper limits of two gains are below ``tol``: that of the last step, and that of the
    last five together. Where EM is very slow, many times ``tol`` can still be left. The defaults
    are ``tol=0.01``, ``max_iter=1000`` and one start.

    Each step takes 2M draws: the M that ``Fit.draws`` records, and M more to judge the step.

    Parameters
    ----------
    draws : int, sequence or callable, optional
        A fixed M; or a schedule, as M for each step (the last is kept) or a function of the step
        k = 0, 1, …. By default M starts at 10, and grows by a third whenever fresh draws cannot
        confirm that a step raised Q.
    max_draws : int
        The most that M grows to; fewer if a step's draws would hold over 2²⁵ numbers. Ten
        unconfirmed steps there end the run with the reason ``"max_draws"``.
    mcmc : bool, optional
        Whether draws come from a chain of ``model.draw``, kept from step to step. By default they
        do only if there is no exact posterior.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.MonteCarloEM(), rng=0)
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    draws: int | Sequence[int] | Callable[[int], int] | None = None
    max_draws: int = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("max_draws", self.max_draws)
        if np.ndim(self.draws) == 1:  # type: ignore[arg-type]
            schedule = tuple(whole("draws", M) for M in self.draws)  # type: ignore[union-attr]
            whole("the length of draws", len(schedule))
            object.__setattr__(self, "draws", schedule)
        elif self.draws is not None and not callable(self.draws):
            whole("draws", self.draws)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        require_steps_on_Q(problem.model, "MonteCarloEM")
        sampler = Sampler(problem, theta, self.mcmc, rng)
        most = min(self.max_draws, sampler.most_draws)
        M = min(_FIRST_DRAWS, most)
        latest, lost = Gain(0, np.inf), False  # the last step's gain, and whether noise hid it
        stalled = 0
        recent = deque([theta], maxlen=_WINDOW + 1)
        for k in count():
            M = self._size(k, M, lost, most)
            q = sampler.draws(theta, M)
            left = np.inf
            if lost and k >= _WINDOW:
                # Under draws at θ itself, this gain in Q bounds the gain in ℓ from above.
                left = remaining(M, latest, Gain.of(problem, recent[0], theta, q.draws, M))
            value = self._value(problem, theta, q)
            yield State(theta, value, draws=M, remaining=left, exhausted=stalled >= 10)

            new = problem.m_step(theta, q)
            # The new θ was fitted to these draws and flatters them, so fresh ones judge the step.
            latest = Gain.of(problem, theta, new, q.draws, M)
            lost = Gain.of(problem, theta, new, sampler.stream(theta, M), M).lower <= 0
            if lost and most == M and self.draws is None:
                stalled += 1
            theta = new
            recent.append(theta)

    def _size(self, k: int, M: int, lost: bool, most: int) -> int:
        if self.draws is None:
            return min(int(np.ceil(M * _GROWTH)), most) if lost else M
        if isinstance(self.draws, Sequence):
            return self.draws[min(k, len(self.draws) - 1)]
        return whole("draws", self.draws(k) if callable(self.draws) else self.draws)
