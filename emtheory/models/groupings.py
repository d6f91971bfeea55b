"""Starts for a mixture or a chain, as groupings of its rows.

A grouping z gives each row a component, or −1 for none. The family turns it into θ, so any family
can be started, and each group starts at its own spread.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np

from emtheory._base import tuning
from emtheory._base.params import Params, components, stored
from emtheory._base.types import Array, Data, Rng
from emtheory._numerics import clusters
from emtheory._numerics.held import Held, impose, require_possible
from emtheory._numerics.logs import log, normalise
from emtheory.constraints import Constraint
from emtheory.derivation.shortcuts import defines
from emtheory.families import blanks
from emtheory.models.numbering import best_order
from emtheory.supports import Response, Support


class Groupings:
    """`constraints` are the model's, with any entries that `fix` holds."""

    def __init__(
        self, model: Any, x: Data, weights: Array, constraints: Mapping[str, Constraint], rng: Rng
    ) -> None:
        self.model = model
        self.x = x
        self.table = table = model.table(x, weights)
        self.constraints = constraints
        self.rng = rng
        self.K = model.K
        self.is_numbered = table.labels is not None or any(
            _holds_more(c, model.constraints[name]) for name, c in constraints.items()
        )
        # A blank row belongs to no group.
        self.w = table.weights * model.family.support.seen(table.rows) + 1e-300
        self.has_covariates = isinstance(model.family.support, Response)

    @cached_property
    def u(self) -> Array:
        """The numbers by which rows are grouped."""
        family = self.model.family
        u = family.support.features(self.table.rows)
        if type(family.support) is Support and not defines(family, "start"):
            # The family says nothing of its rows, and one for positive values is often skewed.
            u = clusters.unskewed(u)
        complete = ~np.isnan(u).any(axis=1)
        if complete.all():
            return u
        donors = self.rng.permutation(np.flatnonzero(complete))[: tuning.DONORS]
        return clusters.with_gaps_filled(u, donors)

    def drawn(self, count: int) -> list[Params]:
        """Varied starts. The first is from k-means, since in many columns EM hardly moves rows."""
        K, w, rng = self.K, self.w, self.rng
        plain = clusters.standardised(self.u, w)
        zs = [clusters.k_means(plain, w, K, tuning.TRIES, rng)]
        everything = np.arange(len(w))
        if self.has_covariates:
            zs += [self._handfuls(everything, K) for _ in range(count // 2)]
        rest = count - len(zs)
        for u, share in (plain, rest // 2), (clusters.whitened(self.u, w), rest - rest // 2):
            if share:
                zs += list(clusters.round_centres(u, w, K, np.arange(share) % 2 == 0, rng))
        thetas = self.thetas(zs)
        if self.is_numbered:
            require_possible(self.constraints, thetas[0])
        return thetas

    def any_start(self) -> Params:
        """One start, of any kind."""
        thetas = self.drawn(5)
        return thetas[self.rng.integers(len(thetas))]

    def of_any_grouping(self) -> Params:
        """The family's parameters at next to no cost, to show how many there are."""
        return self._of_family([np.arange(len(self.w)) % self.K], self.K)

    def _handfuls(self, rows: Array, K: int) -> Array:
        """K groups of a few random rows each, which can find lines that cross."""
        z, w = np.full(len(rows), -1), self.w[rows]
        size = min(K * (self.u.shape[1] + 2), len(rows))
        z[self.rng.choice(len(rows), size, replace=False, p=w / w.sum())] = np.arange(size) % K
        return z

    def neighbours(self, theta: Params, effort: float) -> list[Params]:
        """Starts in which one component has given its rows away, and has taken part of another's.

        This is the merge and split of Ueda, Nakano, Ghahramani and Hinton (2000).
        """
        K = self.K
        r = self.model.responsibilities(theta, self.x)
        # Drawn, since giving each row to its likeliest would cut off the components' tails.
        luck = self.rng.gumbel(size=(K, len(r)))
        z = (log(r.T) + luck).argmax(axis=0)
        log_joints = self.table.log_joints(self.model.family, theta, self.w @ r / self.w.sum())
        log_density = _log_sum(log_joints)
        second_choices = np.where(
            z == np.arange(K)[:, None], -np.inf, log_joints.clip(-1e300) + luck
        )
        merged = [np.where(z == k, second_choices.argmax(axis=0), z) for k in range(K)]

        splits: list[Callable[[Array, Array], Array]] = [self._halves, self._tails, self._crowd]
        if self.has_covariates:
            splits.append(self._two_handfuls)
        if self.table.first is not None:
            splits.append(self._early_and_late)
        pairs = self._promising(z, r, log_density, max(1, round(tuning.PAIRS * effort)))
        zs = [z] if self.is_numbered else []
        for (spare, target), split in product(pairs, splits):
            new = merged[spare].copy()
            rows = np.flatnonzero(new == target)
            if len(rows) > 1:
                new[rows] = np.array([target, spare, -1])[split(rows, log_density[rows])]
                zs.append(new)
        return self.thetas(zs)

    def renumbered(self, theta: Params) -> Params | None:
        """A start from θ's own groups, if labels or held values call for other numbers."""
        if not self.is_numbered:
            return None
        z = self.model.responsibilities(theta, self.x).argmax(axis=1)
        of_family = self._of_family([z], self.K)
        order = best_order(self.model.family, self.table, self.constraints, z, of_family, self.rng)
        return None if (order == np.arange(self.K)).all() else self._theta(z, of_family)

    def _promising(
        self, z: Array, r: Array, log_density: Array, count: int
    ) -> list[tuple[int, int]]:
        """Pairs of a component to spare and one to split, the likeliest to pay first."""
        K, w = self.K, self.w
        pairs = list(permutations(range(K), 2))
        if len(pairs) <= count:
            return pairs
        # A component can be spared if it is much like another, or if ℓ hardly needs it.
        products = r.T * w @ r
        sizes = np.sqrt(products.diagonal()) + 1e-100
        overlaps = (products / np.outer(sizes, sizes) - np.eye(K)).max(axis=1)
        losses = -w @ np.log((1 - r).clip(1e-100)) - w @ r
        spare_rank = np.minimum(_ranks(-overlaps), _ranks(losses))
        # What a split would gain is tried on every component at once.
        target_rank = np.full(K, K)
        for split in self._halves, self._crowd:
            parts = z.copy()
            for k in np.flatnonzero(np.bincount(z, minlength=K) > 1):
                rows = np.flatnonzero(z == k)
                parts[rows] += K * split(rows, log_density[rows])
            gains = np.bincount(z, w * (self._explained(parts, 2 * K) - log_density), K)
            target_rank = np.minimum(target_rank, _ranks(-gains))
        pairs.sort(key=lambda pair: (1 + spare_rank[pair[0]]) * (1 + target_rank[pair[1]]))
        return pairs[:count]

    def _explained(self, z: Array, K: int) -> Array:
        """The log density of each row, under the mixture that a grouping starts."""
        shares = np.bincount(z, self.w, K) / self.w.sum()
        log_joints = self.table.log_joints(self.model.family, self._of_family([z], K), shares)
        return _log_sum(log_joints)

    # The ways to split some rows, in their own units: 0 stays, 1 leaves, and −1 is in neither.

    def _halves(self, rows: Array, log_density: Array) -> Array:
        w = self.w[rows]
        return clusters.k_means(clusters.whitened(self.u[rows], w), w, 2, tuning.TRIES, self.rng)

    def _tails(self, rows: Array, log_density: Array) -> Array:
        u = clusters.whitened(self.u[rows], self.w[rows])
        radii = ((u - np.median(u, axis=0)) ** 2).sum(axis=1)
        return (radii > np.quantile(radii, self.rng.uniform(0.25, 0.75))).astype(int)

    def _crowd(self, rows: Array, log_density: Array) -> Array:
        w, z = self.w[rows], np.zeros(len(rows), dtype=int)
        size = min(max(tuning.CROWD, 2 * (self.u.shape[1] + 1)), len(rows) // 2)
        worst = np.argsort(log_density - np.log(w))[: tuning.CANDIDATES]
        z[clusters.crowd(clusters.whitened(self.u[rows], w), w, log_density, size, worst)] = 1
        return z

    def _two_handfuls(self, rows: Array, log_density: Array) -> Array:
        return self._handfuls(rows, 2)

    def _early_and_late(self, rows: Array, log_density: Array) -> Array:
        """Two states of a chain may differ less in what they emit than in when they occur."""
        return (np.arange(len(rows)) >= self.rng.uniform(0.2, 0.8) * len(rows)).astype(int)

    # From groupings to θ.

    def thetas(self, zs: list[Array]) -> list[Params]:
        K, family = self.K, self.model.family
        # An empty group would start as a copy of the others, on a saddle.
        zs = [z for z in zs if np.bincount(z + 1, minlength=K + 1)[1:].all()] or zs[:1]
        if getattr(family, "separable", False) and zs:
            together = self._of_family(zs, K)
            of_family = [components(together, slice(i * K, (i + 1) * K)) for i in range(len(zs))]
        else:
            of_family = [self._of_family([z], K) for z in zs]
        return [self._theta(z, own) for z, own in zip(zs, of_family)]

    def _of_family(self, zs: list[Array], K: int) -> Params:
        """The family's parameters. To it, several groupings are one with more components."""
        family = self.model.family
        r = np.hstack([z[:, None] == np.arange(K) for z in zs]).astype(float)
        with np.errstate(all="ignore"):
            theta = stored(Params(blanks.start(family, self.table.rows, r, self.rng)))
        return Params({name: theta[name] for name in family.constraints})

    def _theta(self, z: Array, of_family: Params) -> Params:
        if self.is_numbered:
            order = best_order(
                self.model.family, self.table, self.constraints, z, of_family, self.rng
            )
            of_family = components(of_family, order)
            z = np.append(np.argsort(order), -1)[z]
        of_z = self.model.start_of_z(self.table, z, self.rng)
        return impose(self.constraints, Params({**of_z, **stored(of_family)}))


def surprises(model: Any, theta: Params, x: Data, shares: Array) -> tuple[Array, Array]:
    """For each unit, minus its worst row's log density, and how rare its rarest row's group is."""
    table = model.table(x, np.ones(len(x)))
    joints = table.log_joints(model.family, theta, shares)
    top = joints.max(axis=0)
    r = np.exp(joints - top)
    surprise = -top
    rarity = np.nan_to_num(1 / shares.clip(1e-9) @ r / r.sum(axis=0)) / len(shares)
    if table.first is None:
        return surprise, rarity
    starts = np.flatnonzero(table.first)
    return np.maximum.reduceat(surprise, starts), np.maximum.reduceat(rarity, starts)


def _holds_more(constraint: Constraint, own: Constraint) -> bool:
    """A family may hold entries itself, such as a t's df, but alike for every component."""
    if not isinstance(constraint, Held):
        return False
    return not isinstance(own, Held) or not np.array_equal(constraint.given, own.given, True)


def _log_sum(log_joints: Array) -> Array:
    """Each row's log density. A row that a rough start makes impossible is only very unlikely."""
    return normalise(np.nan_to_num(log_joints, nan=-1e9, neginf=-1e9))


def _ranks(values: Array) -> Array:
    return np.argsort(np.argsort(values))
