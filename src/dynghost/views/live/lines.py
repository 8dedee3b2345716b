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


class Lines:
    """Each line has one number or `count`: the first clean ones say which, for all.

    Words above it are a heading. `whole` is for counts, which are never negative or fractional.
    """

    def __init__(self, name: str, count: int, whole: bool = False) -> None:
        self.name, self.count, self.whole = name, count, whole
        self.garbled = self.width = 0
        self.pending: list[float] = []
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._texts: list[str] = []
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
        done = len(self.pending) - len(self.pending) % self.count
        frames, self.pending = np.array(self.pending[:done]), self.pending[done:]
        return frames.reshape(-1, self.count)

    def _take(self, line: str) -> None:
        values = [self._number(cell) for cell in self._cells(line)]
        if not self.width:
            if (
                not self._early
                and None in values
                and re.search(r"^[^\W\d]|[^\W\d]{2}|^[-=* ]+$", line)
            ):
                return
            self._early.append(values)
            self._texts = [*self._texts[-2:], line]
            if not self._settled():
                self._check_early()
                return
            self.width = len(values)
        for cells in self._early or [values]:
            self.garbled += None in cells or len(cells) != self.width
            kept = cells if len(cells) == self.width else [None] * self.width
            self.pending += [np.nan if value is None else value for value in kept]
        self._early = []

    def _settled(self) -> bool:
        """One number alone may be the end of a frame's line, as when a serial port is opened."""
        clean = [len(values) * (None not in values) for values in self._early[-3:]]
        if clean[-1] == self.count:
            return True
        if not all(re.fullmatch(r"\d+,\d+", text) for text in self._texts):
            return clean[-2:] == [1, 1]
        firsts = [int(text.partition(",")[0]) for text in self._texts]
        if firsts == list(range(firsts[0], firsts[0] + 3)):
            raise InputError(f"{self.name}: its lines begin with an index; send the buckets alone")
        return clean == [1, 1, 1]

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
        if len(self._early) > 1000 or (steady and not any(None in values for values in last)):
            kind = "whole counts" if self.whole else "numbers"
            raise InputError(
                f"{self.name}: its lines have {len(last[-1])} value(s), but there are {self.count} "
                f"patterns; send {kind} alone, one or {self.count} a line"
            )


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
