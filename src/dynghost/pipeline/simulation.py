"""From scenes to a recording."""

import itertools
import math
import os
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

import dynghost
from dynghost import detectors
from dynghost.detectors import Acquisition, Analog, Detector, PhotonCounter
from dynghost.detectors.faults import Faults
from dynghost.errors import InputError, check_number, check_size, choose
from dynghost.files.access import PathLike
from dynghost.files.arrays import Array, is_path
from dynghost.files.channels import ChannelAxis, Planes, channel_names
from dynghost.options.definitions import FaultOptions
from dynghost.options.signatures import take_options, takes_options
from dynghost.patterns import DEFAULT_PATTERNS, Dense, Schedule, load_patterns
from dynghost.patterns.schedule import TIMINGS
from dynghost.patterns.specs import with_scale
from dynghost.precision import single_precision
from dynghost.recordings import Recording
from dynghost.scenes import Clock, Scenes, Staging, open_scenes
from dynghost.scenes.planes import given_planes, in_colour


@takes_options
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
    channels: Any = None,
    wavelengths: Any = None,
    **faults: Unpack[FaultOptions],
) -> Recording:
    """Measure a scene with a simulated rig.

    Args:
        scene: "shapes", "mixed", "mnist" or "kvasir"; a picture, a video or a folder of them; or
            frames (H, W), (T, H, W) or (S, T, H, W) at the patterns' size, as an array or a .npy
            file. Values run from 0 for black to 1 for white. An array may also be complex.
        patterns: (M, H, W) or (P, M, H, W): a spec, an array, a tensor or a file.
        detector: "analog", "snspd", "spad", "sipm", a TOML file or a `Detector`.
        photons: For a photon counter, the mean photons that arrive for a bucket: by default 100.
            The patterns are scaled to give that.
        snr: Gaussian noise, in dB against the mean square of each sequence's buckets.
        noise_std: Gaussian noise, as its deviation in the buckets' units.
        relative_noise: Gaussian noise, as a share of the full scale. The paper's is 0.05.
        full_scale: The reading at which an analog detector clips.
        lost: The share of the buckets that become NaN, from 0 to 1.
        timing: "frozen", or "sequential" if the scene moves on between a frame's patterns.
        frames: Of a sequence, T. By default 8, or the whole of a single video.
        sequences: Make this many, S. By default there is one, and no axis for it.
        motion: "linear", "oscillatory", "random-walk", "circular", "accelerating", "stop-and-go"
            or "any".
        speed: Of the motion, in pixels a frame.
        data: The folder that holds the data sets of `scene`.
        split: The part of a data set to use: "test", "validation" or "train".
        seed: Of the scenes, the noise and the faults.
        channels: True, or their names. Files and sources are then in colour, and an array has a
            last axis of C channels.
        wavelengths: Of the channels, (C,), in any unit.

    Returns:
        A `Recording`, with the scene as its `truth`. Its buckets are Σ pattern · frame as the
        detector reads it: (T, M) or (S, T, M), and then any channels.

    Example:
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
        name = source or "the scene"
        supplies, planes, leading = given_planes(staging, scene, name, channels, wavelengths)
    else:
        if frames is None and sequences is not None:
            frames = Scenes.length
        planes = Planes(_colours(channels, wavelengths))
        opened = partial(open_scenes, scene, data=data, frames=frames, sequences=sequences or 1)
        supplies = in_colour(opened, staging) if planes.axis else [opened(staging)]
        frames = frames or supplies[0].length
        leading = (frames,) if sequences is None else (sequences, frames)
    count, length = (1, 1, *leading)[-2:]
    for size in (schedule.shape, (schedule.count,)):
        check_size(
            "the simulation", (*leading, *size, *planes.tail), "lower --frames or --sequences"
        )
    rig, counting = (
        take_options(Faults, dict(faults)),
        isinstance(acquisition.detector, PhotonCounter),
    )
    rig.check(schedule, length, counting)

    if planes.is_complex and counting:
        raise InputError("a photon counter can't read a complex scene; leave out --detector")

    # Sequences of all planes: (P · S, T, ...).
    truth = torch.empty(len(supplies) * count, length, *schedule.shape)
    for scenes, own in zip(supplies, truth.split(count), strict=True):
        scenes.draw(range(count), length, out=own)
    each = zip(itertools.product(supplies, range(count)), truth, strict=True)
    light = torch.stack([light_of(schedule, *which, frames, timing) for which, frames in each])
    lamp, acquisition = acquisition.settle(light)
    acquisition.detector.check_light(light * lamp)
    # Every plane draws the same faults, as the channels of one rig have.
    rngs = [rng for rng in map(np.random.default_rng, [seed] * len(supplies)) for _ in range(count)]
    if faulty := {name: value for name, value in faults.items() if value}:
        sequences_and_rngs = zip(light.numpy(), rngs, strict=True)
        spoilt = [rig.before_detector(s, schedule.length, rng) for s, rng in sequences_and_rngs]
        light = torch.from_numpy(np.stack(spoilt))
    buckets = _measured(acquisition, light * lamp, planes, count, seed)
    if faulty:
        buckets = np.stack(
            [
                rig.after_detector(s, schedule.length, counting, rng)
                for s, rng in zip(buckets, rngs, strict=True)
            ]
        )

    settings = {"scene": source, "patterns": os.fspath(patterns) if is_path(patterns) else None}
    options = {**analog, "photons": acquisition.photons, "lost": lost, "timing": timing}
    options |= {"motion": motion, "speed": speed, "split": staging.split, "seed": seed}
    known = acquisition.detector
    return Recording(
        planes.join(buckets.reshape(len(supplies), *leading, -1)),
        # Zero photons leave the patterns as they are: zeros could not be reconstructed from.
        stored_patterns(patterns, schedule, lamp or 1),
        planes.join(truth.reshape(-1, *leading, *schedule.shape).numpy()),
        # A lab knows its converter's range, but seldom its noise: methods find that themselves.
        Analog(full_scale=known.full_scale) if isinstance(known, Analog) else known,
        {**settings, **options, **faulty, "dynghost": dynghost.__version__},
        schedule.steps,
        channels=planes.axis,
    )


def _colours(channels: Any, wavelengths: Any) -> ChannelAxis | None:
    """Those of a file or a source."""
    if (names := channel_names(channels)) and len(names) != 3:
        raise InputError(
            f"pictures have three colours, not {len(names)}; give --channels all, "
            "or a .npy file of frames (T, H, W, C)"
        )
    axis = ChannelAxis.of(None if names is None else names or "R,G,B", wavelengths, (1, 3), "")
    if axis and axis.rgb != [0, 1, 2]:
        raise InputError("pictures give red, green and blue, in that order; give --channels R,G,B")
    return axis


def _measured(
    acquisition: Acquisition, light: Tensor, planes: Planes, count: int, seed: int
) -> Array:
    """Readings (P · S, T, M). Complex parts are equally noisy, and all planes lose the same."""
    generator, parts = torch.Generator().manual_seed(int(seed)), 1 + planes.is_complex
    joint = light.unflatten(0, (-1, parts, count)).transpose(1, 2)
    readings = acquisition.measure(joint.flatten(2, 3), generator).reshape(joint.shape)
    if planes.several and acquisition.lost:
        whole = (
            replace(acquisition, lost=0)
            .measure(joint.flatten(2, 3), generator)
            .reshape(joint.shape)
        )
        readings = whole.masked_fill(readings[:1, :, :1].isnan(), math.nan)
    return readings.transpose(1, 2).reshape(light.shape).numpy()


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
        light = torch.cat([schedule.forward(part.double()) for part in truth.split(step)])
        return light.masked_fill_((light < 0) & (light > -1e-12 * light.abs().max()), 0)

    def scene(times: Array) -> Tensor:
        return scenes.at(index, Clock(len(truth), times))

    light = schedule.sweep(scene, range(len(truth)))
    # Rounding must not turn a dark pattern's light negative.
    return light.masked_fill_((light < 0) & (light > -1e-5 * light.abs().max()), 0)
