"""Random on/off patterns, as a micromirror device shows them."""

from dynghost.files.arrays import Array
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.grids import Shape


def random_binary(shape: Shape, count: int, seed: int = 0) -> Drawn:
    """Each pixel 0 or 1 with equal chance."""

    def paint(draws: Array, patterns: Array) -> None:
        patterns[:] = draws.reshape(patterns.shape) < 0.5

    return Drawn.from_seed(count, shape, seed, shape[0] * shape[1], paint)
