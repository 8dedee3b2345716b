"""Whether the buckets bear out which of a picture's two tones was the light."""

import numpy as np
import torch

from dynghost.errors import check_number
from dynghost.files.arrays import Array
from dynghost.patterns.schedule import Schedule

_SURE = 3
"""Standard errors. Buckets that have nothing to do with the patterns pass it once in 700 files."""


def buckets_say_negative(buckets: Array, schedule: Schedule, gain: float) -> bool:
    """True if the buckets clearly fall where the patterns are brighter.

    A scene has no negative light, so a pattern with more light in all tends to give more.

    Args:
        buckets: (..., M), with NaN where lost.
        schedule: The patterns as they were read.
        gain: Negative for an inverting amplifier. Buckets that are mostly negative show one too.
    """
    check_number("gain", gain)
    operator = schedule.operator
    parts = torch.arange(operator.count).split(256)
    totals = torch.cat([operator.take(part).double().sum((1, 2)) for part in parts]).numpy()
    frames = np.array(buckets, float, ndmin=3)
    means = np.full((schedule.sets, schedule.count), np.nan)
    for number in range(min(schedule.sets, frames.shape[1])):
        own = np.ma.masked_invalid(frames[:, number :: schedule.sets])
        means[number] = own.mean((0, 1)).filled(np.nan)
    known = np.isfinite(means.ravel())
    totals, readings = totals[known], means.ravel()[known]
    if known.sum() < 4 or not totals.std() or not readings.std():
        return False
    sign = -1 if gain < 0 or readings.mean() < 0 else 1
    correlation = np.corrcoef(totals, sign * readings)[0, 1].clip(-0.999999, 0.999999)
    return bool(np.arctanh(correlation) * np.sqrt(known.sum() - 3) < -_SURE)
