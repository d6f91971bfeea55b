"""StateSpace and NormalChain: the algebra, held entries, awkward data, and the reports."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import emtheory as em
from emtheory._data.sequences import sum_each
from emtheory._fast import compiled, kalman
from emtheory._numerics.coordinates import Coordinates
from emtheory._numerics.kalman import Smoother, System
from emtheory.distributions import NormalChain
from emtheory.models import StateSpace
from tests.claims.test_21_state_space import NAMES, conditioned, in_full, local_level, systems

nan = np.nan
NILE = em.datasets.nile().astype(float)
THETA = em.Params(
    transition=[[0.8, 0.3], [-0.2, 0.6]],
    state_covariance=[[1, 0.4], [0.4, 0.8]],
    observation=[[1, 0.2], [-0.5, 1], [0.7, 0.7]],
    observation_covariance=[[1, 0.5, 0.2], [0.5, 1.5, -0.3], [0.2, -0.3, 0.8]],
    initial_mean=[1, -1],
    initial_covariance=[[2, 0.5], [0.5, 1]],
)


def sequences(n, T, gaps=0.0):
    rng = np.random.default_rng(0)
    like = np.where(rng.random((n, T, 3)) < gaps, nan, 0)
    return StateSpace(2, missing=True).simulate(THETA, like, rng)[0]


def level(missing=False, **changes):
    known = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}
    return em.fix(StateSpace(1, missing=missing), **known | changes)


@pytest.fixture(params=["NumPy", "numba"], scope="class")
def path(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "numba":
            pytest.importorskip("numba")
            patch.setattr(compiled, "LEAST_STEPS", 0)
            patch.setattr(kalman, "forward", None)
        yield


@given(systems(), st.sampled_from([0, 0.3, 0.7]), st.booleans())
def test_the_smoother_is_the_joint_normal_conditioned(path, system, gaps, diagonal):
    (*theta,), x = system
    theta[3] = np.diag(theta[3].diagonal()) if diagonal else theta[3]
    x = np.where(np.random.default_rng(x.size).random(x.shape) < gaps, nan, x)
    x, model = [x, x[:1], x[::-1]], StateSpace(len(theta[0]), missing=True)
    q, ells = (f(dict(zip(NAMES, theta)), x) for f in (model.posterior, model.log_likelihood))
    draw = q.sample(np.random.default_rng(0))
    for i, steps in enumerate(x):
        (z, S, ell), t = conditioned(theta, steps), np.arange(len(steps))
        assert ells[i] == approx(ell, abs=1e-8)
        assert q.mean[i] == approx(z, abs=1e-8)
        assert q.covariance[i] == approx(S[t, t], abs=1e-8)
        assert q.lag_covariance[i] == approx(S[t[1:], t[:-1]], abs=1e-8)
        whole = stats.multivariate_normal(z.ravel(), S.swapaxes(1, 2).reshape(z.size, -1))
        assert q.log_prob(draw)[i] == approx(whole.logpdf(draw[i].ravel()), abs=1e-7)
        assert q.entropy()[i] == approx(whole.entropy(), abs=1e-7)
        for k in t:
            z, S, _ = conditioned(theta, steps[: k + 1])
            assert q.filtered[i][k] == approx(z[k], abs=1e-8)
            assert q.filtered_covariance[i][k] == approx(S[k, k], abs=1e-8)


@given(systems(), st.sampled_from([0, 0.3, 0.7]))
def test_the_square_root_form_equals_the_definition(path, system, gaps):
    theta, x = system
    x = np.where(np.random.default_rng(x.size).random(x.shape) < gaps, nan, x)
    problem = np.vstack([x, x[:1], x[::-1]]), np.array([len(x), 1, len(x)]), System(*theta)

    def results(s):
        (J, root), ell = s.backwards(), sum_each(s.log_steps, problem[1])
        return ell, s.mean, s.covariance, s.lag, *s.filtered(), J, root @ root.mT

    for fast, plain in zip(
        results(kalman.SquareRootSmoother(*problem)), results(Smoother(*problem))
    ):
        assert fast == approx(plain, abs=1e-8)


@pytest.mark.parametrize(
    "singular",
    [
        {"state_covariance": np.diag([1.0, 0])},
        {"observation_covariance": np.diag([0, 1.0, 2])},
        {"state_covariance": np.diag([1.0, 0]), "initial_covariance": np.zeros((2, 2))},
    ],
)
def test_a_singular_noise_is_smoothed_by_the_definition(singular):
    theta, x = THETA.replace(**singular), sequences(1, 5, 0.2)
    q, t = NormalChain(x, **theta), np.arange(5)
    z, S, ell = conditioned([*theta.values()], x[0])
    assert q.smoother.log_steps.sum() == approx(ell)
    assert q.mean[0] == approx(z, abs=1e-10)
    assert q.covariance[0] == approx(S[t, t], abs=1e-10)
    assert q.lag_covariance[0] == approx(S[t[1:], t[:-1]], abs=1e-10)
    assert q.expect(lambda path: path[:, 2] ** 2)[0] == approx(z[2] ** 2 + S[2, 2].diagonal())
    with pytest.raises(ValueError, match="no density"):
        q.entropy()


def test_a_negative_variance_is_not_taken_for_a_singular_one():
    with pytest.raises(np.linalg.LinAlgError):
        NormalChain(sequences(1, 5), **THETA.replace(state_covariance=np.diag([1, -1e-3])))


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1e7), (1e-14, 1e-13, 1e7), (1e-12, 1, 1e20), (1, 1e-12, 1)]
)
def test_extreme_variances_agree_with_exact_fractions(path, sizes):
    x = np.array([nan, 1.5, 2.25, nan, 1.75]) * sizes[1] ** 0.5
    (Gamma, Sigma, P), a, steps = map(Fraction, sizes), Fraction(0), []
    for value in x:
        K = 0 if np.isnan(value) else P / (P + Sigma)
        a, P = a + K * (Fraction(np.nan_to_num(value)) - a), P - K * P
        steps.append((a, P))
        P += Gamma
    q = StateSpace(1, missing=True).posterior(dict(zip(NAMES, local_level(*sizes))), [x])
    z, V_hat = steps[-1]
    for t in range(3, -1, -1):
        m, V = steps[t]
        J = V / (V + Gamma)
        assert q.lag_covariance[0, t].item() == approx(float(J * V_hat), rel=1e-8, abs=0)
        z, V_hat = m + J * (z - m), V + J**2 * (V_hat - V - Gamma)
        assert q.mean[0, t].item() == approx(float(z), rel=1e-8, abs=0)
        assert q.covariance[0, t].item() == approx(float(V_hat), rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("model", "x"),
    [(StateSpace(2), sequences(4, 6)), (StateSpace(1, missing=True), sequences(4, 6, 0.2))],
    ids=["whole", "gaps"],
)
def test_the_laws_hold(model, x):
    report = em.laws.check(model, x)
    assert report.ok, report


@pytest.mark.parametrize("noise", ["full", "diag"])
def test_the_score_with_gaps_is_the_slope_of_the_log_likelihood(noise):
    model, x, weights = (
        StateSpace(2, observation_noise=noise, missing=True),
        sequences(3, 8, 0.3),
        np.array([1, 2.5, 3]),
    )
    R = THETA.observation_covariance
    theta = THETA.replace(observation_covariance=R if noise == "full" else R * np.eye(3))
    score = model.expected_score(theta, model.e_step(theta, x, weights)[1])
    coordinates = Coordinates(model.constraints, theta)
    for step in 1e-5 * np.eye(coordinates.size):
        up, down = coordinates.shift(step), coordinates.shift(-step)
        change = weights @ (model.log_likelihood(up, x) - model.log_likelihood(down, x))
        assert sum((score[k] * (up[k] - down[k])).sum() for k in theta) == approx(change, abs=1e-10)


@pytest.mark.parametrize(
    "held",
    [
        {"transition": [[nan, 0], [nan, nan]], "initial_mean": [0, nan]},
        {"observation": [[1, 0], [nan, 1], [nan, nan]], "state_covariance": np.eye(2)},
        {"observation": [[1, nan]] * 3, "state_covariance": [[1, nan], [nan, nan]]},
        {
            "observation": [[1, 0], [nan, nan], [0, nan]],
            "observation_covariance": [[nan, 0, nan], [0, 2, nan], [nan, nan, nan]],
        },
    ],
)
def test_partly_held_matrices_get_the_maximum_of_Q(held):
    model, x = em.fix(StateSpace(2), **held), sequences(6, 10)
    old, new = em.fit(model, x, init=THETA, max_iter=1, tol=0).path
    q, coordinates = model.posterior(old, x), Coordinates(model.constraints, new)
    for step in 1e-5 * np.eye(coordinates.size):
        up, down = (
            model.expected_log_joint(coordinates.shift(h), x, q).sum() for h in (step, -step)
        )
        assert (up - down) / 2e-5 == approx(0, abs=1e-5)


@pytest.mark.parametrize(("q", "d"), [(1, 1), (2, 1), (3, 1), (2, 2), (3, 2), (2, 3)])
def test_the_number_of_parameters_is_the_rank_of_the_map_to_the_distribution(q, d):
    rng, model, T = np.random.default_rng(0), StateSpace(q), 8
    A, W = rng.normal(0, 0.6, (q, q)), rng.normal(size=(d, q))
    theta = em.Params(
        dict(zip(NAMES, (A, np.eye(q), W, np.eye(d), rng.normal(size=q), 2 * np.eye(q))))
    )

    def slope(up, down):
        mean, S = (a - b for a, b in zip(in_full(up.values(), T), in_full(down.values(), T)))
        return np.append(mean[T * q :], S[T * q :, T * q :]) / 2e-6

    c, flat = Coordinates(model.constraints, theta), model.flat_directions(theta)
    slopes = [slope(c.shift(h), c.shift(-h)) for h in 1e-6 * np.eye(c.size)]
    assert np.linalg.matrix_rank(slopes, tol=1e-6) == c.size - len(flat)
    for h in (1e-6 * c.pack(direction) for direction in flat):
        assert slope(c.shift(h), c.shift(-h)) == approx(0, abs=1e-6)


def test_a_free_fit_comes_in_a_standard_basis_and_is_matched_back():
    model, x = StateSpace(2, observation_noise="diag"), sequences(8, 10)
    theta = THETA.replace(observation_covariance=np.diag([1, 2, 3]))
    standard = model.relabelling(theta)(theta)
    W = standard.observation / np.sqrt([[1], [2], [3]])
    assert standard.state_covariance == approx(np.eye(2))
    assert (W.T @ W)[0, 1] == approx(0)
    assert model.log_likelihood(standard, x) == approx(model.log_likelihood(theta, x))
    for name, value in model.matched_to(standard, theta, x).items():
        assert value == approx(theta[name])


def test_one_sequence_drives_a_free_initial_covariance_to_zero_and_the_message_says_so():
    result = em.fit(StateSpace(1, mean=False), [NILE], restarts=1, rng=0)
    assert result.theta.initial_covariance < 1e-3 * result.theta.state_covariance
    assert "initial_covariance is near 0" in result.message
    assert result.n_parameters == 5


@pytest.mark.parametrize(("unit", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e12)])
def test_units_and_offsets_change_nothing(unit, offset):
    model = level(initial_mean=offset, initial_covariance=1e7 * unit**2)
    result = em.fit(model, [NILE * unit + offset], restarts=2, rng=0)
    assert result.converged
    assert result.log_likelihood + 100 * np.log(unit) == approx(-641.5855783, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (level(initial_mean=1e16), NILE + 1e16, "float64's precision"),
        (level(), np.full(10, 3.0), "has vanished"),
    ],
)
def test_a_fit_that_fails_names_the_cause(model, x, words):
    with pytest.warns(em.ConvergenceWarning, match=words):
        em.fit(model, [x], restarts=1, rng=0)


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (StateSpace(1), NILE, r"for one sequence pass \[x\]"),
        (StateSpace(1), [np.array([1, nan, 2])], "in sequence 0.*row 1.*missing=True"),
        (StateSpace(1), [np.c_[NILE, 0 * NILE]], "column 1 of x is constant"),
        (StateSpace(1), [np.c_[NILE, 2 * NILE]], "collinear"),
        (StateSpace(1, missing=True), [np.c_[NILE, nan * NILE]], "column 1 of x is wholly missing"),
    ],
)
def test_bad_data_are_refused(model, x, words):
    with pytest.raises(ValueError, match=words):
        em.fit(model, x)


def test_bic_counts_the_steps_at_which_anything_was_seen():
    """Of the 18 steps, two are blank and three are partly seen."""
    x = np.array(sequences(2, 9))
    x[0, 2] = x[1, 8] = x[0, 4, 0] = x[1, 0, 1:] = x[1, 5, 2] = nan
    result = em.fit(StateSpace(2, missing=True), x, init=THETA, max_iter=1, tol=0)
    assert result.n == 16
    assert result.bic == approx(-2 * result.log_likelihood + np.log(16) * result.n_parameters)


def test_a_weight_repeats_a_sequence():
    model, (a, b) = StateSpace(2, missing=True), sequences(2, 9, 0.2)
    options = {"init": THETA, "max_iter": 3, "tol": 0}
    weighted = em.fit(model, [a, b[:5]], sample_weight=[1, 3], **options)
    repeated = em.fit(model, [a, *[b[:5]] * 3], **options)
    assert weighted.n == repeated.n
    for name, value in weighted.theta.items():
        assert value == approx(repeated.theta[name])


def test_draws_of_the_gaps_and_of_the_future_have_the_right_joint_distribution():
    model, n, x = (
        StateSpace(2, missing=True),
        4000,
        np.array([[1, nan, 2], [nan] * 3, [nan, 0, nan]]),
    )
    padded, (mean, S) = np.append(x, [nan] * 6), in_full(THETA.values(), 5)
    o, m = 10 + np.flatnonzero(~np.isnan(padded)), 10 + np.flatnonzero(np.isnan(padded))
    B = S[np.ix_(m, o)] @ np.linalg.inv(S[np.ix_(o, o)])
    mean, S = mean[m] + B @ (padded[o - 10] - mean[o]), S[np.ix_(m, m)] - B @ S[np.ix_(o, m)]
    many = np.tile(x, (n, 1, 1))
    future, filled = model.forecast(THETA, many, 2), model.fill(THETA, many, 0)
    assert future.mean[0].ravel() == approx(mean[6:])
    assert future.variance[0].ravel() == approx(S.diagonal()[6:])
    for draws, at in (
        (filled[:, np.isnan(x)], slice(6)),
        (future.sample(0).reshape(n, 6), slice(6, 12)),
    ):
        white = np.linalg.solve(np.linalg.cholesky(S[at, at]), (draws - mean[at]).T)
        assert white.mean(axis=1) == approx(0, abs=5 / n**0.5)
        assert np.cov(white) == approx(np.eye(6), abs=6 / n**0.5)


def test_the_reports(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"flow": np.where(np.arange(100) % 7 == 3, nan, NILE)})
    result = em.fit(level(missing=True), [frame], restarts=1, rng=0)
    assert "observation_covariance[flow, flow]" in str(result.summary([frame]))
    result.save(tmp_path / "fit.npz")
    loaded = em.load(tmp_path / "fit.npz")
    assert (loaded.posterior([frame]).mean == result.posterior([frame]).mean).all()
    errors = em.bootstrap(result, [frame], draws=8, progress=False, rng=0).standard_errors
    assert 1000 < errors.observation_covariance < 8000
    assert errors.transition == 0
    for (copy,) in em.impute(result, [frame], draws=2, progress=False, rng=0):
        assert copy.flow.notna().all()
        assert copy.flow.where(frame.flow.notna()).equals(frame.flow)


def test_a_small_fit_does_not_load_numba():
    fit = "em.fit(em.models.StateSpace(1, mean=True), [em.datasets.nile()], max_iter=2, tol=0)"
    code = f"import sys, emtheory as em; {fit}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_count_of_parameters_does_not_depend_on_units(unit):
    known = {"transition": [[1, 1], [0, 1]], "observation": [[1, 0]], "initial_mean": [0, 0]}
    known |= {"initial_covariance": unit**2 * np.eye(2)}
    trend = em.fix(StateSpace(2), state_covariance=[[np.nan, 0], [0, np.nan]], **known)
    result = em.fit(trend, [unit * em.datasets.nile()], max_iter=1, tol=0, rng=0)
    assert result.n_parameters == 3
