"""The step that brings an estimate back to its buckets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.methods.unrolled.preconditioner import Preconditioner
from dynghost.methods.unrolled.smear import Smear
from dynghost.patterns import Sampling

Covariance = Callable[[Tensor], Tensor]
"""Multiplies fields (S, T, h, w) by the covariance C of an estimate's error."""


@dataclass(frozen=True)
class Buckets:
    """The buckets of S windows of T frames under the same patterns, without units.

    Attributes:
        values: b, (S, T, M), for frames in units of the scene's scale; 0 where lost.
        noise: Their variance Σ over `typical`², (S, T, M).
        typical: gp's error where the light is, (S, 1, 1, 1).
        down, across: The correlation along each axis of the error that the `preconditioner` is for,
            (S, 1, h, h) and (S, 1, w, w).
        sampling: A.
        smears: For each window, if `values` hold motion during a frame that A leaves out.
    """

    values: Tensor
    noise: Tensor
    typical: Tensor
    down: Tensor
    across: Tensor
    preconditioner: Preconditioner
    sampling: Sampling
    smears: Sequence[Smear] = ()

    @classmethod
    def join(cls, windows: Sequence["Buckets"]) -> "Buckets":
        values, noise, typical, down, across = (
            torch.cat([vars(window)[name] for window in windows]) for name in _TENSORS
        )
        preconditioner = Preconditioner.join([window.preconditioner for window in windows])
        smears = [smear for window in windows for smear in window.smears]
        return cls(
            values, noise, typical, down, across, preconditioner, windows[0].sampling, smears
        )

    def frame(self, t: int) -> "Buckets":
        """Those of that frame alone, if all frames have the same patterns."""
        values, noise = self.values[:, t, None], self.noise[:, t, None]
        return replace(
            self, values=values, noise=noise, preconditioner=self.preconditioner.frame(t)
        )

    def unsmeared(self, frames: Tensor) -> "Buckets":
        """Less the smear of these frames, and with the variance of that correction."""
        if not self.smears:
            return self
        found = (smear.update(each) for smear, each in zip(self.smears, frames, strict=True))
        smears, errors = (torch.stack(parts).to(frames) for parts in zip(*found, strict=True))
        noise = self.noise + errors / self.typical[..., 0] ** 2
        return replace(self, values=self.values - smears, noise=noise, smears=())

    def doubted(self, level: Tensor) -> "Buckets":
        """With the noise that a network asks for, (S, T or 1, 1): gp can take a scene for noise."""
        return replace(self, noise=self.noise * (4 * level.float()).clamp(-8, 4).exp())

    def residual(self, frames: Tensor) -> Tensor:
        """b − A x, in units of `typical`."""
        return (self.values - self.sampling.forward(frames)) / self.typical[..., 0]

    def even(self, fields: Tensor) -> Tensor:
        """The `Covariance` of an error that is each frame's own, and `typical` in every pixel."""
        # A window's frames in one product, which spares a copy of its matrix for each.
        return self.down @ (fields.flatten(1, 2) @ self.across[:, 0]).view_as(fields)

    def own(self, size: Tensor) -> Covariance:
        """That of one with this deviation in each pixel."""
        return lambda fields: size * self.even(size * fields)

    def detail(self, frames: Tensor) -> Tensor:
        """What is finer than the error's correlation."""
        return frames - self.even(frames) / self._blur

    @cached_property
    def _blur(self) -> Tensor:
        return self.down.sum(-1, keepdim=True) * self.across.sum(-2, keepdim=True)

    def pull(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Where the buckets would take an estimate if its error were even, and how far off it is.

        Returns:
            That change, in units of `typical`; and for each frame the log of its squared residual,
            against that which the error would give and against the noise, (S, T, 2).
        """
        return self.pull_of(residual := self.residual(frames), self.preconditioner(residual))

    def pull_of(self, residual: Tensor, smoothed: Tensor) -> tuple[Tensor, Tensor]:
        """`pull`, from a `residual` and what the preconditioner makes of it."""
        seen = self.preconditioner.weights > 0
        sizes = torch.stack([residual * smoothed, seen * residual.square() / self.noise], -1)
        change = self.even(self.sampling.adjoint(smoothed))
        return change, (sizes.detach().mean(2).abs() + 1e-3).log().clamp(max=12) / 4


_TENSORS = "values", "noise", "typical", "down", "across"


def data_step(
    frames: Tensor, buckets: Buckets, covariance: Covariance, steps: int, apart: bool = False
) -> Tensor:
    """The way from an estimate to its buckets: C Aᵀ (A C Aᵀ + Σ)⁻¹ (b − A x).

    Args:
        frames: The estimate x, (S, T, h, w), in units of the scene's scale.
        buckets: b, with their variances Σ and their patterns A.
        covariance: C, that of the estimate's error, in units of `buckets.typical`.
        steps: Iterations of conjugate gradients. Training differentiates through them.
        apart: C ties no frame to another, and neither must the iterations.

    Returns:
        The change to the estimate, in units of `buckets.typical`.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(2 if apart else (1, 2), keepdim=True)

    def over(a: Tensor, b: Tensor) -> Tensor:
        return a / b.abs().clamp(min=1e-12)

    residual, sampling, total = buckets.residual(frames), buckets.sampling, None
    direction = buckets.preconditioner(residual)
    size = dot(residual, direction)
    for left in reversed(range(steps)):
        field = covariance(source := sampling.adjoint(direction))
        response = buckets.noise * direction
        if left:
            response = response + sampling.forward(field)
            step = over(size, dot(direction, response))
        else:  # Only the step's length is needed, and dᵀ A C Aᵀ d takes no product with A.
            step = over(size, dot(direction, response) + dot(source.flatten(2), field.flatten(2)))
        total = step[..., None] * field if total is None else total.addcmul(step[..., None], field)
        if left:
            residual = residual.addcmul(step, response, value=-1)
            smoothed = buckets.preconditioner(residual)
            size, previous = dot(residual, smoothed), size
            direction = smoothed.addcmul(over(size, previous), direction)
    assert total is not None
    return total
