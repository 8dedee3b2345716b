"""Writers of the frames' own numbers: NumPy's formats, HDF5, MAT-files and TIFF."""

import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from dynghost.files.content import Export


def _fill(
    content: Export,
    make: Callable[[tuple[int, ...], Any, str], Any],
    check: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Put each chunk in its place, in arrays that `make` gives for a shape, a type and a name."""
    arrays, done, leading = {}, 0, content.leading
    for chunk in content.chunks(True):
        for name, values in chunk.items():
            if name not in arrays:
                arrays[name] = make((*leading, *values.shape[1:]), values.dtype, name)
            if len(leading) == 1:
                arrays[name][done : done + len(values)] = values
            else:
                for number, value in enumerate(values, done):
                    arrays[name][np.unravel_index(number, leading)] = value
        done += len(chunk[content.name])
        check()
    return arrays


def _axis(content: Export, text: Any) -> dict[str, Any]:
    """The channels' `wavelengths` and their names as `channels`, in the type `text`."""
    if (axis := content.channels) is None:
        return {}
    wavelengths = {"wavelengths": np.array(axis.wavelengths)} if axis.wavelengths else {}
    return wavelengths | {"channels": np.array([*map(axis.title, range(axis.count))], text)}


def _begin_npy(file: IO[bytes], shape: tuple[int, ...], dtype: DTypeLike) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _write_npy(path: Path, content: Export) -> None:
    with path.open("wb") as file:
        _begin_npy(file, content.shape, content.dtype)
        file.writelines(frame.tobytes() for frame in content.frames())


def _write_npz(path: Path, content: Export) -> None:
    """An archive takes one array after another, so each waits in a file beside `path`."""
    with ExitStack() as stack:
        spools = dict[str, IO[bytes]]()
        for chunk in content.chunks(True):
            for name, values in chunk.items():
                if name not in spools:
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    _begin_npy(spools[name], (*content.leading, *values.shape[1:]), values.dtype)
                spools[name].writelines(value.tobytes() for value in values)
        with zipfile.ZipFile(path, "w") as archive:
            for name, spool in spools.items():
                spool.seek(0)
                with spool, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    shutil.copyfileobj(spool, member)
            for name, values in _axis(content, str).items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, values)


def _write_hdf5(path: Path, content: Export) -> None:
    import h5py

    from dynghost.files.hdf5 import create_hdf5

    with create_hdf5(path) as (file, check):
        _fill(content, lambda shape, dtype, name: file.create_dataset(name, shape, dtype), check)
        file.update(_axis(content, h5py.string_dtype()))
        file.attrs["settings"] = json.dumps(dict(content.settings))


def _write_mat(path: Path, content: Export) -> None:
    from scipy.io import savemat

    arrays = _fill(content, lambda shape, dtype, name: np.empty(shape, dtype))
    with path.open("wb") as file:
        savemat(file, arrays | _axis(content, object))  # The names become a cell array.


def _write_tiff(path: Path, content: Export) -> None:
    import tifffile

    if content.planes.several:
        return _write_hyperstack(path, content)
    layout: dict[str, Any] = {"shape": content.shape, "dtype": content.dtype}
    big = 4 * math.prod(content.shape) > 2**32 - 2**26
    tifffile.imwrite(path, content.frames(), photometric="minisblack", bigtiff=big, **layout)


def _write_hyperstack(path: Path, content: Export) -> None:
    """For ImageJ, with channels before rows. It has no complex type, so each part is a channel."""
    import tifffile

    planes, axis = content.planes, content.channels
    names = planes.titles()
    # Sequences take ImageJ's axis of time, and their frames then that of slices.
    axes = "TZ"[: len(content.leading)] + "CYX"
    metadata: dict[str, Any] = {"axes": axes, "mode": "grayscale", "Labels": names * content.count}
    if axis and axis.rgb and not planes.is_complex:
        ramps = np.eye(3, dtype=np.uint8)[:, :, None] * np.arange(256, dtype=np.uint8)
        metadata |= {"mode": "composite", "LUTs": [ramps[axis.rgb.index(k)] for k in range(3)]}
    pages = (
        np.ascontiguousarray(page) for frame in content.frames() for page in planes.split(frame)
    )
    layout: dict[str, Any] = {
        "shape": (*content.leading, len(names), *content.size),
        "dtype": np.float32,
    }
    tifffile.imwrite(
        path, pages, imagej=True, photometric="minisblack", metadata=metadata, **layout
    )


NUMBERS: Mapping[str, Callable[[Path, Export], None]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_mat,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
}
