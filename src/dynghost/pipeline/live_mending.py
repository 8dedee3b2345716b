"""Mending a live recording, from each frame's buckets and the few before them."""

import math

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.screen import Glance, glance
from dynghost.model.doubts import Doubt, Kind
from dynghost.pipeline.mending import Mended, Mender, normalised, signed
from dynghost.pipeline.repairs import doubts_about
from dynghost.recordings import Fault, Repair

_MOST_FRAMES, _READINGS = 4, 4096
"""That are searched at each push."""
_PATIENCE = 16
"""The most pushes between searches while each frame looks like the last. Until there have been as
many, the wait doubles."""
_WHOLE = 0.95
"""Of its buckets: a frame that has so many is shown without waiting for the rest."""
_EVENTS = Fault.MISSED, Fault.EXTRA


class LiveMender:
    """Takes M readings at a time, wherever in the cycle they are, and gives the latest frame.

    Attributes:
        pushed: Frames so far.
        repairs: All so far, each over the frames that it has concerned.
        doubts: About the latest frame.
    """

    def __init__(self, mender: Mender) -> None:
        self.mender, self.pushed, self.repairs = mender, 0, list[Repair]()
        self.doubts: list[Doubt] = []
        self._count = mender.schedule.count
        self._length = int(np.clip(_READINGS // self._count + 1, 2, _MOST_FRAMES)) * self._count
        self._readings, self._offsets = np.empty(0), np.empty(0, int)
        self._offset = mender.start or 0
        self._start: Repair | None = None
        self._turned: Fault | None = None
        self._sound, self._age = Glance(), 0

    def push(self, light: Array) -> Mended | None:
        """For readings (M,) with the detector undone. None if they are the frame as they are."""
        self.pushed += 1
        if self.mender.idle:
            return None
        kept = slice(self._count - self._length, None)
        self._readings = np.concatenate([self._readings[kept], light])
        self._offsets = np.concatenate([self._offsets[kept], np.full(self._count, self._offset)])
        if not self._search_is_due(now := glance(self.mender.model, light, self.pushed - 1)):
            self._sound = self._sound.toward(now)
            return None
        mended = self._searched()
        self._sound = Glance() if mended else now
        for repair in mended.repairs if mended else ():
            self.note(repair)
        return mended

    def note(self, repair: Repair) -> None:
        """Add to `repairs`. A lasting fault has one entry, and so has a long run of slips."""
        same = [k for k, other in enumerate(self.repairs) if other.kind is repair.kind]
        if not same or (repair.kind in _EVENTS and len(same) < 8):
            self.repairs.append(repair)
            return
        first, detail = self.repairs[same[-1]].frames.start, repair.detail
        if repair.kind in (*_EVENTS, Fault.SPIKES, Fault.SATURATED):
            detail = f"{detail}, and others since frame {first}"
        self.repairs[same[-1]] = Repair(repair.kind, range(first, repair.frames.stop), detail)

    def _search_is_due(self, now: Glance) -> bool:
        self._age = 1 if now.upsets(self._sound) else self._age + 1
        wait = min(2 ** (self._age.bit_length() - 1), _PATIENCE)
        return self._age % wait == 0 or not now.is_as(self._sound)

    def _searched(self) -> Mended | None:
        """The newest frame that is all but whole, from a search of the latest readings."""
        mender, count, now = self.mender, self._count, range(self.pushed - 1, self.pushed)
        past, (stream, unit) = self.pushed * count - len(self._readings), normalised(self._readings)
        if not len(stream):
            return None
        stream, expected = self._readings / unit, self._offsets
        disputed = any(doubt.kind is Kind.OTHER_START for doubt in self.doubts)
        told = mender.start is not None and (not past or disputed)
        found, self.doubts = mender.find(stream, self._offsets + past, np.arange(int(told)), past)
        self._offsets = found.offsets - past
        self._offset = int(self._offsets[-1])
        newest = math.floor((self.pushed * count + self._offset) / count - _WHOLE)
        newest = max(newest, int(found.offsets[0]) // count)
        mended = mender.framed(found, stream, range(newest, newest + 1), now.start)
        # Where the latest readings start is no fault, unless that is news.
        if not past or self._offsets[0] != expected[0]:
            start = self._offsets[0] % mender.schedule.length
            self._start = Repair(Fault.START, now, str(start)) if start else None
        repairs = [Repair(Fault.START, now, self._start.detail)] if self._start else []
        repairs += [repair for repair in mended.repairs if repair.kind is not Fault.START]
        # A slip that has only now come to light may lie before this frame.
        first = mended.source[mended.source >= 0].min(initial=len(stream) - 1)
        late = (self._offsets - expected)[first] - (self._offsets - expected)[0]
        if late and not any(repair.kind in _EVENTS for repair in repairs):
            kind = Fault.MISSED if late > 0 else Fault.EXTRA
            repairs.append(Repair(kind, now, f"shortly before frame {now.start}"))
        slips = sum(repair.kind in _EVENTS for repair in repairs)
        self.doubts += doubts_about(repairs, slips, self.pushed)
        if self._turned is None:
            self._turned, doubts = mender.sign(mended)
            self.doubts += doubts
        mended = signed(mended._replace(repairs=repairs), unit, self._turned, now)
        return mended if mended.repairs or self._offset else None
