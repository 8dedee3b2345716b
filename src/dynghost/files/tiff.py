"""TIFF stacks as a viewer shows them, however their writer split them."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dynghost.errors import InputError, check_size
from dynghost.files.access import overheard, reading
from dynghost.files.variables import Array, Index, Variable, read_once

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

_MINISWHITE, _RGB, _PALETTE, _YCBCR = 0, 2, 3, 6
"""Values of the tag PhotometricInterpretation."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_tiff(path: Path, grey: bool, as_tagged: bool = True) -> Array:
    """All pages.

    Args:
        path: The file.
        grey: Merge the colours of each pixel.
        as_tagged: Invert pages that are tagged white-is-zero.
    """
    with _opened(path) as file:
        parts = _parts(file)
        check_size(str(path), [sum(series.size for series in parts)], "split it into parts")
        stacks = []
        for series in parts:
            stack = _as_shown(path, series.asarray(), series.keyframe, as_tagged)
            stacks.append(_merged(stack, series) if grey and "S" in series.axes else stack)
    if len(stacks) == 1:
        return stacks[0]
    return np.concatenate([stack.reshape(-1, *stack.shape[-2:]) for stack in stacks])


def read_colours(path: Path) -> Array:
    """All pages as (n, H, W, 3): red, green and blue, which are the same in a grey file."""
    stacks = []
    with _opened(path) as file:
        check_size(str(path), [sum(series.size for series in _parts(file))], "split it into parts")
        for series in _parts(file):
            sides, page = dict(zip(series.axes, series.shape, strict=True)), series.keyframe
            # ImageJ keeps colours as an axis of channels.
            axis = "S" if sides.get("S", 1) >= 3 else "C" if sides.get("C") == 3 else ""
            if page.photometric == _PALETTE:
                stack = _palette(page)[series.asarray()]
            elif axis:
                stack = np.moveaxis(series.asarray(), series.axes.index(axis), -1)[..., :3]
            else:
                stack = _as_shown(path, series.asarray(), page, True)
                stack = np.stack([_merged(stack, series) if "S" in sides else stack] * 3, -1)
            stacks.append(stack.reshape(-1, *stack.shape[-3:]))
    return np.concatenate(stacks)


def read_hyperstack(path: Path) -> tuple[Array, bool] | None:
    """ImageJ's stack with its channels last, and whether any are left; None if it has none.

    Channels that are labelled real and imaginary in turn become complex values.
    """
    with reading(path, "a TIFF file"), _opened(path) as file:
        series = file.series[0]
        if not (file.is_imagej and "C" in series.axes):
            return None
        check_size(str(path), series.shape, "split it into parts")
        stack = np.moveaxis(series.asarray(), series.axes.index("C"), -1)
        labels = (file.imagej_metadata or {}).get("Labels", [])[:2]
    if [label.split(" ")[-1] for label in labels] != ["real", "imaginary"]:
        return stack, True
    stack = stack[..., 0::2] + 1j * stack[..., 1::2]
    return (stack[..., 0], False) if labels[0] == "real" else (stack, True)


def tiff_variable(path: Path, as_tagged: bool) -> Variable:
    """The stack as an array, which is read page by page where its first axis is the pages."""
    with _opened(path) as file:
        parts, pages = _parts(file), len(file.pages)
        first, kind = parts[0], parts[0].keyframe.photometric
        # tifffile itself stores any array with a side of 3 or 4 as if that were colour.
        grey = "S" in first.axes and (
            not file.is_shaped or (pages > 1 and first.axes.endswith("S"))
        )
        sides = zip(first.shape, first.axes, strict=True)
        shape = tuple(side for side, axis in sides if not (grey and axis == "S"))
        if len(parts) > 1:
            shape = (sum(part.size for part in parts) // first.keyframe.size, *shape[-2:])
        paged = len(shape) == 3 and shape == (pages, *first.keyframe.shape)

    def fetch_pages(index: Index) -> Array:
        with _opened(path) as file:
            some = (file.pages[k] for k in range(pages)[index[0] if index else slice(None)])
            shown = (_as_shown(path, page.asarray(), page.keyframe, as_tagged) for page in some)
            return np.stack([page[index[1:]] for page in shown])

    inverted = as_tagged and kind == _MINISWHITE
    return Variable(
        str(path),
        "",
        shape,
        np.dtype(np.uint8) if kind == _PALETTE else first.dtype,
        fetch_pages if paged else read_once(lambda: read_tiff(path, grey, as_tagged)),
        True,
        notes=["inverted, since it is tagged white-is-zero"] * inverted
        + ["through its palette"] * (kind == _PALETTE),
        white_is_zero=inverted,
    )


def to_luma(colours: Array) -> Array:
    """(..., 3 or 4) → (...), in the same number type."""
    return (colours[..., :3] @ _LUMA + 0.5 * (colours.dtype.kind in "iu")).astype(colours.dtype)


@contextmanager
def _opened(path: Path) -> Iterator["TiffFile"]:
    """tifffile reads what it can of a cut-off file, and only logs that it did."""
    import tifffile

    with overheard("tifffile") as said, tifffile.TiffFile(path) as file:
        yield file
    if any(record.levelno >= ERROR or "corrupt" in record.getMessage() for record in said):
        raise ValueError("part of it is missing")


def _parts(file: "TiffFile") -> list["TiffPageSeries"]:
    """Programs that append page by page make a series of each. Thumbnails are smaller."""
    size = file.series[0].keyframe.shape
    return [series for series in file.series if series.keyframe.shape == size]


def _palette(page: Any) -> Array:
    # Its colours have 16 bits, though some programs fill in only the lower 8.
    return np.asarray(page.colormap.T >> (8 * int(page.colormap.max() > 255)), np.uint8)


def _as_shown(path: Path, values: Array, page: Any, as_tagged: bool) -> Array:
    if page.photometric == _PALETTE:
        return to_luma(_palette(page)).take(values)
    if page.photometric != _MINISWHITE or not as_tagged:
        return values
    if values.dtype.kind not in "bu":
        raise InputError(
            f"{path}: is tagged white-is-zero, but {values.dtype.name} values have no black; "
            "save it as black-is-zero, or for patterns add --zero black"
        )
    return ~values if values.dtype == bool else (2**page.bitspersample - 1) - values


def _merged(stack: Array, series: "TiffPageSeries") -> Array:
    stack = np.moveaxis(stack, series.axes.index("S"), -1)
    coloured = series.keyframe.photometric in (_RGB, _YCBCR)
    return to_luma(stack) if coloured else stack[..., 0]
