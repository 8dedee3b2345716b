"""Buckets with all that is needed to read them, and their HDF5 file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from dynghost.detectors import Analog, Detector
from dynghost.detectors.catalogue import describe, detector, restore
from dynghost.errors import InputError, dimensions
from dynghost.files.access import PathLike, check_output, check_version, reading, writing
from dynghost.files.arrays import Array, as_array, read_dataset

FORMAT = "dynghost recording"
FORMAT_VERSION = 1
SUFFIXES = (".h5", ".hdf5")


@dataclass(frozen=True, eq=False)
class Recording:
    """`buckets` (..., M), NaN where lost, under `patterns` (M, H, W) or (P, M, H, W).

    `truth` is the scene of a simulation, and `settings` its options and seed.
    """

    buckets: Array
    patterns: Array
    truth: Array | None = None
    detector: Detector = field(default_factory=Analog)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("buckets", "patterns", "truth"):
            if name != "truth" or self.truth is not None:
                object.__setattr__(self, name, as_array(vars(self)[name], name))
        object.__setattr__(self, "detector", detector(self.detector))
        if (
            self.patterns.ndim not in (3, 4)
            or self.buckets.shape[-1:] != self.patterns.shape[-3:-2]
        ):
            raise InputError(
                f"buckets of shape {dimensions(self.buckets.shape)} don't fit patterns of shape "
                f"{dimensions(self.patterns.shape)}; give (..., M) and (M, H, W)"
            )

    def save(self, path: PathLike) -> None:
        check_output(Path(path), SUFFIXES)
        with writing(Path(path)) as draft, h5py.File(draft, "w") as file:
            file.attrs["format"], file.attrs["format_version"] = FORMAT, FORMAT_VERSION
            file.attrs["detector"] = json.dumps(describe(self.detector), default=float)
            file.attrs["settings"] = json.dumps(self.settings, default=lambda number: number.item())
            file.create_dataset("buckets", data=self.buckets, fletcher32=True)
            for name, images in (("patterns", self.patterns), ("truth", self.truth)):
                if images is not None:
                    one = (1,) * (images.ndim - 2) + images.shape[-2:]
                    file.create_dataset(name, data=images, chunks=one, fletcher32=True)

    @classmethod
    def load(cls, path: PathLike, truth: bool = True) -> "Recording":
        """`truth=False` leaves the scene, which is most of a file, unread."""
        path = Path(path)
        with reading(path, "a recording"), h5py.File(path, "r") as file:
            if file.attrs.get("format") != FORMAT:
                raise InputError(f"{path}: is not a recording; make one with `dynghost simulate`")
            check_version(path, file.attrs["format_version"], FORMAT_VERSION)
            arrays = [read_dataset(path, file[name]) for name in ("buckets", "patterns")]
            scene = read_dataset(path, file["truth"]) if truth and "truth" in file else None
            try:
                found = restore(json.loads(file.attrs["detector"]))
                return cls(arrays[0], arrays[1], scene, found, json.loads(file.attrs["settings"]))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None


def is_recording(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        return bool(file.attrs.get("format") == FORMAT)
