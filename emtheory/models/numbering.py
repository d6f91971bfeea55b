"""Which group should be which component, when labels or held values tell them apart."""

import math
from collections.abc import Mapping
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy

from emtheory._base import tuning
from emtheory._base.params import Params, components
from emtheory._base.types import Array, Rng
from emtheory._numerics.held import Held, impose
from emtheory.constraints import Constraint
from emtheory.families import Family
from emtheory.models.table import Table

_UNLIKELY = 1e-12  # in place of a held 0, which a rough grouping will break now and then


def best_order(
    family: Family,
    table: Table,
    constraints: Mapping[str, Constraint],
    z: Array,
    of_family: Params,
    rng: Rng,
) -> Array:
    """For each component, the group that gives the highest Q when it takes that place."""
    Q = _Q_by_place(family, table, constraints, z, of_family)
    K = len(Q)
    weights = constraints.get("weights")
    if isinstance(weights, Held):
        Q += _Q_of_weights(table.counts(z, K), weights.values((K,)))
    best = linear_sum_assignment(Q, maximize=True)[1]
    if not any(isinstance(constraints.get(name), Held) for name in ("initial", "transition")):
        return best
    # A move involves two groups, so this is no longer an assignment problem. Try the orders.
    if math.factorial(K) <= tuning.ORDERS:
        orders = np.array(list(permutations(range(K))))
    else:
        orders = np.array([best, *(rng.permutation(K) for _ in range(tuning.ORDERS))])
    firsts, moves = table.moves(z, K)
    total = Q[np.arange(K), orders].sum(axis=1)
    total += _Q_of_simplex(firsts[orders], constraints["initial"])
    total += _Q_of_simplex(moves[orders[:, :, None], orders[:, None]], constraints["transition"])
    return orders[total.argmax()]


def _Q_by_place(
    family: Family, table: Table, constraints: Mapping[str, Constraint], z: Array, theta: Params
) -> Array:
    """Entry (k, g) is the family's part of Q for component k, if it is started from group g."""
    K = len(theta[next(iter(theta))])
    places, Q = np.arange(K), np.zeros((K, K))
    for shift in range(K):
        groups = (places + shift) % K
        members = z == groups[:, None]
        if table.labels is not None:
            members = np.where(np.isnan(table.labels), members, table.labels == places[:, None])
        placed = impose(constraints, components(theta, groups))
        log_densities = np.nan_to_num(table.log_joints(family, placed, np.ones(K)), nan=-1e9)
        Q[places, groups] = (members * log_densities.clip(-1e9)) @ table.weights
    return Q


def _Q_of_weights(counts: Array, held: Array) -> Array:
    """The same for the weights, as Poisson counts. A free weight suits any group."""
    shares = np.where(np.isnan(held)[:, None], counts / counts.sum(), held[:, None])
    return xlogy(counts, shares.clip(_UNLIKELY)) - counts.sum() * shares


def _Q_of_simplex(counts: Array, constraint: Constraint) -> Array:
    """Σ counts · log p for each order along the first axis, with the free p at their best."""
    shape = counts.shape[1:]
    held = constraint.values(shape) if isinstance(constraint, Held) else np.full(shape, np.nan)
    free = np.where(np.isnan(held), counts, 0)
    left = 1 - np.nansum(held, axis=-1, keepdims=True)
    p = np.where(np.isnan(held), left * free / free.sum(axis=-1, keepdims=True).clip(1e-300), held)
    return xlogy(counts, p.clip(_UNLIKELY)).reshape(len(counts), -1).sum(axis=1)
