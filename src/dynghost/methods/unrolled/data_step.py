"""The step that brings an estimate back to its buckets."""

import torch
from torch import Tensor

from dynghost.methods.unrolled.problem import Problem
from dynghost.model.motion import Shifts


def data_step(
    frames: Tensor, sizes: list[Tensor], shifts: Shifts, problem: Problem, steps: int
) -> Tensor:
    """The way from an estimate to its buckets: C Aᵀ (A C Aᵀ + Σ)⁻¹ (b − A x).

    C is the covariance of the estimate's error, a sum of three parts: one that is each frame's
    own, one that moves with the scene, and one that stands still. Through the second, frames that
    move against each other sharpen each other.

    Args:
        frames: The estimate x, (S, T, h, w), in units of the scene's scale.
        sizes: The deviations of the three parts in each pixel, in units of `problem.typical`.
        shifts: The scene's motion.
        problem: The buckets b, with their variances Σ and their patterns A.
        steps: Iterations of conjugate gradients. Training differentiates through them.

    Returns:
        The change to the estimate, in units of `problem.typical`.
    """
    (own, moving, still), sampling = sizes, problem.sampling

    def smooth(fields: Tensor) -> Tensor:
        return problem.down @ fields @ problem.across

    def covariance(fields: Tensor) -> Tensor:
        shared = shifts.apply(smooth(shifts.undo(moving * fields).sum(1, keepdim=True)))
        result = (own * smooth(own * fields)).addcmul(moving, shared)
        return result.addcmul(still, smooth((still * fields).sum(1, keepdim=True)))

    def precondition(residual: Tensor) -> Tensor:
        return torch.stack([f(r) for f, r in zip(problem.preconditioners, residual, strict=True)])

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    residual = problem.buckets - sampling.forward(frames)
    if problem.smears:
        smears = [smear(each) for smear, each in zip(problem.smears, frames, strict=True)]
        residual = residual - torch.stack(smears).to(residual)
    residual = residual / problem.typical[..., 0]
    direction = precondition(residual)
    size, total = dot(residual, direction), torch.zeros_like(frames)
    for left in reversed(range(steps)):
        field, noise = covariance(back := sampling.adjoint(direction)), problem.noise * direction
        step = size / (dot(back.flatten(2), field.flatten(2)) + dot(direction, noise) + 1e-12)
        total = total.addcmul(step[..., None], field)
        if left:
            residual = residual - step * (sampling.forward(field) + noise)
            smoothed = precondition(residual)
            size, previous = dot(residual, smoothed), size
            direction = smoothed + size / (previous + 1e-12) * direction
    return total
