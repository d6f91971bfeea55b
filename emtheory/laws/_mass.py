"""Sums and integrals of a density, over x and over z."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from scipy.special import expit, logsumexp

from emtheory._base.errors import Unavailable
from emtheory._base.types import Array, Data
from emtheory._data.arrays import take
from emtheory.distributions import Categorical
from emtheory.laws._case import Case
from emtheory.laws._mishaps import MethodError

LogDensity = Callable[[Array], Array]


def is_normalised(log_density: LogDensity, x: Data) -> bool | None:
    """Whether it comes to 1 over any likely support. It is None unless a unit is one number."""
    if not (isinstance(x, np.ndarray) and x.size == len(x) and x.dtype.kind in "if"):
        return None
    verdict = None
    for points, widths in _supports(x[~np.isnan(x)]):
        with suppress(MethodError, Unavailable):
            density = np.exp(log_density(points.reshape(-1, *x.shape[1:])))
            verdict = bool(abs(np.nansum(density * widths) - 1) < 1e-3)
            if verdict:
                break
    return verdict


def _supports(x: Array) -> Iterator[tuple[Array, Array | int]]:
    yield np.unique(x), 1
    if (x == x.round()).all() and x.min() >= 0 and x.max() < 2e4:
        for stop in (x.max() + 1, 5 * x.max() + 100):
            yield from ((np.arange(start, stop).astype(x.dtype), 1) for start in (0, 1))
    t = np.linspace(-9, 9, 3000)
    for grid in (np.median(x) + x.std() * np.sinh(t), abs(x).mean() * np.exp(2 * t), expit(3 * t)):
        yield grid, np.gradient(grid)


def marginal(case: Case, x: Data) -> Array:
    """log Σ_z p(x, z). Unless z is categorical, it takes the posterior to be right."""
    q = case.model.posterior(case.theta, x)
    if isinstance(q, Categorical):
        return logsumexp([case.model.log_joint(case.theta, x, z) for _, z in q.nodes()], axis=0)
    z = q.sample(case.rng)
    return case.model.log_joint(case.theta, x, z) - q.log_prob(z)


def sums_to_likelihood(case: Case) -> bool | None:
    """Whether Σ_z p(x, z) = p(x), without trusting the posterior. It is None if that is unclear."""
    model, theta, x = case.model, case.theta, case.x
    q, ell = model.posterior(theta, x), model.log_likelihood(theta, x)
    if isinstance(q, Categorical):
        return np.allclose(marginal(case, x), ell, 1e-7, 1e-7)
    draws = [q.sample(case.rng) for _ in range(8)]
    z = draws[0]
    if not (isinstance(z, np.ndarray) and z.ndim == 1 and z.dtype.kind == "f"):
        ratio = q.expect(lambda z: np.exp(model.log_joint(theta, x, z) - q.log_prob(z) - ell))
        return np.allclose(ratio, 1, 0, 1e-5) or None
    # The draws say only roughly where z lies, so the grids reach far beyond them.
    t, verdicts = np.linspace(-8, 8, 801), []
    for i, zs in enumerate(np.transpose(draws)[:3]):
        unit = model.prepare(take(x, np.full(len(t), i)))
        line = np.median(zs) + zs.std() * np.sinh(t), zs.std() * np.cosh(t)
        half = abs(zs).mean() * np.exp(3 * t)
        grids = [line, (half, 3 * half), (expit(3 * t), 3 * expit(3 * t) * expit(-3 * t))]
        totals = []
        for points, widths in grids:
            with suppress(MethodError):
                terms = np.exp(model.log_joint(theta, unit, points) - ell[i]) * widths
                totals.append(np.nansum(terms) * (t[1] - t[0]))
        verdicts.append(any(abs(total - 1) < 1e-4 for total in totals))
    return all(verdicts)
