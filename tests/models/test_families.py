"""Every family: alone, in a mixture and in a chain."""

import math
import warnings
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import emtheory as em
from emtheory import families
from emtheory._data.arrays import take
from emtheory._numerics.vectors import flatten
from emtheory.families import Bernoulli, Categorical, Gaussian, Independent, Poisson, StudentT
from emtheory.models import HMM, GaussianMixture, Mixture
from tests.laws.readers import Waits
from tests.models.composed import (
    COMPOSED,
    FAMILIES,
    Z,
    composed,
    near_the_top,
    with_gaps,
)

every_family = pytest.mark.parametrize("name", FAMILIES)
CONTINUOUS = ["Gaussian", "StudentT", "Regression"]


def test_no_family_is_left_out():
    assert {type(family).__name__ for family, _ in FAMILIES.values()} > {*families.__all__} - {
        "Family"
    }


@composed
def test_it_passes_the_checker(model, x):
    report = em.laws.check(model, x)
    assert report.ok, report
    assert {"bayes_rule", "shortcuts", "ascent", "simulation"} <= set(report.passed)


@composed
def test_weights_are_repeats(model, x):
    weights, options = np.arange(len(x)) % 3, {"init": near_the_top(model, x), "tol": 0}
    weighted = em.fit(model, x, sample_weight=weights, max_iter=2, **options)
    repeated = em.fit(model, take(x, np.arange(len(x)).repeat(weights)), max_iter=2, **options)
    assert_allclose(weighted.trace, repeated.trace, rtol=1e-10)
    assert weighted.n == repeated.n


@composed
def test_em_and_squarem_reach_one_maximum_whose_errors_agree(model, x):
    init = near_the_top(model, x)
    plain, fast = (em.fit(model, x, init=init, algorithm=a) for a in (em.EM(), em.SQUAREM()))
    assert fast.log_likelihood == approx(plain.log_likelihood, abs=1e-6)
    with warnings.catch_warnings(action="ignore", category=em.InformationWarning):
        oakes, hessian = (
            flatten(em.standard_errors(model, plain.theta, x, method=method))
            for method in ("oakes", "hessian")
        )
    assert (oakes > 0).any()
    assert_allclose(oakes, hessian, rtol=5e-3, atol=1e-9)


@every_family
def test_bic_finds_two_groups(name):
    family, x = FAMILIES[name]
    assert em.select([Mixture(K, family) for K in (1, 2)], x, rng=0).best.model.K == 2
    assert em.select([HMM(K, family) for K in (1, 2)], [x], rng=0).best.model.K == 2


@pytest.mark.parametrize("case", [case for case in COMPOSED if "chain" not in case])
def test_online_em_and_dask_take_the_same_step(case):
    model, x = COMPOSED[case]
    options = {"init": near_the_top(model, x), "tol": 0}
    plain = em.fit(model, x, max_iter=1, **options)
    blocks = em.fit(model, da.from_array(x, chunks=(7, -1)), max_iter=1, **options)
    online = em.fit(model, x, algorithm=em.OnlineEM(batch_size=len(x), passes=1), **options)
    for other in blocks, online:
        assert_allclose(flatten(other.theta), flatten(plain.theta), rtol=1e-7, atol=1e-10)
    assert blocks.n == plain.n


def test_densities_with_gaps_are_scipys_marginals():
    x = with_gaps("Gaussian")
    mean, S = np.array([1.0, 2]), np.array([[2, 0.8], [0.8, 1]])
    thetas = {"covariances": [S]}, {"scales": [S], "df": [3.5]}
    laws = stats.multivariate_normal, lambda m, S: stats.multivariate_t(m, S, df=3.5)
    for family, theta, law in zip((Gaussian(), StudentT()), thetas, laws):
        theta = {"weights": [1], "means": [mean], **theta}
        ours = Mixture(1, family, missing=True).log_likelihood(theta, x)
        for row, value in zip(x, ours):
            s = ~np.isnan(row)
            assert value == approx(law(mean[s], S[s][:, s]).logpdf(row[s]) if s.any() else 0)


@pytest.mark.parametrize("count", [1000, 1001, 2500])
@pytest.mark.parametrize("rate", [1000, 2400])
def test_a_large_count_has_the_probability_that_its_exact_factorial_gives(count, rate):
    """To 28 digits. SciPy's rounding would hide the last term of Stirling's series."""
    exact = count * Decimal(rate).ln() - rate - Decimal(math.factorial(count)).ln()
    (ours,) = Mixture(1, Poisson()).log_likelihood({"weights": [1], "rates": [rate]}, [count])
    assert ours == approx(float(exact), rel=1e-14, abs=0)


def test_one_normal_with_gaps_is_missing_normal():
    x = em.datasets.airquality()
    one, theta = (
        em.fit(GaussianMixture(1, missing=True), x),
        em.fit(em.models.MissingNormal(), x).theta,
    )
    assert_allclose(one.theta.covariances[0], theta.covariance, rtol=1e-4)


def test_independent_parts_multiply_and_keep_their_names_apart():
    model = Mixture(1, Independent(Poisson(), Categorical(["a", "b"]), Poisson()), missing=True)
    x = pd.DataFrame({"i": [1, 2, 6], "j": ["a", None, "b"], "k": [0, 4, None]})
    result = em.fit(model, x)
    assert flatten(result.theta) == approx([1, 3, 0.5, 0.5, 2])
    assert list(result.theta) == ["weights", "rates_0", "probs", "rates_2"]
    poisson = stats.poisson.logpmf([1, 2, 6, 0, 4], [3, 3, 3, 2, 2]).sum()
    assert result.log_likelihood == approx(poisson + 2 * np.log(0.5))
    assert {*model.simulate(result.theta, x, 0)[0][:, 1]} <= {"a", "b", None}


def test_the_priors_of_independent_parts_add():
    """Each is an inverse gamma's kernel, −strength/2 · (log v + scale/v), in each component."""
    first = Gaussian(prior=em.models.CovariancePrior(2, strength=3))
    last = Gaussian(prior=em.models.CovariancePrior(5, strength=7))
    u, v = np.array([0.5, 4]), np.array([3, 1.5])
    theta = em.Params(
        weights=[0.5, 0.5],
        means_0=[[0], [1]],
        covariances_0=u.reshape(2, 1, 1),
        rates=[1, 2],
        means_2=[[0], [1]],
        covariances_2=v.reshape(2, 1, 1),
    )
    wanted = np.sum(-3 / 2 * (np.log(u) + 2 / u) - 7 / 2 * (np.log(v) + 5 / v))
    assert Mixture(2, Independent(first, Poisson(), last)).log_prior(theta) == approx(wanted)


@every_family
def test_a_row_with_nothing_in_it_changes_nothing(name):
    (family, _), x = FAMILIES[name], with_gaps(name)
    model = Mixture(2, family, missing=True)
    options = {"init": near_the_top(model, x), "max_iter": 3, "tol": 0}
    a, b = (em.fit(model, rows, **options) for rows in (x, np.r_[x, np.full(x[:5].shape, np.nan)]))
    assert (a.theta, a.n) == (b.theta, b.n)
    blank = model.posterior(a.theta, np.full(x[:1].shape, np.nan))
    assert blank.probs[0] == approx(a.theta.weights)


def test_labels_keep_their_numbers_and_count_the_joint():
    x = FAMILIES["Poisson"][1][:, 0]
    result = em.fit(Mixture(2, Poisson(), labelled=True), np.c_[x, 1 - Z], rng=0)
    rates = np.array([x[Z == 1].mean(), x[Z == 0].mean()])
    assert result.theta.rates == approx(rates)
    assert result.log_likelihood == approx(np.log(stats.poisson.pmf(x, rates[1 - Z]) / 2).sum())


@pytest.mark.parametrize("Model", [Mixture, HMM])
@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-8), (0, 1e8), (1e9, 1)])
def test_units_and_offsets(Model, name, shift, unit):
    family, x = FAMILIES[name]
    plain, moved = (
        em.fit(Model(2, family), [rows] if Model is HMM else rows, rng=0)
        for rows in (x, shift + unit * x)
    )
    densities = len(x) if name == "Regression" else x.size
    assert moved.converged
    assert moved.log_likelihood + densities * np.log(unit) == approx(plain.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_no_maximum_is_named(name):
    family, x = FAMILIES[name]
    with pytest.raises(ValueError, match="column 'b' of x is constant"):
        em.fit(Mixture(2, family), pd.DataFrame({"a": x[:, 0], "b": 7}))
    with pytest.raises(ValueError, match="linear combination"):
        em.fit(HMM(2, family), [np.c_[x, 2 * x[:, 1]]])
    with pytest.warns(em.ConvergenceWarning, match="component . has collapsed"):
        em.fit(Mixture(3, family), x[:5], rng=0)


def test_a_t_on_normal_data_converges_and_says_so():
    x = np.random.default_rng(0).uniform(size=300)
    result = em.fit(Mixture(1, StudentT()), x)
    assert result.converged and result.steps < 30
    assert "df[0] is at its limit" in result.message


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (Mixture(2, Gaussian()), [1, 2, np.nan], "row 2.*missing=True"),
        (HMM(2, Poisson()), [[1, 2], [3, None]], "sequence 1.*missing=True"),
        (Mixture(2, Poisson(), missing=True), [np.nan, np.nan], "missing in every row"),
        (Mixture(2, Poisson()), [[1, 2]], "needs 1 column"),
        (Mixture(2, Poisson(), labelled=True), [1, 2], "then one of labels"),
        (Mixture(2, Poisson(), labelled=True), [[1, 0], [2, 2]], "row 1, column 1: a label"),
        (Mixture(2, Bernoulli(), missing=True), [[0, 2]], "column 1: every value must be 0 or 1"),
        (
            Mixture(2, Categorical([1, 2])),
            pd.DataFrame({"q": [1, 3]}),
            r"'q': the levels are \[1, 2",
        ),
        (Mixture(2, Categorical(list("ab"))), ["a", "c"], "'c' in row 1.*one of"),
        (Mixture(2, Categorical(list("ab"))), [0, 1], "row 0.*the levels are"),
        (Mixture(2, Independent(Poisson(), Categorical(list("ab")))), [["a", "a"]], "not a number"),
        (Mixture(2, Independent(Gaussian(), Poisson())), [[0.5, 0.5]], "column 1: counts"),
        (
            Mixture(2, families.Regression(), missing=True),
            [[1, np.nan]],
            "column 1.*leave that out",
        ),
    ],
)
def test_bad_data_are_named(model, x, words):
    with pytest.raises((TypeError, ValueError), match=words):
        em.fit(model, x)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Mixture(2, Poisson), "an instance"),
        (lambda: Mixture(2, families.Family()), "name its parameters"),
        (lambda: Mixture(2, Poisson(), missing="yes"), "True or False"),
        (lambda: Categorical([1, "a"]), "all numbers or all strings"),
        (lambda: Categorical([1, 1]), "each listed once"),
        (lambda: StudentT(0), "df must be"),
        (lambda: Independent((Poisson(), 2)), "takes 1 of the columns"),
    ],
)
def test_bad_settings_are_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_density_of_the_wrong_shape_is_named():
    class Flat(Waits):
        def log_density(self, theta, x):
            return super().log_density(theta, x).T

    with pytest.raises(ValueError, match=r"log_density must have shape \(n, K\)"):
        em.fit(Mixture(2, Flat()), [1, 2, 3])
