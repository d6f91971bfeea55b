"""A prior that keeps covariances from collapsing."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory.constraints import PositiveDefinite, violation


@dataclass(frozen=True)
class CovariancePrior:
    """As if every component had seen ``strength`` more rows, with covariance ``scale``.

    log p(Σ) = −strength/2 · (log det Σ + trace(scale Σ⁻¹)) for each component: the kernel of an
    inverse Wishart, with no normalising constant.

    Parameters
    ----------
    scale : scalar, (d,) or (d, d)
        A variance, one for each column, or a covariance matrix, in the units of the data.
    strength : float

    Examples
    --------
    >>> model = em.models.GaussianMixture(1, prior=em.models.CovariancePrior(3.0))
    >>> print(em.fit(model, [5, 5]).theta.covariances)
    [[[1.]]]
    """

    scale: Any = field(hash=False)
    _: KW_ONLY
    strength: float = 1.0

    def __post_init__(self) -> None:
        scale = Params(scale=self.scale).scale
        matrix = scale if scale.ndim > 1 else np.diag(np.atleast_1d(scale))
        problem = violation({"scale": PositiveDefinite()}, Params(scale=matrix))
        if problem:
            raise ValueError(problem)
        if not 0 < self.strength < np.inf:
            raise ValueError(f"strength must be positive, not {self.strength}")
        object.__setattr__(self, "scale", scale.tolist())  # so that priors compare by value

    def _matrix(self, d: int) -> Array:
        scale = np.array(self.scale)
        if scale.shape not in ((), (d,), (d, d)):
            raise ValueError(f"the prior's scale has shape {scale.shape}, but x has {d} columns")
        return scale if scale.ndim == 2 else scale * np.eye(d)

    def _added_to(self, n: Array, S: Array) -> tuple[Array, Array]:
        """Sizes and scatters with the prior's rows. S is (K, d, d), or (K, d) for diagonals.

        Chapter 14, "A covariance prior keeps ascent and prevents collapse".
        """
        n = n + self.strength
        share, scale = (self.strength / n)[:, None], self._matrix(S.shape[1])
        if S.ndim == 2:
            return n, (1 - share) * S + share * scale.diagonal()
        return n, (1 - share[..., None]) * S + share[..., None] * scale

    def _log_density(self, covariances: Array) -> float:
        ratios = np.linalg.solve(covariances, self._matrix(covariances.shape[-1]))
        terms = np.linalg.slogdet(covariances)[1] + ratios.trace(axis1=1, axis2=2)
        return float(-self.strength * terms.sum() / 2)
