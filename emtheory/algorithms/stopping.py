"""When a rising sequence has stopped rising."""

from collections.abc import Sequence

import numpy as np

_EPS = float(np.finfo(float).eps)


def rounding(value: float, n: float) -> float:
    """The rounding error to expect in a sum over n units."""
    return 4 * _EPS * (abs(value) + n)


def fell(trace: Sequence[float], n: float) -> bool:
    """Whether the last step lost more than rounding can explain, in a sum over n units."""
    return len(trace) > 1 and trace[-1] < trace[-2] - 1e-10 * (abs(trace[-2]) + n)


def settled(trace: Sequence[float], tol: float, n: float) -> bool:
    """Whether the gain still to come is below `tol`, by each of several estimates."""
    k = len(trace) - 1
    if k < 4 or tol == 0:
        return False
    noise = rounding(trace[k], n)
    # Single steps see the slowest rate first. In a long run their ratio drowns in rounding
    # before the gain is gone, so the last two stretches of many steps are compared as well.
    windows = [(k, 1), (k - 1, 1), (k - 2, 1), (k, max(1, k // 10))]
    return all(
        gain_to_come(trace[j - 2 * m], trace[j - m], trace[j], noise) < tol for j, m in windows
    )


def gain_to_come(a: float, b: float, c: float, noise: float) -> float:
    """What is left after a, b, c if the gains go on shrinking by the same ratio (Aitken)."""
    earlier, later = b - a, c - b
    if later <= noise:
        return 0.0
    if later >= earlier:
        return np.inf
    rate = later / earlier
    return later * rate / (1 - rate)
