"""What Anderson acceleration remembers of the EM map F, and the leap that this suggests."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from emtheory._base.types import Array


class Memory:
    """The last `size` secants. Each is (2, P): a change in θ, and the change that it made in F(θ).

    It may start with the `secants` of another run on a similar map. `probes` are secants that are
    never forgotten, and serve for whatever part of a step the recent ones cannot cancel.
    """

    def __init__(self, size: int, secants: Sequence[Array] = (), probes: Sequence[Array] = ()):
        self.secants = deque(secants, maxlen=size)
        self.probes = np.array(probes)
        self._latest: Array | None = None

    def add(self, now: Array, image: Array) -> None:
        """Remember a point and its image under F."""
        pair = np.array([now, image])
        if self._latest is not None:
            self.secants.append(pair - self._latest)
        self._latest = pair

    def forget_older(self) -> None:
        while len(self.secants) > 2:
            self.secants.popleft()

    def leap(self, now: Array, image: Array) -> tuple[Array, float]:
        """Chapter 12, "With enough memory, Anderson's jump is exact for a linear map".

        The move from F(θ) to Σ cᵢ F(θᵢ), and how many EM steps long it is. In terms of secants, the
        cᵢ add up to 1 of themselves.
        """
        secants = np.array(self.secants)
        # Each entry is measured against its own recent steps, so that its units do not matter.
        units = abs(secants[:, 1] - secants[:, 0]).max(axis=0)
        units = units + abs(image - now) + 1e-11 * abs(image) + 1e-300
        step = (image - now) / units
        leap, rest = _cancel(step, secants, units)
        if len(self.probes):
            leap += _cancel(rest, self.probes, units)[0]
        # A leap against EM's step heads for a saddle, which is a fixed point too. Reverse it.
        leap *= np.sign(leap / units @ step)
        return leap, float(np.linalg.norm(leap / units) / (np.linalg.norm(step) + 1e-300))


def _cancel(step: Array, secants: Array, units: Array) -> tuple[Array, Array]:
    """Least squares: the change in F(θ) that most nearly cancels a step, and what is left of it."""
    changes = (secants[:, 1] - secants[:, 0]) / units
    sizes = np.linalg.norm(changes, axis=1) + 1e-300
    changes /= sizes[:, None]
    gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
    mix = np.linalg.solve(gram, changes @ step)
    return -(mix / sizes @ secants[:, 1]), step - mix @ changes
