"""Completed copies, and their pooling. Chapter 15's tests show that the intervals cover."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import emtheory as em
from emtheory import families
from emtheory.models import CensoredNormal, GaussianHMM, MissingNormal, Mixture, NoisyCoin
from tests.models.composed import COMPOSED, near_the_top

AIR = pd.DataFrame(em.datasets.airquality(), columns=["ozone", "sun", "wind", "heat"])
GAPPED = {name: pair for name, pair in COMPOSED.items() if "gaps" in name}


@pytest.mark.parametrize(("model", "x"), GAPPED.values(), ids=GAPPED)
def test_every_family_fills_its_gaps_and_nothing_else(model, x):
    filled = model.fill(near_the_top(model, x), x, 0)
    before, after = (np.concatenate(model.prepare(data)) for data in (x, filled))
    assert_array_equal(after, np.where(np.isnan(before), after, before))
    assert np.isnan(before).any() and not np.isnan(after).any()


@pytest.mark.parametrize("family", [families.Gaussian(), families.StudentT(3)], ids=repr)
def test_a_gap_is_drawn_from_its_conditional_distribution(family):
    model, S = Mixture(2, family, missing=True), [[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 2]]]
    theta = em.Params(dict(zip(model.constraints, ([0.3, 0.7], [[0, 0], [1, 2]], S, [3, 3]))))
    draws = model.fill(theta, np.tile([4.0, np.nan], (5000, 1)), 0)[:, 1]
    grid = np.linspace(-80, 80, 16001)
    joint = np.exp(model.log_likelihood(theta, np.c_[np.full(len(grid), 4.0), grid]))
    area = integrate.cumulative_trapezoid(joint, grid, initial=0)
    assert stats.kstest(draws, lambda v: np.interp(v, grid, area / area[-1])).pvalue > 0.01


def test_a_gap_in_a_chain_is_drawn_given_the_steps_on_both_sides():
    """The chance of a 1 in the gap comes from listing all eight paths."""
    initial, moves, ones = [0.8, 0.2], np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.05, 0.9])
    joint = np.zeros(2)  # of the two 1s that were seen, and the state in the gap
    for a, b, c in product(range(2), repeat=3):
        joint[b] += initial[a] * ones[a] * moves[a, b] * moves[b, c] * ones[c]
    chance = joint @ ones / joint.sum()

    model, n = em.models.HMM(2, families.Bernoulli(), missing=True), 2000
    theta = {"initial": initial, "transition": moves, "probs": ones[:, None]}
    filled = np.array(model.fill(theta, np.tile([[1], [np.nan], [1]], (n, 1, 1)), 0))
    error = np.sqrt(chance * (1 - chance) / n)
    assert filled[:, 1].mean() == pytest.approx(chance, abs=4 * error)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_numpy])
def test_a_copy_comes_in_the_datas_own_container(convert):
    x = convert(AIR)
    (ours,), (usual,) = (em.impute(em.fit(MissingNormal(), v), v, draws=1, rng=0) for v in (x, AIR))
    assert type(ours) is type(x)
    assert_allclose(np.asarray(ours), usual)


def test_a_frame_keeps_its_order_index_types_and_texts():
    x = AIR[["ozone", "heat"]].astype("Int64").set_axis(np.arange(153)[::-1] // 2)
    x["sky"] = pd.Categorical(
        np.where(AIR.sun.isna(), None, np.where(AIR.sun > 200, "sun", "grey"))
    )
    family = families.Independent((families.Gaussian(), 2), families.Categorical(["grey", "sun"]))
    result, turned = em.fit(Mixture(1, family, missing=True), x), x[["sky", "heat", "ozone"]]
    original, copies = turned.copy(), em.impute(result, turned, draws=2, rng=0)
    assert turned.equals(original) and not copies[0].equals(copies[1])
    for copy in copies:
        assert copy.index.equals(x.index) and list(copy) == list(turned)
        assert list(map(str, copy.dtypes[:2])) == ["category", "Int64"]
        assert copy.notna().all(axis=None)
        seen = turned.notna().to_numpy()
        assert (copy.to_numpy()[seen] == turned.to_numpy()[seen]).all()


def test_a_series_a_sequence_and_a_blank_row():
    ozone = np.log(AIR.ozone)
    (copy,) = em.impute(em.fit(MissingNormal(), ozone), ozone, draws=1, rng=0)
    assert (copy.name, len(copy), copy.isna().sum()) == ("ozone", 153, 0)
    for x in [ozone], [ozone.to_numpy()], [ozone.to_frame()]:
        result = em.fit(GaussianHMM(2, missing=True), x, restarts=1, rng=0)
        ((copy,),) = em.impute(result, x, draws=1, rng=0)
        assert type(copy) is type(x[0]) and copy.shape == x[0].shape
        assert np.isfinite(np.asarray(copy)).all()


def test_censored_values_are_drawn_beyond_their_limits():
    x = em.datasets.motorettes()
    (copy,) = em.impute(em.fit(CensoredNormal(), x), x, draws=1, rng=0)
    assert_array_equal(copy[:, 0] > x[:, 0], x[:, 1] == 0)
    assert (copy[:, 1] == 1).all()


def test_a_model_whose_latents_are_not_gaps_says_what_it_needs():
    x = np.repeat([1, 0], [30, 20])
    with pytest.raises(NotImplementedError, match="does not define `fill`"):
        em.impute(em.fit(NoisyCoin(), x), x, rng=0)


def test_copies_that_agree_lose_nothing():
    pooled = em.pool([[2, 5]] * 3, [[4, 0]] * 3)
    assert_allclose(pooled.standard_error, [2, 0])
    assert_allclose(pooled.interval()[1], [2 + 2 * stats.norm.ppf(0.975), 5])
    assert_allclose(em.pool([2, 2], [4, 4], df=10).df, 10 * 11 / 13)


def test_pooled_series_keep_their_names():
    means = [AIR.mean(), AIR.mean() + 1]
    assert "ozone" in repr(em.pool(means, means))
    table = pd.DataFrame(means)
    assert_allclose(em.pool(table, table.iloc[:, ::-1]).within, table.mean())


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([[1, 2]] * 2, [np.eye(2)] * 2, "diagonal of a covariance"),
        ([1], [1], "at least 2"),
        ([1, 2], [1, -1], "not negative"),
        ([1, np.nan], [1, 1], "finite"),
    ],
)
def test_what_cannot_be_pooled(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        em.pool(estimates, variances)


def test_series_are_pooled_by_name_and_not_by_position():
    """`value_counts` puts the commonest first, so each copy has its own order."""
    shares = [pd.Series({"a": 0.6, "b": 0.4}), pd.Series({"b": 0.8, "a": 0.2})]
    pooled = em.pool(shares, [pd.Series({"b": 2, "a": 1})] * 2)
    assert_allclose([pooled.estimate, pooled.within], [[0.4, 0.6], [1, 2]])
    with pytest.raises(ValueError, match=r"one copy has the entries \['b'\]"):
        em.pool([shares[0], shares[1][:1]], shares)


def test_weights_are_refused_with_the_reason():
    weights = np.tile([1, 2, 3], 51)
    with pytest.raises(TypeError, match="repeat the rows"):
        em.impute(em.fit(MissingNormal(), AIR, sample_weight=weights), AIR, sample_weight=weights)


def test_a_level_that_a_replicate_lacks_is_still_possible():
    x = np.array([[0, 1], [1, np.nan], [2, 0], [0, 0], [np.nan, 1]])
    model = em.models.Mixture(1, em.families.Categorical([0, 1, 2]), missing=True)
    copies = np.array(em.impute(em.fit(model, x), x, draws=10, rng=0))
    assert set(copies[:, 1, 1]) <= {0, 1} and (copies[:, 1, 0] == 1).all()
