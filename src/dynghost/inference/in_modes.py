"""Conjugate gradients among the modes: for orthogonal patterns that see all of them."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference import iterative
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.iterative import Iterative
from dynghost.inference.solver import along_time
from dynghost.model.prior import Prior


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
        inverse = 1 / (1 + self._signal_to_noise(prior) / self._crowding(prior)).to(dtype)

        def forward(white: Tensor) -> Tensor:
            return exposure.forward(along_time(in_time, white * deviations))

        def adjoint(values: Tensor) -> Tensor:
            return along_time(in_time.T, exposure.adjoint((values * precision).to(dtype))).mul_(
                deviations
            )

        def amplitude(white: Tensor) -> Tensor:
            """xᵀ C⁻¹ x is about the amplitude times the number of modes that are resolved."""
            return torch.linalg.vector_norm(white.flatten(1), dim=1) ** 2

        white, converged = conjugate_gradients(
            lambda white: adjoint(forward(white)).add_(white),
            adjoint(buckets),
            lambda residual: residual * inverse,
            1e-6 if self._whole_frames else 2 * iterative.TOLERANCE,
            iterative.ITERATIONS,
            amplitude,
        )
        residual = buckets - forward(white)
        quadratic = amplitude(white) + (residual.square() * precision).sum((1, 2))
        return residual * precision, white * deviations, quadratic, converged

    def _signal_to_noise(self, prior: Prior) -> Tensor:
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

        return self.latest("signal to noise", prior, make)

    def _crowding(self, prior: Prior) -> float:
        """The factor by which unresolved modes would add to the noise of random patterns."""

        def make() -> float:
            ratios, buckets = (
                self._signal_to_noise(prior).flatten().float(),
                int(self.data.seen.sum()),
            )
            spare, factor = max(0, 1 - self.data.count / math.prod(self.rig.shape)), 4.0
            for _ in range(8):
                factor = 1 + spare * factor * float((ratios / (ratios + factor)).sum()) / buckets
            return factor

        return self.latest("crowding", prior, make)
