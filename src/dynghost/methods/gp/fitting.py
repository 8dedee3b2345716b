"""Choosing the prior, the noise level and the timing by marginal likelihood."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from dynghost.methods.gp.diagonal import Diagonal, most_noise
from dynghost.methods.gp.prior import (
    DURATIONS,
    LENGTHS,
    NOISE_LEVELS,
    NOISE_STEPS,
    SMOOTHNESS,
    Hyper,
    Space,
)
from dynghost.methods.gp.systems import Dense, Separable, System, Window, is_separable
from dynghost.patterns.schedule import delays

MAX_SEARCHED = 640
"""With more patterns than this, a random subset chooses the spatial prior."""
MAX_DENSE = 4096
"""The most buckets in one Cholesky factor."""
_LIMITS = Hyper(len(LENGTHS), len(SMOOTHNESS), NOISE_LEVELS, len(DURATIONS), 3)
_LENGTH, _SMOOTHNESS, _NOISE, _DURATION, _FLOW = range(5)


class Fit(NamedTuple):
    """The prior's covariance is `amplitude` times that of `hyper`."""

    hyper: Hyper
    amplitude: float
    timing: str = "frozen"
    cost: float = 0.0


def make_system(space: Space, window: Window, timing: str) -> System:
    if space.diagonal:
        return Diagonal(space, window)
    if is_separable(space, window, timing):
        return Separable(space, window)
    return Dense(space, window, timing)


class Likelihood:
    """−2 log p(buckets) of some windows. `level` is the mean noise variance, if known."""

    def __init__(
        self, space: Space, windows: Sequence[Window], level: float | None, timing: str = "frozen"
    ) -> None:
        self.space, self.level, self.timing = space, level, timing
        self.systems = [make_system(space, window, timing) for window in windows]
        self._known: dict[Hyper, tuple[float, float]] = {}

    def __call__(self, hyper: Hyper) -> float:
        if hyper not in self._known:
            parts = [system.evidence(hyper) for system in self.systems]
            quadratic, log_det, count = map(sum, zip(*parts, strict=True))
            amplitude = max(quadratic / max(count, 1), 1e-300)
            if self.level is not None:
                told = max(self.level / self.space.ratio(hyper), 1e-300)
                # Less noise than the lowest ratio allows is as good as none.
                amplitude = max(told, amplitude) if hyper.noise == 0 else told
            cost = quadratic / amplitude + log_det + count * math.log(amplitude)
            self._known[hyper] = cost, amplitude
        return self._known[hyper][0]

    def fit(self, hyper: Hyper) -> Fit:
        cost = self(hyper)
        return Fit(hyper, self._known[hyper][1], self.timing, cost)

    def scan_noise(self, hyper: Hyper, step: int = 2 * NOISE_STEPS) -> Hyper:
        levels = range(0, NOISE_LEVELS, step)
        return min((hyper._replace(noise=noise) for noise in levels), key=self)

    def climb(self, hyper: Hyper, moves: Sequence[tuple[int, int]]) -> Hyper:
        """Walk along each (axis, step) while that gains, until none does."""
        while True:
            start = hyper
            for axis, size in moves:
                for step in (size, -size):
                    while True:
                        index = min(max(hyper[axis] + step, 0), _LIMITS[axis] - 1)
                        other = Hyper._make((*hyper[:axis], index, *hyper[axis + 1 :]))
                        # The margin keeps rounding from deciding between equals.
                        if not self(other) < self(hyper) - 0.05:
                            break
                        hyper = other
            if hyper == start:
                return hyper


def fit_space(space: Space, whole: Window, level: float | None, shorten: bool = False) -> Fit:
    """The spatial prior and the noise, with each frame on its own.

    `shorten` halves the likeliest length.
    """
    if space.count > MAX_SEARCHED and not space.diagonal:
        chosen, space = space.sample(MAX_SEARCHED)
        whole = whole.part(slice(0, None), chosen)
    pieces = _pieces(whole, 16, 2) if is_separable(space, whole, "frozen") else _pieces(whole, 1, 8)
    likelihood = Likelihood(space, _pieces(whole, 1, 2) if space.diagonal else pieces, level)
    hyper = likelihood.scan_noise(Hyper())
    hyper = likelihood.climb(hyper, [(_NOISE, 4), (_LENGTH, 1), (_SMOOTHNESS, 1)])
    if shorten:
        hyper = hyper._replace(length=min(hyper.length + 1, len(LENGTHS) - 1))
    return likelihood.fit(likelihood.climb(hyper, [(_NOISE, 1)]))


def fit(space: Space, whole: Window, level: float | None, timing: str) -> Fit:
    """All hyperparameters for a sequence. `timing` may be "auto"."""
    if whole.weights is not None and float(whole.weights[~whole.values.isnan()].std(False)) < 0.5:
        # Nearly equal noise chooses the same prior as equal noise, which is much quicker.
        whole = whole._replace(weights=None)
    # The likelihood sees only lit pixels, and its own length carries their edge too far out.
    alone = fit_space(space, whole, level, shorten=space.partly_lit)
    hyper = alone.hyper
    if space.diagonal:
        if level is None and (most := most_noise(space, whole)) < alone.amplitude * space.ratio(
            hyper
        ):
            return fit(space, whole, most / 1.5, timing)
        several = len(whole.values) > 1
        return (
            _fit_time(Likelihood(space, _pieces(whole, 8, 1), level), hyper) if several else alone
        )
    if space.count > MAX_SEARCHED:
        likelihood = Likelihood(space, _pieces(whole, 1, 2), level)
        hyper = likelihood.climb(likelihood.scan_noise(hyper), [(_NOISE, 4), (_NOISE, 1)])
        alone = likelihood.fit(hyper)
    separable = is_separable(space, whole, "frozen")
    length = min(len(whole.values), MAX_DENSE // space.count, max(3, 800 // space.count))
    if timing == "sequential" and length > 0:
        return _fit_time(Likelihood(space, _pieces(whole, length, 2), level, timing), hyper)
    if len(whole.values) == 1 or not (separable or length > 1):
        return alone
    pieces = _pieces(whole, 16 if separable else length, 2)
    likelihood = Likelihood(space, pieces, level)
    frozen = _fit_time(likelihood, hyper)
    if timing == "frozen" or length < 2 or not _hints_at_delays(likelihood.systems, frozen):
        return frozen
    pieces = _pieces(whole, length, 2)
    rival = _fit_time(Likelihood(space, pieces, level), frozen.hyper)
    sequential = _fit_time(Likelihood(space, pieces, level, "sequential"), hyper)
    return sequential if sequential.cost < rival.cost else frozen


def _fit_time(likelihood: Likelihood, hyper: Hyper) -> Fit:
    if hyper.duration == 0:
        hyper = hyper._replace(duration=7, flow=1)
    hyper = likelihood.climb(hyper, [(_DURATION, 2), (_NOISE, 4), (_FLOW, 1)])
    if all(system.quick for system in likelihood.systems):
        # Weak noise on a still scene can pass for change, with nothing leading away from that.
        still = hyper._replace(duration=len(DURATIONS) - 1)
        if hyper.noise <= 2 * NOISE_STEPS:
            hyper = min(hyper, likelihood.scan_noise(still, NOISE_STEPS), key=likelihood)
            hyper = likelihood.climb(hyper, [(_NOISE, 4), (_DURATION, 2)])
        hyper = likelihood.climb(hyper, [(_NOISE, 1), (_DURATION, 1)])
    if likelihood.timing == "sequential":
        hyper = hyper._replace(duration=max(hyper.duration, 1))
    return likelihood.fit(hyper)


def _hints_at_delays(systems: Sequence[System], frozen: Fit) -> bool:
    """A cheap test that spares frozen recordings the sequential fit.

    It regresses the buckets on delay × the rate of change that the frozen fit predicts.
    The slope is 1 under sequential timing and 0 under frozen.
    """
    along = across = 0.0
    for system in systems:
        hyper, space, frames = frozen.hyper, system.space, len(system.turns)
        alpha = system.solve(hyper, system.window.values)
        predicted = system.loads(hyper, alpha) @ space.gram(hyper, system.sets)
        rates = torch.gradient(predicted, dim=0)[0].unflatten(1, (-1, space.count))
        drift = rates[torch.arange(frames), system.turns] * delays(space.count, "sequential")
        along += float((alpha * drift).sum())
        across += float((system.solve(hyper, drift) * drift).sum())
    return along > 0.25 * across and along**2 > 9 * frozen.amplitude * across


def _pieces(whole: Window, length: int, most: int) -> list[Window]:
    """Up to `most` windows of `length` frames, spread over those that hold the most light."""
    frames = len(whole.values)
    if frames <= length:
        return [whole]
    starts = torch.arange(0, frames - length + 1, length)
    lit = whole.values.nan_to_num().abs().sum(1).unfold(0, length, length).sum(1)
    if len(starts) > most:
        starts = starts[lit >= lit.max() / 4]
    if len(starts) > most:
        starts = starts[((torch.arange(most) + 0.5) * len(starts) / most).long()]
    return [whole.part(slice(start, start + length)) for start in starts.tolist()]
