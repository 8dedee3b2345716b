"""`dynghost demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import dynghost
from dynghost.cli.options import option
from dynghost.files.access import make_folder
from dynghost.startup import importing


def demo(
    output: Annotated[
        Path, option("The folder to write to.", "--output", "-o", metavar="DIR")
    ] = Path("dynghost-demo"),
) -> None:
    """See video recovered from 188 buckets a frame. Needs no data and no training.

    Example: dynghost demo -o my-demo
    """
    make_folder(output)
    with importing():
        from dynghost.scenes.showcase import pendulum
        from dynghost.views.panels import write_panels

    typer.echo("Measuring a pendulum: 48 frames of 128x128, 188 buckets each, at 50 dB")
    truth, spec = pendulum(48, 128), "hadamard:size=128,count=188"
    fixed, video = (dynghost.simulate(truth, s, snr=50) for s in (spec, f"{spec},order=video"))
    video.save(output / "recording.h5")
    panels = {"the scene": truth}
    for title, recording, method in (
        ("DGI", fixed, "dgi"),
        ("one fixed set", fixed, None),
        ("patterns for video", video, None),
    ):
        result = dynghost.reconstruct(recording, method=method)
        scores, panels[title] = dynghost.evaluate(result, recording), result.frames
        typer.echo(f"  {title:<19} MSE {scores['mse']:.4f}  SSIM {scores['ssim']:.3f}")
    doubled = {title: frames.repeat(2, 1).repeat(2, 2) for title, frames in panels.items()}
    write_panels(output / "demo.gif", doubled)
    typer.echo(f"Wrote {output / 'demo.gif'}")
    source, report = output / "recording.h5", output / "report.html"
    words = ["dynghost", "reconstruct", str(source), "--compare", "gp,dgi", "-o", str(report)]
    dynghost.report(source, output=report, compare="gp,dgi", command=shlex.join(words))
    typer.echo(f"Open {report}")
