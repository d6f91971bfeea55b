"""How accurate an M-step is, and what a wrong one should have returned."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from emtheory._base.errors import Degenerate, Unavailable
from emtheory._base.params import Params
from emtheory._numerics.coordinates import Coordinates
from emtheory.constraints import entry
from emtheory.laws._case import Case, NotApplicable, Violation, between
from emtheory.laws._mishaps import MethodError

MOST_SHORTFALL = 1e-3  # nats
_MISHAPS = Degenerate, MethodError, NotApplicable, Unavailable, Violation


def shortfall(case: Case) -> float:
    """The nats by which the M-step may miss the maximum, from the scatter of its answers.

    A formula, right or wrong, is a smooth function of q and does not care where it starts. An
    optimiser stops somewhere else each time. A slip moves all its answers alike, so adds nothing.
    """
    # A wrong posterior may jump at a θ as special as the start.
    theta = case.move(case.theta, case.direction(case.theta) / 10)
    case, scatter = replace(case, old=theta), [0.0]
    problem = case.problem

    def apart(a: Params, b: Params) -> float:
        """The fall in Q from its top, over the distance from a to b."""
        ends = problem.Q(a, case.q) + problem.Q(b, case.q)
        return abs(4 * problem.Q(between(a, b, 0.5), case.q) - 2 * ends)

    with suppress(*_MISHAPS):
        new = problem.m_step(theta, case.q)
        for _ in range(4):
            u = case.direction(theta)
            near = (case.move(theta, t * u) for t in (0.003, -0.003))
            up, down = (problem.m_step(t, problem.posterior(t)) for t in near)
            scatter.append(apart(new, between(up, down, 0.5)))
            if not case.model.partial_m_step:
                scatter.append(apart(new, problem.m_step(case.move(theta, u), case.q)))
    return float(min(20 * np.nanmax(scatter), MOST_SHORTFALL))


def is_negligible(case: Case, violation: Violation) -> bool:
    """Whether the M-step missed by only a millionth of a nat, and by under 0.05% of a parameter.

    An optimiser with a fixed start may stop that short every time, so with no scatter to measure.
    """
    rival, reached = violation.numbers.values()
    if not rival - reached < 2e-6 or not (found := _better(case)):
        return False
    _, was, better = found
    return abs(better - was) < 5e-4 * abs(better)


def levels_off(case: Case, height: Callable, theta: Params, u: np.ndarray) -> bool:
    """Whether the height creeps up to a limit along u, so that any search must stop short.

    On rows with light tails, the likelihood does so in a t's degrees of freedom.
    """
    with suppress(*_MISHAPS):
        unit = u / abs(u / case.steps).max()
        gains = np.diff([height(case.move(theta, t * unit)) for t in (0, 1, 2, 4, 8)])
        return bool(gains.min() > -MOST_SHORTFALL and gains.sum() < 1)
    return False


def advice(case: Case) -> str:
    if not (found := _better(case)):
        return ""
    return " The M-step returned {} = {:.6g}, but {:.6g} is better.".format(*found)


def _better(case: Case) -> tuple[str, float, float] | None:
    """An entry of the parameter whose change raises Q most, its value, and a better one."""
    with suppress(*_MISHAPS):
        new = case.problem.m_step(case.old, case.q)
        # From θ′ too, since a search cannot leave a boundary on which the answer lies.
        rivals = [
            (_climb(case, new.replace(**{name: start[name]}), name), name)
            for name in new
            for start in (new, case.old)
        ]
        (height, best), name = max(rivals, key=lambda rival: rival[0][0])
        if height > case.problem.Q(new, case.q):
            change = abs(best[name] - new[name]) / (abs(best[name]) + abs(new[name]) + 1e-300)
            index = np.argwhere(change == change.max())[0]
            return entry(name, index), float(new[name][*index]), float(best[name][*index])
    return None


def _climb(case: Case, theta: Params, name: str) -> tuple[float, Params]:
    """Raise Q by Newton steps in each entry of one parameter."""

    def Q(u: np.ndarray) -> float:
        return float(np.nan_to_num(case.problem.Q(case.move(theta, u), case.q), nan=-1e300))

    labels = Coordinates(case.model.constraints, theta).labels
    own = [label.partition("[")[0] == name for label in labels]
    axes, height = (case.steps * np.eye(len(labels)))[own], Q(np.zeros(len(labels)))
    for _ in range(8 if len(axes) < 20 else 1):
        before = height
        for u in axes:
            up, down = Q(1e-2 * u), Q(-1e-2 * u)
            top = np.clip(1e-2 * (up - down) / (2 * max(2 * height - up - down, 1e-12)), -20, 20)
            for t in (top, top / 4, top / 16):
                if (reached := Q(t * u)) > height:
                    theta, height = case.move(theta, t * u), reached
                    break
        if height - before < 1e-8:
            break
    return height, theta
