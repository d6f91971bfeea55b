"""A short cut equals its definition, and one that does not is named."""

import numpy as np
import pytest

import emtheory as em
from emtheory.laws._laws import LAWS
from emtheory.models import Mixture
from tests.laws.readers import DATA, QuickLevel, QuickWaits
from tests.laws.slips import WRONG_SHORTCUTS, Slip

WAITS = np.random.default_rng(0).exponential(np.tile([1, 20], 30))


def check(written):
    if isinstance(written, em.families.Family):
        return em.laws.check(Mixture(2, written), WAITS)
    return em.laws.check(written, DATA[QuickLevel])


def steps(report):
    return {failure.step for failure in report.failures}


def test_the_catalogue_has_a_wrong_one_of_each():
    assert {law.shortcut for law in LAWS if law.shortcut} <= {n.split()[0] for n in WRONG_SHORTCUTS}


@pytest.mark.parametrize("name", WRONG_SHORTCUTS)
def test_a_wrong_short_cut_is_caught(name):
    report = check(WRONG_SHORTCUTS[name].build())
    assert steps(report) == {WRONG_SHORTCUTS[name].step}, report
    assert report.failures[0].law == "shortcuts" and "shortcuts" not in report.passed
    assert name.split()[0] in report.failures[0].suspects


def test_the_right_short_cuts_of_a_family_pass():
    report = check(QuickWaits())
    assert report.ok and "shortcuts" in report.passed and not report.untested, report


def test_a_family_whose_components_share_something_is_not_separable():
    class Shared(em.families.Gaussian):
        separable = True

    report = em.laws.check(Mixture(2, Shared(covariance="tied")), em.datasets.faithful()[:60])
    assert steps(report) == {"separable"}, report


def test_right_short_cuts_are_not_blamed_for_a_wrong_definition():
    slip = Slip(QuickLevel, "m_step", '{"mean": s["z"] /', '{"mean": 1.01 * s["z"] /')
    assert steps(check(slip.build())) == {"m_step"}


def test_what_no_law_could_try_is_listed():
    class Unseen(QuickLevel):
        def batch_step(self, thetas, x, weights):
            return np.full(len(thetas.mean), np.nan), thetas

        def draw(self, theta, x, z, rng):
            return z

    assert set(check(Unseen()).untested) == {"batch_step", "draw"}
