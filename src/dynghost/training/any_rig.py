"""Training `unrolled`, which must serve any patterns at any noise."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dynghost import metrics
from dynghost.methods.unrolled.follower import guess
from dynghost.methods.unrolled.memory import Recall
from dynghost.methods.unrolled.method import Unrolled
from dynghost.methods.unrolled.run import BLACK
from dynghost.methods.unrolled.stage import Past
from dynghost.patterns.grids import enlarge
from dynghost.scenes import Scenes
from dynghost.training.batch_queue import BatchQueue
from dynghost.training.batches import Batch, Batches, with_fresh_smears
from dynghost.training.machines import process_count
from dynghost.training.task import TrainingTask

_MODE_SEED = 4
"""Keeps the draws of how a batch is run apart from the run's other random numbers."""
_HURRIED_SHARE = 0.2
"""The share of streams that leave out a stage, as a slow machine's do."""
_COVERAGE, _COVERAGE_Z = 0.9, 1.645
"""The share of errors that the intervals should hold, and their half-width in σ."""
_GOOD_ENOUGH, _EXACT = 0.03, 1e-7
"""The loss flattens below the recipe's `mse_floor`, or that share of gp's MSE if it is less."""


class AnyRigTask(TrainingTask[Unrolled]):
    """Each batch has its own patterns and noise, and `gp`'s answer for the network to improve.

    The loss is log(MSE + floor) + w (1 − SSIM), and a term that teaches the map of errors.

    Args:
        batches: Makes them.
        workers: How many processes draw them ahead.
    """

    def __init__(self, batches: Batches, workers: int = 0) -> None:
        super().__init__(batches.recipe, batches.seed)
        self.batches, self._queue = (
            batches,
            BatchQueue(batches.draw, self.recipe.echoes, self.seed, workers),
        )
        self.network = Unrolled(batches.sizes, least_black(batches.training, self.recipe.frames))
        self._next: int | None = None

    def loss(self, number: int, progress: float, device: torch.device) -> Tensor:
        stride = process_count()
        if number != self._next:
            self._steps = self._queue.steps(number, stride, device)
        with torch.autocast("cpu", enabled=False):
            batch, self._next = next(self._steps), number + stride
        live, hurried = np.random.default_rng([self.seed, _MODE_SEED, number]).random(2)
        live = batch.problems[0].alone is not None and live < self.recipe.stream_share
        frames, log_error = self._run(batch, live, hurried < _HURRIED_SHARE)
        # Below zero is as good as zero only where the scene is black.
        frames = torch.where(batch.truth > 0, frames, frames.relu())
        # SSIM is costly, and frames are alike.
        some = slice(number % min(4, frames.shape[1]), None, 4)
        similarity = metrics.ssim(frames[:, some], batch.truth[:, some], self.recipe.ssim_window)

        # The pinball loss puts the error map at the 90% point of the error.
        least = 0.005 * batch.problems[-1].buckets.typical * batch.scales
        error = (frames[:, some].detach().relu() - batch.truth[:, some]).abs() / _COVERAGE_Z + least
        with torch.autocast(device.type, enabled=False):
            expected = enlarge(log_error[:, some], (error.shape[-2], error.shape[-1]))
        miss = error.log() - expected - batch.scales.log()
        pinball = torch.maximum(_COVERAGE * miss, (_COVERAGE - 1) * miss).mean()

        # A stream's first frames are bound to be poor, and must not drown out the rest.
        errors = metrics.mse(frames, batch.truth)
        errors = errors if live else errors.mean(-1, keepdim=True)
        floor = (_GOOD_ENOUGH * batch.start_errors + _EXACT).clamp(max=self.recipe.mse_floor)
        loss = self._fidelity(errors + floor, similarity) + 0.3 * pinball
        if stride > 1:  # Not every batch uses every layer, but all must have a gradient for each.
            loss = loss + sum(0 * weights.flatten()[0] for weights in self.network.parameters())
        return loss

    def validation_results(
        self, count: int, device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for index in range(count):
            with torch.autocast("cpu", enabled=False):
                batch = self.batches.validation_batch(index).to(device)
            yield self._run(batch)[0][0], batch.truth[0]

    def validation_loss(self, frames: Tensor, truth: Tensor) -> Tensor:
        errors = metrics.mse(frames, truth).mean(-1) + self.recipe.mse_floor
        return self._fidelity(errors, metrics.ssim(frames, truth, self.recipe.ssim_window))

    def _fidelity(self, errors: Tensor, similarity: Tensor) -> Tensor:
        """With the log, noisy sequences don't drown out clean ones."""
        return errors.log().mean() + self.recipe.ssim_weight * (1 - similarity.mean())

    def _run(
        self, batch: Batch, live: bool = False, hurried: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The network's frames (S, T, H, W), and the log of their errors on its own grid."""
        problems, network = [with_fresh_smears(problem) for problem in batch.problems], self.network
        if live:
            (recall := Recall()).hurried = hurried
            results = [network.live_memory(problems[0], recall)]
        elif len(problems) > 1:
            (past := Past(network.sizes.stages)).hurried = hurried
            results = []
            for problem in problems:
                if network.can_follow(past) and not (hurried or problem.sharp_stages):
                    results.append(network.follow(one := problem.newest(), past, guess(one, past)))
                else:
                    results.append(network(problem, past))
        else:
            results = [network(problems[0])]
        frames, log_error = (torch.cat(parts, 1) for parts in zip(*results, strict=True))
        with torch.autocast(frames.device.type, enabled=False):
            shape = batch.truth.shape[-2], batch.truth.shape[-1]
            return enlarge(frames * batch.scales, shape), log_error


def least_black(scenes: Scenes, frames: int) -> float:
    """The share of black pixels that 98% of these scenes' sequences have at least."""
    drawn = scenes.draw(range(100), frames, (32, 32)).flatten(1)
    shares = (drawn <= BLACK * drawn.amax(1, keepdim=True)).double().mean(1)
    return round(float(shares.quantile(0.02)), 2)
