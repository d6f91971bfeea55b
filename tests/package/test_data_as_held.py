"""Data and settings as users hold them give the right fit, or a refusal that says what to do."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import emtheory as em
from emtheory import models
from emtheory.families import Categorical, Gaussian, Independent, Poisson, StudentT

X = em.datasets.faithful()


class Level(em.Model):
    """A reader's model, written for the first column of an array."""

    def start(self, x, rng):
        return {"mean": 0.0}

    def log_likelihood(self, theta, x):
        return -((x[:, 0] - theta.mean) ** 2) / 4

    def posterior(self, theta, x):
        return em.distributions.Normal((x[:, 0] + theta.mean) / 2, 1 / 2)

    def m_step(self, theta, x, q):
        return {"mean": q.mean.mean()}


@pytest.mark.parametrize(
    ("limit", "wrong", "right"), [({"lower": 0}, 0, -1), ({"upper": 0}, -1, 0)]
)
def test_censoring_on_the_wrong_side_of_a_limit(limit, wrong, right):
    model = models.CensoredNormal(**limit)
    exact = [[value if right else -value, 1] for value in (1, 2, 4)]
    assert em.fit(model, [*exact, [0, right]]).converged
    for refusing in model, em.fix(model, variance=1):
        with pytest.raises(ValueError, match=f"row 3.*use {right}"):
            em.fit(refusing, [*exact, [0, wrong]])


def _never_together():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    return x.mask(np.arange(40)[:, None] % 2 == [0, 1])


@pytest.mark.parametrize(
    "model",
    [
        models.GaussianMixture(1, missing=True),
        models.GaussianMixture(1, covariance="tied", floor=0.01, missing=True),
        models.Mixture(1, StudentT(4), missing=True),
        models.Mixture(1, Independent((Gaussian(), 2)), missing=True),
        models.HMM(1, Gaussian(), missing=True),
        models.StateSpace(1, missing=True),
    ],
    ids=repr,
)
def test_columns_that_are_never_seen_together(model):
    x = _never_together()
    with pytest.warns(em.InformationWarning, match="'a' and column 'b' of x are never present"):
        em.fit(model, x if model.units == "rows" else [x], restarts=1, tol=0, max_iter=2, rng=0)


@pytest.mark.filterwarnings("error")
def test_a_diagonal_covariance_needs_no_pairs():
    em.fit(models.GaussianMixture(1, covariance="diag", missing=True), _never_together(), rng=0)


def test_columns_named_false_and_true():
    x = pd.DataFrame(X, columns=[False, True])
    result = em.fit(models.GaussianMixture(2), x, rng=0)
    for other in x.iloc[:, ::-1], x.iloc[:, ::-1].assign(more=1):
        assert_allclose(result.posterior(other).probs, result.posterior(X).probs)


def test_a_masked_dask_array():
    x = np.ma.masked_equal(np.where(np.arange(272)[:, None] % 9 == [1, 2], -9.5, X.round()), -9.5)
    lazy = da.from_array(x, chunks=(90, 2), asarray=False)
    model = models.Mixture(1, Independent(Poisson(), Poisson()), missing=True)
    result = em.fit(model, lazy, rng=0)
    assert_allclose(np.ravel([result.theta.rates_0, result.theta.rates_1]), x.mean(axis=0))
    assert_allclose(*(em.log_likelihood(model, result.theta, data) for data in (lazy, x)))


def test_dask_weights_of_unknown_length():
    x, weights = da.from_array(X, chunks=(90, 2)), da.arange(272, chunks=90) % 3
    kept = x[:, 0] > 2
    result = em.fit(models.MissingNormal(), x[kept], sample_weight=weights[kept])
    assert_allclose(result.theta.mean, np.average(X, 0, (weights * kept).compute()))


def test_the_one_text_in_a_column_of_numbers_is_named():
    x = pd.DataFrame({"a": [1, 2, 3, 4], "b": ["1.5", None, "?", "2"]})
    with pytest.raises(TypeError, match=r"'\?' in row 2, column 'b'"):
        em.fit(models.MissingNormal(), x)
    with pytest.raises(TypeError, match="not a number but text"):
        em.fit(models.MissingNormal(), x.replace("?", "3"))


@pytest.mark.parametrize("make", [models.PoissonMixture, models.GaussianHMM])
def test_too_many_components(make):
    with pytest.raises(ValueError, match=r"at most [15],000, not 100,000"):
        make(100_000)


@pytest.mark.parametrize("model", [Level(), models.GaussianMixture(2), models.PoissonHMM(2)])
def test_a_sparse_matrix(model):
    with pytest.raises(TypeError, match="toarray"):
        em.fit(model, sparse.csr_matrix(X))


def test_a_frame_for_a_model_that_was_written_for_arrays():
    with pytest.raises(Exception, match=r"pass x\.to_numpy\(\)"):
        em.fit(Level(), pd.DataFrame(X))


def test_weights_that_an_m_step_cannot_take_well():
    with pytest.raises(ValueError, match=r"whole numbers.*`statistics` and `maximize`"):
        em.fit(Level(), X, sample_weight=np.full(272, 1.5))
    with pytest.warns(em.InformationWarning, match=r"27,200 for 272.*`statistics` and `maximize`"):
        em.fit(Level(), X, sample_weight=np.full(272, 100))


def test_levels_by_the_name_of_their_column(tmp_path):
    x = pd.DataFrame({"a": ["no", "yes", "yes", "yes", None], "b": ["no"] * 4 + ["yes"]})
    family = Categorical({"b": ["yes", "no"], "a": ["no", "yes"]})
    model = models.Mixture(1, family, missing=True)
    result = em.fit(model, x)
    assert result.columns == ["b", "a"]
    assert_allclose(result.theta.probs[0], [[0.2, 0.8], [0.25, 0.75]])
    assert_allclose(em.log_likelihood(model, result.theta, x), result.log_likelihood)
    many = pd.concat([x] * 10, ignore_index=True)
    assert em.impute(em.fit(model, many), many, rng=0)[0][:4].equals(x[:4])
    result.save(tmp_path / "fit")
    assert em.load(tmp_path / "fit").model == model
    both = models.Mixture(1, Independent(Poisson(), family), missing=True)
    assert_allclose(em.fit(both, x.assign(n=range(5))).theta.probs, result.theta.probs)
    with pytest.raises(ValueError, match="in the order"):
        model.posterior(dict(result.theta), x)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        em.fit(model, x.rename(columns={"b": "c"}))


@pytest.mark.parametrize("levels", ["yes", {"a": "yes", "b": ["no"]}, 3])
def test_one_answer_is_not_a_list_of_levels(levels):
    with pytest.raises(TypeError, match="list of all the possible answers"):
        Categorical(levels)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_gap_is_not_a_level(gap):
    assert Categorical([1, gap, 2]) == Categorical([1, 2])
    assert Categorical([["a", gap], [gap, 2]]) == Categorical([["a"], [2]])


def test_replacing_the_parts_of_independent():
    assert replace(Independent(Gaussian()), parts=[Poisson()]) == Independent(Poisson())
