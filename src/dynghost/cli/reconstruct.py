"""`dynghost reconstruct`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

import dynghost
from dynghost.cli import lab, options
from dynghost.cli.options import option, progress_bar, say
from dynghost.errors import InputError, check_number
from dynghost.files.access import check_output


def reconstruct(
    context: typer.Context,
    buckets: Annotated[
        str,
        typer.Argument(
            help="A recording; or buckets in .npy, .npz, .mat, .h5, .tdms, .lvm or text. "
            "FILE:NAME picks a variable.",
            metavar="INPUT",
        ),
    ],
    output: Annotated[
        Path,
        option(
            ".npy, .npz, .h5, .mat, .tif, .gif, .mp4, or .html for a report.",
            "--output",
            "-o",
            metavar="FILE",
        ),
    ],
    patterns: Annotated[str | None, option(options.PATTERNS_HELP)] = None,
    method: options.Method = None,
    model: options.Model = None,
    compare: Annotated[
        str, option("More methods or models, for a report.", metavar="NAME,...")
    ] = "",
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
    window: lab.Window = None,
    times: lab.Times = None,
    column: lab.Column = None,
    trigger: lab.Trigger = None,
    edge: lab.Edge = None,
    samples_per_pattern: lab.SamplesPerPattern = None,
    skip: lab.Skip = None,
    reference: lab.Reference = None,
    sync: lab.Sync = None,
    start: lab.Start = None,
    lag: lab.Lag = None,
    as_recorded: lab.AsRecorded = False,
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
    gain: lab.Gain = None,
    flat: Annotated[
        str | None, option("Buckets of a blank scene: divide out uneven light.", metavar="FILE")
    ] = None,
    basis: Annotated[
        str | None,
        option(
            "For a solver: dct, wavelet or tv; for admm also tv3d, which uses time.", metavar="NAME"
        ),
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
    device: Annotated[str, option("cpu or cuda.", metavar="NAME")] = "cpu",
    fps: Annotated[float, option("Frames a second of a video or report.", metavar="X")] = 10,
) -> None:
    """Recover frames from buckets.

    Example: dynghost reconstruct buckets.npy --patterns patterns.npy -o video.mp4
    """
    arguments = dict(locals())
    for name in ("context", "output", "fps", "compare"):
        del arguments[name]
    from dynghost.files.exports import WRITERS

    inputs = [buckets, patterns, flat, trigger, reference, times, sync]
    check_output(output, [*WRITERS, ".html"], inputs)
    check_number("fps", fps, 0.01, 1000)
    if compare and output.suffix.lower() != ".html":
        raise InputError(f"{output}: --compare is for a report; end the name in .html")
    from dynghost.pipeline.reconstruction import read_inputs

    with progress_bar("Frames") as (set_total, advance):

        def follow(job: Any) -> None:
            set_total(math.prod(job.shape[:-2]))
            job.progress = advance

        if output.suffix.lower() == ".html":
            extras = {"compare": compare, "fps": fps, "command": context.obj, "progress": follow}
            job = dynghost.report(output=output, **extras, **arguments)
        else:
            follow(job := read_inputs(**arguments).job())
            job.save(output, fps)
    say(f"Wrote {output}: {job.summary()}")
    say(*(f"Repaired: {repair}" for repair in job.repairs))
    say(*(f"Warning: {doubt}" for doubt in job.doubts()), err=True)
