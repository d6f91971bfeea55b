"""Where runs start, and how the steps are shared among them when the algorithm is given."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Data, Rng, Theta
from emtheory._data.arrays import gap_hint, take
from emtheory._numerics.held import impose
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.problem import Problem
from emtheory.fitting import samples
from emtheory.fitting.run import Options, Run


def given(problem: Problem, init: Theta) -> Params:
    model = problem.model
    return checked_inputs(model, impose(model.constraints, init), problem.x, "init")[0]


def repeated(problem: Problem) -> Data:
    """`start` takes no weights, so it is shown repeated rows."""
    x, weights = problem.x, problem.weights
    if (weights == 1).all():
        return x
    rows = max(len(x), 100_000)
    if weights.sum() > rows or (weights != np.floor(weights)).any():
        weights = np.ceil(weights / weights.sum() * rows)
    return take(x, np.repeat(np.arange(len(x)), weights.astype(int)))


def distinct(problem: Problem, x: Data, restarts: int, rng: Rng) -> list[Params]:
    found: list[Params] = []
    for _ in range(restarts):
        start = problem.model.start(x, rng)
        try:
            theta, _ = checked_inputs(problem.model, start, problem.x, "the θ from `start`")
        except ValueError as error:
            raise ValueError(f"{error}.{gap_hint(problem.x)}") from None
        if theta not in found:
            found.append(theta)
    return found


def race(problem: Problem, options: Options, restarts: int) -> tuple[list[Run], list[float]]:
    """The runs on all the data, the best first; and where each start ended."""
    pilot = options.algorithm.pilot
    # Starts race on a sample if the data are large or out of reach, or the trace is too noisy.
    large = len(problem) > samples.PLAIN and restarts > 1
    piloted = large or not problem.units.in_memory or pilot
    if not piloted or (sample := samples.plain(problem, options.rng)) is None:
        runs = _race(problem, options, restarts)
        return runs, [run.end for run in runs]
    rough = replace(
        options,
        algorithm=pilot or options.algorithm,
        tol=max(options.tol, 1e-3),
        max_iter=min(options.max_iter, 300),
        keep_path=False,
    )
    pilots = _race(sample, rough, restarts)
    whole = (Run(problem, options, handed_on(run)) for run in pilots)
    return until_sound(whole), [run.end for run in pilots]


def _race(problem: Problem, options: Options, restarts: int) -> list[Run]:
    thetas = distinct(problem, repeated(problem), restarts, options.rng)
    runs = [Run(problem, options, theta) for theta in thetas]
    for steps, places in ((30, len(runs)), (300, 3)):
        advance_best(runs, steps, places)
    return finish(runs)


def finish(runs: list[Run]) -> list[Run]:
    """Take the leader to its end, and whichever then leads, until the leader has ended."""
    steps = runs[0].options.max_iter
    while (leader := min(runs, key=Run.rank)).reason is None and len(leader.trace) <= steps:
        leader.advance(steps)
    return sorted(runs, key=Run.rank)


def advance_best(runs: list[Run], steps: int, places: int, near: float = 0) -> None:
    """Advance the best few, and sort them all. A run that collapses gives way to the next."""
    for run in sorted(runs, key=Run.rank):
        if places > 0:
            run.advance(steps, near)
            places -= run.sound
    runs.sort(key=Run.rank)


def handed_on(run: Run) -> Params:
    """A start for more of the data, from a run on a sample."""
    # A trace of the first start keeps off boundaries that only the sample has, such as a
    # probability of 0 for something rare. EM could never leave them.
    return run.problem.between(run.start, run.state.theta, 0.999 if run.sound else 0)


def until_sound(candidates: Iterable[Run]) -> list[Run]:
    """Finish each in turn, until one does not collapse; the best first."""
    runs = []
    for run in candidates:
        run.advance(run.options.max_iter)
        runs.append(run)
        if run.reason != "degenerate":
            break
    return sorted(runs, key=Run.rank)
