"""The very reading at which a trace slips: the likeliest path of offsets, by Viterbi's method."""

from typing import NamedTuple

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FEW_CYCLES, FrameModel, least_noise
from dynghost.inference.faults.spectra import from_centre, middle, quantiles, running_median
from dynghost.inference.faults.terms import Explained
from dynghost.inference.faults.trace import Layout

_SLIP = 26.0
"""In −2 log p: the cost of one."""
_REPEAT, _NO_REPEAT = 20.0, 12.0
"""The evidence for and against an extra reading, if it is the same as the last or is not."""
WHOLE = 14.0
"""The evidence in a trace that ends just where a frame does."""
_MOST = 10.0
"""That one odd sum can cost, so that no spike passes for two slips."""
_INERTIA = 0.4
"""For each reading that is moved. In noise all offsets do as well, and chance would add up."""
_PICTURE = 22.0
"""The gain over noise below which a frame predicts nothing."""
_NEARLY = 0.7
"""Of a slip's cost. To begin one place off costs 0.8 of it."""
_MOST_STATES = 24
_UNSURE, _REACH = 5.0, 12
"""Readings within reach of a slip are left out, if it is within this cost of lying beyond them."""


class Trace(NamedTuple):
    """Readings in the order in which they came.

    Attributes:
        readings: (N,), with the lag and the drift undone.
        offsets: Their places in the list, less their places here, as far as they are known.
        repeats: True for a reading that is the very same as the one before.
        start: The offset that the first reading is thought to have.
        hum: At each place from `origin` on. It keeps time where the readings don't.
    """

    readings: Array
    offsets: Array
    repeats: Array
    start: int
    hum: Array
    origin: int

    def part(self, start: int, stop: int) -> "Trace":
        readings, offsets, repeats = (values[start:stop] for values in self[:3])
        expected = int(offsets[0]) + start if start else self.start
        return Trace(readings, offsets + start, repeats, expected, self.hum, self.origin)


def refine(model: FrameModel, trace: Trace, fixed: Array) -> tuple[Array, Array]:
    """Each reading is compared with what the rest of its frame predicts for the places near it.

    The offsets of the readings `fixed` are certain.

    Returns:
        The offsets, and True for the readings that may lie on either side of a slip.
    """
    stream, offsets, repeats = trace[:3]
    steady, blind = (offsets == offsets[0]).all(), model.coherent and not model.balanced
    if steady and blind and len(stream) < FEW_CYCLES * model.cycle:
        return offsets, np.zeros(len(stream), bool)
    states = np.unique(
        offsets[0] + np.arange(-1, 2) if steady else np.unique(offsets)[:, None] + np.arange(-2, 3)
    )
    if len(states) > _MOST_STATES and (half := len(stream) // model.count // 2 * model.count):
        early = refine(model, trace.part(0, half), fixed[fixed < half])
        late = refine(model, trace.part(half, len(stream)), fixed[fixed >= half] - half)
        return np.append(early[0], late[0] - half), np.append(early[1], late[1])
    trials = _Trials(model, trace, states)
    costs = np.zeros((len(states), len(stream)))
    whole = ((states + len(stream)) % model.count == 0) & (states != 0)
    if steady and offsets[0] == 0 and _ends_on_all_on(model, stream):
        whole |= states == 1
    # A trace that is one reading off whole frames, and has lost none, most likely has a slip.
    due = whole & (model.balanced and offsets[0] == 0 and not np.isnan(stream).any())
    if steady and (model.coherent or model.balanced):
        costs += (np.where(due, _INERTIA / 5, _INERTIA) * (states != offsets[0]))[:, None]
    if model.balanced:
        costs += trials.sum_costs()
        totals = np.cumsum(costs, 1)
        # Whatever the scene is, a slip upsets the sums.
        if steady and (np.maximum.accumulate(totals, 1) - totals).max() < _SLIP - WHOLE * due.any():
            return offsets, np.zeros(len(stream), bool)
    # Without sums, the sizes of coherent buckets are all there is, and stripes belie those.
    costs += trials.scene_costs() / (2 if steady and blind else 1)
    costs[:, fixed] += 3 * _SLIP * (states[:, None] != offsets[fixed])
    # To begin otherwise than was thought is a fault too.
    costs[:, 0] += _SLIP * (states != trace.start) * np.where(states == offsets[0], 0.5, 0.8)
    costs[:, -1] -= WHOLE * whole
    path, unsure = _cheapest_path(costs, states, repeats), np.zeros(len(stream), bool)
    for slip in np.flatnonzero(np.diff(path)) + 1:
        near = np.arange(max(1, int(slip) - _REACH), min(len(stream), int(slip) + _REACH + 1))
        extra = costs[path[slip - 1], near] - costs[path[slip], near]
        totals = np.cumsum(extra) - extra - _REPEAT * repeats[near] * (path[slip] < path[slip - 1])
        possible = near[totals < totals.min() + _UNSURE]
        unsure[possible[0] : possible[-1]] = True
    return states[path], unsure


def cannot_slip(known: Explained, repeats: Array) -> bool:
    """True if no run of readings gains nearly the cost of a slip by lying one place off.

    It is a bound on what `refine` can find, for patterns that predict each other and no pairs.
    """
    layout = known.layout
    if (layout.first + layout.size) % known.model.count in (1, known.model.count - 1):
        return False
    mean, deviation = (layout.stream(v) for v in (known.rows - known.errors, known.deviations))
    readings = known.recorded
    own, gains = _student(readings, mean, deviation), np.zeros((2, layout.size + 1))
    gains[0, 2:] = own[1:] - _student(readings[1:], mean[:-1], deviation[:-1])
    gains[1, 1:-1] = own[:-1] - _student(readings[:-1], mean[1:], deviation[1:])
    gains[np.isnan(gains)] = 0
    totals = gains.cumsum(1)
    # A reading that repeats the last is a cheap slip, but one back from it costs as ever.
    cheap = totals[0, -1] - totals[0, :-1][repeats].min(initial=np.inf) + _REPEAT
    return bool(max(cheap, (totals - np.minimum.accumulate(totals, 1)).max()) < _NEARLY * _SLIP)


def _ends_on_all_on(model: FrameModel, stream: Array) -> bool:
    """True if whole frames end with the next one's first reading, as after a missed trigger."""
    if len(stream) % model.count or not (model.balanced and model.all_on[0] and model.sets == 1):
        return False
    row = stream[-model.count :]
    first, last = (row - quantiles(row, 0.5)[0])[[0, -1]]
    sums = abs(from_centre(model.sums(row)))
    return bool(abs(last - first) < 0.2 * abs(first) and sums[-1] > 12 * quantiles(sums, 0.5)[0][0])


def may_hide_slip(model: FrameModel, stream: Array) -> bool:
    """True if pairs lack only their last reading, and most of their differences are noise."""
    if not model.balanced or (len(stream) + 1) % model.count or np.isnan(stream).any():
        return False
    last = stream[1 - model.count : 1 - model.steps]
    noise = np.median(abs(np.diff(model.sums(last)))) / 2**0.5
    return bool(noise > 0.5 * np.median(abs(model.differences(last))))


def slip_costs(jumps: Array, repeats: Array) -> Array:
    """Of these changes of offset, at readings that repeat the one before or don't.

    A slip by several readings costs as two do.
    """
    extra = _SLIP - np.where(repeats, _REPEAT, -_NO_REPEAT)
    return np.select([jumps == 0, jumps == 1, jumps == -1], [0, _SLIP, extra], 2 * _SLIP)


def placed(stream: Array, offsets: Array) -> tuple[int, Array]:
    """The first place, and which reading lies at each from there on: −1 for none."""
    places = np.arange(len(stream)) + offsets
    source = np.full(np.ptp(places) + 1, -1)
    source[places - places.min()] = np.arange(len(stream))  # Of two, the later one.
    return int(places.min()), source


class _Trials:
    """The readings under each of S offsets, and what is expected at their places.

    Costs are −2 log p of each reading under each offset, less that under its own: (S, N).

    Attributes:
        readings: (S, R, steps): at each of the R patterns or pairs that they can reach.
        rows: The frames under the offsets that the readings have now, (T, M).
    """

    def __init__(self, model: FrameModel, trace: Trace, states: Array) -> None:
        stream, offsets, count, steps = *trace[:2], model.count, model.steps
        first, source = placed(stream, offsets)
        self.model, self.layout = model, Layout(model, first, len(source))
        hum = trace.hum[first - trace.origin :][: len(source)]
        self.rows = self.layout.rows(np.append(stream, np.nan)[source] - hum)
        own = self.layout.frames
        runs = np.arange(states[0] // steps, (states[-1] + len(stream) - 1) // steps + 1)
        frames, self._patterns = np.divmod(runs, count // steps)
        self._frames = (frames - own[0]).clip(0, len(own) - 1)
        self._spans = [slice(k, k + len(stream)) for k in states - runs[0] * steps]
        readings = np.full((len(states), len(runs) * steps), np.nan)
        for row, span in zip(readings, self._spans, strict=True):
            row[span] = stream
        places = np.arange(readings.shape[1]) + (runs[0] * steps - trace.origin)
        readings -= trace.hum.take(places, mode="clip")
        self.readings = readings.reshape(len(states), -1, steps)
        if model.sets > 1:  # A frame beside these had other patterns.
            self.readings[:, frames != own[self._frames]] = np.nan
        self._own = np.searchsorted(states, offsets), np.arange(len(stream))

    def sum_costs(self) -> Array:
        """Against the running median, with the scatter in the quieter half of the frame."""
        sums = self.model.sums(self.rows)
        beside = np.pad(sums, ((0, 0), (7, 7)), "reflect")
        mean = running_median(beside, 15)
        scatter = quantiles(abs(sums - mean), 0.45)[0] / 0.5
        deviation = np.sqrt(np.square(scatter) + least_noise(self.rows))
        return self._by_reading(self._costs(self.model.sums(self.readings), mean, deviation, _MOST))

    def scene_costs(self) -> Array:
        """Of the differences, against what the rest of their frame predicts."""
        model, layout, trials = self.model, self.layout, self.model.differences(self.readings)
        values, floor = model.tamed(self.rows, layout.frames), least_noise(self.rows)
        precision = model.scene(values, layout.frames, floor)
        deviation = precision.diagonal**-0.5
        if not model.coherent:
            mean = values - precision.times(values) / precision.diagonal
            lit = self._at(precision.gain[:, None] > _PICTURE)
            return self._by_reading(self._costs(trials, mean, deviation) * lit)
        centre, all_on = middle(values), model.all_on[model.places(layout.frames)]
        top = np.nan_to_num(model.sizes(self.rows)).max(1, keepdims=True) + np.sqrt(floor)
        brightest = self._costs(abs(trials - self._at(centre)), top, top / 8)
        costs = np.where(self._at(all_on), brightest, self._costs(trials, centre, deviation))
        if (usual := layout.usual(values)) is not None:
            # If the scene is slow, other cycles tell much more. They may be out of step themselves.
            errors = abs(values - usual)
            change, noise = (quantiles(e, 0.3)[0] / 0.385 for e in (errors / deviation, errors))
            spread = np.sqrt(np.square(change * deviation) + np.square(noise) + floor)
            slow = np.median(quantiles(errors / deviation, 0.8)[0]) < 1.5
            if slow or model.balanced:
                costs = _either(costs, self._costs(trials, usual, spread))
        return self._by_reading(costs)

    def _at(self, values: Array) -> Array:
        """Values (T, n) of each frame, or of each of its patterns, at the trials' places."""
        if values.shape[1] == 1:
            return values[self._frames] if len(values) > 1 else values
        runs = values.reshape(len(values), self.model.count // self.model.steps, -1)
        return runs[self._frames, self._patterns]

    def _costs(self, trials: Array, mean: Array, deviation: Array, most: float = 50) -> Array:
        return _student(trials, self._at(mean), self._at(deviation), most)

    def _by_reading(self, each: Array) -> Array:
        steps, enough = self.model.steps, self._at(self.model.has_enough(~np.isnan(self.rows)))
        runs = sum(each.transpose(2, 0, 1)) * (enough[:, 0] / steps)
        shares = np.stack([runs] * steps, 2).reshape(len(runs), -1)
        costs = np.stack([row[span] for row, span in zip(shares, self._spans, strict=True)])
        # What an offset can't judge is neither for it nor against it.
        own = costs[self._own]
        costs -= np.where(np.isnan(own), np.fmin.reduce(costs), own)
        costs[np.isnan(costs)] = 0
        return costs


def _student(trials: Array, mean: Array, deviation: Array, most: float = 50) -> Array:
    """−2 log p under Student's t, up to `most` over the least."""
    misfit = (trials - mean) * (0.5 / deviation)
    np.minimum(np.square(misfit, misfit), np.expm1(most / 5), out=misfit)
    # Single precision makes this logarithm several times quicker.
    return 5 * np.log(misfit.astype(np.float32) + 1) + 2 * np.log(deviation)


def _either(one: Array, other: Array) -> Array:
    """−2 log (p + q) from −2 log p and −2 log q, several times as quickly as `np.logaddexp`."""
    gap = abs(one - other).astype(np.float32)
    return np.minimum(one, other) - 2 * np.log(1 + np.exp(gap / -2))


def _cheapest_path(costs: Array, states: Array, repeats: Array) -> Array:
    """The state at each reading, for costs (S, N).

    Each pass allows one more slip, so a trace with none takes one pass.
    """
    before = np.pad(np.cumsum(costs, 1), ((0, 0), (1, 0)))
    repeats, gaps, best = np.append(repeats, False), np.diff(states)[:, None], before
    up, down = slip_costs(gaps, np.zeros(1, bool)), slip_costs(-gaps, repeats)
    while True:
        entries = np.repeat(best.min(0, keepdims=True) + 2 * _SLIP, len(states), 0)
        entries[1:] = np.minimum(entries[1:], best[:-1] + up)
        entries[:-1] = np.minimum(entries[:-1], best[1:] + down)
        entries[:, 0] = 0
        cheaper = np.minimum.accumulate(entries := entries - before, 1) + before
        if not (cheaper < best - 1e-6).any():
            break
        best = np.minimum(best, cheaper)
    path, stop, state = np.empty(costs.shape[1], int), costs.shape[1], best[:, -1].argmin()
    while stop:
        start = int(entries[state, :stop].argmin())
        path[start:stop], stop = state, start
        jumps = states[state] - states
        state = (
            best[:, start] + np.where(jumps, slip_costs(jumps, repeats[start]), np.inf)
        ).argmin()
    return path
