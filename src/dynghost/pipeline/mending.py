"""From a trace with a rig's faults to frames of buckets without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import MOST_LAG, Lag
from dynghost.errors import InputError, check_number
from dynghost.files.arrays import Array
from dynghost.inference.faults.edges import picture_in
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.reading import better_reading, has_both_signs, is_negative
from dynghost.inference.faults.search import Findings, Stretch, index_type, search
from dynghost.inference.faults.slips import may_hide_slip, placed
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.start import best_offset
from dynghost.inference.faults.terms import Terms
from dynghost.inference.faults.trace import Layout
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.rig import Rig
from dynghost.patterns import Schedule
from dynghost.pipeline.repairs import doubts_about, repairs_of
from dynghost.pipeline.rivals import Rival
from dynghost.recordings import Fault, Repair

_LEAST_SHARE = 0.1
"""Of its buckets, below which a frame at the start of a trace isn't kept."""
_PLAIN = 100.0
"""In −2 log p: a picture so clear is in step, whatever else is wrong."""
_JUDGED, _READINGS = 8, 4096
"""The most frames on which the sign is judged, and about the most readings for their order."""
_HEAD = 2**14
"""The first patterns or pairs of a larger set tell its order as well as all of them do."""


class Mended(NamedTuple):
    """One sequence's frames.

    Attributes:
        light: The buckets, (T, M), with the detector and the faults undone.
        source: Which reading of the trace each was; −1 for none.
        turn: The number of the first frame's set of patterns.
        noise_gain: The factor on the noise's variance, from undoing a lag.
        found: What was undone, so that other channels can be mended alike.
        sign: −1 if the buckets' sign was changed.
    """

    light: Array
    source: Array
    turn: int
    noise_gain: float
    repairs: list[Repair]
    found: Findings | None = None
    sign: int = 1


@dataclass(eq=False)
class Mender:
    """Prepared once for a rig.

    Attributes:
        schedule: The patterns as they were shown.
        rig: Of their differences; None to mend only what the user told.
        start, lag: What the user told.
        polarity: The sign of the gain, or None if the user gave none.
        rivals: Other ways to read the patterns.
    """

    schedule: Schedule
    rig: Rig | None
    start: int | None = None
    lag: float | None = None
    polarity: float | None = None
    rivals: Sequence[Rival] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.start is not None:
            check_number("start", self.start, 0, self.schedule.length - 1, whole=True)
        if self.lag is not None:
            check_number("lag", self.lag, 0, MOST_LAG)

    @cached_property
    def model(self) -> FrameModel | None:
        """None if there is to be no search."""
        model = self.rig and self._model_of(self.rig)
        return model if model and model.searchable else None

    @property
    def idle(self) -> bool:
        """True if there is to be no search, and the user told of no fault."""
        return self.model is None and not (self.start or self.lag)

    def rival(self, light: Array) -> Rival | None:
        """Another reading of the patterns that the buckets (T, M) clearly fit better."""
        if not (self.rivals and (model := self.model)):
            return None
        frames = _brightest(light, int(np.clip(_READINGS // model.count, 1, _JUDGED)))
        if not len(stream := normalised(light[frames])[0]):
            return None
        offsets = np.full(len(stream), frames.start * model.count + (self.start or 0))
        rows, numbers = _in_frames(model, self.as_told(stream, offsets))
        own, *_ = judges = self._judges
        # Other faults may blur every reading alike.
        if picture_in(own, rows[:, : own.count], numbers) < _PLAIN:
            rows, numbers = _in_frames(model, self.find(stream, offsets, np.empty(0, int))[0])
        best = better_reading(judges, rows[:, : own.count], numbers)
        return self.rivals[best - 1] if best else None

    def reading(self, rival: Rival, schedule: Schedule) -> "Mender":
        """One like this, for a rival whose patterns are `schedule`."""
        judge = self._judges[1 + self.rivals.index(rival)]
        rig = judge.rig if judge.count == schedule.count else _rig_of(schedule)
        return replace(self, schedule=schedule, rig=rig, rivals=())

    def mend_all(
        self, light: Array, sync: Array | None, batch: bool
    ) -> tuple[list[Mended | None], list[Repair], list[str]]:
        """Each of the sequences (S, T, M) on its own; and the repairs and the doubts of all."""
        if sync is not None:
            if not 0 <= light.size - sync.size < light.shape[2]:
                raise InputError(
                    f"sync: has {sync.size} values for {light.size} buckets; give one for each"
                )
            sync = np.pad(sync.ravel(), (0, light.size - sync.size)).reshape(len(light), -1)
        mended, repairs, doubts = [], list[Repair](), dict[str, None]()
        for number, own in enumerate(light):
            found, more = self.mend(own, None if sync is None else sync[number], not batch)
            sequence = number if len(light) > 1 else None
            repairs += (
                [Repair(r.kind, r.frames, r.detail, sequence) for r in found.repairs]
                if found
                else []
            )
            doubts |= dict.fromkeys(map(str, more))
            mended.append(found)
        return mended, repairs, list(doubts)

    def mend(
        self, light: Array, sync: Array | None = None, fewer: bool = True
    ) -> tuple[Mended | None, list[Doubt]]:
        """One sequence's buckets (T, M), with the detector undone. None if they need no repair.

        `sync` is True where a cycle begins. `fewer` lets a last frame go that has become empty.
        """
        if self.idle and sync is None:
            return None, []
        stream, unit = normalised(light)
        count = self.schedule.count
        if not len(stream):
            return None, []
        fixed = np.flatnonzero(sync) if sync is not None else np.arange(int(self.start is not None))
        if sync is not None:
            offsets = self._synced(len(stream), fixed := fixed[fixed < len(stream)])
        else:
            offsets = np.broadcast_to(self.start or 0, len(stream))
        found, doubts = self.find(stream, offsets, fixed)
        first, stop = (
            found.stretches[0].first,
            max(s.first + len(s.source) for s in found.stretches),
        )
        frames = _kept(first, stop, count, len(light), fewer)
        mended = self.framed(found, stream, frames)
        slips = np.count_nonzero(
            _jumps(found.offsets - offsets if sync is not None else found.offsets)
        )
        doubts += doubts_about(mended.repairs, int(slips), len(frames))
        doubts += [Doubt(Kind.NO_LEVEL)] * self.lacks_level(mended.light, mended.turn)
        if self.model and not found.offsets.any() and may_hide_slip(self.model, stream):
            doubts.append(Doubt(Kind.ONE_SHORT))
        turned, more = self.sign(mended)
        needed = turned or mended.repairs
        return signed(mended, unit, turned, range(len(frames))) if needed else None, doubts + more

    def find(
        self, stream: Array, offsets: Array, fixed: Array, past: int = 0
    ) -> tuple[Findings, list[Doubt]]:
        """The faults of readings (N,); only those that were told, if another start fits them.

        `offsets` and `fixed` are those of `search`, and `past` readings came before these.
        """
        if self.model is None:
            return self.as_told(stream, offsets), []
        if len(fixed) and (start := self._other_start(self.model, stream, offsets)) is not None:
            doubt = Doubt(Kind.OTHER_START, str((start - past) % self.model.cycle))
            return self.as_told(stream, offsets), [doubt]
        return search(self.model, stream, offsets, fixed, self.lag), []

    def as_told(self, stream: Array, offsets: Array) -> Findings:
        first, source = placed(stream, offsets)
        light, lag = np.append(stream, np.nan)[source], Lag(self.lag or 0)
        if lag.share:  # A lost reading takes the next one with it.
            light = lag.undo(light, light[min(self.schedule.length, len(light)) - 1])
        return Findings(offsets, [Stretch(first, source, light, Terms(lag))])

    def framed(self, found: Findings, stream: Array, frames: range, number: int = 0) -> Mended:
        """These frames of the endless list, of which the first has this `number` in a result."""
        count, size = self.schedule.count, len(frames) * self.schedule.count
        light = np.full(size + 1, np.nan)
        source: Array = np.full(size + 1, -1, index_type(stream))
        # One cycle of one set is one frame, wherever it starts.
        wraps = self.schedule.sets == 1 and len(stream) < (1 + _LEAST_SHARE) * count
        for stretch in found.stretches:
            places = np.arange(len(stretch.source)) + stretch.first - frames.start * count
            places = (
                places % size if wraps else np.where((places < 0) | (places > size), size, places)
            )
            known = ~np.isnan(stretch.light)
            light[places[known]], source[places[known]] = (
                stretch.light[known],
                stretch.source[known],
            )
        lag = max(stretch.terms.lag for stretch in found.stretches)
        repairs = repairs_of(found, stream, self.schedule, frames, number, wraps)
        rows = light[:-1].reshape(-1, count), source[:-1].reshape(-1, count)
        if model := self.model:
            if model.balanced and self.lacks_level(rows[0], frames.start):
                repairs.append(Repair(Fault.LEVEL, range(number, number + len(frames))))
            if repairs or found.offsets[0]:
                model.restore_level(rows[0], np.array(frames))
        return Mended(*rows, frames.start, float(np.square(lag.inverse).sum()), repairs, found)

    def lacks_level(self, light: Array, turn: int) -> bool:
        """True if none of the buckets (T, M), from the set `turn` on, sees the scene's mean."""
        return bool(self.model and self.model.lacks_level(light, turn + np.arange(len(light))))

    def sign(self, mended: Mended) -> tuple[Fault | None, list[Doubt]]:
        """If the picture is negative: the fault that made it so, or else a doubt.

        Pairs that are the wrong way round have positive light, and only their differences are not.
        """
        if (model := self.model) is None:
            return None, []
        frames = _brightest(mended.light, _JUDGED)
        rows, first = mended.light[frames] * (self.polarity or 1), mended.turn + frames.start
        if not is_negative(model, rows, first + np.arange(len(rows))):
            return None, []
        fullest = np.argsort(np.isnan(rows).sum(1), kind="stable")[:3]
        if any(has_both_signs(model, rows[k], first + k) for k in fullest):
            return None, [Doubt(Kind.NEGATIVE)]
        if self.schedule.steps == 2 and np.nanmean(rows) > 0.5 * np.nanmean(abs(rows)):
            return Fault.COMPLEMENTS, []
        return (None, [Doubt(Kind.OTHER_SIGN)]) if self.polarity else (Fault.INVERTED, [])

    def _model_of(self, rig: Rig) -> FrameModel:
        steps = self.schedule.steps
        return FrameModel(rig, steps, steps > 1 and self.schedule.balanced)

    @cached_property
    def _judges(self) -> list[FrameModel]:
        """For the patterns as they were given and for each rival. Of a large set, for its head."""
        assert self.model
        head = _head(self.schedule)
        own = self.model if head is self.schedule else self._model_of(_rig_of(head))
        return [own, *(self._model_of(_rig_of(_head(rival.load()))) for rival in self.rivals)]

    def _other_start(self, model: FrameModel, stream: Array, offsets: Array) -> int | None:
        """One that fits where the user's doesn't, in the first frame and in the one after it."""
        firsts = range(0, min(len(stream) - model.count // 2, 2 * model.count), model.count)
        others = [best_offset(model, stream, first, int(offsets[first])) for first in firsts]
        if not others or None in others or len({other % model.cycle for other in others}) > 1:  # type: ignore[operator]
            return None
        return others[0] % model.cycle  # type: ignore[operator]

    def _synced(self, size: int, pulses: Array) -> Array:
        """Offsets that put the first pattern at each pulse. One may be missed, or stray."""
        if self.start is not None:
            raise InputError("start and sync both say where the cycle begins; give one of them")
        if not len(pulses):
            raise InputError("sync: has no pulse beside the buckets; check which column it is")
        cycle = self.schedule.length
        jumps, last = np.zeros(size, int), pulses[0]
        for pulse in pulses[1:]:
            cycles = max(1, round((pulse - last) / cycle))
            if (slip := cycles * cycle - (pulse - last)) < cycle / 8:
                jumps[pulse], last = slip, pulse
        return -pulses[0] % cycle + np.cumsum(jumps)


def normalised(light: Array) -> tuple[Array, float]:
    """The buckets as one stream up to the last that isn't lost, in a unit of their usual size."""
    seen = ~np.isnan(stream := light.ravel())
    sizes = abs(stream[seen][:: np.count_nonzero(seen) // 2**16 | 1])
    if not sizes.any():
        return stream[:0], 1.0
    unit = 2.0 ** round(math.log2(quantiles(sizes[sizes > 0], 0.9)[0][0]))  # It rounds nothing.
    return stream[: len(seen) - seen[::-1].argmax()] / unit, float(unit)


def signed(mended: Mended, unit: float, turned: Fault | None, frames: range) -> Mended:
    """In the buckets' own unit, and with the other sign if a fault has `turned` it: in place."""
    np.multiply(mended.light, -unit if turned else unit, mended.light)
    if turned is None:
        return mended
    return mended._replace(repairs=[*mended.repairs, Repair(turned, frames)], sign=-1)


def _jumps(offsets: Array) -> Array:
    return np.asarray(offsets[1:] != offsets[:-1])


def _head(schedule: Schedule) -> Schedule:
    size = _HEAD * schedule.steps
    if schedule.sets > 1 or schedule.length <= size:
        return schedule
    return Schedule(schedule.operator.subset(schedule.numbers(0, 1)[0, :size]), 1, schedule.steps)


def _rig_of(schedule: Schedule) -> Rig:
    return Rig(schedule.differences().quickest())


def _in_frames(model: FrameModel, found: Findings) -> tuple[Array, Array]:
    """The light (T, M) of a short trace, and its frames' numbers."""
    stretch = found.stretches[0]
    layout = Layout(model, stretch.first, len(stretch.light))
    return layout.rows(stretch.light), layout.frames


def _brightest(light: Array, length: int) -> slice:
    """So many of the frames (T, M), from the brightest on."""
    if len(light) <= length:
        return slice(0, length)
    runs = np.array_split(light, light.size // 2**16 + 1)  # Or it would be copied whole, twice.
    levels = np.concatenate([np.nansum(abs(run), 1) for run in runs])
    first = min(int(levels.argmax()), len(light) - length)
    return slice(first, first + length)


def _kept(first: int, stop: int, count: int, most: int, fewer: bool) -> range:
    """The frames for these places: no more than were given, without the emptier end."""
    frames = range(first // count, -(-stop // count))
    head, tail = (frames.start + 1) * count - first, stop - (frames.stop - 1) * count
    length = min(most, max(1, -(-(stop - first - count // 50) // count))) if fewer else most
    if fewer and head < _LEAST_SHARE * count and 1 < length == len(frames) and tail == count:
        length -= 1
    start = frames.start + (len(frames) > length and head < tail)
    return range(start, start + length)
