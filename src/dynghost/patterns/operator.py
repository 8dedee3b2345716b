"""The measurement operator A: bucket = Σ pattern · frame."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dynghost.patterns.grids import Shape, cosines

_BLOCK = 2**19
"""Values converted to float64 at a time."""


class Operator:
    """M patterns of H×W pixels as a linear map, computed in the precision of its argument.

    >>> A = Operator(torch.tensor([[[1.0, 1.0]], [[1.0, -1.0]]]))
    >>> A.forward(torch.tensor([[3.0, 1.0]]))
    tensor([4., 2.])
    >>> A.adjoint(torch.tensor([4.0, 2.0]))
    tensor([[6., 2.]])
    """

    def __init__(self, patterns: Tensor) -> None:
        self.patterns = patterns.contiguous()
        self.count = len(patterns)
        self.shape: Shape = (patterns.shape[1], patterns.shape[2])
        self._coarse: dict[Shape, Operator] = {}

    @property
    def matrix(self) -> Tensor:
        return self.patterns.flatten(1)

    def take(self, indices: Tensor) -> Tensor:
        """Some of the patterns."""
        return self.patterns[indices]

    def forward(self, frames: Tensor) -> Tensor:
        """A x: (..., H, W) → (..., M)."""
        pixels = frames.flatten(-2)
        buckets = frames.new_zeros(*pixels.shape[:-1], self.count)
        for columns, block in self._blocks(frames.dtype):
            buckets = buckets + pixels[..., columns] @ block.T
        return buckets

    def adjoint(self, buckets: Tensor) -> Tensor:
        """Aᵀ b: (..., M) → (..., H, W)."""
        parts = [buckets @ block for _, block in self._blocks(buckets.dtype)]
        return (torch.cat(parts, -1) if len(parts) > 1 else parts[0]).unflatten(-1, self.shape)

    def gram(self, weights: Tensor | None = None) -> Tensor:
        """A diag(weights) Aᵀ in float64, (M, M), for weights (H, W)."""
        gram = self.matrix.new_zeros(self.count, self.count, dtype=torch.float64)
        for columns, block in self._blocks(torch.float64):
            gram.addmm_(block if weights is None else block * weights.flatten()[columns], block.T)
        return gram

    def energies(self, weights: Tensor) -> Tensor:
        """The diagonal of `gram(weights)`, without the rest."""
        weights = weights.flatten().to(self.patterns.device)
        parts = [b.square() @ weights[c] for c, b in self._blocks(torch.float64)]
        return torch.stack(parts).sum(0)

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

    def transformed(self, down: Tensor, across: Tensor) -> "Operator":
        """With down · pattern · acrossᵀ for each pattern."""
        return Operator(down.to(self.patterns) @ (self.patterns @ across.to(self.patterns).T))

    def mixed(self, mixing: Tensor) -> "Operator":
        """With each run of `steps` patterns replaced by its sums under `mixing` (parts, steps)."""
        runs = self.matrix.unflatten(0, (-1, mixing.shape[1]))
        return Operator((mixing.to(runs) @ runs).reshape(-1, *self.shape))

    def lit(self) -> Tensor:
        """(H, W): 1 where the patterns shed at least a third of their most light, falling to 0."""
        light = self.patterns.square().mean(0)[None]
        light = torch.nn.functional.avg_pool2d(light, 5, 1, 2, count_include_pad=False)[0].sqrt()
        return (3 * light / (light.max() + 1e-30)).clamp(1e-6, 1)

    def to(self, device: torch.device) -> "Operator":
        return Operator(self.patterns.to(device))

    def scaled(self, factor: float) -> "Operator":
        return self if factor == 1 else Operator(self.patterns * factor)

    @cached_property
    def signed(self) -> bool:
        return bool(self.patterns.min() < 0)

    @cached_property
    def rms(self) -> float:
        """The patterns' overall scale."""
        ones = torch.ones(self.shape, dtype=torch.float64)
        return float((self.energies(ones).mean() / ones.numel()).sqrt())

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
        buckets = self.forward(torch.from_numpy(probes).to(self.matrix.device)).T
        return (buckets / buckets.square().mean().sqrt()).float()

    def _blocks(self, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        pixels = self.matrix.shape[1]
        width = pixels if dtype == self.matrix.dtype else max(256, _BLOCK // self.count)
        for start in range(0, pixels, width):
            columns = slice(start, start + width)
            yield columns, self.matrix[:, columns].to(dtype)
