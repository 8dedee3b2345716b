"""A stream's next frame, guessed from the one before and corrected by its own buckets."""

from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.methods.unrolled.problem import Problem
from dynghost.model import motion

_PRECISIONS = 1.0, 1.0, 25.0
"""1 over the prior variance of what the search for a shift has missed, in px², and of a gain."""
_CLOSE = 9.0
_LARGEST_MISS = 2.0
"""Pixels. A step of Gauss and Newton can't see further."""


class Guess(NamedTuple):
    """Each map is (S, 1, h, w), in units of the scene's scale.

    Attributes:
        frames: The guess: the last frame, moved, plus the `pull`.
        pull: Where the new buckets take the moved frame, if its error is even.
        unmoved: The way from the moved frame back to the last one as it lay.
        mean: The running mean of earlier frames, moved likewise.
        misfits: Of the moved frame, as `Buckets.pull` gives them: (S, 1, 2).
    """

    frames: Tensor
    pull: Tensor
    unmoved: Tensor
    mean: Tensor
    misfits: Tensor

    @property
    def close(self) -> bool:
        """True if the last frame foretold the new buckets well enough to go on from."""
        return float(self.misfits[..., 0].max()) < _CLOSE


def guess(problem: Problem, start: Tensor, last: Tensor, mean: Tensor) -> Guess:
    """Move the last frame as far as the new buckets say.

    gp's frames give a rough shift. The rest of it, δ, and a change of gain, g, minimise
    ‖b − A (x − δ·∇x + g x)‖ under the preconditioner's metric.

    Args:
        problem: The new frame's.
        start, last: gp's picture of the last frame, and the network's.
        mean: The running mean of the frames up to it.
    """
    buckets, fresh = problem.buckets, problem.start

    def moved(frames: Tensor, offsets: Tensor) -> Tensor:
        """gp's picture fills in at the edges."""
        shifts = motion.Shifts(offsets, last.shape)
        return (shifts.apply(frames) + fresh).addcmul_(fresh, shifts.cover, value=-1)

    offsets = motion.steps(torch.cat([start, fresh], 1), problem.lit)
    rough = moved(last, offsets)
    seen = buckets.sampling.forward(torch.cat([*motion.slopes(rough), rough], 1))
    columns = torch.cat([seen, buckets.values - seen[:, 2:]], 1) / buckets.typical[..., 0]
    smoothed = buckets.preconditioner(columns)
    products = columns[:, :3].bmm(smoothed.mT)
    normal = products[..., :3] + fresh.new_tensor(_PRECISIONS).diag()
    found = torch.linalg.solve_ex(normal, products[..., 3:])[0].mT
    found = found.clamp(-_LARGEST_MISS, _LARGEST_MISS)
    residual, smoothed = (m[:, 3:].baddbmm(found, m[:, :3], alpha=-1) for m in (columns, smoothed))
    both = moved(torch.cat([last, mean], 1), offsets - found[..., :2])
    frames, mean = both.addcmul(both, found[..., 2:, None]).split(1, 1)
    pull, misfits = buckets.pull_of(residual, smoothed)
    pull = pull * buckets.typical
    return Guess(frames + pull, pull, last - frames, mean, misfits)
