"""`dynghost reconstruct`."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import dynghost
from dynghost.cli import lab, options, pictures
from dynghost.cli.options import option, progress_bar, say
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
    target: Annotated[
        str,
        option(
            "A report (.html), a figure (.png, .pdf, .svg), a video (.gif, .mp4), the numbers "
            "(.npy, .npz, .h5, .mat, .tif), or a folder for 16-bit frames.",
            "--output",
            "-o",
            metavar="PATH",
        ),
    ],
    patterns: Annotated[str | None, option(options.PATTERNS_HELP)] = None,
    method: options.Method = None,
    model: options.Model = None,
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
    compare: pictures.Compare = "",
    frames: pictures.Frames = None,
    uncertainty: pictures.Uncertainty = False,
    cmap: pictures.Cmap = None,
    range: pictures.Range = None,
    pixel_size: pictures.PixelSize = None,
    fps: pictures.Fps = None,
    zoom: pictures.Zoom = None,
    title: pictures.Title = None,
) -> None:
    """Recover frames from buckets.

    Example: dynghost reconstruct buckets.npy --patterns patterns.npy -o video.mp4
    """
    arguments = dict(locals())
    for name in ("context", "target", "compare"):
        del arguments[name]
    from dynghost.files.exports import check_export, export
    from dynghost.files.looks import Look
    from dynghost.files.videos import FASTEST

    shown = {name: arguments.pop(name) for name in vars(Look())}
    look, files = Look(**shown), [buckets, patterns, flat, trigger, reference, times, sync]
    # A Path drops the slash that makes run_0.5/ a folder.
    output, folder = Path(target), target.endswith(("/", os.sep))
    suffix = "" if folder else output.suffix.lower()
    if is_report := suffix == ".html":
        check_output(output, [".html"], files)
    else:
        check_export(output, look, files, [compare] * bool(compare), folder)
    from dynghost.detectors import Analog
    from dynghost.pipeline.reconstruction import read_inputs
    from dynghost.views.comparison import comparisons

    with progress_bar("Frames") as (set_total, advance):

        def follow(job: Any) -> None:
            set_total(math.prod(job.shape[:-2]))
            job.progress = advance

        if is_report:
            extras = {"compare": compare, "command": context.obj, "progress": follow}
            job = dynghost.report(output=output, **extras, **shown, **arguments)
        else:
            inputs = read_inputs(**arguments)
            follow(job := inputs.job())
            others = comparisons(buckets, inputs, job, compare)
            # A counter's response, a gain, a flat field and a reference are each divided out.
            plain = isinstance(inputs.options["detector"], Analog)
            unit = "bucket units" if plain and not (gain or flat or reference) else None
            export(
                output, replace(job.exported(look), others=others, unit=unit), job.sources, folder
            )
    say(f"Wrote {output}: {job.summary()}")
    if fps and fps > (fastest := FASTEST.get(suffix, fps)):
        say(f"It is slowed from {fps:g} to {fastest} frames a second, so that it can be played.")
    say(*(f"Repaired: {repair}" for repair in job.repairs))
    say(*(f"Warning: {doubt}" for doubt in job.doubts()), err=True)
