"""The course of `unrolled`, which must serve any patterns at any noise."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dynghost import metrics
from dynghost.detectors import Acquisition, Analog, Readings
from dynghost.errors import InputError
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.method import Unrolled
from dynghost.methods.unrolled.network import Sizes
from dynghost.methods.unrolled.problem import Problem, Start
from dynghost.methods.unrolled.run import BLACK
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Schedule, load_patterns
from dynghost.patterns.grids import coarse_grid, enlarge
from dynghost.scenes import Scenes
from dynghost.training.course import Course
from dynghost.training.recipes import Recipe
from dynghost.training.rigs import SIDE, random_rig

_RIGS, _VALIDATION_RIGS = 64, 8
_RIG, _BATCH, _VALIDATION = range(3)
_COVERAGE, _COVERAGE_Z = 0.9, 1.645


class Batch(NamedTuple):
    problem: Problem
    truth: Tensor
    scales: Tensor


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
        self._rigs: dict[int, tuple[Schedule, WorkingGrid]] = {}
        self._own = None
        if schedule is not None:
            acquisition.detector.check_patterns(schedule.operator)
            side = round(SIDE * max(1, math.sqrt(schedule.count / 400)))
            coarse = schedule.operator.coarse(coarse_grid(schedule.shape, side))
            self._own = self._prepare(Schedule(coarse, schedule.sets))
        elif acquisition != Acquisition(Analog()):
            raise InputError(
                "unrolled trains on random rigs at every noise level; "
                "to choose the detector or the noise, give --patterns too"
            )

    def loss(self, number: int, progress: float, device: torch.device) -> Tensor:
        recipe, rng = self.recipe, np.random.default_rng([self.seed, _BATCH, number])
        length = recipe.frames
        if recipe.short_clips and rng.random() < 0.2:
            length = max(1, length >> int(rng.choice([1, 2, 3, 3])))
        count = max(1, min(recipe.batch_frames // length, 8))
        indices = range(8 * number, 8 * number + count)
        batch = self._batch(rng, int(rng.integers(_RIGS)), self.training, indices, length, device)
        frames, log_error = self._run(batch)
        # Below zero is as good as zero only where the scene is black.
        frames = torch.where(batch.truth > 0, frames, frames.relu())
        some = slice(number % min(4, length), None, 4)  # SSIM is costly, and frames are alike.
        similarity = metrics.ssim(frames[:, some], batch.truth[:, some], recipe.ssim_window)

        # The pinball loss puts the error map at the 90% point of the error.
        least = 0.02 * batch.problem.typical * batch.scales
        error = (frames[:, some].detach().relu() - batch.truth[:, some]).abs() / _COVERAGE_Z + least
        miss = error.log() - enlarge(log_error[:, some], error.shape[-2:]) - batch.scales.log()  # type: ignore[arg-type]
        pinball = torch.maximum(_COVERAGE * miss, (_COVERAGE - 1) * miss).mean()
        return self._fidelity(frames, batch.truth, similarity) + 0.3 * pinball

    def trials(self, count: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for index in range(count):
            rng = np.random.default_rng([self.seed, _VALIDATION, index])
            rig = _RIGS + index % _VALIDATION_RIGS
            indices = range(index, index + 1)
            batch = self._batch(rng, rig, self.validation, indices, self.recipe.frames, device)
            yield self._run(batch)[0][0], batch.truth[0]

    def score(self, frames: Tensor, truth: Tensor) -> Tensor:
        return self._fidelity(frames, truth, metrics.ssim(frames, truth, self.recipe.ssim_window))

    def _fidelity(self, frames: Tensor, truth: Tensor, similarity: Tensor) -> Tensor:
        """With the log, noisy sequences don't drown out clean ones."""
        errors = metrics.mse(frames, truth).mean(-1) + self.recipe.mse_floor
        return errors.log().mean() + self.recipe.ssim_weight * (1 - similarity.mean())

    def _run(self, batch: Batch) -> tuple[Tensor, Tensor]:
        frames, log_error = self.network(batch.problem)
        with torch.autocast(frames.device.type, enabled=False):
            shape = batch.truth.shape[-2], batch.truth.shape[-1]
            return enlarge(frames * batch.scales, shape), log_error

    def _batch(
        self,
        rng: Generator,
        rig: int,
        scenes: Scenes,
        indices: range,
        length: int,
        device: torch.device,
    ) -> Batch:
        schedule, grid = self._own or self._rig(rig)
        if rng.random() < self.recipe.fast_share:
            speed = 50 ** rng.random() * scenes.staging.scale
            scenes = scenes.restaged(motion="any", speed=speed)
        start = int(rng.integers(self.recipe.frames - length + 1))
        truth = scenes.excerpts(
            indices, self.recipe.frames, range(start, start + length), schedule.shape
        )
        # Lost buckets make gp slow, and teach little that fewer patterns don't.
        lost = rng.uniform(0, 0.6) * (rng.random() < 0.03)
        problems, scales, grid.device = [], [], device
        with torch.autocast("cpu", enabled=False):
            for scene in truth:
                readings = self._measure(rng, schedule.forward(scene).double(), lost)
                data = Measurements.of(readings, schedule)
                gp = Start(grid, Posterior.fitted(grid.rig, data, "frozen", False), slice(None))
                scales.append(1.0 if self.network.sizes.unit_range else abs(gp.scale))
                problems.append(gp.problem(slice(None), scales[-1]))
        sizes = torch.tensor(scales, device=device).reshape(-1, 1, 1, 1)
        return Batch(Problem.join(problems), truth.to(device), sizes)

    def _measure(self, rng: Generator, light: Tensor, lost: float) -> Readings:
        generator = torch.Generator().manual_seed(int(rng.integers(2**32)))
        acquisition, lamp = self.acquisition, 1.0
        if acquisition == Acquisition(Analog()):
            # Against the buckets' spread, which holds the picture, and not against their mean.
            spread = float((light - light.median(1, keepdim=True).values).abs().mean()) * 1.25
            snr = 200 if rng.random() < 0.25 else -14 + 54 * rng.random() ** 1.2
            if rng.random() < self.recipe.noisy_share:
                snr = rng.uniform(-9, 7)
            acquisition = Acquisition(Analog(spread * 10 ** (-snr / 20)), lost=lost)
        else:
            lamp, acquisition = acquisition.settle(light)
        detector = acquisition.detector
        readings = detector.weigh(acquisition.measure(light * lamp, generator))
        # An analog channel's noise is not told, as it mostly isn't in use.
        return (
            Readings(readings.values) if isinstance(detector, Analog) else readings.scaled(1 / lamp)
        )

    def _rig(self, number: int) -> tuple[Schedule, WorkingGrid]:
        if number not in self._rigs:
            rng = np.random.default_rng([self.seed, _RIG, number])
            patterns = load_patterns(random_rig(rng, self.recipe.fibre_share))
            self._rigs[number] = self._prepare(patterns)
        return self._rigs[number]

    def _prepare(self, schedule: Schedule) -> tuple[Schedule, WorkingGrid]:
        with torch.autocast("cpu", enabled=False):
            return schedule, WorkingGrid(Rig(schedule), self.network.sizes.side, self.network.sizes.long_memory)


def least_black(scenes: Scenes, frames: int) -> float:
    """The share of its pixels that all but the odd sequence has black."""
    drawn = scenes.draw(range(100), frames, (32, 32)).flatten(1)
    shares = (drawn <= BLACK * drawn.amax(1, keepdim=True)).double().mean(1)
    return round(float(shares.quantile(0.02)), 2)
