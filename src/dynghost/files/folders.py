"""A folder of 16-bit pictures, one a frame, written whole or not at all."""

import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dynghost.errors import InputError
from dynghost.files.access import input_files
from dynghost.files.arrays import Array
from dynghost.files.measurements import PNG_TAG
from dynghost.files.shades import to_grey

_SCALE, _FORMAT = "scale.json", "dynghost frames"


def check_folder(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, a folder that can't be written or holds more than earlier frames."""
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    with _draft(path):
        if any(file.resolve().parent == path.resolve() for file in input_files(inputs)):
            raise InputError(f"{path}: holds an input, which would be lost; choose another output")
        _check_replaceable(path)


@contextmanager
def folder_in_place(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which becomes `path` only once it is complete."""
    with _draft(path) as draft:
        new, old, place = draft / "new", draft / "old", path.resolve()
        new.mkdir()
        yield new
        _check_replaceable(path)  # Again, since the frames may have taken long.
        try:
            if place.exists():
                place.rename(old)
            new.rename(place)
        except BaseException:
            if old.exists():
                old.rename(place)
            raise


def write_frames(
    folder: Path,
    frames: Iterable[tuple[int, Array]],
    total: int,
    low: float,
    high: float,
    planes: Sequence[str] = (),
) -> None:
    """Write numbered frames as PNGs from `low` to `high`, and the scale that undoes that.

    A frame is (H, W), or (H, W, 3) in colour, or (P, H, W) with a file for each of `planes`.
    """
    from imagecodecs import png_encode
    from PIL import Image, PngImagePlugin

    tag = PngImagePlugin.PngInfo()
    tag.add_text("Software", PNG_TAG["Software"])
    ends = [f"_{k + 1:0{len(str(len(planes)))}d}" for k in range(len(planes))] or [""]
    for number, frame in frames:
        for end, values in zip(ends, frame if planes else [frame], strict=True):
            picture = to_grey(values, low, high, np.uint16)
            file = folder / f"frame_{number:0{max(4, len(str(total)))}d}{end}.png"
            if picture.ndim == 3:  # Pillow keeps only 8 bits of a colour.
                file.write_bytes(png_encode(picture, level=3))
            else:  # The low bytes are noise, in which a longer search finds nothing more.
                Image.fromarray(picture).save(file, compress_type=zlib.Z_RLE, pnginfo=tag)
    scale: dict[str, object] = {"format": _FORMAT, "value": "offset + step * pixel", "offset": low}
    scale |= {"step": (high - low) / 65535} | ({"channels": planes} if planes else {})
    (folder / _SCALE).write_text(json.dumps(scale, indent=1))


def _check_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path}: is a file; name a new folder, or end the name in a format")
    names = set(os.listdir(path)) if path.exists() else set()
    others = [name for name in names - {_SCALE} if not re.fullmatch(r"frame_\d+(_\d+)?\.png", name)]
    # A camera's pictures may have the same names, but not the scale beside them.
    ours = _SCALE in names and not others and _FORMAT.encode() in (path / _SCALE).read_bytes()
    if names and not ours:
        raise InputError(f"{path}: holds other files, which would be lost; choose a new folder")
    if path.resolve() == Path.cwd():
        raise InputError(f"{path}: is the current folder; name a new one in it")


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    try:
        draft = path.resolve().parent / f".{uuid.uuid4().hex}.part"
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{path}: can't be written ({error.strerror}); free some space or choose another place"
        ) from error
