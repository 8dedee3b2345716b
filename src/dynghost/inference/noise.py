"""What tells the noise whatever the scene is, so that a prior's misfit can't pass for it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Fast

_FEWEST_SUMS = 24


class Ceiling(NamedTuple):
    """The most noise that a frame leaves room for: in a bucket, and `in_a_pixel`.

    `reached` says that the frame's smoothest parts hold just that, and nothing else.
    """

    variance: float
    in_a_pixel: float
    reached: bool


def noise_in_sums(readings: Tensor, steps: int) -> float | None:
    """A reading's variance, if the steps of every pattern in (T, M) add up to the same light.

    Neighbouring sums are compared, so that neither drift nor a moving scene counts.
    """
    jumps = readings.unflatten(1, (-1, steps)).sum(2).diff().square()
    jumps = jumps[~jumps.isnan()]
    if len(jumps) < _FEWEST_SUMS:
        return None
    for _ in range(3):  # A glitch is no noise, and a real rig's all-on pattern is often one.
        jumps = jumps[jumps <= 16 * jumps.mean()]
    return float(jumps.mean()) / (2 * steps)


def noise_ceiling(rig: Rig, data: Measurements) -> Ceiling | None:
    """For a complete orthogonal set, from the plain inverse of the brightest frame.

    To a smooth prior, points and edges look like noise. But noise would be in every part of the
    frame and in every bucket, and it would be Gaussian.
    """
    operator, pixels = rig.operator, math.prod(rig.shape)
    if not (isinstance(operator, Fast) and operator.orthogonal) or data.count < pixels:
        return None
    frame = data.brightest(1)
    if min(rig.shape) < 8 or len(frame.numbers[frame.seen].unique()) < 0.9 * pixels:
        return None
    patterns = rig.select(frame.numbers[0]).operator
    if isinstance(patterns, Fast) and patterns.background is not None:
        patterns = Fast(patterns.transform, patterns.places, patterns.phases)
    norms = patterns.energies(torch.ones(rig.modes, dtype=torch.float64))
    buckets, norm = frame.values[0, 0].nan_to_num(), float(norms.median())
    unit = float(buckets.abs().max()) or 1.0
    picture = rig.frames(patterns.adjoint((buckets / unit / norms).where(norms > 1e-9 * norm, 0)))
    detail, side = (picture.diff(dim=0).diff(dim=1) / 2).double(), min(8, min(rig.shape) // 2 - 1)
    blocks = functional.avg_pool2d(detail.square()[None], side, side // 2 + 1).flatten()
    low, high = blocks.quantile(blocks.new_tensor([0.05, 0.25])).tolist()
    # Over Gaussian noise alone, these quantiles of a block's variance lie this far below it.
    low, high = (
        v / (1 - z * 2.1 / side + 0.7 * (z / side) ** 2) for v, z in ((low, 1.6), (high, 0.7))
    )
    variance = min(high * unit**2 * norm, 4 * float(buckets.square().median()))
    # The kurtosis of a random test scene, uniform or binary, is below a Gaussian's 3.
    rough = (picture - functional.avg_pool2d(picture[None], 5, 1, 2, False, False)[0]).double()
    if rough.pow(4).mean() < (3 - 4 * math.sqrt(24 / pixels)) * rough.square().mean() ** 2:
        return Ceiling(0.0, 0.0, False)
    reached = high < 1.25 * low and variance > 0.9 * high * unit**2 * norm and high > 1e-13 / norm
    return Ceiling(variance if reached else 2 * variance, low * unit**2, reached)
