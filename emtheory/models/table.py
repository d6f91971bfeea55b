"""The data of a mixture or a chain as one table of rows, which is how a start sees them."""

from dataclasses import dataclass

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array
from emtheory._numerics.logs import log
from emtheory.families import Family, blanks


@dataclass(frozen=True)
class Table:
    rows: Array  # (n, d), as the family takes them
    weights: Array  # (n,)
    labels: Array | None = None  # (n,), with NaN where the component is unknown
    first: Array | None = None  # (n,): for a chain, whether the row starts a sequence

    def log_joints(self, family: Family, theta: Params, shares: Array) -> Array:
        """Shape (K, n), as if the rows were independent and had no labels."""
        with np.errstate(all="ignore"):
            return blanks.log_densities(family, theta, self.rows) + log(shares)[:, None]

    def counts(self, z: Array, K: int) -> Array:
        """The weight of each group. Rows that are in none are shared out evenly."""
        counts = np.bincount(z + 1, self.weights, K + 1)
        return counts[1:] + counts[0] / K

    def moves(self, z: Array, K: int) -> tuple[Array, Array]:
        """For a chain, the weight of sequences that start in each group, and of each move."""
        assert self.first is not None
        members = z[:, None] == np.arange(K)
        arrivals = members * (self.weights * ~self.first)[:, None]
        return (self.weights * self.first) @ members, members[:-1].T @ arrivals[1:]
