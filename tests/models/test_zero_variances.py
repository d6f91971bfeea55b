"""Variances held at exactly 0, and the mean of a series, against dense algebra and closed forms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import emtheory as em
from emtheory.models import GaussianHMM, GaussianMixture, LinearMixed, StateSpace

nan = np.nan
ONE_NOISE = [[nan, 0], [0, 0]]


def dense(theta, x):
    """ℓ of one sequence, from the mean and covariance of all its cells."""
    A, Gamma, W, Sigma, mu, Omega = (np.array(theta[k], float) for k in StateSpace(1).constraints)
    T, q = len(x), len(A)
    paths = sum(np.kron(np.eye(T, k=-k), np.linalg.matrix_power(A, k)) for k in range(T))
    pushes = np.kron(np.eye(T), Gamma)
    pushes[:q, :q] = Omega
    M = np.kron(np.eye(T), W) @ paths
    S = M @ pushes @ M.T + np.kron(np.eye(T), Sigma)
    errors = np.ravel(x - theta.get("mean", 0)) - M[:, :q] @ mu
    seen = ~np.isnan(errors)
    root = np.linalg.cholesky(S[np.ix_(seen, seen)])
    return (
        stats.norm.logpdf(np.linalg.solve(root, errors[seen])).sum() - np.log(root.diagonal()).sum()
    )


def autoregression(slopes, T, seed):
    z = np.random.default_rng(seed).normal(size=T)
    for t in range(len(slopes), T):
        z[t] += z[t - len(slopes) : t][::-1] @ slopes
    return z


def drifting():
    model = em.fix(
        StateSpace(2),
        transition=[[1, 1], [0, 1]],
        state_covariance=ONE_NOISE,
        observation=[1, 0],
        observation_covariance=0,
        initial_mean=[0, nan],
        initial_covariance=[[100, 0], [0, 0]],
    )
    return model, np.random.default_rng(0).normal(0.7, 1, 40).cumsum()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "name", ["state_covariance", "observation_covariance", "initial_covariance"]
)
def test_the_banded_likelihood_is_the_dense_one(name, unit):
    g = np.random.default_rng(1)
    roots = {k: g.normal(size=(2, 2)) * unit for k in StateSpace(2).constraints if "cov" in k}
    roots[name][1] = 0
    theta = {k: root @ root.T for k, root in roots.items()}
    theta |= {"transition": g.normal(0, 0.6, (2, 2)), "observation": g.normal(size=(2, 2))}
    theta |= {"initial_mean": g.normal(size=2) * unit, "mean": g.normal(size=2) * unit}
    x = [np.where(g.random((T, 2)) < 0.25, nan, g.normal(size=(T, 2)) * unit) for T in (9, 2, 6)]
    model = StateSpace(2, mean=True, missing=True)
    assert model.log_likelihood(theta, x) == approx([dense(theta, each) for each in x], rel=1e-9)


@pytest.mark.parametrize("from_init", [False, True])
def test_a_constant_drift_is_the_mean_step(from_init):
    model, y = drifting()
    init = model.start([y], np.random.default_rng(0)) if from_init else None
    result = em.fit(model, [y], init=init, rng=0)
    steps = np.diff(y)
    assert result.converged
    assert result.theta.initial_mean[1] == approx(steps.mean(), abs=1e-5)
    assert result.theta.state_covariance[0, 0] == approx(steps.var(), rel=1e-5)
    assert (result.n_parameters, "near 0" in result.message) == (2, False)


def test_a_constant_drift_under_noise():
    g = np.random.default_rng(0)
    y = g.normal(0.5, 1, 100).cumsum() + g.normal(size=100)
    known = {k: v for k, v in drifting()[0].held.items() if k != "observation_covariance"}
    result = em.fit(em.fix(StateSpace(2), **known), [y], restarts=3, rng=0)

    def cost(p):
        Gamma, Sigma = np.diag([np.exp(p[1]), 0]), [[np.exp(p[2])]]
        new = {"state_covariance": Gamma, "observation_covariance": Sigma}
        return -dense(result.theta.replace(initial_mean=[0, p[0]], **new), y)

    assert result.converged
    assert result.log_likelihood == approx(-optimize.minimize(cost, [0.5, 0, 0]).fun, abs=1e-6)


def test_a_free_variance_cannot_start_at_zero():
    init = {"coefficients": [250], "covariance": [[0]], "noise_variance": 600}
    with pytest.raises(ValueError, match=r"covariance\[0, 0\] is 0, which no step can leave"):
        em.fit(LinearMixed(0, group=2), em.datasets.sleepstudy(), init=init)


def test_the_reports_on_a_fit_with_zeros(tmp_path):
    model, y = drifting()
    result = em.fit(model, [y], restarts=1, rng=0)
    drift, noise = np.diff(y).mean(), np.diff(y).var()
    found = result.summary([y])
    errors = dict(zip(found.labels, found.standard_error))
    assert errors["initial_mean[1]"] == approx(np.sqrt(noise / 39), rel=1e-4)
    assert errors["state_covariance[0, 0]"] == approx(noise * np.sqrt(2 / 39), rel=1e-4)
    assert errors["state_covariance[1, 1]"] == 0
    future = model.forecast(result.theta, [y], 3)
    assert future.mean.ravel() == approx(y[-1] + drift * np.arange(1, 4), rel=1e-5)
    assert future.variance.ravel() == approx(noise * np.arange(1, 4), rel=1e-5)
    draws = [future.sample(seed)[0, 0, 0] for seed in range(400)]
    assert np.var(draws) == approx(noise, rel=0.25)
    new, z = model.simulate(result.theta, [y], 0)
    assert new[0][:, 0] == approx(z[0][:, 0]) and np.ptp(z[0][:, 1]) == 0
    result.save(tmp_path / "fit")
    assert em.load(tmp_path / "fit").theta == result.theta
    with pytest.raises(ValueError, match="no joint density"):
        model.log_joint(result.theta, new, z)


def test_an_autoregression_in_companion_form_is_least_squares():
    y = 50 + autoregression([0.5, 0.3], 60, 2)
    model = em.fix(
        StateSpace(2, mean=True),
        transition=[[nan, nan], [1, 0]],
        state_covariance=ONE_NOISE,
        observation=[1, 0],
        observation_covariance=0,
        initial_mean=0,
        initial_covariance=np.eye(2),
    )
    result = em.fit(model, [y], restarts=2, rng=0)

    def cost(p):
        a, b, mean, noise = *p[:3], np.exp(p[3])
        z = y - mean
        guesses = np.r_[0, a * z[0], a * z[1:-1] + b * z[:-2]]
        variances = np.r_[1, b**2 + noise, np.full(58, noise)]
        return -stats.norm.logpdf(z, guesses, np.sqrt(variances)).sum()

    top = optimize.minimize(cost, [0.5, 0.3, 50, 0])
    assert result.converged and result.log_likelihood == approx(-top.fun, abs=1e-6)
    assert [*result.theta.transition[0], *result.theta.mean] == approx(top.x[:3], abs=1e-3)


def test_the_loading_of_a_series_with_no_error_moves():
    z = autoregression([0.8], 50, 3)
    x = np.c_[3 * z, z + np.random.default_rng(4).normal(size=50)]
    x[[5, 20], 0] = x[[20, 30], 1] = nan
    known = {"state_covariance": 1, "initial_mean": 0, "initial_covariance": 3}
    model = em.fix(StateSpace(1, missing=True), observation_covariance=[[0, 0], [0, nan]], **known)
    result = em.fit(model, [x], restarts=2, rng=0)

    def cost(p):
        Sigma = np.diag([0, np.exp(p[3])])
        new = {"transition": [p[:1]], "observation": p[1:3, None], "observation_covariance": Sigma}
        return -dense(result.theta.replace(**new), x)

    assert result.converged
    assert result.log_likelihood == approx(-optimize.minimize(cost, [0.8, 3, 1, 0]).fun, abs=1e-6)


def test_a_known_first_state_may_have_an_unknown_value():
    g = np.random.default_rng(5)
    y = 20 + g.normal(size=40).cumsum() + g.normal(size=40)
    model = em.fix(StateSpace(1), transition=1, observation=1, initial_covariance=0)
    result = em.fit(model, [y], restarts=2, rng=0)

    def cost(p):
        Gamma, Sigma = np.exp(p[1:]).reshape(2, 1, 1)
        new = {"initial_mean": p[:1], "state_covariance": Gamma, "observation_covariance": Sigma}
        return -dense(result.theta.replace(**new), y)

    assert result.log_likelihood == approx(-optimize.minimize(cost, [20, 0, 0]).fun, abs=1e-6)


@pytest.mark.parametrize(
    ("held", "d"), [({"initial_covariance": 0}, 1), ({"state_covariance": 0}, 1), ({}, 2)]
)
def test_zeros_that_leave_x_no_density_are_refused(held, d):
    x = np.random.default_rng(6).normal(size=(30, d))
    with pytest.raises(ValueError, match="x has no density"):
        em.fit(em.fix(StateSpace(1), observation_covariance=0, **held), [x], rng=0)


@pytest.mark.parametrize("model", [GaussianMixture(2), GaussianHMM(2)])
def test_a_component_cannot_have_a_variance_of_zero(model):
    x = em.datasets.faithful()[:, 0]
    with pytest.raises(ValueError, match="fixed at 0, but this model has no density"):
        em.fit(em.fix(model, covariances=[0, nan]), x if model.units == "rows" else [x], rng=0)


def test_a_variance_that_is_held_is_not_said_to_need_holding():
    y = np.random.default_rng(4).normal(size=60).cumsum()
    known = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e-6}
    result = em.fit(em.fix(StateSpace(1), observation_covariance=1e-8, **known), [y], rng=0)
    assert "hold" not in result.message


@pytest.mark.parametrize("algorithm", [None, em.EM()])
def test_a_random_slope_with_no_random_intercept(algorithm):
    g = np.random.default_rng(7)
    i, t = np.repeat(np.arange(15), 4), np.tile(np.arange(4.0), 15)
    y = 2 + (1 + g.normal(size=15))[i] * t + g.normal(size=60)
    x = pd.DataFrame({"id": i, "t": t, "y": y})
    slopes = LinearMixed("y", group="id", fixed=["t"], random=["t"])
    model = em.fix(slopes, covariance=[[0, nan], [nan, nan]])
    result = em.fit(model, x, algorithm=algorithm, rng=0)

    def cost(p):
        S = np.exp(p[2]) * np.outer(t, t) * (i[:, None] == i) + np.exp(p[3]) * np.eye(60)
        return -stats.multivariate_normal(p[0] + p[1] * t, S).logpdf(y)

    top = optimize.minimize(cost, [2, 1, 0, 0])
    assert result.log_likelihood == approx(-top.fun, abs=1e-6)
    assert (result.n_parameters, "boundary" in result.message) == (4, False)
    errors = result.summary(x).standard_error
    assert errors[[2, 3]].tolist() == [0, 0]
    assert errors[:2] == approx(np.sqrt(top.hess_inv.diagonal()[:2]), rel=0.1)
    assert not model.simulate(result.theta, x, 0)[1][:, 0].any()
    assert not result.posterior(x).mean[:, 0].any()
    with pytest.raises(ValueError, match="no density"):
        result.posterior(x).entropy()


def test_the_mean_of_a_series_is_fitted_with_the_rest():
    y = 100 + autoregression([0.8], 80, 8) + np.random.default_rng(9).normal(size=80)
    y[[3, 40]] = nan
    known = {"observation": 1, "initial_mean": 0, "initial_covariance": 3}
    model = em.fix(StateSpace(1, mean=True, missing=True), **known)
    result = em.fit(model, [y], rng=0)

    def cost(p):
        A, Gamma, Sigma = np.reshape([p[0], *np.exp(p[1:3])], (3, 1, 1))
        new = {"transition": A, "state_covariance": Gamma, "observation_covariance": Sigma}
        return -dense(result.theta.replace(mean=p[3:], **new), y)

    bounds = [(0, 1), (-3, 3), (-3, 3), (90, 110)]
    top = optimize.minimize(cost, [0.8, 0, 0, 100], bounds=bounds, tol=1e-12)
    assert result.log_likelihood == approx(-top.fun, abs=1e-6)
    assert result.theta.mean == approx(top.x[3:], abs=1e-3)
    assert model.forecast(result.theta, [y], 200).mean[0, -1] == approx(result.theta.mean)
    assert np.nanmean(model.simulate(result.theta, [y], 0)[0]) == approx(100, abs=3)
    assert np.isfinite(result.summary([y]).standard_error).all()


def test_the_bound_and_the_score_allow_for_the_mean():
    x = 5 + np.random.default_rng(10).normal(size=(6, 4, 2))
    x[0, 1, 0] = x[2, 2] = nan
    model = StateSpace(1, mean=True, missing=True)
    theta = model.start(x, 0)
    ell, s = model.e_step(theta, model.prepare(x), np.ones(6))
    assert em.elbo(model, theta, x, model.posterior(theta, x)) == approx(ell)
    ups, downs = (
        [theta.replace(mean=theta.mean + h) for h in step * np.eye(2)] for step in (1e-4, -1e-4)
    )
    slopes = [sum(dense(up, y) - dense(down, y) for y in x) / 2e-4 for up, down in zip(ups, downs)]
    assert model.expected_score(theta, s)["mean"] == approx(slopes)


def test_a_mean_beside_a_random_walk_is_not_counted():
    y = np.random.default_rng(11).normal(size=30).cumsum()
    model = em.fix(StateSpace(1, mean=True), transition=1, observation=1, initial_covariance=1)
    assert em.fit(model, [y], restarts=1, max_iter=2, tol=0, rng=0).n_parameters == 3


@pytest.mark.parametrize("held", [{}, {"initial_covariance": 1}, {"transition": nan}])
def test_a_series_far_from_zero_is_refused_unless_that_is_meant(held):
    y, briefly = 100 + autoregression([0.8], 50, 12), {"restarts": 1, "max_iter": 2, "tol": 0}
    with pytest.raises(ValueError, match=r"column 0 of x lies .* mean=True .* mean=False"):
        em.fit(em.fix(StateSpace(1), **held) if held else StateSpace(1), [y])
    assert "mean" not in em.fit(em.fix(StateSpace(1, mean=False), **held), [y], **briefly).theta
    em.fit(em.fix(StateSpace(1), **held | {"transition": 1}), [y], **briefly)


def test_a_huge_state_is_refused_at_once():
    with pytest.raises(ValueError, match="at most 1,000"):
        StateSpace(100_000)
