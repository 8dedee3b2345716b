"""Pixel grids, and the cosine basis that carries a picture from one to another."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.products import Product

Shape = tuple[int, int]


def cosines(size: int, modes: int, at: Tensor | None = None) -> Tensor:
    """The first orthonormal DCT-II vectors on `size` pixels, as rows: (modes, size), float64.

    `at` evaluates them at other positions, in pixels.
    """
    at = torch.arange(size, dtype=torch.float64) if at is None else at
    basis = torch.cos(torch.outer(torch.arange(modes), at + 0.5) * (math.pi / size))
    basis[0] /= math.sqrt(2)
    return basis * math.sqrt(2 / size)


def coarse_grid(shape: Shape, side: int) -> Shape:
    """A grid of the same proportions with about side² pixels, unless that saves little.

    >>> coarse_grid((256, 256), 64), coarse_grid((33, 33), 32), coarse_grid((100, 400), 64)
    ((64, 64), (33, 33), (32, 128))
    """
    factor = side / math.sqrt(shape[0] * shape[1])
    if side == 0 or factor > 0.8:
        return shape
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def enlarge(frames: Tensor, grid: Shape) -> Tensor:
    """(..., h, w) → (..., *grid), bicubically; as matrices, which are quick to train through."""
    if frames.shape[-2:] == grid:
        return frames
    down, across = (_bicubic(frames.shape[a - 2], grid[a], frames.device) for a in (0, 1))
    return across(down.weights @ frames)


@lru_cache(maxsize=64)
def _bicubic(old: int, new: int, device: torch.device) -> Product:
    with torch.inference_mode(False):
        identity = torch.eye(old, device=device)[None, None]
        # Only the antialiased kernel (a = -1/2) reproduces a ramp exactly.
        weights = functional.interpolate(identity, (new, old), mode="bicubic", antialias=True)
        return Product(weights[0, 0])
