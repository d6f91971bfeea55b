"""A family as a mixture or a chain uses it: with defaults, and on rows that may be blank."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emtheory._base.params import Params, stored
from emtheory._base.types import Array, Rng, Theta
from emtheory.derivation.shortcuts import defines, missing
from emtheory.families.base import Family


def log_densities(family: Family, theta: Params, x: Array) -> Array:
    """Shape (K, n). A row with no observation has a density of 1."""
    rows, seen = _stand_in(family, x)
    values = np.asarray(family.log_density(theta, rows), dtype=float)
    wanted = len(x), stored(theta)[next(iter(family.constraints))].shape[0]
    if values.shape != wanted:
        raise ValueError(f"log_density must have shape (n, K) = {wanted}, not {values.shape}")
    # Rows go on the last axis, where NumPy's inner loops are long.
    by_component = np.ascontiguousarray(values.T)
    return by_component if seen is None else np.where(seen, by_component, 0)


def fill(family: Any, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
    """x with its gaps drawn from component z. By default the columns are independent."""
    if defines(family, "fill"):
        return family.fill(theta, x, z, rng)
    if family.gaps == "latent":
        raise missing(family, "fill", "`impute` needs it, since the columns are not independent")
    return np.where(np.isnan(x), np.reshape(family.sample(theta, x, z, rng), x.shape), x)


def sort_keys(family: Any, theta: Params) -> Array:
    """By default, components are sorted by their first parameter."""
    if defines(family, "sort_keys"):
        return family.sort_keys(theta)
    first = theta[next(iter(family.constraints))]
    return first.reshape(len(first), -1)


def counted(family: Family, x: Array, r: Array) -> tuple[Array, Array]:
    """x and r for the family's statistics, in which such a row has no weight."""
    rows, seen = _stand_in(family, x)
    return rows, r if seen is None else r * seen[:, None]


def start(family: Family, x: Array, r: Array, rng: Rng) -> Theta:
    seen = family.support.seen(x)
    return family.start(x, r, rng) if seen.all() else family.start(x[seen], r[seen], rng)


def refusals(family: Family, x: Array) -> Iterator[tuple[Array, str]]:
    gaps = np.isnan(x)
    if family.gaps == "refused" and gaps.any():
        used = gaps & family.support.seen(x)[:, None]
        yield used, f"{family!r} cannot leave that out of a row that it uses"
    for bad, why in family.support.refusals(x):
        if np.any(bad):
            yield bad & ~gaps, why


def _stand_in(family: Family, x: Array) -> tuple[Array, Array | None]:
    """x with a row that was seen in place of each blank one, and a mask of those that were seen."""
    if not np.isnan(x.min()):
        return x, None
    seen = family.support.seen(x)
    if seen.all():
        return x, None
    return np.where(seen[:, None], x, x[seen.argmax()] if seen.any() else 1), seen
