"""Training scenes as cameras give them: long clips with fades and cuts, and stills."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost.patterns.grids import Shape
from dynghost.scenes import Clock, Scenes
from dynghost.scenes.drawing import crop
from dynghost.scenes.mixed import Mixed


def footage(
    rng: Generator, scenes: Scenes, index: int, length: int, shape: Shape, steps: int
) -> Tensor:
    """Often slow, and now and then with a fade or a cut. It is drawn `steps` times a frame."""
    times = np.arange(steps * length + steps - 1) / steps
    clock = Clock(length + 1, times * 0.15 ** rng.random())
    frames = scenes.at(index, clock, shape)
    if rng.random() < 0.06:
        cut = int(rng.integers(1, len(frames)))
        frames = torch.cat([frames[:cut], scenes.at(index + 1, clock, shape)[cut:]])
    if rng.random() < 0.25:
        ramp = torch.from_numpy((times - rng.uniform(0, length)) / rng.uniform(0.5, 8)).float()
        dimming = rng.uniform(0, 0.5) * (ramp * rng.choice([-1, 1])).sigmoid()
        frames = frames * (1 - dimming)[:, None, None]
    return frames


def still(rng: Generator, scenes: Scenes, index: int, size: int) -> Tensor:
    """(1, size, size): mostly part of a photograph, at about its own resolution."""
    if isinstance(scenes, Mixed) and scenes.photos and rng.random() < 0.7:
        photo = scenes.photos[int(rng.integers(len(scenes.photos)))]
        side = min(round(size * 0.75 * 2.5 ** rng.random()), *photo.shape)
        return crop(rng, photo, side, size).clamp(max=1)[None]
    return scenes.draw([index], 1, (size, size))[0]
