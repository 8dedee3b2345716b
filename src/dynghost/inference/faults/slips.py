"""The very reading at which a trace slips: the likeliest path of offsets, by Viterbi's method."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.trace import Layout

_SLIP = 30.0
"""In −2 log p: the cost of one."""
_REPEAT = 12.0
"""How much less it costs at a reading that is the very same as the one before."""
_MOST = 9.0
"""The most that one value can cost beyond its usual size, so that no spike passes for a slip."""
_MOST_STATES = 24
_UNSURE, _REACH = 5.0, 12
"""Readings within reach of a slip are left out, if it is within this cost of lying beyond them."""


def refine(
    model: FrameModel, stream: Array, offsets: Array, repeats: Array, fixed: Array
) -> tuple[Array, Array]:
    """Each reading is compared with what the rest of its frame predicts for the places near it.

    Args:
        model: The likelihood.
        stream: The readings, (N,), with all other known faults undone.
        offsets: Their places in the list, less their places in the stream, as known so far.
        repeats: True for a reading that is the very same as the one before.
        fixed: The readings whose offsets are certain.

    Returns:
        The offsets, and True for the readings that may lie on either side of a slip.
    """
    states = np.unique(np.unique(offsets)[:, None] + np.arange(-2, 3))
    if len(states) > _MOST_STATES and (half := len(stream) // model.count // 2 * model.count):
        early = refine(model, stream[:half], offsets[:half], repeats[:half], fixed[fixed < half])
        late = refine(
            model, stream[half:], offsets[half:] + half, repeats[half:], fixed[fixed >= half] - half
        )
        return np.append(early[0], late[0] - half), np.append(early[1], late[1])
    costs = _costs(model, stream, offsets, states)
    costs[:, fixed] += 3 * _SLIP * (states[:, None] != offsets[fixed])
    # To begin otherwise than was thought is a fault too.
    costs[:, 0] += 0.7 * _SLIP * (states != offsets[0]) * (offsets[0] == 0)
    penalties = _SLIP - _REPEAT * repeats
    path, unsure = _cheapest_path(costs, penalties), np.zeros(len(stream), bool)
    for slip in np.flatnonzero(np.diff(path)) + 1:
        near = np.arange(max(1, slip - _REACH), min(len(stream), slip + _REACH + 1))
        extra = costs[path[slip - 1], near] - costs[path[slip], near]
        totals = np.cumsum(extra) - extra + penalties[near]
        possible = near[totals < totals.min() + _UNSURE]
        unsure[possible[0] : possible[-1]] = True
    return states[path], unsure


def placed(stream: Array, offsets: Array) -> tuple[int, Array]:
    """The first place, and which reading lies at each from there on: −1 for none."""
    places = np.arange(len(stream)) + offsets
    source = np.full(np.ptp(places) + 1, -1)
    source[places - places.min()] = np.arange(len(stream))  # Of two, the later one.
    return int(places.min()), source


def _costs(model: FrameModel, stream: Array, offsets: Array, states: Array) -> Array:
    """−2 log p of each reading under each offset, (S, N)."""
    first, source = placed(stream, offsets)
    layout = Layout(model, first, len(source))
    rows = layout.rows(np.append(stream, np.nan)[source])
    expected = [_expected_differences(model, layout, rows)]
    if model.balanced:
        expected.append(_expected_sums(model, rows))
    shown = layout.rows(np.arange(len(source)), -1)
    sources = np.where(shown < 0, -(2**40), shown + first) - states[:, None, None]
    inside = (sources >= 0) & (sources < len(stream))
    trials = np.where(inside, stream[sources.clip(0, len(stream) - 1)], np.nan)
    each = np.zeros((*trials.shape[:2], model.count // model.steps))
    for (mean, deviation), view in zip(expected, (model.differences, model.sums), strict=False):
        # Student's t. A value's size is measured against itself, so that all places compare.
        errors = (view(trials) - mean) / deviation
        cost = 5 * np.log1p(np.square(errors) / 4) + 2 * np.log(deviation)
        each += cost.reshape(*each.shape, -1).sum(-1)
    costs = np.full((len(states), len(stream)), np.nan)
    shares, kept = each.repeat(model.steps, -1) / model.steps, inside & layout.own
    costs[np.nonzero(kept)[0], sources[kept]] = shares[kept]
    costs = np.minimum(costs - np.fmin.reduce(costs), _MOST)
    # What an offset can't judge is neither for it nor against it.
    own = np.nan_to_num(costs[np.searchsorted(states, offsets), np.arange(len(stream))])
    return np.where(np.isnan(costs), own, costs)


def _expected_differences(model: FrameModel, layout: Layout, rows: Array) -> tuple[Array, Array]:
    """Their means and deviations, each predicted without itself."""
    values, floor = model.tamed(rows, layout.frames), least_noise(rows)
    if model.coherent:
        mean = np.broadcast_to(quantiles(values, 0.5)[0], values.shape)
        deviation = model.scene(values, layout.frames, floor).diagonal ** -0.5
        if (usual := layout.usual(values)) is None:
            return mean, deviation
        # The other cycles tell each pattern's own size, and its value if the scene is slow.
        errors = abs(values - usual) / deviation
        change = 1.5 * quantiles(errors, 0.3)[0] / 0.385
        noise = 1.5 * quantiles(abs(values - usual), 0.3)[0]
        spread = np.sqrt(np.square(change * deviation) + np.square(noise) + floor)
        slow = change < 1.5
        return np.where(slow, usual, mean), np.where(slow, spread, deviation)
    precision = model.scene(values, layout.frames, floor)
    return values - precision.times(values) / precision.diagonal, precision.diagonal**-0.5


def _expected_sums(model: FrameModel, rows: Array) -> tuple[Array, Array]:
    """The median of the neighbours, and the scatter about it in the quieter half of the frame."""
    sums = model.sums(rows)
    beside = np.pad(sums, ((0, 0), (4, 4)), "reflect")
    around = np.stack([beside[:, k : k + sums.shape[1]] for k in range(9) if k != 4], -1)
    low, high = quantiles(around, 0.43, 0.57)
    mean = (low + high)[..., 0] / 2
    return mean, np.sqrt(np.square(quantiles(abs(sums - mean), 0.4)[0] / 0.52) + least_noise(rows))


def _cheapest_path(costs: Array, penalties: Array) -> Array:
    """The state at each reading, for costs (S, N) and a penalty (N,) on changing just before it.

    Each pass allows one more change, so a trace with none takes one pass.
    """
    before = np.pad(np.cumsum(costs, 1), ((0, 0), (1, 0)))
    best = before
    while True:
        entries = np.append(0, best[:, 1:].min(0) + np.append(penalties[1:], np.inf)) - before
        cheaper = np.minimum.accumulate(entries, 1) + before
        if not (cheaper.min(0) < best.min(0) - 1e-6).any():
            break
        best = cheaper
    path, stop = np.empty(costs.shape[1], int), costs.shape[1]
    while stop:
        state = cheaper[:, stop].argmin()
        start = int(entries[state, :stop].argmin())
        path[start:stop], stop = state, start
    return path
