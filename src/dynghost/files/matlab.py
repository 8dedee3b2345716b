"""MAT-files of every version, through mat-io."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dynghost.files.binary import dataset_variable, datasets
from dynghost.files.hdf5 import open_hdf5
from dynghost.files.variables import Array, Hints, Variable, read_once

_NUMBERS = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_mat(path: Path, hints: Hints) -> Iterator[Variable]:
    """Each array, also from within structs and cells. Objects are listed, and left unread."""
    if h5py.is_hdf5(path):
        yield from _version_7_3(path)
        return
    from matio import whosmat

    for name, (shape, kind) in whosmat(path).items():
        if kind in ("struct", "cell"):
            yield from _unpacked(path, name, _load(path, name))
        elif kind in _NUMBERS:
            dtype = np.dtype(_NUMBERS[kind])
            fetch = read_once(partial(_load_dense, path, name, dtype))
            yield Variable(str(path), name, tuple(shape), dtype, fetch)
        elif kind.startswith("complex"):
            fetch = read_once(partial(_load_dense, path, name, np.dtype(complex)))
            yield Variable(str(path), name, tuple(shape), np.dtype(complex), fetch)
        else:
            yield _other(path, name)


def _version_7_3(path: Path) -> Iterator[Variable]:
    """Plain arrays may be too large for memory, and are read in parts. mat-io reads the rest."""
    with open_hdf5(path) as file:
        packed = set()
        for name, dataset in datasets(path, file):
            top, kind = name.split("/")[0], _class_of(dataset)
            if top.startswith("#") or _class_of(file[top]) not in (*_NUMBERS, "struct", "cell"):
                yield from [_other(path, top)] * (name == top)
            elif h5py.check_ref_dtype(dataset.dtype) or "MATLAB_sparse" in dataset.parent.attrs:
                packed.add(top)
            elif kind in _NUMBERS and "MATLAB_empty" not in dataset.attrs:
                yield dataset_variable(path, name, dataset, backwards=True)
            else:
                yield _other(path, name)
        for top in sorted(packed):
            found = _unpacked(path, top, _load(path, top))
            yield from (v for v in found if not _is_plain(file.get(v.name)))


def _class_of(item: Any) -> str:
    usual = "double" if isinstance(item, h5py.Dataset) else "struct"
    return str(np.asarray(item.attrs.get("MATLAB_class", usual), str).item())


def _is_plain(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and not h5py.check_ref_dtype(item.dtype)


def _load(path: Path, name: str) -> Any:
    from matio import load_from_mat

    with warnings.catch_warnings(action="ignore"):  # They are about objects, which we leave.
        return load_from_mat(path, variable_names=[name], raw_data=True)[name]


def _load_dense(path: Path, name: str, dtype: np.dtype[Any]) -> Array:
    """SciPy gives the numbers as they are stored, where mat-io would copy all to their class."""
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):
        values = _dense(loadmat(path, appendmat=False, variable_names=[name])[name])
    return values if values.dtype.kind == "c" else values.astype(dtype, copy=False)


def _dense(value: Any) -> Array:
    if not hasattr(value, "toarray"):
        return value
    # SciPy trusts a sparse matrix's indices unless it is asked to check them.
    (matrix := value.tocsc()).check_format()
    return matrix.toarray()


def _other(path: Path, name: str) -> Variable:
    return Variable.of(str(path), np.empty((), object), name)


def _is_numbers(value: Any) -> bool:
    return hasattr(value, "shape") and getattr(value, "dtype", np.dtype(object)).kind in "biufc"


def _unpacked(path: Path, name: str, value: Any) -> Iterator[Variable]:
    """A field of a struct array is taken as a cell array, and cells of one size as a stack."""
    if _is_numbers(value):
        fetch = read_once(partial(_dense, value))
        yield Variable(str(path), name, value.shape, value.dtype, fetch)
    elif type(value) is not np.ndarray or not value.size or value.dtype.kind not in "OV":
        yield _other(path, name)
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _unpacked(path, f"{name}/{field}", value[field])
    elif value.size == 1:
        yield from _unpacked(path, name, value.item())
    elif all(_is_numbers(cell) and cell.shape == value.flat[0].shape for cell in value.flat):
        yield _stacked(path, name, value)
    elif all(isinstance(cell, np.ndarray) and cell.dtype.kind == "U" for cell in value.flat):
        yield _other(path, name)
    else:
        for number, cell in enumerate(value.ravel("F"), 1):
            yield from _unpacked(path, f"{name}/{number}", cell)


def _stacked(path: Path, name: str, cells: Array) -> Variable:
    """Cells of H×W give (n, H, W), and cells of H×W×M, which are sets, give (n, M, H, W)."""
    each = cells.flat[0].shape
    order = [*range(2, len(each)), 0, 1]
    shape = tuple(side for side in (*cells.shape, *(each[k] for k in order)) if side != 1)
    dtype = np.result_type(*{cell.dtype for cell in cells.flat})

    def load() -> Array:
        return np.stack([_dense(cell).transpose(order) for cell in cells.flat]).reshape(shape)

    notes = [f"{cells.size} cells or elements as one stack"]
    return Variable(str(path), name, shape, dtype, read_once(load), notes=notes, stacked=True)
