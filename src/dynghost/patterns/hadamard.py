"""Hadamard patterns: products of two Walsh functions, with values ±1."""

import numpy as np
import torch

from dynghost.errors import InputError, choose
from dynghost.files.arrays import Array
from dynghost.patterns.factored import Factored
from dynghost.patterns.grids import Shape


def hadamard(shape: Shape, count: int | None, order: str = "zigzag") -> Factored:
    """The first `count` of the H·W patterns. docs/reference.md has the orders.

    A side that is no power of two uses the top left corner of Sylvester's matrix, which is not
    orthogonal but always invertible.

    >>> hadamard((2, 2), 4, "natural").patterns[1].tolist()
    [[1.0, -1.0], [1.0, -1.0]]
    """
    height, width = shape
    if (count or 0) > height * width:
        raise InputError(
            f"there are only {height * width} Hadamard patterns of {height}x{width} pixels; "
            "lower count or raise size"
        )
    down, across = _sylvester(height), _sylvester(width)
    changes_down, changes_across = _changes(down)[:, None], _changes(across)
    # In a flattened pattern the sign may also change from one row's end to the next one's start.
    at_ends = np.where(across[:, -1] > 0, changes_down, height - 1 - changes_down)
    u, v = _rank(changes_down[:, 0])[:, None], _rank(changes_across)
    keys = {
        "natural": np.zeros(shape),
        "sequency": height * changes_across + at_ends,
        "zigzag": (u + v) * (height + width) + np.where((u + v) % 2, u, v),
        "cake": (changes_down + 1) * (changes_across + 1),
        "table": u * width + v,
    }
    first = np.argsort(choose("Hadamard order", order, keys), axis=None, kind="stable")[:count]
    rows, columns = map(torch.from_numpy, np.divmod(first, width))
    factors = [torch.from_numpy(matrix).double() for matrix in (down, across)]
    phases = torch.ones(len(first), dtype=torch.float64)
    orthogonal = height.bit_count() == width.bit_count() == 1
    return Factored(factors[0], factors[1], rows, columns, phases, 0.0, orthogonal)


def _sylvester(size: int) -> Array:
    index = np.arange(size, dtype=np.uint16)
    return 1 - 2 * (np.bitwise_count(index[:, None] & index) % 2).astype(np.int8)


def _changes(rows: Array) -> Array:
    return np.asarray(np.count_nonzero(np.diff(rows), axis=1))


def _rank(values: Array) -> Array:
    return np.argsort(np.argsort(values, kind="stable"))
