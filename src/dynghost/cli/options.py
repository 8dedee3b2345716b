"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

PATTERNS_HELP = (
    "An array file, or a spec: fibre, speckle, hadamard or random, with count, size, seed."
)
DETECTOR_HELP = "analog, snspd, spad, sipm, or a TOML file."
SCENES_HELP = "mnist, kvasir, shapes, mixed, or the path of a video, TIFF stack, picture or folder."


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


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
