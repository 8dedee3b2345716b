"""The learned part of a stage: a small U-Net on 4×4 patches, with attention across frames."""

from collections import deque
from functools import cache, lru_cache

import torch
from torch import Tensor, nn

from dynghost.methods.unrolled.layers import (
    Convolution,
    Double,
    FromPixels,
    Halve,
    Linear,
    ToPixels,
)

PATCH = 4
LAGS = 8
"""Attention tells apart this many distances in time, and in a stream sees no further."""


class Residual(nn.Module):
    def __init__(self, width: int, deep: bool) -> None:
        super().__init__()
        self.first = Convolution(width, width, 3, padding=1)
        self.second = Convolution(width, width, 3 if deep else 1, padding=int(deep))
        self.second.weight.data.mul_(0.15)

    def forward(self, features: Tensor) -> Tensor:
        # Without the norm, long training silences most channels for good.
        width = features.shape[-1]
        hidden = torch.layer_norm(
            self.first(features), [width], *_unit(width, features.device), 1e-2
        )
        return self.second(hidden.relu_()).add_(features)


@cache
def _unit(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A gain of 1 and a bias of 0. Without them, PyTorch's norm uses no wide instructions."""
    with torch.inference_mode(False):
        return torch.ones(width, device=device).float(), torch.zeros(width, device=device).float()


class AcrossFrames(nn.Module):
    """Each place attends to itself in the other frames, with a learned bias for their distance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = Linear(width, 3 * width // 2), Linear(width // 2, width)
        # From a list: arithmetic on the meta device costs a model's loading a second of imports.
        self.bias = nn.Parameter(torch.tensor([-0.2 * lag for lag in range(LAGS)]))
        self.merge.weight.data.mul_(0.3)

    def forward(
        self,
        features: Tensor,
        frames: int,
        past: deque[Tensor],
        causal: bool = False,
        absent: Tensor | None = None,
    ) -> Tensor:
        """`past` holds the keys and values of earlier frames, and gains those of these.

        `absent` is −∞ for each of all those frames that is to be passed over, and else 0.
        """
        places = features.shape[1] * features.shape[2]
        projected = self.project(features).view(len(features) // frames, frames, places, -1)
        projected = projected.transpose(1, 2).flatten(0, 1)
        query, key, value = (torch.cat([*past, projected], 1) if past else projected).chunk(3, -1)
        past.append(projected.detach())
        distances, hidden = _lags(frames, key.shape[1], features.device)
        bias = self.bias[distances] if absent is None else self.bias[distances] + absent
        bias = bias.masked_fill(hidden, -torch.inf) if causal else bias
        scores = torch.baddbmm(bias, query[:, -frames:], key.mT, alpha=query.shape[-1] ** -0.5)
        mixed = scores.softmax(-1).bmm(value).unflatten(0, (-1, places)).transpose(1, 2)
        return features + self.merge(mixed.reshape(*features.shape[:3], -1))


@lru_cache(maxsize=64)
def _lags(new: int, total: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """From the last frames to all, (new, total): the distance, and whether a stream is blind."""
    with torch.inference_mode(False):
        times = torch.arange(total, device=device)
        lags = times[-new:, None] - times
        return lags.abs().clamp(max=LAGS - 1), (lags < 0) | (lags >= LAGS)


class Refiner(nn.Module):
    """Maps (B, inputs, h, w) → maps (B, outputs, h, w), for sides that 16 divides.

    Most weights work at the coarser levels, where they cost least. Features and facts have their
    channels last.
    """

    def __init__(self, inputs: int, facts: int, outputs: int, widths: tuple[int, int, int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.enter, self.facts = FromPixels(inputs, fine, PATCH), Convolution(facts, fine, 1)
        self.before, self.after = Residual(fine, False), Residual(fine, True)
        self.to_middle, self.from_middle = Halve(fine, middle), Double(middle, fine)
        self.middle_before, self.middle_after = Residual(middle, False), Residual(middle, False)
        self.to_coarse, self.from_coarse = Halve(middle, coarse), Double(coarse, middle)
        self.coarse = Residual(coarse, True)
        self.across = AcrossFrames(middle)
        self.leave = ToPixels(fine, outputs, PATCH)
        self.leave.weight.data.mul_(0.1)
        self.leave.bias.data.zero_()

    def forward(
        self,
        maps: Tensor,
        facts: Tensor,
        memory: Tensor | None,
        frames: int,
        past: deque[Tensor],
        absent: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Also gives its features, which are the next stage's `memory`."""
        fine, middle = self.down(maps, facts, memory)
        return self.up(fine, self.across(middle, frames, past, absent=absent))

    def down(self, maps: Tensor, facts: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """The features of the fine and the middle level, before frames attend to each other."""
        fine = self.enter(maps).add_(self.facts(facts))
        fine = self.before(fine if memory is None else fine.add_(memory, alpha=0.5))
        return fine, self.middle_before(self.to_middle(fine))

    def up(self, fine: Tensor, middle: Tensor) -> tuple[Tensor, Tensor]:
        middle = self.from_coarse.onto(middle, self.coarse(self.to_coarse(middle)))
        fine = self.after(self.from_middle.onto(fine, self.middle_after(middle)))
        return self.leave(fine), fine


class Sharpener(nn.Module):
    """Layers on 2×2 patches after a `Refiner`, for detail of a pixel or two. They start at zero."""

    def __init__(self, inputs: int, fine: int, outputs: int, width: int) -> None:
        super().__init__()
        self.enter, self.from_fine = Convolution(inputs, width, 4, 2, 1), Double(fine, width)
        self.misfits = Linear(2, width)
        self.blocks = nn.Sequential(Residual(width, True), Residual(width, True))
        self.leave = ToPixels(width, outputs, 2)
        for weights in self.leave.parameters():
            weights.data.zero_()

    def forward(
        self, maps: Tensor, fine: Tensor, misfits: Tensor, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As a `Refiner`'s, whose features `fine` are. `misfits` (B, 2) are `Buckets.pull`'s."""
        features = self.from_fine.onto(self.enter(maps.permute(0, 2, 3, 1).contiguous()), fine)
        features = features.add_(self.misfits(misfits)[:, None, None])
        features = self.blocks(features if memory is None else features.add_(memory, alpha=0.5))
        return self.leave(features), features


def visits(stages: int, rounds: int, hurried: bool) -> list[tuple[int, int]]:
    """The round and the stage of each step of a network. The middle stages run in every round.

    >>> visits(3, 2, False), visits(4, 2, True)
    ([(0, 0), (0, 1), (1, 1), (0, 2)], [(0, 0), (0, 1), (0, 3)])
    """
    middle = range(1, stages - 1 - (hurried and stages > 3))
    again = [(k, stage) for k in range(1 if hurried else rounds) for stage in middle]
    return [(0, 0), *again, (0, stages - 1)] if stages > 1 else [(0, 0)]
