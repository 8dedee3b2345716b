"""The search for all of a trace's faults. Each is fitted in turn, with the others undone."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.drift import find_lamp
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.hum import find_hums
from dynghost.inference.faults.lag import find_lag
from dynghost.inference.faults.slips import placed, refine
from dynghost.inference.faults.spikes import find_spikes
from dynghost.inference.faults.terms import Explained, Terms
from dynghost.inference.faults.trace import Layout

_STRETCH = 2**16
"""Readings that share one lag and one hum. The mains don't keep their phase for long."""
_ROUNDS, _ALIGNMENTS = 7, 3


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


@dataclass
class Findings:
    """`offsets` are each reading's place in the endless list of patterns, less its own."""

    offsets: Array
    stretches: list[Stretch] = field(default_factory=list)


def search(
    model: FrameModel, stream: Array, offsets: Array, fixed: Array, lag: float | None
) -> Findings:
    """Find the slips, the lag, the spikes, the hum and the drift.

    Args:
        model: The likelihood.
        stream: The readings, (N,), in units that make the brightest about 1. NaN is a lost one.
        offsets: Those that suit whole frames.
        fixed: The readings whose offsets are certain.
        lag: Its share, if the user gave it.
    """
    values = np.unique(stream[:_STRETCH][~np.isnan(stream[:_STRETCH])])
    step = float(np.diff(values).min()) if len(values) > 1 else np.inf
    repeats = np.append(False, np.diff(stream) == 0)
    repeats &= repeats.mean() < 0.01
    found, earlier = Findings(offsets.copy()), Lag(lag or 0)
    frames = max(1, round(len(stream) / model.count))
    parts = max(1, frames // max(8, _STRETCH // model.count))
    bounds = [*(np.arange(parts) * frames // parts * model.count).tolist(), len(stream)]
    for start, stop in itertools.pairwise(bounds):
        part, own = stream[start:stop], offsets[start:stop] + start
        certain = fixed[(fixed >= start) & (fixed < stop)] - start
        calmed, known = part, None
        for _ in range(_ALIGNMENTS):
            better, unsure = refine(model, calmed, own, repeats[start:stop], certain)
            if known is not None and np.array_equal(better, own):
                break
            moved, own = not np.array_equal(better, own), better
            first, source = placed(part, own)
            readings = np.append(np.where(unsure, np.nan, part), np.nan)[source]
            layout = Layout(model, first, len(source))
            known = _explain(Explained(layout, readings, Terms(earlier)), step, lag)
            terms = known.terms
            if not (moved or terms.lag.share or terms.hums or terms.lamp is not None):
                break
            calmed = _calmed(known, part, own - first)
        assert known is not None
        found.offsets[start:stop], earlier = own - start, known.terms.lag
        source = np.where(source < 0, -1, source + start)
        found.stretches.append(Stretch(first, source, _light(known), known.terms))
    return found


def _explain(known: Explained, step: float, lag: float | None) -> Explained:
    """Each term is fitted with the others held, until none changes."""
    for _ in range(_ROUNDS):
        before = known = find_spikes(known, step)
        if (lamp := find_lamp(known)) is not None or known.terms.lamp is not None:
            known = known.changed(lamp=lamp)
        if hums := find_hums(known):
            known = known.changed(hums=hums)
        if (found := find_lag(known, lag)) != known.terms.lag:
            known = known.changed(lag=found)
        change = known.layout.rows(known.light - before.light, 0)
        if known is before or (change * known.witness(change)).sum(1).mean() < 1:
            break
    return known


def _calmed(known: Explained, stream: Array, offsets: Array) -> Array:
    """The readings in their own order again, with the lag, the hum and the drift undone."""
    places = np.arange(len(stream)) + offsets
    change = known.undone(known.terms.lag) - known.readings
    change[known.terms.spikes] = change[known.terms.flashes] = np.nan
    return stream + change[places]


def _light(known: Explained) -> Array:
    """A spike in one of a pair costs nothing: the other and their sum still give the difference."""
    model, layout, lost = known.model, known.layout, known.unknown.copy()
    if model.balanced:
        alone = (~known.seen).reshape(len(known.seen), -1, model.steps).sum(2) == 1
        told = layout.stream(alone.repeat(model.steps, 1) & known.usable, False)
        lost &= ~told | np.isnan(known.recorded)
    return np.where(lost, np.nan, known.light)
