"""The book's identities and inequalities, as checks on any model."""

from collections.abc import Callable

import numpy as np

from emtheory._base.params import Params
from emtheory.derivation.quantities import H, Q, elbo, kl, log_likelihood
from emtheory.derivation.steps import steps_of
from emtheory.laws._case import Case, finite


def bayes_rule(case: Case) -> None:
    """log p(x, z) = log p(x) + log p(z | x), for each unit and any z."""
    model, theta, x = case.model, case.theta, case.x
    posterior, marginal = model.posterior(theta, x), np.asarray(model.log_likelihood(theta, x))
    finite(*marginal)
    for z in (posterior.sample(case.rng), case.q.sample(case.rng)):
        joint, conditional = np.asarray(model.log_joint(theta, x, z)), posterior.log_prob(z)
        # A posterior built from probabilities underflows where the joint's logs do not.
        for i in np.flatnonzero(~((joint - marginal < -600) & (conditional < -600))):
            sides = {
                "log p(x, z)": joint[i],
                "log p(x) + log p(z | x)": marginal[i] + conditional[i],
            }
            case.equal(sides, marginal[i], note=f"This is unit {i}.")


def bound(case: Case) -> None:
    """ELBO(q, θ) ≤ ℓ(θ) for any q, with equality at the posterior."""
    model, theta, x = case.model, case.theta, case.x
    ell = log_likelihood(model, theta, x)
    finite(ell)
    case.at_most({"ELBO(q, θ)": elbo(model, theta, x, case.q), "ℓ(θ)": ell})
    case.equal(
        {"ELBO(posterior, θ)": elbo(model, theta, x, model.posterior(theta, x)), "ℓ(θ)": ell}
    )


def decomposition(case: Case) -> None:
    """ℓ(θ) = ELBO(q, θ) + KL(q ‖ posterior), and KL ≥ 0."""
    model, theta, x, q = case.model, case.theta, case.x, case.q
    ell, lower = log_likelihood(model, theta, x), elbo(model, theta, x, q)
    finite(ell, lower)
    gap = kl(q, model.posterior(theta, x))
    case.at_most({"0": 0, "KL(q ‖ posterior)": gap}, lower)
    case.equal({"ℓ(θ)": ell, "ELBO(q, θ) + KL(q ‖ posterior)": lower + gap}, lower, gap)


def q_minus_h(case: Case) -> None:
    """ℓ(θ) = Q(θ | θ′) − H(θ | θ′) for any θ′, and H(θ | θ′) ≤ H(θ′ | θ′)."""
    model, theta, old, x = case.model, case.theta, case.old, case.x
    ell, q = log_likelihood(model, theta, x), Q(model, theta, x, given=old)
    finite(ell, q)
    h = H(model, theta, x, given=old)
    case.equal({"ℓ(θ)": ell, "Q(θ | θ′) − H(θ | θ′)": q - h}, q, h)
    case.at_most({"H(θ | θ′)": h, "H(θ′ | θ′)": H(model, old, x, given=old)}, q)


def ascent(case: Case) -> None:
    """One step of EM gives Δℓ = ΔQ + KL ≥ ΔQ ≥ 0. With a prior, both include log p(θ)."""
    problem, old = case.problem, case.old
    q = problem.posterior(old)
    new = case.m_step(q)
    ell = [log_likelihood(case.model, t, case.x) + problem.log_prior(t) for t in (old, new)]
    Qs = [problem.Q(t, q) for t in (old, new)]
    finite(ell[0], Qs[0])
    gain, Q_gain = ell[1] - ell[0], Qs[1] - Qs[0]
    if all(step.on_Q for step in steps_of(case.model)):
        case.at_most({"0": 0, "ΔQ": Q_gain}, *Qs, slack=case.shortfall)
    else:  # a step on ℓ may lower Q
        case.at_most({"0": 0, "Δℓ": gain}, *ell, slack=case.shortfall)
    case.at_most({"ΔQ": Q_gain, "Δℓ": gain}, *ell, *Qs)
    case.equal({"Δℓ": gain, "ΔQ + KL": Q_gain + kl(q, problem.posterior(new))}, *ell, *Qs)


def m_step_maximizes(case: Case) -> None:
    """The M-step maximises E_q log p(x, z): a search round its answer finds nothing higher."""
    problem, q = case.problem, case.q
    new = case.m_step(q)
    best = problem.Q(new, q)
    rivals = {}
    for name, u in case.directions(new).items():
        top = np.clip(case.uphill(lambda theta: problem.Q(theta, q), new, u), -1, 1)
        rivals[f"Changing `{name}` alone does better."] = case.move(new, top * u)
    for share in (1e-3, 1):  # these can also leave a boundary, which `move` cannot
        rival = Params({name: (1 - share) * new[name] + share * case.old[name] for name in new})
        rivals[f"Going {share:.1%} of the way back to θ′ does better."] = rival
    heights = {note: problem.Q(rival, q) for note, rival in rivals.items()}
    note = max(heights, key=heights.__getitem__)
    sides = {"Q at a rival θ": heights[note], "Q after the M-step": best}
    case.at_most(sides, slack=case.shortfall, note=note)


def fisher_identity(case: Case) -> None:
    """∇ℓ(θ′) = ∇Q(θ | θ′) at θ = θ′, by finite differences along each parameter."""
    model, old, x = case.model, case.old, case.x
    q = model.posterior(old, x)
    for name, u in case.directions(old).items():
        score, error = slope(case, lambda t: log_likelihood(model, t, x), old, u)
        Q_slope, Q_error = slope(case, lambda t: model.expected_log_joint(t, x, q).sum(), old, u)
        sides = {"the slope of ℓ": score, "the slope of Q": Q_slope}
        case.equal(sides, slack=error + Q_error, note=f"The slopes are along `{name}`.")


def slope(
    case: Case, f: Callable[[Params], float], theta: Params, u: np.ndarray
) -> tuple[float, float]:
    """The derivative of f along u, and a bound on its error from halving the step."""
    h = 1e-4
    values = [f(case.move(theta, t * u)) for t in (h, -h, 2 * h, -2 * h)]
    finite(*values)
    fine, coarse = (values[0] - values[1]) / (2 * h), (values[2] - values[3]) / (4 * h)
    rounding = case.rtol * (len(case.x) + abs(values[0])) / h / 100
    return (4 * fine - coarse) / 3, abs(fine - coarse) + rounding
