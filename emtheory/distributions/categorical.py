"""A latent variable with K values."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.types import Array, Rng
from emtheory._numerics.logs import normalise
from emtheory.distributions.base import Distribution, checked


class Categorical(Distribution):
    """z in {0, …, K − 1}, an integer array of shape (n,). Expectations are exact.

    Parameters
    ----------
    logits : (n, K)
        Log weights, which need not be normalised: the log joint will do. −inf is allowed.

    Attributes
    ----------
    probs : (n, K)
        For a mixture's posterior, the responsibilities.

    Examples
    --------
    >>> print(em.distributions.Categorical(np.log([[1, 3]])).probs)
    [[0.25 0.75]]
    """

    def __init__(self, logits: ArrayLike) -> None:
        logits = checked("Categorical", "logits", logits, 2, "(n, K)")
        top = logits.max(axis=1, keepdims=True)
        if np.isinf(top).any():
            row = np.isinf(top).argmax()
            problem = f"row {row} has no distribution: its largest log weight is {top[row, 0]}"
            if top[row, 0] < 0:
                problem += ", as for a row that is impossible under θ"
            raise ValueError(problem)
        self.probs: Array = logits - top
        log_sums = normalise(self.probs.T, exact=True)
        self._log_probs = logits - top - log_sums[:, None]  # `top` first, since it may be huge

    def mode(self) -> Array:
        """The most probable value for each unit, shape (n,): for a mixture, the labels."""
        return self.probs.argmax(axis=1)

    def log_prob(self, z: Array) -> Array:
        return self._log_probs[np.arange(len(self.probs)), z]

    def sample(self, rng: Rng) -> Array:
        edges = self.probs.cumsum(axis=1)
        u = np.random.default_rng(rng).random((len(edges), 1))
        return (u * edges[:, -1:] >= edges[:, :-1]).sum(axis=1)

    def nodes(self) -> Iterator[tuple[Array, Array]]:
        for k, weight in enumerate(self.probs.T):
            yield weight, np.full(len(weight), k)

    def cross_entropy(self, p: Distribution) -> Array:
        if isinstance(p, Categorical) and p.probs.shape != self.probs.shape:
            raise ValueError(
                f"the distributions differ in shape: {self.probs.shape}, {p.probs.shape}"
            )
        return super().cross_entropy(p)
