"""Random on/off patterns, as a micromirror device shows them."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape


def random_binary(shape: Shape, count: int, seed: int = 0) -> Array:
    """Each pixel 0 or 1 with equal chance."""
    random = np.random.RandomState(seed)  # Frozen stream: a spec must always mean the same.
    patterns = np.empty((count, *shape), np.float32)
    for pattern in patterns:
        pattern[:] = random.random_sample(shape) < 0.5
    return patterns
