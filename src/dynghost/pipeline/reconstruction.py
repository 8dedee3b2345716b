"""From buckets and patterns to frames."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost import detectors
from dynghost.detectors import Analog, Detector
from dynghost.errors import InputError, check_size, choose, dimensions
from dynghost.files.access import PathLike
from dynghost.files.arrays import Array, as_array, is_path, read_array
from dynghost.methods.base import Estimate, Method
from dynghost.methods.catalogue import NETWORKS, SOLVERS, UNTRAINED
from dynghost.methods.models import Model
from dynghost.methods.solvers.base import Options
from dynghost.patterns import Schedule, load_patterns
from dynghost.patterns.schedule import TIMINGS
from dynghost.recordings import Reconstruction, Recording
from dynghost.recordings.recording import is_recording


class Reconstructor:
    """A method prepared once for a set of patterns. Call it on each recording's buckets.

    `method` is that of `model`, by default `general`. `noise_std` and `full_scale` describe an
    analog detector, in bucket units; the noise is found from the buckets unless given. The options
    from `basis` on are for `fista`, `iht` and `admm`.
    """

    def __init__(
        self,
        patterns: Any,
        method: str | None = None,
        *,
        model: PathLike | Model | None = None,
        detector: PathLike | Detector = "analog",
        noise_std: float | None = None,
        full_scale: float | None = None,
        timing: str = "auto",
        stills: bool = False,
        basis: str | None = None,
        penalty: str | None = None,
        nonnegative: bool | None = None,
        weight: float | None = None,
        iterations: int | None = None,
    ) -> None:
        solving = {name: value for name, value in locals().items() if name in vars(Options())}
        self.detector = _detector(detector, noise_std, full_scale)
        self.timing = choose("timing", timing, {name: name for name in ("auto", *TIMINGS)})
        self.stills = stills
        self.schedule = load_patterns(patterns)
        self.detector.check_patterns(self.schedule.operator)
        # Float32 can't hold the squares of extreme units.
        rms = self.schedule.operator.rms
        self._lamp = 1.0 if 1e-6 < rms < 1e6 else 1 / max(rms, 1e-37)
        schedule = self.schedule.scaled(self._lamp)
        self.settings, self.method = _prepare(schedule, method, model, solving)
        if self.timing not in ("auto", *self.method.timings):
            raise InputError(
                f"{self.settings['method']} takes each frame as frozen; "
                "leave out --timing, or use --method gp"
            )

    def __call__(self, buckets: Any, *, stills: bool | None = None) -> Reconstruction:
        """`buckets` are (M,), (T, M) or (S, T, M), with NaN for a lost one."""
        values = as_array(buckets, "buckets")
        checked = _check(values, "buckets", self.schedule, self.detector)
        stills = self.stills if stills is None else stills
        frames = np.empty((*values.shape[:-1], *self.schedule.shape), np.float32)
        rows, estimates, done = frames.reshape(-1, *self.schedule.shape), [], 0
        length = checked.shape[1]
        step = 1 if stills and not self.method.frame_by_frame else length
        for sequence in checked:
            for t in range(0, length, step):
                readings = self.detector.weigh(sequence[t : t + step]).scaled(self._lamp)
                estimate = self.method(readings, self.timing, t)
                torch.from_numpy(rows[done : done + step]).copy_(estimate.frames)
                estimates.append(replace(estimate, frames=torch.empty(0)))
                done += step
        noises = [estimate.noise_std for estimate in estimates if estimate.noise_std is not None]
        return Reconstruction(
            frames,
            {**self.settings, "timing": statistics.mode(e.timing for e in estimates)},
            statistics.median(noises) / self._lamp if noises else None,
            _gather([estimate.std for estimate in estimates], frames.shape),
            _gather([estimate.misfit for estimate in estimates], frames.shape[:-2]),
            lambda: _saturation(checked, self.detector) + _doubts(estimates),
        )


def reconstruct(
    buckets: Any,
    patterns: Any = None,
    method: str | None = None,
    *,
    model: PathLike | Model | None = None,
    detector: PathLike | Detector | None = None,
    noise_std: float | None = None,
    full_scale: float | None = None,
    timing: str = "auto",
    stills: bool = False,
    **solving: Any,
) -> Reconstruction:
    """Recover frames from buckets: an array, a tensor, a `Recording`, or a file of either.

    A recording brings its own patterns and detector. The options are those of `Reconstructor`.

    >>> patterns = np.random.default_rng(0).random((40, 8, 8))
    >>> reconstruct(patterns.sum((1, 2)), patterns, method="gp").frames.round(2)[0, :3]
    array([1., 1., 1.], dtype=float32)
    """
    name = os.fspath(buckets) if is_path(buckets) else "buckets"
    if is_path(buckets):
        path = Path(name)
        buckets = Recording.load(path, False) if is_recording(path) else read_array(path, "buckets")
    if isinstance(buckets, Recording):
        if patterns is None:
            patterns = load_patterns(buckets.patterns, name)
        buckets, detector = buckets.buckets, detector or buckets.detector
    if patterns is None:
        raise InputError(
            f"{name}: holds no patterns; name those that lit the scene with --patterns"
        )
    buckets, schedule = as_array(buckets, name), load_patterns(patterns)
    found = _detector(detector or "analog", noise_std, full_scale)
    _check(buckets, name, schedule, found)  # Bad buckets are refused before the preparation.
    camera = Reconstructor(schedule, method, model=model, detector=found, timing=timing, **solving)
    return camera(buckets, stills=stills)


def _detector(
    name: PathLike | Detector, noise_std: float | None, full_scale: float | None
) -> Detector:
    found = detectors.detector(name)
    options = {"noise_std": noise_std, "full_scale": full_scale}
    given = {option: value for option, value in options.items() if value is not None}
    if isinstance(found, Analog):
        return replace(found, snr=None, **given)
    if given:
        raise InputError(
            f"{' and '.join(given)} is for the analog detector, not for a photon counter; "
            "leave it out, or use --detector analog"
        )
    return found


def _prepare(
    schedule: Schedule, method: str | None, model: PathLike | Model | None, solving: dict[str, Any]
) -> tuple[dict[str, Any], Method]:
    if method is not None:
        method = choose("method", method, {name: name for name in (*UNTRAINED, *NETWORKS)})
    if solving := {name: value for name, value in solving.items() if value is not None}:
        if method is None or method not in SOLVERS or model is not None:
            raise InputError(
                f"{next(iter(solving))} is for the solvers; "
                f"leave it out, or use --method {', '.join(SOLVERS)} and no --model"
            )
        return {"method": method, **solving}, SOLVERS[method](schedule, Options(**solving))
    if model is None:
        if method is not None and method in UNTRAINED:
            return {"method": method}, UNTRAINED[method](schedule)
        if method not in (None, "unrolled"):
            raise InputError(f"{method} needs --model FILE; make one with `dynghost train`")
        model = "general"
    name = "model" if isinstance(model, Model) else os.fspath(model)
    loaded = model if isinstance(model, Model) else Model.load(model)
    if method not in (None, loaded.method):
        raise InputError(f"{name}: is a {loaded.method} model, not {method}; leave out one of them")
    try:
        return {"method": loaded.method, "model": name}, loaded.network.prepare(schedule)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _check(buckets: Array, name: str, schedule: Schedule, detector: Detector) -> Tensor:
    """Buckets as (S, T, M) float64, if they can be reconstructed."""
    count = schedule.count
    if not 1 <= buckets.ndim <= 3:
        raise InputError(
            f"{name}: has shape {dimensions(buckets.shape)}; give (M,), (T, M) or (S, T, M) buckets"
        )
    if buckets.shape[-1] != count:
        way_out = "check that they belong together"
        if count in buckets.shape:
            way_out = "transpose the buckets so that patterns are the last axis"
        elif buckets.size % count == 0:
            way_out = f"if these are {buckets.size // count} frames, reshape them to (T, {count})"
        raise InputError(
            f"{name}: has {buckets.shape[-1]} buckets a frame, but there are {count} patterns; "
            + way_out
        )
    check_size(f"the frames of {name}", (*buckets.shape[:-1], *schedule.shape), "split it in parts")
    values = torch.from_numpy(np.array(buckets, np.float64, order="C", ndmin=3))
    detector.check_readings(values, name)
    readings = detector.read(values)
    if readings.values.isnan().all():
        cause = "NaN" if values.isnan().all() else "lost or saturated"
        raise InputError(f"{name}: every bucket is {cause}; check the recording and the detector")
    if readings.values.nan_to_num().abs().max() > 1e30 * schedule.operator.rms:
        raise InputError(f"{name}: is over 1e30 times the patterns; check the units of both")
    return values


def _gather(
    parts: Sequence[Callable[[], Tensor] | None], shape: tuple[int, ...]
) -> Callable[[], Array] | None:
    def gather() -> Array:
        whole = np.empty(shape, np.float32)
        for rows, part in zip(whole.reshape(len(parts), -1), parts, strict=True):
            assert part is not None
            rows[:] = part().flatten().numpy()
        return whole

    return None if None in parts else gather


def _saturation(buckets: Tensor, detector: Detector) -> list[str]:
    saturated = detector.read(buckets).values.isnan() & ~buckets.isnan()
    worst = float(saturated.double().mean(-1).max())
    message = (
        f"up to {worst:.0%} of a frame's buckets are saturated and were left out, "
        "so it may come out too dark; use less light or gain"
    )
    return [message] if worst > 0.1 else []


def _doubts(estimates: Sequence[Estimate]) -> list[str]:
    """What holds for most of up to 16 sequences: one odd still in hundreds is no cause."""
    sample = estimates[:: (len(estimates) + 15) // 16]
    found = [doubt for estimate in sample for doubt in estimate.doubts()]
    return [doubt for doubt in dict.fromkeys(found) if 2 * found.count(doubt) >= len(sample)]
