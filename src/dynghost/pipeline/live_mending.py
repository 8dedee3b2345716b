"""Mending a live recording, from each frame's buckets and the few before them."""

import math

import numpy as np

from dynghost.files.arrays import Array
from dynghost.pipeline.mending import Mended, Mender, normalised, signed
from dynghost.recordings import Fault, Repair

_MOST_FRAMES, _READINGS = 4, 4096
"""That are searched at each push."""
_WHOLE = 0.95
"""Of its buckets: a frame that has so many is shown without waiting for the rest."""
_EVENTS = Fault.MISSED, Fault.EXTRA


class LiveMender:
    """Takes M readings at a time, wherever in the cycle they are, and gives the latest frame.

    Attributes:
        pushed: Frames so far.
        repairs: All so far, each over the frames that it has concerned.
    """

    def __init__(self, mender: Mender) -> None:
        self.mender, self.pushed, self.repairs = mender, 0, list[Repair]()
        self._count = mender.schedule.count
        self._length = int(np.clip(_READINGS // self._count + 1, 2, _MOST_FRAMES)) * self._count
        self._readings, self._offsets = np.empty(0), np.empty(0, int)
        self._offset = mender.start or 0
        self._swapped = False

    def push(self, light: Array) -> Mended | None:
        """For readings (M,) with the detector undone. None if they are the frame as they are."""
        mender, count, number = self.mender, self._count, self.pushed
        self.pushed += 1
        if mender.idle:
            return None
        self._readings = np.append(self._readings, light)[-self._length :]
        self._offsets = np.append(self._offsets, np.full(count, self._offset))[-self._length :]
        past, (stream, unit) = self.pushed * count - len(self._readings), normalised(self._readings)
        if not len(stream):
            return None
        stream, told = self._readings / unit, mender.start is not None and not past
        found = mender.find(stream, self._offsets + past, np.arange(int(told)))
        self._offsets = found.offsets - past
        self._offset = int(self._offsets[-1])
        newest = math.floor((self.pushed * count + self._offset) / count - _WHOLE)
        newest = max(newest, int(found.offsets[0]) // count)
        mended = mender.framed(found, stream, range(newest, newest + 1), number)
        # The window's own start is no fault, and a start stays one.
        repairs = [r for r in mended.repairs if r.kind is not Fault.START or not past]
        if past:
            starts = (r for r in self.repairs if r.kind is Fault.START)
            repairs[:0] = [Repair(r.kind, range(number, number + 1), r.detail) for r in starts]
        self._swapped = self._swapped or mender.wrong_sign(mended) is Fault.COMPLEMENTS
        result = signed(
            mended._replace(repairs=repairs), unit, self._swapped, range(number, number + 1)
        )
        for repair in result.repairs if result else ():
            self.note(repair)
        if result is None and self._offset:
            return mended._replace(light=mended.light * unit, repairs=[])
        return result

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
