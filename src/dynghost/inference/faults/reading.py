"""Which way the patterns are to be read: in which order, and with which sign."""

import math

import numpy as np
import torch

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
_MOST_MODES, _BLUR, _RINGING = 96, 4.0, 0.04
"""Of a coarse picture; the exponent that damps its finest mode; and its peak's share that rings."""


def better_reading(models: list[FrameModel], rows: Array, frames: Array) -> int:
    """The first of these, unless the readings (T, M) clearly fit another."""
    if not (enough := np.isnan(models[0].differences(rows)).mean(1) < _MOST_LOST).any():
        return 0
    rows, frames = rows[enough], frames[enough]
    gains = np.array([model.gain(rows, frames).mean() for model in models])
    coherent = all(model.coherent for model in models)
    if coherent and gains[1:].max() > gains[0] - _EVIDENCE:
        half = len(rows) // 2

        def edges(shuffles: int) -> list[float]:
            return [sharpness(m, rows[half, None], frames[half], shuffles)[0] for m in models]

        # A few shuffles are quick, but may understate chance severalfold.
        quick = gains + edges(8)
        gains = gains + edges(40) if quick.argmax() else quick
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


def has_both_signs(model: FrameModel, row: Array, frame: int) -> bool:
    """True if the picture of these readings (M,) has clear parts above and below 0.

    No scene's light has, whichever way the detector is wired. A difference or a field may, and so
    may a picture whose readings have an offset.
    """
    values, rig = model.differences(row[None])[0], model.rig
    places = model.places(np.array([frame]))[0][seen := ~np.isnan(values)]
    count = min(len(places) // 3, _MOST_MODES, math.prod(rig.modes))
    if count < 2:
        return False
    columns = model.modes(places, count)
    if model.steps == 1 and _totals_vary(columns[None, :, 0]):  # They tell an offset from a level.
        columns = np.column_stack([columns, np.full(len(places), abs(columns).mean())])
    inverse = np.linalg.pinv(columns, 1e-9)
    misfit = values[seen] - columns @ (inverse @ values[seen])
    # A blur by a Gaussian has no ringing, which would cross 0 beside a bright point.
    squares = rig.frequencies(rig.modes).flatten()[rig.coarsest(count)]
    blurred = torch.zeros(count, math.prod(rig.modes), dtype=torch.float64)
    blurred[range(count), rig.coarsest(count)] = (-_BLUR * squares / squares.max()).exp()
    nodes = rig.at_nodes(blurred.view(count, *rig.modes), 16).flatten(1).numpy()
    picture = nodes.T @ (inverse[:count] @ values[seen])
    errors = np.linalg.norm(nodes.T @ inverse[:count], axis=1) * misfit.std() * 1.5**0.5
    clear = abs(picture) > _SURE * errors + _RINGING * (abs(picture) - _SURE * errors).max()
    return bool((picture[clear] > 0).any() and (picture[clear] < 0).any())


def _totals_vary(totals: Array) -> bool:
    """For each pattern's total light, (T, m)."""
    return bool(totals.std(1).mean() > 1e-4 * abs(totals).mean())


def is_negative(model: FrameModel, rows: Array, frames: Array) -> bool:
    """True if the readings (T, M) clearly fall with the light, or their level is below 0."""
    seen = (~np.isnan(rows)).sum(1)
    rows, frames = (each[2 * seen >= seen.max()] for each in (rows, frames))
    values, places = model.differences(rows), model.places(frames)
    low, centre, high = quantiles(values, 0.16, 0.5, 0.84)
    values, spread = np.where(np.isnan(values), 0, values - centre), (high - low)[:, 0] / 2
    if model.coherent:
        level = (values * model.all_on[places]).sum(1)
        clear = abs(level) > np.maximum(3 * _SURE * spread, 0.9 * abs(values).max(1))
        return bool(clear.any() and (level[clear] < 0).all())
    totals = model.totals(places[:1] if model.sets == 1 else places)
    means, vary = totals.mean(1), _totals_vary(totals)
    totals = totals - means[:, None]
    if vary:
        norms = np.linalg.norm(totals, axis=1) * np.linalg.norm(values, axis=1) + 1e-300
        trend = ((totals * values).sum(1) / norms).mean() * values.shape[1] ** 0.5
        # A small object follows the totals only weakly, so pairs' negative light counts too.
        below = model.steps > 1 and trend < 0 and np.nanmean(rows) < -0.5 * np.nanmean(abs(rows))
        if abs(trend) > _SURE / (1 + below):
            return bool(trend < 0)
    lit = means > 3 * totals.std(1)
    return bool((lit & (centre[:, 0] < -3 * spread)).all())
