"""`push` for `gp`."""

import math
from collections import deque
from dataclasses import replace
from typing import Protocol

from dynghost.inference.choice import window_size
from dynghost.inference.likelihood import Fit
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Stream
from dynghost.methods.flashes import alike
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig

_LAST = slice(-1, None)
_CHANGE = 2.0
"""A frame that is this much brighter or dimmer than all those of the fit renews it."""
_DOUBTED = 16
"""Frames in a row that are enough to doubt."""


class Process(Protocol):
    """What a stream needs of a `GaussianProcess`."""

    rig: Rig

    def brightness(self, data: Measurements) -> list[float]: ...
    def fit(self, data: Measurements, timing: str) -> Posterior: ...
    def plain(self, posterior: Posterior, frames: slice) -> Estimate: ...
    def checked(self, posterior: Posterior, frames: slice) -> Estimate: ...
    def __call__(self, data: Measurements, timing: str) -> Estimate: ...


class Stretch:
    """Frames of about one brightness. Each push solves the latest again, under a fit that lasts.

    Attributes:
        recent: Those frames. In a fade, they are only as many as are `alike`.
        count: All frames so far.
    """

    hurried = False

    def __init__(self, method: Process, timing: str) -> None:
        self.method, self.timing, self.count = method, timing, 0
        length = 16 if method.rig.schedule.sets == 1 else 32
        self.recent, self._levels = deque[Measurements](maxlen=length), deque[float](maxlen=length)
        self._fit: Fit | None = None
        self._age, self._fitted_levels = 0, list[float]()

    def takes(self, level: float) -> bool:
        """False if a frame of this brightness is a leap from the last, and not `alike` the rest."""
        last = next((x for x in reversed(self._levels) if not math.isnan(x)), math.nan)
        leaps = level > _CHANGE * last or _CHANGE * level < last
        return not leaps or len(alike([*self._levels, level])) == 1

    def push(self, frame: Measurements, level: float) -> Estimate:
        method, recent, levels = self.method, self.recent, self._levels
        recent.append(frame)
        levels.append(level)
        self.count, self._age = self.count + 1, self._age + 1
        for _ in range(len(levels) - alike([*reversed(levels)])[0].stop):
            del recent[0], levels[0]
        data = Measurements.join(list(recent))
        length = window_size(method.rig, data, self.timing == "sequential")[0]
        data = data.select(slice(-length, None)) if length < len(data) else data
        if renewed := self._fit is None or self._outgrown(self._fit, level):
            posterior = method.fit(data, self.timing)
            self._fit, self._age = posterior.fit, 0
            self._fitted_levels = [x for x in levels if not math.isnan(x)]
        else:
            assert self._fit is not None
            posterior = Posterior(method.rig, data, self._fit)
        found = self.newest(posterior, renewed)
        unbroken = len(recent) >= _DOUBTED and frame.first - recent[0].first < len(recent)
        return found if unbroken else replace(found, doubts=list)

    def due(self) -> bool:
        """True if the fit is old enough to be renewed."""
        return self.count <= 8 or self._age >= (16 if self.count >= 16 else 4)

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        """The last frame. `renewed` says that the fit is new."""
        return self.method.plain(posterior, _LAST)

    def _outgrown(self, fit: Fit, level: float) -> bool:
        if level == 0:  # Then all are dark, and there is nothing to fit.
            return bool(fit.amplitude)
        low, high = min(known := self._fitted_levels or [math.nan]), max(known)
        return not fit.amplitude or level > _CHANGE * high or _CHANGE * level < low or self.due()


class GaussianStream(Stream):
    """Begins a new `Stretch` where the brightness leaps.

    Under one set of frozen frames, the stretch before goes on if its light soon comes back.
    """

    method: Process

    def __init__(self, method: Process, timing: str) -> None:
        super().__init__(method, timing, 0)
        self._stretch, self._resumes = self.begin(), method.rig.schedule.sets == 1
        self._resumes &= self.timing == "frozen"
        self._before: Stretch | None = None

    def begin(self) -> Stretch:
        return Stretch(self.method, self.timing)

    def push(self, frame: Measurements) -> Estimate:
        (level,), before = self.method.brightness(frame), self._before
        if before and frame.first - before.recent[-1].first > _DOUBTED:
            before = self._before = None
        if not self._stretch.takes(level):
            self._before = self._stretch if self._resumes else None
            self._stretch = before if before and before.takes(level) else self.begin()
        self.recent, self._stretch.hurried = self._stretch.recent, self.hurried
        return self._stretch.push(frame, level)
