"""Do the buckets hold a picture under these patterns at all?"""

import torch
from torch import Tensor

from dynghost.methods.gp.fitting import fit_space
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import Space
from dynghost.methods.gp.systems import Window

NO_PICTURE = (
    "these buckets hold no picture under these patterns: shuffled, they fit as well; check that "
    "the patterns are the right ones and in the right order, and that there was enough light"
)
_EVIDENCE = 12
"""In −2 log likelihood."""


def ordinary_patterns(space: Space) -> Tensor:
    """The indices of all patterns but those whose total stands out, as Hadamard's first does."""
    totals = space.schedule.parts[0].patterns[:, 0, 0]
    away = (totals - totals.median()).abs()
    return (away <= 10 * away.median() + 1e-4 * away.max()).nonzero()[:, 0]


def holds_picture(posterior: Posterior) -> bool:
    """True if the buckets are far likelier in their own order than shuffled.

    It looks at the mean of some frames, which lifts a dim scene out of the noise, and failing
    that at single ones, in case the mean has washed the scene out.
    """
    space, whole = posterior.space, posterior.excerpt(16 * posterior.space.schedule.sets).whole
    frames = whole.values[:: space.schedule.sets]
    ordinary, generator = ordinary_patterns(space), torch.Generator().manual_seed(0)

    def cost(values: Tensor, shuffled: bool) -> float:
        values = values.clone()
        if shuffled:
            values[ordinary] = values[ordinary[torch.randperm(len(ordinary), generator=generator)]]
        return fit_space(space, Window(values[None], None, whole.first), None).cost

    for values in (frames.nanmean(0), frames[0], frames[-1]):
        if cost(values, False) + _EVIDENCE < min(cost(values, True) for _ in range(3)):
            return True
    # Equal buckets have no order, and a handful can't show one.
    return len(ordinary) < 24 or not frames[:, ordinary].nan_to_num().diff().any()
