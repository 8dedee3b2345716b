"""A variable as a table: which of its columns count the rows, and which may be the buckets."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.files.labels import Label, is_clock, label_of
from dynghost.files.layouts import MOST_CHANNELS
from dynghost.files.variables import Variable
from dynghost.recordings.options import FileOptions
from dynghost.recordings.placing import Marker

_NUMBERED = re.compile(r"(frame|f|t|var|col\w*|v)?[ _]?\d+", re.IGNORECASE)
_OF_FRINGES = (Label.DOWN, Label.ACROSS, Label.PHASE)


class Choice(NamedTuple):
    """Columns that may be the buckets: one alone, or several that are a frame each if `turned`."""

    columns: int | Sequence[int]
    note: str = ""
    turned: bool = False

    def of(self, table: Array) -> Array:
        """Those columns of a table."""
        every = not isinstance(self.columns, int) and len(self.columns) == table.shape[1]
        values = table if every else table[:, self.columns]
        return values.T if self.turned else values


class Columns:
    """A variable of one or two axes as a table.

    Args:
        variable: The variable.
        values: Its values.
        options: The user's options.
        count: The buckets of a frame.
        steps: The patterns come in runs of so many.
        picked: An option names one of the columns.
    """

    def __init__(
        self,
        variable: Variable,
        values: Array,
        options: FileOptions,
        count: int,
        steps: int,
        picked: bool,
    ) -> None:
        self.variable, self.count, self.steps, self.raw = variable, count, steps, options.raw
        self.turn = str(options.column).lower() == "all"
        self.taken: list[int] = []
        """The columns that options name: the buckets, the trigger, the reference or the times."""
        values, table = values.reshape(len(values), -1), variable.table
        self.names = list(table.labels) if table else []
        wide = values.shape[1] >= max(2, count - 1) and len(values) != count
        if table and table.open_ended and wide and options.keys is None:
            values = np.c_[values, np.full(len(values), np.nan)]
            self.names.append(())
        # Channels are the short axis, whichever way an array was saved.
        lying = not table and values.shape[1] > MOST_CHANNELS >= len(values)
        framed = options.column is options.reference is None and values.shape[1] - count in (1, 2)
        lying &= options.keys is None or self.raw  # Unless the user said that they are the last.
        if lying and (self.raw or (picked and not framed)):
            values = values.T
        self._of_channels = options.keys is not None
        self.values, self.width = values, values.shape[1]
        self.names = self.names or [()] * self.width

    def title(self, index: int) -> str:
        """What to call a column: its name, or its number from 1."""
        return repr(self.names[index][0]) if self.names[index] else str(index + 1)

    def take(self, key: str | int) -> int:
        """The column that an option names, in any letter case and with or without its unit."""
        wanted = str(key).strip().lower()
        for simplify in (str.lower, lambda name: re.sub(r"\s*[(\[].*", "", name).lower()):
            found = [k for k in range(self.width) if wanted in map(simplify, self.names[k])]
            if len(found) == 1 and not wanted.isdigit():
                break
        else:
            if not (wanted.isdecimal() and 1 <= int(wanted[:99]) <= self.width):
                titles = ", ".join(map(self.title, range(min(self.width, MOST_CHANNELS))))
                raise InputError(
                    f"{self.variable}: has no single column {key!r}; name one of {titles}, "
                    "or give its number, from 1"
                )
            found = [int(wanted) - 1]
        self.taken += found
        return found[0]

    def markers(self, chosen: bool) -> list[Marker]:
        """The columns that number, time or label the rows. `chosen` if the buckets' is taken."""
        free = self.free
        clocks = self._clocks(len(free)) if chosen else self._left_out
        labels = [k for k in free if self.names[k] and label_of(self.names[k]) in _OF_FRINGES]
        return [
            Marker(f"column {self.title(k)}", label_of(self.names[k]), self.values[:, k])
            for k in [*clocks, *labels]
        ]

    def rows_of_a_frame(self, chosen: bool) -> int:
        """How many rows make one frame."""
        width = 1 if chosen else len(self.readings)
        if width >= self.count or width * len(self.values) == self.count:
            return 1 if width > 1 else self.count
        stepped = width == self.steps and not self._labelled
        return self.count // self.steps if stepped else self.count

    def choices(self, rows: int) -> list[Choice]:
        """What may be the buckets, the likeliest first, once the table has so many `rows`."""
        columns, count = self.readings, self.count
        note = "without the time or index" * bool(self._left_out)
        if len(columns) == 1:
            counting = label_of(self.names[columns[0]]) in (Label.TIME, Label.INDEX, Label.FRAME)
            if counting and (np.diff(self.values[:, columns[0]]) >= 0).all():
                raise InputError(
                    f"{self.variable}: has numbers only in column {self.title(columns[0])}, "
                    "which is a time or an index; save the readings too"
                )
            return [Choice(columns[0], note)]
        if self.turn and rows == count:
            return [Choice(columns, "a frame in each column", turned=True)]
        together = [Choice(columns, note)]
        if self.turn or (not self.raw and (len(columns) > MOST_CHANNELS or len(columns) == count)):
            # What looked like an index may be the first of the frames or of the buckets.
            return together + [Choice(self.free)] * (not any(self.names[0]))
        singles = [Choice(k, f"column {self.title(k)}") for k in columns if self._varies(k)]
        if self.raw or self._labelled:
            return singles[: MOST_CHANNELS + 1] or together
        names = [self.names[k][0] for k in columns if self.names[k]]
        timed = any((self.values[:, k] % 1 != 0).any() for k in self._left_out)
        numbered = all(map(_NUMBERED.fullmatch, names))
        like_channels = not numbered or (timed and not names) or bool(self.taken)
        if rows == count and len(columns) != self.steps and like_channels:
            return singles + together
        return together + singles

    @cached_property
    def free(self) -> list[int]:
        """Those that no option has taken, without empty ones at the end."""
        free = [k for k in range(self.width) if k not in self.taken]
        while len(free) not in (0, 1, self.count) and np.isnan(self.values[:, free[-1]]).all():
            free.pop()
        return free

    @cached_property
    def _left_out(self) -> list[int]:
        """The times and indices, as long as that leaves a frame or one column."""
        free, values = self.free, self.values
        spare = len(free) - (self.count if len(free) >= self.count and not self.raw else 1)
        clocks = self._clocks(spare)
        if self._of_channels:
            return self._clocks(len(free) - 1)
        if len(free) == self.count:
            clocks = [k for k in self._clocks(len(free) - 1) if label_of(self.names[k])]
        # Two rows are too few to show that a column counts.
        beside_frames = len(free) - self.count in (1, 2) and len(values) <= 2
        if (
            beside_frames
            and not clocks
            and (values[0, 0] in (0, 1) or values[0, 0] < values[-1, 0])
        ):
            return free[:1]
        return clocks

    @cached_property
    def readings(self) -> list[int]:
        """Those that are `free`, without the times and indices."""
        if not self.free:
            raise InputError(f"{self.variable}: has no column left for the buckets; check it")
        return [k for k in self.free if k not in self._left_out]

    @cached_property
    def _labelled(self) -> bool:
        """True if a column names each row's pattern, so that the columns are no steps or frames."""
        if self.steps == 1 or len(self.readings) > MOST_CHANNELS:
            return False
        for k in self.readings:
            column, steps = self.values[:, k], self.steps
            runs = column[: len(column) // steps * steps].reshape(-1, steps)
            repeats = len(runs) > 3 and ((runs == runs[0]).all() or (runs == runs[:, :1]).all())
            if label_of(self.names[k]) in _OF_FRINGES or (repeats and self._varies(k)):
                return True
        return False

    def _clocks(self, most: int) -> list[int]:
        # Of a wide table only the first columns: a fading scene makes every column fall or rise.
        free = self.free if len(self.free) <= MOST_CHANNELS else self.free[:2]
        free = [k for k in free if label_of(self.names[k]) not in _OF_FRINGES] * (most > 0)
        clocks = [k for k in free if is_clock(self.values[:, k], self.names[k])]
        return sorted(clocks, key=lambda k: label_of(self.names[k]) is None)[:most]

    def _varies(self, index: int) -> bool:
        known = self.values[:, index][~np.isnan(self.values[:, index])]
        return len(known) > 0.1 * len(self.values) and bool((known != known[0]).any())
