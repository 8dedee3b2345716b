"""`plan`: the least light that reaches a quality, for each detector and each set of patterns."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost import detectors as catalogue
from dynghost import metrics
from dynghost.detectors import Analog, Detector, Readings
from dynghost.detectors.photodiode import Photodiode
from dynghost.errors import InputError, check_number, choose
from dynghost.files.access import PathLike, make_folder
from dynghost.methods.unrolled.method import UnrolledMethod
from dynghost.options.definitions import MethodLike
from dynghost.options.signatures import refuses_typos
from dynghost.patterns import Schedule, load_patterns
from dynghost.patterns.specs import parse_shape
from dynghost.pipeline.camera import Reconstructor, SingleUse
from dynghost.precision import single_precision
from dynghost.scenes import Staging, open_scenes
from dynghost.studies.plan_output import Curve, Goal, describe, write

ListOption = str | Sequence[Any]
"""A list, or text with commas between its items."""
_FAMILIES: dict[str, Callable[[int], str]] = {
    "speckle": lambda count: f"speckle:count={count}",
    "fibre": lambda count: f"fibre:count={count}",
    "random": lambda count: f"random:count={count}",
    "hadamard": lambda count: f"hadamard:count={count // 2},pairs=true",
    "video": lambda count: f"hadamard:count={count // 2},pairs=true,order=video",
    "fourier": lambda count: f"fourier:count={count}",
}
_MAX_POINTS = 10_000


@dataclass(frozen=True)
class Plan:
    """What `plan` found. `print` shows it as a table.

    Attributes:
        goal: The quality that was asked for.
        curves: One for each detector, family and count, with the least light first.
    """

    goal: Goal
    curves: list[Curve]

    def __str__(self) -> str:
        return describe(self.goal, self.curves)


@refuses_typos
@single_precision()
def plan(
    scenes: PathLike = "mixed",
    *,
    output: PathLike | None = None,
    detectors: ListOption | Detector | Mapping[str, PathLike | Detector] = (
        "snspd",
        "spad",
        "sipm",
    ),
    photons: ListOption = (1e3, 1e4, 1e5, 1e6, 1e7),
    families: ListOption = ("speckle", "random", "hadamard", "fourier"),
    counts: ListOption = (128, 512),
    size: int | str = 64,
    psnr: float | None = None,
    ssim: float | None = None,
    noise_std: float = 100,
    sequences: int = 4,
    frames: int = 4,
    data: PathLike | None = None,
    method: MethodLike | None = None,
    model: PathLike | None = None,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Plan:
    """Find which detector and patterns reach a quality with the least light.

    Every combination of detector, family, count and photon budget is simulated on the same
    scenes, reconstructed and scored. A scene's value, from 0 to 1, is the share of its light that
    reaches the detector. Each list may also be text, such as "1e3,1e4".

    Args:
        scenes: "mixed", "shapes", "mnist", "kvasir", or a file or folder of pictures or video.
        output: A folder for plan.csv, plan.md, plan.png and frames.png. None writes nothing.
        detectors: "snspd", "spad", "sipm", "analog", TOML files of your own, or what
            `dynghost.detector` gives. A dict gives them titles.
        photons: The budgets: photons on the scene in one frame, over all of its patterns.
        families: Of patterns: "speckle", "fibre", "random", "hadamard" (in pairs), "video"
            (Hadamard pairs that change in every frame) or "fourier" (in four phase steps).
        counts: Patterns shown a frame, with both halves of a pair and every step. Multiples of 4.
        size: Of the frames, in pixels: a side, or "HxW".
        psnr: The quality to reach, in dB. It is 22 unless this or `ssim` is given.
        ssim: The quality to reach as SSIM, from 0 to 1, in place of `psnr`.
        noise_std: The amplifier noise of the "analog" detector, in photons a bucket.
        sequences: How many scenes to average over.
        frames: Of each sequence.
        data: The folder that holds the data sets of `scenes`.
        method: As for `reconstruct`: a name or your own function. By default the shipped network.
        model: As for `reconstruct`: "general", "digits" or a model file.
        seed: Of the scenes and the noise.
        progress: Is given the share of the work that has been done since its last call.

    Returns:
        A `Plan`. Its first curve is the best choice, and that curve's `least` is the photons a
        frame that it needs.

    Raises:
        InputError: For a bad option, before anything is simulated.

    Example:
        >>> rig = {"families": "hadamard", "counts": [64], "size": 16, "sequences": 1}
        >>> found = plan("shapes", psnr=18, detectors="sipm,snspd", method="gp", **rig)
        >>> best = found.curves[0]
        >>> best.detector, best.least < 1e5
        ('snspd', True)
    """
    goal, shape = _goal(psnr, ssim), parse_shape("size", size)
    budgets = sorted(set(_numbers("photons", photons, 1, 1e15)))
    shown = _numbers("counts", counts, 4, 2**16)
    if any(count % 4 for count in shown):
        raise InputError("counts take in every half of a pair and phase step; give multiples of 4")
    kinds = {title: _detector(each, noise_std) for title, each in _by_title(detectors).items()}
    specs = {
        (name.lower(), count): choose("pattern family", name, _FAMILIES)(count)
        for name in _list(families)
        for count in map(int, shown)
    }
    if not 0 < len(specs) * len(kinds) * len(budgets) <= _MAX_POINTS:
        raise InputError(
            f"give from 1 to {_MAX_POINTS:,} combinations of detector, family, count and photons"
        )
    check_number("sequences", sequences, 1, 1024, whole=True)
    check_number("frames", frames, 1, 256, whole=True)
    staging = Staging(shape, "test", seed=seed)
    truth = open_scenes(scenes, staging, data, frames, sequences).draw(range(sequences), frames)
    rigs = {key: load_patterns(f"{spec},size={shape[0]}x{shape[1]}") for key, spec in specs.items()}
    if output is not None:
        make_folder(Path(output))
    curves = []
    for family, count in specs:
        schedule = rigs.pop((family, count))  # What is worked out for it goes when it does.
        camera = SingleUse(schedule, method, model=model, timing="frozen", as_recorded=True)
        if isinstance(camera.method, UnrolledMethod):  # Hundreds of trials would take minutes.
            camera.method.tries_rivals = False
        for name, detector in kinds.items():
            points = list(_scores_by_budget(camera, schedule, detector, budgets, truth, seed))
            curves.append(Curve(name, family, count, points, _least_light(goal, points)))
            progress(1 / len(specs) / len(kinds))
        del camera  # Before the next is prepared.
    curves.sort(key=lambda curve: (curve.least, -max(p[goal.score] for p in curve.points)))
    if output is not None:
        write(Path(output), goal, curves, truth[0, -1].numpy())
    return Plan(goal, curves)


def photons_at_detector(schedule: Schedule, scenes: Tensor, budget: float) -> tuple[Tensor, float]:
    """Mean photons (S, T, M) at the detector, when `budget` a frame fall on scenes (S, T, H, W).

    Also gives the lamp's brightness: the photons for one unit of the patterns.
    """
    lamp = budget * schedule.sets / float(schedule.operator.totals.sum())
    return torch.stack([schedule.forward(scene.double()) for scene in scenes]).relu() * lamp, lamp


def _scores_by_budget(
    camera: Reconstructor,
    schedule: Schedule,
    detector: Detector,
    budgets: list[float],
    truth: Tensor,
    seed: int,
) -> Iterator[dict[str, Any]]:
    for budget in budgets:
        light, lamp = photons_at_detector(schedule, truth, budget)
        counts = detector.draw(light, torch.Generator().manual_seed(seed))
        readings = [detector.weigh(sequence).scaled(1 / lamp) for sequence in counts]
        found = _solve(camera, readings, truth).clamp_(0, 1)
        error = float(metrics.mse(found, truth).mean())
        yield {
            "photons": budget,
            "psnr": metrics.psnr(error),
            "ssim": float(metrics.ssim(found.double(), truth.double()).mean()),
            "mse": error,
            "saturated": float(np.mean([each.values.isnan().double().mean() for each in readings])),
            "sample": found[0, -1].numpy(),
        }


def _solve(camera: Reconstructor, sequences: list[Readings], like: Tensor) -> Tensor:
    """Frames (S, T, H, W). A sequence that is all saturated stays black."""
    frames = torch.zeros_like(like)
    if seen := [k for k, each in enumerate(sequences) if not each.values.isnan().all()]:
        values, variances = zip(*(sequences[k] for k in seen), strict=True)
        variance = None if variances[0] is None else torch.stack(variances).numpy()
        job = camera.job(torch.stack(values), variance=variance)
        frames[seen] = torch.from_numpy(job.result().frames)
    return frames


def _least_light(goal: Goal, points: list[dict[str, Any]]) -> float:
    """Where the score first reaches the goal, taken as linear in log light between budgets."""
    for before, point in zip([None, *points], points, strict=False):
        if point[goal.score] >= goal.value:
            if before is None:
                return float(point["photons"])
            share = (goal.value - before[goal.score]) / (point[goal.score] - before[goal.score])
            return float(before["photons"] * (point["photons"] / before["photons"]) ** share)
    return math.inf


def _goal(psnr: float | None, ssim: float | None) -> Goal:
    if psnr is not None and ssim is not None:
        raise InputError("psnr and ssim both set the quality; give one of them")
    goal = Goal("psnr", 22.0 if psnr is None else psnr) if ssim is None else Goal("ssim", ssim)
    check_number(goal.score, goal.value, 0, 200 if ssim is None else 1)
    return goal


def _by_title(detectors: Any) -> dict[str, PathLike | Detector]:
    """A name or a file goes by its own name, and a `Detector` by its place in the list."""
    if isinstance(detectors, Mapping):
        return {str(title): each for title, each in detectors.items()}
    titled: dict[str, PathLike | Detector] = {}
    for number, each in enumerate(_list(detectors), 1):
        title = f"detector {number}" if isinstance(each, Detector) else os.path.basename(each)
        if titled.setdefault(title, each) != each:
            raise InputError(f"two detectors are called {title}; rename one of the files")
    return titled


def _detector(given: PathLike | Detector, noise_std: float) -> Detector:
    """An analog detector gets shot noise, since a budget is in photons."""
    found = catalogue.detector(given)
    if not isinstance(found, Analog):
        return found
    if found.snr is not None or found.full_scale is not None:
        raise InputError("plan takes no snr or full_scale; give an analog detector a noise_std")
    return Photodiode(noise_std if found.noise_std is None else found.noise_std)


def _list(values: Any) -> list[Any]:
    """The items of a `ListOption`: each a `Detector` or text."""
    items = values.split(",") if isinstance(values, str) else np.atleast_1d(values)
    kept = [item if isinstance(item, Detector) else str(item).strip() for item in items]
    return [item for item in kept if item != ""]


def _numbers(name: str, values: ListOption, low: float, high: float) -> list[float]:
    try:
        numbers = [float(item) for item in _list(values)]
    except ValueError:
        raise InputError(f"{name} must be numbers like 128,1e4, not {values!r}") from None
    for number in numbers:
        check_number(name, number, low, high)
    return numbers
