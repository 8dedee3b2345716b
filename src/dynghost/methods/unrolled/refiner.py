"""The learned part of a stage: a small U-Net on 4×4 patches, with attention across frames."""

from collections import deque

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 4
LAGS = 8
"""Attention tells apart this many distances in time, and in a stream sees no further."""


class Residual(nn.Module):
    def __init__(self, width: int, deep: bool) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3 if deep else 1, padding=int(deep))
        self.second.weight.data.mul_(0.15)

    def forward(self, features: Tensor) -> Tensor:
        # Without the norm, long training silences most channels for good.
        hidden = self.first(features).permute(0, 2, 3, 1)
        hidden = functional.layer_norm(hidden, hidden.shape[-1:], eps=1e-2).relu_()
        return self.second(hidden.permute(0, 3, 1, 2)).add_(features)


class AcrossFrames(nn.Module):
    """Each place attends to itself in the other frames, with a learned bias for their distance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(width, 3 * width // 2), nn.Linear(width // 2, width)
        # From a list: arithmetic on the meta device costs a model's loading a second of imports.
        self.bias = nn.Parameter(torch.tensor([-0.2 * lag for lag in range(LAGS)]))
        self.merge.weight.data.mul_(0.3)

    def forward(
        self, features: Tensor, frames: int, past: deque[Tensor], causal: bool = False
    ) -> Tensor:
        """`past` holds the keys and values of earlier frames, and gains those of these."""
        cells = features.permute(0, 2, 3, 1).unflatten(0, (-1, frames)).flatten(2, 3)
        projected = self.project(cells.transpose(1, 2))
        query, key, value = (torch.cat([*past, projected], 2) if past else projected).chunk(3, -1)
        past.append(projected.detach())
        times, query = torch.arange(key.shape[2], device=features.device), query[:, :, -frames:]
        lags = times[-frames:, None] - times
        bias = self.bias[lags.abs().clamp(max=LAGS - 1)]
        if causal:
            bias = bias.masked_fill((lags < 0) | (lags >= LAGS), -torch.inf)
        weights = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(-1)
        mixed = (cells + self.merge(weights @ value).transpose(1, 2)).flatten(0, 1)
        return mixed.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


class Refiner(nn.Module):
    """Maps (B, inputs, h, w) → maps (B, outputs, h, w), for sides that 16 divides.

    Most weights work at the coarser levels, where they cost least.
    """

    def __init__(self, inputs: int, facts: int, outputs: int, widths: tuple[int, int, int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.enter = nn.Conv2d(inputs, fine, PATCH, PATCH)
        self.facts = nn.Conv2d(facts, fine, 1)
        self.before, self.after = Residual(fine, False), Residual(fine, True)
        self.to_middle, self.from_middle = (
            nn.Conv2d(fine, middle, 2, 2),
            nn.Conv2d(middle, 4 * fine, 1),
        )
        self.middle_before, self.middle_after = Residual(middle, False), Residual(middle, False)
        self.to_coarse, self.from_coarse = (
            nn.Conv2d(middle, coarse, 2, 2),
            nn.Conv2d(coarse, 4 * middle, 1),
        )
        self.coarse = Residual(coarse, True)
        self.across = AcrossFrames(middle)
        self.leave = nn.Conv2d(fine, outputs * PATCH**2, 1)
        self.leave.weight.data.mul_(0.1)
        self.leave.bias.data.zero_()  # type: ignore[union-attr]

    def forward(
        self, maps: Tensor, facts: Tensor, memory: Tensor | None, frames: int, past: deque[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Also gives its features, which are the next stage's `memory`."""
        fine, middle = self.down(maps, facts, memory)
        return self.up(fine, self.across(middle, frames, past))

    def down(self, maps: Tensor, facts: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """The features of the fine and the middle level, before frames attend to each other."""
        fine = self.enter(maps).contiguous(memory_format=torch.channels_last) + self.facts(facts)
        fine = self.before(fine if memory is None else fine.add(memory, alpha=0.5))
        return fine, self.middle_before(self.to_middle(fine))

    def up(self, fine: Tensor, middle: Tensor) -> tuple[Tensor, Tensor]:
        middle = middle + functional.pixel_shuffle(
            self.from_coarse(self.coarse(self.to_coarse(middle))), 2
        )
        fine = self.after(
            fine + functional.pixel_shuffle(self.from_middle(self.middle_after(middle)), 2)
        )
        return functional.pixel_shuffle(self.leave(fine).contiguous(), PATCH), fine


class Sharpener(nn.Module):
    """Layers on 2×2 patches after a `Refiner`, for detail of a pixel or two. They start at zero."""

    def __init__(self, inputs: int, fine: int, outputs: int, width: int) -> None:
        super().__init__()
        self.enter, self.from_fine = (
            nn.Conv2d(inputs, width, 4, 2, 1),
            nn.Conv2d(fine, 4 * width, 1),
        )
        self.misfits = nn.Linear(2, width)
        self.blocks = nn.Sequential(Residual(width, True), Residual(width, True))
        self.leave = nn.Conv2d(width, 4 * outputs, 1)
        for weights in self.leave.parameters():
            weights.data.zero_()

    def forward(
        self, maps: Tensor, fine: Tensor, misfits: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """As a `Refiner`'s, whose features `fine` are. `misfits` (B, 2) are `Buckets.pull`'s."""
        features = self.enter(maps.contiguous(memory_format=torch.channels_last))
        features = features + functional.pixel_shuffle(self.from_fine(fine), 2)
        features = features + self.misfits(misfits)[..., None, None]
        features = self.blocks(features if memory is None else features + 0.5 * memory)
        return functional.pixel_shuffle(self.leave(features).contiguous(), 2), features


def visits(stages: int, rounds: int, hurried: bool) -> list[tuple[int, int]]:
    """The round and the stage of each step of a network. The middle stages run in every round.

    >>> visits(3, 2, False), visits(4, 2, True)
    ([(0, 0), (0, 1), (1, 1), (0, 2)], [(0, 0), (0, 1), (0, 3)])
    """
    middle = range(1, stages - 1 - (hurried and stages > 3))
    again = [(k, stage) for k in range(1 if hurried else rounds) for stage in middle]
    return [(0, 0), *again, (0, stages - 1)] if stages > 1 else [(0, 0)]
