"""The likelihood of one frame's readings, which is quick enough to try many faults on."""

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
    dot,
    quantiles,
)
from dynghost.model.cache import Cache
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig
from dynghost.patterns import Dense, Fast
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.steps import mixing

FEWEST = 24
"""Patterns a frame, or pairs, below which a frame shows no fault."""
_FLOOR = 1e-4
"""The least noise that is believed, over the RMS reading. Rounding is no evidence."""
_LEVEL = 5.0
"""No scene has negative light, so its level is about this many of the prior's deviations."""
_MOST_KURTOSIS = 14.0
"""Of the light that the patterns put on a pixel: 1 for binary ones, and 9 for speckle."""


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

    Attributes:
        count: Readings a frame, M.
        cycle: Readings after which the patterns repeat.
    """

    def __init__(self, rig: Rig, steps: int, balanced: bool) -> None:
        self.rig, self.steps, self.balanced, self.sets = rig, steps, balanced, rig.schedule.sets
        weights = mixing(steps).numpy() if steps > 1 else np.ones((1, 1))
        self._mixing = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        self.parts = len(weights)
        self.count = rig.schedule.count // self.parts * steps
        self.cycle = rig.schedule.length // self.parts * steps
        self._cache = Cache()

    @cached_property
    def searchable(self) -> bool:
        """False for too few patterns, and for a raster scan, whose scene can mimic any fault."""
        if self.count < FEWEST * self.steps:
            return False
        if isinstance(operator := self.rig.schedule.operator, Fast):
            return True
        some = operator.typical.take(torch.arange(min(operator.count, 188)))[:, ::3, ::3].double()
        squares = (some - some.mean(0)).square()
        lit = squares.mean(0) > 0.1 * squares.mean(0).max()
        kurtosis = squares.square().mean(0)[lit] / squares.mean(0)[lit].square()
        return bool(lit.any() and kurtosis.median() < _MOST_KURTOSIS)

    @cached_property
    def energies(self) -> Array | None:
        """The prior variance of each bucket of the list, if the patterns are coherent."""
        operator, spectrum = self.rig.operator, self.rig.spectrum(Prior()).clone()
        spectrum[0, 0] *= _LEVEL**2
        if isinstance(operator, Fast) and self.rig.coherent:
            operator = replace(operator, background=None)
        elif isinstance(operator, Dense):
            some = operator.patterns[:: operator.count // 64 + 1]
            centre, few = some.median(0).values, Dense(some - some.mean(0))
            ranked = few.energies(self.rig.spectrum(Prior())).sort().values
            if ranked[-1 - len(ranked) // 12] <= 8 * ranked[len(ranked) // 2]:
                return None
            operator = Dense(operator.patterns - centre)
        else:
            return None
        energies, order = operator.energies(spectrum).clamp(min=0), self.rig.schedule.order
        return (energies if order is None else energies[order]).numpy()

    @property
    def coherent(self) -> bool:
        """True if each pattern sees its own scale, so that no bucket predicts another."""
        return self.energies is not None

    @cached_property
    def all_on(self) -> Array:
        """True for the patterns of the list whose total light stands out, as all-on's does."""
        if isinstance(self.rig.operator, Drawn):
            return np.zeros(self.rig.schedule.length, bool)
        totals = self.modes(np.arange(self.rig.schedule.length), 1)[:, 0]
        away = abs(totals - np.median(totals))
        return away > max(10 * np.median(away), away.max() / 2, 1e-4 * abs(totals).max())

    def places(self, frames: Array) -> Array:
        """Where in the list the patterns of these frames (T,) are: (T, m), a pair counting once."""
        schedule = self.rig.schedule
        return (frames[:, None] * schedule.count + np.arange(schedule.count)) % schedule.length

    def modes(self, places: Array, count: int) -> Array:
        """The buckets that the `count` coarsest cosines give under these patterns, (n, count)."""
        rig, order = self.rig, self.rig.schedule.order
        numbers = torch.from_numpy(places) if order is None else order[places]
        if isinstance(rig.operator, Drawn):
            return rig.select(numbers).coarse(count).numpy()
        return rig.select(torch.arange(rig.operator.count)).coarse(count)[numbers].numpy()

    @cached_property
    def mode_count(self) -> int:
        """As many as can be afforded: for one short list, enough to predict every bucket."""
        schedule = self.rig.schedule
        if self.sets == 1 and schedule.count <= 640:
            return 3 * schedule.count // 2
        return min(schedule.count // 3, 256, max(48, 2**21 // schedule.length))

    def differences(self, rows: Array) -> Array:
        """(..., M) → (..., m), with the noise of one reading."""
        if self.steps == 1:
            return rows
        runs = rows.reshape(*rows.shape[:-1], -1, self.steps)
        return dot(np.ascontiguousarray(runs), self._mixing.T).reshape(*rows.shape[:-1], -1)

    def sums(self, rows: Array) -> Array:
        """(..., M) → (..., M / steps), with the noise of one reading."""
        return sum(rows[..., k :: self.steps] for k in range(self.steps)) / self.steps**0.5

    def from_differences(self, values: Array, squared: bool = False) -> Array:
        """The adjoint of `differences`, or with `squared` its way with a diagonal."""
        if self.steps == 1:
            return values
        runs = values.reshape(*values.shape[:-1], -1, self.parts)
        return dot(runs, self._mixing ** (1 + squared)).reshape(*values.shape[:-1], -1)

    def from_sums(self, values: Array) -> Array:
        """The adjoint of `sums`."""
        return values.repeat(self.steps, -1) / self.steps**0.5

    def tamed(self, rows: Array, frames: Array) -> Array:
        """The differences, with the median for lost ones and no spike that would drown the rest."""
        values = self.differences(rows)
        low, centre, high = quantiles(values, 0.05, 0.5, 0.95)
        if not self.coherent:
            clipped = values.clip(centre - 3 * (centre - low), centre + 3 * (high - centre))
            values = np.where(self.all_on[self.places(frames)], values, clipped)
        return np.where(np.isnan(values), centre, values)

    def gain(self, rows: Array, frames: Array) -> Array:
        """In −2 log p, how much likelier each row is under its frame's patterns than as noise."""
        values, floor, gains = self.tamed(rows, frames), least_noise(rows), np.empty(len(rows))
        for members, spectrum in self._by_set(frames):
            gains[members] = spectrum.gain(values[members], floor[members])
        return gains

    def scene(self, values: Array, frames: Array, floor: Array) -> Precision:
        """The precision that suits these differences (T, m), of which none is lost."""
        parts = [
            (members, spectrum.precision(spectrum.variances(values[members], floor[members])))
            for members, spectrum in self._by_set(frames)
        ]
        if len(parts) == 1:
            return parts[0][1]

        def times(x: Array) -> Array:
            result = np.empty_like(x)
            for members, part in parts:
                result[..., members, :] = part.times(x[..., members, :])
            return result

        diagonal = np.empty_like(values)
        for members, part in parts:
            diagonal[members] = part.diagonal
        return Precision(times, diagonal)

    def fit(self, rows: Array, frames: Array, floor: Array) -> Weights:
        """The precision that suits these readings (T, M), of which none is lost."""
        scene = self.scene(self.differences(rows), frames, floor)
        if not self.balanced:
            return Weights(scene, None, None)
        variances = self._level.variances(self.sums(rows), floor)
        return Weights(scene, self._level.precision(variances), variances[:, -1:])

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
    def _level(self) -> SlowLevel:
        return SlowLevel(self.count // self.steps)

    def _by_set(self, frames: Array) -> Iterator[tuple[Array | slice, Spectrum]]:
        turns = frames % self.sets
        for turn in np.unique(turns).tolist() if self.sets > 1 else [0]:
            size = self.rig.schedule.count * (90 if self.coherent else 2 * self.mode_count)
            spectrum = self._cache(turn, lambda t=turn: self._spectrum(t), size)  # type: ignore[misc]
            yield np.flatnonzero(turns == turn) if self.sets > 1 else slice(None), spectrum

    def _spectrum(self, frame: int) -> Spectrum:
        places = self.places(np.array([frame]))[0]
        if self.energies is not None:
            return OwnScales(self.energies[places])
        modes = self.modes(places, self.mode_count)
        deviations = self.rig.spectrum(Prior()).flatten()[self.rig.coarsest(self.mode_count)].sqrt()
        deviations[0] *= _LEVEL
        return CoarseModes(modes * deviations.numpy())


def least_noise(rows: Array) -> Array:
    """As a variance, (T, 1), for readings in units that make the brightest about 1."""
    return np.square(_FLOOR * quantiles(abs(rows), 0.9)[0]) + 1e-24
