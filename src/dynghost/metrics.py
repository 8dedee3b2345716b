"""Scores of frames (..., T, H, W) against the truth. Differentiable, so the loss uses them too."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def mse(frames: Tensor, truth: Tensor) -> Tensor:
    """The mean squared error of each frame: (..., T)."""
    return (frames - truth).square().mean((-2, -1))


def psnr(error: float) -> float:
    """The peak signal-to-noise ratio in dB of an MSE, for a peak of 1. At most 200.

    >>> psnr(0.01)
    20.0
    """
    return -10 * math.log10(max(error, 1e-20))


def temporal_error(frames: Tensor, truth: Tensor) -> Tensor:
    """The paper's equation 6: the MSE of each change from frame to frame, (..., T - 1)."""
    return (frames - truth).diff(dim=-3).square().mean((-2, -1))


def ssim(frames: Tensor, truth: Tensor, window: int = 7) -> Tensor:
    """Structural similarity of each frame, (..., T), as scikit-image's with `data_range=1`.

    That is: a uniform window that stays inside the frame, and sample covariances.
    A frame smaller than the window gets the largest odd window that fits.
    """
    window = min(window, (min(frames.shape[-2:]) - 1) | 1)
    maps = torch.stack([frames, truth, frames * frames + truth * truth, frames * truth])
    a, b, squares, product = _box(_box(maps, window).mT, window)
    unbias = window**2 / max(window**2 - 1, 1)
    both, power = a * b, a * a + b * b
    luminance = (2 * both + 0.01**2) / (power + 0.01**2)
    structure = (2 * unbias * (product - both) + 0.03**2) / (unbias * (squares - power) + 0.03**2)
    return (luminance * structure).mean((-2, -1))


def _box(values: Tensor, window: int) -> Tensor:
    sums = functional.pad(values, (1, 0)).cumsum(-1)
    return (sums[..., window:] - sums[..., :-window]) / window
