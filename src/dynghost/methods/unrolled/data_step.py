"""The step that brings an estimate back to its buckets."""

import torch
from torch import Tensor

from dynghost.methods.unrolled.motion import Shifts
from dynghost.methods.unrolled.problem import Optics, Problem


def correction(
    frames: Tensor,
    sizes: list[Tensor],
    shifts: Shifts,
    problem: Problem,
    optics: Optics,
    steps: int,
) -> Tensor:
    """C Aᵀ (A C Aᵀ + Σ)⁻¹ (b − A x) over `typical`, by a few steps of conjugate gradients.

    C is the covariance of the estimate's error, a sum of three parts: one that is each frame's
    own, one that moves with the scene, and one that stands still. `sizes` (S, T, h, w) are
    their deviations in each pixel. Through the second, frames that move sharpen each other.
    """
    own, moving, still = sizes

    def smooth(fields: Tensor) -> Tensor:
        return problem.down @ fields @ problem.across

    def covariance(fields: Tensor) -> Tensor:
        shared = shifts.apply(smooth(shifts.undo(moving * fields).sum(1, keepdim=True)))
        result = (own * smooth(own * fields)).addcmul(moving, shared)
        return result.addcmul(still, smooth((still * fields).sum(1, keepdim=True)))

    def precondition(residual: Tensor) -> Tensor:
        if problem.whitening.ndim == 3:
            return residual * problem.whitening.square()
        rows = residual.unflatten(1, (problem.whitening.shape[1], -1))
        return (rows @ problem.whitening.mT @ problem.whitening).flatten(1, 2)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    residual = (problem.buckets - optics.forward(frames)) / problem.typical[..., 0]
    direction = precondition(residual)
    size, total = dot(residual, direction), torch.zeros_like(frames)
    for left in reversed(range(steps)):
        field = covariance(back := optics.adjoint(direction))
        curvature = dot(back.flatten(2), field.flatten(2)) + dot(
            direction, problem.noise * direction
        )
        step = size / (curvature + 1e-12)
        total = total.addcmul(step[..., None], field)
        if left:
            residual = residual - step * (optics.forward(field) + problem.noise * direction)
            smoothed = precondition(residual)
            size, previous = dot(residual, smoothed), size
            direction = smoothed + size / (previous + 1e-12) * direction
    return total
