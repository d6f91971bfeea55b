"""Names for the kinds of value that pass between modules."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = Any  # an array, a frame or a list; its first axis runs over units
Latent: TypeAlias = Any  # one value of z a unit
Theta: TypeAlias = Mapping[str, Any]
Shape: TypeAlias = tuple[int, ...]
Rng: TypeAlias = np.random.Generator
Seed: TypeAlias = int | np.random.Generator | None
