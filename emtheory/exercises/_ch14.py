"""Chapter 14: mixtures."""

import numpy as np
from scipy import linalg, stats

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def mix_diagonal_floor(floored: Attempt, rng: Rng) -> None:
    for d, rank, eps in (2, 1, 0.01), (3, 2, 0.5), (2, 9, 0.01):
        root = rng.normal(size=(d, rank))
        floor = eps * np.eye(d)
        S = root @ root.T
        wanted = (S + floor + linalg.polar(S - floor)[1]) / 2  # max(a, b) = (a + b + |a − b|) / 2
        floored.expect("the covariance", floored(S, eps), wanted, atol=1e-9)


def mix_smoothing(smoothed: Attempt, rng: Rng) -> None:
    for K, d in (2, 2), (2, 3), (3, 1):
        ones, sizes = rng.uniform(0, 2, (K, d)), rng.uniform(2, 9, K)
        ones[0, 0] = 0
        wanted = stats.beta.mean(1 + ones, 1 + sizes[:, None] - ones)
        smoothed.expect("the probabilities", smoothed(ones, sizes), wanted)
