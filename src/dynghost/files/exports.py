"""Writing frames (..., H, W): as numbers, unchanged, or as pictures on one grey scale."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from dynghost.errors import InputError, check_number
from dynghost.files.access import check_output, writing
from dynghost.files.arrays import Array


@dataclass(frozen=True)
class Export:
    """`extras` and `settings` go into the formats that have room for them."""

    frames: Array
    extras: Callable[[], Mapping[str, Array]] = dict
    settings: Mapping[str, Any] = field(default_factory=dict)
    fps: float = 10


def export(path: Path, content: Export) -> None:
    check_export(path, content.frames.size, content.fps)
    with writing(path) as draft:
        WRITERS[path.suffix.lower()](draft, content)


def check_export(path: Path, values: int, fps: float) -> None:
    check_output(path, WRITERS)
    check_number("fps", fps, 0.01, 1000)
    if path.suffix.lower() == ".mat" and 4 * values >= 2**31:
        raise InputError(
            f"{path}: a MAT-file holds 2 GiB a variable; write .h5, which MATLAB reads"
        )


def grey_range(frames: Array) -> tuple[float, float]:
    """Black and white for a whole video: zero, and a high value that few pixels pass."""
    # An odd stride keeps the sample from lining up with the columns.
    sample = frames.reshape(-1)[:: frames.size // 2**22 | 1]
    low, high = map(float, np.quantile(sample, [0.001, 0.999]))
    if high <= 0.01 * frames.max():  # A few bright points on a dark ground.
        high = float(frames.max())
    return (low if -low > high / 2 else 0.0), high


def to_grey(frame: Array, black: float, white: float) -> Array:
    scaled = (frame.astype(np.float64) - black) * (255 / (white - black) if white > black else 0)
    return np.asarray(scaled.clip(0, 255).round().astype(np.uint8))


def _pictures(frames: Array) -> Any:
    black, white = (0, 255) if frames.dtype == np.uint8 else grey_range(frames)
    return (to_grey(frame, black, white) for frame in frames.reshape(-1, *frames.shape[-2:]))


def _write_npy(path: Path, content: Export) -> None:
    with path.open("wb") as file:
        np.save(file, content.frames)


def _write_hdf5(path: Path, content: Export) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs["settings"] = json.dumps(content.settings)
        for name, values in {"frames": content.frames, **content.extras()}.items():
            file[name] = values


def _write_mat(path: Path, content: Export) -> None:
    from scipy.io import savemat

    with path.open("wb") as file:
        savemat(file, {"frames": content.frames, **content.extras()})


def _write_tiff(path: Path, content: Export) -> None:
    import tifffile

    tifffile.imwrite(path, content.frames, photometric="minisblack")


def _write_gif(path: Path, content: Export) -> None:
    from PIL import Image

    first, *rest = map(Image.fromarray, _pictures(content.frames))
    # GIF counts in hundredths of a second, and viewers slow down anything under two.
    duration = max(20, 10 * round(100 / content.fps))
    first.save(path, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _write_mp4(path: Path, content: Export) -> None:
    import av

    height, width = content.frames.shape[-2:]
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(content.fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "12"})
        # The one pixel format that every player takes needs even sides.
        stream.pix_fmt = "yuv420p"
        stream.height, stream.width = height + height % 2, width + width % 2
        for picture in _pictures(content.frames):
            even = np.pad(picture, ((0, height % 2), (0, width % 2)), "edge")
            rgb = np.repeat(even[..., None], 3, axis=-1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())


WRITERS: Mapping[str, Callable[[Path, Export], None]] = {
    ".npy": _write_npy,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_mat,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".gif": _write_gif,
    ".mp4": _write_mp4,
}
