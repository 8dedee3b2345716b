"""Conjugate gradients among the buckets: for any number of any patterns."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference import iterative
from dynghost.inference.blocks import Blocks
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.iterative import Iterative
from dynghost.inference.solver import along_time, cholesky
from dynghost.model.prior import Prior
from dynghost.patterns import Fast

_RANK_WORK = 50
"""Sets how many modes the preconditioner holds. About the quickest on 6,000 speckles."""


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
            return along_time(in_time.T, exposure.adjoint(alpha.float())).mul_(fine)

        def apply(white: Tensor) -> Tensor:
            alpha = to_alpha(white)
            rest = exposure.forward(along_time(in_time, weak(alpha))) + noise * alpha
            return whiten(rest).addmm(white @ heavy, heavy.T)

        def precondition(residual: Tensor) -> Tensor:
            weights = torch.cholesky_solve((residual @ heavy).T, core).T
            return residual.addmm(weights, heavy.T, alpha=-1)

        white, converged = conjugate_gradients(
            apply, whiten(buckets), precondition, iterative.TOLERANCE, iterative.ITERATIONS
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
        core = heavy.T @ heavy
        core.diagonal().add_(1)
        strong = when * modes + coarsest[where]
        fine = variances.flatten().index_fill(0, strong, 0).view_as(variances).float()
        return strong, heavy, fine, factors, cholesky(core)
