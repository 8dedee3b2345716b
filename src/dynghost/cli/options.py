"""Options that several commands share, and the flags of those that Python has too."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from dynghost.options.definitions import Group, ReconstructCommandOptions
from dynghost.options.signatures import Entry, entries, only_given, split_signature

PATTERNS_HELP = (
    "An array file, a folder of pictures, or a spec: fibre, speckle, hadamard, cosine, stone, "
    "fourier or random, with count, size, seed, order, steps, pairs."
)
DETECTOR_HELP = "analog, snspd, spad, sipm, or a TOML file."
SCENES_HELP = "mnist, kvasir, shapes, mixed, or the path of a video, TIFF stack, picture or folder."


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each of its `**options`. It gets only those that are used."""
    named, known = split_signature(command)
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=entry.unset,
            annotation=Annotated[_parsed_as(entry), _flag(entry, entry.option.group.value)],
        )
        for name, entry in known.items()
    ]

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**only_given(arguments, known))

    vars(run)["__signature__"] = inspect.Signature(named + flags)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in named + flags}
    return run


def shared(name: str) -> Any:
    """The flag of one of `reconstruct`'s options, for another command."""
    return _flag(entries(ReconstructCommandOptions)[name])


def _flag(entry: Entry, heading: str | None = None) -> Any:
    _, help, metavar, default, _ = entry.option
    # Left to itself, Typer would add a --no- form of each switch.
    names = [f"--{entry.name.replace('_', '-')}"] * (entry.type is bool)
    help += f"  [default: {default}]" if default else ""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=heading)


def _parsed_as(entry: Entry) -> Any:
    """Numbers and switches are parsed. Everything else reaches the library as text."""
    plain = {*(get_args(entry.type) or [entry.type])} <= {bool, int, float, type(None)}
    return entry.type if plain else str | None


class GroupedCommand(TyperCommand):
    """Lists its options under the headings of their groups."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        headings = {p: getattr(p, "rich_help_panel", None) for p in self.get_params(ctx)}
        usual = Group.COMMON.value if any(headings.values()) else "Options"
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], usual: []}
        for parameter, heading in headings.items():
            if record := parameter.get_help_record(ctx):
                heading = "Arguments" if parameter.param_type_name == "argument" else heading
                sections.setdefault(heading or usual, []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        # A name from a user's file may hold line breaks or terminal escapes.
        typer.echo("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), err=err)


@contextmanager
def progress_bar(title: str) -> Iterator[tuple[Callable[[int], None], Callable[[float], None]]]:
    """A bar on a terminal: what sets its total, which is 1 until then, and what advances it."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield (lambda total: None), (lambda done: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield (lambda total: bar.update(task, total=total)), (lambda done: bar.advance(task, done))


Method = Annotated[str | None, shared("method")]
Model = Annotated[str | None, shared("model")]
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
FullScale = Annotated[float | None, shared("full_scale")]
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
