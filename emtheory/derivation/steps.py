"""An M-step made of conditional steps, for ECM and ECME."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Data, Theta
from emtheory._numerics.coordinates import ascend
from emtheory._numerics.held import Held
from emtheory.constraints import violation
from emtheory.derivation.inputs import checked_inputs
from emtheory.distributions import Distribution

Method = TypeVar("Method")


def conditional(
    *parameters: str, target: Literal["Q", "likelihood"] = "Q", partial: bool = False
) -> Callable[[Method], Method]:
    """Mark a model's method as a step that updates these parameters, and holds the others.

    The M-step runs the steps in the order written, each from the θ that the last one left. A
    subclass's new steps come last, and one that it overrides keeps its place. Steps on Q must come
    before steps on ℓ, or ℓ could fall. As with any ``m_step``, weights must be whole numbers. Under
    `fix`, a step with any fixed entry is taken numerically.

    Parameters
    ----------
    *parameters : str
        The keys of the dict that the method returns.
    target : "Q" or "likelihood"
        What the step maximises, with log p(θ) added if there is a prior. A step on Q is called
        with ``(theta, x, q)``, and a step on the likelihood with ``(theta, x)``.
    partial : bool
        Set this if the step is meant to raise its target without maximising it.

    Returns
    -------
    decorator

    Examples
    --------
    A hidden level z ~ N(mean, variance), read with noise of variance 1:

    >>> class Level(em.Model):
    ...     constraints = {"mean": em.constraints.Real(), "variance": em.constraints.Positive()}
    ...
    ...     def log_likelihood(self, theta, x):
    ...         return em.distributions.Normal(theta.mean, theta.variance + 1).log_prob(x)
    ...
    ...     def posterior(self, theta, x):
    ...         share = theta.variance / (theta.variance + 1)
    ...         return em.distributions.Normal(theta.mean + share * (x - theta.mean), share)
    ...
    ...     @em.conditional("variance")
    ...     def new_variance(self, theta, x, q):
    ...         return {"variance": np.mean((q.mean - theta.mean) ** 2 + q.variance)}
    ...
    ...     @em.conditional("mean", target="likelihood")
    ...     def new_mean(self, theta, x):
    ...         return {"mean": x.mean()}
    >>> theta = em.fit(Level(), [1.0, 2.0, 6.0], init={"mean": 0, "variance": 1}).theta
    >>> print(f"{theta.mean:.2f} {theta.variance:.2f}")
    3.00 3.67
    """
    if not parameters or not all(isinstance(name, str) for name in parameters):
        raise TypeError('conditional takes the names of parameters, as in @em.conditional("mean")')
    if target not in ("Q", "likelihood"):
        raise ValueError(f'target must be "Q" or "likelihood", not {target!r}')

    def mark(method: Any) -> Any:
        method._conditional = parameters, target == "Q", partial
        return method

    return mark


@dataclass(frozen=True)
class Step:
    method: str
    parameters: tuple[str, ...]
    on_Q: bool
    partial: bool

    def height(self, model: Any, theta: Params, x: Data, q: Distribution) -> float:
        """The step's target at θ."""
        fit = model.expected_log_joint(theta, x, q) if self.on_Q else model.log_likelihood(theta, x)
        return float(np.sum(fit) + np.sum(model.log_prior(theta)))

    def is_held(self, model: Any) -> bool:
        return any(isinstance(model.constraints.get(name), Held) for name in self.parameters)

    def take(self, model: Any, theta: Params, x: Data, q: Distribution) -> Params:
        if self.is_held(model):
            own = Params({name: theta[name] for name in self.parameters})
            rules = {name: c for name, c in model.constraints.items() if name in own}
            new = ascend(lambda t: self.height(model, theta.replace(**t), x, q), rules, own)
        else:
            new = getattr(model, self.method)(*((theta, x, q) if self.on_Q else (theta, x)))
        return theta.replace(**self.checked(new, theta))

    def checked(self, new: Any, theta: Params) -> Theta:
        wanted = {name: theta[name].shape for name in self.parameters}
        got = {k: np.shape(v) for k, v in new.items()} if isinstance(new, Mapping) else new
        if not isinstance(new, Mapping) or got != wanted:
            raise ValueError(f"{self.method} must return a dict of shapes {wanted}, not {got}")
        return new


def in_turn(steps: tuple[Step, ...]) -> Callable[..., Theta]:
    """The `m_step` that takes these steps."""
    updated = {name for step in steps for name in step.parameters}

    def m_step(self: Any, theta: Params, x: Data, q: Distribution) -> Theta:
        """The M-step: each conditional step in turn."""
        theta, x = checked_inputs(self, theta, x)
        if updated != set(theta):
            raise ValueError(f"the conditional steps update {sorted(updated)}, but θ is {[*theta]}")
        for step in steps:
            theta = step.take(self, theta, x, q)
            if violation(self.constraints, theta):  # the caller says what has collapsed
                break
        return theta

    vars(m_step)["steps"] = steps
    return m_step


def steps_of(model: Any) -> tuple[Step, ...]:
    """The conditional steps that make up the model's M-step, if any do."""
    return getattr(model.m_step, "steps", ())


def install_steps(cls: Any) -> None:
    """Make a new class's marked methods, and those that it inherits, into its M-step."""
    steps: dict[str, Step] = {}
    in_use = False
    for base in reversed(cls.__mro__):
        marked = _marked_in(base)
        has_own_m_step = "m_step" in vars(base) and not steps_of(base)
        if marked and has_own_m_step:
            raise TypeError(f"{base.__name__} has conditional steps, so cannot define `m_step` too")
        steps |= marked
        in_use = bool(marked) or (in_use and not has_own_m_step)
    for first, second in pairwise(steps.values()):
        if second.on_Q and not first.on_Q:
            raise TypeError(
                f"`{first.method}` is a step on ℓ, and comes before `{second.method}`, a step "
                "on Q. That Q would be stale, and ℓ could fall. Put the steps on Q first."
            )
    if in_use:
        cls.m_step = in_turn(tuple(steps.values()))
        cls.partial_m_step = True
    elif steps and "m_step" in vars(cls):
        # A subclass with an M-step of its own is judged by that, though it may call the parent's.
        cls.partial_m_step = vars(cls).get("partial_m_step", False)


def _marked_in(cls: type) -> dict[str, Step]:
    steps = {}
    for name, member in vars(cls).items():
        mark = getattr(member, "__dict__", {}).get("_conditional")
        if mark:
            steps[name] = Step(name, *mark)
    return steps


def require_steps_on_Q(model: Any, algorithm: str) -> None:
    for step in steps_of(model):
        if not step.on_Q:
            raise TypeError(
                f"{algorithm} needs an M-step that raises Q, but `{step.method}` is a step on ℓ; "
                "use EM, SQUAREM or Anderson"
            )
