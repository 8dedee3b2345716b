"""`train`: from options to a model file."""

import math
import os
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import dynghost
from dynghost import detectors
from dynghost.detectors import Acquisition, Detector
from dynghost.detectors.catalogue import describe
from dynghost.devices import choose_device
from dynghost.errors import InputError, check_number, choose
from dynghost.files.access import PathLike, check_output
from dynghost.files.arrays import is_path
from dynghost.methods.catalogue import NETWORKS
from dynghost.methods.models import Model
from dynghost.methods.networks.base import Network
from dynghost.methods.networks.tied import TiedNetwork
from dynghost.methods.unrolled.method import Unrolled
from dynghost.options.signatures import refuses_typos
from dynghost.patterns import DEFAULT_PATTERNS, Schedule, load_patterns
from dynghost.precision import single_precision
from dynghost.scenes import Scenes, Staging, open_scenes
from dynghost.scenes.mixed import Mixed
from dynghost.training.any_rig import AnyRigTask
from dynghost.training.batches import Batches
from dynghost.training.checkpoints import Checkpoint, stored_settings
from dynghost.training.loop import Budget, Loop
from dynghost.training.machines import find_placement, process_group, start_processes
from dynghost.training.one_rig import OneRigTask
from dynghost.training.progress import show_progress
from dynghost.training.recipes import (
    ABLATIONS,
    FINE_TUNING_RATE,
    RECIPES,
    UNROLLED_RECIPE,
    Recipe,
    adjust,
)
from dynghost.training.task import TrainingTask

DEFAULT_MINUTES = 5


@refuses_typos
@single_precision()
def train(
    *,
    output: PathLike,
    method: str | None = None,
    from_: PathLike | Model | None = None,
    patterns: Any = None,
    scenes: PathLike = "mixed",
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
    workers: int = 0,
    quiet: bool = False,
) -> Model:
    """Train a network, write the weights that validate best to `output`, and return them.

    Each step draws sequences of scenes (T, H, W) with values from 0 to 1, simulates their buckets
    (T, M) under the patterns and the detector, and has the network recover the scenes. A log and
    a checkpoint are kept beside `output`. If a run is killed, the same call goes on from there.

    Args:
        output: The model, a .safetensors file.
        method: "unrolled", which serves any patterns; or "dynghost", "ghost-gpt", "cnn" or
            "unet", which learn one set. By default that of `from_`, or else "dynghost".
        from_: A model to fine-tune: "general", "digits", a file or a `Model`.
        patterns: An array (M, H, W), a file, or a spec such as "speckle:count=188,size=128". By
            default the benchmark's "fibre"; for "unrolled", new random patterns in each batch.
        scenes: "mixed", "shapes", "mnist", "kvasir", or a file or folder of pictures or video.
        data: The folder that holds the data sets of `scenes`.
        preset: The network's sizes and recipe: "small", for a CPU, or "paper".
        minutes: Stop after this long. Without it or `steps`, "small" takes 5 minutes and "paper"
            30 epochs.
        steps: Stop after this many steps.
        detector: "analog", "snspd", "spad", "sipm", a TOML file or a `Detector`.
        photons: The mean photons that arrive at a counter for a bucket.
        snr: Gaussian noise, in dB against the buckets' mean square.
        noise_std: Gaussian noise, in the buckets' own units.
        relative_noise: Gaussian noise, as a share of the full scale.
        full_scale: The reading at which an analog detector saturates, in the buckets' units.
        lost: The share of buckets that are lost, from 0 to 1.
        normalisation: Of the buckets, for a network of one set: "none", "sqrt", "log1p",
            "anscombe", "freeman-tukey", "min-max" or "z-score".
        frames: Of a sequence, T. By default 8.
        motion: "linear", "oscillatory", "random-walk", "circular", "accelerating", "stop-and-go"
            or "any". By default the scenes' own.
        speed: Of that motion, in pixels a frame.
        ablation: One of the paper's: "no-temporal-attention", "no-temporal-embedding",
            "one-temporal-block", "no-temporal-loss" or "mse-only".
        set: Sizes and settings to change, such as {"learning_rate": 1e-3}. docs/training.md
            lists them.
        seed: Of the first weights, the scenes and the noise.
        device: "cpu", "cuda", "cuda:N", "mps" (untested), or "auto": CUDA if it works.
        devices: Processes on each machine, with one GPU each. A script that asks for several
            must call `train` under `if __name__ == "__main__":`. Under srun or torchrun, their
            processes are used, and neither this nor `nodes` is needed.
        nodes: Machines, each of which makes the same call.
        workers: Processes that draw the batches of "unrolled" ahead, to keep a GPU busy.
        quiet: Show no progress.

    Returns:
        The model, on the CPU, for `reconstruct(..., model=model)`. Its `settings` hold the
        options, "steps_run", "seconds", and the validation scores as "best".

    Raises:
        InputError: For a bad option, a checkpoint of other settings, or a run that diverges.

    Example:
        >>> import dynghost
        >>> spec = "random:count=16,size=8"
        >>> model = train(
        ...     output="model.safetensors", patterns=spec, scenes="shapes", steps=2, quiet=True
        ... )
        >>> made = dynghost.simulate("shapes", spec)
        >>> dynghost.reconstruct(made, model=model).frames.shape
        (8, 8, 8)
    """
    options = dict(locals())
    path = Path(output)
    check_output(path, [".safetensors"], [from_])
    origin = from_ if from_ is None or isinstance(from_, Model) else Model.load(from_)
    if not isinstance(set, Mapping | None):
        raise InputError(f'set must be a dict, such as {{"learning_rate": 1e-3}}, not {set!r}')
    changes = dict(choose("ablation", ablation, ABLATIONS) if ablation else {})
    named = {"normalisation": normalisation, "frames": frames}
    changes |= {name: value for name, value in named.items() if value is not None} | dict(set or {})
    kind, sizes, recipe = _network_and_recipe(method, preset, origin, changes)
    if resumed := stored_settings(path):  # It goes on without what later releases have added.
        sizes, recipe = (
            replace(part, **{f.name: f.default for f in fields(part) if f.name not in resumed})
            for part in (sizes, recipe)
        )
    place = find_placement(devices, nodes)
    check_number("workers", workers, 0, 256, whole=True)
    if minutes is not None:
        check_number("minutes", minutes, 0, above=True)
    if steps is not None:
        check_number("steps", steps, 1, whole=True)
    elif minutes is None and recipe.sequences:
        batch = max(1, recipe.batch_frames // recipe.frames) * place.size
        steps = math.ceil(recipe.epochs * recipe.sequences / batch)
    elif minutes is None:
        minutes = DEFAULT_MINUTES
    acquisition = Acquisition(
        detectors.detector(detector), photons, snr, noise_std, relative_noise, full_scale, lost
    )
    if place.to_start > 1:
        choose_device(device, place.to_start - 1, test=False)
        return start_processes(partial(train, **options), place)
    chosen = choose_device(device, place.local_rank if place.size > 1 else None)
    if patterns is None and issubclass(kind, TiedNetwork):
        patterns = DEFAULT_PATTERNS
    schedule = None if patterns is None else load_patterns(patterns)
    schedule = schedule.dense() if schedule and issubclass(kind, TiedNetwork) else schedule
    shape = (256, 256) if schedule is None else schedule.shape
    training, validation = (
        open_scenes(scenes, Staging(shape, split, motion, speed, seed), data, recipe.frames)
        for split in ("train", "validation")
    )
    settings = {
        "method": kind.name,
        "patterns": _base_name(patterns) if is_path(patterns) else None,
        "scenes": _base_name(scenes),
        "from": _base_name(from_) if isinstance(from_, str | os.PathLike) else None,
        **{"minutes": minutes, "steps": steps, "motion": motion, "speed": speed, "seed": seed},
        **vars(acquisition),
        "detector": describe(acquisition.detector),
        "content of the patterns": schedule and _checksum(schedule.operator.fingerprint),
        **_scene_checksums(training, recipe.frames),
        **vars(sizes),
        **vars(recipe),
    }
    checkpoint = Checkpoint(path, settings)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        task: TrainingTask[Any]
        shared_arguments = acquisition, (training, validation), seed
        if issubclass(kind, TiedNetwork):
            assert schedule is not None
            task = OneRigTask(kind, sizes, recipe, schedule, *shared_arguments)
        else:
            task = AnyRigTask(Batches(sizes, recipe, schedule, *shared_arguments), workers)
    if origin is not None and not checkpoint.weights:
        _take_over(task.network, origin, schedule)
    model = Model(task.network, checkpoint.settings)
    if checkpoint.weights:
        task.network.load_state_dict(checkpoint.weights)
        checkpoint.weights = {}

    heading = f"Training {model.method}: {model.parameters:,} parameters on {chosen}"
    heading += f", in {place.size} processes" * (place.size > 1)
    with (
        process_group(place, chosen, [checkpoint.settings, checkpoint.state.step]),
        show_progress(heading, checkpoint.state, not (quiet or place.rank)) as report,
    ):
        Loop(task, Budget(steps, minutes), checkpoint, chosen, place).run(report)
    model.network.cpu().eval().load_state_dict(checkpoint.best)
    state = checkpoint.state
    outcome = {"steps_run": state.step, "seconds": round(state.seconds), "best": state.best}
    model = Model(model.network, {**model.settings, **outcome, "dynghost": dynghost.__version__})
    if place.rank == 0:
        model.save(path)
        checkpoint.path.unlink(missing_ok=True)
    return model


def _network_and_recipe(
    method: str | None, preset: str, origin: Model | None, changes: Mapping[str, Any]
) -> tuple[type[Network], Any, Recipe]:
    """The class of network, its sizes and its recipe, with the user's `changes` made."""
    kind = choose("trainable method", method or (origin.method if origin else "dynghost"), NETWORKS)
    sizes = choose("preset", preset, kind.presets)
    recipe = UNROLLED_RECIPE if kind is Unrolled else choose("preset", preset, RECIPES)
    if origin is not None:
        if origin.method != kind.name:
            raise InputError(
                f"--from is a {origin.method} model, not {kind.name}; leave out --method"
            )
        sizes = origin.network.sizes
        if getattr(sizes, "follower_width", 0):
            # Few batches are streams, so it would learn the new scenes far less than the stages do.
            sizes = replace(sizes, follower_width=0)
        recipe = replace(recipe, frames=origin.network.arguments.get("frames", recipe.frames))
        recipe = replace(
            recipe, learning_rate=FINE_TUNING_RATE * recipe.learning_rate, ssim_from=0.0
        )
    return kind, *adjust(sizes, recipe, changes)


def _take_over(network: Network, origin: Model, schedule: Schedule | None) -> None:
    """Copy the weights. What a network measures of its training data stays its own."""
    if schedule is not None and isinstance(origin.network, TiedNetwork):
        origin.network.prepare(schedule)
    own, given = (dict(n.named_parameters()) for n in (network, origin.network))
    if not any(name.startswith("follower.") for name in own):
        given = {name: p for name, p in given.items() if not name.startswith("follower.")}
    # A network may grow these parts.
    shapes = {
        name: weights.shape
        for name, weights in own.items()
        if name in given
        or not name.startswith(("sharpeners.", "follower.", "memory.", "live_memory."))
    }
    if shapes != {name: p.shape for name, p in given.items()}:
        raise InputError("these settings change the sizes of the --from model; leave them out")
    network.load_state_dict(given, strict=False)


def _scene_checksums(scenes: Scenes, frames: int) -> dict[str, str]:
    """Checksums that tell a resumed run's scenes from others of the same name.

    Of `mixed` only the photographs count: what it draws may change with a release.
    """
    if isinstance(scenes, Mixed):
        means = torch.tensor([float(photo.float().mean()) for photo in scenes.photos])
        return {"content of the photographs": _checksum(means)}
    return {"content of the scenes": _checksum(scenes.draw(range(4), frames, (8, 8)))}


def _checksum(values: torch.Tensor) -> str:
    """A number that tells a resumed run's input from another of the same name."""
    return f"{float(values.flatten().double() @ torch.arange(values.numel()).double().cos()):.2e}"


def _base_name(source: PathLike) -> str:
    """Without its folders: models get shared, and their makers' paths should not."""
    return os.path.basename(os.path.normpath(source))
