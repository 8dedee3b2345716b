"""Which pattern each frame's readings belong to, wherever in the cycle that is.

A reading's offset is its place in the endless list of patterns, less its place in the trace.
"""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.edges import SHARPER, sharpness
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.reading import has_both_signs
from dynghost.inference.faults.spectra import from_centre, quantiles
from dynghost.inference.faults.terms import Explained
from dynghost.inference.faults.trace import Layout
from dynghost.patterns.drawn import Drawn

EVIDENCE = 30.0
"""In −2 log p, what another offset must gain on one frame. By chance the best gains up to 20."""
_PLAIN = 45.0
"""The gain over noise of a frame that is plainly in step."""
_ALL_ON = 30.0
"""The evidence in whether the all-on pattern gives the most light."""
_LESSER = 0.3
"""Of the largest bucket that could be all-on's: one below it is not, even if that is a spike."""
_CHANCE = 10.0
"""Times √pairs: what noise alone can make of the difference between two ways to pair them."""
_GAPPY, _SHARPER_GAPPY = 0.15, 3.0
"""The share of lost buckets from which a picture may hide its two signs, and `SHARPER` then."""
_AHEAD, _NEAR, _SHORTLIST, _CYCLES, _MOST_SETS = 32, 3, 3, 8, 512


def track(model: FrameModel, stream: Array, offsets: Array, told: bool) -> Array:
    """These offsets, (N,), changed from each frame's worth of readings on where another fits.

    If the first is `told`, it stays.
    """
    if model.coherent and 0 < 2 * model.all_on.sum() <= model.sets:
        # Most frames lack the all-on pattern, and fine patterns alone tell little.
        long = 2 * len(stream) >= model.cycle
        return track(model.whole_cycle, stream, offsets, told) if long else offsets
    count, offsets = model.count, offsets.copy()
    windows, window, wait = max(1, round(len(stream) / count)), 0, 1
    anchored, plain, known = told, np.empty(0, bool), 0
    while window < windows:
        first = max(0, min(window * count, len(stream) - count))
        offset = int(offsets[min(first + count // 2, len(stream) - 1)])
        if window >= known + len(plain) or offset != offsets[known * count]:
            ahead = stream[first : first + _AHEAD * count]
            plain, known = _in_step(model, ahead, first + offset), window
        if plain[window - known]:
            anchored, window, wait = True, window + 1, 1
            continue
        better = None if told and not window else best_offset(model, stream, first, offset)
        if better is None:  # Perhaps it is dark, and then it may stay so for long.
            window, wait = window + wait, min(2 * wait, _AHEAD)
            continue
        offsets[first * anchored :] += model.nearest(better, offset) - offset
        anchored, window, wait, plain = True, window + 1, 1, plain[:0]
    return offsets if told else offsets + count * _sets_ahead(model, stream, int(offsets[0]))


def shows_picture(known: Explained) -> bool:
    """True if each frame, nearly whole, is so plain a picture that `track` has nothing to find."""
    model = known.model
    if model.coherent or model.steps > 1 or _sets_overlap(model):
        return False
    full = known.seen.sum(1) > (1 - _GAPPY) * model.count
    return bool((full & (known.weights.scene.gain > _PLAIN)).all())


def _sets_overlap(model: FrameModel) -> bool:
    order = model.schedule.order
    return model.sets > 1 and order is not None and len(order) != model.rig.operator.count


def _sets_ahead(model: FrameModel, stream: Array, offset: int) -> int:
    """Sets that share their coarse patterns look alike. Only the right ones agree on the rest."""
    if (order := model.schedule.order) is None or not _sets_overlap(model):
        return 0
    layout = Layout(model, offset, len(stream := stream[: _CYCLES * model.count]))
    signs = np.sign(np.nan_to_num(from_centre(model.differences(layout.rows(stream)))))
    shifts, agreement = np.arange(min(model.sets, _MOST_SETS)), []
    for shift in shifts:
        numbers = order.numpy()[model.places(layout.frames + shift)].ravel()
        sums, counts = np.bincount(numbers, signs.ravel()), np.bincount(numbers)
        agreement.append((np.square(sums) / counts.clip(1) - (counts > 0)).sum())
    best = int(np.argmax(agreement))
    # By chance it varies by about the root of the number of buckets.
    return best * bool(agreement[best] > agreement[0] + 3 * signs.size**0.5)


def best_offset(model: FrameModel, stream: Array, first: int, offset: int) -> int | None:
    """One that suits the frame's worth of readings from `first` on clearly better, if any does."""
    count = model.count
    seen = ~np.isnan(stream[first : first + count])
    if model.sliding or not model.has_enough(np.pad(seen, (0, count - len(seen)))[None]):
        return None
    trials = [(stream, first)]
    cycles = min((len(stream) - first) // count, _CYCLES)
    if model.sets == 1 and cycles > 2:  # Together, they lift a dim scene out of the noise.
        rows = stream[first : first + cycles * count].reshape(cycles, count)
        trials.append((quantiles(rows.T, 0.5)[0][:, 0], 0))
    for readings, begin in trials:
        shift = (first - begin) % model.cycle
        near = offset + shift + np.arange(-_NEAR * model.steps, _NEAR * model.steps + 1)
        others = np.append(
            near[abs(near - offset - shift).argsort()], shortlist(model, readings, begin)
        )
        others = others[np.sort(np.unique(others % model.cycle, return_index=True)[1])]
        rows, frames = _framed(model, readings, begin, others)
        parities = _parities(model, readings[None, begin : begin + count])[0]
        leads = all_on_leads(model, rows, frames)
        if (leads > 0).any():  # Where all-on's pair is split, a lesser bucket may seem to lead.
            sizes = np.nan_to_num(model.sizes(rows)).max(1) * (leads > 0)
            leads[(leads > 0) & (sizes < _LESSER * sizes.max())] = -1
        if (rejoined := _rejoined(model, rows, frames, leads, others - others[0])).any():
            return int(others[rejoined.argmax()]) - shift
        # Where all-on leads, its pair is whole, even if most of the frame lies beyond a slip.
        unpaired = parities[-(begin + others) % model.steps] * (leads <= 0)
        scores = model.gain(rows, frames) - unpaired
        gain, best = scores[0] + unpaired[0], _best(model, rows, frames, scores, leads, unpaired)
        if best:
            return int(others[best]) - shift
        if gain > _PLAIN:
            break
    return None


def _rejoined(model: FrameModel, rows: Array, frames: Array, leads: Array, shifts: Array) -> Array:
    """True for the rows in which all-on's pair is whole and leads, if the first row splits it.

    Split, it makes two opposite spikes side by side. They show where noise hides all else.
    """
    if not model.balanced or leads[0] > 0 or not (leads > 0).any():
        return np.zeros(len(rows), bool)
    all_on = model.all_on[model.places(frames)]
    away = abs(from_centre(model.sums(rows)))
    usual, away = quantiles(away[0], 0.5)[0][0], np.nan_to_num(away)
    # One reading off, the split is in all-on's own place. Elsewhere, no other spike may be left.
    own, worst = away[0, all_on[0, :: model.parts]].max(initial=0), away.max(1)
    errors = np.where(abs(shifts) == 1, own, worst[0] * (worst < worst[0] / 2))
    sizes = np.nan_to_num(model.sizes(rows) * all_on).max(1)
    return (leads > 0) & (errors > 12 * usual) & (sizes > 1.5 * errors)


def _best(
    model: FrameModel, rows: Array, frames: Array, scores: Array, leads: Array, unpaired: Array
) -> int:
    """The first of the rows, unless another is clearly the likelier."""
    if not (model.coherent and model.all_on.any()):
        # If the first holds a picture too, the prior may merely like it better in another place.
        margin = max(EVIDENCE, scores[0])
        return int(scores.argmax()) * bool(scores.max() > scores[0] + margin)
    # The buckets' sizes alone can mislead, as under stripes. All-on or the pairs must agree.
    paired = unpaired < unpaired[0]
    allowed = paired | (leads > leads[0])
    scores = scores + _ALL_ON * (leads if leads[0] else leads.clip(max=0))
    ranked = np.argsort(np.where(allowed, -scores, np.inf), kind="stable")[: allowed.sum()]
    if not len(ranked) or (paired[ranked[0]] and scores[ranked[0]] < scores[0] + EVIDENCE):
        return 0
    # A spike can pass for all-on, and a scene of both signs has none that leads. Edges remain.
    rivals = np.union1d(ranked[:_SHORTLIST], np.flatnonzero(paired)[:2])
    own, *edges = (sharpness(model, rows[k, None], frames[k])[0] for k in (0, *rivals))
    best = int(np.argmax(scores[rivals] / 2 + edges))  # Sizes are the weaker witness.
    best, other = int(rivals[best]), edges[best]
    sizes = scores[best] - scores[0]
    sizes = sizes if leads[0] or paired[best] else min(sizes - EVIDENCE, 0)
    # Another start may only take a carrier off a field. It then has both signs still.
    if not model.balanced and own > _PLAIN and has_both_signs(model, rows[best], int(frames[best])):
        return 0
    gappy = not model.balanced and np.isnan(rows[best]).mean() > _GAPPY
    evidence = other - (_SHARPER_GAPPY if gappy else SHARPER) * own + sizes
    return best * bool(evidence > EVIDENCE and (other > own or model.balanced))


def _in_step(model: FrameModel, readings: Array, place: int) -> Array:
    """For each frame's worth of readings, which begin at this place: True if no search is due."""
    count, windows = model.count, max(1, round(len(readings) / model.count))
    layout = Layout(model, place, len(readings))
    rows = layout.rows(readings)
    if model.coherent and model.all_on.any():
        plain = all_on_leads(model, rows, layout.frames) > 0
    else:
        # With a lag, each reading also holds a faint picture under the pattern before its own.
        both = np.concatenate([rows, np.roll(rows, model.steps, 1)])
        own, late = model.gain(both, np.tile(layout.frames, 2)).reshape(2, -1)
        plain = own > np.maximum(_PLAIN, late)
    if model.balanced:
        plain &= _parities(model, rows)[:, 0] == 0
    nearest = np.round(place / count + np.arange(windows)).astype(int) - layout.frames[0]
    return plain[nearest.clip(0, len(plain) - 1)]


def all_on_leads(model: FrameModel, rows: Array, frames: Array) -> Array:
    """No scene has negative light, so no coherent pattern gives more than the all-on one.

    Returns:
        For each row 1 if that holds and it stands out, −1 if it doesn't hold, or else 0.
    """
    all_on = model.all_on[model.places(frames)]
    if not model.coherent or not all_on.any():
        return np.zeros(len(rows))
    sizes = model.sizes(rows)
    usual = np.maximum(quantiles(sizes, 0.5)[0], np.sqrt(least_noise(rows)))[:, 0]
    ranked = np.sort(np.nan_to_num(sizes))
    own = np.where(all_on, sizes, 0).max(1)
    # One that is lost, dead or spoilt by a spike may have been the largest all the same.
    away = np.where(rows == 0, np.nan, abs(from_centre(rows)))
    most = np.where(all_on, model.sums(away**2).repeat(model.parts, 1), 0).max(1) ** 0.5
    most *= model.steps**0.25
    largest = ranked[:, -1 if model.balanced else -2]  # Without sums, it may be a spike.
    leads = (own >= 0.8 * ranked[:, -1]) & (own > 10 * usual)
    return leads * 1.0 - (all_on.any(1) & (most + 8 * usual < largest) & (most < 0.9 * largest))


def _parities(model: FrameModel, rows: Array) -> Array:
    """−2 log p of each row's sums and differences, if a pair begins at reading 0, 1, …: (T, steps).

    Both are taken as white noise with heavy tails, as `FrameModel.gain` goes on from that.
    It is 0 for the best, and for any that chance could have made worse.
    """
    steps, costs = model.steps, np.zeros((len(rows), model.steps))
    length, floor = (rows.shape[1] // steps - 1) * steps, least_noise(rows)
    for phase in range(steps * model.balanced):
        part = rows[:, phase : phase + length]
        for values in (np.diff(model.sums(part)), model.differences(part)):
            sizes, seen = np.sqrt(np.sqrt(np.square(values) + floor)), ~np.isnan(values)
            mean = np.where(seen, sizes, 0).sum(1) / seen.sum(1).clip(1)
            costs[:, phase] += 4 * values.shape[1] * np.log(mean + 1e-9)
    return (costs - costs.min(1, keepdims=True) - _CHANCE * (length / steps) ** 0.5).clip(0)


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


def shortlist(model: FrameModel, stream: Array, first: int) -> Array:
    """The offsets at which the readings correlate best with what the patterns let expect."""
    schedule, steps = model.schedule, model.steps
    drawn = isinstance(model.rig.operator, Drawn)  # It would take too long to draw them all.
    length = min(schedule.length, 3 * schedule.count) if drawn else schedule.length
    if model.energies is None:
        expected = model.modes(np.arange(length), model.mode_count)[:, :128].T
        expected = expected - expected.mean(1, keepdims=True)
        expected /= np.linalg.norm(expected, axis=1, keepdims=True) + 1e-300
    else:
        logs = np.log(model.energies + 1e-9 * model.energies.max(1, keepdims=True))
        expected = np.stack([logs.mean(0), model.all_on])
    spectra, offsets = np.fft.rfft(expected), []
    for begin in range(first, first + steps):
        window = stream[begin : begin + min(model.count, model.cycle)]
        values = model.differences(window := window[: len(window) // steps * steps])
        low, centre, high = quantiles(values, 0.03, 0.5, 0.97)
        if model.coherent:
            sizes = np.nan_to_num(model.sizes(window[None])[0])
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
