"""Gaps, boundaries and frames in what follows a fit, each against a value found without EM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats

import emtheory as em
from emtheory.families import Categorical, Gaussian, Independent, Poisson, Regression
from emtheory.models import (
    HMM,
    CensoredNormal,
    GaussianHMM,
    GaussianMixture,
    LinearMixed,
    MissingNormal,
    Mixture,
    PoissonHMM,
    PoissonMixture,
    ProbabilisticPCA,
    StateSpace,
)
from tests.models.shipped import shipped

R, nan = np.random.default_rng, np.nan
FAITHFUL = pd.DataFrame(em.datasets.faithful(), columns=["length", "wait"])
EXTRA_ZEROS = em.fix(PoissonMixture(2), rates=[0, nan])
COUNTS = R(1).poisson(6, 60)


def hidden_where_a_is_high(rng, n):
    a, e = rng.normal(size=(2, n))
    return np.c_[a, np.where(a > -0.3, nan, 0.7 * a + 0.7 * e)]


@pytest.mark.parametrize("kind", [None, "parametric"])
def test_a_bootstrap_keeps_the_link_between_gaps_and_values(kind):
    """The estimate of b's mean is a regression's prediction at the mean of a."""
    x = hidden_where_a_is_high(R(0), 300)
    a, (seen, b) = x[:, 0], x[~np.isnan(x[:, 1])].T
    line, covariance = np.polyfit(seen, b, 1, cov=True)
    at = np.array([a.mean(), 1])
    error = np.sqrt(at @ covariance @ at + line[0] ** 2 * a.var() / len(a))
    found = em.bootstrap(em.fit(MissingNormal(), x), x, draws=100, kind=kind, tol=1e-4, rng=0)
    assert found.standard_errors.mean[1] == approx(error, rel=3 / np.sqrt(2 * 100))


def test_the_default_kind_follows_the_data():
    def kind(model, x):
        found = em.bootstrap(em.fit(model, x, restarts=1, rng=0), x, draws=2, rng=0)
        return str(found).partition("kind=")[2].split("'")[1]

    steps = R(0).normal(size=(20, 6, 1))
    steps[::2, 3] = nan
    assert kind(GaussianMixture(1), COUNTS) == "parametric"
    assert kind(GaussianMixture(1, labelled=True), np.c_[COUNTS, [0, nan] * 30]) == "rows"
    assert kind(HMM(1, Gaussian(), missing=True), steps) == "rows"
    assert kind(HMM(1, Gaussian(), missing=True), steps[:3]) == "parametric"


def test_the_ratio_test_simulates_gaps_where_the_data_have_them():
    shown = []

    class Watched(MissingNormal):
        def refuse_unfittable(self, x, columns):
            shown.append(x)

    x = hidden_where_a_is_high(R(0), 100)
    em.likelihood_ratio_test(em.fix(MissingNormal(), mean=[nan, 0]), Watched(), x, draws=1, rng=0)
    a, gaps = shown[-1][:, 0], np.isnan(shown[-1][:, 1])
    assert gaps.sum() == np.isnan(x).sum() and a[gaps].min() > a[~gaps].max()
    assert not np.isin(a, x[:, 0]).any()


@pytest.mark.parametrize("init", [None, {"weights": [0.5, 0.5], "rates": [0, 3]}])
def test_a_weight_whose_maximum_is_zero_is_a_boundary(init):
    result = em.fit(EXTRA_ZEROS, COUNTS, init=init, rng=0)
    assert result.converged and "boundary" in result.message
    assert result.log_likelihood == approx(stats.poisson.logpmf(COUNTS, COUNTS.mean()).sum())
    errors = result.summary(COUNTS).standard_error
    assert np.isnan(errors[0]) and errors[3] == approx(np.sqrt(COUNTS.mean() / 60), rel=1e-4)


def test_replicates_on_a_boundary_are_kept():
    x = np.r_[COUNTS, 0, 0]
    rate = optimize.brentq(lambda r: r / -np.expm1(-r) - COUNTS.mean(), 1, 10)
    top = stats.poisson.logpmf(COUNTS, rate).sum() - 60 * np.log(-np.expm1(-rate))
    top += 2 * np.log(2 / 62) + 60 * np.log(60 / 62)
    test = em.likelihood_ratio_test(PoissonMixture(1), EXTRA_ZEROS, x, draws=39, restarts=1, rng=0)
    assert test.statistic == approx(2 * (top - stats.poisson.logpmf(x, x.mean()).sum()))
    assert (test.failed, test.p_value) == (0, 0.025)
    found = em.bootstrap(test.alternative, x, draws=60, rng=0)
    assert found.failed == 0 and found.interval()[0].weights[0] == approx(0, abs=1e-8)


def test_a_weight_may_be_held_at_zero():
    result = em.fit(em.fix(PoissonMixture(2), weights=[0, 1]), COUNTS, rng=0)
    assert result.converged and result.theta.rates[1] == approx(COUNTS.mean())


def test_a_state_that_is_known_and_never_entered_is_a_boundary():
    result = em.fit(em.fix(PoissonHMM(2), rates=[0, nan]), [COUNTS], rng=0)
    assert result.converged and "State 0 has no rows" in result.message
    assert result.log_likelihood == approx(stats.poisson.logpmf(COUNTS, COUNTS.mean()).sum())


@pytest.mark.parametrize(
    ("held", "weights", "mean", "words"),
    [
        ({}, [0.5, 0.5], 1e4, "component 1 is empty"),
        ({"covariances": 1}, [0.5, 0.5], 1e4, "component 1 is empty"),
        ({"covariances": [1, 2]}, [0.5, 0.5], 1e4, "fault of the start"),
        ({"means": [nan, 8], "covariances": 1}, [1, 0], 8, "ℓ would rise"),
    ],
)
def test_a_component_that_a_poor_start_left_empty_is_reported(held, weights, mean, words):
    init = {"weights": weights, "means": [[6], [mean]], "covariances": np.ones((2, 1, 1))}
    with pytest.warns(em.ConvergenceWarning, match=words):
        em.fit(em.fix(GaussianMixture(2), **held), COUNTS, init=init)


def test_an_alternative_is_not_left_below_the_null():
    class Poor(GaussianMixture):
        def start(self, x, rng):
            return {"weights": [0.5, 0.5], "means": [[0], [20]], "covariances": [[[1]], [[1]]]}

    null, alternative = em.fix(GaussianMixture(1), means=6), Poor(2)
    with pytest.warns(em.ConvergenceWarning):
        test = em.likelihood_ratio_test(null, alternative, COUNTS, draws=1, max_iter=0, rng=0)
    assert test.alternative.log_likelihood >= test.null.log_likelihood - 1e-9


LONG = pd.DataFrame({"y": COUNTS + 1.0, "logy": np.log1p(COUNTS), "id": np.arange(60) // 5})


@pytest.mark.parametrize("compare", [em.select, lambda m, x: em.likelihood_ratio_test(*m, x)])
@pytest.mark.parametrize(
    ("one", "other", "x"),
    [
        (LinearMixed("y", group="id"), LinearMixed("logy", group="id"), LONG),
        (LinearMixed(0, group=2), em.fix(LinearMixed(1, group=2), noise_variance=1), LONG.values),
        (MissingNormal(), Mixture(2, Regression()), FAITHFUL),
        (ProbabilisticPCA(1), CensoredNormal(), LONG),
        (PoissonMixture(1), GaussianMixture(1), COUNTS),
        (PoissonHMM(1), StateSpace(1), [COUNTS]),
        (GaussianMixture(1), Mixture(2, Independent(Gaussian(), Poisson())), FAITHFUL),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unlike_likelihoods_are_refused(one, other, x, compare):
    with pytest.raises(ValueError, match="cannot be compared"):
        compare([one, other], x)


def test_like_likelihoods_are_ranked():
    class Unstated(em.families.Family):
        constraints = Poisson.constraints
        log_density, statistics = Poisson.log_density, Poisson.statistics
        maximize = Poisson.maximize

    for models, x in [
        ([LinearMixed("y", group="id"), Mixture(1, Regression())], LONG),
        ([MissingNormal(), GaussianMixture(1)], FAITHFUL),
        ([PoissonMixture(1), Mixture(1, Unstated())], COUNTS),
    ]:
        assert len(em.select(models, x, restarts=1, rng=0).fits) == 2


@shipped
def test_every_model_says_what_it_describes(model, x):
    assert hasattr(model, "measure") or hasattr(model, "measures")


def test_a_covariance_leaves_out_a_boundary():
    x = np.repeat([0, 100, 400], [10, 20, 40])
    theta = {"weights": np.array([1, 2, 4]) / 7, "rates": [0, 100, 400]}
    with pytest.warns(em.InformationWarning, match="leaves out"):
        found = em.covariance(PoissonMixture(3), theta, x)
    a = np.array([{"rates[1]": -1, "rates[2]": 1}.get(label, 0) for label in found.labels])
    assert a @ found.matrix @ a == approx(100 / 20 + 400 / 40, rel=1e-5)
    assert found.boundary == ["rates[0]"]


def test_a_state_that_is_never_left_is_not_on_a_boundary():
    rng = R(6)
    x = [[*rng.choice(["well", "ill"], 3 + i % 2).tolist(), "gone"] for i in range(30)]
    model = em.fix(HMM(3, Categorical(["well", "ill", "gone"])), probs=np.eye(3))
    _, boundary, loose = em.fit(model, x, restarts=1, rng=0).summary(x).notes
    assert boundary == "On a boundary, so NaN: initial[2]."
    assert "not identified" in loose and "transition[2, 0]" in loose


def test_one_sequence_says_little_of_how_sequences_start():
    quakes = em.datasets.earthquakes()
    assert "stationary" in em.fit(PoissonHMM(2), [quakes], restarts=1, rng=0).message
    for model, x in [
        (PoissonHMM(2), [quakes[:50], quakes[50:]]),
        (em.fix(PoissonHMM(2), initial=0.5), [quakes]),
    ]:
        assert "stationary" not in em.fit(model, x, restarts=1, rng=0).message


def test_extra_columns_are_ignored():
    wider = FAITHFUL[["wait", "length"]].assign(note="text")
    result = em.fit(MissingNormal(), FAITHFUL)
    assert_allclose(result.summary(wider).standard_error[:2], FAITHFUL.sem(ddof=0), rtol=1e-5)
    with pytest.raises(ValueError, match="only those can be imputed"):
        em.impute(result, wider)
    model = GaussianHMM(1)
    future = model.forecast(em.fit(model, [FAITHFUL]).theta, [wider], 1)
    assert_allclose(future.mean[0, 0], FAITHFUL.mean())


def test_a_labelled_fit_takes_rows_with_no_labels():
    x = FAITHFUL.assign(long=1.0 * (FAITHFUL["length"] > 3))
    result = em.fit(GaussianMixture(2, labelled=True), x, restarts=1, rng=0)
    joint = [
        len(rows) * stats.multivariate_normal(rows.mean(), rows.cov(ddof=0)).pdf(FAITHFUL)
        for _, rows in FAITHFUL.groupby(x["long"])
    ]
    for new in FAITHFUL, FAITHFUL.to_numpy(), FAITHFUL[["wait", "length"]].assign(note=1):
        assert_allclose(result.posterior(new).probs.T, joint / np.sum(joint, axis=0), atol=1e-9)


def test_options_that_a_bootstrap_cannot_take_are_named():
    result = em.fit(PoissonMixture(1), COUNTS)
    with pytest.raises(TypeError, match="no option 'n_draws'"):
        em.bootstrap(result, COUNTS, n_draws=3)
    with pytest.raises(ValueError, match="^each refit .* leave out restarts"):
        em.bootstrap(result, COUNTS, restarts=5)


def test_the_delta_method_gives_the_textbook_errors():
    result, n = em.fit(MissingNormal(), FAITHFUL), len(FAITHFUL)

    def f(theta):
        S = theta.covariance
        return [theta.mean[1] - theta.mean[0], S[0, 1] / np.sqrt(S[0, 0] * S[1, 1])]

    found = result.estimate(f, FAITHFUL[["wait", "length"]].assign(note="text"))
    difference, r = FAITHFUL["wait"] - FAITHFUL["length"], FAITHFUL.corr().iloc[0, 1]
    errors = [difference.sem(ddof=0), (1 - r**2) / np.sqrt(n)]
    assert_allclose(found.standard_error, errors, rtol=1e-5)
    assert_allclose(found.interval(0.9), stats.norm.interval(0.9, [difference.mean(), r], errors))
    assert "f[1]" in str(found) and "95% from" in found._repr_html_()


def test_the_delta_method_with_weights_held_entries_and_a_boundary():
    counts, times = np.unique(COUNTS, return_counts=True)
    result = em.fit(EXTRA_ZEROS, counts, sample_weight=times, rng=0)
    found = result.estimate(lambda t: np.log(t.rates[1]), counts, sample_weight=times)
    assert found.standard_error == approx(COUNTS.sum() ** -0.5, rel=1e-5) and not found.notes
    assert isinstance(found.estimate, float) and "f " in str(found)
    found = result.estimate(lambda t: [t.rates[0], t.weights @ t.rates], COUNTS)
    assert_allclose(found.standard_error, [0, nan])
    assert "On a boundary" in str(found)
    with pytest.raises(ValueError, match="not the data that were fitted"):
        result.estimate(lambda t: t.rates, counts)


def test_a_function_that_no_rotation_changes_has_an_error():
    """The trace of the fitted covariance is that of the sample's."""
    model, x = ProbabilisticPCA(2), em.datasets.iris()
    result = em.fit(model, x)
    found = result.estimate(
        lambda t: [(t.loadings**2).sum() + 4 * t.noise_variance, t.loadings[0, 0]], x
    )
    values = np.linalg.eigvalsh(np.cov(x.T, ddof=0))
    values[:2] = values[:2].mean()
    assert_allclose(found.standard_error, [np.sqrt(2 * values @ values / 150), nan], rtol=1e-3)
