"""Buckets with all that is needed to read them, and their HDF5 file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from dynghost.detectors import Analog, Detector
from dynghost.detectors.catalogue import describe, detector, restore
from dynghost.errors import InputError, check_number, dimensions
from dynghost.files.access import PathLike, check_output, check_version, reading, writing
from dynghost.files.arrays import Array, as_array, read_dataset
from dynghost.patterns import Schedule, load_patterns
from dynghost.patterns.specs import from_spec

FORMAT = "dynghost recording"
FORMAT_VERSION = 2
SUFFIXES = (".h5", ".hdf5")


@dataclass(frozen=True, eq=False)
class Recording:
    """`buckets` (..., M), NaN where lost, under `patterns` (M, H, W) or (P, M, H, W).

    Patterns too many to write out are a spec instead. They come in runs of `steps`: 2 for pairs,
    and 3 or 4 for phase steps. `truth` is the scene of a simulation, and `settings` its options.
    """

    buckets: Array
    patterns: Any
    truth: Array | None = None
    detector: Detector = field(default_factory=Analog)
    settings: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 1

    def __post_init__(self) -> None:
        spec = isinstance(self.patterns, str)
        for name in ["buckets"] + ["patterns"] * (not spec) + ["truth"] * (self.truth is not None):
            object.__setattr__(self, name, as_array(vars(self)[name], name))
        object.__setattr__(self, "detector", detector(self.detector))
        check_number("steps", self.steps, 1, 4, whole=True)
        shape = (from_spec(self.patterns).count, 0, 0) if spec else self.patterns.shape
        if (
            len(shape) not in (3, 4)
            or self.buckets.shape[-1:] != shape[-3:-2]
            or shape[-3] % self.steps
        ):
            raise InputError(
                f"buckets of shape {dimensions(self.buckets.shape)} don't fit patterns of shape "
                f"{self.patterns if spec else dimensions(shape)}; give (..., M) and (M, H, W)"
            )

    def schedule(self, name: str = "patterns") -> Schedule:
        if isinstance(self.patterns, str):
            return from_spec(self.patterns)
        plain = load_patterns(self.patterns, name)
        return Schedule(plain.operator, plain.sets, self.steps)

    def save(self, path: PathLike) -> None:
        check_output(Path(path), SUFFIXES)
        with writing(Path(path)) as draft, h5py.File(draft, "w") as file:
            file.attrs["format"], file.attrs["format_version"] = FORMAT, FORMAT_VERSION
            file.attrs["detector"] = json.dumps(describe(self.detector), default=float)
            file.attrs["settings"] = json.dumps(self.settings, default=lambda number: number.item())
            file.attrs["steps"] = self.steps
            file.create_dataset("buckets", data=self.buckets, fletcher32=True)
            for name, images in (("patterns", self.patterns), ("truth", self.truth)):
                if isinstance(images, str):
                    file.attrs[name] = images
                elif images is not None:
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
            buckets = read_dataset(path, file["buckets"])
            if "length" in file:  # A live recording has room for more.
                buckets = buckets[: file["length"][()]]
            patterns = file.attrs.get("patterns") or read_dataset(path, file["patterns"])
            scene = read_dataset(path, file["truth"]) if truth and "truth" in file else None
            try:
                found = restore(json.loads(file.attrs["detector"]))
                settings, steps = json.loads(file.attrs["settings"]), file.attrs.get("steps", 1)
                return cls(buckets, patterns, scene, found, settings, int(steps))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None


def is_recording(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES or not os.path.isfile(path):
        return False
    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        return bool(file.attrs.get("format") == FORMAT)
