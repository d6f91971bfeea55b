"""θ and x as users hold them, converted and checked before a model's equations see them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from emtheory._base.params import Params, columns_of, is_vouched_for, stored, vouch_for
from emtheory._base.types import Data, Theta
from emtheory._data.arrays import matched
from emtheory._data.frames import chosen
from emtheory._data.groups import Groups
from emtheory.constraints import violation
from emtheory.derivation.axes import axes_for, expected_shape, width
from emtheory.derivation.shortcuts import Shortcut

T = TypeVar("T")

# The methods that users call directly.
_CALLED = {
    *("start", "log_joint", "log_likelihood", "posterior", "latent_prior", "expected_log_joint"),
    *("statistics", "expected_statistics", "statistics_given", "m_step"),
    *("draw", "variational_step", "simulate", "fill", "forecast"),
}


def checked_inputs(
    model: Any, theta: Theta, x: Data, argument: str = "theta"
) -> tuple[Params, Data]:
    """θ and x, converted and checked against a model's ``constraints`` and ``axes``.

    `fit` and the other functions do this for you. Call it in a method of your own model if that is
    to take a dict or a frame directly. ``argument`` is what a message calls θ.

    Returns
    -------
    Params
    x, as the model's ``prepare`` returns it

    Examples
    --------
    >>> em.checked_inputs(em.models.NoisyCoin(), {"heads": 2}, [1, 0])
    Traceback (most recent call last):
    ValueError: theta: heads is 2, and must lie between 0 and 1
    """
    theta = theta if isinstance(theta, Params) else Params(theta)
    prepared = isinstance(x, Groups)
    x = model.prepare(as_fitted(model, theta, x))
    if isinstance(x, Groups):
        x = x.as_fitted(columns_of(theta), prepared)
    problem = _wrong_shape(model, theta, x)
    if not problem and not is_vouched_for(theta, model):
        problem = violation(model.constraints, theta)
    if problem:
        raise ValueError(f"{argument}: {problem}")
    vouch_for(theta, model)
    return theta, x


def as_fitted(model: Any, theta: Theta, x: Data) -> Data:
    """The columns of x that θ was fitted to, in their order. Absent labels count as unknown."""
    columns = columns_of(theta)
    if getattr(model, "labelled", False) and hasattr(model, "with_labels"):
        x = model.with_labels(theta, x)
    # A model of groups picks its own columns, and `simulate` hands the others back.
    return matched(x if model.units == "groups" else chosen(x, columns), columns)


def _wrong_shape(model: Any, theta: Params, x: Data) -> str | None:
    if not model.axes:
        return None
    K, d = getattr(model, "K", None), width(x, model.units)
    axes = axes_for(model.axes, x)
    for name, value in stored(theta).items():
        wanted = expected_shape(axes.get(name, (...,)), value.shape, K, d)
        if value.shape == wanted:
            continue
        problem = (
            f"{name} has shape {value.shape}, but for these data {model!r} needs shape {wanted}"
        )
        fitted = columns_of(theta)
        if fitted:
            problem += f"; the columns that were fitted are {list(fitted)}"
        if getattr(x, "shape", None) == (*value.shape[-1:], 1):
            problem += "; a 1-D x is read as a column, so pass a single row as [row]"
        return problem
    return None


def checks_inputs(cls: type[T]) -> type[T]:
    """Let a model's methods take a dict, a frame and a seed, and still read like equations."""
    for name in _CALLED & vars(cls).keys():
        method = vars(cls)[name]
        if isinstance(method, Shortcut):
            method.method = _converting(method.method)
        elif not getattr(method, "takes_inputs_as_given", False):
            setattr(cls, name, _converting(method))
    return cls


def as_given(method: T) -> T:
    """Leave a method out of `checks_inputs`, since it answers in the container that x came in."""
    vars(method)["takes_inputs_as_given"] = True
    return method


def _converting(method: Callable[..., T]) -> Callable[..., T]:
    """It converts the arguments that are named ``theta``, ``x`` and ``rng``."""
    signature = inspect.signature(method)

    @wraps(method)
    def converting(model: Any, *arguments: Any, **keywords: Any) -> T:
        given = signature.bind(model, *arguments, **keywords).arguments
        if "theta" in given:
            given["theta"], given["x"] = checked_inputs(model, given["theta"], given["x"])
        else:
            given["x"] = model.prepare(given["x"])
        if "rng" in given:
            given["rng"] = np.random.default_rng(given["rng"])
        return method(**given)

    return converting
