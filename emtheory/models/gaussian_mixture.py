"""The mixture of normal distributions, by its usual name."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from emtheory.families import Gaussian
from emtheory.families.covariance_prior import CovariancePrior
from emtheory.models.mixture import Mixture


@dataclass(frozen=True, repr=False)
class GaussianMixture(Mixture):
    """`Mixture` with the family `Gaussian`, whose keywords it also takes.

    θ is ``weights`` (K,), ``means`` (K, d) and ``covariances`` (K, d, d). ``x`` is (n, d), or (n,)
    for scalars. `fit` sorts the components by the first coordinate of their means.

    Examples
    --------
    >>> result = em.fit(em.models.GaussianMixture(2), em.datasets.faithful(), rng=0)
    >>> print(result.theta.weights.round(3))
    [0.356 0.644]
    """

    family: Any = field(init=False, compare=False)
    _: KW_ONLY
    covariance: str = "full"
    prior: CovariancePrior | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        family = Gaussian(covariance=self.covariance, prior=self.prior, floor=self.floor)
        object.__setattr__(self, "family", family)
        super().__post_init__()
