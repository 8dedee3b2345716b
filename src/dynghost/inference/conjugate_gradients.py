"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dynghost import progress


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor],
    target: Tensor,
    precondition: Callable[[Tensor], Tensor] = lambda residual: residual,
    tolerance: float = 1e-5,
    iterations: int = 300,
    scale: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, bool]:
    """Solve apply(x) = target for each entry of the first axis, if `apply` is positive definite.

    It ends once rᵀ P⁻¹ r, for the residual r, is `tolerance`² times what it was at the start, or
    times `scale(x)`. The second result says whether it got there.

    >>> conjugate_gradients(lambda x: x * torch.tensor([2.0, 4.0]), torch.tensor([[2.0, 2.0]]))
    (tensor([[1.0000, 0.5000]]), True)
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.vecdot(a.flatten(1), b.flatten(1)).view(-1, *[1] * (a.ndim - 1))

    solution, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual).clone()
    start = size = dot(residual, direction)
    for iteration in range(iterations):
        goal = tolerance**2 * (start if scale is None else scale(solution).view_as(start))
        if not (active := size > goal).any():
            return solution, True
        left = float((size / start).nan_to_num().max()) + 1e-300
        progress.report(min(1, max(iteration / iterations, math.log(left, tolerance**2))))
        applied = apply(direction)
        step = torch.where(active, size / dot(direction, applied), 0)
        solution.addcmul_(step, direction)
        smoothed = precondition(residual.addcmul_(step, applied, value=-1))
        size, previous = dot(residual, smoothed), size
        direction = smoothed.addcmul(torch.where(active, size / previous, 0), direction)
    return solution, False
