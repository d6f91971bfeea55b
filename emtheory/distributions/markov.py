"""A chain of discrete latent variables."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base.errors import TooManyStates
from emtheory._base.types import Array, Latent, Rng
from emtheory._data.sequences import join, split, starts, sum_each
from emtheory._fast.forward_backward import Chain
from emtheory._numerics.logs import log
from emtheory.distributions.base import Distribution, checked

MOST_PATHS = 4096


class MarkovChain(Distribution):
    """q(z) ∝ initial[z₁] · Πₜ transition[zₜ₋₁, zₜ] · Πₜ exp(log_evidence[t, zₜ]), a chain a unit.

    z is an integer array (n, T), or a list of (Tᵢ,) if the lengths differ; other results with a
    time axis come in the same way. Entropy and cross-entropy are exact for any length. `expect`
    sums over every path, and is refused past 4,096 of them.

    Parameters
    ----------
    initial : (K,)
    transition : (K, K)
    log_evidence : (n, T, K), or a list of (Tᵢ, K)

    Examples
    --------
    >>> evidence = np.log([[[0.9, 0.1], [0.4, 0.6]]])
    >>> q = em.distributions.MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], evidence)
    >>> print(q.mode())
    [[0 0]]
    """

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, log_evidence: Sequence[ArrayLike] | Array
    ) -> None:
        flat, lengths = join(log_evidence)
        flat = checked("MarkovChain", "log_evidence", flat, 2, "(n, T, K)")
        self.chain = Chain(*log_weights(initial, transition, flat.T.copy(), lengths), lengths)
        _refuse_impossible(self.chain)

    @property
    def probs(self) -> Any:
        """The smoothed probabilities q(zₜ = k), shape (n, T, K)."""
        return split(self.chain.marginals.T, self.chain.lengths)

    @property
    def filtered(self) -> Any:
        """The probability of each state given the evidence up to its own time, like `probs`."""
        chain = self.chain
        return split(chain.ring.probability(chain.filtered).T.copy(), chain.lengths)

    @property
    def transitions(self) -> Array:
        """The expected number of moves from each state to each, shape (n, K, K)."""
        return self.chain.transitions

    def mode(self) -> Latent:
        """Chapter 16, "The Viterbi algorithm": the most probable whole path for each unit."""
        chain = self.chain
        best = chain.log_evidence.T.copy()
        for at in self._times()[1:]:
            best[at] += (best[at - 1, :, None] + chain.log_transition).max(axis=1)
        return self._backwards(best, lambda scores: scores.argmax(axis=1))

    def sample(self, rng: Rng) -> Latent:
        rng = np.random.default_rng(rng)
        with np.errstate(divide="ignore"):
            filtered = self.chain.ring.log(self.chain.filtered).T
        return self._backwards(
            filtered, lambda scores: (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        )

    def _times(self) -> list[Array]:
        """For each t, where step t of every sequence that long lies in the joined chain."""
        chain = self.chain
        return [chain.starts[chain.lengths > t] + t for t in range(chain.lengths.max())]

    def _backwards(self, scores: Array, choose: Any) -> Latent:
        """Choose each sequence's last state by its scores, then each one before given the next."""
        N, K = scores.shape
        into = np.vstack([self.chain.log_transition.T, np.zeros(K)])  # state K stands for "the end"
        z = np.empty(N, dtype=int)
        following = np.full(N, K)
        for t, at in reversed(list(enumerate(self._times()))):
            z[at] = choose(scores[at] + into[following[at]])
            if t > 0:
                following[at - 1] = z[at]
        return split(z, self.chain.lengths)

    def log_prob(self, z: Latent) -> Array:
        chain = self.chain
        return path_weights(chain.log_transition, chain.log_evidence, z) - chain.log_normalizers

    def nodes(self) -> Iterator[tuple[Array, Latent]]:
        lengths = self.chain.lengths
        K = len(self.chain.log_transition)
        if lengths.max() * np.log2(K) > np.log2(MOST_PATHS):
            raise TooManyStates(
                f"`expect` would sum over {K}^{lengths.max()} paths, and the limit is "
                f"{MOST_PATHS:,}; use `probs` and `transitions`, and for standard errors "
                "method='oakes'"
            )
        for path in product(range(K), repeat=lengths.max()):
            z = split(np.concatenate([path[:T] for T in lengths]), lengths)
            # A short sequence's path recurs with every ending, and is counted once.
            repeated = [any(path[T:]) for T in lengths]
            yield np.where(repeated, 0, np.exp(self.log_prob(z))), z

    def cross_entropy(self, p: Distribution) -> Array:
        if not isinstance(p, MarkovChain):
            return super().cross_entropy(p)
        other = p.chain
        expected = expected_path_weights(other.log_transition, other.log_evidence, self.chain)
        return other.log_normalizers - expected


def log_weights(
    initial: ArrayLike, transition: ArrayLike, log_evidence: Array, lengths: Array
) -> tuple[Array, Array]:
    """log transition, and the evidence (K, N) with log initial added, in place, at each start."""
    log_evidence[:, starts(lengths)] += log(np.asarray(initial))[:, None]
    return log(np.asarray(transition)), log_evidence


def path_weights(log_transition: Array, log_evidence: Array, z: Latent) -> Array:
    """The unnormalised log probability of each sequence's path."""
    states, lengths = join(z)
    moves = log_transition[np.roll(states, 1), states]
    moves[starts(lengths)] = 0
    return sum_each(moves + log_evidence[states, np.arange(len(states))], lengths)


def expected_path_weights(log_transition: Array, log_evidence: Array, chain: Chain) -> Array:
    """The expectation of `path_weights`, from the chain's marginals of steps and of pairs."""
    if log_evidence.shape != chain.log_evidence.shape:
        raise ValueError("the chains differ in their lengths or their number of states")
    states = (chain.marginals * np.where(chain.marginals > 0, log_evidence, 0)).sum(axis=0)
    moves = chain.transitions * np.where(chain.transitions > 0, log_transition, 0)
    return sum_each(states, chain.lengths) + moves.sum(axis=(1, 2))


def _refuse_impossible(chain: Chain) -> None:
    impossible = chain.log_normalizers == -np.inf
    if impossible.any():
        i = impossible.argmax()
        t = np.argmax(chain.log_steps[chain.starts[i] :] == -np.inf)
        raise ValueError(
            f"sequence {i} is impossible: no state that can be reached at step {t} can produce "
            "what is seen there"
        )
