"""GIF and MP4, from pictures of bytes: greys (H, W), or colours (H, W, 3)."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.files.shades import palette

FASTEST = {".gif": 50, ".mp4": 60}
"""Frames a second. Viewers slow a faster GIF to a crawl, and screens drop a faster MP4's frames."""
_LEAST_SIDE = 256
"""Players blur a smaller video as they enlarge it, and Windows' decoder refuses one under 48."""
_USUAL_LONGEST, _LONGEST = 4096, 8192
"""The longest side that common decoders take, and that `zoom` may ask for."""
_H264 = {"crf": "10", "preset": "veryfast"}
"""On real video this keeps 50 dB, in half the time of the usual preset."""
_BT601 = 6
"""FFmpeg's number for the colours that it converts to. Untold, players guess by the size."""


def enlargement(size: tuple[int, ...], zoom: int | None) -> int:
    """`zoom`, or else the least whole factor that brings both sides to 256 pixels.

    >>> enlargement((32, 48), None), enlargement((100, 300), None), enlargement((1, 1024), None)
    (8, 3, 4)
    """
    if zoom is None:
        return max(1, min(-(-_LEAST_SIDE // min(size)), _USUAL_LONGEST // max(size)))
    if zoom > (most := max(1, _LONGEST // max(size))):
        raise InputError(f"a video can be {_LONGEST} pixels wide or high; lower zoom to {most}")
    return zoom


def write_gif(path: Path, pictures: Iterable[Array], fps: float, cmap: str | None) -> None:
    import av

    # GIF counts in hundredths of a second.
    rate = Fraction(100, round(100 / fps))
    greys = palette(cmap)
    with path.open("wb") as file, av.open(file, "w", format="gif") as container:
        stream: Any = container.add_stream("gif", rate)
        for number, picture in enumerate(pictures):
            if not number:
                stream.pix_fmt, (stream.height, stream.width) = "pal8", picture.shape[:2]
            places, colours = (picture, greys) if picture.ndim == 2 else _with_palette(picture)
            colours = np.insert(colours, 0, 255, axis=1)  # Opacity comes first.
            frame = av.VideoFrame.from_ndarray((places, colours), "pal8")  # type: ignore[arg-type]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _with_palette(picture: Array) -> tuple[Array, Array]:
    """Colours (H, W, 3) as places (H, W) in a palette (256, 3) that suits them."""
    from PIL import Image

    image = Image.fromarray(picture).quantize(256, dither=Image.Dither.NONE)
    colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    return np.array(image), np.pad(colours, [(0, 256 - len(colours)), (0, 0)])


def write_mp4(path: Path, pictures: Iterable[Array], fps: float, cmap: str | None) -> None:
    import av

    colours, rate = palette(cmap), Fraction(fps).limit_denominator(1001)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate, _H264)
        for number, picture in enumerate(pictures):
            # The one pixel format that every player takes needs even sides.
            rgb = colours.take(picture, 0) if picture.ndim == 2 else picture
            even = np.pad(rgb, [(0, side % 2) for side in rgb.shape[:2]] + [(0, 0)], "edge")
            if not number:
                stream.pix_fmt, (stream.height, stream.width) = "yuv420p", even.shape[:2]
                stream.codec_context.colorspace = _BT601
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        container.mux(stream.encode())
