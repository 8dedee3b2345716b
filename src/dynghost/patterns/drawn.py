"""Random patterns that are drawn from their seed when they are needed."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.random import RandomState
from torch import Tensor

from dynghost.devices import CPU
from dynghost.files.arrays import Array
from dynghost.patterns.dense import Dense
from dynghost.patterns.grids import Shape
from dynghost.patterns.operator import BLOCK, Operator, check_dense

_KEPT = 2**25
"""Values of the latest blocks that are kept, so that a sliding window draws each only once."""
_TYPICAL = 188


class Drawn(Operator):
    """A list too long to hold, made of blocks of `step` patterns. `make` gives block k."""

    device = CPU
    """Of the blocks."""

    def __init__(self, count: int, shape: Shape, step: int, make: Callable[[int], Dense]) -> None:
        self.count, self.shape, self.step, self.make = count, shape, step, make
        self._block = lru_cache(_KEPT // (step * math.prod(shape)) + 2)(make)

    @classmethod
    def from_seed(
        cls, count: int, shape: Shape, seed: int, each: int, paint: Callable[[Array, Array], None]
    ) -> "Drawn":
        """From one stream: `paint` gets uniform (n, `each`), and fills (n, H, W)."""
        step = 4 * (BLOCK // math.prod(shape) // 4 + 1)  # Whole runs of steps.
        # RandomState's stream is frozen, and a spec must always mean the same.
        states = [RandomState(seed).get_state()]

        def make(block: int) -> Dense:
            random = RandomState()
            for number in range(min(block, len(states) - 1), block + 1):
                random.set_state(states[number])
                uniform = random.random_sample((step, each))
                states[number + 1 : number + 2] = [random.get_state()]
            patterns = np.empty((min(step, count - block * step), *shape), np.float32)
            paint(uniform[: len(patterns)], patterns)
            return Dense(torch.from_numpy(patterns))

        return cls(count, shape, step, make)

    def take(self, numbers: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        shape = len(numbers), *self.shape
        check_dense("the patterns", shape, "lower count or size, or make frames with --window")
        patterns, blocks = torch.empty(shape, dtype=dtype, device=self.device), numbers // self.step
        for block in blocks.unique().tolist():
            here = (blocks == block).nonzero()[:, 0]
            patterns[here] = self._block(block).take(numbers[here] % self.step, dtype)
        return patterns

    @property
    def patterns(self) -> Tensor:
        """All of them, written out, and no block kept beside them."""
        check_dense("the patterns", (self.count, *self.shape), "lower count or size")
        patterns = torch.empty(self.count, *self.shape, dtype=torch.float32)
        for block, part in enumerate(patterns.split(self.step)):
            part[:] = self.make(block).patterns
        return patterns

    def subset(self, numbers: Tensor) -> Dense:
        return Dense(self.take(numbers))

    def mapped(self, change: Callable[[Dense], Dense]) -> "Drawn":
        """With `change` made to each block as it is drawn."""
        make, whole = self.make, min(self.step, self.count)
        first = change(make(0))
        count, step = (n * first.count // whole for n in (self.count, self.step))
        changed = Drawn(count, first.shape, step, lambda block: change(make(block)))
        changed.device = first.matrix.device
        return changed

    def transformed(self, down: Tensor, across: Tensor) -> "Drawn":
        return self.mapped(lambda block: block.transformed(down, across))

    def mixed(self, mixing: Tensor) -> "Drawn":
        return self.mapped(lambda block: block.mixed(mixing))

    def with_complements(self) -> "Drawn":
        white = max(float(block.max()) for block in self.blocks())
        return self.mapped(lambda block: block.with_complements(white))

    def scaled(self, factor: float) -> "Drawn":
        return self if factor == 1 else self.mapped(lambda block: block.scaled(factor))

    def to(self, device: torch.device) -> Operator:
        return Dense(self.patterns.to(device))

    def placed(self, device: torch.device) -> "Drawn":
        """Its blocks are drawn and transformed on the CPU, and kept on `device`."""
        return self.mapped(lambda block: block.to(device))

    @cached_property
    def typical(self) -> Dense:
        return self.subset(torch.arange(min(self.count, _TYPICAL)))
