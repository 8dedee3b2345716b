"""A(t): from a scene at a few times to buckets that were taken at any times."""

import math

import numpy as np
import torch
from torch import Tensor

from dynghost.model.measurements import Measurements
from dynghost.patterns import Operator


class Exposure:
    """The scene is given at `knots`, and cross-fades between them.

    Args:
        operator: The patterns.
        numbers: Each bucket's pattern in `operator`, (T, M).
        data: For the times, and which buckets were lost.
        steps: Knots a frame; 0 takes each frame as frozen.

    Attributes:
        knots: Their times, (K,).
        frames: Which of them are the frames.
    """

    def __init__(self, operator: Operator, numbers: Tensor, data: Measurements, steps: int) -> None:
        self.shape, margin, each = numbers.shape, math.ceil(steps / 2), max(steps, 1)
        self.frames = slice(margin, margin + each * (len(data) - 1) + 1, each)
        ends = data.frame_times[[0, -1]] + torch.tensor([-1, 1])
        places = np.arange(-margin, each * (len(data) - 1) + margin + 1) / each
        times = torch.cat([ends[:1], data.frame_times, ends[1:]])
        self.knots = torch.from_numpy(np.interp(places + 1, np.arange(len(times)), times))
        if steps:
            place = np.interp(data.times(True).flatten(), self.knots, np.arange(len(self.knots)))
            before = torch.from_numpy(place).long().clamp(max=len(self.knots) - 2)
            late = torch.from_numpy(place) - before
            self._knots, shares = torch.stack([before, before + 1]), torch.stack([1 - late, late])
        else:
            self._knots = torch.arange(len(data)).repeat_interleave(data.count)[None]
            shares = torch.ones(self._knots.shape, dtype=torch.float64)
        self._shares = shares * data.seen.flatten()
        entries, present = in_groups(self._knots.flatten(), len(self.knots))
        self._buckets = entries % numbers.numel()
        self._weights = self._shares.flatten()[entries] * present
        self._sampling = operator.per_frame(numbers.flatten()[self._buckets])

    def forward(self, scene: Tensor) -> Tensor:
        """(C, K, H, W) → (C, T, M), with 0 for a lost bucket."""
        parts = (self._sampling.forward(scene) * self._weights.to(scene.dtype)).flatten(1)
        buckets = parts.new_zeros(len(parts), math.prod(self.shape))
        buckets.scatter_add_(1, self._buckets.flatten().expand_as(parts), parts)
        return buckets.unflatten(1, self.shape)

    def adjoint(self, buckets: Tensor) -> Tensor:
        """(C, T, M) → (C, K, H, W)."""
        parts = buckets.flatten(1)[:, self._buckets]
        return self._sampling.adjoint(parts * self._weights.to(buckets.dtype))

    def move(self, device: torch.device) -> None:
        """Have `forward` and `adjoint` work there."""
        self._sampling = self._sampling.to(device)
        self._buckets, self._weights = self._buckets.to(device), self._weights.float().to(device)

    def at_buckets(self, values: Tensor) -> Tensor:
        """Numbers at the knots (K, n) → at the buckets' times (T·M, n)."""
        return (values[self._knots] * self._shares[..., None]).sum(0)


class CrossFade:
    """A `Sampling` of frames (S, T, H, W) that fade into each other. The end ones are held."""

    def __init__(self, operator: Operator, data: Measurements) -> None:
        self._exposure = Exposure(operator, data.numbers, data, 1)

    def forward(self, frames: Tensor) -> Tensor:
        return self._exposure.forward(torch.cat([frames[:, :1], frames, frames[:, -1:]], 1))

    def adjoint(self, buckets: Tensor) -> Tensor:
        knots = self._exposure.adjoint(buckets)
        knots[:, 1] += knots[:, 0]
        knots[:, -2] += knots[:, -1]
        return knots[:, 1:-1]

    def to(self, device: torch.device) -> "CrossFade":
        self._exposure.move(device)
        return self


def in_groups(keys: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The places of each key from 0 on, in rows of equal length, and False where one is padding.

    >>> [part.tolist() for part in in_groups(torch.tensor([1, 0, 1]), 2)]
    [[[1, 0], [0, 2]], [[True, False], [True, True]]]
    """
    counts = keys.bincount(minlength=groups)
    present = torch.arange(int(counts.max())) < counts[:, None]
    return keys.new_zeros(present.shape).masked_scatter(present, keys.argsort(stable=True)), present
