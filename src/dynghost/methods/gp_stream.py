"""`push` for `gp`."""

import math
from dataclasses import replace
from typing import Protocol

from dynghost.inference.choice import window_size
from dynghost.inference.likelihood import Fit
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Stream
from dynghost.methods.flashes import alike
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig

_CHANGE = 1.5
"""A change in brightness by this factor renews the fit."""


class Process(Protocol):
    """What a stream needs of a `GaussianProcess`."""

    rig: Rig

    def brightness(self, data: Measurements) -> list[float]: ...
    def fit(self, data: Measurements, timing: str) -> Posterior: ...
    def plain(self, posterior: Posterior, frames: slice) -> Estimate: ...
    def checked(self, posterior: Posterior, frames: slice) -> Estimate: ...
    def __call__(self, data: Measurements, timing: str) -> Estimate: ...


class GaussianStream(Stream):
    """Solves the latest frames again at each push, under a fit that is renewed now and then."""

    method: Process

    def __init__(self, method: Process, timing: str) -> None:
        super().__init__(method, timing, 16 if method.rig.schedule.sets == 1 else 32)
        self._fit: Fit | None = None
        self._age, self._levels, self._fitted_level = 0, list[float](), math.nan

    def push(self, frame: Measurements) -> Estimate:
        method, (level,) = self.method, self.method.brightness(frame)
        self._levels = [*self._levels[-len(self.recent) :], level]
        if len(alike(self._levels)) > 1:
            self.recent.clear()
            self._levels = [level]
        self.recent.append(frame)
        data, self._age = Measurements.join(list(self.recent)), self._age + 1
        length = window_size(method.rig, data, self.timing == "sequential")[0]
        data = data.select(slice(-length, None)) if length < len(data) else data
        changed = level > _CHANGE * self._fitted_level or _CHANGE * level < self._fitted_level
        if renewed := self._fit is None or changed or self.due() or not self._fit.amplitude:
            posterior = method.fit(data, self.timing)
            self._fit, self._age, self._fitted_level = posterior.fit, 0, level
        else:
            assert self._fit is not None
            posterior = Posterior(method.rig, data, self._fit)
        found = self.newest(posterior, renewed)
        # A few frames are too few to doubt.
        return found if len(self.recent) >= 16 else replace(found, doubts=list)

    def due(self) -> bool:
        """True if the fit is old enough to be renewed."""
        return len(self.recent) <= 8 or self._age >= (16 if len(self.recent) >= 16 else 4)

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        """The last frame. `renewed` says that the fit is new."""
        return self.method.plain(posterior, slice(-1, None))
