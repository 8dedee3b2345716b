"""Fully developed speckle, filling the frame or leaving a fibre."""

import numpy as np
from scipy import fft

from dynghost.errors import check_number
from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape


def speckle(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Array:
    """The intensity, of mean 1, of a field with random phase on a round pupil.

    The pupil's radius is 0.514 / grain cycles a pixel, so `grain` is the width at half height
    of the intensity's autocorrelation. It defaults to 10 px at 256×256, and in proportion.
    """
    grain = 10 * np.sqrt(shape[0] * shape[1]) / 256 if grain is None else grain
    check_number("grain", grain, 0, max(shape) / 2, above=True)
    pupil = np.hypot(fft.fftfreq(shape[0])[:, None], fft.fftfreq(shape[1])) <= 0.514 / grain
    modes = int(pupil.sum())
    random = np.random.RandomState(seed)  # Frozen stream: a spec must always mean the same.
    field = np.zeros(shape, np.complex128)
    patterns = np.empty((count, *shape), np.float32)
    for pattern in patterns:
        field[pupil] = np.exp(2j * np.pi * random.random_sample(modes))
        pattern[:] = np.abs(fft.ifft2(field, norm="forward")) ** 2 / modes
    return patterns


def fibre(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Array:
    """Speckle times a disc: at 256×256, 1 out to radius 45, then a raised cosine to 0 at 115.

    The disc stretches with the frame.
    """
    y, x = ((np.arange(side) - (side - 1) / 2) * 256 / side for side in shape)
    taper = np.clip((np.hypot(y[:, None], x) - 45) / (115 - 45), 0, 1)
    patterns = speckle(shape, count, seed, grain)
    patterns *= (1 + np.cos(np.pi * taper)) / 2
    return patterns
