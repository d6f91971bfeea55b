"""Inputs of the kinds on which EM software has failed its users, each with the right answer.

The two groups of X are so far apart that the answer is their own moments.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import emtheory as em
from emtheory import models
from emtheory.models import GaussianHMM, GaussianMixture, PoissonHMM, PoissonMixture

R = np.random.default_rng
z = np.arange(400) // 25 % 2
X = R(0).normal(size=(400, 2)) + 12 * z[:, None]
x = X[:, :1]
MEANS, V = [-0.017470, 11.874851], np.array([1.014927, 0.989688])
SLOW = np.r_[(r := R(5)).normal(0, 1, 1600), r.normal(2, 1, 400)]

both = pytest.mark.parametrize("Model", [GaussianMixture, GaussianHMM])
CONTINUOUS = [
    GaussianMixture(2),
    GaussianHMM(2),
    models.ProbabilisticPCA(1),
    models.FactorAnalysis(1),
    models.BinarySparseCoding(2),
]


def units(model, data):
    return [data] if "HMM" in repr(model) else data


def fit(model, data, **options):
    return em.fit(model, units(model, data), **{"rng": 0} | options)


def labels(result, data):
    return np.ravel(result.model.posterior(result.theta, units(result.model, data)).mode())


def collapse(model, data, match, **options):
    with pytest.warns(em.ConvergenceWarning, match=match):
        result = fit(model, data, **options)
    assert result.reason == "degenerate"
    assert np.isfinite(em.log_likelihood(model, result.theta, units(model, data)))
    assert (np.diff(result.trace) > -1e-9).all()
    return result


@pytest.mark.parametrize(
    ("Model", "best"), [(GaussianMixture, -1410.424862), (GaussianHMM, -1197.061997)]
)
def test_every_seed_finds_the_two_groups_in_the_same_order(Model, best):
    for seed in range(50):
        result = fit(Model(2), X, rng=seed)
        assert result.log_likelihood == approx(best, abs=1e-6)
        assert_allclose(result.theta.means[:, 0], MEANS, atol=1e-6)


@both
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units(Model, unit):
    result = fit(Model(2), X * unit)
    assert_array_equal(labels(result, X * unit), z)
    assert_allclose(result.theta.covariances[:, 0, 0], V * unit**2, rtol=1e-6)


@both
def test_mixed_units(Model):
    data = np.c_[x, 1e4 * R(1).normal(size=400)]
    result = fit(Model(2), data)
    assert_array_equal(labels(result, data), z)
    assert_allclose(result.theta.covariances[:, 0, 0], V, rtol=1e-6)


@both
@pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
def test_offset(Model, kind):
    spherical = [X[z == k].var(axis=0).mean() for k in (0, 1)]
    result = fit(Model(2, covariance=kind), X + 1e9)
    assert result.converged
    expected = {"tied": 1.002307, "spherical": spherical}.get(kind, V)
    assert_allclose(result.theta.covariances[:, 0, 0], expected, rtol=1e-6)


def test_integers():
    result = fit(GaussianMixture(1), [[0], [1], [2], [3], [4]])
    assert result.log_likelihood == approx(-8.827561, abs=1e-6)


@pytest.mark.parametrize("model", [*CONTINUOUS, models.MissingNormal()], ids=repr)
@pytest.mark.parametrize("hold", [np.uint8, np.float32, pd.DataFrame], ids=lambda f: f.__name__)
def test_other_types_equal_their_float64_copy(model, hold):
    data = np.rint(np.c_[X, X.sum(axis=1) + R(1).normal(size=400)][:100] * 6 + 40)
    options = {"max_iter": 5, "tol": 0, "restarts": 1}
    held, plain = fit(model, hold(data), **options), fit(model, data, **options)
    for name, value in plain.theta.items():  # a frame is stored by columns, so sums round otherwise
        assert_allclose(held.theta[name], value, rtol=1e-11)


@pytest.mark.parametrize("model", [*CONTINUOUS, models.MissingNormal()], ids=repr)
@pytest.mark.parametrize("unit", [1e160, 1e-160])
def test_overflow(model, unit):
    with pytest.raises(ValueError, match="variance .*out of range"):
        fit(model, np.c_[X, R(1).normal(size=400)] * unit)


@pytest.mark.parametrize("algorithm", [em.EM(), em.SQUAREM()], ids=repr)
def test_slow_ascent_is_not_mistaken_for_convergence(algorithm):
    result = fit(GaussianMixture(2), SLOW, algorithm=algorithm)
    assert result.converged
    assert result.log_likelihood == approx(-3298.131209, abs=1e-6)
    assert result.theta.weights[0] == approx(0.8005, abs=1e-4)


def test_the_cap_is_not_convergence():
    with pytest.warns(em.ConvergenceWarning, match="Not converged after 2 steps"):
        assert not fit(GaussianMixture(2), SLOW, max_iter=2).converged


def test_tiny_scale():
    collapse(GaussianMixture(2), [0.0, 0.003], "collapsed onto the single point")


@both
def test_ties(Model):
    data = np.r_[R(3).normal(size=100), np.full(30, 5.0)]
    collapse(Model(2), data, r"(component|state) 1 has collapsed onto the single point \[5\.\]")


def test_collapses_on_rounded_data_never_win():
    data = np.rint(R(2).normal(size=500) * 1.5)
    choice = em.select(map(GaussianMixture, range(1, 9)), data, rng=0, max_iter=1000)
    assert choice.best.model.K == 1
    assert choice.best.bic == approx(1870.6, abs=0.05)
    assert choice.left_out
    assert all(result.theta.covariances.min() > 1e-3 for result in choice.fits)


@both
def test_outlier(Model):
    collapse(Model(2), np.r_[x, [[1e12]]], r"1 has collapsed onto the single point \[1\.e\+12\]")


def test_empty_component():
    init = {
        "weights": np.full(3, 1 / 3),
        "means": [[100], [112], [1e4]],
        "covariances": np.ones((3, 1, 1)),
    }
    collapse(GaussianMixture(3), x + 100, "component 2 is empty", init=init)


@both
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.c_[x, np.full(400, 7.0)], "column 1 of x is constant"),
        (pd.DataFrame({"a": x[:, 0], "b": 0.1}), "column 'b' of x is constant"),
        (np.c_[x, 2 * x], "column 1 of x is a linear combination"),
        (R(1).normal(size=(3, 5)), "3 rows and 5 columns"),
        (np.tile([0.0, 1.0], 20), "only 2 distinct rows"),
    ],
)
def test_no_maximum(Model, data, cause):
    with pytest.raises(ValueError, match=cause):
        fit(Model(3), data)


def test_weights():
    theta = fit(GaussianMixture(1), [0, 1, 10], sample_weight=[1, 1, 8]).theta
    assert (theta.means.item(), theta.covariances.item()) == approx((8.1, 14.49))
    for weights, cause in ([1, -1, 8], "-1 in row 1"), ([1, 1], "x has 3 rows"):
        with pytest.raises(ValueError, match=f"sample_weight.*{cause}"):
            fit(GaussianMixture(1), [0, 1, 10], sample_weight=weights)


def spoilt(value, dtype=float):
    data = np.c_[X, R(1).normal(size=400)].astype(dtype)
    data[7, 1] = value
    return data


@pytest.mark.parametrize("model", CONTINUOUS, ids=repr)
@pytest.mark.parametrize(
    "data",
    [
        spoilt(np.nan),
        spoilt(np.inf),
        spoilt(1j, complex),
        spoilt("n/a", object),
        np.ma.masked_equal(spoilt(-99), -99),
        pd.DataFrame(spoilt(np.nan)).astype("Float64"),
    ],
    ids=["nan", "inf", "complex", "text", "masked", "NA"],
)
def test_what_is_not_a_number_is_pointed_out(model, data):
    with pytest.raises((TypeError, ValueError), match="row 7, column 1"):
        fit(model, data)


@pytest.mark.parametrize("model", CONTINUOUS, ids=repr)
def test_no_rows(model):
    with pytest.raises(ValueError, match="no rows|sequence 0 of x is empty"):
        fit(model, X[:0])


@pytest.mark.parametrize("model", [*CONTINUOUS, models.MissingNormal()], ids=repr)
def test_the_wrong_shape_is_not_broadcast(model):
    theta = fit(model, spoilt(0), max_iter=1, tol=0).theta
    for method in model.log_likelihood, model.posterior:
        with pytest.raises(ValueError, match="shape|column"):
            method(theta, units(model, x))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weights": [0.5, 0.6]}, "sum of weights is 1.1"),
        ({"covariances": [np.eye(2), [[1, 2], [2, 1]]]}, r"covariances\[1\] is not positive"),
        ({"maens": 0}, "maens"),
    ],
)
def test_bad_start(change, cause):
    init = {"weights": [0.5, 0.5], "means": X[[0, 30]], "covariances": [np.eye(2)] * 2}
    with pytest.raises(ValueError, match=f"init: .*{cause}"):
        fit(GaussianMixture(2), X, init=init | change)


@both
def test_far_point(Model):
    model = Model(2)
    theta, far = fit(model, X).theta, units(model, np.array([[1e6, 1e6]]))
    assert np.isfinite(em.log_likelihood(model, theta, far))
    assert model.posterior(theta, far).probs.sum() == approx(1)


@pytest.mark.parametrize("Model", [PoissonMixture, PoissonHMM])
def test_counts(Model):
    for bad in -1, 2.5:
        with pytest.raises(ValueError, match="row 1: counts are whole"):
            fit(Model(2), [3, bad, 4])
    zeros = fit(Model(2), np.zeros(20, dtype=int))
    assert zeros.log_likelihood == approx(0, abs=1e-12)
    assert not zeros.theta.rates.any()
    counts = R(0).poisson(1e9 * (1 + z))
    large = fit(Model(2), counts)
    assert large.converged
    assert_allclose(large.theta.rates, [counts[z == k].mean() for k in (0, 1)], rtol=1e-12)


def test_a_state_seen_only_at_the_last_step():
    data = np.r_[x, [[100.0]]]
    sound = fit(GaussianHMM(3, floor=0.01), data)
    assert labels(sound, data)[-1] == 2
    for result in sound, collapse(GaussianHMM(3), data, "state 2 has collapsed", init=sound.theta):
        assert_allclose(result.theta.transition.sum(axis=1), 1)


def test_sequences_of_length_one_are_a_mixture():
    with pytest.warns(em.InformationWarning, match="no transition was seen"):
        result = em.fit(GaussianHMM(2), X[:, None], rng=0)
    assert result.log_likelihood == approx(-1410.424862, abs=1e-6)
    with pytest.raises(ValueError, match="sequence 1 of x is empty"):
        em.fit(GaussianHMM(2), [X, X[:0]])


@pytest.mark.parametrize("data", [X, X.tolist(), pd.DataFrame(X), x[:, 0]], ids=type)
def test_a_bare_table_is_not_taken_for_sequences(data):
    with pytest.raises(ValueError, match=r"for one sequence pass \[x\]"):
        em.fit(GaussianHMM(2), data)


@pytest.mark.parametrize("algorithm", [em.EM(), em.SQUAREM()], ids=repr)
def test_structural_zeros(algorithm):
    model = PoissonHMM(2)
    init = {"initial": [1, 0], "transition": [[0.9, 0.1], [0, 1]], "rates": [0, 5]}
    theta = fit(model, [0, 0, 0, 4, 0, 6, 5], init=init, algorithm=algorithm).theta
    assert theta.transition[1, 0] == theta.initial[1] == theta.rates[0] == 0
    sequences = [[0, 3], [2, 3, 0]]
    assert np.isfinite(model.log_likelihood(theta, sequences)).tolist() == [True, False]
    assert em.log_likelihood(model, theta, sequences) == -np.inf
    with pytest.raises(ValueError, match="sequence 1 is impossible.*step 0"):
        model.posterior(theta, sequences).mode()


def test_too_many_states():
    with pytest.raises(ValueError, match=r"(?s)limit.*MonteCarloEM.*VariationalEM"):
        fit(models.BinarySparseCoding(60), R(0).normal(size=(100, 70)))


def test_sequences_from_a_grouped_frame():
    grouped = pd.DataFrame({"who": np.arange(400) // 150, "y": x[:, 0]}).groupby("who").y
    plain = em.fit(GaussianHMM(2), np.split(x, [150, 300]), rng=0)
    for held in grouped.apply(list), [group for _, group in grouped]:
        assert em.fit(GaussianHMM(2), held, rng=0).theta == plain.theta
    with pytest.raises(TypeError, match="groupby; pass its groups as a list"):
        em.fit(GaussianHMM(2), grouped)


def test_columns_that_are_never_seen_together():
    split = pd.DataFrame(np.where(np.eye(2)[np.arange(400) % 2], X, np.nan), columns=["a", "b"])
    with pytest.warns(em.InformationWarning, match="'a' and column 'b' of x are never present"):
        em.fit(models.MissingNormal(), split)


def test_a_bare_row_and_a_whole_result_get_advice():
    result = em.fit(GaussianMixture(2), X, rng=0)
    with pytest.raises(ValueError, match=r"single row as \[row\]"):
        result.model.posterior(result.theta, X[0])
    with pytest.raises(TypeError, match=r"pass its \.theta"):
        result.model.posterior(result, X)


def test_a_column_whose_variance_underflows_beside_a_sound_one():
    model = GaussianMixture(2, covariance="spherical")
    result = em.fit(model, X * [1, 1e-200], rng=0)
    assert result.theta.means[:, 0] == approx(MEANS, abs=1e-6)


def test_a_floor_beside_a_column_in_huge_units():
    def fit(unit):
        x = np.c_[X[:, 0] / 100, X[:, 1] * unit, X[:, 0] / 50 + X[:, 1] / 100]
        return em.fit(GaussianMixture(2, floor=0.1), x, rng=0).theta.covariances[:, ::2, ::2]

    assert_allclose(fit(1e100), fit(1e5), atol=1e-6)


def test_numbers_that_float64_cannot_resolve_are_refused():
    with pytest.raises(ValueError, match="row 0: float64 cannot hold so large a count"):
        em.fit(PoissonMixture(1), [1e100, 1e100])
    with pytest.raises(ValueError, match="spread of x is lost"):
        em.fit(models.BinarySparseCoding(2), [[0, 1e100], [1e-100, 1e100]])
