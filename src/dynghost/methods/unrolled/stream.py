"""`unrolled` on one frame after another: only the newest goes through the U-Nets."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.stream import GaussianStream
from dynghost.methods.unrolled import motion
from dynghost.methods.unrolled.data_step import correction
from dynghost.methods.unrolled.passage import Passage
from dynghost.methods.unrolled.problem import Bench, Guess, Problem
from dynghost.methods.unrolled.run import Run

if TYPE_CHECKING:
    from dynghost.methods.unrolled.method import UnrolledMethod

_WINDOW, _CORRECTED = 8, 4
"""Frames that are aligned and attended to, and the newest of them that the data step takes."""


class UnrolledStream(GaussianStream):
    """Each stage keeps what it made of earlier frames, for its attention and its data step."""

    def __init__(self, method: "UnrolledMethod", bench: Bench) -> None:
        super().__init__(method)
        self.network, self.bench = method.network, bench
        self._keys = [deque[Tensor](maxlen=_WINDOW) for _ in self.network.refiners]
        self._refined = [deque[Tensor](maxlen=_CORRECTED) for _ in self.network.refiners]
        self._finals, self._scale = deque[Tensor](maxlen=_WINDOW), 0.0

    def forget(self) -> None:
        super().forget()
        self._start_again(0.0)

    def renewed(self, fitted: Posterior) -> None:
        bench, space, hyper = self.bench, self.space, fitted.fit.hyper
        run = Run(self.network, bench, fitted)
        self._plain = run.needless
        if self._plain or not 0.7 < self._scale / (run.scale * fitted.unit) < 1.4:
            self._start_again(run.scale * fitted.unit)
        self._run, self._trusted = run, cache(lambda: run.trusted)
        window = slice(max(0, len(self.rows) - _WINDOW), len(self.rows))
        self._problem = bench.problem(run.guess, window, self._scale / fitted.unit)

        def responses() -> tuple[Tensor, Tensor]:
            """What a load on each pattern adds to the grid, and to the buckets from beyond it."""
            operator, spectrum = space.schedule.operator, space.spectrum(hyper)
            coarse = torch.cat([bench.on_grid(p * spectrum) for p in operator.patterns.split(64)])
            return coarse.flatten(1).double(), operator.gram(bench.beyond_grid(spectrum))

        size = space.count * (bench.lit.numel() + space.count)
        self._responses = space.keep(("responses", bench.grid, *hyper[:2]), responses, size)

    def solve(self, recent: Posterior, loads: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        if self._plain:
            return super().solve(recent, loads)
        bench, scale = self.bench, self._scale / recent.unit
        most = _CORRECTED if self.hurried else _WINDOW
        length = min(len(self._keys[0]) + 1, most, self._problem.start.shape[1])
        (on_grid, beyond), last = self._responses, loads[-length:]
        buckets = (recent.whole.values[-length:] - last @ beyond) / (scale * bench.pattern_norm)
        problem = _newest(self._problem, length)._replace(
            start=(last @ on_grid / scale).float().view(1, length, *bench.grid),
            buckets=buckets.float()[None],
        )
        newest = recent.over(self.rows[-1][None])
        guess = Guess(newest, self.coefficients(recent, loads), self._run.guess.spread[-1:])
        run, trusted = self._run.with_result(guess, scale, self._through(problem)), self._trusted
        return run.frames(), lambda: run.std(trusted())

    @torch.inference_mode()
    def _through(self, problem: Problem) -> tuple[Tensor, Tensor]:
        problem = Problem.join([problem], self.bench.device)
        passage, optics = Passage(self.network, _newest(problem, 1)), self.bench.optics(0, 1)
        frames, stages = problem.start, len(self._keys)
        shifts, recent = motion.search(frames, optics.lit), _newest(problem, _CORRECTED)
        length, finals = recent.start.shape[1], list(self._finals)
        finals = finals[len(finals) + 1 - frames.shape[1] :]
        for stage, (keys, refined) in enumerate(zip(self._keys, self._refined, strict=True)):
            if self.hurried and 1 < stage == stages - 2:
                continue
            if stage:  # Earlier frames are best in their final form.
                frames = torch.cat([*finals, frames[:, -1:]], 1)
            if stage < 2:  # After that the shifts have settled.
                shifts = motion.refine(frames, optics.lit, shifts)
            toward = shifts.disagreement(frames)[:, -1:]
            newest, errors = passage.refine(stage, frames[:, -1:], toward, keys)
            if stage < stages - 1:
                refined.append(torch.stack([newest, *errors]))
                frames, *sizes = torch.cat(list(refined)[-length:], 2)
                steps = self.network.sizes.data_steps
                change = correction(frames, sizes, shifts.last(length), recent, optics, steps)
                frames, passage.change = frames.addcmul(problem.typical, change), change[:, -1:]
        self._finals.append(newest.relu())
        return newest[0].cpu(), errors[0][0].cpu()

    def _start_again(self, scale: float) -> None:
        self._scale = scale
        for kept in (*self._keys, *self._refined, self._finals):
            kept.clear()


def _newest(problem: Problem, length: int) -> Problem:
    names = ("start", "spread", "buckets", "noise")
    return problem._replace(**{name: getattr(problem, name)[:, -length:] for name in names})
