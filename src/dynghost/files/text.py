"""Tables of numbers in text, read by the layout that `layouts` finds."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from dynghost.errors import InputError, choose
from dynghost.files.alike import one_of_each, read_cells, seconds_of_day, shapes
from dynghost.files.cells import (
    is_failure,
    is_lost,
    is_number,
    is_unit,
    split_number,
    split_unit,
    to_float,
)
from dynghost.files.complex_text import read_complex
from dynghost.files.dialects import (
    MARKS,
    ONE_COLUMN,
    SEPARATORS,
    cells_of,
    data_lines,
    find_marks,
    find_separators,
)
from dynghost.files.layouts import Grid, Top, column_labels, find_top, is_comment, is_empty
from dynghost.files.variables import Array, Hints, Table, Variable

MAX_BYTES = 2**30
_SAMPLE, _SAMPLE_CHARACTERS = 200, 2**18
"""The lines from each end that show the layout. Of long lines, fewer will do."""
_LONGEST_FOOTER = 10
_BLOCK = 2**14
"""Cells that are read at once."""


class Layout(NamedTuple):
    """One way to read a table: its cells, its top, and its decimal `mark`."""

    grid: Grid
    top: Top
    mark: str


def read_text(path: Path, hints: Hints) -> list[Variable]:
    """The table, or both tables if its commas or points can be read in two ways."""
    if numbers := read_complex(path, text := decoded(path)):
        return [numbers]
    return read_table(path, text, hints)


def decoded(path: Path) -> str:
    """A file's text, with plain line ends."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is past the limit of 1 GiB for text; save it as .npy or .h5")
    text = (data := path.read_bytes()).decode(encoding_of(path, data))
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(path: Path, data: bytes) -> str:
    """From all of a file's bytes, or its first."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    found = from_bytes(data, cp_isolation=encodings, threshold=10)
    if (best := found.best()) is None:
        raise InputError(f"{path}: is not text; if it holds raw binary numbers, give --dtype")
    # Nearly any bytes pass for cp1252, and other text than UTF-8 hardly ever for that.
    unicode = best.encoding == "cp1252" and any(match.encoding == "utf_8" for match in found)
    return "utf_8" if unicode else best.encoding


def read_table(path: Path, text: str, hints: Hints, separator: str = "") -> list[Variable]:
    """As `read_text`, for text in memory. `separator` is found if it is left out."""
    return [
        _Rows(path, *layout).read(text) for layout in find_layouts(path, text, hints, separator)
    ]


def find_layouts(path: Path, text: str, hints: Hints, separator: str = "") -> list[Layout]:
    """One, or two if the commas or points can be read in two ways."""
    head = _sample(list(islice(_lines(text), _SAMPLE)))
    tail = data_lines(_sample(list(islice(_lines_backwards(text), _SAMPLE)))[::-1])
    names = {name: mark for mark, name in MARKS.items()} | {mark: mark for mark in MARKS}
    told = None if hints.decimal is None else choose("decimal", hints.decimal, names)
    separators = [separator] if separator else find_separators(head, tail)
    if told and len(separators) > 1:
        separators = [separators[told == ","]]
    layouts = []
    for each in separators:
        if not (grid := Grid.of(tail, each)):
            binary = ", or give --dtype if it is raw binary" * (path.suffix.lower() == ".dat")
            raise InputError(
                f"{path}: holds no table of numbers; check that it is the right file{binary}"
            )
        top = find_top(_lines(text), grid)
        if told or len(separators) > 1:
            marks = [told or ("." if each == "," else ",")]
        else:
            marks = _marks(text, grid, top)
        layouts += [Layout(grid, top, mark) for mark in marks]
    return layouts


def _lines(text: str, first: int = 1) -> Iterator[str]:
    """From line `first` on, a block at a time, since a list of all would be many times the file."""

    def blocks() -> Iterator[list[str]]:
        start = 0
        while start < len(text):
            end = text.find("\n", start + 2**16) + 1 or len(text)
            yield text[start:end].removesuffix("\n").split("\n")
            start = end

    return islice(chain.from_iterable(blocks()), first - 1, None)


def _lines_backwards(text: str) -> Iterator[str]:
    """From the last that isn't empty."""
    end = len(text)
    while text.endswith("\n", 0, end):
        end -= 1
    while end >= 0:
        yield text[(start := text.rfind("\n", 0, end)) + 1 : end]
        end = start


def _blocks(text: str, grid: Grid, top: Top) -> Iterator[list[str]]:
    """The lines from the first row on."""
    lines = _lines(text, top.first)
    return iter(lambda: list(islice(lines, _BLOCK // grid.width + 1)), [])


def _sample(lines: Sequence[str]) -> list[str]:
    kept, size = list[str](), 0
    for line in lines:
        if line.strip() and not is_comment(line) and (size < _SAMPLE_CHARACTERS or len(kept) < 3):
            kept.append(line)
            size += len(line)
    return kept


def _marks(text: str, grid: Grid, top: Top) -> list[str]:
    """Any row may settle the decimal mark, or be the one that casts doubt on it."""

    def telling() -> Iterator[str]:
        """The first lines show which columns only count. Later, only a new shape tells more."""
        blocks = _blocks(text, grid, top)
        lines = chain(next(blocks, []), chain.from_iterable(map(one_of_each, blocks)))
        return (line for line in lines if not is_comment(line))

    marked = re.compile(r"[.,]\d" if grid.separator != "," else r'\.\d|"')
    if not any(map(marked.search, telling())):
        return ["."]
    rows = (cells_of(line, grid.separator) for line in telling())
    full = (row for row in rows if len(row) > grid.filled[-1] and grid.starts_a_row(row))
    return find_marks(([row[k] for k in grid.filled] for row in full), grid.separator)


class _Fault(Exception):
    """What keeps a line from being a row."""


class _Rows:
    """One pass over the rows of a table, under one decimal mark."""

    def __init__(self, path: Path, grid: Grid, top: Top, mark: str) -> None:
        self.path, self.grid, self.top, self.mark = path, grid, top, mark
        self.values, self.gaps, self.last = array("d"), list[int](), 0
        self.stamps = {k: array("d") for k in grid.stamps[:2]}
        self.units: dict[tuple[int, str], array[int]] = defaultdict(lambda: array("q"))
        """For a column and a unit, the rows that have it."""
        self.words: list[tuple[int, str]] = []
        """The first line with words for a number, and the words."""
        self.footer: list[tuple[int, str]] = []
        """The lines since the last row that are none, and why."""
        self.short = 0
        self.headings = [cells for cells in top.header[-2:] if not grid.is_clean(cells)]
        """Appended runs repeat them."""
        self.sound = set[str]()
        """The shapes of cells that are known to be a number, or lost."""

    def read(self, text: str) -> Variable:
        # Empty lines between the header and the first row count too.
        before = list(islice(_lines(text), self.top.first - 1))
        while self.top.header and before and is_empty(before.pop(), self.grid.separator):
            self.gaps.append(0)
        first = self.top.first
        for block in _blocks(text, self.grid, self.top):
            if not (self.footer or self.short) and self._take_bare(block):
                self.last = first + len(block) - 1
            elif (rows := self._rows_among(block, first)) and not self._take_bare(rows):
                self._take_any(rows)
            first += len(block)
        if not self.values:
            self._refuse(*(self.footer or [(1, "no row of numbers after it")])[0])
        return self._variable()

    @property
    def _count(self) -> int:
        return len(self.values) // len(self.grid.numbers)

    def _take_bare(self, lines: list[str]) -> bool:
        """Let NumPy read lines that hold nothing but numbers, as most do."""
        grid = self.grid
        if len(grid.numbers) < grid.width or not lines[0].strip():
            return False
        if self.mark == ",":
            lines = "\n".join(lines).replace(".", "?").replace(",", ".").split("\n")
        if grid.width - 1 in grid.spare:
            lines = [line + "nan" * line.endswith(grid.separator) for line in lines]
        separator = None if grid.separator in (" ", ONE_COLUMN) else grid.separator
        try:
            rows = np.loadtxt(lines, comments=None, delimiter=separator, ndmin=2)
        except ValueError:
            return False
        if whole := rows.shape == (len(lines), grid.width):
            self.values.frombytes(rows.tobytes())
        return whole

    def _take_any(self, lines: list[str]) -> None:
        """Read rows with any units, labels, stamps, remarks and lost values."""
        grid, blank = self.grid, [""] * (self.grid.width + 1)
        rows = ((cells_of(line, grid.separator) + blank)[: len(blank)] for line in lines)
        table = np.array(list(chain.from_iterable(rows)), object).reshape(len(lines), -1).T
        values, suffixes = read_cells(table[grid.numbers].ravel().tolist(), self.mark)
        found = np.array(suffixes, object).reshape(len(grid.numbers), -1)
        for column, (k, units) in enumerate(zip(grid.numbers, found, strict=True)):
            if k + 1 in grid.units or k + 1 == grid.width:
                after = table[k + 1, bare := units == ""]
                beside = {x: x.strip() * (k + 1 in grid.units or is_unit(x)) for x in set(after)}
                units[bare] = list(map(beside.__getitem__, after))
            for unit in filter(None, dict.fromkeys(units)):
                places = self._count + np.flatnonzero(units == np.array(unit, object)).astype(
                    np.int64
                )
                self.units[column, unit].frombytes(places.tobytes())
        self.values.frombytes(values.reshape(found.shape).T.tobytes())
        for k, seconds in self.stamps.items():
            seconds.frombytes(seconds_of_day(table[k].tolist()).tobytes())

    def _rows_among(self, lines: list[str], first: int) -> list[str]:
        """The lines that are rows. Only the first of each shape needs a close look."""
        rows, known, before = list[str](), set[str](), self._count
        headings = [shapes(cells) for cells in self.headings]
        for number, (line, shape) in enumerate(zip(lines, shapes(lines), strict=True), first):
            if shape not in known or self.footer or self.short:
                if is_empty(line, self.grid.separator):
                    self.gaps.append(before + len(rows))
                    continue
                if is_comment(line):
                    continue
                cells, alike = (cells_of(text, self.grid.separator) for text in (line, shape))
                if cells in self.headings or not self._admit(cells, alike, number):
                    continue
                if alike not in headings:
                    known.add(shape)
            rows.append(line)
            self.last = number
        return rows

    def _admit(self, cells: list[str], alike: list[str], line: int) -> bool:
        """True for a row, and False for what may be a footer. Nothing else may follow that."""
        try:
            self._check(cells, alike, line)
        except _Fault as fault:
            self.footer.append((line, str(fault)))
            if len(self.footer) <= _LONGEST_FOOTER:
                return False
        if self.footer:
            self._refuse(*self.footer[0])
        if self.short:  # Only the last row may stop early.
            self._refuse(self.short, f"fewer than {self.grid.filled[-1] + 1} cells")
        self.short = line * (len(cells) <= self.grid.filled[-1])
        return True

    def _check(self, cells: list[str], alike: list[str], line: int) -> None:
        """Raise a `_Fault` unless the cells, whose shapes are `alike`, are a row."""
        grid, words = self.grid, list[tuple[int, str]]()
        if not grid.starts_a_row(cells):
            cell = cells[min(grid.numbers[0], *grid.stamps, len(cells) - 1)]
            raise _Fault(f"{cell.strip()[:30]!r} where a row should begin")
        # Words past the last column are a remark, but a number there has moved the others.
        if len(cells) > grid.width and grid.width - 1 in grid.numbers:
            extra = next(filter(str.strip, cells[grid.width :]), "")
            if is_number(extra):
                raise _Fault(f"more than {grid.width} cell(s)")
        for k in [k for k in grid.numbers if k < len(cells) and alike[k] not in self.sound]:
            fault = _Fault(f"{(cell := cells[k].strip())[:30]!r} where a number should be")
            if is_lost(cell):
                self.sound.add(alike[k])
            elif number := split_number(cell):
                try:
                    to_float(number[0], self.mark)
                except ValueError:
                    raise fault from None
                self.sound.add(alike[k])
            elif k not in grid.spare:
                if re.search(r"\d", cell) and not is_failure(cell):
                    raise fault
                words.append((line, cell))
        self.words = self.words or words

    def _variable(self) -> Variable:
        grid, top = self.grid, self.top
        values = np.frombuffer(self.values).reshape(-1, len(grid.numbers))
        labels = column_labels(top.header, grid, grid.numbers)
        notes = [f"{SEPARATORS[grid.separator]} between columns"] if grid.width > 1 else []
        notes += ["decimal commas"] * (self.mark == ",")
        notes += [f"rows in lines {top.first} to {self.last}"]
        notes += [f"text from line {line} on left out" for line, _ in self.footer[:1]]
        notes += [f"words such as {t[:30]!r} in line {line} as lost" for line, t in self.words[:1]]
        units = defaultdict[int, dict[str, Array]](dict)
        for (column, unit), rows in self.units.items():
            units[column][unit] = np.frombuffer(rows, np.int64)
        for column, found in units.items():
            notes += self._scale(values[:, column], column, found)
        width = len(grid.numbers)
        while width > 1 and grid.numbers[width - 1] in grid.spare:
            if not np.isnan(values[:, width - 1]).all():
                break
            width -= 1
        stamps = {
            next(iter(names), "time of day"): np.unwrap(seconds, period=86_400)
            for names, seconds in zip(
                column_labels(top.header, grid, list(self.stamps)),
                self.stamps.values(),
                strict=True,
            )
            if np.isfinite(seconds).all()
        }
        table = Table(
            f"--decimal {MARKS[self.mark]}",
            labels[:width],
            [gap for gap in self.gaps if gap < len(values)],
            stamps,
            width < len(grid.numbers),
            top.doubt,
        )
        return Variable.of(str(self.path), values[:, :width], notes=notes, table=table)

    def _scale(self, values: Array, column: int, units: dict[str, Array]) -> list[str]:
        """Bring a column whose unit changes, as a meter's range does, to the plain unit."""
        bare = np.nan_to_num(values) != 0
        for rows in units.values():
            bare[rows] = False
        if len(units) == 1 and not bare.any():
            return []
        bases = {split_unit(unit)[1] for unit in units}
        prefixed = any(split_unit(unit)[0] != 1 for unit in units)
        # With no unit beside "mV", or beside letters that we don't know, a value may be anything.
        unclear = bases != {""} and (prefixed or not all(map(is_unit, units)))
        if len(bases) > 1 or (bare.any() and unclear):
            some = [f"{unit!r} in row {rows[0] + 1}" for unit, rows in islice(units.items(), 3)]
            found = ", ".join(some + [f"none in row {bare.argmax() + 1}"] * bool(bare.any()))
            raise InputError(
                f"{self.path}: column {column + 1} has different units ({found}); "
                "write all its values in one"
            )
        for unit, rows in units.items():
            values[rows] *= split_unit(unit)[0]
        return [f"{', '.join(units)} scaled to {bases.pop() or 'plain numbers'}"] * prefixed

    def _refuse(self, line: int, fault: str) -> NoReturn:
        raise InputError(
            f"{self.path}: line {line} has {fault}; mend that line, "
            "and leave the cell of a lost value empty"
        )
