"""Fourier patterns: fringes between 0 and 1, each frequency in a few phase steps."""

import math

import torch

from dynghost.errors import InputError, check_number
from dynghost.patterns.factored import Factored
from dynghost.patterns.grids import Shape


def fourier(shape: Shape, count: int | None, steps: int = 4) -> Factored:
    """½ + ½ cos(2π (u y / H + v x / W) + 2π k / steps), for k = 0 … steps − 1 in turn.

    The frequencies are those of half the plane, lowest first. `count` counts every step.

    >>> fourier((1, 4), 8).patterns[4:, 0].round(decimals=3).tolist()
    [[1.0, 0.5, 0.0, 0.5], [0.5, 0.0, 0.5, 1.0], [0.0, 0.5, 1.0, 0.5], [0.5, 1.0, 0.5, 0.0]]
    """
    check_number("steps", steps, 3, 4, whole=True)
    height, width = shape
    u, v = torch.arange(height).repeat_interleave(width), torch.arange(width).repeat(height)
    half = u * width + v <= (-u % height) * width + (-v % width)
    u, v = u[half], v[half]
    frequency = (u.minimum(height - u) * width) ** 2 + (v.minimum(width - v) * height) ** 2
    count = steps * len(u) if count is None else count
    if count % steps or count > steps * len(u):
        raise InputError(
            f"count takes in every phase step, so it must be a multiple of {steps}, "
            f"and at most {steps * len(u)}"
        )
    first = frequency.argsort(stable=True)[: count // steps].repeat_interleave(steps)

    def waves(frequencies: torch.Tensor, size: int) -> torch.Tensor:
        turns = torch.outer(frequencies, torch.arange(size)).double() / size
        return torch.exp(2j * math.pi * turns)

    (us, rows), (vs, columns) = (f[first].unique(return_inverse=True) for f in (u, v))
    phases = waves(torch.tensor([1]), steps)[0].repeat(count // steps) / 2
    return Factored(waves(us, height), waves(vs, width), rows, columns, phases, 0.5)
