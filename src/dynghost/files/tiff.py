"""TIFF stacks, however their writer split them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from dynghost.errors import check_size
from dynghost.files.access import complaints

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_tiff(path: Path, grey: bool) -> NDArray[np.generic]:
    """The pages, in the file's own number type. `grey` merges their colours."""
    with complaints("tifffile"), tifffile.TiffFile(path) as file:
        parts = _parts(file)
        check_size(str(path), [sum(series.size for series in parts)], "split it into parts")
        stacks = [_grey(series) if grey else series.asarray() for series in parts]
    if len(stacks) == 1:
        return stacks[0]
    return np.concatenate([stack.reshape(-1, *stack.shape[-2:]) for stack in stacks])


def open_tiff(path: Path) -> tuple[tuple[int, ...], np.dtype[Any], Callable[[slice], Any]]:
    """The shape, the number type, and a reader of slices along the first axis."""
    with complaints("tifffile"), tifffile.TiffFile(path) as file:
        parts, pages = _parts(file), len(file.pages)
        first = parts[0]
        # tifffile itself stores any array with a side of 3 or 4 as if that were colour.
        grey = first.axes.endswith("S") and (pages > 1 or not file.is_shaped)
        shape = first.shape[:-1] if grey else first.shape
        if len(parts) > 1:
            shape = (sum(part.size for part in parts) // first.keyframe.size, *shape[-2:])
        paged = len(shape) == 3 and shape == (pages, *first.keyframe.shape)
    whole = cache(lambda: read_tiff(path, grey))

    def read(part: slice) -> Any:
        if not paged:
            return whole()[part]
        with complaints("tifffile"), tifffile.TiffFile(path) as file:
            return np.stack([file.pages[k].asarray() for k in range(pages)[part]])

    return shape, first.dtype, read


def _parts(file: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """Programs that append page by page make a series of each. Thumbnails are smaller."""
    size = file.series[0].keyframe.shape
    return [series for series in file.series if series.keyframe.shape == size]


def _grey(series: tifffile.TiffPageSeries) -> NDArray[np.generic]:
    stack = series.asarray()
    if "S" not in series.axes:
        return stack
    stack = np.moveaxis(stack, series.axes.index("S"), -1)
    if series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
        return stack[..., 0]
    return (stack[..., :3] @ _LUMA + 0.5 * (stack.dtype.kind in "iu")).astype(stack.dtype)
