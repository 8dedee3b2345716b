"""Tables of numbers in text, as spreadsheets, oscilloscopes and scripts write them."""

import io
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from dynghost.errors import InputError, choose
from dynghost.files.dialects import SEPARATORS, cells_of, data_lines, dialects, is_number
from dynghost.files.variables import Variable

MAX_BYTES = 2**30
_LOST = re.compile(r"|nan|na|n/a|null|none|-{1,3}|#n/a|#nv|#[a-z/0]+[!?]", re.IGNORECASE)
_SAMPLE = 200
"""Lines from each end that show the layout."""


def read_text(path: Path, decimal: str | None) -> list[Variable]:
    """The table, or both tables if its commas or points can be read in two ways."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is past the limit of 1 GiB for text; save it as .npy or .h5")
    decoded = from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10
    ).best()
    if decoded is None:
        raise InputError(f"{path}: is not text; if it holds raw binary numbers, save them as .npy")
    text = str(decoded).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    ends = text.split("\n", _SAMPLE)[:_SAMPLE], text.rstrip().rsplit("\n", _SAMPLE)[-_SAMPLE:]
    head, tail = ([line for line in end if line.strip() and not _is_comment(line)] for end in ends)
    found = dialects(head, tail := data_lines(tail))
    if decimal is not None:
        mark = choose("decimal", decimal, {"point": ".", "comma": ",", ".": ".", ",": ","})
        found = [dialect for dialect in found if dialect[1] == mark] or [(found[0][0], mark)]
    return [_Table(path, separator, mark, tail).read(text) for separator, mark in found]


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%", "//")) and not re.match(r"#(N/A|NV|[A-Z/0]+[!?])", line)


class _Table:
    """The last lines tell which columns hold numbers; the rest are labels or time stamps."""

    def __init__(self, path: Path, separator: str, mark: str, tail: list[str]) -> None:
        self.path, self.separator, self.mark = path, separator, mark
        rows = [row for line in tail if any(map(is_number, row := cells_of(line, separator)))]
        if not rows:
            raise InputError(f"{path}: holds no table of numbers; check that it is the right file")
        # Of equals the widest, since a title is narrow and a last row may stop early.
        self.width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0]
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        self.numeric = [k for k, cells in enumerate(columns) if self._holds_numbers(cells)]
        if self.width <= 8:  # Some oscilloscopes put their settings beside the first rows.
            full = [
                k for k in self.numeric if 2 * sum(map(is_number, columns[k])) > len(columns[k])
            ]
            self.numeric = [k for k in self.numeric if k >= min(full, default=0)]
        self.stamps = [k for k, cells in enumerate(columns) if re.search(r"\d[-/:.]\d", cells[-1])]
        self.blank = [k for k, cells in enumerate(columns) if not cells[-1].strip()]
        group = ",.".replace(mark, "")
        self._grouped = re.compile(rf"(?<=\d)[{group}'\s](?=\d{{3}}(?!\d))")

    def read(self, text: str) -> Variable:
        header: list[list[str]] = []
        values, gaps, width = array("d"), [], len(self.numeric)
        odd: list[tuple[int, str]] = []
        spoilt: list[tuple[int, str]] = []  # A first row of data must not pass for a title.
        short, plain = 0, width == self.width
        for number, ended in enumerate(io.StringIO(text), 1):
            cells = cells_of(line := ended.rstrip("\n"), self.separator)
            if plain and values and len(cells) == width and not (odd or short):
                try:  # Most lines need no more than this.
                    if self.mark == "." or "." not in line:
                        values.extend([float(cell.replace(self.mark, ".")) for cell in cells])
                        continue
                except ValueError:
                    pass
            if not line.replace(self.separator, "").strip():
                gaps += [len(values) // width] * bool(values or header)
                continue
            row, fault = ([], "") if _is_comment(line) else self._numbers(cells)
            if not values and (fault or not row or self._is_title(cells, row)):
                spoilt = [(number, fault)] * (bool(fault) and self._is_data(cells))
                header.append(cells_of(line.lstrip("#%/ "), self.separator))
                gaps = []
            elif fault and cells not in header:
                odd.append((number, fault))
            elif row and not fault:
                if odd or short or spoilt:
                    self._refuse(*(odd or spoilt or [(short, f"fewer than {self.width} cells")])[0])
                short = number * (len(cells) <= self.numeric[-1])
                values.extend(row)
        if len(odd) > 10 or not values:
            self._refuse(*(odd or [(1, "no row of numbers after it")])[0])
        table = np.frombuffer(values).reshape(-1, width)
        notes = [f"{SEPARATORS[self.separator]} between columns"] * (self.width > 1)
        notes += ["decimal commas"] * (self.mark == ",")
        notes += [f"{len(header)} line(s) above the numbers"] * bool(header)
        notes += [f"text from line {number} on left out" for number, _ in odd[:1]]
        choice = f"--decimal {'comma' if self.mark == ',' else 'point'}"
        gaps = [gap for gap in gaps if gap < len(table)]
        labels = self._labels(header)
        return Variable.of(
            str(self.path), table, labels=labels, gaps=gaps, notes=notes, choice=choice
        )

    @staticmethod
    def _holds_numbers(cells: Sequence[str]) -> bool:
        filled = [cell for cell in cells if not _LOST.fullmatch(cell.strip())]
        return not filled or is_number(filled[-1]) or 2 * sum(map(is_number, filled)) > len(filled)

    def _numbers(self, cells: list[str]) -> tuple[list[float], str]:
        """A line's numbers, or what is wrong with it."""
        if any(cell.strip() for cell in cells[self.width :]):
            return [], f"more than {self.width} cell(s)"
        row = []
        for k in self.numeric:
            cell = cells[k].strip() if k < len(cells) else ""
            cleaned = self._grouped.sub("", cell).replace("−", "-")
            if _LOST.fullmatch(cell):
                row.append(np.nan)
                continue
            try:
                if self.mark == "," and "." in cleaned:
                    raise ValueError
                row.append(float(cleaned.replace(self.mark, ".")))
            except ValueError:
                return [], f"{cell[:30]!r} where a number should be"
        return row, ""

    def _is_data(self, cells: list[str]) -> bool:
        """For a line with a fault: it has the table's width, digits in every cell, and numbers."""
        if len(cells) != self.width or not all(re.search(r"\d", cell) for cell in cells):
            return False
        wordless = not any(re.search(r"[^\W\d]{2}|^\D", cell) for cell in cells)
        wordless = wordless and not re.match(r"\d+([-./])\d+\1\d", cells[0])  # A date is a title.
        return wordless or any(is_number(cell) and not cell.isdigit() for cell in cells)

    def _is_title(self, cells: list[str], row: list[float]) -> bool:
        """For a line above the first row of data: a setting, or the columns' numbers."""
        stamped = [k for k in self.stamps if k not in self.numeric]
        labelled = (len(self.numeric) < self.width and not stamped) or (
            self.width > 1 and "-" in cells
        )
        if len(cells) <= self.numeric[-1] or (labelled and np.isnan(row).all()):
            return True
        if any(not re.search(r"\d", cells[k]) for k in stamped if k < len(cells)):
            return True
        if (
            any(cells[k].strip() and k not in self.numeric for k in self.blank[:1])
            and self.width == 2
        ):
            return True
        numbers = row[1:] if np.isnan(row[0]) else row
        counting = any(numbers == list(range(n, n + len(numbers))) for n in (0, 1))
        whole = all(cell.strip().isdigit() for cell in cells[1:])
        return counting and whole and bool(numbers) and (len(row) > 3 or len(numbers) < len(row))

    def _labels(self, header: list[list[str]]) -> list[list[str]]:
        """From the last two lines above the numbers that name most of the columns."""
        full = [row for row in header if self.numeric[-1] < len(row) <= self.width + 1]
        rows = [[row[k].strip() for k in self.numeric] for row in full]
        rows = [
            row
            for row in rows
            if 2 * sum(map(bool, row)) >= len(row) and row[-1:] + row[1:2] != ["", ""]
        ]
        return [[name for name in names if name] for names in zip(*rows[-2:], strict=True)]

    def _refuse(self, line: int, fault: str) -> None:
        raise InputError(
            f"{self.path}: line {line} has {fault}; mend that line, "
            "and leave the cell of a lost value empty"
        )
