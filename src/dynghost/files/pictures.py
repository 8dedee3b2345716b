"""Grey frames from stills, video files and TIFF stacks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dynghost.errors import InputError, check_size
from dynghost.files.access import reading
from dynghost.files.arrays import Array

STILL_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".webp")
VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".gif")
TIFF_SUFFIXES = (".tif", ".tiff")
PICTURE_SUFFIXES = STILL_SUFFIXES + VIDEO_SUFFIXES + TIFF_SUFFIXES

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_pictures(path: Path) -> Iterator[Array]:
    """Yield a file's frames, each (H, W), grey, in the file's own number type."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file"):
        if suffix in VIDEO_SUFFIXES:
            yield from _video(path)
        elif suffix in TIFF_SUFFIXES:
            yield from _tiff(path)
        elif suffix in STILL_SUFFIXES:
            yield _still(path)
        else:
            raise InputError(f"{path}: unknown format; use one of {', '.join(PICTURE_SUFFIXES)}")


def _video(path: Path) -> Iterator[Array]:
    import av

    # An open file, since FFmpeg would take a name with a colon for a protocol.
    with path.open("rb") as file, av.open(file, "r") as container:
        stream = container.streams.video[0]
        packets = 0
        for packet in container.demux(stream):
            packets += packet.size > 0
            for frame in packet.decode():
                yield np.rot90(frame.to_ndarray(format="gray"), round(frame.rotation / 90))
        if packets < stream.frames and container.format.name.startswith("mov"):
            raise ValueError(f"{packets} of its {stream.frames} frames are there")


def _tiff(path: Path) -> Iterator[Array]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        # Acquisition programs that append page by page make a series of each.
        for series in file.series:
            if series.keyframe.shape != file.series[0].keyframe.shape:
                continue  # A thumbnail.
            check_size(str(path), series.shape, "split it into parts")
            stack = series.asarray()
            if "S" in series.axes:
                stack = np.moveaxis(stack, series.axes.index("S"), -1)
                if series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
                    stack = stack[..., 0]
                else:
                    stack = (stack[..., :3] @ _LUMA + 0.5 * (stack.dtype.kind in "iu")).astype(
                        stack.dtype
                    )
            yield from stack.reshape(-1, *stack.shape[-2:])


def _still(path: Path) -> Array:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
        deep = upright.mode.startswith(("I", "F"))
        return np.asarray(upright if deep else upright.convert("L"))
