"""What the array formats hold, known from their headers before anything is read."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynghost.errors import InputError, check_size
from dynghost.files.access import complaints, list_stills, reading

Array = NDArray[Any]
Index = tuple[slice, ...]
MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, eq=False)
class Variable:
    """One array of the file `source`, with its axes in the order that its writer saw.

    A table of text has `labels`, the names of each column; `gaps`, the rows that an empty one
    stood before; and `notes` on how it was read. If it can be read in two ways, each is a
    variable, and `choice` is the option that picks it.
    """

    source: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[Index], Any]
    sliceable: bool = False
    labels: Sequence[Sequence[str]] = ()
    gaps: Sequence[int] = ()
    notes: Sequence[str] = ()
    choice: str = ""

    @classmethod
    def of(cls, source: str, array: Array, name: str = "", **rest: Any) -> "Variable":
        return cls(source, name, array.shape, array.dtype, array.__getitem__, True, **rest)

    def __str__(self) -> str:
        return f"{self.source}:{self.name}" if self.name else self.source

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf" and 0 not in self.shape

    @property
    def matlab(self) -> bool:
        return self.source.lower().endswith(".mat")

    def check(self) -> None:
        if self.dtype.kind not in "biuf":
            kind = "pickled objects, cells or text" if self.dtype.kind == "O" else self.dtype.name
            raise InputError(f"{self}: holds {kind} values; give one array of real numbers")
        if 0 in self.shape:
            raise InputError(f"{self}: the array is empty; give at least one value")

    def read(self, index: Index = ()) -> Array:
        self.check()
        if not (index and self.sliceable):
            check_size(str(self), self.shape, "split it into parts")
        with reading(Path(self.source), "a whole file", check=False):
            values = np.asarray(self.fetch(index))
        if values.dtype.kind not in "biuf":  # A MAT-file's header doesn't tell complex from real.
            raise InputError(f"{self}: holds {values.dtype.name} values; give real numbers")
        return values


def list_variables(path: Path, decimal: str | None = None) -> list[Variable]:
    """`decimal` is "point" or "comma", for text that doesn't show which."""
    suffix = path.suffix.lower()
    if os.path.isdir(path):
        return [_folder(path)]
    with reading(path, f"a {suffix} file"):
        if suffix in TEXT_SUFFIXES:
            from dynghost.files.text import read_text

            return read_text(path, decimal)
        if suffix not in _FORMATS:
            known = ", ".join([*_FORMATS, *TEXT_SUFFIXES])
            raise InputError(f"{path}: unknown format; save it as one of {known}")
        found = list(_FORMATS[suffix](path))
    if not found:
        raise InputError(f"{path}: holds no arrays; save it again with its data")
    return found


def _whole(load: Callable[[], Any]) -> Callable[[Index], Any]:
    once = cache(load)
    return lambda index: once()[index]


def _npy_header(file: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    return read(file)[::2]


def _npy(path: Path) -> Iterator[Variable]:
    def fetch(index: Index) -> Array:
        # Mapping checks the header against the file's length, and can't unpickle.
        return np.array(np.lib.format.open_memmap(path, mode="r")[index])

    with path.open("rb") as file:
        yield Variable(str(path), "", *_npy_header(file), fetch, True)


def _npz(path: Path) -> Iterator[Variable]:
    def loader(member: str) -> Callable[[], Array]:
        def load() -> Array:
            with zipfile.ZipFile(path) as archive, archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        return load

    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                header = _npy_header(file)
            yield Variable(str(path), member.removesuffix(".npy"), *header, _whole(loader(member)))


def _hdf5(path: Path) -> Iterator[Variable]:
    import h5py

    matlab = path.suffix.lower() == ".mat"
    order = -1 if matlab else 1  # MATLAB writes its axes backwards.

    def fetcher(name: str, axes: int) -> Callable[[Index], Array]:
        def fetch(index: Index) -> Array:
            with h5py.File(path, "r") as file:
                values = np.asarray(
                    file[name][(*index, *[slice(None)] * (axes - len(index)))[::order]]
                )
            return values.T if matlab else values

        return fetch

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if not isinstance(item := file[name], h5py.Dataset) or name.startswith("#"):
                continue
            if item.external or item.is_virtual:
                raise InputError(f"{path}: {name} lies in other files; save it in one")
            kind = np.asarray(item.attrs.get("MATLAB_class", "double"), str).item()
            plain = kind in MATLAB_NUMBERS and "MATLAB_sparse" not in item.parent.attrs
            shape = (0,) if item.shape is None or "MATLAB_empty" in item.attrs else item.shape
            dtype = item.dtype if plain else np.dtype(object)
            yield Variable(str(path), name, shape[::order], dtype, fetcher(name, len(shape)), True)


def _mat(path: Path) -> Iterator[Variable]:
    import h5py
    from scipy.io import loadmat, whosmat
    from scipy.sparse import issparse

    if h5py.is_hdf5(path):
        yield from _hdf5(path)
        return

    def loader(name: str) -> Callable[[], Any]:
        def load() -> Any:
            value = loadmat(str(path), variable_names=[name])[name]
            return value.toarray() if issparse(value) else value

        return load

    def fields(name: str, value: Any) -> Iterator[Variable]:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from fields(f"{name}/{field}", value[field].item())
        else:
            yield Variable.of(str(path), np.asarray(value), name)

    for name, shape, kind in whosmat(str(path)):
        if kind == "struct" and shape == (1, 1):
            yield from fields(name, loader(name)())
        else:
            dtype = np.dtype(MATLAB_NUMBERS.get(kind, "f8" if kind == "sparse" else "O"))
            yield Variable(str(path), name, shape, dtype, _whole(loader(name)))


def _tdms(path: Path) -> Iterator[Variable]:
    from nptdms import TdmsFile

    def loader(group: str, channel: str) -> Callable[[], Any]:
        def load() -> Any:
            with complaints("nptdms"), TdmsFile.open(str(path)) as content:
                return content[group][channel][:]

        return load

    with complaints("nptdms"), path.open("rb") as stream:
        groups = TdmsFile.read_metadata(stream).groups()
    for group in groups:
        for channel in group.channels():
            name, load = f"{group.name}/{channel.name}", loader(group.name, channel.name)
            yield Variable(str(path), name, (len(channel),), channel.dtype, _whole(load))


def _tiff(path: Path) -> Iterator[Variable]:
    from dynghost.files.tiff import open_tiff

    shape, dtype, pages = open_tiff(path)

    def fetch(index: Index) -> Any:
        return pages(index[0] if index else slice(None))[(slice(None), *index[1:])]

    yield Variable(str(path), "", shape, dtype, fetch, True)


def _folder(path: Path) -> Variable:
    """Its pictures as one stack, with p2 before p10."""
    from dynghost.files.pictures import read_pictures

    def place(file: Path) -> list[Any]:
        return [int(p) if k % 2 else p for k, p in enumerate(re.split(r"(\d+)", file.stem.lower()))]

    files = sorted(list_stills(path), key=place)
    if not files:
        raise InputError(f"{path}: holds no pictures; give the folder that they are in, or a file")
    first = next(read_pictures(files[0]))

    def picture(file: Path) -> Array:
        found, *more = read_pictures(file)
        if more or (found.shape, found.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{file}: is not one picture of the size and depth of {files[0].name}; "
                "keep only the patterns in that folder"
            )
        return found

    def fetch(index: Index) -> Array:
        return np.stack(
            [picture(file)[index[1:]] for file in files[index[0] if index else slice(None)]]
        )

    return Variable(str(path), "", (len(files), *first.shape), first.dtype, fetch, True)


TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_FORMATS: Mapping[str, Callable[[Path], Iterator[Variable]]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _mat,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".tdms": _tdms,
    ".tif": _tiff,
    ".tiff": _tiff,
}
