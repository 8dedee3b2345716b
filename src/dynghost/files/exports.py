"""Writing frames (..., H, W), chunk by chunk: as numbers, or as pictures on one grey scale."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dynghost.errors import InputError, check_memory, check_number
from dynghost.files.access import check_output, writing
from dynghost.files.arrays import Array

_SAMPLES = 2**22


@dataclass(frozen=True)
class Export:
    """`chunks(extras)` gives runs of frames (n, H, W) under `name`, and with `extras` other
    arrays that have a value or a picture for each. `settings` are read after the last chunk.
    """

    shape: tuple[int, ...]
    chunks: Callable[[bool], Iterable[Mapping[str, Array]]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    fps: float = 10
    name: str = "frames"
    dtype: DTypeLike = np.float32

    @classmethod
    def of(
        cls,
        frames: Array,
        extras: Callable[[], Mapping[str, Array]] = dict,
        name: str = "frames",
        **rest: Any,
    ) -> "Export":
        def chunks(wanted: bool) -> list[dict[str, Array]]:
            arrays = {name: frames, **(extras() if wanted else {})}
            return [{k: v.reshape(-1, *v.shape[frames.ndim - 2 :]) for k, v in arrays.items()}]

        return cls(frames.shape, chunks, name=name, dtype=frames.dtype, **rest)

    def frames(self) -> Iterator[Array]:
        return (frame for chunk in self.chunks(False) for frame in chunk[self.name])


def export(path: Path, content: Export, inputs: Iterable[object] = ()) -> None:
    """Write the format that the suffix names, unless that would replace one of `inputs`."""
    suffix = path.suffix.lower()
    check_output(path, WRITERS, inputs)
    check_number("fps", content.fps, 0.01, 1000)
    if suffix == ".mat" and 4 * math.prod(content.shape) >= 2**31:
        raise InputError(
            f"{path}: a MAT-file holds 2 GiB a variable; write .h5, which MATLAB reads"
        )
    if suffix in (".mat", ".npz"):
        check_memory(str(path), content.shape, 16, "write .h5, which goes chunk by chunk")
    with writing(path) as draft:
        WRITERS[suffix](draft, content)


def grey_range(frames: Array, peak: float | None = None) -> tuple[float, float]:
    """Black and white for a whole video: zero, and a high value that few pixels pass."""
    # An odd stride keeps the sample from lining up with the columns.
    sample = frames.reshape(-1)[:: frames.size // _SAMPLES | 1]
    low, high = map(float, np.quantile(sample, [0.001, 0.999]))
    peak = float(frames.max()) if peak is None else peak
    if high <= 0.01 * peak:  # A few bright points on a dark ground.
        high = peak
    return (low if -low > high / 2 else 0.0), high


def to_grey(frame: Array, black: float, white: float) -> Array:
    scaled = (frame.astype(np.float64) - black) * (255 / (white - black) if white > black else 0)
    return np.asarray(scaled.clip(0, 255).round().astype(np.uint8))


def _pictures(path: Path, content: Export) -> Iterator[Array]:
    """The scale is known only after the last frame, so the frames wait in a file beside `path`."""
    if content.dtype == np.uint8:
        yield from content.frames()
        return
    stride, size = math.prod(content.shape) // _SAMPLES | 1, content.shape[-2:]
    samples, peak = [], -math.inf
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for number, frame in enumerate(content.frames()):
            spool.write(frame.astype(np.float32).tobytes())
            samples.append(frame.ravel()[-number * frame.size % stride :: stride].copy())
            peak = max(peak, float(frame.max()))
        black, white = grey_range(np.concatenate(samples), peak)
        spool.seek(0)
        while block := spool.read(4 * math.prod(size)):
            yield to_grey(np.frombuffer(block, np.float32).reshape(size), black, white)


def _fill(
    content: Export,
    make: Callable[[tuple[int, ...], Any, str], Any],
    check: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Put each chunk in its place, in arrays that `make` gives for a shape, a type and a name."""
    arrays, done, leading = {}, 0, content.shape[:-2]
    for chunk in content.chunks(True):
        for name, values in chunk.items():
            if name not in arrays:
                arrays[name] = make((*leading, *values.shape[1:]), values.dtype, name)
            if len(leading) == 1:
                arrays[name][done : done + len(values)] = values
            else:
                for number, value in enumerate(values, done):
                    arrays[name][np.unravel_index(number, leading)] = value
        done += len(chunk[content.name])
        check()
    return arrays


def _whole(content: Export) -> dict[str, Any]:
    return _fill(content, lambda shape, dtype, name: np.empty(shape, dtype))


def _write_npy(path: Path, content: Export) -> None:
    header = {"descr": np.dtype(content.dtype).str, "fortran_order": False, "shape": content.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(frame.tobytes() for frame in content.frames())


def _write_npz(path: Path, content: Export) -> None:
    with path.open("wb") as file:
        np.savez(file, **_whole(content))


def _write_hdf5(path: Path, content: Export) -> None:
    from dynghost.files.hdf5 import create_hdf5

    with create_hdf5(path) as (file, check):
        _fill(content, lambda shape, dtype, name: file.create_dataset(name, shape, dtype), check)
        file.attrs["settings"] = json.dumps(dict(content.settings))


def _write_mat(path: Path, content: Export) -> None:
    from scipy.io import savemat

    with path.open("wb") as file:
        savemat(file, _whole(content))


def _write_tiff(path: Path, content: Export) -> None:
    import tifffile

    layout: dict[str, Any] = {"shape": content.shape, "dtype": content.dtype}
    big = 4 * math.prod(content.shape) > 2**32 - 2**26
    tifffile.imwrite(path, content.frames(), photometric="minisblack", bigtiff=big, **layout)


def _write_gif(path: Path, content: Export) -> None:
    import av

    # GIF counts in hundredths of a second, and viewers slow down anything under two.
    rate = Fraction(100, max(2, round(100 / content.fps)))
    with path.open("wb") as file, av.open(file, "w", format="gif") as container:
        stream: Any = container.add_stream("gif", rate)
        stream.pix_fmt, (stream.height, stream.width) = "gray", content.shape[-2:]
        for picture in _pictures(path, content):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        container.mux(stream.encode())


def _write_mp4(path: Path, content: Export) -> None:
    import av

    height, width = content.shape[-2:]
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(content.fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "12"})
        # The one pixel format that every player takes needs even sides.
        stream.pix_fmt = "yuv420p"
        stream.height, stream.width = height + height % 2, width + width % 2
        for picture in _pictures(path, content):
            even = np.pad(picture, ((0, height % 2), (0, width % 2)), "edge")
            rgb = np.repeat(even[..., None], 3, axis=-1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())


WRITERS: Mapping[str, Callable[[Path, Export], None]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_mat,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".gif": _write_gif,
    ".mp4": _write_mp4,
}
