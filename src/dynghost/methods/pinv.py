"""`pinv`: the Moore-Penrose pseudo-inverse."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.methods.base import Estimate
from dynghost.methods.framewise import Framewise
from dynghost.model.measurements import Measurements
from dynghost.patterns import Dense, Fast, Operator
from dynghost.products import Product

_MAX_DIRECT = 4096
"""Past this many patterns, iterating is quicker than diagonalising A Aᵀ."""
_CUTOFF = 1e-12
"""On squared singular values: what lies below is the rounding of float32 patterns."""
_MILD = 1e5
"""A ratio of squared singular values up to which float32 keeps five digits of the frames."""
_PACKED = 2**25
"""Values of patterns that are worth a second copy."""


class Prepared(NamedTuple):
    """A; and the inverse of A Aᵀ, (M,), if that is diagonal, or else it and its `inverse_root`.

    If A is `mild`, single precision will do. `adjoint` is then Aᵀ in a quicker form, if small.
    """

    operator: Operator
    gains: Tensor | None = None
    gram: Tensor | None = None
    root: Tensor | None = None
    mild: bool = False
    adjoint: Product | None = None


class PseudoInverse(Framewise[Prepared]):
    """x = A⁺ b = Aᵀ (A Aᵀ)⁺ b: of the frames that fit the buckets best, the least in norm."""

    def prepare(self, numbers: Tensor) -> Prepared:
        operator = self.schedule.operator.subset(numbers)
        if isinstance(operator, Fast) and operator.orthogonal:
            return Prepared(operator, _inverse_if_diagonal(operator))
        if len(numbers) > _MAX_DIRECT:
            return Prepared(operator)
        root = inverse_root(gram := operator.gram())
        # Patterns that are left out can't raise the ratio of the singular values, at full rank.
        inverses = root.square().sum(0)
        mild = len(inverses) == len(root) and inverses[0] < _MILD * inverses[-1]
        if mild and isinstance(operator, Dense) and operator.matrix.numel() <= _PACKED:
            return Prepared(operator, None, gram, root, True, Product(operator.matrix.float().T))
        return Prepared(operator, None, gram, root, bool(mild))

    def several(self, sequences: Sequence[Measurements], timing: str = "auto") -> list[Estimate]:
        """Under one small set, a product with all their frames reads the patterns only once."""
        if len(sequences) == 1 or self.schedule.sets > 1 or self.schedule.count > _MAX_DIRECT:
            return super().several(sequences, timing)
        frames = self(Measurements.join(list(sequences))).frames
        return [Estimate(part) for part in frames.split([len(data) for data in sequences])]

    def solve(self, prepared: Prepared, data: Measurements) -> tuple[Tensor, bool]:
        operator, gains, gram, root, mild, adjoint = prepared
        buckets = data.values[0].nan_to_num() if data.lost else data.values[0]
        if gains is not None:
            return operator.adjoint(buckets.to(torch.float32, copy=True).mul_(gains)), True
        if gram is None or root is None:
            return conjugate_gradients(
                lambda frames: operator.adjoint(operator.forward(frames) * data.seen),
                operator.adjoint(buckets),
                tolerance=1e-10,
                iterations=1000,
            )
        weights = buckets @ root @ root.T
        if data.lost:
            masks, groups = data.seen.unique(dim=0, return_inverse=True)
            for group, mask in enumerate(masks):
                if not mask.all():
                    own = inverse_root(gram * mask * mask[:, None])
                    weights[groups == group] = buckets[groups == group] @ own @ own.T
        if adjoint is None:
            return operator.adjoint(weights.float() if mild else weights), True
        return adjoint(weights.float()).unflatten(1, operator.shape), True


def _inverse_if_diagonal(operator: Operator) -> Tensor | None:
    """A background or a repeated pattern ties buckets together, as an irregular probe shows."""
    norms = operator.energies(torch.ones(operator.shape, dtype=torch.float64))
    probe = torch.arange(len(norms)).to(norms).square().cos()
    if (operator.forward(operator.adjoint(probe)) - norms * probe).abs().max() > 1e-9 * norms.max():
        return None
    return norms.reciprocal().where(norms > _CUTOFF * norms.max(), 0).float()


def inverse_root(gram: Tensor) -> Tensor:
    """R with R Rᵀ = gram⁺. Applied in two steps, it loses fewer digits than their product."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > _CUTOFF * values[-1]
    return vectors[:, kept] * values[kept].rsqrt()
