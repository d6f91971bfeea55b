"""What `fit` does when it is given neither a start nor an algorithm."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from emtheory._base.params import Params, components, stored
from emtheory._base.types import Data
from emtheory._numerics.vectors import Vectors
from emtheory.derivation.problem import Problem
from emtheory.derivation.shortcuts import defines
from emtheory.fitting import samples, starts
from emtheory.fitting.priming import primed
from emtheory.fitting.run import Options, Run

_NEAR = 1e-3  # nats from its top, at which a run pauses until it is known to be the best
_HEAT = 8  # steps of a batch, after which half of it is dropped
_SURVIVORS, _LONGEST = 8, 56  # the last few starts of a batch go on together, up to this step
_FINALISTS = 4


def search(
    problem: Problem, options: Options, restarts: int | None
) -> tuple[list[Run], list[float]]:
    """The runs on all the data, the best first; and where each start ended."""
    stages = samples.growing(problem, options.rng)
    rough = replace(options, keep_path=False, max_iter=min(options.max_iter, 300))
    field = Field(stages[0], rough, restarts, True) if stages else Field(problem, options, restarts)
    runs = field.finalists()
    if not stages:
        return field.with_a_plain_rival(starts.finish(runs)), field.ends()
    # A small sample can rank two tops wrongly, so the best two go on to the next.
    ranked = runs
    for stage, places in zip(stages[1:], (field.scaled(2), 1)):
        better = [_handed_on(run, stage, rough) for run in _distinct(ranked)[:places]]
        starts.advance_best(better, 100, places, near=_NEAR)
        ranked = [run for run in better if run.sound] + runs
    whole = (_handed_on(run, problem, options) for run in ranked)
    return starts.until_sound(whole), field.ends()


def _handed_on(run: Run, problem: Problem, options: Options) -> Run:
    more = Run(problem, replace(options, algorithm=primed(run, problem)), starts.handed_on(run))
    more.start = run.start
    return more


class Field:
    """All the starts on one problem. Those that a batch has dropped become runs only on demand."""

    def __init__(
        self, problem: Problem, options: Options, restarts: int | None, sampled: bool = False
    ):
        self.problem, self.options, self.runs = problem, options, list[Run]()
        model, rng = problem.model, options.rng
        # A sample's weights would hide its outlying rows from the starts again.
        x = problem.x if sampled else starts.repeated(problem)
        self.near = _NEAR * max(problem.weights.mean() * sampled, 1)
        self.waiting: dict[int, float] = {}
        self.twins: list[float] = []
        self.history: list[tuple[list[int], Params, np.ndarray]] = []
        if not defines(model, "batch_start") or restarts == 1 or getattr(model, "K", 2) == 1:
            thetas = starts.distinct(problem, x, restarts or 10, rng)
        elif defines(model, "batch_step"):
            # A batch holds starts · K · rows numbers, and a sample has thousands of rows.
            self._screen(x, restarts or self._affordable(32 if sampled else 64))
            return
        else:
            count = restarts or self._affordable(20)
            batch = model.batch_start(x, count, rng)
            thetas = [_members(batch, count, [i]) for i in range(count)]
        self._measure(thetas[0], 1)
        self.runs = [Run(problem, options, theta) for theta in thetas]

    def _measure(self, thetas: Params, count: int) -> None:
        """Where a step is dear, by rows times parameters, fewer are spent on choosing a start."""
        size = Vectors(self.problem.model.constraints, thetas).edges[-1] / count
        self.effort = min(1, (3e5 / (size * len(self.problem))) ** 0.5)

    def scaled(self, number: int) -> int:
        return int(np.ceil(number * self.effort))

    def _affordable(self, most: int) -> int:
        """Fewer starts where a step is dear."""
        x = self.problem.x
        numbers = sum(map(np.size, x)) if isinstance(x, list) else np.size(x)
        return int(np.clip(8e5 / numbers, 10, most))

    def _screen(self, x: Data, count: int) -> None:
        problem, alive, before = self.problem, list(range(count)), dict[int, float]()
        batch = problem.model.batch_start(x, count, self.options.rng)
        self._measure(batch, count)
        with np.errstate(all="ignore"):
            for step in range(1, self.options.max_iter + 2):
                try:
                    values, following = problem.model.batch_step(batch, problem.x, problem.weights)
                except np.linalg.LinAlgError:  # one start has spoilt the batch, so each goes alone
                    fresh = [] if self.history else [_members(batch, count, [i]) for i in alive]
                    self.runs = [Run(problem, self.options, theta) for theta in fresh]
                    break
                self.history.append((alive, batch, values))
                self.waiting |= dict(zip(alive, np.where(np.isnan(values), -np.inf, values)))
                self.options.report(max(self.waiting.values()))
                kept = np.argsort(-values)[: np.isfinite(values).sum()]
                few = len(kept) <= self.scaled(_SURVIVORS)
                settled = all(
                    values[i] - before.get(alive[i], -np.inf) < self.near / 10 for i in kept
                )
                if settled or (few and step >= self.scaled(_LONGEST)):
                    break
                before = dict(zip(alive, values))
                if step % self.scaled(_HEAT) == 0 and not few:
                    kept = kept[: max(len(kept) // 2, self.scaled(_SURVIVORS))]
                batch = following
                if len(kept) < len(alive):
                    batch, alive = _members(batch, len(alive), kept), [alive[i] for i in kept]

    def _called_up(self) -> Iterator[Run]:
        """The waiting starts as runs, the most promising first."""
        while self.waiting:
            start = max(self.waiting, key=self.waiting.__getitem__)
            value = self.waiting.pop(start)
            # Starts at one height are on one top, and one run will do for them all.
            for twin in [i for i, v in self.waiting.items() if v > value - self.near]:
                self.twins.append(self.waiting.pop(twin))
            steps = [
                (batch, alive, values) for alive, batch, values in self.history if start in alive
            ]
            *earlier, (theta, _) = [
                (_members(batch, len(alive), [i := alive.index(start)]), float(values[i]))
                for batch, alive, values in steps
            ]
            self.runs.append(Run(self.problem, self.options, theta, earlier))
            yield self.runs[-1]

    def finalists(self) -> list[Run]:
        """The runs so far, the best first. Any that could still win is near its top."""
        if self.history:
            survivors, sound = set(self.history[-1][0]), 0
            for run in self._called_up():
                run.advance(len(run.trace) + self.scaled(12), self.near)
                sound += run.sound
                if sound >= self.scaled(_FINALISTS) or (sound and not survivors & {*self.waiting}):
                    break
        else:
            for steps, share in (10, 1), (25, 1 / 2):
                starts.advance_best(
                    self.runs, steps, max(3, int(share * len(self.runs))), self.near
                )
        for steps, places in (80, _FINALISTS), (300, 2):
            self.runs.sort(key=Run.rank)
            best = self.runs[0].trace[-1]
            hopeful = [run for run in self.runs if _reach(run) >= best or not self.runs[0].sound]
            starts.advance_best(hopeful, self.scaled(steps), self.scaled(places), self.near)
        self.runs.sort(key=Run.rank)
        return self.runs

    def with_a_plain_rival(self, runs: list[Run]) -> list[Run]:
        """If the winner collapsed or is a spike, look among the others for one that is not."""
        if runs[0].sound and not runs[0].spike():
            return runs
        collapsed = not runs[0].sound
        others = (run for group in (runs[1:], self._called_up()) for run in group if run.sound)
        for run in others if collapsed else islice((run for run in others if not run.spike()), 5):
            run.advance(300, self.near)
            if run.sound and not run.spike():
                break
        runs = starts.finish(self.runs)
        # A run that seemed near its top can still collapse on the way there.
        again = runs[0].reason == "degenerate" and self.waiting
        return self.with_a_plain_rival(runs) if again else runs

    def ends(self) -> list[float]:
        return [*(run.end for run in self.runs), *self.waiting.values(), *self.twins]


def _reach(run: Run) -> float:
    """A generous guess at how high a run could yet climb."""
    return run.trace[-1] + min(run.state.remaining, 50 * (run.trace[-1] - run.trace[-8:][0]))


def _distinct(runs: list[Run]) -> list[Run]:
    """The leader, and then those on the same data that stand clearly apart from it."""
    apart = (r for r in runs if r.problem is runs[0].problem and r.sound)
    return [
        runs[0],
        *(r for r in apart if runs[0].trace[-1] - r.trace[-1] > r.problem.weights.mean()),
    ]


def _members(batch: Params, count: int, which: "list[int] | np.ndarray") -> Params:
    K = next(iter(stored(batch).values())).shape[0] // count
    return components(batch, (K * np.asarray(which)[:, None] + np.arange(K)).ravel())
