"""Monte Carlo estimates of Q, of p(x) and of its gradient.

``draws`` is the number M of draws a unit. It may instead be the draws themselves, a sequence of
values of z, which lets you work an estimate by hand or enumerate its sampling distribution.
Units are sampled independently, so repeating a row gives independent replicates of its estimate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Latent, Seed, Theta
from emtheory._data.arrays import per_unit, whole
from emtheory._numerics.coordinates import Coordinates
from emtheory._numerics.derivatives import first_difference
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model
from emtheory.distributions import Distribution

__all__ = [
    "Estimate",
    "Gradients",
    "MarginalEstimate",
    "estimate_Q",
    "importance_sampling",
    "jensen_gap",
    "marginal_gradients",
    "prior_sampling",
    "stale_prior_sampling",
]

_Draws = int | Sequence[Latent]


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """A mean over draws, for each unit.

    Attributes
    ----------
    values : (n,)
        The estimates.
    standard_errors : (n,)
        They come from the spread of the draws, so one draw gives NaN.

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> estimate = mc.estimate_Q(coin, theta, [1], given=theta, draws=[[1], [0]])
    >>> print(f"{estimate.total:.2f} ± {estimate.standard_error:.2f}")
    -1.53 ± 0.55
    """

    values: Array
    standard_errors: Array

    @property
    def total(self) -> float:
        """The sum over units."""
        return float(self.values.sum())

    @property
    def standard_error(self) -> float:
        """The standard error of `total`."""
        return float(np.sqrt((self.standard_errors**2).sum()))


@dataclass(frozen=True, kw_only=True, eq=False)
class MarginalEstimate:
    """An estimate of p(xᵢ) for each unit, held as a logarithm so that it cannot underflow.

    Attributes
    ----------
    log_values : (n,)
        The logs of the estimates. They are biased low, even where the estimates are unbiased.
    relative_errors : (n,)
        Standard error over estimate. It is too small when the draws miss where the posterior is.
    effective_sample_sizes : (n,)
        (Σw)² / Σw² for the M terms w of the mean: M if they are equal, 1 if one dominates.

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> estimate = mc.prior_sampling(coin, theta, [1], draws=[[0], [1]])
    >>> print(estimate.effective_sample_sizes.round(2))
    [1.6]
    """

    log_values: Array
    relative_errors: Array
    effective_sample_sizes: Array

    @property
    def values(self) -> Array:
        """The estimates of p(xᵢ), shape (n,)."""
        return np.exp(self.log_values)

    @property
    def standard_errors(self) -> Array:
        """Their standard errors, shape (n,)."""
        return self.values * self.relative_errors

    @property
    def log_likelihood(self) -> float:
        """The sum of `log_values`."""
        return float(self.log_values.sum())


@dataclass(frozen=True, kw_only=True, eq=False)
class Gradients:
    """Estimates of ∇p(xᵢ) and its two parts, each an `Estimate` for every free entry of θ.

    The keys are labels such as ``"heads"`` or ``"means[0, 1]"``.

    Attributes
    ----------
    stale
        E ∇p(x | z): all that is seen by differentiating with the draws held fixed.
    score_term
        E p(x | z) ∇log p(z): what that misses.
    full
        Their sum, which is unbiased for ∇p(x).

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> found = mc.marginal_gradients(coin, theta, [1], draws=[[0], [1]])
    >>> print(found.score_term["heads"].values.round(2))
    [0.5]
    """

    stale: dict[str, Estimate]
    score_term: dict[str, Estimate]
    full: dict[str, Estimate]


def estimate_Q(
    model: Model, theta: Theta, x: Data, *, given: Theta, draws: _Draws, rng: Seed = None
) -> Estimate:
    """The mean of log p_θ(x, z) over draws from the posterior at ``given``. Unbiased for Q.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> estimate = mc.estimate_Q(coin, theta, [1], given=theta, draws=[[1], [1], [1], [0]])
    >>> print(estimate.values.round(4))
    [-1.2555]
    """
    theta, x = checked_inputs(model, theta, x)
    q = model.posterior(*checked_inputs(model, given, x, "given"))
    return _mean([_log_joint(model, theta, x, z) for z in _sample(q, draws, rng)])


def importance_sampling(
    model: Model, theta: Theta, x: Data, proposal: Distribution, *, draws: _Draws, rng: Seed = None
) -> MarginalEstimate:
    """The mean of p_θ(x, z) / proposal(z) over draws from the proposal.

    Unbiased for p_θ(x) if the proposal can draw every z that the posterior can.

    Returns
    -------
    MarginalEstimate

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> ideal = coin.posterior(theta, [1])
    >>> print(mc.importance_sampling(coin, theta, [1], ideal, draws=3).values.round(4))
    [0.5]
    """
    return _marginal(_log_weights(model, theta, x, proposal, draws, rng))


def prior_sampling(
    model: Model, theta: Theta, x: Data, *, draws: _Draws, rng: Seed = None
) -> MarginalEstimate:
    """The mean of p_θ(x | z) over draws from p_θ(z). Unbiased. Needs ``latent_prior``.

    Returns
    -------
    MarginalEstimate

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> print(mc.prior_sampling(coin, theta, [1], draws=[[0], [1]]).values.round(4))
    [0.5]
    """
    prior = model.latent_prior(*checked_inputs(model, theta, x))
    return importance_sampling(model, theta, x, prior, draws=draws, rng=rng)


def stale_prior_sampling(
    model: Model,
    theta: Theta,
    x: Data,
    *,
    given: Theta,
    reweight: bool = False,
    draws: _Draws,
    rng: Seed = None,
) -> MarginalEstimate:
    """The mean of p_θ(x | z) over draws from the prior at θ′ = ``given``. Biased.

    With ``reweight``, each term is multiplied by p_θ(z) / p_θ′(z), which removes the bias.
    Needs ``latent_prior``.

    Returns
    -------
    MarginalEstimate

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> options = {"given": theta, "draws": [[0], [1]], "reweight": True}
    >>> print(mc.stale_prior_sampling(coin, {"heads": 0.75}, [1], **options).values.round(4))
    [0.625]
    """
    theta, x = checked_inputs(model, theta, x)
    stale = model.latent_prior(*checked_inputs(model, given, x, "given"))
    if reweight:
        return importance_sampling(model, theta, x, stale, draws=draws, rng=rng)
    zs = list(_sample(stale, draws, rng))
    return _marginal(_log_factors(model, theta, x, zs)[0])


def marginal_gradients(
    model: Model, theta: Theta, x: Data, *, draws: _Draws, rng: Seed = None
) -> Gradients:
    """∇p_θ(x) from draws of the prior at θ, split into the stale gradient and what it misses.

    The two log densities are differentiated numerically, so θ must be off its boundary. The
    results scale with p(x), and underflow with it. Needs ``latent_prior``.

    Returns
    -------
    Gradients

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> found = mc.marginal_gradients(coin, theta, [1], draws=[[0], [1]])
    >>> print(found.full["heads"].values.round(4))
    [0.5]
    """
    theta, x = checked_inputs(model, theta, x)
    zs = list(_sample(model.latent_prior(theta, x), draws, rng))
    coordinates = Coordinates(model.constraints, theta)
    on_boundary = coordinates.room <= 0
    if on_boundary.any():
        label = coordinates.labels[on_boundary.argmax()]
        raise ValueError(f"theta: {label} is on a boundary, so has no gradient")

    def factors(step: Array) -> Array:
        return _log_factors(model, coordinates.shift(step), x, zs)

    centre = factors(np.zeros(coordinates.size))
    possible = np.isfinite(centre[0])
    steps = 1e-4 * coordinates.own_steps(lambda step: factors(step)[:, possible].mean())
    gradients = Gradients(stale={}, score_term={}, full={})
    for label, step in zip(coordinates.labels, np.diag(steps)):
        with np.errstate(invalid="ignore"):
            slopes = first_difference(factors, step) / step.sum()
        stale, score_term = np.exp(centre[0]) * np.where(possible, slopes, 0)
        gradients.stale[label] = _mean(stale)
        gradients.score_term[label] = _mean(score_term)
        gradients.full[label] = _mean(stale + score_term)
    return gradients


def jensen_gap(
    model: Model, theta: Theta, x: Data, q: Distribution, *, draws: _Draws, rng: Seed = None
) -> float:
    """The log of the mean less the mean of the log of p_θ(x, z) / q(z), summed over units.

    It is never negative, and as M grows it tends to ℓ − ELBO if q covers the posterior.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, theta, mc = em.models.NoisyCoin(), {"heads": 0.5}, em.montecarlo
    >>> prior = coin.latent_prior(theta, [1])
    >>> print(f"{mc.jensen_gap(coin, theta, [1], prior, draws=[[0], [1]]):.4f}")
    0.1438
    """
    log_w = _log_weights(model, theta, x, q, draws, rng)
    if np.isneginf(log_w).any():
        return np.inf
    return float((_marginal(log_w).log_values - log_w.mean(axis=0)).sum())


def _sample(q: Distribution, draws: _Draws, rng: Seed) -> Iterable[Latent]:
    if isinstance(draws, Iterable):
        whole("the number of draws", len(draws))
        return map(np.asarray, draws)
    generator = np.random.default_rng(rng)
    return (q.sample(generator) for _ in range(whole("draws", draws)))


def _log_joint(model: Model, theta: Params, x: Data, z: Latent) -> Array:
    return per_unit("log_joint", model.log_joint(theta, x, z), len(x))


def _log_weights(
    model: Model, theta: Theta, x: Data, q: Distribution, draws: _Draws, rng: Seed
) -> Array:
    """log p(x, z) − log q(z), shape (M, n)."""
    theta, x = checked_inputs(model, theta, x)
    rows = []
    for z in _sample(q, draws, rng):
        log_q = q.log_prob(z)
        if len(log_q) != len(x):
            raise ValueError(f"the draws describe {len(log_q)} units, but x has {len(x)}")
        rows.append(_log_joint(model, theta, x, z) - log_q)
    return np.array(rows)


def _log_factors(model: Model, theta: Params, x: Data, zs: list[Latent]) -> Array:
    """log p(x | z) and log p(z), shape (2, M, n)."""
    prior = model.latent_prior(theta, x)
    log_prior = np.array([prior.log_prob(z) for z in zs])
    if np.isneginf(log_prior).any():
        raise ValueError(
            "a draw has prior probability 0 at theta, so p(x | z) cannot be had from the joint; "
            "move theta off the boundary"
        )
    log_joint = np.array([_log_joint(model, theta, x, z) for z in zs])
    return np.array([log_joint - log_prior, log_prior])


def _mean(terms: Sequence[Array] | Array) -> Estimate:
    M = len(terms)
    mean = np.mean(terms, axis=0)
    with np.errstate(invalid="ignore"):
        variance = ((terms - mean) ** 2).sum(axis=0) / (M - 1)
    return Estimate(values=mean, standard_errors=np.sqrt(variance / M))


def _marginal(log_w: Array) -> MarginalEstimate:
    log_values = logsumexp(log_w, axis=0) - np.log(len(log_w))
    seen = np.isfinite(log_values)
    ratios = np.exp(log_w - np.where(seen, log_values, 0))
    return MarginalEstimate(
        log_values=log_values,
        relative_errors=np.where(seen, _mean(ratios).standard_errors, np.nan),
        effective_sample_sizes=len(log_w) / np.where(seen, (ratios**2).mean(axis=0), np.inf),
    )
