"""With two slips at once, the checker clears neither, and never blames only the innocent."""

import random
from itertools import combinations

import pytest
from hypothesis import settings

import emtheory as em
from tests.laws import readers
from tests.laws.readers import DATA
from tests.laws.slips import SLIPS, Slip

PAIRS = [(a, b) for a, b in combinations(SLIPS, 2) if SLIPS[a].goes_with(SLIPS[b])]
if settings.default.derandomize:
    PAIRS = random.Random(0).sample(PAIRS, 6)


def suspects(report):
    return {name for failure in report.failures for name in failure.suspects}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_two_slips(first, second):
    a, b = SLIPS[first], SLIPS[second]
    report = em.laws.check(a.build(b), DATA[a.model])
    assert suspects(report) & {a.step, b.step}, report
    assert {f.step for f in report.failures if f.sure} <= {a.step, b.step}, report
    # A slip can hide behind another only if that one stops the model or is compared with it.
    for hidden in {a.step, b.step} - suspects(report):
        stopped = report.failures[0].law == "methods_run"
        assert stopped or ("log_joint" in suspects(report) and "hide another" in str(report)), (
            hidden
        )


def test_a_wrong_likelihood_and_a_wrong_m_step_are_both_named():
    model = SLIPS["variance passed as a standard deviation"].build(SLIPS["n - 1"])
    report = em.laws.check(model, DATA[readers.TwoNormals])
    assert {failure.step for failure in report.failures} == {"log_likelihood", "m_step"}


def test_a_tie_leads_with_what_the_reader_derived_and_names_every_suspect():
    model = SLIPS["posterior keeps the prior's shape"].build(SLIPS["location 0.1% off"])
    report = em.laws.check(model, DATA[readers.StudentT])
    assert {failure.step for failure in report.failures} == {"posterior", "m_step"}
    heading = repr(report.failures[0]).partition(". ")[0]
    assert all(f"`{name}`" in heading for name in report.failures[0].suspects)


@pytest.mark.parametrize("simulates", [True, False])
def test_the_same_slip_in_both_densities(simulates):
    slips = [
        SLIPS["variance squared in the joint"],
        SLIPS["variance passed as a standard deviation"],
    ]
    slips += [Slip(readers.TwoNormals, "", "def simulate", "def unused")] * (not simulates)
    report = em.laws.check(slips[0].build(*slips[1:]), DATA[readers.TwoNormals])
    assert report.failures[0].sure == simulates
    # Without a fifth opinion it is two against two.
    rivals = set() if simulates else {"posterior", "m_step"}
    assert suspects(report) == {"log_joint", "log_likelihood"} | rivals
