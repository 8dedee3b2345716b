"""Which pattern each frame's readings belong to, wherever in the cycle that is.

A reading's offset is its place in the endless list of patterns, less its place in the trace.
"""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.trace import Layout
from dynghost.patterns.drawn import Drawn

EVIDENCE = 30.0
"""In −2 log p, what another offset must gain on one frame. By chance the best gains up to 20."""
_PLAIN = 45.0
"""The gain over noise of a frame that is plainly in step."""
_AHEAD, _NEAR, _SHORTLIST, _CYCLES = 32, 3, 3, 8


def track(model: FrameModel, stream: Array, start: int, told: bool) -> Array:
    """The offset of each reading, (N,), changing only from one frame's worth to the next.

    The first is `start`, unless that wasn't `told` and another clearly fits.
    """
    count, offsets = model.count, np.full(len(stream), start)
    windows, window, wait = max(1, round(len(stream) / count)), 0, 1
    anchored, plain, known = told, np.empty(0, bool), 0
    while window < windows:
        first, offset = max(0, min(window * count, len(stream) - count)), int(offsets[-1])
        if window >= known + len(plain):
            ahead = stream[first : first + _AHEAD * count]
            plain, known = _in_step(model, ahead, first + offset), window
        if plain[window - known]:
            anchored, window, wait = True, window + 1, 1
            continue
        better = None if told and not window else best_offset(model, stream, first, offset)
        if better is None:  # Perhaps it is dark, and then it may stay so for long.
            window, wait = window + wait, min(2 * wait, _AHEAD)
            continue
        jump = (better - offset + model.cycle // 2) % model.cycle - model.cycle // 2
        offsets[first * anchored :] = offset + jump if anchored else better % model.cycle
        anchored, window, wait, plain = True, window + 1, 1, plain[:0]
    return offsets


def best_offset(model: FrameModel, stream: Array, first: int, offset: int) -> int | None:
    """One that suits the frame's worth of readings from `first` on clearly better, if any does."""
    count = model.count
    trials = [(stream, first)]
    cycles = min((len(stream) - first) // count, _CYCLES)
    if model.sets == 1 and cycles > 2:  # Together, they lift a dim scene out of the noise.
        rows = stream[first : first + cycles * count].reshape(cycles, count)
        trials.append((quantiles(rows.T, 0.5)[0][:, 0], 0))
    for readings, begin in trials:
        shift = (first - begin) % model.cycle
        near = offset + shift + np.arange(-_NEAR * model.steps, _NEAR * model.steps + 1)
        others = np.append(
            near[abs(near - offset - shift).argsort()], _shortlist(model, readings, begin)
        )
        rows, frames = _framed(model, readings, begin, others)
        parities = _parities(model, readings[None, begin : begin + count])[0]
        scores = model.gain(rows, frames) - parities[-(begin + others) % model.steps]
        scores[1:] -= np.where(_brightest_is_all_on(model, rows, frames, 3)[1:], 0, np.inf)
        if scores.max() > scores[0] + EVIDENCE:
            return int(others[scores.argmax()]) - shift
        if model.gain(rows[:1], frames[:1])[0] > _PLAIN:
            break
    return None


def _in_step(model: FrameModel, readings: Array, place: int) -> Array:
    """For each frame's worth of readings, which begin at this place: True if no search is due."""
    count, windows = model.count, max(1, round(len(readings) / model.count))
    layout = Layout(model, place, len(readings))
    rows = layout.rows(readings)
    if model.coherent:
        lit = model.all_on[model.places(layout.frames)].any(1)
        plain = lit & _brightest_is_all_on(model, rows, layout.frames, 1)
    else:
        plain = model.gain(rows, layout.frames) > _PLAIN
    if model.balanced:
        parities = _parities(model, rows)
        plain &= parities[:, 0] < parities.min(1) + EVIDENCE
    nearest = np.round(place / count + np.arange(windows)).astype(int) - layout.frames[0]
    return plain[nearest.clip(0, len(plain) - 1)]


def _brightest_is_all_on(model: FrameModel, rows: Array, frames: Array, rank: int) -> Array:
    """No scene has negative light, so no coherent pattern gives more than the all-on one.

    False where it gives under 0.6 of the bucket of this `rank`; larger ones may be spikes.
    """
    if not model.coherent:
        return np.ones(len(rows), bool)
    values, all_on = model.differences(rows), model.all_on[model.places(frames)]
    sizes = abs(values - quantiles(values, 0.5)[0])
    own = np.where(all_on, np.nan_to_num(sizes, nan=np.inf), 0).max(1)
    return ~all_on.any(1) | (own >= 0.6 * np.partition(np.nan_to_num(sizes), -rank)[:, -rank])


def _parities(model: FrameModel, rows: Array) -> Array:
    """−2 log p of each row's sums and differences, if a pair begins at reading 0, 1, …: (T, steps).

    Both are taken as white noise with heavy tails, as `FrameModel.gain` goes on from that.
    """
    steps, costs = model.steps, np.zeros((len(rows), model.steps))
    length, floor = (rows.shape[1] // steps - 1) * steps, least_noise(rows)
    for phase in range(steps * model.balanced):
        part = rows[:, phase : phase + length]
        for values in (np.diff(model.sums(part)), model.differences(part)):
            sizes, seen = np.sqrt(np.sqrt(np.square(values) + floor)), ~np.isnan(values)
            mean = np.where(seen, sizes, 0).sum(1) / seen.sum(1).clip(1)
            costs[:, phase] += 4 * values.shape[1] * np.log(mean + 1e-9)
    return costs


def _framed(model: FrameModel, stream: Array, first: int, offsets: Array) -> tuple[Array, Array]:
    """Under each offset, the frame that is nearest to the readings from `first` on."""
    count, places = model.count, first + offsets[:, None]
    frames = np.round(places / count).astype(int)
    if model.sets == 1:
        index = first + (np.arange(count) - places) % count
    else:
        starts = frames * count - offsets[:, None]
        frames += (starts < 0) & (starts + 2 * count <= len(stream))
        index = frames * count + np.arange(count) - offsets[:, None]
    inside = (index >= 0) & (index < len(stream))
    return np.where(inside, stream[index.clip(0, len(stream) - 1)], np.nan), frames[:, 0]


def _shortlist(model: FrameModel, stream: Array, first: int) -> Array:
    """The offsets at which the readings correlate best with what the patterns let expect."""
    schedule, steps = model.rig.schedule, model.steps
    drawn = isinstance(model.rig.operator, Drawn)  # It would take too long to draw them all.
    length = min(schedule.length, 3 * schedule.count) if drawn else schedule.length
    if model.energies is None:
        expected = model.modes(np.arange(length), model.mode_count)[:, :128].T
        expected = expected - expected.mean(1, keepdims=True)
        expected /= np.linalg.norm(expected, axis=1, keepdims=True) + 1e-300
    else:
        energies = model.energies + 1e-9 * model.energies.max()
        expected = np.stack([np.log(energies), model.all_on])
    spectra, offsets = np.fft.rfft(expected), []
    for begin in range(first, first + steps):
        window = stream[begin : begin + min(model.count, model.cycle)]
        values = model.differences(window[: len(window) // steps * steps])
        low, centre, high = quantiles(values, 0.03, 0.5, 0.97)
        if model.coherent:
            sizes = np.nan_to_num(abs(values - centre))
            logs = np.log(sizes + np.median(sizes) / 3 + 1e-300)
            seen = np.stack([logs - logs.mean(), sizes >= np.partition(sizes, -3)[-3]])
        else:
            seen = np.nan_to_num(values.clip(low, high) - centre)[None]
        matches = np.fft.irfft(spectra * np.fft.rfft(seen, length).conj(), length)[
            :, :: model.parts
        ]
        if model.coherent:
            scores = [matches[0], matches[0] + 2 * np.ptp(matches[0]) * matches[1]]
        else:
            scores = [abs(matches[0]), np.square(matches).sum(0)]
        offsets += [np.argsort(-score)[:_SHORTLIST] * steps - begin for score in scores]
    return np.concatenate(offsets) % model.cycle
