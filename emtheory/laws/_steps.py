"""The laws of an M-step that is made of conditional steps."""

from functools import partial

import numpy as np

from emtheory.constraints import violation
from emtheory.derivation.steps import Step, steps_of
from emtheory.laws._case import Case, NotApplicable, between, collapsed, finite, suspecting
from emtheory.laws._m_step import levels_off


def steps_on_Q(case: Case) -> None:
    """Each step on Q maximises it over the step's own parameters."""
    _try_steps(case, on_Q=True)


def steps_on_likelihood(case: Case) -> None:
    """Each step on ℓ maximises it over the step's own parameters."""
    _try_steps(case, on_Q=False)


def _try_steps(case: Case, *, on_Q: bool) -> None:
    # All start from the same θ, so that a wrong step cannot spoil the test of the next.
    for step in steps_of(case.model):
        if step.on_Q == on_Q:
            with suspecting(step.method):
                _try_step(case, step)


def _try_step(case: Case, step: Step) -> None:
    # q need not be the posterior at θ: a step on Q must serve after other steps have moved θ.
    model, old, target = case.model, case.theta, "Q" if step.on_Q else "ℓ"
    new = step.take(model, old, case.x, case.q)
    if violation(model.constraints, new) or collapsed(model, old, new):
        raise NotApplicable
    height = partial(step.height, model, x=case.x, q=case.q)
    before, best = height(old), height(new)
    finite(before)
    after, slack = f"{target} after `{step.method}`", case.shortfall + 1e-6
    case.at_most({f"{target} before": before, after: best}, slack=slack)
    if step.partial or step.is_held(model):
        return
    rivals = {"Going 0.1% of the way back does better.": between(new, old, 1e-3)}
    for name, u in case.directions(new).items():
        if name in step.parameters:
            # Jump to the top of the parabola through three nearby points.
            up, down = (height(case.move(new, t * u)) for t in (1e-3, -1e-3))
            top = np.clip(1e-3 * (up - down) / (2 * max(2 * best - up - down, 1e-12)), -1, 1)
            rival = case.move(new, np.nan_to_num(top) * u)
            if height(rival) > best + slack and not levels_off(case, height, new, top * u):
                rivals[f"Changing `{name}` alone does better."] = rival
    for note, rival in rivals.items():
        case.at_most({f"{target} at a rival θ": height(rival), after: best}, slack=slack, note=note)
