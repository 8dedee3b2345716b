"""The lamp's drift: a level that changes within frames, where the scene can't be the cause."""

from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from dynghost.files.arrays import Array
from dynghost.inference.faults.spectra import quantiles
from dynghost.inference.faults.terms import Explained
from dynghost.inference.faults.trace import Layout
from dynghost.inference.small import dot

_EVIDENCE, _EACH = 28.0, 2.0
"""In −2 log p: what it must gain in all, and on the mean frame."""
_LEAST, _MOST = 0.005, 0.12
"""From the lamp's least to its most. A larger change is taken for the scene's."""
_DEGREE, _COARSE = 8, 9
_LOCAL, _SURE = 0.2, 5.0
"""The picture's change of shape for each change of its level; and that over its chance, squared."""
_SIZES = 10 ** np.arange(-4, -1.4, 0.5)
"""The deviations that are tried for the slope of a frame's level."""
_FALLS = np.array([0.5, 1.5, 3.0])
"""The powers of the degree by which the higher coefficients' deviations fall."""


def find_lamp(known: Explained) -> Array | None:
    """Its brightness at each reading, (N,), with a mean of 1; None if it is steady.

    Within a frame it is a polynomial, whose coefficients have a prior that falls with the degree.
    A frame's mean level is the scene's to choose, so the polynomials are joined end to end.
    """
    layout, model, before = known.layout, known.model, known.terms.lamp
    if known.blind or (model.steps > 1 and not model.balanced):
        return None
    low, level, high = quantiles(known.rows, 0.16, 0.5, 0.84)
    # Under signed patterns, and for points, there is no level to go by.
    usable = known.usable & (abs(level) > (1 if model.balanced else 3) * (high - low))
    if not usable.any():
        return None
    shapes, middles = _shapes(layout)
    rows = known.rows if before is None else known.rows * layout.rows(before, 1)
    score, information = _evidence(known, shapes, rows)
    scale = level * usable
    coefficients, gain, errors = _likeliest(score * scale, information * scale[..., None] ** 2)
    if gain < max(_EVIDENCE, _EACH * usable.sum()) or gain < _EVIDENCE * _repeats(known):
        return None
    shapes = np.broadcast_to(shapes, (len(shapes), *rows.shape))
    within = (coefficients.T[..., None] * shapes).sum(0)
    means = (rows / (1 + within)).mean(1) / _totals(known)
    between = _joined(known, coefficients, errors, means, middles)
    if between is None or _is_local(known, rows, shapes):
        return None
    lamp = layout.stream(np.exp(between)[:, None] * (1 + within), np.nan)
    (places,) = np.nonzero(~np.isnan(lamp))
    lamp = np.interp(np.arange(layout.size), places, lamp[places] / lamp[places].mean())
    return lamp if _LEAST < np.ptp(lamp) < _MOST else None


def _shapes(layout: Layout) -> tuple[Array, Array]:
    """Legendre's polynomials over each frame's time, (K, T, M), and its middle, (T,).

    Whole frames have the same ones, which are then (K, 1, M).
    """
    model, present = layout.model, layout.index < layout.size
    begin = layout.index.min(1, keepdims=True)
    end = (layout.index * present).max(1, keepdims=True)
    degree = min(max(model.count // model.steps // 40, 1), _DEGREE)
    if layout.is_whole:
        return _over_whole_frame(model.count, degree), (begin + end)[:, 0] / 2
    phases = (2 * (layout.index - begin) / np.maximum(end - begin, 1) - 1) * present
    return _polynomials(phases, degree), (begin + end)[:, 0] / 2


@lru_cache(1)
def _over_whole_frame(count: int, degree: int) -> Array:
    return _polynomials(np.linspace(-1, 1, count)[None], degree)


def _polynomials(phases: Array, degree: int) -> Array:
    return legendre.legvander(phases, degree)[..., 1:].transpose(2, 0, 1)


def _evidence(known: Explained, columns: Array, rows: Array) -> tuple[Array, Array]:
    """Bᵀ Q y, (T, K), and Bᵀ Q B, (T, K, K). The sums' slow level is what is sought here."""
    model, noise = known.model, known.weights.noise
    if (gram := known.weights.scene.gram) and noise is None and columns.shape[1] == 1:
        pull = known.residual if rows is known.rows and known.seen.all() else known.witness(rows)
        return dot(pull, columns[:, 0].T), gram(columns[:, 0])
    if noise is None:
        weighted = known.witness(columns)
    else:
        columns, rows = model.sums(columns), model.sums(rows)
        whole = known.whole[:, :: model.steps]
        means = np.einsum("ktm,tm->kt", columns, whole / whole.sum(1)[:, None].clip(1))[..., None]
        weighted = (columns - means) * (whole / noise)
    score = np.einsum("ktm,tm->tk", weighted, rows)
    return score, dot(weighted.transpose(1, 0, 2), columns.transpose(1, 2, 0))


def _likeliest(score: Array, information: Array) -> tuple[Array, float, Array]:
    """Under the best prior: each frame's coefficients, their gain, and each slope's error."""
    degrees = np.arange(1, score.shape[1] + 1)
    priors = (_SIZES[:, None] * degrees ** -_FALLS[:, None, None]).reshape(-1, len(degrees))
    scaled = information * (priors[:, :, None] * priors[:, None])[:, None] + np.eye(len(degrees))
    pulls = score * priors[:, None]
    solved = np.linalg.solve(scaled, pulls[..., None])[..., 0]
    gains = (solved * pulls).sum((1, 2)) - np.linalg.slogdet(scaled)[1].sum(1)
    best = gains.argmax()
    return solved[best] * priors[best], gains[best], information[:, 0, 0].clip(1e-12) ** -0.5


def _repeats(known: Explained) -> float:
    """How many times each error is counted, since a slow scene makes the same in each cycle."""
    errors = known.residual[:: known.model.sets][:64]
    errors = errors / (np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300)
    return max(1.0, float(np.square(dot(errors, errors.T)).sum()) / len(errors))


def _totals(known: Explained) -> Array | float:
    """The light of each frame's patterns, in any unit."""
    model = known.model
    if model.sets == 1 or model.steps > 1:
        return 1.0
    return np.array([model.totals(places).mean() for places in model.places(known.layout.frames)])


def _joined(
    known: Explained, coefficients: Array, errors: Array, means: Array, times: Array
) -> Array | None:
    """The log of the lamp's mean in each frame, (T,); None if the scene may be the cause."""
    if len(means) == 1:
        return np.zeros(1)
    signs = (-1) ** np.arange(1, coefficients.shape[1] + 1)
    # Frames that borrow readings overlap, and their levels are then that much closer.
    apart = np.diff(times) / known.model.count
    chained = (coefficients.sum(1)[:-1] - (coefficients * signs).sum(1)[1:]) * apart
    steps = np.diff(np.log(abs(means) + 1e-300))
    unbroken = abs(steps - chained) < 4 * np.hypot(errors[1:], errors[:-1]) + 0.3 * abs(chained)
    # If the level runs on from frame to frame, it may be that of a scene that moves all the time.
    swing = 2 * np.sqrt(np.square(coefficients).sum(1))
    change, peak = 2 * _change(known), int(swing[:64].argmax())
    beside = change[max(peak - 1, 0) : peak + 1].max()  # A cut moves only for a moment.
    moving = unbroken.mean() >= 0.5 and (
        np.median(change) > np.median(swing) or beside > swing[peak]
    )
    if moving and not _frozen(known):
        return None
    return np.append(0, np.cumsum(np.where(unbroken, steps, chained)))


def _is_local(known: Explained, rows: Array, shapes: Array) -> bool:
    """True if the picture's shape follows its level. A lamp changes all of it in proportion."""
    model, sets, found = known.model, known.model.sets, []
    frames = np.flatnonzero(known.layout.own.mean(1) > 0.9)[: max(64, 4 * sets)]
    if len(frames) <= sets:
        return False
    for t, places in zip(frames, model.places(known.layout.frames[frames]), strict=True):
        modes = model.modes(places, _COARSE)
        # Without pairs, the level's change within the frame would pass for a shape.
        columns = np.column_stack([modes, *shapes[:, t]]) if model.steps == 1 else modes
        found.append(np.linalg.lstsq(columns, model.differences(rows[t]))[0][:_COARSE])
    coarse = np.array(found)
    levels = np.where(coarse[:, :1], coarse[:, :1], 1e-30)  # A black frame has none.
    parts = np.column_stack([np.log(abs(levels)), coarse[:, 1:] / levels])
    steps, changes = np.hsplit(parts[sets:] - parts[:-sets], [1])
    size = np.square(steps).sum() + 1e-300
    slopes = (steps * changes).sum(0) / size
    # One step leaves nothing to judge chance by, and then any change of shape counts.
    chance = np.square(changes - steps * slopes).sum() / max(len(steps) - 1, 1) / size
    return bool(np.square(slopes).sum() > max(_LOCAL**2, _SURE * chance))


def _frozen(known: Explained) -> bool:
    """True if the scene clearly doesn't change within frames as it does between them."""
    model = known.model
    if model.coherent or model.sets > 1:
        return False
    values, scene = model.differences(known.rows), known.weights.scene
    rates = np.gradient(values, axis=0)
    column = (rates - rates.mean(1, keepdims=True)) * np.linspace(-0.5, 0.5, values.shape[1])
    weighted = scene.times(column) * known.usable
    information = (weighted * column).sum()
    return bool((weighted * values).sum() + 2 * np.sqrt(information) < 0.6 * information)


def _change(known: Explained) -> Array:
    """Of the scene's coarsest modes over its level, from each frame to the next: (T − 1,)."""
    model, frames = known.model, known.layout.frames[:64]
    shapes = []
    for places, values in zip(model.places(frames), model.differences(known.rows), strict=False):
        modes = model.modes(places, _COARSE)
        found = np.linalg.lstsq(modes, values)[0]
        shapes.append(found[1:] / (found[0] or 1))
    coarse = np.sqrt(np.square(np.diff(shapes, axis=0)).mean(1))
    # Fine stripes that pass the frame's edge change its level, and none of those.
    values = model.differences(known.rows[:64])
    renewed = np.diff(values, axis=0).std(1) > 0.5 * values[1:].std(1)
    return np.where(renewed & (model.sets == 1), np.inf, coarse)
