"""The steps of a stage: what the U-Net sees, and what becomes of its output."""

from collections import deque
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.methods.unrolled import motion
from dynghost.methods.unrolled.data_step import correction
from dynghost.methods.unrolled.problem import Optics, Problem
from dynghost.methods.unrolled.refiner import PATCH

if TYPE_CHECKING:
    from dynghost.methods.unrolled.network import Unrolled


class Passage:
    """One problem's way through the stages, and what each hands to the next."""

    def __init__(self, network: "Unrolled", problem: Problem) -> None:
        self.network, self.problem = network, problem
        height, width = problem.start.shape[2:]
        self._padding = (0, -width % (4 * PATCH), 0, -height % (4 * PATCH))
        spreads = self._padded([problem.spread, problem.spread / problem.typical])
        doubt = functional.avg_pool2d(spreads, PATCH).clamp(min=1e-4).log()
        facts = problem.facts.repeat_interleave(problem.start.shape[1], 0)[..., None, None]
        maps = [doubt[:, :1] / 2 + 1, doubt[:, 1:], facts.expand(-1, -1, *doubt.shape[2:])]
        self._facts = torch.cat(maps, 1).contiguous(memory_format=torch.channels_last)
        self._blur_down = problem.down / problem.down.sum(-1, keepdim=True)
        self._blur_across = problem.across / problem.across.sum(-2, keepdim=True)
        self.change = torch.zeros_like(problem.start)
        self._memory: Tensor | None = None

    def refine(
        self, stage: int, frames: Tensor, toward: Tensor, past: deque[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Better frames; and their error's three sizes or, from the last stage, its log.

        `toward` leads from each frame to the mean of all, aligned. `past` is `AcrossFrames`'.
        """
        typical, spread = self.problem.typical, self.problem.spread
        count, length, height, width = frames.shape
        with full_precision(frames):
            detail = frames - self._blur_down @ frames @ self._blur_across
        # Errors are seen, and changes made, in units of gp's own error.
        relative = [detail * (0.3 / typical), toward * (0.5 / typical), 0.5 * self.change]
        seen = [_tanh(part) for part in relative]
        maps = self._padded([2 * frames - 1, *(3 * part for part in seen)])
        refiner = self.network.refiners[stage]
        out, self._memory = refiner(maps, self._facts, self._memory, length, past)
        out = out[..., :height, :width].float().unflatten(0, (count, length)).unbind(2)
        frames = frames.addcmul(spread, out[0]).addcmul(_tanh(out[1]), 2 * typical * seen[1])
        if stage == len(self.network.refiners) - 1:
            return frames, [spread.log() + out[2]]
        frames = frames.clamp(0, 1 if self.network.sizes.unit_range else None)
        return frames, [(out[k + 2] - bias).sigmoid() * 2 for k, bias in enumerate((2, 1, 3))]

    def correct(
        self, frames: Tensor, errors: list[Tensor], shifts: motion.Shifts, optics: Optics
    ) -> Tensor:
        steps = self.network.sizes.data_steps
        with full_precision(frames):
            self.change = correction(frames, errors, shifts, self.problem, optics, steps)
        return frames.addcmul(self.problem.typical, self.change)

    def _padded(self, maps: list[Tensor]) -> Tensor:
        stacked = torch.stack(maps, 2).flatten(0, 1)
        return (
            functional.pad(stacked, self._padding, "replicate") if any(self._padding) else stacked
        )


def full_precision(frames: Tensor) -> torch.autocast:
    """Training on a GPU is in bfloat16, which is too coarse for the physics."""
    return torch.autocast("cuda" if frames.is_cuda else "cpu", enabled=False)


def _tanh(values: Tensor) -> Tensor:
    """On a CPU the sigmoid is several times quicker."""
    return (2 * values).sigmoid() * 2 - 1
