"""What `fit` promises, on shipped models and on models as a reader writes them."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emtheory as em
from emtheory.constraints import Positive, Real
from emtheory.distributions import Normal
from emtheory.models import GaussianMixture, NoisyCoin

FAITHFUL = em.datasets.faithful()
Y = np.random.default_rng(0).normal(3, 2, 40)


class Blurred(em.Model):
    """z ~ N(mean, variance) and x ~ N(z, 1), with no M-step."""

    constraints = {"mean": Real(), "variance": Positive()}

    def start(self, x, rng):
        return {"mean": x.mean() + 1, "variance": x.var()}

    def log_joint(self, theta, x, z):
        prior = (z - theta.mean) ** 2 / theta.variance + np.log(theta.variance)
        return -(prior + (x - z) ** 2) / 2 - np.log(2 * np.pi)

    def log_likelihood(self, theta, x):
        return stats.norm.logpdf(x, theta.mean, np.sqrt(theta.variance + 1))

    def posterior(self, theta, x):
        share = theta.variance / (theta.variance + 1)
        return Normal(theta.mean + share * (x - theta.mean), share)


class ByHand(Blurred):
    def m_step(self, theta, x, q):
        mean = q.expect(lambda z: z).mean()
        return {"mean": mean, "variance": q.expect(lambda z: (z - mean) ** 2).mean()}


class ByMoments(Blurred, em.ExponentialFamily):
    def statistics(self, x, z):
        return {"z": em.Moments(z)}

    def maximize(self, theta, s):
        return {"mean": s["z"].mean, "variance": s["z"].covariance}


readers = pytest.mark.parametrize("model", [Blurred(), ByHand(), ByMoments()], ids=repr)


@readers
@pytest.mark.parametrize("algorithm", [em.EM(), em.GeneralizedEM()], ids=repr)
def test_a_readers_model_reaches_the_closed_form(model, algorithm):
    theta = em.fit(model, pd.Series(Y), algorithm=algorithm).theta
    assert_allclose([theta.mean, theta.variance], [Y.mean(), Y.var() - 1], rtol=1e-4)


@readers
def test_weights_are_repeats(model):
    weights = np.arange(len(Y)) % 4
    weighted = em.fit(model, Y, sample_weight=weights, max_iter=3, tol=0)
    repeated = em.fit(model, Y.repeat(weights), max_iter=3, tol=0)
    assert_allclose(weighted.trace, repeated.trace, rtol=1e-7)


def test_a_hand_written_m_step_refuses_fractional_weights():
    with pytest.raises(ValueError, match="sample_weight holds 0.5 in row 0.*whole"):
        em.fit(ByHand(), Y, sample_weight=np.full(len(Y), 0.5))


def test_the_numerical_m_step_does_not_depend_on_units():
    class Numerical(GaussianMixture):
        def m_step(self, theta, x, q):
            return em.Model.m_step(self, theta, x, q)

    x = FAITHFUL * [1e-6, 1e6] + [0, 1e9]
    theta = GaussianMixture(2).start(x, 0)
    q = GaussianMixture(2).posterior(theta, x)
    exact, found = (model.m_step(theta, x, q) for model in (GaussianMixture(2), Numerical(2)))
    for name in theta:
        assert_allclose(found[name], exact[name], rtol=1e-4)


def test_trace_and_path_are_in_step_after_relabelling():
    model = GaussianMixture(3)
    result = em.fit(model, FAITHFUL, rng=1)
    assert (np.diff(result.theta.means[:, 0]) > 0).all()
    assert result.path[-1] == result.theta
    assert_allclose(result.trace, [em.log_likelihood(model, t, FAITHFUL) for t in result.path])
    again = em.fit(model, FAITHFUL, init=result.path[0], max_iter=5, tol=0, keep_path=False)
    assert (again.steps, again.reason, again.path) == (5, "max_iter", ())
    assert_allclose(again.theta.means, result.path[5].means)


def test_a_fit_is_reproducible_and_can_be_pickled():
    first, second = (em.fit(GaussianMixture(2), FAITHFUL, rng=4) for _ in range(2))
    copy = pickle.loads(pickle.dumps(first))
    assert (copy.theta, copy.model) == (second.theta, second.model)


def test_tiny_steps_are_not_convergence():
    class Stiff(ByHand):
        def m_step(self, theta, x, q):
            return theta.replace(mean=q.mean.mean())

    with pytest.warns(em.ConvergenceWarning, match="max_iter"):
        result = em.fit(Stiff(), [10.0], init={"mean": 0, "variance": 1e-11}, max_iter=200)
    assert np.diff(result.trace).max() < 1e-8
    assert not result.converged


def test_a_fall_is_reported():
    class Wrong(ByHand):
        def m_step(self, theta, x, q):
            return {"mean": q.mean.mean(), "variance": q.mean.var()}

    with pytest.warns(em.ConvergenceWarning, match="fell at step"):
        assert em.fit(Wrong(), Y).reason == "decreased"


def test_a_prior_makes_the_trace_the_log_posterior():
    class Shrunk(Blurred):
        def log_prior(self, theta):
            return -5 * theta.mean**2

    result = em.fit(Shrunk(), Y)
    mean, spread = result.theta.mean, result.theta.variance + 1
    assert result.objective == "log posterior"
    assert result.trace[-1] == pytest.approx(result.log_likelihood - 5 * mean**2)
    assert (Y - mean).sum() / spread == pytest.approx(10 * mean, rel=1e-4)


def test_without_a_likelihood_the_trace_is_the_elbo():
    class NoLikelihood(ByHand):
        log_likelihood = em.Model.log_likelihood

    result = em.fit(NoLikelihood(), Y)
    assert (result.objective, result.log_likelihood) == ("ELBO", None)
    assert result.trace[-1] == pytest.approx(em.fit(ByHand(), Y).log_likelihood)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"tol": -1}, ValueError, "tol"),
        ({"max_iter": 2.5}, TypeError, "max_iter"),
        ({"restarts": 0}, ValueError, "restarts"),
        ({"restarts": 3, "init": {"heads": 0.5}}, ValueError, "one run"),
        ({"algorithm": em.EM}, TypeError, "algorithm"),
        ({"init": 0.5}, TypeError, "dict"),
        ({"init": {"heads": 1.5}}, ValueError, "init: heads is 1.5"),
        ({"init": {"heads": [0.5, 0.5]}}, ValueError, "heads has shape"),
        ({"init": {"heads": 0}}, ValueError, "row 1 of x has log-likelihood -inf"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        em.fit(NoisyCoin(accuracy=1), [0, 1], **options)


def test_a_missing_method_is_named():
    with pytest.raises(NotImplementedError, match="`start`.*`init`"):
        em.fit(em.Model(), Y)


def test_params_and_models_are_immutable():
    source = np.zeros(2)
    theta = em.Params(mean=source)
    source[0] = 1
    assert theta == {"mean": [0, 0]}
    with pytest.raises(ValueError, match="read-only"):
        theta.mean[0] = 1
    for thing in (theta, GaussianMixture(2)):
        with pytest.raises(AttributeError, match="immutable|cannot assign"):
            thing.K = 3


def test_importing_the_package_is_light():
    heavy = "{'matplotlib', 'hypothesis', 'scipy.stats', 'pandas', 'dask', 'numba', 'narwhals'}"
    code = f"import sys, emtheory; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
