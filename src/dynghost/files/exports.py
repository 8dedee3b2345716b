"""Writing frames, chunk by chunk: as numbers, a video, a figure or a folder."""

import io
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from dynghost.errors import InputError, check_memory, check_number
from dynghost.files.access import check_output, writing
from dynghost.files.arrays import Array
from dynghost.files.content import Export as Export
from dynghost.files.folders import check_folder, folder_in_place, write_frames
from dynghost.files.looks import VIDEO_FPS, Look
from dynghost.files.numbers import NUMBERS
from dynghost.files.portrayals import PHASE_CMAP, PHASE_RANGE
from dynghost.files.shades import SAMPLES, grey_range, to_grey
from dynghost.files.videos import FASTEST, enlargement, write_gif, write_mp4

FIGURES = (".png", ".pdf", ".svg")
_VIDEOS = {".gif": write_gif, ".mp4": write_mp4}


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
        look.check_only(["frames", "range", "show"], f"{path}: a folder of frames")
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
            look.check_only(["frames", "cmap", "range", "zoom", "show"], f"{path}: a video")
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
    if suffix in FIGURES and not folder and content.channels and not content.portrayal.colour:
        _check_glyphs(path, content.channels.names)
    if folder or is_folder(path):
        return _write_folder(path, content)
    if suffix == ".mat" and np.dtype(content.dtype).itemsize * math.prod(content.shape) >= 2**31:
        raise InputError(
            f"{path}: a MAT-file holds 2 GiB a variable; write .h5, which MATLAB reads"
        )
    if suffix == ".mat":
        check_memory(str(path), content.shape, 16, "write .h5, which goes chunk by chunk")
    with writing(path) as draft:
        WRITERS[suffix](draft, content)


@contextmanager
def _spooled(
    path: Path, content: Export, shown: Callable[[Array], Array]
) -> Iterator[tuple[Iterator[tuple[int, Array]], Array, tuple[float, float]]]:
    """The chosen frames as `shown`, with their numbers; sampled values; and their extremes.

    A scale is known only after the last frame, so the frames wait in a file beside `path`.
    """
    numbers = content.look.numbers(content.count)
    size = shown(np.zeros(content.shape[len(content.leading) :], content.dtype)).shape
    stride, chosen = len(numbers) * math.prod(size) // SAMPLES | 1, set(numbers)
    samples, least, most = list[Array](), math.inf, -math.inf
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for number, frame in enumerate(content.frames()):
            if number in chosen:
                frame = shown(frame)
                spool.write(frame.astype(np.float32).tobytes())
                samples.append(frame.ravel()[-len(samples) * frame.size % stride :: stride].copy())
                least, most = min(least, float(frame.min())), max(most, float(frame.max()))
        spool.seek(0)
        blocks = (np.frombuffer(spool.read(4 * math.prod(size)), np.float32) for _ in numbers)
        frames = zip(numbers, (block.reshape(size) for block in blocks), strict=True)
        yield frames, np.concatenate(samples), (least, most)


def _write_folder(path: Path, content: Export) -> None:
    portrayal, planes = content.portrayal, content.planes
    # These are for measuring, so by default no plane is dropped, and nothing is clipped.
    apart = (
        planes.several and content.look.show is None and (planes.is_complex or not portrayal.colour)
    )
    with (
        folder_in_place(path) as draft,
        _spooled(draft, content, planes.split if apart else portrayal.pictures) as (
            frames,
            _,
            (least, most),
        ),
    ):
        limits = content.look.limits((min(least, 0), most))
        write_frames(draft, frames, content.count, *limits, planes.titles() if apart else ())


def _write_video(suffix: str, path: Path, content: Export) -> None:
    look, shown = content.look, content.portrayal
    check_number("a video's fps", fps := min(look.fps or VIDEO_FPS, FASTEST[suffix]), 0.01)
    zoom = enlargement(content.size, look.zoom)
    with _spooled(path, content, shown.pictures) as (frames, sample, (_, peak)):
        limits = look.limits(PHASE_RANGE if shown.is_phase else grey_range(sample, peak))
        greys = (to_grey(frame, *limits).repeat(zoom, 0).repeat(zoom, 1) for _, frame in frames)
        _VIDEOS[suffix](path, greys, fps, look.cmap or (PHASE_CMAP if shown.is_phase else None))


def _write_figure(suffix: str, path: Path, content: Export) -> None:
    # By way of memory, since Matplotlib's PDF writer hides a full disk behind an error of its own.
    content.figure().savefig(buffer := io.BytesIO(), format=suffix[1:])
    path.write_bytes(buffer.getvalue())


WRITERS: Mapping[str, Callable[[Path, Export], None]] = {
    **NUMBERS,
    **{suffix: partial(_write_video, suffix) for suffix in _VIDEOS},
    **{suffix: partial(_write_figure, suffix) for suffix in FIGURES},
}
