"""`push` for the network: only the newest frame goes through it. `misfit` is gp's."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from dynghost.inference.checks import holds_picture
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, blacken
from dynghost.methods.gp import GaussianProcess, GaussianStream, frame_misfits
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.memory import Recall
from dynghost.methods.unrolled.network import CORRECTED, Past, Stages
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.run import Run, at_least_if_thin
from dynghost.methods.unrolled.start import Start
from dynghost.patterns.grids import enlarge
from dynghost.patterns.schedule import TIMINGS

_ALL, _LAST = slice(None), slice(-1, None)
_DRIFT = 1.4
"""Under one set, the frames before are dropped if the scene's scale changes by this factor."""
_LONGEST_FIT = 64
"""Frames."""


class NetworkStream(GaussianStream):
    """Under one set, the network mends gp's answer for the latest frames."""

    def __init__(
        self, method: GaussianProcess, timing: str, network: Stages, grid: WorkingGrid
    ) -> None:
        super().__init__(method, timing)
        self.network, self.grid, self._scale = network, grid, 0.0
        self._problems: dict[int, tuple[object, Problem, Tensor]] = {}

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        if renewed:
            run = Run(self.network, Start(self.grid, posterior, _ALL))
            recent = posterior.data.brightest(8), posterior.fit.prior
            self._trusted = cache(lambda: not run.foreign and holds_picture(self.grid.rig, *recent))
            self._needless = run.needless
            self.renew(run, len(posterior.data) == 1 or bool(self._needless))
        if self._needless:
            return replace(super().newest(posterior, renewed), stand_in=("gp", self._needless))
        return self.mended(posterior)

    def renew(self, run: Run, afresh: bool) -> None:
        """Take up a new fit."""
        if afresh or not 1 / _DRIFT < self._scale / run.scale < _DRIFT:
            self._past, self._scale = Past(len(self.network.refiners)), run.scale

    def mended(self, posterior: Posterior) -> Estimate:
        """The network's answer for the last frame."""
        network, past, trusted = self.network, self._past, self._trusted
        newest = Run(network, Start(self.grid, posterior, _LAST), self._scale)
        past.hurried, guessed = self.hurried, None
        with torch.inference_mode():
            if network.can_follow(past) and not (self.grid.sharp or posterior.fit.sequential):
                guessed = network.guess(problem := self._problem_of(newest.start), past)
            if guessed and (self.hurried or guessed.close):
                both = network.follow(problem, past, guessed)
            else:
                window = slice(-min(len(past.finals) + 1, CORRECTED), None)
                both = network(self._problem_of(start := Start(self.grid, posterior, window)), past)
                newest.start.coefficients = start.coefficients[-1:]
                newest.start.spread = start.spread[-1:]
        newest.coarse = torch.cat(both).to(self.grid.lit.device)
        return replace(
            self.method.checked(posterior, _LAST),
            frames=newest.pictures(),
            std=lambda: newest.std(trusted(), newest.coarse[1]),
        )

    def _problem_of(self, start: Start) -> Problem:
        """From one push to the next, the buckets' values are mostly all that changes."""
        fit, length = start.posterior.fit, len(start.data)
        key = fit, self._scale, start.posterior.data.layout
        if length in self._problems and self._problems[length][0] == key and not fit.sequential:
            _, last, start.spread = self._problems[length]
            return start.like(last, self._scale).to(self.network.device)
        problem = start.problem(_ALL, self._scale)
        self._problems[length] = key, problem, start.spread
        return problem.to(self.network.device)


class RememberingStream(NetworkStream):
    """Under patterns that change, the network keeps the past itself. gp only gives it its units."""

    def due(self) -> bool:
        """A fit takes as long as several frames do, so it waits for four times as many."""
        if self._needless:
            return super().due()
        return self._age >= (1 if self._fitted == 1 else min(3 * self._fitted, _LONGEST_FIT))

    def renew(self, run: Run, afresh: bool) -> None:
        if afresh or self._scale * run.scale <= 0:
            self._recall = Recall()
        self._recall.rescale(self._scale / run.scale)
        self._scale, self._fitted = run.scale, len(self.recent)
        if not self._needless:
            self._problem = run.start.following(run.scale)

    def mended(self, posterior: Posterior) -> Estimate:
        newest, trusted, fit = posterior.data.select(_LAST), self._trusted, posterior.fit
        if newest.seen.any() or not self._recall.swept:  # Or else the last picture stands.
            self._recall.hurried = self.hurried
            with torch.inference_mode():
                problem = self._problem(newest).to(self.network.device)
                frames, errors = self.network.live_memory(problem, self._recall)
                self._found = torch.cat([frames.relu(), errors]).cpu(), self._scale
        (frames, errors), scale = enlarge(self._found[0], self.grid.rig.shape), self._found[1]

        def std() -> Tensor:
            own = errors.exp() * abs(scale)
            if not trusted():
                return own.maximum(posterior.std(_LAST))
            return at_least_if_thin(own, self.grid, lambda: posterior.std(_LAST))

        # gp solves nothing unless a check is asked for.
        return Estimate(
            blacken(frames.relu() * scale, posterior.measured.values[0, _LAST]),
            std,
            lambda: frame_misfits(posterior, _LAST),
            posterior.noise_std,
            TIMINGS[fit.sequential],
            lambda: self.method.checked(posterior, _LAST).doubts(),
            fit.offset,
        )
