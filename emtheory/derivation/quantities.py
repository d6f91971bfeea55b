"""The quantities of the derivation: ℓ = Q − H = ELBO + KL.

Each is a sum over units, and each is computed from its own definition, never from the others,
so that the identities between them can fail.
"""

from emtheory._base.types import Data, Theta
from emtheory._data.arrays import per_unit
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model
from emtheory.distributions import Distribution


def log_likelihood(model: Model, theta: Theta, x: Data) -> float:
    """ℓ(θ) = log p_θ(x), with all its constants.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, old, new = em.models.NoisyCoin(), {"heads": 0.5}, {"heads": 0.75}
    >>> print(f"{em.log_likelihood(coin, new, [1]):.4f}")
    -0.4700
    """
    theta, x = checked_inputs(model, theta, x)
    return float(per_unit("log_likelihood", model.log_likelihood(theta, x), len(x)).sum())


def Q(model: Model, theta: Theta, x: Data, *, given: Theta) -> float:
    """Q(θ | θ′) = E log p_θ(x, z), with z from the posterior at θ′ = ``given``.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, old, new = em.models.NoisyCoin(), {"heads": 0.5}, {"heads": 0.75}
    >>> print(f"{em.Q(coin, new, [1], given=old):.4f}")
    -1.1247
    """
    theta, x = checked_inputs(model, theta, x)
    q = model.posterior(*checked_inputs(model, given, x, "given"))
    return float(model.expected_log_joint(theta, x, q).sum())


def H(model: Model, theta: Theta, x: Data, *, given: Theta) -> float:
    """H(θ | θ′) = E log p_θ(z | x), with z from the posterior at θ′ = ``given``.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, old, new = em.models.NoisyCoin(), {"heads": 0.5}, {"heads": 0.75}
    >>> print(f"{em.H(coin, new, [1], given=old):.4f}")
    -0.6547
    """
    theta, x = checked_inputs(model, theta, x)
    q = model.posterior(*checked_inputs(model, given, x, "given"))
    return -float(q.cross_entropy(model.posterior(theta, x)).sum())


def elbo(model: Model, theta: Theta, x: Data, q: Distribution) -> float:
    """ELBO(q, θ) = E_q log p_θ(x, z) + entropy(q), for a q with one distribution a unit.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, old, new = em.models.NoisyCoin(), {"heads": 0.5}, {"heads": 0.75}
    >>> print(f"{em.elbo(coin, new, [1], coin.posterior(old, [1])):.4f}")
    -0.5623
    """
    theta, x = checked_inputs(model, theta, x)
    entropy = q.entropy()
    if len(entropy) != len(x):
        raise ValueError(f"q describes {len(entropy)} units, but x has {len(x)}")
    return float((model.expected_log_joint(theta, x, q) + entropy).sum())


def kl(q: Distribution, p: Distribution) -> float:
    """KL(q ‖ p) = E_q [log q(z) − log p(z)]. It is infinite if q allows what p rules out.

    Returns
    -------
    float

    Examples
    --------
    >>> coin, old, new = em.models.NoisyCoin(), {"heads": 0.5}, {"heads": 0.75}
    >>> print(f"{em.kl(coin.posterior(old, [1]), coin.posterior(new, [1])):.4f}")
    0.0923
    """
    entropy, units = q.entropy(), len(p.entropy())
    if len(entropy) != units:
        raise ValueError(f"q describes {len(entropy)} units, but p describes {units}")
    return float((q.cross_entropy(p) - entropy).sum())
