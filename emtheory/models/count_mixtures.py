"""Mixtures for counts and for yes-or-no answers, by their usual names."""

from dataclasses import dataclass, field
from typing import Any

from emtheory.families import Bernoulli, Poisson
from emtheory.models.mixture import Mixture


@dataclass(frozen=True, repr=False)
class PoissonMixture(Mixture):
    """`Mixture` with the family `Poisson`.

    θ is ``weights`` (K,) and ``rates`` (K,), and ``x`` is (n,) counts. For a frequency table, give
    `fit` the frequencies as ``sample_weight``. `fit` sorts the components by rate.

    Examples
    --------
    >>> result = em.fit(em.models.PoissonMixture(2), em.datasets.earthquakes(), rng=0)
    >>> print(result.theta.rates.round(1))
    [15.8 26.8]
    """

    family: Any = field(default_factory=Poisson, init=False, compare=False)


@dataclass(frozen=True, repr=False)
class BernoulliMixture(Mixture):
    """Latent classes: `Mixture` with the family `Bernoulli`.

    θ is ``weights`` (K,) and ``probs`` (K, d), and ``x`` is (n, d) of 0 and 1. `fit` sorts the
    components by the mean of their ``probs``.

    Examples
    --------
    >>> result = em.fit(em.models.BernoulliMixture(2), em.datasets.carcinoma(), rng=0)
    >>> print(f"{result.log_likelihood:.2f}")
    -317.26
    """

    family: Any = field(default_factory=Bernoulli, init=False, compare=False)
