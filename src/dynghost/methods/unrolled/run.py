"""The network on one sequence: from gp's answer to frames, their errors and a held-out check."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dynghost import progress
from dynghost.inference.checks import ordinary
from dynghost.inference.choice import has_eigenvectors, misses_coarse, window_size
from dynghost.inference.likelihood import GRID
from dynghost.inference.noise import is_complete
from dynghost.inference.posterior import Posterior
from dynghost.inference.windows import windows
from dynghost.methods.base import blacken
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.problem import Problem, Start
from dynghost.methods.unrolled.refiner import PATCH
from dynghost.methods.unrolled.smear import Smear
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.exposure import Exposure
from dynghost.model.measurements import Measurements
from dynghost.model.rig import from_nodes
from dynghost.patterns.grids import enlarge

BLACK = 0.04
"""The share of a scene's brightest value below which a pixel is black."""
_WINDOW = 14
"""Frames of one set that go through together. More cost quality, since one shift must fit them."""
_BATCH = 2**18
_THIN_SHARE = 0.75
"""Of gp's error: with it, intervals on `mixed` frames of three rows hold about 90%."""
_GAIN_ERROR = 0.01
"""About how far off the network's total light is."""


class Run:
    """The network on one `Start`. `scale` is the scene's white, if that is known already."""

    def __init__(self, network: Stages, start: Start, scale: float | None = None) -> None:
        self.network, self.start = network, start
        self.grid, self.rig, self.posterior = start.grid, start.grid.rig, start.posterior
        scale = scale or (start.scale if start.data.light().any() else 1.0)
        # A model for [0, 1] knows its white, unless the buckets are plainly in other units.
        self.bounded = network.sizes.unit_range and 0.05 < scale < 3
        self.scale = 1.0 if self.bounded else scale

    @property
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
        resolved = start.shares(start.data.select(slice(_WINDOW))).sum()
        # With next to nothing resolved, only a model of objects on black knows what to expect.
        if resolved < 3 and not self.network.least_black:
            return "the buckets resolve next to nothing"
        return "the scene is negative in places" * start.signed

    @cached_property
    def coarse(self) -> tuple[Tensor, Tensor]:
        """The frames and the log of their errors on the working grid, in units of `scale`."""
        data = self.start.data
        both = torch.zeros(2, len(data), *self.grid.shape)
        length, overlap = _WINDOW, 1
        if self.grid.long_memory and not data.one_set:
            length, overlap = window_size(self.rig, data, False)[0], 6
        cover = windows(len(data), length, overlap, shortest=True)
        # Windows that see the same patterns go through together, which keeps all cores busy.
        step = max(1, _BATCH // both[0, :_WINDOW].numel()) if data.one_set else 1
        for batch in (cover[k : k + step] for k in range(0, len(cover), step)):
            problem = Problem.join([self.start.problem(window, self.scale) for window, _ in batch])
            with torch.inference_mode():
                results = torch.stack(self.network(problem), 1).cpu()
            for (window, fade), result in zip(batch, results, strict=True):
                both[:, window] += result * fade[:, None, None].float()
            progress.report(window.stop / len(data))
        return both[0], both[1]

    def frozen(self) -> Measurements:
        """The buckets less what motion during a frame added, as the network's frames tell it."""
        measured = self.posterior.measured
        smear = Smear(self.grid, measured)(self.coarse[0].relu()).double()
        return measured.with_values(measured.values - smear * self.scale * self.grid.pattern_norm)

    def pictures(self) -> Tensor:
        """(T, H, W), in the buckets' units."""
        frames = enlarge(self.coarse[0].clone(), self.rig.shape)
        fine = self.grid.beyond(self.start.coefficients)
        # Detail beyond the grid is costly to add, and with few patterns gp has found next to none.
        if fine.square().sum() / frames.numel() > 0.003 * self.start.spread.min() ** 2:
            frames += self.rig.frames(fine / self.scale)
        frames.clamp_(0, 1 if self.bounded else None)
        frames.mul_((self._gains(frames) * self.scale).float()[:, None, None])
        return blacken(frames, self.posterior.measured.values[0, self.start.frames])

    def std(self, trusted: bool) -> Tensor:
        """(T, H, W). Unless `trusted`, whatever was drawn beyond gp's answer counts as error."""
        posterior = self.posterior
        std = enlarge(self.coarse[1], self.rig.shape).exp().mul_(abs(self.scale))
        if min(self.grid.shape) < 2 * PATCH:  # It sees mostly padding, and is too sure of itself.
            std = std.maximum(_THIN_SHARE * posterior.std(self.start.frames))
        if trusted:
            return std
        drawn = self.pictures() - self.rig.frames(self.start.coefficients)
        return std.maximum(posterior.std(self.start.frames)).hypot(drawn)

    def doubts(self) -> list[Doubt]:
        if self.foreign:
            return [Doubt(Kind.UNSUITED, "it knows only objects on black")]
        _, sizes, ours, theirs = self._held_out()
        sizes = sizes + self.rig.noise(self.posterior.fit.prior)
        # Frames share their errors, so it is the patterns that must be enough to go by.
        count = len(self.start.data.numbers[~ours.isnan()].unique())
        if count >= 8 and (ours / sizes).nanmean() > (2 + 20 / count) * (theirs / sizes).nanmean():
            return [Doubt(Kind.UNSUITED, "gp predicts held-out buckets much better")]
        return []

    def misfit(self) -> Tensor:
        """Each frame's error on held-out buckets, over what `std` and the noise expect: (T,)."""
        (run, sizes, ours, theirs), fit, data = (
            self._held_out(),
            self.posterior.fit,
            self.start.data,
        )
        noise = self.rig.noise(fit.prior) * data.weights
        if data.one_set and len(data.numbers[0].unique()) == data.count:
            # A pattern that is held out of every frame gains nothing from the other frames.
            alone = fit._replace(prior=fit.prior._replace(duration=0.0), sequential=False)
            unknown = (1 / Posterior(self.rig, data, alone).precision() - noise).clamp(min=0)
        else:  # gp's own errors show what it doesn't know, once its misfit is allowed for.
            excess = ((theirs - noise) / (sizes + noise)).nanmean().clamp(min=0)
            doubted = self.posterior.held_out().square().nanmean((1, 2)).nan_to_num().clamp(min=1)
            unknown = excess * (sizes + noise) / doubted[:, None]
        spread = from_nodes((run.start.spread / run.scale).float(), self.grid.shape)
        share = self.grid.average((2 * run.coarse[1]).exp()) / (
            self.grid.average(spread**2) + 1e-30
        )
        return (ours / (noise + share * unknown)).nanmean(1).sqrt().float()

    def _held_out(self) -> tuple["Run", Tensor, Tensor, Tensor]:
        """Run without up to a tenth of the patterns, and predict their buckets.

        Returns:
            That run; and for an amplitude of 1, (T, M) each: the variance that the scene's detail
            gives each bucket, and the network's and gp's squared errors, or NaN if not held out.
        """
        rig, fit, data = self.rig, self.posterior.fit._replace(offset=0.0), self.start.data
        numbers, places = data.numbers.unique(return_inverse=True)
        usable = data.numbers[:, ordinary(rig, data)].unique()
        # Each one that is lost slows an exact solve.
        step = max(10, len(usable) // 48 * has_eigenvectors(rig, data))
        held, patterns = torch.isin(data.numbers, usable[1::step]), rig.select(numbers)
        rest = Posterior(rig, data.with_values(data.values.masked_fill(held, math.nan)), fit)
        run = Run(self.network, Start(self.grid, rest, slice(None)))
        exposure = Exposure(patterns.operator, places, data, int(fit.sequential))
        knots = torch.arange(-fit.sequential, len(data) + fit.sequential).clamp(0, len(data) - 1)
        scenes = torch.stack([rig.coefficients(run.pictures()), run.start.coefficients])
        errors = (data.values - exposure.forward(scenes[:, knots])).square().where(held, math.nan)
        ours, theirs = errors / fit.amplitude
        return run, patterns.energies(fit.prior, 1)[places], ours, theirs

    @property
    def foreign(self) -> bool:
        """True if a model of objects on black meets a scene without. Its buckets can still fit."""
        if not self.network.least_black:
            return False
        frames = self.coarse[0]
        black = self.grid.average((frames < BLACK * frames.max()).float())
        return black < self.network.least_black / 3

    def _gains(self, frames: Tensor) -> Tensor:
        """Factors that give each frame its total light, which the buckets mostly know better."""
        rig, fit, data = self.rig, self.posterior.fit, self.start.data
        numbers = data.numbers.unique()
        patterns = rig.select(numbers)

        def probe() -> tuple[Tensor, Tensor]:
            """The sum of patterns that best measures that, with the noise of one bucket a frame."""
            weights = patterns.totals / (patterns.totals.norm() + 1e-300)
            summed = patterns.operator.adjoint(weights * (data.count / len(numbers)) ** 0.5)
            return summed, rig.frames(summed)

        coefficients, picture = rig.cache(("probe", patterns.key), probe)
        measured = (self.start.coefficients * coefficients).sum((1, 2)) / self.scale
        drawn = frames.flatten(1) @ picture.flatten()
        noise = math.sqrt(fit.amplitude * rig.noise(fit.prior)) / self.scale
        trust = 1 / (1 + (noise / (_GAIN_ERROR * measured)) ** 2)
        # A few bright points must not pay for what cutting at zero adds everywhere else.
        most = (self.start.spread.mean((1, 2)) / abs(self.scale) / frames.amax((1, 2))).clamp(
            max=0.05
        )
        return 1 + (trust * (measured / drawn - 1)).nan_to_num(0, 0, 0).clamp(-most, most)
