"""Tables of numbers in text, as spreadsheets, oscilloscopes and scripts write them."""

import csv
import io
import itertools
import re
import statistics
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from dynghost.errors import InputError, choose
from dynghost.files.variables import Variable

MAX_BYTES = 2**30
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_LOST = {"", "nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--", "---"}
_NUMBER = re.compile(r"[-+−]?(\.?\d[\d.,'\s]*([eE][-+]?\d+)?|inf)", re.IGNORECASE)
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
    dialects = _dialects(head, tail)
    if decimal is not None:
        mark = choose("decimal", decimal, {"point": ".", "comma": ",", ".": ".", ",": ","})
        dialects = [d for d in dialects if d[1] == mark] or [(dialects[0][0], mark)]
    return [_Table(path, separator, mark, tail).read(text) for separator, mark in dialects]


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%", "//")) and not line.startswith("#N")


def _cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        return ([cell.strip('"') for cell in line.split()] for line in lines)
    return (
        next(csv.reader([x], delimiter=separator, skipinitialspace=True), [])
        if '"' in x
        else x.split(separator)
        for x in lines
    )


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _dialects(head: list[str], tail: list[str]) -> list[tuple[str, str]]:
    """Each (separator, decimal mark) that the text allows."""
    lines = [line for line in tail if re.search(r"\d", line)][-100:]

    def splits(separator: str) -> bool:
        rows = [row for row in _cells(lines, separator) if len(row) > 1]
        if separator == ",":  # Not the decimal commas of "1,5 2,5".
            rows = [
                row for row in rows if not re.search(r"^[-+]?\d+(e\S+)? +[-+]?\d+$", row[1], re.I)
            ]
        return 2 * sum(any(map(_is_number, row)) for row in rows) > len(lines)

    separator = next(filter(splits, _SEPARATORS), ";")
    rows = list(_cells(lines, separator))
    numbers = [cell.strip() for row in rows for cell in row if _is_number(cell)]
    if separator != "," or not all(
        re.fullmatch(r"\s*-?\d+(,\d+(e[-+]?\d+)?)?\s*", x, re.I) for x in lines[1:-1] or lines[-1:]
    ):
        return [(separator, mark) for mark in _marks(numbers, separator)]
    # Every line is like 12,5: one number, or two?
    names = [line for line in head if not re.fullmatch(r"[-+\d,eE\s]*", line)]
    data = [x for x in lines if x not in names]
    if any("," not in x or re.search(r",0\d|\de", x, re.I) or x.startswith("-0,") for x in data):
        return [(";", ",")]
    counting = np.diff([int(x.split(",")[0]) for x in data])
    if (len(counting) > 1 and (counting == 1).all()) or (names and names[-1].count(",") == 1):
        return [(",", ".")]
    return [(",", "."), (";", ",")]


def _marks(numbers: Sequence[str], separator: str) -> str:
    """The decimal marks that these numbers allow: 1,234 beside 987 allows both."""
    marked = [number for number in numbers if re.search("[.,]", number)]
    grouped = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
    for number in marked:
        mark = re.findall("[.,]", number)[-1]
        if number.count(mark) > 1:
            return ",.".replace(mark, "")
        if not grouped.fullmatch(number) or len(set(re.findall("[.,]", number))) > 1:
            return mark
    if not marked:
        return "."
    mark = re.findall("[.,]", marked[0])[0]
    doubtful = len(marked) < len(numbers) and (mark == "," or separator == ";")
    return ".," if doubtful else "." if separator == "," else mark


class _Table:
    """The last lines tell which columns hold numbers; the rest are labels or time stamps."""

    def __init__(self, path: Path, separator: str, mark: str, tail: list[str]) -> None:
        self.path, self.separator, self.mark = path, separator, mark
        rows = [row for row in _cells(tail, separator) if any(map(_is_number, row))]
        if not rows:
            raise InputError(f"{path}: holds no table of numbers; check that it is the right file")
        # Of equals the widest, since a title is narrow and a last row may stop early.
        self.width = max(statistics.multimode(map(len, rows)))
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        self.numeric = [k for k, cells in enumerate(columns) if self._holds_numbers(cells)]
        self.stamps = [k for k, cells in enumerate(columns) if re.search(r"\d[-/:.]\d", cells[-1])]
        group = ",.".replace(mark, "")
        self._grouped = re.compile(rf"(?<=\d)[{group}'\s](?=\d{{3}}(?!\d))")

    def read(self, text: str) -> Variable:
        header: list[list[str]] = []
        values, gaps, width = array("d"), [], len(self.numeric)
        odd: list[tuple[int, str]] = []
        short, plain = 0, width == self.width
        lines, copies = itertools.tee(line.rstrip("\n") for line in io.StringIO(text))
        for number, (line, cells) in enumerate(
            zip(lines, _cells(copies, self.separator), strict=True), 1
        ):
            if plain and values and len(cells) == width and not (odd or short):
                try:  # Most lines need no more than this.
                    if self.mark == "." or "." not in line:
                        values.extend([float(cell.replace(self.mark, ".")) for cell in cells])
                        continue
                except ValueError:
                    pass
            if not line.replace(self.separator, "").strip():
                gaps += [len(values) // width] * bool(values)
                continue
            row, fault = ([], "") if _is_comment(line) else self._numbers(cells)
            if not values and (fault or not row or self._is_title(cells, row)):
                header.append(next(_cells([line.lstrip("#%/ ")], self.separator)))
            elif fault and cells not in header:
                odd.append((number, fault))
            elif row and not fault:
                if odd or short:
                    self._refuse(*(odd or [(short, f"fewer than {self.width} cells")])[0])
                short = number * (len(cells) <= self.numeric[-1])
                values.extend(row)
        if len(odd) > 10 or not values:
            self._refuse(*(odd or [(1, "no row of numbers after it")])[0])
        table = np.frombuffer(values).reshape(-1, width)
        notes = [f"{_SEPARATORS[self.separator]} between columns"] * (self.width > 1)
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
        filled = [cell for cell in cells if cell.strip().lower() not in _LOST]
        return (
            not filled or _is_number(filled[-1]) or 2 * sum(map(_is_number, filled)) > len(filled)
        )

    def _numbers(self, cells: list[str]) -> tuple[list[float], str]:
        """A line's numbers, or what is wrong with it."""
        if any(cell.strip() for cell in cells[self.width :]):
            return [], f"more than {self.width} cell(s)"
        row = []
        for k in self.numeric:
            cell = cells[k].strip() if k < len(cells) else ""
            cleaned = self._grouped.sub("", cell).replace("−", "-")
            if cell.lower() in _LOST:
                row.append(np.nan)
                continue
            try:
                if self.mark == "," and "." in cleaned:
                    raise ValueError
                row.append(float(cleaned.replace(self.mark, ".")))
            except ValueError:
                return [], f"{cell[:30]!r} where a number should be"
        return row, ""

    def _is_title(self, cells: list[str], row: list[float]) -> bool:
        """For a line above the first row of data: a setting, or the columns' numbers."""
        labelled = len(self.numeric) < self.width
        if len(cells) <= self.numeric[-1] or (labelled and np.isnan(row).all()):
            return True
        if any(
            not re.search(r"\d", cells[k])
            for k in self.stamps
            if k not in self.numeric and k < len(cells)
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
