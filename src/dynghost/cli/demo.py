"""`dynghost demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import dynghost
from dynghost.cli.options import option
from dynghost.files.access import make_folder


def demo(
    output: Annotated[
        Path, option("The folder to write to.", "--output", "-o", metavar="DIR")
    ] = Path("dynghost-demo"),
) -> None:
    """See video recovered from 188 buckets a frame. Needs no data and no training.

    Example: dynghost demo -o my-demo
    """
    make_folder(output)
    from dynghost.views.panels import write_panels

    typer.echo("Measuring moving shapes: 48 frames of 256x256, 188 buckets each, at 50 dB")
    recording = dynghost.simulate(
        "shapes", "speckle", frames=48, snr=50, motion="linear", speed=4, seed=3
    )
    recording.save(output / "recording.h5")
    assert recording.truth is not None
    panels = {"truth": recording.truth}
    for method in ("dgi", None):
        result = dynghost.reconstruct(recording, method=method)
        scores, name = dynghost.evaluate(result, recording), result.settings["method"]
        typer.echo(f"  {name:<9} MSE {scores['mse']:.4f}  SSIM {scores['ssim']:.3f}")
        panels[name if method else f"{name} (the default)"] = result.frames
    write_panels(output / "demo.gif", panels)
    typer.echo(f"Wrote {output / 'demo.gif'}")
    source, report = output / "recording.h5", output / "report.html"
    words = ["dynghost", "reconstruct", str(source), "--compare", "gp,dgi", "-o", str(report)]
    dynghost.report(source, output=report, compare="gp,dgi", command=shlex.join(words))
    typer.echo(f"Open {report}")
