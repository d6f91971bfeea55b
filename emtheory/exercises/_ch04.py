"""Chapter 4: Jensen's bound."""

import numpy as np
from scipy.stats import entropy, gmean

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def jensen_bug(bound: Attempt, rng: Rng) -> None:
    for size in 2, 3, 5:
        joint = rng.uniform(0.05, 0.2, size)
        weights = rng.uniform(0.1, 2, size)
        wanted = -entropy(weights, joint) + np.log(joint.sum())  # ℓ less the KL divergence
        bound.expect("the bound", bound(joint, weights), wanted)


def jensen_draws(gap: Attempt, rng: Rng) -> None:
    for size, draws in (2, 8), (3, 50), (4, 1):
        joint = rng.uniform(0.05, 0.2, size)
        q = rng.dirichlet(np.full(size, 5))
        z = rng.choice(size, draws, p=q)
        ratios = (joint / q)[z]
        gap.expect("the estimate", gap(joint, q, z), np.log(ratios.mean() / gmean(ratios)))
