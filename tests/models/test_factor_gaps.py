"""FactorAnalysis and ProbabilisticPCA with missing=True."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats

import emtheory as em
from emtheory.distributions import ConditionalNormal
from emtheory.models import FactorAnalysis, ProbabilisticPCA

_rng = np.random.default_rng(0)
_loadings = np.array([[1, 0.8, 1.2, 0, 0.3, 0.1], [0, 0.2, -0.3, 1, 0.9, 1.1]])
WHOLE = _rng.normal(_rng.normal(size=(120, 2)) @ _loadings + np.arange(6), 0.6)
X = np.where(_rng.random(WHOLE.shape) < np.linspace(0, 0.4, 6), np.nan, WHOLE)
MODELS = [FactorAnalysis(2, missing=True), ProbabilisticPCA(2, missing=True)]
both = pytest.mark.parametrize("model", MODELS, ids=repr)


def fit(model, x, **options):
    return em.fit(model, x, rng=0, restarts=1, **options)


@cache
def plain(model):
    return fit(model, X)


def covariance(theta):
    noise = theta.get("noise_variances", theta.get("noise_variance"))
    return theta.loadings @ theta.loadings.T + noise * np.eye(len(theta.mean))


@pytest.mark.parametrize(("Model", "noises"), [(FactorAnalysis, 4), (ProbabilisticPCA, 1)])
def test_a_questionnaire_with_skipped_items_matches_direct_maximisation(Model, noises):
    rng = np.random.default_rng(9)
    x = np.outer(rng.normal(size=150), [1, 0.8, 1.2, 0.9]) + rng.normal(0, 0.7, (150, 4))
    x[:20, 0] = x[20:35, 2] = np.nan

    def cost(p):
        S, total = np.outer(p[4:8], p[4:8]) + np.exp(p[8:]) * np.eye(4), 0
        for rows in x[:20], x[20:35], x[35:]:
            k = ~np.isnan(rows[0])
            total -= stats.multivariate_normal(p[:4][k], S[np.ix_(k, k)]).logpdf(rows[:, k]).sum()
        return total

    best = optimize.minimize(cost, np.repeat([0, 1, -0.7], [4, 4, noises]))
    model = Model(1, missing=True)
    result = em.fit(model, x, rng=0)
    assert result.converged and result.log_likelihood == approx(-best.fun, abs=1e-6)

    def curvature(a, b):
        p = best.x
        return (cost(p + a + b) - cost(p + a - b) - cost(p - a + b) + cost(p - a - b)) / 4e-6

    moves = 1e-3 * np.eye(len(best.x))
    right = np.linalg.inv([[curvature(a, b) for a in moves] for b in moves]).diagonal() ** 0.5
    errors = em.standard_errors(model, result.theta, x)
    assert_allclose(np.r_[errors.mean, errors.loadings[:, 0]], right[:8], rtol=1e-3)


@both
def test_the_laws_hold(model):
    report = em.laws.check(model, X[:40])
    assert report.ok, report
    assert {"bayes_rule", "m_step_maximizes"} <= set(report.passed)


@both
def test_with_no_gaps_the_option_changes_nothing(model):
    a, b = (fit(m, WHOLE) for m in (model, replace(model, missing=False)))
    assert a.bic == approx(b.bic, abs=1e-6)
    assert_allclose(a.theta.loadings, b.theta.loadings, atol=1e-4)


@both
def test_blank_rows_offsets_and_weights(model):
    result = plain(model)
    assert fit(model, np.vstack([X, np.full((30, 6), np.nan)])).bic == approx(result.bic, abs=1e-6)
    assert fit(model, X + 1e7).log_likelihood == approx(result.log_likelihood, abs=1e-4)
    weights = np.arange(len(X)) % 3
    repeated = fit(model, X.repeat(weights, axis=0))
    assert fit(model, X, sample_weight=weights).bic == approx(repeated.bic, abs=1e-6)


@both
def test_gaps_are_filled_from_the_conditional_normal(model):
    theta, rows = plain(model).theta, np.tile([2, np.nan, 3, np.nan, np.nan, 4], (20_000, 1))
    filled = model.fill(theta, rows, rng=0)
    right = ConditionalNormal(theta.mean, covariance(theta), rows[:1])
    assert_allclose(filled.mean(axis=0), right.mean[0], atol=0.03)
    assert_allclose(np.cov(filled.T), right.mean_covariance(np.ones(1)), atol=0.03)
    assert (np.isnan(model.simulate(theta, X, rng=0)[0]) == np.isnan(X)).all()


@both
def test_a_frame_is_fitted_saved_rotated_and_imputed(model, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef")).astype("Float64")
    fit(model, frame).save(tmp_path / "fit.npz")
    result = em.load(tmp_path / "fit.npz")
    assert result.model == model
    turned = model.rotate(result.theta)
    assert em.log_likelihood(model, turned, frame) == approx(plain(model).log_likelihood)
    for copy in em.impute(result, frame, draws=2, rng=0):
        assert copy.notna().all(axis=None)
        assert_allclose(copy.to_numpy(float)[~np.isnan(X)], X[~np.isnan(X)])


@both
def test_with_entries_held_the_others_reach_the_top(model):
    loadings = np.full((6, 2), np.nan)
    loadings[0, 1] = loadings[3, 0] = loadings[5, 0] = 0
    held = em.fix(model, loadings=loadings, mean=[np.nan] * 5 + [5])
    result = fit(held, X)
    assert result.theta.mean[5] == 5 and result.theta.loadings[5, 0] == 0
    assert em.information(held, result.theta, X).kind == "maximum"


@both
def test_a_block_that_lacks_a_column_leaves_its_line_alone(model):
    theta, rows = plain(model).theta, X[np.isnan(X[:, 5])]
    new = model.m_step(theta, rows, model.posterior(theta, rows))
    assert (new.loadings[5] == theta.loadings[5]).all() and new.mean[5] == theta.mean[5]


@both
def test_refusals_name_the_fault(model):
    with pytest.raises(ValueError, match=r"holds nan in row \d+.*pass missing=True"):
        fit(replace(model, missing=False), X)
    with pytest.raises(TypeError, match="missing"):
        replace(model, missing="no")
    for count in 0, 3:
        x = pd.DataFrame(WHOLE.copy(), columns=list("abcdef"))
        x.iloc[count:, 2] = np.nan
        with pytest.raises(ValueError, match=f"'c' of x is present in {count} of the rows"):
            fit(model, x)


def test_a_copied_column_is_reported_as_a_collapse():
    with pytest.warns(UserWarning, match="noise variance has vanished"):
        assert fit(MODELS[0], np.column_stack([X, X[:, 1]])).reason == "degenerate"


@both
def test_two_forms_of_a_questionnaire_need_items_in_common(model):
    x = WHOLE.copy()
    x[:60, 0] = x[60:, 5] = np.nan
    assert fit(model, x).converged
    x[:60, :3] = x[60:, 3:] = np.nan
    with pytest.warns(em.InformationWarning, match="never present in the same row"):
        fit(model, x, max_iter=2, tol=0)
