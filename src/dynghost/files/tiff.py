"""TIFF stacks, however their writer split them."""

import logging
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from dynghost.errors import check_size

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_tiff(path: Path, grey: bool) -> NDArray[np.generic]:
    """The pages, in the file's own number type. `grey` merges their colours."""
    damage = []

    def listen(record: logging.LogRecord) -> bool:
        # tifffile reads what it can of a cut-off file, and only logs that it did.
        if record.levelno >= logging.ERROR or "corrupt" in record.getMessage():
            damage.append(record.getMessage())
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(listen)
    try:
        with tifffile.TiffFile(path) as file:
            # Programs that append page by page make a series of each. Thumbnails are smaller.
            size = file.series[0].keyframe.shape
            parts = [series for series in file.series if series.keyframe.shape == size]
            check_size(str(path), [sum(series.size for series in parts)], "split it into parts")
            stacks = [_grey(series) if grey else series.asarray() for series in parts]
    finally:
        logger.removeFilter(listen)
    if damage:
        raise ValueError("pages are missing")
    if len(stacks) == 1:
        return stacks[0]
    return np.concatenate([stack.reshape(-1, *stack.shape[-2:]) for stack in stacks])


def _grey(series: tifffile.TiffPageSeries) -> NDArray[np.generic]:
    stack = series.asarray()
    if "S" not in series.axes:
        return stack
    stack = np.moveaxis(stack, series.axes.index("S"), -1)
    if series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
        return stack[..., 0]
    return (stack[..., :3] @ _LUMA + 0.5 * (stack.dtype.kind in "iu")).astype(stack.dtype)
