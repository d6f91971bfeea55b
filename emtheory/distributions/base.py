"""What every distribution can do."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.errors import MissingMethod
from emtheory._base.types import Array, Latent, Rng
from emtheory.statistics import scale


class Distribution:
    """n independent distributions, one for each unit's latent variable.

    To add one, subclass this and write `log_prob`, `sample` and `nodes`. The rest follows.

    Examples
    --------
    >>> class Sign(em.distributions.Distribution):  # for one unit, −1 or 1
    ...     def nodes(self):
    ...         return [(np.array([0.5]), np.array([z])) for z in (-1, 1)]
    >>> print(Sign().expect(np.square))
    [1.]
    """

    def log_prob(self, z: Latent) -> Array:
        """log q(z), shape (n,)."""
        raise MissingMethod(f"{type(self).__name__} does not define `log_prob`")

    def sample(self, rng: Rng) -> Latent:
        """One draw of z for every unit."""
        raise MissingMethod(f"{type(self).__name__} does not define `sample`")

    def nodes(self) -> Iterable[tuple[Array, Latent]]:
        """Pairs (w, z), with w of shape (n,), such that E f(z) = Σ w · f(z) for every unit."""
        raise MissingMethod(f"{type(self).__name__} does not define `nodes`, which `expect` needs")

    def expect(self, f: Callable[[Latent], Any]) -> Any:
        """E f(z) for each unit. ``f`` returns an array with first axis n, or a dict of them."""
        terms = (scale(f(z), w) for w, z in self.nodes() if np.any(w))
        return sum(terms, start=next(terms))

    def cross_entropy(self, p: "Distribution") -> Array:
        """−E_q log p(z), shape (n,)."""
        return -self.expect(p.log_prob)

    def entropy(self) -> Array:
        """−E_q log q(z), shape (n,)."""
        return self.cross_entropy(self)


def checked(owner: str, name: str, value: ArrayLike, ndim: int, shape: str) -> Array:
    """A distribution's argument as floats, with the right number of axes and no NaN."""
    array = np.asarray(value, dtype=float)
    if array.ndim != ndim:
        raise ValueError(f"{owner} takes {name} of shape {shape}, not {array.shape}")
    if np.isnan(array).any():
        raise ValueError(f"{owner}: {name} is NaN in row {np.argwhere(np.isnan(array))[0, 0]}")
    return array


def positive(owner: str, name: str, value: Array) -> Array:
    if not (value > 0).all():
        raise ValueError(f"{owner}: {name} must be positive, but its least value is {value.min()}")
    return value


def columns(owner: str, **arguments: ArrayLike) -> list[Array]:
    """Arguments that are each a scalar or one value a unit, all as shape (n,)."""
    arrays = np.broadcast_arrays(*map(np.atleast_1d, arguments.values()))
    return [checked(owner, name, array, 1, "(n,)") for name, array in zip(arguments, arrays)]
