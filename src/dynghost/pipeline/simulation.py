"""From scenes to a recording."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

import dynghost
from dynghost import detectors
from dynghost.detectors import Acquisition, Analog, Detector, PhotonCounter
from dynghost.detectors.faults import Faults
from dynghost.errors import InputError, check_number, check_size, choose, dimensions
from dynghost.files.access import PathLike
from dynghost.files.arrays import Array, as_array, is_path, read_array
from dynghost.patterns import DEFAULT_PATTERNS, Dense, Schedule, load_patterns
from dynghost.patterns.grids import Shape
from dynghost.patterns.schedule import TIMINGS
from dynghost.patterns.specs import with_scale
from dynghost.precision import single_precision
from dynghost.recordings import Recording
from dynghost.scenes import Clock, Scenes, Staging, open_scenes


@single_precision()
def simulate(
    scene: Any,
    patterns: Any = DEFAULT_PATTERNS,
    *,
    detector: PathLike | Detector = "analog",
    photons: float | None = None,
    snr: float | None = None,
    noise_std: float | None = None,
    relative_noise: float | None = None,
    full_scale: float | None = None,
    lost: float = 0.0,
    timing: str = "frozen",
    frames: int | None = None,
    sequences: int | None = None,
    motion: str | None = None,
    speed: float | None = None,
    data: PathLike | None = None,
    split: str = "test",
    seed: int = 0,
    **faults: Any,
) -> Recording:
    """Measure a scene: a source's name, a path, or frames (H, W), (T, H, W) or (S, T, H, W).

    The buckets are (T, M), or (S, T, M) with `sequences`. docs/reference.md has the options,
    and `faults` are those of `Faults`.

    >>> simulate("shapes", "speckle:count=30,size=16", snr=30).buckets.shape
    (8, 30)
    """
    analog = {"snr": snr, "noise_std": noise_std, "relative_noise": relative_noise}
    acquisition = Acquisition(
        detectors.detector(detector), photons, full_scale=full_scale, lost=lost, **analog
    )
    timing = choose("timing", timing, {name: name for name in TIMINGS})
    for name, number in (("frames", frames), ("sequences", sequences)):
        if number is not None:
            check_number(name, number, 1, whole=True)
    schedule = load_patterns(patterns)
    acquisition.detector.check_patterns(schedule.operator)
    staging = Staging(schedule.shape, split, motion, speed, seed)
    source = os.fspath(scene) if is_path(scene) else None
    if source is None or source.lower().endswith(".npy"):
        if (frames, sequences, motion, speed) != (None,) * 4:
            raise InputError(
                "an array is used as it is; leave out frames, sequences, motion, speed"
            )
        given = _Given(staging, scene, source or "the scene")
        scenes: Scenes = given
        leading = given.leading
    else:
        if frames is None and sequences is not None:
            frames = Scenes.length
        scenes = open_scenes(scene, staging, data, frames, sequences or 1)
        frames = frames or scenes.length
        leading = (frames,) if sequences is None else (sequences, frames)
    count, length = (1, 1, *leading)[-2:]
    for size in (schedule.shape, (schedule.count,)):
        check_size("the simulation", (*leading, *size), "lower --frames or --sequences")
    rig, counting = Faults(**faults), isinstance(acquisition.detector, PhotonCounter)
    rig.check(schedule, length, counting)

    truth = scenes.draw(range(count), length)
    light = torch.stack([light_of(schedule, scenes, i, truth[i], timing) for i in range(count)])
    lamp, acquisition = acquisition.settle(light)
    acquisition.detector.check_light(light * lamp)
    rng = np.random.default_rng(seed)
    if faulty := {name: value for name, value in faults.items() if value}:
        light = torch.from_numpy(np.stack([rig.before_detector(s, rng) for s in light.numpy()]))
    buckets = acquisition.measure(light * lamp, torch.Generator().manual_seed(int(seed))).numpy()
    if faulty:
        buckets = np.stack([rig.after_detector(s, schedule.length, counting, rng) for s in buckets])

    settings = {"scene": source, "patterns": os.fspath(patterns) if is_path(patterns) else None}
    options = {**analog, "photons": acquisition.photons, "lost": lost, "timing": timing}
    options |= {"motion": motion, "speed": speed, "split": staging.split, "seed": seed}
    known = acquisition.detector
    return Recording(
        buckets.reshape(*leading, -1),
        # Zero photons leave the patterns as they are: zeros could not be reconstructed from.
        stored_patterns(patterns, schedule, lamp or 1),
        truth.reshape(*leading, *schedule.shape).numpy(),
        # A lab knows its converter's range, but seldom its noise: methods find that themselves.
        Analog(full_scale=known.full_scale) if isinstance(known, Analog) else known,
        {**settings, **options, **faulty, "dynghost": dynghost.__version__},
        schedule.steps,
    )


def stored_patterns(source: Any, schedule: Schedule, lamp: float) -> Array | str:
    """The patterns written out or, if they are many and made as needed, their spec."""
    # Hadamard patterns are known again when they are read, but Fourier patterns are not.
    many = schedule.length * math.prod(schedule.shape) > (2**22 if schedule.steps > 2 else 2**26)
    if not (many and not isinstance(schedule.operator, Dense) and isinstance(source, str)):
        return schedule.scaled(lamp).patterns.numpy()
    paired = schedule.steps == 2 and "pairs" not in source.lower()  # By --pairs.
    return with_scale(source, lamp) + ",pairs=true" * paired


def light_of(schedule: Schedule, scenes: Scenes, index: int, truth: Tensor, timing: str) -> Tensor:
    """The buckets (T, M) of sequence `index`, whose whole frames are `truth`, without noise."""
    if timing == "frozen":
        step = schedule.sets * (2**22 // truth[0].numel() + 1)
        return torch.cat([schedule.forward(part.double()) for part in truth.split(step)])

    def scene(times: Array) -> Tensor:
        return scenes.at(index, Clock(len(truth), times))

    light = schedule.sweep(scene, range(len(truth)))
    # Rounding must not turn a dark pattern's light negative.
    return light.masked_fill_((light < 0) & (light > -1e-5 * light.abs().max()), 0)


class _Given(Scenes):
    """The user's own frames, in their own units."""

    def __init__(self, staging: Staging, scene: Any, name: str) -> None:
        super().__init__(staging)
        array = read_array(Path(name), "frames") if is_path(scene) else as_array(scene, name)
        if array.ndim > 4 or array.shape[-2:] != staging.shape:
            raise InputError(
                f"{name}: has shape {dimensions(array.shape)}, but the patterns are "
                f"{dimensions(staging.shape)}; give frames (T, H, W) of the patterns' size"
            )
        self.leading = array.shape[:-2]
        with np.errstate(over="ignore"):
            self.clips = torch.from_numpy(np.array(array, np.float32, order="C", ndmin=4))
        if not self.clips.isfinite().all():
            raise InputError(f"{name}: holds infinite or NaN values; scenes must be finite")

    def sequence(self, rng: Generator, index: int, clock: Clock, grid: Shape) -> Tensor:
        return clock.play(self.clips[index])
