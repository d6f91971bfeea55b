"""The default fit never misses an obvious answer."""

import pytest
from hypothesis import settings

from tests.search.easy import easy, shortfall

# A planted problem is made from its seed, so that a failure can be run again by its number.
SEEDS = range(10, 46) if settings.default.derandomize else range(400)
SEEDS = [*SEEDS, 10_015]  # its ℓ is so large that rounding decides which of two equal starts leads


@pytest.mark.parametrize("seed", SEEDS)
def test_it_ends_within_half_a_nat_of_em_from_the_truth(seed):
    problem = easy(seed)
    assert shortfall(problem, problem.fit(rng=seed)) < 0.5, problem.model
