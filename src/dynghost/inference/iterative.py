"""What the iterative solvers share: the scene's modes, and errors found on drawn scenes."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.inference.solver import Solution, Solver, along_time
from dynghost.model.exposure import Exposure
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet

TOLERANCE = 3e-2
"""Of the solution, against its own uncertainty. A third of it lowered no MSE by over 1%."""
ITERATIONS = 400
_DRAWN_BUCKETS = 1024
"""Scenes are drawn until they have this many buckets, which tells their error well enough."""
_POOLED = 64


class Draw(NamedTuple):
    """What the solver makes of scenes that were drawn from the prior."""

    alpha_squared: Tensor
    """The mean α², (T, M), whose expectation is the diagonal of (K + Σ)⁻¹."""
    error_squared: Tensor
    """At 32×32 nodes, (T, 32, 32), with what the modes left out add."""


class Iterative(Solver):
    """The scene is a sum of time modes times cosine modes, each with its own prior variance."""

    def solve(self, prior: Prior, buckets: Tensor, draw: bool = False) -> Solution:
        """With `draw`, that is solved in the same pass, which for dense patterns is nearly free."""
        channels, drawn = (
            len(buckets),
            self._drawn(prior) if draw and prior not in self._draws else None,
        )
        buckets = self.known(buckets if drawn is None else torch.cat([buckets, drawn[1]]))
        # Float32 can't hold the squares of extreme units.
        unit = buckets.abs().amax((1, 2), keepdim=True).clamp(min=1e-300)
        alpha, weights, quadratic, converged = self._solve(prior, buckets / unit)
        alpha, quadratic = alpha * unit, quadratic * unit.flatten() ** 2
        at_frames, rig = self._time_modes(prior)[1][self.exposure(prior).frames], self.rig
        if drawn is not None:
            errors = (
                drawn[0] - along_time(at_frames, weights[channels:]) * unit[channels:, None].float()
            )
            unseen = rig.total_variance(prior) - rig.spectrum(prior).sum()
            errors = rig.at_nodes(errors, 32).square().mean(0)
            errors += unseen.clamp(min=1e-300) / math.prod(rig.shape)
            self._draws[prior] = Draw(alpha[channels:].square().mean(0), errors)
            weights = weights[:channels].clone()

        def mean(frames: slice) -> Tensor:
            return along_time(at_frames[frames], weights) * unit[:channels, None]

        return Solution(alpha[:channels], mean, converged, float(quadratic[:channels].sum()))

    @abstractmethod
    def _solve(self, prior: Prior, buckets: Tensor) -> tuple[Tensor, Tensor, Tensor, bool]:
        """α, the mean's weight on each mode (C, K, *modes), bᵀα (C,), and whether it converged."""

    def variance(self, prior: Prior, nodes: int) -> Tensor:
        """A map that is pooled over the frames, times a level that is pooled over each frame."""
        errors, shape = self.draw(prior).error_squared, self.rig.prior_at_nodes(prior, nodes).shape
        places = functional.avg_pool2d(errors.mean(0, keepdim=True), 9, 1, 4, False, False)
        levels = (errors / places).mean((1, 2))[None]
        levels = functional.avg_pool1d(levels, 3, 1, 1, False, False)[0, :, None, None]
        return levels * functional.interpolate(places[None], shape, None, "bilinear", True)[0]

    def precision(self, prior: Prior) -> Tensor:
        """Pooled over the buckets of patterns that see about as much of the scene."""
        (patterns, places), seen = self.patterns, self.data.seen
        sizes = (patterns.energies(prior)[places] + self.noise(prior))[seen]
        order, shares = sizes.argsort(), self.draw(prior).alpha_squared[seen] * sizes
        pooled = functional.avg_pool1d(
            shares[order][None], 2 * _POOLED + 1, 1, _POOLED, False, False
        )
        precision = torch.empty_like(sizes).scatter(0, order, pooled[0]) / sizes
        return torch.zeros_like(self.data.weights).masked_scatter(seen, precision)

    def draw(self, prior: Prior) -> Draw:
        if prior not in self._draws:
            self.solve(prior, self.data.values[:0], draw=True)
        return self._draws[prior]

    @cached_property
    def _draws(self) -> dict[Prior, Draw]:
        return {}

    def _drawn(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """Scenes from the prior, at the frames, and their buckets."""
        exposure, generator = self.exposure(prior), torch.Generator().manual_seed(0)
        deviations, count = (
            self._variances(prior).sqrt(),
            -(-_DRAWN_BUCKETS // self.data.seen.numel()),
        )
        white = torch.randn(min(count, 8), *deviations.shape, generator=generator)
        scenes = along_time(self._time_modes(prior)[1], white.mul_(deviations.float()))
        noise = torch.randn(len(white), *self.data.seen.shape, generator=generator)
        buckets = exposure.forward(scenes.to(self.precision_needed))
        return scenes[:, exposure.frames], buckets + noise * self.noise(prior).sqrt()

    precision_needed = torch.float32

    @cached_property
    def patterns(self) -> tuple[PatternSet, Tensor]:
        """Those that were shown, and each bucket's place among them."""
        numbers, places = self.data.distinct
        return self.rig.select(numbers), places

    def exposure(self, prior: Prior) -> Exposure:
        """With about two knots in a correlation time, and at least one a frame."""
        steps = min(math.ceil(2 / max(prior.duration, 0.1)), 8) * self.sequential
        patterns, places = self.patterns
        return self.latest(
            "exposure", steps, lambda: Exposure(patterns.operator, places, self.data, steps)
        )

    def _time_modes(self, prior: Prior) -> tuple[Tensor, Tensor]:
        return prior.time_modes(self.exposure(prior).knots)

    def _variances(self, prior: Prior) -> Tensor:
        """Of each time mode of each cosine mode, (K, *modes)."""
        return self._time_modes(prior)[0][:, None, None] * self.rig.spectrum(prior)
