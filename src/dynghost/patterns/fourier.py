"""Fourier patterns: fringes between 0 and 1, each frequency in a few phase steps."""

import math

import torch

from dynghost.errors import InputError, check_number
from dynghost.patterns.fast import Fast
from dynghost.patterns.grids import Shape
from dynghost.patterns.transforms import Separable


def fourier(shape: Shape, count: int | None, sets: int = 1, steps: int = 4) -> Fast:
    """½ + ½ cos(2π (u y / H + v x / W) + 2π k / steps), for k = 0 … steps − 1 in turn.

    The frequencies are those of half the plane, lowest first. `count` counts every step of
    one set.

    >>> fourier((1, 4), 8).patterns[4:, 0].round(decimals=3).tolist()
    [[1.0, 0.5, 0.0, 0.5], [0.5, 0.0, 0.5, 1.0], [0.0, 0.5, 1.0, 0.5], [0.5, 1.0, 0.5, 0.0]]
    """
    check_number("steps", steps, 3, 4, whole=True)
    height, width = shape
    u, v = torch.arange(height).repeat_interleave(width), torch.arange(width).repeat(height)
    half = u * width + v <= (-u % height) * width + (-v % width)
    u, v = u[half], v[half]
    frequency = (u.minimum(height - u) * width) ** 2 + (v.minimum(width - v) * height) ** 2
    if count is None:
        count = steps * (len(u) if sets == 1 else max(1, height * width // sets // 2))
    if count % steps or sets * count > steps * len(u):
        raise InputError(
            f"count takes in every phase step, so it must be a multiple of {steps}, "
            f"and at most {len(u) // sets * steps}"
        )
    count *= sets
    first = frequency.argsort(stable=True)[: count // steps].repeat_interleave(steps)

    def waves(frequencies: torch.Tensor, size: int) -> torch.Tensor:
        turns = torch.outer(frequencies, torch.arange(size)).double() / size
        return torch.exp(2j * math.pi * turns)

    (us, rows), (vs, columns) = (f[first].unique(return_inverse=True) for f in (u, v))
    phases = waves(torch.tensor([1]), steps)[0].repeat(count // steps)
    transform = Separable(waves(us, height), waves(vs, width))
    return Fast(transform, rows * len(vs) + columns, phases).lifted()
