"""A coin whose tosses are reported with errors: small enough to work by hand."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import as_vector, bits, require
from emtheory._numerics.logs import log
from emtheory.constraints import UnitInterval
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Categorical
from emtheory.statistics import Statistics


@checks_inputs
@dataclass(frozen=True, repr=False, kw_only=True)
class NoisyCoin(ExponentialFamily):
    """z ~ Bernoulli(heads), and the report x equals z with probability ``accuracy``.

    θ is the scalar ``heads``. ``x`` and z have shape (n,) and hold 0 and 1.

    Examples
    --------
    >>> print(em.models.NoisyCoin().posterior({"heads": 0.5}, [1]).probs)
    [[0.25 0.75]]
    """

    accuracy: float = 0.75

    constraints = {"heads": UnitInterval()}
    axes = {"heads": ()}
    measure = "mass"

    def __post_init__(self) -> None:
        if not 0 <= self.accuracy <= 1:
            raise ValueError(f"accuracy must lie between 0 and 1, not {self.accuracy}")

    def prepare(self, x: Data) -> Array:
        return require(x, as_vector(x), bits)

    def start(self, x: Data, rng: Rng) -> Params:
        return Params(heads=0.5)

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        toss = np.where(z == 1, theta.heads, 1 - theta.heads)
        report = np.where(x == z, self.accuracy, 1 - self.accuracy)
        return log(toss) + log(report)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        same = np.where(x == 1, theta.heads, 1 - theta.heads)
        other = np.where(x == 1, 1 - theta.heads, theta.heads)
        return log(same * self.accuracy + other * (1 - self.accuracy))

    def posterior(self, theta: Params, x: Data) -> Categorical:
        log_joints = [self.log_joint(theta, x, np.array(z)) for z in (0, 1)]
        return Categorical(np.column_stack(log_joints))

    def latent_prior(self, theta: Params, x: Data) -> Categorical:
        return Categorical(log(np.tile([1 - theta.heads, theta.heads], (len(x), 1))))

    def statistics(self, x: Data, z: Array) -> Mapping[str, Array]:
        return {"heads": z, "tails": 1 - z}

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        return Params(heads=s["heads"] / (s["heads"] + s["tails"]))

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        return self.maximize(theta, s)

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Array, Array]:
        z = self.latent_prior(theta, x).sample(rng)
        return np.where(rng.random(len(z)) < self.accuracy, z, 1 - z).astype(float), z
