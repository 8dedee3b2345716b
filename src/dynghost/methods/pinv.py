"""`pinv`: the Moore-Penrose pseudo-inverse."""

import torch
from torch import Tensor

from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.methods.framewise import Framewise
from dynghost.model.measurements import Measurements
from dynghost.patterns import Fast, Operator

_MAX_DIRECT = 4096
"""Past this many patterns, iterating is quicker than diagonalising A Aᵀ."""
_CUTOFF = 1e-12
"""On squared singular values: what lies below is the rounding of float32 patterns."""

Prepared = tuple[Operator, Tensor | None, Tensor | None]
"""A, and if it is solved directly, A Aᵀ and its `inverse_root`."""


class PseudoInverse(Framewise[Prepared]):
    """x = A⁺ b = Aᵀ (A Aᵀ)⁺ b: of the frames that fit the buckets best, the least in norm."""

    def prepare(self, numbers: Tensor) -> Prepared:
        operator = self.schedule.operator.subset(numbers)
        if len(numbers) > _MAX_DIRECT or (isinstance(operator, Fast) and operator.orthogonal):
            return operator, None, None
        return operator, (gram := operator.gram()), inverse_root(gram)

    def solve(self, prepared: Prepared, data: Measurements) -> tuple[Tensor, bool]:
        (operator, gram, whole), buckets = prepared, data.values[0].nan_to_num()
        if gram is None or whole is None:
            return conjugate_gradients(
                lambda frames: operator.adjoint(operator.forward(frames) * data.seen),
                operator.adjoint(buckets),
                tolerance=1e-10,
                iterations=1000,
            )
        weights = torch.zeros_like(buckets)
        masks, groups = data.seen.unique(dim=0, return_inverse=True)
        for group, mask in enumerate(masks):
            inverse = whole if mask.all() else inverse_root(gram * mask * mask[:, None])
            weights[groups == group] = buckets[groups == group] @ inverse @ inverse.T
        return operator.adjoint(weights), True


def inverse_root(gram: Tensor) -> Tensor:
    """R with R Rᵀ = gram⁺. Applied in two steps, it loses fewer digits than their product."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > _CUTOFF * values[-1]
    return vectors[:, kept] * values[kept].rsqrt()
