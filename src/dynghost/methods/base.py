"""The one interface of every reconstruction method."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.errors import InputError
from dynghost.patterns import Schedule


@dataclass(frozen=True)
class Estimate:
    """One sequence's frames (T, H, W), and what else the method can tell.

    `std` (T, H, W), `misfit` (T,) and `doubts`, the reasons not to trust the frames, cost more
    than the frames do, so they are functions.
    """

    frames: Tensor
    std: Callable[[], Tensor] | None = None
    misfit: Callable[[], Tensor] | None = None
    noise_std: float | None = None
    timing: str = "frozen"
    doubts: Callable[[], list[str]] = list
    offset: float = 0.0
    """A constant that was found in the buckets, and taken off."""


class Method(ABC):
    """Prepared once for a set of patterns, then called on one sequence at a time."""

    frame_by_frame = False
    """True if a frame's result depends on no other frame, so that stills can come together."""
    timings: tuple[str, ...] = ("frozen",)

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    @abstractmethod
    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        """Reconstruct readings (T, M), of frames numbered from `first`."""

    def move(self, device: torch.device) -> None:
        raise InputError("only unrolled runs on CUDA; leave out --device or --method")

    def stream(self, timing: str) -> "Stream":
        return Stream(self, timing, 1 if self.frame_by_frame else 8)


class Stream:
    """Takes one frame after another. This one runs the method again on the last `length`."""

    hurried = False
    """Once True, it may give up a little quality for time."""

    def __init__(self, method: Method, timing: str, length: int) -> None:
        self.method, self.timing = method, "frozen" if timing == "auto" else timing
        self._recent, self._count = deque[Readings](maxlen=length), 0

    def push(self, readings: Readings) -> Estimate:
        """Readings (1, M) → the newest frame (1, H, W)."""
        self._recent.append(readings)
        self._count += 1
        parts = zip(*self._recent, strict=True)
        window = Readings(*(None if part[0] is None else torch.cat(part) for part in parts))  # type: ignore[arg-type]
        found = self.method(window, self.timing, self._count - len(self._recent))
        std, misfit = (whole and (lambda f=whole: f()[-1:]) for whole in (found.std, found.misfit))
        return replace(found, frames=found.frames[-1:], std=std, misfit=misfit)


def blacken(frames: Tensor, buckets: Tensor) -> Tensor:
    """Set to zero the frames whose buckets are, which a network would only bring close to it."""
    frames[(buckets.nan_to_num() == 0).all(1) & ~buckets.isnan().all(1)] = 0
    return frames


def lit(levels: Sequence[float]) -> list[int]:
    """The places where the light is on. Elsewhere there is no picture, and nobody needs telling.

    >>> lit([0.1, 4.0, 1.0])
    [1, 2]
    """
    least = 0.25 * max(levels)
    return [place for place, level in enumerate(levels) if level >= least]


def windows(
    frames: int, length: int, overlap: int | None = None, shortest: bool = False
) -> Iterator[tuple[slice, Tensor]]:
    """Cover `frames` with windows, each with weights that cross-fade them.

    They are evenly spread, and overlap by at least `overlap` frames: by default, half.
    `shortest` makes them no longer than their number needs.

    >>> [(w.start, w.stop) for w, _ in windows(7, 4)]
    [(0, 4), (1, 5), (3, 7)]
    """
    length = min(length, frames)
    hop = max(1, length - (length // 2 if overlap is None else overlap))
    gaps = -(-(frames - length) // hop)
    if shortest:
        length -= (length + gaps * hop - frames) // (gaps + 1)
    starts = [k * (frames - length) // max(gaps, 1) for k in range(gaps + 1)]
    # Frames near a window's ends have the fewest neighbours, so they count least.
    place = torch.arange(1, length + 1, dtype=torch.float64)
    taper = place.minimum(place.flip(0))
    total = torch.zeros(frames, dtype=torch.float64)
    for start in starts:
        total[start : start + length] += taper
    for start in starts:
        yield slice(start, start + length), taper / total[start : start + length]


class Fader:
    """Joins the results of `windows`, given in order."""

    def __init__(self, cover: Sequence[tuple[slice, Tensor]]) -> None:
        self._cover, self._number, self._pending = cover, 0, torch.empty(0)

    def add(self, values: Tensor) -> Tensor:
        """The frames that no later window adds to. `values` are changed."""
        window, fade = self._cover[self._number]
        self._number += 1
        if len(self._cover) == 1:
            return values
        ready = (
            self._cover[self._number][0].start - window.start
            if self._number < len(self._cover)
            else len(fade)
        )
        for part in (slice(0, len(self._pending)), slice(max(ready, len(self._pending)), None)):
            values[part] *= fade[part].to(values).reshape(-1, *[1] * (values.ndim - 1))
        if len(self._pending):
            values[: len(self._pending)] += self._pending
        self._pending = values[ready:].clone()
        return values[:ready]
