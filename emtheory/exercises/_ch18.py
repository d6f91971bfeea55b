"""Chapter 18: EM at scale."""

import numpy as np

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def scale_bug(means: Attempt, rng: Rng) -> None:
    for K, cuts in (2, [6]), (3, [2, 7]):
        x = np.sort(rng.normal(size=12))
        r = rng.dirichlet(np.ones(K), 12)
        blocks = list(zip(np.split(x, cuts), np.split(r, cuts)))
        means.expect("the means", means(blocks), [np.average(x, weights=w) for w in r.T])


def scale_average(average: Attempt, rng: Rng) -> None:
    for K, skip in (2, 2), (3, 0), (4, 6):
        path = [(rng.dirichlet(np.ones(K)), rng.normal(size=K), rng.random(K)) for _ in range(7)]
        wanted = [sum(parts) / (7 - skip) for parts in zip(*path[skip:])]
        average.expect("the averages", average(path, skip), wanted)
