"""The report: one HTML file that needs nothing else."""

import math
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch

import dynghost
from dynghost.errors import check_number
from dynghost.files.access import PathLike, check_output, reading, write_text
from dynghost.files.arrays import Array, is_path
from dynghost.files.exports import grey_range
from dynghost.methods.catalogue import NETWORKS, UNTRAINED
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.job import Job
from dynghost.pipeline.reconstruction import Inputs, read_inputs
from dynghost.precision import single_precision
from dynghost.recordings import Recording
from dynghost.recordings.recording import is_recording
from dynghost.views.web import MAX_SIDE, picture, render

_MAX_BYTES, _MAX_FRAMES, _MAX_VALUES, _POINTS = 15e6, 600, 2**24, 1500
_OF_THE_RIG = ("detector", "stills", "gain", "flat")


class Panel(NamedTuple):
    title: str
    frames: Array
    scale: tuple[float, float]
    remark: str = ""

    @property
    def note(self) -> str:
        return f"black {self.scale[0]:.3g}, white {self.scale[1]:.3g}{self.remark}"


@single_precision()
def report(
    buckets: Any,
    patterns: Any = None,
    *,
    output: PathLike,
    compare: str | Sequence[str] = (),
    fps: float = 10,
    command: str | None = None,
    progress: Callable[[Job], None] = lambda job: None,
    **options: Any,
) -> Job:
    """Reconstruct as `reconstruct` does, and write a report. `compare` adds methods or models."""
    check_output(path := Path(output), [".html"], [buckets, patterns])
    check_number("fps", fps, 0.01, 1000)
    inputs = read_inputs(buckets, patterns, **options)
    names = compare.split(",") if isinstance(compare, str) else compare
    rivals = {name: _rival(inputs, name) for name in filter(None, map(str.strip, names))}
    progress(job := inputs.job())
    rows = job.buckets.flatten(0, 1).numpy()
    stride = math.ceil(
        len(rows) / max(1, min(_MAX_FRAMES, _MAX_VALUES // math.prod(job.shape[-2:])))
    )
    found = _kept(job, stride, extras=True)
    videos = {str(job.settings["method"]): found["frames"]}
    videos |= {
        f"{name}, to compare": _compared(rival, inputs, stride) for name, rival in rivals.items()
    }
    panels = _panels(videos, found.get("std"), _truth(buckets, job.shape, stride))

    pictures = [[picture(frame, *panel.scale) for frame in panel.frames] for panel in panels]
    more = math.ceil(sum(len(text) for part in pictures for text in part) / _MAX_BYTES)
    stride, kept = stride * more, range(0, len(rows), stride * more)
    data: dict[str, Any] = {
        "pictures": [part[::more] for part in pictures],
        "names": [_place(number, job) for number in kept],
        "buckets": [_curve(rows[number], 400) for number in kept],
        "trace": _curve(rows.ravel()),
        "misfit": "misfit" in found and {**_curve(found["misfit"]), "lost": [], "guide": 1},
        **{"frames": len(rows), "stride": stride, "fps": fps},
    }
    thinning = [f"Thinned to keep the file small: one frame in {stride} is shown."] * (stride > 1)
    thinning += [f"Pictures are reduced to {MAX_SIDE} pixels."] * (max(job.shape[-2:]) > MAX_SIDE)
    versions = [f"{part.__name__} {part.__version__}" for part in (dynghost, torch, np)]
    page = render(
        "report.html",
        title=os.path.basename(inputs.name),
        summary=job.summary(),
        doubts=job.doubts(),
        panels=panels,
        thinning=" ".join(thinning),
        noise="" if job.noise_std is None else f"The noise in a bucket is {job.noise_std:.3g}.",
        lost=f"{np.isnan(rows).sum():,} of {rows.size:,} were lost.",
        patterns=list(_patterns(inputs)),
        command=command or _call(buckets, patterns, {"compare": list(rivals), **options}),
        versions=", ".join([*versions, f"Python {platform.python_version()}"]),
        data=data,
    )
    write_text(path, page)
    return job


def _rival(inputs: Inputs, name: str) -> Reconstructor:
    known = name.lower() in (*UNTRAINED, *NETWORKS) or not (
        Path(name).suffix or name.lower() in ("general", "digits")
    )
    options = {key: value for key, value in inputs.options.items() if key in _OF_THE_RIG}
    options["method" if known else "model"] = name
    return Reconstructor(inputs.schedule, **options)


def _compared(rival: Reconstructor, inputs: Inputs, stride: int) -> Array:
    if rival.method.frame_by_frame and inputs.schedule.sets == 1:
        shown = inputs.buckets.reshape(-1, inputs.schedule.count)[::stride]
        if not np.isnan(shown).all():
            return rival(shown).frames
    return _kept(rival.job(inputs.buckets, times=inputs.times), stride, extras=False)["frames"]


def _kept(job: Job, stride: int, extras: bool) -> dict[str, Array]:
    """Every `stride`-th picture, and the misfit of all."""
    parts: dict[str, list[Array]] = {}
    done = 0
    for chunk in job.chunks(extras):
        for name, values in chunk.items():
            some = values if name == "misfit" else values[-done % stride :: stride].copy()
            parts.setdefault(name, []).append(some)
        done += len(chunk["frames"])
    return {name: np.concatenate(values) for name, values in parts.items()}


def _truth(source: Any, shape: tuple[int, ...], stride: int) -> Array | None:
    def some(truth: Any) -> Array | None:
        if truth is None or truth.shape != shape:
            return None
        numbers = range(0, math.prod(shape[:-2]), stride)
        return np.stack([truth[np.unravel_index(number, shape[:-2])] for number in numbers])

    if is_path(source) and is_recording(Path(source)):
        with reading(Path(source), "a recording"), h5py.File(source, "r") as file:
            return some(file.get("truth"))
    return some(source.truth) if isinstance(source, Recording) else None


def _panels(videos: dict[str, Array], std: Array | None, truth: Array | None) -> list[Panel]:
    def remark(frames: Array) -> str:
        return "" if truth is None else f"; MSE {np.mean((frames - truth) ** 2):.3g}"

    frames = next(iter(videos.values()))
    scale = grey_range(frames if truth is None else truth)
    first, *rivals = (Panel(name, video, scale, remark(video)) for name, video in videos.items())
    errors = {"uncertainty (std)": std, "error": None if truth is None else np.abs(frames - truth)}
    finite = [np.nan_to_num(values, posinf=0) for values in errors.values() if values is not None]
    white = max((grey_range(values)[1] for values in finite), default=0.0)
    panels = [first] + [Panel(name, v, (0, white)) for name, v in errors.items() if v is not None]
    if truth is not None:
        panels.insert(len(panels) - 1, Panel("truth", truth, scale))
    return panels + rivals


def _curve(values: Array, points: int = _POINTS) -> dict[str, Any]:
    """The range of each run of values, and the runs that have a lost one."""
    run = math.ceil(len(values) / points)
    runs = np.pad(values, (0, -len(values) % run), "edge").reshape(-1, run)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        ends = {"high": np.nanmax(runs, 1)} | ({"low": np.nanmin(runs, 1)} if run > 1 else {})
    lists = {k: [float(f"{x:.5g}") if np.isfinite(x) else None for x in v] for k, v in ends.items()}
    return {**lists, "lost": np.flatnonzero(np.isnan(runs).any(1)).tolist()}


def _place(number: int, job: Job) -> str:
    (sequences, length), (sequence, frame) = (
        job.buckets.shape[:2],
        divmod(number, job.buckets.shape[1]),
    )
    return f"sequence {sequence + 1}, " * (sequences > 1) + f"frame {frame + 1} of {length}"


def _patterns(inputs: Inputs) -> Iterator[tuple[int, str]]:
    count = inputs.schedule.count
    numbers = sorted({*range(min(count, 3)), *np.linspace(0, count - 1, 7).astype(int).tolist()})
    some = inputs.schedule.operator.take(torch.tensor(numbers)).numpy()
    scale = min(0.0, float(some.min())), grey_range(some)[1]
    return (
        (n + 1, picture(pattern, *scale, 160)) for n, pattern in zip(numbers, some, strict=True)
    )


def _call(buckets: Any, patterns: Any, options: dict[str, Any]) -> str:
    def shown(name: str, value: Any) -> str:
        simple = value is None or isinstance(value, bool | int | float | list | tuple)
        return repr(os.fspath(value)) if is_path(value) else repr(value) if simple else name

    words = [shown("buckets", buckets), shown("patterns", patterns), 'output="report.html"']
    return (
        f"dynghost.report({', '.join(words + [f'{k}={shown(k, v)}' for k, v in options.items()])})"
    )
