"""What the laws, and a few sums, show about which methods agree."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emtheory._base.errors import Unavailable
from emtheory.derivation.shortcuts import defines
from emtheory.distributions import Categorical
from emtheory.laws._case import Case
from emtheory.laws._explorer import Explorer
from emtheory.laws._mass import is_normalised, marginal, sums_to_likelihood
from emtheory.laws._mishaps import MethodError

J, L, P, M, S, E = "log_joint", "log_likelihood", "posterior", "m_step", "simulate", "e_step"
NEED_EXPECT = "bound", "decomposition", "q_minus_h", "fisher_identity"

# The methods that each law compares.
COMPARED = {
    "proportional": (J, P),
    "bayes_rule": (J, L, P),
    **dict.fromkeys(NEED_EXPECT, (J, L, P)),
    "fast_e_step": (E, L, P, M),
    "statistics_add": (M, P),
    "m_step_maximizes": (J, M),
    "steps_on_Q": (J, M),
    "steps_on_likelihood": (L, M),
    "ascent": (J, L, P, M),
    "fixed_point": (L, P, M),
    "simulation": (J, S),
    "simulated_latents": (P, S),
}


class Finding(NamedTuple):
    """If methods disagree, one is wrong. If they agree, `sharp` ones are not wrong on their own."""

    methods: tuple[str, ...]
    agree: bool
    sharp: tuple[str, ...] = ()


def findings(explorer: Explorer, holds: Mapping[str, bool]) -> list[Finding]:
    """A law that was skipped is absent from `holds`."""
    found = [Finding(COMPARED[law], False) for law in COMPARED if holds.get(law) is False]
    if not defines(explorer.model, L):  # then the ELBO stood in for ℓ
        found = [Finding(tuple(J if m == L else m for m in f.methods), False) for f in found]
    for law, sharp in {
        "proportional": (P,),  # a term without z does not show
        "m_step_maximizes": (M,),  # nor, in these two, one without θ
        "simulation": (),
        "simulated_latents": (),
        "fixed_point": (),
        "fast_e_step": (E,),
    }.items():
        if holds.get(law):
            found.append(Finding(COMPARED[law][: 1 if law == "fast_e_step" else 3], True, sharp))
    if holds.get("ascent") is False and holds.get("bayes_rule"):
        found.append(Finding((J, M), False))
    summed = holds.get("bayes_rule")
    if holds.get("proportional") is False:
        summed = None
        with suppress(Unavailable, MethodError):
            verdicts = [
                sums_to_likelihood(case) for case in (_typical(explorer), *explorer.centres)
            ]
            # The last centre is where a wrong EM led, which may be beyond the grids.
            summed = None if None in verdicts else all(verdicts[:2])
    if summed is not None:
        found.append(Finding((J, L), summed, (J, L)))
    return found


def normalised_densities(explorer: Explorer, holds: Mapping[str, bool]) -> dict[str, bool]:
    """Whether the likelihood, and the joint summed over z, come to 1, where that can be told."""
    case, model = _typical(explorer), explorer.model
    verdicts = {L: is_normalised(partial(model.log_likelihood, case.theta), case.x)}
    if holds.get("bayes_rule"):
        verdicts[J] = verdicts[L]
    elif "proportional" in holds and (holds["proportional"] or isinstance(case.q, Categorical)):
        verdicts[J] = is_normalised(partial(marginal, case), case.x)
    return {method: verdict for method, verdict in verdicts.items() if verdict is not None}


def unused_parameter(explorer: Explorer) -> str | None:
    """A parameter on which the likelihood depends, but not the joint."""
    case, model = explorer.centres[0], explorer.model
    with suppress(Unavailable, MethodError):
        zs = [case.q.sample(case.rng) for _ in range(5)]
        for name, u in case.directions(case.theta).items():
            thetas = case.theta, case.move(case.theta, u)
            before, after = ([model.log_joint(theta, case.x, z) for z in zs] for theta in thetas)
            ell, moved = (model.log_likelihood(theta, case.x) for theta in thetas)
            if np.array_equal(before, after) and not np.array_equal(ell, moved):
                return name
    return None


def _typical(explorer: Explorer) -> Case:
    """Near the start, which may itself be special, with equal weights or a variance of 1."""
    case = replace(explorer.centres[0])
    return replace(case, theta=case.move(case.theta, case.direction(case.theta)))
