"""A lab's file of buckets: which variable, which column, and which samples."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynghost.errors import AmbiguousError, InputError, check_memory, check_number, choose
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
        self._column = channels.column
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
            for side in (*v.shape, math.prod(v.shape))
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
        table = _Columns(variable, self._load(variable))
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
        readings = table.readings(count, channels.raw, self._column is not None)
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
            titles = [words.removeprefix("column ") for words, _, _ in fitting]
            turned = ", or --column all if each is a frame" * (len(table.values) == count)
            raise AmbiguousError(
                f"{name}: columns {', '.join(titles[:8])} could each be the buckets; "
                f"choose with --column{turned}"
            )
        return fitting[0][2]

    def _with_gaps(
        self, table: "_Columns", signal: Array, finish: Callable[..., Any], notes: list[str]
    ) -> tuple[Array, list[str]]:
        """In a single column an empty line is a lost bucket only if that fills the frames."""
        gaps, name = list(table.variable.gaps), str(table.variable)
        if not gaps or table.values.shape[1] > 1:
            return finish(signal, notes + [f"{len(gaps)} empty row(s) left out"] * bool(gaps))
        ways = [(signal, "left out"), (np.insert(signal.astype(float), gaps, np.nan), "as lost")]
        results = []
        for values, words in ways:
            try:
                results.append(finish(values, [*notes, f"{len(gaps)} empty line(s) {words}"]))
            except InputError:
                if words == "as lost" and not results:
                    raise
        whole = [result for result in results if not _is_partial(result[1])]
        if not whole and any(gap % results[0][0].shape[-1] for gap in gaps):
            raise AmbiguousError(
                f"{name}: its empty lines may be lost buckets or nothing, and neither gives whole "
                "frames; write NaN in them, or delete them"
            )
        return (whole or results)[0]

    def _channel(self, table: "_Columns", key: Any) -> Array | None:
        """The trigger or the reference: a column, another variable, a file or an array."""
        if key is None:
            return None
        if found := self._siblings(key):
            return self._load(only(found, str(key)))
        if is_path(key) and os.path.isfile(key):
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
            raise InputError(f"{name}: {error}") from None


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


class _Columns:
    """A variable as a table. `taken` are the columns that hold the trigger or the reference."""

    def __init__(self, variable: Variable, values: Array) -> None:
        self.variable, self.whole = variable, values
        # Channels are the short axis, whichever way an array was saved.
        wide = values.ndim == 2 and not variable.choice and values.shape[1] > 8 >= len(values)
        self.values = values.T if wide else values if values.ndim == 2 else values.reshape(-1, 1)
        self.labels = variable.labels or [()] * self.values.shape[1]
        self.wide, self.taken = wide, list[int]()

    def title(self, index: int) -> str:
        return repr(self.labels[index][0]) if self.labels[index] else str(index + 1)

    def find(self, key: str | int) -> int:
        wanted, width = str(key).strip().lower(), self.values.shape[1]
        for simplify in (str.lower, lambda label: re.sub(r"\s*[(\[].*", "", label).lower()):
            found = [k for k in range(width) if wanted in map(simplify, self.labels[k])]
            if len(found) == 1 and not wanted.isdigit():
                return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        titles = ", ".join(map(self.title, range(min(width, 8))))
        raise InputError(
            f"{self.variable}: has no single column {key!r}; name one of {titles}, "
            "or give its number, from 1"
        )

    def readings(self, count: int, raw: bool, turn: bool) -> list[tuple[Array, str, bool]]:
        """The ways to read it, likeliest first: the values, in words, and if that is one column."""
        whole, values = self.whole, self.values
        if whole.ndim != 2 or (whole.shape[1] == count and not raw and not self.taken):
            return [(whole, "", False)]
        if self.wide and not self.taken and not raw:
            values = whole
        labels = self.labels if values is self.values else [()] * values.shape[1]
        columns = [k for k in range(values.shape[1]) if k not in self.taken]
        while len(columns) > 1 and np.isnan(values[:, columns[-1]]).all() and len(columns) != count:
            columns.pop()
        # Of a wide table only the first columns: a fading scene makes every column fall or rise.
        clocks = [
            k
            for k in (columns if len(columns) <= 8 else columns[:2])
            if is_clock(values[:, k], labels[k])
        ]
        if (
            len(columns) - count in (1, 2)
            and len(values) <= 2
            and not clocks
            and values[0, 0] in (0, 1)
        ):
            clocks = columns[:1]
        clocks = clocks[: len(columns) - (count if len(columns) >= count else 1)]
        columns = [k for k in columns if k not in clocks]
        words = "without the time or index" * bool(clocks)
        together = [
            (values[:, columns] if len(columns) < values.shape[1] else values, words, False)
        ]
        if len(columns) == 1:
            return [(values[:, columns[0]], words, False)]
        if (len(columns) > 8 and not raw) or turn or (len(columns) == count and not raw):
            return [*together, (whole, "", False)]
        live = [
            k
            for k in columns
            if np.isnan(values[:, k]).mean() < 0.9 and np.nanstd(values[:, k]) > 0
        ]
        singles = [
            (values[:, k], f"column {self.title(k) if values is self.values else k + 1}", True)
            for k in live
        ]
        if raw:
            long = not self.taken and (len(columns) > 8 or self.wide)
            return [(whole, "", False)] if long or not singles else singles
        names = [labels[k][0] for k in columns if labels[k]]
        numbered = all(
            re.fullmatch(r"(frame|f|t|var|col\w*|v)?[ _]?\d+", n, re.IGNORECASE) for n in names
        )
        timed = any((values[:, k] % 1 != 0).any() for k in clocks)
        channels = len(values) == count and (not numbered or (timed and not names))
        return singles + together if channels else together + singles
