"""From lines of text to frames of buckets, such that a garbled line shifts nothing."""

import codecs
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array

_PATIENCE = 5
"""Clean lines of another length, before that is taken for the wrong patterns."""
_HEADING = re.compile(r"^[^\W\d]|[^\W\d]{2}|^[-=* ]+$|^\d{4}-\d\d-\d\d|\d:\d\d")
_LONGEST_HEADING = 200
_RISING = 9
"""Lines such as 10,82 whose first part rises, before that is taken for a time."""


class Lines:
    """Each line has one number or `count`: the first clean ones say which, for all.

    Words above it are a heading. `whole` is for counts, which are never negative or fractional.
    """

    def __init__(self, name: str, count: int, whole: bool = False) -> None:
        self.name, self.count, self.whole = name, count, whole
        self.garbled = self.heading = self.width = 0
        self.pending: list[float] = []
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._texts: list[str] = []
        self._line = ""
        self._rest, self._early = "", list[list[float | None]]()

    def feed(self, data: bytes) -> Array:
        """The frames (n, M) that `data` completes. Empty data ends the last line."""
        text = self._rest + self._decode(data, not data)
        *lines, self._rest = re.split("[\r\n]", text if data else text + "\n")
        if len(self._rest) > 100 * self.count + 1000:
            self._rest = "0?"  # It stays one garbled line, however long.
        for line in map(str.strip, lines):
            if line and not (
                line[0] == "#" and (not (self.width or self._early) or re.match(r"# [^\W\d]", line))
            ):
                self._take(line)
        if not data and not self.width and self._line:
            if not self._early or any(None in cells or len(cells) > 1 for cells in self._early):
                raise self._unreadable()
            self._place(self._early, 1)
        done = len(self.pending) - len(self.pending) % self.count
        frames, self.pending = np.array(self.pending[:done]), self.pending[done:]
        return frames.reshape(-1, self.count)

    def _take(self, line: str) -> None:
        values = [self._number(cell) for cell in self._cells(line)]
        if self.width:
            return self._place([values], self.width)
        self._line = line
        if not self._early and None in values and _HEADING.search(line):
            self.heading += 1
            if self.heading > _LONGEST_HEADING:
                raise self._unreadable()
            return
        self._early.append(values)
        self._texts = [*self._texts, line][-_RISING:]
        if self._settled():
            self._place(self._early, len(values))
        else:
            self._check_early()

    def _place(self, lines: list[list[float | None]], width: int) -> None:
        self.width = width
        for cells in lines:
            self.garbled += None in cells or len(cells) != self.width
            kept = cells if len(cells) == self.width else [None] * self.width
            self.pending += [np.nan if value is None else value for value in kept]
        self._early = []

    def _settled(self) -> bool:
        """One number alone may be the end of a frame's line, as when a serial port is opened."""
        clean = [len(values) * (None not in values) for values in self._early[-3:]]
        if clean[-1] == self.count:
            return True
        if not all(re.fullmatch(r"\d+,\d+", text) for text in self._texts[-3:]):
            return clean[-2:] == [1, 1]
        pairs = (re.fullmatch(r"(\d+),\d+", text) for text in self._texts)
        steps = np.diff([float(pair[1]) for pair in pairs if pair])
        rising = (steps > 0).all()
        if steps.tolist() == [1, 1] or (rising and len(steps) == _RISING - 1):
            raise InputError(
                f"{self.name}: its lines, such as {self._line[:40]!r}, begin with an index or a "
                "time; send the buckets alone, with a decimal point"
            )
        return clean == [1, 1, 1] and not rising

    def _cells(self, line: str) -> list[str]:
        line = line.strip("[]() ")
        comma = self.count != 2 and re.fullmatch(r"[-+]?\d+,\d+([eE]\S+)?", line) and not self.whole
        if comma or ";" in line or "\t" in line or re.search(r"\d,\d+ +[-\d]", line):
            line = line.replace(",", ".")
        cells = re.split(r" *[,;\t] *| +", line)
        return (
            cells[:-1]
            if not cells[-1] and len(cells) - 1 in (1, self.count) and len(cells) != self.count
            else cells
        )

    def _number(self, cell: str) -> float | None:
        try:
            value = float(cell or "nan")
        except ValueError:
            return None
        return None if abs(value) > 1e30 or (self.whole and (value < 0 or value % 1 > 0)) else value

    def _check_early(self) -> None:
        last = self._early[-_PATIENCE:]
        steady = len(last) == _PATIENCE and len(set(map(len, last))) == 1
        clean = steady and not any(None in values for values in last)
        if len(self._early) > 1000 or (clean and len(last[-1]) > 1):
            raise self._unreadable()

    def _unreadable(self) -> InputError:
        values = [self._number(cell) for cell in self._cells(self._line)]
        cause = (
            f"its lines, such as {self._line[:40]!r}, are not plain numbers in UTF-8"
            if None in values
            else f"its lines have {len(values)} value(s), but there are {self.count} patterns"
        )
        kind = "whole counts" if self.whole else "numbers"
        return InputError(f"{self.name}: {cause}; send {kind} alone, one or {self.count} a line")


def from_pipe(descriptor: int) -> Iterator[bytes]:
    """What has arrived, as it does, and empty data at the end."""
    while data := os.read(descriptor, 2**16):
        yield data
    yield b""


def from_growing_file(path: Path, stop: threading.Event) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while not stop.is_set():
            if data := file.read(2**16):
                yield data
            elif path.is_file() and path.stat().st_size < file.tell():
                raise InputError(f"{path}: was started again, so this run ends; run it again")
            else:
                stop.wait(0.01)
