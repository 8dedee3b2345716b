"""`dynghost live`."""

import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import dynghost
from dynghost.cli import lab, options
from dynghost.cli.options import option, say


def live(
    source: Annotated[
        str, typer.Argument(help="A growing text file, or - for standard input.", metavar="[FILE]")
    ] = "-",
    patterns: Annotated[str | None, option(options.PATTERNS_HELP)] = None,
    demo: Annotated[bool, option("Run a simulated rig.", "--demo")] = False,
    record: Annotated[Path | None, option("Keep every bucket, in .h5.", metavar="FILE")] = None,
    host: Annotated[str, option("The address to listen on.", metavar="NAME")] = "127.0.0.1",
    port: Annotated[int, option("0 takes any free one.", metavar="N")] = 8642,
    browser: Annotated[bool, option("Open the page.", "--open")] = False,
    seconds: Annotated[float | None, option("Stop after this long.", metavar="N")] = None,
    method: options.Method = None,
    model: options.Model = None,
    detector: Annotated[str | None, option(options.DETECTOR_HELP, metavar="NAME")] = None,
    noise_std: options.NoiseStd = None,
    full_scale: options.FullScale = None,
    gain: lab.Gain = None,
    sync: lab.Sync = None,
    start: lab.Start = None,
    lag: lab.Lag = None,
    as_recorded: lab.AsRecorded = False,
    pattern_axis: lab.PatternAxis = None,
    shape: lab.Shape = None,
    pixel_order: lab.PixelOrder = None,
    crop: lab.Crop = None,
    bin: lab.Bin = None,
    pairs: lab.Pairs = False,
    bits: lab.Bits = None,
    zero: lab.Zero = None,
) -> None:
    """Watch buckets become video in a browser: one number, or one frame, a line.

    Example: dynghost live --demo
    """
    arguments = {name: value for name, value in locals().items() if name != "browser"}

    def started(address: str) -> None:
        with suppress(BrokenPipeError):  # Nobody reading the output is no reason to lose buckets.
            say(f"Open {address} and stop with Ctrl-C")
        if browser:
            webbrowser.open(address)

    def warned(line: str) -> None:
        with suppress(BrokenPipeError):
            say(line, err=True)

    run = dynghost.live(**arguments, started=started, warned=warned)
    kept = f"; wrote {record}" if record and record.exists() else ""
    above = f", after a heading of {run.heading} line(s)" * (run.heading > 0)
    say(f"{run.frames} frames, {run.garbled} garbled lines, {run.lost} lost buckets{above}{kept}")
    say(*(f"Repaired: {repair}" for repair in run.camera.repairs))
