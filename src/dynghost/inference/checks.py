"""Do the buckets hold a picture under these patterns, and does each agree with the rest?"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.inference.blocks import Independent
from dynghost.inference.cholesky import Cholesky
from dynghost.inference.fitting import fit_space
from dynghost.inference.kronecker import Kronecker
from dynghost.inference.likelihood import Likelihood, in_space
from dynghost.inference.points import as_points
from dynghost.inference.posterior import Posterior
from dynghost.inference.solver import System
from dynghost.model.cache import digest
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

_STRETCH = 8
"""Frames that are judged together."""
_EVIDENCE, _PLAIN = 13.0, 40.0
"""In −2 log p: what the buckets' own order must gain over shuffles, and what needs no shuffle."""
_SHUFFLES, _FEWEST = 3, 24
_GLANCE = 256
"""Buckets that are enough to show a plain order."""
_GLITCH = 7.0
"""In the usual held-out error of a bucket's frame and of its pattern."""


def ordinary(rig: Rig, data: Measurements) -> Tensor:
    """The places in a frame that never have a pattern whose total stands out, as all-on does."""

    def make() -> Tensor:
        numbers, places = data.distinct
        totals = rig.select(numbers).totals
        away = (totals - totals.median()).abs()
        return (away <= 10 * away.median() + 1e-4 * away.max())[places].all(0).nonzero()[:, 0]

    return rig.cache(("ordinary", digest(data.numbers[: 1 if data.one_set else None])), make)


def blank_stretches(posterior: Posterior) -> list[Doubt]:
    """A doubt for each stretch of frames whose buckets hold no picture."""
    data, doubts = posterior.data, []
    for frames in torch.arange(len(data)).tensor_split(max(1, len(data) // _STRETCH)):
        stretch = data.select(slice(int(frames[0]), int(frames[-1]) + 1))
        if not holds_picture(posterior.rig, stretch, posterior.fit.prior):
            span = range(stretch.first, stretch.first + len(stretch))
            doubts.append(Doubt(Kind.NO_PICTURE, frames=span))
    return doubts


def holds_picture(rig: Rig, data: Measurements, prior: Prior) -> bool:
    """True if the buckets are far likelier in their own order than shuffled.

    They may be so under a smooth scene, or under a few bright points.
    """
    if len(columns := ordinary(rig, data)) < data.count:
        data = data.select(slice(None), columns)
    with rig.cache.in_passing(data.lost > 0):
        return _is_ordered(rig, data, prior)


def _is_ordered(rig: Rig, data: Measurements, prior: Prior) -> bool:
    # A handful of buckets can't show an order, and equal ones have none.
    if data.seen.sum() < _FEWEST or not data.values.diff().nan_to_num().any():
        return True
    middle = data.select(slice(len(data) // 2, len(data) // 2 + 1))
    if _plainly_ordered(rig, middle, prior):
        return True
    generator = torch.Generator().manual_seed(0)

    def gain(frame: Measurements, costs: Callable[[Rig, Measurements, Tensor], Tensor]) -> float:
        shuffles = [torch.randperm(frame.count, generator=generator) for _ in range(_SHUFFLES)]
        each = costs(rig, frame, torch.stack([*shuffles, torch.arange(frame.count)]))
        return float(each[:-1].min() - each[-1])

    # All frames together lift a dim scene out of the noise, but may wash a fast one out.
    frames = [frame for frame in (_as_one(data), _as_one(middle)) if frame.count >= _FEWEST]
    if not frames or any(gain(frame, _as_smooth) > _EVIDENCE for frame in frames):
        return True
    frames = [frame.select(slice(None), slice(400)) for frame in frames]
    return any(gain(frame, as_points) > _EVIDENCE for frame in frames)


def _as_smooth(rig: Rig, frame: Measurements, orders: Tensor) -> Tensor:
    """The cost of one frame under its likeliest prior, with its buckets in each order (K, M)."""
    each = (in_space(rig, frame.with_values(frame.values[..., order])) for order in orders)
    return torch.tensor([cost(fit_space(cost)) for cost in each], dtype=torch.float64)


def _as_one(data: Measurements) -> Measurements:
    """One frame with the mean bucket of each pattern that was seen, and no word on its noise."""
    numbers, places = data.numbers[data.seen].unique(return_inverse=True)
    means = places.bincount(data.values[0, data.seen]) / places.bincount()
    return Measurements(
        means[None, None], None, numbers[None], data.frame_times[:1], 0 * means[None]
    )


def glitches(posterior: Posterior) -> list[Doubt]:
    """A doubt if a bucket is far from what all others predict, unlike its frame and its pattern.

    A real blink can look the same, so the bucket stays in.
    """
    data, errors = posterior.data, posterior.held_out()[:, 0].abs()
    if not posterior.fit.amplitude or not errors.nan_to_num().max() > _GLITCH:
        return []
    usual = errors.nanquantile(0.75, 1, keepdim=True).clamp(min=1)
    suspects = (errors / usual).nan_to_num().flatten().topk(min(8, errors.numel()))
    for size, place in zip(*suspects, strict=True):
        frame, column = divmod(int(place), data.count)
        others = errors[data.numbers == data.numbers[frame, column]]
        # Under coherent patterns a scene's own stripes stand out as much, but in every frame.
        known = len(others) >= 4
        typical = others.nanquantile(0.75) if known else math.inf if posterior.rig.coherent else 0
        if size > _GLITCH and errors[frame, column] > _GLITCH * typical:
            # It drags its neighbours along, and may stand out less than they do in its own frame.
            frame, column = divmod(int(errors.nan_to_num().argmax()), data.count)
            number = data.first + frame
            return [
                Doubt(Kind.GLITCH, f"bucket {column} of frame {number}", range(number, number + 1))
            ]
    return []


def _plainly_ordered(rig: Rig, frame: Measurements, prior: Prior) -> bool:
    """True if the fitted prior explains one frame far better than unordered numbers do."""
    if frame.lost or (frame.count > _GLANCE and not rig.coherent):
        columns = frame.seen[0].nonzero()[: None if rig.coherent else _GLANCE, 0]
        frame = frame.select(slice(None), columns)
    if frame.count < _FEWEST or not (variance := float(frame.values.var(correction=0))):
        return False
    totals = rig.select(frame.numbers[0], not rig.coherent).totals
    if (power := float(totals @ totals)) > 1e-12 * rig.unit:  # The level is free in both.
        frame = frame.with_values(
            frame.values - (frame.values @ totals)[..., None] * totals / power
        )
    solver: System = Independent(rig, frame) if rig.coherent else Cholesky(rig, frame, False, True)
    if not rig.coherent and frame.count == rig.schedule.length and frame.unevenness < 1e-6:
        solver = Kronecker(rig, frame)  # The fit has made these eigenvectors.
    likelihood = Likelihood([solver], None)
    return likelihood(prior) + _PLAIN < frame.count * (1 + math.log(variance))
