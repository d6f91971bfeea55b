"""Stepwise EM: take an M-step after every minibatch."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng
from emtheory._data.arrays import whole
from emtheory._numerics.held import unheld
from emtheory.algorithms.base import Algorithm, State, require_decay
from emtheory.constraints import PositiveDefinite, Real
from emtheory.derivation.model import require_statistics
from emtheory.derivation.problem import Problem, finite
from emtheory.statistics import scale

_STRETCHES = 64


@dataclass(frozen=True, kw_only=True)
class OnlineEM(Algorithm):
    """Move the statistics a share γ of the way to those of a minibatch, then maximise.

    Needs an `ExponentialFamily` with ``posterior``. ``x`` may be a `numpy.memmap`, and need not be
    shuffled: each minibatch is drawn from all parts of it.

    A step is one minibatch, and ``trace[k]`` is a noisy estimate from that minibatch alone. There
    is no test of convergence: the run ends after ``passes``, with that as its reason. One more
    pass gives the exact ``log_likelihood``. Without ``init``, the start is EM's fit to a sample.

    Parameters
    ----------
    batch_size : int
        About this many rows make a minibatch.
    passes : int
        How often each row is used.
    decay : float
        The j-th minibatch has γ = j^−decay, with 1/2 < decay ≤ 1.
    warm_up : int
        The minibatches that are simply averaged before the first M-step, so that a rare component
        is not lost for want of rows.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> result = em.fit(em.models.NoisyCoin(), x, algorithm=em.OnlineEM(batch_size=50), rng=0)
    >>> print(f"{result.theta.heads:.1f}")
    0.7
    """

    batch_size: int = 1000
    passes: int = 2
    decay: float = 0.6
    warm_up: int = 10

    tol: ClassVar[float] = 0.0
    max_iter: ClassVar[int] = sys.maxsize
    by_statistics: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("batch_size", "passes", "warm_up"):
            whole(name, getattr(self, name))
        require_decay(self.decay)

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        require_statistics(problem.model, "OnlineEM", "EM")
        n, start = len(problem), theta
        s, j = None, 0  # the running statistics, and the minibatches in them
        warm_up = min(self.warm_up, -(-n // self.batch_size))
        for _ in range(self.passes):
            for rows in minibatches(n, self.batch_size, rng):
                batch = problem.part(rows)
                if batch is None:
                    continue
                # Scaled up to all n rows, so that a prior keeps its proper weight.
                value, fresh = batch.sweep(theta)
                value, fresh = value * n / len(rows), scale(fresh, n / len(rows))
                yield State(theta, finite(value + problem.log_prior(theta)))

                j += 1
                gamma = 1 / j if j <= warm_up else j**-self.decay
                s = fresh if s is None else scale(s, 1 - gamma) + scale(fresh, gamma)
                if j >= warm_up:
                    theta = problem.maximize(theta, s)
                    if len(rows) < n:
                        theta = _off_boundaries(problem, theta, start)
        yield State(theta, problem.e_step(theta)[0], exhausted=True)

    def objective(self, problem: Problem, theta: Params) -> str:
        return f"estimated {problem.objective}"

    def verdict(
        self, problem: Problem, state: State, trace: Sequence[float], tol: float
    ) -> str | None:
        return "passes" if state.exhausted else None


def _off_boundaries(problem: Problem, theta: Params, start: Params) -> Params:
    """What the minibatches have not shown yet gets a probability of 0, and could never be seen."""
    moved = {
        name: theta[name] + 1e-6 * (start[name] - theta[name])
        for name, c in problem.model.constraints.items()
        if not isinstance(unheld(c), Real | PositiveDefinite)
        and ((c.room(theta[name]) <= 0) & (c.room(start[name]) > 0)).any()
    }
    return theta.replace(**moved) if moved else theta


def minibatches(n: int, size: int, rng: Rng) -> Iterator[Array]:
    """Every row once. A minibatch takes a short run of rows from each stretch of the data.

    That is a fair sample even of sorted data, is quick to read from disk, and needs no
    permutation of all n rows.
    """
    count, run = -(-n // size), max(1, size // _STRETCHES)
    stretches = np.arange(-(-n // (count * run)))
    shifts = rng.integers(count, size=len(stretches))
    for b in rng.permutation(count):
        firsts = (stretches * count + (b + shifts) % count) * run
        rows = (firsts[:, None] + np.arange(run)).ravel()
        yield rows[rows < n]
