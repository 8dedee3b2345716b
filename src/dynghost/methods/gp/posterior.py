"""A sequence under its fitted prior, solved window by window."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.errors import InputError
from dynghost.methods.base import Fader, windows
from dynghost.methods.gp.fitting import MAX_DENSE, Fit, fit, make_system
from dynghost.methods.gp.iterative import Iterative, fit_iterative
from dynghost.methods.gp.prior import Hyper, Space
from dynghost.methods.gp.systems import System, Window, is_separable

_NODES = 64
"""The error map is smooth: it is worked out at this many points a side, and interpolated."""
_EVEN = 0.15
"""Variances that differ by less are taken as equal: far quicker, and all but as good."""


class Posterior:
    """Works in units of the largest bucket, `unit`. Results are in the buckets' own."""

    def __init__(
        self, space: Space, readings: Readings, timing: str, first: int = 0, offset: float = 0.0
    ) -> None:
        """`offset` is taken off every bucket."""
        self.space, self.offset = space, offset
        readings = readings._replace(values=readings.values - offset)
        self.unit = float(readings.values.nan_to_num().abs().max())
        values, variance = readings.scaled(1 / self.unit if self.unit else 1)
        level = weights = None
        if variance is not None:
            seen = variance[~values.isnan()]
            level = float(seen.mean()) if len(seen) else 0.0
            uneven = level > 0 and float(seen.std(False)) > _EVEN * level
            weights = variance / level if uneven else None
        self.whole = Window(values, weights, first)
        self.iterative = space.count > MAX_DENSE and not space.diagonal
        if (self.iterative or space.diagonal) and timing == "sequential":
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
        return (self.unit or 1) * math.sqrt(self.fit.amplitude * self.space.ratio(self.fit.hyper))

    def frames(self) -> Tensor:
        found = self.blend(lambda system: system.coefficients(self.fit.hyper, system.window.values))
        return self.space.frames(found * self.unit)

    def std(self) -> Tensor:
        if self.whole.values.isnan().all():
            return torch.full((len(self.whole.values), *self.space.shape), torch.inf)
        variance = self.blend(lambda system: system.variance(self.fit.hyper, _NODES))
        return self.space.from_nodes((variance * self.fit.amplitude).sqrt() * (self.unit or 1))

    def misfit(self) -> Tensor:
        squares = self.blend(lambda system: system.held_out(self.fit.hyper).square().nanmean(1))
        return (squares / max(self.fit.amplitude, 1e-300)).sqrt().float()

    def held_out(self) -> Tensor:
        """Each bucket's error when predicted without it, for a prior amplitude of 1: (T, M)."""
        return self.blend(lambda system: system.held_out(self.fit.hyper))

    def excerpt(self, frames: int) -> "Posterior":
        """Up to this many frames around the brightest, under the same fit."""
        values, other = self.whole.values, copy.copy(self)
        brightest = int(values.nan_to_num().abs().sum(1).argmax())
        start = max(0, min(brightest - frames // 2, len(values) - frames))
        other.whole = self.whole.part(slice(start, start + frames))
        return other

    def over(self, buckets: Tensor, first: int = 0) -> "Posterior":
        """Other buckets (T, M) of equal noise, under the same fit."""
        other = copy.copy(self)
        other.whole = Window((buckets - self.offset) / self.unit, None, first)
        return other

    def within(self, space: Space, patterns: Tensor) -> "Posterior":
        """The same fit, with only these patterns, whose `space` that is."""
        other = copy.copy(self)
        other.space, other.whole = space, self.whole.part(slice(0, None), patterns)
        return other

    def without(self, patterns: Tensor) -> "Posterior":
        """The same fit, with the buckets of these patterns lost."""
        other = copy.copy(self)
        other.whole = self.whole._replace(values=self.whole.values.masked_fill(patterns, torch.nan))
        return other

    def blend(self, part: Callable[[System], Tensor]) -> Tensor:
        """The `part` of each window, cross-faded over all frames."""
        cover = list(windows(len(self.whole.values), self.window_length()))
        fader, systems = Fader(cover), (self.system(self.whole.part(w)) for w, _ in cover)
        return torch.cat([fader.add(part(system).contiguous()) for system in systems])

    def system(self, window: Window) -> System:
        if self.iterative:
            return Iterative(self.space, window)
        return make_system(self.space, window, self.fit.timing)

    def window_length(self) -> int:
        space = self.space
        if space.diagonal:
            return 8 if self.fit.hyper.duration else 1
        if not self.iterative and is_separable(space, self.whole, self.fit.timing):
            return 32
        if self.iterative or self.fit.hyper.duration == 0:
            return 1
        return min(8 if space.schedule.sets == 1 else 16, MAX_DENSE // space.count)
