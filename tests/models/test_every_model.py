"""What holds for every shipped model."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import settings
from numpy.testing import assert_allclose

import emtheory as em
from emtheory.laws import _checker
from tests.cases import CASES
from tests.models.shipped import SHIPPED, shipped


def test_no_model_is_left_out():
    exported = {name for name in em.models.__all__ if hasattr(getattr(em.models, name), "start")}
    exported -= {"Mixture", "HMM"}  # which test_families.py tries with every family
    exported -= {"LinearMixed", "StateSpace"}  # which have test files of their own
    assert {type(model).__name__ for model, _ in SHIPPED} == exported
    assert {name.partition("-")[0] for name in CASES} == exported


@shipped
def test_it_passes_the_checker(model, x, monkeypatch):
    # tests/claims has tried these laws on the same models, but for those with a prior or a floor.
    tried = {"bound", "decomposition", "q_minus_h", "fisher_identity", "ascent"}
    if settings.default.derandomize and not re.search("prior|floor", repr(model)):
        rest = [law for law in _checker.LAWS if law.name not in tried]
        monkeypatch.setattr(_checker, "LAWS", rest)
    report = em.laws.check(model, x)
    assert report.ok, report
    assert {"bayes_rule", "m_step_maximizes", "simulation"} <= set(report.passed)


@shipped
@pytest.mark.parametrize("faster", [em.SQUAREM(), em.Anderson()], ids=repr)
def test_an_accelerator_ends_where_em_does(model, x, faster):
    start = em.fit(model, x, rng=0, max_iter=20, tol=0).theta
    plain, fast = (em.fit(model, x, init=start, algorithm=a) for a in (em.EM(), faster))
    assert np.diff(fast.trace).min() > -1e-10
    assert fast.trace[-1] == pytest.approx(plain.trace[-1], abs=1e-6)


@shipped
def test_two_kinds_of_standard_error_agree_and_a_missing_one_is_explained(model, x):
    theta = em.fit(model, x, rng=0, algorithm=em.SQUAREM(), tol=1e-11).theta
    with warnings.catch_warnings(record=True, action="always") as caught:
        oakes, hessian = (
            np.concatenate([*map(np.ravel, em.standard_errors(model, theta, x, method=m).values())])
            for m in ("oakes", "hessian")
        )
    assert_allclose(oakes, hessian, rtol=2e-3, atol=1e-9)
    assert np.isfinite(oakes).any()
    assert np.isnan(oakes).any() == any(w.category is em.InformationWarning for w in caught)
