"""A live recording on its way through a method, one frame at a time."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost.detectors import Detector, Readings
from dynghost.errors import InputError, dimensions
from dynghost.files.arrays import Array
from dynghost.files.channels import Planes
from dynghost.methods.base import Estimate, Method, Stream
from dynghost.methods.channel_streams import ChannelStream, channel_stream
from dynghost.model.channels import Channels
from dynghost.model.doubts import Doubt, Kind, in_words
from dynghost.patterns import Schedule
from dynghost.pipeline.channel_mending import common_trace
from dynghost.pipeline.intake import as_mended, search_weights
from dynghost.pipeline.job import per_channel
from dynghost.pipeline.live_mending import LiveMender
from dynghost.pipeline.mending import Mender
from dynghost.pipeline.units import Units
from dynghost.pipeline.vetting import check_range, saturation, unknown
from dynghost.precision import single_precision
from dynghost.recordings import Reconstruction
from dynghost.recordings.layout import in_planes

_KEPT = 8
"""Frames of readings that are kept: more than the search for faults looks back."""


def checked_frame(values: Array, planes: Planes, schedule: Schedule, detector: Detector) -> Tensor:
    """One frame's buckets (M, *planes.tail) as (P, 1, M) in float64."""
    if values.size != schedule.count * (planes.tail or (1,))[0]:
        way_out = f"push the {schedule.count} buckets of one frame"
        if planes.axis:
            way_out += f", as {schedule.count} rows with a column for each channel"
        elif values.ndim == 2 and len(values) == schedule.count:
            way_out += ", or give channels=True if each column is a channel"
        raise InputError(f"buckets: has shape {dimensions(values.shape)}; {way_out}")
    framed = in_planes(values, "buckets", schedule, planes)[0]
    rows = torch.from_numpy(framed.astype(float).reshape(len(framed), 1, -1))
    if not np.isnan(framed).all():
        detector.check_readings(rows, "buckets")
        check_range(rows, "buckets", schedule)
    return rows


class LiveRecording:
    """All that `push` remembers.

    Args:
        method: What makes the frames, through the streams that `open_stream` gives.
        planes: What each frame's buckets hold.

    Attributes:
        mender: It counts the frames, and lists the repairs.
    """

    def __init__(
        self,
        method: Method,
        open_stream: Callable[[Method], Stream],
        planes: Planes,
        units: Units,
        detector: Detector,
        mender: Mender,
    ) -> None:
        self.planes, self.units, self.detector = planes, units, detector
        self.mender, self._unseen = LiveMender(mender), True
        self._stream: Stream | ChannelStream = (
            channel_stream(method, open_stream) if planes.several else open_stream(method)
        )
        self._method = method
        self._weights: Array | None = None
        self._lit = False
        self._readings = deque[Readings](maxlen=_KEPT)

    def common(self, rows: Tensor) -> Array:
        """The trace (1, M) that is searched for faults, of a `checked_frame`."""
        light = self.detector.read(rows).values.numpy()
        if self.planes.several and not self._lit:
            self._weights = search_weights(light, self.planes, self.mender.mender.schedule)
            self._lit = bool(rows.nan_to_num().any())
        return light[0] if self._weights is None else common_trace(light, self._weights)

    def push(
        self, rows: Tensor, hurry: bool, settings: dict[str, Any], warnings: list[str]
    ) -> Reconstruction:
        """The next frame, from a `checked_frame`. `warnings` are added to its doubts."""
        number, readings = self.mender.pushed, self.detector.weigh(rows)
        self._stream.hurried |= hurry
        self._readings.append(readings)
        if mended := self.mender.push(self.common(rows)[0]):
            assert mended.found
            readings = as_mended(
                self._latest(len(mended.found.offsets)), self._weights, mended, self.mender.mender
            )
        warnings = [*warnings, *map(str, self.mender.doubts)]
        turn = mended.turn - number if mended else 0
        frame = self.units.channels(readings, self.planes.is_complex, number, turn=turn)
        stream, (found,) = self._stream, self._method.on_device(self._solve, frame)
        before, self._unseen = self._unseen, bool(np.isnan(frame.data.values.numpy()).all())
        guessed, recent = before and self._unseen, list(stream.recent)
        found = self.units.restored(found, self.planes)
        found = unknown(found, torch.tensor([True])) if guessed else found

        def doubts() -> list[str]:
            with single_precision():
                light = [float(each.light()) for each in recent]
                own = in_words(found.doubts(), light, recent[0].first).values()
            blank = [str(Doubt(Kind.NO_BUCKETS))] * guessed
            return [*saturation(rows, self.detector), *warnings, *blank, *own]

        result = _as_result(found, settings, doubts, self.planes)
        result.repairs += mended.repairs if mended else ()
        return result

    def _solve(self, frame: Channels) -> list[Estimate]:
        if isinstance(self._stream, ChannelStream):
            return [self._stream.push(frame)]
        return [self._stream.push(frame.single(0))]

    def _latest(self, size: int) -> Readings:
        """The last so many readings of each plane, (P, size)."""
        values, variances = zip(*self._readings, strict=True)
        variance = None if variances[0] is None else torch.cat(variances, 2)[:, 0, -size:]
        return Readings(torch.cat(values, 2)[:, 0, -size:], variance)


@single_precision()
def _first(check: Callable[[], Tensor]) -> Array:
    return check()[0].numpy()


def _as_result(
    found: Estimate, settings: dict[str, Any], doubts: Callable[[], list[str]], planes: Planes
) -> Reconstruction:
    std, misfit = (part and partial(_first, part) for part in (found.std, found.misfit))
    settings = {"method": found.stand_in[0]} if found.stand_in else settings
    noise, offset = per_channel([found]) if found.channels else (found.noise_std, found.offset)
    return Reconstruction(
        found.frames[0].numpy(),
        {**settings, "timing": found.timing},
        noise,
        std,
        misfit,
        doubts,
        offset,
        channels=planes.axis,
    )
