"""Parameters on and near their boundaries, where a hand-written 0 · log 0 gives NaN."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from emtheory._base.errors import Degenerate, Unavailable
from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._data.arrays import take
from emtheory._numerics.coordinates import Coordinates
from emtheory._numerics.held import unheld
from emtheory.constraints import Positive, Simplex, UnitInterval, entry, violation
from emtheory.derivation.shortcuts import defines
from emtheory.laws._case import Case, between
from emtheory.laws._mishaps import MethodError

REMEDY = "Probably 0 · log 0: use `scipy.special.xlogy` or `xlog1py`"
PROBABILITIES = Simplex, UnitInterval


def edges(case: Case, kinds: tuple[type, ...]) -> Iterator[tuple[str, Params]]:
    """θ with one entry put on its boundary, for a few entries of each parameter of these kinds."""
    for name, constraint in case.model.constraints.items():
        base = unheld(constraint)
        if not isinstance(base, kinds):
            continue
        indices = np.argwhere(np.ones(np.shape(case.theta[name]), bool))
        for index in case.rng.permutation(indices)[:3]:
            for edge in (0, 1) if isinstance(base, UnitInterval) else (0,):
                value = np.array(case.theta[name])
                value[tuple(index)] = edge
                if isinstance(base, Simplex):
                    value /= value.sum(axis=-1, keepdims=True)
                theta = case.theta.replace(**{name: value})
                if not violation(case.model.constraints, theta):
                    yield f"{entry(name, index)} = {edge}", theta


def nan_on_a_boundary(case: Case) -> tuple[str, str] | None:
    """A method that gives a needless NaN, and where."""
    for where, edge in edges(case, (*PROBABILITIES, Positive)):
        methods = _needless_nans(case, edge)
        if methods:
            return methods[0], where
    return None


def boundaries(case: Case) -> None:
    """Where EM's own steps reach a boundary, the likelihood and the posterior are not NaN."""
    problem, theta = case.problem, case.theta
    with suppress(Degenerate, MethodError):
        for _ in range(30):
            theta = problem.m_step(theta, problem.posterior(theta))
            if not Coordinates(case.model.constraints, theta).room.all():
                break
    coordinates = Coordinates(case.model.constraints, theta)
    methods = [] if coordinates.room.all() else _needless_nans(case, theta)
    if set(methods) - {"log_joint"}:
        where = coordinates.labels[coordinates.room.argmin()]
        what = f"gives NaN once EM has taken {where} to its boundary. {REMEDY}"
        raise MethodError(methods[0], what)


def _needless_nans(case: Case, edge: Params) -> list[str]:
    """The methods that give NaN at the edge, for a unit whose value has a finite limit there."""
    model, x = case.model, case.x
    found: list[str] = []
    near, nearer = (between(edge, case.theta, share) for share in (1e-10, 1e-13))

    def settles(f: Callable[[Params], Array]) -> Array:
        return abs(f(near) - f(nearer)) < 1e-4

    try:
        if defines(model, "log_joint"):
            zs = [case.q.sample(case.rng) for _ in range(3)]

            def joint(theta: Params) -> Array:
                return np.array([model.log_joint(theta, x, z) for z in zs])

            # A probability's log falls slowly. At a variance of 0 there is no density to ask for.
            if (joint(near) - joint(nearer) > 1e4).any():
                return []
            if (np.isnan(joint(edge)) & settles(joint)).any():
                found.append("log_joint")
        possible = settles(lambda theta: model.log_likelihood(theta, x))
        if (np.isnan(model.log_likelihood(edge, x)) & possible).any():
            found.append("log_likelihood")
    except (MethodError, Unavailable):
        return found
    try:
        if possible.any():
            model.posterior(edge, model.prepare(take(x, np.flatnonzero(possible))))
    except MethodError as error:
        if "is NaN" in str(error):
            found.append("posterior")
    return found
