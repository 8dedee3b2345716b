"""Training scenes as cameras give them: clips with fades, cuts and flicker, and stills."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost.patterns.grids import Shape
from dynghost.scenes import Clock, Scenes
from dynghost.scenes.drawing import crop
from dynghost.scenes.mixed import Mixed


def footage(
    rng: Generator, scenes: Scenes, index: int, length: int, usual: int, steps: int, shape: Shape
) -> Tensor:
    """`length` frames, each drawn at its middle or, for more `steps`, from its start to its end.

    Up to the `usual` length they are part of a sequence. Longer clips are often slow, and now
    and then have a fade or a cut. Either may flicker.
    """
    times = np.arange(length) if steps == 1 else np.arange(steps * length + 1) / steps - 0.5
    if length <= usual:
        frames = scenes.at(index, Clock(usual, times + rng.integers(usual - length + 1)), shape)
    else:
        clock = Clock(length, times * 0.15 ** rng.random())
        frames = scenes.at(index, clock, shape)
        if rng.random() < 0.06:
            cut = int(rng.integers(1, len(frames)))
            frames = torch.cat([frames[:cut], scenes.at(index + 1, clock, shape)[cut:]])
        if rng.random() < 0.25:
            ramp = torch.from_numpy((times - rng.uniform(0, length)) / rng.uniform(0.5, 8)).float()
            dimming = rng.uniform(0, 0.5) * (ramp * rng.choice([-1, 1])).sigmoid()
            frames = frames * (1 - dimming)[:, None, None]
    if rng.random() < 0.05 and steps == 1:
        frames = frames * (1 - torch.from_numpy(rng.uniform(0, 0.25, (length, 1, 1))).float())
    return frames


def still(rng: Generator, scenes: Scenes, index: int, size: int) -> Tensor:
    """(1, size, size): mostly part of a photograph, at about its own resolution."""
    if isinstance(scenes, Mixed) and scenes.photos and rng.random() < 0.7:
        photo = scenes.photos[int(rng.integers(len(scenes.photos)))]
        side = min(round(size * 0.75 * 2.5 ** rng.random()), *photo.shape)
        return crop(rng, photo, side, size).clamp(max=1)[None]
    return scenes.draw([index], 1, (size, size))[0]
