"""What `fit` asks of an algorithm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory.algorithms.stopping import fell, settled
from emtheory.derivation.problem import Problem


@dataclass(frozen=True)
class State:
    """Where an algorithm stands.

    Attributes
    ----------
    theta : Params
    value : float
        The objective at this very θ.
    evaluations : int
        Of the EM map, since the last state.
    draws : int
        The Monte Carlo draws that were taken at this θ.
    remaining : float
        The algorithm's own estimate of the gain to come, if it has one.
    exhausted : bool
        Whether the draws or the passes allowed have run out.

    Examples
    --------
    >>> em.algorithms.State(em.Params(heads=0.5), -2.08).evaluations
    1
    """

    theta: Params
    value: float
    evaluations: int = 1
    draws: int = 0
    remaining: float = float("inf")
    secants: Sequence[Any] = ()  # what Anderson acceleration remembers
    exhausted: bool = False


class Algorithm:
    """A way to climb, for `fit`. Subclass it and write `states`.

    `fit` supplies the starts, the stopping rule, the trace and the report of a collapse. The
    defaults here suit an algorithm whose objective never falls.

    Examples
    --------
    >>> class Twice(em.Algorithm):
    ...     def states(self, problem, theta, rng):
    ...         while True:
    ...             value = problem.value(theta)
    ...             yield em.algorithms.State(theta, value, evaluations=2)
    ...             for _ in range(2):
    ...                 q = problem.posterior(theta)
    ...                 theta = problem.m_step(theta, q)
    >>> coin, x = em.models.NoisyCoin(), [1, 1, 1, 0, 0]
    >>> result = em.fit(coin, x, algorithm=Twice())
    >>> print(f"{result.theta.heads:.2f}")
    0.70
    """

    #: The default for `fit`'s argument of this name.
    tol: ClassVar[float] = 1e-8
    #: Likewise.
    max_iter: ClassVar[int] = 10_000
    #: Likewise, where the starts are raced by this algorithm itself. ``None`` leaves it to `fit`.
    restarts: ClassVar[int | None] = None
    #: Set this if it needs only ``problem.e_step`` and ``problem.m_step``. It can then fit data on
    #: disk or on Dask.
    by_statistics: ClassVar[bool] = False

    def states(self, problem: Problem, theta: Params, rng: Rng) -> Iterator[State]:
        """Yield the `State` at θ₀, which is ``theta``, and then at θ₁, θ₂, … without end."""
        raise NotImplementedError(f"{type(self).__name__} does not define `states`")

    def objective(self, problem: Problem, theta: Params) -> str:
        """The name of what the states' values are."""
        return problem.objective

    def verdict(
        self, problem: Problem, state: State, trace: Sequence[float], tol: float
    ) -> str | None:
        """The reason to stop here, as `Fit.reason` gives it, or ``None`` to go on."""
        if fell(trace, problem.n):
            return "decreased"
        return "converged" if settled(trace, tol, problem.n) else None


def require_decay(decay: float) -> None:
    """Steps j^−decay must sum to infinity, and their squares must not."""
    if not 0.5 < decay <= 1:
        raise ValueError(f"decay must be above 0.5 and at most 1, not {decay}")
