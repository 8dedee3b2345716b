"""A faint picture that borrows the edges and the motion of a sharper one of the same scene.

Within one surface, a colour difference is nearly a linear function of the brightness. So each
round fits x ≈ a · guide + b in small windows (the guided filter of He, Sun and Tang, 2010), and
takes that as the prior's mean: x ← m + C Aᵀ (A C Aᵀ + Σ)⁻¹ (b − A m). What the buckets resolve
stays theirs, whether or not the guide shows it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.inference.posterior import Posterior
from dynghost.model.exposure import Exposure
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns.grids import enlarge

# Chosen on scikit-image's pictures and drawn scenes, where half or twice each costs under 1%.
ROUNDS = 2
NODES = 1.6
"""The fit's grid has this many points along a side for each √(buckets of a frame)."""
WIDTH, DURATION = 1.7, 4.0
"""A window's deviation: in points of that grid, and in frames."""
STIFFNESS = 0.15
"""Where the guide varies less than this share of its usual, the slope is the whole frame's."""


def guided(posterior: Posterior, frames: Tensor, guide: Tensor) -> Tensor:
    """The `frames` (T, H, W) of one channel's posterior, sharpened by a `guide` (T, H, W)."""
    rig, data, fit = posterior.rig, posterior.data, posterior.fit._replace(offset=0.0)
    if not (frames.any() and guide.any()):
        return frames
    guide = guide / guide.abs().max()  # Float32 can't hold the squares of extreme units.
    buckets = data.count * min(rig.schedule.sets, len(data), 8)
    step = max(1, math.sqrt(math.prod(rig.shape) / buckets) / NODES)
    grid = math.ceil(rig.shape[0] / step), math.ceil(rig.shape[1] / step)
    for _ in range(ROUNDS):
        mean = locally_linear(frames, guide, grid)
        left = data.values - predicted(rig, data, rig.coefficients(mean), fit.sequential)
        rest = Posterior(rig, data.with_values(left), fit)
        frames = mean + rig.frames(rest.coefficients()[:, 0])
    return frames


def predicted(rig: Rig, data: Measurements, coefficients: Tensor, sequential: bool) -> Tensor:
    """The buckets (T, M) that frames give, from their cosine coefficients (T, *modes)."""
    if data.one_set and not sequential:
        return rig.select(data.numbers[0]).operator.forward(coefficients)
    numbers, places = data.distinct
    whole = data.with_values(torch.zeros_like(data.values[:1]))
    exposure = Exposure(rig.select(numbers).operator, places, whole, int(sequential))
    knots = torch.arange(-int(sequential), len(data) + sequential).clamp(0, len(data) - 1)
    return exposure.forward(coefficients[None, knots])[0]


def locally_linear(frames: Tensor, guide: Tensor, grid: tuple[int, int]) -> Tensor:
    """a · guide + b, with a and b fitted to `frames` (T, H, W) around each point of `grid`."""
    own, other = (functional.adaptive_avg_pool2d(part, grid) for part in (frames, guide))
    centre = other.mean()
    other = other - centre
    own_mean, other_mean, product, square = _smoothed(
        torch.stack([own, other, own * other, other**2]), WIDTH, DURATION
    )
    covariance, variance = product - own_mean * other_mean, (square - other_mean**2).relu()
    usual = variance.mean() + 1e-8
    slope = (covariance + STIFFNESS * covariance.mean()) / (variance + STIFFNESS * usual)
    both = _smoothed(torch.stack([slope, own_mean - slope * other_mean]), WIDTH / 2, 0)
    slope, level = (enlarge(part, frames.shape[1:]) for part in both)  # type: ignore[arg-type]
    return level.addcmul(slope, guide - centre)


def _smoothed(values: Tensor, width: float, duration: float) -> Tensor:
    """Gaussian means of (..., T, h, w)."""

    def window(size: int, deviation: float) -> Tensor:
        places = torch.arange(size).float() / deviation
        weights = (-((places[:, None] - places) ** 2) / 2).clamp(min=-30).exp()
        return weights / weights.sum(1, keepdim=True)

    *_, length, down, across = values.shape
    values = window(down, width) @ values @ window(across, width).T
    return (window(length, duration) @ values.flatten(-2)).view_as(values) if duration else values
