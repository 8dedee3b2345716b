"""Fully developed speckle, filling the frame or leaving a fibre."""

import numpy as np

from dynghost.errors import check_number
from dynghost.files.arrays import Array
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.grids import Shape

_PAINTED = 2**16
"""Pixels that are painted at a time, so that the work stays in the processor's cache."""


def speckle(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Drawn:
    """The intensity, of mean 1, of a field with random phase on a round pupil.

    The pupil's radius is 0.514 / grain cycles a pixel, so `grain` is the width at half height
    of the intensity's autocorrelation. It defaults to 10 px at 256×256, and in proportion.
    """
    return _speckle(shape, count, seed, grain)


def fibre(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Drawn:
    """Speckle times a disc: at 256×256, 1 out to radius 45, then a raised cosine to 0 at 115.

    The disc stretches with the frame.
    """
    y, x = ((np.arange(side) - (side - 1) / 2) * 256 / side for side in shape)
    taper = np.clip((np.hypot(y[:, None], x) - 45) / (115 - 45), 0, 1)
    return _speckle(shape, count, seed, grain, (1 + np.cos(np.pi * taper)) / 2)


def _speckle(
    shape: Shape, count: int, seed: int, grain: float | None, envelope: Array | None = None
) -> Drawn:
    grain = 10 * np.sqrt(shape[0] * shape[1]) / 256 if grain is None else grain
    check_number("grain", grain, 0, max(shape) / 2, above=True)
    pupil = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])) <= 0.514 / grain
    # Only the columns that cross the pupil need the first of the two transforms.
    modes, columns = int(pupil.sum()), np.flatnonzero(pupil.any(0))
    pupil = pupil[:, columns]

    def paint(turns: Array, patterns: Array) -> None:
        few = min(max(_PAINTED // (shape[0] * shape[1]), 1), len(turns))
        phases, light = np.zeros((few, *pupil.shape), complex), np.empty((few, *shape))
        rows, field = np.zeros((2, few, *shape), complex)
        for start in range(0, len(turns), few):
            count = len(some := patterns[start : start + few])
            phases[:count, pupil] = np.exp(2j * np.pi * turns[start : start + few])
            rows[..., columns] = np.fft.ifft(phases, axis=1, norm="forward")
            np.abs(np.fft.ifft(rows, norm="forward", out=field), out=light)
            np.divide(np.square(light, out=light)[:count], modes, out=some)
            if envelope is not None:
                some *= envelope

    return Drawn.from_seed(count, shape, seed, modes, paint)
