"""How a network is trained: the presets, the paper's ablations, and `--set`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dynghost.errors import InputError, check_number, choose


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's. docs/training.md explains each setting."""

    learning_rate: float = 3e-4
    weight_decay: float = 1e-3
    beta2: float = 0.999
    warm_up: float = 0.0
    decay: float = 0.0
    clip_norm: float = 0.0
    batch_frames: int = 32
    frames: int = 8
    short_clips: bool = False
    sequences: int = 5000
    epochs: int = 30
    validation_sequences: int = 500
    validations: int = 30
    grid: int = 0
    ssim_weight: float = 0.5
    ssim_window: int = 7
    ssim_from: float = 0.0
    temporal_weight: float = 0.1
    muon: bool = False
    mse_floor: float = 0.0
    fibre_share: float = 0.0
    fast_share: float = 0.0
    noisy_share: float = 0.0
    video_share: float = 0.0
    stream_share: float = 0.0
    odd_share: float = 0.0
    still_share: float = 0.0
    sequential_share: float = 0.0
    echoes: int = 1

    def __post_init__(self) -> None:
        values = vars(self)
        check_number("learning_rate", self.learning_rate, 0, 1, above=True)
        check_number("beta2", self.beta2, 0, 0.99999)
        shares = [name for name in values if name.endswith("_share")]
        for name in ("warm_up", "decay", "ssim_from", "mse_floor", *shares):
            check_number(name, values[name], 0, 1)
        for name in ("weight_decay", "clip_norm", "ssim_weight", "temporal_weight"):
            check_number(name, values[name], 0)
        for name in (
            "batch_frames",
            "frames",
            "echoes",
            "validation_sequences",
            "validations",
            "ssim_window",
        ):
            check_number(name, values[name], 1, 2**14, whole=True)
        check_number("epochs", self.epochs, 1, whole=True)
        for name in ("sequences", "grid"):
            check_number(name, values[name], 0, 2**24, whole=True)

    def rate(self, progress: float) -> float:
        """The learning rate: a linear warm-up, a plateau, and a linear decay to 0 at the end.

        >>> [Recipe(1.0, warm_up=0.2, decay=0.5).rate(p) for p in (0.2, 0.75, 1.0)]
        [1.0, 0.5, 0.0]
        """
        rising = max(progress / self.warm_up, 0.01) if self.warm_up else 1.0
        falling = max(1 - progress, 0) / self.decay if self.decay else 1.0
        return self.learning_rate * min(rising, 1.0, falling)

    def ssim_share(self, progress: float, batches: int) -> float:
        """SSIM draws an untrained network to the black frame, so it can be faded in."""
        fade = min((progress - self.ssim_from) / 0.1, (batches - 120) / 80, 1)
        return self.ssim_weight * (max(fade, 0) if self.ssim_from else 1)


RECIPES: Mapping[str, Recipe] = {
    "small": Recipe(
        learning_rate=2e-3,
        beta2=0.99,
        warm_up=0.03,
        decay=0.7,
        clip_norm=1.0,
        short_clips=True,
        sequences=0,
        validation_sequences=32,
        validations=10,
        grid=64,
        ssim_window=3,
        ssim_from=0.15,
    ),
    "paper": Recipe(),
}
UNROLLED_RECIPE = dataclasses.replace(
    RECIPES["small"],
    muon=True,
    learning_rate=1.2e-3,
    weight_decay=0.1,
    warm_up=0.01,
    batch_frames=16,
    validation_sequences=48,
    ssim_weight=1.5,
    mse_floor=2e-4,
    fibre_share=0.12,
    video_share=0.3,
    stream_share=0.1,
    odd_share=0.08,
    still_share=0.1,
    sequential_share=0.08,
    echoes=3,
)
FINE_TUNING_RATE = 0.5
"""A trained model goes on at this fraction of its recipe's learning rate."""

ABLATIONS: Mapping[str, Mapping[str, Any]] = {
    "no-temporal-attention": {"temporal_blocks": 0},
    "no-temporal-embedding": {"temporal_embedding": False},
    "one-temporal-block": {"temporal_blocks": 1},
    "no-temporal-loss": {"temporal_weight": 0.0},
    "mse-only": {"temporal_weight": 0.0, "ssim_weight": 0.0},
}


def adjust(sizes: Any, recipe: Recipe, changes: Mapping[str, Any]) -> tuple[Any, Recipe]:
    """Apply settings, as values or as text, to a network's sizes and its recipe."""
    defaults = {**vars(sizes), **vars(recipe)}
    values = {}
    for given, value in changes.items():
        name = choose("setting", given.replace("-", "_"), {name: name for name in defaults})
        values[name] = _convert(name, value, type(defaults[name]))
    own = {name: values.pop(name) for name in vars(sizes) if name in values}
    return dataclasses.replace(sizes, **own), dataclasses.replace(recipe, **values)


def _convert(name: str, value: Any, kind: type) -> Any:
    if kind is bool:
        return choose(f"value of {name}", str(value), {"true": True, "false": False})
    try:
        return kind(str(value))
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {wanted}, not {value!r}") from None
