"""Buckets, each with its pattern, its time and its variance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.files.arrays import Array
from dynghost.model.cache import digest
from dynghost.patterns import Schedule
from dynghost.patterns.schedule import delays
from dynghost.placement import placed

_OF_PATTERNS = "one_set", "distinct"
"""What has been worked out, and holds for any values."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """The M buckets of each of T frames, in float64. Nothing ties one frame's to another's.

    Attributes:
        values: (C, T, M) for C channels, with the detector undone. NaN is a lost bucket.
        variance: Of each bucket's noise, (T, M); None if it isn't known.
        numbers: Each bucket's pattern, (T, M).
        frame_times: When the pictures are asked for, (T,), in frames.
        delays: When each bucket was taken, after its frame's time: (T, M), in frames.
        first: The first frame's number in its recording.
        at_most: `variance` may hold noise that these buckets are free of.
    """

    values: Tensor
    variance: Tensor | None
    numbers: Tensor
    frame_times: Tensor
    delays: Tensor
    first: int = 0
    at_most: bool = False

    @classmethod
    def of(
        cls, readings: Readings, schedule: Schedule, first: int = 0, times: Tensor | None = None
    ) -> "Measurements":
        """One channel's readings (T, M), at `times` (T, M) in frames, or else evenly spaced."""
        frames, count = readings.values.shape
        if times is None:
            middles, after = torch.arange(first, first + frames).double(), delays(count)
        else:
            middles, after = times.mean(1), times - times.mean(1, keepdim=True)
        numbers, after = schedule.numbers(first, frames), after.expand(frames, count)
        return cls(readings.values[None], readings.variance, numbers, middles, after, first)

    @classmethod
    def join(cls, parts: list["Measurements"]) -> "Measurements":
        """Runs of frames, one after another."""
        variances = [part.variance for part in parts if part.variance is not None]
        return replace(
            parts[0],
            values=torch.cat([part.values for part in parts], 1),
            variance=torch.cat(variances) if len(variances) == len(parts) else None,
            numbers=torch.cat([part.numbers for part in parts]),
            frame_times=torch.cat([part.frame_times for part in parts]),
            delays=torch.cat([part.delays for part in parts]),
        )

    def __len__(self) -> int:
        return self.numbers.shape[0]

    @property
    def count(self) -> int:
        """Buckets a frame, M."""
        return self.numbers.shape[1]

    @cached_property
    def seen(self) -> Tensor:
        """(T, M): False for a lost bucket."""
        return torch.from_numpy(~np.isnan(self.values.numpy(force=True)).any(0))

    @cached_property
    def lost(self) -> int:
        return self.seen.numel() - int(np.count_nonzero(self.seen.numpy()))

    @cached_property
    def lost_throughout(self) -> bool:
        """True if some buckets are lost, and in every frame at the same places."""
        return self.lost > 0 and bool((self.seen == self.seen[0]).all())

    @cached_property
    def distinct(self) -> tuple[Tensor, Tensor]:
        """The patterns that were shown, in rising order, and each bucket's place there: (T, M)."""
        shown = self.numbers.numpy()[: 1 if self.one_set else None]
        numbers, places = map(torch.from_numpy, np.unique(shown, return_inverse=True))
        return numbers, places.view(shown.shape).expand_as(self.numbers)

    @cached_property
    def layout(self) -> tuple[int, ...]:
        """A key for the patterns, the frames' spacing, the losses and the noise's weights."""
        return digest(
            self.numbers[: 1 if self.one_set else None],
            self.frame_times - self.frame_times[0],
            *[self.seen] * (self.lost > 0),
            *([self.weights] if self.noise else []),
        )

    @cached_property
    def one_set(self) -> bool:
        """True if every frame has the same patterns."""
        return bool(((numbers := self.numbers.numpy()) == numbers[0]).all())

    @cached_property
    def noise(self) -> float | None:
        """The mean variance, if it is known."""
        if self.variance is None:
            return None
        return float(self.variance[self.seen].mean().nan_to_num())

    @cached_property
    def weights(self) -> Tensor:
        """Each bucket's variance over their mean, (T, M)."""
        if self.variance is None or not self.noise:
            return torch.ones_like(self.delays)
        return (self.variance / self.noise).where(self.seen, 1)

    @cached_property
    def unevenness(self) -> float:
        """The deviation of `weights`."""
        return float(self.weights.std(False)) if self.noise else 0.0

    def times(self, sequential: bool) -> Tensor:
        """When each bucket saw the scene, (T, M): at its own time, or at its frame's."""
        return self.frame_times[:, None] + self.delays * sequential

    def select(
        self, frames: slice | Tensor, columns: slice | Tensor = slice(None)
    ) -> "Measurements":
        """Some of the frames, and of each the same places."""
        if _is_all(frames, len(self)) and _is_all(columns, self.count):
            return self
        start = frames.indices(len(self))[0] if isinstance(frames, slice) else int(frames[0])
        return Measurements(
            self.values[:, frames][..., columns],
            None if self.variance is None else self.variance[frames][:, columns],
            self.numbers[frames][:, columns],
            self.frame_times[frames],
            self.delays[frames][:, columns],
            self.first + start,
            self.at_most,
        )

    def placed(self, device: torch.device) -> "Measurements":
        """The patterns' numbers and the frames' times stay on the CPU, which keeps the books."""
        values, variance, after = placed((self.values, self.variance, self.delays), device)
        return replace(self, values=values, variance=variance, delays=after)

    def with_values(self, values: Tensor) -> "Measurements":
        other = replace(self, values=values)
        vars(other).update((name, vars(self)[name]) for name in vars(self).keys() & _OF_PATTERNS)
        return other

    def with_noise(self, variance: float) -> "Measurements":
        return replace(self, variance=torch.full_like(self.delays, variance), at_most=False)

    def without_noise(self) -> "Measurements":
        return replace(self, variance=None, at_most=False)

    def light(self) -> Tensor:
        """The RMS bucket of each frame, (T,); 0 where all are lost."""
        return torch.from_numpy(self._light.copy())

    @cached_property
    def _light(self) -> Array:
        values, counts = self.values.numpy(force=True), np.maximum(self.seen.numpy().sum(1), 1)
        squares = np.fmax(np.square(values), 0).sum((0, 2))  # `fmax` passes over NaN.
        return np.sqrt(squares / len(values) / counts)

    def brightest(self, frames: int) -> "Measurements":
        """Up to this many frames, around the brightest."""
        start = max(0, min(int(self._light.argmax()) - frames // 2, len(self) - frames))
        return self.select(slice(start, start + frames))


def _is_all(chosen: slice | Tensor, count: int) -> bool:
    return isinstance(chosen, slice) and chosen.indices(count) == (0, count, 1)
