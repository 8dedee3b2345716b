"""The base of methods that treat each frame on its own."""

from abc import abstractmethod

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.methods.base import Estimate, Method

_CHUNK = 2**24
"""Pixels worked on at a time."""


class Framewise(Method):
    frame_by_frame = True

    @abstractmethod
    def solve(self, which: int, readings: Readings) -> Tensor:
        """Readings (T, M) of pattern set `which` → frames (T, H, W)."""

    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        values, sets, shape = readings.values, self.schedule.sets, self.schedule.shape
        frames = torch.empty(len(values), *shape)
        for t in range(min(sets, len(values))):
            for chunk in torch.arange(t, len(values), sets).split(_CHUNK // frames[0].numel() + 1):
                frames[chunk] = self.solve((first + t) % sets, readings.select(chunk)).float()
        return Estimate(frames)
