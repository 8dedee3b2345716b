"""The very reading at which a trace slips: the likeliest path of offsets, by Viterbi's method."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.spectra import middle, quantiles
from dynghost.inference.faults.trace import Layout

_SLIP = 26.0
"""In −2 log p: the cost of one."""
_REPEAT, _NO_REPEAT = 20.0, 12.0
"""The evidence for and against an extra reading, if it is the very same as the last or is not."""
_WHOLE = 14.0
"""The evidence in a trace that ends just where a frame does."""
_MOST = 10.0
"""That one odd sum can cost, so that no spike passes for two slips."""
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
    states = np.unique(np.unique(offsets)[:, None] + np.arange(-2, 3))
    if len(states) > _MOST_STATES and (half := len(stream) // model.count // 2 * model.count):
        early = refine(model, trace.part(0, half), fixed[fixed < half])
        late = refine(model, trace.part(half, len(stream)), fixed[fixed >= half] - half)
        return np.append(early[0], late[0] - half), np.append(early[1], late[1])
    costs = _costs(model, trace, states)
    costs[:, fixed] += 3 * _SLIP * (states[:, None] != offsets[fixed])
    # To begin otherwise than was thought is a fault too.
    costs[:, 0] += 0.7 * _SLIP * (states != trace.start)
    costs[:, -1] -= _WHOLE * ((states + len(stream)) % model.count == 0) * (states != 0)
    path, unsure = _cheapest_path(costs, states, repeats), np.zeros(len(stream), bool)
    for slip in np.flatnonzero(np.diff(path)) + 1:
        near = np.arange(max(1, slip - _REACH), min(len(stream), slip + _REACH + 1))
        extra = costs[path[slip - 1], near] - costs[path[slip], near]
        totals = np.cumsum(extra) - extra - _REPEAT * repeats[near] * (path[slip] < path[slip - 1])
        possible = near[totals < totals.min() + _UNSURE]
        unsure[possible[0] : possible[-1]] = True
    return states[path], unsure


def placed(stream: Array, offsets: Array) -> tuple[int, Array]:
    """The first place, and which reading lies at each from there on: −1 for none."""
    places = np.arange(len(stream)) + offsets
    source = np.full(np.ptp(places) + 1, -1)
    source[places - places.min()] = np.arange(len(stream))  # Of two, the later one.
    return int(places.min()), source


def _costs(model: FrameModel, trace: Trace, states: Array) -> Array:
    """−2 log p of each reading under each offset, (S, N)."""
    stream, offsets = trace[:2]
    first, source = placed(stream, offsets)
    layout = Layout(model, first, len(source))
    hum = layout.rows(trace.hum[first - trace.origin :][: len(source)], 0)
    rows = layout.rows(np.append(stream, np.nan)[source]) - hum
    shown = layout.rows(np.arange(len(source)), -1)
    sources = np.where(shown < 0, -(2**40), shown + first) - states[:, None, None]
    inside = (sources >= 0) & (sources < len(stream))
    trials = np.where(inside, stream[sources.clip(0, len(stream) - 1)], np.nan) - hum
    each = _scene_costs(model, layout, rows, model.differences(trials))
    each = each.reshape(*each.shape[:2], -1, model.parts).sum(-1)
    if model.balanced:
        each += _student(model.sums(trials), *_expected_sums(model, rows), _MOST)
    costs = np.full((len(states), len(stream)), np.nan)
    shares, kept = each.repeat(model.steps, -1) / model.steps, inside & layout.own
    costs[np.nonzero(kept)[0], sources[kept]] = shares[kept]
    # What an offset can't judge is neither for it nor against it.
    own = costs[np.searchsorted(states, offsets), np.arange(len(stream))]
    own = np.where(np.isnan(own), np.fmin.reduce(costs), own)
    return np.nan_to_num(costs - own)


def _student(values: Array, mean: Array, deviation: Array, most: float = 2 * _MOST) -> Array:
    """−2 log p under Student's t, up to `most` over the least."""
    misfit = 5 * np.log1p(np.square((values - mean) / deviation) / 4)
    return np.minimum(misfit, most) + 2 * np.log(deviation)


def _scene_costs(model: FrameModel, layout: Layout, rows: Array, trials: Array) -> Array:
    """Of the differences `trials`, (S, T, m), against what those of `rows` predict of each."""
    values, floor = model.tamed(rows, layout.frames), least_noise(rows)
    precision = model.scene(values, layout.frames, floor)
    deviation = precision.diagonal**-0.5
    if not model.coherent:
        return _student(trials, values - precision.times(values) / precision.diagonal, deviation)
    centre, all_on = middle(values), model.all_on[model.places(layout.frames)]
    costs = _student(trials, centre, deviation)
    top = np.nan_to_num(model.sizes(rows)).max(1, keepdims=True) + np.sqrt(floor)
    costs = np.where(all_on, _student(abs(trials - centre), top, top / 8), costs)
    if (usual := layout.usual(values)) is None:
        return costs
    # If the scene is slow, the other cycles tell much more. They may be out of step themselves.
    errors = abs(values - usual)
    change, noise = (quantiles(sizes, 0.3)[0] / 0.385 for sizes in (errors / deviation, errors))
    spread = np.sqrt(np.square(change * deviation) + np.square(noise) + floor)
    with np.errstate(invalid="ignore"):
        return -2 * np.logaddexp(-costs / 2, -_student(trials, usual, spread) / 2)


def _expected_sums(model: FrameModel, rows: Array) -> tuple[Array, Array]:
    """The running median, and the scatter about it in the quieter half of the frame."""
    sums = model.sums(rows)
    beside = np.pad(sums, ((0, 0), (7, 7)), "reflect")
    mean = quantiles(sliding_window_view(beside, 15, 1), 0.5)[0][..., 0]
    return mean, np.sqrt(np.square(quantiles(abs(sums - mean), 0.45)[0] / 0.5) + least_noise(rows))


def _cheapest_path(costs: Array, states: Array, repeats: Array) -> Array:
    """The state at each reading, for costs (S, N). A slip by several readings costs as two do.

    Each pass allows one more slip, so a trace with none takes one pass.
    """
    before = np.pad(np.cumsum(costs, 1), ((0, 0), (1, 0)))
    up = np.where(np.diff(states) == 1, _SLIP, 2 * _SLIP)[:, None]
    credit, best = np.append(np.where(repeats, _REPEAT, -_NO_REPEAT), 0), before
    down = up - credit * (up == _SLIP)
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
        path[start:stop], stop, jumps = state, start, states - states[state]
        penalties = np.where(abs(jumps) == 1, _SLIP - credit[start] * (jumps > 0), 2 * _SLIP)
        state = (best[:, start] + penalties).argmin()
    return path
