"""Filters for scenes (K, h, w) that are one small matrix along each axis."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.patterns.grids import cosines

_BLOCK = 16
"""Rows of a banded matrix that are multiplied at a time. Twice as many need no blocks."""
_FAINT = 0.01
"""Entries below this share of the largest are dropped."""


def smoother(
    strengths: Sequence[float], power: int, values: Tensor, out: Tensor
) -> Callable[[], Tensor]:
    """A function that fills `out` with Π (1 + strength · L) ^ −power times `values`, or a bit less.

    L is the Laplacian along each axis. `values` are used up. The time is linear in their number.
    """
    products, source, target = [], values, out
    for size, strength in zip(values.shape, strengths, strict=True):
        # Each product takes the first axis and leaves it last, so three restore the order.
        for rows, columns, block in _blocks(size, strength, power):
            taken, given = source.view(size, -1)[rows].T, target.view(-1, size)[:, columns]
            products.append((taken, block.to(values.device), given))
        source, target = target, source

    def smooth() -> Tensor:
        for taken, block, given in products:
            torch.mm(taken, block, out=given)
        return out

    return smooth


def local_mean(sizes: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The mean over 5 frames and 12×12 pixels, at every fourth pixel; and the way back to all."""
    block = min(4, *sizes.shape[1:])
    (time, _), (down, rows), (across, columns) = (
        [matrix.to(sizes.device) for matrix in _neighbourhood(size, *how)]
        for size, how in zip(sizes.shape, ((1, 5), (block, 3), (block, 3)), strict=True)
    )
    near = time @ (down @ (sizes @ across.T)).flatten(1)
    return near.view(-1, len(down), len(across)), lambda coarse: rows @ coarse @ columns.T


@lru_cache(maxsize=32)
def _blocks(size: int, strength: float, power: int) -> list[tuple[slice, slice, Tensor]]:
    """The parts of the matrix that aren't 0, with their rows and columns."""
    basis, values = cosines(size, size), 2 - 2 * torch.cos(torch.arange(size) * math.pi / size)
    matrix = (basis.T * (1 + strength * values) ** -power @ basis).float()
    faint = matrix * (matrix < _FAINT * matrix.max())
    # Taking the dropped entries off the diagonal too makes sure that no eigenvalue grows.
    matrix -= faint + faint.sum(1).diag()
    blocks, width = [], size if size <= 2 * _BLOCK else _BLOCK
    for start in range(0, size, width):
        columns = slice(start, start + width)
        used = matrix[:, columns].any(1).nonzero()
        rows = slice(int(used[0]), int(used[-1]) + 1)
        blocks.append((rows, columns, matrix[rows, columns].contiguous()))
    return blocks


@lru_cache(maxsize=16)
def _neighbourhood(size: int, block: int, blocks: int) -> tuple[Tensor, Tensor]:
    """From points to the mean of that many blocks around each block, and back to the points."""
    means = functional.avg_pool1d(torch.eye(size), block, ceil_mode=True)
    padded = functional.pad(means, (blocks // 2,) * 2, "replicate")
    back = functional.interpolate(torch.eye(means.shape[1])[None], size, mode="linear")[0]
    return functional.avg_pool1d(padded, blocks, 1).T.contiguous(), back.T.contiguous()
