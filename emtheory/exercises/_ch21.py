"""Chapter 21: state-space models."""

import numpy as np

from emtheory._base.types import Array, Rng
from emtheory.exercises._attempt import Attempt


def state_space_bug(lag_one: Attempt, rng: Rng) -> None:
    for L in 1, 2, 3:
        A = rng.normal(size=(L, L))
        Gamma, V = (_covariance(L, rng) for _ in range(2))
        # Two states in a row, of which later data tell only about the second.
        precision = np.linalg.inv(np.block([[V, V @ A.T], [A @ V, A @ V @ A.T + Gamma]]))
        precision[L:, L:] += _covariance(L, rng)
        both = np.linalg.inv(precision)
        lag_one.expect("the lag-one covariance", lag_one(A, Gamma, V, both[L:, L:]), both[L:, :L])


def state_space_joseph(update: Attempt, rng: Rng) -> None:
    for L, d, size in (1, 1, 1), (3, 2, 1), (2, 3, 1), (1, 1, 1e18):
        P = size * _covariance(L, rng)
        W = rng.normal(size=(d, L))
        Sigma = _covariance(d, rng)
        wanted = np.linalg.inv(np.linalg.inv(P) + W.T @ np.linalg.solve(Sigma, W))
        update.expect("the filter's covariance", update(P, W, Sigma), wanted)


def _covariance(d: int, rng: Rng) -> Array:
    root = rng.normal(size=(d, d))
    return root @ root.T + np.eye(d)
