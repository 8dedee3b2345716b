"""`dynghost patterns`."""

from pathlib import Path
from typing import Annotated

import typer

import dynghost
from dynghost.cli import options
from dynghost.cli.options import option, say


def patterns(
    patterns: Annotated[str, typer.Argument(help=options.PATTERNS_HELP, metavar="SPEC")],
    output: Annotated[
        Path,
        option(
            "A new folder for pictures; or .npy, .npz, .h5, .mat or .tif.",
            "--output",
            "-o",
            metavar="PATH",
        ),
    ],
    canvas: Annotated[
        str | None, option("Enlarge and centre them for this projector.", metavar="WIDTHxHEIGHT")
    ] = None,
    bits: Annotated[
        int | None,
        option(
            "1, 8, or 24 to pack that many into each BMP.  [default: 1, unless there are greys]",
            metavar="N",
        ),
    ] = None,
    format: Annotated[str | None, option("png (the default), bmp or tif.", metavar="NAME")] = None,
) -> None:
    """Write the patterns that a rig must show.

    Example: dynghost patterns hadamard:size=16,pairs=true --canvas 1024x768 -o frames
    """
    written = dynghost.export_patterns(**locals())
    say(f"Wrote {output}: {written}")
