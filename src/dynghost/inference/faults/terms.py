"""A stretch of readings under the faults that are known so far.

    readings = H · (lamp · light + hum) + spikes + noise

H is the amplifier's lag. A reading that is lost or has a spike is an unknown, which takes the
value that the others predict.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynghost.detectors.lag import Lag
from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import Weights, least_noise
from dynghost.inference.faults.spectra import middle, quantiles
from dynghost.inference.faults.trace import Layout

_ITERATIONS = 12
_HELD = 1.3
"""The most by which the amplifier's state after a pause is off, over the usual reading."""


class Hum(NamedTuple):
    """Re(amplitude · exp(2πi · frequency · n)) at reading n; of the light if a `flicker`."""

    frequency: float
    amplitude: complex
    flicker: bool

    def wave(self, times: Array) -> Array:
        phases = 2 * np.pi * self.frequency * times + np.angle(self.amplitude)
        return abs(self.amplitude) * np.cos(phases)


@dataclass(frozen=True, eq=False)
class Terms:
    """The faults of one stretch.

    Attributes:
        lamp: Its brightness at each reading, about 1.
        spikes: The readings that are wrong.
        flashes: Those that were wrong before the amplifier, so that its lag spread them.
    """

    lag: Lag = field(default_factory=Lag)
    hums: tuple[Hum, ...] = ()
    lamp: Array | None = None
    spikes: Array = field(default_factory=lambda: np.empty(0, int))
    flashes: Array = field(default_factory=lambda: np.empty(0, int))

    @property
    def faultless(self) -> bool:
        steady = not (self.lag.share or self.hums) and self.lamp is None
        return steady and not (len(self.spikes) or len(self.flashes))


class Explained:
    """Readings with `terms` undone, and the precision that suits what is left.

    Args:
        layout: How the stretch falls into frames.
        readings: (N,), with NaN where lost.
        terms: The faults.
        guess: Earlier `readings` with their unknowns filled in, to start from.

    Attributes:
        readings: (N,), with the unknowns filled in.
        light: What the rig would have read without the faults, (N,).
        unknown: True where that is only a prediction.
        usable: (T, 1): False for a frame that has too few readings to judge by.
    """

    def __init__(
        self, layout: Layout, readings: Array, terms: Terms, guess: Array | None = None
    ) -> None:
        self.layout, self.model, self.recorded, self.terms = layout, layout.model, readings, terms
        gaps = np.isnan(readings)
        gaps[terms.spikes] = True
        self._flashes = terms.flashes
        if terms.lag.share and self.model.balanced:
            gaps[firsts := self._after_pauses(gaps)] = terms.lag.brief
            self._flashes = terms.flashes if terms.lag.brief else np.union1d(terms.flashes, firsts)
        self.unknown = gaps.copy()
        self.unknown[self._flashes] = True
        self.seen = ~layout.rows(self.unknown, True)
        self.usable = self.model.has_enough(self.seen)
        self.readings = readings
        if gaps.any():
            guess = self._centres(np.where(gaps, np.nan, readings)) if guess is None else guess
            self.readings = np.where(gaps, guess, readings)
        self.light = self.undone(terms.lag)
        if len(terms.flashes):
            self.light = self.light.copy()
            self.light[terms.flashes] = np.nan
            self.light = self._centres(self.light)
        self._fit()
        for _ in range(2 * bool(self.unknown.any())):
            self._fill(np.flatnonzero(gaps))
            self._fit()

    def changed(self, **changes: object) -> "Explained":
        terms = replace(self.terms, **changes)  # type: ignore[arg-type]
        newly = np.setdiff1d(terms.spikes, self.terms.spikes)
        guess = self.readings.copy()
        if len(newly):
            guess[newly] = np.nan
            guess = self._centres(guess)
        return Explained(self.layout, self.recorded, terms, guess)

    def undone(self, lag: Lag) -> Array:
        """The light under another lag, with the same unknowns."""
        size, cycle = len(self.readings), self.model.cycle
        light = lag.undo(self.readings, self.readings[cycle - 1 if cycle <= size else 0])
        for hum, wave in zip(self.terms.hums, self._waves, strict=True):
            light = light / (1 + wave) if hum.flicker else light - wave
        return light if self.terms.lamp is None else light / self.terms.lamp

    def witness(self, rows: Array) -> Array:
        """`FrameModel.witness`, for the frames that are usable."""
        return self.model.witness(self.weights, rows) * self.usable

    @cached_property
    def residual(self) -> Array:
        """α = Q · light, (T, M), of the part that depends least on the scene."""
        return self.witness(self.surprise) * self.seen

    @cached_property
    def deviations(self) -> Array:
        """What the model expects of the `errors`, (T, M)."""
        model, weights = self.model, self.weights
        if weights.sums is None:
            return model.from_differences(weights.scene.diagonal, squared=True) ** -0.5
        return (model.from_sums(weights.sums.diagonal) / model.steps**0.5) ** -0.5

    @cached_property
    def errors(self) -> Array:
        """Each reading less what the others predict of it, (T, M)."""
        errors = self.residual * np.square(self.deviations)
        if self.usable.all():
            return errors
        return np.where(self.usable, errors, self.rows - middle(self.rows))

    @cached_property
    def whole(self) -> Array:
        """(T, M): True for the readings of the pairs that have no unknown."""
        steps = self.model.steps
        return (
            self.seen if steps == 1 else (self.model.sums(~self.seen * 1.0) == 0).repeat(steps, 1)
        )

    @property
    def blind(self) -> bool:
        """True if nothing in a frame predicts its readings: coherent patterns, with no pairs."""
        return self.model.coherent and not self.model.balanced

    @cached_property
    def _waves(self) -> list[Array]:
        return [hum.wave(np.arange(self.layout.size)) for hum in self.terms.hums]

    def _after_pauses(self, gaps: Array) -> Array:
        """The beginnings whose pairs are off by no more than the amplifier can have held."""
        layout, lag = self.layout, self.terms.lag
        stream = np.where(gaps, np.nan, self.recorded)
        before = stream[self.model.cycle - 1 if self.model.cycle <= layout.size else 0]
        rows = layout.rows(stream)
        # Two readings of the inverse are enough to judge by, and they spread no gap far.
        light = rows - lag.share * layout.rows(np.append(before, stream[:-1]))
        sums = self.model.sums(light) * self.model.steps**0.5
        away = abs(sums - quantiles(sums, 0.5)[0]).repeat(self.model.steps, 1)
        spoilt = away > _HELD * lag.share * abs(quantiles(rows, 0.5)[0])
        # A pair that has another unknown needs this reading.
        spoilt |= np.isnan(self.model.sums(rows)).repeat(self.model.steps, 1)
        return layout.beginnings[~layout.stream(spoilt, False)[layout.beginnings]]

    def _centres(self, values: Array) -> Array:
        """A first guess for those that are NaN."""
        layout, model, rows = self.layout, self.model, self.layout.rows(values)
        usual = layout.usual(rows) if self.blind else None
        guess = np.where(np.isnan(rows), quantiles(rows, 0.5)[0] if usual is None else usual, rows)
        if model.balanced:
            missing = model.sums(np.isnan(rows) * 1.0) * model.steps**0.5
            short = quantiles(model.sums(rows), 0.5)[0] - model.sums(guess)
            guess += model.from_sums(short * model.steps / missing.clip(1)) * np.isnan(rows)
        return layout.stream(guess)

    def _fit(self) -> None:
        layout = self.layout
        rows = layout.rows(self.light)
        if (layout.index == layout.size).any():
            rows = np.where(np.isnan(rows), quantiles(rows, 0.5)[0], rows)
        self.rows, self.usual = rows, layout.usual(rows) if self.blind else None
        self.surprise = rows if self.usual is None else rows - self.usual
        self.weights: Weights = self.model.fit(self.surprise, layout.frames, least_noise(rows))

    def _fill(self, gaps: Array) -> None:
        """Minimise lightᵀ Q light over the unknowns, by conjugate gradients."""
        layout, model, weights = self.layout, self.model, self.weights
        taps, flashes, size = self.terms.lag.inverse, self._flashes, layout.size

        def spread(unknowns: Array) -> Array:
            change = np.zeros(size)
            change[gaps] = unknowns[: len(gaps)]
            change = np.convolve(change, taps)[:size]
            change[flashes] += unknowns[len(gaps) :]
            return change

        def pull(rows: Array) -> Array:
            force = layout.summed(model.weigh(weights, rows) * self.usable)
            return np.append(np.convolve(force[::-1], taps)[:size][::-1][gaps], force[flashes])

        diagonal = model.from_differences(weights.scene.diagonal, squared=True)
        if weights.sums is not None:
            diagonal = diagonal + model.from_sums(weights.sums.diagonal) / model.steps**0.5
        scales = 1 / layout.stream(diagonal, np.inf)[np.append(gaps, flashes)]
        residual = -pull(self.surprise)
        unknowns, direction, before = np.zeros_like(residual), np.zeros_like(residual), np.inf
        for _ in range(_ITERATIONS):
            if (error := float((scales * residual**2).sum())) < 0.02 * len(unknowns):
                break
            direction, before = scales * residual + error / before * direction, error
            image = pull(layout.rows(spread(direction), 0))
            step = error / max(float((direction * image).sum()), 1e-9 * error)
            unknowns, residual = unknowns + step * direction, residual - step * image
        self.readings = self.readings.copy()
        self.readings[gaps] += unknowns[: len(gaps)]
        self.light = self.light + spread(unknowns)
