"""Solvers that several methods share."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor],
    target: Tensor,
    precondition: Callable[[Tensor], Tensor] = lambda residual: residual,
    tolerance: float = 1e-5,
    iterations: int = 300,
) -> Tensor:
    """Solve apply(x) = target for each row of (B, N), for a positive semi-definite `apply`.

    >>> conjugate_gradients(lambda x: x * torch.tensor([2.0, 4.0]), torch.tensor([[2.0, 2.0]]))
    tensor([[1.0000, 0.5000]])
    """
    solution, residual = torch.zeros_like(target), target
    direction = precondition(residual)
    size = (residual * direction).sum(1, keepdim=True)
    goal = tolerance**2 * size
    for _ in range(iterations):
        active = size > goal
        if not active.any():
            break
        applied = apply(direction)
        step = torch.where(active, size / (direction * applied).sum(1, keepdim=True), 0)
        solution, residual = solution + step * direction, residual - step * applied
        smoothed = precondition(residual)
        size, previous = (residual * smoothed).sum(1, keepdim=True), size
        direction = smoothed + torch.where(active, size / previous, 0) * direction
    return solution
