"""Every option of `reconstruct`, `report`, `live`, `info` and the outputs, each defined once.

To add one, give it an entry in the class of the code that reads it. It is then a keyword in Python
and a flag of the command, with the same help. None, or False for a switch, means "not given".
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict

import dynghost
from dynghost.files.access import PathLike


class SupportsArray(Protocol):
    """An array or a tensor."""

    def __array__(self) -> Any: ...


ArrayLike = SupportsArray | Sequence[Any]
Signal = PathLike | int | ArrayLike
"""What runs beside the buckets: a column's name or number, a variable, a file or an array."""
MethodLike = str | Callable[..., Any]
"""A method's name, or a function `f(buckets, patterns)` that gives frames."""


class Group(Enum):
    """The headings of a command's help, in their order."""

    COMMON = "Common options"
    PICTURES = "Figures, videos and reports"
    DETECTOR = "The detector and the light"
    CHANNELS = "Colour, spectra and complex buckets"
    TIME = "Timing"
    BUCKETS = "Reading a file of buckets"
    TRACES = "Cutting a raw trace into buckets"
    TAGS = "Counting photons from time tags"
    PATTERNS = "Reading a file of patterns"
    FAULTS = "A rig's faults"
    SOLVERS = "Solvers and devices"


class Option(NamedTuple):
    """What is said of an option besides its name and type.

    Attributes:
        group: Its heading in a command's help.
        help: Whole sentences that hold for Python and for the command.
        metavar: What stands for its value in a command's help. A switch has none.
        default: What happens without it, in a few words.
        python: More sentences, on values that only Python can give.
    """

    group: Group
    help: str
    metavar: str | None = None
    default: str | None = None
    python: str = ""


_OR_ARRAY = "It may also be an array in the buckets' shape."


class MethodName(TypedDict, total=False):
    method: Annotated[
        MethodLike | None,
        Option(
            Group.COMMON,
            "unrolled, gp, dgi, pinv, fista, iht, admm, or your own function as MODULE:NAME.",
            "NAME",
            "unrolled",
            "It may also be the function itself: f(buckets, patterns) gives frames.",
        ),
    ]


class RigOptions(TypedDict, total=False):
    """What the readings mean."""

    detector: Annotated[
        "PathLike | dynghost.Detector | None",
        Option(
            Group.COMMON,
            "analog; the photon counters snspd, spad and sipm; or a TOML file of your own.",
            "NAME",
            "a recording's own, or analog; for time tags, an ideal counter",
        ),
    ]
    window: Annotated[
        int | None,
        Option(
            Group.COMMON,
            "Make frames of this many buckets from a flat stream. The patterns repeat as needed.",
            "N",
        ),
    ]
    channels: Annotated[
        str | bool | Sequence[str | int] | None,
        Option(
            Group.CHANNELS,
            "The columns or variables that are channels, as R,G,B; or all, for the last axis. "
            "Buckets (..., M, C) then give frames (..., H, W, C).",
            "NAME,...",
            "a recording's own",
            "It may also be True for all, or a list.",
        ),
    ]
    wavelengths: Annotated[
        PathLike | ArrayLike | None,
        Option(
            Group.CHANNELS,
            "Of the channels: a variable, a file, a list, or the first and the last, as 400:700.",
            "NAME",
            "the file's own",
            "It may also be an array.",
        ),
    ]
    noise_std: Annotated[
        float | None,
        Option(Group.DETECTOR, "An analog detector's noise, in the readings' units.", "X", "found"),
    ]
    full_scale: Annotated[
        float | None,
        Option(Group.DETECTOR, "The reading at which an analog detector saturates.", "X"),
    ]
    gain: Annotated[
        float | None,
        Option(
            Group.DETECTOR,
            "The reading for one unit of light. It is negative for an inverting amplifier.",
            "X",
            "1, with the sign found",
        ),
    ]
    flat: Annotated[
        "PathLike | ArrayLike | dynghost.Recording | None",
        Option(Group.DETECTOR, "The buckets of a blank scene, to divide out uneven light.", "FILE"),
    ]


class SolverOptions(TypedDict, total=False):
    """For `fista`, `admm` and `iht`."""

    basis: Annotated[
        str | None,
        Option(
            Group.SOLVERS,
            "Where a solver takes the scene to be sparse: dct, wavelet or tv. "
            "admm also has tv3d, which uses time.",
            "NAME",
            "tv; for iht, dct",
        ),
    ]
    penalty: Annotated[
        str | None, Option(Group.SOLVERS, "The norm of fista and admm: l1 or l2.", "NAME", "l1")
    ]
    nonnegative: Annotated[
        bool | None,
        Option(
            Group.SOLVERS,
            "Have a solver allow no negative pixel.",
            default="unless the buckets rule it out",
        ),
    ]
    weight: Annotated[
        float | None,
        Option(Group.SOLVERS, "A factor on the weight that a solver finds for itself.", "X", "1"),
    ]
    iterations: Annotated[
        int | None, Option(Group.SOLVERS, "A solver's steps.", "N", "80; for tv3d, up to 200")
    ]


class AsRecordedOption(TypedDict, total=False):
    as_recorded: Annotated[
        bool, Option(Group.FAULTS, "Take the buckets as they are, and look for no faults to mend.")
    ]


class MethodOptions(AsRecordedOption, total=False):
    """How readings become frames."""

    model: Annotated[
        "PathLike | dynghost.Model | None",
        Option(
            Group.COMMON,
            "The network's weights: general, digits, or a file from `dynghost train`.",
            "NAME|FILE",
            "general",
        ),
    ]
    stills: Annotated[
        bool, Option(Group.COMMON, "The frames are unrelated pictures, and not a video.")
    ]
    timing: Annotated[
        str | None,
        Option(
            Group.TIME,
            "frozen if the scene stands still during a frame, sequential if it moves between "
            "patterns, or auto for whichever fits better.",
            "NAME",
            "auto",
        ),
    ]
    start: Annotated[
        int | None, Option(Group.FAULTS, "The pattern of the first bucket, from 0.", "N", "found")
    ]
    lag: Annotated[
        float | None,
        Option(Group.FAULTS, "The share of each bucket that leaks into the next.", "X", "found"),
    ]
    device: Annotated[
        str | None,
        Option(
            Group.SOLVERS,
            "Where to reconstruct: cpu, cuda, cuda:N, mps or auto. GPUs are untested.",
            "NAME",
            "cpu",
        ),
    ]


class SyncOption(TypedDict, total=False):
    sync: Annotated[
        Signal | None,
        Option(Group.FAULTS, "A column with a pulse at the first pattern of each cycle.", "NAME"),
    ]


class SampleOptions(SyncOption, total=False):
    """What traces and time tags have in common."""

    decimal: Annotated[
        str | None,
        Option(Group.BUCKETS, "point or comma, for text that doesn't show which.", "NAME"),
    ]
    dtype: Annotated[
        Any,
        Option(
            Group.BUCKETS,
            "The numbers in a raw binary file: int16, float32, '>f8', or 2int16 for two channels.",
            "TYPE",
        ),
    ]
    skip: Annotated[
        float | None,
        Option(
            Group.TRACES,
            "Drop this many samples of each pattern while the signal settles or, below 1, this "
            "share of them.",
            "N",
        ),
    ]


class BucketFileOptions(SampleOptions, total=False):
    """What a lab's file of buckets holds. `recordings.options.FileOptions` reads them."""

    column: Annotated[
        str | int | None,
        Option(
            Group.BUCKETS,
            "The buckets' column: its name, its number from 1, or all if each is a frame.",
            "NAME",
            "the only one that fits",
        ),
    ]
    quadratures: Annotated[
        str | bool | Sequence[str | int] | None,
        Option(
            Group.CHANNELS,
            "Make complex buckets of two columns, as X,Y, or of three or more even phase steps.",
            "NAME,...",
            python="It may also be True for the whole last axis, or a list.",
        ),
    ]
    reference: Annotated[
        Signal | None,
        Option(
            Group.BUCKETS,
            "Divide by this column, variable or file, from a detector that watches the source.",
            "NAME",
            python=_OR_ARRAY,
        ),
    ]
    times: Annotated[
        Signal | None,
        Option(
            Group.TIME,
            "A column, variable or file of time stamps in any unit, for each bucket or each frame.",
            "NAME",
            "evenly spaced",
            "It may also be an array.",
        ),
    ]
    trigger: Annotated[
        Signal | None,
        Option(Group.TRACES, "Cut the trace at this column's edges.", "NAME", python=_OR_ARRAY),
    ]
    edge: Annotated[
        str | None,
        Option(
            Group.TRACES,
            "The trigger's edges that count: rising, falling or both; for a gate, high or low.",
            "NAME",
            "found",
        ),
    ]
    samples_per_pattern: Annotated[
        float | None,
        Option(Group.TRACES, "Cut the trace evenly. The number may be fractional.", "N"),
    ]


_OR_STAMPS = "It may also be an array of their times."


class TagOptions(TypedDict, total=False):
    """How photons' time stamps become buckets. `recordings.tags.options.Tagging` reads them."""

    marker: Annotated[
        Signal | None,
        Option(
            Group.TAGS,
            "The channel, variable or file with a pulse at the start of each pattern.",
            "NAME",
            "the only one that fits",
            _OR_STAMPS,
        ),
    ]
    marker_end: Annotated[
        Signal | None,
        Option(
            Group.TAGS,
            "The one with a pulse at the end of each pattern.",
            "NAME",
            "the next marker",
            _OR_STAMPS,
        ),
    ]
    photon_channel: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            Group.TAGS,
            "The detector's channel. 1+2 adds two, and 1,2 keeps them apart.",
            "NAME,...",
            "each that fires at random",
        ),
    ]
    time_unit: Annotated[
        str | float | None,
        Option(
            Group.TAGS,
            "The unit of the stamps: ps, ns, us, ms, s, or a step such as 81ps.",
            "UNIT",
            "the file's",
            "It may also be a number of seconds.",
        ),
    ]
    gate_ns: Annotated[
        str | Sequence[Any] | None,
        Option(
            Group.TAGS,
            "Count only photons with these delays after the laser's pulse, as 2:5. "
            "Several gates, as 2:5,5:8, are channels.",
            "FROM:TO",
            python="It may also be a pair, or a list of pairs.",
        ),
    ]
    laser: Annotated[
        Signal | None,
        Option(Group.TAGS, "The channel of the laser's pulses.", "NAME", "found", _OR_STAMPS),
    ]
    laser_period_ns: Annotated[
        float | None,
        Option(Group.TAGS, "The laser's period, if not all of its pulses are recorded.", "X"),
    ]
    delay_unit: Annotated[
        str | float | None,
        Option(Group.TAGS, "The unit of a column of delays.", "UNIT", "the file's, or the stamps'"),
    ]


class PatternFileOptions(TypedDict, total=False):
    """How patterns lie in their file. `patterns.sources.Storage` reads them."""

    pattern_axis: Annotated[
        str | int | None,
        Option(
            Group.PATTERNS,
            "The axis that counts the patterns: first or last.",
            "NAME",
            "first; in .mat, last",
        ),
    ]
    shape: Annotated[
        str | tuple[int, int] | None,
        Option(Group.PATTERNS, "The height and width of flattened patterns, as 32x48.", "HxW"),
    ]
    pixel_order: Annotated[
        str | None,
        Option(
            Group.PATTERNS,
            "Whether patterns were flattened by row or by column.",
            "NAME",
            "row; in .mat, column",
        ),
    ]
    crop: Annotated[
        str | None,
        Option(Group.PATTERNS, "The rows and columns to keep, as 0:768,128:896.", "ROWS,COLUMNS"),
    ]
    bin: Annotated[int | None, Option(Group.PATTERNS, "Sum the pixels N by N.", "N")]
    pairs: Annotated[bool, Option(Group.PATTERNS, "Each pattern was followed by its complement.")]
    bits: Annotated[
        int | None,
        Option(Group.PATTERNS, "24 if a colour picture packs 24 patterns, or 8 if it is one.", "N"),
    ]
    zero: Annotated[
        str | None,
        Option(
            Group.PATTERNS,
            "What 0 is in a TIFF that is tagged white-is-zero: black or white.",
            "NAME",
        ),
    ]


class FaultOptions(TypedDict, total=False):
    """What `simulate` spoils each sequence with. `detectors.faults.Faults` reads them."""

    start: Annotated[
        int | None, Option(Group.FAULTS, "Start the trace at this pattern, counted from 0.", "N")
    ]
    missed: Annotated[int | None, Option(Group.FAULTS, "Miss this many samples.", "N")]
    doubled: Annotated[int | None, Option(Group.FAULTS, "Record this many samples twice.", "N")]
    lag: Annotated[
        float | None, Option(Group.FAULTS, "Leak this share of each bucket into the next.", "X")
    ]
    spikes: Annotated[
        float | None, Option(Group.FAULTS, "Add a spike to this share of the buckets.", "X")
    ]
    dead: Annotated[int | None, Option(Group.FAULTS, "Make this many patterns always read 0.", "N")]
    drift: Annotated[
        float | None,
        Option(Group.FAULTS, "Let the lamp drift by this share, from least to most.", "X"),
    ]
    hum: Annotated[
        float | None, Option(Group.FAULTS, "Add mains hum of this share of the RMS bucket.", "X")
    ]
    inverted: Annotated[bool, Option(Group.FAULTS, "Make the readings fall with the light.")]
    complements_first: Annotated[
        bool, Option(Group.FAULTS, "Show each complement before its pattern.")
    ]


class CompareOption(TypedDict, total=False):
    compare: Annotated[
        MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike] | None,
        Option(
            Group.PICTURES,
            "More methods or models to show in a report or a figure, or truth.",
            "NAME,...",
            python="It may also be a list of names and functions, or a dict of them by title.",
        ),
    ]


class ResultsOption(TypedDict, total=False):
    compare: Annotated[
        "Mapping[str, dynghost.Reconstruction | ArrayLike] | None",
        Option(Group.PICTURES, "More results or arrays of the same shape to show, by title."),
    ]


class FramesOption(TypedDict, total=False):
    frames: Annotated[
        str | int | slice | ArrayLike | None,
        Option(
            Group.PICTURES,
            "The frames to show, from 0, as 0,5,10 or 0:40:10.",
            "LIST",
            "all; in a figure, five",
            "It may also be a number, a list or a slice.",
        ),
    ]


class FpsOption(TypedDict, total=False):
    fps: Annotated[
        float | None,
        Option(
            Group.PICTURES,
            "The rig's frames a second, for the times in a figure and the pace of a video.",
            "X",
            "no times, and a pace of 10",
        ),
    ]


class PictureOptions(TypedDict, total=False):
    """What figures and reports have in common. `files.looks.Look` reads them."""

    cmap: Annotated[
        str | None, Option(Group.PICTURES, "A Matplotlib colour map, as viridis.", "NAME", "gray")
    ]
    range: Annotated[
        str | Sequence[float | None] | None,
        Option(
            Group.PICTURES,
            "The values at the ends of the colours, as 0:1.5.",
            "LOW:HIGH",
            python="It may also be a pair.",
        ),
    ]
    pixel_size: Annotated[
        str | None,
        Option(Group.PICTURES, "A pixel's width in the scene, as 50um, for a scale bar.", "LENGTH"),
    ]
    show: Annotated[
        str | float | None,
        Option(
            Group.PICTURES,
            "One channel by its name, wavelength or number from 1, or their mean. Of complex "
            "frames: magnitude, phase, real or imaginary.",
            "NAME",
            "three channels in colour",
        ),
    ]
    uncertainty: Annotated[bool, Option(Group.PICTURES, "Add each pixel's error to a figure.")]


class FigureOptions(PictureOptions, total=False):
    title: Annotated[str | None, Option(Group.PICTURES, "A figure's title.", "TEXT")]


class ExportOptions(FramesOption, FigureOptions, total=False):
    """Of `Job.save`."""

    zoom: Annotated[
        int | None,
        Option(Group.PICTURES, "Enlarge a video by this factor.", "N", "to 256 pixels or more"),
    ]


class SaveOptions(ExportOptions, ResultsOption):
    """Of `Reconstruction.save`."""


class PlotOptions(FpsOption, FigureOptions, ResultsOption):
    """Of `Reconstruction.plot`."""


class ReconstructorOptions(MethodOptions, RigOptions, SolverOptions):
    """Of `Reconstructor`."""


class CountOptions(TagOptions, SampleOptions, AsRecordedOption):
    """Of `count_photons`."""


class InfoOptions(RigOptions, BucketFileOptions, TagOptions, PatternFileOptions):
    """Of `info`."""


class ReconstructOptions(ReconstructorOptions, BucketFileOptions, TagOptions, PatternFileOptions):
    """Of `reconstruct`."""


class LiveOptions(MethodName, ReconstructorOptions, SyncOption, PatternFileOptions):
    """Of `live`."""


class ReportOptions(MethodName, ReconstructOptions, CompareOption, FpsOption, PictureOptions):
    """Of `report`."""


class ReconstructCommandOptions(ReportOptions, ExportOptions):
    """Of `dynghost reconstruct`, which writes reports, figures, videos and numbers."""
