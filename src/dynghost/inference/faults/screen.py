"""A glance at one frame, which spares a sound stream most of the search."""

import math

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.spectra import middle

_OUTLIER = 7.0
"""In median held-out errors: 4.7 deviations, which a spike exceeds long before it is left out."""
_RISE = 0.2
"""In `unexplained`. From frame to frame, chance gives about 1 / √M."""


def unexplained(model: FrameModel, row: Array, frame: int) -> float:
    """The log of the held-out error of readings (M,) over their spread; NaN if one stands out."""
    rows = row[None]
    if np.isnan(row).any():
        return math.nan
    values = differences = model.differences(rows)
    if model.balanced:
        part = model.level.fit(values := model.sums(rows), least_noise(rows))[0]
    else:
        part = model.scene(values, np.array([frame]), least_noise(rows))
    errors = abs(part.times(values)) / np.sqrt(part.diagonal)
    if errors.max() > _OUTLIER * max(middle(errors).item(), 0.2):
        return math.nan
    return float(-np.log(part.diagonal * differences.var() + 1e-300).mean() / 2)


def is_as_before(now: float, before: float) -> bool:
    """For two values of `unexplained`. A slip raises it toward 0, where nothing is explained."""
    return now < before + min(_RISE, -before / 3) or (is_blank(before) and is_blank(now))


def is_blank(unexplained: float) -> bool:
    """True if no more of a frame is explained than of noise, so that no slip could show in it."""
    return unexplained > -_RISE / 2
