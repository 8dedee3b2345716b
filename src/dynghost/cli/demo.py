"""`dynghost demo`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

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
        import numpy as np

        from dynghost.scenes.showcase import pendulum
        from dynghost.views.panels import write_panels
        from dynghost.views.report import report

    typer.echo("Measuring a pendulum: 48 frames of 128x128, 188 buckets each, at 50 dB")
    truth, spec = pendulum(48, 128), "hadamard:size=128,count=188"
    fixed, video = (dynghost.simulate(truth, s, snr=50) for s in (spec, f"{spec},order=video"))
    video.save(source := output / "recording.h5")
    panels, page, runs = {"the scene": truth}, output / "report.html", list[Any]()

    def show(title: str, frames: Any) -> None:
        scores, panels[title] = dynghost.evaluate(frames, truth), frames
        typer.echo(f"  {title:<19} MSE {scores['mse']:.4f}  SSIM {scores['ssim']:.3f}")

    def keep_frames(job: Any) -> None:
        job.observe = runs.append

    show("DGI", dynghost.reconstruct(fixed, method="dgi").frames)
    show("one fixed set", dynghost.reconstruct(fixed).frames)
    words = ["dynghost", "reconstruct", str(source), "--compare", "gp,dgi", "-o", str(page)]
    report(source, output=page, compare="gp,dgi", command=shlex.join(words), progress=keep_frames)
    show("patterns for video", np.concatenate(runs))
    doubled = {title: frames.repeat(2, 1).repeat(2, 2) for title, frames in panels.items()}
    write_panels(output / "demo.gif", doubled)
    typer.echo(f"Wrote {output / 'demo.gif'}")
    typer.echo(f"Open {page}")
