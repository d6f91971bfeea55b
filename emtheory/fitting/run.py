"""One run of an algorithm from one start, which can be paused and resumed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emtheory._base.errors import Degenerate, ImpossibleStart
from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory._numerics.coordinates import Coordinates
from emtheory.algorithms.base import Algorithm, State
from emtheory.derivation.problem import Problem
from emtheory.fitting import messages

_AUDIT = 50  # the most steps between two checks of the constraints


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that every run shares."""

    algorithm: Algorithm
    tol: float
    max_iter: int
    keep_path: bool
    rng: Rng
    report: Callable[[float], None]


class Run:
    """`earlier` holds any steps that led to θ, each as its θ and its objective."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        theta: Params,
        earlier: Sequence[tuple[Params, float]] = (),
    ) -> None:
        self.problem, self.options = problem, options
        self.states = options.algorithm.states(problem, theta, options.rng)
        self.start = earlier[0][0] if earlier else theta
        self.reason: str | None = None
        self.collapse: tuple = ()  # what collapsed in words and, if known, the θ at which it did
        self._unchecked: list[State] = []  # the states before this one, back to the last check
        try:
            with np.errstate(all="ignore"):
                self.state = next(self.states)
        except Degenerate:
            raise ImpossibleStart(messages.impossible_start(problem, theta)) from None
        self.trace = [*(value for _, value in earlier), self.state.value]
        self.path = [*(old for old, _ in earlier), theta] if options.keep_path else []
        self.draws, self.evaluations = [self.state.draws] * len(self.trace), len(earlier)

    def advance(self, steps: int, near: float = 0) -> None:
        """Go on until the run ends or has taken `steps` in all. It pauses `near` the top."""
        # Overflow and 0/0 are how a collapse shows itself, and it is reported in words.
        with np.errstate(all="ignore"):
            while self.reason is None and len(self.trace) <= min(steps, self.options.max_iter):
                if near and self.state.remaining < near:
                    break
                self._step()
                if len(self._unchecked) > _AUDIT:
                    self._audit()
            self._audit()
        if self.reason == "converged" and self.state.draws and self.trapped():
            self.reason = "boundary"

    def _step(self) -> None:
        options = self.options
        try:
            state = next(self.states)
        except Exception as error:
            self.reason, self.collapse = "degenerate", self._collapse(error)
            return
        self._unchecked.append(self.state)
        self.state = state
        self.trace.append(state.value)
        self.draws.append(state.draws)
        self.evaluations += state.evaluations
        if options.keep_path:
            self.path.append(state.theta)
        options.report(state.value)
        self.reason = options.algorithm.verdict(self.problem, state, self.trace, options.tol)

    def _collapse(self, error: Exception) -> tuple:
        """What has collapsed, if that is what the error means."""
        if isinstance(error, Degenerate) and len(error.args) > 1:  # the model has said so itself
            return error.args
        fault = self.problem.latest_fault()
        if fault:
            return (fault,)
        if isinstance(error, Degenerate):
            return error.args
        if isinstance(error, np.linalg.LinAlgError):
            return ("a matrix became singular",)
        raise error

    def _audit(self) -> None:
        """Take back any steps that broke a constraint."""
        while self._unchecked:
            fault = self.problem.fault(self.state.theta)
            if not fault:
                break
            self.reason, self.collapse = "degenerate", (fault,)
            self.evaluations -= self.state.evaluations
            del self.trace[-1], self.draws[-1], self.path[-1:]
            self.state = self._unchecked.pop()
        self._unchecked.clear()

    @property
    def sound(self) -> bool:
        return self.reason in (None, "converged", "passes")

    @property
    def end(self) -> float:
        """The objective where it stands. A collapse counts for nothing, however high it climbed."""
        return -np.inf if self.reason == "degenerate" else self.trace[-1]

    def trapped(self) -> list[str]:
        """Entries that have reached a boundary. Draws that all agree can put one there for good."""
        constraints = self.problem.model.constraints
        first, last = (Coordinates(constraints, t) for t in (self.start, self.state.theta))
        return [last.labels[j] for j in np.flatnonzero((last.room <= 1e-15) & (first.room > 1e-15))]

    def spike(self) -> str | None:
        return self.problem.spike(self.state.theta)

    def rank(self) -> tuple[int, float]:
        """Lower is better."""
        return {"decreased": 1, "degenerate": 2}.get(self.reason or "", 0), -self.trace[-1]
