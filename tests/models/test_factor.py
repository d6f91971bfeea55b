"""FactorAnalysis and ProbabilisticPCA on awkward data."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import emtheory as em
from emtheory.distributions import MultivariateNormal
from emtheory.models import FactorAnalysis, ProbabilisticPCA

RAW, IRIS = em.datasets.wine(), em.datasets.iris()
WINE = (RAW - RAW.mean(axis=0)) / RAW.std(axis=0)
both = pytest.mark.parametrize("model", [FactorAnalysis(2), ProbabilisticPCA(2)], ids=repr)
algorithms = pytest.mark.parametrize("algorithm", [em.EM(), em.SQUAREM()], ids=["EM", "SQUAREM"])


def fit(model, x, **options):
    return em.fit(model, x, rng=0, restarts=1, **options)


@cache
def plain(model):
    return fit(model, WINE)


def assert_same_fit(model, scale, offset, algorithm):
    x = WINE * scale + offset
    result, expected = fit(model, x, algorithm=algorithm), plain(model)
    scale = np.broadcast_to(scale, 13)
    assert result.converged
    shift = len(x) * np.log(scale).sum()
    assert result.log_likelihood + shift == approx(expected.log_likelihood, abs=1e-5, rel=0)
    assert_allclose(result.theta.loadings / scale[:, None], expected.theta.loadings, atol=1e-4)
    scores = model.posterior(expected.theta, WINE).mean
    assert_allclose(model.posterior(result.theta, x).mean, scores, atol=1e-3)


@both
@algorithms
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-8, 0), (1e8, 0)])
def test_offsets_and_common_units_change_nothing(model, scale, offset, algorithm):
    assert_same_fit(model, scale, offset, algorithm)


@algorithms
@pytest.mark.parametrize("scale", [RAW.std(axis=0), np.logspace(-8, 8, 13)], ids=["raw", "wild"])
def test_mixed_units_change_nothing_in_factor_analysis(scale, algorithm):
    assert_same_fit(FactorAnalysis(2), scale, 3 * scale, algorithm)


def test_probabilistic_pca_in_mixed_units_finds_its_closed_form():
    result, values = fit(ProbabilisticPCA(2), RAW), np.linalg.eigvalsh(np.cov(RAW.T, bias=True))
    assert result.converged
    assert result.theta.noise_variance == approx(values[:-2].mean())
    with pytest.raises(ValueError, match="wildly different units"):
        fit(ProbabilisticPCA(1), WINE * [1e8, *[1] * 12])


@both
def test_a_frame_is_fitted_like_its_array(model):
    result = fit(model, pd.DataFrame(WINE, columns=list("abcdefghijklm")))
    assert_allclose(result.theta.loadings, plain(model).theta.loadings, atol=1e-4)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (7.0, "column 'extra' of x is constant"),
        (3 * RAW[:, 4] + 1, "column 'extra' of x is a linear combination"),
        (RAW[:, 0] - RAW[:, 12], "column 'extra' of x is a linear combination"),
        (np.nan, "column 'extra'.*missing"),
    ],
    ids=["constant", "copy", "difference", "missing"],
)
def test_a_column_that_leaves_no_maximum_is_named(extra, message):
    with pytest.raises(ValueError, match=message):
        fit(FactorAnalysis(2), pd.DataFrame(RAW).assign(extra=extra))


def test_two_separate_copies_are_refused():
    with pytest.raises(ValueError, match="column 13 .*collinear"):
        fit(FactorAnalysis(1), np.column_stack([WINE, WINE[:, :2]]))


def test_a_relation_among_many_columns_leaves_a_maximum():
    """One factor cannot take all the noise from 13 columns, so rows may sum to zero."""
    assert fit(FactorAnalysis(1), WINE - WINE.mean(axis=1, keepdims=True)).converged


def test_probabilistic_pca_needs_only_some_noise():
    assert fit(ProbabilisticPCA(2), np.column_stack([WINE, WINE[:, 0], np.ones(178)])).converged
    with pytest.raises(ValueError, match="collinear or constant"):
        fit(ProbabilisticPCA(2), WINE[:, [0, 1, 0, 1]])


@algorithms
@pytest.mark.parametrize("error", [1e-4, 2e-5, 1e-5, 3e-6])
def test_a_near_copy_never_makes_the_likelihood_fall(error, algorithm):
    x = np.column_stack([WINE, np.random.default_rng(0).normal(WINE[:, 6], error)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", em.ConvergenceWarning)
        result = fit(FactorAnalysis(2), x, algorithm=algorithm, max_iter=300)
    assert result.reason != "decreased"
    assert np.isfinite(result.trace).all()


@algorithms
def test_a_copy_in_wide_data_is_reported_as_a_collapse(algorithm):
    x = np.column_stack([WINE, WINE[:, 0]])[::20]
    init = FactorAnalysis(2).start(x, rng=0)  # some other starts end in a Heywood case
    with pytest.warns(em.ConvergenceWarning, match="noise variance has vanished.*column (0|13)"):
        result = em.fit(FactorAnalysis(2), x, init=init, algorithm=algorithm)
    assert result.reason == "degenerate"
    assert result.bic is None


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 1))
    result = fit(FactorAnalysis(1), x := rng.normal(z * rng.normal(size=100)))
    assert result.converged
    assert np.corrcoef(result.model.posterior(result.theta, x).mean.T, z.T)[0, 1] ** 2 > 0.95


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (FactorAnalysis(9), WINE, "at most 8 factors"),
        (FactorAnalysis(20), WINE, "at most 8 factors"),
        (FactorAnalysis(2), IRIS, "at most 1 factor$"),
        (FactorAnalysis(1), IRIS[:, :2], "3 columns"),
        (FactorAnalysis(2), WINE[:3], "3 rows"),
        (ProbabilisticPCA(4), IRIS, "more than 4 columns"),
    ],
)
def test_too_many_factors_are_refused(model, x, message):
    with pytest.raises(ValueError, match=message):
        fit(model, x)


def test_the_largest_model_reproduces_the_covariance():
    x = WINE[:, [5, 8, 11]]
    result = fit(FactorAnalysis(1), x)
    W, noise = result.theta.loadings, result.theta.noise_variances
    assert_allclose(W @ W.T + np.diag(noise), np.corrcoef(x.T), atol=1e-4)
    assert result.n_parameters == 3 + 6


def test_a_heywood_case_is_neared_and_not_called_a_collapse():
    """In the limit the factor is petal length, and the other columns are regressions on it."""
    residuals = (
        IRIS
        - np.polynomial.polynomial.polyval(
            IRIS[:, 2], np.polynomial.polynomial.polyfit(IRIS[:, 2], IRIS, 1)
        ).T
    )
    residuals[:, 2] = IRIS[:, 2] - IRIS[:, 2].mean()
    limit = stats.norm.logpdf(residuals, 0, residuals.std(axis=0)).sum()
    init = FactorAnalysis(1).start(IRIS, 0)
    with pytest.warns(em.ConvergenceWarning, match="Not converged.*Anderson"):
        slow = fit(FactorAnalysis(1), IRIS, init=init, algorithm=em.EM(), max_iter=600)
    fast = fit(FactorAnalysis(1), IRIS, init=init, algorithm=em.SQUAREM(), max_iter=200, tol=0)
    assert 0 < limit - fast.log_likelihood < (limit - slow.log_likelihood) / 10 < 0.02
    for result in (slow, fast):
        assert result.bic is not None
        assert "column 2" in result.message
        assert "Heywood" in result.message
    assert "Heywood" not in plain(FactorAnalysis(2)).message


def test_squarem_takes_far_fewer_evaluations():
    slow, fast = (fit(FactorAnalysis(3), WINE, algorithm=a) for a in (em.EM(), em.SQUAREM()))
    assert fast.converged
    assert fast.log_likelihood == approx(slow.log_likelihood, abs=1e-6, rel=0)
    assert fast.evaluations < slow.evaluations / 4


@both
@pytest.mark.parametrize("shape", [(2, 2), (178, 2, 2)])
def test_the_closed_form_of_Q_agrees_with_quadrature(model, shape):
    rng, theta = np.random.default_rng(0), plain(model).theta
    theta = theta.replace(loadings=rng.normal(size=(13, 2)))
    root = rng.normal(size=shape)
    q = MultivariateNormal(rng.normal(size=(178, 2)), root @ root.mT + np.eye(2))
    expected = q.expect(lambda z: model.log_joint(theta, WINE, z))
    assert_allclose(model.expected_log_joint(theta, WINE, q), expected, rtol=1e-10)


def test_one_factor_has_standard_errors():
    """They agree with the expected information of a normal with this covariance."""
    model, x = FactorAnalysis(1), WINE[:, [5, 8, 11]]
    theta = fit(model, x).theta
    w, n = theta.loadings[:, 0], len(x)
    inverse = np.linalg.inv(np.outer(w, w) + np.diag(theta.noise_variances))
    slopes = [np.outer(e, w) + np.outer(w, e) for e in np.eye(3)] + [np.diag(e) for e in np.eye(3)]
    fisher = [[n / 2 * np.trace(inverse @ a @ inverse @ b) for a in slopes] for b in slopes]
    errors = em.standard_errors(model, theta, x)
    found = [*errors.loadings[:, 0], *errors.noise_variances]
    assert_allclose(found, np.sqrt(np.linalg.inv(fisher).diagonal()), rtol=1e-3)
    assert_allclose(errors.mean, n**-0.5, rtol=1e-3)


def test_two_factors_have_standard_errors_for_all_but_the_loadings():
    model, x = FactorAnalysis(2), WINE[:, [0, 5, 6, 9, 10, 11, 12]]
    theta = fit(model, x, algorithm=em.SQUAREM()).theta
    with pytest.warns(em.InformationWarning, match=r"not identified.*loadings\[0, 0\]"):
        errors = em.standard_errors(model, theta, x, method="hessian")
    assert np.isnan(errors.loadings).all()
    assert np.isfinite(errors.noise_variances).all()
    assert_allclose(errors.mean, len(x) ** -0.5, rtol=1e-3)


def test_a_heywood_case_has_no_standard_error():
    theta = fit(FactorAnalysis(1), IRIS, algorithm=em.SQUAREM(), max_iter=100, tol=0).theta
    with pytest.warns(
        em.InformationWarning, match=r"On a boundary, so NaN: noise_variances\[2\]\.$"
    ):
        errors = em.standard_errors(FactorAnalysis(1), theta, IRIS, method="hessian")
    assert np.isnan(errors.noise_variances).tolist() == [False, False, True, False]
    right = np.isclose(errors.mean, IRIS.std(axis=0) / np.sqrt(150), rtol=0.03)
    assert right.all()
