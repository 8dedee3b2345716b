"""Buckets with all that is needed to read them, and their HDF5 file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dynghost.detectors import Analog, Detector
from dynghost.detectors.catalogue import describe, detector, restore
from dynghost.errors import InputError, check_number, check_size, dimensions
from dynghost.files.access import PathLike, check_output, check_version, reading, writing
from dynghost.files.arrays import Array, as_array
from dynghost.files.channels import ChannelAxis
from dynghost.files.hdf5 import create_hdf5, open_hdf5
from dynghost.files.measurements import may_be_measured
from dynghost.patterns import Schedule
from dynghost.patterns.orders import Ordering
from dynghost.patterns.sources import Storage, read_patterns
from dynghost.patterns.specs import from_spec, order_file

if TYPE_CHECKING:
    import h5py

FORMAT = "dynghost recording"
FORMAT_VERSION = 4
"""Each is written as the oldest that holds it: 4 for channels or complex values, 3 for an
ordering, and otherwise 2."""
SUFFIXES = (".h5", ".hdf5")


@dataclass(frozen=True, eq=False)
class Recording:
    """Buckets together with all that is needed to reconstruct them, which one file can hold.

    Args:
        buckets: The readings, (..., M), in the detector's units, with NaN for a lost one. They may
            be complex.
        patterns: (M, H, W) or (P, M, H, W), such that bucket = Σ pattern · frame; or a spec, as
            for patterns too many to write out.
        truth: The scene of a simulation, (..., H, W).
        detector: A `Detector`, its name, or its TOML file.
        settings: Anything to keep with it that JSON can hold, such as a simulation's options.
        steps: The patterns come in runs of this many: 2 for pairs, and 3 or 4 for phase steps.
        file: Where it was loaded from.
        ordering: What a spec's `order=FILE` held, so that the recording doesn't need that file.
        channels: True, or their names, if the buckets and the truth have a last axis of channels.
        wavelengths: Of the channels, (C,), in any unit.

    Example:
        >>> counts = np.full((8, 40), 300)
        >>> Recording(counts, "random:count=40,size=8", detector="spad").save("run.h5")
    """

    buckets: Array
    patterns: Any
    truth: Array | None = None
    detector: Detector = field(default_factory=Analog)
    settings: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 1
    file: Path | None = None
    ordering: Ordering | None = None
    channels: Any = None
    wavelengths: Any = None
    axis: ChannelAxis | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        spec = isinstance(self.patterns, str)
        begun = getattr(self.buckets, "shape", ())[:-1][:1] != (
            0,
        )  # A live one starts with no frames.
        arrays = {"buckets": begun, "patterns": not spec, "truth": self.truth is not None}
        for name in filter(arrays.__getitem__, arrays):
            object.__setattr__(self, name, as_array(vars(self)[name], name, name != "patterns"))
        axis = ChannelAxis.of(self.channels, self.wavelengths, self.buckets.shape, "buckets")
        object.__setattr__(self, "axis", axis)
        if axis:
            object.__setattr__(self, "channels", list(axis.names) or True)
            object.__setattr__(
                self, "wavelengths", np.array(axis.wavelengths) if axis.wavelengths else None
            )
        object.__setattr__(self, "detector", detector(self.detector))
        check_number("steps", self.steps, 1, 4, whole=True)
        if spec and self.ordering is None and (file := order_file(self.patterns)):
            object.__setattr__(self, "ordering", Ordering.load(file))
        shape = (self.schedule().count, 0, 0) if spec else self.patterns.shape
        if (
            len(shape) not in (3, 4)
            or self.buckets.shape[: -1 if axis else None][-1:] != shape[-3:-2]
            or shape[-3] % self.steps
        ):
            raise InputError(
                f"buckets of shape {dimensions(self.buckets.shape)} don't fit patterns of shape "
                f"{self.patterns if spec else dimensions(shape)}; give (..., M) and (M, H, W), "
                "or (..., M, C) with channels=True"
            )

    def schedule(self, name: str = "patterns") -> Schedule:
        """The patterns as the methods take them, with their `count` M, `shape` (H, W) and `sets`.

        Args:
            name: What to call them in an error.

        Example:
            >>> Recording(np.ones(40), "random:count=40,size=8").schedule().shape
            (8, 8)
        """
        if isinstance(self.patterns, str):
            return from_spec(self.patterns, self.ordering)
        plain = read_patterns(self.patterns, name, Storage(), copy=self.file is None).schedule
        return Schedule(plain.operator, plain.sets, self.steps)

    def save(self, path: PathLike) -> None:
        """Write an .h5 file. It replaces a simulation, but no measurement and no input.

        Args:
            path: An .h5 or .hdf5 file.

        Example:
            >>> Recording(np.ones((8, 40)), "random:count=40,size=8").save("run.h5")
        """
        path = Path(path)
        if self._is_stored_in(path):
            return
        check_output(path, SUFFIXES, [self.settings.get(name) for name in ("scene", "patterns")])
        with writing(path) as draft, create_hdf5(draft) as (file, _):
            self.write_rig(file)
            file.create_dataset("buckets", data=self.buckets, fletcher32=True)
            if self.truth is not None:
                _write_images(file, "truth", self.truth, 3 if self.axis else 2)

    def write_rig(self, file: "h5py.File") -> None:
        """Put all but the buckets and the truth into a new file.

        Args:
            file: An HDF5 file that is open for writing. `save` and the live view use this.
        """
        version = 4 if self.axis or np.iscomplexobj(self.buckets) else 3 if self.ordering else 2
        file.attrs["format"], file.attrs["format_version"] = FORMAT, version
        if self.axis:
            file.attrs["channels"] = json.dumps(self.channels)
            if self.axis.wavelengths:
                file.create_dataset("wavelengths", data=self.wavelengths, fletcher32=True)
        for name, numbers in self.ordering._asdict().items() if self.ordering else ():
            if numbers is not None:
                file.create_dataset(name, data=numbers, fletcher32=True)
        file.attrs["detector"] = json.dumps(describe(self.detector), default=float)
        file.attrs["settings"] = json.dumps(self.settings, default=lambda number: number.item())
        file.attrs["steps"] = self.steps
        if isinstance(self.patterns, str):
            file.attrs["patterns"] = self.patterns
        else:
            _write_images(file, "patterns", self.patterns)

    @classmethod
    def load(cls, path: PathLike, truth: bool = True) -> "Recording":
        """Read a recording, of this version or an older one.

        Args:
            path: An .h5 file from `save`, `dynghost simulate` or `dynghost live --record`.
            truth: False leaves a simulation's scene, which is most of its file, unread.

        Example:
            >>> Recording(np.ones((8, 40)), "random:count=40,size=8").save("run.h5")
            >>> Recording.load("run.h5").buckets.shape
            (8, 40)
        """
        path = Path(path)
        with reading(path, "a recording"), open_hdf5(path) as file:
            if file.attrs.get("format") != FORMAT:
                raise InputError(f"{path}: is not a recording; make one with `dynghost simulate`")
            check_version(path, file.attrs["format_version"], FORMAT_VERSION)
            # Past its length, a live recording has room for more, which may be half made.
            rows = int(file["length"][()]) if "length" in file else None
            buckets = _read(path, file["buckets"], rows)
            patterns = file.attrs.get("patterns") or _read(path, file["patterns"])
            scene = _read(path, file["truth"]) if truth and "truth" in file else None
            rows_and_pixels = [_read(path, file[name]) for name in Ordering._fields if name in file]
            ordering = Ordering(*rows_and_pixels) if rows_and_pixels else None
            try:
                found = restore(json.loads(file.attrs["detector"]))
                settings, steps = json.loads(file.attrs["settings"]), file.attrs.get("steps", 1)
                channels = json.loads(file.attrs.get("channels", "null"))
                wavelengths = _read(path, file["wavelengths"]) if "wavelengths" in file else None
                rest = int(steps), path.absolute(), ordering, channels, wavelengths
                return cls(buckets, patterns, scene, found, settings, *rest)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def _is_stored_in(self, path: Path) -> bool:
        """True if the file holds just this measurement, as when a script is run again."""
        if self.truth is not None or not may_be_measured(path):
            return False
        try:
            stored = Recording.load(path)
        except InputError:
            return False
        return (
            np.array_equal(stored.buckets, self.buckets, equal_nan=True)
            and np.array_equal(stored.patterns, self.patterns)
            and (stored.detector, stored.steps, stored.axis)
            == (self.detector, self.steps, self.axis)
            and stored.settings == self.settings
        )


def is_recording(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES or not os.path.isfile(path):
        return False
    with reading(path, "an HDF5 file"), open_hdf5(path) as file:
        return bool(file.attrs.get("format") == FORMAT)


def _write_images(file: "h5py.File", name: str, images: Array, axes: int = 2) -> None:
    one = (1,) * (images.ndim - axes) + images.shape[-axes:]
    file.create_dataset(name, data=images, chunks=one, fletcher32=True)


def _read(path: Path, dataset: "h5py.Dataset", rows: int | None = None) -> Array:
    """Its first `rows`, or all, once its header shows that they fit in memory."""
    check_size(str(path), dataset.shape, "split it into parts")
    return dataset[:rows]
