"""A fit, and a choice among fits, as tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import emtheory as em
from emtheory import families
from emtheory.models import GaussianMixture, MissingNormal, Mixture, PoissonMixture
from tests.models.composed import COMPOSED
from tests.models.shipped import SHIPPED

FAITHFUL = pd.DataFrame(em.datasets.faithful(), columns=["length", "wait"])
FIT = em.fit(GaussianMixture(2), FAITHFUL, rng=0)
EVERY = {repr(model): (model, x) for model, x in SHIPPED}
EVERY |= {name: pair for name, pair in COMPOSED.items() if "gaps" in name and "Waits" not in name}


def test_intervals_are_walds_on_a_scale_without_ends():
    table, z = FIT.summary(FAITHFUL, level=0.9).to_frame(), stats.norm.ppf(0.95) * np.array([-1, 1])
    errors = em.standard_errors(FIT.model, FIT.theta, FAITHFUL)
    assert list(table) == ["estimate", "standard_error", "lower", "upper"]
    m, v, w = FIT.theta.means[1, 1], FIT.theta.covariances[0, 1, 1], FIT.theta.weights[0]
    on_logits = special.logit(w) + z * errors.weights[0] / (w * (1 - w))
    for label, ends in {
        "means[1, wait]": m + z * errors.means[1, 1],
        "covariances[0, wait, wait]": v * np.exp(z * errors.covariances[0, 1, 1] / v),
        "weights[0]": special.expit(on_logits),
    }.items():
        assert_allclose(table.loc[label, ["lower", "upper"]], ends, rtol=1e-9)


@pytest.mark.parametrize(("model", "x"), EVERY.values(), ids=EVERY)
def test_every_model_has_one(model, x):
    result = em.fit(model, x, rng=0, restarts=2, max_iter=30, tol=0)
    found = result.summary(x)
    assert len(set(found.labels)) == len(found.labels) >= result.n_parameters
    assert not (found.lower > found.estimate).any() and not (found.upper < found.estimate).any()
    assert all(label in repr(found) for label in found.labels)


def test_the_heading():
    for text in str(FIT.summary(FAITHFUL)), FIT.summary(FAITHFUL)._repr_html_():
        agreed = np.isclose(FIT.starts, -1130.264, atol=0.01, rtol=0).sum()
        for expected in "-1130.264", "AIC = 2282.53", "BIC = 2322.19", f"{agreed} of 24 starts":
            assert expected in text


def test_labels_follow_the_columns_and_the_levels():
    tones = pd.DataFrame(em.datasets.tones(), columns=["tuned", "stretch"])
    x = tones.assign(n=np.arange(150) % 4, a=["yes", "no", "no"] * 50, b=[1, 2, 3, 3, 3] * 30)
    answers = families.Categorical([["no", "yes"], [1, 2, 3]])
    family = families.Independent((families.Regression(), 2), families.Poisson(), answers)
    labels = em.fit(Mixture(1, family), x).summary(x).labels
    assert labels[2:] == [
        *("slopes[0, stretch]", "variances[0]", "rates[0, n]", "probs[0, a, no]"),
        *("probs[0, a, yes]", "probs[0, b, 1]", "probs[0, b, 2]", "probs[0, b, 3]"),
    ]
    waits = FAITHFUL["wait"]
    assert em.fit(MissingNormal(), waits).summary(waits).labels[0] == "mean[wait]"


def test_a_frame_is_matched_by_name_and_answered_in_its_own_library():
    assert FIT.columns == ["length", "wait"]
    assert em.fit(MissingNormal(), FAITHFUL.to_numpy()).columns is None
    turned, usual = FAITHFUL[["wait", "length"]], FIT.summary(FAITHFUL)
    for x in pl.from_pandas(turned), pa.Table.from_pandas(turned):
        table = FIT.summary(x).to_frame()
        assert type(table) is type(x)
        assert_allclose(table["standard_error"].to_numpy(), usual.standard_error)
    wider = turned.iloc[:3].assign(note="text")
    for x in turned.iloc[:3], wider, pl.from_pandas(wider):
        assert FIT.posterior(x).mode().tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match=r"lacks the columns \['length'\]"):
        FIT.posterior(turned[["wait"]])


def test_other_data_are_refused():
    for x in FAITHFUL.iloc[1:], FAITHFUL * 1.1:
        with pytest.raises(ValueError, match="not the data that were fitted"):
            FIT.summary(x)
    with pytest.raises(ValueError, match=r"lacks the columns \['length'\]"):
        FIT.summary(FAITHFUL[["wait"]])
    counts, days = np.unique(em.datasets.earthquakes(), return_counts=True)
    result = em.fit(PoissonMixture(1), counts, sample_weight=days)
    with pytest.raises(ValueError, match="same sample_weight"):
        result.summary(counts)
    error = result.summary(counts, sample_weight=days).standard_error[1]
    assert error == pytest.approx(np.sqrt(result.theta.rates[0] / days.sum()), rel=1e-5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        FIT.summary(FAITHFUL, level=95)


def test_fixed_entries_and_boundaries_are_marked():
    model = em.fix(PoissonMixture(3), weights=[0.4, np.nan, np.nan])
    x = np.repeat([0, 9, 11, 40], [6, 3, 3, 1])
    found = em.fit(model, x, init={"weights": [0.4, 0.3, 0.3], "rates": [0, 9, 30]}).summary(x)
    assert (found.standard_error[0], found.lower[0], found.upper[0]) == (0, 0.4, 0.4)
    assert found.upper[1] < 0.6 and np.isnan(found.lower[3])
    assert "fixed" in str(found) and "On a boundary, so NaN: rates[0]" in str(found)


def test_a_readers_model_gets_what_its_methods_allow():
    class Level(em.Model):
        def posterior(self, theta, x):
            return em.distributions.Normal((x + theta.mean) / 2, 1 / 2)

        def m_step(self, theta, x, q):
            return {"mean": q.mean.mean()}

        def log_likelihood(self, theta, x):
            return stats.norm.logpdf(x, theta.mean, np.sqrt(2))

    class Sampled(em.Model):
        def log_joint(self, theta, x, z):
            return -((z - theta.mean) ** 2 + (x - z) ** 2) / 2

        def variational_step(self, theta, x, q):
            return em.distributions.Normal((x + theta.mean) / 2, 1 / 2)

    x, init = [1.0, 2.0, 6.0], {"mean": 0}
    found = em.fit(Level(), x, init=init).summary(x)
    assert found.standard_error == pytest.approx([np.sqrt(2 / 3)], rel=1e-5)
    found = em.fit(Sampled(), x, init=init, algorithm=em.VariationalEM()).summary(x)
    assert np.isnan(found.standard_error[0]) and "need `log_likelihood`" in str(found)


def test_names_stay_text():
    x = FAITHFUL.set_axis(["<b>x</b>", "$5 or $6"], axis=1)
    markup = em.fit(MissingNormal(), x).summary(x)._repr_html_()
    assert "<b>" not in markup and "&lt;b&gt;x" in markup and "$5" not in markup


@pytest.mark.parametrize(("scale", "shown"), [(1e-12, "7.090e-11"), (1e12, "7.090e+13")])
def test_odd_units_keep_their_digits(scale, shown):
    x = FAITHFUL["wait"] * scale
    assert shown in str(em.fit(MissingNormal(), x).summary(x))


def test_a_selection_says_why_a_model_was_left_out():
    found = em.select([GaussianMixture(K) for K in (1, 2, 200)], FAITHFUL["wait"], rng=0)
    for text in " ".join(str(found).split()), found._repr_html_():
        assert f"{found.best.bic:.2f}" in text
        assert "GaussianMixture(200) was left out: x has only 51 distinct rows" in text


@pytest.mark.parametrize("compare", [em.select, lambda m, x: em.likelihood_ratio_test(*m, x)])
@pytest.mark.parametrize(
    "other", [em.fix(Mixture(2, families.Regression())), GaussianMixture(2, labelled=True)], ids=str
)
def test_likelihoods_of_different_columns_are_not_compared(other, compare):
    with pytest.raises(ValueError, match="cannot be compared.*describes every column"):
        compare([GaussianMixture(1), other], FAITHFUL)
