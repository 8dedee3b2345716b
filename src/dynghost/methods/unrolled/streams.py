"""`push` for the network: only the newest frame goes through it. `misfit` is gp's."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from dynghost.devices import one_core
from dynghost.inference.checks import holds_picture
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, blacken
from dynghost.methods.gp import GaussianProcess, frame_misfits
from dynghost.methods.gp_stream import GaussianStream
from dynghost.methods.unrolled.follower import guess
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.held_out import stands_aside
from dynghost.methods.unrolled.light_meter import LightMeter
from dynghost.methods.unrolled.memory import Recall
from dynghost.methods.unrolled.network import CORRECTED, Stages
from dynghost.methods.unrolled.newest import is_plain, newest_frame
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.run import Run, at_least_if_thin, deviations
from dynghost.methods.unrolled.stage import Past
from dynghost.methods.unrolled.start import Start
from dynghost.model.measurements import Measurements
from dynghost.patterns.grids import enlarge
from dynghost.patterns.schedule import TIMINGS

_ALL, _LAST = slice(None), slice(-1, None)
_SMALL = 48**2
"""Pixels of a grid on which one core is quicker than two, by a tenth."""
_DRIFT = 1.4
"""Under one set, the frames before are dropped if the scene's scale changes by this factor."""
_MOST_FOLLOWED, _SETTLED = 15, 8
"""Frames in a row that take the short way, and the one at which the first good fit is made."""
_LONGEST_FIT = 64
"""Frames."""


class NetworkStream(GaussianStream):
    """Under one set, the network mends gp's answer for the latest frames."""

    def __init__(
        self, method: GaussianProcess, timing: str, network: Stages, grid: WorkingGrid
    ) -> None:
        super().__init__(method, timing)
        self.network, self.grid, self._scale = network, grid, 0.0
        self._plain: Problem | None = None
        self._bounded, self._followed = False, 0

    def push(self, frame: Measurements) -> Estimate:
        with one_core() if self.grid.lit.numel() <= _SMALL else nullcontext():
            return super().push(frame)

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        if renewed:
            run = Run(self.network, Start(self.grid, posterior, _ALL))
            recent = posterior.data.brightest(8), posterior.fit.prior
            self._trusted = cache(lambda: not run.foreign and holds_picture(self.grid.rig, *recent))
            self._needless, self._fitted = stands_aside(run), len(self.recent)
            self.renew(run, len(posterior.data) == 1 or bool(self._needless))
        if self._needless:
            return replace(super().newest(posterior, renewed), stand_in=("gp", self._needless))
        return self.mended(posterior)

    def due(self) -> bool:
        """A fit waits for as many new frames as it had itself."""
        return super().due() if self._needless else self._age >= self._fitted

    def renew(self, run: Run, afresh: bool) -> None:
        """Take up a new fit."""
        if afresh or not 1 / _DRIFT < self._scale / run.scale < _DRIFT:
            self._past, self._scale = Past(len(self.network.refiners)), run.scale
        # The follower knows neither fine layers, nor smears, nor detail beyond the grid.
        follows = not (self.grid.sharp or run.posterior.fit.sequential or self._needless)
        follows = follows and run.start.fine is None
        self._bounded, self._plain = run.bounded, None
        self._meter = LightMeter(run.start, self._scale) if follows else None

    def mended(self, posterior: Posterior) -> Estimate:
        """The network's answer for the last frame."""
        network, past, trusted = self.network, self._past, self._trusted
        past.hurried = self.hurried
        # Followed for long, a still picture wears down, so now and then gp's is the start again.
        anew = self._followed >= _MOST_FOLLOWED or len(self.recent) == _SETTLED
        if self._meter and network.can_follow(past) and not anew:
            with torch.inference_mode():
                guessed = guess(problem := self._newest(posterior), past)
                if followed := self.hurried or guessed.close:
                    both = torch.cat(network.follow(problem, past, guessed))
                    both[0] *= self._meter.gains_on_grid(past.finals[-1][0], problem.start[0])
            if followed:
                self._followed += 1
                return self._estimate(posterior, both, self._scale)
        self._followed = 0
        start = Start(self.grid, posterior, slice(-min(len(past.finals) + 1, CORRECTED), None))
        with torch.inference_mode():
            both = torch.cat(network(start.problem(_ALL, self._scale).to(network.device), past))
        newest = Run(network, Start(self.grid, posterior, _LAST), self._scale)
        newest.coarse = both.to(self.grid.lit.device)
        newest.start.coefficients, newest.start.spread = start.coefficients[-1:], start.spread[-1:]
        return replace(
            self.method.checked(posterior, _LAST),
            frames=newest.pictures(),
            std=lambda: newest.std(trusted(), newest.coarse[1]),
        )

    def _newest(self, posterior: Posterior) -> Problem:
        """The last frame's. Under one fit, little but the buckets' values changes."""
        grid, scale, plain = self.grid, self._scale, is_plain(posterior)
        if plain and self._plain:
            values = (posterior.data.values[:, -1:] / (scale * grid.pattern_norm)).float()
            start = newest_frame(grid, posterior, scale)[None]
            return self._plain.with_frames(start, values)
        problem = Start(grid, posterior, _LAST).problem(_ALL, scale).to(self.network.device)
        self._plain = problem if plain else None
        return problem

    def _estimate(self, posterior: Posterior, both: Tensor, scale: float) -> Estimate:
        """From the newest frame and the log of its error on the grid, (2, 1, h, w).

        gp solves nothing unless a check is asked for.
        """
        (frames, errors), trusted = both.to(self.grid.lit.device), self._trusted
        frames = enlarge(frames, self.grid.rig.shape).clamp(0, 1 if self._bounded else None)

        def std() -> Tensor:
            own = deviations(errors, scale, self.grid.rig.shape)
            if not trusted():
                return own.maximum(posterior.std(_LAST))
            return at_least_if_thin(own, self.grid, lambda: posterior.std(_LAST))

        return Estimate(
            blacken(frames * scale, posterior.measured.values[0, _LAST]),
            std,
            lambda: frame_misfits(posterior, _LAST),
            posterior.noise_std,
            TIMINGS[posterior.fit.sequential],
            lambda: self.method.checked(posterior, _LAST).doubts(),
            posterior.fit.offset,
        )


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
        self._scale = run.scale
        if not self._needless:
            self._problem = run.start.following(run.scale)

    def mended(self, posterior: Posterior) -> Estimate:
        newest = posterior.data.select(_LAST)
        if newest.seen.any() or not self._recall.swept:  # Or else the last picture stands.
            self._recall.hurried = self.hurried
            with torch.inference_mode():
                problem = self._problem(newest).to(self.network.device)
                frames, errors = self.network.live_memory(problem, self._recall)
                self._found = torch.cat([frames.relu(), errors]), self._scale
        return self._estimate(posterior, *self._found)
