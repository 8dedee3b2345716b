"""Hadamard patterns: products of two Walsh functions, with values ±1."""

import numpy as np

from dynghost.errors import InputError, choose
from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape


def hadamard(shape: Shape, count: int, order: str = "zigzag") -> Array:
    """The first `count` of the H·W patterns.

    `natural` is the order of Sylvester's matrix, its rows reshaped row by row. `sequency` sorts
    those rows by their sign changes. `zigzag` takes coarse patterns first in both directions,
    so it is the one to cut short. A side that is no power of two uses the top left corner of
    Sylvester's matrix, which is not orthogonal but always invertible.

    >>> hadamard((2, 2), 4, "natural").reshape(4, 4)[1]
    array([ 1., -1.,  1., -1.], dtype=float32)
    """
    height, width = shape
    if count > height * width:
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
    }
    first = np.argsort(choose("Hadamard order", order, keys), axis=None, kind="stable")[:count]
    rows, columns = np.divmod(first, width)
    return np.multiply(down[rows, :, None], across[columns, None, :], dtype=np.float32)


def _sylvester(size: int) -> Array:
    index = np.arange(size, dtype=np.uint16)
    return 1 - 2 * (np.bitwise_count(index[:, None] & index) % 2).astype(np.int8)


def _changes(rows: Array) -> Array:
    return np.asarray(np.count_nonzero(np.diff(rows), axis=1))


def _rank(values: Array) -> Array:
    return np.argsort(np.argsort(values, kind="stable"))
