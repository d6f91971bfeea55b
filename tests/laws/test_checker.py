"""The checker catches each slip and names its step, and leaves correct models alone."""

import random
import sys
import warnings
from unittest import SkipTest

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.errors import FailedHealthCheck, Unsatisfiable
from scipy import stats

import emtheory as em
from emtheory.distributions import Distribution, Gamma
from emtheory.laws._case import finite
from tests.cases import for_models
from tests.laws import readers
from tests.laws.readers import DATA
from tests.laws.slips import SLIPS, Slip

SEEDS = range(1 if settings.default.derandomize else 50)


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_caught_and_its_step_named(name):
    slip = SLIPS[name]
    report = em.laws.check(slip.build(), DATA[slip.model])
    assert not report.ok
    assert {failure.step for failure in report.failures} == {slip.step}


@pytest.mark.parametrize("rng", SEEDS)
@pytest.mark.parametrize("model", DATA)
def test_a_correct_model_raises_no_alarm(model, rng):
    report = em.laws.check(model(), DATA[model], rng=rng)
    assert report.ok, report
    assert {"bayes_rule", "decomposition", "fisher_identity", "ascent"} <= set(report.passed)
    assert not report.untested
    assert not any("integrate" in remark for remark in report.remarks)


def test_a_failure_has_a_small_example_that_reproduces_it():
    model = SLIPS["variance passed as a standard deviation"].build()
    report = em.laws.check(model, DATA[readers.TwoNormals])
    failure = next(failure for failure in report.failures if failure.law == "decomposition")
    x, theta = failure.example["x"], failure.example["theta"]
    assert len(x) <= 3
    assert failure.numbers["ℓ(θ)"] == em.log_likelihood(model, theta, x)
    for text in (str(report), report._repr_html_()):
        assert "Mend" in text
        assert "chapter 5" in text


@pytest.mark.parametrize(
    ("step", "right", "wrong", "words"),
    [
        ("posterior", "Gamma(5 / 2,", "Gama(5 / 2,", "raised NameError"),
        ("posterior", "return Gamma(5 / 2,", "return (5 / 2,", "must return a Distribution"),
        ("posterior", "(x - theta.loc) ** 2", "(x[0] - theta.loc) ** 2", r"but x has 66"),
        ("log_joint", "return np.log(4", "np.log(4", "returned None"),
        ("log_likelihood", "np.sqrt(theta.variance))", "1).sum()", "one value a unit"),
        ("m_step", '{"loc": loc,', '{"location": loc,', "location"),
        ("m_step", 's["n"]', 's["count"]', "KeyError: 'count'"),
        ("m_step", "def maximize", "def maximise", "`maximize` is not defined"),
        ("start", "x.var()", "-1", "variance is -1"),
    ],
)
def test_code_that_cannot_run_gets_a_plain_message(step, right, wrong, words):
    model = Slip(readers.StudentT, step, right, wrong).build()
    (failure,) = em.laws.check(model, DATA[readers.StudentT]).failures
    assert (failure.law, failure.step) == ("methods_run", step)
    assert words in failure.message
    assert "at line" in failure.message or step == "start" or "not defined" in words


def test_a_partial_step_can_be_declared_but_must_still_be_right_in_the_end():
    for name, ok in (("variance about the old mean", True), ("weights never updated", False)):
        model = SLIPS[name].build()
        model.partial_m_step = True
        assert em.laws.check(model, DATA[readers.TwoNormals]).ok == ok


def test_an_inexact_expect_is_blamed_as_such():
    class Coarse(Gamma):
        def nodes(self):
            return [(weight, 1.01 * z) for weight, z in super().nodes()]

    class Model(readers.StudentT):
        def posterior(self, theta, x):
            exact = super().posterior(theta, x)
            return Coarse(exact.shape, exact.rate)

    first = em.laws.check(Model(), DATA[readers.StudentT]).failures[0]
    assert first.step == "posterior"
    assert "inexact" in first.diagnosis


@pytest.mark.parametrize(
    ("method", "wrong", "words"),
    [
        ("nodes", Distribution.nodes, "does not define `nodes`"),
        ("nodes", lambda q: [(2 * w, z) for w, z in Gamma.nodes(q)], "sum to 2"),
        ("sample", lambda q, rng: rng.gamma(q.shape, q.rate), "over draws"),
    ],
)
def test_a_faulty_distribution_is_blamed_on_the_posterior(method, wrong, words):
    class Model(readers.StudentT):
        def posterior(self, theta, x):
            exact = super().posterior(theta, x)
            return type("Own", (Gamma,), {method: wrong})(exact.shape, exact.rate)

    (failure,) = em.laws.check(Model(), DATA[readers.StudentT]).failures
    assert failure.step == "posterior"
    assert words in failure.message


def test_an_undeclared_simplex_is_not_blamed_on_the_m_step():
    model = Slip(readers.BloodGroups, "", "Simplex()", "UnitInterval()").build()
    (failure,) = em.laws.check(model, DATA[readers.BloodGroups]).failures
    assert failure.step == "constraints"


@pytest.mark.parametrize("rng", range(4))
def test_an_undeclared_positive_parameter_is_not_blamed_on_the_posterior(rng):
    """The slip does no harm until the search strays below zero, so the counts here are small."""
    model = Slip(readers.ExtraZeros, "", "Positive()", "Real()").build()
    report = em.laws.check(model, np.array([0, 0, 1, 0, 2, 0]), rng=rng)
    assert {failure.step for failure in report.failures} == {"constraints"}


@pytest.mark.parametrize("init", [None, {"loc": 0, "variance": 1}])
def test_a_constraint_without_brackets_is_named(init):
    model = Slip(readers.StudentT, "", "Positive()", "Positive").build()
    (failure,) = em.laws.check(model, DATA[readers.StudentT], init=init).failures
    assert failure.step == "constraints"
    assert "`variance`" in failure.message and "Positive()" in failure.message


@pytest.mark.parametrize("groups", [12, 250])
def test_a_variance_about_the_old_mean_is_caught_though_em_never_moves_the_mean(groups):
    class Balanced(readers.RandomIntercepts):
        def start(self, x, rng):
            return {"mean": np.mean(x), "between": np.var(x), "within": np.var(x)}

        def log_likelihood(self, theta, x):
            covariance = theta.within * np.eye(8) + theta.between
            return np.atleast_1d(stats.multivariate_normal.logpdf(x - theta.mean, cov=covariance))

        def summaries(self, x):
            return np.full(len(x), 8), x.mean(axis=1), x.var(axis=1)

        def m_step(self, theta, x, q):
            between = np.mean((q.mean - theta.mean) ** 2 + q.variance)
            return {**super().m_step(theta, x, q), "between": between}

    rng = np.random.default_rng(0)
    report = em.laws.check(Balanced(), rng.normal(rng.normal(5, 2, (groups, 1)), 1, (groups, 8)))
    assert {failure.step for failure in report.failures} == {"m_step"}, report


def test_a_check_changes_no_global_state_and_can_be_repeated():
    def state():
        return sys.gettrace(), list(warnings.filters), random.getstate()

    before, seen = state(), []

    class Watched(readers.BloodGroups):
        def maximize(self, theta, s):
            assert state() == before
            seen.append(theta.alleles[0])
            return super().maximize(theta, s)

    for _ in range(2):
        assert em.laws.check(Watched(), DATA[readers.BloodGroups]).ok
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_a_wrong_closed_form_is_caught():
    class Model(readers.StudentT):
        def expected_statistics(self, x, q, weights):
            unweighted = self.statistics(x, q.mean)
            return {name: np.sum(t * np.ones(len(x))) for name, t in unweighted.items()}

    failures = em.laws.check(Model(), DATA[readers.StudentT]).failures
    assert [(f.law, f.step) for f in failures] == [("shortcuts", "m_step")]


def test_the_stated_blind_spot_is_real():
    class Unnormalised(readers.StudentT):
        def log_joint(self, theta, x, z):
            return super().log_joint(theta, x, z) + 1

        def log_likelihood(self, theta, x):
            return super().log_likelihood(theta, x) + 1

    report = em.laws.check(Unnormalised(), DATA[readers.StudentT])
    assert report.ok
    assert "does not sum or integrate to 1" in report.remarks[0]


def test_a_model_with_nothing_to_check_is_not_passed():
    report = em.laws.check(em.Model(), [1.0, 2.0], init={"mean": 0})
    assert not report.ok
    assert "does not define `posterior`" in report.skipped["bayes_rule"]


@pytest.mark.parametrize("law", em.laws.cases(readers.ExtraZeros(), DATA[readers.ExtraZeros])[:3])
def test_laws_serve_as_pytest_cases(law):
    assert law() is None


def test_cases_fail_and_skip():
    cases = em.laws.cases(SLIPS["n - 1"].build(), DATA[readers.TwoNormals])
    named = {case.__name__: case for case in cases}
    with pytest.raises(AssertionError, match="Mend `m_step`"):
        named["m_step_maximizes"]()
    with pytest.raises(SkipTest, match="statistics"):
        named["statistics_add"]()


def test_a_law_that_drops_every_example_fails_under_hypothesis():
    @for_models("NoisyCoin")
    def drops_all(case):
        finite(np.inf)

    with pytest.raises((Unsatisfiable, FailedHealthCheck)):
        drops_all("NoisyCoin")


def test_a_gap_in_the_data_is_pointed_out():
    x = np.array(DATA[readers.StudentT], dtype=float)
    x[7] = np.nan
    assert "NaN in row 7" in em.laws.check(readers.StudentT(), x).failures[0].diagnosis
    for init in None, {"loc": 0, "variance": 1}:
        with pytest.raises(ValueError, match="NaN in row 7"):
            em.fit(readers.StudentT(), x, init=init)
