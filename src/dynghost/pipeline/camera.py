"""`Reconstructor`: a method prepared once for a rig."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import torch
from torch import Tensor

from dynghost import progress
from dynghost.detectors import Analog, Readings
from dynghost.devices import CPU, choose_device
from dynghost.errors import InputError, check_number, choose
from dynghost.files.access import input_files
from dynghost.files.arrays import Array, as_array
from dynghost.files.channels import ChannelAxis, Planes, channel_names
from dynghost.methods.base import Estimate, Method, Stream
from dynghost.methods.channels import reconstruct_channels
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.own import OwnMethod
from dynghost.model.channels import Channels
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.times import in_frame_periods, rearranged
from dynghost.options.definitions import MethodLike, ReconstructorOptions, SolverOptions
from dynghost.options.signatures import takes_options
from dynghost.patterns import load_patterns
from dynghost.patterns.schedule import TIMINGS
from dynghost.pipeline.choosing import analog_options, choose_method
from dynghost.pipeline.flat import blank_still, flat_field
from dynghost.pipeline.intake import Intake, planes_of
from dynghost.pipeline.job import Job, Piece
from dynghost.pipeline.mending import Mender
from dynghost.pipeline.pushing import LiveRecording, checked_frame
from dynghost.pipeline.rivals import Rival, rivals_of
from dynghost.pipeline.units import Units
from dynghost.pipeline.vetting import (
    dead_channels,
    far_from_buckets,
    may_be_photographed,
    saturation,
    unknown,
)
from dynghost.placement import working_on
from dynghost.precision import single_precision
from dynghost.recordings import Reconstruction, Repair, traces
from dynghost.recordings.tags.recognition import refuse_tags

_UNDECIDED = 8
"""The first pushes, on which another reading of the patterns may be taken."""


@takes_options
class Reconstructor:
    """A method prepared once for a set of patterns. Call it on each recording's buckets.

    Preparing can take longer than reconstructing, so this is quicker than `reconstruct` for many
    recordings from one rig. It also reconstructs frame by frame, with `push`.

    Args:
        patterns: (M, H, W), or (P, M, H, W) for P sets in turn: an array, a tensor, a file, a
            folder of pictures or a spec. Their units are yours: bucket = Σ pattern · frame.
        method: A method's name, or a function `f(buckets, patterns)` that gives frames. By
            default that of `model`.

    Example:
        >>> import numpy as np
        >>> camera = Reconstructor("random:count=40,size=8", "gp")
        >>> camera(np.full((3, 40), 32.0)).frames.shape
        (3, 8, 8)
    """

    _anticipates = True

    @single_precision()
    def __init__(
        self,
        patterns: Any,
        method: MethodLike | None = None,
        **options: Unpack[ReconstructorOptions],
    ) -> None:
        self._options: dict[str, Any] = {"method": method, **options}
        given = self._options.get  # It holds only what was given, and so no None.
        told_sign, gain = "gain" in options, given("gain", 1.0)
        self.detector = analog_options(
            given("detector", "analog"), given("noise_std"), given("full_scale")
        )
        timings = {name: name for name in ("auto", *TIMINGS)}
        self.timing = choose("timing", given("timing", "auto"), timings)
        check_number("gain", gain, -1e30, 1e30)
        if abs(gain) < 1e-30:
            raise InputError("gain is the reading for one unit of light, so it can't be 0")
        channel_names(given("channels"))
        self.sources = input_files([patterns])
        self.stills = bool(given("stills"))
        self.schedule = load_patterns(patterns).windowed(given("window"))
        self.detector.check_patterns(self.schedule.operator)
        # Float32 can't hold the squares of extreme units.
        rms = self.schedule.operator.rms
        lamp = 1.0 if 1e-6 < rms < 1e6 else 1 / max(rms, 1e-37)
        solving = {name: given(name) for name in SolverOptions.__annotations__}
        self.settings, prepare, as_shown = choose_method(method, given("model"), solving)
        used = self.schedule.scaled(lamp)
        self.method = prepare(used if as_shown else used.differences().quickest())
        steps, photographed = (
            1 if as_shown else self.schedule.steps,
            may_be_photographed(self.schedule),
        )
        balanced = steps > 1 and self.schedule.balanced
        self._units = Units(self.method.schedule, steps, lamp / gain, balanced, photographed)
        if self.timing not in ("auto", *self.method.timings):
            raise InputError(
                f"{self.settings['method']} takes each frame as frozen; "
                "leave out --timing, or use --method gp"
            )
        searches = isinstance(self.method, GaussianProcess) and not given("as_recorded")
        told_sign |= not isinstance(self.detector, Analog)
        self.mender = Mender(
            self.schedule,
            self.method.rig if searches else None,  # type: ignore[attr-defined]
            given("start"),
            given("lag"),
            math.copysign(1, gain) if told_sign else None,
            rivals_of(patterns, self.schedule),
        )
        # The search for faults is NumPy's work, so the mender keeps the rig that is on the CPU.
        device = str(given("device", "cpu")).strip().lower()
        own = isinstance(self.method, OwnMethod)
        if not (own and device == "auto") and (gpu := choose_device(device)) != CPU:
            self.method.move(gpu)
        if self._anticipates:
            with working_on(self.method.device):
                self.method.anticipate()
        self._readers: dict[str, Reconstructor] = {}
        self._live: LiveRecording | None = None
        self._rival: Rival | None = None
        self._reader: Reconstructor | None = None
        if "flat" in options:
            self._units = replace(
                self._units, flat_field=self._flat_field_of(options["flat"], gain)
            )

    @property
    def rivals(self) -> Sequence[Rival]:
        """Other ways to read the patterns, which the buckets may fit better."""
        return self.mender.rivals

    @rivals.setter
    def rivals(self, rivals: Sequence[Rival]) -> None:
        self.mender = replace(self.mender, rivals=rivals)
        self.reset()

    @property
    def repairs(self) -> list[Repair]:
        """All that `push` has made since the last `reset`."""
        live = (self._reader or self)._live
        return live.mender.repairs if live else []

    def __call__(
        self,
        buckets: Any,
        *,
        stills: bool | None = None,
        times: Any = None,
        sync: Any = None,
        channels: Any = None,
    ) -> Reconstruction:
        """Reconstruct one recording.

        Args:
            buckets: (M,), (T, M), (S, T, M) or a flat stream, in the detector's units: an array
                or a tensor, with NaN for a lost bucket. Complex ones give complex frames.
            stills: The frames are unrelated pictures. By default, as this was made.
            times: A time stamp for each bucket or for each frame, in any unit.
            sync: A value for each bucket, with a pulse at the first of each cycle of patterns.
            channels: True, or their names, if buckets and frames have a last axis of channels.
                By default, as this was made.

        Returns:
            A `Reconstruction`, whose frames have the buckets' leading shape and then (H, W).

        Example:
            >>> camera = Reconstructor("random:count=40,size=8", "pinv")
            >>> camera(torch.ones(2, 3, 40)).frames.shape
            (2, 3, 8, 8)
        """
        refuse_tags(buckets, "buckets", "give them to dynghost.reconstruct")
        pulses = None if sync is None else traces.pulses(as_array(sync, "sync"), "sync")
        return self.job(
            buckets, stills=stills, times=times, sync=pulses, channels=channels
        ).result()

    @single_precision()
    def push(self, buckets: Any, *, hurry: bool = False, channels: Any = None) -> Reconstruction:
        """Reconstruct the next frame of a live recording, from its buckets and earlier ones.

        Args:
            buckets: One frame's, (M,), in the detector's units, with NaN for a lost one.
            hurry: Give up quality for time, until `reset`: a little, or under a few sets of
                speckle a lot.
            channels: True, or their names, for buckets (M, C). By default, as this was made.

        Returns:
            A `Reconstruction` of that one frame: (H, W), or (H, W, C).

        Example:
            >>> camera = Reconstructor("random:count=40,size=8", "pinv")
            >>> [camera.push(row).frames.shape for row in torch.ones(2, 40)]
            [(8, 8), (8, 8)]
        """
        values = as_array(buckets, "buckets", complex_too=True)
        planes = planes_of(
            values, "buckets", self._axis(channels, values, "buckets"), self.detector
        )
        if self._live and planes.tail == self._live.planes.tail and not planes.is_complex:
            planes = self._live.planes  # Real numbers, as in a lost frame, are complex too.
        rows = checked_frame(values, planes, self.schedule, self.detector)
        live = self._live_recording(planes)
        if (number := live.mender.pushed) < _UNDECIDED and self._rival is None:
            self._rival = self.mender.rival(live.common(rows))
            if self._rival and not self._rival.overruled:
                self._reader = self._reading(self._rival)
                self._reader.reset()
                self._reader._live_recording(planes).mender.pushed = number
        if self._rival and self._reader:
            result = self._reader.push(buckets, hurry=hurry, channels=channels)
            mender = self._reader._live_recording(planes).mender
            mender.note(repair := self._rival.repair(range(mender.pushed - 1, mender.pushed)))
            result.repairs.insert(0, repair)
            return result
        result = live.push(rows, hurry, self.settings, [self._rival.doubt()] if self._rival else [])
        result.sources += self.sources
        return result

    def reset(self) -> None:
        """Make the next `push` the first of a new recording.

        Example:
            >>> camera = Reconstructor("random:count=40,size=8", "pinv")
            >>> first = camera.push(torch.ones(40))
            >>> camera.reset()
        """
        self._live = self._rival = self._reader = None

    def job(
        self,
        buckets: Any,
        *,
        stills: bool | None = None,
        times: Any = None,
        sync: Array | None = None,
        variance: Array | None = None,
        channels: Any = None,
        name: str = "buckets",
    ) -> Job:
        """Check and mend a recording, which can then be reconstructed straight into a file.

        Args:
            buckets: (M,), (T, M), (S, T, M) or a flat stream, in the detector's units.
            stills: As for a call.
            times: As for a call.
            sync: True at each bucket that begins a cycle of patterns.
            variance: Of each bucket, in its shape. It takes the place of the detector's.
            channels: As for a call.
            name: What to call the buckets in an error.

        Returns:
            A `Job`, with `save`, `chunks` and `result`.

        Example:
            >>> camera = Reconstructor("random:count=40,size=8", "pinv")
            >>> camera.job(torch.ones(100, 40)).save("frames.h5")
        """
        values = as_array(buckets, name, complex_too=True)
        axis = self._axis(channels, values, name)
        intake = Intake(values, name, axis, self.schedule, self.detector, variance)
        checked, planes = intake.readings, intake.planes
        if (rival := self.mender.rival(intake.common[0])) and not rival.overruled:
            job = self._reading(rival).job(
                buckets,
                stills=stills,
                times=times,
                sync=sync,
                variance=variance,
                channels=channels,
                name=name,
            )
            job.repairs.insert(0, rival.repair(range(job.buckets.shape[1])))
            job.mender = self.mender
            return job
        mended, repairs, warnings = intake.search(self.mender, sync)
        warnings = [rival.doubt()] if rival else warnings
        warnings += saturation(checked, self.detector) + dead_channels(checked, axis)
        stamps = None if times is None else as_array(times, "times")
        ready = [m and intake.mended(k, m, self.mender) for k, m in enumerate(mended)]
        shown = torch.from_numpy(intake.common) if planes.several else checked[0]
        if repairs:
            sources = [m and m.source for m in mended]
            stamps = None if stamps is None else rearranged(stamps, shown.shape, sources)  # type: ignore[arg-type]
            each = [torch.from_numpy(m.light) if m else shown[k] for k, m in enumerate(mended)]
            shown = torch.stack(each) if len(each) > 1 else each[0][None]
        turns = [own.turn if own else 0 for own in mended]  # The rest of `mended` need not last.
        in_frames = None
        if stamps is not None:
            in_frames, stamps = in_frame_periods(stamps, shown.shape)  # type: ignore[arg-type]

        def piece(sequence: int, frames: slice) -> tuple[Channels, Tensor]:
            """Its buckets, and which of its frames can only be guessed."""
            whole, turn = ready[sequence], turns[sequence]
            readings = whole.of_planes(frames) if whole else intake.weighed(sequence, frames)
            moments = None if in_frames is None else in_frames[sequence, frames]
            data = self._units.channels(readings, planes.is_complex, frames.start, moments, turn)
            guessed = far_from_buckets(readings.values.transpose(0, 1).flatten(1))
            guessed |= self.mender.lacks_level(shown[sequence, frames].numpy(), turn + frames.start)
            return data, guessed

        def solve(pieces: Sequence[Piece]) -> list[Estimate]:
            data, guessed = zip(*itertools.starmap(piece, pieces), strict=True)
            return list(map(unknown, self._estimates(data, planes), guessed))

        alone = (self.stills if stills is None else stills) and not self.method.frame_by_frame
        leading = tuple(shown.shape[3 - intake.axes : 2])
        if intake.axes == 2 and leading == (1,) and checked.shape[2] > 1:
            leading = leading[:0]  # One frame and a doubled sample.
        shape = (*leading, *self.schedule.shape, *planes.tail)
        job = Job(solve, shown, shape, self.settings, alone, self.method.frame_by_frame, planes)
        job.notes, job.sources, job.times = intake.notes, list(self.sources), stamps
        job.repairs, job.warnings, job.mender = repairs, warnings, self.mender
        if len(guessed := far_from_buckets(shown).nonzero()):
            job.warnings.append(f"from frame {int(guessed[0, 1])}, {Doubt(Kind.NO_BUCKETS)}")
        return job

    def from_readings(
        self, readings: Readings, first: int = 0, times: Tensor | None = None, turn: int = 0
    ) -> Estimate:
        """Reconstruct one sequence whose detector has been undone already, with no mending.

        Args:
            readings: Its buckets (T, M) as Σ pattern · frame, and their variance if it is known.
            first: The number of its first frame in the recording.
            times: Of the buckets, (T, M), in frames. By default they are evenly spaced.
            turn: The set of patterns that the recording's frame 0 had.

        Example:
            >>> camera = Reconstructor("random:count=40,size=8", "pinv")
            >>> camera.from_readings(Readings(torch.ones(3, 40).double())).frames.shape
            torch.Size([3, 8, 8])
        """
        data = self._units.channels(readings.select(None), False, first, times, turn)
        return self._estimates([data], Planes())[0]

    def _estimates(self, sequences: Sequence[Channels], planes: Planes) -> list[Estimate]:
        """Of each on its own, in the readings' units."""

        def solve(sequences: Sequence[Channels]) -> list[Estimate]:
            if planes.several:
                one = partial(reconstruct_channels, self.method, timing=self.timing)
                return progress.each(one, sequences)
            return self.method.several([data.single(0) for data in sequences], self.timing)

        found = self.method.on_device(solve, sequences)
        return [self._units.restored(each, planes) for each in found]

    def _live_recording(self, planes: Planes) -> LiveRecording:
        """The one that `push` adds to, which begins with its first frame."""
        if self._live is None:
            self._live = LiveRecording(
                self.method, self._open_stream, planes, self._units, self.detector, self.mender
            )
        if planes != self._live.planes:
            raise InputError(
                "buckets: differ from the earlier frames in their channels, or in being complex; "
                "call reset() to begin another recording"
            )
        return self._live

    def _reading(self, rival: Rival) -> "Reconstructor":
        """One like this, for the patterns read in another way."""
        if rival.name not in self._readers:
            reader = self._readers[rival.name] = type(self)(rival.load(), **self._options)
            reader.sources, reader.mender = (
                self.sources,
                self.mender.reading(rival, reader.schedule),
            )
        return self._readers[rival.name]

    def _flat_field_of(self, flat: Any, gain: float) -> Tensor:
        readings, planes = blank_still(
            flat, self._options.get("channels"), self.detector, self.mender
        )
        length = readings.values.shape[-1]
        blank = SingleUse(self.schedule, "gp", window=length, timing="frozen", gain=gain)
        data = blank._units.channels(readings, planes.is_complex, 0)
        return flat_field(blank._estimates([data], planes)[0].frames[0])

    def _axis(self, channels: Any, values: Array, name: str) -> ChannelAxis | None:
        """What the last axis of `values` is, under a call's own `channels` or else the option."""
        given = self._options.get
        channels = given("channels") if channels is None else channels
        return ChannelAxis.of(channels, given("wavelengths"), values.shape, name)

    def _open_stream(self, method: Method) -> Stream:
        return Stream(method, self.timing, 1) if self.stills else method.stream(self.timing)


class SingleUse(Reconstructor):
    """For one recording, so it prepares no more than that one needs."""

    _anticipates = False
