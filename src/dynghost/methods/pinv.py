"""`pinv`: the Moore-Penrose pseudo-inverse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.methods.framewise import Framewise
from dynghost.model.measurements import Measurements
from dynghost.patterns import Dense, Fast, Operator, Schedule
from dynghost.products import Product

_MAX_DIRECT = 4096
"""Past this many patterns, iterating is quicker than diagonalising A Aᵀ."""
_CUTOFF = 1e-12
"""On squared singular values: what lies below is the rounding of float32 patterns."""
_MILD = 1e5
"""A ratio of squared singular values up to which float32 keeps five digits of the frames."""
_PACKED, _STRIP = 2**25, 2**13
"""Values of patterns that are worth a second copy, and the pixels of one product with them."""
_PIECE = 2**18
"""Values that go through a fast transform at a time, and stay in the processors' caches."""


class Prepared(NamedTuple):
    """A, with A Aᵀ and its `inverse_root` unless that is too large; or else all of A⁺ as `dual`.

    If A is `mild`, single precision will do. `strips` are then Aᵀ in a quicker form, if small.
    """

    operator: Operator
    dual: Fast | None = None
    gram: Tensor | None = None
    root: Tensor | None = None
    mild: bool = False
    strips: tuple[Product, ...] = ()


class PseudoInverse(Framewise[Prepared]):
    """x = A⁺ b = Aᵀ (A Aᵀ)⁺ b: of the frames that fit the buckets best, the least in norm."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        # Patterns that are all orthogonal have one dual, whichever of them a frame shows.
        self._dual = _dual(schedule.operator) if _changes_without_repeats(schedule) else None
        self.period = 1 if self._dual else self.period

    def prepare(self, numbers: Tensor) -> Prepared:
        operator = self.schedule.operator.subset(numbers)
        if dual := self._dual or _dual(operator):
            return Prepared(operator, dual)
        if (isinstance(operator, Fast) and operator.orthogonal) or len(numbers) > _MAX_DIRECT:
            return Prepared(operator)
        root = inverse_root(gram := operator.gram())
        # Patterns that are left out can't raise the ratio of the singular values, at full rank.
        inverses = root.square().sum(0)
        mild = len(inverses) == len(root) and bool(inverses[0] < _MILD * inverses[-1])
        strips: tuple[Product, ...] = ()
        if mild and isinstance(operator, Dense) and operator.matrix.numel() <= _PACKED:
            strips = tuple(map(Product, operator.matrix.float().T.split(_STRIP)))
        return Prepared(operator, None, gram, root, mild, strips)

    def solve(self, prepared: Prepared, data: Measurements) -> tuple[Tensor, bool]:
        operator, dual, gram, root, mild, strips = prepared
        if dual is not None:
            return self._transformed(dual, data), True
        buckets = data.values[0].nan_to_num() if data.lost else data.values[0]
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
        weights = weights.float() if mild else weights
        if not strips:
            return operator.adjoint(weights), True
        frames = self.room(len(data))
        for pixels, strip in zip(frames.flatten(1).split(_STRIP, 1), strips, strict=True):
            pixels.copy_(strip(weights))
        return frames, True

    def _transformed(self, dual: Fast, data: Measurements) -> Tensor:
        frames, step = self.room(len(data)), -(-_PIECE // dual.transform.size)
        for part in (slice(t, t + step) for t in range(0, len(data), step)):
            shown = dual.subset(data.numbers[part]) if self._dual else dual
            frames[part] = shown.adjoint(
                data.values[0, part].to(torch.float32, copy=True).nan_to_num_()
            )
        return frames


def _changes_without_repeats(schedule: Schedule) -> bool:
    """True if frames differ in their patterns, and none shows one twice."""
    if schedule.sets == 1 or schedule.count > schedule.length:
        return False
    # A window that doesn't divide the list moves through it, so any two may come together.
    together = schedule.length if schedule.length % schedule.count else schedule.count
    return bool(np.diff(np.sort(schedule.listed.view(-1, together).numpy())).all())


def _dual(operator: Operator) -> Fast | None:
    """The patterns over their squared norms, if A Aᵀ is diagonal: their adjoint is then A⁺.

    A background or a repeated pattern ties buckets together, as an irregular probe shows.
    """
    if not (isinstance(operator, Fast) and operator.orthogonal and operator.background is None):
        return None
    norms = operator.energies(torch.ones(operator.shape, dtype=torch.float64))
    probe = torch.arange(len(norms)).to(norms).square().cos()
    if (operator.forward(operator.adjoint(probe)) - norms * probe).abs().max() > 1e-9 * norms.max():
        return None
    gains = norms.reciprocal().where(norms > _CUTOFF * norms.max(), 0)
    return replace(operator, phases=operator.phases * gains).to(norms.device)


def inverse_root(gram: Tensor) -> Tensor:
    """R with R Rᵀ = gram⁺. Applied in two steps, it loses fewer digits than their product."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > _CUTOFF * values[-1]
    return vectors[:, kept] * values[kept].rsqrt()
