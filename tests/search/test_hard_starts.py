"""Inputs on which restarts alone miss a plain answer. Right is where EM ends from the true θ."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import emtheory as em
from emtheory.families import StudentT
from emtheory.models import (
    FactorAnalysis,
    GaussianHMM,
    GaussianMixture,
    LinearMixed,
    Mixture,
    PoissonHMM,
    StateSpace,
)
from emtheory.selection import select

R, nan = np.random.default_rng, np.nan


def normals(means, variances=1.0, **of_z):
    means = np.reshape(means, (-1, 1)).astype(float)
    spreads = np.broadcast_to(variances, len(means))[:, None, None]
    return {**of_z, "means": means, "covariances": spreads}


def assert_found(model, x, truth, seeds=4, weights=None, **options):
    right = em.fit(model, x, init=truth, sample_weight=weights, algorithm=em.Anderson())
    for seed in range(seeds):
        result = em.fit(model, x, sample_weight=weights, rng=seed, **options)
        assert result.converged and result.log_likelihood > right.log_likelihood - 0.1, seed
    return right


@pytest.mark.parametrize("far", [100, 1000])
@pytest.mark.parametrize("algorithm", [None, em.EM(), em.SQUAREM(), em.MonteCarloEM()], ids=repr)
def test_a_far_group_does_not_merge_two_near_ones(far, algorithm):
    x = R(0).normal(np.repeat([0, 6, far], 200))
    truth = normals([0, 6, far], weights=np.ones(3) / 3)
    assert_found(GaussianMixture(3), x, truth, algorithm=algorithm)


def test_a_symmetric_saddle_is_left():
    x = np.r_[R(0).normal(0, 1, 1400), R(1).normal(0, 3, 600)]
    model = em.fix(GaussianMixture(2), means=[[0], [0]])
    right = assert_found(model, x, normals([0, 0], [1, 9], weights=[0.7, 0.3]))
    assert right.log_likelihood == approx(-3776.78, abs=0.01)


@pytest.mark.parametrize("held", ["weights", "covariances"])
def test_held_values_go_to_the_groups_that_they_suit(held):
    z = np.repeat(np.arange(4), [40, 80, 120, 160])
    truth = normals([0, 15, 30, 45], [4, 0.25, 2, 1], weights=[0.1, 0.2, 0.3, 0.4])
    x = R(0).normal(15 * z, np.sqrt(truth["covariances"][z, 0, 0]))
    assert_found(em.fix(GaussianMixture(4), **{held: truth[held]}), x, truth)


def test_a_left_to_right_chain():
    x = [R(0).normal(np.repeat([0, 6, 12, 18], 50))]
    allowed = np.eye(4) + np.eye(4, k=1)
    model = em.fix(GaussianHMM(4), initial=[1, 0, 0, 0], transition=np.where(allowed, nan, 0))
    moves = allowed / allowed.sum(axis=1, keepdims=True)
    right = assert_found(model, x, normals([0, 6, 12, 18], initial=[1, 0, 0, 0], transition=moves))
    assert right.log_likelihood == approx(-289.39, abs=0.01)


def test_a_rare_state_in_a_long_chain():
    levels = 6.0 * (np.arange(200_000) // 50 % 2)
    levels[123_456:123_476] = 100
    truth = normals([0, 6, 100], initial=np.ones(3) / 3, transition=0.97 * np.eye(3) + 0.01)
    assert_found(GaussianHMM(3), [R(0).normal(levels)], truth, seeds=3)


def test_heavy_rows_in_large_data():
    x = np.r_[R(0).normal(np.repeat([0, 10], 15_000)), R(1).normal(5, 0.3, 10)]
    weights = np.r_[np.ones(30_000), np.full(10, 1000)]
    truth = normals([0, 5, 10], [1, 0.1, 1], weights=[0.375, 0.25, 0.375])
    assert_found(GaussianMixture(3), x, truth, seeds=3, weights=weights)


def test_a_few_labels_in_large_data():
    x = np.c_[R(0).normal(np.repeat([0, 8], 30_000)), np.full(60_000, nan)]
    x[-3:, 1] = 0
    assert_found(GaussianMixture(2, labelled=True), x, normals([8, 0], weights=[0.5, 0.5]), seeds=6)


def test_an_outlier_in_a_t_mixture():
    rng = R(0)
    x = np.r_[rng.standard_t(4, 200), 12 + rng.standard_t(4, 200), 999]

    def cost(p):
        a, b = (stats.t.logpdf(x, np.exp(p[4 + k]), p[k], np.exp(p[2 + k])) for k in (0, 1))
        return -(np.logaddexp(a, b + p[6]) - np.logaddexp(0, p[6])).sum()

    right = -optimize.minimize(cost, [0, 12, 0, 0, 1, 1, 0]).fun
    for seed in range(3):
        result = em.fit(Mixture(2, StudentT()), x, rng=seed)
        assert result.log_likelihood > right - 1  # either component may take the outlier
        assert result.theta.means.ravel() == approx([0, 12], abs=0.4)


def test_a_tied_covariance_along_a_strong_correlation():
    rng = R(0)
    covariance = 0.02 * np.eye(5) + 0.98
    means = rng.normal(0, 0.8, (4, 5))
    x = means[np.arange(400) % 4] + rng.multivariate_normal(np.zeros(5), covariance, 400)
    truth = {"weights": np.ones(4) / 4, "means": means, "covariances": [covariance] * 4}
    assert_found(GaussianMixture(4, covariance="tied"), x, truth)
    models = [GaussianMixture(K, covariance="tied") for K in range(2, 6)]
    assert select(models, x, rng=0).best.model.K == 4


def test_a_mixed_model_with_two_tops():
    """Doses differ a hundredfold between people, and the one with the least responds strongly."""
    rng = R(13)
    person, curve = np.repeat(np.arange(12), 5), np.array([0.3, 1, 0.8, 0.4, 0.1])
    treated = (person >= 4) * 1
    dose = treated * rng.lognormal(0, 1.5, 12)[person] * np.tile(curve, 12)
    y = rng.normal(0, 5, 12)[person] + rng.normal(0, 5, 60)
    y[person == person[np.argmin(np.where(treated, dose, np.inf))]] += 35 * curve
    x = pd.DataFrame({"id": person, "dose": dose, "treated": treated, "y": y})
    model = LinearMixed("y", group="id", fixed=["dose", "treated"], random=["dose"])
    for seed in range(6):
        # The top of the profiled likelihood, by dense algebra and BFGS.
        assert em.fit(model, x, rng=seed).log_likelihood == approx(-207.3961, abs=1e-3)


def test_a_fit_that_stalls_on_a_boundary_has_converged():
    """With no observation noise the series is a random walk, whose maximum has a closed form."""
    y = R(12).normal(size=200).cumsum()
    known = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}
    result = em.fit(em.fix(StateSpace(1), **known), [y], rng=0)
    steps = np.diff(y)
    top = stats.norm.logpdf(steps, 0, np.sqrt(np.mean(steps**2))).sum()
    assert result.converged and result.steps < 1000
    assert result.log_likelihood == approx(top + stats.norm.logpdf(y[0], 0, 1e7**0.5), abs=1e-3)


def test_four_states_of_earthquakes():
    for seed in range(3):
        result = em.fit(PoissonHMM(4), [em.datasets.earthquakes()], rng=seed)
        assert result.log_likelihood == approx(-326.285, abs=1e-3)


NESTED = {
    "components": ([GaussianMixture(K) for K in (3, 4, 5)], em.datasets.faithful()),
    "states": ([PoissonHMM(K) for K in (2, 3, 4)], [em.datasets.earthquakes()]),
    "kinds": (
        [GaussianMixture(3, covariance=kind) for kind in ("spherical", "diag", "full")],
        em.datasets.iris(),
    ),
    "factors": ([FactorAnalysis(L) for L in (1, 2, 3)], em.datasets.wine()),
    "effects": (
        [LinearMixed(0, group=2, fixed=[1], random=random) for random in ([], [1])],
        em.datasets.sleepstudy(),
    ),
}


@pytest.mark.parametrize(("models", "x"), NESTED.values(), ids=NESTED)
@pytest.mark.filterwarnings("ignore::emtheory.ConvergenceWarning")
def test_select_never_reports_a_larger_model_below_a_smaller(models, x, monkeypatch):
    """The largest model's own search is spoilt: it is left at one start, with no step taken."""
    fit_quietly = em.selection.fit_quietly

    def spoilt(model, x, **options):
        worst = {"restarts": 1, "max_iter": 0} if model is models[-1] else {}
        return fit_quietly(model, x, **options | worst)

    monkeypatch.setattr(em.selection, "fit_quietly", spoilt)
    heights = {fit.model: fit.log_likelihood for fit in select(models, x, rng=0).fits}
    assert heights[models[-1]] >= max(heights.values())
