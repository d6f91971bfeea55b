"""Each fast path against the plain definition that it replaces."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import emtheory as em
from emtheory._base.params import components, joined
from emtheory._fast import compiled
from emtheory._fast.forward_backward import SAFE_TRANSITION, compiled_sweep
from emtheory._numerics import forward_backward as definition
from emtheory._numerics.logs import log
from emtheory.distributions import MarkovChain
from emtheory.distributions.markov import log_weights
from emtheory.models import GaussianHMM, GaussianMixture, PoissonMixture
from emtheory.statistics import total
from tests.cases import covariances, every_model, reals, simplexes
from tests.models.composed import COMPOSED


def plain_step(model, theta, x, weights):
    """ℓ and one EM step from `log_likelihood`, `posterior`, `statistics` and `maximize` alone."""
    s = total(model.posterior(theta, x).expect(lambda z: model.statistics(x, z)), weights)
    return weights @ model.log_likelihood(theta, x), model.maximize(theta, s)


def assert_fit_takes_the_plain_step(model, theta, x, weights):
    result = em.fit(model, x, init=theta, sample_weight=weights, max_iter=1, tol=0)
    log_likelihood, new = plain_step(model, em.Params(theta), x, weights)
    assert result.trace[0] == pytest.approx(log_likelihood, rel=1e-11, abs=1e-11)
    for name in new:
        assert_allclose(result.theta[name], new[name], rtol=1e-7, atol=1e-9, err_msg=name)


@every_model
def test_the_step_in_fit(case):
    case.m_step(case.model.posterior(case.old, case.x))  # drops a collapse
    weights = case.rng.uniform(0.5, 3, len(case.x))
    assert_fit_takes_the_plain_step(case.model, case.old, case.x, weights)


def test_gaussians_in_many_dimensions():
    rng, model = np.random.default_rng(0), GaussianMixture(2)
    x = rng.normal(size=(600, 30))
    assert_fit_takes_the_plain_step(model, model.start(x, rng), x, rng.uniform(0.5, 3, len(x)))


@given(st.data(), st.sampled_from(["full", "diag", "tied", "spherical"]), st.integers(0, 999))
def test_gaussians_over_many_blocks(data, kind, seed):
    K, d, rng = 3, data.draw(st.integers(1, 9)), np.random.default_rng(seed)
    theta = {
        "weights": data.draw(simplexes(K)),
        "means": data.draw(reals((K, d), -1, 1)),
        "covariances": data.draw(covariances(K, d, kind)),
    }
    model = GaussianMixture(K, covariance=kind)
    x, _ = model.simulate(theta, np.zeros((45_000 // d, d)), rng)
    assert_fit_takes_the_plain_step(model, theta, x, rng.uniform(0.5, 3, len(x)))


@pytest.mark.parametrize(("distance", "start_variance"), [(1e7, 1), (1e5, 1e9)])
def test_far_components_do_not_share_a_centre(distance, start_variance):
    """The second start is wide, so it is only the step's result that is narrow."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2)) + distance * (np.arange(6000) % 2)[:, None]
    theta = {
        "weights": [0.5, 0.5],
        "means": x[:2],
        "covariances": [start_variance * np.eye(2) / 9] * 2,
    }
    assert_fit_takes_the_plain_step(GaussianMixture(2), theta, x, np.ones(6000))


def test_counts_over_many_blocks():
    rng = np.random.default_rng(0)
    theta = {"weights": [0.3, 0.7], "rates": [2, 5]}
    assert_fit_takes_the_plain_step(
        PoissonMixture(2), theta, rng.poisson(4, 50_001), rng.uniform(0.5, 3, 50_001)
    )


def test_a_mean_that_jumps_far_in_one_step_keeps_its_digits():
    x = np.random.default_rng(0).normal(size=(500, 2))
    far = {"weights": [1], "means": [[1e9, -1e9]], "covariances": [np.eye(2)]}
    theta = em.fit(GaussianMixture(1), x, init=far, max_iter=1, tol=0).theta
    assert_allclose(theta.covariances[0], np.cov(x.T, bias=True), rtol=1e-11)


def test_a_subclass_that_changes_a_definition_is_not_bypassed():
    class Tilted(GaussianMixture):
        def log_likelihood(self, theta, x):
            return super().log_likelihood(theta, x) + 1

    x = em.datasets.faithful()
    tilted, plain = (em.fit(M(2), x, rng=0).log_likelihood for M in (Tilted, GaussianMixture))
    assert tilted == pytest.approx(plain + len(x))


def forward_backward(initial, transition, evidence):
    """The textbook recursion in logs, a step at a time: log p(x), marginals and expected moves."""
    with np.errstate(divide="ignore"):
        A, alpha, beta = np.log(transition), [np.log(initial) + evidence[0]], [0 * initial]
    for ahead, behind in zip(evidence[1:], evidence[:0:-1]):
        alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + A) + ahead)
        beta.append(np.logaddexp.reduce(A + behind + beta[-1], axis=1))
    alpha, beta, log_p = np.array(alpha), np.array(beta[::-1]), logsumexp(alpha[-1])
    pairs = alpha[:-1, :, None] + A + (evidence + beta)[1:, None] - log_p
    return log_p, np.exp(alpha + beta - log_p), np.exp(pairs).sum(axis=0)


@st.composite
def chains(draw):
    """Dense, nearly sparse and left-to-right chains, with evidence from mild to overwhelming."""
    K = draw(st.sampled_from([1, 2, 3, 4, 11, 33]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    backwards = draw(st.sampled_from([1, 1e-30, 1e-99, 1e-200, 0]))
    transition = rng.dirichlet(np.ones(K), K) * np.where(np.tri(K, k=-1), backwards, 1)
    initial = rng.dirichlet(np.ones(K)) * np.where(np.arange(K), backwards, 1)
    lengths = draw(
        st.lists(st.integers(1, 150), min_size=1, max_size=5)
        | st.builds(lambda S, T: [T] * S, st.integers(1, 20), st.integers(1, 30))
    )
    strength = draw(st.sampled_from([1, 30, 1000]))
    evidence = [strength * rng.normal(size=(T, K)) for T in lengths]
    return initial / initial.sum(), transition / transition.sum(axis=1, keepdims=True), evidence


@given(chains())
def test_the_chunked_scan_equals_the_recursion_in_logs(chain):
    initial, transition, evidence = chain
    q = MarkovChain(*chain)
    for i, sequence in enumerate(evidence):
        log_p, marginals, moves = forward_backward(initial, transition, sequence)
        assert q.chain.log_normalizers[i] == pytest.approx(log_p, rel=1e-11, abs=1e-11)
        assert_allclose(q.probs[i], marginals, atol=1e-9)
        assert_allclose(q.transitions[i], moves, rtol=1e-8, atol=1e-9)


@given(chains().filter(lambda chain: len(chain[0]) < 5))
def test_the_chunked_scan_equals_the_definition_run_as_plain_python(chain):
    initial, transition, evidence = chain
    q, lengths = MarkovChain(*chain), np.array([*map(len, evidence)])
    log_e, weights = np.concatenate(evidence), 1.0 + np.arange(len(evidence))
    forms = [(definition.forward_in_logs, definition.backward_in_logs, log)]
    if transition.min() >= SAFE_TRANSITION and abs(log_e).max() < 150:
        forms.append((definition.forward, definition.backward, np.array))
    for forward, backward, form in forms:
        A, e = form(transition), log_e if form is log else np.exp(log_e)
        alpha, c = forward(form(initial), A, e, lengths)
        r, moves = backward(A, e, alpha, c, lengths, weights)
        assert_allclose(c if form is log else np.log(c), q.chain.log_steps, atol=1e-9)
        assert_allclose(r, np.concatenate([w * p for w, p in zip(weights, q.probs)]), atol=1e-8)
        assert_allclose(moves, np.tensordot(weights, q.transitions, 1), rtol=1e-8, atol=1e-9)


def test_a_long_sequence_that_no_path_can_produce_has_no_likelihood():
    evidence = np.zeros((2, 3000))
    evidence[0, 10] = evidence[1, 20] = -np.inf
    assert compiled_sweep(np.eye(2), evidence, np.array([3000]), np.ones(1))[0] == -np.inf


def test_a_numba_that_cannot_be_imported_is_done_without(monkeypatch, tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('llvmlite could not be loaded')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    assert compiled.if_it_pays(10**6, lambda: 1) is None


def test_a_loop_with_nowhere_to_be_cached_is_still_compiled():
    loop = compiled.if_it_pays(10**6, eval("lambda: 1"))  # it has no file to keep a cache beside
    assert loop() == 1
    assert loop.signatures


@given(chains())
def test_the_compiled_loops_equal_the_recursion_in_logs(chain):
    initial, transition, evidence = chain
    lengths, weights = np.array([*map(len, evidence)]), 1.0 + np.arange(len(evidence))
    flat = log_weights(initial, transition, np.concatenate(evidence).T.copy(), lengths)[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "LEAST_STEPS", 0)
        found = compiled_sweep(transition, flat, lengths, weights)
    log_ps, marginals, moves = zip(*(forward_backward(initial, transition, e) for e in evidence))
    assert found[0] == pytest.approx(weights @ log_ps, rel=1e-11)
    assert_allclose(found[1], np.tensordot(weights, moves, 1), rtol=1e-8, atol=1e-9)
    weighted = np.concatenate([w * m for w, m in zip(weights, marginals)])
    assert_allclose(found[2].T, weighted, atol=1e-8)


@pytest.mark.parametrize("transition", [[[0.6, 0.4], [0.3, 0.7]], [[0, 1], [0.3, 0.7]]])
def test_a_long_chain_takes_the_plain_step_with_or_without_numba(monkeypatch, transition):
    model, x = GaussianHMM(2), np.split(np.tile(em.datasets.geyser(), 8), [1000])
    init = model.start(x, 0).replace(transition=transition)
    options = {"init": init, "sample_weight": [1, 2.5], "max_iter": 2, "tol": 0}
    assert compiled.if_it_pays(sum(map(len, x)), definition.forward)
    with_it = em.fit(model, x, **options)
    monkeypatch.setattr(compiled, "_compiled", lambda loop: None)
    assert_allclose(em.fit(model, x, **options).trace, with_it.trace, rtol=1e-12)


@pytest.mark.parametrize(
    "case", [c for c in COMPOSED if c.endswith("mixture") and hasattr(COMPOSED[c][0], "batch_step")]
)
def test_a_batch_steps_as_its_starts_would_alone(case):
    model, x = COMPOSED[case]
    x, weights = model.prepare(x), 1.0 + np.arange(len(x)) % 3
    batch = joined([model.start(x, seed) for seed in range(4)])
    values, new = model.batch_step(batch, x, weights)
    for b, rows in enumerate(np.arange(8).reshape(4, 2)):
        alone = em.fit(
            model, x, init=components(batch, rows), sample_weight=weights, max_iter=1, tol=0
        )
        assert values[b] == pytest.approx(alone.trace[0], rel=1e-12)
        for name in new:
            assert_allclose(new[name][rows], alone.theta[name], rtol=1e-9, atol=1e-12)


def test_a_left_to_right_chain_with_an_outlying_stretch():
    """The stretch favours the last state by 2,000 nats, and what follows overturns that."""
    x = np.r_[np.zeros(5), np.full(40, 10.0), np.zeros(100)]
    initial, transition = np.array([1.0, 0]), np.array([[0.9, 0.1], [0, 1]])
    theta = {"means": [[0], [10]], "covariances": np.ones((2, 1, 1))}
    theta |= {"initial": initial, "transition": transition}
    evidence = -((x[:, None] - [0, 10]) ** 2 + np.log(2 * np.pi)) / 2
    result = em.fit(GaussianHMM(2), [x], init=theta, max_iter=0, tol=0)
    assert result.log_likelihood == pytest.approx(
        forward_backward(initial, transition, evidence)[0]
    )
