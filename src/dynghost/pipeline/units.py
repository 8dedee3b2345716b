"""Between a rig's readings and what a method takes and gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.errors import InputError
from dynghost.files.channels import Planes
from dynghost.inference.noise import noise_in_sums
from dynghost.methods.base import Estimate, PerChannel
from dynghost.model.channels import Channels
from dynghost.model.measurements import Measurements
from dynghost.patterns import Schedule
from dynghost.patterns.steps import mixing
from dynghost.pipeline.vetting import blame_focus


@dataclass(frozen=True, eq=False)
class Units:
    """A method takes the differences of the steps, in its patterns' units, as real numbers.

    Attributes:
        schedule: The method's patterns.
        steps: The readings that make each run of its buckets.
        factor: From readings to buckets.
        balanced: The steps of every pattern add up to the same light.
        photographed: The patterns may be a reference camera's pictures.
        flat_field: The factor on each pixel: (H, W), or (H, W, C).
    """

    schedule: Schedule
    steps: int
    factor: float
    balanced: bool
    photographed: bool
    flat_field: Tensor | None = None

    def channels(
        self,
        readings: Readings,
        quadratures: bool,
        first: int,
        times: Tensor | None = None,
        turn: int = 0,
    ) -> Channels:
        """Of readings (P, T, M) from frame `first` on. Frame 0 had the set of patterns `turn`."""
        steps = self.steps
        # Sums also hold what is common to a pair, such as room light, which its difference doesn't.
        if from_sums := self.balanced and readings.variance is None:
            noises = [noise_in_sums(plane, steps) for plane in readings.values]
            if None not in noises:
                each = torch.tensor(noises, dtype=torch.float64)[:, None, None]
                readings = Readings(readings.values, each.expand_as(readings.values))
        if steps > 1 and times is not None:
            times = times.unflatten(1, (-1, steps)).mean(2).repeat_interleave(len(mixing(steps)), 1)
        readings = readings.differences(steps)
        values, variance = readings if self.factor == 1 else readings.scaled(self.factor)
        data = Measurements.of(Readings(values[0]), self.schedule, first, times)
        if turn:
            data = replace(data, numbers=self.schedule.numbers(first + turn, len(data)))
        return Channels(replace(data, values=values, at_most=from_sums), variance, quadratures)

    def restored(self, found: Estimate, planes: Planes) -> Estimate:
        """In the readings' own units and type, and evened by the flat field."""
        # A difference has the noise of several readings.
        spread = abs(self.factor) * (float(mixing(self.steps)[0].norm()) if self.steps > 1 else 1)
        noise = None if found.noise_std is None else found.noise_std / spread
        window = found.window and found.window * (2 if self.steps == 4 else self.steps)
        found = replace(found, noise_std=noise, offset=found.offset / self.factor, window=window)
        if own := found.channels:
            found = replace(found, channels=PerChannel(own[0] / spread, own[1] / self.factor))
        found = _as_complex(found, planes) if planes.is_complex else found
        found = blame_focus(found) if self.photographed else found
        if self.flat_field is None:
            return found
        field, std = self._field_for(planes), found.std
        unlit = torch.where(field == 0, math.inf, 0)
        evened = std and (lambda: (std() * field.abs()).nan_to_num(0, math.inf) + unlit)
        return replace(found, frames=found.frames * field, std=evened)

    def _field_for(self, planes: Planes) -> Tensor:
        """A flat of one channel evens them all."""
        field = self.flat_field
        assert field is not None
        if field.shape[2:] not in ((), planes.tail) or field.is_complex() > planes.is_complex:
            raise InputError(
                "flat: is not of the buckets' kind; record it with the same channels, or with one"
            )
        return field[..., None] if field.ndim == 2 and planes.axis else field


def _as_complex(found: Estimate, planes: Planes) -> Estimate:
    """The `std` is that of the complex value, and the noise that of each of its parts."""

    def paired(values: Tensor, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        joined = join(values[..., 0::2], values[..., 1::2])
        return joined if planes.axis else joined[..., 0]

    assert found.channels
    std, (noise, offset) = found.std, found.channels
    return replace(
        found,
        frames=paired(found.frames, torch.complex),
        std=std and (lambda: paired(std(), torch.hypot)),
        channels=PerChannel(paired(noise, torch.hypot) / 2**0.5, paired(offset, torch.complex)),
    )
