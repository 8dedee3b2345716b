"""Scenes from the user's files: clips play, and stills drift."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost.errors import InputError, check_size
from dynghost.files.pictures import PICTURE_SUFFIXES, read_pictures
from dynghost.patterns.grids import Shape
from dynghost.scenes.base import Clock, Scenes, Staging, move, resize

_STILL_SIDE = 1024
"""Stills larger than this, and than the frame, are reduced as they are read."""
_CACHE_VALUES = 2**29


class Footage(Scenes):
    """Sequences from stills, videos and TIFF stacks, which are read when first needed.

    Tests take the files in turn, whole and from their start. Training takes random parts,
    mirrored at random. With `shared`, training and validation have the same files, and
    validation gets the last tenth of each clip. `limit` is the most frames read from a clip.
    """

    def __init__(
        self,
        staging: Staging,
        files: Sequence[Path],
        *,
        shared: bool = False,
        limit: int | None = None,
    ) -> None:
        super().__init__(staging)
        self.files, self.shared, self.limit = files, shared, limit
        self._cache: dict[Path, Tensor] = {}
        self._cached = 0
        if staging.split != "test":
            for file in files:  # A bad file must not end a training half way.
                self._load(file)
        elif len(files) == 1 and len(clip := self._load(files[0])) > 1:
            self.length = len(clip)

    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        testing = self.staging.split == "test"
        turn, place = divmod(index, len(self.files))
        file = self.files[place if testing else int(rng.integers(len(self.files)))]
        clip = self._load(file)
        if len(clip) == 1:
            scene = self._drift(rng, clip[0], clock, grid)
        else:
            scene = clock.play(resize(self._cut(rng, file, clip, turn, clock.frames), grid))
        mirrored = self.staging.split == "train"
        return scene.flip([axis for axis in (1, 2) if mirrored and rng.random() < 0.5])

    def _cut(self, rng: Generator, file: Path, clip: Tensor, turn: int, frames: int) -> Tensor:
        if self.staging.motion is not None or self.staging.speed is not None:
            raise InputError(f"{file}: a video has its own motion; leave out --motion and --speed")
        testing = self.staging.split == "test"
        needed = (turn + 1) * frames if testing else frames
        if len(clip) < needed:
            raise InputError(
                f"{file}: has {len(clip)} frames, but {needed} are needed; ask for fewer"
            )
        kept = max(frames, len(clip) // 10)
        if self.shared and not testing and len(clip) >= kept + frames:
            clip = clip[:-kept] if self.staging.split == "train" else clip[-kept:]
        start = turn * frames if testing else rng.integers(len(clip) - frames + 1)
        return clip[start : start + frames]

    def _drift(self, rng: Generator, still: Tensor, clock: Clock, grid: Shape) -> Tensor:
        shape = self.staging.shape
        if self.staging.split == "test":
            part = _crop(still, shape)
        else:
            # Anything from the whole picture down to one of its pixels for each of the frame's.
            closest = min(1, max(shape[0] / still.shape[0], shape[1] / still.shape[1]))
            part = _crop(still, shape, closest ** rng.random(), (rng.random(), rng.random()))
        fine = min(shape[0], 2 * grid[0]), min(shape[1], 2 * grid[1])
        path = self.staging.path(rng, clock, "linear")
        return resize(move(resize(part[None], fine)[0], path, fine, "reflection"), grid)

    def _load(self, file: Path) -> Tensor:
        if file in self._cache:
            return self._cache[file]
        clip = read_clip(file, self.staging.shape, self.limit)
        if self._cached < _CACHE_VALUES:
            self._cache[file] = clip
            self._cached += clip.numel()
        return clip


def list_pictures(folder: Path) -> list[Path]:
    files = sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in PICTURE_SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        raise InputError(f"{folder}: holds no pictures or videos; give the folder that they are in")
    return files


def read_clip(file: Path, shape: Shape, limit: int | None = None) -> Tensor:
    """A file's frames in [0, 1]: (T, *shape), or a still as (1, h, w) in its own proportions.

    8-bit values are divided by 255, and floats in [0, 1] stay. Other numbers, such as a thermal
    camera's counts, have no natural white, and are stretched over what is read.
    """
    pictures = read_pictures(file)
    first = list(itertools.islice(pictures, 2))
    if not first:
        raise InputError(f"{file}: holds no frames; save or copy it again")
    frames: list[Tensor] = []
    for picture in itertools.islice(itertools.chain(first, pictures), limit and max(limit, 2)):
        check_size(str(file), (len(frames) + 1, *shape), "use a shorter clip")
        frame = torch.from_numpy(picture.astype(np.float32))
        if not frame.isfinite().all():
            raise InputError(f"{file}: holds infinite or NaN values; scenes must be finite")
        grid = shape
        if len(first) == 1:
            factor = min(1, max(_STILL_SIDE, *shape) / min(frame.shape))
            grid = round(frame.shape[0] * factor), round(frame.shape[1] * factor)
        else:
            frame = _crop(frame, shape)
        frames.append(resize(frame[None], grid))
    clip, dtype = torch.cat(frames), first[0].dtype
    low, high = clip.min(), clip.max()
    if dtype == np.uint8:
        return clip.div_(255)
    if low >= 0 and high <= 1:
        return clip
    return clip.sub_(low).div_(high - low) if high > low else clip.fill_(1)


def _crop(
    picture: Tensor, shape: Shape, zoom: float = 1, place: tuple[float, float] = (0.5, 0.5)
) -> Tensor:
    """The largest part with the proportions of `shape`, times `zoom`."""
    factor = zoom * min(picture.shape[0] / shape[0], picture.shape[1] / shape[1])
    for axis in (0, 1):
        size = max(1, round(shape[axis] * factor))
        picture = picture.narrow(axis, round(place[axis] * (picture.shape[axis] - size)), size)
    return picture
