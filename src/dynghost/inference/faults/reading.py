"""Which way the patterns are to be read: in which order, and with which sign."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.spectra import quantiles

_EVIDENCE, _SHARE = 40.0, 0.15
"""What another reading must gain on the mean frame: in −2 log p, and as a share of its gain."""
_SURE = 6.0
"""Standard errors."""


def better_reading(models: list[FrameModel], rows: Array, frames: Array) -> int:
    """The first of these, unless the readings (T, M) clearly fit another."""
    gains = np.array([model.gain(rows, frames).mean() for model in models])
    clear = gains.max() - gains[0] > max(_EVIDENCE, _SHARE * gains.max())
    return int(gains.argmax()) * bool(clear)


def is_negative(model: FrameModel, rows: Array, frames: Array) -> bool:
    """True if the readings (T, M) clearly fall with the light, which no scene can make them do."""
    values, places = model.differences(rows), model.places(frames)
    low, centre, high = quantiles(values, 0.16, 0.5, 0.84)
    values, spread = np.nan_to_num(values - centre), (high - low)[:, 0] / 2
    if model.coherent:
        level = (values * model.all_on[places]).sum(1)
        clear = abs(level) > np.maximum(3 * _SURE * spread, 0.9 * abs(values).max(1))
        return bool(clear.any() and (level[clear] < 0).all())
    totals = np.stack([model.modes(row, 1)[:, 0] for row in places[: model.sets]])
    totals = totals[np.arange(len(rows)) % model.sets]
    means, totals = totals.mean(1), totals - totals.mean(1, keepdims=True)
    if totals.std() > 1e-4 * abs(means).mean():
        norms = np.linalg.norm(totals, axis=1) * np.linalg.norm(values, axis=1) + 1e-300
        trend = ((totals * values).sum(1) / norms).mean() * values.shape[1] ** 0.5
        if abs(trend) > _SURE:
            return bool(trend < 0)
    lit = means > 3 * totals.std(1)
    return bool((lit & (centre[:, 0] < -3 * spread)).all())
