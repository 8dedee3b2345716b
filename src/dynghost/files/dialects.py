"""Which separator and which decimal mark a table of text has."""

import csv
import itertools
import re
from collections.abc import Sequence

SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_NUMBER = re.compile(r"(?!\d\d?\.\d\d?\.\d)[-+−]?(\.?\d[\d.,'\s]*(e[-+]?\d+)?|inf)", re.IGNORECASE)
"""With any grouping of its digits, but no date."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def data_lines(lines: Sequence[str]) -> list[str]:
    """Those with about as many numbers as most numbers share their line with."""
    counts = [sum(map(is_number, re.split(r'[;\t|," ]+', line))) for line in lines]
    ordered = sorted(counts)
    sums = itertools.accumulate(ordered)
    usual = next((n for n, total in zip(ordered, sums, strict=True) if 2 * total >= sum(counts)), 0)
    return [line for line, count in zip(lines, counts, strict=True) if count > 0.3 * usual]


def dialects(head: Sequence[str], lines: Sequence[str]) -> list[tuple[str, str]]:
    """Each (separator, decimal mark) that `lines` of data allow. `head` starts the file."""

    def splits(separator: str) -> bool:
        rows = [row for line in lines if len(row := cells_of(line, separator)) > 1]
        if separator == ",":  # Not the decimal commas of "1,5 2,5".
            spaced = re.compile(r"\s*[-+]?\d+(e\S+)?( +[-+]?\d+)+", re.IGNORECASE)
            rows = [row for row in rows if not any(map(spaced.fullmatch, row[:2]))]
        return 2 * sum(any(map(is_number, row)) for row in rows) > len(lines)

    separator = next(filter(splits, SEPARATORS), ";")
    either = re.compile(r"\s*-?\d+(,\d+(e[-+]?\d+)?)?\s*", re.IGNORECASE)
    data = list(filter(either.fullmatch, lines))
    if (
        separator != ","
        or len(data) < max(1, 0.8 * len(lines))
        or any(re.search(r"\d,\s*$", x) for x in lines)
    ):
        cells = (cell.strip() for line in lines for cell in cells_of(line, separator))
        quoted = any('"' in line for line in lines)
        return [
            (separator, mark) for mark in _marks(list(filter(is_number, cells)), separator, quoted)
        ]
    # Every line is like 12,5: one number, or two?
    if any("," not in x or re.search(r",0\d|\de|^-0,", x, re.IGNORECASE) for x in data):
        return [(";", ",")]
    firsts = [int(line.split(",")[0]) for line in data]
    steps = {b - a for a, b in itertools.pairwise(firsts)}
    names = [line for line in head if re.search(r"[^\W\deE]", line)]
    named = bool(names) and names[-1].count(",") == 1 and ", " not in names[-1]
    if named or (len(firsts) > 2 and len(steps) == 1 and min(steps) > 0):
        return [(",", ".")]
    return [(",", "."), (";", ",")]


def _marks(numbers: Sequence[str], separator: str, quoted: bool) -> str:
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
    mixed = len(marked) < len(numbers) and (mark == "," or separator == ";")
    return ".," if mixed or (quoted and mark == ",") else mark
