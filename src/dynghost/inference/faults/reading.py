"""Which way the patterns are to be read: in which order, and with which sign."""

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.edges import sharpness
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.spectra import middle, quantiles

_EVIDENCE, _SHARE = 25.0, 0.05
"""What another reading must gain on the mean frame: in −2 log p, and as a share of its gain."""
_AGREEMENT, _LEEWAY = 0.15, 0.05
_MOST_LOST = 0.3
_SURE = 6.0
"""Standard errors."""


def better_reading(models: list[FrameModel], rows: Array, frames: Array) -> int:
    """The first of these, unless the readings (T, M) clearly fit another."""
    if not (enough := np.isnan(models[0].differences(rows)).mean(1) < _MOST_LOST).any():
        return 0
    rows, frames = rows[enough], frames[enough]
    gains = np.array([model.gain(rows, frames).mean() for model in models])
    coherent = all(model.coherent for model in models)
    if coherent and gains[1:].max() > gains[0] - _EVIDENCE:
        gains += [
            sharpness(model, rows[len(rows) // 2], frames[len(rows) // 2]) for model in models
        ]
    best = int(gains.argmax())
    if gains[best] - gains[0] < max(_EVIDENCE, _SHARE * gains[best]):
        return 0
    if not coherent:
        return best
    # Stripes give a few large buckets anywhere, so most of the others must agree too.
    own, other = (_agreement(models[k], rows, frames) for k in (0, best))
    return best if other > max(own - _LEEWAY, _AGREEMENT) else 0


def _agreement(model: FrameModel, rows: Array, frames: Array) -> float:
    """The rank correlation of the buckets' sizes with those expected, under the better prior."""
    assert model.energies is not None
    values = model.tamed(rows, frames)
    sizes = abs(values - middle(values)), *model.energies[:, model.places(frames)]
    shuffle = np.random.default_rng(0).permutation(values.shape[1])  # Ties must not keep order.
    seen, *expected = (v[:, shuffle].argsort().argsort().ravel() for v in sizes)
    return max(float(np.corrcoef(seen, ranks)[0, 1]) for ranks in expected)


def is_negative(model: FrameModel, rows: Array, frames: Array) -> bool:
    """True if the readings (T, M) clearly fall with the light, or their level is below 0."""
    seen = (~np.isnan(rows)).sum(1)
    rows, frames = (each[2 * seen >= seen.max()] for each in (rows, frames))
    values, places = model.differences(rows), model.places(frames)
    low, centre, high = quantiles(values, 0.16, 0.5, 0.84)
    values, spread = np.nan_to_num(values - centre), (high - low)[:, 0] / 2
    if model.coherent:
        level = (values * model.all_on[places]).sum(1)
        clear = abs(level) > np.maximum(3 * _SURE * spread, 0.9 * abs(values).max(1))
        return bool(clear.any() and (level[clear] < 0).all())
    totals = model.modes(places.ravel(), 1).reshape(places.shape)
    means, totals = totals.mean(1), totals - totals.mean(1, keepdims=True)
    if totals.std() > 1e-4 * abs(means).mean():
        norms = np.linalg.norm(totals, axis=1) * np.linalg.norm(values, axis=1) + 1e-300
        trend = ((totals * values).sum(1) / norms).mean() * values.shape[1] ** 0.5
        if abs(trend) > _SURE:
            return bool(trend < 0)
    lit = means > 3 * totals.std(1)
    return bool((lit & (centre[:, 0] < -3 * spread)).all())
