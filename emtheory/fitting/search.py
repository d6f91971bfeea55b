"""What `fit` does when it is given no start: race starts, then the leader's neighbours."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from emtheory._base import tuning
from emtheory._base.errors import ImpossibleStart
from emtheory._base.params import Params, stored
from emtheory._base.types import Data
from emtheory._data.arrays import gap_hint, take
from emtheory.algorithms import Anderson
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.fitting.priming import primed
from emtheory.fitting.race import Course, Race
from emtheory.fitting.run import Options, Run
from emtheory.fitting.samples import Sampler

Found = tuple[list[Run], list[float]]  # the runs, the best first; and where each start ended


def search(
    problem: Problem, options: Options, restarts: int | None, named: bool, near: Params | None
) -> Found:
    """`named` says whether the user chose the algorithm, which then takes the whole last run.

    With `near`, that θ is the only start.
    """
    # Whatever the algorithm, the starts are raced by EM if the model allows that.
    exact = options.algorithm.by_statistics or defines(problem.model, "groupings")
    scouting = replace(options, algorithm=Anderson()) if exact else options
    if not exact:
        restarts = restarts or options.algorithm.restarts
    # Until it is known which top is the best, a rough one will do.
    rough = replace(scouting, tol=max(options.tol, tuning.NEAR), keep_path=False)
    rough = replace(rough, max_iter=min(scouting.max_iter, tuning.FINAL))

    if near is None and (exact or restarts != 1):
        sampler = Sampler(problem, options.rng)
        first = sampler.first()
        if first:
            ranked, ends = _on_samples(sampler, first, rough, restarts)
            runs = _until_sound(_handed_on(run, problem, options, named) for run in ranked)
            return _with_the_right_numbers(runs, options), ends
    scouted = problem.rough() if exact else problem
    repeats = (named and exact) or scouted is not problem
    contest = Contest(scouted, rough if repeats else scouting)
    if near is None:
        contest.start(restarts)
    else:
        contest.enter([checked_inputs(problem.model, near, problem.x)[0]])
    if restarts != 1 or near is not None:
        contest.improve()
    runs = contest.finish()
    if named and exact:
        runs[0] = _repeated(runs[0], problem, options)
    elif repeats:
        runs[0] = _finished(problem, options, runs[0].state.theta)
    return runs, contest.ends()


class Contest:
    """Races on one problem, and the runs that have come out of them."""

    def __init__(self, problem: Problem, options: Options, sampled: bool = False) -> None:
        model = problem.model
        self.problem = problem
        self.sampled = sampled
        self.groupings = None
        if defines(model, "groupings") and problem.units.in_memory:
            self.groupings = model.groupings(
                problem.x, problem.weights, model.constraints, options.rng
            )
        nat = max(float(np.median(problem.weights)), 1) if sampled else 1
        self.course = Course(problem, options, self.groupings is not None, 1, nat)
        self.first_race: Race | None = None
        self.races: list[Race] = []
        self.runs: list[Run] = []

    @property
    def leader(self) -> Run:
        return min(self.runs, key=Run.rank)

    def measure(self, theta: Params) -> None:
        """Where a step is dear, fewer are spent on choosing a start."""
        size = sum(np.size(getattr(value, "variances", value)) for value in stored(theta).values())
        rows = float(np.sum(self.problem.model.count_observations(self.problem.x)))
        cost = size * rows * (tuning.WITH_LATENTS if self.problem.model.partial_m_step else 1)
        effort = min(1, (tuning.CHEAP / max(cost, 1)) ** 0.5)
        if self.sampled and not self.course.in_batches:
            effort = min(effort, tuning.ON_A_SAMPLE)
        self.course = replace(self.course, effort=effort)

    def start(self, restarts: int | None) -> None:
        self.measure(self.groupings.of_any_grouping() if self.groupings else self._starts(1)[0])
        usual = tuning.STARTS if self.course.in_batches else tuning.STARTS_ONE_BY_ONE
        count = restarts or self.course.scaled(usual, least=2)
        alone = count == 1 or (self.groupings and self.groupings.K == 1)
        self._race(self._starts(1 if alone else count))
        self.first_race = self.races[0]
        self._call_up_until(lambda run: run.sound)

    def enter(self, thetas: list[Params]) -> None:
        """Take each of these starts near to its top, with no heats."""
        self.measure(thetas[0])
        for theta in thetas:
            run = Run(self.problem, self.course.options, theta)
            run.advance(self.course.final, self.course.near)
            self.runs.append(run)

    def _starts(self, count: int) -> list[Params]:
        problem, found = self.problem, []
        if self.groupings:
            return self.groupings.drawn(count) if count > 1 else [self.groupings.any_start()]
        x = problem.x if self.sampled else _unweighted(problem)
        for _ in range(count):
            start = problem.model.start(x, self.course.options.rng)
            try:
                theta, _ = checked_inputs(problem.model, start, problem.x, "the θ from `start`")
            except ValueError as error:
                raise ValueError(f"{error}.{gap_hint(problem.x)}") from None
            if theta not in found:
                found.append(theta)
        return found

    def _race(self, thetas: list[Params], to_beat: float = -np.inf) -> None:
        race = Race(self.course, thetas, to_beat)
        self.races.append(race)
        self.runs += [
            run for run in race.runs.values() if not self._is_a_chance_spike(run, to_beat)
        ]

    def _is_a_chance_spike(self, run: Run, to_beat: float) -> bool:
        """Neighbours seek out crowds of rows, and any data have a few close rows by chance."""
        if not self.groupings or run.end <= to_beat or self.sampled:
            return False
        d = self.groupings.table.rows.shape[1]
        price = tuning.SPIKE * (d + 1) * np.log(self.problem.n)
        return run.end - to_beat < price and bool(run.spike())

    def _call_up_until(self, is_wanted: Callable[[Run], object], most: int | None = None) -> None:
        """Go back to the starts that were dropped."""
        if any(map(is_wanted, self.runs)):
            return
        for run in islice(chain.from_iterable(race.reserves() for race in self.races), most):
            self.runs.append(run)
            run.advance(len(run.trace) + self.course.final, self.course.near)
            if is_wanted(run):
                return

    def improve(self) -> bool:
        """Race the leader's neighbours, until a round gains nothing. Returns whether any gained."""
        course = self.course
        if not self.groupings or self.groupings.K == 1 or course.options.max_iter <= tuning.HEAT:
            return False
        first_leader = self.leader
        for _ in range(max(2, course.scaled(2 * self.groupings.K))):
            to_beat = self.leader.end + tuning.GAIN * course.nat
            thetas = self.groupings.neighbours(self.leader.state.theta, course.effort)
            if thetas:
                with suppress(ImpossibleStart):
                    self._race(thetas, to_beat)
            if not self.leader.end > to_beat:
                break
        return self.leader.end > first_leader.end + tuning.CLEARLY * course.nat

    def finish(self) -> list[Run]:
        """Take the leader to its end. One that seemed near its top can still collapse."""
        steps = self.course.options.max_iter
        while self.leader.reason is None and len(self.leader.trace) <= steps:
            self.leader.advance(steps)
            if self.leader.reason == "degenerate":
                self._call_up_until(lambda run: run.sound)
            elif self.leader.spike():
                self._call_up_until(lambda run: run.sound and not run.spike(), tuning.RIVALS)
        return sorted(self.runs, key=Run.rank)

    def ends(self) -> list[float]:
        """What its neighbours gained is credited to the start that led."""
        ends = sorted(self.first_race.ends()) if self.first_race else []
        return [*ends[:-1], self.leader.end]


def _unweighted(problem: Problem) -> Data:
    """`start` takes no weights, so it is shown repeated rows."""
    x, weights = problem.x, problem.weights
    if (weights == 1).all():
        return x
    rows = max(len(x), 100_000)
    if weights.sum() > rows or (weights != np.floor(weights)).any():
        weights = np.ceil(weights / weights.sum() * rows)
    return take(x, np.repeat(np.arange(len(x)), weights.astype(int)))


def _finished(problem: Problem, options: Options, theta: Params) -> Run:
    run = Run(problem, options, theta)
    run.advance(options.max_iter)
    return run


def _repeated(winner: Run, problem: Problem, options: Options) -> Run:
    """The winner's run again, by another algorithm.

    That starts from the top instead if it strays, or if its objective could not show a stray.
    """
    top = winner.state.theta if winner.sound else winner.start
    if options.algorithm.objective(problem, top) != problem.objective:
        return _finished(problem, options, top)
    run = _finished(problem, options, winner.start)
    lower = run.reason == "converged" and run.end < winner.end - tuning.STRAYED - options.tol
    strayed = winner.sound and (lower or run.reason == "degenerate")
    return _finished(problem, options, top) if strayed else run


def _on_samples(sampler: Sampler, first: Problem, options: Options, restarts: int | None) -> Found:
    """Search a sample. Then look again, with the rows that its fit explains worst."""
    contest = Contest(first, options, sampled=True)
    has_neighbours = contest.groupings is not None
    # Without neighbours, only starts can find a rare group, so they wait for the second sample.
    contest.start(restarts if has_neighbours else 1)
    ends = contest.ends()
    for _ in range(contest.course.scaled(tuning.REDRAWS)):
        before = contest
        stages = sampler.informed(_off_boundaries(before.leader), before.problem) or [first]
        contest = Contest(stages[0], options, sampled=True)
        if not has_neighbours:
            contest.start(restarts)
            ends = contest.ends()
            break
        # A small sample can rank two tops wrongly, so the best two go on.
        contest.enter([_off_boundaries(run) for run in _best(before.runs, before.course.scaled(2))])
        if restarts == 1 or not contest.improve():
            break
    ranked = sorted(contest.runs, key=Run.rank)
    for stage, places in zip(stages[1:], (contest.course.scaled(2), 1)):
        better = [_handed_on(run, stage, options) for run in _best(ranked, places)]
        for run in better:
            run.advance(tuning.FINAL // 3, contest.course.near)
        ranked = sorted((run for run in better if run.sound), key=Run.rank) + ranked
    return ranked, ends


def _best(runs: list[Run], places: int) -> list[Run]:
    """The leader, and then those on the same data that stand clearly apart from it."""
    leader, *rest = sorted((r for r in runs if r.problem is runs[0].problem), key=Run.rank)
    apart = [r for r in rest if r.sound and leader.end - r.end > r.problem.weights.mean()]
    return [leader, *apart][:places]


def _off_boundaries(run: Run) -> Params:
    """A sample can have a boundary of its own, such as a probability of 0 for something rare.

    EM could never leave it, so a trace of the run's start is mixed in.
    """
    return run.problem.between(
        run.start, run.state.theta, 0.999 if run.reason != "degenerate" else 0
    )


def _handed_on(run: Run, problem: Problem, options: Options, named: bool = False) -> Run:
    """A run on more of the data, from one on a sample."""
    if not named and isinstance(options.algorithm, Anderson):
        options = replace(options, algorithm=primed(run, problem))
    more = Run(problem, options, _off_boundaries(run))
    more.start = run.start
    return more


def _until_sound(candidates: Iterable[Run]) -> list[Run]:
    """Finish each in turn, until one does not collapse; the best first."""
    runs = []
    for run in candidates:
        run.advance(run.options.max_iter)
        runs.append(run)
        if run.reason != "degenerate":
            break
    return sorted(runs, key=Run.rank)


def _with_the_right_numbers(runs: list[Run], options: Options) -> list[Run]:
    """Two held values can be too alike for a sample to tell which group should have which."""
    best = runs[0]
    groupings = Contest(best.problem, options).groupings
    theta = groupings.renumbered(best.state.theta) if groupings and best.sound else None
    if theta is not None:
        with suppress(ImpossibleStart):
            runs = [*runs, _finished(best.problem, options, theta)]
    return sorted(runs, key=Run.rank)
