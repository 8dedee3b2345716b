"""What a result is shown beside: other methods, and the scene of a simulation."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dynghost.errors import InputError
from dynghost.files.access import reading
from dynghost.files.arrays import Array, is_path
from dynghost.files.hdf5 import open_hdf5
from dynghost.files.looks import Look
from dynghost.methods.models import SHIPPED
from dynghost.methods.own import by_title, is_own, method_name
from dynghost.options.definitions import MethodLike
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.job import Job
from dynghost.pipeline.reconstruction import Inputs
from dynghost.recordings import Recording
from dynghost.recordings.recording import is_recording

FrameSource = Callable[[Sequence[int]], Array]
"""Gives the frames with these rising numbers, counted through all sequences: (n, H, W, ...)."""
TRUTH = "truth"
_RIG_OPTIONS = ("detector", "stills", "gain", "flat", "channels")


def comparisons(source: Any, inputs: Inputs, job: Job, methods: Any) -> dict[str, FrameSource]:
    """The frames of each of `methods` by its title, from buckets that are mended as `job`'s.

    `methods` is the option `compare`. The name "truth" stands for the scene that `source` holds.
    """
    found: dict[str, FrameSource] = {}
    for title, method in by_title(methods, [TRUTH]).items():
        if not (isinstance(method, str) and method.lower() == TRUTH):
            found[title] = partial(_reconstructed, _camera(inputs, job, method), inputs, job)
        elif truth := truth_of(source, job):
            found[TRUTH] = truth
        else:
            raise InputError(f"{inputs.name}: holds no truth; leave that out of --compare")
    return found


def truth_of(source: Any, job: Job) -> FrameSource | None:
    """The scene that a recording holds, if it has one for each frame. A file's stays on disk."""
    leading = job.leading

    def frames(numbers: Sequence[int]) -> Array:
        def some(truth: Any) -> Array:
            return np.stack([truth[np.unravel_index(number, leading)] for number in numbers])

        return _stored(source, lambda truth, _: some(truth))

    shape = _stored(source, lambda truth, _: getattr(truth, "shape", None))
    return frames if shape == job.shape else None


def is_simulated(source: Any) -> bool:
    """Whether `source` is a recording that `simulate` or the live demo made."""
    return bool(_stored(source, lambda _, settings: "scene" in settings))


def _stored(source: Any, read: Callable[[Any, Any], Any]) -> Any:
    """What `read` makes of a recording's truth and settings; None for any other source."""
    if is_path(source) and is_recording(Path(source)):
        with reading(Path(source), "a recording"), open_hdf5(Path(source)) as file:
            return read(file.get("truth"), json.loads(file.attrs["settings"]))
    return read(source.truth, source.settings) if isinstance(source, Recording) else None


def _camera(inputs: Inputs, job: Job, method: MethodLike) -> Reconstructor:
    name = method_name(method).lower()
    is_model = not is_own(method) and (Path(name).suffix or name in SHIPPED)
    options = {key: value for key, value in inputs.options.items() if key in _RIG_OPTIONS}
    options["model" if is_model else "method"] = method
    assert job.mender
    # The job has settled which way the patterns are read.
    camera = Reconstructor(job.mender.schedule, as_recorded=True, **options)
    if job.repairs:
        camera.mender = replace(job.mender, rivals=())
    return camera


def _reconstructed(
    camera: Reconstructor, inputs: Inputs, first: Job, numbers: Sequence[int]
) -> Array:
    if (
        camera.method.frame_by_frame
        and inputs.schedule.sets == 1
        and not first.repairs
        and inputs.variance is None
    ):
        shown = inputs.buckets.reshape(-1, inputs.schedule.count, *first.planes.tail)[list(numbers)]
        if not np.isnan(shown).all():
            return camera(shown).frames
    job = camera.job(inputs.buckets, times=inputs.times, sync=inputs.sync, variance=inputs.variance)
    return job.exported(Look()).pick(numbers)["frames"]
