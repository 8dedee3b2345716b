"""The `unrolled` method: from gp's answer to frames, their errors and a held-out check."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost import progress
from dynghost.inference.checks import holds_picture, ordinary
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.inference.windows import windows
from dynghost.methods.base import Estimate, Method, blacken
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.problem import Problem, Start
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.exposure import Exposure
from dynghost.model.rig import from_nodes
from dynghost.patterns import Schedule
from dynghost.patterns.grids import enlarge

BLACK = 0.04
"""The share of a scene's brightest value below which a pixel is black."""
_WINDOW = 14
"""Frames that go through together. Longer windows cost quality, since one shift must fit them."""
import os

_PUSHED, _HURRIED = int(os.environ.get("PUSHED", 6)), int(os.environ.get("HURRIED", 3))
"""The same in a stream, where only the newest of them is kept."""
_BATCH = 2**18
_GAIN_ERROR = 0.01
"""About how far off the network's total light is."""


class Unrolled(Stages):
    name = "unrolled"

    def prepare(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    def __init__(self, schedule: Schedule, network: Stages) -> None:
        super().__init__(schedule)
        self.network = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.grid = WorkingGrid(self.rig, network.sizes.side)

    def move(self, device: torch.device) -> None:
        """gp's fit, a search over small float64 matrices, stays on the CPU."""
        self.network.to(device)
        self.grid.device = device

    def estimate(self, posterior: Posterior, frames: slice, hurried: bool = False) -> Estimate:
        if not posterior.data.light().any():
            return super().estimate(posterior, frames)
        streaming = frames != slice(None)
        seen = slice(-(_HURRIED if hurried else _PUSHED), None) if streaming else frames
        run = Run(self.network, Start(self.grid, posterior, seen), frames)
        if reason := run.needless:
            return replace(super().estimate(posterior, frames), stand_in=("gp", reason))
        pictures = blacken(run.pictures(), posterior.measured.values[0, frames])
        plain, kept, recent = (
            self.checked(posterior, frames),
            posterior.lean(),
            run if streaming else None,
        )

        def again() -> Run:
            """A run holds as much as its frames do, so only a stream's is kept."""
            return recent or Run(self.network, Start(self.grid, kept.lean(), seen), frames)

        def doubts() -> list[Doubt]:
            found = plain.doubts()
            if any(doubt.kind is Kind.NO_PICTURE for doubt in found):
                return found
            excerpt = Posterior(self.rig, kept.measured.brightest(8), kept.fit)
            return found + Run(self.network, Start(self.grid, excerpt, slice(None))).doubts()

        return replace(
            plain,
            frames=pictures,
            std=lambda: again().std(),
            misfit=lambda: again().held_out().own[frames].nanmean(1).sqrt().float(),
            doubts=doubts,
        )


class HeldOut(NamedTuple):
    """Squared errors on buckets left out, (T, M), and NaN for the rest.

    `own` is the network's, over what its `std` expects; `network` and `gp` are over gp's.
    """

    own: Tensor
    network: Tensor
    gp: Tensor


class Run:
    """The network on one `Start`, of whose frames those `wanted` are given."""

    def __init__(self, network: Stages, start: Start, wanted: slice = slice(None)) -> None:
        self.network, self.start, self.wanted = network, start, wanted
        self.grid, self.rig, self.posterior = start.grid, start.grid.rig, start.posterior
        # A model for [0, 1] knows its white, unless the buckets are plainly in other units.
        self.bounded = network.sizes.unit_range and 0.05 < start.scale < 3
        self.scale = 1.0 if self.bounded else start.scale

    @property
    def needless(self) -> str:
        """Why gp's answer should stand, if the network has nothing to add or would invent it."""
        start = self.start
        if float(start.spread.max()) < 1e-3 * abs(self.scale):
            return "the buckets settle every pixel"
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
        cover = list(windows(len(data), _WINDOW, 1, shortest=True))
        # Windows that see the same patterns go through together, which keeps all cores busy.
        step = max(1, _BATCH // both[0, :_WINDOW].numel()) if data.one_set else 1
        for batch in (cover[k : k + step] for k in range(0, len(cover), step)):
            problem = Problem.join([self.start.problem(window, self.scale) for window, _ in batch])
            with torch.inference_mode():
                results = torch.stack(self.network(problem), 1).cpu()
            for (window, fade), result in zip(batch, results, strict=True):
                both[:, window] += result * fade[:, None, None].float()
            progress.report(window.stop / len(data))
        return both[0, self.wanted], both[1, self.wanted]

    def pictures(self) -> Tensor:
        """(T, H, W), in the buckets' units."""
        frames = enlarge(self.coarse[0].clone(), self.rig.shape)
        fine = self.grid.beyond(self.start.coefficients[self.wanted])
        # Detail beyond the grid is costly to add, and with few patterns gp has found next to none.
        if fine.square().sum() / frames.numel() > 0.003 * self.start.spread.min() ** 2:
            frames += self.rig.frames(fine / self.scale)
        frames.clamp_(0, 1 if self.bounded else None)
        return frames.mul_((self._gains(frames) * self.scale).float()[:, None, None])

    def std(self) -> Tensor:
        posterior = self.posterior
        std = enlarge(self.coarse[1], self.rig.shape).exp_().mul_(abs(self.scale))
        if not self._foreign and holds_picture(
            self.rig, posterior.data.brightest(8), posterior.fit.prior
        ):
            return std
        # Whatever the network drew beyond gp's answer is then its own invention.
        drawn = self.pictures() - self.rig.frames(self.start.coefficients[self.wanted])
        return std.maximum(posterior.std(self.wanted)).hypot(drawn)

    def doubts(self) -> list[Doubt]:
        if self._foreign:
            return [Doubt(Kind.UNSUITED, "it knows only objects on black")]
        _, ours, theirs = self.held_out()
        if (~ours.isnan()).any(0).sum() >= 8 and ours.nanmean() > 2 * theirs.nanmean():
            return [Doubt(Kind.UNSUITED, "gp predicts held-out buckets much better")]
        return []

    def held_out(self) -> HeldOut:
        """Run without up to a tenth of each frame's patterns, and predict their buckets."""
        rig, fit, data = self.rig, self.posterior.fit, self.start.data
        places = ordinary(rig, data)
        held = torch.zeros(data.count, dtype=torch.bool)
        # Each one that is lost slows an exact solve.
        held[places[1 :: max(10, len(places) // (48 if has_eigenvectors(rig, data) else 400))]] = (
            True
        )
        rest = Posterior(
            rig, data.with_values(data.values.masked_fill(held, math.nan)), fit._replace(offset=0.0)
        )
        run = Run(self.network, Start(self.grid, rest, slice(None)))
        theirs, ours = run.start.coefficients, rig.coefficients(run.pictures())
        only_held = data.select(slice(None), held.nonzero()[:, 0])
        exposure = Exposure(rig.operator, only_held.numbers, only_held, int(fit.sequential))
        # A pattern that is held out in every frame gains nothing from the frames around it.
        alone = fit._replace(prior=fit.prior._replace(duration=0.0), sequential=False)
        precision = Posterior(
            rig, self.posterior.measured.select(self.start.frames), alone if data.one_set else fit
        ).precision()
        noise = rig.noise(fit.prior) * only_held.weights
        unknown = (1 / precision[:, held] - noise).clamp(min=0)
        spread = from_nodes((run.start.spread / run.scale).float(), self.grid.shape)
        share = self.grid.average((2 * run.coarse[1]).exp()) / (
            self.grid.average(spread.square()) + 1e-30
        )

        def squares(coefficients: Tensor, share: float) -> Tensor:
            if fit.sequential:
                coefficients = torch.cat([coefficients[:1], coefficients, coefficients[-1:]])
            errors = only_held.values[0] - exposure.forward(coefficients[None])[0]
            return errors.square() / (fit.amplitude * (noise + share * unknown))

        return HeldOut(squares(ours, share), squares(ours, 1), squares(theirs, 1))

    @property
    def _foreign(self) -> bool:
        """True if a model of objects on black meets a scene without. Its buckets can still fit."""
        if not self.network.least_black:
            return False
        frames = self.coarse[0]
        black = self.grid.average((frames < BLACK * frames.max()).float())
        return black < self.network.least_black / 3

    def _gains(self, frames: Tensor) -> Tensor:
        """Factors that give each frame its total light, which the buckets mostly know better."""
        rig, fit, data = self.rig, self.posterior.fit, self.start.data.select(self.wanted)
        numbers, places = data.numbers.unique(return_inverse=True)
        patterns = rig.select(numbers)

        def probe() -> tuple[Tensor, Tensor]:
            """The sum of patterns that best measures that, with the noise of one bucket a frame."""
            weights = patterns.totals / (patterns.totals.norm() + 1e-300)
            summed = patterns.operator.adjoint(weights * (data.count / len(numbers)) ** 0.5)
            return summed, rig.frames(summed)

        coefficients, picture = rig.cache(("probe", patterns.key), probe)
        measured = (self.start.coefficients[self.wanted] * coefficients).sum((1, 2)) / self.scale
        drawn = frames.flatten(1) @ picture.flatten()
        noise = math.sqrt(fit.amplitude * rig.noise(fit.prior)) / self.scale
        trust = 1 / (1 + (noise / (_GAIN_ERROR * measured)) ** 2)
        return 1 + (trust * (measured / drawn - 1)).nan_to_num(0, 0, 0).clamp(-0.05, 0.05)
