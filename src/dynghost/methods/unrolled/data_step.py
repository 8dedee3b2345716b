"""The step that brings an estimate back to its buckets."""

import torch
from torch import Tensor

from dynghost.methods.unrolled.grid import LIFETIMES
from dynghost.methods.unrolled.problem import Problem
from dynghost.model.flow import Flow
from dynghost.model.motion import Shifts


def data_step(
    frames: Tensor,
    sizes: list[Tensor],
    shifts: Shifts,
    flow: Flow | None,
    problem: Problem,
    steps: int,
) -> Tensor:
    """The way from an estimate to its buckets: C Aᵀ (A C Aᵀ + Σ)⁻¹ (b − A x).

    C is the covariance of the estimate's error, a sum of three parts: one that is each frame's
    own, one that moves with the scene, and one that stands still. Through the second, frames that
    move against each other sharpen each other. A long memory adds two that fade: one
    that each region carries along as it moves, and one that lingers in its place.

    Args:
        frames: The estimate x, (S, T, h, w), in units of the scene's scale.
        sizes: The deviations of the parts in each pixel, in units of `problem.typical`.
        shifts: The whole scene's motion.
        flow: That of each region, for a long memory.
        problem: The buckets b, with their variances Σ and their patterns A.
        steps: Iterations of conjugate gradients. Training differentiates through them.

    Returns:
        The change to the estimate, in units of `problem.typical`.
    """
    (own, moving, still, *fading), sampling = sizes, problem.sampling
    # What outlasts a frame has been seen by more patterns, so its error is finer.
    down, across, *roots = problem.lasting or (problem.down, problem.across)
    times = torch.arange(frames.shape[1], device=frames.device)
    kernel = (-(times[:, None] - times).abs() / LIFETIMES[1]).exp()

    def covariance(fields: Tensor) -> Tensor:
        shared = shifts.apply(down @ shifts.undo(moving * fields).sum(1, keepdim=True) @ across)
        result = (own * (problem.down @ (own * fields) @ problem.across)).addcmul(moving, shared)
        if flow:
            carried, lingering = fading
            white = flow.carry(roots[0].mT @ (carried * fields) @ roots[1], LIFETIMES[0], True)
            result = result.addcmul(
                carried, roots[0] @ flow.carry(white, LIFETIMES[0]) @ roots[1].mT
            )
            mixed = (kernel @ (lingering * fields).flatten(2)).view_as(fields)
            result = result.addcmul(lingering, down @ mixed @ across)
        return result.addcmul(still, down @ (still * fields).sum(1, keepdim=True) @ across)

    def precondition(residual: Tensor) -> Tensor:
        return torch.stack([f(r) for f, r in zip(problem.preconditioners, residual, strict=True)])

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    residual, variance = problem.buckets - sampling.forward(frames), problem.noise
    if problem.smears:
        found = (smear.update(each) for smear, each in zip(problem.smears, frames, strict=True))
        smears, errors = (torch.stack(parts).to(residual) for parts in zip(*found, strict=True))
        residual, variance = residual - smears, variance + errors / problem.typical[..., 0] ** 2
    residual = residual / problem.typical[..., 0]
    direction = precondition(residual)
    size, total = dot(residual, direction), torch.zeros_like(frames)
    for left in reversed(range(problem.effort * steps + 2 * bool(fading))):
        field, noise = covariance(back := sampling.adjoint(direction)), variance * direction
        step = size / (dot(back.flatten(2), field.flatten(2)) + dot(direction, noise) + 1e-12)
        total = total.addcmul(step[..., None], field)
        if left:
            residual = residual - step * (sampling.forward(field) + noise)
            smoothed = precondition(residual)
            size, previous = dot(residual, smoothed), size
            direction = smoothed + size / (previous + 1e-12) * direction
    return total
