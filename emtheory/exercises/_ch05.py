"""Chapter 5: the ELBO and the KL gap."""

import numpy as np
from scipy.stats import entropy, laplace, norm

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def elbo_bug(gap: Attempt, rng: Rng) -> None:
    for size in 2, 3, 5:
        q, posterior = rng.dirichlet(np.full(size, 2), 2)
        gap.expect("the gap", gap(q, posterior), entropy(q, posterior))


def elbo_laplace(elbo: Attempt, rng: Rng) -> None:
    for m, b, v, x in (0.5, 0.8, 1.0, 2.0), (-1.0, 0.3, 2.5, 0.5), (2.0, 1.5, 0.4, -1.0):
        z = m + b * np.linspace(-30, 30, 20001)
        log_q = laplace.logpdf(z, m, b)
        log_ratio = norm.logpdf(z, 0, np.sqrt(v)) + norm.logpdf(x, z) - log_q
        wanted = np.average(log_ratio, weights=np.exp(log_q))
        elbo.expect("the ELBO", elbo(m, b, v, x), wanted, rtol=1e-4)
