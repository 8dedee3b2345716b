"""Training scenes as cameras give them: clips with fades, cuts and flicker, and stills."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dynghost.model.flow import warp
from dynghost.patterns.grids import Shape, coarse_grid, enlarge
from dynghost.scenes import Clock, Scenes
from dynghost.scenes.base import resize
from dynghost.scenes.drawing import crop, fringes
from dynghost.scenes.mixed import Mixed


def footage(
    rng: Generator, scenes: Scenes, index: int, length: int, usual: int, steps: int, shape: Shape
) -> Tensor:
    """`length` frames, each drawn at its middle or, for more `steps`, from its start to its end.

    Up to the `usual` length they are part of a sequence. Longer clips are slow or fast, and now
    and then have a fade or a cut. Either may flicker.
    """
    times = np.arange(length) if steps == 1 else np.arange(steps * length + 1) / steps - 0.5
    if length <= usual:
        frames = _scene(
            rng, scenes, index, Clock(usual, times + rng.integers(usual - length + 1)), shape
        )
    else:
        pace = (0.15 if rng.random() < 0.7 else 2.5) ** rng.random()
        clock = Clock(math.ceil(length * max(pace, 1)), times * pace)
        frames = _scene(rng, scenes, index, clock, shape)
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


def _scene(rng: Generator, scenes: Scenes, index: int, clock: Clock, shape: Shape) -> Tensor:
    """`mixed` gains more of what labs look at, and of what real footage has."""
    if not isinstance(scenes, Mixed):
        return scenes.at(index, clock, shape)
    kind, small = rng.random(), math.prod(shape) <= 64**2 and clock.frames <= 8
    if kind < 0.12 * small:
        frames = scenes.specks(rng, clock, shape)
        return frames if rng.random() < 0.5 else _thresholded(rng, frames)
    if kind < 0.03 + 0.17 * small:
        phases = clock.follow(np.arange) * rng.normal(0, 0.3) + rng.uniform(0, 7)
        waves = fringes(rng, shape, torch.from_numpy(phases).float()[:, None, None])
        return waves * rng.uniform(0.6, 1)
    bench = clock.frames > 8 and rng.random() < 0.6  # As most rigs that record for long are.
    if photograph := kind > 0.88 and bool(scenes.photos):
        frames = scenes.panned(rng, clock, shape)
    elif bench:
        frames = scenes.layered(rng, clock, shape, True)
    else:
        frames = scenes.at(index, clock, shape)
    if kind < 0.04 + 0.2 * small:
        return _thresholded(rng, frames)
    if len(frames) > 1 and rng.random() < (0.1 if clock.frames <= 8 else 0.2) + 0.3 * photograph:
        frames = _deformed(rng, frames)
    if rng.random() < 0.08:  # Real lenses leave few edges as sharp as drawn ones are.
        side = round(math.sqrt(math.prod(shape)) * 0.7 * 0.2 ** rng.random())
        frames = enlarge(resize(frames, coarse_grid(shape, max(side, 4))), shape)
    if clock.frames > 8 and rng.random() < 0.1:  # Leaves in the wind, or a scene's own shimmer.
        shimmer = torch.from_numpy(rng.standard_normal(frames.shape, np.float32))
        frames = frames + 0.003 * 8 ** rng.random() * shimmer
    return frames.clamp(0, 1)


def _thresholded(rng: Generator, frames: Tensor) -> Tensor:
    """A mask, whose edges lie between pixels."""
    bright = frames > (frames.min() + frames.max()) / 2
    return torch.where(bright, rng.uniform(0.5, 1), rng.uniform(0, 0.2) * (rng.random() < 0.5))


def _deformed(rng: Generator, frames: Tensor) -> Tensor:
    """Parts of the scene sway and stretch by up to a few pixels, as living things do."""
    knots = rng.integers(3, 9)
    sway = rng.normal(0, 0.01 * 12 ** rng.random(), (2, rng.integers(2, 5), knots, knots))
    moves = torch.from_numpy(sway * (rng.random((knots, knots)) < 0.1 ** rng.random())).float()
    moves = functional.interpolate(moves[None], frames.shape, None, "trilinear", True)
    return warp(frames[None], moves.movedim(1, -1), "bicubic")[0]


def still(rng: Generator, scenes: Scenes, index: int, size: int) -> Tensor:
    """(1, size, size): mostly part of a photograph, at about its own resolution."""
    if isinstance(scenes, Mixed) and scenes.photos and rng.random() < 0.8:
        photo = scenes.photos[int(rng.integers(len(scenes.photos)))]
        side = min(round(size * 0.75 * 2.5 ** rng.random()), *photo.shape)
        return crop(rng, photo, side, size).clamp(max=1)[None]
    return scenes.draw([index], 1, (size, size))[0]
