"""A recording's way through the unrolled network."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.methods.base import Estimate
from dynghost.methods.gp import GaussianProcess
from dynghost.methods.gp.fitting import MAX_DENSE
from dynghost.methods.gp.method import Posterior
from dynghost.methods.gp.trust import NO_PICTURE, holds_picture, ordinary_patterns
from dynghost.methods.unrolled.problem import Bench
from dynghost.methods.unrolled.timing import smear
from dynghost.patterns import Schedule
from dynghost.patterns.grids import enlarge

if TYPE_CHECKING:
    from dynghost.methods.unrolled.network import Unrolled

_WINDOW = 8
_SEQUENTIAL_PASSES = 3
UNSUITED = (
    "this model predicts held-out buckets much worse than gp does, so it may be drawing what "
    "isn't there; use --model general or --method gp, or fine-tune it with `dynghost train --from`"
)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    def __init__(self, schedule: Schedule, network: "Unrolled") -> None:
        super().__init__(schedule)
        self.network = network.eval()
        self.bench = Bench(self.space, network.sizes.side) if schedule.count <= MAX_DENSE else None

    def __call__(self, readings: Readings, timing: str = "auto", first: int = 0) -> Estimate:
        posterior = Posterior(self.space, readings, timing, first)
        if self.bench is None or posterior.unit == 0:
            return posterior.estimate()
        found = _Run(self.network, self.bench, posterior)
        if found.signed:
            return posterior.estimate()
        if posterior.fit.timing == "sequential":
            # Take what motion during a frame adds out of the buckets, and solve them as frozen.
            frames = self.bench.on_grid(found.guess.coefficients) * posterior.unit
            for _ in range(_SEQUENTIAL_PASSES):
                values = readings.values - smear(self.bench, frames, first)
                frozen = Posterior(self.space, readings._replace(values=values), "frozen", first)
                found = _Run(self.network, self.bench, frozen)
                frames = found.coarse[0].clamp(min=0) * found.scale * frozen.unit
        frames = found.frames()
        frames[(readings.values.nan_to_num() == 0).all(1) & ~readings.values.isnan().all(1)] = 0
        used, network, bench = found.posterior, self.network, self.bench

        def doubts() -> list[str]:
            if not holds_picture(used):
                return [NO_PICTURE]
            ours, theirs = _held_out(network, bench, used.excerpt(2 * _WINDOW))[1:]
            return [UNSUITED] if ours.nanmean() > 2 * theirs.nanmean() else []

        return Estimate(
            frames,
            lambda: _Run(network, bench, used).std(),
            lambda: _held_out(network, bench, used)[0].nanmean(1).sqrt().float(),
            used.noise_std,
            posterior.fit.timing,
            doubts,
        )


class _Run:
    """The network on one sequence. `scale` is the scene's, in the units of the posterior."""

    def __init__(self, network: "Unrolled", bench: Bench, posterior: Posterior) -> None:
        self.network, self.bench, self.posterior = network, bench, posterior
        self.guess = bench.guess(posterior)
        self.scale = bench.scale(self.guess) or 1.0
        # A model for [0, 1] knows its white, unless the buckets are plainly in other units.
        if network.sizes.unit_range and 0.05 < self.scale * posterior.unit < 3:
            self.scale = 1 / posterior.unit

    @property
    def signed(self) -> bool:
        """True if the scene is surely negative in places, which no training scene is."""
        step = len(self.guess.spread) // 32 + 1
        frames = self.bench.on_grid(self.guess.coefficients[::step]) / self.scale
        spread = self.bench.space.from_nodes(self.guess.spread[::step], self.bench.grid)
        below = (frames + 3 * spread / abs(self.scale)).clamp(max=0)
        return bool(self.bench.average(below.square()) > 2e-3 * self.bench.average(frames.square()))

    @cached_property
    def coarse(self) -> tuple[Tensor, Tensor]:
        """The frames and their errors on the working grid, in units of `scale`."""
        length, frames, errors = len(self.guess.spread), [], []
        for window in torch.arange(length).tensor_split(max(1, round(length / _WINDOW))):
            start = int(window[0])
            problem = self.bench.problem(self.guess, slice(start, start + len(window)), self.scale)
            optics = self.bench.optics(self.posterior.whole.first + start, len(window))
            with torch.no_grad():
                found, log_error = self.network(problem, optics)
            frames.append(found[0])
            errors.append(log_error[0].exp())
        return torch.cat(frames), torch.cat(errors)

    def frames(self) -> Tensor:
        bench, space = self.bench, self.bench.space
        frames = enlarge(self.coarse[0], space.shape)
        if any(modes > 1.25 * side for modes, side in zip(space.modes, bench.grid, strict=True)):
            frames = frames + space.frames(bench.beyond_grid(self.guess.coefficients) / self.scale)
        frames = frames.clamp(0, 1 if self.network.sizes.unit_range else None)
        return frames.mul_(self.scale * self.posterior.unit)

    def std(self) -> Tensor:
        posterior = self.posterior
        std = enlarge(self.coarse[1].log(), self.bench.space.shape).exp_()
        std *= abs(self.scale) * posterior.unit
        if holds_picture(posterior):
            return std
        # Whatever the network drew beyond gp's answer is then its own invention.
        return std.maximum(posterior.std()).hypot(self.frames() - posterior.frames())


def _held_out(network: "Unrolled", bench: Bench, posterior: Posterior) -> tuple[Tensor, ...]:
    """Squared errors on a tenth of the patterns, (T, M) and NaN for the rest.

    They are the network's over what its own `std` expects, then the network's and gp's over
    what gp expects.
    """
    space, whole, hyper = bench.space, posterior.whole, posterior.fit.hyper
    held = torch.zeros(space.count, dtype=torch.bool)
    held[ordinary_patterns(space)[1::10]] = True
    run = _Run(network, bench, posterior.without(held))
    frames, errors = run.coarse
    coefficients = run.guess.coefficients
    theirs = space.schedule.forward(coefficients, whole.first)
    change = frames.clamp(min=0) * run.scale - bench.on_grid(coefficients)
    ours = theirs + bench.schedule.forward(change, whole.first) * bench.pattern_norm

    ratio, turns = space.ratio(hyper), bench.turns(whole.first, len(frames)).tolist()
    eigen = {turn: space.eigen(hyper, turn) for turn in set(turns)}
    alone = {turn: 1 / (axes.square() @ (1 / (d + ratio))) for turn, (d, axes) in eigen.items()}
    unknown = (torch.stack([alone[turn] for turn in turns]) - ratio).clamp(min=0)
    noise = ratio * (1 if whole.weights is None else whole.weights)
    spread = space.from_nodes(run.guess.spread, bench.grid) / abs(run.scale)
    share = math.sqrt(bench.average(errors.square()) / (bench.average(spread.square()) + 1e-30))

    def squares(predicted: Tensor, share: float) -> Tensor:
        expected = posterior.fit.amplitude * (noise + share**2 * unknown)
        return ((whole.values - predicted).square() / expected).masked_fill(~held, torch.nan)

    return squares(ours, share), squares(ours, 1), squares(theirs, 1)
