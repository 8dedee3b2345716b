"""Mains hum: a line in the spectrum of what the scene doesn't explain."""

import math

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.spectra import middle, quantiles, running_median
from dynghost.inference.faults.terms import Explained, Hum
from dynghost.inference.small import dot

_SURE = 12.0
"""A line's power over the mean, beyond the log of the number of frequencies, which chance gives."""
_SLOWEST = 1.8
"""Cycles a frame. Anything slower is the lamp's drift."""
_LEAST, _MOST = 1e-3, 0.3
"""Of the RMS reading."""
_MOST_LINES, _BAND = 4, 32
_APART = 3
"""Cycles a frame between two lines. A slip gives a line sidebands."""


def find_hums(known: Explained) -> tuple[Hum, ...]:
    """The known lines fitted again, and the strongest new one if it stands out."""
    hums = tuple(_fitted(known, hum)[0] for hum in known.terms.hums)
    if len(hums) == _MOST_LINES or (known.blind and known.usual is None):
        return hums
    if (frequency := _line(known)) is None:
        return hums
    # Sums come at a lower rate, so they can't tell a frequency from its aliases.
    steps = known.model.steps if known.model.balanced else 1
    if steps > 1 and (0.5 - frequency * steps) * known.model.count < 2 * steps:
        return hums  # Sums that alternate are the patterns' doing.
    aliases = {abs((frequency + k / steps + 0.5) % 1 - 0.5) for k in range(steps)}
    if any(abs(f - hum.frequency) * known.model.count < _APART for f in aliases for hum in hums):
        return hums
    trials = [_fitted(known, Hum(f, 0, flicker)) for f in aliases for flicker in (False, True)]
    hum = max(trials, key=lambda trial: trial[1] - _SURE * trial[0].flicker)[0]
    size = 1 if hum.flicker else np.sqrt(np.square(known.light).mean())
    if known.blind:  # A scene that moves has lines of its own, but they don't explain so much.
        calm = known.changed(hums=(*hums, hum))
        if np.median(abs(calm.surprise)) > 0.7 * np.median(abs(known.surprise)):
            return hums
    return (*hums, hum) if _LEAST < abs(hum.amplitude) / size < _MOST else hums


def _line(known: Explained) -> float | None:
    """The frequency, in cycles a reading."""
    layout, model = known.layout, known.model
    steps = model.steps if model.balanced else 1
    count, fine = model.count // steps, 2 * len(layout.frames) + 2
    residual = layout.stream(known.residual)
    if model.balanced:  # Their own precision would take a slow hum for the level.
        jumps = np.diff(model.sums(known.rows), prepend=np.nan) * known.usable
        typical = quantiles(abs(jumps), 0.9)[0] + 1e-12
        residual = layout.stream(np.nan_to_num(jumps / typical).clip(-3, 3).repeat(steps, 1))
        residual = residual * np.hanning(len(residual))
    residual, teeth = residual[-layout.first % steps :: steps], count // 2
    power = np.square(abs(np.fft.rfft(residual, count * fine)))[: teeth * fine].reshape(teeth, fine)
    # What a slow scene leaves comes again in each frame, so it has a tooth at each multiple of the
    # frame rate. A line must stand out from the same part of other teeth, and from either side.
    power /= middle(power.T).T + 1e-9 * power.mean() + 1e-300
    # Few teeth give a poor median, and then chance gives more.
    chance = math.log(len(residual)) + _SURE
    needed = chance * (1 + chance / min(teeth, 3 * _BAND)) / math.log(2)
    levels, gap = middle(power)[:, 0], np.full(_BAND, np.nan)
    if power.max() < needed * levels.min():
        return None
    levels = np.concatenate([gap, levels, gap])
    sides = running_median(levels, _BAND)[:, None]
    excess = (power / (np.maximum(sides[:teeth], sides[_BAND + 1 :]) + 1e-300)).ravel()
    excess[: math.ceil(_SLOWEST * fine)] = 0
    peak = int(excess.argmax())
    if excess[peak] < needed:
        return None
    frequency, beside = peak / (count * fine * steps), np.arange(-8, 9) / (4 * count * fine * steps)
    turns = -2j * np.pi * steps * np.arange(len(residual))
    sizes = [abs((residual * np.exp(turns * f)).sum()) for f in frequency + beside]
    return float(frequency + beside[np.argmax(sizes)])


def _fitted(known: Explained, hum: Hum) -> tuple[Hum, float]:
    """After a step of Gauss and Newton in its amplitude and frequency, and that step's gain."""
    layout, size = known.layout, known.layout.size
    turns = 2 * np.pi * (np.arange(size) - size / 2)
    waves = np.exp(1j * hum.frequency * turns)
    if hum.flicker and known.model.coherent:  # It would gain by shrinking the large buckets.
        waves *= layout.stream(np.broadcast_to(middle(known.rows), known.rows.shape))
    elif hum.flicker:
        waves *= known.light
    centred = hum.amplitude * np.exp(1j * np.pi * hum.frequency * size)
    columns = np.stack([waves.real, -waves.imag, (1j * turns / size * centred * waves).real])
    change, gain = _regress(known, layout.rows(columns, 0))
    frequency = hum.frequency + float(np.clip(change[2], -0.3, 0.3)) / size
    amplitude = (centred + change[0] + 1j * change[1]) * np.exp(-1j * np.pi * frequency * size)
    return Hum(frequency, complex(amplitude), hum.flicker), gain


def _regress(known: Explained, columns: Array) -> tuple[Array, float]:
    """Generalised least squares on columns (K, T, M): the coefficients, and their gain."""
    if known.usual is not None:  # The other cycles hum too.
        columns = columns - np.stack([known.layout.usual(column) for column in columns])  # type: ignore[misc]
    weighted = (known.model.weigh(known.weights, columns) * known.usable).reshape(len(columns), -1)
    information = dot(weighted, columns.reshape(len(columns), -1).T)
    score = (weighted * known.surprise.ravel()).sum(1)
    change = np.linalg.lstsq(information, score, 1e-10)[0]
    return change, float((change * score).sum())
