"""`dynghost reconstruct`."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer

import dynghost
from dynghost.cli.options import PATTERNS_HELP, option, progress_bar, say, with_flags
from dynghost.files.access import check_output
from dynghost.options.definitions import ReconstructCommandOptions, ReportOptions
from dynghost.options.signatures import take_options
from dynghost.startup import importing


@with_flags
def reconstruct(
    context: typer.Context,
    buckets: Annotated[
        str,
        typer.Argument(
            help="A recording; buckets in .npy, .npz, .mat, .h5, .tdms, .lvm or text; or time "
            "tags in those or .ptu. FILE:NAME picks a variable.",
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
    patterns: Annotated[str | None, option(PATTERNS_HELP, metavar="FILE|SPEC")] = None,
    **options: Unpack[ReconstructCommandOptions],
) -> None:
    """Recover frames from buckets.

    Example: dynghost reconstruct buckets.npy --patterns patterns.npy -o video.mp4
    """
    with importing():
        from dynghost.files.exports import check_export, export
        from dynghost.files.looks import Look
        from dynghost.files.videos import FASTEST

    reading = dict[str, Any](options)
    look, compare = take_options(Look, reading), reading.pop("compare", "")
    files = [buckets, patterns, *reading.values()]
    # A Path drops the slash that makes run_0.5/ a folder.
    output, folder = Path(target), target.endswith(("/", os.sep))
    suffix = "" if folder else output.suffix.lower()
    if is_report := suffix == ".html":
        check_output(output, [".html"], files)
        look.check_only(ReportOptions.__annotations__, f"{output}: a report")
    else:
        check_export(output, look, files, [compare] * bool(compare), folder)
    with importing():
        from dynghost.detectors import Analog
        from dynghost.pipeline.reconstruction import read_inputs
        from dynghost.views.comparison import comparisons

    with progress_bar("Frames") as (set_total, advance):

        def follow(job: Any) -> None:
            set_total(math.prod(job.leading))
            job.progress = advance

        if is_report:
            every = {**options, "command": context.obj, "progress": follow}
            job = dynghost.report(buckets, patterns, output=output, **every)
        else:
            inputs = read_inputs(buckets, patterns, **reading)
            follow(job := inputs.job())
            others = comparisons(buckets, inputs, job, compare)
            # A counter's response, a gain, a flat field and a reference are each divided out.
            plain = isinstance(inputs.options["detector"], Analog) and inputs.variance is None
            rescaled = reading.keys() & {"gain", "flat", "reference"}
            unit = "bucket units" if plain and not rescaled else None
            export(
                output, replace(job.exported(look), others=others, unit=unit), job.sources, folder
            )
    say(f"Wrote {output}: {job.summary()}")
    if (fps := look.fps) and fps > (fastest := FASTEST.get(suffix, fps)):
        say(f"It is slowed from {fps:g} to {fastest} frames a second, so that it can be played.")
    say(*(f"Repaired: {repair}" for repair in job.repairs))
    say(*(f"Warning: {doubt}" for doubt in job.doubts()), err=True)
