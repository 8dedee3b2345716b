"""A sequence under its fitted prior, solved window by window."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from dynghost import progress
from dynghost.inference.choice import choose_solver, window_size
from dynghost.inference.fitting import fit_sequence
from dynghost.inference.iterative import Iterative
from dynghost.inference.likelihood import Fit
from dynghost.inference.solver import Solution, Solver
from dynghost.inference.timing import drift
from dynghost.inference.windows import Fader, windows
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig, from_nodes

_ATTEMPTS = 3
_NODES = 64
"""The error map is smooth: it is worked out at this many points a side, and interpolated."""


class Posterior:
    """The scene given `measured` and a `fit`, in the buckets' own units.

    Attributes:
        data: The measurements less the offset.
        nodes: Along a side of the grid on which `std` is worked out.
    """

    nodes = _NODES

    def __init__(self, rig: Rig, measured: Measurements, fit: Fit) -> None:
        measured = measured.without_noise() if fit.less_noise else measured
        self.rig, self.measured, self.fit = rig, measured, fit
        self.data = measured.with_values(measured.values - fit.offset) if fit.offset else measured
        self._cover = windows(len(measured), *window_size(rig, measured, fit.sequential))
        self._solutions: dict[int, Solution] = {}

    @classmethod
    def fitted(cls, rig: Rig, data: Measurements, timing: str, offset: bool = True) -> "Posterior":
        """Under the likeliest fit. The arguments are those of `fit_sequence`."""
        with progress.stage(0, 0):
            fit, solution = fit_sequence(rig, data, timing, offset)
        found = cls(rig, data, fit)
        if solution and len(found._cover) == 1:
            found._solutions[0] = solution
            return found
        for attempt in range(_ATTEMPTS):
            with progress.stage(1 - 0.5**attempt, 1 - 0.5 ** (attempt + 1)):
                fit = found._rescored(timing if attempt == 0 else "")
            if (fit.prior, fit.sequential) == (found.fit.prior, found.fit.sequential):
                found.fit = fit
                break
            found = cls(rig, data, fit)
        return found

    @property
    def noise_std(self) -> float:
        """The buckets' noise; NaN if it can't be told from the scene's finest detail."""
        variance = self.data.noise
        if variance is None:
            variance = self.fit.amplitude * self.rig.noise(self.fit.prior)
        return math.sqrt(variance) if self.fit.noise_seen else math.nan

    @property
    def converged(self) -> bool:
        """Of the windows that have been solved."""
        return all(solution.converged for solution in self._solutions.values())

    def coefficients(self, frames: slice = slice(None)) -> Tensor:
        """The mean in the cosine basis, (T, C, *modes)."""
        if len(self._cover) == 1:
            return self._solution(0).mean(frames).transpose(0, 1)
        return self._blend(lambda k: self._solution(k).mean(slice(None)).transpose(0, 1))[frames]

    def variance(self, nodes: int) -> Tensor:
        """At up to nodes×nodes points, (T, nodes, nodes)."""
        variance = self._blend(lambda k: self._solver(k).variance(self.fit.prior, nodes))
        return variance * self.fit.amplitude + self.fit.hidden_error

    def std(self, frames: slice = slice(None)) -> Tensor:
        """(T, H, W)."""
        std = self.variance(self.nodes)[frames].sqrt().float()
        return from_nodes(std, self.rig.shape).add_(0 if self.data.seen.any() else math.inf)

    @cached_property
    def alpha(self) -> Tensor:
        """(K + Σ)⁻¹ b, as (T, C, M)."""
        return self._blend(lambda k: self._solution(k).alpha.transpose(0, 1))

    def precision(self) -> Tensor:
        """1 over each bucket's variance given all the others, (T, M), for an amplitude of 1."""
        return self._blend(lambda k: self._solver(k).precision(self.fit.prior))

    def held_out(self) -> Tensor:
        """Each bucket's error when predicted without it, over its expected size: (T, C, M).

        That is αᵢ / √Pᵢᵢ with P = (K + Σ)⁻¹.
        """
        return self.alpha / (self.precision() * self.fit.amplitude).sqrt()[:, None]

    def lean(self) -> "Posterior":
        """A copy to keep for later checks, which holds no more than the buckets do."""
        other = copy.copy(self)
        other.alpha, other._solutions = self.alpha, {}
        return other

    def _solver(self, window: int) -> Solver:
        data = self.data if len(self._cover) == 1 else self.data.select(self._cover[window][0])
        return choose_solver(self.rig, data, self.fit.prior, self.fit.sequential)

    def _solution(self, window: int) -> Solution:
        if window not in self._solutions:
            values = self.data.values[:, self._cover[window][0]]
            self._solutions[window] = self._solver(window).solve(self.fit.prior, values)
        return self._solutions[window]

    def _blend(self, part: Callable[[int], Tensor]) -> Tensor:
        """The `part` of each window, cross-faded along its first axis."""
        if len(self._cover) == 1:
            return part(0)
        fader, parts = Fader(self._cover), []
        for window in range(count := len(self._cover)):
            with progress.stage(window / count, (window + 1) / count):
                parts.append(fader.add(part(window).clone(memory_format=torch.contiguous_format)))
        return torch.cat(parts)

    def _rescored(self, timing: str) -> Fit:
        """The fit that all of a window's buckets ask for, if only a sample chose this one.

        A sample can't tell weak noise or motion from the detail that it misses itself. So this
        takes a step of Fisher's scoring on the noise, whose score is αᵀα / amplitude − tr P,
        and tests the timing.
        """
        fit, window = self.fit, len(self._cover) // 2
        if (
            not fit.amplitude
            or self.rig.coherent
            or not isinstance(solver := self._solver(window), Iterative)
        ):
            return fit
        data = self.data.select(self._cover[window][0])
        solution = solver.solve(fit.prior, data.values, draw=True)
        self._solutions[window] = solution
        trace = float(solver.draw(fit.prior).alpha_squared[data.seen].mean())
        count, noise = int(data.seen.sum()), self.rig.noise(fit.prior)
        if data.noise is None:
            fit = fit._replace(amplitude=max((solution.quadratic or 0) / count, 1e-300))
            excess = (
                float(solution.alpha[:, data.seen].square().mean()) / (fit.amplitude * trace) - 1
            )
            # The variance of P's eigenvalues over their mean² is about the share that is resolved.
            gain, error = trace * max(1 - noise * trace, 0.05), 2 / math.sqrt(count)
            wanted = max(noise + excess / max(gain - excess * trace, gain / 5), noise / 30)
            fit = fit._replace(noise_seen=fit.noise_seen or wanted * gain > 4 * error)
            if abs(excess) > 3 * error and abs(wanted - noise) * trace > 0.3:
                ratio = round(8 * math.log10(wanted / self.rig.unit)) / 8
                fit = fit._replace(prior=fit.prior._replace(noise=ratio))
        if timing == "auto" and len(data) > 1:
            # Weighted by their delays, the rates of change are like noise to the model.
            change = drift(solver, data, fit.prior, solution)
            along, across = (
                float((solution.alpha * change).sum()),
                trace * float(change.square().sum()),
            )
            if (
                along**2 > 9 * fit.amplitude * across
                and along * (1 - 2 * fit.sequential) > across / 2
            ):
                fit = fit._replace(sequential=not fit.sequential)
        return fit
