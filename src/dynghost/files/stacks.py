"""Pictures as one array: a TIFF stack, a folder, or colour pictures that pack 24 patterns each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynghost.errors import InputError, choose
from dynghost.files.access import TIFF_SUFFIXES, list_stills, reading
from dynghost.files.pictures import read_pictures
from dynghost.files.tiff import tiff_variable
from dynghost.files.variables import Array, Hints, Index, Variable

PLANES = 24
_GREEN_RED_BLUE = [1, 0, 2]
"""TI's controllers show green's bits first, from the lowest, and then red's and blue's."""


def pack_planes(planes: Array) -> Array:
    """Booleans (24, H, W) → a colour picture (H, W, 3)."""
    colours = np.packbits(planes, axis=0, bitorder="little")[_GREEN_RED_BLUE]
    return np.moveaxis(colours, 0, -1)


def unpack_planes(picture: Array) -> Array:
    """A colour picture (H, W, 3) → booleans (24, H, W).

    >>> np.flatnonzero(unpack_planes(np.array([[[2, 1, 128]]], np.uint8)))
    array([ 0,  9, 23])
    """
    colours = np.moveaxis(picture, -1, 0)[_GREEN_RED_BLUE]
    bits = np.uint8(1) << np.arange(8, dtype=np.uint8)  # `np.unpackbits` is slow along axis 0.
    planes = np.ascontiguousarray(colours)[:, None] & bits[:, None, None]
    return planes.astype(bool).reshape(PLANES, *picture.shape[:2])


def read_tiff(path: Path, hints: Hints) -> Iterator[Variable]:
    """Its pages."""
    yield read_stack(path, [path], hints) if hints.bits == 24 else tiff_variable(path, _tags(hints))


def read_folder(path: Path, hints: Hints) -> Variable:
    """Its pictures, with p2 before p10."""

    def place(file: Path) -> list[Any]:
        return [int(p) if k % 2 else p for k, p in enumerate(re.split(r"(\d+)", file.stem.lower()))]

    if not (files := sorted(list_stills(path), key=place)):
        raise InputError(f"{path}: holds no pictures; give the folder that they are in, or a file")
    return read_stack(path, files, hints)


def read_stack(path: Path, files: Sequence[Path], hints: Hints) -> Variable:
    """The patterns in `files`, which have one each or, with `hints.bits`, 24."""
    first = _patterns_in(files[0], hints)
    each = PLANES if hints.bits == 24 else 1

    def patterns_in(file: Path) -> Array:
        found = _patterns_in(file, hints)
        if (found.shape, found.dtype) != ((each, *first.shape[1:]), first.dtype):
            raise InputError(
                f"{file}: is not one picture of the size and depth of {files[0].name}; "
                "keep only the patterns in that folder"
            )
        return found

    def fetch(index: Index) -> Array:
        start, stop, _ = (index[0] if index else slice(None)).indices(each * len(files))
        some = files[start // each : -(-stop // each)]
        patterns = np.concatenate([patterns_in(file)[:, *index[1:]] for file in some])
        return patterns[start % each :][: stop - start]

    notes, padding, inverted = list[str](), 0, False
    if hints.bits == 24:
        notes = ["24 patterns in each picture, from green's lowest bit to red's and blue's"]
        padding = int(np.argmax([plane.any() for plane in patterns_in(files[-1])[::-1]]))
    elif files[0].suffix.lower() in TIFF_SUFFIXES:
        with reading(files[0], "a .tif file"):
            tagged = tiff_variable(files[0], _tags(hints))
        notes, inverted = list(tagged.notes), tagged.white_is_zero
    shape = each * len(files), *first.shape[1:]
    facts: dict[str, Any] = {"stacked": True, "padding": padding, "white_is_zero": inverted}
    return Variable(str(path), "", shape, first.dtype, fetch, True, notes, **facts)


def _tags(hints: Hints) -> bool:
    return choose("zero", hints.zero or "white", {"black": False, "white": True})


def _patterns_in(file: Path, hints: Hints) -> Array:
    from PIL import Image

    if hints.bits == 24 or (hints.bits is None and file.suffix.lower() == ".bmp"):
        with reading(file, f"a {file.suffix} file"), Image.open(file) as image:
            colours = np.asarray(image)[..., :3] if image.mode in ("RGB", "RGBA") else None
            if hints.bits == 24 and (colours is None or getattr(image, "n_frames", 1) > 1):
                raise InputError(f"{file}: is not one 24-bit colour picture; leave out --bits")
        if hints.bits == 24 and colours is not None:
            return unpack_planes(colours)
        # Neither grey, nor one pattern in a pure colour.
        if (
            colours is not None
            and (colours != colours[..., :1]).any()
            and ((colours > 0) & (colours < 255)).any()
        ):
            raise InputError(
                f"{file}: is in colour, and may pack 24 binary patterns; add --bits 24 if it "
                "does, or --bits 8 to read it as one grey pattern"
            )
    return np.stack(list(read_pictures(file, _tags(hints))))
