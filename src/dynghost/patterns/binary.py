"""Random on/off patterns, as a micromirror device shows them."""

from dynghost.patterns.drawn import Drawn
from dynghost.patterns.grids import Shape


def random_binary(shape: Shape, count: int, seed: int = 0) -> Drawn:
    """Each pixel 0 or 1 with equal chance."""
    pixels = shape[0] * shape[1]
    return Drawn.from_seed(count, shape, seed, pixels, lambda draws: draws.reshape(shape) < 0.5)
