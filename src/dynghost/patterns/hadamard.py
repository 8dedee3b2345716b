"""Hadamard patterns: products of two Walsh functions, with values ±1."""

import numpy as np
import torch

from dynghost.errors import InputError, choose
from dynghost.files.arrays import Array
from dynghost.patterns import orders
from dynghost.patterns.fast import Fast
from dynghost.patterns.grids import Shape
from dynghost.patterns.transforms import Scrambled, Separable, Walsh


def hadamard(
    shape: Shape,
    count: int | None,
    sets: int = 1,
    order: str | orders.Ordering = "zigzag",
    speed: float | None = None,
) -> Fast:
    """`sets` times `count` of the H·W patterns. docs/reference.md has the orders.

    A side that is no power of two uses the top left corner of Sylvester's matrix, which is not
    orthogonal but always invertible.

    >>> hadamard((2, 2), 4, order="natural").patterns[1].tolist()
    [[1.0, -1.0], [1.0, -1.0]]
    """
    height, width = shape
    orthogonal = height.bit_count() == width.bit_count() == 1
    down, across = _sylvester(height), _sylvester(width)
    kind = Walsh if orthogonal else Separable
    transform = kind(torch.from_numpy(down).double(), torch.from_numpy(across).double())
    if isinstance(order, orders.Ordering):
        if not orthogonal:
            raise InputError("an ordering of one's own needs sides that are powers of two")
        rows, pixels = order.checked(shape)
        rows = orders.first(rows, count, sets, speed)
        kernel = torch.from_numpy(_sylvester(2)).double()
        return Fast.of(transform if pixels is None else Scrambled(kernel, pixels), rows)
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
        "video": None,
    }
    if (key := choose("Hadamard order", order, keys)) is None:
        places = orders.video(orders.frequencies(u, v), count, sets, speed)
    else:
        ranked = torch.from_numpy(np.argsort(key, axis=None, kind="stable"))
        places = orders.first(ranked, count, sets, speed)
    return Fast.of(transform, places, orthogonal)


def _sylvester(size: int) -> Array:
    index = np.arange(size, dtype=np.uint16)
    return 1 - 2 * (np.bitwise_count(index[:, None] & index) % 2).astype(np.int8)


def _changes(rows: Array) -> Array:
    return np.asarray(np.count_nonzero(np.diff(rows), axis=1))


def _rank(values: Array) -> Array:
    return np.argsort(np.argsort(values, kind="stable"))
