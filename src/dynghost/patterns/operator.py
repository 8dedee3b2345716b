"""The measurement operator A: bucket = Σ pattern · frame."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dynghost.errors import check_memory, check_size
from dynghost.patterns.grids import Shape, cosines

BLOCK = 2**20
"""Values of patterns that are written out at a time."""
PIECE = 2**17
"""Values that go through several steps together, and stay in the processor's cache meanwhile."""


class Sampling(Protocol):
    """A linear map from frames (..., T, H, W) to their buckets (..., T, M), and its adjoint."""

    def forward(self, frames: Tensor) -> Tensor: ...

    def adjoint(self, buckets: Tensor) -> Tensor: ...

    def to(self, device: torch.device) -> "Sampling": ...


class Operator(ABC):
    """A numbered list of patterns as a linear map, in the precision of its argument.

    A subclass gives `take` and the ways to derive other lists. The rest has a plain form here,
    which goes through the patterns block by block.

    Attributes:
        count: The number of patterns, M.
        shape: Their size in pixels, (H, W).
        orthogonal: Distinct patterns are orthogonal, once their common background is gone.
    """

    count: int
    shape: Shape
    orthogonal = False

    @abstractmethod
    def take(self, numbers: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """These patterns, written out: (K, H, W)."""

    @abstractmethod
    def subset(self, numbers: Tensor) -> "Operator":
        """The list of these patterns."""

    @abstractmethod
    def transformed(self, down: Tensor, across: Tensor) -> "Operator":
        """With down · pattern · acrossᵀ for each pattern."""

    @abstractmethod
    def mixed(self, mixing: Tensor) -> "Operator":
        """With each run of `steps` patterns replaced by its sums under `mixing` (parts, steps)."""

    @abstractmethod
    def with_complements(self) -> "Operator":
        """Each pattern followed by another, both without negative light, to be subtracted."""

    @abstractmethod
    def scaled(self, factor: float) -> "Operator": ...

    @abstractmethod
    def to(self, device: torch.device) -> "Operator": ...

    def forward(self, frames: Tensor) -> Tensor:
        """A x: (..., H, W) → (..., M)."""
        pixels = frames.flatten(-2)
        return torch.cat([pixels @ part.flatten(1).T for part in self.blocks(frames.dtype)], -1)

    def adjoint(self, buckets: Tensor) -> Tensor:
        """Aᵀ b: (..., M) → (..., H, W)."""
        pairs = zip(buckets.split(self._step, -1), self.blocks(buckets.dtype), strict=True)
        return sum((torch.tensordot(*pair, 1) for pair in pairs), buckets.new_zeros(()))

    def per_frame(self, numbers: Tensor) -> Sampling:
        """The map under which frame t sees the patterns `numbers[t]`, for numbers (T, M)."""
        if (numbers == numbers[0]).all():
            return self.subset(numbers[0])
        used, places = numbers.unique(return_inverse=True)
        return self.subset(used)._changing(places)

    def _changing(self, numbers: Tensor) -> Sampling:
        return _Picked(self, numbers)

    def gram(self, weights: Tensor | None = None) -> Tensor:
        """A diag(weights) Aᵀ in float64, (M, M), for weights (H, W)."""
        parts = self.blocks(torch.float64)
        return torch.cat([self.forward(p if weights is None else p * weights) for p in parts])

    def energies(self, weights: Tensor) -> Tensor:
        """The diagonal of `gram(weights)`, without the rest."""
        return torch.cat([(p.square() * weights).sum((1, 2)) for p in self.blocks(torch.float64)])

    def blocks(self, dtype: torch.dtype = torch.float32) -> Iterator[Tensor]:
        """All patterns, a few at a time."""
        return (self.take(part, dtype) for part in torch.arange(self.count).split(self._step))

    def coarse(self, grid: Shape) -> "Operator":
        """The operator that gives a smooth scene's buckets from its samples on a coarser grid."""
        if grid == self.shape:
            return self
        if grid not in self._coarse:
            down, across = (
                (cosines(new, new).T @ cosines(old, new)) * (old / new) ** 0.5
                for old, new in zip(self.shape, grid, strict=True)
            )
            self._coarse[grid] = self.transformed(down, across)
        return self._coarse[grid]

    def mean_square(self) -> Tensor:
        """Of each pixel over the `typical` patterns, (H, W)."""
        patterns = self.typical.patterns
        total = torch.zeros_like(patterns[0])
        for piece in patterns.split(PIECE // total.numel() + 1):
            total += piece.square().sum(0)
        return total / len(patterns)

    def lit(self) -> Tensor:
        """(H, W): 1 where the patterns shed at least a third of their most light, falling to 0."""
        power = functional.avg_pool2d(self.mean_square()[None], 5, 1, 2, count_include_pad=False)
        light = power[0].sqrt()
        return (3 * light / (light.max() + 1e-30)).clamp(1e-6, 1)

    @property
    def typical(self) -> "Operator":
        """Patterns that stand for all, where it would take too long to go through those."""
        return self

    @property
    def patterns(self) -> Tensor:
        """All of them, written out: (M, H, W)."""
        check_dense("the patterns", (self.count, *self.shape), "lower count or size")
        patterns = torch.empty(self.count, *self.shape, dtype=torch.float32)
        for part, block in zip(patterns.split(self._step), self.blocks(), strict=True):
            part[:] = block
        return patterns

    @cached_property
    def signed(self) -> bool:
        return bool(self.typical.patterns.min() < 0)

    @cached_property
    def rms(self) -> float:
        """The patterns' overall scale."""
        ones = torch.ones(self.shape, dtype=torch.float64)
        return float((self.typical.energies(ones).mean() / ones.numel()).sqrt())

    @cached_property
    def totals(self) -> Tensor:
        """Each pattern's total light, in float64."""
        return self.forward(torch.ones(self.shape, dtype=torch.float64))

    @cached_property
    def fingerprint(self) -> Tensor:
        """(M, 4) numbers that tell these patterns from others, whatever their overall scale.

        They are the buckets of four fixed noise images. A hash would not survive rounding.
        """
        # Stored models rely on these images: RandomState's stream is frozen, Generator's is not.
        probes = np.random.RandomState(0).standard_normal((4, *self.shape))
        device = self.take(torch.arange(1)).device
        buckets = self.forward(torch.from_numpy(probes).to(device)).T
        return (buckets / buckets.square().mean().sqrt()).float()

    @cached_property
    def _coarse(self) -> dict[Shape, "Operator"]:
        return {}

    @property
    def _step(self) -> int:
        return BLOCK // math.prod(self.shape) + 1


class _Picked(NamedTuple):
    """Gives each frame's buckets under all patterns, and keeps those that it was shown."""

    operator: Operator
    numbers: Tensor

    def forward(self, frames: Tensor) -> Tensor:
        table = self.operator.forward(frames)
        return table.gather(-1, self.numbers.expand(*table.shape[:-1], -1))

    def adjoint(self, buckets: Tensor) -> Tensor:
        table = buckets.new_zeros(*buckets.shape[:-1], self.operator.count)
        places = self.numbers.expand_as(buckets)
        return self.operator.adjoint(table.scatter_add_(-1, places, buckets))

    def to(self, device: torch.device) -> Sampling:
        return _Picked(self.operator.to(device), self.numbers.to(device))


def check_dense(name: str, shape: tuple[int, ...], way_out: str) -> None:
    """Refuse to write out patterns of this shape. Methods hold them about twice over."""
    check_size(name, shape, way_out)
    check_memory(name, shape, 9, way_out)
