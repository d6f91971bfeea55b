"""What MonteCarloEM and SAEM promise: their draws, their reasons for stopping, their refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emtheory as em
from emtheory.distributions import Normal
from emtheory.models import BinarySparseCoding, NoisyCoin

X = np.random.default_rng(0).normal(1, np.sqrt(2), 40)
INIT = {"mean": -2.0}

both = pytest.mark.parametrize("Algorithm", [em.MonteCarloEM, em.SAEM])


class Chain(em.ExponentialFamily):
    """z ~ N(mean, 1) and x ~ N(z, 1), so the maximum is the mean of x. It has only a chain."""

    def __init__(self):
        self.calls = []

    def log_joint(self, theta, x, z):
        return -((z - theta.mean) ** 2 + (x - z) ** 2) / 2 - np.log(2 * np.pi)

    def draw(self, theta, x, z, rng):
        centre = (x + theta.mean) / 2
        memory = 0 if z is None else (z - centre) / 2
        new = centre + memory + rng.normal(0, np.sqrt(3 / 8), len(x))
        self.calls.append((z, new))
        return new

    def statistics(self, x, z):
        return {"z": z, "count": np.ones(len(x))}

    def maximize(self, theta, s):
        return {"mean": s["z"] / s["count"]}


class Exact(Chain):
    def posterior(self, theta, x):
        return Normal((x + theta.mean) / 2, 1 / 2)

    def log_likelihood(self, theta, x):
        return -((x - theta.mean) ** 2) / 4 - np.log(4 * np.pi) / 2


class Plain(em.Model):
    """The same model with no statistics, so its M-step is numerical."""

    log_joint, posterior = Exact.log_joint, Exact.posterior


def steps(model, algorithm, count, x=X, **options):
    options = {"init": INIT, "rng": 0} | options
    return em.fit(model, x, algorithm=algorithm, tol=0, max_iter=count, **options)


def shortfall(result, x=X):
    return len(x) * (result.theta.mean - x.mean()) ** 2 / 4


@both
@pytest.mark.parametrize("Model", [Exact, Chain])
def test_a_fit_is_reproducible_from_rng(Algorithm, Model):
    algorithm = Algorithm()
    first, again, generator, other = (
        steps(Model(), algorithm, 8, rng=rng) for rng in (1, 1, np.random.default_rng(1), 2)
    )
    for same in again, generator:
        assert same.path == first.path
        assert_array_equal(same.trace, first.trace)
        assert_array_equal(same.draws, first.draws)
    assert other.theta != first.theta


@both
@pytest.mark.parametrize("Model", [Exact, Chain])
def test_a_converged_fit_is_near_the_maximum(Algorithm, Model):
    """The rule bounds recent gains by tol = 0.01, so what is left is of that order."""
    result = em.fit(Model(), X, init=INIT, algorithm=Algorithm(), rng=0)
    assert result.reason == "converged"
    assert shortfall(result) < 0.05


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        (7, [7, 7, 7, 7, 7]),
        (np.int64(1), [1, 1, 1, 1, 1]),
        ([2, 5, 3], [2, 5, 3, 3, 3]),
        (np.array([2, 5, 3]), [2, 5, 3, 3, 3]),
        (range(1, 100), [1, 2, 3, 4, 5]),
        (lambda k: (k + 1) ** 2, [1, 4, 9, 16, 25]),
    ],
)
def test_a_schedule_sets_the_draws_that_each_m_step_sees(draws, expected):
    seen = []

    class Watched(Exact):
        def m_step(self, theta, x, q):
            seen.append(len(q.draws))
            return {"mean": q.expect(lambda z: z).mean()}

    assert steps(Watched(), em.MonteCarloEM(draws=draws), 4).draws.tolist() == expected
    assert seen == expected[:-1]


def test_by_default_draws_grow_by_thirds_once_the_climb_is_over():
    M = em.fit(Exact(), X, init=INIT, algorithm=em.MonteCarloEM(), rng=0).draws
    assert M[:4].tolist() == [10] * 4
    assert ((M[1:] == M[:-1]) | (M[1:] == np.ceil(M[:-1] * 4 / 3))).all()
    assert M[-1] > 100


@pytest.mark.parametrize(("n", "M"), [(4, 250), (40, 25), (400, 10)])
def test_saem_takes_more_draws_of_fewer_units(n, M):
    assert steps(Exact(), em.SAEM(), 1, x=np.resize(X, n)).draws.tolist() == [M, M]


def test_saem_averages_with_the_documented_step_sizes():
    model = Chain()
    result = steps(model, em.SAEM(draws=1, burn_in=2, decay=0.6), 6)
    fresh, mean = [new.mean() for _, new in model.calls[-7:]], 0
    for k, gamma in enumerate([1, 1, 1, 2**-0.6, 3**-0.6, 4**-0.6]):
        mean += gamma * (fresh[k] - mean)
        assert result.path[k + 1].mean == pytest.approx(mean)


@pytest.mark.parametrize(
    "algorithm", [em.MonteCarloEM(draws=1), em.MonteCarloEM(draws=5), em.SAEM(draws=1, burn_in=200)]
)
def test_a_noisy_fall_is_neither_a_fault_nor_convergence(algorithm):
    with pytest.warns(em.ConvergenceWarning, match="Raise draws"):
        result = em.fit(Exact(), X, init=INIT, algorithm=algorithm, max_iter=200, rng=0)
    assert (np.diff(result.trace) < -0.01).any()
    assert (result.reason, result.steps) == ("max_iter", 200)


@both
def test_the_result_says_what_its_trace_is(Algorithm):
    known, unknown = (steps(Model(), Algorithm(draws=400), 2) for Model in (Exact, Chain))
    assert known.objective == "log-likelihood"
    assert_allclose(known.trace, [em.log_likelihood(Exact(), t, X) for t in known.path])
    assert (unknown.objective, unknown.log_likelihood, unknown.bic) == ("estimated Q", None, None)
    # The standard error is 0.3, and ℓ is 43 away.
    assert_allclose(unknown.trace, [em.Q(Exact(), t, X, given=t) for t in unknown.path], atol=2)


@both
@pytest.mark.parametrize(
    ("Model", "mcmc", "chain"),
    [(Exact, None, False), (Exact, False, False), (Exact, True, True), (Chain, None, True)],
)
def test_a_chain_is_used_on_request_or_of_necessity(Algorithm, Model, mcmc, chain):
    model = Model()
    steps(model, Algorithm(mcmc=mcmc), 2)
    assert bool(model.calls) == chain


@both
def test_one_chain_runs_through_the_whole_fit(Algorithm):
    model = Chain()
    steps(model, Algorithm(draws=3), 4)
    given, returned = zip(*model.calls)
    assert given[0] is None
    assert_array_equal(given[1:], returned[:-1])


@both
def test_a_posterior_too_large_to_enumerate_falls_back_on_the_chain(Algorithm):
    x = np.random.default_rng(0).normal(size=(100, 25))
    result = steps(BinarySparseCoding(21), Algorithm(), 2, x=x, init=None)
    assert (result.objective, result.steps) == ("estimated Q", 2)


@both
def test_draw_may_update_z_in_place(Algorithm):
    class InPlace(Chain):
        def draw(self, theta, x, z, rng):
            new = super().draw(theta, x, z, rng)
            if z is None:
                return new
            z[:] = new
            return z

    assert steps(InPlace(), Algorithm(), 5).path == steps(Chain(), Algorithm(), 5).path


@both
def test_sample_weights_count_as_repeated_rows(Algorithm):
    weights = np.where(X > 1, 3, np.arange(40) % 2)
    repeated = X.repeat(weights)
    result = em.fit(Exact(), X, init=INIT, algorithm=Algorithm(), sample_weight=weights, rng=0)
    assert shortfall(result, repeated) < 0.05 < 1 < shortfall(result)
    assert result.log_likelihood == pytest.approx(
        em.log_likelihood(Exact(), result.theta, repeated)
    )


def test_a_chains_sampled_e_step_weights_each_sequence():
    """Two draws of each path, counted by hand. The second sequence has a weight of 3."""
    model, x = em.models.HMM(2, em.families.Poisson()), [[1, 2, 9], [4, 7]]
    theta = em.Params(initial=[0.5, 0.5], transition=np.full((2, 2), 0.5), rates=[2, 8])
    draws = [np.array([0, 0, 1]), np.array([0, 1])], [np.array([0, 1, 1]), np.array([1, 1])]
    s = model.statistics_given(theta, x, em.distributions.Draws(draws), np.array([1.0, 3.0]))
    assert_allclose(s["first"], [1 + 3 / 2, 3 / 2])
    assert_allclose(s["moves"], [[1 / 2, 1 + 3 / 2], [0, 1 / 2 + 3 / 2]])
    assert_allclose(s["count"], [1.5 + 3 * 0.5, 1.5 + 3 * 1.5])
    assert_allclose(s["sum"], [(1 + 2 / 2) + 3 * (4 / 2), (2 / 2 + 9) + 3 * (4 / 2 + 7)])


def test_a_numerical_m_step_agrees_with_the_closed_form():
    numerical, closed = (steps(Model(), em.MonteCarloEM(draws=3), 3) for Model in (Plain, Exact))
    assert numerical.theta.mean == pytest.approx(closed.theta.mean, abs=1e-5)


@pytest.mark.parametrize("most", [3, 20])
def test_running_out_of_draws_is_reported(most):
    with pytest.warns(em.ConvergenceWarning, match="Raise max_draws or tol"):
        result = em.fit(Exact(), X, init=INIT, algorithm=em.MonteCarloEM(max_draws=most), rng=0)
    assert (result.reason, result.converged, result.draws.max()) == ("max_draws", False, most)


def test_with_no_tolerance_a_run_outlasts_max_draws():
    assert steps(Exact(), em.MonteCarloEM(max_draws=3), 60).steps == 60


@pytest.mark.parametrize("algorithm", [em.MonteCarloEM(draws=[1] * 50 + [200]), em.SAEM(draws=1)])
def test_a_run_trapped_on_a_boundary_has_not_converged(algorithm):
    """The maximum is at 5/6, but draws that all agree end at 0 or 1."""
    with pytest.warns(em.ConvergenceWarning, match="heads has reached its boundary"):
        result = em.fit(NoisyCoin(), [1, 1, 0], algorithm=algorithm, rng=0)
    assert (result.reason, result.converged) == ("boundary", False)
    assert result.theta.heads in (0, 1)


@both
def test_too_many_draws_are_refused_before_any_is_made(Algorithm):
    with pytest.raises(ValueError, match="1,000,000 draws a step.*at most 838,860"):
        steps(Exact(), Algorithm(draws=10**6), 1)


def test_saem_refuses_a_model_without_statistics():
    with pytest.raises(TypeError, match="SAEM needs an ExponentialFamily.*MonteCarloEM"):
        steps(Plain(), em.SAEM(), 1)


def test_a_missing_source_of_draws_is_named():
    with pytest.raises(NotImplementedError, match="does not define `draw`"):
        steps(Plain(), em.MonteCarloEM(mcmc=True), 1)
    with pytest.raises(NotImplementedError, match="does not define `posterior`"):
        steps(Chain(), em.MonteCarloEM(mcmc=False), 1)


@both
def test_a_draw_that_returns_nothing_is_named(Algorithm):
    class Forgetful(Chain):
        def draw(self, theta, x, z, rng):
            super().draw(theta, x, z, rng)

    with pytest.raises(TypeError, match="`draw` returned None"):
        steps(Forgetful(), Algorithm(), 1)


@pytest.mark.parametrize(
    ("Algorithm", "name", "value", "error"),
    [
        (em.MonteCarloEM, "draws", 0, ValueError),
        (em.MonteCarloEM, "draws", 2.5, TypeError),
        (em.MonteCarloEM, "draws", True, TypeError),
        (em.MonteCarloEM, "draws", "10", TypeError),
        (em.MonteCarloEM, "draws", [], ValueError),
        (em.MonteCarloEM, "draws", [5, 0], ValueError),
        (em.MonteCarloEM, "max_draws", 0, ValueError),
        (em.MonteCarloEM, "mcmc", "no", TypeError),
        (em.SAEM, "draws", 0, ValueError),
        (em.SAEM, "draws", [1, 2], TypeError),
        (em.SAEM, "burn_in", -1, ValueError),
        (em.SAEM, "decay", 0.5, ValueError),
        (em.SAEM, "decay", 1.1, ValueError),
        (em.SAEM, "decay", np.nan, ValueError),
        (em.SAEM, "mcmc", 5, TypeError),
    ],
)
def test_a_bad_setting_is_refused_by_name(Algorithm, name, value, error):
    with pytest.raises(error, match=name):
        Algorithm(**{name: value})


def test_a_schedule_that_goes_bad_is_refused():
    with pytest.raises(ValueError, match="draws must be at least 1, not 0"):
        steps(Exact(), em.MonteCarloEM(draws=lambda k: 2 - k), 5)
