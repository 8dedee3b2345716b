"""From a file's suffix to its reader."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from dynghost.errors import InputError
from dynghost.files import binary, labview, stacks, text
from dynghost.files.access import STILL_SUFFIXES, TIFF_SUFFIXES, reading
from dynghost.files.variables import Hints, Variable


def _read_mat(path: Path, hints: Hints) -> Iterable[Variable]:
    from dynghost.files.matlab import read_mat  # Its libraries are slow to load.

    return read_mat(path, hints)


TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
READERS: Mapping[str, Callable[[Path, Hints], Iterable[Variable]]] = {
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".mat": _read_mat,
    ".h5": binary.read_hdf5,
    ".hdf5": binary.read_hdf5,
    ".tdms": labview.read_tdms,
    ".lvm": labview.read_lvm,
    **dict.fromkeys(TIFF_SUFFIXES, stacks.read_tiff),
    **dict.fromkeys(TEXT_SUFFIXES, text.read_text),
}


_LISTED = ContextVar[dict[tuple[Path, str], list[Variable]]]("listed")


@contextmanager
def each_file_once() -> Iterator[None]:
    """Within this, a file that is opened again is not parsed or unpacked again."""
    token = _LISTED.set({})
    try:
        yield
    finally:
        _LISTED.reset(token)


def list_variables(path: Path, hints: Hints) -> list[Variable]:
    """The arrays of a file, or a folder's pictures as one stack."""
    listed = _LISTED.get({})
    if (key := (path, repr(hints))) not in listed:
        listed[key] = _variables(path, hints)
    return list(listed[key])


def _variables(path: Path, hints: Hints) -> list[Variable]:
    suffix = path.suffix.lower()
    if os.path.isdir(path):
        return [stacks.read_folder(path, hints)]
    with reading(path, f"a {suffix} file"):
        if hints.dtype is not None and (suffix not in READERS or suffix == ".dat"):
            return [binary.read_raw(path, hints.dtype)]
        if suffix in STILL_SUFFIXES and hints.bits == 24:
            return [stacks.read_stack(path, [path], hints)]
        if suffix == ".ptu":
            raise InputError(f"{path}: holds time tags, which can only stand for the buckets")
        if suffix == ".bmp":
            raise InputError(f"{path}: is one picture; if it packs 24 patterns, add --bits 24")
        if suffix not in READERS:
            raise InputError(
                f"{path}: unknown format; save it as one of {', '.join(READERS)}, .ptu, "
                "or for raw binary buckets give --dtype"
            )
        found = list(READERS[suffix](path, hints))
    if not found:
        raise InputError(f"{path}: holds no arrays; save it again with its data")
    return found
