"""Chapter 12: going faster."""

import numpy as np

from emtheory._base.types import Array, Rng
from emtheory.exercises._attempt import Attempt


def faster_sign(extrapolate: Attempt, rng: Rng) -> None:
    for size in 1, 2, 4:  # a linear map, with its fixed point at 1
        B = rng.uniform(0.05, 0.9, size)
        error = rng.normal(size=size)
        u = -B * error
        v = B**2 * error
        (alpha,), *_ = np.linalg.lstsq(v[:, None], -u)
        wanted = 1 + (1 - alpha * B) ** 2 * error
        extrapolate.expect("the jump", extrapolate(1 + error, u, v), wanted)


def faster_newton(newton: Attempt, rng: Rng) -> None:
    # With t = Aθ and ℓ = Σ (log t − t), each step squares 1 − t.
    A = np.array([[2.0, 1], [-1, 1]])
    first = rng.uniform(0.2, 0.5, 2)

    def gradient(theta: Array) -> Array:
        return A.T @ (1 / (A @ theta) - 1)

    def observed(theta: Array) -> Array:
        return A.T / (A @ theta) ** 2 @ A

    for steps in 1, 2, 4:
        got = newton(np.linalg.solve(A, first), gradient, observed, steps)
        newton.expect("θ", got, np.linalg.solve(A, 1 - (1 - first) ** 2**steps))
