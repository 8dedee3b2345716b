"""Which pattern is shown when."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.patterns.factored import Factored, factorise
from dynghost.patterns.operator import Operator
from dynghost.patterns.steps import mixing

TIMINGS = ("frozen", "sequential")


class Schedule:
    """P sets of M patterns, of which frame t uses set t mod P. `operator` holds all P·M.

    They come in runs of `steps`: 2 for pairs, and 3 or 4 for phase steps. `table` says that
    a frame's buckets may come as an H×W table.
    """

    def __init__(
        self, operator: Operator, sets: int = 1, steps: int = 1, table: bool = False
    ) -> None:
        self.operator, self.sets, self.steps, self.table = operator, sets, steps, table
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
        return self if factor == 1 else self._with(self.operator.scaled(factor))

    def differences(self) -> "Schedule":
        """The signed patterns that the steps amount to."""
        if self.steps == 1:
            return self
        return Schedule(self.operator.mixed(mixing(self.steps)), self.sets)

    def dense(self) -> "Schedule":
        factored = isinstance(self.operator, Factored)
        return self._with(Operator(self.operator.patterns)) if factored else self

    def quickest(self) -> "Schedule":
        """Written out if small enough to solve exactly, and otherwise factored if it can be."""
        operator, values = self.operator, self.count * math.prod(self.shape)
        if self.sets > 1 or (self.count <= 1024 and values <= 2**24):
            return self.dense()
        if isinstance(operator, Factored):
            return self if operator.orthogonal or values > 2**28 else self.dense()
        return self._with(factorise(operator) or operator)

    def _with(self, operator: Operator) -> "Schedule":
        return Schedule(operator, self.sets, self.steps, self.table)


def delays(count: int, timing: str) -> Tensor:
    """When each bucket is taken, in frames after its frame's own time.

    >>> delays(4, "sequential").tolist()
    [-0.375, -0.125, 0.125, 0.375]
    """
    middles = (torch.arange(count, dtype=torch.float64) + 0.5) / count - 0.5
    return middles if timing == "sequential" else torch.zeros_like(middles)
