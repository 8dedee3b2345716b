"""Cutting an oversampled trace into buckets."""

import numpy as np

from dynghost.errors import AmbiguousError, InputError
from dynghost.files.arrays import Array
from dynghost.recordings.edges import mended

EDGES = ("rising", "falling", "both", "high", "low")
_SAMPLE = 2**19
"""Of a trigger's samples, about so many show its two levels."""
_SPANS = 2**15
"""That are averaged at a time."""
Spans = tuple[Array, Array]
"""The first sample of each bucket, and the one after its last."""


def as_samples(values: Array) -> Array:
    """A flat trace, in the narrowest floats that hold it. It may be most of the memory in use."""
    return np.asarray(values, np.result_type(values, np.float32)).ravel()


def even_spans(samples: int, period: float) -> Spans:
    """Sample n belongs to bucket ⌊n / period⌋. A last bucket that is well short is left out.

    >>> even_spans(11, 2.5)
    (array([0, 3, 5, 8]), array([ 3,  5,  8, 10]))
    """
    count = int((samples + min(1, period / 2)) / period + 1e-9)
    ends = np.ceil(np.arange(count + 1) * period - 1e-9).astype(int).clip(max=samples)
    return ends[:-1], ends[1:]


def synced_spans(samples: int, period: float, cycles: Array) -> Spans:
    """Even spans that begin again at each of the samples `cycles`, since two clocks drift apart.

    >>> synced_spans(14, 3, np.array([4, 10]))
    (array([ 1,  4,  7, 10]), array([ 4,  7, 10, 13]))
    """
    if not len(cycles):
        return even_spans(samples, period)
    lengths = np.diff(cycles)
    counts = np.maximum(np.round(lengths / period), 1)
    # A cycle that is no whole number of periods long ends in a rest.
    fitted = np.where(
        abs(lengths / counts - period) * counts < period / 3, lengths / counts, period
    )
    period = float(np.median(fitted)) if len(fitted) else period
    first = cycles[0] - round(int(cycles[0] / period + 1e-9) * period)
    bounds, periods = [first, *cycles, samples], [period, *fitted, period]
    parts = [
        np.add(even_spans(stop - start, each), start)
        for start, stop, each in zip(bounds, bounds[1:], periods, strict=False)
    ]
    starts, stops = np.concatenate(parts, 1)
    return starts, stops


def pulses(sync: Array, name: str) -> Array:
    """1 at the first sample of each pulse, which may point up or down, and 0 elsewhere."""
    samples = as_samples(sync)
    if np.isnan(samples).all() or np.nanmin(samples) == np.nanmax(samples):
        raise InputError(f"{name}: the sync channel has no pulse; check which column it is")
    high = _levels(samples)
    on = high if high.mean() < 0.6 else ~high
    edges = on & ~np.append(False, on[:-1])
    if on[0] and edges.sum() > 1:  # The trace may begin in the middle of a pulse.
        widths = np.bincount(np.cumsum(edges)[on])[1:]
        edges[0] = widths[0] >= 0.9 * widths[1]
    return edges.reshape(sync.shape).astype(float)


def begin_cycles(spans: Spans, cycles: Array) -> Array:
    """For each span, 1 if it is the nearest to begin to one of the samples `cycles`, or else 0."""
    starts, stops = spans
    nearest = np.searchsorted((starts + stops) / 2, cycles)
    return np.isin(np.arange(len(starts)), nearest).astype(float)


def triggered_spans(
    signal: Array, trigger: Array, edge: str | None, count: int
) -> tuple[Spans, str]:
    """The spans that a trigger marks for frames of `count` buckets, and how, in words."""
    high = _levels(np.nan_to_num(trigger) if np.isnan(trigger).all() else trigger)
    bounds = np.flatnonzero(np.diff(high, prepend=~high[:1], append=~high[-1:]))
    if len(bounds) < 5:
        raise InputError("the trigger has next to no edges; check which column it is")
    up = high[bounds[:-1]]
    edge = edge or _kind(signal, bounds, up)
    if edge in ("high", "low"):
        kept = up == (edge == "high")
        starts, stops = bounds[:-1][kept], bounds[1:][kept]
    else:
        starts = bounds[:-1] if edge == "both" else bounds[:-1][up == (edge == "rising")]
        stops = np.append(starts[1:], len(high))
    usual = float(np.median(stops - starts))
    shortest = int(np.quantile(stops - starts, 0.25))
    # The trace may begin and end in the middle of a pattern, or with the rig idle.
    first = int(starts[0] == 0 and abs(stops[0] - usual) > 0.2 * usual + 1)
    last = len(starts) - int(stops[-1] - starts[-1] < 0.5 * usual)
    starts, stops = starts[first:last], stops[first:last]
    if not len(starts):
        raise InputError("the trigger has next to no edges; check which column it is")
    gated = edge in ("high", "low")
    words = f"while the trigger is {edge}" if gated else f"at {edge} trigger edges"
    if len(starts) % count and len(starts) > 1 and not gated:
        edges = mended(starts, usual, count)
        words += f", with {len(np.setxor1d(edges, starts))} mended" * (len(edges) != len(starts))
        starts, stops = edges, np.append(edges[1:], stops[-1])
    # Idling that happens to last one period shows as one or two buckets too many.
    ends = [k for k, loose in ((0, starts[0] == 0), (-1, stops[-1] == len(high))) if loose]
    if 0 < len(starts) % count <= len(ends):
        means = average(signal, (starts, stops), 0)
        idle = sorted(ends, key=lambda k: -abs(means[k] - np.nanmedian(means)))[
            : len(starts) % count
        ]
        starts, stops = np.delete(starts, idle), np.delete(stops, idle)
    # After a frame's last pattern the rig may rest, and show something else.
    rests = (np.arange(len(starts)) % count == count - 1) | (stops == len(high))
    stops = np.where(rests, np.minimum(stops, starts + shortest), stops)
    return (starts, stops), words


def average(trace: Array, spans: Spans, skip: float) -> Array:
    """Each span's mean, without its first `skip` samples or, below 1, that share of it."""
    means, any_left = np.empty(len(spans[0])), False
    for first in range(0, len(means), _SPANS):
        starts, stops = (ends[first : first + _SPANS] for ends in spans)
        settled = starts + np.ceil(skip if skip >= 1 else skip * (stops - starts)).astype(int)
        edges = np.stack([np.minimum(settled, stops), stops], 1).ravel()
        any_left |= bool((settled < stops).any())
        means[first : first + _SPANS] = _means(
            trace[edges.min() : edges.max()], edges - edges.min()
        )
    if not any_left:
        raise InputError("no samples are left for a bucket; lower --skip, or check the trigger")
    return means


def _means(trace: Array, edges: Array) -> Array:
    """Of the samples that aren't NaN, from each even one of the `edges` to the next."""
    counts, sums = np.diff(edges)[::2], np.zeros(len(edges))
    if len(lost := np.flatnonzero(np.isnan(trace))):
        counts -= np.diff(lost.searchsorted(edges))[::2]
        trace = np.where(np.isnan(trace), 0, trace)
    inside = edges < len(trace)  # The last sum runs to the trace's end by itself.
    sums[inside] = np.add.reduceat(trace, edges[inside], dtype=float)
    return np.where(counts > 0, sums[::2] / np.maximum(counts, 1), np.nan)


def _levels(trigger: Array) -> Array:
    """True where it is high, with hysteresis so that noise and ringing make no edges."""
    least, most = np.nanmin(trigger), np.nanmax(trigger)
    known = trigger[~np.isnan(trigger)] if np.isnan(trigger).any() else trigger
    low, high = np.quantile(known[:: len(known) // _SAMPLE | 1], [0.001, 0.999])
    if high - low < 0.3 * (most - least):  # Very short pulses.
        low, high = least, most
    above, below = trigger > low + 0.65 * (high - low), trigger < low + 0.35 * (high - low)
    # It rises or falls where a run beyond either threshold begins.
    turns = np.flatnonzero((above[1:] > above[:-1]) | (below[1:] > below[:-1])) + 1
    return np.repeat(above[np.append(0, turns)], np.diff(turns, prepend=0, append=len(trigger)))


def _kind(signal: Array, bounds: Array, up: Array) -> str:
    """Short pulses start a pattern. Otherwise the signal shows at which edges it changes."""
    lengths = np.diff(bounds)
    duty = np.median(lengths[up]) / (np.median(lengths[up]) + np.median(lengths[~up]))
    if not 0.35 < duty < 0.65:
        return "rising" if duty < 0.5 else "high"
    means = average(signal, (bounds[:-1], bounds[1:]), 0.49 * (lengths.min() > 1))
    lit, unlit = (_power(np.diff(means[up == state])) for state in (True, False))
    rising, falling = (_power(np.diff(means)[up[1:] == state]) for state in (True, False))
    # What noise alone makes of a jump, from the last two samples of each level.
    ends = bounds[1:][lengths > 1]
    noise = (
        2 * _power(signal[ends - 1].astype(float) - signal[ends - 2]) / np.median(lengths)
        if len(ends)
        else 0
    )
    if max(lit, unlit) > max(2 * noise, 10 * min(lit, unlit)):
        return "high" if lit > unlit else "low"
    if max(rising, falling) > 3 * min(rising, falling):
        return "rising" if falling < rising else "falling"
    if min(rising, falling) > 10 * noise:
        return "both"
    raise AmbiguousError(
        "the trigger may start a pattern at each rising edge, or at both edges; "
        "choose with --edge rising, falling or both"
    )


def _power(values: Array) -> float:
    """The mean square without the largest twentieth, such as Hadamard's first pattern gives."""
    squares = np.sort(np.square(values[~np.isnan(values)]))
    return float(squares[: len(squares) - len(squares) // 20 - 1].mean()) if len(squares) > 1 else 0
