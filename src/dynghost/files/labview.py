"""LabVIEW's files: binary .tdms, through npTDMS, and text .lvm."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dynghost.errors import InputError
from dynghost.files.access import overheard
from dynghost.files.dialects import MARKS
from dynghost.files.text import decoded, read_table
from dynghost.files.variables import Hints, Variable, read_once

_END_OF_HEADER = "***End_of_Header***"
_SEGMENT_HEADER = re.compile(
    r"^\*\*\*Start_Special\*\*\*.*?^\*\*\*End_Special\*\*\*[^\n]*"
    r"|^(?:[\t,]*\n)?(?:(?!X_Value|NaN|Inf)[A-Za-z][^\n]*\n){1,99}\*\*\*End_of_Header\*\*\*[^\n]*",
    re.MULTILINE | re.DOTALL,
)


def read_tdms(path: Path, hints: Hints) -> Iterator[Variable]:
    """Each channel, scaled. Of a file whose writing was cut short, the values that are there."""
    from nptdms import TdmsFile

    # From an open file, since with a name npTDMS would trust an index file beside it.
    def load(group: str, channel: str) -> Any:
        with overheard("nptdms") as said, path.open("rb") as file, TdmsFile.open(file) as content:
            values = content[group][channel][:]
        if unscaled := [record for record in said if record.name == "nptdms.scaling"]:
            raise InputError(
                f"{path}: the scale of {group}/{channel} can't be applied "
                f"({unscaled[0].getMessage()}); export it from LabVIEW with its values scaled"
            )
        return values

    with overheard("nptdms") as said, path.open("rb") as file:
        content = TdmsFile.read_metadata(file)
        # All its other warnings about a header come from the reader of segments.
        unfinished = any(record.name in ("nptdms.reader", "nptdms.tdms_segment") for record in said)
        channels = [(c, c.dtype) for group in content.groups() for c in group.channels()]
    statuses = content.file_status.channel_statuses or {}
    for channel, dtype in channels:
        status, missing = statuses.get(channel.path), ""
        if status and status.read_length < status.expected_length:
            lacking = status.expected_length - status.read_length
            missing = f"cut off after {len(channel)} values, and at least {lacking} are missing"
        yield Variable(
            str(path),
            f"{channel.group_name}/{channel.name}",
            (len(channel),),
            dtype,
            read_once(partial(load, channel.group_name, channel.name)),
            notes=["the last segment is unfinished, so any later values are missing"]
            * (unfinished and not missing),
            missing=missing,
        )


def read_lvm(path: Path, hints: Hints) -> list[Variable]:
    """The rows of all segments as one table. The header names the separator and decimal mark."""
    header, found, body = decoded(path).partition(_END_OF_HEADER)
    if not found:  # LabVIEW can be told to write no headers.
        return read_table(path, header, hints)
    separator = "," if re.search(r"^Separator\W+Comma", header, re.MULTILINE) else "\t"
    mark = re.search(r"^Decimal_Separator.([.,])", header, re.MULTILINE)

    def as_comments(lines: str) -> str:
        return "#" + "\n#" * lines.count("\n")  # So that messages give the right line.

    text = as_comments(header) + _SEGMENT_HEADER.sub(lambda block: as_comments(block[0]), body)
    decimal = hints.decimal or (mark and MARKS[mark[1]])
    return read_table(path, text, Hints(decimal=decimal), separator)
