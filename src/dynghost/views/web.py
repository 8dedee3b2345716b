"""What both pages share: their templates, and frames in a form that needs no other file."""

import base64
import io
import math
import zlib
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dynghost.files.arrays import Array
from dynghost.files.portrayals import PHASE_CMAP
from dynghost.files.shades import ERROR_CMAP, UNKNOWN, palette, to_grey

MAX_SIDE = 512
_UNKNOWN_CODE = 2**16 - 1
_CLIPPED_COLOURS = np.array([(255, 40, 40), (0, 255, 255), (255, 0, 255)])
"""For clipped highlights: the first that is far from all of a colour map."""
_TEMPLATES = Environment(
    loader=PackageLoader("dynghost.views", "pages"), autoescape=True, undefined=StrictUndefined
)


def render(page: str, **values: Any) -> str:
    """Fill in a template of the folder `pages`. Text among the values is escaped."""
    # A file's name may hold bytes that are no text.
    return _TEMPLATES.get_template(page).render(values).encode(errors="replace").decode()


def colours(cmap: str | None) -> dict[str, Any]:
    """The RGB colours for picture.js: three colour maps, and clipped and unknown pixels."""
    own = palette(cmap)
    far = np.linalg.norm(_CLIPPED_COLOURS[:, None] - own.astype(int), axis=2).min(1).clip(max=140)
    return {
        "brightness": own.tolist(),
        "error": palette(ERROR_CMAP).tolist(),
        "phase": palette(cmap or PHASE_CMAP).tolist(),
        "clipped": _CLIPPED_COLOURS[far.argmax()].tolist(),
        "unknown": list(bytes.fromhex(UNKNOWN[1:])),
    }


def binning(size: tuple[int, ...]) -> int:
    """The side, in pixels, of the blocks that are averaged so that a frame fits `MAX_SIDE`."""
    return -(-max(size) // MAX_SIDE)


def binned(frames: Array) -> Array:
    """Frames (n, H, W), or (n, H, W, 3), as (n or 3n, h, w) within `MAX_SIDE`."""
    frames = (
        np.moveaxis(frames, 3, 1).reshape(-1, *frames.shape[1:3]) if frames.ndim == 4 else frames
    )
    if (factor := binning(frames.shape[1:])) == 1:
        return frames
    images = (Image.fromarray(frame.astype(np.float32)) for frame in frames)
    return np.stack([np.asarray(image.reduce(factor)) for image in images])


def pack(frames: Array, limits: tuple[float, float], levels: int) -> dict[str, Any]:
    """Frames (n, H, W), or (n, H, W, 3) in colour, for `unpack` in picture.js, with their values.

    Args:
        frames: Values that aren't finite stand for "unknown".
        limits: The ends of the colour bar. Values past them are kept too.
        levels: How many values to tell apart between those ends.
    """
    layers, frames = 3 if frames.ndim == 4 else 1, binned(frames)
    known, (low, high) = np.isfinite(frames), sorted(limits)
    least = float(frames.min(initial=low, where=known))
    most = float(frames.max(initial=high, where=known))
    step = max((high - low) / levels, (most - least) / (_UNKNOWN_CODE - 4))
    # The bar's top is one of the levels, or rounding would make pixels look clipped.
    least = high - step * math.ceil((high - least) / step)
    codes = np.where(known, np.rint((frames - least) / step), _UNKNOWN_CODE).astype("<u2")
    # Neighbours are alike, so the high and the low bytes of their differences deflate well.
    differences = np.diff(codes.ravel(), prepend=np.uint16(0)).view(np.uint8).reshape(-1, 2)
    data = base64.b64encode(zlib.compress(differences.T.tobytes(), 1)).decode()
    return {
        "shape": codes.shape,
        "layers": layers,
        "least": least,
        "step": step,
        "limits": limits,
        "data": data,
    }


def thumbnail(frame: Array, black: float, white: float, side: int = 128) -> str:
    """A data URL of a small grey picture."""
    image, buffer = Image.fromarray(to_grey(frame, black, white)), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
