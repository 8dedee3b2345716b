"""Do the buckets hold a picture under these patterns at all?"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dynghost.methods.base import lit
from dynghost.methods.gp.fitting import fit_space
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import Space
from dynghost.methods.gp.systems import Window, is_separable

NO_PICTURE = (
    "these buckets hold no picture under these patterns: shuffled, they fit as well; check that "
    "the patterns are the right ones and in the right order, and that there was enough light"
)
_STRETCH, _MOST_STRETCHES = 8, 16
_EVIDENCE = 12
"""In −2 log likelihood."""
_GLITCH = 7


def ordinary_patterns(space: Space) -> Tensor:
    """The indices of all patterns but those whose total stands out, as Hadamard's first does."""
    totals = space.totals[0]
    away = (totals - totals.median()).abs()
    return (away <= 10 * away.median() + 1e-4 * away.max()).nonzero()[:, 0]


def blank_frames(parts: Sequence[Posterior]) -> list[str]:
    """A doubt if stretches spread over a recording hold no picture: all, or from some point on."""
    space = parts[0].space
    length, stretches, levels = _STRETCH * space.schedule.sets, [], []
    for part in parts:
        frames = len(part.whole.values)
        for k in range(count := max(1, frames // length)):
            stretches.append(part.whole.part(slice(k * frames // count, (k + 1) * frames // count)))
            levels.append(part.unit * float(stretches[-1].values.nan_to_num().abs().mean()))
    stretches = [stretches[place] for place in lit(levels)]
    stretches = stretches[:: -(-len(stretches) // _MOST_STRETCHES)]
    blank = [stretch for stretch in stretches if not holds_picture(space, stretch)]
    if len(blank) == len(stretches):
        return [NO_PICTURE]
    if not blank:
        return []
    # The fault may lie anywhere since the last stretch that held a picture, or late in that one.
    start = max((s.first for s in stretches if s.first < blank[0].first), default=blank[0].first)
    return [
        f"some buckets between frames {start} and "
        f"{blank[-1].first + len(blank[-1].values) - 1} hold no picture under these patterns; "
        "check for a missed or extra sample there, and that there was enough light"
    ]


def glitches(parts: Sequence[Posterior]) -> list[str]:
    """A doubt if a bucket is far from what all others predict, unlike its frame and its pattern.

    It is looked for only where that is quick. A real blink can look the same, so it stays in.
    """
    for part in parts:
        space, whole = part.space, part.whole
        if part.iterative or space.diagonal or part.unit == 0 or len(whole.values) < 4:
            continue
        if not is_separable(space, whole, part.fit.timing):
            continue
        errors = part.held_out().abs()
        usual = errors.quantile(0.75, 0).maximum(errors.quantile(0.75, 1, keepdim=True))
        sizes = errors / usual.clamp(min=math.sqrt(part.fit.amplitude))
        if sizes.max() > _GLITCH:
            frame, bucket = divmod(
                int(errors.masked_fill(sizes <= _GLITCH, 0).argmax()), space.count
            )
            return [
                f"one bucket is far from what the others predict: pattern {bucket}'s, in frame "
                f"{whole.first + frame}; if it is a glitch, replace it with NaN"
            ]
    return []


def holds_picture(space: Space, window: Window) -> bool:
    """True if the buckets are far likelier in their own order than shuffled.

    It looks at the frames' mean, which lifts a dim scene out of the noise, and failing that at
    the first and the last, in case the mean has washed the scene out.
    """
    frames = window.values[:: space.schedule.sets]
    ordinary, generator = ordinary_patterns(space), torch.Generator().manual_seed(0)
    # A handful of buckets can't show an order, and equal ones have none.
    if len(ordinary) < 24 or not frames[:, ordinary].nan_to_num().diff().any():
        return True

    def cost(values: Tensor, shuffled: bool) -> float:
        values = values.clone()
        if shuffled:
            values[ordinary] = values[ordinary[torch.randperm(len(ordinary), generator=generator)]]
        return fit_space(space, Window(values[None], None, window.first), None).cost

    def ordered(values: Tensor) -> bool:
        return cost(values, False) + _EVIDENCE < min(cost(values, True) for _ in range(3))

    return ordered(frames.nanmean(0)) or (len(frames) > 1 and all(map(ordered, frames[[0, -1]])))
