"""A reader's family, and any short cut, is checked as a model is."""

import numpy as np
import pytest
from scipy import special

import emtheory as em
from emtheory.models import HMM, Mixture
from emtheory.supports import Circle, Interval, Support
from tests.laws import readers
from tests.laws.readers import DATA, Waits
from tests.laws.slips import Slip

X = np.random.default_rng(0).exponential(1 + 20 * (np.arange(60) // 10 % 2))


def check(family, kind=Mixture):
    return em.laws.check(kind(2, family), X if kind is Mixture else [X])


@pytest.mark.parametrize(
    ("kind", "step", "right", "wrong"),
    [
        (Mixture, "log_density", "np.log(theta.rates) - x", "-x"),
        (Mixture, "log_density", "np.log(theta.rates) - x", "np.log(2 * theta.rates) - x"),
        (Mixture, "log_density", "np.log(theta.rates) - x *", "-np.log(theta.rates) - x /"),
        (Mixture, "statistics", "r * x", "r**2 * x"),
        (Mixture, "statistics", "r * x", "r * x / len(x)"),
        (Mixture, "statistics", "r * x", "x + 0 * r"),
        (Mixture, "maximize", 's["count"] /', '1.001 * s["count"] /'),
        (Mixture, "sample", "1 / theta.rates", "theta.rates"),
        (HMM, "maximize", 's["count"] / s["time"]', 's["time"] / s["count"]'),
    ],
)
def test_a_slip_is_blamed_on_the_method_of_the_family(kind, step, right, wrong):
    report = check(Slip(Waits, step, right, wrong).build(), kind)
    assert {failure.step for failure in report.failures} == {step}, report


def test_where_statistics_and_maximize_cannot_be_told_apart_both_are_named():
    failure = check(Slip(Waits, "", "r * x", "2 * r * x").build()).failures[0]
    assert set(failure.suspects) >= {"statistics", "maximize"}


@pytest.mark.parametrize(
    ("step", "right", "wrong"),
    [
        ("log_density", "np.log(theta.rates)", "np.log(theta.rate)"),
        ("log_density", "x * theta.rates", "x.sum() * theta.rates"),
        ("statistics", "r * x", "r @ x"),
        ("maximize", '{"rates": s[', '{"rate": s['),
        ("sample", "rng.exponential", "rng.exponent"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda family: family, em.families.Independent])
def test_a_mishap_names_the_method_and_its_line(wrap, step, right, wrong):
    (failure,) = check(wrap(Slip(Waits, step, right, wrong).build())).failures
    assert failure.step == step
    assert wrong in failure.message


def test_a_lost_constant_is_noticed_without_sample():
    class Counts(em.families.Family):
        constraints, statistics = Waits.constraints, Waits.statistics

        def log_density(self, theta, x):
            return special.xlogy(x, theta.rates) - theta.rates

        def maximize(self, theta, s):
            return {"rates": s["time"] / s["count"]}

    report = em.laws.check(Mixture(2, Counts()), em.datasets.earthquakes())
    assert [(f.law, f.step) for f in report.failures] == [("normalised", "log_density")]


class VonMises(em.families.Family):
    """Directions, with a concentration of 4."""

    constraints = {"angles": em.constraints.Real()}

    def log_density(self, theta, x):
        return 4 * np.cos(x - theta.angles) - np.log(2 * np.pi * special.i0(4))

    def statistics(self, theta, x, r):
        return {"sin": r * np.sin(x), "cos": r * np.cos(x)}

    def maximize(self, theta, s):
        return {"angles": np.arctan2(s["sin"], s["cos"])}


ANGLES = np.random.default_rng(0).vonmises(np.tile([0.3, 2.6], 40), 4)


@pytest.mark.parametrize("support", [Support(), Circle()], ids=repr)
def test_a_right_density_on_a_circle_is_not_blamed_for_the_m_step(support):
    def maximize(self, theta, s):
        return {"angles": np.arctan(s["sin"] / s["cos"])}

    family = type("Wrong", (VonMises,), {"support": support, "maximize": maximize})()
    report = em.laws.check(Mixture(2, family), ANGLES)
    assert {failure.step for failure in report.failures} == {"maximize"}, report


@pytest.mark.parametrize("factor", [1, 0.9])
@pytest.mark.parametrize(
    ("base", "support", "x"),
    [(VonMises, Circle(), ANGLES), (Waits, Interval(0, np.inf), X)],
    ids=["circle", "interval"],
)
def test_a_density_is_integrated_over_its_declared_support(base, support, x, factor):
    def log_density(self, theta, x):
        return base.log_density(self, theta, x) + np.log(factor)

    body = {"support": support, "log_density": log_density, "sample": em.families.Family.sample}
    report = em.laws.check(Mixture(2, type("Declared", (base,), body)()), x)
    if factor == 1:
        assert report.ok and "normalised" in report.passed and not report.remarks, report
    else:
        assert [(f.law, f.step) for f in report.failures] == [("normalised", "log_density")]


def test_a_density_on_an_unusual_support_passes():
    class Delayed(Waits):
        def log_density(self, theta, x):
            return super().log_density(theta, x - 3)

        def statistics(self, theta, x, r):
            return super().statistics(theta, x - 3, r)

        def sample(self, theta, x, z, rng):
            return 3 + super().sample(theta, x, z, rng)

    report = em.laws.check(Mixture(2, Delayed()), X + 3)
    assert report.ok and "normalised" in report.passed and not report.remarks, report


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("summed_statistics", lambda _, theta, x, r: {"count": r.sum(0), "time": 2 * x[:, 0] @ r}),
        ("mixture_e_step", lambda _, theta, x, weights: (0.0, {})),
    ],
)
def test_a_wrong_short_cut_is_named(name, wrong):
    report = check(type("Quick", (Waits,), {name: wrong})())
    assert {failure.step for failure in report.failures} == {name}, report


@pytest.mark.parametrize("weighted", [True, False])
def test_a_readers_e_step(weighted):
    class Quick(readers.BloodGroups):
        @em.replaces("log_likelihood", "posterior", "statistics")
        def e_step(self, theta, x, weights):
            counts = (weights if weighted else np.ones(len(x))) @ self.posterior(theta, x).probs
            return weights @ self.log_likelihood(theta, x), {"copies": counts @ self.copies}

    report = em.laws.check(Quick(), DATA[readers.BloodGroups])
    assert [f.step for f in report.failures] == ([] if weighted else ["e_step"])
    assert ("shortcuts" in report.passed) == weighted
