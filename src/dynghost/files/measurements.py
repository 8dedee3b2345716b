"""Telling a file that may hold a measurement from an earlier result."""

import zipfile
from pathlib import Path

RESULT_NAMES = {"frames", "std", "misfit", "times", "patterns"}
"""The arrays that results and exported patterns hold."""
_SIMULATED = {"buckets", "truth"}


def may_be_measured(path: Path) -> bool:
    """True for an HDF5, .npz or MAT-file that is neither a result nor a simulation.

    Other formats have no names in them, so nothing tells their results from measurements.
    """
    if path.suffix.lower() not in (".h5", ".hdf5", ".npz", ".mat") or not path.is_file():
        return False
    try:
        names = _names(path)
    except PermissionError:
        return True
    except Exception:  # Nothing can be read from a damaged file.
        return False
    simulated = (
        path.suffix.lower() in (".h5", ".hdf5")
        and names - {"patterns", "rows", "pixels"} == _SIMULATED
    )
    return not (names <= RESULT_NAMES or simulated)


def _names(path: Path) -> set[str]:
    import h5py

    from dynghost.files.hdf5 import open_hdf5

    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    if path.suffix.lower() == ".mat" and not h5py.is_hdf5(path):
        from matio import whosmat

        return set(whosmat(path))
    with open_hdf5(path) as content:
        return set(content)
