"""By simulation: 95% intervals cover, and the ratio test has its size, with gaps and on a boundary.

It takes hundreds of samples to judge, so only `make thorough` runs these. `-s` prints the rates.
"""

import numpy as np
import pytest
from hypothesis import settings
from scipy import stats

import emtheory as em
from emtheory.models import MissingNormal, PoissonMixture
from tests.package.test_after_the_fit import EXTRA_ZEROS, hidden_where_a_is_high

pytestmark = pytest.mark.skipif(settings.default.derandomize, reason="run by `make thorough`")
QUICK = {"tol": 1e-4, "progress": False}


def samples(count):
    return [np.random.default_rng(i) for i in range(count)]


def assert_rate(name, events, wanted):
    print(f"{name}: {sum(events)} of {len(events)}")
    assert stats.binomtest(int(sum(events)), len(events), wanted).pvalue > 0.002


def with_gaps(rng):
    return MissingNormal(), hidden_where_a_is_high(rng, 200), "mean", 0


def on_a_boundary(rng):
    return EXTRA_ZEROS, rng.poisson(3, 100), "rates", 3


@pytest.mark.parametrize("draw", [with_gaps, on_a_boundary])
def test_the_delta_method_covers(draw):
    covered = []
    for rng in samples(300):
        model, x, name, truth = draw(rng)
        result = em.fit(model, x, restarts=1, rng=rng)
        lower, upper = result.estimate(lambda theta, name=name: theta[name][1], x).interval()
        covered.append(lower < truth < upper)
    assert_rate(f"delta method, {draw.__name__}", covered, 0.95)


@pytest.mark.parametrize("draw", [with_gaps, on_a_boundary])
def test_the_bootstrap_covers(draw):
    """So few refits give a rough standard error, which Student's t allows for."""
    covered = []
    for rng in samples(150):
        model, x, name, truth = draw(rng)
        result = em.fit(model, x, restarts=1, rng=rng)
        error = em.bootstrap(result, x, draws=10, rng=rng, **QUICK).standard_errors[name][1]
        covered.append(abs(result.theta[name][1] - truth) < stats.t.ppf(0.975, 9) * error)
    assert_rate(f"bootstrap, {draw.__name__}", covered, 0.95)


@pytest.mark.parametrize(
    ("draw", "null"),
    [(with_gaps, em.fix(MissingNormal(), mean=[np.nan, 0])), (on_a_boundary, PoissonMixture(1))],
    ids=["with_gaps", "on_a_boundary"],
)
def test_the_ratio_test_has_its_size(draw, null):
    """With 4 replicates, p is 0.2 when the statistic beats them all."""
    rejected = []
    for rng in samples(150):
        model, x, _, _ = draw(rng)
        test = em.likelihood_ratio_test(null, model, x, draws=4, restarts=1, rng=rng, **QUICK)
        assert not test.failed
        rejected.append(test.p_value <= 0.2)
    assert_rate(f"ratio test at 0.2, {draw.__name__}", rejected, 0.2)
