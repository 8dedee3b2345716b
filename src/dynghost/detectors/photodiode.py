"""An analog detector in photons, so that it can be compared with the counters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dynghost.detectors.base import Detector, Readings
from dynghost.errors import check_number


@dataclass(frozen=True)
class Photodiode(Detector):
    """Shot noise, and an amplifier's noise of `noise_std` photons. It never saturates."""

    noise_std: float = 100.0

    def __post_init__(self) -> None:
        check_number("noise_std", self.noise_std, 0, 1e15)

    def draw(self, light: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.empty_like(light).normal_(generator=generator)
        return torch.poisson(light.relu(), generator) + self.noise_std * noise

    def read(self, readings: Tensor) -> Readings:
        return Readings(readings)
