"""Chapter 20: random effects."""

import numpy as np

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def effects_bug(noise: Attempt, rng: Rng) -> None:
    for n, T, L in (2, 3, 1), (5, 4, 2):
        e, Z, m, root = (rng.normal(size=shape) for shape in [(n, T), (T, L), (n, L), (L, L)])
        # Average over 2L points per group, which have the posterior's mean and covariance.
        wanted = np.mean([(e - (m + np.sqrt(L) * step) @ Z.T) ** 2 for step in (*root, *-root)])
        noise.expect("the noise variance", noise(e, Z, m, root.T @ root), wanted)


def effects_expand(step: Attempt, rng: Rng) -> None:
    for sizes in np.array([4, 4, 4]), np.array([1, 2, 9, 5]):
        means = rng.normal(size=len(sizes))
        D, s = rng.uniform(0.5, 2, 2)
        kept = D / (D + s / sizes)
        # Two points per group have the posterior's mean and variance. Regress the rows on them.
        z = kept * means + np.array([[1], [-1]]) * np.sqrt((1 - kept) * D)
        rows = np.repeat(z, sizes, axis=1).reshape(-1, 1)
        a = np.linalg.lstsq(rows, np.tile(np.repeat(means, sizes), 2))[0]
        step.expect("the variance", step(means, sizes, D, s), np.mean((a * z) ** 2))
