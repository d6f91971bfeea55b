"""A race among starts: a few steps each, the lower half dropped, and again, down to a final."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from emtheory._base import tuning
from emtheory._base.errors import ImpossibleStart
from emtheory._base.params import Params, components, joined
from emtheory._base.types import Array
from emtheory.algorithms import EM
from emtheory.algorithms.stopping import gain_to_come
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.fitting.run import Options, Run


@dataclass(frozen=True)
class Course:
    """What is raced on, and with how much effort."""

    problem: Problem
    options: Options  # of the final
    plain_heats: bool  # whether the heats are plain EM, or the final's algorithm too
    effort: float  # up to 1
    nat: float  # on a sample, each row counts for several

    def scaled(self, number: int, least: int = 1) -> int:
        return max(least, round(number * self.effort))

    @property
    def near(self) -> float:
        return tuning.NEAR * self.nat

    @property
    def final(self) -> int:
        """The most steps before a finalist is judged. Dear steps are cut by more."""
        return max(tuning.HEAT, round(tuning.FINAL * self.effort**2))

    @property
    def in_batches(self) -> bool:
        return self.plain_heats and defines(self.problem.model, "batch_step")


class Race:
    """Starts are numbered. Those that were dropped become runs only on demand."""

    def __init__(self, course: Course, thetas: list[Params], to_beat: float = -np.inf) -> None:
        self.course = course
        self.to_beat = to_beat
        self.runs: dict[int, Run] = {}
        self.twins: dict[int, int] = {}
        self.field: Batch | Singles
        try:
            self.field = Batch(course, thetas) if course.in_batches else Singles(course, thetas)
            survivors = self._heats()
        except np.linalg.LinAlgError:  # one start has spoilt the batch, so each goes alone
            self.field = Singles(course, thetas)
            survivors = self._heats()
        self._final(survivors)

    def _heats(self) -> list[int]:
        course, traces = self.course, self.field.traces
        heat, finalists = course.scaled(tuning.HEAT // 2) * 2, course.scaled(tuning.FINALISTS)
        alive, steps = list(range(len(traces))), 0
        while True:
            steps += 2
            self.field.advance(alive, min(steps, course.options.max_iter))
            # Among those still running, since rounding can leave a dropped twin a little higher.
            best = max(self.to_beat, *(traces[i][-1] for i in alive))
            alive = self._distinct([i for i in alive if _reach(traces[i]) >= best > -np.inf])
            if steps % heat == 0:
                alive = alive[: max(len(alive) // 2, finalists)]
            if len(alive) <= finalists and not self._goes_on_together(alive, steps):
                return alive

    def _goes_on_together(self, finalists: list[int], steps: int) -> bool:
        """A step of a whole batch costs less than one finalist's, and may yet rule some out."""
        traces, course = self.field.traces, self.course
        if not isinstance(self.field, Batch) or steps >= min(
            course.scaled(tuning.TOGETHER), course.options.max_iter
        ):
            return False
        return any(_reach(traces[i]) - traces[i][-1] > course.near for i in finalists)

    def _distinct(self, starts: list[int]) -> list[int]:
        """The highest first. Starts whose last steps agree are on one path, and one will do."""
        heights = {i: np.resize(self.field.traces[i][::-1][:2], 2) for i in starts}
        kept: list[int] = []
        for i in sorted(starts, key=lambda i: -heights[i][0]):
            if kept and abs(heights[kept[-1]] - heights[i]).max() < self.course.near:
                self.twins[i] = kept[-1]
            else:
                kept.append(i)
        return kept

    def _final(self, survivors: list[int]) -> None:
        course = self.course
        running = [self._run(i) for i in survivors]
        steps = max((len(run.trace) for run in running), default=0)
        while running and steps < course.final:
            steps += max(course.scaled(tuning.HEAT, least=2), steps // 2)
            for run in running:
                run.advance(steps, course.near)
            best = max(self.to_beat, *(run.end for run in self.runs.values()))
            running = [run for run in running if run.sound and _reach_of(run) >= best]

    def _run(self, start: int) -> Run:
        self.runs[start] = self.field.run(start)
        return self.runs[start]

    def reserves(self) -> Iterator[Run]:
        """The dropped starts as runs, the most promising first."""
        traces = self.field.traces
        dropped = [i for i in range(len(traces)) if i not in self.runs and i not in self.twins]
        for i in sorted(dropped, key=lambda i: -traces[i][-1]):
            if self.field.is_possible(i):
                yield self._run(i)

    def collapsed(self) -> Iterator[Run]:
        """The starts that collapsed in the heats, as runs."""
        for i, trace in enumerate(self.field.traces):
            if trace[-1] == -np.inf and self.field.is_possible(i):
                yield self.runs.get(i) or self.field.run(i)

    def ends(self) -> list[float]:
        """The height at which each start ended, or was dropped."""

        def end(i: int) -> float:
            if i in self.twins:
                return end(self.twins[i])
            return self.runs[i].end if i in self.runs else self.field.traces[i][-1]

        return [end(i) for i in range(len(self.field.traces))]


def _reach(trace: list[float]) -> float:
    """A generous guess at how high a start could yet climb, from its last gains."""
    if trace[-1] == -np.inf or len(trace) < 3:
        return np.inf if np.isfinite(trace[-1]) else -np.inf
    a, b, c = trace[-3:]
    to_come = min(gain_to_come(a, b, c, noise=0), tuning.OPTIMISM * max(c - b, 0))
    return c + tuning.OPTIMISM * to_come


def _reach_of(run: Run) -> float:
    """A generous guess at how high a run could yet climb."""
    recent = run.trace[-tuning.HEAT :]
    gain_a_step = (recent[-1] - recent[0]) / len(recent)
    return run.trace[-1] + max(min(run.state.remaining, tuning.OPTIMISM**2 * gain_a_step), 0)


class Singles:
    """Each start steps alone. A trace ends in −inf if its start has collapsed."""

    def __init__(self, course: Course, thetas: list[Params]) -> None:
        self.course = course
        options = course.options
        if course.plain_heats:
            options = replace(options, algorithm=EM(), keep_path=True)
        self.heats: dict[int, Run] = {}
        for i, theta in enumerate(thetas):
            try:
                self.heats[i] = Run(course.problem, options, theta)
            except ImpossibleStart:
                if i == len(thetas) - 1 and not self.heats:
                    raise
        self.traces = [[-np.inf] for _ in thetas]

    def advance(self, alive: list[int], steps: int) -> None:
        for i in self.heats.keys() & alive:
            run = self.heats[i]
            run.advance(steps, self.course.near)
            self.traces[i] = [*run.trace[-3:-1], run.end]

    def is_possible(self, start: int) -> bool:
        return start in self.heats

    def run(self, start: int) -> Run:
        heat = self.heats[start]
        if not self.course.plain_heats or not heat.sound:
            return heat
        earlier = list(zip(heat.path, heat.trace))[:-1]
        return Run(heat.problem, self.course.options, heat.state.theta, earlier)


class Batch:
    """The starts step together, by the model's `batch_step`."""

    def __init__(self, course: Course, thetas: list[Params]) -> None:
        self.course = course
        self.thetas = thetas
        self.K = course.problem.model.K
        self.traces: list[list[float]] = [[] for _ in thetas]
        self.history: list[tuple[list[int], Params]] = []  # who took each step, and from where
        self.batch, self.members = joined(thetas), list(range(len(thetas)))

    def advance(self, alive: list[int], steps: int) -> None:
        problem = self.course.problem
        while alive and len(self.history) <= steps:
            if alive != self.members:
                self.batch, self.members = self._taken(self.batch, self.members, alive), alive
            self.history.append((alive, self.batch))
            with np.errstate(all="ignore"):
                values, self.batch = problem.model.batch_step(
                    self.batch, problem.x, problem.weights
                )
            for i, value in zip(alive, np.where(np.isnan(values), -np.inf, values).tolist()):
                self.traces[i].append(value)
            if len(self.history) > 1:
                self.course.options.report(max(self.traces[i][-1] for i in alive))
            alive = [i for i in alive if self.traces[i][-1] > -np.inf]

    def _taken(self, batch: Params, members: list[int], wanted: list[int]) -> Params:
        slots: Array = np.array([members.index(i) for i in wanted])
        return components(batch, (self.K * slots[:, None] + np.arange(self.K)).ravel())

    def is_possible(self, start: int) -> bool:
        return True

    def run(self, start: int) -> Run:
        path = []
        for members, batch in self.history[: len(self.traces[start])]:
            first = self.K * members.index(start)
            path.append(components(batch, slice(first, first + self.K)))
        earlier = list(zip(path, self.traces[start]))[:-1]
        return Run(self.course.problem, self.course.options, path[-1], earlier)
