"""Patterns shown in steps, whose differences are what is used: pairs, and phase steps."""

import math

import torch
from torch import Tensor


def mixing(steps: int) -> Tensor:
    """From the steps of one pattern to its signed parts: a pair's difference, or cosine and sine.

    Each row sums to 0, so room light drops out.

    >>> mixing(4).tolist()
    [[1.0, 0.0, -1.0, 0.0], [0.0, -1.0, 0.0, 1.0]]
    """
    if steps == 2:
        return torch.tensor([[1.0, -1.0]], dtype=torch.float64)
    phases = torch.arange(steps, dtype=torch.float64) * 2 * math.pi / steps
    return (torch.stack([phases.cos(), -phases.sin()]) * 4 / steps).round(decimals=14) + 0


def mix(values: Tensor, weights: Tensor) -> Tensor:
    """(..., groups · steps) → (..., groups · parts). A lost step loses only parts that need it."""
    terms = values.unflatten(-1, (-1, 1, weights.shape[1])) * weights
    return terms.masked_fill(weights == 0, 0).sum(-1).flatten(-2)


def holds_complements(patterns: Tensor) -> bool:
    """True if (M, H, W) are pairs already, exactly or as a camera saw them."""
    if len(patterns) % 2:
        return False
    pairs = patterns.unflatten(0, (-1, 2))[:: len(patterns) // 128 + 1].double()
    if len(pairs) == 1:
        return bool(pairs.sum(1).std() < 0.1 * pairs.std())
    return bool(pairs.sum(1).var(0).sum() < 0.3 * pairs.diff(dim=1).var(0).sum())
