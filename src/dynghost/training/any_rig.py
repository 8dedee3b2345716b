"""The course of `unrolled`, which must serve any patterns at any noise."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost import metrics
from dynghost.detectors import Acquisition, Analog, PhotonCounter, Readings
from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.method import Unrolled
from dynghost.methods.unrolled.network import CORRECTED, Past, Sizes
from dynghost.methods.unrolled.problem import Problem, Start
from dynghost.methods.unrolled.run import BLACK
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Schedule, load_patterns
from dynghost.patterns.grids import coarse_grid, enlarge
from dynghost.patterns.schedule import TIMINGS
from dynghost.scenes import Scenes
from dynghost.training.course import Course
from dynghost.training.footage import footage, still
from dynghost.training.recipes import Recipe
from dynghost.training.rigs import SIDE, odd_rig, random_rig, still_rig, video_rig

_RIGS, _VALIDATION_RIGS = 64, 8
_VIDEO, _ODD, _STILL, _PLAIN = range(4)
"""The kinds of rig."""
_SLOW_RIGS = 64, 24, 12
"""How many there are of the first three kinds, which take longer to prepare."""
_KEPT = 128
"""Batches that are kept for their echoes: gp is slower to make one than the network to learn it."""
_CACHED = 2**21
"""The values that each of the many rigs may keep between its batches."""
_RIG, _BATCH, _VALIDATION, _ECHO = range(4)
_LONG = 24
"""Frames of a sequence under patterns that change in every frame."""
_SEQUENTIAL_IF_SCRAMBLED = 0.7
"""Such a stream seldom comes from a scene that waits for each frame."""
_COVERAGE, _COVERAGE_Z = 0.9, 1.645


class Batch(NamedTuple):
    """`problems` are one window, or in a stream one for each frame. `scales` are (S, 1, 1, 1)."""

    problems: list[Problem]
    truth: Tensor
    scales: Tensor
    hurried: bool


class AnyRig(Course[Unrolled]):
    """Each batch has its own rig and noise, unless `schedule` and `acquisition` name one."""

    def __init__(
        self,
        sizes: Sizes,
        recipe: Recipe,
        schedule: Schedule | None,
        acquisition: Acquisition,
        scenes: tuple[Scenes, Scenes],
        seed: int,
    ) -> None:
        super().__init__(recipe, seed)
        self.acquisition, (self.training, self.validation) = acquisition, scenes
        self.network = Unrolled(sizes, least_black(self.training, recipe.frames))
        self._rigs: dict[tuple[int, int], WorkingGrid] = {}
        self._kept = lru_cache(_KEPT * (recipe.echoes > 1))(self._draw)
        self._own: WorkingGrid | None = None
        if schedule is not None:
            acquisition.detector.check_patterns(schedule.operator)
            side = round(SIDE * max(1, math.sqrt(schedule.count / 400)))
            coarse = schedule.operator.coarse(coarse_grid(schedule.shape, side))
            self._own = self._prepare(Schedule(coarse, schedule.sets).quickest())
        elif acquisition != Acquisition(Analog()):
            raise InputError(
                "unrolled trains on random rigs at every noise level; "
                "to choose the detector or the noise, give --patterns too"
            )

    def loss(self, number: int, progress: float, device: torch.device) -> Tensor:
        recipe, drawn = self.recipe, number
        if number % recipe.echoes:
            back = np.random.default_rng([self.seed, _ECHO, number]).integers(1, _KEPT // 2)
            drawn = (
                (number // recipe.echoes - int(back))
                % (number // recipe.echoes + 1)
                * recipe.echoes
            )
        batch = self._kept(drawn, device)
        frames, log_error = self._run(batch)
        # Below zero is as good as zero only where the scene is black.
        frames = torch.where(batch.truth > 0, frames, frames.relu())
        some = slice(
            number % min(4, frames.shape[1]), None, 4
        )  # SSIM is costly, and frames are alike.
        similarity = metrics.ssim(frames[:, some], batch.truth[:, some], recipe.ssim_window)

        # The pinball loss puts the error map at the 90% point of the error.
        least = 0.02 * batch.problems[-1].typical * batch.scales
        error = (frames[:, some].detach().relu() - batch.truth[:, some]).abs() / _COVERAGE_Z + least
        miss = error.log() - enlarge(log_error[:, some], error.shape[-2:]) - batch.scales.log()  # type: ignore[arg-type]
        pinball = torch.maximum(_COVERAGE * miss, (_COVERAGE - 1) * miss).mean()
        # Not every batch uses every layer, but several processes must agree on a gradient for each.
        idle = sum(0 * weights.flatten()[0] for weights in self.network.parameters())
        return self._fidelity(frames, batch.truth, similarity) + 0.3 * pinball + idle

    def _draw(self, number: int, device: torch.device) -> Batch:
        recipe, rng = self.recipe, np.random.default_rng([self.seed, _BATCH, number])
        (kind, grid), length = self._rig(rng, None), recipe.frames
        quick = grid.rig.schedule.sets == 1 or grid.rig.coherent  # To solve again at each frame.
        streamed = rng.random() < recipe.stream_share and quick
        if grid.rig.schedule.sets > 8:
            length = max(length, _LONG)
        elif kind == _STILL:
            length, streamed = 1, False
        elif recipe.short_clips and rng.random() < 0.2 and not streamed:
            length = max(1, length >> int(rng.choice([1, 2, 3, 3])))
        count = max(1, min(recipe.batch_frames // length, 8))
        indices = range(8 * number, 8 * number + count)
        return self._batch(rng, kind, grid, self.training, indices, length, device, streamed)

    def trials(self, count: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for index in range(count):
            rng = np.random.default_rng([self.seed, _VALIDATION, index])
            kind, grid = self._rig(rng, _RIGS + index % _VALIDATION_RIGS)
            length = max(self.recipe.frames, _LONG * (grid.rig.schedule.sets > 8))
            one = range(index, index + 1)
            batch = self._batch(rng, kind, grid, self.validation, one, length, device)
            yield self._run(batch)[0][0], batch.truth[0]

    def score(self, frames: Tensor, truth: Tensor) -> Tensor:
        return self._fidelity(frames, truth, metrics.ssim(frames, truth, self.recipe.ssim_window))

    def _fidelity(self, frames: Tensor, truth: Tensor, similarity: Tensor) -> Tensor:
        """With the log, noisy sequences don't drown out clean ones."""
        errors = metrics.mse(frames, truth).mean(-1) + self.recipe.mse_floor
        return errors.log().mean() + self.recipe.ssim_weight * (1 - similarity.mean())

    def _run(self, batch: Batch) -> tuple[Tensor, Tensor]:
        past = None
        if len(batch.problems) > 1:
            past = Past(self.network.sizes.stages)
            past.hurried = batch.hurried
        results = [self.network(_branched(problem), past) for problem in batch.problems]
        frames, log_error = (torch.cat(parts, 1) for parts in zip(*results, strict=True))
        with torch.autocast(frames.device.type, enabled=False):
            shape = batch.truth.shape[-2], batch.truth.shape[-1]
            return enlarge(frames * batch.scales, shape), log_error

    def _batch(
        self,
        rng: Generator,
        kind: int,
        grid: WorkingGrid,
        scenes: Scenes,
        indices: range,
        length: int,
        device: torch.device,
        streamed: bool = False,
    ) -> Batch:
        schedule, grid.device, frames = grid.rig.schedule, device, self.recipe.frames
        if rng.random() < self.recipe.fast_share:
            speed = 50 ** rng.random() * scenes.staging.scale
            scenes = scenes.restaged(motion="any", speed=speed)
        share = _SEQUENTIAL_IF_SCRAMBLED if grid.scrambled else self.recipe.sequential_share
        sequential = rng.random() < share and length > 1 and not streamed
        steps = (2 if length > frames else 8) if sequential else 1  # Moments drawn in a frame.
        if kind == _STILL:
            drawn = [still(rng, scenes, i, schedule.shape[0]) for i in indices]
        else:
            drawn = [
                footage(rng, scenes, i, length, frames, steps, schedule.shape) for i in indices
            ]
        truth = torch.stack(drawn)[:, steps // 2 :: steps]
        pushed = range(length)[-frames:]  # Of a long clip, only gp sees the start.
        truth = truth[:, pushed.start :] if streamed else truth
        # Lost buckets make gp slow, and teach little that fewer patterns don't.
        lost, first = rng.uniform(0, 0.6) * (rng.random() < 0.03), int(rng.integers(schedule.sets))
        problems, scales = [], []
        with torch.autocast("cpu", enabled=False):
            for scene in drawn:
                light = (
                    _swept(schedule, scene, first, steps)
                    if sequential
                    else schedule.forward(scene, first)
                )
                readings = self._measure(rng, light.double(), lost, kind in (_VIDEO, _STILL))
                data = Measurements.of(readings, schedule, first)
                posterior = Posterior.fitted(grid.rig, data, TIMINGS[sequential], False)
                starts = [Start(grid, posterior, slice(None))]
                scales.append(1.0 if self.network.sizes.unit_range else abs(starts[0].scale))
                if streamed:
                    starts = [_pushed(starts[0], t, t - pushed.start) for t in pushed]
                problems.append([each.problem(slice(None), scales[-1]) for each in starts])
        if grid is not self._own:
            grid.rig.cache.trim(_CACHED)
        sizes = torch.tensor(scales, device=device).reshape(-1, 1, 1, 1)
        return Batch(
            [_branched(Problem.join(each)) for each in zip(*problems, strict=True)],
            truth.to(device),
            sizes,
            rng.random() < 0.25,
        )

    def _measure(self, rng: Generator, light: Tensor, lost: float, detailed: bool) -> Readings:
        generator = torch.Generator().manual_seed(int(rng.integers(2**32)))
        acquisition, lamp = self.acquisition, 1.0
        if acquisition == Acquisition(Analog()):
            # Against the buckets' spread, which holds the picture, and not against their mean.
            spread = float((light - light.median(1, keepdim=True).values).abs().mean()) * 1.25
            snr = 200 if rng.random() < 0.25 else -14 + 54 * rng.random() ** 1.2
            if rng.random() < self.recipe.noisy_share:
                snr = rng.uniform(-9, 7)
            if detailed and rng.random() < 0.7:  # Detail is gathered only where the light is good.
                snr = rng.uniform(12, 55)
            noise = spread * 10 ** (-snr / 20)
            acquisition = Acquisition(Analog(noise), lost=lost)
            if rng.random() < 0.1 and snr < 60 and noise > 0 <= light.min():  # As much, in photons.
                lamp = float(light.mean()) / noise**2
                acquisition = Acquisition(PhotonCounter(), lost=lost)
        else:
            lamp, acquisition = acquisition.settle(light)
        detector = acquisition.detector
        readings = detector.weigh(acquisition.measure(light * lamp, generator))
        # An analog channel's noise is not told, as it mostly isn't in use.
        return (
            Readings(readings.values) if isinstance(detector, Analog) else readings.scaled(1 / lamp)
        )

    def _rig(self, rng: Generator, number: int | None) -> tuple[int, WorkingGrid]:
        """The user's own, or a kind that `rng` picks and a rig of it: that of `number`, or any."""
        if self._own:
            return _PLAIN, self._own
        recipe = self.recipe
        shares = (
            recipe.video_share * self.network.sizes.long_memory,
            recipe.odd_share,
            recipe.still_share,
        )
        kind = int(np.searchsorted(np.cumsum(shares), rng.random()))
        if number is None:
            number = int(rng.integers(_RIGS if kind == _PLAIN else _SLOW_RIGS[kind]))
        if (kind, number) not in self._rigs:
            rng = np.random.default_rng([self.seed, _RIG, number])
            self._rigs[kind, number] = self._prepare(
                load_patterns(random_rig(rng, recipe.fibre_share))
                if kind == _PLAIN
                else (video_rig, odd_rig, still_rig)[kind](rng)
            )
        return kind, self._rigs[kind, number]

    def _prepare(self, schedule: Schedule) -> WorkingGrid:
        with torch.autocast("cpu", enabled=False):
            return WorkingGrid(
                Rig(schedule, rough=True), self.network.sizes.side, self.network.sizes.long_memory
            )


def _branched(problem: Problem) -> Problem:
    """A batch is kept for its echoes, so its smears must neither change nor grow."""
    return problem._replace(smears=[smear.branch() for smear in problem.smears])


def _pushed(whole: Start, frame: int, earlier: int) -> Start:
    """What `push` starts from at that frame, if `earlier` ones went through the network."""
    posterior = whole.posterior
    so_far = Posterior(posterior.rig, posterior.measured.select(slice(frame + 1)), posterior.fit)
    return Start(whole.grid, so_far, slice(-min(earlier + 1, CORRECTED), None))


def _swept(schedule: Schedule, scene: Tensor, first: int, steps: int) -> Tensor:
    """Buckets under sequential timing, of a scene that was drawn `steps` times a frame."""

    def at(times: Array) -> Tensor:
        return scene[np.rint(steps * (times - first + 0.5)).astype(int)]

    return schedule.sweep(at, range(first, first + len(scene) // steps), steps)


def least_black(scenes: Scenes, frames: int) -> float:
    """The share of its pixels that all but the odd sequence has black."""
    drawn = scenes.draw(range(100), frames, (32, 32)).flatten(1)
    shares = (drawn <= BLACK * drawn.amax(1, keepdim=True)).double().mean(1)
    return round(float(shares.quantile(0.02)), 2)
