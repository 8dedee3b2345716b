"""`dynghost info`."""

from typing import Annotated

import typer

import dynghost
from dynghost.cli import lab, options
from dynghost.cli.options import option, say


def info(
    file: Annotated[str, typer.Argument(help="A file, folder, spec or model.", metavar="FILE")],
    patterns: Annotated[str | None, option(options.PATTERNS_HELP)] = None,
    window: lab.Window = None,
    times: lab.Times = None,
    column: lab.Column = None,
    trigger: lab.Trigger = None,
    edge: lab.Edge = None,
    samples_per_pattern: lab.SamplesPerPattern = None,
    skip: lab.Skip = None,
    reference: lab.Reference = None,
    decimal: lab.Decimal = None,
    dtype: lab.Dtype = None,
    pattern_axis: lab.PatternAxis = None,
    shape: lab.Shape = None,
    pixel_order: lab.PixelOrder = None,
    crop: lab.Crop = None,
    bin: lab.Bin = None,
    pairs: lab.Pairs = False,
    bits: lab.Bits = None,
    zero: lab.Zero = None,
) -> None:
    """Say what is in a file, and how it would be read.

    Example: dynghost info recording.h5
    """
    say(*dynghost.info(**locals()).split("\n"))
