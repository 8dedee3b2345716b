"""Each reading's place, found together with the faults that hide it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.edges import SHARPER, picture_in
from dynghost.inference.faults.frames import FEW_CYCLES, FEWEST, FrameModel
from dynghost.inference.faults.shifts import sharpest
from dynghost.inference.faults.slips import Trace, cannot_slip, placed, refine, slip_costs
from dynghost.inference.faults.spectra import middle
from dynghost.inference.faults.start import EVIDENCE, shortlist, shows_picture, track
from dynghost.inference.faults.terms import Explained, Hum, Terms
from dynghost.inference.faults.trace import Layout

_ROUNDS = 4
_NOTCH, _MARGIN = 96, 8
"""In readings: the window in which a hum's phase is followed, and how far a slip can move it."""
_TRIED_LAG = Lag(0.25)
"""Between a half and twice this, a lag that is undone by so much hides no slip."""
_SETTLED = 1.5
"""In −2 log p for each pattern: a picture that explains so much leaves nothing to look for."""
_OUTLIER = 6.0
"""In deviations. Chance gives up to 5 in a million."""


class Alignment(NamedTuple):
    """The readings' offsets, (N,); which lies at each place; and the faults that are then found."""

    offsets: Array
    source: Array
    known: Explained

    @property
    def places(self) -> Array:
        """Of each reading in `known`, (N,)."""
        return np.arange(len(self.offsets)) + self.offsets - self.known.layout.first

    @property
    def clean(self) -> Array:
        """The light of each reading, (N,); NaN where it is only a prediction."""
        return np.where(self.known.unknown, np.nan, self.known.light)[self.places]


@dataclass(frozen=True)
class Aligner:
    """For one stretch of readings.

    Attributes:
        trace: As recorded, with the offsets that are expected.
        fixed: The readings whose offsets are certain.
        explain: Fits the faults that don't move readings.
        lag: To start from.
    """

    model: FrameModel
    trace: Trace
    fixed: Array
    explain: Callable[[Explained], Explained]
    lag: Lag

    def best(self) -> Alignment:
        """The offsets and the other terms each hide the other, so they are found in turn."""
        readings, offsets, repeats = self.trace[:3]
        found = self._placed(readings, offsets, self.lag)
        steady = not self.lag.share and (offsets == offsets[0]).all()
        in_place = steady and shows_picture(found.known) and cannot_slip(found.known, repeats)
        if in_place or np.array_equal(tracked := self._tracked(readings, offsets), offsets):
            found = found._replace(known=self.explain(found.known))
        else:
            found = self._explained(tracked)
        if (terms := found.known.terms).faultless and in_place:
            return found
        if terms.hums or terms.lamp is not None:
            again = self._tracked(_notched(self._calmed(found), terms.hums).readings, found.offsets)
            found = found if np.array_equal(again, found.offsets) else self._explained(again)
        found = self._settled(found)
        if len(self.trace.readings) >= FEW_CYCLES * self.model.count or self.model.sliding:
            return found
        # No other frame shows up a wrong guess, so a second one is followed to its end.
        if (guess := self._second_guess(found)) is not None:
            other = self._in_cycle_order(self._settled(self._explained(guess)))
            clearer = _picture(other.known) > SHARPER * _picture(found.known) + EVIDENCE
            if clearer and (_explains_all(other.known) or not self.model.balanced):
                return other
        return self._in_cycle_order(found)

    def _tracked(self, readings: Array, offsets: Array) -> Array:
        if self.fixed[self.fixed > 0].size:
            return offsets
        return track(self.model, readings, offsets, bool(len(self.fixed)))

    def _placed(self, readings: Array, offsets: Array, lag: Lag) -> Alignment:
        first, source = placed(readings, offsets)
        layout = Layout(self.model, first, len(source))
        known = Explained(layout, np.append(readings, np.nan)[source], Terms(lag))
        return Alignment(offsets, source, known)

    def _explained(self, offsets: Array, unsure: Array | bool = False) -> Alignment:
        found = self._placed(np.where(unsure, np.nan, self.trace.readings), offsets, self.lag)
        return found._replace(known=self.explain(found.known))

    def _settled(self, found: Alignment) -> Alignment:
        """With the slips and the other terms fitted in turn, until the slips stay."""
        for attempt in range(_ROUNDS):
            calmed, hums = self._calmed(found), found.known.terms.hums
            unlocked = bool(hums) and not attempt
            offsets, unsure = self._refined(_notched(calmed, hums) if unlocked else calmed, found)
            if not np.array_equal(offsets, found.offsets) or (unsure.any() and not attempt):
                found = self._explained(offsets, unsure)
            elif not unlocked:
                break
        return found

    def _refined(self, calmed: Trace, found: Alignment) -> tuple[Array, Array]:
        model = self.model
        offsets, unsure = refine(model, calmed, self.fixed)
        if model.coherent and len(offsets) < FEW_CYCLES * model.cycle:
            clean = self.trace._replace(readings=found.clean, offsets=offsets)
            offsets = sharpest(model, clean, self.fixed, found.offsets)
        return offsets, unsure

    def _calmed(self, found: Alignment) -> Trace:
        """The readings in their own order again, with the lag, the hum and the drift undone."""
        known, places = found.known, found.places
        layout, terms = known.layout, known.terms
        change = known.undone(terms.lag) - known.readings
        times = np.arange(-_MARGIN, layout.size + _MARGIN)
        level, hum = np.median(known.light) if terms.hums else 0, np.zeros(len(times))
        for line in terms.hums:
            hum += line.wave(times) * (level if line.flicker else 1)
        readings = self.trace.readings + change[places] + hum[places + _MARGIN]
        return self.trace._replace(
            readings=readings, offsets=found.offsets, hum=hum, origin=layout.first - _MARGIN
        )

    def _second_guess(self, found: Alignment) -> Array | None:
        """The best of the paths from other starts, and under a lag, if it is a new one."""
        model, terms, size = self.model, found.known.terms, len(found.offsets)
        if _explains_all(found.known) or _sums_are_noise(found.known):
            return None
        readings, filled = found.clean, found.known.light[found.places]
        if model.balanced:  # Out of step, the all-on pair passes for two spikes.
            spikes = np.isnan(readings) & ~np.isnan(self.trace.readings)
            filled = np.where(spikes, self.trace.readings, filled)
            readings = np.where(spikes, filled, readings)
        if not terms.lag.share:
            undone = _TRIED_LAG.undo(filled, filled[0])
            readings = np.where(np.isnan(readings), np.nan, undone)
        starts = [int(np.median(found.offsets))]
        if not len(self.fixed) and not terms.faultless:
            starts += shortlist(model, readings, 0).tolist()
        paths = []
        for start in dict.fromkeys(model.nearest(start, starts[0]) for start in starts):
            offsets = found.offsets if len(self.fixed) else np.full(size, start)
            hum, origin = np.zeros(size + 2 * model.count), int(offsets[0]) - model.count
            trace = Trace(readings, offsets, self.trace.repeats, int(offsets[0]), hum, origin)
            paths.append(refine(model, trace, self.fixed)[0])
        paths = [path for path in paths if not np.array_equal(path, found.offsets)]
        guesses = [self._placed(readings, path, Lag()) for path in paths]
        return max(guesses, key=self._evidence).offsets if paths else None

    def _in_cycle_order(self, found: Alignment) -> Alignment:
        """One cycle may come from a ring buffer. Time then runs from the first pattern on."""
        (offsets, _, known), cycle = found, self.model.cycle
        places = np.arange(len(offsets)) + offsets
        steady = not known.terms.hums and known.terms.lamp is None
        if steady or len(offsets) > cycle + _MARGIN or not offsets[0] % cycle:
            return found
        unsure = np.isnan(known.recorded)[found.places]
        turned = self._explained(offsets - places // cycle * cycle, unsure)
        gain = _calm(turned.known) - _calm(known)
        return turned._replace(offsets=offsets) if gain > EVIDENCE else found

    def _evidence(self, guess: Alignment) -> float:
        """In −2 log p: that of its picture, less the cost of its slips."""
        slips = slip_costs(np.diff(guess.offsets), self.trace.repeats[1:]).sum()
        return float(_picture(guess.known) - slips)


def _picture(known: Explained) -> float:
    fullest = [int(known.seen.sum(1).argmax())]
    return picture_in(known.model, known.rows[fullest], known.layout.frames[fullest])


def _calm(known: Explained) -> float:
    """In −2 log p, up to a constant: how little of one frame's hum and drift is left."""
    if (noise := known.weights.noise) is None:
        return _picture(known)
    return float(-known.model.count / known.model.steps * np.log(noise.min()))


def _explains_all(known: Explained) -> bool:
    """True if the pairs' sums are far steadier than their differences, or the picture is plain."""
    model, rows = known.model, known.rows
    if (noise := known.weights.noise) is not None:
        return bool(np.sqrt(noise).max() < 0.3 * np.median(abs(model.differences(rows))))
    return model.coherent or _picture(known) > _SETTLED * model.schedule.count


def _sums_are_noise(known: Explained) -> bool:
    """True if no pair's sum stands out while many differences do, as a slip or a lag would make it.

    Most differences of a large set are noise too, so `_explains_all` doesn't hold there.
    """
    if (noise := known.weights.noise) is None or not known.terms.faultless:
        return False
    sums, limit = known.model.sums(known.rows), _OUTLIER * np.sqrt(noise)
    large = np.count_nonzero(abs(known.model.differences(known.rows)) > 3 * limit, 1)
    return bool((large > FEWEST).all() and (abs(sums - middle(sums)) < limit).all())


def _notched(trace: Trace, hums: tuple[Hum, ...]) -> Trace:
    """Without hum of any phase. One that was fitted out of step would hold the trace there."""
    times = np.arange(len(trace.readings))
    readings = trace.readings - trace.hum[times + trace.offsets - trace.origin]
    window = np.hanning(min(_NOTCH, len(times)))
    for hum in (hum for hum in hums if hum.frequency * _NOTCH > 4):  # Slow ones hardly matter.
        low, centre, high = np.nanquantile(np.diff(readings), [0.1, 0.5, 0.9])
        jumps = np.nan_to_num(np.diff(readings, prepend=np.nan).clip(2 * low, 2 * high) - centre)
        wave = np.exp(2j * np.pi * hum.frequency * times)
        local = np.convolve(jumps / wave, 2 * window / window.sum(), "same")
        readings = readings - (local * wave / (1 - wave[1].conj())).real
    return trace._replace(readings=readings, hum=0 * trace.hum)
