"""Where a sequence's light changes too much for one fit."""

import itertools
import math

_CUT = 4.0
"""The most that the brightness of frames that share an amplitude may differ, as a factor."""


def alike(levels: list[float]) -> list[slice]:
    """Split frames where a flash or a fade leaves them too different for one amplitude.

    >>> alike([8.0, 7.0, math.nan, 1.0, 0.5])
    [slice(0, 3, None), slice(3, 5, None)]
    """
    starts, low, high = [0], math.inf, 0.0
    least = 1e-6 * max((level for level in levels if level > 0), default=0)
    for t, level in enumerate(levels):
        if not math.isnan(level):
            low, high = min(low, level), max(high, level)
            if high > _CUT * max(low, least):
                starts.append(t)
                low = high = level
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(levels)])]
