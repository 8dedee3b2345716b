"""The one interface of every reconstruction method."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from dynghost import progress
from dynghost.devices import CPU, float64_device
from dynghost.errors import InputError
from dynghost.model.doubts import Doubt
from dynghost.model.measurements import Measurements
from dynghost.patterns import Schedule
from dynghost.placement import placed, working_on

Data = TypeVar("Data")


class PerChannel(NamedTuple):
    """`Estimate.noise_std` and `Estimate.offset` for each of several channels, (C,)."""

    noise_std: Tensor
    offset: Tensor


@dataclass(frozen=True)
class Estimate:
    """One sequence's frames (T, H, W), and what else the method can tell.

    `std`, `misfit` and `doubts` cost more than the frames do, so they are functions.

    Attributes:
        std: Each pixel's error, (T, H, W).
        misfit: Each frame's error on held-out buckets over the error expected, (T,).
        noise_std: The buckets' noise; NaN if it can't be told.
        offset: A constant that was found in the buckets, and taken off.
        stand_in: The method that made the frames in place of the one asked for, and why.
        window: Buckets a frame that would suit the scene's speed better.
        channels: Given if `frames` and `std` have a last axis of channels.
    """

    frames: Tensor
    std: Callable[[], Tensor] | None = None
    misfit: Callable[[], Tensor] | None = None
    noise_std: float | None = None
    timing: str = "frozen"
    doubts: Callable[[], list[Doubt]] = list
    offset: float = 0.0
    stand_in: tuple[str, str] | None = None
    window: int | None = None
    channels: PerChannel | None = None


class Method(ABC):
    """Prepared once for a schedule of patterns, then called on one sequence at a time."""

    frame_by_frame = False
    """True if a frame's result depends on no other frame, so that stills can come together."""
    device = CPU
    """Where its arrays are."""
    timings: tuple[str, ...] = ("frozen",)

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    @abstractmethod
    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        """Reconstruct one channel's measurements, under one of `timings` or the likeliest."""

    def several(self, sequences: Sequence[Measurements], timing: str = "auto") -> list[Estimate]:
        """What a call gives for each. A method may share work, but no result depends on another."""
        return progress.each(lambda data: self(data, timing), sequences)

    def anticipate(self) -> None:  # noqa: B027
        """Prepare what some recordings will need, which otherwise waits until one does."""

    def signed(self) -> "Method":
        """One like this, for a scene that is known to take either sign."""
        return self

    def move(self, device: torch.device) -> None:
        """Put copies of its arrays on a GPU. From then on, call it through `on_device`."""
        if float64_device(device) != device:
            raise InputError(
                f"{device.type} has no float64, which this method needs; leave out --device"
            )
        vars(self).update(placed(vars(self), device), device=device)

    def on_device(self, solve: Callable[[Data], list[Estimate]], data: Data) -> list[Estimate]:
        """`solve(data)`, which uses this method, from buckets on the CPU to estimates there."""
        if (device := self.device) == CPU:
            return solve(data)
        with working_on(device):
            return [_fetched(found, device) for found in solve(placed(data, device))]

    def stream(self, timing: str) -> "Stream":
        return Stream(self, timing, 1 if self.frame_by_frame else 8)


class Stream:
    """Takes one frame after another. This one runs the method again on the last `length`."""

    hurried = False
    """Once True, it may give up a little quality for time."""

    def __init__(
        self, method: Callable[[Measurements, str], Estimate], timing: str, length: int
    ) -> None:
        self.method, self.timing = method, "frozen" if timing == "auto" else timing
        self.recent = deque[Measurements](maxlen=length)

    def push(self, frame: Measurements) -> Estimate:
        """One frame's measurements → that frame (1, H, W)."""
        self.recent.append(frame)
        found = self.method(Measurements.join(list(self.recent)), self.timing)
        std, misfit = (whole and (lambda f=whole: f()[-1:]) for whole in (found.std, found.misfit))
        return replace(found, frames=found.frames[-1:], std=std, misfit=misfit)


def _fetched(found: Estimate, device: torch.device) -> Estimate:
    """With its arrays on the CPU, and checks that run on `device` when they are asked for."""

    def later(check: Callable[[], Data]) -> Callable[[], Data]:
        def run() -> Data:
            with working_on(device):
                return placed(check(), CPU)

        return run

    std, misfit = (check and later(check) for check in (found.std, found.misfit))
    return replace(placed(found, CPU), std=std, misfit=misfit, doubts=later(found.doubts))


def blacken(frames: Tensor, buckets: Tensor) -> Tensor:
    """Set to zero the frames whose buckets are, which a network would only bring close to it."""
    if (buckets == 0).any():
        frames[(buckets.nan_to_num() == 0).all(1) & ~buckets.isnan().all(1)] = 0
    return frames
