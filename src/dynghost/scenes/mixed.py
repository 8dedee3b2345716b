"""Endless varied scenes: a background, and layers in front of it with motions of their own."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape, coarse_grid, enlarge
from dynghost.scenes import drawing
from dynghost.scenes.base import Clock, Scenes, Staging, centres, resize
from dynghost.scenes.clips import TRAINING_VALUES, list_pictures, sample_clip
from dynghost.scenes.mnist import MovingDigits
from dynghost.scenes.motions import any_motion, linear


class Mixed(Scenes):
    """`photos` lend textures, and `digits` are one scene in twelve. Both may be left out."""

    def __init__(
        self, staging: Staging, photos: Sequence[Tensor] = (), digits: Scenes | None = None
    ) -> None:
        super().__init__(staging)
        self.photos, self.digits = photos, digits

    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        kind = rng.random()
        if kind < 1 / 12 and self.digits is not None:
            return self.digits.sequence(rng, index, clock, grid)
        if kind > 0.96:
            return self.specks(rng, clock, grid)
        if kind > 0.92:  # Far out of focus, or tissue under an endoscope.
            coarse = coarse_grid(grid, int(rng.integers(5, 20)))
            return enlarge(resize(self.layered(rng, clock, grid), coarse), grid).clamp(0, 1)
        return self.layered(rng, clock, grid)

    def specks(self, rng: Generator, clock: Clock, grid: Shape) -> Tensor:
        """Beads, stars and wires, a pixel or two wide, on a dark or dim ground."""
        size = torch.tensor(grid)
        ground = rng.uniform(0, 0.2) * (rng.random() < 0.4) * drawing.lighting(rng)
        scene, path = resize(ground[None], grid), self._path(rng, clock) * (rng.random() < 0.7)
        for _ in range(round(12 ** rng.random())):
            path = self._path(rng, clock) if rng.random() < 0.3 else path
            centre = torch.from_numpy(rng.uniform(0.1, 0.9, 2) + path).float() * size - 0.5
            y = torch.arange(grid[0])[:, None] - centre[:, 0, None, None]
            x = torch.arange(grid[1]) - centre[:, 1, None, None]
            angle = rng.uniform(0, math.pi) if rng.random() < 0.6 else rng.integers(2) * math.pi / 2
            reach = rng.uniform(0, 0.4) * max(grid) * (rng.random() < 0.35)
            along = ((x * math.cos(angle) + y * math.sin(angle)).abs() - reach).relu()
            distance = along.hypot(y * math.cos(angle) - x * math.sin(angle))
            speck = (rng.uniform(1, 2) - distance).clamp(0, 1)
            scene = scene.maximum(rng.uniform(0.4, 1) * speck)
        return scene

    def layered(self, rng: Generator, clock: Clock, grid: Shape, bench: bool = False) -> Tensor:
        """Things before a ground. On a `bench` that has a texture, and the camera stands still."""
        ground = rng.choice(["dark", "plain", "textured"], p=[0.17, 0.18, 0.65])
        if (ground := "textured" if bench else ground) == "textured":
            picture, layers = drawing.texture(rng, self.photos), rng.integers(bench, 4)
        else:
            level = 0 if ground == "dark" else rng.uniform(0.05, 1)
            picture, layers = level * drawing.lighting(rng), rng.integers(1, 5)
        camera = self._path(rng, clock) * (rng.random() < 0.45 and not bench)
        scene = self._place(picture[None], camera, 1, 0, grid, "reflection")[:, 0]
        for _ in range(layers):
            paint = drawing.texture(rng, self.photos) if rng.random() < 0.4 else None
            if paint is None:
                paint = rng.uniform(0.3 * (ground == "dark"), 1) * drawing.lighting(rng)
            cover = drawing.outline(rng)
            path = camera + self._path(rng, clock) * (rng.random() < 0.7)
            size = math.exp(rng.uniform(math.log(0.2), math.log(1.2)))
            place = rng.uniform(-1, 1, 2) * max(0.1, 0.5 - size / 3)
            tilt = rng.uniform(0, 2 * math.pi) * (rng.random() < 0.5)
            turn = tilt + rng.normal(0, 0.05) * (rng.random() < 0.2) * clock.follow(np.arange)
            layer = self._place(torch.stack([paint * cover, cover]), place + path, size, turn, grid)
            scene = scene * (1 - layer[:, 1]) + layer[:, 0]
        if ground != "dark" and rng.random() < 0.3:  # Haze, or a thermal camera.
            scene = torch.lerp(torch.tensor(rng.uniform(0.2, 0.8)), scene, rng.uniform(0.15, 1))
        return scene.clamp(0, 1)

    def panned(self, rng: Generator, clock: Clock, grid: Shape) -> Tensor:
        """Part of a photograph alone, before a camera that mostly moves."""
        camera = self._path(rng, clock) * (rng.random() < 0.7)
        picture = drawing.photograph(rng, self.photos)[None]
        return self._place(picture, camera, 1, 0, grid, "reflection")[:, 0].clamp(0, 1)

    def _path(self, rng: Generator, clock: Clock) -> Array:
        if self.staging.motion is not None or self.staging.speed is not None:
            return self.staging.path(rng, clock)
        speed = math.exp(rng.uniform(math.log(0.3), math.log(16))) / 256
        motion = linear if rng.random() < 0.6 else any_motion
        return clock.follow(lambda frames: motion(rng, frames, speed))

    def _place(
        self,
        layers: Tensor,
        path: Array,
        size: float,
        turn: Array | float,
        grid: Shape,
        outside: str = "zeros",
    ) -> Tensor:
        """Square layers (C, n, n), `size` frames wide, along `path`: (T, C, *grid)."""
        pose = torch.from_numpy(np.column_stack([path, np.broadcast_to(turn, len(path))])).float()
        still = bool((pose == pose[0]).all())
        down, across, angle = (pose[:1] if still else pose).T[..., None, None]
        extent = np.array(self.staging.shape) / max(self.staging.shape) * 2 / size
        rows, columns = centres(grid)
        y, x = (rows[:, None] - 0.5 - down) * extent[0], (columns - 0.5 - across) * extent[1]
        points = torch.stack(
            [x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()], -1
        )
        side = min(layers.shape[-1], max(2, round(1.3 * size * max(grid))))
        placed = functional.grid_sample(
            resize(layers, (side, side))[None],
            points.flatten(0, 1)[None],
            "bilinear",
            outside,
            False,
        )
        return placed[0].unflatten(1, (-1, grid[0])).transpose(0, 1).expand(len(path), -1, -1, -1)


def open_mixed(staging: Staging, data: Path | None) -> Mixed:
    """`data`'s `photos` and `mnist` folders join in. Every tenth photo is not trained on."""
    if data is None:
        return Mixed(staging)
    roots = [name for name in ("photos", "mnist") if (data / name).is_dir()]
    own = "mnist" if any(data.glob("*idx3-ubyte*")) else "photos"
    folders = {name: data / name for name in roots} or {own: data}
    files = list_pictures(folders["photos"]) if "photos" in folders else []
    files = [file for i, file in enumerate(files) if (i % 10 != 9) == (staging.split == "train")]
    digits = MovingDigits(staging, folders["mnist"]) if "mnist" in folders else None
    share = TRAINING_VALUES // max(len(files), 1)
    photos = [sample_clip(file, staging.shape, 1, share)[0, 0] for file in files]
    return Mixed(staging, photos, digits)
