"""What tells the noise whatever the scene is, so that a prior's misfit can't pass for it."""

import math
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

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


def is_complete(rig: Rig, data: Measurements) -> bool:
    """True if every frame has nearly all of an orthogonal set, so that `plain_inverse` is one."""
    pixels, signed = math.prod(rig.shape), getattr(rig.operator, "background", None) is None
    if not (rig.operator.orthogonal and signed and data.one_set and data.count >= pixels):
        return False
    return len(data.numbers[0].unique()) == data.count and data.lost <= 0.1 * len(data) * pixels


def plain_inverse(rig: Rig, data: Measurements) -> Tensor:
    """Aᵀ (A Aᵀ)⁻¹ b for orthogonal patterns, with 0 for lost buckets: (T, H, W)."""
    norms = _norms(rig, data)
    loads = (data.values[0].nan_to_num() / norms).where(norms > 1e-9 * norms.max(), 0)
    return rig.frames(rig.select(data.numbers[0]).operator.adjoint(loads))


def _norms(rig: Rig, data: Measurements) -> Tensor:
    return rig.select(data.numbers[0]).energies(Prior(smoothness=-1.0))


def noise_ceiling(rig: Rig, data: Measurements) -> Ceiling | None:
    """For a complete orthogonal set, from the plain inverse of the brightest frame.

    To a smooth prior, points and edges look like noise. But noise would be in every part of the
    frame and in every bucket, and it would be Gaussian.
    """
    if min(rig.shape) < 8 or data.count < math.prod(rig.shape):
        return None
    if not is_complete(rig, frame := data.brightest(1)):
        return None
    buckets, pixels = frame.values[0, 0].nan_to_num(), math.prod(rig.shape)
    unit, norm = float(buckets.abs().max()) or 1.0, float(_norms(rig, frame).median())
    picture = plain_inverse(rig, frame.with_values(frame.values / unit))[0]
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
    power = float(rough.square().mean())
    if (
        power * unit**2 * norm < 3 * variance
        and rough.pow(4).mean() < (3 - 4 * math.sqrt(24 / pixels)) * power**2
    ):
        return Ceiling(0.0, 0.0, False)
    reached = high < 1.25 * low and variance > 0.9 * high * unit**2 * norm and high > 1e-13 / norm
    return Ceiling(
        variance if reached else 2 * variance, min(low * unit**2, variance / norm), reached
    )
