"""What one cell of text holds: a number with its unit, a mark for a lost value, or words."""

import re

_PREFIXES = {
    "f": -15,
    "p": -12,
    "n": -9,
    "u": -6,
    "µ": -6,
    "μ": -6,
    "m": -3,
    "k": 3,
    "M": 6,
    "G": 9,
}
_UNIT = re.compile(
    rf"(?P<prefix>[{''.join(_PREFIXES)}]?)(?P<base>[VA](?: ?(?:DC|AC|dc|ac|pp|rms))?|[WJsΩ%°]|Hz"
    r"|(?i:volts?|amps?|watts?|sec|lx|lux|cps|counts?|cts|ohms?|deg|rad|dBm?|lsb|adu))"
)
_NUMBER = re.compile(
    r"(?!\d\d?\.\d\d?\.\d)"  # No date.
    r"(?P<digits>[-+−]?(?:[.,]?\d(?:[\d.,'’]|\s(?=\d{3}(?!\d)))*(?:[eE][-+]?\d+)?"
    r"|(?i:inf(?:inity)?)))"
    r"\s*(?P<unit>(?:[^\W\d_]|[%°/]){1,8}(?: [AD]C)?)?"
)
_LOST = re.compile(
    r"|[-+]?nan(\(\w*\))?( ?\w{1,3})?|na|n/a|null|none|-{1,3}|-?1\.#(ind|qnan)\d*"
    r"|#n/a|#nv|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_FAILED = re.compile(
    r"[-+]?(ovld|ovl|ol|ovf|(over|under) ?(load|range|flow)?|err(or)?|time ?out|invalid|busy"
    r"|fail(ed)?|lost|missing)( \w{1,3}|[ _#-]?\d+|:.*|!)?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d|\d:\d\d")


def split_number(cell: str) -> tuple[str, str] | None:
    """A number's digits, grouped in any way, and its unit. None if the cell is no number.

    >>> split_number(" 1,056.5 mV"), split_number("2e3"), split_number("CH1")
    (('1,056.5', 'mV'), ('2e3', ''), None)
    """
    match = _NUMBER.fullmatch(cell.strip())
    if not match or (match["unit"] and not match["digits"][-1].isdigit()):
        return None
    return match["digits"], match["unit"] or ""


def is_number(cell: str) -> bool:
    """True for a number, with or without a unit."""
    return split_number(cell) is not None


def to_float(digits: str, mark: str) -> float:
    """The value under this decimal mark. The other mark can only part thousands.

    >>> to_float("1.056", ","), to_float("1.056", "."), to_float("−1 056,5", ",")
    (1056.0, 1.056, -1056.5)
    """
    whole, found, rest = digits.replace("−", "-").partition(mark)
    whole = re.sub(r"(?<=\d)[.,'’\s](?=\d{3}(?!\d))", "", whole)
    if re.search("[.,]", whole + rest):
        raise ValueError(digits)
    return float(whole + "." * bool(found) + rest)


def is_unit(cell: str) -> bool:
    """True for a unit that instruments write, bare or in brackets."""
    return bool(_UNIT.fullmatch(cell.strip().strip("[]()")))


def split_unit(unit: str) -> tuple[float, str]:
    """A unit's factor and its base. One that we don't know is its own base.

    >>> split_unit("mV"), split_unit("k"), split_unit("marks")
    ((0.001, 'V'), (1000.0, ''), (1.0, 'marks'))
    """
    if unit in _PREFIXES:
        return 10.0 ** _PREFIXES[unit], ""
    match = _UNIT.fullmatch(unit)
    return (10.0 ** _PREFIXES.get(match["prefix"], 0), match["base"]) if match else (1.0, unit)


def is_lost(cell: str) -> bool:
    """True for an empty cell, and for what programs write in place of a missing value."""
    return bool(_LOST.fullmatch(cell.strip()))


def is_failure(cell: str) -> bool:
    """True for what instruments send in place of a reading, such as OVLD."""
    return bool(_FAILED.fullmatch(cell.strip()))


def is_date(cell: str) -> bool:
    """True if it holds a date or a time of day."""
    return bool(_DATE.search(cell))
