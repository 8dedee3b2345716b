"""The options that say how a lab's files are read."""

from typing import Annotated

from dynghost.cli.options import option

Column = Annotated[
    str | None, option("The buckets' column: its name, or its number from 1.", metavar="NAME")
]
Window = Annotated[
    int | None,
    option("Make frames of this many buckets from a stream; the patterns repeat.", metavar="N"),
]
Times = Annotated[
    str | None, option("A column, variable or file of the buckets' time stamps.", metavar="NAME")
]
Trigger = Annotated[
    str | None, option("Cut a raw trace at the edges of this column.", metavar="NAME")
]
Sync = Annotated[
    str | None, option("A column with a pulse at the first pattern of each cycle.", metavar="NAME")
]
Start = Annotated[
    int | None,
    option("The pattern of the first bucket, from 0. Found if left out.", metavar="N"),
]
Lag = Annotated[
    float | None,
    option("The share of a bucket that leaks into the next. Found if left out.", metavar="X"),
]
AsRecorded = Annotated[bool, option("Look for no faults of the rig to mend.", "--as-recorded")]
Edge = Annotated[
    str | None,
    option("rising, falling, both; or high or low, for a gate. Found if left out.", metavar="NAME"),
]
SamplesPerPattern = Annotated[
    float | None, option("Cut a raw trace evenly; may be fractional.", metavar="N")
]
Skip = Annotated[
    float | None,
    option("Settling time: samples, or below 1 the share of a pattern's.", metavar="N"),
]
Reference = Annotated[
    str | None, option("Divide by this column or file, which watches the source.", metavar="NAME")
]
Decimal = Annotated[
    str | None, option("point or comma, for text that doesn't show which.", metavar="NAME")
]
Dtype = Annotated[
    str | None,
    option(
        "Of a raw binary file: int16, float32, '>f8', or 2int16 for two channels.", metavar="TYPE"
    ),
]
Bits = Annotated[
    int | None, option("24 if colour pictures pack that many patterns each, or 8.", metavar="N")
]
Zero = Annotated[
    str | None, option("black or white: 0 in a TIFF that is tagged white-is-zero.", metavar="NAME")
]
PatternAxis = Annotated[
    str | None, option("first or last.  [default: first; in .mat, last]", metavar="NAME")
]
Shape = Annotated[str | None, option("The size of flattened patterns.", metavar="HxW")]
PixelOrder = Annotated[
    str | None,
    option(
        "row or column: of flattened patterns.  [default: row; in .mat, column]", metavar="NAME"
    ),
]
Crop = Annotated[
    str | None, option("Rows and columns of the patterns to keep.", metavar="TOP:BOTTOM,LEFT:RIGHT")
]
Bin = Annotated[int | None, option("Sum N by N pixels of the patterns.", metavar="N")]
Pairs = Annotated[bool, option("Each pattern was followed by its complement.", "--pairs")]
Gain = Annotated[
    float | None,
    option("The reading for one unit of light; negative if inverted.  [default: 1]", metavar="X"),
]
