"""The STOne transform of Goldstein, Xu, Kelly and Baraniuk (arXiv 1311.3405), as 0 and 1."""

import numpy as np
import torch

from dynghost.errors import InputError
from dynghost.patterns import orders
from dynghost.patterns.fast import Fast
from dynghost.patterns.grids import Shape
from dynghost.patterns.transforms import Scrambled


def stone(
    shape: Shape, count: int | None, sets: int = 1, order: orders.Ordering | None = None
) -> Fast:
    """Pattern k is 1 where S[rows[k], pixels[y, x]] > 0.

    S is the Kronecker power of the 4×4 matrix with −1 on its anti-diagonal and 1 elsewhere.
    Without an ordering the pixels are numbered in nested 2×2 blocks, and the rows are shuffled.

    >>> stone((2, 2), None).patterns.sum((1, 2)).tolist()
    [3.0, 3.0, 3.0, 3.0]
    """
    side = shape[0]
    if shape[1] != side or side.bit_count() != 1:
        raise InputError("STOne patterns are square, with a side that is a power of two")
    if order is None:
        rows, pixels = torch.from_numpy(np.random.RandomState(0).permutation(side**2)), None
    elif isinstance(order, orders.Ordering):
        rows, pixels = order.checked(shape)
    else:
        raise InputError(f"order must be a file with `rows` and `pixels`, not {order!r}")
    if pixels is None:
        bits = torch.arange(side.bit_length())
        spread = ((torch.arange(side)[:, None] >> bits & 1) << 2 * bits).sum(1)
        pixels = 2 * spread[:, None] + spread
    kernel = 1 - 2 * torch.eye(4, dtype=torch.float64).flip(0)
    return Fast.of(Scrambled(kernel, pixels), orders.first(rows, count, sets)).lifted()
