"""Chapter 16: hidden Markov models."""

import numpy as np
from scipy import special

from emtheory._base.types import Array, Rng
from emtheory.exercises._attempt import Attempt


def hmm_bug(moves: Attempt, rng: Rng) -> None:
    for T, K in (2, 2), (4, 2), (4, 3):
        pi = rng.dirichlet(np.ones(K))
        A = rng.dirichlet(np.ones(K), K)
        e = rng.random((T, K))
        z, log_joint = _paths(pi, A, np.log(e))
        wanted = np.zeros((K, K))
        np.add.at(wanted, (z[:, :-1], z[:, 1:]), special.softmax(log_joint)[:, None])
        moves.expect("the expected moves", moves(pi, A, e), wanted)


def hmm_logs(forward: Attempt, rng: Rng) -> None:
    plain = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3), rng.normal(-3, 1, (4, 3))
    one_way = np.array([1.0, 0]), np.array([[0.9, 0.1], [0, 1]])
    for case in plain, (*one_way, -np.array([[900.0, 900], [800, 1], [1, 2000]])):
        forward.expect("the log-likelihood", forward(*case), special.logsumexp(_paths(*case)[1]))


def _paths(pi: Array, A: Array, log_e: Array) -> tuple[Array, Array]:
    """Every path, and its log joint."""
    T, K = log_e.shape
    z = np.array(list(np.ndindex((K,) * T)))
    prior = pi[z[:, 0]] * A[z[:, :-1], z[:, 1:]].prod(axis=1)
    return z, np.log(prior) + log_e[np.arange(T), z].sum(axis=1)
