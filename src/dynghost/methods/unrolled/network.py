"""The unrolled network: learned refinements in turn with steps back to the buckets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynghost.errors import check_number
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled.data_step import data_step
from dynghost.methods.unrolled.problem import FACTS, Problem
from dynghost.methods.unrolled.refiner import PATCH, Refiner
from dynghost.model import motion


@dataclass(frozen=True)
class Sizes:
    """`unit_range` says that scenes lie in [0, 1]; without it, any units give the same picture."""

    stages: int = 4
    data_steps: int = 4
    fine_width: int = 32
    middle_width: int = 64
    coarse_width: int = 80
    side: int = 48
    unit_range: bool = False

    def __post_init__(self) -> None:
        for name in ("stages", "data_steps"):
            check_number(name, vars(self)[name], 1, 32, whole=True)
        for name in ("fine_width", "middle_width", "coarse_width", "side"):
            check_number(name, vars(self)[name], 8, 512, whole=True)


class Stages(Network):
    """`least_black` is the share of a frame that is black in nearly every training scene."""

    presets: ClassVar[Mapping[str, Sizes]] = {"small": Sizes()}

    def __init__(self, sizes: Sizes, least_black: float = 0.0) -> None:
        super().__init__(sizes, least_black=least_black)
        self.least_black = least_black
        widths = sizes.fine_width, sizes.middle_width // 2 * 2, sizes.coarse_width
        # Each gives a change and a share of the aligned mean; then the error's three sizes
        # for the data step or, from the last, the size of the final error.
        outputs = [5] * (sizes.stages - 1) + [3]
        self.refiners = nn.ModuleList(Refiner(4, FACTS + 2, n, widths) for n in outputs)

    def forward(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """The one computation of training, of a recording and of `push`.

        Returns:
            Frames (S, T, h, w), before their negative part is cut, and the log of their error.
        """
        frames, typical, spread = problem.start, problem.typical, problem.spread
        count, length, height, width = frames.shape
        facts, change, memory = _facts(problem), torch.zeros_like(frames), None
        blur_down = problem.down / problem.down.sum(-1, keepdim=True)
        blur_across = problem.across / problem.across.sum(-2, keepdim=True)
        for stage, refiner in enumerate(self.refiners):
            with _full_precision(frames):
                if stage == 0:
                    shifts = motion.search(frames, problem.lit)
                shifts = motion.refine(frames, problem.lit, shifts)
                toward, detail = (
                    shifts.disagreement(frames),
                    frames - blur_down @ frames @ blur_across,
                )
            # Errors are seen, and changes made, in units of gp's own error.
            seen = [
                _tanh(p) for p in (detail * (0.3 / typical), toward * (0.5 / typical), change / 2)
            ]
            out, memory = refiner(
                _padded([2 * frames - 1, *(3 * p for p in seen)]), facts, memory, length
            )
            out = out[..., :height, :width].float().unflatten(0, (count, length)).unbind(2)
            frames = frames.addcmul(spread, out[0]).addcmul(_tanh(out[1]), 2 * typical * seen[1])
            if stage < len(self.refiners) - 1:
                frames = frames.clamp(0, 1 if self.sizes.unit_range else None)
                sizes = [(out[k + 2] - bias).sigmoid() * 2 for k, bias in enumerate((2, 1, 3))]
                with _full_precision(frames):
                    change = data_step(frames, sizes, shifts, problem, self.sizes.data_steps)
                frames = frames.addcmul(typical, change)
        return frames, spread.log() + out[2]


def _facts(problem: Problem) -> Tensor:
    """What every stage is told, for each patch: gp's error there, and the facts of its window."""
    spreads = _padded([problem.spread, problem.spread / problem.typical])
    error = functional.avg_pool2d(spreads, PATCH).clamp(min=1e-4).log()
    facts = problem.facts.repeat_interleave(problem.start.shape[1], 0)[..., None, None]
    maps = [error[:, :1] / 2 + 1, error[:, 1:], facts.expand(-1, -1, *error.shape[2:])]
    return torch.cat(maps, 1).contiguous(memory_format=torch.channels_last)


def _padded(maps: list[Tensor]) -> Tensor:
    """Maps (S, T, h, w) as one batch of channels, with sides that the U-Net can halve."""
    stacked = torch.stack(maps, 2).flatten(0, 1)
    padding = 0, -stacked.shape[3] % (4 * PATCH), 0, -stacked.shape[2] % (4 * PATCH)
    return functional.pad(stacked, padding, "replicate") if any(padding) else stacked


def _full_precision(frames: Tensor) -> torch.autocast:
    """Training on a GPU is in bfloat16, which is too coarse for the physics."""
    return torch.autocast("cuda" if frames.is_cuda else "cpu", enabled=False)


def _tanh(values: Tensor) -> Tensor:
    """On a CPU the sigmoid is several times quicker."""
    return (2 * values).sigmoid() * 2 - 1
