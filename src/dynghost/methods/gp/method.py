"""The `gp` method."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.methods.base import Estimate, Method, Stream
from dynghost.methods.gp.fitting import MAX_DENSE, MAX_SEARCHED
from dynghost.methods.gp.offset import fit_with_offset
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import LENGTHS, SMOOTHNESS, Hyper, Space
from dynghost.methods.gp.stream import GaussianStream
from dynghost.methods.gp.trust import blank_frames, glitches
from dynghost.patterns import Schedule
from dynghost.patterns.schedule import TIMINGS

_BRIGHTNESS_RANGE = 4


class Part(NamedTuple):
    """The result for a run of frames. `doubts` are those beyond holding no picture."""

    posterior: Posterior
    frames: Tensor
    std: Callable[[], Tensor]
    misfit: Callable[[], Tensor]
    timing: str
    doubts: Callable[[], list[str]] = list

    @classmethod
    def of(cls, found: Posterior) -> "Part":
        return cls(found, found.frames(), found.std, found.misfit, found.fit.timing)


class GaussianProcess(Method):
    """x = C Aᵀ (A C Aᵀ + Σ)⁻¹ b, with C and Σ fitted to each sequence."""

    timings = TIMINGS

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.space = space = Space.of(schedule)
        # Where that is quick, every prior is prepared now. Otherwise each waits to be needed.
        quick = not space.diagonal and space.count**2 * math.prod(space.modes) < 5e8
        if quick and schedule.sets == 1 and space.count <= MAX_SEARCHED:
            for prior in itertools.product(range(len(LENGTHS)), range(len(SMOOTHNESS))):
                space.eigen(Hyper(*prior), 0)

    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        parts = []
        for frames in alike(readings.values, self.schedule.sets):
            parts.append(self.solve(readings.select(frames), timing, first + frames.start))
        longest = max(parts, key=lambda part: len(part.frames))
        # The frames must not be kept alive by the functions below.
        rest = [part._replace(frames=torch.empty(0)) for part in parts]
        main = longest._replace(frames=torch.empty(0))

        def doubts() -> list[str]:
            posteriors = [part.posterior for part in rest]
            return glitches(posteriors) + (blank_frames(posteriors) or main.doubts())

        return Estimate(
            _join([part.frames for part in parts]),
            lambda: _join([part.std() for part in rest]),
            lambda: _join([part.misfit() for part in rest]),
            main.posterior.noise_std,
            main.timing,
            doubts,
            main.posterior.offset,
        )

    def stream(self, timing: str) -> Stream:
        space = self.space
        if space.diagonal or space.count > MAX_DENSE:
            return Stream(self, timing, 1)
        if space.schedule.sets > 1 or timing == "sequential":
            return super().stream(timing)
        return GaussianStream(self)

    def solve(self, readings: Readings, timing: str, first: int) -> Part:
        """Reconstruct frames that one prior can serve."""
        return Part.of(fit_with_offset(self.space, readings, timing, first))


def alike(buckets: Tensor, sets: int) -> list[slice]:
    """Split buckets (T, M) where a flash or a fade leaves frames of very different brightness.

    >>> alike(torch.tensor([[8.0], [7.0], [torch.nan], [1.0], [0.5]]), 1)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    levels = buckets.square().nanmean(1).sqrt()
    for turn in range(min(sets, len(levels))):
        levels[turn::sets] /= levels[turn::sets].nan_to_num().max()
    starts, low, high = [0], math.inf, 0.0
    for t, level in enumerate(levels.clamp(min=1e-6).tolist()):
        if not math.isnan(level):
            low, high = min(low, level), max(high, level)
            if high > _BRIGHTNESS_RANGE * low:
                starts.append(t)
                low = high = level
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(levels)])]


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
