"""Between frames (S, T, h, w) and the batches of maps that the learned layers take and give."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.methods.unrolled.refiner import PATCH

_PART = 2**17
"""Pixels whose maps stay in a processor's cache. Fresh memory costs more than the arithmetic."""


def in_parts(
    layers: Callable[..., Sequence[Tensor]], pixels: int, *batch: Tensor
) -> Sequence[Tensor]:
    """`layers(*batch)`, for frames of that many pixels along the first axis: a few at a time."""
    step = max(2, _PART // pixels)
    if batch[0].is_cuda or len(batch[0]) <= step:
        return layers(*batch)
    parts = [layers(*part) for part in zip(*(whole.split(step) for whole in batch), strict=True)]
    return [torch.cat(results) for results in zip(*parts, strict=True)]


def padded(maps: Sequence[Tensor] | Tensor) -> Tensor:
    """Maps (..., h, w), or their stack (..., C, h, w), as a batch that the U-Net can halve."""
    stacked = (maps if isinstance(maps, Tensor) else torch.stack(list(maps), -3)).flatten(0, -4)
    padding = 0, -stacked.shape[3] % (4 * PATCH), 0, -stacked.shape[2] % (4 * PATCH)
    return functional.pad(stacked, padding, "replicate") if any(padding) else stacked


def unpadded(maps: Tensor, like: Tensor) -> Tensor:
    """The way back, to (..., channels, h, w) for frames `like` these."""
    return maps[..., : like.shape[-2], : like.shape[-1]].float().unflatten(0, like.shape[:-2])


def patch_facts(facts: Tensor, spread: Tensor, typical: Tensor) -> Tensor:
    """For each patch, with the channels last: gp's error there, and its window's `facts`."""
    error = functional.avg_pool2d(padded([spread, spread / typical]), PATCH).clamp(min=1e-4).log()
    facts = facts.repeat_interleave(spread.shape[1], 0)[..., None, None]
    maps = [error[:, :1] / 2 + 1, error[:, 1:], facts.expand(-1, -1, *error.shape[2:])]
    return torch.cat(maps, 1).permute(0, 2, 3, 1).contiguous()


def compressed(values: Tensor) -> Tensor:
    """Small ones stay, and large ones grow as their root: gp's error can be far from the truth."""
    return values * (values.abs() + 1).rsqrt()


def tanh(values: Tensor) -> Tensor:
    """On a CPU the sigmoid is several times quicker."""
    return (half := (values + values).sigmoid()).add(half).sub_(1)


def full_precision(frames: Tensor) -> AbstractContextManager[object]:
    """Training on a GPU is in bfloat16, which is too coarse for the physics."""
    kind = "cuda" if frames.is_cuda else "cpu"
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
