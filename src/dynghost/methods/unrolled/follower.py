"""A short way for `push`: guess the next frame from the one before, and refine that twice.

The frame before holds what the early stages found. So one U-Net, the follower, takes the place of
all stages but the last, and one data step on one frame takes the place of theirs on four.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dynghost.methods.unrolled import maps
from dynghost.methods.unrolled.data_step import data_step
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.stage import Past, changed, seen
from dynghost.model import motion

LEADING = 1
"""A stream's first frames, which go through all the stages."""
_PRECISIONS = 1.0, 1.0, 25.0
"""1 over the prior variance of what the search for a shift has missed, in px², and of a gain."""
_LARGEST_MISS = 2.0
"""Pixels. A step of Gauss and Newton can't see further."""
_CLOSE = 0.6
"""Of the first of `Guess.misfits`: eleven times the squared residual that gp's error gives. Up to
there, following was as good as all the stages on validation streams."""
_SAME = -0.7
"""Below that misfit the buckets say next to nothing new, and the guess is kept more and more."""
_STEPS = 3
"""Of conjugate gradients, as the shipped follower was trained."""
_RENEWED = 0.25
"""The newest frame's share in `Past.mean`, which then weighs about as the mean of 8 frames does."""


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


def is_close(misfits: Tensor) -> bool:
    """For `Guess.misfits`: True if the last frame foretold the buckets well enough to go on."""
    return float(misfits[..., 0].max()) < _CLOSE


def guess(problem: Problem, past: Past) -> Guess:
    """Move the last frame x as far as the buckets of the next, a frozen one, say.

    gp's frames give a rough shift. The rest of it, δ, and a change of gain, g, minimise
    ‖b − A (x − δ·∇x + g x)‖ under the preconditioner's metric.
    """
    with torch.no_grad(), maps.full_precision(problem.start):
        return _guess(problem, past.starts[-1], past.finals[-1], past.mean)


def follow(
    problem: Problem,
    past: Past,
    guessed: Guess,
    refiners: tuple[nn.Module, nn.Module],
    white: float | None,
) -> tuple[Tensor, Tensor]:
    """From a guess to the frame and its error's log, each (S, 1, h, w), which join the `past`.

    Args:
        refiners: The follower, and the last stage's.
        white: The most that a pixel can be, if that is known.
    """
    buckets, spread, frames = problem.buckets, problem.spread, guessed.frames
    typical, facts = buckets.typical, problem.patch_facts
    others = guessed.pull, problem.start - frames, guessed.unmoved
    inputs = seen(frames, buckets, guessed.mean - frames, *others)
    told = torch.cat([facts, guessed.misfits[:, :, None].expand(*facts.shape[:3], -1)], 3)
    out, features = refiners[0](inputs, told, None, 1, past.follower_keys, past.absent[0])
    out = maps.unpadded(out, frames)
    frames = changed(frames, spread, typical, inputs, out.unbind(2))
    frames = (frames + (maps.tanh(out[:, :, 3:6]) * torch.stack(others, 2)).sum(2)).clamp(0, white)
    size, (kept, unpulled) = out[:, :, 2].sigmoid() * 2, out[:, :, 6:].sigmoid().unbind(2)
    with maps.full_precision(frames):
        change = typical * data_step(frames, buckets, buckets.own(size), _STEPS)
    past.skip(torch.stack([frames, *[size * 3**-0.5] * 3]))  # Their errors have three parts.
    inputs = seen(frames := frames + change, buckets, guessed.mean - frames, change)
    out = refiners[1](inputs, facts, features, 1, past.keys[-1], past.absent[1])[0]
    out = maps.unpadded(out, frames).unbind(2)
    # Where nothing has changed, refining the same picture again and again would only wear it down.
    frames = changed(frames, spread, typical, inputs, out)
    kept = kept.lerp(kept.new_ones(()), (_SAME - guessed.misfits[..., :1, None]).mul(4).clamp(0, 1))
    frames = frames.lerp(guessed.frames.addcmul(unpulled, guessed.pull, value=-1), kept)
    past.add(problem.start, frames, guessed.mean.lerp(frames.relu(), _RENEWED))
    return frames, spread.log() + out[2]


def _guess(problem: Problem, start: Tensor, last: Tensor, mean: Tensor) -> Guess:
    buckets, fresh = problem.buckets, problem.start

    def moved(frames: Tensor, offsets: Tensor) -> Tensor:
        """gp's picture fills in at the edges."""
        shifts = motion.Shifts(offsets, last.shape)
        return (shifts.apply(frames) + fresh).addcmul_(fresh, shifts.cover, value=-1)

    offsets = motion.steps(torch.cat([start, fresh], 1), problem.lit)
    rough = moved(last, offsets)
    light = buckets.sampling.forward(torch.cat([*motion.slopes(rough), rough], 1))
    columns = torch.cat([light, buckets.values - light[:, 2:]], 1) / buckets.typical[..., 0]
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
