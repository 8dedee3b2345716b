"""Moving MNIST: one digit, enlarged to fill the frame and shifted from the centre."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost.errors import InputError, check_size
from dynghost.files.access import reading
from dynghost.files.arrays import Array
from dynghost.patterns.grids import Shape
from dynghost.scenes.base import Clock, Scenes, Staging, move
from dynghost.scenes.motions import headline

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MD5 = {"train": "f68b3c2dcbeaaa9fbdd348bbdeb94873", "t10k": "9fb629c4189551a2d022fa330f9573f3"}


class MovingDigits(Scenes):
    """Tests use the t10k file. The last twentieth of the train file is kept for validation."""

    def __init__(self, staging: Staging, data: Path | None = None) -> None:
        super().__init__(staging)
        part = "t10k" if staging.split == "test" else "train"
        digits = read_idx(download(part) if data is None else _find(data, part))
        kept = max(1, len(digits) // 20)
        splits = {"train": digits[:-kept], "validation": digits[-kept:], "test": digits}
        self.digits = splits[staging.split]

    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        digit = torch.from_numpy(self.digits[rng.integers(len(self.digits))] / np.float32(255))
        if self.staging.motion is None and self.staging.speed is None:
            path = clock.follow(lambda frames: headline(rng, frames, index)) / 256
        else:
            path = self.staging.path(rng, clock)
        return move(digit, path, grid, "zeros")


def read_idx(path: Path) -> Array:
    """The (N, H, W) uint8 images of an IDX file."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "an IDX file of images"), opener(path, "rb") as file:
        magic, *shape = struct.unpack(">4I", file.read(16))
        if magic != 0x803 or min(shape) < 2:
            raise ValueError("wrong header")
        check_size(str(path), shape, "use MNIST's own files")
        # One byte more reaches the end of a gzip stream, where its checksum is.
        return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)


def download(part: str) -> Path:
    """Fetch one file into the user's cache, unless it is there, and check its hash."""
    import pooch

    name = f"{part}-images-idx3-ubyte.gz"
    try:
        return Path(
            pooch.retrieve(URL + name, f"md5:{MD5[part]}", name, pooch.os_cache("dynghost"))
        )
    except (OSError, ValueError) as error:
        cause = "its hash is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"could not download {URL}{name} ({cause}); put it in a folder and pass --data FOLDER"
        ) from error


def _find(data: Path, part: str) -> Path:
    names = [f"{part}-images{dot}idx3-ubyte{end}" for dot in "-." for end in (".gz", "")]
    for folder in (data, data / "mnist", data / "MNIST", data / "MNIST" / "raw"):
        for name in names:
            if (folder / name).is_file():
                return folder / name
    raise InputError(f"{data}: holds no {names[0]}; get it from {URL} or leave out --data")
