"""Each closed-form score, against finite differences of the model's own log-likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emtheory as em
from emtheory._numerics.coordinates import Coordinates
from emtheory.models import GaussianMixture, PoissonMixture
from emtheory.statistics import Statistics
from tests.models.composed import COMPOSED
from tests.models.shipped import SHIPPED

EVERY = {repr(model): (model, x) for model, x in SHIPPED} | COMPOSED
SCORED = {name: pair for name, pair in EVERY.items() if hasattr(pair[0], "expected_score")}


def test_every_model_that_can_be_large_has_one():
    small = "NoisyCoin", "Linkage", "CensoredNormal", "BinarySparse", "Waits", "Independent"
    assert not [name for name in EVERY.keys() - SCORED.keys() if not name.startswith(small)]


PARTS = (em.families.Gaussian(), 2), em.families.Poisson()
SCORED["Independent"] = (
    em.models.Mixture(2, em.families.Independent(*PARTS), missing=True),
    COMPOSED["Independent, gaps and labels"][1][:, :3],
)


@pytest.mark.parametrize(("model", "x"), SCORED.values(), ids=SCORED)
def test_it_is_the_slope_of_the_log_likelihood(model, x):
    rng, x = np.random.default_rng(0), model.prepare(x)
    start = Coordinates(model.constraints, em.Params(model.start(x, rng)))
    theta = start.move(rng.normal(0, 0.1, start.size))
    weights, here = rng.uniform(1, 2, len(x)), Coordinates(model.constraints, theta)
    score = model.expected_score(theta, Statistics(model.e_step(theta, x, weights)[1]))
    for u in rng.normal(0, 1e-5, (3, here.size)):
        up, down = here.move(u), here.move(-u)
        rise = weights @ (model.log_likelihood(up, x) - model.log_likelihood(down, x))
        terms = [np.sum(score[name] * (up[name] - down[name])) for name in theta]
        assert sum(terms) == pytest.approx(rise, abs=1e-6 * np.abs(terms).sum())


def test_a_subclass_with_another_joint_does_not_inherit_it():
    class Tempered(PoissonMixture):
        def log_joint(self, theta, x, z):
            return super().log_joint(theta, x, z) / 2

    assert hasattr(PoissonMixture(2), "expected_score")
    assert not hasattr(Tempered(2), "expected_score")


def test_a_wrong_one_is_not_believed():
    class Slipped(PoissonMixture):
        def expected_score(self, theta, s):
            return {name: 2 * v for name, v in super().expected_score(theta, s).items()}

    x = em.datasets.earthquakes()
    theta = em.fit(PoissonMixture(2), x, rng=0).theta
    with pytest.warns(em.InformationWarning, match="`expected_score` is not the slope"):
        errors = em.standard_errors(Slipped(2), theta, x)
    assert_allclose(errors.rates, em.standard_errors(PoissonMixture(2), theta, x).rates, rtol=1e-4)


def test_hundreds_of_parameters_with_progress(capsys):
    x, model = np.random.default_rng(0).normal(size=(300, 21)), GaussianMixture(1)
    theta = em.fit(model, x).theta
    errors, S = em.standard_errors(model, theta, x), theta.covariances[0]
    exact = np.sqrt((S**2 + np.outer(S.diagonal(), S.diagonal())) / len(x))
    assert_allclose(errors.covariances[0], exact, rtol=1e-4)
    assert "passes" in capsys.readouterr().err
