"""Writing frames (..., H, W), chunk by chunk: as numbers, a video, a figure or a folder."""

import io
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from dynghost.errors import InputError, check_memory, check_number
from dynghost.files.access import check_output, writing
from dynghost.files.arrays import Array
from dynghost.files.folders import check_folder, folder_in_place, write_frames
from dynghost.files.looks import VIDEO_FPS, Look
from dynghost.files.shades import SAMPLES, grey_range, to_grey
from dynghost.files.videos import FASTEST, enlargement, write_gif, write_mp4

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES = (".png", ".pdf", ".svg")
_VIDEOS = {".gif": write_gif, ".mp4": write_mp4}
_USUAL_STRIP, _LONGEST_STRIP = 5, 64


@dataclass(frozen=True)
class Export:
    """Frames on their way to a file.

    Attributes:
        shape: Of all frames.
        chunks: `chunks(extras)` gives runs of frames (n, H, W) under `name`, and with `extras`
            other arrays that have a value or a picture for each.
        settings: They are read after the last chunk.
        look: How pictures of the frames are made.
        others: For a figure, by name: what gives another method's frames of these numbers.
        times: The frames' time stamps, in their leading shape.
        unit: Of the frames, for a figure's colour bar.
    """

    shape: tuple[int, ...]
    chunks: Callable[[bool], Iterable[Mapping[str, Array]]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    name: str = "frames"
    dtype: DTypeLike = np.float32
    look: Look = field(default_factory=Look)
    others: Mapping[str, Callable[[Sequence[int]], Array]] = field(default_factory=dict)
    times: Array | None = None
    unit: str | None = None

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

    @property
    def count(self) -> int:
        """Of the frames of all sequences."""
        return math.prod(self.shape[:-2])

    def pick(self, numbers: Sequence[int], extras: bool = False) -> dict[str, Array]:
        """The pictures of the frames with these rising numbers, and the single values of all."""
        parts: dict[str, list[Array]] = {}
        wanted, done = np.asarray(numbers), 0
        for chunk in self.chunks(extras):
            start, done = done, done + len(chunk[self.name])
            here = wanted[slice(*wanted.searchsorted([start, done]))] - start
            for name, values in chunk.items():
                parts.setdefault(name, []).append(values[here] if values.ndim > 1 else values)
        return {name: np.concatenate(values) for name, values in parts.items()}

    def headings(self, numbers: Sequence[int]) -> list[str]:
        """For each of these frames its time, if that is known, and else its number."""
        length = (1, *self.shape)[-3]
        sequences, frames = np.divmod(numbers, length)
        stamps = None
        if self.times is not None:
            each = self.times.reshape(-1, length)
            stamps = each[sequences, frames] - each[sequences, 0]
        words = self.look.times(frames.tolist(), stamps) or [f"frame {t}" for t in frames]
        if self.count > length:
            return [f"seq. {s}, {word}" for s, word in zip(sequences, words, strict=True)]
        return words if length > 1 else [""]

    def figure(self, empty: Callable[[], "Figure"] | None = None) -> "Figure":
        """The chosen frames, with what `look` and `others` add. `empty` makes the figure."""
        from dynghost.files.figures import draw

        numbers = self.look.numbers(self.count, _USUAL_STRIP)
        if len(numbers) > _LONGEST_STRIP:
            raise InputError(
                f"a figure holds {_LONGEST_STRIP} frames, not {len(numbers)}; choose fewer, "
                f"as with --frames ::{math.ceil(self.count / 8)}"
            )
        found = self.pick(numbers, self.look.uncertainty)
        method = str(self.settings.get("method", "result"))
        if self.look.uncertainty and "std" not in found:
            raise InputError(
                f"{method} has no model of its error; leave out --uncertainty, "
                "or use the default method or gp"
            )
        videos = {
            method + " " * (method in self.others): found[self.name]
        }  # Two rows may share a name.
        videos |= {name: frames(numbers) for name, frames in self.others.items()}
        return draw(videos, found.get("std"), self.headings(numbers), self.look, empty, self.unit)


def is_folder(path: Path) -> bool:
    """True for an output that stands for a folder of frames."""
    return not path.suffix or (os.path.isdir(path) and path.suffix.lower() not in WRITERS)


def check_export(
    path: Path,
    look: Look,
    inputs: Iterable[object] = (),
    compared: Sequence[str] = (),
    folder: bool = False,
) -> None:
    """Refuse, before any work, an output that `export` would. `compared` names other methods."""
    suffix = "" if folder else path.suffix.lower()
    if folder or is_folder(path):
        check_folder(path, inputs)
        look.check_only(["frames", "range"], f"{path}: a folder of frames")
    elif suffix not in WRITERS:
        raise InputError(
            f"{path}: unknown output format; end the name in {', '.join(WRITERS)}, or with the "
            "command in .html for a report; for a folder of frames by this name, create it first"
        )
    else:
        check_output(path, WRITERS, inputs)
        if suffix in FIGURES:
            look.check_only(vars(look).keys() - {"zoom"}, f"{path}: a figure")
            _check_glyphs(path, [look.title, look.pixel_size, *compared])
        elif suffix in _VIDEOS:
            look.check_only(["frames", "cmap", "range", "zoom"], f"{path}: a video")
        else:
            look.check_only([], f"{path}: a file of numbers")
    if compared and suffix not in FIGURES:
        raise InputError(
            f"{path}: --compare is for a report or a figure; "
            "end the name in .html, .png, .pdf or .svg"
        )


def _check_glyphs(path: Path, texts: Iterable[object]) -> None:
    from dynghost.files.figures import missing_glyphs

    text = "".join(str(text) for text in texts if text)
    if path.suffix.lower() != ".svg" and (missing := missing_glyphs(text)):
        raise InputError(
            f"{path}: the figure's font lacks {missing[:20]!r}, and would draw boxes; "
            "end the name in .svg, which uses the viewer's fonts"
        )


def export(
    path: Path, content: Export, inputs: Iterable[object] = (), folder: bool = False
) -> None:
    """Write the format that the suffix names, unless that would replace one of `inputs`.

    With `folder`, the name is that of a folder of frames, whatever it ends in.
    """
    suffix = path.suffix.lower()
    check_export(path, content.look, inputs, list(content.others), folder)
    if folder or is_folder(path):
        return _write_folder(path, content)
    if suffix == ".mat" and 4 * math.prod(content.shape) >= 2**31:
        raise InputError(
            f"{path}: a MAT-file holds 2 GiB a variable; write .h5, which MATLAB reads"
        )
    if suffix in (".mat", ".npz"):
        check_memory(str(path), content.shape, 16, "write .h5, which goes chunk by chunk")
    with writing(path) as draft:
        WRITERS[suffix](draft, content)


@contextmanager
def _spooled(
    path: Path, content: Export
) -> Iterator[tuple[Iterator[tuple[int, Array]], Array, tuple[float, float]]]:
    """The chosen frames with their numbers, a sample of their values, and the least and the most.

    A scale is known only after the last frame, so the frames wait in a file beside `path`.
    """
    numbers, size = content.look.numbers(content.count), content.shape[-2:]
    stride, chosen = len(numbers) * math.prod(size) // SAMPLES | 1, set(numbers)
    samples, least, most = list[Array](), math.inf, -math.inf
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for number, frame in enumerate(content.frames()):
            if number in chosen:
                spool.write(frame.astype(np.float32).tobytes())
                samples.append(frame.ravel()[-len(samples) * frame.size % stride :: stride].copy())
                least, most = min(least, float(frame.min())), max(most, float(frame.max()))
        spool.seek(0)
        blocks = (np.frombuffer(spool.read(4 * math.prod(size)), np.float32) for _ in numbers)
        frames = zip(numbers, (block.reshape(size) for block in blocks), strict=True)
        yield frames, np.concatenate(samples), (least, most)


def _write_folder(path: Path, content: Export) -> None:
    with (
        folder_in_place(path) as draft,
        _spooled(draft, content) as (frames, _, (least, most)),
    ):
        # These are for measuring, so by default nothing is clipped.
        write_frames(draft, frames, content.count, *content.look.limits((min(least, 0), most)))


def _write_video(suffix: str, path: Path, content: Export) -> None:
    look = content.look
    check_number("a video's fps", fps := min(look.fps or VIDEO_FPS, FASTEST[suffix]), 0.01)
    zoom = enlargement(content.shape[-2:], look.zoom)
    with _spooled(path, content) as (frames, sample, (_, peak)):
        limits = look.limits(grey_range(sample, peak))
        greys = (to_grey(frame, *limits).repeat(zoom, 0).repeat(zoom, 1) for _, frame in frames)
        _VIDEOS[suffix](path, greys, fps, look.cmap)


def _write_figure(suffix: str, path: Path, content: Export) -> None:
    # By way of memory, since Matplotlib's PDF writer hides a full disk behind an error of its own.
    content.figure().savefig(buffer := io.BytesIO(), format=suffix[1:])
    path.write_bytes(buffer.getvalue())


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


WRITERS: Mapping[str, Callable[[Path, Export], None]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_mat,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    **{suffix: partial(_write_video, suffix) for suffix in _VIDEOS},
    **{suffix: partial(_write_figure, suffix) for suffix in FIGURES},
}
