"""Fully developed speckle, filling the frame or leaving a fibre."""

import numpy as np
import torch
from scipy import fft

from dynghost.errors import check_number
from dynghost.files.arrays import Array
from dynghost.patterns.dense import Dense
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.grids import Shape


def speckle(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Drawn:
    """The intensity, of mean 1, of a field with random phase on a round pupil.

    The pupil's radius is 0.514 / grain cycles a pixel, so `grain` is the width at half height
    of the intensity's autocorrelation. It defaults to 10 px at 256×256, and in proportion.
    """
    grain = 10 * np.sqrt(shape[0] * shape[1]) / 256 if grain is None else grain
    check_number("grain", grain, 0, max(shape) / 2, above=True)
    pupil = np.hypot(fft.fftfreq(shape[0])[:, None], fft.fftfreq(shape[1])) <= 0.514 / grain
    modes, field = int(pupil.sum()), np.zeros(shape, np.complex128)

    def intensity(turns: Array) -> Array:
        field[pupil] = np.exp(2j * np.pi * turns)
        return np.abs(fft.ifft2(field, norm="forward")) ** 2 / modes

    return Drawn.from_seed(count, shape, seed, modes, intensity)


def fibre(shape: Shape, count: int, seed: int = 0, grain: float | None = None) -> Drawn:
    """Speckle times a disc: at 256×256, 1 out to radius 45, then a raised cosine to 0 at 115.

    The disc stretches with the frame.
    """
    y, x = ((np.arange(side) - (side - 1) / 2) * 256 / side for side in shape)
    taper = np.clip((np.hypot(y[:, None], x) - 45) / (115 - 45), 0, 1)
    disc = torch.from_numpy((1 + np.cos(np.pi * taper)) / 2)
    return speckle(shape, count, seed, grain).mapped(lambda b: Dense((b.patterns * disc).float()))
