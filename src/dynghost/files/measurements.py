"""Telling a file that may hold a measurement from an earlier result."""

import zipfile
from pathlib import Path

RESULT_NAMES = {"frames", "std", "misfit", "patterns"}
"""The arrays that results and exported patterns hold."""


def may_be_measured(path: Path) -> bool:
    """True for an HDF5, .npz or MAT-file that is neither a result nor a simulation.

    Other formats have no names in them, so nothing tells their results from measurements.
    """
    if path.suffix.lower() not in (".h5", ".hdf5", ".npz", ".mat") or not path.is_file():
        return False
    try:
        names = _names(path)
    except Exception:  # We didn't write it like that, and what is damaged may yet be saved.
        return True
    return not (names <= RESULT_NAMES or names == {"buckets", "truth"} | names & {"patterns"})


def _names(path: Path) -> set[str]:
    import h5py

    from dynghost.files.hdf5 import open_hdf5

    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        with open_hdf5(path) as content:
            return set(content)
    if start == b"MATLAB":
        from scipy.io import whosmat

        return {name for name, _, _ in whosmat(str(path))}
    return set()
