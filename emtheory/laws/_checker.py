"""Try every law on a model, and report."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest import SkipTest

import numpy as np

from emtheory._base.errors import Unavailable
from emtheory._base.types import Data, Seed, Theta
from emtheory._data.arrays import gap_hint
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model, require_model
from emtheory.derivation.shortcuts import defines
from emtheory.derivation.steps import steps_of
from emtheory.laws import _boundaries, _consistency, _family, _identities, _steps
from emtheory.laws._blame import Verdict, blame, cannot_run, method_name
from emtheory.laws._case import Violation
from emtheory.laws._evidence import COMPARED, J, L, M, P, normalised_densities
from emtheory.laws._explorer import Explorer, Found, Law
from emtheory.laws._guard import Guard, with_line
from emtheory.laws._m_step import advice
from emtheory.laws._mishaps import MethodError
from emtheory.laws._report import Failure, Report
from emtheory.laws._trial import has_own_m_step

_ELBO = "chapter 5, The ELBO and the KL gap"
_EM = "chapter 6, The EM algorithm"
_OWN = "chapter 13, Derive EM for your own model"
_RELATIVES = "chapter 19, Relatives of EM"

# The most basic first, each with the chapter that explains it.
_OF_FAMILY = _family.family_shortcuts, _family.family_weights, _family.normalised
_OF_STEPS = _steps.steps_on_Q, _steps.steps_on_likelihood
LAWS: dict[Law, str] = {
    **dict.fromkeys(_OF_FAMILY, _OWN),
    _consistency.proportional: _ELBO,
    _identities.bayes_rule: _ELBO,
    _consistency.closed_form_Q: _OWN,
    _consistency.closed_form_statistics: _OWN,
    _consistency.fast_e_step: _OWN,
    _identities.bound: "chapter 4, Jensen's bound",
    _identities.decomposition: _ELBO,
    _identities.q_minus_h: _EM,
    _identities.fisher_identity: _EM,
    _consistency.statistics_add: _EM,
    _identities.m_step_maximizes: _EM,
    **dict.fromkeys(_OF_STEPS, _RELATIVES),
    _identities.ascent: _EM,
    _consistency.fixed_point: _EM,
    _boundaries.boundaries: _OWN,
    _consistency.sampling: _OWN,
    _consistency.simulation: _OWN,
    _consistency.simulated_latents: _OWN,
}


def check(model: Model, x: Data, *, init: Theta | None = None, rng: Seed = 0) -> Report:
    """Test a derivation of EM, and say which steps may be wrong.

    The laws are tried at parameters round ``model.start(x, rng)`` (or ``init``), round the fit and
    near their boundaries, on up to 300 units of ``x`` and on simulated data. Long sequences are cut
    into pieces. An exception or a wrong shape in the model, its family or its posterior becomes a
    failure that names the method and the line.

    A pass shows that the methods describe one and the same model, which need not be the model that
    you meant. It cannot see a slip made alike in every method, or one that shows only on other
    data or far from the parameters explored. It does not try ``draw`` or ``variational_step``. A
    numerical M-step may miss the maximum by as much as its own answers scatter, up to 0.001 nats,
    or by a millionth of a nat if that is under 0.05% of a parameter. One that is not meant to
    reach it should set ``partial_m_step = True``. Each `conditional` step is tested on its own,
    against its own target.

    Returns
    -------
    Report

    Examples
    --------
    >>> class Hasty(em.models.NoisyCoin):
    ...     def posterior(self, theta, x):
    ...         return em.distributions.Categorical(np.zeros((len(x), 2)))
    >>> report = em.laws.check(Hasty(), [1, 1, 1, 0, 0])
    >>> print(report.ok, report.failures[0].step)
    False posterior
    """
    require_model(model)
    guard, rng = Guard(model), np.random.default_rng(rng)
    if init is not None:  # a bad argument is the caller's error, and no fault of the model
        with suppress(MethodError):
            init = checked_inputs(guard.model, init, x, "init")[0]
    # The search goes where logs overflow on purpose.
    with np.errstate(all="ignore"):
        try:
            prepared = guard.model.prepare(x)
            return _check(model, Explorer(guard, prepared, init, rng))
        except Exception as raised:
            mishap = guard.explain(raised)
    failure = _failure(model, "methods_run", _OWN, Found(mishap, None), cannot_run(model, mishap))
    with suppress(TypeError, ValueError):  # the data may be the very thing that is wrong
        failure = replace(failure, diagnosis=failure.diagnosis + gap_hint(x))
    skipped = {law.__name__: "the methods must run first" for law in _laws(model)}
    return Report(model=repr(model), passed=(), skipped=skipped, failures=(failure,))


def cases(
    model: Model, x: Data, *, init: Theta | None = None, rng: Seed = 0
) -> list[Callable[[], None]]:
    """The laws of `check` as test cases, each of which passes, fails or skips when called::

        @pytest.mark.parametrize("law", em.laws.cases(MyModel(), x))
        def test_my_model(law):
            law()

    The laws are tried once, when the first case is called.

    Returns
    -------
    list of functions
        Each is named after its law, and takes no arguments.

    Examples
    --------
    >>> laws = em.laws.cases(em.models.NoisyCoin(), [1, 1, 1, 0, 0])
    >>> print(*(law.__name__ for law in laws[:3]))
    methods_run proportional bayes_rule
    >>> laws[2]()
    """
    report = cache(lambda: check(model, x, init=init, rng=rng))

    def case(name: str) -> Callable[[], None]:
        def law() -> None:
            for failure in report().failures:
                if failure.law == name:
                    raise AssertionError(repr(failure))
            if name in report().skipped:
                raise SkipTest(report().skipped[name])

        law.__name__ = name
        return law

    return [case(name) for name in ("methods_run", *(law.__name__ for law in _laws(model)))]


def _laws(model: Model) -> list[Law]:
    applies: dict[Law, object] = {
        **dict.fromkeys(_OF_FAMILY, _family.composed(model)),
        _identities.m_step_maximizes: not steps_of(model),
        _steps.steps_on_Q: any(step.on_Q for step in steps_of(model)),
        _steps.steps_on_likelihood: any(not step.on_Q for step in steps_of(model)),
    }
    return [law for law in LAWS if applies.get(law, True)]


def _check(model: Model, explorer: Explorer) -> Report:
    laws, tried, skipped = _laws(model), {}, {}
    # `simulate` is tried first, so that the other laws use its data only if it is right.
    for law in sorted(laws, key=lambda law: law is not _consistency.simulation):
        try:
            tried[law] = _try(explorer, law)
        except Unavailable as why:
            skipped[law] = str(why).partition(";")[0]
    outcomes = {law.__name__: tried[law] for law in laws if law in tried}
    holds = {law: not found for law, found in outcomes.items()}
    normalised = normalised_densities(explorer, holds)
    if holds.get("normalised"):  # `sample` has shown the support, however unusual
        normalised = {}
    verdicts = blame(explorer, outcomes, normalised)
    untested = _untested(model, holds)
    return Report(
        model=repr(model),
        passed=("methods_run", *(law for law, held in holds.items() if held)),
        skipped={law.__name__: skipped[law] for law in laws if law in skipped},
        failures=tuple(
            _failure(model, law.__name__, LAWS[law], found, verdicts[law.__name__])
            for law in laws
            if (found := tried.get(law))
        ),
        untested=untested,
        complete=not any(m in (J, L, P, M) and _defines(model, m) for m in untested),
        remarks=(*explorer.remarks.values(), *([] if verdicts else _remarks(explorer, normalised))),
    )


def _try(explorer: Explorer, law: Law) -> Found | None:
    if law is _consistency.simulation:
        found = explorer.check_whole(law, explorer.centres)
        explorer.can_simulate = found is None
        return found
    if law in (_consistency.sampling, _consistency.simulated_latents, *_OF_FAMILY):
        return explorer.check_whole(law, explorer.centres)
    if law is _consistency.fixed_point:
        if not explorer.settled:
            raise Unavailable("EM did not settle away from the boundary in the steps allowed")
        return explorer.check_whole(law, explorer.centres[-1:])
    if law is _boundaries.boundaries:
        if len(explorer.centres) == 1:
            raise Unavailable("EM could not be run")
        return explorer.check_whole(law, explorer.centres[-1:]) if explorer.at_edge else None
    if law is _identities.m_step_maximizes:
        if explorer.model.partial_m_step:
            raise Unavailable("the model declares a partial M-step")
        if not has_own_m_step(explorer.model):
            raise Unavailable("the M-step is the package's numerical one")
    takes_m_step = law in (_identities.m_step_maximizes, _identities.ascent, *_OF_STEPS)
    pointwise = law in (_consistency.proportional, _identities.bayes_rule)
    also = explorer.near_edges() if pointwise else []
    if pointwise or law in (_consistency.fast_e_step, _identities.m_step_maximizes):
        also += explorer.uncut
    return explorer.search(law, takes_m_step=takes_m_step, also=also)


def _defines(model: Model, method: str) -> bool:
    return has_own_m_step(model) if method == M else defines(model, method)


def _untested(model: Model, tried: Collection[str]) -> tuple[str, ...]:
    """The methods that no law compared with another. The three densities count even if absent."""
    compared = {
        **COMPARED,
        "statistics_add": (),
        "fast_e_step": ("e_step",),
        "closed_form_Q": ("expected_log_joint",),
        "closed_form_statistics": ("expected_statistics",),
    }
    tested = {m for law in tried for m in compared.get(law, ()) if _defines(model, m)}
    if _family.composed(model) and model.partial_m_step:  # then it has none, without θ
        tested.add("expected_statistics")
    optional = M, "expected_log_joint", "expected_statistics", "simulate", "draw"
    wanted = [J, L, P, *(m for m in (*optional, "variational_step") if _defines(model, m))]
    return tuple(method for method in wanted if method not in tested)


def _remarks(explorer: Explorer, normalised: dict[str, bool]) -> list[str]:
    """What is worth saying about a model that broke no law."""
    remarks = []
    if normalised.get(L) is False:
        remarks.append(
            f"`{method_name(explorer.model, L)}` does not sum or integrate to 1 over any of the "
            "usual supports. Unless x has another, the densities all lack a factor."
        )
    if defines(explorer.model, P) and (found := _boundaries.nan_on_a_boundary(explorer.centres[0])):
        remarks.append(
            f"`{method_name(explorer.model, found[0])}` gives NaN at {found[1]}, where it has a "
            f"finite limit. EM did not go there, but on other data it may. {_boundaries.REMEDY}."
        )
    return remarks


def _failure(model: Model, law: str, chapter: str, found: Found, verdict: Verdict) -> Failure:
    error, case = found.error, found.case
    message = with_line(error, model) if isinstance(error, MethodError) else str(error)
    if case and law == "m_step_maximizes" and isinstance(error, Violation):
        message += advice(case)
    return Failure(
        law=law,
        step=verdict.suspects[0],
        suspects=verdict.suspects,
        diagnosis=verdict.why,
        sure=verdict.sure,
        message=message,
        numbers=error.numbers if isinstance(error, Violation) else {},
        example={"x": case.x, "theta": case.theta, "old": case.old} if case else {},
        chapter=chapter,
    )
