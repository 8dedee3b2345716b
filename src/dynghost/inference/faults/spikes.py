"""Readings that are far from what the others predict."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.spectra import middle, quantiles
from dynghost.inference.faults.terms import Explained

_SUSPECT, _SURE = 5.0, 8.0
"""In deviations of the held-out error. A Gaussian never reaches the second."""
_ABSURD = 12.0
"""The same for the difference of a pair, which has heavy tails."""
_ROUNDS = 8
_DRAG = 0.3
"""The most of a reading's error that it passes on to the others of its frame."""
_IMBALANCE = 0.3
"""How far a pair's sum may follow its difference, as when the two arms differ."""
_LEAKS = 1.2, 1.2, 0.5, 0.2
"""The same for this pair and those before it, while there may be a lag that isn't undone."""
_SHORT_BITS = 14
"""Enough for a placeholder. The readings' unit is a power of 2, so it changes none."""
_LEAST_STEPS = 8
"""Of the converter, or photons. A few counts in the dark are no spike."""


def find_spikes(known: Explained, step: float, lag_known: bool) -> Explained:
    """With the spikes found afresh. `step` is the least difference between two readings.

    Spikes hide one another, so suspects are taken out until none is left. Each is then judged
    against the clean rest.
    """
    none = np.empty(0, int)
    had = len(known.terms.spikes) or len(known.terms.flashes)
    dead = _dead(known, step)
    found = plain = known.changed(spikes=dead, flashes=none) if had or len(dead) else known
    for _ in range(_ROUNDS):
        if not len(suspects := _suspects(found, step, lag_known)):
            break
        found = _without(found, suspects)
    if found is plain:
        return plain
    terms, layout = found.terms, found.layout
    errors = (plain.readings - found.readings) * terms.lag.inverse[0]
    errors[terms.flashes] = (found.undone(terms.lag) - found.light)[terms.flashes]
    limits = layout.stream(_limits(found, step, lag_known)[1], np.inf)
    guilty = abs(errors) > limits
    guilty[dead] = True
    if guilty[terms.spikes].all() and guilty[terms.flashes].all():
        return found
    spikes, flashes = (each[guilty[each]] for each in (terms.spikes, terms.flashes))
    return found.changed(spikes=spikes, flashes=flashes) if len(spikes) + len(flashes) else plain


def _dead(known: Explained, step: float) -> Array:
    """Under coherent patterns alone, readings that are too exact for noise, where there is light.

    They are zeros, or in the all-on pattern's place a number such as −9999.
    """
    layout, model, recorded = known.layout, known.model, known.recorded
    if not known.blind:
        return np.empty(0, int)
    low, centre, high = quantiles(recorded, 0.16, 0.5, 0.84)
    dead = (recorded == 0) & (abs(centre) > max(3 * (high - low), 1000 * step))
    exact = np.ldexp(np.frexp(recorded)[0], _SHORT_BITS) % 1 == 0
    if model.steps == 1 and exact.mean() < 0.02:
        all_on = layout.stream(model.all_on[model.places(layout.frames)], False)
        dead |= all_on & exact & (recorded <= 0)
    return np.flatnonzero(dead)


def _limits(known: Explained, step: float, lag_known: bool) -> tuple[Array, Array]:
    """The errors from which a reading is a suspect, and a spike: (T, M) each."""
    model, errors, deviations = known.model, known.errors, known.deviations
    sizes = np.where(known.whole, abs(errors) / deviations, np.nan)
    # Sums are Gaussian. The buckets of a few bright points are not, and their tail shows it.
    usual, high, tail = quantiles(sizes, 0.5, 0.7, 0.9 if model.balanced else 0.95)
    scale = np.maximum(usual / 0.674, 0.3)
    sure = np.maximum(_SURE * scale, tail + _SURE * (tail - high)) * deviations
    low, centre, top = quantiles(known.rows, 0.16, 0.5, 0.84)
    least = np.full_like(sure, _LEAST_STEPS * step)
    if model.steps > 1:
        runs = abs(known.rows - centre).reshape(-1, model.steps).min(1)
        allowed = np.convolve(runs, [_IMBALANCE] if lag_known else _LEAKS)[: len(runs)]
        # The sum of a pair with an unknown is only a guess, which drags the others along.
        least += _DRAG * np.where(known.whole | ~known.usable, 0, abs(errors)).max(1, keepdims=True)
        least += allowed.repeat(model.steps).reshape(least.shape)
    elif not model.coherent:
        if model.rig.operator.orthogonal:  # Stripes gather in a few buckets of such a transform.
            least += abs(centre) / 2
        # So do points under speckle, and any small object under a sliding mask.
        sure *= np.where((top - low > 0.6 * abs(centre)) | model.sliding, 2.5, 1)
    if not known.usable.all():  # Such a frame can only be held against the range of the others.
        others = known.rows[known.seen & known.usable]
        sure = np.where(known.usable, sure, 2 * np.ptp(others) if len(others) else np.inf)
    if known.blind:
        least = np.maximum(least, _beyond_any_scene(known, centre))
        return np.maximum(sure, least), np.maximum(sure, least)
    return np.maximum(_SUSPECT / _SURE * sure, least), np.maximum(sure, least)


def _beyond_any_scene(known: Explained, centre: Array) -> Array:
    """For coherent patterns alone, where stripes make one bucket as large as all-on's.

    It is a spike if it is larger still, or a placeholder. With other cycles to compare, it need
    only change more than all-on's does, and far more than it does in those.
    """
    layout, model = known.layout, known.model
    all_on = model.all_on[model.places(layout.frames)].repeat(model.steps, 1)[:, : model.count]
    level = np.where(all_on, abs(known.rows - centre), 0).max(1, keepdims=True)
    lit = level > 30 * quantiles(abs(known.rows - centre), 0.5)[0]
    beyond = abs(layout.rows(known.recorded) - centre) > 1.5 * level
    limits = np.where(lit & beyond & ~all_on, level / 2, np.inf)
    if known.usual is not None:
        changes = abs(known.surprise)
        others = quantiles(changes.T, min(0.9, 1 - 1 / (len(changes) - 1)))[0].T
        flash = np.where(all_on, changes, 0).max(1, keepdims=True)
        changed = np.maximum(2 * flash, 12 * others).clip(0.1 * level)
        steps = abs(np.diff(known.rows, axis=0, prepend=np.nan, append=np.nan))
        alone = np.minimum(steps[1:], steps[:-1]) > changes / 2  # Unlike both frames beside it.
        limits = np.minimum(limits, np.where(alone & ~all_on, changed, np.inf))
    return limits


def _suspects(known: Explained, step: float, lag_known: bool) -> Array:
    layout, model, steps = known.layout, known.model, known.model.steps
    errors, limits = abs(known.errors), _limits(known, step, lag_known)[0]
    excess = np.where(
        np.where(known.usable, known.whole, known.seen) & (errors > limits), errors, 0
    )
    if not excess.any():
        return _partners(known)
    # With a lag, a spike also drags the readings after it.
    chosen = excess > _DRAG * excess.max(1, keepdims=True)
    if known.terms.lag.share:
        chosen[:, steps:] &= excess[:, :-steps] < 0.5 * excess[:, steps:]
    if steps > 1:  # Of a pair, the one that is the further from what is usual.
        away = abs(known.rows - middle(known.rows) * model.even_scene(layout.frames))
        if (usual := layout.usual(known.rows)) is not None:
            away += 3 * abs(known.rows - usual)
        if (top := known.recorded == np.nanmax(known.recorded)).sum() > 1:  # They are saturated.
            away[layout.rows(top, False)] = np.inf
        runs = np.where(known.seen, away, -1).reshape(len(away), -1, steps)
        furthest = (runs == runs.max(2, keepdims=True)).reshape(away.shape)
        chosen &= furthest | (not model.balanced)
    return np.flatnonzero(layout.stream(chosen, False))


def _partners(known: Explained) -> Array:
    """Readings beside a spike in their pair, if the sum then makes their difference absurd."""
    layout, model, scene = known.layout, known.model, known.weights.scene
    if not (model.balanced and len(known.terms.spikes) + len(known.terms.flashes)):
        return np.empty(0, int)
    wrong = np.zeros(layout.size)
    wrong[known.terms.spikes] = wrong[known.terms.flashes] = 1
    rows = known.rows - known.errors * model.steps * ~known.seen
    errors = np.square(scene.times(model.differences(rows))) / scene.diagonal
    errors[model.all_on[model.places(layout.frames)]] = 0
    absurd = errors.reshape(len(rows), -1, model.parts).max(2) > _ABSURD**2
    absurd &= model.sums(layout.rows(wrong, 0)) > 0
    chosen = absurd.repeat(model.steps, 1) & known.seen & known.usable
    return np.flatnonzero(layout.stream(chosen, False))


def _without(known: Explained, suspects: Array) -> Explained:
    """Each as a wrong reading or as wrong light, whichever leaves the readings after it calmer."""
    terms = known.terms
    late = known.changed(spikes=np.union1d(terms.spikes, suspects))
    if not terms.lag.share:
        return late
    early = known.changed(flashes=np.union1d(terms.flashes, suspects))
    after = (suspects[:, None] + np.arange(-1, 4)).clip(0, known.layout.size - 1)
    late_cost, early_cost = (_unrest(each, late)[after].sum(1) for each in (late, early))
    lit = early_cost < late_cost
    if lit.all() or not lit.any():
        return early if lit.any() else late
    return known.changed(
        spikes=np.union1d(terms.spikes, suspects[~lit]),
        flashes=np.union1d(terms.flashes, suspects[lit]),
    )


def _unrest(known: Explained, judge: Explained) -> Array:
    """Each reading's share of −2 log p under `judge`'s precision, (N,)."""
    model, weights = known.model, judge.weights
    scene = weights.scene.times(model.differences(known.surprise)) ** 2 / weights.scene.diagonal
    total = model.from_differences(scene, squared=True)
    if weights.sums is not None:
        sums = weights.sums.times(model.sums(known.surprise)) ** 2 / weights.sums.diagonal
        total = total + model.from_sums(sums)
    return known.layout.stream(total)
