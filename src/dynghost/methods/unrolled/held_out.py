"""The network, judged by buckets that it hasn't seen."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference.checks import ordinary
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.run import NEGATIVE, Run
from dynghost.methods.unrolled.start import Start
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.exposure import Exposure
from dynghost.model.rig import from_nodes

_EXCERPT, _REMEMBERED = 8, 12
"""Frames that are enough to judge by, and those that a long memory needs."""
_MANY, _EXCERPT_OF_MANY, _REMEMBERED_OF_MANY = 512, 3, 6
"""With that many buckets a frame, fewer frames do."""
_FAR_BETTER = 0.5
"""Of gp's squared error on held-out buckets."""


def excerpt(run: Run) -> Run:
    """A run on a few bright frames of this one's, or itself if it is as short."""
    posterior, remembers = run.posterior, run.grid.remembers
    length = _REMEMBERED if remembers else _EXCERPT
    if posterior.data.count >= _MANY:
        length = _REMEMBERED_OF_MANY if remembers else _EXCERPT_OF_MANY
    if len(posterior.data) <= length:
        return run
    part = Posterior(run.rig, posterior.measured.brightest(length), posterior.fit)
    return Run(run.network, Start(run.grid, part, slice(None)), run.scale)


def stands_aside(run: Run) -> str:
    """`Run.needless`, unless it is only gp that rings, far below zero, around a sharp object."""
    if run.needless == NEGATIVE and HeldOut(excerpt(run)).ratio < _FAR_BETTER:
        return ""
    return run.needless


class HeldOut:
    """A `Run` again, without up to a tenth of the patterns. Each `fold` leaves out others.

    Attributes:
        rest: That run.
        held: True for the buckets of those patterns, (T, M).
    """

    def __init__(self, whole: Run, fold: int = 0) -> None:
        self.rig, self.data = rig, data = whole.rig, whole.start.data
        self.posterior, self.fit = whole.posterior, whole.posterior.fit._replace(offset=0.0)
        numbers, self._places = data.distinct
        usable, self._patterns = data.numbers[:, ordinary(rig, data)].unique(), rig.select(numbers)
        # Each one that is lost slows an exact solve.
        step = max(10, len(usable) // 48 * has_eigenvectors(rig, data))
        self.held = torch.isin(data.numbers, usable[(1 + 3 * fold) % step :: step])
        rest = Posterior(
            rig, data.with_values(data.values.masked_fill(self.held, math.nan)), self.fit
        )
        self.rest = Run(whole.network, Start(whole.grid, rest, slice(None)), whole.scale)

    @cached_property
    def both(self) -> Tensor:
        """The network's and gp's `errors`, (2, T, M)."""
        return self.errors(torch.stack([self.rest.coefficients(), self.rest.start.coefficients]))

    def errors(self, scenes: Tensor) -> Tensor:
        """Buckets less their predictions, for an amplitude of 1; NaN unless held out.

        Args:
            scenes: Cosine coefficients, (n, T, *modes). The result is (n, T, M).
        """
        data, sequential = self.data, int(self.fit.sequential)
        exposure = Exposure(self._patterns.operator, self._places, data, sequential)
        knots = torch.arange(-sequential, len(data) + sequential).clamp(0, len(data) - 1)
        errors = data.values - exposure.forward(scenes[:, knots])
        # A level that is 1% off hardly shows in a frame, but can swamp all else in its buckets.
        totals = self._patterns.totals[self._places]
        errors -= totals * self.rig.level(errors.where(~self.held, math.nan), totals)[..., None]
        return errors.where(self.held, math.nan) / math.sqrt(self.fit.amplitude)

    @cached_property
    def sizes(self) -> Tensor:
        """The variance that the scene's detail and the noise give each bucket, (T, M)."""
        return self._patterns.energies(self.fit.prior, 1)[self._places] + self.rig.noise(
            self.fit.prior
        )

    @property
    def ratio(self) -> float:
        """The network's squared error over gp's."""
        ours, theirs = ((e.square() / self.sizes).nanmean() for e in self.both)
        return float(ours / theirs)

    def doubts(self) -> list[Doubt]:
        # Frames share their errors, so it is the patterns that must be enough to go by.
        count = len(self.data.numbers[~self.both[0].isnan()].unique())
        if count >= 8 and self.ratio > 2 + 20 / count:
            return [Doubt(Kind.UNSUITED, "gp predicts held-out buckets much better")]
        return []

    def misfit(self) -> Tensor:
        """Each frame's error, over what `std` and the noise expect: (T,)."""
        run, fit, data, grid = self.rest, self.posterior.fit, self.data, self.rest.grid
        noise = self.rig.noise(fit.prior) * data.weights
        if data.one_set and len(data.distinct[0]) == data.count:
            # A pattern that is held out of every frame gains nothing from the other frames.
            alone = fit._replace(prior=fit.prior._replace(duration=0.0), sequential=False)
            unknown = (1 / Posterior(self.rig, data, alone).precision() - noise).clamp(min=0)
        else:  # gp's own errors show what it doesn't know, once its misfit is allowed for.
            excess = ((self.both[1].square() - noise) / self.sizes).nanmean().clamp(min=0)
            doubted = self.posterior.held_out().square().nanmean((1, 2)).nan_to_num().clamp(min=1)
            unknown = excess * self.sizes / doubted[:, None]
        spread = from_nodes((run.start.spread / run.scale).float(), grid.shape)
        share = grid.average((2 * run.coarse[1]).exp()) / (grid.average(spread**2) + 1e-30)
        return (self.both[0].square() / (noise + share * unknown)).nanmean(1).sqrt().float()
