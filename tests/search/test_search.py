"""What `fit` does with neither a start nor an algorithm."""

import warnings

import numpy as np
import pytest
from pytest import approx

import emtheory as em
from emtheory.models import GaussianHMM, GaussianMixture
from tests.package.test_fit import ByHand, ByMoments

FAITHFUL, GALAXIES = em.datasets.faithful(), em.datasets.galaxies()
BOTH = [(GaussianMixture(3), FAITHFUL), (GaussianHMM(2), [em.datasets.geyser()])]
both = pytest.mark.parametrize(("model", "x"), BOTH, ids=["mixture", "chain"])


@both
def test_the_trace_and_path_run_from_the_start(model, x):
    result = em.fit(model, x, rng=0)
    assert result.trace == approx([em.log_likelihood(model, theta, x) for theta in result.path])
    assert result.trace[0] < result.trace[-1] - 1
    assert np.diff(result.trace).min() > -1e-10
    assert result.starts[0] == result.log_likelihood
    assert (np.diff(result.starts[np.isfinite(result.starts)]) <= 0).all()


@both
@pytest.mark.parametrize("steps", [0, 3, 45])
def test_no_tolerance_means_exactly_max_iter_steps(model, x, steps):
    assert em.fit(model, x, tol=0, max_iter=steps, rng=0).steps == steps


@both
@pytest.mark.parametrize("restarts", [1, 2, 7])
def test_restarts_is_the_number_of_starts(model, x, restarts):
    assert len(em.fit(model, x, restarts=restarts, rng=0).starts) == restarts


def test_it_finds_the_top_that_most_starts_miss():
    for seed in range(8):
        assert em.fit(GaussianMixture(3), FAITHFUL, rng=seed).log_likelihood == approx(
            -1114.44, abs=0.01
        )


def test_a_collapse_is_not_returned_while_other_starts_wait():
    """Every start that is not dropped collapses as it nears the highest top."""

    class Brittle(GaussianMixture):
        def degenerate(self, theta, x):
            ell = self.log_likelihood(theta, x).sum()
            return "it is too high" if ell > -1118 else super().degenerate(theta, x)

    result = em.fit(Brittle(3), FAITHFUL, rng=0)
    assert result.converged and result.log_likelihood < -1118
    assert np.isinf(result.starts).any()


def test_a_spike_is_kept_and_named_with_its_rival():
    assert (
        "component 2 rests on only 3.0 rows" in em.fit(GaussianMixture(3), GALAXIES, rng=0).message
    )
    result = em.fit(GaussianMixture(4), em.datasets.iris(), rng=0)
    rival = float(result.message.removesuffix(".").rpartition(" ")[2])
    assert result.spike and rival < result.log_likelihood - 1
    choice = em.select([GaussianMixture(2), GaussianMixture(3)], GALAXIES, rng=0)
    assert ["*" in line for line in repr(choice).splitlines()[1:3]] == [True, False]
    assert "* GaussianMixture(3): a component rests on very few rows" in repr(choice)


@pytest.mark.parametrize("model", [ByHand(), ByMoments()], ids=repr)
def test_a_readers_model_is_accelerated_and_sampled(model):
    x = np.random.default_rng(0).normal(3, 1.12, 30_000)
    default, plain = (em.fit(model, x, rng=0, algorithm=a) for a in (None, em.EM()))
    assert default.log_likelihood == approx(plain.log_likelihood, abs=2e-8)
    assert 10 * default.evaluations < plain.evaluations


def test_a_model_that_declares_no_constraints_is_not_taken_past_a_boundary():
    class Loose(ByHand):
        constraints = {}

        def posterior(self, theta, x):
            seen.append(theta.variance)
            return super().posterior(theta, x)

    seen, x = [], np.random.default_rng(0).normal(3, 0.7, 50)  # ℓ would rise to a variance of −0.5
    em.fit(Loose(), x, tol=0, max_iter=100)
    assert 0 < min(seen) < 1e-3


def test_a_long_chain_races_on_stretches_of_itself():
    lengths = []

    class Watched(GaussianHMM):
        def e_step(self, theta, x, weights):
            lengths.append(max(map(len, x)))
            return super().e_step(theta, x, weights)

    x = np.random.default_rng(0).normal(3 * (np.arange(40_000) // 20 % 2))
    result = em.fit(Watched(2), [x], rng=0)
    assert result.theta.means.ravel() == approx([0, 3], abs=0.03)
    assert lengths.count(len(x)) < 30 < lengths.count(250)


def test_a_singular_matrix_in_a_batch_is_reported_in_words():
    x = [[0, 0, 0], [0, 1e9, 1e9], [0, 1e9, 0]]  # beside 1e18, the floor is lost to rounding
    with warnings.catch_warnings(action="ignore", category=em.ConvergenceWarning):
        result = em.fit(GaussianMixture(2, floor=0.1), x, restarts=2, max_iter=25, rng=0)
    assert result.converged or "degenerated" in result.message


@pytest.mark.parametrize("algorithm", [None, em.EM()], ids=str)
def test_a_few_known_labels_do_not_pin_every_start(algorithm):
    """Two of the groups share a centre, so the means of their labelled rows mislead."""
    rng = np.random.default_rng(30)
    z = rng.integers(0, 3, 400)
    sd = np.array([[0.5, 0.5], [3, 3], [0.5, 2]])
    rows = np.array([[0, 0], [0, 0], [5, 0]])[z] + sd[z] * rng.normal(size=(400, 2))
    known = np.concatenate([np.flatnonzero(z == k)[:2] for k in range(3)])
    x = np.column_stack([rows, np.where(np.isin(np.arange(400), known), z, np.nan)])
    model = GaussianMixture(3, labelled=True)
    top = em.fit(model, x, init=em.fit(model, np.column_stack([rows, z]), rng=0).theta)
    result = em.fit(model, x, algorithm=algorithm, restarts=64, rng=0)
    assert result.log_likelihood == approx(top.log_likelihood)
