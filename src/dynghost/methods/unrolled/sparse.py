"""A few points or flat shapes: total variation can find them exactly, and a network only nearly."""

import math

import torch
from torch import Tensor

from dynghost.methods.base import Method
from dynghost.methods.unrolled.held_out import HeldOut
from dynghost.methods.unrolled.run import Run
from dynghost.patterns import Fast
from dynghost.patterns.schedule import TIMINGS

_EDGES_A_BUCKET, _EDGES_A_PIXEL = 0.4, 0.2
"""On validation scenes with more edges than these, total variation seldom repaid its time."""
_MOST_VALUES = 2**21
"""Of written-out patterns. With twice as many, it took 20 s for eight frames."""


def edges(frames: Tensor) -> float:
    """The number of pixels that the gradient g of a frame lies in: (Σ |g|)² / Σ g², on average."""
    slopes = (frames.diff(dim=1, append=frames[:, -1:])).hypot(
        frames.diff(dim=2, append=frames[..., -1:])
    )
    return float(slopes.sum() ** 2 / (slopes.square().sum() + 1e-30)) / len(frames)


def is_sparse(run: Run) -> bool:
    """True if the scene may have few enough edges for the buckets to settle them.

    Either the network's frames have, or most of the buckets pass for noise, which under rough
    patterns is just what thin lines look like.
    """
    data, pixels = run.start.data, math.prod(run.rig.shape)
    # On a coarser grid there are far more edges than buckets. A complete set misses none.
    if run.grid.shape != run.rig.shape or data.count >= pixels:
        return False
    written_out = 0 if isinstance(run.rig.operator, Fast) else len(data.numbers.unique())
    if written_out * pixels > _MOST_VALUES:
        return False
    if not run.posterior.fit.noise_seen and run.resolved < data.count / 2:
        return True
    sets = 1 if run.rig.coherent else min(len(data), run.rig.schedule.sets)
    most = min(_EDGES_A_BUCKET * data.count * sets**0.5, _EDGES_A_PIXEL * pixels)
    return edges(run.coarse[0].relu()) < most


def share(rival: Method, judge: HeldOut) -> tuple[float, float]:
    """How far to go toward a rival's frames, and what share of the error is then left.

    The first is the mean of w under the likelihood of the held-out errors (1 − w) ours + w theirs,
    whose variance is unknown. Where those can't tell the two apart, that is a half.
    """
    found = rival(judge.rest.start.data, TIMINGS[judge.fit.sequential]).frames
    (theirs,), seen = judge.errors(judge.rig.coefficients(found)[None]), ~judge.ours.isnan()
    ours, theirs = ((errors / judge.sizes.sqrt())[seen] for errors in (judge.ours, theirs))
    # Frames share their errors, so it is mostly the patterns that count.
    count = (len(judge.data.numbers[seen].unique()) * len(ours)) ** 0.5
    shares = (1 - torch.linspace(0, torch.pi, 201, dtype=torch.float64).cos()) / 2
    squares = torch.lerp(ours, theirs, shares[:, None]).square().sum(1)
    likely = (-count / 2 * (squares + 1e-300).log()).softmax(0)
    return float(likely @ shares), float(likely @ squares / (squares[0] + 1e-300)) ** 0.5
