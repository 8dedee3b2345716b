"""The base of methods that treat each frame on its own."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from dynghost import progress
from dynghost.devices import CPU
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
    joins_sequences = True

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self._cache = Cache()
        self.period = schedule.sets
        """Frames this far apart share what is prepared."""

    def anticipate(self) -> None:
        self._prepared(self.schedule.numbers(0, 1)[0])

    @abstractmethod
    def prepare(self, numbers: Tensor) -> Prepared:
        """Whatever all frames under these patterns, (M,), can share."""

    @abstractmethod
    def solve(self, prepared: Prepared, data: Measurements) -> tuple[Tensor, bool]:
        """The frames (T, H, W) of one set of patterns, and whether they converged."""

    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        return self.several([data], timing)[0]

    def several(self, sequences: Sequence[Measurements], timing: str = "auto") -> list[Estimate]:
        """Their frames go through together too, so that the patterns are read only once."""
        frames, stuck = dict[int, Tensor](), [list[Doubt]() for _ in sequences]
        done, total = 0, sum(map(len, sequences))
        for group in self._groups(sequences):
            parts = [sequences[number].select(chunk) for number, chunk in group]
            data = Measurements.join(parts) if len(parts) > 1 else parts[0]
            with progress.stage(done / total, (done := done + len(data)) / total):
                found, converged = self.solve(self._prepared(data.numbers[0]), data)
            each = found.float().split([len(part) for part in parts])
            for (number, chunk), own in zip(group, each, strict=True):
                if len(own) == (length := len(sequences[number])):
                    frames[number] = own  # A copy would take nearly as long as a fast transform.
                else:
                    if number not in frames:
                        frames[number] = self.room(length)
                    frames[number][chunk] = own
                if not converged:
                    stuck[number] = [Doubt(Kind.UNCONVERGED, "use --method gp")]
        return [Estimate(frames[k], doubts=doubts.copy) for k, doubts in enumerate(stuck)]

    def room(self, frames: int) -> Tensor:
        """For so many frames. NumPy asks for huge pages, which are far quicker to fill."""
        shape = frames, *self.schedule.shape
        if self.device == CPU:
            return torch.from_numpy(np.empty(shape, np.float32))
        return torch.empty(shape, device=self.device)

    def _groups(self, sequences: Sequence[Measurements]) -> list[list[tuple[int, slice]]]:
        """Chunks that can be joined, each as its sequence's number and its frames there."""
        groups, period = dict[Hashable, list[tuple[int, slice]]](), self.period
        span = period * (_CHUNK // math.prod(self.schedule.shape) + 1)
        for number, data in enumerate(sequences):
            apart = None if self.joins_sequences else number
            for first in range(min(period, len(data))):
                kind = digest(data.numbers[first]), data.variance is None, data.at_most
                for start in range(first, len(data), span):
                    chunk = slice(start, start + span, period)
                    groups.setdefault((kind, start, apart), []).append((number, chunk))
        return list(groups.values())

    def _prepared(self, numbers: Tensor) -> Prepared:
        fast = isinstance(self.schedule.operator, Fast)
        size = len(numbers) * (8 if fast else math.prod(self.schedule.shape) // 2)
        return self._cache(digest(numbers), lambda: self.prepare(numbers), size)
