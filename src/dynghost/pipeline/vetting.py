"""What is wrong with buckets whatever the method: their range, saturation and long gaps."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dynghost.detectors import Detector
from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.files.channels import ChannelAxis
from dynghost.methods.base import Estimate
from dynghost.model.doubts import Doubt, Kind
from dynghost.patterns import Dense, Schedule


def check_buckets(buckets: Array, name: str, schedule: Schedule, detector: Detector) -> Tensor:
    """Buckets with at least three axes, in float64, if they can be reconstructed."""
    # PyTorch copies with all cores, but takes only plain arrays.
    kind = np.float32 if buckets.dtype == np.float32 else np.float64
    plain = np.require(buckets.ravel(), kind, ["ALIGNED", "WRITEABLE"])
    values = torch.from_numpy(plain).to(torch.float64, copy=np.may_share_memory(plain, buckets))
    values = values.view(*[1] * (3 - buckets.ndim), *buckets.shape)
    detector.check_readings(values, name)
    light = detector.read(values).values
    if _without_buckets(light).all():
        cause = "NaN" if values.isnan().all() else "lost or saturated"
        raise InputError(f"{name}: every bucket is {cause}; check the recording and the detector")
    check_range(light, name, schedule)
    return values


def _lost(buckets: Tensor) -> Array:
    """NumPy finds NaN several times as quickly as PyTorch does."""
    return np.isnan(buckets.numpy())


def _without_buckets(buckets: Tensor) -> Array:
    """(..., M) → (...): True where all are lost. The first bucket settles most frames."""
    empty = np.asarray(_lost(buckets[..., 0]))
    empty[empty] = np.isnan(buckets.numpy()[empty]).all(-1)
    return empty


def check_range(light: Tensor, name: str, schedule: Schedule) -> None:
    """The norm is the quicker to find, and clears all but a few recordings."""
    values, limit = light.flatten(), 1e30 * schedule.operator.rms
    if not math.sqrt(values @ values) <= limit and (values.abs() > limit).any():
        raise InputError(f"{name}: is over 1e30 times the patterns; check the units of both")


def far_from_buckets(buckets: Tensor) -> Tensor:
    """(..., T, M) → (..., T): True where a frame and both its neighbours have no bucket."""
    lost = functional.pad(torch.from_numpy(_without_buckets(buckets)), (1, 1), value=True)
    return lost.unfold(-1, 3, 1).all(-1)


def unknown(found: Estimate, frames: Tensor) -> Estimate:
    """With an infinite `std` in these frames: no prior holds across a long gap."""
    std = found.std
    if std is None or not frames.any():
        return found
    mask = frames.view(-1, *[1] * (found.frames.ndim - 1))
    return replace(found, std=lambda: std().masked_fill(mask, math.inf))


def may_be_photographed(schedule: Schedule) -> bool:
    """True for written-out patterns of many greys, as a reference camera's pictures are."""
    operator = schedule.operator
    return isinstance(operator, Dense) and len(operator.matrix[-1].unique()) > 16


def blame_focus(found: Estimate) -> Estimate:
    """Blurred patterns make a network miss held-out buckets, just as a foreign scene does."""
    doubts, other = found.doubts, {Kind.UNSUITED: Kind.OUT_OF_FOCUS}
    return replace(
        found, doubts=lambda: [d._replace(kind=other.get(d.kind, d.kind)) for d in doubts()]
    )


def dead_channels(buckets: Tensor, axis: ChannelAxis | None) -> list[str]:
    """A doubt if some of the planes (P, ...) have no bucket at all."""
    if axis is None:
        return []
    dead = buckets.isnan().reshape(axis.count, -1).all(1).nonzero()[:, 0].tolist()
    titles = ", ".join([*map(axis.title, dead[:8]), *["more"] * (len(dead) > 8)])
    return [str(Doubt(Kind.DEAD_CHANNEL, titles))] * bool(dead)


def saturation(buckets: Tensor, detector: Detector) -> list[str]:
    if (light := detector.read(buckets).values) is buckets:
        return []
    saturated = _lost(light) & ~_lost(buckets)
    worst = float(saturated.sum(-1).max()) / buckets.shape[-1]
    return [str(Doubt(Kind.SATURATED, f"{worst:.0%}"))] if worst > 0.1 else []
