"""The base of methods that treat each frame on its own."""

import math
from abc import abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor

from dynghost import progress
from dynghost.methods.base import Estimate, Method
from dynghost.model.cache import Cache, digest
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.patterns import Fast, Schedule

Prepared = TypeVar("Prepared")

_CHUNK = 2**22
"""Pixels worked on at a time."""


class Framewise(Method, Generic[Prepared]):
    """Frames that have the same patterns go through together."""

    frame_by_frame = True

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self._cache = Cache()

    def anticipate(self) -> None:
        self._prepared(self.schedule.numbers(0, 1)[0])

    @abstractmethod
    def prepare(self, numbers: Tensor) -> Prepared:
        """Whatever all frames under these patterns, (M,), can share."""

    @abstractmethod
    def solve(self, prepared: Prepared, data: Measurements) -> tuple[Tensor, bool]:
        """The frames (T, H, W) of one set of patterns, and whether they converged."""

    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        shape, sets = (len(data), *self.schedule.shape), self.schedule.sets
        span = sets * (_CHUNK // math.prod(shape[1:]) + 1)
        chunks = [
            slice(start, start + span, sets)
            for first in range(min(sets, len(data)))
            for start in range(first, len(data), span)
        ]
        frames, converged, done = torch.empty(shape, device=self.device), True, 0
        for chunk in chunks:
            part = data.select(chunk)
            with progress.stage(done / len(data), (done := done + len(part)) / len(data)):
                found, settled = self.solve(self._prepared(part.numbers[0]), part)
            if len(chunks) == 1:  # A copy would take nearly as long as a fast transform.
                frames = found.float()
            else:
                frames[chunk] = found
            converged = converged and settled
        stuck = [Doubt(Kind.UNCONVERGED, "use --method gp")] * (not converged)
        return Estimate(frames, doubts=lambda: stuck)

    def _prepared(self, numbers: Tensor) -> Prepared:
        fast = isinstance(self.schedule.operator, Fast)
        size = len(numbers) * (8 if fast else math.prod(self.schedule.shape) // 2)
        return self._cache(digest(numbers), lambda: self.prepare(numbers), size)
