"""`train`: from options to a model file."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import dynghost
from dynghost import detectors
from dynghost.detectors import Acquisition, Detector
from dynghost.detectors.catalogue import describe
from dynghost.errors import check_number, choose
from dynghost.files.access import PathLike, check_output
from dynghost.files.arrays import is_path
from dynghost.methods.catalogue import NETWORKS
from dynghost.methods.models import Model
from dynghost.patterns import DEFAULT_PATTERNS, load_patterns
from dynghost.scenes import Staging, open_scenes
from dynghost.training.checkpoints import Checkpoint
from dynghost.training.loop import Budget, Loop
from dynghost.training.machines import find_device, trainer
from dynghost.training.one_rig import OneRig
from dynghost.training.progress import show_progress
from dynghost.training.recipes import ABLATIONS, RECIPES, adjust

DEFAULT_MINUTES = 5


def train(
    *,
    output: PathLike,
    method: str = "dynghost",
    patterns: Any = DEFAULT_PATTERNS,
    scenes: PathLike = "shapes",
    data: PathLike | None = None,
    preset: str = "small",
    minutes: float | None = None,
    steps: int | None = None,
    detector: PathLike | Detector = "analog",
    photons: float | None = None,
    snr: float | None = None,
    noise_std: float | None = None,
    relative_noise: float | None = None,
    full_scale: float | None = None,
    lost: float = 0.0,
    normalisation: str | None = None,
    frames: int | None = None,
    motion: str | None = None,
    speed: float | None = None,
    ablation: str | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    devices: int = 1,
    nodes: int = 1,
    quiet: bool = False,
) -> Model:
    """Train a network, write the best one to `output`, and return it.

    Called again after being killed, it goes on from its checkpoint. docs/training.md has more.
    """
    path = Path(output)
    check_output(path, [".safetensors"])
    kind = choose("trainable method", method, NETWORKS)
    changes = dict(choose("ablation", ablation, ABLATIONS) if ablation else {})
    named = {"normalisation": normalisation, "frames": frames}
    changes |= {name: value for name, value in named.items() if value is not None} | dict(set or {})
    sizes, recipe = adjust(
        choose("preset", preset, kind.presets), choose("preset", preset, RECIPES), changes
    )
    device = find_device(device, devices, nodes)
    if minutes is not None:
        check_number("minutes", minutes, 0, above=True)
    if steps is not None:
        check_number("steps", steps, 1, whole=True)
    elif minutes is None and recipe.sequences:
        batch = max(1, recipe.batch_frames // recipe.frames) * devices * nodes
        steps = math.ceil(recipe.epochs * recipe.sequences / batch)
    elif minutes is None:
        minutes = DEFAULT_MINUTES
    acquisition = Acquisition(
        detectors.detector(detector), photons, snr, noise_std, relative_noise, full_scale, lost
    )
    schedule = load_patterns(patterns)
    training, validation = (
        open_scenes(scenes, Staging(schedule.shape, split, motion, speed, seed), data)
        for split in ("train", "validation")
    )
    settings = {
        "method": kind.name,
        "patterns": _name(patterns) if is_path(patterns) else None,
        "scenes": _name(scenes),
        **{"minutes": minutes, "steps": steps, "motion": motion, "speed": speed, "seed": seed},
        **vars(acquisition),
        "detector": describe(acquisition.detector),
        **vars(sizes),
        **vars(recipe),
    }
    checkpoint = Checkpoint(path, settings)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        course = OneRig(kind, sizes, recipe, schedule, acquisition, (training, validation), seed)
    model = Model(course.network, checkpoint.settings)
    if checkpoint.weights:
        course.resume(checkpoint.weights, checkpoint.path)
        checkpoint.weights = {}

    heading = f"Training {model.method}: {model.parameters:,} parameters on {device}"
    with trainer(device, devices, nodes) as lightning:
        shown = lightning.is_global_zero and not quiet
        with show_progress(heading, checkpoint.state, shown) as report:
            lightning.fit(Loop(course, Budget(steps, minutes), checkpoint, report))
    model.network.cpu().eval().load_state_dict(checkpoint.best)
    state = checkpoint.state
    outcome = {"steps_run": state.step, "seconds": round(state.seconds), "best": state.best}
    model = Model(model.network, {**model.settings, **outcome, "dynghost": dynghost.__version__})
    if lightning.is_global_zero:
        model.save(path)
        checkpoint.path.unlink(missing_ok=True)
    return model


def _name(source: PathLike) -> str:
    """Without its folders: models get shared, and their makers' paths should not."""
    return os.path.basename(os.path.normpath(source))
