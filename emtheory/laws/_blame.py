"""Which methods to mend.

The joint, the likelihood, the posterior and the M-step state one model four times, and each law
compares some of them. An explanation is a set of methods that takes in one of every group that
disagrees. The simplest is reported, and with it any other that is nearly as simple.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from emtheory._base.errors import Unavailable
from emtheory._base.params import Params
from emtheory.constraints import Real
from emtheory.derivation.model import Model, has_statistics
from emtheory.derivation.shortcuts import defines
from emtheory.derivation.steps import steps_of
from emtheory.laws._case import Case, Violation
from emtheory.laws._evidence import (
    COMPARED,
    NEED_EXPECT,
    E,
    Finding,
    J,
    L,
    M,
    P,
    S,
    findings,
    unused_parameter,
)
from emtheory.laws._explorer import Explorer, Found
from emtheory.laws._family import composed, ignores_r
from emtheory.laws._mishaps import MethodError
from emtheory.laws._report import listed
from emtheory.models import HMM, Mixture

# How surprising each thing is. Only the order of the sums matters.
SLIP = 10
COPIED = 8  # the same slip in the other densities
UNSEEN = 5  # a slip of a kind that a law cannot see
STILL_NORMALISED = 1  # a wrong density that comes to 1
UNNORMALISED = 6  # a right one that does not seem to

_STEPS = {
    "expected_log_joint": J,
    **dict.fromkeys(("statistics", "expected_statistics", "statistics_given", "maximize"), M),
}
_BY_LAW = {
    "closed_form_Q": ("expected_log_joint", J),
    "closed_form_statistics": ("expected_statistics", "statistics"),
}


class Verdict(NamedTuple):
    suspects: tuple[str, ...]  # the likeliest first
    why: str
    sure: bool = True


def blame(
    explorer: Explorer, outcomes: Mapping[str, Found | None], normalised: Mapping[str, bool]
) -> dict[str, Verdict]:
    """A verdict for each law that failed. A skipped law is absent from `outcomes`."""
    verdicts = {
        law: verdict
        for law, found in outcomes.items()
        if found and (verdict := _plain_verdict(explorer, law, found))
    }
    holds = {law: not found for law, found in outcomes.items() if law not in verdicts}
    failed = [law for law, held in holds.items() if not held]
    if "closed_form_Q" in verdicts:  # every law that takes an expectation relies on it
        need_Q = *NEED_EXPECT, "m_step_maximizes", "steps_on_Q", "ascent"
        shared = [law for law in failed if law in need_Q]
        verdicts |= dict.fromkeys(shared, verdicts["closed_form_Q"])
    elif holds.get("proportional") and holds.get("bayes_rule") and {*failed} & {*NEED_EXPECT}:
        why = (
            "Bayes' rule holds point by point, so the densities agree. It is the posterior's "
            "`expect` or `entropy` that is inexact: give it more or better `nodes`."
        )
        verdicts |= {law: Verdict((P,), why) for law in failed if S not in COMPARED[law]}
    holds = {law: held for law, held in holds.items() if law not in verdicts}
    if not all(holds.values()):
        inquiry = _Inquiry(explorer, holds, normalised, outcomes)
        verdicts |= {law: inquiry.verdict(law) for law, held in holds.items() if not held}
    return verdicts


def cannot_run(model: Model, error: MethodError) -> Verdict:
    step = error.method if error.of_family else _STEPS.get(error.method, error.method)
    notes = getattr(error, "__notes__", ["It does not run as it should."])
    return Verdict((method_name(model, step),), " ".join(notes))


def method_name(model: Model, step: str) -> str:
    return _names(model).get(step, step)


def _plain_verdict(explorer: Explorer, law: str, found: Found) -> Verdict | None:
    """A verdict that needs no other law."""
    if found.case and (name := _missing_constraint(explorer, found.case)):
        why = f"The joint is undefined at a negative `{name}`; use Positive()."
        return Verdict(("constraints",), why)
    if isinstance(found.error, MethodError):
        return cannot_run(explorer.model, found.error)
    if law == "sampling":
        return Verdict((P,), "The posterior's `sample` disagrees with its `nodes`.")
    if law == "closed_form_statistics" and M in _names(explorer.model):
        inner = composed(explorer.model)
        if inner and defines(inner.family, "summed_statistics"):
            return Verdict(("summed_statistics", "statistics"), "It disagrees with `statistics`.")
        return Verdict(("statistics",), "Each row's statistics must be proportional to its r.")
    if law in _BY_LAW:
        fast, slow = _BY_LAW[law]
        return Verdict((_STEPS[fast],), f"`{fast}` disagrees with `{slow}`. Either may be wrong.")
    if law == "normalised":
        why = "It does not come to 1, so it lacks a factor"
        why += ", unless `sample` is wrong too." if len(found.error.suspects) > 1 else "."
        return Verdict(found.error.suspects, why)
    if law == "family_weights":
        return Verdict(("statistics",), "Each statistic must be proportional to r.")
    if law == "family_shortcuts":
        why = f"It disagrees with `{found.error.suspects[1]}`. Either may be wrong."
        return Verdict(found.error.suspects, why)
    return None


class _Inquiry:
    """The explanations of the laws that failed, simplest first."""

    def __init__(
        self,
        explorer: Explorer,
        holds: Mapping[str, bool],
        normalised: Mapping[str, bool],
        outcomes: Mapping[str, Found | None],
    ) -> None:
        self.explorer, self.model, self.holds = explorer, explorer.model, holds
        self.normalised, self.findings = dict(normalised), findings(explorer, holds)
        self.unused = unused_parameter(explorer)
        self.wrong_steps = {
            law: found.error.suspects[0]
            for law in ("steps_on_Q", "steps_on_likelihood")
            if (found := outcomes.get(law)) and isinstance(found.error, Violation)
        }
        self.names = _names(self.model)
        if self.names:
            self._look_into_family(outcomes)
        # If one density comes to 1 and the other does not, the other is wrong.
        certain = [m for m, ok in normalised.items() if not ok and any(normalised.values())]
        self.findings += [Finding((m,), False) for m in certain + [J] * bool(self.unused)]
        methods = list(dict.fromkeys(map(self._name, (M, P, J, L, S, E))))
        costs = {
            group: self._cost(group)
            for size in range(1, len(methods) + 1)
            for group in combinations(methods, size)
        }
        self.explanations: dict[tuple[str, ...], float] = {}
        for group in sorted(costs, key=costs.__getitem__):
            adds_nothing = any({*simpler} <= {*group} for simpler in self.explanations)
            if costs[group] <= min(costs.values()) + SLIP and not adds_nothing:
                self.explanations[group] = costs[group]

    def _look_into_family(self, outcomes: Mapping[str, Found | None]) -> None:
        if "normalised" in outcomes:
            self.normalised = dict.fromkeys((J, L), not outcomes["normalised"])
        uneven = outcomes.get("family_weights") or outcomes.get("statistics_add")
        if M in self.names and (uneven or ignores_r(self.explorer.centres[0])):
            self.names[M] = "statistics"
        if (found := outcomes.get("family_shortcuts")) and isinstance(found.error, Violation):
            fast, slow = found.error.suspects  # the model runs on the short cut
            roles = [M] if slow == "statistics" else [J, L, P]
            self.names |= {role: fast for role in roles if role in self.names}

    def _name(self, role: str) -> str:
        return self.names.get(role, role)

    def _spoilt(self, group: tuple[str, ...]) -> set[str]:
        """These methods, and any density that is built on one of them."""
        wrong = {role for role in (J, L, P, M, S, E) if self._name(role) in group}
        uses = self.explorer.guard.uses
        return wrong | {role for role in (J, L, P) if uses[role] & wrong}

    def _cost(self, group: tuple[str, ...]) -> float:
        wrong, copies, unseen = self._spoilt(group), 0, False
        cost: float = SLIP * len(group)
        for methods, agree, sharp in self.findings:
            among = wrong & {*methods}
            if not agree:
                cost += 0 if among else np.inf
            elif len(among) == 1 and among <= {*sharp}:
                cost += 10 * SLIP
            elif len(among) == 2 and {*methods} <= {J, L, P}:
                copies += len({*map(self._name, methods)} & {*group}) == 2
            elif among:
                unseen = True
        # Both laws see how the joint depends on θ, so a wrong joint should break both or neither.
        on_theta = {self.holds.get("m_step_maximizes"), self.holds.get("simulation")}
        if on_theta == {True, False} and wrong.isdisjoint((M, S)):
            cost += SLIP
        for method, ok in self.normalised.items():
            if ok == (method in wrong):
                cost += STILL_NORMALISED if ok else UNNORMALISED
        return cost + UNSEEN * unseen + (COPIED - SLIP * copies if copies else 0)

    def verdict(self, law: str) -> Verdict:
        least = min(self.explanations.values())
        likely = [group for group, cost in self.explanations.items() if cost - least < UNSEEN]
        common = [name for name in likely[0] if all(name in group for group in likely)]
        # The joint comes first, since the others are derived from it.
        named = sorted(common or likely[0], key=lambda name: name != self._name(J))
        step = next((m for m in named if self._spoilt((m,)) & {*COMPARED[law]}), named[0])
        sentences = self._case_against(step)
        rest = [[name for name in group if name not in common] for group in likely]
        if not common:
            sentences.append(f"But the laws cannot tell whether {_or(rest)}.")
        elif others := [name for name in common if name != step]:
            sentences.append(f"Probably {_or([others])} too.")
        if common and len(likely) > 1:
            sentences.append(f"Besides, {_or(rest)}.")
        if unlikely := [group for group in self.explanations if group not in likely]:
            sentences.append(f"It is also possible that {_or(unlikely)}.")
        suspects = [step, *(name for group in self.explanations for name in group)]
        for one, other in ("maximize", "statistics"), ("statistics", "maximize"):
            if one in suspects and other not in suspects:
                sentences.append(f"A slip in `{other}` would look the same as one in `{one}`.")
                suspects.append(other)
        sure = all(step in group for group in self.explanations)
        why = " ".join(sentences)
        if self.wrong_steps:
            culprit = self.wrong_steps.get(law, next(iter(self.wrong_steps.values())))
            suspects = [culprit if name == M else name for name in suspects]
            why = why.replace(f"`{M}`", f"`{culprit}`")
        return Verdict(tuple(dict.fromkeys(suspects)), why, sure)

    def _case_against(self, step: str) -> list[str]:
        roles = {role for role in (J, L, P, M, S, E) if self._name(role) == step}
        pairs = [f.methods for f in self.findings if not f.agree and len(f.methods) == 2]
        against = (self._name(m) for pair in pairs if roles & {*pair} for m in pair)
        others = [name for name in dict.fromkeys(against) if name != step]
        sentences = [f"It disagrees with {listed(others) if others else 'the other methods'}."]
        if roles == {P} and self.holds.get("proportional") is False:
            sentences = ["It is not proportional to the joint."]
        if roles == {E}:
            sentences = ["It disagrees with the methods that it replaces."]
        if J in roles and self.unused:
            sentences.append(f"It does not depend on `{self.unused}`, so it lacks a term.")
        if any(self.normalised.get(role) is False for role in roles):
            sentences.append("It does not seem to sum or integrate to 1.")
        if M in roles:
            if self.holds.get("statistics_add") is False:
                return ["A unit's `statistics` must depend on that unit alone; do not average."]
            if self.holds.get("m_step_maximizes") is False:
                sentences = [f"The M-step does not maximise the Q that `{self._name(J)}` defines."]
            if self.wrong_steps:
                sentences = ["It misses the target that `conditional` declares for it."]
            if defines(self.model, "log_prior"):
                target = "its target" if steps_of(self.model) else "Q"
                sentences.append(
                    f"It must maximise {target} + log p(θ), so look at `log_prior` too."
                )
            if has_statistics(self.model) and step == M:
                sentences.append("Look in `statistics` and `maximize`.")
        return sentences


def _or(groups: Iterable[Sequence[str]]) -> str:
    return ", or ".join(f"{listed(g)} {'is' if len(g) == 1 else 'are'} wrong" for g in groups)


def _names(model: Model) -> dict[str, str]:
    """For each step that a mixture or a chain leaves to its family, the family's method."""
    inner = composed(model)
    if inner is None:
        return {}
    base = Mixture if isinstance(inner, Mixture) else HMM

    def inherits(*methods: str) -> bool:
        return all(getattr(type(inner), name) is getattr(base, name) for name in methods)

    names = {role: "log_density" for role in (J, L, P) if inherits(role)}
    if inherits(M, "maximize", "statistics", "expected_statistics", "statistics_given"):
        names[M] = "maximize"
    if inherits(S):
        names[S] = "sample"
    if base is Mixture and inherits(E) and defines(inner.family, "mixture_e_step"):
        names[E] = "mixture_e_step"
    return names


def _missing_constraint(explorer: Explorer, case: Case) -> str | None:
    """A parameter that strayed to a negative value, at which the model means nothing."""
    model, first = explorer.model, explorer.centres[0]

    def undefined(theta: Params) -> bool:
        try:
            return bool(np.isnan(first.problem.Q(theta, first.q)))
        except (MethodError, Unavailable):
            return True

    for name, value in [*case.theta.items(), *case.old.items()]:
        strayed = isinstance(model.constraints.get(name, Real()), Real) and (value < 0).any()
        if strayed and undefined(first.theta.replace(**{name: value})) > undefined(first.theta):
            return name
    return None
