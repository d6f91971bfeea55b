"""Binary sparse coding: a marginal with 2^H terms and no shortcut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, logit, logsumexp

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import as_matrix, whole
from emtheory._numerics import collapse
from emtheory._numerics.logs import log
from emtheory._numerics.regression import expected_moments, regress_holding, residual_variances
from emtheory.constraints import Positive, Real, UnitInterval
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Bernoulli, Distribution, Draws, Ising
from emtheory.distributions.bits import BLOCK, Bits, refuse_enumeration, states
from emtheory.statistics import Moments, Statistics

_SKEW_ROUNDS = 20
_RANK_TOL = 1e-10


@checks_inputs
@dataclass(frozen=True, repr=False)
class BinarySparseCoding(ExponentialFamily):
    """H independent bits zₕ ~ Bernoulli(probs[h]), and x | z ~ N(dictionary @ z, noise_variance·I).

    θ is ``probs`` (H,), ``dictionary`` (d, H) and the scalar ``noise_variance``. ``x`` is (n, d)
    and z is (n, H). There is no intercept. `fit` sorts the bits from most to least probable.

    The likelihood and the posterior are exact sums over 2^H states, taken in blocks, and are
    refused past H = 20. `MonteCarloEM`, `SAEM` and `VariationalEM` fit it for any H.

    Examples
    --------
    >>> result = em.fit(em.models.BinarySparseCoding(1), [0.1, -0.1, 2.9, 3.1], rng=0)
    >>> print(result.theta.probs.round(2), result.theta.dictionary.round(2))
    [0.5] [[3.]]
    """

    H: int

    constraints = {
        "probs": UnitInterval(),
        "dictionary": Real(),
        "noise_variance": Positive(allow_zero=False),
    }
    measure = "density"

    def __post_init__(self) -> None:
        object.__setattr__(self, "H", whole("H", self.H))

    @property
    def axes(self) -> Axes:
        return {"probs": (self.H,), "dictionary": ("column", self.H), "noise_variance": ()}

    def prepare(self, x: Data) -> Array:
        return as_matrix(x)

    def start(self, x: Data, rng: Rng) -> Params:
        """A guess from moments: a bit that is seldom on skews the data along its pattern."""
        centred, n = x - x.mean(axis=0), len(x)
        # LAPACK chooses the signs of singular vectors, and rounding chooses those past the rank.
        # So the latter are dropped, and the noise is drawn by row and projected: signs cancel.
        u, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        white = u[:, sizes > _RANK_TOL * sizes[0]][:, : self.H] * np.sqrt(n)
        directions = white.T @ rng.standard_normal((n, self.H)) / np.sqrt(n)
        for _ in range(_SKEW_ROUNDS):  # each raises the skewness, and keeps the directions apart
            u, _, vt = np.linalg.svd(white.T @ (white @ directions) ** 2, full_matrices=False)
            directions = u @ vt / np.linalg.norm(vt, axis=0).clip(1e-9)
        sources = white @ directions
        skewness = (sources**3).mean(axis=0)
        probs = (1 - skewness / np.sqrt(4 + skewness**2)) / 2  # a Bernoulli's, solved for its mean
        variance = x.var(axis=0).mean() or 1.0
        patterns = centred.T @ sources / n / np.sqrt(probs * (1 - probs))
        # The data's mean must be explained too, and noise keeps the starts distinct.
        patterns += (x.mean(axis=0) - patterns @ probs)[:, None] / probs.sum()
        patterns += np.sqrt(variance) * rng.standard_normal(patterns.shape) / 4
        return Params(probs=probs, dictionary=patterns, noise_variance=variance)

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        distance = ((x - z @ theta.dictionary.T) ** 2).sum(axis=1)
        return _log_prior(theta, z) + _log_noise(theta, distance)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        refuse_enumeration(self.H)
        result = np.full(len(x), -np.inf)
        size = max(1, BLOCK // max(*x.shape, self.H))
        for start in range(0, 2**self.H, size):
            z = states(self.H, start, start + size)
            distance = cdist(x, z @ theta.dictionary.T, "sqeuclidean")
            block = logsumexp(_log_prior(theta, z) + _log_noise(theta, distance), axis=1)
            result = np.logaddexp(result, block)
        return result

    def posterior(self, theta: Params, x: Data) -> Ising:
        refuse_enumeration(self.H)
        return Ising(*self._fields_and_couplings(theta, x))

    def _fields_and_couplings(self, theta: Params, x: Data) -> tuple[Array, Array]:
        """The log joint as a quadratic in z; zₕ² = zₕ moves the diagonal into the fields."""
        W, s = theta.dictionary, theta.noise_variance
        gram = W.T @ W / s
        fields = logit(theta.probs) + x @ W / s - gram.diagonal() / 2
        return fields, np.diag(gram.diagonal()) - gram

    def draw(self, theta: Params, x: Data, z: Array, rng: Rng) -> Array:
        """One Gibbs sweep: each bit in turn is drawn given all the others."""
        fields, couplings = self._fields_and_couplings(theta, x)
        z, u = np.array(z, dtype=float), rng.random(fields.shape)
        for h in range(self.H):
            z[:, h] = u[:, h] < expit(fields[:, h] + z @ couplings[h])
        return z

    def variational_step(self, theta: Params, x: Data, q: Distribution | None) -> Bernoulli:
        """One mean-field sweep: Gibbs, with means in place of draws. It starts from the prior."""
        fields, couplings = self._fields_and_couplings(theta, x)
        q = q or self.latent_prior(theta, x)
        if not isinstance(q, Bernoulli):
            raise TypeError(f"q must be Bernoulli, or None, not {type(q).__name__}")
        logits, on = q.logits.copy(), q.probs.copy()
        for h in range(self.H):
            logits[:, h] = fields[:, h] + on @ couplings[h]
            on[:, h] = expit(logits[:, h])
        return Bernoulli(logits)

    def latent_prior(self, theta: Params, x: Data) -> Bernoulli:
        return Bernoulli(np.tile(logit(theta.probs), (len(x), 1)))

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, Bits):
            return super().expected_log_joint(theta, x, q)
        W, on = theta.dictionary, q.probs
        distance = ((x - on @ W.T) ** 2).sum(axis=1) + q.trace_with(W.T @ W)
        return _log_noise(theta, distance) - q.cross_entropy(self.latent_prior(theta, x))

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        return {"zx": Moments(np.hstack([z, x]))}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        if isinstance(q, Draws):
            on = sum(q.draws) / len(q.draws)
            scatter = sum((z - on).T * weights @ (z - on) for z in q.draws)
            covariance = scatter / len(q.draws) / weights.sum()
            return expected_moments(x, np.asarray(on), covariance, weights)
        if not isinstance(q, Bits):
            return super().expected_statistics(x, q, weights)
        return expected_moments(x, q.probs, q.mean_covariance(weights), weights)

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        H, m = self.H, s["zx"]
        W = np.asarray(theta["dictionary"])
        second = m.covariance + np.outer(m.mean, m.mean)
        zz, zx = second[:H, :H], second[:H, H:]
        # Solved for the change, so that a bit which is never on keeps its column.
        W = W + np.linalg.lstsq(zz, zx - zz @ W.T)[0].T
        bias = m.mean[H:] - W @ m.mean[:H]
        return Params(
            probs=m.mean[:H].clip(0, 1),
            dictionary=W,
            noise_variance=(residual_variances(m, W) + bias**2).mean(),
        )

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        _, W, variances = regress_holding(
            s["zx"], np.zeros(len(theta.dictionary)), held["dictionary"]
        )
        return self.maximize(theta, s).replace(dictionary=W, noise_variance=variances.mean())

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Array, Array]:
        z = self.latent_prior(theta, x).sample(rng)
        return rng.normal(z @ theta.dictionary.T, np.sqrt(theta.noise_variance)), z

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        if theta["noise_variance"] > collapse.FLAT * np.square(theta["dictionary"]).max():
            return None
        return (
            "the noise variance has vanished beside the dictionary: either the bits reproduce "
            "every row exactly, or x lies far from 0, which this model has no intercept to absorb"
        )

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        collapse.refuse_constant(x, columns, every=True)
        if x.std(axis=0).max() < 1e-16 * abs(x).max():
            raise ValueError("the spread of x is lost beside its distance from 0; centre it")

    def relabelling(self, theta: Params) -> Callable[[Params], Params]:
        order = np.argsort(-theta.probs, kind="stable")
        return lambda t: t.replace(probs=t.probs[order], dictionary=t.dictionary[:, order])


def _log_prior(theta: Params, z: Array) -> Array:
    return np.where(z, log(theta.probs), log(1 - theta.probs)).sum(axis=1)


def _log_noise(theta: Params, distance: Array) -> Array:
    """log p(x | z), from the squared distance between x and dictionary @ z."""
    s, d = theta.noise_variance, len(theta.dictionary)
    return -(d * np.log(2 * np.pi * s) + distance / s) / 2
