"""A variable as a table: which of its columns are times, channels or frames."""

import re

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.files.variables import Variable
from dynghost.recordings.layout import is_clock


class Columns:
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

    def readings(
        self, count: int, samples: float | None, turn: bool, steps: int
    ) -> list[tuple[Array, str, bool]]:
        """The ways to read it, likeliest first: the values, in words, and if that is one column.

        `samples` are those of a frame in a raw trace, or 0 if unknown. `turn` is `--column all`.
        """
        whole, values, raw = self.whole, self.values, samples is not None
        if samples and whole.ndim == 2 and not self.taken and min(whole.shape) > 1:
            if abs(whole.shape[1] - samples) < 1:
                return [(whole, "", False)]
            if abs(len(whole) - samples) < 1 and (turn or whole.shape[1] > 8):
                return [(whole.T, "a frame in each column", False)]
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
            and (values[0, 0] in (0, 1) or values[0, 0] < values[-1, 0])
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
        if turn and len(values) == count:
            return [(values[:, columns].T, "a frame in each column", False)]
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
            return singles[:9] or [(whole, "", False)]
        names = [labels[k][0] for k in columns if labels[k]]
        numbered = all(
            re.fullmatch(r"(frame|f|t|var|col\w*|v)?[ _]?\d+", n, re.IGNORECASE) for n in names
        )
        timed = any((values[:, k] % 1 != 0).any() for k in clocks)
        channels = (
            len(values) == count
            and len(columns) != steps
            and (not numbered or (timed and not names))
        )
        return singles + together if channels else together + singles
