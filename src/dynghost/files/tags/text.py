"""Time tags in text. Unlike a table of buckets they may be gigabytes, and need all 64 bits."""

import io
import math
import re
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynghost.files.access import reading
from dynghost.files.cells import is_lost, is_number, split_number, to_float
from dynghost.files.dialects import ONE_COLUMN, cells_of
from dynghost.files.layouts import column_labels, is_comment, is_empty
from dynghost.files.tags.events import MOST_INPUTS
from dynghost.files.tags.sheets import MOST_COLUMNS, Sheet, unit_of
from dynghost.files.text import Layout, encoding_of, find_layouts
from dynghost.files.variables import Array, Hints

_HEAD, _BLOCK = 2**16, 2**20
"""The characters that show the layout, and those that are parsed at once."""
_FEW_LINES = 64
_IN_MEMORY = 2**23
_WORD = "U24"
_WALL_CLOCK = re.compile(r"\d[-:/.]\d+[-:/.]\d")
"""The computer's date or time, whose few values would look like channels."""


def text_sheet(path: Path, hints: Hints, warnings: list[str]) -> Sheet | None:
    """None if the table is too wide. Lines that can't be read will be named in `warnings`."""
    with reading(path, "text"):
        with path.open("rb") as file:
            encoding = encoding_of(path, file.read(_HEAD))
        with path.open(encoding=encoding, errors="replace") as text:
            head, whole = text.read(_HEAD).lstrip("\ufeff"), not text.read(1)
        head = head if whole else head.rpartition("\n")[0]
        layout = find_layouts(path, head, hints)[0]
    lines = head.split("\n")[layout.top.first - 1 :]
    if layout.grid.width > MOST_COLUMNS or not any(lines):
        return None
    table = _Table(path, encoding, layout, lines, warnings)
    return Sheet(table.names, table.parse(lines, 0)[0], table.blocks) if table.columns else None


class _Table:
    """Parses the file once, and keeps the numbers in a temporary file for later passes."""

    def __init__(
        self, path: Path, encoding: str, layout: Layout, head: list[str], warnings: list[str]
    ) -> None:
        self.path, self.encoding, self.layout, self.warnings = path, encoding, layout, warnings
        grid = layout.grid
        rows = [cells_of(line, grid.separator) for line in head]
        fullest = max(rows[:_FEW_LINES], key=lambda row: (grid.is_clean(row), sum(map(bool, row))))
        cells = fullest + [""] * grid.width
        idle = {*grid.units, *(k for k in grid.stamps if _WALL_CLOCK.search(cells[k]))}
        self.columns = [k for k in range(grid.width) if k not in idle and cells[k].strip()]
        rows = [row for row in rows if len(row) >= grid.width and any(map(is_number, row))]
        self.words = [
            _has_words([row[k].strip() for row in rows], k in grid.numbers) for k in self.columns
        ]
        self.units = [(split_number(cells[k]) or ("", ""))[1] for k in self.columns]
        labels = column_labels(layout.top.header, grid, self.columns)
        self.names = [
            " ".join([*names[:1], *filter(unit_of, [*names[1:], unit, cells[k + 1]])])
            for k, names, unit in zip(self.columns, labels, self.units, strict=True)
        ]
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._places: list[int] = []
        self._parsing = self._parsed()
        weakref.finalize(self, self._spool.close)

    def blocks(self) -> Iterator[Sequence[Array]]:
        """Several of these may run at once."""
        done = 0
        while True:
            with reading(self.path, "text"):
                if done < len(self._places):
                    self._spool.seek(self._places[done])
                    block = [np.load(self._spool) for _ in self.columns]
                elif block := next(self._parsing, []):
                    self._places.append(self._spool.seek(0, io.SEEK_END))
                    for column in block:
                        np.save(self._spool, column)
                else:
                    return
            done += 1
            yield block

    def parse(self, lines: list[str], first: int) -> tuple[list[Array], list[int]]:
        """The columns, and the numbers of the lines that are no rows, counted from `first`."""
        if (columns := self._plain(lines)) is not None:
            return columns, []
        if len(lines) > _FEW_LINES:
            half = len(lines) // 2
            top, bottom = self.parse(lines[:half], first), self.parse(lines[half:], first + half)
            pairs = zip(top[0], bottom[0], strict=True)
            return [np.concatenate(pair) for pair in pairs], top[1] + bottom[1]
        rows, unread, (grid, top_of_table, _) = [], [], self.layout
        for number, line in enumerate(lines, first):
            cells = cells_of(line, grid.separator)
            try:
                rows.append(self._with_care(cells))
            except ValueError:
                idle = is_empty(line, grid.separator) or is_comment(line)
                unread += [number] * (not idle and cells not in top_of_table.header)
        return [
            np.array([row[k] for row in rows], _WORD if word else None if rows else np.int64)
            for k, word in enumerate(self.words)
        ], unread

    def _parsed(self) -> Iterator[list[Array]]:
        first, unread = self.layout.top.first, list[int]()
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for _ in range(first - 1):
                file.readline()
            while text := file.read(_BLOCK) + file.readline():
                lines = text.lstrip("\ufeff").removesuffix("\n").split("\n")
                columns, more = self.parse(lines, first)
                first, unread = first + len(lines), (unread + more)[:_FEW_LINES]
                cut = not text.endswith("\n") and _ends_short(columns[-1])
                yield [column[: len(column) - cut] for column in columns]
        if unread and unread[0] < first - len(unread) - 2:  # Those at the end are a footer.
            self.warnings.append(
                f"line {unread[0]}{' and others' * (len(unread) > 1)} could not be read as a time "
                "tag, and what it held is not counted"
            )

    def _plain(self, lines: list[str]) -> list[Array] | None:
        """Let NumPy read lines that hold nothing but rows, as nearly all do."""
        separator = self.layout.grid.separator
        if not any(map(str.strip, lines)):
            return None
        if self.layout.mark == ",":
            lines = "\n".join(lines).replace(".", "?").replace(",", ".").split("\n")
        for number in (np.int64, np.float64):
            kinds = [(f"f{k}", _WORD if word else number) for k, word in enumerate(self.words)]
            try:
                rows = np.loadtxt(
                    lines,
                    np.dtype(kinds),
                    comments=None,
                    delimiter=None if separator in (" ", ONE_COLUMN) else separator,
                    usecols=self.columns,
                    ndmin=1,
                    quotechar='"',
                )
            except ValueError:
                continue
            if len(rows) == len(lines):  # It skips empty lines, and lets a quote swallow others.
                pairs = zip(kinds, self.words, strict=True)
                return [np.strings.strip(rows[f]) if word else rows[f] for (f, _), word in pairs]
        return None

    def _with_care(self, cells: list[str]) -> list[Any]:
        row: list[Any] = []
        for k, word, unit in zip(self.columns, self.words, self.units, strict=True):
            cell = cells[k].strip() if k < len(cells) else ""
            if word or is_lost(cell):
                row.append(cell if word else math.nan)
            elif (number := split_number(cell)) is None or number[1] != unit:
                raise ValueError(cell)
            else:
                whole = number[0].lstrip("-+").isdecimal() and abs(int(number[0])) < 2**63
                row.append(int(number[0]) if whole else to_float(number[0], self.layout.mark))
        if not any(cell == cell and not isinstance(cell, str) for cell in row):
            raise ValueError(cells)
        return row


def _has_words(cells: list[str], mostly_numbers: bool) -> bool:
    """A channel may be an "M" among numbers, and a column of markers' times mostly empty."""
    seen = Counter(cells)
    if mostly_numbers and len(seen) > MOST_INPUTS:
        return False
    words = [seen[cell] for cell in seen if cell and not (is_lost(cell) or is_number(cell))]
    return max(words, default=0) > mostly_numbers  # A lone word among numbers is a glitch.


def _ends_short(column: Array) -> bool:
    """True if rising times end in one that lost digits, as when a program is stopped."""
    if column.dtype.kind == "U" or len(column) < 17:
        return False
    return bool((np.diff(column[-17:-1]) > 0).mean() > 0.8 and column[-1] < column[-2] / 5)
