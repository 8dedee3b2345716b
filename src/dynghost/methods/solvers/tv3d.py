"""`admm` with the basis `tv3d`: total variation over space and time, judged by held-out buckets."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dynghost import progress
from dynghost.errors import InputError
from dynghost.inference.windows import Fader, windows
from dynghost.methods.base import Estimate, Method
from dynghost.methods.solvers.base import Options, with_either_sign
from dynghost.methods.solvers.convex import darkness
from dynghost.methods.solvers.data_term import DataTerm
from dynghost.methods.solvers.tuning import TRIAL_PIXELS, Choice, choose
from dynghost.methods.solvers.variation import Descent, Weights
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Fast, Schedule
from dynghost.patterns.grids import enlarge
from dynghost.patterns.schedule import TIMINGS

_TRIAL_FRAMES = 12
"""A trial solves at least this many."""
_MORE_TIME = 2.0
"""The most that time's weight is raised above the trials'. Under changing patterns a third of the
best weight costs validation clips up to 3 dB, and three times it next to nothing."""
_FEWEST_STEPS, _MOST_STEPS, _WORK = 40, 200, 2**25
"""Unless told, iterations × pixels is at most this work, so that small scenes converge further."""
_SETTLED = 4e-3
"""They end at a step of this share of the contrast, times the held-out buckets' relative error."""
_UNSETTLED = 0.05
"""A last step above this share of the contrast is far from convergence."""
_PATTERN_VALUES = 2**26
"""Of the written-out patterns that are held at a time."""


class SpaceTimeVariation(Method):
    """Works on a grid just fine enough for the patterns, as the other solvers do."""

    timings = TIMINGS

    def __init__(self, schedule: Schedule, options: Options) -> None:
        if options.penalty != "l1":
            raise InputError("tv3d has no l2 penalty; leave out --penalty, or use --method gp")
        super().__init__(schedule)
        self.options, self.operator = options, schedule.operator
        if not isinstance(self.operator, Fast):
            self.operator = self.operator.coarse(Rig(schedule).modes)
        self.dark = darkness(self.operator.lit())

    def signed(self) -> Method:
        return with_either_sign(self)

    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        with progress.stage(0, 0.4):
            solve = self.tuned(data, timing)
        with progress.stage(0.4, 1):
            return solve(data)

    def tuned(self, data: Measurements, timing: str) -> Callable[[Measurements], Estimate]:
        """A solver with the weights that suit these buckets, for them or for a part of them."""
        largest, pixels = float(data.values.nan_to_num().abs().max()), self.dark.numel()
        if not largest or not self.operator.rms:
            return lambda part: Estimate(torch.zeros(len(part), *self.schedule.shape))
        # In these units the scene is near 1, whatever those of the buckets and patterns.
        unit = largest / (self.operator.rms * pixels)
        most = min(self._window(data), max(_TRIAL_FRAMES, TRIAL_PIXELS // pixels))
        sample = _in_units(data, unit).brightest(most)
        choice, left = choose(self.operator, sample, self.dark, timing, self.options.nonnegative)
        if not data.one_set:  # More frames have more to tell each other than the sample showed.
            more = min((len(data) / len(sample)) ** 0.4, _MORE_TIME)
            choice = choice._replace(time=choice.time * more)
        return lambda part: self._solve(_in_units(part, unit), choice, _SETTLED * left, unit)

    def _window(self, data: Measurements) -> int:
        """The frames that are solved together."""
        pixels = self.dark.numel()
        if isinstance(self.operator, Fast) or self.operator.count * pixels <= _PATTERN_VALUES:
            return len(data)
        return max(_TRIAL_FRAMES, _PATTERN_VALUES // (data.count * pixels))

    def _solve(self, data: Measurements, choice: Choice, settled: float, unit: float) -> Estimate:
        length, pixels = self._window(data), self.dark.numel()
        weights = Weights((choice.space or 0) * self.options.weight, choice.time, choice.sign)
        cover = list(windows(len(data), length, length // 4, shortest=True))
        fader, parts, worst = Fader(cover), list[Tensor](), 0.0
        steps = min(max(_WORK // (len(data) * pixels), _FEWEST_STEPS), _MOST_STEPS)
        told = self.options.iterations
        for number, (window, _) in enumerate(cover):
            part = data.select(window)
            term = DataTerm(self.operator, part, choice.sequential, choice.slow, ~part.seen)
            with progress.stage(*((number + k) / len(cover) for k in (0, 1))):
                descent = Descent(term, self.dark)
                scene = descent.run(weights, told or steps, 0.0 if told else settled)
            parts.append(fader.add(scene[term.exposure.frames]))
            worst = max(worst, descent.moved)
        frames = enlarge(torch.cat(parts), self.schedule.shape)
        if choice.sign:
            frames = frames.clamp_(min=0) if choice.sign > 0 else frames.clamp_(max=0)
        stuck = [Doubt(Kind.UNCONVERGED, "raise --iterations")] * (not worst <= _UNSETTLED)
        return Estimate(frames * unit, timing=TIMINGS[choice.sequential], doubts=lambda: stuck)


def _in_units(data: Measurements, unit: float) -> Measurements:
    variance = None if data.variance is None else data.variance / unit**2
    return replace(data, values=data.values / unit, variance=variance)
