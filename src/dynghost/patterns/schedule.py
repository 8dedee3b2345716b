"""Which pattern is shown when."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.patterns.operator import Operator

TIMINGS = ("frozen", "sequential")


class Schedule:
    """P sets of M patterns, of which frame t uses set t mod P. `operator` holds all P·M."""

    def __init__(self, operator: Operator, sets: int = 1) -> None:
        self.operator, self.sets = operator, sets
        self.count, self.shape = operator.count // sets, operator.shape
        self.parts = (
            [operator] if sets == 1 else [Operator(p) for p in operator.patterns.chunk(sets)]
        )

    @property
    def patterns(self) -> Tensor:
        """(M, H, W), or (P, M, H, W) for several sets."""
        return self.operator.patterns.unflatten(0, (self.sets, -1)).squeeze(0)

    def forward(self, frames: Tensor, first: int = 0) -> Tensor:
        """Frozen frames (T, H, W), numbered from `first`, → buckets (T, M)."""
        buckets = frames.new_empty(len(frames), self.count)
        for t in range(min(self.sets, len(frames))):
            part = self.parts[(first + t) % self.sets]
            buckets[t :: self.sets] = part.forward(frames[t :: self.sets])
        return buckets

    def sweep(self, scene: Callable[[Array], Tensor], frames: range, steps: int = 16) -> Tensor:
        """Buckets (T, M) under sequential timing, of a `scene` that gives frames at any times.

        The scene is drawn `steps` times a frame, and cross-faded in between.
        """
        place = (delays(self.count, "sequential") + 0.5) * steps
        shares = (1 - (place - torch.arange(steps + 1)[:, None]).abs()).clamp(min=0)
        moments = np.linspace(-0.5, 0.5, steps + 1)
        each = (self.parts[t % self.sets].forward(scene(t + moments)) for t in frames)
        return torch.stack([(buckets * shares).sum(0) for buckets in each])

    def scaled(self, factor: float) -> "Schedule":
        return self if factor == 1 else Schedule(self.operator.scaled(factor), self.sets)


def delays(count: int, timing: str) -> Tensor:
    """When each bucket is taken, in frames after its frame's own time.

    >>> delays(4, "sequential").tolist()
    [-0.375, -0.125, 0.125, 0.375]
    """
    middles = (torch.arange(count, dtype=torch.float64) + 0.5) / count - 0.5
    return middles if timing == "sequential" else torch.zeros_like(middles)
