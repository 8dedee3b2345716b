"""A lab's file of buckets: which variable, which column, and which samples."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynghost.errors import AmbiguousError, InputError, check_memory, check_number, choose
from dynghost.files.access import split_variable
from dynghost.files.arrays import (
    Array,
    as_array,
    is_path,
    listed,
    named,
    only,
    open_variables,
    read_array,
)
from dynghost.files.variables import Variable
from dynghost.patterns.sources import Fit
from dynghost.recordings import traces
from dynghost.recordings.columns import Columns
from dynghost.recordings.layout import is_clock

Arrange = Callable[[Array, str], tuple[Array, list[str]]]


@dataclass(frozen=True)
class Channels:
    """What the columns of a file are. docs/rig.md explains each option."""

    column: str | int | None = None
    trigger: Any = None
    edge: str | None = None
    samples_per_pattern: float | None = None
    skip: float | None = None
    reference: Any = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.samples_per_pattern is not None:
            check_number("samples_per_pattern", self.samples_per_pattern, 1)
            if self.trigger is not None:
                raise InputError("trigger and samples_per_pattern both cut the trace; give one")
        if self.skip is not None:
            check_number("skip", self.skip, 0, 2**31)
            if not self.raw:
                raise InputError("skip is for a raw trace; add --trigger or --samples-per-pattern")
        if self.edge is not None:
            object.__setattr__(
                self, "edge", choose("edge", self.edge, {e: e for e in traces.EDGES})
            )
            if self.trigger is None:
                raise InputError("edge says how a trigger marks the patterns; add --trigger")

    @property
    def raw(self) -> bool:
        return self.trigger is not None or self.samples_per_pattern is not None


class LabFile:
    """`source` is a file or an array. Samples that reach `full_scale` are lost before any sum."""

    def __init__(
        self, source: Any, channels: Channels, full_scale: float | None, name: str
    ) -> None:
        self.channels, self.full_scale = channels, full_scale
        self.variables, self.every = open_variables(
            source, "buckets" if is_path(source) else name, channels.decimal
        )
        self._column, self.steps = channels.column, 1
        taken = [v for key in (channels.trigger, channels.reference) for v in self._siblings(key)]
        if chosen := self._siblings(channels.column):
            self.variables, self._column = chosen, None
        elif len(self.variables) > 1:
            self.variables = [v for v in self.variables if v not in taken] or self.variables
        self._values: dict[int, Array] = {}

    def fits(self, arrange: Arrange, count: int) -> Fit:
        try:
            if _is_partial(self.read(arrange, count)[1]):
                return Fit.PARTLY
        except AmbiguousError:
            pass
        except InputError:
            return Fit.NOT
        sides = {
            side
            for v in self.variables
            for side in (*v.shape[-1:], math.prod(v.shape))
            if len(v.shape) < 3 or len(self.variables) == 1
        }
        return Fit.EXACTLY if count in sides else Fit.WHEN_CUT

    def read(self, arrange: Arrange, count: int) -> tuple[Array, list[str]]:
        """The buckets, and how they were read. `arrange` gives an array's frames of `count`."""
        found, errors = [], []
        several = len(self.variables) > 1
        for variable in self.variables:
            try:
                # A stack of patterns beside the buckets is not worth reading to find that out.
                if (
                    several
                    and len(variable.shape) > 2
                    and variable.shape[-1] != count
                    and math.prod(variable.shape) > 2**20
                ):
                    continue
                if not (several and _is_axis(variable, self._load)):
                    found.append((variable, *self._buckets(variable, arrange, count)))
            except AmbiguousError:
                if not variable.choice or not several:
                    raise
                found.append((variable, np.empty(0), []))
            except InputError as error:
                errors.append(error)
        if not found and (not several or self.variables[0].choice):
            raise errors[0]
        if not found:
            raise InputError(
                f"{self.variables[0].source}: none of {listed(self.variables)} fits {count} "
                "patterns; check that they belong together"
            )
        found = [entry for entry in found if len(entry[0].shape) < 3] or found
        found = [entry for entry in found if not _is_partial(entry[2])] or found
        try:
            variable = only([entry[0] for entry in found], "buckets")
        except InputError as error:
            raise AmbiguousError(str(error)) from None
        _, buckets, notes = (
            found[0] if found[0][1].size else (variable, *self._buckets(variable, arrange, count))
        )
        return buckets, [f"variable {variable.name}"] * (
            len(self.every) > 1 and bool(variable.name)
        ) + notes

    def _load(self, variable: Variable) -> Array:
        if id(variable) not in self._values:
            check_memory(str(variable), variable.shape, 24, "split it into parts")
            self._values[id(variable)] = variable.read()
        return self._values[id(variable)]

    def _siblings(self, key: Any) -> list[Variable]:
        """The file's variables that an option names, or numbers if they are all single traces."""
        if not isinstance(key, str | int) or not self.every or not self.every[0].name:
            return []
        number = str(key).isdigit() and all(len(v.shape) == 1 for v in self.every) and int(key)
        return named(self.every, str(key)) or (self.every[number - 1 : number] if number else [])

    def _buckets(self, variable: Variable, arrange: Arrange, count: int) -> tuple[Array, list[str]]:
        name, channels = str(variable), self.channels
        table = Columns(variable, self._load(variable))
        trigger, reference = (
            self._channel(table, key) for key in (channels.trigger, channels.reference)
        )

        def finish(signal: Array, notes: list[str]) -> tuple[Array, list[str]]:
            watched = reference
            if self.full_scale is not None:
                signal = np.where(np.abs(signal) >= self.full_scale * (1 - 1e-7), np.nan, signal)
            if channels.raw:
                signal, watched, words = self._cut(name, signal, trigger, reference, count)
                notes = [*notes, words]
            buckets, more = arrange(signal, name)
            if watched is not None:
                buckets, more = (
                    buckets / _relative(name, watched, buckets, signal, arrange),
                    [*more, "divided by the reference"],
                )
            return buckets, [*variable.notes, *notes, *more]

        if self._column is not None and str(self._column).lower() != "all":
            index = table.find(self._column)
            return self._with_gaps(
                table, table.values[:, index], finish, [f"column {table.title(index)}"]
            )
        samples = count * (channels.samples_per_pattern or 0) if channels.raw else None
        readings = table.readings(count, samples, self._column is not None, self.steps)
        fitting, errors = [], []
        for signal, words, single in readings:
            try:
                fitting.append(
                    (words, single, self._with_gaps(table, signal, finish, [words] * bool(words)))
                )
            except AmbiguousError:
                raise
            except InputError as error:
                errors.append(error)
            if fitting and not fitting[0][1]:
                break
        if not fitting:
            raise errors[0]
        if len(fitting) > 1:
            titles = [words.removeprefix("column ") for words, single, _ in fitting if single]
            turned = ", or --column all if each is a frame" * (len(table.values) == count)
            raise AmbiguousError(
                f"{name}: columns {', '.join(titles[:8])} could each be the buckets; "
                f"choose with --column{turned}"
            )
        return fitting[0][2]

    def _with_gaps(
        self, table: Columns, signal: Array, finish: Callable[..., Any], notes: list[str]
    ) -> tuple[Array, list[str]]:
        """Empty rows are lost buckets, and a first row of 0, 1, … a heading, to fill frames."""
        variable, first = table.variable, table.whole[0]
        gaps, rows = list(variable.gaps), signal.astype(float) if variable.gaps else signal
        ways = [(signal, [f"{len(gaps)} empty row(s) left out"] * bool(gaps))]
        if len(signal) == len(table.whole):
            for lost in filter(None, ([gap for gap in gaps if gap], gaps)):
                ways.append(
                    (np.insert(rows, lost, np.nan, 0), [f"{len(lost)} empty row(s) as lost"])
                )
        heading = bool(variable.choice) and not any(variable.labels) and len(signal) > 1
        if (
            heading := heading
            and (first == np.arange(first.size)).all()
            and not is_clock(table.whole[:, 0])
        ):
            ways.append((signal[1:], ["the first row as a heading"]))
        results, errors = [], []
        for values, words in ways:
            try:
                results.append(finish(values, [*notes, *words]))
            except InputError as error:
                errors.append(error)
            if results and not _is_partial(results[-1][1]):
                return results[-1]
        if not results:
            raise errors[0]
        if heading or any(
            gap * first.size % results[0][0].shape[-1]
            for gap in gaps
            if signal.ndim > 1 or first.size == 1
        ):
            doubt = (
                "first row may be a heading or buckets"
                if heading
                else "empty lines may be lost buckets or nothing"
            )
            raise AmbiguousError(
                f"{variable}: its {doubt}, and neither gives whole frames; "
                + ("give it a heading in words" if heading else "write NaN in them, or delete them")
            )
        return results[0]

    def _channel(self, table: Columns, key: Any) -> Array | None:
        """The trigger or the reference: a column, another variable, a file or an array."""
        if key is None:
            return None
        if found := self._siblings(key):
            return self._load(only(found, str(key)))
        if is_path(key) and os.path.isfile(split_variable(key)[0]):
            return read_array(key, "reference")
        if not isinstance(key, str | int):
            return as_array(key, "the trigger or reference")
        table.taken.append(index := table.find(key))
        return table.values[:, index]

    def _cut(
        self, name: str, signal: Array, trigger: Array | None, reference: Array | None, count: int
    ) -> tuple[Array, Array | None, str]:
        channels, signal = self.channels, signal.astype(float).ravel()
        if any(other is not None and other.size != signal.size for other in (trigger, reference)):
            raise InputError(
                f"{name}: the trigger or reference is not as long as the trace; check it"
            )
        try:
            if trigger is None:
                period = channels.samples_per_pattern or 1
                spans, words = traces.even_spans(len(signal), period), f"every {period:g} samples"
            else:
                spans, words = traces.triggered_spans(
                    signal, trigger.astype(float).ravel(), channels.edge, count
                )
            skip = channels.skip or 0
            watched = (
                None
                if reference is None
                else traces.average(reference.astype(float).ravel(), spans, skip)
            )
            return (
                traces.average(signal, spans, skip),
                watched,
                f"{len(spans[0])} buckets cut {words}",
            )
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None


def _relative(
    name: str, reference: Array, buckets: Array, signal: Array, arrange: Arrange
) -> Array:
    """The reference in the buckets' shape, over its mean so that their units stay."""
    if reference.size != signal.size:
        raise InputError(
            f"{name}: the reference has {reference.size} values for {signal.size}; check it"
        )
    watched = arrange(
        reference.reshape(signal.shape) if reference.ndim != signal.ndim else reference, name
    )[0]
    watched = watched.reshape(buckets.shape).astype(float)
    known = watched[np.isfinite(watched)]
    if not known.size or not abs(known.mean()) > known.std() / 2:
        raise InputError(f"{name}: the reference is near zero or changes sign; check which it is")
    share = watched / known.mean()
    return np.where(share > 0.02, share, np.nan)  # With the source off, a bucket says nothing.


def _is_partial(notes: list[str]) -> bool:
    return any(note.startswith("the last frame") for note in notes)


def _is_axis(variable: Variable, load: Callable[[Variable], Array]) -> bool:
    """True for a vector of times beside the buckets."""
    vector = math.prod(variable.shape) == max(variable.shape, default=1)
    return (
        vector
        and bool(variable.name)
        and is_clock(load(variable).ravel(), variable.name.split("/")[-1:])
    )
