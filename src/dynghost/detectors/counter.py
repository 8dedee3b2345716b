"""A photon counter with dark counts, dead time, afterpulsing and crosstalk.

docs/detectors.md derives the equations. An *arrival* could fire the detector: a detected photon,
a dark count or an afterpulse. An *event* is an arrival that finds it live. A *count* is an
event, or an avalanche that crosstalk adds to one. All are numbers in one window.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.detectors.base import Detector, Readings
from dynghost.errors import InputError, check_number

SATURATED = 0.95
"""Counts from this fraction of the most that dead time allows are lost."""
MAX_PHOTONS = 1e15
_ROUNDING = 1e-5
"""Of the brightest bucket: how far below zero a fast transform in float32 may leave a dark one."""
_BLOCK = 2**16


class Response(NamedTuple):
    """The counts' mean and variance, d mean / d photons, and d events / d arrivals."""

    mean: Tensor
    variance: Tensor
    slope: Tensor
    live_slope: Tensor


@dataclass(frozen=True)
class PhotonCounter(Detector):
    """The defaults are an ideal counter. Probabilities are for each avalanche.

    >>> counter = PhotonCounter(efficiency=0.5, dead_time_ns=1000)
    >>> float(counter.response(torch.tensor(2000.0)).mean)  # As much dead time as live time.
    500.0
    """

    efficiency: float = 1.0
    dark_counts_per_s: float = 0.0
    dead_time_ns: float = 0.0
    paralysable: bool = False
    afterpulse_probability: float = 0.0
    crosstalk_probability: float = 0.0
    window_ms: float = 1.0

    def __post_init__(self) -> None:
        check_number("efficiency", self.efficiency, 0, 1, above=True)
        check_number("dark_counts_per_s", self.dark_counts_per_s, 0, 1e12)
        check_number("window_ms", self.window_ms, 0, 1e9, above=True)
        check_number("dead_time_ns", self.dead_time_ns, 0)
        check_number("afterpulse_probability", self.afterpulse_probability, 0, 1)
        check_number("crosstalk_probability", self.crosstalk_probability, 0, 1)
        if not isinstance(self.paralysable, bool):
            raise InputError(f"paralysable must be true or false, not {self.paralysable!r}")
        if self.dead >= 1:
            raise InputError("dead_time_ns must be shorter than window_ms; check their units")
        if self.crosstalk_probability == 1 or self.crosstalk + self.afterpulse_probability >= 1:
            raise InputError(
                "with this crosstalk_probability and afterpulse_probability avalanches never die "
                "out; keep afterpulse_probability - ln(1 - crosstalk_probability) below 1"
            )

    @property
    def dead(self) -> float:
        """The dead time, in windows."""
        return self.dead_time_ns * 1e-6 / self.window_ms

    @property
    def dark(self) -> float:
        return self.dark_counts_per_s * self.window_ms * 1e-3

    @property
    def crosstalk(self) -> float:
        """The mean number of avalanches that one avalanche sets off directly."""
        return -math.log1p(-self.crosstalk_probability)

    @property
    def cluster(self) -> float:
        """The mean counts of an event."""
        return 1 / (1 - self.crosstalk)

    @property
    def echo(self) -> float:
        """The mean afterpulses of an event."""
        return self.afterpulse_probability * self.cluster

    @property
    def ceiling(self) -> float:
        """The highest mean count that dead time allows."""
        if self.dead == 0:
            return math.inf
        return self.cluster / self.dead / (math.e if self.paralysable else 1)

    def response(self, photons: Tensor) -> Response:
        """The statistics of the counts when `photons` arrive on average."""
        return Response(*_in_blocks(self._response, photons))

    def _response(self, photons: Tensor) -> Response:
        primaries = self.efficiency * photons + self.dark
        arrivals = primaries
        # Newton's method on arrivals = primaries + echo · events(arrivals).
        for _ in range(0 if self.echo == 0 else 2 if self.echo < 0.05 else 8):
            events, slope, _ = self._dead_time(arrivals)
            step = (primaries + self.echo * events - arrivals) / (1 - self.echo * slope)
            arrivals = arrivals + step
        return self._respond(arrivals)

    def mean(self, light: Tensor) -> Tensor:
        # Light that rounding left below zero counts as none, and keeps its gradient.
        return self.response(light - light.detach().clamp(max=0)).mean

    def draw(self, light: Tensor, generator: torch.Generator) -> Tensor:
        """Whole counts with the mean and variance of `response`, in three draws at any flux.

        First come the avalanches that nothing else set off, then their offspring.
        """
        mean, variance, _, live_slope = self.response(light.clamp(min=0))
        afterpulse = self.afterpulse_probability * live_slope.clamp(min=0)
        birth = self.crosstalk + afterpulse
        spread = self.crosstalk + afterpulse * (1 - afterpulse)
        first = mean * (1 - birth)
        if self.dead == 0:
            counts = torch.poisson(first, generator)
        else:
            # Dead time narrows a Poisson law; a binomial one can have any such width.
            fano = (1 - birth) * variance / mean.clamp(min=1e-300) - spread / (1 - birth)
            trials = (first / (1 - fano).clamp(1e-4, 1)).ceil().clamp(min=1)
            counts = torch.binomial(trials, first / trials, generator)
        if self.crosstalk == self.afterpulse_probability == 0:
            return counts
        # Two Poisson generations stand for all of them, with the same mean and variance.
        excess = (spread / birth.clamp(min=1e-300) / (1 - birth) ** 2 - 1).clamp(min=0)
        second = (excess - 2 + (excess * excess + 4).sqrt()) / 2
        children = torch.poisson(counts * birth / ((1 - birth) * (1 + second)), generator)
        return counts + children + torch.poisson(children * second, generator)

    def read(self, readings: Tensor) -> Readings:
        return Readings(*_in_blocks(self._read, readings))

    def _read(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        events, arrivals = self._arrivals(readings)
        response = self._respond(arrivals)
        photons = (arrivals - self.echo * events - self.dark) / self.efficiency
        return photons, response.variance / response.slope**2

    def weigh(self, readings: Tensor) -> Readings:
        """A bucket's own count would give most weight to those that are low by chance.

        So its variance is taken at a count drawn towards the sequence's mean, as far as the
        spread of the counts is noise.
        """
        photons, variance = self.read(readings)
        assert variance is not None
        counts = readings.masked_fill(photons.isnan(), torch.nan)
        sequence = (-2, -1)
        spread = (photons - photons.nanmean(sequence, True)).square().nanmean(sequence, True)
        trust = (1 - variance.nanmean(sequence, True) / spread).nan_to_num(0).clamp(0, 1)
        mean = counts.nanmean(sequence, True)
        # No bucket is certain, not even one that counted nothing.
        floor = (mean / 4).clamp(max=0.5)
        return Readings(photons, self.read((mean + trust * (counts - mean)).maximum(floor))[1])

    def weigh_exposed(
        self, counts: Tensor, exposure: Tensor, gated: Tensor | None = None, share: float = 1.0
    ) -> Readings:
        """`weigh` for buckets that each have their own length: the photons in one window.

        Dark counts and losses to dead time grow with the length just as the light does. So the
        counts are first scaled to one window, and the variance falls with the exposure.

        Args:
            counts: All that the detector counted in each bucket, (..., T, M).
            exposure: Each bucket's length, in windows.
            gated: Those of `counts` that fell within a gate, if only that light is wanted. The
                others still made the detector dead, and set off afterpulses.
            share: Of the time, for which the gate is open. It takes that share of the dark counts
                and the afterpulses.
        """
        if gated is None:
            (photons, variance), gain = self.weigh(counts / exposure), torch.tensor(1.0)
        else:
            events, arrivals = self._arrivals(counts / exposure)
            gain = torch.where(events == 0, 1, arrivals / events)
            unrelated = share * (self.echo * events + self.dark)
            photons = (gain * gated / exposure / self.cluster - unrelated) / self.efficiency
            plain = replace(self, dead_time_ns=0, afterpulse_probability=0)
            variance = plain.weigh(gated / exposure).variance
        assert variance is not None
        return Readings(photons, variance * gain**2 / exposure)

    def check_light(self, light: Tensor) -> None:
        if not light.numel():
            return
        if light.min() < -_ROUNDING * light.max():
            raise InputError(
                "a photon counter can't receive negative light, as signed patterns would give; "
                "measure in pairs, each pattern and then its complement: pairs=true, or --pairs"
            )
        check_number("the photons of a bucket", float(light.max()), 0, MAX_PHOTONS)

    def check_readings(self, readings: Tensor, name: str) -> None:
        super().check_readings(readings, name)
        odd = readings[(readings < 0) | (readings.frac() > 0)]
        if len(odd):
            raise InputError(
                f"{name}: holds {float(odd[0])!r}, but photon counts are whole and not "
                "negative; for volts or processed counts use --detector analog"
            )

    def _arrivals(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The events and the arrivals that give these counts; NaN where they are saturated."""
        events = counts.masked_fill(counts >= SATURATED * self.ceiling, torch.nan) / self.cluster
        arrivals = events / (1 - events * self.dead)
        if self.paralysable:
            # Newton's method climbs the rising branch from below, so it can't cross the peak.
            for _ in range(6):
                reached, slope, _ = self._dead_time(arrivals)
                arrivals = arrivals + (events - reached) / slope
        return events, arrivals

    def _dead_time(self, arrivals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For Poisson arrivals: the mean events, their slope, and their variance over mean."""
        load = arrivals * self.dead
        if self.paralysable:
            live = (-load).exp()
            return arrivals * live, live * (1 - load), 1 - 2 * load * live
        live = 1 / (1 + load)
        return arrivals * live, live * live, live * live

    def _respond(self, arrivals: Tensor) -> Response:
        events, slope, fano = self._dead_time(arrivals)
        p, cluster = self.afterpulse_probability, self.cluster
        cluster_variance = self.crosstalk * cluster**3
        gain = cluster / (1 - self.echo * slope)
        # Afterpulses are not Poisson: swap their share of the arrivals' variance for their own.
        counted = gain * gain * (fano - slope * slope * p * p * cluster)
        clustered = (1 + gain * slope * p) ** 2 * cluster_variance
        variance = events * (counted + clustered)
        return Response(cluster * events, variance, self.efficiency * gain * slope, slope)


def _in_blocks(formula: Callable[[Tensor], Sequence[Tensor]], values: Tensor) -> list[Tensor]:
    """A formula of each value alone. All at once, its steps would take 200 bytes a value."""
    parts = zip(*map(formula, values.reshape(-1).split(_BLOCK)), strict=True)
    return [torch.cat(part).reshape(values.shape) for part in parts]
