"""From a log's labels of frequency and phase to the numbers of Fourier patterns."""

import math

import numpy as np
import torch

from dynghost.files.arrays import Array
from dynghost.patterns import Schedule


def phase_steps(phases: Array, steps: int) -> Array | None:
    """Each row's step, from degrees, radians or a count. None if they are no such steps.

    >>> phase_steps(np.array([0, 180, 90, -90]), 4)
    array([0, 2, 1, 3])
    """
    for values in (phases * steps / 360, phases * steps / (2 * math.pi), phases - phases.min()):
        if np.abs(values - values.round()).max() < 0.01:
            found = values.round() % steps
            if len(np.unique(found)) == steps:
                return found.astype(int)
    return None


def pattern_numbers(down: Array, across: Array, step: Array, schedule: Schedule) -> Array:
    """The pattern that each row names, or −1 where there is none.

    Args:
        down: The frequencies along y, in cycles a frame or in cycles a pixel.
        across: The same along x.
        step: The phase steps, from 0.
        schedule: Fourier patterns.
    """
    (height, width), steps = schedule.shape, schedule.steps
    if max(np.abs(down).max(), np.abs(across).max()) < 1:
        down, across = down * height, across * width
    whole = np.maximum(np.abs(down - down.round()), np.abs(across - across.round())) < 0.2
    u, v = (np.where(whole, f, 0).round().astype(int) for f in (down, across))
    groups = np.full(schedule.shape, -1)
    groups[_frequencies(schedule)] = np.arange(schedule.operator.count // steps)
    # The opposite frequency with the opposite phase is the same pattern.
    direct, mirrored = groups[u % height, v % width], groups[-u % height, -v % width]
    numbers = np.where(direct >= 0, direct * steps + step, mirrored * steps + -step % steps)
    return np.where(whole & (np.maximum(direct, mirrored) >= 0), numbers, -1)


def _frequencies(schedule: Schedule) -> tuple[Array, Array]:
    """Of each run of steps, read from the patterns: three pixels of two steps give the wave."""
    (height, width), steps = schedule.shape, schedule.steps
    ys, xs = [0, min(1, height - 1), 0], [0, 0, min(1, width - 1)]
    starts = torch.arange(0, schedule.operator.count, steps).split(2**20 // (height * width) + 1)
    first, second = (
        torch.cat([schedule.operator.take(some + k)[:, ys, xs] for some in starts]).double().numpy()
        for k in (0, 1)
    )
    first, second = (2 * values / first[:, :1] - 1 for values in (first, second))
    shift = 2 * math.pi / steps
    turns = np.arctan2((first * math.cos(shift) - second) / math.sin(shift), first) / (2 * math.pi)
    u, v = (turns[:, 1:] * schedule.shape).round().astype(int).T
    return u % height, v % width
