"""The network on one sequence: from gp's answer to frames and their errors."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference.choice import misses_coarse
from dynghost.inference.likelihood import GRID
from dynghost.inference.noise import is_complete
from dynghost.methods.base import blacken
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.light_meter import LightMeter
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.refiner import PATCH
from dynghost.methods.unrolled.smear import Smear
from dynghost.methods.unrolled.start import Start
from dynghost.methods.unrolled.together import WINDOW, through
from dynghost.model.measurements import Measurements
from dynghost.patterns.grids import Shape, enlarge

BLACK = 0.04
"""The share of a scene's brightest value below which a pixel is black."""
NEGATIVE = "the scene is negative in places"
NOTHING_RESOLVED = "the buckets resolve next to nothing"
_THIN_SHARE = 0.75
"""Of gp's error: with it, intervals on `mixed` frames of three rows hold about 90%."""
_HEDGE, _FEW, _LITTLE_BLACK = 0.3, 64, 0.2
"""gp's share in frames that are `_overdrawn`, and what that takes. On validation clips it brings
their MSE from up to 1.3 times gp's to 1.07."""
_NEXT_TO_NONE = 0.05
"""Of a frame's buckets. With a tenth of them, the network was well ahead of gp."""


class Run:
    """The network on one `Start`. `scale` is the scene's white, if that is known already."""

    def __init__(self, network: Stages, start: Start, scale: float | None = None) -> None:
        self.network, self.start = network, start
        self.grid, self.rig, self.posterior = start.grid, start.grid.rig, start.posterior
        scale = scale or (start.scale if start.data.light().any() else 1.0)
        # A model for [0, 1] knows its white, unless the buckets are plainly in other units.
        self.bounded = network.sizes.unit_range and 0.05 < scale < 3
        self.scale = 1.0 if self.bounded else scale

    def lean(self) -> "Run":
        """One to keep for later checks, which holds no more than the buckets do."""
        start = Start(self.grid, self.posterior.lean(), self.start.frames)
        return Run(self.network, start, self.scale)

    @cached_property
    def resolved(self) -> float:
        """How many of a frame's components stand above the noise."""
        return float(self.start.shares(self.start.data.select(slice(WINDOW))).sum())

    @cached_property
    def needless(self) -> str:
        """Why gp's answer should stand, if the network has nothing to add or would invent it."""
        start, fit = self.start, self.posterior.fit
        if not start.data.light().any():
            return "there is no light"
        if float(start.spread.max()) < 1e-3 * abs(self.scale):
            return "the buckets settle every pixel"
        silent = not fit.noise_seen or fit.prior.noise == GRID["noise"][0]
        if is_complete(self.rig, start.data) and silent:
            return "the set is complete, and shows no noise to take out"
        if misses_coarse(self.rig, self.posterior.data):
            return "most frames have none of the coarse patterns, unlike those of order=video"
        # With next to nothing resolved, only a model of objects on black knows what to expect.
        if self.resolved < 3 and not self.network.least_black:
            return NOTHING_RESOLVED
        return NEGATIVE * start.signed

    @cached_property
    def coarse(self) -> Tensor:
        """The frames and the log of their errors on the working grid, in units of `scale`."""
        return through(self.network, [(self.start, self.scale)])[0]

    @staticmethod
    def together(runs: Sequence["Run"]) -> None:
        """Work out their `coarse` now, which is far quicker than one at a time."""
        if runs:
            found = through(runs[0].network, [(run.start, run.scale) for run in runs])
            for run, both in zip(runs, found, strict=True):
                run.coarse = both

    def frozen(self) -> Measurements:
        """The buckets less what motion during a frame added, as the network's frames tell it."""
        measured, grid = self.posterior.measured, self.grid
        smear = Smear(grid.operator, grid.lit, self.rig.coherent, measured)(
            self.coarse[0].relu()
        ).double()
        return measured.with_values(measured.values - smear * self.scale * grid.pattern_norm)

    def pictures(self) -> Tensor:
        """(T, H, W), in the buckets' units."""
        coarse, white = self._hedged(), 1 if self.bounded else None
        peaks, frames = coarse.amax((1, 2)).clamp(0, white), enlarge(coarse, self.rig.shape)
        if self.start.fine is not None:
            frames += self.rig.frames(self.start.fine / self.scale)
        gains = LightMeter(self.start, self.scale).gains(frames.clamp_(0, white), peaks)
        frames.mul_((gains * self.scale).float()[:, None, None])
        return blacken(frames, self.posterior.measured.values[0, self.start.frames])

    def coefficients(self) -> Tensor:
        """Nearly those of `pictures`, but for each frame's level: (T, *modes), and quicker."""
        frames = self._hedged().clamp_(0, 1 if self.bounded else None)
        enlarged = self.grid.enlarged_modes(frames).double() * self.scale
        return enlarged if self.start.fine is None else enlarged + self.start.fine

    def std(self, trusted: bool, errors: Tensor) -> Tensor:
        """(T, H, W), from the `errors` of `coarse`.

        Unless `trusted`, whatever was drawn beyond gp's answer counts as error.
        """
        posterior, std = self.posterior, deviations(errors, self.scale, self.rig.shape)
        std = at_least_if_thin(std, self.grid, lambda: posterior.std(self.start.frames))
        if trusted:
            return std
        drawn = self.pictures() - self.rig.frames(self.start.coefficients)
        return std.maximum(posterior.std(self.start.frames)).hypot(drawn)

    def _hedged(self) -> Tensor:
        """The network's frames on its grid, and gp's as far as those are the safer."""
        data, share = self.start.data, _HEDGE * self._overdrawn
        if not (share or (self.grid.sharp and data.lost)):
            return self.coarse[0].clone()
        # The fine layers have met no frame without buckets, and can ruin one.
        unseen = (data.seen.float().mean(1) < _NEXT_TO_NONE) & self.grid.sharp
        plain = self.grid.on_grid(self.start.coefficients / self.scale)
        return self.coarse[0].lerp(plain, torch.where(unseen, 1.0, share)[:, None, None])

    @property
    def foreign(self) -> bool:
        """True if a model of objects on black meets a scene without. Its buckets can still fit."""
        return bool(least := self.network.least_black) and self._black < least / 3

    @property
    def _black(self) -> float:
        """The share of black among the lit pixels."""
        frames = self.coarse[0]
        return self.grid.average((frames < BLACK * frames.max()).float())

    @property
    def _overdrawn(self) -> bool:
        """True where the network tends to draw edges that aren't there.

        It does on very smooth scenes, and under very few patterns. A black ground is no guess.
        """
        smooth = self.posterior.fit.prior.smoothness >= 1 and not self.rig.coherent
        few = self.start.data.count <= _FEW and not self.grid.remembers
        return (smooth or few) and not self.network.least_black and self._black < _LITTLE_BLACK


def deviations(errors: Tensor, scale: float, shape: Shape) -> Tensor:
    """From the log of the errors on the grid, in units of `scale`, to each pixel's own."""
    return enlarge(errors.float() / math.log(2) + math.log2(abs(scale)), shape).exp2_()


def at_least_if_thin(std: Tensor, grid: WorkingGrid, plain: Callable[[], Tensor]) -> Tensor:
    """On a few rows the network sees mostly padding, and is too sure. `plain` gives gp's std."""
    return std if min(grid.shape) >= 2 * PATCH else std.maximum(_THIN_SHARE * plain())
