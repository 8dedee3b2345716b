"""Readings that are far from what the others predict."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.terms import Explained

_SUSPECT, _SURE = 5.0, 8.0
"""In deviations of the held-out error. A Gaussian never reaches the second."""
_ROUNDS = 8
_IMBALANCE = 0.15
"""How far a pair's sum may follow its difference, as when the two arms differ."""
_LEAST_STEPS = 8
"""Of the converter, or photons. A few counts in the dark are no spike."""


def find_spikes(known: Explained, step: float) -> Explained:
    """With the spikes found afresh. `step` is the least difference between two readings.

    Spikes hide one another, so suspects are taken out until none is left. Each is then judged
    against the clean rest.
    """
    none = np.empty(0, int)
    had = len(known.terms.spikes) or len(known.terms.flashes)
    found = plain = known.changed(spikes=none, flashes=none) if had else known
    for _ in range(_ROUNDS):
        if not len(suspects := _suspects(found, step)):
            break
        found = _without(found, suspects)
    if found is plain:
        return plain
    terms, layout = found.terms, found.layout
    errors = (plain.readings - found.readings) * terms.lag.inverse[0]
    errors[terms.flashes] = (found.undone(terms.lag) - found.light)[terms.flashes]
    limits = layout.stream(_limits(found, step)[1], np.inf)
    guilty = abs(errors) > limits
    if guilty[terms.spikes].all() and guilty[terms.flashes].all():
        return found
    spikes, flashes = (each[guilty[each]] for each in (terms.spikes, terms.flashes))
    return found.changed(spikes=spikes, flashes=flashes) if len(spikes) + len(flashes) else plain


def is_placeholder(readings: Array) -> Array:
    """True for 0, and for −999, −9999 and their kin, which programs write for a failed reading."""
    return np.isin(readings, [0, *(1 - 10.0 ** np.arange(3, 8)), -32768])


def _errors(known: Explained) -> tuple[Array, Array]:
    """Each reading's held-out error, and the deviation that the model expects of it: (T, M)."""
    model, weights = known.model, known.weights
    if weights.sums is None:
        diagonal = model.from_differences(weights.scene.diagonal, squared=True)
    else:
        diagonal = model.from_sums(weights.sums.diagonal) / model.steps**0.5
    return known.residual / diagonal, diagonal**-0.5


def _limits(known: Explained, step: float) -> tuple[Array, Array]:
    """The errors from which a reading is a suspect, and a spike: (T, M) each."""
    model, (errors, deviations) = known.model, _errors(known)
    whole = known.seen.reshape(len(errors), -1, model.steps).all(2).repeat(model.steps, 1)
    sizes = np.where(whole, abs(errors) / deviations, np.nan)
    # Sums are Gaussian. The buckets of a few bright points are not, and their tail shows it.
    usual, high, tail = quantiles(sizes, 0.5, 0.7, 0.9 if model.balanced else 0.95)
    scale = np.maximum(usual / 0.674, 0.3)
    sure = np.maximum(_SURE * scale, tail + _SURE * (tail - high)) * deviations
    low, centre, top = quantiles(known.rows, 0.16, 0.5, 0.84)
    least = np.full_like(sure, _LEAST_STEPS * step)
    if model.steps > 1:
        runs = abs(known.rows - centre).reshape(len(errors), -1, model.steps)
        least += _IMBALANCE * 2 * runs.min(2).repeat(model.steps, 1)
    elif not model.coherent:
        sure *= np.where(top - low > 0.6 * abs(centre), 2.5, 1)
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
    limits = np.where(lit & ~all_on, 1.5 * level, np.inf)
    if known.usual is not None:
        changes = abs(known.surprise)
        others = layout.usual(changes)
        assert others is not None
        flash = np.where(all_on, changes, 0).max(1, keepdims=True)
        changed = np.maximum(2 * flash, 12 * others).clip(0.1 * level)
        limits = np.minimum(limits, np.where(all_on, np.inf, changed))
    return limits


def _suspects(known: Explained, step: float) -> Array:
    layout, model, steps = known.layout, known.model, known.model.steps
    errors, limits = abs(_errors(known)[0]), _limits(known, step)[0]
    excess = np.where(known.seen & (errors > limits), errors, 0)
    if not excess.any():
        return np.empty(0, int)
    # A spike drags its frame along, and with a lag the readings after it.
    chosen = excess > 0.3 * excess.max(1, keepdims=True)
    if known.terms.lag.share:
        chosen[:, steps:] &= excess[:, :-steps] < 0.5 * excess[:, steps:]
    if steps > 1:  # Of a pair, the one that is the further from what is usual.
        usual = layout.usual(known.rows)
        if usual is None:
            usual = quantiles(known.rows, 0.5)[0] * _even_scene(known)
        away = abs(known.rows - usual) + 1e6 * layout.rows(is_placeholder(known.recorded), False)
        runs = np.where(known.seen, away, -1).reshape(len(away), -1, steps)
        furthest = (runs == runs.max(2, keepdims=True)).reshape(away.shape)
        chosen &= furthest | (not model.balanced)
    return np.flatnonzero(layout.stream(chosen, False))


def _even_scene(known: Explained) -> Array:
    """The readings of an even scene, over their median: all-on has 2, and its complement 0."""
    model = known.model
    all_on = model.all_on[model.places(known.layout.frames)].astype(float)
    return 1 + np.sign(model.from_differences(all_on)) * (model.steps == 2)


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
    model, weights, total = known.model, judge.weights, 0.0
    scene = weights.scene.times(model.differences(known.surprise)) ** 2 / weights.scene.diagonal
    total = model.from_differences(scene, squared=True)
    if weights.sums is not None:
        sums = weights.sums.times(model.sums(known.surprise)) ** 2 / weights.sums.diagonal
        total = total + model.from_sums(sums)
    return known.layout.stream(total)
