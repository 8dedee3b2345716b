"""The search for all of a trace's faults. Each is fitted in turn, with the others undone."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.drift import find_lamp
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.hum import find_hums
from dynghost.inference.faults.lag import find_lag
from dynghost.inference.faults.slips import Trace, placed, refine
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.spikes import find_spikes
from dynghost.inference.faults.start import track
from dynghost.inference.faults.terms import Explained, Hum, Terms
from dynghost.inference.faults.trace import Layout

_STRETCH = 2**16
"""Readings that share one lag and one hum. The mains don't keep their phase for long."""
_ROUGH, _ABSURD = 1.3, 12.0
_NOTCH, _MARGIN = 96, 8
_ROUNDS, _ALIGNMENTS = 7, 4


class Stretch(NamedTuple):
    """Some of a trace's places, from `first` on, and what was found there.

    Attributes:
        source: Which reading of the trace lies at each place; −1 for none.
        light: With all faults undone, and NaN where it can't be known.
    """

    first: int
    source: Array
    light: Array
    terms: Terms


class Findings(NamedTuple):
    """`offsets` are each reading's place in the endless list of patterns, less its own."""

    offsets: Array
    stretches: list[Stretch]


def search(
    model: FrameModel, stream: Array, offsets: Array, fixed: Array, lag: float | None
) -> Findings:
    """Find the start, the slips, the lag, the spikes, the hum and the drift.

    Args:
        model: The likelihood.
        stream: The readings, (N,), in units that make the brightest about 1. NaN is a lost one.
        offsets: As far as they are known.
        fixed: The readings whose offsets are certain.
        lag: Its share, if the user gave it.
    """
    step = 2 * float(least_noise(stream[None, :_STRETCH])[0, 0]) ** 0.5
    repeats = np.append(False, np.diff(stream) == 0)
    repeats &= repeats.mean() < 0.01
    found, earlier = Findings(offsets.copy(), []), Lag(lag or 0)
    frames = max(1, round(len(stream) / model.count))
    parts = max(1, frames // max(8, _STRETCH // model.count))
    bounds = [*(np.arange(parts) * frames // parts * model.count).tolist(), len(stream)]
    for start, stop in itertools.pairwise(bounds):
        carried = (found.offsets - offsets)[start - 1] if start and len(fixed) < 2 else 0
        own = offsets[start:stop] + carried + start
        trace = Trace(stream[start:stop], own, repeats[start:stop], int(own[0]), np.empty(0), 0)
        certain = fixed[(fixed >= start) & (fixed < stop)] - start
        explain = partial(_explain, step=step, lag=lag)
        known, own = _in_step(model, trace, certain, explain, earlier)
        if model.balanced and _sums_are_rough(known):
            layout = Layout(model.without_sums, known.layout.first, known.layout.size)
            known = explain(Explained(layout, known.recorded, Terms(Lag(lag or 0))))
        known = find_spikes(known, step, lag_known=True)
        found.offsets[start:stop], earlier = own - start, known.terms.lag
        first, source = placed(trace.readings, own)
        source = np.where(source < 0, -1, source + start)
        found.stretches.append(Stretch(first, source, _light(known), known.terms))
    return found


def _in_step(
    model: FrameModel,
    trace: Trace,
    fixed: Array,
    explain: Callable[[Explained], Explained],
    lag: Lag,
) -> tuple[Explained, Array]:
    """The offsets and the other terms each hide the other, so they are found in turn."""

    def explained(offsets: Array, unsure: Array | bool = False) -> Explained:
        first, source = placed(trace.readings, offsets)
        readings = np.append(np.where(unsure, np.nan, trace.readings), np.nan)[source]
        return explain(Explained(Layout(model, first, len(source)), readings, Terms(lag)))

    def tracked(readings: Array, offsets: Array) -> Array:
        return (
            offsets if fixed[fixed > 0].size else track(model, readings, offsets, bool(len(fixed)))
        )

    known = explained(offsets := tracked(trace.readings, trace.offsets))
    calmed, terms = _calmed(known, trace, offsets), known.terms
    if terms.hums or terms.lamp is not None:
        again = tracked(_notched(calmed, terms.hums).readings, offsets)
        if not np.array_equal(again, offsets):
            calmed = _calmed(known := explained(offsets := again), trace, again)
    for attempt in range(_ALIGNMENTS):
        unlocked = bool(known.terms.hums) and not attempt
        better, unsure = refine(
            model, _notched(calmed, known.terms.hums) if unlocked else calmed, fixed
        )
        if not np.array_equal(better, offsets) or (unsure.any() and not attempt):
            calmed = _calmed(known := explained(offsets := better, unsure), trace, better)
        elif not unlocked:
            break
    return known, offsets


def _explain(known: Explained, step: float, lag: float | None) -> Explained:
    """Each term is fitted with the others held, until none changes."""
    if known.model.sliding and not known.model.balanced:  # The scene can mimic all but spikes.
        known = find_spikes(known, step, lag_known=False)
        return known.changed(lag=find_lag(known, lag)) if lag else known
    for _ in range(_ROUNDS):
        before = known = find_spikes(known, step, lag_known=False)
        if hums := find_hums(known):
            known = known.changed(hums=hums)
        if (found := find_lag(known, lag)) != known.terms.lag:
            known = known.changed(lag=found)
        if (lamp := find_lamp(known)) is not None or known.terms.lamp is not None:
            known = known.changed(lamp=lamp)
        if known is before:
            break
        change = known.layout.rows(known.light - before.light, 0)
        if (change * known.witness(change)).sum(1).mean() < 1:
            break
    return known


def _sums_are_rough(known: Explained) -> bool:
    """True if they vary more than the differences do, so that they witness nothing.

    Micromirrors do that: the finer a pattern, the more of its light is diffracted away.
    """
    model, rows = known.model, np.where(known.whole, known.rows, np.nan)
    sums, differences = np.diff(model.sums(rows)) / 2**0.5, model.differences(rows)
    rough, smooth = (quantiles(abs(v).ravel(), 0.7)[0] for v in (sums, differences))
    return bool(rough > _ROUGH * smooth + np.sqrt(least_noise(known.rows)).mean())


def _calmed(known: Explained, trace: Trace, offsets: Array) -> Trace:
    """The readings in their own order again, with the lag, the hum and the drift undone."""
    layout, terms = known.layout, known.terms
    change = known.undone(terms.lag) - known.readings
    times = np.arange(-_MARGIN, layout.size + _MARGIN)
    level, hum = np.median(known.light) if terms.hums else 0, np.zeros(len(times))
    for line in terms.hums:
        hum += line.wave(times) * (level if line.flicker else 1)
    places = np.arange(len(offsets)) + offsets - layout.first
    readings = trace.readings + change[places] + hum[places + _MARGIN]
    return trace._replace(
        readings=readings, offsets=offsets, hum=hum, origin=layout.first - _MARGIN
    )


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


def _light(known: Explained) -> Array:
    """A spike in one of a pair costs nothing: the other and their sum still give the difference."""
    model, layout, lost = known.model, known.layout, known.unknown.copy()
    if model.balanced:
        alone = (~known.seen).reshape(len(known.seen), -1, model.steps).sum(2) == 1
        scene = known.weights.scene
        errors = np.square(scene.times(model.differences(known.rows))) / scene.diagonal
        errors[model.all_on[model.places(layout.frames)]] = 0
        # If that is absurd, the other one had a spike too.
        alone &= errors.reshape(*alone.shape, -1).max(2) < _ABSURD**2
        told = layout.stream(alone.repeat(model.steps, 1) & known.usable, False)
        lost &= ~told | np.isnan(known.recorded)
    return np.where(lost, np.nan, known.light)
