"""Many lines or cells at once. Those that differ only in their digits are read in the same way."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from dynghost.files.cells import is_lost, split_number
from dynghost.files.variables import Array

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d:\d\d([.,]\d+)?|$")


def shapes(texts: Sequence[str]) -> list[str]:
    """Each text with its digits turned into 1, but for a 0 that no digit stands before.

    >>> shapes(["0.25 V", "10,5"])
    ['0.11 V', '11,1']
    """
    codes = np.frombuffer("\n".join(["", *texts]).encode(), np.uint8)
    digits = codes - ord("0") < 10
    varying = digits[1:] & (digits[:-1] | (codes[1:] != ord("0")))
    return np.where(varying, np.uint8(ord("1")), codes[1:]).tobytes().decode().split("\n")


def one_of_each(texts: Sequence[str]) -> list[str]:
    """The first text of each shape, in their order."""
    firsts = dict(zip(reversed(shapes(texts)), reversed(range(len(texts))), strict=True))
    return [texts[k] for k in sorted(firsts.values())]


def read_cells(cells: Sequence[str], mark: str) -> tuple[Array, list[str | None]]:
    """The values of cells that suit a decimal mark, and their units. No number is NaN and None.

    >>> read_cells(["1.056,5 mV", "OVLD", " 7"], ",")
    (array([1056.5,    nan,    7. ]), ['mV', None, ''])
    """
    each, spans, units = shapes(cells), dict[str, slice](), dict[str, str | None]()
    grouping = set[str]()
    for shape in set(each):
        number, units[shape] = (not is_lost(shape) and split_number(shape)) or ("", None)
        spans[shape] = slice(start := shape.index(number), start + len(number))
        grouping.update(re.findall(r"[.,'’\s]", number))
    plain = str.maketrans(f"{mark}−", ".-", "".join(grouping - {mark}))
    digits = [cell[spans[shape]] or "nan" for cell, shape in zip(cells, each, strict=True)]
    return _floats(digits, plain), list(map(units.__getitem__, each))


def seconds_of_day(cells: Sequence[str]) -> Array:
    """The time of day in each stamp, or NaN.

    >>> seconds_of_day(["2024-01-02 00:01:02,5", "later"])
    array([62.5,  nan])
    """
    each = shapes(cells)
    spans = {shape: slice(*next(_TIME_OF_DAY.finditer(shape)).span()) for shape in set(each)}
    times = [cell[spans[shape]] or "0:0:nan" for cell, shape in zip(cells, each, strict=True)]
    hours, minutes, seconds = _floats(times, str.maketrans(":,", "\n.")).reshape(-1, 3).T
    return np.asarray(3600 * hours + 60 * minutes + seconds)


def _floats(texts: Sequence[str], plain: Mapping[int, int | None]) -> Array:
    return np.array("\n".join(texts).translate(plain).split("\n"), float)
