"""Which separator and which decimal mark a table of text has."""

import csv
import itertools
import re
from collections.abc import Iterable, Sequence

from dynghost.files.cells import is_number, split_number

SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
ONE_COLUMN = "\n"
"""The separator of a table that has none."""
MARKS = {".": "point", ",": "comma"}
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may be decimal, or part its thousands."""
_SPACED = re.compile(r"\s*[-+]?\d+(e\S+)?( +[-+]?\d+)+", re.IGNORECASE)
_ONE_NUMBER_OR_TWO = re.compile(
    r"\s*(?P<label>[^,]{0,99}[^,\s] +(?=-?\d+,))?"
    r"(?P<number>-?\d{1,99}(,\d+([eE][-+]?\d+)?)?)( ?[^\W\d]+)?\s*"
)
"""Such as 12,5, with or without a label before it and a unit after it."""
_REMARK = re.compile(r'(\s*"?[-+−]?[.,]?\d[^\s;|]*?)(?: *[;\t|]|(?:, *| +)(?=[^\W\d]))(.*)')
"""A lone number, and words after it."""


def cells_of(line: str, separator: str) -> list[str]:
    """Split one line. A quote never reaches into the next, where it could swallow rows."""
    if separator == ONE_COLUMN:
        remark = None if line[-1:].isdigit() and "\t" not in line else _REMARK.fullmatch(line)
        return [cell.strip('"') for cell in remark.groups()] if remark else [line.strip('"')]
    if '"' not in line:
        # Not at a no-break space, which parts thousands.
        return re.findall(r"[^ \t]+", line) if separator == " " else line.split(separator)
    line = line.strip() if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def data_lines(lines: Sequence[str]) -> list[str]:
    """Those with about as many numbers as most numbers share their line with."""
    counts = [sum(map(is_number, re.split(r'[;\t|," ]+', line))) for line in lines]
    ordered, total = sorted(counts), sum(counts)
    sums = itertools.accumulate(ordered)
    usual = next((n for n, below in zip(ordered, sums, strict=True) if 2 * below >= total), 0)
    return [line for line, count in zip(lines, counts, strict=True) if count > 0.3 * usual]


def find_separators(head: Sequence[str], lines: Sequence[str]) -> list[str]:
    """The first separator that splits most lines of data, or two if their commas allow both.

    Args:
        head: The file's first lines, for its header.
        lines: Some lines of data.

    Returns:
        One separator; or a comma, and then the separator if the commas are decimal.
    """

    def splits(separator: str) -> bool:
        rows = [row for line in lines if len(row := cells_of(line, separator)) > 1]
        if separator == ",":  # Not the decimal commas of "1,5 2,5" or "7 1,5".
            rows = [row for row in rows if not any(map(_SPACED.fullmatch, row[:2]))]
        return 2 * sum(any(map(is_number, row)) for row in rows) > len(lines)

    separator = next(filter(splits, SEPARATORS), ONE_COLUMN)
    data = list(filter(None, map(_ONE_NUMBER_OR_TWO.fullmatch, lines)))
    if separator != "," or len(data) < 0.8 * len(lines):
        return [separator]
    if any(re.search(r"\d,\s*$", line) for line in lines):  # A lost value in a second column.
        return [","]
    decimal = " " if data[-1]["label"] else ONE_COLUMN
    # A second number would be there in every line, and would have no leading zero.
    numbers = [match["number"] for match in data]
    if any("," not in each or re.search(r",0\d|\d[eE]|^-0,", each) for each in numbers):
        return [decimal]
    firsts = [int(each.split(",")[0]) for each in numbers]
    steps = [after - before for before, after in itertools.pairwise(firsts)]
    counting = len(steps) > 1 and min(steps) > 0 and steps.count(min(steps)) > 0.9 * len(steps)
    words = (line for line in head if not _ONE_NUMBER_OR_TWO.fullmatch(line))
    names = [line for line in words if re.search(r"[^\W\deE]", line)]
    named = any(name.count(",") == 1 and ", " not in name for name in names[-1:])
    return [","] if named or counting else [",", decimal]


def find_marks(rows: Iterable[Sequence[str]], separator: str) -> list[str]:
    """The decimal marks that a table's numbers allow. The first that allows only one decides.

    Where every mark has three digits after it, it may part thousands. That is asked about if
    there are numbers with no mark too, as 946 beside 1.056.

    Args:
        rows: The cells of the columns of numbers.
        separator: That of the columns.
    """
    mark, marked, bare, falling = "", set[int](), dict[int, tuple[str, str]](), set[int]()
    height = 0
    for height, row in enumerate(rows, 1):  # noqa: B007
        for column, cell in enumerate(row):
            plain = cell.isdecimal() or _THOUSANDS.fullmatch(cell)
            digits = cell if plain else (split_number(cell) or [""])[0]
            if digits.lstrip("+-−").isdecimal():
                first, last = bare.get(column, (digits, digits))
                if (len(digits), digits) < (len(last), last):
                    falling.add(column)
                bare[column] = first, digits
            elif plain or _THOUSANDS.fullmatch(digits):
                mark = mark or digits[-4]
                marked.add(column)
            elif marks := re.findall("[.,]", digits):
                if marks.count(marks[-1]) == 1:
                    return [marks[-1]]
                if re.fullmatch(r"\D?\d{1,3}([.,]\d{3})+", digits):
                    return [",.".replace(marks[-1], "")]
    if not mark or (mark == "." and separator == ","):
        return ["."]
    # An index or a flag has no mark whatever the readings have, so it shows nothing.
    readings = [
        column
        for column, ends in bare.items()
        if column in marked or (len(ends[0]) > 2 and (column in falling or height < 3))
    ]
    usual = mark == "." and separator != ";"
    in_doubt = readings or (bare and not usual) or separator == ","
    return [".", ","] if in_doubt else [mark]
