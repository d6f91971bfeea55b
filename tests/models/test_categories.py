"""A category is never given one slope, even if its labels are numbers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import emtheory as em
from emtheory.families import Independent, Poisson, Regression
from emtheory.models import HMM, CensoredNormal, LinearMixed, Mixture

G = np.random.default_rng(2)
ID = np.repeat(np.arange(18), 4)
SITE = ID % 3 + 1
Y = np.array([0, 6, 0])[SITE - 1] + G.normal(0, 0.7, 18)[ID] + G.normal(size=72)
TEXT = np.array(["c", "a", "b"])[SITE - 1].tolist()
X = pd.DataFrame({"id": ID, "site": pd.Categorical(SITE), "y": Y})
MODEL = LinearMixed("y", group="id", fixed=["site"])


@pytest.fixture(scope="module")
def result():
    return em.fit(MODEL, X, rng=0)


@pytest.mark.parametrize(
    ("frame", "site", "levels"),
    [
        (pd.DataFrame, pd.Categorical(SITE), [1, 2, 3]),
        (pd.DataFrame, pd.Categorical(SITE, [3, 9, 1, 2]), [3, 1, 2]),
        (pd.DataFrame, TEXT, "abc"),
        (pl.DataFrame, TEXT, "abc"),
        (pl.DataFrame, pl.Series(TEXT, dtype=pl.Categorical), "abc"),
        (pl.DataFrame, pl.Series(TEXT, dtype=pl.Enum(["b", "c", "a"])), "bca"),
        (pa.table, TEXT, "abc"),
        (pa.table, pa.array(pd.Categorical(SITE, [3, 1, 2], ordered=True)), [3, 1, 2]),
        (pa.table, pa.array(SITE).dictionary_encode(), [1, 2, 3]),
    ],
)
def test_in_a_balanced_design_the_contrasts_are_differences_of_means(frame, site, levels):
    x = frame({"id": ID, "site": site, "y": Y})
    labels = np.array(TEXT) if isinstance(levels, str) else SITE
    first, *others = (Y[labels == level].mean() for level in levels)
    found = em.fit(MODEL, x, restarts=1, rng=0).summary(x)
    assert found.labels[1:3] == [f"coefficients[site={level}]" for level in levels[1:]]
    assert found.estimate[:3] == approx([first, *(others - first)])


def test_new_rows_and_stored_fits_use_the_fitted_levels(result, tmp_path):
    result.save(tmp_path / "fit")
    right = result.posterior(X).mean[np.arange(18) % 3 > 0]
    later = X[SITE > 1]
    for fit in result, em.load(tmp_path / "fit"), pickle.loads(pickle.dumps(result)):
        for site in SITE[SITE > 1], pd.Categorical(SITE[SITE > 1], [3, 2]):
            assert fit.posterior(later.assign(site=site)).mean == approx(right)
        with pytest.raises(ValueError, match=r"4 in row 8, column 'site'.*\[1, 2, 3\]"):
            fit.posterior(X.assign(site=pd.Categorical(SITE + 1)))
    with pytest.raises(ValueError, match=r"'site' has the levels \[3, 2, 1\]"):
        em.standard_errors(MODEL, result.theta, X.assign(site=pd.Categorical(SITE, [3, 2, 1])))


def test_a_slope_that_was_fitted_stays_a_slope():
    numbers = X.assign(site=SITE)
    fit = em.fit(MODEL, numbers, restarts=1, rng=0)
    assert fit.posterior(X).mean == approx(fit.posterior(numbers).mean)


def test_a_category_may_have_a_random_effect_and_be_resampled(result):
    x = X.assign(late=np.tile(["no", "yes"], 36), one=np.tile([0, 1], 36))
    text, dummy = (
        em.fit(LinearMixed("y", group="id", fixed=[c], random=[c]), x, restarts=1, rng=0)
        for c in ("late", "one")
    )
    assert text.log_likelihood == approx(dummy.log_likelihood)
    assert "coefficients[site=2]" in str(em.bootstrap(result, X, draws=10, rng=0))


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (["?", *map(str, Y[1:])], r"'site' holds numbers as text, and also '\?'"),
        ([None, *TEXT[1:]], "row 0, column 'site'"),
        (["a"] * 72, "'site' has only the one level"),
    ],
)
def test_text_that_is_no_category_is_refused(site, words):
    with pytest.raises((TypeError, ValueError), match=words):
        em.fit(MODEL, X.assign(site=site))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (Mixture(2, Regression()), X[["y", "site"]]),
        (HMM(2, Regression()), [X[["y", "site"]]]),
        (Mixture(2, Independent((Poisson(), 1), (Regression(), 2))), X[["id", "y", "site"]]),
        (CensoredNormal(), X.assign(status=1)[["y", "status", "site"]]),
    ],
)
def test_the_other_regressions_refuse_a_category_by_name(model, x):
    with pytest.raises(TypeError, match="column 'site' is a category"):
        em.fit(model, x)
