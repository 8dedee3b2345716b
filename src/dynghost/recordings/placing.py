"""Where each row of a table belongs, by its index, its time, its labels or its empty lines.

A row that is missing, doubled or out of order would pair every later bucket with a wrong pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynghost.errors import AmbiguousError, check_memory
from dynghost.files.arrays import Array
from dynghost.files.labels import Label
from dynghost.files.variables import Table
from dynghost.patterns import Schedule
from dynghost.recordings.fringes import pattern_numbers, phase_steps

_MOST_STEPS = 4
_FEW = 3
"""So many steps of time may go missing in any log. More may as well be a pause."""


class Marker(NamedTuple):
    """A column that tells of its rows and not of the light. `title` is for messages."""

    title: str
    label: Label | None
    values: Array


@dataclass(frozen=True, eq=False)
class Placing:
    """Row k goes to row `places[k]`, or nowhere if that is −1. None leaves the rows as they are."""

    places: Array | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def apply(self, name: str, rows: Array) -> Array:
        """The rows in their places, with NaN in those that are left."""
        if self.places is None or len(rows) != len(self.places):
            return rows
        shape = int(self.places.max()) + 1, *rows.shape[1:]
        check_memory(name, shape, 24, "check its index or time for a leap")
        placed, kept = np.full(shape, np.nan), self.places >= 0
        placed[self.places[kept]] = rows[kept]
        return placed


def place_rows(
    rows: int, period: int, markers: Sequence[Marker], table: Table | None, shown: Schedule | None
) -> Placing:
    """Ask the best witness there is: labels, an index, a time, and last the empty lines.

    Args:
        rows: How many there are.
        period: The rows of one frame.
        markers: The columns that are no readings.
        table: The layout, if the rows are lines of text.
        shown: The patterns, if they are known yet.

    Raises:
        AmbiguousError: The rows are not as they should be, and can't be put right.
    """
    markers = [m._replace(values=_without_nan(m.values)) for m in markers if _is_usable(m.values)]
    numbered = _by_labels(period, markers, shown) or _by_index(period, markers)
    if numbered and numbered.places is not None:
        return numbered
    # An index may only count the lines that were written, so the time is heard too.
    timed = Placing()
    if times := [marker for marker in markers if _is_a_time(marker)]:
        timed = _by_time(period, times[0], numbered is not None)
    if timed.places is not None or numbered or table is None:
        return timed
    lined = _by_lines(rows, period, table)
    return Placing(lined.places, lined.notes, timed.warnings)


def _is_usable(values: Array) -> bool:
    return len(values) > 2 and bool(np.mean(np.abs(values) < 2.0**63) >= 0.9)


def _without_nan(values: Array) -> Array:
    """A lost cell of an index or a time lies between its neighbours."""
    known, numbers = np.abs(values) < 2.0**63, np.arange(len(values))
    if known.all():
        return values.astype(float)
    usual = np.median(np.diff(values[known]))
    return np.interp(numbers, numbers[known], (values - usual * numbers)[known]) + usual * numbers


def _is_an_index(marker: Marker) -> bool:
    steps = np.diff(np.unique(marker.values))
    named = marker.label in (None, Label.SHORT, Label.INDEX, Label.FRAME)
    return named and bool(
        (marker.values % 1 == 0).all() and 2 * (steps == 1).sum() >= len(steps) > 0
    )


def _is_a_time(marker: Marker) -> bool:
    return marker.label in (None, Label.SHORT, Label.TIME, Label.INDEX) and not _is_an_index(marker)


def _placed(places: Array, by: str) -> Placing:
    lost = int(places.max()) + 1 - len(places)
    notes = [f"{lost} row(s) that {by} skips as lost"] * (lost > 0)
    notes += [f"rows put in the order of {by}"] * bool((np.diff(places) < 0).any())
    return Placing(places, notes) if notes else Placing()


def _distinct(values: Array) -> bool:
    return bool(np.diff(np.sort(values)).all())  # Many times as quick as `np.unique`.


def _in_cycles(numbers: Array, period: int, markers: Sequence[Marker], by: str) -> Placing:
    """For numbers that start again from 0 after `period`."""
    # A short step back is two rows swapped, and a long one begins the next cycle.
    steps = (np.diff(numbers) + period // 4) % period - period // 4
    counted = np.cumsum([numbers[0], *steps])
    frames = [m.values for m in markers if m.label is Label.FRAME and _is_an_index(m)]
    ways = [(frame - frame.min()).astype(int) * period + numbers for frame in frames]
    ways += [counted] * bool(counted.min() >= 0 and counted.max() < 1.25 * len(numbers) + _FEW)
    ways += [np.arange(len(numbers)) // period * period + numbers]
    for places in ways:
        if _distinct(places):
            return _placed(places, by)
    raise AmbiguousError(
        f"{by} repeats or jumps at row {int(np.argmax(steps != 1)) + 2}, so the rows can't be "
        "put in order; keep one row for each pattern shown"
    )


def _by_labels(period: int, markers: Sequence[Marker], shown: Schedule | None) -> Placing | None:
    """For a log of Fourier patterns that names each row's phase, and maybe its frequency."""
    if shown is None or shown.steps < 3:
        return None
    found, steps = {marker.label: marker.values for marker in reversed(markers)}, shown.steps
    step = phase_steps(found[Label.PHASE], steps) if Label.PHASE in found else None
    if Label.DOWN in found and Label.ACROSS in found:
        down, across, stride = found[Label.DOWN], found[Label.ACROSS], shown.count // period
        if step is None and Label.PHASE in found:
            raise AmbiguousError(
                f"its phases are not the {steps} steps of the patterns; check them"
            )
        if step is None:  # A row for each frequency, or its steps in turn.
            step = np.arange(len(down)) % steps * (stride == 1)
        numbers = pattern_numbers(down, across, step, shown)
        if (numbers < 0).any():
            row = int(numbers.argmin())
            raise AmbiguousError(
                f"row {row + 1} has the frequency ({down[row]:g}, {across[row]:g}), which none of "
                "the patterns has; give the patterns that were shown"
            )
        cycle = period * shown.sets
        return _in_cycles(numbers // max(stride, 1), cycle, markers, "its frequency and phase")
    if step is None:
        return None
    for marker in filter(_is_an_index, markers):
        group = (marker.values - marker.values.min()).astype(int)
        if marker.label is Label.INDEX and (group.max() + 1) * steps == period:
            return _in_cycles(group * steps + step, period, markers, f"{marker.title} and phase")
    return _in_cycles(step, steps, [], "its phase")


def _by_index(period: int, markers: Sequence[Marker]) -> Placing | None:
    """The first index that finds a fault. Those that count single rows know best."""
    indices = list(filter(_is_an_index, markers))
    single = [marker for marker in indices if (np.diff(marker.values) == 0).mean() < 0.4]
    found = [_by_row_number(period, marker, markers) for marker in single]
    if not any(placing.places is not None for placing in found):
        grouped = [marker for marker in indices if not any(marker is s for s in single)]
        found += filter(None, (_by_group_number(period, marker) for marker in grouped))
    return max(found, key=lambda placing: placing.places is not None, default=None)


def _by_row_number(period: int, marker: Marker, markers: Sequence[Marker]) -> Placing:
    numbers = (marker.values - marker.values.min()).astype(int)
    span, steps = int(numbers.max()) + 1, np.diff(numbers)
    unsure = AmbiguousError(
        f"{marker.title} is far from counting the rows in order; if it numbers the patterns, sort "
        "by it and write NaN for those that are missing, and otherwise delete it"
    )
    # They may be rows of a Hadamard matrix, say, and the patterns be listed as they were shown.
    if 1 < span <= 1.1 * period and (steps == 1).mean() < 0.5 and not (steps == -1).all():
        raise unsure
    if _distinct(numbers):
        found = _placed(numbers, marker.title)
    else:
        cycle = period if 0.9 * period < span < period else span
        others = [other for other in markers if other is not marker]
        found = _in_cycles(numbers, cycle, others, marker.title)
    length = len(numbers) if found.places is None else found.places.max() + 1
    if period > 1 and len(numbers) % period == 0 and length > 1.1 * len(numbers) + _FEW:
        raise unsure
    return found


def _by_group_number(period: int, marker: Marker) -> Placing | None:
    """For the number of a frame, or of a pattern that has a row for each of its steps.

    It can tell that a group is missing or short, but not which of its rows is.
    """
    starts = np.flatnonzero(np.diff(marker.values, prepend=np.nan))
    lengths, groups = np.diff(starts, append=len(marker.values)), marker.values[starts]
    size = int(np.quantile(lengths, 0.75, method="higher"))
    if marker.label is not Label.SHORT and abs(size - period) <= 0.1 * period:
        size = period
    elif marker.label is not Label.INDEX or size > _MOST_STEPS or period % size:
        return None
    odd = np.append(lengths[:-1] != size, lengths[-1] > size)
    if odd.any():
        raise AmbiguousError(
            f"{marker.title} has {groups[odd][0]:g} in {lengths[odd][0]} rows, and not in {size}; "
            "write NaN where a bucket is missing"
        )
    found = _by_row_number(period // size, marker._replace(values=groups), [])
    if found.places is None:
        return found
    within = np.arange(len(marker.values)) % size
    return _placed(found.places.repeat(lengths) * size + within, marker.title)


class _Clock(NamedTuple):
    """The steps of a time that mostly runs evenly, in the rows' `order` by that time.

    Attributes:
        skipped: How many periods each step has beyond one.
        jitter: How far it is from a whole number of them, in periods.
    """

    order: Array
    skipped: Array
    jitter: Array

    @classmethod
    def of(cls, times: Array) -> "_Clock | None":
        order = np.argsort(times, kind="stable")
        steps = np.diff(times[order])
        usual = np.sort(steps)[(len(steps) - 1) // 2]
        even = np.abs(steps - usual) < 0.3 * usual
        if even.mean() <= 0.6 or steps.max() > 2**31 * usual:
            return None
        periods = steps / steps[even].mean()
        skipped = periods.round().astype(int).clip(min=1) - 1
        return cls(order, skipped, np.abs(periods - 1 - skipped))

    def is_steady(self, rests: Array) -> bool:
        """True if, but for the `rests`, the steps are whole periods and few are long."""
        few = (self.skipped[~rests] > 0).sum() <= max(1, 0.15 * len(self.order))
        return bool(few and self.jitter[~rests].max(initial=0) < 0.35)

    def places(self, lost: Array) -> Array:
        """Where the rows go if so many were `lost` in each step."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places)) + np.cumsum(np.append(0, lost))
        return places


def _by_time(period: int, marker: Marker, numbered: bool) -> Placing:
    """A long step is lost rows or a pause. Whole frames tell which, or else a steady clock.

    `numbered` says that an index has no gap, so that only whole frames can show lost rows.
    """
    if (clock := _Clock.of(marker.values)) is None:
        return Placing()
    rows, skipped = len(clock.order), clock.skipped
    rests = _rests(skipped, period) if period > 1 else skipped > _FEW
    lost, steady = np.where(rests, 0, skipped), clock.is_steady(rests)
    if not steady and (period == 1 or (np.diff(clock.order) < 0).any()):
        return Placing()  # Frames at uneven times, or a clock that starts again in each segment.
    if period == 1:
        return _placed(clock.places(lost), marker.title)

    row = int(np.argmax(lost if lost.any() else skipped)) + 2
    leap = f"{marker.title} leaps at row {row}, where buckets may be missing"
    unsure = AmbiguousError(f"{leap}; write NaN for each, or if it is a pause delete that column")
    whole, few = rows % period == 0, lost.sum() <= max(_FEW, 0.02 * rows)
    # Leaps at even intervals are the rounding of the times, or a projector loading patterns.
    leaps = np.flatnonzero(lost)
    regular = len(leaps) > 2 and np.ptp(np.diff(leaps)) <= 2
    for missing, trusted in ((lost, steady), (skipped, clock.is_steady(rests & False))):
        if 0 < missing.sum() <= rows and (rows + missing.sum()) % period == 0:
            if trusted and not whole:
                return _placed(clock.places(missing), marker.title)
            if not whole or (trusted and lost.any() and not regular):
                raise unsure
    if steady and not regular and not numbered:
        if not whole and few:
            # A short rest after only some frames is a bucket lost at a frame's start.
            some = skipped.sum() <= _FEW and rests.sum() < (rows + lost.sum() - 1) // period
            return _placed(clock.places(skipped if some else lost), marker.title)
        exact = clock.jitter[~rests].max(initial=0) < 0.02
        if lost.any() and (not whole or (few and exact)):
            raise unsure
    doubted = lost.any() and (not whole or (steady and not regular))
    in_order = _placed(clock.places(0 * lost), marker.title)
    return replace(in_order, warnings=[f"{leap}; it was taken for a pause"] * bool(doubted))


def _rests(skipped: Array, period: int) -> Array:
    """True for the steps between frames, if the long ones within frames are lost rows."""
    rests, shift = np.zeros(len(skipped), bool), 0
    for step in np.flatnonzero(skipped).tolist():
        rests[step] = (step + 1 + shift) % period == 0
        shift += 0 if rests[step] else int(skipped[step])
    return rests


def _by_lines(rows: int, period: int, table: Table) -> Placing:
    """Empty lines are lost buckets, and a doubtful first row is a heading, if frames need that."""
    gaps, doubt, numbers = list(table.gaps), table.doubt, np.arange(rows)
    as_is = Placing(None, [f"{len(gaps)} empty row(s) left out"] * bool(gaps))
    if rows % period == 0:
        return as_is
    for lost in filter(None, ([gap for gap in gaps if gap], gaps)):
        if (rows + len(lost)) % period == 0:
            places = numbers + np.searchsorted(lost, numbers, "right")
            return Placing(places, [f"{len(lost)} empty row(s) as lost"])
    if doubt and doubt.kept and rows > 1 and (rows - 1) % period == 0:
        return Placing(numbers - 1, [f"line {doubt.line} as a heading"])
    if doubt and (doubt.kept or (rows + 1) % period == 0):
        raise AmbiguousError(
            f"line {doubt.line} has {doubt.text.strip()[:30]!r}, which may be a heading or a row, "
            "and the frames are not whole; write NaN for a lost bucket, and words for a heading"
        )
    if any(gap % period for gap in gaps):
        raise AmbiguousError(
            "its empty lines may be lost buckets or nothing, and neither gives whole frames; "
            "write NaN in them, or delete them"
        )
    return as_is
