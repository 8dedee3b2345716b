"""Motion for each region: the optical flow from each frame to the next, and carrying along it."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.patterns.grids import Shape

_REGION, _BLUR = 2.0, 0.8
"""σ of a region, and of the blur that comes first, in pixels of the flow's grid."""
_DAMPING = 0.1
"""A region with less than this share of the mean squared slope is taken to stand still."""


class Flow:
    """Where the scene at each place of a frame was in the frame before.

    Attributes:
        steps: That place less this one, (S, T − 1, h, w, 2) on a coarse grid, as (x, y) in halves
            of the frame's sides.
    """

    def __init__(self, steps: Tensor) -> None:
        self.steps, self._known = steps, dict[tuple[int, ...], Tensor]()

    @classmethod
    @torch.no_grad()
    def of(cls, frames: Tensor, grid: Shape, rounds: int, start: "Flow | None" = None) -> "Flow":
        """By the method of Lucas and Kanade, on a `grid` that holds only what one frame resolves.

        Finer detail comes from the frames around, so it would say that nothing moves.

        Args:
            frames: (S, T, H, W).
            rounds: Gauss-Newton steps from `start`, or from rest.
        """
        shape, device = (frames.shape[2], frames.shape[3]), frames.device
        down, across = (_gauss(n, k, _BLUR, device) for n, k in zip(grid, shape, strict=True))
        coarse = down @ frames @ across.T
        # A change of exposure is not motion.
        coarse = coarse / coarse.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-12)
        before, after = coarse[:, :-1], coarse[:, 1:]
        steps = start.steps if start else frames.new_zeros(*after.shape, 2)
        if min(grid) < 2 or not after.numel():
            return cls(steps)
        down, across = (_gauss(n, n, _REGION, device) for n in grid)
        pixel = 2 * (_centres(grid, device)[0, 0] + 1)
        for _ in range(rounds):
            places = (_centres(grid, device) + steps).flatten(0, 1)
            moved = _warp(before.flatten(0, 1), places).view_as(after)
            y, x = torch.gradient((moved + after) / 2, dim=(2, 3))
            # Linearised about each pixel's own step, so that a region solves for its whole step.
            u, v = (steps / pixel).unbind(-1)
            gap = after - moved + x * u + y * v
            xx, xy, yy, xg, yg = (
                down @ torch.stack([x * x, x * y, y * y, x * gap, y * gap]) @ across.T
            )
            damping = _DAMPING * (xx + yy).mean((2, 3), keepdim=True) + 1e-12
            xx, yy = xx + damping, yy + damping
            steps = torch.stack([yy * xg - xy * yg, xx * yg - xy * xg], -1)
            steps = (steps / (xx * yy - xy * xy)[..., None]).clamp(-4, 4) * pixel
        return cls(steps)

    def last(self, count: int) -> "Flow":
        """That among the last `count` frames."""
        total = self.steps.shape[1] + 1
        return self if count == total else Flow(self.steps[:, total - count :])

    def at(self, shape: tuple[int, ...]) -> Tensor:
        """The steps at every pixel of frames of that shape, for `warp`."""
        down, across = (
            _gauss(n, k, 0.6 * n / k, self.steps.device)
            for n, k in zip(shape, self.steps.shape[2:4], strict=True)
        )
        return (down @ self.steps.movedim(-1, 0) @ across.T).movedim(0, -1).contiguous()

    def carry(self, fields: Tensor, lifetime: float, adjoint: bool = False) -> Tensor:
        """y(t) = ρ W(t) y(t − 1) + √(1 − ρ²) x(t) from y(0) = x(0), or the adjoint of that.

        W(t) moves a frame onto the next, and ρ = exp(−1 / lifetime). So white x, (S, T, H, W),
        gives a y that travels with the scene, and fades over `lifetime` frames.
        """
        return _Carry.apply(fields, self._places(fields), math.exp(-1 / lifetime), adjoint)  # type: ignore[no-untyped-call]

    def _places(self, frames: Tensor) -> Tensor:
        """Where each pixel of frames like these was, for `_warp`."""
        if (shape := frames.shape[2:]) not in self._known:
            down, across = (
                _gauss(n, k, 0.6 * n / k, frames.device)
                for n, k in zip(shape, self.steps.shape[2:4], strict=True)
            )
            steps = (down @ self.steps.movedim(-1, 0) @ across.T).movedim(0, -1)
            self._known[shape] = (_centres(shape, frames.device) + steps).contiguous()
        return self._known[shape]


class _Carry(torch.autograd.Function):
    """It is linear, so its gradient is its adjoint, and no frame need be kept for that."""

    @staticmethod
    def forward(context: Any, fields: Tensor, places: Tensor, keep: float, adjoint: bool) -> Tensor:
        context.arguments, fresh = (places, keep, not adjoint), math.sqrt(1 - keep**2)
        result = fields.clone()
        frames, steps = result[:, :, None].unbind(1), places.unbind(1)
        if adjoint:
            for t in reversed(range(len(steps))):
                back = torch.ops.aten.grid_sampler_2d_backward(
                    frames[t + 1], frames[t], steps[t], _BILINEAR, _BORDER, False, (True, False)
                )
                frames[t].add_(back[0], alpha=keep)
        result[:, 1:] *= fresh
        if not adjoint:
            for t, step in enumerate(steps):
                frames[t + 1].add_(_warp(frames[t][:, 0], step), alpha=keep)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _Carry.apply(gradients[0], *context.arguments), None, None, None  # type: ignore[no-untyped-call]


_BILINEAR, _BORDER = 0, 1
"""ATen's numbers for the modes that `_warp` names."""


def warp(frames: Tensor, steps: Tensor, mode: str = "bilinear") -> Tensor:
    """Frames (S, T, H, W) as they are `steps` (S, T, H, W, 2) away from each pixel."""
    places = (_centres(steps.shape[2:4], steps.device) + steps).flatten(0, 1)
    moved = functional.grid_sample(frames.flatten(0, 1)[:, None], places, mode, "border", False)
    return moved.view_as(frames)


def _warp(frames: Tensor, places: Tensor) -> Tensor:
    return functional.grid_sample(frames[:, None], places, "bilinear", "border", False)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _centres(shape: tuple[int, ...], device: torch.device) -> Tensor:
    y, x = ((2 * torch.arange(n, device=device) + 1) / n - 1 for n in shape)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _gauss(rows: int, columns: int, sigma: float, device: torch.device) -> Tensor:
    """Takes `columns` samples of an axis to `rows`, blurred by `sigma` of the latter's pixels."""
    new, old = ((torch.arange(n, device=device) + 0.5) / n for n in (rows, columns))
    weights = (-0.5 * ((new[:, None] - old) * rows / sigma) ** 2).softmax(1)
    return weights * (weights > 1e-6)  # Denormal numbers are slow.
