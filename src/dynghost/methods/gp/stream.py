"""`gp` on one frame after another, with a fit that is renewed now and then."""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynghost.detectors import Readings
from dynghost.methods.base import Estimate, Stream
from dynghost.methods.gp.offset import fit_with_offset
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import time_kernel
from dynghost.methods.gp.systems import Separable
from dynghost.methods.gp.trust import blank_frames

if TYPE_CHECKING:
    from dynghost.methods.gp.method import GaussianProcess

HISTORY = 16
_CHANGE, _CUT = 1.5, 4.0
"""A change in brightness by these factors renews the fit, or forgets the past."""


class GaussianStream(Stream):
    """For one set. To keep K a Kronecker product, noise is even and lost buckets are filled."""

    method: "GaussianProcess"

    def __init__(self, method: "GaussianProcess") -> None:
        super().__init__(method, "frozen", HISTORY)
        self.space, self.rows = method.space, deque[Tensor](maxlen=HISTORY)
        self.fitted: Posterior | None = None
        self._age, self._level, self._levels = 0, 0.0, deque[float](maxlen=HISTORY)

    def push(self, readings: Readings) -> Estimate:
        row = readings.values[0]
        self._count += 1
        if self.fitted is None and not row.nan_to_num().any():
            return self.method(readings)
        if row.isnan().any():
            row = self._filled(row)
        level = float(row.square().mean().sqrt())
        if self._levels and not max(self._levels) / _CUT <= level <= _CUT * min(self._levels):
            self.forget()
        if level == 0:
            return self.method(readings)
        self.rows.append(row)
        self._levels.append(level)
        rows, self._age = torch.stack(list(self.rows)), self._age + 1
        changed = not self._level / _CHANGE <= level <= _CHANGE * self._level
        due = len(rows) <= 8 or self._age >= len(rows) / 2 * (1 + (len(rows) == HISTORY))
        if self.fitted is None or changed or due:
            told = math.nan if readings.variance is None else float(readings.variance.nanmean())
            variance = None if math.isnan(told) else torch.full_like(rows, told)
            self.fitted = fit_with_offset(self.space, Readings(rows, variance), "frozen", 0)
            self._age, self._level = 0, level
            self.renewed(self.fitted)
        recent = self.fitted.over(rows, self._count - len(rows))
        system, hyper = Separable(self.space, recent.whole), recent.fit.hyper
        loads = system.loads(hyper, system.solve(hyper, recent.whole.values))
        frames, std = self.solve(recent, loads)
        return Estimate(
            frames,
            std,
            lambda: recent.misfit()[-1:],
            recent.noise_std,
            doubts=lambda: blank_frames([recent])[:1] * (len(rows) == HISTORY),
            offset=recent.offset,
        )

    def forget(self) -> None:
        self.fitted = None
        self.rows.clear()
        self._levels.clear()

    def renewed(self, fitted: Posterior) -> None:
        """Called after each new fit."""

    def solve(self, recent: Posterior, loads: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        """The newest frame (1, H, W) and its error, from what each pattern adds to each frame."""
        coefficients = self.coefficients(recent, loads)
        return self.space.frames(coefficients * recent.unit), lambda: recent.std()[-1:]

    def coefficients(self, recent: Posterior, loads: Tensor) -> Tensor:
        spectrum = self.space.spectrum(recent.fit.hyper)
        return self.space.schedule.operator.adjoint(loads[-1:]) * spectrum

    def _filled(self, row: Tensor) -> Tensor:
        """The last frame's value, and the change that the frame's other buckets point to."""
        lost, space = row.isnan(), self.space
        fitted = self.fitted or Posterior(space, Readings(row[None]), "frozen")
        before, hyper = self.rows[-1] if self.rows else 0 * row.nan_to_num(), fitted.fit.hyper
        kept = time_kernel(torch.ones(()), hyper.duration, hyper.flow)
        values, axes = space.eigen(hyper, 0)
        precision = (axes[lost] / ((1 - kept + 1e-4) * values + space.ratio(hyper))) @ axes.T
        change = torch.linalg.solve(precision[:, lost], precision @ (row - before).nan_to_num())
        return row.masked_scatter(lost, before[lost] - change)
