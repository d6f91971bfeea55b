"""Chapter 22: a gallery."""

import numpy as np
from scipy import special, stats

from emtheory._base.types import Rng
from emtheory.distributions import Multinomial
from emtheory.exercises._attempt import Attempt


def gallery_ability(ability: Attempt, rng: Rng) -> None:
    t = np.linspace(-8, 8, 801)
    for x in np.array([1, 1, 1]), np.array([0, 1, 0, 0]):
        alpha = rng.normal(size=len(x))
        beta = rng.uniform(0.5, 1.2, len(x))
        answers = stats.bernoulli.pmf(x, special.expit(alpha + np.outer(t, beta))).prod(axis=1)
        q = stats.norm.pdf(t) * answers
        mean, square = np.array([t, t**2]) @ q / q.sum()
        wanted = [mean, np.sqrt(square - mean**2)]
        ability.expect("the pair", ability(alpha, beta, x), wanted, atol=1e-3)


def gallery_moved(lucy_step: Attempt, rng: Rng) -> None:
    for d in 2, 3:
        A = 0.6 * np.eye(d) + 0.3 * np.eye(d, k=-1)
        x = rng.integers(1, 9, d)
        old = rng.uniform(1, 5, d)
        photons = Multinomial(x, A * old).expect(lambda z: z).sum(axis=0)
        lucy_step.expect("the new scene", lucy_step(A, x, old), photons / A.sum(axis=0))
