"""From a signal and those beside it to frames of buckets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.files.channels import ChannelAxis, Planes
from dynghost.files.variables import Variable
from dynghost.patterns import Schedule
from dynghost.recordings import Repair, traces
from dynghost.recordings.layout import arranged
from dynghost.recordings.options import FileOptions


@dataclass(frozen=True)
class Framing:
    """How buckets are to be put into frames.

    Attributes:
        arrange: Takes an array and its name, and gives it as frames, with notes on how. It pads
            a short last frame, and raises `InputError` for an array that doesn't fit.
        count: The buckets of a frame.
        schedule: The patterns, once they are known.
    """

    arrange: Callable[[Array, str], tuple[Array, list[str]]]
    count: int
    schedule: Schedule | None = None


@dataclass(frozen=True, eq=False)
class Buckets:
    """What was read.

    Attributes:
        values: Real or complex: (M,), (T, M) or (S, T, M), and then any channels.
        times: Of one channel's buckets, if they were asked for. NaN where there was no row.
        notes: How they were read.
        warnings: Reasons to doubt them.
        padded: The last frame was short.
        sync: True at each bucket that begins a cycle, if a channel of pulses was named.
        variance: Of each bucket, if a detector has been undone in reading them.
        repairs: What was mended in reading them.
        channels: What the last axis holds, if it is one of channels.
    """

    values: Array
    times: Array | None
    notes: list[str]
    warnings: list[str]
    padded: bool
    sync: Array | None = None
    variance: Array | None = None
    repairs: Sequence[Repair] = ()
    channels: ChannelAxis | None = None


@dataclass(frozen=True)
class Framer:
    """Makes the `Buckets` of a lab's file.

    Attributes:
        options: The user's.
        full_scale: Samples that reach it are lost before any sum.
        cut_off: The file ends too soon.
    """

    options: FileOptions
    full_scale: float | None
    cut_off: bool

    def __call__(
        self,
        variable: Variable,
        signal: Array,
        beside: Mapping[str, Array],
        framing: Framing,
        notes: list[str],
        axis: ChannelAxis | None = None,
    ) -> Buckets:
        """Cut a raw trace, put the buckets into frames, and divide by the reference."""
        name, options, planes = str(variable), self.options, Planes(axis, np.iscomplexobj(signal))
        if signal.ndim == 1 + len(planes.tail) and self.cut_off:
            # The channels of a cut-off file end at different places.
            length = min(map(len, [signal, *beside.values()]))
            signal, beside = signal[:length], {role: v[:length] for role, v in beside.items()}
        one = signal[..., 0] if axis else signal
        if (
            "times" in beside
            and beside["times"].size == -(-one.size // framing.count)
            and not options.raw
        ):
            beside = {
                **beside,
                "times": beside["times"]
                .ravel()
                .repeat(framing.count)[: one.size]
                .reshape(one.shape),
            }
        for role, values in beside.items():
            if values.size != one.size:
                raise InputError(
                    f"{name}: has {one.size} values, but there are {values.size} for its "
                    f"{role}; check that they belong together"
                )
        if self.full_scale is not None:
            signal = np.where(np.abs(signal) >= self.full_scale * (1 - 1e-7), np.nan, signal)
        if "sync" in beside:
            beside = {**beside, "sync": traces.pulses(beside["sync"], name)}
        if options.raw:
            signal, beside, words = self._cut(name, signal, planes, beside, framing.count)
            notes = [*notes, words]
        buckets, more = arranged(framing.arrange, signal, name, planes, framing.count)
        framed = {role: framing.arrange(values, name)[0] for role, values in beside.items()}
        framed = {role: v.reshape(buckets.shape[1:]).astype(float) for role, v in framed.items()}
        if "reference" in framed:
            buckets = buckets / _relative(name, framed["reference"])
            more = [*more, "divided by the reference"]
        buckets = planes.join(buckets)
        padded = buckets.size > signal.size
        sync = framed["sync"] > 0 if "sync" in framed else None
        return Buckets(buckets, framed.get("times"), [*notes, *more], [], padded, sync)

    def _cut(
        self, name: str, every: Array, planes: Planes, beside: Mapping[str, Array], count: int
    ) -> tuple[Array, dict[str, Array], str]:
        options, parts = self.options, planes.split(every)
        # The channel that varies most shows best where the patterns change.
        swings = [np.nan_to_num(part).std() for part in parts] if planes.several else [0]
        signal = traces.as_samples(parts[int(np.argmax(swings))])
        others = {role: traces.as_samples(values) for role, values in beside.items()}
        cycles = np.flatnonzero(others.pop("sync", []))
        try:
            if (trigger := others.pop("trigger", None)) is None:
                period = options.samples_per_pattern or 1
                spans = traces.synced_spans(len(signal), period, cycles)
                words = f"every {period:g} samples"
            else:
                spans, words = traces.triggered_spans(signal, trigger, options.edge, count)
            skip = options.skip or 0
            means = {role: traces.average(values, spans, skip) for role, values in others.items()}
            buckets = planes.each(
                lambda v: traces.average(traces.as_samples(v), spans, skip), every
            )
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        if len(cycles):
            means["sync"] = traces.begin_cycles(spans, cycles)
        return buckets, means, f"{len(buckets)} buckets cut {words}"


def _relative(name: str, reference: Array) -> Array:
    """The reference over its mean, so that the buckets keep their units."""
    known = reference[np.isfinite(reference)]
    if not known.size or not abs(known.mean()) > known.std() / 2:
        raise InputError(f"{name}: the reference is near zero or changes sign; check which it is")
    share = reference / known.mean()
    return np.where(share > 0.02, share, np.nan)  # With the source off, a bucket says nothing.
