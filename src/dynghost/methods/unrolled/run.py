"""The network on one sequence: from gp's answer to frames, their errors and a held-out check."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from dynghost.methods.base import windows
from dynghost.methods.gp.fitting import MAX_SEARCHED
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.trust import holds_picture
from dynghost.methods.unrolled.problem import Bench, Guess, Problem
from dynghost.patterns.grids import enlarge

if TYPE_CHECKING:
    from dynghost.methods.unrolled.network import Unrolled

_WINDOW, _OVERLAP = 14, 1
_BATCH = 2**18
BLACK = 0.04
"""The share of a scene's brightest value below which a pixel is black."""
_GAIN_ERROR = 0.01
"""About how far off the network's total light is."""


class HeldOut(NamedTuple):
    """Squared errors on buckets left out, (T, M), and NaN for the rest."""

    own: Tensor
    """The network's, over what its own `std` expects."""
    network: Tensor
    gp: Tensor
    """The network's and gp's, both over what gp expects."""


class Run:
    """`scale` is the scene's, in the units of the posterior."""

    def __init__(self, network: "Unrolled", bench: Bench, posterior: Posterior) -> None:
        self.network, self.bench, self.posterior = network, bench, posterior
        self.guess = bench.guess(posterior)
        self.scale = bench.scale(self.guess) or 1.0
        # A model for [0, 1] knows its white, unless the buckets are plainly in other units.
        self.bounded = network.sizes.unit_range and 0.05 < self.scale * posterior.unit < 3
        if self.bounded:
            self.scale = 1 / posterior.unit

    def with_result(self, guess: Guess, scale: float, coarse: tuple[Tensor, Tensor]) -> "Run":
        """For frames that went through the network elsewhere."""
        other = copy.copy(self)
        other.posterior, other.guess, other.scale, other.coarse = (
            guess.posterior,
            guess,
            scale,
            coarse,
        )
        return other

    @property
    def signed(self) -> bool:
        """True if the scene is surely negative in places, which no training scene is."""
        step = len(self.guess.spread) // 32 + 1
        frames = self.bench.on_grid(self.guess.coefficients[::step]) / self.scale
        spread = self.bench.space.from_nodes(self.guess.spread[::step], self.bench.grid)
        below = (frames + 3 * spread / abs(self.scale)).clamp(max=0)
        return bool(self.bench.average(below.square()) > 2e-3 * self.bench.average(frames.square()))

    @property
    def needless(self) -> bool:
        """True if gp's answer should stand: the network has nothing to add, or would invent it."""
        exact = float(self.guess.spread.max()) < 1e-3 * abs(self.scale)
        space, hyper = self.bench.space, self.posterior.fit.hyper
        values, frames = space.variances(hyper, 0), min(len(self.guess.spread), _WINDOW)
        resolved = float((values / (values + space.ratio(hyper) / frames**0.5)).sum())
        # With next to nothing resolved, only a model of objects on black knows what to expect.
        return exact or (resolved < 3 and not self.network.least_black) or self.signed

    @cached_property
    def coarse(self) -> tuple[Tensor, Tensor]:
        """The frames and the log of their errors on the working grid, in units of `scale`."""
        length = len(self.guess.spread)
        both = torch.zeros(2, length, *self.bench.grid)
        cover, bench = list(windows(length, _WINDOW, _OVERLAP, shortest=True)), self.bench
        # Windows that see the same patterns go through together, which keeps all cores busy.
        step = max(1, _BATCH // both[0, :_WINDOW].numel()) if bench.schedule.sets == 1 else 1
        for batch in (cover[k : k + step] for k in range(0, len(cover), step)):
            problem = Problem.join(
                [bench.problem(self.guess, w, self.scale) for w, _ in batch], bench.device
            )
            first, fade = batch[0]
            optics = bench.optics(self.posterior.whole.first + first.start, len(fade))
            with torch.inference_mode():
                results = torch.stack(self.network(problem, optics), 1).cpu()
            for (window, fade), result in zip(batch, results, strict=True):
                both[:, window] += result * fade[:, None, None].float()
        return both[0], both[1]

    @property
    def foreign(self) -> bool:
        """True if a model of objects on black meets a scene without. Its buckets can still fit."""
        frames = self.coarse[0]
        black = self.bench.average((frames < BLACK * frames.max()).float())
        return bool(black < self.network.least_black / 3)

    def frames(self) -> Tensor:
        bench, space = self.bench, self.bench.space
        frames = enlarge(self.coarse[0].clone(), space.shape)
        fine = bench.beyond_grid(self.guess.coefficients)
        # Detail beyond the grid is costly to add, and with few patterns gp has found next to none.
        if fine.square().sum() / frames.numel() > 0.003 * self.guess.spread.min() ** 2:
            frames += space.frames(fine / self.scale)
        frames.clamp_(0, 1 if self.bounded else None)
        gains = self._gains(frames) * self.scale * self.posterior.unit
        return frames.mul_(gains.float()[:, None, None])

    @property
    def trusted(self) -> bool:
        space = self.posterior.space
        foreign = bool(self.network.least_black) and self.foreign
        return not foreign and holds_picture(
            space, self.posterior.excerpt(8 * space.schedule.sets).whole
        )

    def std(self, trusted: bool | None = None) -> Tensor:
        posterior = self.posterior
        std = enlarge(self.coarse[1], self.bench.space.shape).exp()
        std *= abs(self.scale) * posterior.unit
        if self.trusted if trusted is None else trusted:
            return std
        # Whatever the network drew beyond gp's answer is then its own invention.
        return std.maximum(posterior.std()).hypot(self.frames() - posterior.frames())

    def _gains(self, frames: Tensor) -> Tensor:
        """Factors that give each frame its total light, which the buckets mostly know better."""
        turns = self.bench.turns(self.posterior.whole.first, len(frames))
        coefficients, images = self.bench.total_light
        measured = (self.guess.coefficients * coefficients[turns]).sum((1, 2)) / self.scale
        drawn = (frames.flatten(1) @ images.flatten(1).T).gather(1, turns[:, None])[:, 0]
        noise = self.posterior.noise_std / self.posterior.unit / self.scale
        trust = 1 / (1 + (noise / (_GAIN_ERROR * measured)) ** 2)
        return 1 + (trust * (measured / drawn - 1)).nan_to_num(0, 0, 0).clamp(-0.05, 0.05)


def held_out(network: "Unrolled", bench: Bench, posterior: Posterior) -> HeldOut:
    """Run without a tenth of the patterns, and predict their buckets."""
    space, whole, hyper = bench.space, posterior.whole, posterior.fit.hyper
    held = bench.held
    if space.count <= MAX_SEARCHED and not space.diagonal:
        # As a smaller set, they are solved far more quickly than as lost buckets.
        bench = bench.rest
        run = Run(network, bench, posterior.within(bench.space, ~held))
    else:
        run = Run(network, bench, posterior.without(held))
    theirs = space.schedule.forward(run.guess.coefficients, whole.first)
    ours = space.schedule.forward(space.coefficients(run.frames()), whole.first) / posterior.unit

    ratio, turns = space.ratio(hyper), bench.turns(whole.first, len(theirs)).tolist()
    if space.diagonal:
        alone = {0: space.variances(hyper, 0) + ratio}
    else:
        eigen = {turn: space.eigen(hyper, turn) for turn in set(turns)}
        alone = {t: 1 / (axes.square() @ (1 / (d + ratio))) for t, (d, axes) in eigen.items()}
    unknown = (torch.stack([alone[turn] for turn in turns]) - ratio).clamp(min=0)
    noise = ratio * (1 if whole.weights is None else whole.weights)
    spread = space.from_nodes(run.guess.spread, bench.grid) / run.scale
    share = bench.average((2 * run.coarse[1]).exp()) / (bench.average(spread.square()) + 1e-30)

    def squares(predicted: Tensor, share: float) -> Tensor:
        expected = posterior.fit.amplitude * (noise + share * unknown)
        return ((whole.values - predicted).square() / expected).masked_fill(~held, torch.nan)

    return HeldOut(squares(ours, float(share)), squares(ours, 1), squares(theirs, 1))
