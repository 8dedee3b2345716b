"""Options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

PATTERNS_HELP = (
    "An array file, a folder of pictures, or a spec: fibre, speckle, hadamard, cosine, stone, "
    "fourier or random, with count, size, seed, order, steps, pairs."
)
DETECTOR_HELP = "analog, snspd, spad, sipm, or a TOML file."
SCENES_HELP = "mnist, kvasir, shapes, mixed, or the path of a video, TIFF stack, picture or folder."


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        # A name from a user's file may hold line breaks or terminal escapes.
        typer.echo("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), err=err)


@contextmanager
def progress_bar(title: str) -> Iterator[tuple[Callable[[int], None], Callable[[float], None]]]:
    """A bar on a terminal: what sets its total, which is 1 until then, and what advances it."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=1)
        yield (lambda total: bar.update(task, total=total)), (lambda done: bar.advance(task, done))


Method = Annotated[
    str | None, option("unrolled (the default), gp, dgi, pinv, fista, iht or admm.", metavar="NAME")
]
Model = Annotated[
    str | None,
    option("general (the default), digits, or a file from `dynghost train`.", metavar="NAME|FILE"),
]
Detector = Annotated[str, option(DETECTOR_HELP, metavar="NAME")]
Photons = Annotated[
    float | None,
    option("Mean photons a bucket, for a photon counter.  [default: 100]", metavar="N"),
]
Snr = Annotated[float | None, option("Gaussian noise, as signal over noise.", metavar="DB")]
NoiseStd = Annotated[
    float | None, option("Gaussian noise, as a deviation in bucket units.", metavar="X")
]
RelativeNoise = Annotated[
    float | None,
    option(
        "Gaussian noise, as a fraction of full scale, and clipping. The paper: 0.05.", metavar="X"
    ),
]
FullScale = Annotated[
    float | None, option("The reading at which the analog channel saturates.", metavar="X")
]
Lost = Annotated[float, option("The fraction of buckets lost.", metavar="X")]
Motion = Annotated[
    str | None,
    option(
        "linear, oscillatory, random-walk, circular, accelerating, stop-and-go or any.",
        metavar="NAME",
    ),
]
Speed = Annotated[float | None, option("Pixels a frame.", metavar="PX")]
Data = Annotated[
    Path | None, option("The root of the data sets, or one set's folder.", metavar="DIR")
]
Seed = Annotated[int, option("The same seed gives the same result.", metavar="N")]
