"""The bootstrap and the likelihood-ratio test."""

import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emtheory as em
from emtheory.models import FactorAnalysis, GaussianHMM, GaussianMixture, NoisyCoin, PoissonMixture
from tests.models.composed import COMPOSED, near_the_top
from tests.models.shipped import shipped

QUAKES = em.datasets.earthquakes()


@pytest.mark.parametrize("kind", ["parametric", "rows"])
def test_a_mean_has_the_spread_that_its_kind_assumes(kind):
    """The counts are overdispersed, so only resampled rows see their true variance."""
    found = em.bootstrap(em.fit(PoissonMixture(1), QUAKES), QUAKES, draws=400, kind=kind, rng=0)
    variance = QUAKES.var() if kind == "rows" else QUAKES.mean()
    error = np.sqrt(variance / len(QUAKES))
    assert found.standard_errors.rates[0] == pytest.approx(error, rel=3 / np.sqrt(2 * 400))
    lower, upper = found.interval(0.8)
    assert upper.rates[0] - lower.rates[0] == pytest.approx(2 * 1.2816 * error, rel=0.15)


def test_a_standard_error_is_the_sample_standard_deviation_of_the_refits():
    """With only three refits, dividing by 3 and not by 2 would make it 18% too small."""
    found = em.bootstrap(em.fit(PoissonMixture(1), QUAKES), QUAKES, draws=3, rng=0)
    wanted = statistics.stdev(found.thetas.rates[:, 0].tolist())
    assert wanted > 0 and found.standard_errors.rates[0] == pytest.approx(wanted)


def test_weights_are_repeated_rows():
    counts, years = np.unique(QUAKES, return_counts=True)
    rows, result = np.repeat(counts, years), em.fit(PoissonMixture(1), QUAKES)
    weighted = em.bootstrap(result, counts, sample_weight=years, draws=3, kind="rows", rng=0)
    plain = em.bootstrap(result, rows, draws=3, kind="rows", rng=0)
    assert_allclose(weighted.thetas.rates, plain.thetas.rates)


def test_components_with_one_mean_do_not_switch():
    """Sorted by their means, the wide and the narrow component would swap half of the time."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, np.repeat([1, 8], 200))
    result = em.fit(GaussianMixture(2), x, rng=0)
    variances = em.bootstrap(result, x, draws=20, rng=0).thetas.covariances[..., 0, 0]
    assert (variances.argmin(axis=1) == result.theta.covariances.argmin()).all()


def test_matching_goes_by_place_and_not_by_size():
    a = em.Params(weights=[0.2, 0.8], rates=[1, 2.5])
    b = em.Params(weights=[0.9, 0.1], rates=[2, 4])
    assert PoissonMixture(2).matched_to(b, a, em.datasets.london_deaths()) == b


@pytest.mark.parametrize("name", ["Gaussian, mixture", "Gaussian, chain with gaps", "Waits, chain"])
def test_matching_undoes_a_switch(name):
    model, x = COMPOSED[name]
    theta, x = near_the_top(model, x), model.prepare(x)
    switched = {k: v[::-1, ::-1] if k == "transition" else v[::-1] for k, v in theta.items()}
    assert model.matched_to(em.Params(switched), theta, x) == theta


def test_matching_undoes_a_cycle_and_respects_fixed_entries():
    model, x = GaussianHMM(3), [em.datasets.iris()[:, :3]]
    theta, order = near_the_top(model, x), [1, 2, 0]
    cycled = {k: v[order][:, order] if k == "transition" else v[order] for k, v in theta.items()}
    assert model.matched_to(em.Params(cycled), theta, x) == theta
    held = em.fix(PoissonMixture(2), weights=[0.3, 0.7])
    a, b = (em.Params(weights=[0.3, 0.7], rates=rates) for rates in ([15, 27], [27, 15]))
    assert held.matched_to(a, b, QUAKES) == a


def test_matching_undoes_a_rotation():
    model, x = FactorAnalysis(3), em.datasets.wine()
    theta = model.start(x, 0)
    turned = theta.replace(loadings=theta.loadings @ stats.ortho_group.rvs(3, random_state=0))
    assert_allclose(model.matched_to(turned, theta, x).loadings, theta.loadings, atol=1e-9)


@shipped
@pytest.mark.filterwarnings("ignore::emtheory.ConvergenceWarning")
def test_every_model_can_be_bootstrapped(model, x):
    result = em.fit(model, x, rng=0, restarts=2)
    found = em.bootstrap(result, x, draws=4, tol=1e-3, rng=0)
    for name, value in result.theta.items():
        assert found.thetas[name].shape == (4 - found.failed, *value.shape)
    assert any(errors.any() for errors in found.standard_errors.values())
    assert "refits" in repr(found)


def test_failures_are_counted_and_reported(capsys):
    x = np.r_[np.linspace(0, 1, 30), 9, 10]
    result = em.fit(GaussianMixture(2), x, rng=0)
    with pytest.warns(em.ConvergenceWarning, match=r"of 20 refits failed.* collapsed"):
        found = em.bootstrap(result, x, draws=20, kind="rows", progress=True, rng=0)
    assert 0 < found.failed == sum(found.reasons.values()) == 20 - len(found.thetas.weights)
    assert "failed" in repr(found) and "20/20" in capsys.readouterr().err


def test_what_cannot_be_done_is_said():
    class Silent(NoisyCoin):
        simulate = em.Model.simulate

    x = [1, 1, 1, 0, 0]
    result = em.fit(Silent(), x)
    with pytest.raises(NotImplementedError, match="`simulate`.*kind='rows'"):
        em.bootstrap(result, x)
    with pytest.raises(NotImplementedError, match="`simulate`"):
        em.likelihood_ratio_test(Silent(), NoisyCoin(), x)
    with pytest.raises(ValueError, match="'parametric' or 'rows'"):
        em.bootstrap(result, x, kind="cases")
    with pytest.raises(ValueError, match="max_iter must be at least"):
        em.bootstrap(result, x, kind="rows", draws=2, max_iter=-1)
    with pytest.raises(ValueError, match="single unit"):
        em.bootstrap(em.fit(GaussianHMM(1), [QUAKES]), [QUAKES], kind="rows")
    with pytest.raises(ValueError, match="smaller model first"):
        em.likelihood_ratio_test(PoissonMixture(2), PoissonMixture(1), QUAKES)


def test_where_wilks_holds_the_replicates_are_chi_squared():
    null = em.fix(PoissonMixture(1), rates=19)
    test = em.likelihood_ratio_test(null, PoissonMixture(1), QUAKES, draws=200, restarts=1, rng=0)
    n, mean = len(QUAKES), QUAKES.mean()
    assert test.statistic == pytest.approx(2 * n * (mean * np.log(mean / 19) - mean + 19))
    assert stats.kstest(test.replicates, stats.chi2(1).cdf).pvalue > 0.01
    assert test.p_value == pytest.approx(stats.chi2(1).sf(test.statistic), abs=0.1)
