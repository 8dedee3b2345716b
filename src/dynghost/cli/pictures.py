"""The options that say how frames become pictures."""

from typing import Annotated

from dynghost.cli.options import option

Compare = Annotated[
    str, option("More methods or models, or truth, for a report or a figure.", metavar="NAME,...")
]
Frames = Annotated[
    str | None,
    option(
        "Which to show, from 0: 0,5,10 or 0:40:10.  [default: all; in a figure, 5]", metavar="LIST"
    ),
]
Uncertainty = Annotated[bool, option("Add each pixel's error to a figure.", "--uncertainty")]
Cmap = Annotated[
    str | None, option("A Matplotlib colour map, such as viridis.  [default: gray]", metavar="NAME")
]
Range = Annotated[str | None, option("The values at the ends of the colours.", metavar="LOW:HIGH")]
PixelSize = Annotated[
    str | None, option("A pixel's width in the scene, as 50um: adds a scale bar.", metavar="LENGTH")
]
Fps = Annotated[
    float | None,
    option("Frames a second: a video's pace (10), and the times in a figure.", metavar="X"),
]
Zoom = Annotated[
    int | None, option("Enlarge a video N times.  [default: to 256 pixels or more]", metavar="N")
]
Title = Annotated[str | None, option("Of a figure.", metavar="TEXT")]
