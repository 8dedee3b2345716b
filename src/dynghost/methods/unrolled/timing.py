"""What motion during a frame does to its buckets."""

import torch
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.methods.unrolled import motion
from dynghost.methods.unrolled.problem import Bench


def smear(bench: Bench, frames: Tensor, first: int) -> Tensor:
    """The buckets (T, M) of frames on the grid under sequential timing, less the frozen ones.

    Between two frames the scene is both of them, moved to where it is then, and cross-faded.
    """
    if len(frames) == 1:
        return torch.zeros(1, bench.schedule.count)
    pairs = frames.unfold(0, 2, 1).movedim(-1, 1)
    velocities = torch.cat([_velocities(part, bench.lit) for part in pairs.split(16)])

    def scene(times: Array) -> Tensor:
        moments = torch.from_numpy(times).float() - first
        pair = moments.floor().long().clamp(0, len(pairs) - 1)
        since = (moments - pair)[:, None] - torch.arange(2)
        shifts = motion.Shifts(since[..., None] * velocities[pair, None], frames.shape)
        weights = (1 - since.abs()).clamp(min=0)
        weights = (weights / weights.sum(1, keepdim=True))[..., None, None]
        moved = (weights * shifts.apply(pairs[pair])).sum(1)
        # Where the move leaves nothing, the unmoved frames fill in.
        return moved + (weights * (1 - shifts.cover(False)) * pairs[pair]).sum(1)

    swept = bench.schedule.sweep(scene, range(first, first + len(frames)), 8)
    return (swept - bench.schedule.forward(frames, first)) * bench.pattern_norm


def _velocities(pairs: Tensor, lit: Tensor) -> Tensor:
    pairs = pairs / (pairs.abs().amax((1, 2, 3), keepdim=True) + 1e-30)
    shifts = motion.search(pairs, lit)
    for _ in range(3):
        shifts = motion.refine(pairs, lit, shifts)
    return shifts.offsets[:, 1] - shifts.offsets[:, 0]
