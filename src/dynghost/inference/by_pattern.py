"""A quick posterior for coherent patterns that change: first along time, and then across space."""

import math

from torch import Tensor

from dynghost.inference.blocks import Independent
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.solver import Solution, Solver
from dynghost.model.prior import Prior

_TOLERANCE = 2e-2
"""With a third of it, the network that starts from here gains 0.02 dB on validation clips."""


class ByPattern(Independent, Solver):
    """Each pattern's own buckets tell what it would read at a frame's time, and how surely.

    That frame is then the posterior of a still scene under all those readings. This is exact for
    cosines. For Hadamard patterns it leaves out what one says about another at other times.
    """

    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        (patterns, _), spectrum = self._patterns, self.rig.spectrum(prior).float()
        white = self._blocks.multiply(self._factors(prior), self.known(buckets).flatten(1).T)

        def mean(frames: slice) -> Tensor:
            reach, shares = self._reach(prior, frames)
            # A reading of variance e, of which the share s is known, is worth one bucket of noise
            # e (1 − s) / s. These factors give the covariance of such buckets a diagonal of 1.
            factors, noise = (
                (shares / patterns.energies(prior)).sqrt().float(),
                (1 - shares).float(),
            )
            readings = self._for_each_pattern(reach[:, None] * white[..., None]).permute(1, 2, 0)
            target = readings / shares.sqrt().clamp(min=1e-150)
            unit = float(target.abs().max()) or 1.0  # Float32 can't hold extreme units.

            def scene(weights: Tensor) -> Tensor:
                return patterns.operator.adjoint(weights.view_as(target) * factors).mul_(spectrum)

            def apply(weights: Tensor) -> Tensor:
                seen = patterns.operator.forward(scene(weights)) * factors
                return seen.addcmul_(noise, weights.view_as(target)).flatten(0, 1)

            scaled = (target / unit).flatten(0, 1).float()
            return (
                scene(conjugate_gradients(apply, scaled, tolerance=_TOLERANCE)[0]).double() * unit
            )

        alpha = self._blocks.multiply(self._factors(prior), white, adjoint=True)
        return Solution(alpha.T.reshape(buckets.shape), mean)

    def variance(self, prior: Prior, nodes: int) -> Tensor:
        """The same in every pixel, since each pattern covers them all."""
        patterns, pixels = self._patterns[0], math.prod(self.rig.shape)
        norms = patterns.energies(Prior(smoothness=-1.0))
        explained = self._reach(prior, slice(None))[1] @ (patterns.energies(prior) / norms)
        total = self.rig.total_variance(prior)
        variance = (total - explained).clamp(min=1e-14 * float(total)) / pixels
        return variance[:, None, None].expand(-1, *self.rig.prior_at_nodes(prior, nodes).shape)

    def precision(self, prior: Prior) -> Tensor:
        return self._blocks.diagonal(self._factors(prior)).view_as(self.data.seen)

    def _reach(self, prior: Prior, frames: slice) -> tuple[Tensor, Tensor]:
        """How far the buckets reach to the times of F frames.

        Returns:
            The correlation of each whitened bucket with its pattern's reading then, (n, F); and
            the share of each reading's variance that the buckets explain, (F, patterns).
        """
        (patterns, places), data = self._patterns, self.data
        lags = data.times(self.sequential).reshape(-1, 1) - data.frame_times[frames]
        covariance = prior.correlation(lags) * patterns.energies(prior).sqrt()[places, None]
        reach = self._blocks.multiply(self._factors(prior), covariance)
        return reach, self._for_each_pattern(reach.square()).T.clamp(max=1)

    def _for_each_pattern(self, values: Tensor) -> Tensor:
        """Sums over its buckets. Lost ones have been whitened to 0."""
        patterns, places = self._patterns
        sums = values.new_zeros(patterns.operator.count, *values.shape[1:])
        return sums.index_add_(0, places.clamp(min=0), values)
