"""The likelihood of one frame's readings, which is quick enough to try many faults on."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from dynghost.files.arrays import Array
from dynghost.inference.faults.spectra import (
    CoarseModes,
    OwnScales,
    Precision,
    SlowLevel,
    Spectrum,
    from_centre,
    quantiles,
)
from dynghost.inference.small import dot
from dynghost.model.cache import Cache
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig
from dynghost.patterns import Dense, Fast
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.steps import mixing

FEWEST = 24
"""Patterns a frame, or pairs, below which a frame shows no fault."""
FEW_CYCLES = 4
"""With fewer, a reading has no usual value in other cycles to be held against."""
_LEAST_WHOLE = 0.45
_FLOOR = 1e-4
"""The least noise that is believed, over the mean reading."""
_LEVEL = 5.0
"""No scene has negative light, so its level is about this many of the prior's deviations."""
_UPRIGHT = 0.6
"""The power that makes the product of two axes' spectra fall about as a photograph's does."""
_MOST_KURTOSIS = 14.0
"""Of the light that the patterns put on a pixel: 1 for binary ones, and 9 for speckle."""
_ALIKE = 0.5
"""The correlation from which a pattern is the one before it, moved."""


class Weights(NamedTuple):
    """The precision of T frames of readings, in its two independent parts.

    Attributes:
        scene: That of the patterns' buckets: for pairs, of their differences.
        sums: That of the pairs' sums, if those are the same for any scene.
        noise: The variance of a sum, (T, 1).
    """

    scene: Precision
    sums: Precision | None
    noise: Array | None


class FrameModel:
    """Readings (T, M) as the rig gave them, with each frame on its own under the scene's prior.

    Args:
        rig: Of the patterns that methods see: for pairs, their differences.
        steps: Readings for each pattern: 2 for pairs, and 3 or 4 for phase steps.
        balanced: The steps of every pattern add up to the same light.
        whole: Take the whole list of patterns as one frame.

    Attributes:
        count: Readings a frame, M.
        cycle: Readings after which the patterns repeat.
    """

    def __init__(self, rig: Rig, steps: int, balanced: bool, whole: bool = False) -> None:
        self.schedule = schedule = (
            replace(rig.schedule, parts=1, window=None) if whole else rig.schedule
        )
        self.rig, self.steps, self.balanced, self.sets = rig, steps, balanced, schedule.sets
        weights = mixing(steps).numpy() if steps > 1 else np.ones((1, 1))
        self._mixing = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        self.parts = len(weights)
        self.count = schedule.count // self.parts * steps
        self.cycle = schedule.length // self.parts * steps
        self._cache = Cache()

    @cached_property
    def without_sums(self) -> "FrameModel":
        return FrameModel(self.rig, self.steps, False)

    @cached_property
    def whole_cycle(self) -> "FrameModel":
        return FrameModel(self.rig, self.steps, self.balanced, whole=True)

    @cached_property
    def searchable(self) -> bool:
        """False for too few patterns, and for a raster scan, whose scene can mimic any fault."""
        if self.count < FEWEST * self.steps:
            return False
        if isinstance(operator := self.schedule.operator, Fast):
            return True
        some = operator.typical.patterns[:188, ::3, ::3] / max(operator.rms, 1e-37)
        squares = some.sub_(some.mean(0)).square_()
        variance = squares.mean(0)
        lit = variance > 0.1 * variance.max()
        kurtosis = squares.square_().mean(0)[lit] / variance[lit].square()
        return bool(lit.any() and kurtosis.median() < _MOST_KURTOSIS)

    @cached_property
    def energies(self) -> Array | None:
        """The variance of each bucket of the list under two priors, if the patterns are coherent.

        One is the same in all directions. The other is for a scene of upright and level edges.
        """
        operator, even = self.rig.operator, self.rig.spectrum(Prior())
        if isinstance(operator, Fast) and self.rig.coherent:
            operator = replace(operator, background=None)
        elif isinstance(operator, Dense):
            some = operator.patterns[:: operator.count // 64 + 1]
            ranked = Dense(some - some.mean(0)).energies(even).sort().values
            if ranked[-1 - len(ranked) // 12] <= 8 * ranked[len(ranked) // 2]:
                return None
            operator = Dense(operator.patterns - some.median(0).values)
        else:
            return None
        energies, order = [], self.schedule.order
        for spectrum in (even.clone(), (even[:, :1] * even[:1]) ** _UPRIGHT):
            spectrum[0, 0] *= _LEVEL**2
            energies.append(operator.energies(spectrum).clamp(min=0))
        return torch.stack(energies)[:, slice(None) if order is None else order].numpy()

    @property
    def coherent(self) -> bool:
        """True if each pattern sees its own scale, so that no bucket predicts another."""
        return self.energies is not None

    @cached_property
    def sliding(self) -> bool:
        """True if each pattern is the one before it, moved: a cyclic matrix, or a sliding mask.

        The trace is then a scan of the scene. Another start moves the picture, hum is a stripe in
        it, lag a smear and drift a shade, so that only the prior could tell them from the scene.
        """
        if self.coherent:
            return False
        some = self.schedule.operator.take(self.schedule.numbers(0, 1)[0][:FEWEST]).flatten(1)
        mean, rms = some.mean(0), max(self.schedule.operator.rms, 1e-37)
        spectra = (torch.fft.rfft((pattern - mean) / rms) for pattern in some)
        # What two neighbours have in common is one shift, the same for all.
        sums = torch.zeros(2, len(mean) // 2 + 1, dtype=torch.complex64)
        for before, after in itertools.pairwise(spectra):
            sums[0].addcmul_(after, before.conj())
            sums[1].addcmul_(after, after.conj())
        sums[:, 0] = 0
        cross, power = torch.fft.irfft(sums)
        return bool(cross.argmax() > 0 and cross.max() > _ALIKE * power[0])

    @cached_property
    def all_on(self) -> Array:
        """True for the patterns of the list whose total light stands out, as all-on's does."""
        if isinstance(self.rig.operator, Drawn):
            return np.zeros(self.schedule.length, bool)
        totals = self._totals
        away = abs(totals - np.median(totals))
        return away > max(10 * np.median(away), away.max() / 2, 1e-4 * abs(totals).max())

    def nearest(self, offset: int, other: int) -> int:
        """This offset, give or take whole cycles, as near to the other as it can be."""
        return other + (offset - other + self.cycle // 2) % self.cycle - self.cycle // 2

    def places(self, frames: Array) -> Array:
        """Where in the list the patterns of these frames (T,) are: (T, m), a pair counting once."""
        schedule = self.schedule
        return (frames[:, None] * schedule.count + np.arange(schedule.count)) % schedule.length

    def modes(self, places: Array, count: int) -> Array:
        """The buckets that the `count` coarsest cosines give under these patterns, (n, count)."""
        rig, order = self.rig, self.schedule.order
        numbers = torch.from_numpy(places) if order is None else order[places]
        if isinstance(rig.operator, Drawn):
            return rig.select(numbers).coarse(count).numpy()
        return rig.select(torch.arange(rig.operator.count)).coarse(count)[numbers].numpy()

    def totals(self, places: Array) -> Array:
        """The buckets that an even scene gives under these patterns, in their shape."""
        if isinstance(self.rig.operator, Drawn):
            return self.modes(places.ravel(), 1).reshape(places.shape)
        return self._totals[places]

    @cached_property
    def _totals(self) -> Array:
        return self.modes(np.arange(self.schedule.length), 1)[:, 0]

    @cached_property
    def mode_count(self) -> int:
        """As many as can be afforded: for one short list, enough to predict every bucket."""
        schedule = self.schedule
        if self.sets == 1 and schedule.count <= 640:
            return 3 * schedule.count // 2
        return min(schedule.count // 3, 256, max(48, 2**21 // schedule.length))

    def has_enough(self, seen: Array) -> Array:
        """(T, M) → (T, 1): False for a frame with too few whole pairs to give evidence."""
        whole = seen if self.steps == 1 else self.sums(~seen * 1.0) == 0
        return whole.sum(1, keepdims=True) >= _LEAST_WHOLE * whole.shape[1]

    def differences(self, rows: Array) -> Array:
        """(..., M) → (..., m), with the noise of one reading."""
        if self.steps == 1:
            return rows
        runs = rows.reshape(*rows.shape[:-1], -1, self.steps)
        return dot(np.ascontiguousarray(runs), self._mixing.T).reshape(*rows.shape[:-1], -1)

    def sums(self, rows: Array) -> Array:
        """(..., M) → (..., M / steps), with the noise of one reading."""
        runs = (rows[..., k :: self.steps] for k in range(1, self.steps))
        return sum(runs, rows[..., :: self.steps]) / self.steps**0.5

    def from_differences(self, values: Array, squared: bool = False) -> Array:
        """The adjoint of `differences`, or with `squared` its way with a diagonal."""
        if self.steps == 1:
            return values
        runs = values.reshape(*values.shape[:-1], -1, self.parts)
        return dot(runs, self._mixing ** (1 + squared)).reshape(*values.shape[:-1], -1)

    def from_sums(self, values: Array) -> Array:
        """The adjoint of `sums`."""
        return np.stack([values / self.steps**0.5] * self.steps, -1).reshape(*values.shape[:-1], -1)

    def tamed(self, rows: Array, frames: Array) -> Array:
        """The differences, with the median for lost ones and no spike that would drown the rest."""
        values = self.differences(rows)
        low, centre, high = quantiles(values, 0.05, 0.5, 0.95)
        if not self.coherent:
            clipped = values.clip(centre - 3 * (centre - low), centre + 3 * (high - centre))
            values = np.where(self.all_on[self.places(frames)], values, clipped)
        return np.where(np.isnan(values), centre, values)

    def sizes(self, rows: Array) -> Array:
        """How far each difference is from its frame's centre; NaN where it can't be trusted."""
        values = self.differences(rows)
        sizes = abs(from_centre(values))
        if self.balanced:  # A spike changes the sum as much as the difference.
            sums = self.sums(rows)
            usual = quantiles(sums, 0.5)[0]
            spoilt = abs(sums - usual).repeat(self.parts, 1) > 0.7 * sizes
            dead = (abs(sums) < 0.3 * abs(usual)).repeat(self.parts, 1)
            sizes[dead | (spoilt & (sizes > 5 * quantiles(sizes, 0.5)[0]))] = np.nan
        return sizes

    def even_scene(self, frames: Array) -> Array:
        """Its readings (T, M) in steps, over their median: all-on has 2, and its complement 0."""
        swings = self.from_differences(self.all_on[self.places(frames)] * 1.0)
        return 1 + swings / (abs(swings).max() or 1)

    def lacks_level(self, rows: Array, frames: Array) -> bool:
        """True if only the all-on pattern sees the scene's mean, and its buckets are all lost."""
        if not (np.isnan(rows).any() and (all_on := self.all_on[self.places(frames)]).any()):
            return False
        seen = ~np.isnan(self.differences(rows))
        if (seen & all_on).any() or not seen.any():
            return False
        totals = abs(self.totals(self.places(frames)[0]))
        return bool(np.median(totals) < 0.01 * totals.max())

    def restore_level(self, rows: Array, frames: Array) -> None:
        """Fill in the all-on pattern's lost steps, in place: each sum holds the same light."""
        if not self.balanced:
            return
        runs = rows.reshape(len(rows), -1, self.steps)
        sums = np.broadcast_to(quantiles(runs.sum(2), 0.5)[0], runs.shape[:2])
        all_on = self.all_on[self.places(frames)][:, :: self.parts] & (sums != 0)
        gaps = np.isnan(runs).sum(2) * all_on
        shares = self.even_scene(frames).reshape(runs.shape)[gaps > 1] / self.steps
        if len(whole := runs[all_on & (gaps == 0)]):
            shares = np.median(whole / sums[all_on & (gaps == 0), None], 0)
        runs[gaps > 1] = shares * sums[gaps > 1, None]
        runs[np.isnan(runs) & (gaps == 1)[..., None]] = (sums - np.nansum(runs, 2))[gaps == 1]

    def gain(self, rows: Array, frames: Array) -> Array:
        """In −2 log p, how much likelier each row is under its frame's patterns than as noise."""
        values, floor, gains = self.tamed(rows, frames), least_noise(rows), np.empty(len(rows))
        for members, spectrum in self._by_set(frames):
            gains[members] = spectrum.gain(values[members], floor[members])
        return gains

    def scene(self, values: Array, frames: Array, floor: Array) -> Precision:
        """The precision that suits these differences (T, m), of which none is lost."""
        parts = [
            (members, spectrum.fit(values[members], floor[members])[0])
            for members, spectrum in self._by_set(frames)
        ]
        if len(parts) == 1:
            return parts[0][1]

        def times(x: Array) -> Array:
            x = np.broadcast_to(x, (*x.shape[:-2], *values.shape))
            result = np.empty(x.shape)
            for members, part in parts:
                result[..., members, :] = part.times(x[..., members, :])
            return result

        diagonal, gain = np.empty_like(values), np.empty(len(values))
        for members, part in parts:
            diagonal[members], gain[members] = part.diagonal, part.gain
        return Precision(times, diagonal, gain)

    def fit(self, rows: Array, frames: Array, floor: Array) -> Weights:
        """The precision that suits these readings (T, M), of which none is lost."""
        scene = self.scene(self.differences(rows), frames, floor)
        if not self.balanced:
            return Weights(scene, None, None)
        sums, variances = self.level.fit(self.sums(rows), floor)
        return Weights(scene, sums, variances[:, -1:])

    def weigh(self, weights: Weights, rows: Array) -> Array:
        """Q times readings (..., T, M)."""
        scene = self.from_differences(weights.scene.times(self.differences(rows)))
        return scene if weights.sums is None else scene + self.witness(weights, rows)

    def witness(self, weights: Weights, rows: Array) -> Array:
        """The same for the part of Q that depends least on the scene: the sums', if any."""
        if weights.sums is None:
            return self.weigh(weights, rows)
        return self.from_sums(weights.sums.times(self.sums(rows)))

    @cached_property
    def level(self) -> SlowLevel:
        """The spectrum of a frame's sums."""
        return SlowLevel(self.count // self.steps)

    def _by_set(self, frames: Array) -> Iterator[tuple[Array | slice, Spectrum]]:
        turns = frames % self.sets
        for turn in np.unique(turns).tolist() if self.sets > 1 else [0]:
            size = self.schedule.count * (90 if self.coherent else 2 * self.mode_count)
            spectrum = self._cache(turn, lambda t=turn: self._spectrum(t), size)  # type: ignore[misc]
            yield np.flatnonzero(turns == turn) if self.sets > 1 else slice(None), spectrum

    def _spectrum(self, frame: int) -> Spectrum:
        places = self.places(np.array([frame]))[0]
        if self.energies is not None:
            return OwnScales(self.energies[:, places])
        modes = self.modes(places, self.mode_count)
        deviations = self.rig.spectrum(Prior()).flatten()[self.rig.coarsest(self.mode_count)].sqrt()
        deviations[0] *= _LEVEL
        return CoarseModes(modes * deviations.numpy())


def least_noise(rows: Array) -> Array:
    """The variance that is believed at least, (T, 1), for readings (T, M) of up to about 1.

    It is that of rounding, or of half the step between two readings, as for a few photons.
    """
    ranked = np.sort(rows)
    size = np.fmax(abs(ranked), 0).sum(1, keepdims=True) / rows.shape[1]
    gaps = ranked[:, 1:] - ranked[:, :-1]
    steps = np.where(gaps > 0.1 * _FLOOR * size, gaps, np.inf).min(1, keepdims=True, initial=np.inf)
    return np.square(np.maximum(_FLOOR * size, np.where(steps < np.inf, steps / 2, 0))) + 1e-24
