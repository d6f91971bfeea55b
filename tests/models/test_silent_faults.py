"""Inputs that could give a wrong number with no word of warning, each with the right answer."""

import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import emtheory as em
from emtheory import models
from emtheory._numerics.vectors import flatten
from emtheory.families import Regression, StudentT
from emtheory.models import GaussianHMM, GaussianMixture, Mixture, PoissonHMM
from tests.laws.readers import RandomIntercepts
from tests.models.test_hard_inputs import SLOW, R, X, x, z

ROUNDED = np.rint(R(2).normal(size=500) * 1.5) / 10
NEARLY_TIED = np.diff(1000 + np.cumsum(ROUNDED), prepend=1000)
FRAME = pd.DataFrame(X * [1, 10], columns=["a", "b"])


def test_ties_up_to_rounding_are_ties():
    choice = em.select(map(GaussianMixture, range(1, 9)), NEARLY_TIED, rng=0)
    assert choice.best.model.K == 1
    assert all(result.theta.covariances.min() > 1e-6 for result in choice.fits)


@pytest.mark.parametrize(
    "model", [GaussianMixture(2), GaussianHMM(2), Mixture(2, StudentT(4)), Mixture(2, Regression())]
)
def test_a_component_on_rounding_errors_has_collapsed_in_any_model(model):
    data = np.r_[R(3).normal(size=100), np.diff(1000 + np.cumsum(np.full(31, 5.1)))]
    assert np.ptp(data[100:]) > 0
    with warnings.catch_warnings(action="ignore"):
        result = em.fit(model, [data] if "HMM" in repr(model) else data, rng=0)
    spreads = next(
        v for k, v in result.theta.items() if k in ("covariances", "scales", "variances")
    )
    assert result.reason == "degenerate" or spreads.min() > 1e-6


def test_a_narrow_group_that_is_real_is_kept():
    data = np.r_[R(0).normal(0, 1e-6, 100), R(1).normal(1e4, 1, 100)]
    result = em.fit(GaussianMixture(2), data, rng=0)
    assert result.converged
    assert result.theta.covariances[0].item() == approx(data[:100].var())


@pytest.mark.parametrize("offset", [1e13, 1e14, 1e15])
def test_data_near_the_limit_of_precision_do_not_blame_the_steps(offset):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = em.fit(GaussianMixture(2), SLOW + offset, algorithm=em.EM(), rng=0)
    except ValueError as error:
        assert "precision" in str(error)
    else:
        assert result.converged or "limit of float64's precision" in result.message


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"a": [1, 2, 3, 4, 5, 6], "b": pd.Categorical([2, 1, 4, 5, None, None])}),
        pl.DataFrame({"a": [1, 2, 3, 4, 5, 6], "b": [2, 1, 4, 5, None, None]}),
        list(np.ma.masked_equal([[1, 2], [2, 1], [3, 4], [4, 5], [5, -999], [6, -999]], -999)),
    ],
    ids=["categorical", "polars", "masks in a list"],
)
def test_a_gap_is_never_a_number(data):
    assert em.fit(models.MissingNormal(), data).theta.mean[1] == approx(4.2, abs=1e-4)
    assert em.fit(GaussianMixture(1, missing=True), data).theta.means[0, 1] == approx(4.2, abs=1e-4)


@pytest.mark.parametrize("column", [["u", "v", "w"], pd.date_range("2020", periods=3).tolist()])
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame, lambda d: pl.DataFrame(d).to_arrow()])
def test_a_column_that_is_not_numbers_is_named(column, hold):
    with pytest.raises(TypeError, match="column 'when'"):
        em.fit(GaussianMixture(1), hold({"a": [1.0, 2, 4], "when": column}))


@pytest.mark.parametrize("hold", [np.array, np.ndarray.tolist, list, lambda a: [*map(tuple, a)]])
def test_a_table_is_not_silently_read_as_sequences(hold):
    for model, table in (PoissonHMM(2), em.datasets.earthquakes()[:, None]), (GaussianHMM(2), X):
        told = pytest.raises((ValueError, em.InformationWarning), match=r"pass \[x\]")
        with warnings.catch_warnings(action="error"), told:
            em.fit(model, hold(table), max_iter=1, tol=0)


@pytest.mark.parametrize(
    "hold", [pd.DataFrame, pl.from_pandas, lambda f: pl.from_pandas(f).to_arrow()]
)
def test_columns_are_matched_by_name(hold):
    model, swapped = GaussianMixture(2), hold(FRAME[["b", "a"]])
    result = em.fit(model, hold(FRAME), rng=0)
    assert_array_equal(model.posterior(result.theta, swapped).mode(), z)
    assert em.log_likelihood(model, result.theta, swapped) == approx(result.log_likelihood)
    assert em.fit(model, swapped, init=result.theta).trace[0] == approx(result.log_likelihood)
    errors = (em.standard_errors(model, result.theta, f).means for f in (FRAME, swapped))
    assert_allclose(*errors)
    with pytest.raises(ValueError, match=r"\['a', 'c'\], where \['a', 'b'\] were expected"):
        model.posterior(result.theta, hold(FRAME.set_axis(["a", "c"], axis=1)))


def test_the_sequences_of_one_data_set_are_matched_to_each_other():
    first, second = FRAME[:200], FRAME[200:]
    fits = (em.fit(GaussianHMM(2), [first, s], rng=0) for s in (second, second[["b", "a"]]))
    assert_allclose(*(result.trace for result in fits))


def test_one_row_lying_down():
    with pytest.raises(ValueError, match="only one row, of 400 columns.*transpose"):
        em.fit(GaussianMixture(2), x.T)


@pytest.mark.parametrize("seed", range(6))
def test_a_rare_group_is_found(seed):
    data = np.r_[R(0).normal(size=100_000), R(1).normal(10, 1, 100_000), R(2).normal(100, 1, 8)]
    assert em.fit(GaussianMixture(3), data, rng=seed).log_likelihood == approx(-422_185, abs=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_item_online(seed):
    bits = R(0).random((200_000, 6)) < R(1).choice([0.2, 0.8], (200_000, 1))
    bits[:, 5] = np.isin(np.arange(200_000), [70_000, 150_000])
    result = em.fit(models.BernoulliMixture(2), bits, algorithm=em.OnlineEM(), rng=seed, restarts=1)
    assert result.reason == "passes" and np.isfinite(result.log_likelihood)


def test_weights_are_frequencies():
    shares, warns = np.full(400, 1 / 400), pytest.warns(em.InformationWarning, match="frequencies")
    with warns:
        em.select(map(GaussianMixture, (1, 2)), X, sample_weight=shares, rng=0)
    result = em.fit(GaussianMixture(2), X, sample_weight=shares, rng=0)
    assert "BIC" not in repr(result)
    with warns:
        em.standard_errors(result.model, result.theta, X, sample_weight=shares)


@pytest.mark.parametrize(("K", "identified"), [(2, True), (3, False)])
def test_more_parameters_than_cells(K, identified):
    result = em.fit(models.BernoulliMixture(K), em.datasets.carcinoma()[:, :3], rng=0)
    assert ("not identified: it has 11 free parameters" in result.message) != identified


@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_correlated_columns_have_errors(noise):
    u = R(0).normal(size=(200, 2))
    data = np.c_[u[:, 0], u[:, 0] + noise * u[:, 1]]
    errors = em.standard_errors(GaussianMixture(1), em.fit(GaussianMixture(1), data).theta, data)
    assert errors.covariances[0, 0, 0] == approx(u[:, 0].var() * np.sqrt(2 / 200), rel=1e-4)
    assert errors.means[0] == approx(data.std(axis=0) / np.sqrt(200), rel=1e-4)


def test_a_variance_on_its_floor_blanks_only_its_own_error():
    model, data = GaussianMixture(1, covariance="diag", floor=0.5), X[z == 0] * [1, 0.1]
    with pytest.warns(em.InformationWarning, match=r"boundary, so NaN: covariances\[0, 1, 1\]\.$"):
        errors = em.standard_errors(model, em.fit(model, data).theta, data)
    assert np.isnan(flatten(errors)).sum() == 1


def test_a_latent_variance_near_zero_blanks_only_its_own_error():
    groups = R(0).normal(size=(12, 4))
    groups = list(groups - groups.mean(axis=1, keepdims=True) / 2)
    theta = {"mean": np.mean(groups), "between": 1e-7, "within": np.var(groups)}
    with pytest.warns(em.InformationWarning, match="between"):
        errors = em.standard_errors(RandomIntercepts(), theta, groups)
    assert errors.mean == approx(np.std(groups) / np.sqrt(48), rel=1e-4)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_errors_scale_with_the_data(unit):
    model = GaussianMixture(2)
    plain, scaled = (
        em.standard_errors(model, em.fit(model, data, rng=0).theta, data) for data in (x, unit * x)
    )
    assert_allclose(scaled.means / unit, plain.means, rtol=1e-3)
    assert_allclose(scaled.covariances / unit**2, plain.covariances, rtol=1e-3)
    with pytest.raises(ValueError, match="out of float64's range"):
        em.covariance(model, em.fit(model, unit * x, rng=0).theta, unit * x)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (models.ProbabilisticPCA(2), (50, 4000)),
        (models.FactorAnalysis(2), (50, 4000)),
        (GaussianMixture(2, covariance="diag"), (100, 2000)),
        (GaussianMixture(2, covariance="spherical"), (100, 2000)),
    ],
    ids=repr,
)
def test_wide_data_need_no_square_matrix(model, shape):
    data = R(0).normal(size=shape)
    tracemalloc.start()
    em.fit(model, data, max_iter=3, tol=0, restarts=2, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * shape[1] ** 2


def test_large_tables_are_not_enumerated(monkeypatch):
    monkeypatch.delattr(em.distributions.Categorical, "__init__")
    result = em.fit(models.Linkage(), np.tile(500 * em.datasets.linkage(), (20, 1)))
    assert result.theta.linkage == approx((15 + np.sqrt(53809)) / 394)


def test_select_leaves_the_warning_filters_alone():
    before, seen = list(warnings.filters), []

    class Watching(GaussianMixture):
        def prepare(self, x):
            seen.append(warnings.filters == before)
            return super().prepare(x)

    threads = [threading.Thread(target=em.select, args=([Watching(2)], X)) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert seen and all(seen) and warnings.filters == before


@pytest.mark.parametrize("algorithm", [None, em.SQUAREM(), em.Anderson()], ids=repr)
def test_no_message_recommends_what_is_in_use(algorithm):
    with pytest.warns(em.ConvergenceWarning):
        result = em.fit(GaussianMixture(2), SLOW, algorithm=algorithm, max_iter=2, rng=0)
    assert result.steps == 2 and "em." not in result.message


def test_censored_simulations_are_censored_as_the_data_are():
    values, theta = R(0).normal(size=4000), {"intercept": 0, "slopes": [], "variance": 1}
    one_limit = np.c_[values.clip(-1, 0.5), np.select([values > 0.5, values < -1], [0, -1], 1)]
    limits = R(1).normal(size=4000)
    own_limits = np.c_[np.minimum(values, limits), values < limits]
    for data in one_limit, own_limits:
        new, _ = models.CensoredNormal().simulate(theta, data, 0)
        for status in -1, 0:  # four standard errors of a difference
            assert np.mean(new[:, 1] == status) == approx(np.mean(data[:, 1] == status), abs=0.045)
    new, hidden = models.CensoredNormal(upper=1).simulate(theta, own_limits, 0)
    assert_array_equal(new.T, [np.minimum(hidden, 1), hidden <= 1])
    new, hidden = models.CensoredNormal().simulate(theta, own_limits, 0, upper=limits)
    assert_array_equal(new[:, 0], np.minimum(hidden, limits))


def test_a_simulated_motor_is_stopped_with_the_others_at_its_temperature():
    model, motors = models.CensoredNormal(), em.datasets.motorettes()
    new, _ = model.simulate(em.fit(model, motors).theta.replace(intercept=100), motors, 0)
    for heat in np.unique(motors[:, 2]):
        assert (new[motors[:, 2] == heat, 0] == motors[motors[:, 2] == heat, 0].max()).all()
