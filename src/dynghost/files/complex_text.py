"""Tables of complex numbers in text, as NumPy, MATLAB and Julia write them."""

import re
from pathlib import Path

import numpy as np

from dynghost.errors import InputError
from dynghost.files.alike import shapes
from dynghost.files.layouts import is_comment
from dynghost.files.variables import Array, Variable

_REAL = r"(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan)"
_CELL = re.compile(rf"([-+]?{_REAL})(?: ?([-+][-+]?) ?({_REAL})\*?(?:im|i|j))?", re.IGNORECASE)
_SEPARATORS = re.compile(r'[\s,;()"]*')
_BLOCK = 2**17
"""Characters that are read at once."""
_LINES = 20
"""At the top of a file, among which one must be a row with an imaginary part."""


def read_complex(path: Path, text: str) -> Variable | None:
    """The table, if it holds cells such as 1.5-2i or (1.5-2j). Words above it are a heading."""
    top = text[: 2**20].split("\n")[:_LINES]
    if not any(any(_kinds(line) or ()) for line in top):
        return None
    lines, parts, kinds = text.split("\n"), list[Array](), list[tuple[bool, ...]]()
    for start in range(0, len(lines), step := len(lines) * _BLOCK // len(text) + 1):
        block, rows = lines[start : start + step], list[str]()
        each = shapes(block)
        found = {shape: _kinds(shape) for shape in set(each)}
        for number, (line, shape) in enumerate(zip(block, each, strict=True), start + 1):
            if (row := found[shape]) and len(row) == len((kinds or [row])[0]):
                kinds = kinds or [row]
                rows.append(line)
            elif kinds and line.strip() and not is_comment(line):
                raise InputError(
                    f"{path}: line {number} is no row of {len(kinds[0])} complex number(s); "
                    "write each as 1.5-2j, and a lost one as NaN"
                )
        kinds += set(filter(None, found.values())) - set(kinds)
        parts += [_values("\n".join(rows))] if rows else []
    values = np.concatenate(parts).reshape(-1, len(kinds[0]))
    # An index or a time beside them is real in every row.
    real = np.flatnonzero(~np.any(kinds, 0))
    counts = [k for k in real if len(values) > 2 and (np.diff(values[:, k].real) > 0).all()]
    notes = ["complex numbers", *["without the time or index"] * bool(counts)]
    return Variable.of(str(path), np.delete(values, counts, 1), notes=notes)


def _kinds(line: str) -> tuple[bool, ...] | None:
    """For each number, whether it is complex. None if the line holds anything else."""
    if not _SEPARATORS.fullmatch(_CELL.sub("", line)):
        return None
    return tuple(bool(imaginary) for _, _, imaginary in _CELL.findall(line))


def _values(text: str) -> Array:
    parts = _CELL.split(text)  # What lies between the cells, and then each one's three groups.
    values = np.array(parts[1::4], float).astype(complex)
    values.imag = np.array([digits or "0" for digits in parts[3::4]], float)
    values.imag[[signs in ("-", "+-", "-+") for signs in parts[2::4]]] *= -1
    return values
