"""The search for all of a trace's faults. Each is fitted in turn, with the others undone."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.alignment import Aligner
from dynghost.inference.faults.drift import find_lamp
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.hum import find_hums
from dynghost.inference.faults.lag import find_lag
from dynghost.inference.faults.slips import Trace
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.spikes import find_spikes
from dynghost.inference.faults.terms import Explained, Terms
from dynghost.inference.faults.trace import Layout

_STRETCH = 2**16
"""Readings that share one lag and one hum. The mains don't keep their phase for long."""
_ROUGH = 1.15
"""Noise makes sums as rough as differences, to within about 1.5 / √pairs."""
_ROUNDS = 7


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
    repeats = np.concatenate([[False], stream[1:] == stream[:-1]])
    repeats &= np.count_nonzero(repeats) < 0.01 * len(repeats)
    found, earlier = Findings(offsets.copy(), []), Lag(lag or 0)
    frames = max(1, round(len(stream) / model.count))
    parts = max(1, frames // max(8, _STRETCH // model.count))
    bounds = [*(np.arange(parts) * frames // parts * model.count).tolist(), len(stream)]
    for start, stop in itertools.pairwise(bounds):
        carried = found.offsets[start - 1] - offsets[start - 1] if start and len(fixed) < 2 else 0
        own = offsets[start:stop] + carried + start
        trace = Trace(stream[start:stop], own, repeats[start:stop], int(own[0]), np.empty(0), 0)
        certain = fixed[(fixed >= start) & (fixed < stop)] - start
        explain = partial(_explain, step=step, lag=lag)
        own, source, known = Aligner(model, trace, certain, explain, earlier).best()
        if model.balanced and _sums_are_rough(known):
            layout = Layout(model.without_sums, known.layout.first, known.layout.size)
            known = explain(Explained(layout, known.recorded, Terms(Lag(lag or 0))))
        if model.steps > 1 or not known.terms.faultless:  # A known lag tightens pairs' limits.
            known = find_spikes(known, step, lag_known=True)
        found.offsets[start:stop], earlier = own - start, known.terms.lag
        source = np.where(source < 0, -1, source + start).astype(index_type(stream))
        # A long trace is held once, not twice, as far as it is sound.
        light = _light(known)
        light = trace.readings if np.array_equal(light, trace.readings, True) else light
        found.stretches.append(Stretch(known.layout.first, source, light, known.terms))
    return found


def index_type(stream: Array) -> type:
    """For the numbers of these readings."""
    return np.int32 if len(stream) < 2**31 else np.int64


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


def _light(known: Explained) -> Array:
    """A spike in one of a pair costs nothing: the other and their sum still give the difference."""
    model, layout, lost = known.model, known.layout, known.unknown.copy()
    if model.balanced:
        alone = (~known.seen).reshape(len(known.seen), -1, model.steps).sum(2) == 1
        told = layout.stream(alone.repeat(model.steps, 1) & known.usable, False)
        lost &= ~told | np.isnan(known.recorded)
    return np.where(lost, np.nan, known.light)
