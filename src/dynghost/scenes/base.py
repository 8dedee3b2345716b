"""What every source of scenes shares: its settings, its seeding and moving a picture."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dynghost.errors import check_number, check_seed, choose
from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape
from dynghost.scenes.motions import MOTIONS, Motion, any_motion

SPLITS = ("train", "validation", "test")
SEQUENCE_LENGTH = 8
_CHUNK = 128
"""Frames drawn at a time: drawing takes many times the memory of its result."""


@dataclass(frozen=True)
class Clock:
    """When a sequence of `frames` is drawn: at the whole frames, or at other `times`."""

    frames: int
    times: Array | None = None

    def follow(self, make_path: Callable[[int], Array]) -> Array:
        """A path, made for a number of whole frames, at this clock's times."""
        path = make_path(max(self.frames, 2))
        if self.times is None:
            return path[: self.frames]
        if self.times.dtype.kind == "i":
            return path[self.times]
        from scipy.interpolate import PchipInterpolator

        return np.asarray(PchipInterpolator(np.arange(len(path)), path)(self.times))

    def play(self, clip: Tensor) -> Tensor:
        """Whole frames (T, H, W) at this clock's times: cross-faded, and held at both ends."""
        if self.times is None:
            return clip
        times = torch.from_numpy(self.times).float().clamp(0, len(clip) - 1)
        return clip[times.long()].lerp(clip[times.ceil().long()], times.frac()[:, None, None])


@dataclass(frozen=True)
class Staging:
    """How scenes are drawn. `speed` is in pixels of `shape` a frame.

    Files give their grey, or only one `colour`: 0 for red, 1 for green and 2 for blue.
    """

    shape: Shape
    split: str = "test"
    motion: str | None = None
    speed: float | None = None
    seed: int = 0
    colour: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "split", choose("split", self.split, {s: s for s in SPLITS}))
        self.mover()
        check_seed(self.seed)
        if self.speed is not None:
            check_number("speed", self.speed, 0, 1e6)

    @property
    def scale(self) -> float:
        """The frame's size against the benchmark's 256×256, which default speeds follow."""
        return math.sqrt(self.shape[0] * self.shape[1]) / 256

    def mover(self, default: str = "any") -> Motion:
        name = (self.motion or default).replace("_", "-")
        return choose("motion", name, {**MOTIONS, "any": any_motion})

    def path(self, rng: Generator, clock: Clock, default: str = "any") -> Array:
        """(T, 2) shifts as fractions of the frame; about 5 px in 256 a frame unless told."""
        speed = rng.uniform(2, 8) * self.scale if self.speed is None else self.speed
        return np.asarray(clock.follow(lambda n: self.mover(default)(rng, n, speed)) / self.shape)


class Scenes(ABC):
    """An endless, numbered supply of sequences: the same number gives the same sequence."""

    length = SEQUENCE_LENGTH
    """The frames of a sequence, unless the caller says."""

    def __init__(self, staging: Staging) -> None:
        self.staging = staging

    def draw(
        self,
        indices: Iterable[int],
        frames: int,
        grid: Shape | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """(S, T, H, W) float32, or the same scenes on a coarser `grid`. They fill any `out`."""
        indices, grid = list(indices), grid or self.staging.shape
        scenes = torch.empty(len(indices), frames, *grid) if out is None else out
        for scene, index in zip(scenes, indices, strict=True):
            for start in range(0, frames, _CHUNK):
                times = np.arange(start, min(start + _CHUNK, frames)) if frames > _CHUNK else None
                scene[start : start + _CHUNK] = self.at(index, Clock(frames, times), grid)
        return scenes

    def excerpts(self, indices: Iterable[int], frames: int, part: range, grid: Shape) -> Tensor:
        """Only `part` of the frames of each sequence."""
        return torch.stack([self.at(i, Clock(frames, np.array(part)), grid) for i in indices])

    def at(self, index: int, clock: Clock, grid: Shape | None = None) -> Tensor:
        """One sequence at a clock's times."""
        staging = self.staging
        rng = np.random.default_rng([staging.seed, SPLITS.index(staging.split), index])
        return self.sequence(rng, index, clock, grid or staging.shape)

    def restaged(self, motion: str, speed: float) -> "Scenes":
        """The same scenes in another motion."""
        other = copy.copy(self)
        other.staging = replace(self.staging, motion=motion, speed=speed)
        return other

    @abstractmethod
    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        """(times, *grid). What it draws from `rng` must depend on neither of those."""


def centres(grid: Shape) -> tuple[Tensor, Tensor]:
    """Pixel centres along y and x, as fractions of the frame."""
    return (torch.arange(grid[0]) + 0.5) / grid[0], (torch.arange(grid[1]) + 0.5) / grid[1]


def move(picture: Tensor, path: Array, grid: Shape, outside: str) -> Tensor:
    """Fill `grid` with `picture`, bilinearly, shifted along `path`: (T, *grid).

    `outside` is "zeros" or "reflection".
    """
    shifts = torch.from_numpy(path).float()
    y, x = (2 * (c - shifts[:, [axis]]) - 1 for axis, c in enumerate(centres(grid)))
    points = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    moved = functional.grid_sample(
        picture[None, None], points.flatten(0, 1)[None], padding_mode=outside, align_corners=False
    )
    return moved.reshape(len(path), *grid)


def resize(frames: Tensor, grid: Shape) -> Tensor:
    """(T, h, w) → (T, *grid), without aliasing or values outside those given."""
    if frames.shape[1:] == grid:
        return frames
    resized = functional.interpolate(frames[None], grid, mode="bicubic", antialias=True)[0]
    return resized.clamp(frames.min(), frames.max())
