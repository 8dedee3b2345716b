"""From a lab's files, a recording or arrays, to frames."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from dynghost.detectors import Analog, Detector
from dynghost.errors import InputError
from dynghost.files.access import input_files, split_variable
from dynghost.files.arrays import Array, is_path
from dynghost.files.channels import ChannelAxis, Planes, channel_names
from dynghost.files.formats import each_file_once
from dynghost.options.definitions import MethodLike, ReconstructOptions
from dynghost.options.signatures import take_options, takes_options
from dynghost.patterns import Schedule
from dynghost.patterns.polarity import buckets_say_negative
from dynghost.patterns.sources import Fit, Storage, read_patterns
from dynghost.pipeline.camera import SingleUse
from dynghost.pipeline.choosing import analog_options
from dynghost.pipeline.intake import planes_of
from dynghost.pipeline.job import Job
from dynghost.pipeline.photons import PhotonReader
from dynghost.pipeline.rivals import Rival, rivals_of
from dynghost.pipeline.vetting import check_buckets
from dynghost.precision import single_precision
from dynghost.recordings import Reconstruction, Recording, Repair
from dynghost.recordings.framing import Buckets, Framing
from dynghost.recordings.lab import LabFile
from dynghost.recordings.layout import for_schedule, in_frames
from dynghost.recordings.options import FileOptions
from dynghost.recordings.recording import is_recording
from dynghost.recordings.tags.recognition import refuse_tags


class Inputs(NamedTuple):
    """Everything that a reconstruction starts from, read and checked.

    Attributes:
        name: What to call the buckets in messages.
        buckets: (M,), (T, M) or (S, T, M), and then any channels, with NaN where lost.
        schedule: The patterns.
        options: Those that are left for `Reconstructor`.
        notes: How the files were read.
        sources: The files, which no output may replace.
        warnings: Reasons to doubt how they were read.
        times: Each bucket's time, in the buckets' shape, if the option `times` named them.
        sync: True at each bucket that begins a cycle, if the option `sync` named the pulses.
        rivals: Other ways to read the patterns.
        variance: Of each bucket, if they are light whose detector has been undone.
        repairs: What was mended in reading them.
    """

    name: str
    buckets: Array
    schedule: Schedule
    options: Mapping[str, Any]
    notes: list[str]
    sources: list[Path]
    warnings: list[str]
    times: Array | None = None
    sync: Array | None = None
    rivals: Sequence[Rival] = ()
    variance: Array | None = None
    repairs: Sequence[Repair] = ()

    @property
    def planes(self) -> Planes:
        """The buckets' channels, and whether they are complex."""
        return Planes(self.options.get("channels"), np.iscomplexobj(self.buckets))

    def job(self, **changes: Any) -> Job:
        camera = SingleUse(self.schedule, **{**self.options, **changes})
        camera.rivals = self.rivals
        job = camera.job(
            self.buckets, times=self.times, sync=self.sync, variance=self.variance, name=self.name
        )
        job.repairs[:0] = self.repairs
        job.notes[:0] = self.notes
        job.warnings[:0] = self.warnings
        job.sources += self.sources
        return job


@takes_options
def reconstruct(
    buckets: Any,
    patterns: Any = None,
    method: MethodLike | None = None,
    **options: Unpack[ReconstructOptions],
) -> Reconstruction:
    """Recover frames from buckets.

    Args:
        buckets: The detector's readings, in any unit: (M,) for a still, (T, M) for T frames,
            (S, T, M) for S sequences, or a flat stream. NaN marks a lost one. They may be an
            array, a tensor, a `Recording`, or a file; `FILE:NAME` picks a variable. Photons'
            time tags are counted into buckets, as `count_photons` does.
            With `channels` the buckets have a last axis of C channels. They may be complex.
        patterns: (M, H, W), or (P, M, H, W) where frame t saw set t mod P: an array, a tensor, a
            file, a folder of pictures or a spec. A recording brings its own.
        method: A method's name, or a function `f(buckets, patterns)` that takes arrays (T, M) and
            (M, H, W) and gives frames (T, H, W). By default that of `model`.

    Returns:
        A `Reconstruction`. Its `frames` have the buckets' leading shape and then (H, W) and any
        channels, in the units that make bucket = Σ pattern · frame.

    Example:
        >>> import numpy as np
        >>> patterns = np.random.default_rng(0).random((40, 8, 8))
        >>> reconstruct(patterns.sum((1, 2)), patterns, method="gp").frames.round(2)[0, :3]
        array([1., 1., 1.], dtype=float32)
    """
    return read_inputs(buckets, patterns, method=method, **options).job().result()


@single_precision()
@each_file_once()
def read_inputs(buckets: Any, patterns: Any = None, **options: Any) -> Inputs:
    """Read and check everything, before any method is prepared."""
    options = {name: value for name, value in options.items() if value is not None}
    companions = "flat", "trigger", "reference", "times", "sync", "marker", "marker_end", "laser"
    given = [buckets, patterns, *map(options.get, [*companions, "wavelengths"])]
    sources = input_files(each.file if isinstance(each, Recording) else each for each in given)
    name, buckets = os.fspath(buckets) if is_path(buckets) else "buckets", _recording(buckets)
    tags = PhotonReader.open(buckets, name, options)
    named = channel_names(options.get("channels"))
    if isinstance(buckets, Recording) and buckets.axis and not (named or "quadratures" in options):
        options["channels"] = buckets.axis
    storage, reading = take_options(Storage, options), take_options(FileOptions, options)
    if isinstance(buckets, Recording):
        options.setdefault("detector", buckets.detector)
        if patterns is None:
            patterns = buckets.schedule(name) if storage == Storage() else buckets.patterns
        buckets = buckets.buckets
    analog = (options.pop(key, None) for key in ("noise_std", "full_scale"))
    detector = analog_options(options.get("detector", "analog"), *analog)
    # Means and ratios hide saturation, so it is found in the samples.
    processed = isinstance(detector, Analog) and (reading.raw or reading.reference is not None)
    full_scale = getattr(detector, "full_scale", None) if processed else None
    options["detector"] = replace(detector, full_scale=None) if full_scale else detector  # type: ignore[type-var]
    file = tags or LabFile(buckets, reading, full_scale, name)
    if patterns is None:
        raise InputError(
            f"{name}: holds no patterns; name those that lit the scene with --patterns"
        )

    def fits(count: int) -> Fit:
        if "window" in options:  # Any number of patterns suits a stream.
            return Fit.WHEN_CUT
        steps = 2 if storage.pairs and count % 2 == 0 else 1
        return file.fits(Framing(partial(in_frames, count=count, steps=steps), count))

    schedule, stored = read_patterns(patterns, "patterns", storage, fits, reading.decimal)
    schedule = schedule.windowed(window := options.pop("window", None))
    found = _read(file, schedule, options["detector"], name)
    notes, warnings = found.notes, found.warnings
    if found.channels:
        options["channels"] = found.channels
    else:
        ChannelAxis.of(None, reading.wavelengths, (), name)
    tagged = stored is not None and stored.white_is_zero and storage.zero is None
    if tagged and buckets_say_negative(_one_channel(found), schedule, options.get("gain", 1)):
        schedule, stored = read_patterns(patterns, "patterns", replace(storage, zero="black"), fits)
        schedule = schedule.windowed(window)
        warnings.append(
            f"{stored}: is tagged white-is-zero, but the buckets show that 0 was dark, so it "
            "was read that way; settle it with --zero black or --zero white"
        )
    if stored and not stored.table:
        notes += [f"patterns: {note}" for note in stored.notes]
    if (flat := options.get("flat")) is not None:
        if tags:
            options["flat"] = _read(tags.blank(flat), schedule, options["detector"], "flat").values
        else:
            options["flat"] = read_flat(flat, reading, full_scale, schedule, options["detector"])
        notes.append("divided by the flat")
    steps = {1: [], 2: ["differences of pairs"]}.get(
        schedule.steps, [f"{schedule.steps} phase steps"]
    )
    read = name, found.values, schedule, options, notes + steps, sources, warnings
    rivals = rivals_of(patterns, schedule, storage)
    return Inputs(*read, found.times, found.sync, rivals, found.variance, found.repairs)


def read_flat(
    flat: Any,
    reading: FileOptions,
    full_scale: float | None,
    schedule: Schedule,
    detector: Detector,
) -> Array:
    """A blank scene's buckets, read as the scene's were or, without those columns, plainly."""
    name, flat = os.fspath(flat) if is_path(flat) else "flat", _recording(flat)
    flat = flat.buckets if isinstance(flat, Recording) else flat
    refuse_tags(flat, name, "record the blank scene in the same way as the scene")
    key, reading = reading.reference, replace(reading, times=None, sync=None, wavelengths=None)
    if not isinstance(key, str | int) or os.path.isfile(split_variable(str(key))[0]):
        reading = replace(reading, reference=None)  # That one watched the scene's own run.
    try:
        return _read(LabFile(flat, reading, full_scale, name), schedule, detector, name).values
    except InputError as error:
        with suppress(InputError):
            file = LabFile(flat, FileOptions(), full_scale, name)
            if not reading.raw or math.prod(file.variables[0].shape) <= schedule.count:
                return _read(file, schedule, detector, name).values
        raise error


def _recording(source: Any) -> Any:
    return (
        Recording.load(source, False) if is_path(source) and is_recording(Path(source)) else source
    )


def _read(
    file: LabFile | PhotonReader, schedule: Schedule, detector: Detector, name: str
) -> Buckets:
    found = file.read(Framing(partial(for_schedule, schedule=schedule), schedule.count, schedule))
    planes = planes_of(found.values, name, found.channels, detector)
    check_buckets(planes.split(found.values), name, schedule, detector)
    return found


def _one_channel(found: Buckets) -> Array:
    return np.real(found.values.mean(-1) if found.channels else found.values)
