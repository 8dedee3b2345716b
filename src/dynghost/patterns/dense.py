"""Patterns that are written out."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.patterns.operator import BLOCK, PIECE, Operator, Sampling


class Dense(Operator):
    """Any patterns (M, H, W), as a matrix.

    >>> A = Dense(torch.tensor([[[1.0, 1.0]], [[1.0, -1.0]]]))
    >>> A.forward(torch.tensor([[3.0, 1.0]]))
    tensor([4., 2.])
    >>> A.adjoint(torch.tensor([4.0, 2.0]))
    tensor([[6., 2.]])
    """

    def __init__(self, patterns: Tensor) -> None:
        self.matrix = patterns.contiguous().flatten(1)
        self.count, self.shape = len(patterns), (patterns.shape[1], patterns.shape[2])

    @classmethod
    def between(cls, down: Tensor, source: "Dense", across: Tensor, dtype: torch.dtype) -> "Dense":
        """down · pattern · acrossᵀ, worked out in their precision and stored as `dtype`."""
        result, done = down.new_empty(source.count, len(down), len(across), dtype=dtype), 0
        largest = max(math.prod(source.shape), len(down) * len(across))
        for piece in source.patterns.split(PIECE // largest + 1):
            result[done : (done := done + len(piece))] = down @ (piece.to(down) @ across.T)
        return cls(result)

    @property
    def patterns(self) -> Tensor:
        return self.matrix.unflatten(1, self.shape)

    def take(self, numbers: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.subset(numbers).patterns.to(dtype)

    def subset(self, numbers: Tensor) -> "Dense":
        if not (numbers.diff() == 1).all() or not len(numbers):
            return Dense(self.patterns[numbers])
        run = slice(int(numbers[0]), int(numbers[-1]) + 1)  # No copy is needed.
        return self if len(numbers) == self.count else Dense(self.patterns[run])

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.flatten(-2)
        parts = (pixels[..., columns] @ block.T for columns, block in self._columns(frames))
        return reduce(torch.add, parts)

    def adjoint(self, buckets: Tensor) -> Tensor:
        parts = [buckets @ block for _, block in self._columns(buckets)]
        return (torch.cat(parts, -1) if len(parts) > 1 else parts[0]).unflatten(-1, self.shape)

    def _changing(self, numbers: Tensor) -> Sampling:
        # Products with all patterns are the quicker while there are few sets, or many repeats.
        if self.count <= 8 * numbers.shape[1] or numbers.numel() > 3 * self.count:
            return super()._changing(numbers)
        return _Stacked(self.subset(numbers.flatten()).patterns.unflatten(0, numbers.shape))

    def gram(self, weights: Tensor | None = None) -> Tensor:
        """Only the rows up to the diagonal are multiplied."""
        gram = self.matrix.new_zeros(self.count, self.count, dtype=torch.float64)
        step = max(48, self.count // 12)
        for columns, block in self._columns(gram):
            for stop in range(step, self.count + step, step):
                rows = block[stop - step : stop]
                rows = rows if weights is None else rows * weights.flatten()[columns]
                gram[stop - step : stop, :stop].addmm_(rows, block[:stop].T)
        return gram.tril_().add_(gram.tril(-1).T)

    def energies(self, weights: Tensor) -> Tensor:
        weights = weights.flatten().to(self.matrix.device, torch.float64)
        pieces = self.matrix.split(PIECE // len(weights) + 1)
        # With a new array for each piece, the small results in between keep its memory from reuse.
        squares = weights.new_empty(pieces[0].shape)
        return torch.cat([squares[: len(p)].copy_(p).square_() @ weights for p in pieces])

    def transformed(self, down: Tensor, across: Tensor) -> "Dense":
        """In float64 only if both the patterns and the factors are."""
        dtype = self.matrix.dtype if down.dtype == torch.float64 else down.dtype
        down, across = (factor.to(self.matrix.device, dtype) for factor in (down, across))
        return Dense.between(down, self, across, dtype)

    def mixed(self, mixing: Tensor) -> "Dense":
        runs = self.matrix.unflatten(0, (-1, mixing.shape[1]))
        return Dense((mixing.to(runs) @ runs).reshape(-1, *self.shape))

    def with_complements(self, white: float | None = None) -> "Dense":
        """A signed pattern gives its positive and negative parts; another, `white` less itself."""
        patterns = self.patterns
        other = -patterns if self.signed else (white or patterns.max()) - patterns
        return Dense(torch.stack([patterns, other], 1).flatten(0, 1).relu_())

    def scaled(self, factor: float) -> "Dense":
        return self if factor == 1 else Dense(self.patterns * factor)

    def to(self, device: torch.device) -> "Dense":
        return Dense(self.patterns.to(device))

    def _columns(self, like: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The matrix in that precision, without a second copy of all of it.

        Each block takes the place of the last, unless gradients need it: see `heap`.
        """
        pixels = self.matrix.shape[1]
        width = pixels if like.dtype == self.matrix.dtype else max(256, BLOCK // 2 // self.count)
        reuses = width < pixels and not (like.requires_grad or self.matrix.requires_grad)
        space = self.matrix.new_empty(self.count, width, dtype=like.dtype) if reuses else None
        for start in range(0, pixels, width):
            block = self.matrix[:, (columns := slice(start, start + width))]
            if space is not None:
                block = space[:, : block.shape[1]].copy_(block)
            yield columns, block.to(like.dtype)


class _Stacked(NamedTuple):
    """Each frame's own patterns, (T, M, H, W)."""

    patterns: Tensor

    def forward(self, frames: Tensor) -> Tensor:
        rows = frames.flatten(-2).reshape(-1, len(self.patterns), self.patterns[0, 0].numel())
        buckets = rows.transpose(0, 1) @ self.patterns.flatten(2).to(frames.dtype).mT
        return buckets.transpose(0, 1).reshape(*frames.shape[:-2], -1)

    def adjoint(self, buckets: Tensor) -> Tensor:
        rows = buckets.reshape(-1, *self.patterns.shape[:2]).transpose(0, 1)
        frames = (rows @ self.patterns.flatten(2).to(buckets.dtype)).transpose(0, 1)
        return frames.reshape(*buckets.shape[:-1], *self.patterns.shape[2:])

    def to(self, device: torch.device) -> Sampling:
        return _Stacked(self.patterns.to(device))
