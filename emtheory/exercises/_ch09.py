"""Chapter 9: variational EM."""

import numpy as np
from scipy.special import entr, expit
from scipy.stats import bernoulli, norm

from emtheory import Params
from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt

_STATES = np.indices((2, 2, 2)).reshape(3, -1).T


def variational_bug(variance: Attempt, rng: Rng) -> None:
    for n, d in (1, 1), (4, 2):
        x = rng.normal(size=(n, d))
        m = rng.random((n, 3))
        W = rng.normal(size=(d, 3))
        q = bernoulli.pmf(_STATES, m[:, None]).prod(axis=2)
        squares = ((x[:, None] - _STATES @ W.T) ** 2).mean(axis=2)
        variance.expect("the variance", variance(x, m, W), (q * squares).sum() / n)


def variational_encoder(elbo: Attempt, rng: Rng) -> None:
    for n in 1, 4:
        x = rng.normal(size=(n, 2))
        c = rng.normal(size=3)
        A, W = rng.normal(size=(2, 2, 3))
        theta = Params(probs=rng.uniform(0.2, 0.8, 3), dictionary=W, noise_variance=0.25)
        q = bernoulli.pmf(_STATES, expit(x @ A + c)[:, None]).prod(axis=2)
        prior = bernoulli.logpmf(_STATES, theta["probs"]).sum(axis=1)
        joint = prior + norm.logpdf(x[:, None], _STATES @ W.T, 0.5).sum(axis=2)
        elbo.expect("the ELBO", elbo(A, c, theta, x), (q * joint + entr(q)).sum())
