"""The estimates by which a run is judged, each against its formula worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from pytest import approx
from scipy import stats

import emtheory as em
from emtheory.algorithms.sampling import Gain
from emtheory.algorithms.stopping import gain_to_come
from emtheory.derivation.problem import Problem
from emtheory.models import NoisyCoin
from tests.cases import reals

REPORTS = np.array([1, 0, 1])
DRAWS = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1], [1, 0, 1]])


def log_joints(heads):
    return np.log(np.where(DRAWS, heads, 1 - heads) * np.where(DRAWS == REPORTS, 0.75, 0.25))


def test_monte_carlo_errors_divide_by_m_minus_one_and_add_in_quadrature():
    theta = {"heads": 0.6}
    estimate = em.montecarlo.estimate_Q(NoisyCoin(), theta, REPORTS, given=theta, draws=DRAWS)
    errors = stats.sem(log_joints(0.6))
    assert estimate.standard_errors == approx(errors, rel=1e-12)
    assert estimate.standard_error == approx(np.hypot.reduce(errors), rel=1e-12)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_weight_multiplies_the_error_of_a_gain_since_its_rows_share_their_draws(copies):
    """Five draws are five batches, and so are the same five taken twice each."""
    weights, old, new = np.array([1, 2, 5]), em.Params(heads=0.5), em.Params(heads=0.8)
    problem, draws = Problem.of(NoisyCoin(), REPORTS, weights), DRAWS.repeat(copies, axis=0)
    gain = Gain.of(problem, old, new, draws, len(draws))
    terms = weights * (log_joints(0.8) - log_joints(0.5))
    limits = stats.norm.interval(0.9, terms.mean(axis=0).sum(), np.hypot.reduce(stats.sem(terms)))
    assert (gain.lower, gain.upper) == approx(limits, abs=1e-3)  # 1.645 is rounded


@given(rate=reals((), 0.1, 0.99), top=reals())
def test_aitkens_estimate_is_exact_for_a_geometric_climb(rate, top):
    a, b, c = top - rate ** np.arange(3)
    assert gain_to_come(a, b, c, noise=0) == approx(top - c, rel=1e-9)
