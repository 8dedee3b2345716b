"""`push` for the network: only the newest frame goes through it. `misfit` is gp's."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.devices import one_core
from dynghost.inference.checks import holds_picture
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, blacken
from dynghost.methods.gp import frame_misfits
from dynghost.methods.gp_stream import GaussianStream, Process, Stretch
from dynghost.methods.unrolled.following import followed
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.held_out import stands_aside
from dynghost.methods.unrolled.light_meter import LightMeter
from dynghost.methods.unrolled.memory import Recall
from dynghost.methods.unrolled.network import CORRECTED, Stages
from dynghost.methods.unrolled.newest import NewestFrame, is_plain
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.run import Run, at_least_if_thin, deviations
from dynghost.methods.unrolled.stage import Past
from dynghost.methods.unrolled.start import Start
from dynghost.model.measurements import Measurements
from dynghost.patterns.grids import enlarge
from dynghost.patterns.schedule import TIMINGS
from dynghost.placement import placed

_ALL, _LAST = slice(None), slice(-1, None)
_SMALL = 48**2
"""Pixels of a grid on which one core is quicker than two, by a tenth."""
_DRIFT = 1.4
"""Under one set, the network's units change once the scene's scale has by this factor."""
_AS_MANY = 0.15
"""Frames whose numbers of buckets differ by less than this share have about the same error."""
_MOST_FOLLOWED, _SETTLED = 23, 8
"""Frames in a row that take the short way, and the one at which the first good fit is made."""


class NetworkStream(GaussianStream):
    def __init__(self, method: Process, timing: str, network: Stages, grid: WorkingGrid) -> None:
        self.network, self.grid = network, grid
        super().__init__(method, timing)

    def begin(self) -> Stretch:
        kind = RememberingStretch if self.grid.remembers else NetworkStretch
        return kind(self.method, self.timing, self.network, self.grid)

    def push(self, frame: Measurements) -> Estimate:
        with one_core() if self.grid.lit.numel() <= _SMALL else nullcontext():
            return super().push(frame)


class _Trust:
    """Whether the network's own errors hold, which is worked out if a `std` is asked for."""

    def __init__(self, run: Run) -> None:
        self._run = run.lean()

    @cached_property
    def holds(self) -> bool:
        run, posterior = self._run, self._run.posterior
        bright = posterior.data.brightest(8)
        return not run.foreign and holds_picture(run.rig, bright, posterior.fit.prior)


class NetworkStretch(Stretch):
    """Under one set, the network mends gp's answer for the latest frames."""

    _judged = slice(-CORRECTED, None)
    """The frames that give it its units."""
    _longest_wait = _MOST_FOLLOWED + 1
    """Frames between fits."""

    def __init__(self, method: Process, timing: str, network: Stages, grid: WorkingGrid) -> None:
        super().__init__(method, timing)
        self.network, self.grid, self._scale = network, grid, 0.0
        self._plain: tuple[Problem, NewestFrame] | None = None
        self._spreads = dict[int, Tensor]()
        self._bounded, self._followed, self._missed = False, 0, False

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        start = Start(self.grid, posterior, self._judged)
        if renewed:
            run = Run(self.network, start)
            self._trust, self._needless, self._fitted = _Trust(run), stands_aside(run), self.count
            self._missed = False
            self.renew(run, len(posterior.data) == 1 or bool(self._needless))
        if self._needless:
            return replace(super().newest(posterior, renewed), stand_in=("gp", self._needless))
        return self.mended(start)

    def due(self) -> bool:
        """A fit takes as long as several frames do, so it waits for four times as many."""
        wait = 1 if self._fitted == 1 else min(3 * self._fitted, self._longest_wait)
        return self._missed or self._age >= wait

    def renew(self, run: Run, afresh: bool) -> None:
        """Take up a new fit."""
        if afresh or self._scale * run.scale <= 0:
            self._past, self._scale = Past(len(self.network.refiners)), run.scale
        elif not 1 / _DRIFT < (factor := self._scale / run.scale) < _DRIFT:
            self._past.rescale(factor)
            self._scale = run.scale
        # The follower knows neither fine layers, nor smears, nor detail beyond the grid.
        follows = not (self.grid.sharp or run.posterior.fit.sequential or self._needless)
        follows = follows and run.start.fine is None
        self._bounded, self._plain, self._spreads = run.bounded, None, {}
        self._meter = LightMeter(run.start, self._scale).on_grid() if follows else None

    def mended(self, start: Start) -> Estimate:
        """The network's answer for the last frame."""
        network, posterior, past, trust = self.network, start.posterior, self._past, self._trust
        past.hurried = self.hurried
        # Followed for long, a still picture wears down, so now and then gp's is the start again.
        anew = self._followed >= _MOST_FOLLOWED or self.count == _SETTLED
        if self._meter and network.can_follow(past) and not anew:
            problem, meter = self._newest(start), placed(self._meter, network.device)
            if (both := followed(network, self.grid, problem, past, meter)) is not None:
                self._followed += 1
                return self._estimate(posterior, both, self._scale)
            self._missed = self._age > 0  # The fit is for another scene.
        self._followed = 0
        problem = start.problem(slice(-len(past.finals) - 1, None), self._scale)
        with torch.inference_mode():
            both = torch.cat(network(problem.to(network.device), past))
        newest = Run(network, Start(self.grid, posterior, _LAST), self._scale)
        newest.coarse = both.to(self.grid.lit.device)
        newest.start.coefficients, newest.start.spread = start.coefficients[-1:], start.spread[-1:]
        return replace(
            self.method.checked(posterior, _LAST),
            frames=newest.pictures(),
            std=lambda: newest.std(trust.holds, newest.coarse[1]),
        )

    def _newest(self, start: Start) -> Problem:
        """The last frame's. Under one fit, little but the buckets' values changes."""
        grid, scale, posterior = self.grid, self._scale, start.posterior
        plain = is_plain(posterior)
        if plain and self._plain:
            values = (posterior.data.values[:, -1:] / (scale * grid.pattern_norm)).float()
            problem, newest = self._plain
            return problem.with_frames(newest(posterior.data)[None], values)
        start = Start(grid, posterior, _LAST) if self._age else start
        # gp's error is the dearest part, and depends little on which buckets were lost.
        seen = int(start.data.seen[-1].sum())
        if alike := [count for count in self._spreads if abs(count - seen) < _AS_MANY * seen]:
            start.spread = self._spreads[alike[0]]
        else:
            self._spreads[seen] = start.spread[-1:]
        problem = start.problem(_LAST, scale).to(self.network.device)
        self._plain = (problem, NewestFrame(grid, posterior, scale)) if plain else None
        return problem

    def _estimate(self, posterior: Posterior, both: Tensor, scale: float) -> Estimate:
        """From the newest frame and the log of its error on the grid, (2, 1, h, w).

        gp solves nothing unless a check is asked for.
        """
        (frames, errors), trust = both.to(self.grid.lit.device), self._trust
        limits = (0, 1 if self._bounded else None) if scale > 0 else (None, 0)
        frames = enlarge(frames * scale, self.grid.rig.shape).clamp_(*limits)

        def std() -> Tensor:
            own = deviations(errors, scale, self.grid.rig.shape)
            if not trust.holds:
                return own.maximum(posterior.std(_LAST))
            return at_least_if_thin(own, self.grid, lambda: posterior.std(_LAST))

        return Estimate(
            blacken(frames, posterior.measured.values[0, _LAST]),
            std,
            lambda: frame_misfits(posterior, _LAST),
            posterior.noise_std,
            TIMINGS[posterior.fit.sequential],
            lambda: self.method.checked(posterior, _LAST).doubts(),
            posterior.fit.offset,
        )


class RememberingStretch(NetworkStretch):
    """Under patterns that change, the network keeps the past itself. gp only gives it its units.

    Where the grid has a `sliding` window, it does so only when hurried. That window, taken as
    a recording, has far less error there, in three times the time.
    """

    _judged, _longest_wait = _ALL, 64

    def due(self) -> bool:
        """Where gp stands in, the fit makes the picture."""
        return Stretch.due(self) if self._needless else super().due()

    def renew(self, run: Run, afresh: bool) -> None:
        if afresh or self._scale * run.scale <= 0:
            self._recall = Recall()
            self._found: tuple[Tensor, float] | None = None
        self._recall.rescale(self._scale / run.scale)
        self._scale = run.scale
        if not self._needless:
            self._problem = run.start.following(run.scale)

    def mended(self, start: Start) -> Estimate:
        posterior = start.posterior
        newest = posterior.data.select(_LAST)
        if newest.seen.any() or not self._found:  # Or else the last picture stands.
            network, self._recall.hurried = self.network, self.hurried
            with torch.inference_mode():
                if self.grid.sliding and not self.hurried:
                    both = network.memory(self._window(posterior).to(network.device))
                    self._recall.start = both[0][:, _LAST].relu()  # The next may be hurried.
                else:
                    problem = self._problem(newest).to(network.device)
                    both = network.live_memory(problem, self._recall)
                self._found = torch.cat([both[0].relu(), both[1]])[:, _LAST], self._scale
        return self._estimate(posterior, *self._found)

    def _window(self, posterior: Posterior) -> Problem:
        """The latest frames, under the fit that lasts. A second round would gain only 1%."""
        latest = posterior.measured.select(slice(-self.grid.sliding, None))
        start = Start(self.grid, Posterior(posterior.rig, latest, posterior.fit), _ALL)
        return replace(start.problem(_ALL, self._scale), effort=1, rounds=1)
