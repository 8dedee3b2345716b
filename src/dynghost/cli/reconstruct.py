"""`dynghost reconstruct`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import dynghost
from dynghost.cli import options
from dynghost.cli.options import option
from dynghost.errors import check_number, dimensions
from dynghost.files.access import check_output


def reconstruct(
    buckets: Annotated[
        Path, typer.Argument(help="A recording, or an array file of buckets.", metavar="INPUT")
    ],
    output: Annotated[
        Path, option(".npy, .h5, .mat, .tif, .gif or .mp4.", "--output", "-o", metavar="FILE")
    ],
    patterns: Annotated[str | None, option(options.PATTERNS_HELP)] = None,
    method: Annotated[
        str | None,
        option("unrolled (the default), gp, dgi, pinv, fista, iht or admm.", metavar="NAME"),
    ] = None,
    model: Annotated[
        str | None,
        option(
            "general (the default), digits, or a file from `dynghost train`.", metavar="NAME|FILE"
        ),
    ] = None,
    stills: Annotated[
        bool, option("The frames have nothing to do with each other.", "--stills")
    ] = False,
    detector: Annotated[str | None, option(options.DETECTOR_HELP, metavar="NAME")] = None,
    noise_std: Annotated[
        float | None, option("The noise, in bucket units. Found if left out.", metavar="X")
    ] = None,
    full_scale: options.FullScale = None,
    timing: Annotated[
        str, option("frozen, sequential, or auto: whichever fits better.", metavar="NAME")
    ] = "auto",
    basis: Annotated[
        str | None, option("For a solver: dct, wavelet or tv.", metavar="NAME")
    ] = None,
    penalty: Annotated[
        str | None, option("For fista and admm: l1 (the default) or l2.", metavar="NAME")
    ] = None,
    nonnegative: Annotated[
        bool | None, option("For a solver.  [default: unless the buckets rule it out]")
    ] = None,
    weight: Annotated[
        float | None, option("For a solver: a factor on the weight that it finds.", metavar="X")
    ] = None,
    iterations: Annotated[int | None, option("For a solver.  [default: 200]", metavar="N")] = None,
    fps: Annotated[float, option("Frames a second of a .gif or .mp4.", metavar="X")] = 10,
) -> None:
    """Recover frames from buckets.

    Example: dynghost reconstruct buckets.npy --patterns patterns.npy -o video.mp4
    """
    arguments = {name: value for name, value in locals().items() if name not in ("output", "fps")}
    from dynghost.files.exports import WRITERS

    check_output(output, WRITERS, [buckets, patterns])
    check_number("fps", fps, 0.01, 1000)
    result = dynghost.reconstruct(**arguments)
    result.save(output, fps)
    *leading, height, width = result.frames.shape
    facts = [
        f"{dimensions(leading or [1])} frame{'s' * (math.prod(leading) > 1)} of {height}x{width}"
    ]
    facts += [f"{name} {value}" for name, value in result.settings.items()]
    facts += [] if result.noise_std is None else [f"noise {result.noise_std:.3g}"]
    typer.echo(f"Wrote {output}: {', '.join(facts)}")
    for doubt in result.doubts:
        typer.echo(f"Warning: {doubt}", err=True)
