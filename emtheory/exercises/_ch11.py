"""Chapter 11: missing information."""

import numpy as np
from scipy import optimize, stats

from emtheory._base.types import Array, Rng
from emtheory.exercises._attempt import Attempt


def info_bug(error_bars: Attempt, rng: Rng) -> None:
    for size in 2, 3, 5:
        draws = rng.normal(size=(size, 8))
        observed = np.linalg.inv(np.cov(draws))
        error_bars.expect("the standard errors", error_bars(observed), draws.std(axis=1, ddof=1))


def info_supplemented(supplemented: Attempt, rng: Rng) -> None:
    for size in 2, 3:
        observed, missing = (np.cov(rng.normal(size=(size, 8))) for _ in range(2))
        top = rng.uniform(1, 2, size)
        J = np.linalg.solve(observed + missing, missing)

        def F(theta: Array, top: Array = top, J: Array = J) -> Array:
            return top + J @ np.sin(theta - top)

        got = supplemented(F, top, observed + missing)
        supplemented.expect("the observed information", got, observed, atol=1e-3)


def info_profile(profile: Attempt, rng: Rng) -> None:
    x = np.arange(12)
    days = np.bincount(rng.poisson(rng.choice([5, 1], 300)))[:12]
    for weight in 0.3, 0.7:

        def loss(logs: Array, weight: float = weight) -> float:
            both = stats.poisson.pmf(x[:, None], np.exp(logs))
            return float(-days @ np.log(both @ [weight, 1 - weight]))

        wanted = -optimize.minimize(loss, np.log([4, 2])).fun
        profile.expect("ℓ", profile(weight, np.array([4.0, 2]), x, days), wanted, atol=1e-3)
