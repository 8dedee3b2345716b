"""The eigenvectors of one prior's A C Aᵀ, which nearly diagonalise that of every other."""

import math
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet
from dynghost.patterns.operator import BLOCK

_SMOOTH, _WHITE = Prior(0.25, 0.5), Prior(2.0, -1.0)
"""The lenders. Their spectra lie in the middle of those that they stand for."""
_BANDS_AN_OCTAVE = 6
"""Of the squared frequency. Within a band, two spectra keep their ratio to a few percent."""


class Borrowed:
    """Stands for a `PatternSet` under any prior, with no eigendecomposition for that prior.

    Each of the lender's eigenvectors V sees a narrow band of frequencies. So the components Vᵀ b
    stay all but independent under another spectrum, and only their variances diag(Vᵀ A C Aᵀ V)
    change. What the patterns miss is given the error that the lender's filling in would leave.

    It can't rank spatial priors: a small object shows in just the correlations that it leaves out.
    """

    def __init__(self, patterns: PatternSet) -> None:
        self._own, self.rig = patterns, patterns.rig
        self._rows = BLOCK // math.prod(self.rig.modes) + 1

    def basis(self, prior: Prior) -> Prior:
        """The lender of this prior's eigenvectors."""
        return _WHITE if prior.smoothness < 0 else _SMOOTH

    def eigen(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """The components' variances, and V."""
        values, vectors = self._own.eigen(lender := self.basis(prior))

        def parts() -> Tensor:
            rows = vectors.T.float().split(self._rows)
            found = torch.cat([self._banded(self._own.operator.adjoint(r), lender) for r in rows])
            return found * (values / found.sum(1).clamp(min=1e-300))[:, None]

        return self._scaled("variances", prior, parts), vectors

    def scenes(self, prior: Prior, loads: Tensor) -> Tensor:
        """C Aᵀ loads, put right by the lender to give the buckets that they stand for."""
        own, lender, (values, vectors) = self._own, self.basis(prior), self.eigen(prior)
        scenes = own.scenes(prior, loads)
        left = loads @ vectors * values - own.operator.forward(scenes) @ vectors
        left /= own.eigen(lender)[0].clamp(min=self.rig.noise(Prior()))
        return scenes.add_(own.scenes(lender, left @ vectors.T))

    def links(self, prior: Prior, nodes: int) -> Tensor:
        """The covariance of each component with each node, (M, nodes²)."""
        return self._own.links(self.basis(prior), nodes) * self._variance_ratios(prior)[:, None]

    def prior_at_nodes(self, prior: Prior, nodes: int) -> Tensor:
        """The variance of what the components draw there, and of the error of that."""
        rig, own, lender = self.rig, self._own, self.basis(prior)
        (values, vectors), links = own.eigen(lender), own.links(lender, nodes)

        def parts() -> Tensor:
            weights = (vectors @ (links / values[:, None])).T
            missed = (
                rig.node_coefficients(places, nodes) - own.operator.adjoint(weights[places])
                for places in torch.arange(len(weights)).split(self._rows)
            )
            return torch.cat([self._banded(part, lender) for part in missed])

        def make() -> Tensor:
            drawn = (self._variance_ratios(prior) / values) @ links.square()
            whole = rig.prior_at_nodes(prior, nodes)
            down, across = (b[:k] for b, k in zip(rig.node_bases(nodes), rig.modes, strict=True))
            finer = whole - down.square().T @ rig.spectrum(prior) @ across.square()
            return finer + (drawn + self._scaled(("missed", nodes), prior, parts)).view_as(whole)

        return rig.cache((own.key, "borrowed prior", prior.in_space, nodes), make)

    def _variance_ratios(self, prior: Prior) -> Tensor:
        return self.eigen(prior)[0] / self._own.eigen(self.basis(prior))[0]

    def _scaled(self, name: Hashable, prior: Prior, parts: Callable[[], Tensor]) -> Tensor:
        """Variances (n,) under this prior, from their `_banded` parts under the lender."""
        rig, lender, key = self.rig, self.basis(prior), (self._own.key, name)

        def make() -> Tensor:
            ones = torch.ones(1, *rig.modes)
            own, lent = (self._banded(ones, each)[0] for each in (prior, lender))
            return rig.cache((key, "bands", lender), parts) @ (own / lent.clamp(min=1e-300))

        return rig.cache((key, prior.in_space), make)

    def _banded(self, weights: Tensor, prior: Prior) -> Tensor:
        """The variance that each band of frequencies gives Σ weights · scene: (n, bands)."""
        rig = self.rig
        bands = rig.cache(
            "bands", lambda: (rig.frequencies(rig.modes) + 1).log2().mul(_BANDS_AN_OCTAVE).long()
        ).flatten()
        parts = (weights.square() * rig.spectrum(prior)).flatten(1)
        return parts.new_zeros(len(parts), int(bands[-1]) + 1).index_add_(1, bands, parts)
