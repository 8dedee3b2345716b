"""Cosine patterns: the 2-D DCT's, with values within ±1."""

import numpy as np
import torch

from dynghost.errors import choose
from dynghost.patterns import orders
from dynghost.patterns.fast import Fast
from dynghost.patterns.grids import Shape, cosines
from dynghost.patterns.transforms import Separable


def cosine(
    shape: Shape,
    count: int | None,
    sets: int = 1,
    order: str = "frequency",
    speed: float | None = None,
) -> Fast:
    """cos(π u (y + ½) / H) · cos(π v (x + ½) / W), lowest frequencies first.

    >>> cosine((1, 2), 2).patterns[:, 0].round(decimals=2).tolist()[0]
    [1.0, 1.0]
    """
    down, across = (cosines(side, side) * (side / 2) ** 0.5 for side in shape)
    down[0] = across[0] = 1
    frequency = orders.frequencies(np.arange(shape[0])[:, None], np.arange(shape[1]))
    if choose("cosine order", str(order), {"frequency": False, "video": True}):
        places = orders.video(frequency, count, sets, speed)
    else:
        ranked = torch.from_numpy(np.argsort(frequency, axis=None, kind="stable"))
        places = orders.first(ranked, count, sets, speed)
    return Fast.of(Separable(down, across), places)
