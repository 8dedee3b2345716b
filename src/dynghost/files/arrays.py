"""Numeric arrays, from memory and from .npy, .h5, .mat and .tif files."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynghost.errors import InputError, check_size
from dynghost.files.access import reading

Array = NDArray[Any]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_array(value: Any, name: str) -> Array:
    """An array, tensor or nested list as a non-empty real array. Masked entries become NaN."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        value = value.numpy()
    if np.ma.is_masked(value):
        value = value.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name}: rows differ in length; give a rectangular array") from error
    _check_layout(name, array.shape, array.dtype)
    return array


def read_array(path: Path, variable: str) -> Array:
    """Read a file's array; `variable` picks one where the format holds several."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file"):
        if suffix not in _READERS:
            raise InputError(f"{path}: unknown format; save it as one of {', '.join(_READERS)}")
        return as_array(_READERS[suffix](path, variable), str(path))


def read_dataset(path: Path, dataset: Any) -> Array:
    """Read an HDF5 dataset, once its header shows that it fits."""
    _check_layout(str(path), dataset.shape, dataset.dtype)
    return np.asarray(dataset[()])


def _check_layout(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{name}: holds {dtype.name} values; give an array of real numbers")
    if 0 in shape:
        raise InputError(f"{name}: the array is empty; give at least one value")
    check_size(name, shape, "split it into parts")


def _pick(path: Path, variable: str, names: Sequence[str]) -> str:
    if variable in names:
        return variable
    if len(names) == 1:
        return names[0]
    raise InputError(
        f"{path}: holds {', '.join(names) or 'nothing'} but no {variable!r}; "
        "save the array alone or under that name"
    )


def _read_npy(path: Path, variable: str) -> Array:
    # Mapping checks the header against the file's length, and can't unpickle.
    mapped = np.lib.format.open_memmap(path, mode="r")
    _check_layout(str(path), mapped.shape, mapped.dtype)
    return np.asarray(np.load(path, allow_pickle=False))


def _read_hdf5(path: Path, variable: str) -> Array:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        datasets = [name for name in names if isinstance(file[name], h5py.Dataset)]
        return read_dataset(path, file[_pick(path, variable, datasets)])


def _read_mat(path: Path, variable: str) -> Array:
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import matfile_version

    if matfile_version(str(path))[0] == 2:
        raise InputError(f"{path}: is a v7.3 MAT-file; save it with -v7")
    shapes = {name: shape for name, shape, _ in whosmat(str(path))}
    name = _pick(path, variable, list(shapes))
    check_size(str(path), shapes[name], "split it into parts")
    return np.asarray(loadmat(str(path), variable_names=[name])[name])


def _read_tiff(path: Path, variable: str) -> Array:
    from dynghost.files.tiff import read_tiff

    return read_tiff(path, grey=False)


_READERS: Mapping[str, Callable[[Path, str], Array]] = {
    ".npy": _read_npy,
    ".h5": _read_hdf5,
    ".hdf5": _read_hdf5,
    ".mat": _read_mat,
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
}
