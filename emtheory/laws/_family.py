"""Laws for the family inside a mixture or a hidden Markov model."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emtheory._base.errors import Unavailable
from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory.derivation.shortcuts import defines
from emtheory.families import Family, Independent
from emtheory.laws._case import Case, NotApplicable, suspecting
from emtheory.laws._consistency import same
from emtheory.laws._mass import LogDensity, is_normalised
from emtheory.laws._methods import composed
from emtheory.models import HMM
from emtheory.statistics import Statistics, total
from emtheory.supports import Circle, Interval

_LACKS = "It does not come to 1, so it lacks a factor"


def summed_statistics(case: Case) -> None:
    """The family's short cut is the sum of its `statistics`."""
    for family, theta, x, r in _families(case):
        s = _summed(family, theta, x, r)
        same(case, {"as defined": s, "by the short cut": family.summed_statistics(theta, x, r)})


def family_weights(case: Case) -> None:
    """A row counts towards a component in proportion to r: two shares of r add up to the whole."""
    for family, theta, x, r in _families(case):
        share = case.rng.random(r.shape)
        whole, a, b = (_summed(family, theta, x, w) for w in (r, r * share, r * (1 - share)))
        # A statistic may ignore r, as a count of the rows for a shared parameter does.
        unweighted = _summed(family, theta, x, 0 * r)
        sides = {"with r whole": whole + unweighted, "with r in two shares, added": a + b}
        with suspecting("statistics", why="Each statistic must be proportional to r."):
            same(case, sides)


def normalised(case: Case) -> None:
    """The density of each component, if it is of one column, sums or integrates to 1."""
    verdicts = [
        _is_normalised(case, family, theta, k, x)
        for family, theta, x, r in _families(case)
        if x.shape[1] == 1
        for k in range(r.shape[1])
    ]
    if not verdicts:
        raise Unavailable("the family has more than one column")
    if not all(verdicts):
        raise Unavailable("the density comes to 1 on no usual support, so check its constant")


def _is_normalised(case: Case, family: Family, theta: Params, k: int, x: Array) -> bool:
    """It is False if that cannot be told."""
    density = partial(_component, family, theta, k)
    mass = _mass_on_support(density, family.support, x)
    if mass is None:
        return is_normalised(density, x) or _has_mass_1(case, family, theta, k, x)
    with suspecting("log_density", why=f"{_LACKS}."):
        sides = {f"the mass of component {k} on {family.support}": mass, "all the mass": 1}
        case.equal(sides, slack=2e-3)
    return True


def _mass_on_support(density: LogDensity, support: object, x: Array) -> float | None:
    """The integral over a declared interval or circle, if it can be found."""
    if (x == x.round()).all():  # the density may be one of whole numbers
        return None
    if isinstance(support, Circle):
        low, high, x = 0.0, support.period, x % support.period
    elif isinstance(support, Interval) and not np.isin(x, [support.low, support.high]).any():
        low, high = support.low, support.high
    else:
        return None
    # Fine among the data and near each end, where a density may be unbounded, and far-reaching.
    offsets = (np.ptp(x) or 1) * np.exp(np.linspace(-30, 30, 6000))
    among = np.linspace(x.min(), x.max(), 6000)
    grid = np.unique([low + offsets, high - offsets, x.min() - offsets, x.max() + offsets, among])
    grid = grid[(low < grid) & (grid < high)]
    fine, coarse = _integral(density, grid), _integral(density, grid[200:-200:2])
    return fine if abs(fine - coarse) < 5e-4 * fine else None


def _has_mass_1(case: Case, family: Family, theta: Params, k: int, x: Array) -> bool:
    """For a support that only the draws or the data can show. It is False if they cannot."""
    density, name = partial(_component, family, theta, k), f"the mass of component {k}"
    if not defines(family, "sample"):
        # Whether x is discrete or not, the part of the support that it spans holds no more than 1.
        summed = np.exp(density(np.unique(x)[:, None])).sum()
        integral = _integral(density, np.linspace(x.min(), x.max(), 3000))
        with suspecting("log_density", why=f"{_LACKS}."):
            case.at_most(
                {name: np.nan_to_num(min(summed, integral)), "all the mass": 1}, slack=0.05
            )
        return False
    n = 20_000
    draws = family.sample(theta, x[np.zeros(n, int)], np.full(n, k), case.rng)
    values, counts = np.unique(draws, return_counts=True)
    if np.sum(counts == 1) < n / 200:
        mass = np.exp(density(values[:, None])).sum()
    elif counts.max() < 5:
        mass = _integral(density, values[n // 100 : -n // 100]) + 0.02
    else:
        return False
    with suspecting("log_density", "sample", why=f"{_LACKS}, unless `sample` is wrong too."):
        case.equal({f"{name} where `sample` draws": mass, "all the mass": 1}, slack=0.02)
    return True


def _component(family: Family, theta: Params, k: int, x: Array) -> Array:
    return np.asarray(family.log_density(theta, x))[:, k]


def _integral(density: LogDensity, grid: Array) -> float:
    return float(np.exp(density((grid[1:] + grid[:-1])[:, None] / 2)) @ np.diff(grid))


def _summed(family: Family, theta: Params, x: Array, r: Array) -> Statistics:
    return total(family.statistics(theta, x, r), np.ones(len(x)))


def _families(case: Case) -> Iterator[tuple[Family, Params, Array, Array]]:
    """The family, or each part of it, with its θ, the rows that it sees and random weights r."""
    model = composed(case.model)
    assert model
    rows = np.concatenate(list(case.x)) if isinstance(model, HMM) else case.x
    rows = rows.reshape(len(rows), -1)
    rows = rows[:, :-1] if getattr(model, "labelled", False) else rows
    for family, theta, x in _parts(model.family, case.theta, rows):
        x = x[family.support.seen(x)]
        if not len(x):
            raise NotApplicable
        yield family, theta, x, case.rng.dirichlet(np.ones(model.K + 1), len(x))[:, 1:]


def _parts(family: Family, theta: Params, x: Array) -> Iterator[tuple[Family, Params, Array]]:
    if not isinstance(family, Independent):
        yield family, theta, x
        return
    for part in family.layout:
        yield from _parts(part.family, part.own(theta), x[:, part.at])
