"""`dgi`: differential ghost imaging."""

import math

import torch
from torch import Tensor

from dynghost.methods.framewise import Framewise
from dynghost.model.measurements import Measurements
from dynghost.patterns import Operator


class Differential(Framewise[Operator]):
    """x ∝ Σᵢ (bᵢ − rᵢ ⟨b⟩/⟨r⟩) Aᵢ, where rᵢ is the total light of pattern i.

    That has no units, so each frame gets the gain and offset that best fit its buckets.
    """

    def prepare(self, numbers: Tensor) -> Operator:
        return self.schedule.operator.subset(numbers)

    def solve(self, prepared: Operator, data: Measurements) -> tuple[Tensor, bool]:
        operator, seen, buckets = prepared, data.seen, data.values[0].nan_to_num()
        totals = operator.totals
        # Patterns of mean zero can't see an offset; their totals are rounding error.
        blind = totals.abs().max() < 1e-5 * operator.rms * math.prod(operator.shape) ** 0.5
        totals = totals * seen * ~blind
        # Signed patterns' totals can average zero: take the least-squares slope instead.
        against = totals if operator.signed else seen.double()
        excess = buckets - totals * _ratio(_dot(buckets, against), _dot(totals, against))
        image = operator.adjoint(excess)
        predicted = operator.forward(image) * seen
        power = _dot(totals, totals)
        novel = predicted - totals * _ratio(_dot(predicted, totals), power)
        gain = _ratio(_dot(novel, excess), _dot(novel, novel))
        gain = gain * (_dot(novel, novel) > 1e-20 * _dot(predicted, predicted))
        offset = _ratio(_dot(buckets - gain * predicted, totals), power)
        return gain[..., None] * image + offset[..., None], True


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b != 0, a / b, 0)
