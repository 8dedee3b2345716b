"""What the search found, as the repairs of a result."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.search import Findings, Stretch
from dynghost.model.doubts import Doubt, Kind
from dynghost.patterns import Schedule
from dynghost.recordings import Fault, Repair

_LISTED = 4
"""Slips or buckets that are named one by one."""
_APART = 2.5
"""The ratio to the next reading. The all-on pattern gives twice the light of most others."""
_FEW = 3
"""Faults that a short recording can bear. A slip counts twice."""
_ENOUGH, _TOO_MANY = 4, 6
"""Frames in which repairs can be checked, and kinds of fault that are too many even then."""


def repairs_of(
    found: Findings, stream: Array, schedule: Schedule, frames: range, number: int, wraps: bool
) -> list[Repair]:
    """Those that concern these `frames` of the endless list.

    Args:
        found: What was found in `stream`, the trace's readings.
        schedule: The patterns.
        number: What a result calls the first of the frames.
        wraps: All readings make one frame.
    """
    count, every = schedule.count, range(number, number + len(frames))

    def frame_of(places: Array) -> Array:
        return np.full_like(places, number) if wraps else places // count - frames.start + number

    def span(places: Array) -> range:
        first, last = frame_of(np.array([places.min(), places.max()])).clip(number, every[-1])
        return range(int(first), int(last) + 1)

    def across(stretches: list[Stretch]) -> range:
        return span(np.array([stretches[0].first, stretches[-1].first + len(stretches[-1].source)]))

    def listed(places: Array) -> str:
        named = zip(places[:_LISTED] % count, frame_of(places[:_LISTED]), strict=True)
        more = f" and {len(places) - _LISTED} more" * (len(places) > _LISTED)
        return ", ".join(f"bucket {bucket} of frame {frame}" for bucket, frame in named) + more

    def shown(places: Array) -> Array:
        return places[(frame_of(places) >= number) & (frame_of(places) < every.stop)]

    start = int(found.offsets[0] % schedule.length)
    repairs = [Repair(Fault.START, every, str(start))] * (start != 0)
    before, after = found.offsets[:-1], found.offsets[1:]
    if (before == after).all() and all(stretch.terms.faultless for stretch in found.stretches):
        return repairs
    for kind, slips in ((Fault.MISSED, after > before), (Fault.EXTRA, after < before)):
        places = np.flatnonzero(slips) + before[slips] + (kind is Fault.MISSED)
        groups = [places] if len(places := shown(places)) > _LISTED else places[:, None]
        repairs += [Repair(kind, span(group), f"near {listed(group)}") for group in groups]
    if some := [s for s in found.stretches if s.terms.lag.share]:
        share = np.median([s.terms.lag.share for s in some])
        repairs.append(Repair(Fault.LAG, across(some), f"{share:.1%}"))
    spikes, dead, saturated = _spikes(found, stream, schedule.length)
    if len(saturated := shown(saturated)):
        repairs.append(Repair(Fault.SATURATED, span(saturated), listed(saturated)))
    if len(spikes := shown(spikes)):
        repairs.append(Repair(Fault.SPIKES, span(spikes), listed(spikes)))
    if len(dead):
        names = ", ".join(map(str, dead[: 3 * _LISTED])) + " and more" * (len(dead) > 3 * _LISTED)
        repairs.append(Repair(Fault.DEAD, every, f"pattern{'s' * (len(dead) > 1)} {names}"))
    if some := [s for s in found.stretches if s.terms.lamp is not None]:
        swing = max(np.ptp(s.terms.lamp) for s in some if s.terms.lamp is not None)
        repairs.append(Repair(Fault.DRIFT, across(some), f"{swing:.1%}"))
    if some := [s for s in found.stretches if s.terms.hums]:
        hum, size = some[0].terms.hums[0], np.sqrt(np.nanmean(np.square(some[0].light)))
        share = abs(hum.amplitude) / (1 if hum.flicker else size)
        words = f"{share:.1%} with a period of {1 / hum.frequency:.4g} buckets"
        repairs.append(Repair(Fault.HUM, across(some), words))
    return repairs


def _spikes(found: Findings, stream: Array, cycle: int) -> tuple[Array, Array, Array]:
    """What was left out: the spikes' places, the dead patterns, and the saturated places."""
    places, values = [], []
    for stretch in found.stretches:
        own = np.union1d(stretch.terms.spikes, stretch.terms.flashes)
        # What the amplifier held before the first reading is anyone's guess.
        own = own[own >= 2 * bool(stretch.terms.lag.share)]
        places.append(stretch.first + own)
        values.append(stream[stretch.source[own]])
    spikes, readings = np.concatenate(places), np.concatenate(values)
    clipped = readings == _ceiling(stream)
    clipped &= clipped.sum() > 1
    saturated, spikes, readings = spikes[clipped], spikes[~clipped], readings[~clipped]
    patterns, counts = np.unique(spikes % cycle, return_counts=True)
    often = patterns[counts >= max(2, 0.8 * (len(stream) // cycle))]
    dead = [p for p in often if np.ptp(readings[spikes % cycle == p]) < 0.05]
    return spikes[~np.isin(spikes % cycle, dead)], np.array(dead, int), saturated


def _ceiling(stream: Array) -> float:
    """The reading furthest from 0; NaN if it is so far from the rest that it is a placeholder."""
    sizes = np.nan_to_num(abs(stream), copy=False)
    below = sizes.max(initial=0, where=sizes < sizes.max())
    return float(stream[sizes.argmax()]) if sizes.max() < _APART * below else np.nan


def doubts_about(repairs: list[Repair], slips: int, frames: int) -> list[Doubt]:
    """For a trace of so many `frames`, in which the search found so many `slips`."""
    kinds = {repair.kind for repair in repairs}
    doubts = [Doubt(Kind.CLIPPED)] * (Fault.SATURATED in kinds)
    # A wrong path of slips can fit as well as the right one, and only other frames show it up.
    if frames < _ENOUGH and (slips > 1 or len(kinds) + slips > _FEW):
        reason = "the recording is too short to check so many"
    elif len(kinds) >= _TOO_MANY:
        reason = f"{len(kinds)} kinds of fault were found, and each can hide another"
    else:
        return doubts
    return [*doubts, Doubt(Kind.UNSURE_REPAIRS, reason)]
