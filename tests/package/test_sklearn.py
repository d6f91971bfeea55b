"""A model among scikit-learn's tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.base import clone
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import emtheory as em
from emtheory import families, models
from emtheory.sklearn import Estimator

X = em.datasets.faithful()


# Some checks fit a few tied rows, on which a component collapses, with a warning.
@pytest.mark.filterwarnings("ignore::emtheory.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("model", "exceptions"),
    [
        (models.GaussianMixture(1, floor=1e-3), set()),
        # That check has 30 columns and fewer rows, so ℓ has no maximum.
        (models.GaussianMixture(2), {"check_sample_weight_equivalence_on_dense_data"}),
    ],
)
def test_the_estimator_checks(model, exceptions):
    checks = check_estimator(Estimator(model), on_fail=None)
    assert {check["check_name"] for check in checks if check["status"] == "failed"} == exceptions


def test_it_agrees_with_scikit_learns_mixture():
    ours = Estimator(models.GaussianMixture(2), random_state=0).fit(X)
    start = {"means_init": ours.result_.theta.means, "random_state": 0}
    theirs = mixture.GaussianMixture(2, reg_covar=0, tol=1e-12, **start).fit(X)
    for method in "predict", "predict_proba", "score", "score_samples":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)
    rows, labels = ours.sample(4000)
    assert_allclose(rows[labels == 1].mean(axis=0), theirs.means_[1], rtol=0.01)


def test_a_grid_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Estimator(models.GaussianMixture(1), random_state=0))
    grid = {"estimator__model__K": [1, 2], "estimator__model__covariance": ["spherical", "full"]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X)
    assert search.best_estimator_[-1].model == models.GaussianMixture(2)
    assert pipeline[-1].model == models.GaussianMixture(1)


def test_arguments_inside_a_family_or_a_fix():
    model = em.fix(models.Mixture(1, families.StudentT()), means=0)
    changed = clone(Estimator(model)).set_params(model__model__family__df=4)
    assert changed.model == em.fix(models.Mixture(1, families.StudentT(4)), means=0)
    assert changed.get_params()["model__model__family__df"] == 4
    with pytest.raises(ValueError, match="no argument 'k'"):
        Estimator(models.PoissonMixture(1)).set_params(model__k=2)


def test_gaps_and_texts():
    x = pd.DataFrame({"a": ["no", "yes", None, "yes"], "b": ["no", "no", "yes", None]})
    model = models.Mixture(1, families.Categorical(["no", "yes"]), missing=True)
    fitted = Estimator(model).fit(x)
    assert_allclose(np.exp(fitted.score_samples(x)), [2 / 9, 4 / 9, 1 / 3, 2 / 3], rtol=1e-6)
    assert set(fitted.sample(50)[0].ravel()) == {"no", "yes"}


def test_what_it_cannot_do_is_said():
    with pytest.raises(TypeError, match="sequences, not rows"):
        Estimator(models.GaussianHMM(2)).fit(X)
    with pytest.raises(TypeError, match="groups, not rows"):
        Estimator(models.LinearMixed(0, group=1)).fit(X)


def test_its_fit_knows_the_columns_and_takes_unknown_labels():
    x = pd.DataFrame(X, columns=["length", "wait"]).assign(label=[1, 0, *[np.nan] * 270])
    fitted = Estimator(models.GaussianMixture(2, labelled=True), 0).fit(x)
    assert_allclose(fitted.result_.posterior(x.iloc[:, ::-1]).probs, fitted.predict_proba(x))


def test_its_methods_and_tags_follow_the_model():
    pca = Estimator(models.ProbabilisticPCA(1))
    for method in "predict", "predict_proba", "fit_predict":
        assert not hasattr(clone(pca), method) and not hasattr(pca.fit(X), method)
        assert hasattr(Estimator(models.PoissonMixture(2)), method)
    assert get_tags(Estimator(models.PoissonMixture(2))).input_tags.positive_only
    assert get_tags(Estimator(models.Mixture(1, families.Categorical(["a"])))).input_tags.string
    assert not get_tags(pca).input_tags.allow_nan


def test_a_failed_fit_leaves_it_unfitted():
    estimator = Estimator(models.GaussianMixture(1)).fit(X)
    with pytest.raises(ValueError):
        estimator.fit(np.ones((9, 2)))
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_masks_and_categories_are_gaps():
    masked = np.ma.masked_equal([[4.0], [-999], [5], [3.6]], -999)
    assert_allclose(Estimator(models.MissingNormal()).fit_transform(masked)[1], 4.2)
    x = pd.DataFrame({"a": pd.Categorical([4, None, 5, 4, 4])})
    model = models.Mixture(1, families.Categorical([4, 5]), missing=True)
    assert_allclose(np.exp(Estimator(model).fit(x).score_samples(x)[:3]), [0.75, 1, 0.25])


@pytest.mark.parametrize("columns", [[0, 1], [7, 3], ["a", "b"], [False, True]])
def test_columns_are_matched_by_name(columns):
    x = pd.DataFrame(X, columns=columns)
    estimator = Estimator(models.GaussianMixture(2), 0)
    labels = estimator.fit_predict(x)
    assert 0.6 < labels.mean() < 0.7
    assert_allclose(estimator.predict(x.iloc[:, ::-1]), labels)


@pytest.mark.parametrize(
    "container",
    [np.asarray, np.ndarray.tolist, pl.DataFrame, lambda X: pd.DataFrame(X, range(200, 0, -1))],
)
def test_y_is_the_response_of_a_regression(container):
    rng = np.random.default_rng(1)
    u = rng.normal(size=(200, 2))
    y = np.where(rng.random(200) < 0.5, 5 + u @ [3, 1], -5 + u @ [-2, 1]) + rng.normal(0, 0.3, 200)
    fitted = Estimator(models.Mixture(2, families.Regression()), 0).fit(container(u), y)
    assert_allclose(fitted.result_.theta.slopes, [[-2, 1], [3, 1]], atol=0.15)
    assert_allclose(200 * fitted.score(container(u), y), fitted.result_.log_likelihood)
    with pytest.raises(ValueError, match="pass y"):
        fitted.predict(container(u))


def test_y_of_a_censored_regression():
    x = em.datasets.motorettes()
    fitted = Estimator(models.CensoredNormal()).fit(x[:, 2:], x[:, :2])
    assert_allclose(fitted.result_.log_likelihood, em.fit(fitted.model, x).log_likelihood)


@pytest.mark.parametrize("n", [100, 3000])
def test_covariates_are_sampled_by_weight(n):
    u = np.arange(n) % 2
    x = np.column_stack([np.random.default_rng(0).normal(u), u])
    fitted = Estimator(models.Mixture(1, families.Regression()), 0).fit(x, sample_weight=1 + 8 * u)
    assert_allclose(fitted.sample(4000)[0][:, 1].mean(), 0.9, atol=0.03)


def test_factor_scores_inside_a_pipeline():
    rng = np.random.default_rng(8)
    z = rng.normal(size=200)
    x = np.outer(z, [1, 0.8, 1.2, 0.9, 1]) + rng.normal(0, 0.6, (200, 5))
    ours, theirs = (
        make_pipeline(step, LinearRegression()).fit(x, z)
        for step in (Estimator(models.FactorAnalysis(1), 0), FactorAnalysis(1, tol=1e-8))
    )
    assert_allclose(ours.predict(x), theirs.predict(x), atol=0.01)
    assert list(ours[0].set_output(transform="pandas").transform(x)) == ["estimator0"]
