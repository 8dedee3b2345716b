"""`pinv`: the Moore-Penrose pseudo-inverse."""

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.methods.framewise import Framewise
from dynghost.methods.linear_algebra import conjugate_gradients
from dynghost.patterns import Factored, Schedule

_MAX_DIRECT = 4096
_CUTOFF = 1e-12
"""On squared singular values: what lies below is the rounding of float32 patterns."""


class PseudoInverse(Framewise):
    """x = A⁺ b = Aᵀ (A Aᵀ)⁺ b: of the frames that fit the buckets best, the least in norm."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        direct = schedule.count <= _MAX_DIRECT and not isinstance(schedule.operator, Factored)
        self.grams = [part.gram() for part in schedule.parts] if direct else []
        self.inverses = [inverse_root(gram) for gram in self.grams]

    def solve(self, which: int, readings: Readings) -> Tensor:
        operator, seen = self.schedule.parts[which], ~readings.values.isnan()
        buckets = readings.values.nan_to_num()
        if not self.grams:
            return conjugate_gradients(
                lambda x: operator.adjoint(
                    operator.forward(x.unflatten(1, operator.shape)) * seen
                ).flatten(1),
                operator.adjoint(buckets).flatten(1),
                tolerance=1e-10,
            ).unflatten(1, operator.shape)
        weights = torch.zeros_like(buckets)
        masks, groups = seen.unique(dim=0, return_inverse=True)
        for group, mask in enumerate(masks):
            gram = self.grams[which] * mask * mask[:, None]
            inverse = self.inverses[which] if mask.all() else inverse_root(gram)
            weights[groups == group] = buckets[groups == group] @ inverse @ inverse.T
        return operator.adjoint(weights)


def inverse_root(gram: Tensor) -> Tensor:
    """R with R Rᵀ = gram⁺. Applied in two steps, it loses fewer digits than their product."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > _CUTOFF * values[-1]
    return vectors[:, kept] * values[kept].rsqrt()
