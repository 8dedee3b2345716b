"""Conjugate gradients, for any number of buckets: among the buckets, or among the modes."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.inference.blocks import Blocks
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.solver import Solution, Solver, cholesky
from dynghost.model.exposure import Exposure
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet
from dynghost.patterns import Fast

TOLERANCE = 3e-2
"""Of the solution, against its own uncertainty. Ten times less changed no MSE by 1%."""
ITERATIONS = 400
_DRAWN_BUCKETS = 1024
"""Scenes are drawn until they have this many buckets, which tells their error to a few percent."""
_POOLED = 64
_RANK_WORK = 50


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
                drawn[0]
                - _along_time(at_frames, weights[channels:]) * unit[channels:, None].float()
            )
            unseen = rig.spectrum(prior, rig.shape).sum() - rig.spectrum(prior).sum()
            errors = rig.at_nodes(errors, 32).square().mean(0)
            errors += unseen.clamp(min=1e-300) / math.prod(rig.shape)
            self._draws[prior] = Draw(alpha[channels:].square().mean(0), errors)
            weights = weights[:channels].clone()

        def mean(frames: slice) -> Tensor:
            return _along_time(at_frames[frames], weights) * unit[:channels, None]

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
        scenes = _along_time(self._time_modes(prior)[1], white.mul_(deviations.float()))
        noise = torch.randn(len(white), *self.data.seen.shape, generator=generator)
        buckets = exposure.forward(scenes.to(self.precision_needed))
        return scenes[:, exposure.frames], buckets + noise * self.noise(prior).sqrt()

    precision_needed = torch.float32

    @cached_property
    def patterns(self) -> tuple[PatternSet, Tensor]:
        """Those that were shown, and each bucket's place among them."""
        numbers, places = self.data.numbers.unique(return_inverse=True)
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


class InBuckets(Iterative):
    """Solves (K + Σ) α = b, for any patterns at any noise.

    K = Z Zᵀ + F, where Z holds the modes that weigh most, in float64, and float32 can hold the
    rest. The preconditioner is Z Zᵀ plus the blocks of F + Σ within each pattern. It is nearly
    exact both for coherent patterns and where few modes stand above the noise.
    """

    def _solve(self, prior: Prior, buckets: Tensor) -> tuple[Tensor, Tensor, Tensor, bool]:
        strong, heavy, fine, factors, core = self.latest("split", prior, lambda: self._split(prior))
        exposure, in_time, noise = (
            self.exposure(prior),
            self._time_modes(prior)[1],
            self.noise(prior),
        )

        def whiten(values: Tensor) -> Tensor:
            return self._blocks.multiply(factors, values.flatten(1).T).T

        def to_alpha(white: Tensor) -> Tensor:
            return self._blocks.multiply(factors, white.T, True).T.reshape(buckets.shape)

        def weak(alpha: Tensor) -> Tensor:
            return _along_time(in_time.T, exposure.adjoint(alpha.float())).mul_(fine)

        def apply(white: Tensor) -> Tensor:
            alpha = to_alpha(white)
            rest = exposure.forward(_along_time(in_time, weak(alpha))) + noise * alpha
            return whiten(rest).addmm(white @ heavy, heavy.T)

        def precondition(residual: Tensor) -> Tensor:
            weights = torch.cholesky_solve((residual @ heavy).T, core).T
            return residual.addmm(weights, heavy.T, alpha=-1)

        white, converged = conjugate_gradients(
            apply, whiten(buckets), precondition, TOLERANCE, ITERATIONS
        )
        weights = weak(alpha := to_alpha(white))
        deviations = self._variances(prior).flatten()[strong].sqrt()
        weights.flatten(1)[:, strong] = (white @ heavy * deviations).float()
        return alpha, weights, (buckets * alpha).sum((1, 2)), converged

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self.patterns[1].where(self.data.seen, -1).flatten())

    def _split(self, prior: Prior) -> tuple[Tensor, Tensor, Tensor, list[Tensor], Tensor]:
        """The strong modes, whitened Z, the others' variances, and the factors of both parts."""
        (patterns, places), variances = self.patterns, self._variances(prior)
        times, in_time = self._time_modes(prior)
        modes, buckets = math.prod(self.rig.modes), places.numel()
        # Making Z should cost about what the iterations that it saves would.
        work = 40 * len(times) if isinstance(patterns.operator, Fast) else patterns.operator.count
        rank = min(
            2048, round(math.sqrt(_RANK_WORK * work * modes / buckets)), 2**25 // buckets + 8
        )
        coarse, coarsest = patterns.coarse(min(rank, modes)), self.rig.coarsest(rank)
        candidates = variances.flatten(1)[:, coarsest]
        chosen = (
            (candidates * coarse.square().sum(0)).flatten().topk(min(rank, candidates.numel()))[1]
        )
        when, where = chosen // len(coarsest), chosen % len(coarsest)
        features = self.exposure(prior).at_buckets(in_time)
        heavy = (coarse[:, where] * candidates.flatten()[chosen].sqrt())[places.flatten()]
        heavy *= features[:, when]
        others = candidates.flatten().index_fill(0, chosen, 0).view_as(candidates)
        tails = patterns.energies(prior, len(coarsest)).outer(times) + coarse.square() @ others.T

        def signal(numbers: Tensor, members: Tensor) -> Tensor:
            return features[members] * tails[numbers, None] @ features[members].mT

        # With less than this on the diagonal, rounding would spoil the preconditioner.
        floor = 1e-10 * torch.linalg.vector_norm(heavy, dim=1) ** 2
        factors = self._blocks.factor(signal, self.noise(prior).flatten() + floor)
        heavy = self._blocks.multiply(factors, heavy)
        core = torch.eye(len(chosen), dtype=heavy.dtype).addmm_(heavy.T, heavy)
        strong = when * modes + coarsest[where]
        fine = variances.flatten().index_fill(0, strong, 0).view_as(variances).float()
        return strong, heavy, fine, factors, cholesky(core)


class InModes(Iterative):
    """Solves (C⁻¹ + Aᵀ Σ⁻¹ A) x = Aᵀ Σ⁻¹ b, with Aᵀ Σ⁻¹ A taken as diagonal to precondition it.

    That is exact for a complete orthogonal set. It is close for scrambled patterns that cover
    one in time, if their noise is not far below the detail that they leave unresolved.
    """

    def suits(self, prior: Prior) -> bool:
        patterns, pixels = self.patterns[0].operator, math.prod(self.rig.shape)
        if not patterns.orthogonal or patterns.count < 0.9 * pixels:
            return False
        if self._whole_frames:
            return self.data.lost <= 1e-3 * self.data.seen.numel() and not self.sequential
        return not self.rig.coherent and self._crowding(prior) < 12

    @cached_property
    def precision_needed(self) -> torch.dtype:  # type: ignore[override]
        """Without noise, a complete set gives the scene to the last digit."""
        return torch.float64 if self._whole_frames else torch.float32

    @property
    def _whole_frames(self) -> bool:
        return self.data.one_set and self.data.count >= math.prod(self.rig.shape)

    def _solve(self, prior: Prior, buckets: Tensor) -> tuple[Tensor, Tensor, Tensor, bool]:
        exposure, in_time, dtype = (
            self.exposure(prior),
            self._time_modes(prior)[1],
            self.precision_needed,
        )
        deviations, precision = (
            self._variances(prior).sqrt().to(dtype),
            self.known(1 / self.noise(prior)),
        )
        inverse = 1 / (1 + self._gains(prior) / self._crowding(prior)).to(dtype)

        def forward(white: Tensor) -> Tensor:
            return exposure.forward(_along_time(in_time, white * deviations))

        def adjoint(values: Tensor) -> Tensor:
            return _along_time(in_time.T, exposure.adjoint((values * precision).to(dtype))).mul_(
                deviations
            )

        def amplitude(white: Tensor) -> Tensor:
            """xᵀ C⁻¹ x is about the amplitude times the number of modes that are resolved."""
            return torch.linalg.vector_norm(white.flatten(1), dim=1) ** 2

        white, converged = conjugate_gradients(
            lambda white: adjoint(forward(white)).add_(white),
            adjoint(buckets),
            lambda residual: residual * inverse,
            1e-6 if self._whole_frames else 2 * TOLERANCE,
            ITERATIONS,
            amplitude,
        )
        residual = buckets - forward(white)
        quadratic = amplitude(white) + (residual.square() * precision).sum((1, 2))
        return residual * precision, white * deviations, quadratic, converged

    def _gains(self, prior: Prior) -> Tensor:
        """Each mode's signal over its noise, if it were the only one: (K, *modes)."""

        def make() -> Tensor:
            patterns, features = (
                self.patterns[0],
                self.exposure(prior).at_buckets(self._time_modes(prior)[1]),
            )
            energies = torch.ones(self.rig.modes, dtype=torch.float64)
            energies[0, 0] = level = float(patterns.totals.square().mean())
            energies.flatten()[1:] = (self.rig.unit - level) / max(energies.numel() - 1, 1)
            exposures = (1 / self.noise(prior)).flatten() @ features.square()
            return self._variances(prior) * exposures[:, None, None] * energies

        return self.latest("gains", prior, make)

    def _crowding(self, prior: Prior) -> float:
        """The factor by which the unresolved modes add to the noise (Tse and Hanly, 1999)."""

        def make() -> float:
            gains, buckets = self._gains(prior).flatten().float(), int(self.data.seen.sum())
            spare, factor = max(0, 1 - self.data.count / math.prod(self.rig.shape)), 4.0
            for _ in range(8):
                factor = 1 + spare * factor * float((gains / (gains + factor)).sum()) / buckets
            return factor

        return self.latest("crowding", prior, make)


def _along_time(matrix: Tensor, values: Tensor) -> Tensor:
    """A matrix (J, K) times the second axis of (C, K, H, W)."""
    return (matrix.to(values.dtype) @ values.flatten(2)).unflatten(2, values.shape[2:])
