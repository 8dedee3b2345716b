"""Procedural scenes that need no data: discs, boxes, rings and crosses on a dark ground."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape
from dynghost.scenes.base import Clock, Scenes, centres

_REACH = 0.22
"""How far from the centre shapes go before they bounce, so that they stay in a fibre's light."""


class Shapes(Scenes):
    """One to three shapes, each with its own brightness, path and spin."""

    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        shape = self.staging.shape
        # Lengths are in units of the frame's shorter side, so that discs are round.
        extent = np.array(shape) / min(shape)
        rows, columns = ((c - 0.5) * e for c, e in zip(centres(grid), extent, strict=True))
        edge = float(max(extent / grid))
        times = torch.from_numpy(clock.follow(np.arange)).float()
        scene = torch.zeros(len(times), *grid)
        for _ in range(rng.integers(1, 4)):
            path = rng.uniform(-_REACH, _REACH, 2) + self.staging.path(rng, clock)
            centre = torch.from_numpy(_bounce(path) * extent).float()[:, :, None, None]
            spin = rng.normal(0, 0.05) * (self.staging.speed != 0)
            angle = (rng.uniform(0, math.pi) + spin * times)[:, None, None]
            y, x = rows[:, None] - centre[:, 0], columns - centre[:, 1]
            u, v = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
            cover = (0.5 - _distance(rng, u, v) / edge).clamp(0, 1)
            scene += cover * (rng.uniform(0.5, 1) - scene)
        return scene


def _bounce(path: Array) -> Array:
    return np.asarray(np.abs((path - _REACH) % (4 * _REACH) - 2 * _REACH) - _REACH)


def _distance(rng: Generator, u: Tensor, v: Tensor) -> Tensor:
    """The signed distance to the outline of a random shape."""
    size, aspect, kind = rng.uniform(0.09, 0.18), rng.uniform(0.4, 1), rng.integers(4)
    if kind == 0:
        return torch.hypot(u, v) - size
    if kind == 1:
        return torch.maximum(u.abs() - size, v.abs() - size * aspect)
    if kind == 2:
        return (torch.hypot(u, v) - size).abs() - 0.3 * size
    far, near = torch.maximum(u.abs(), v.abs()), torch.minimum(u.abs(), v.abs())
    return torch.maximum(far - 1.2 * size, near - 0.35 * size)
