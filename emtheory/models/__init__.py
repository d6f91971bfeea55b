"""Ready-made models. Their methods take θ as a plain dict, and data as you hold it."""

from emtheory.families.covariance_prior import CovariancePrior
from emtheory.models.censored import CensoredNormal
from emtheory.models.count_mixtures import BernoulliMixture, PoissonMixture
from emtheory.models.factor import FactorAnalysis, ProbabilisticPCA
from emtheory.models.gaussian_mixture import GaussianMixture
from emtheory.models.hmm import HMM, GaussianHMM, PoissonHMM
from emtheory.models.linear_mixed import LinearMixed
from emtheory.models.linkage import Linkage
from emtheory.models.missing import MissingNormal
from emtheory.models.mixture import Mixture
from emtheory.models.noisy_coin import NoisyCoin
from emtheory.models.sparse_coding import BinarySparseCoding
from emtheory.models.state_space import StateSpace

__all__ = [
    "BernoulliMixture",
    "BinarySparseCoding",
    "CensoredNormal",
    "CovariancePrior",
    "FactorAnalysis",
    "GaussianHMM",
    "GaussianMixture",
    "HMM",
    "LinearMixed",
    "Linkage",
    "MissingNormal",
    "Mixture",
    "NoisyCoin",
    "PoissonHMM",
    "PoissonMixture",
    "ProbabilisticPCA",
    "StateSpace",
]
