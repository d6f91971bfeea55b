"""Kaiser's varimax rotation."""

from itertools import combinations

import numpy as np

from emtheory._base.types import Array


def varimax(loadings: Array) -> Array:
    """Turn each pair of factors by its best angle, until none turns. Each row counts alike."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    W = loadings / np.where(lengths > 0, lengths, 1)
    for _ in range(2000):
        largest = 0.0
        for a, b in combinations(range(W.shape[1]), 2):
            w = W[:, a] + 1j * W[:, b]
            # Turning by φ changes the criterion through the real part of pull · exp(−4iφ) alone.
            pull = np.mean(w**4) - np.mean(w**2) ** 2
            angle = float(np.angle(pull)) / 4 if abs(pull) > 1e-14 else 0.0
            w *= np.exp(-1j * angle)
            W[:, a], W[:, b] = w.real, w.imag
            largest = max(largest, abs(angle))
        if largest < 1e-13:
            break
    return W * lengths
