"""The `gp` method: fit a sequence, then solve it window by window."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.errors import InputError
from dynghost.methods.base import Estimate, Method, windows
from dynghost.methods.gp.fitting import MAX_DENSE, MAX_SEARCHED, Fit, fit
from dynghost.methods.gp.iterative import Iterative, fit_iterative
from dynghost.methods.gp.prior import LENGTHS, SMOOTHNESS, Hyper, Space
from dynghost.methods.gp.systems import System, Window, exact_system, is_separable
from dynghost.methods.gp.trust import NO_PICTURE, holds_picture
from dynghost.patterns import Schedule
from dynghost.patterns.schedule import TIMINGS

_NODES = 64
"""The error map is smooth: it is worked out at this many points a side, and interpolated."""


class Posterior:
    """One sequence under its fitted prior, in units in which its largest bucket is 1."""

    def __init__(self, space: Space, readings: Readings, timing: str, first: int = 0) -> None:
        self.space = space
        self.unit = float(readings.values.nan_to_num().abs().max())
        values, variance = readings.scaled(1 / self.unit if self.unit else 1)
        level = weights = None
        if variance is not None:
            seen = variance[~values.isnan()]
            level = float(seen.mean()) if len(seen) else 0.0
            weights = variance / level if level > 0 and seen.min() < seen.max() else None
        self.whole = Window(values, weights, first)
        self.iterative = space.count > MAX_DENSE
        if self.iterative and timing == "sequential":
            raise InputError(
                f"sequential timing takes at most {MAX_DENSE:,} patterns a frame; "
                "split them into sets, or use --timing frozen"
            )
        if self.unit == 0:
            self.fit = Fit(Hyper(), (level or 0) / space.ratio(Hyper()))
        elif self.iterative:
            self.fit = fit_iterative(space, self.whole, level)
        else:
            self.fit = fit(space, self.whole, level, timing)

    @property
    def noise_std(self) -> float:
        return self.unit * math.sqrt(self.fit.amplitude * self.space.ratio(self.fit.hyper))

    def estimate(self) -> Estimate:
        def doubts() -> list[str]:
            return [] if holds_picture(self) else [NO_PICTURE]

        return Estimate(
            self.frames(), self.std, self.misfit, self.noise_std, self.fit.timing, doubts
        )

    def excerpt(self, frames: int) -> "Posterior":
        """Up to this many frames around the brightest, under the same fit."""
        values, other = self.whole.values, copy.copy(self)
        brightest = int(values.nan_to_num().abs().sum(1).argmax())
        start = max(0, min(brightest - frames // 2, len(values) - frames))
        other.whole = self.whole.part(slice(start, start + frames))
        return other

    def without(self, patterns: Tensor) -> "Posterior":
        """The same fit, with the buckets of these patterns lost."""
        other = copy.copy(self)
        other.whole = self.whole._replace(values=self.whole.values.masked_fill(patterns, torch.nan))
        return other

    def systems(self, longest: int = 32) -> Iterator[tuple[slice, Tensor, System]]:
        """Each window's frames, their weights in the cross-fade, and its solver."""
        space, timing = self.space, self.fit.timing
        if self.iterative or self.fit.hyper.duration == 0:
            length = (
                longest if not self.iterative and is_separable(space, self.whole, timing) else 1
            )
        elif is_separable(space, self.whole, timing):
            length = longest
        else:
            length = min(longest, 8 if space.schedule.sets == 1 else 16, MAX_DENSE // space.count)
        for frames, fade in windows(len(self.whole.values), length):
            window = self.whole.part(frames)
            system = (
                Iterative(space, window) if self.iterative else exact_system(space, window, timing)
            )
            yield frames, fade, system

    def blend(self, part: Callable[[System], Tensor], finish: Callable[[Tensor], Tensor]) -> Tensor:
        """Cross-fade `part` of each window, and `finish` each frame once no later window adds."""
        total = len(self.whole.values)
        result, pending, done = None, None, 0
        for frames, fade, system in itertools.chain(
            self.systems(), [(slice(total, total), 0, None)]
        ):
            if pending is not None and frames.start > done:
                finished = finish(pending[: frames.start - done])
                if len(finished) == total:
                    return finished
                if result is None:
                    result = finished.new_empty(total, *finished.shape[1:])
                result[done : frames.start] = finished
                pending, done = pending[frames.start - done :], frames.start
            if system is not None:
                values = part(system)
                values = values * fade.reshape(-1, *[1] * (values.ndim - 1))
                if pending is not None:
                    values[: len(pending)] += pending
                pending = values
        assert result is not None
        return result

    def frames(self) -> Tensor:
        return self.blend(
            lambda system: system.coefficients(self.fit.hyper, system.window.values),
            lambda coefficients: self.space.frames(coefficients * self.unit),
        )

    def std(self) -> Tensor:
        scale = (self.unit or 1) * math.sqrt(self.fit.amplitude)
        return self.blend(
            lambda system: system.variance(self.fit.hyper, _NODES),
            lambda variance: self.space.from_nodes(variance.sqrt() * scale),
        )

    def misfit(self) -> Tensor:
        return self.blend(
            lambda system: system.held_out(self.fit.hyper).square().nanmean(1),
            lambda squares: (squares / max(self.fit.amplitude, 1e-300)).sqrt().float(),
        )


class GaussianProcess(Method):
    """x = C Aᵀ (A C Aᵀ + Σ)⁻¹ b, with C and Σ fitted to each sequence."""

    timings = TIMINGS

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.space = space = Space.of(schedule)
        quick = space.count * space.schedule.operator.matrix.numel() < 1e9
        if quick and schedule.sets == 1 and space.count <= MAX_SEARCHED:
            for prior in itertools.product(range(len(LENGTHS)), range(len(SMOOTHNESS))):
                space.eigen(Hyper(*prior), 0)

    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        return Posterior(self.space, readings, timing, first).estimate()
