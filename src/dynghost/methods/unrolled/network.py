"""The unrolled network: learned refinements in turn with steps back to the buckets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynghost.errors import check_number
from dynghost.methods.base import Method
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled import motion
from dynghost.methods.unrolled.data_step import correction
from dynghost.methods.unrolled.method import UnrolledMethod
from dynghost.methods.unrolled.problem import FACTS, Optics, Problem
from dynghost.methods.unrolled.refiner import PATCH, Refiner
from dynghost.patterns import Schedule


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


class Unrolled(Network):
    """`least_black` is the share of a frame that is black in nearly every training scene."""

    name = "unrolled"
    presets: ClassVar[Mapping[str, Sizes]] = {"small": Sizes()}

    def __init__(self, sizes: Sizes, least_black: float = 0.0) -> None:
        super().__init__(sizes, least_black=least_black)
        self.least_black = least_black
        widths = sizes.fine_width, sizes.middle_width // 2 * 2, sizes.coarse_width
        # Each gives a change and a share of the aligned mean; then the error's three sizes
        # for the data step or, from the last, the size of the final error.
        outputs = [5] * (sizes.stages - 1) + [3]
        self.refiners = nn.ModuleList(Refiner(4, FACTS + 2, n, widths) for n in outputs)

    def forward(self, problem: Problem, optics: Optics) -> tuple[Tensor, Tensor]:
        """Frames (S, T, h, w), before their negative part is cut, and the log of their error."""
        frames, typical, spread = problem.start, problem.typical, problem.spread
        (count, length), (height, width) = frames.shape[:2], frames.shape[2:]
        padding = (0, -width % (4 * PATCH), 0, -height % (4 * PATCH))

        def padded(maps: list[Tensor]) -> Tensor:
            stacked = torch.stack(maps, 2).flatten(0, 1)
            return functional.pad(stacked, padding, "replicate") if any(padding) else stacked

        doubt = (
            functional.avg_pool2d(padded([spread, spread / typical]), PATCH).clamp(min=1e-4).log()
        )
        facts = problem.facts.repeat_interleave(length, 0)[..., None, None]
        facts = torch.cat(
            [doubt[:, :1] / 2 + 1, doubt[:, 1:], facts.expand(-1, -1, *doubt.shape[2:])], 1
        )
        facts = facts.contiguous(memory_format=torch.channels_last)
        blur_down = problem.down / problem.down.sum(-1, keepdim=True)
        blur_across = problem.across / problem.across.sum(-2, keepdim=True)

        change, memory = torch.zeros_like(frames), None
        for stage, refiner in enumerate(self.refiners):
            with torch.autocast(frames.device.type, enabled=False):
                if stage == 0:
                    shifts = motion.search(frames, optics.lit)
                shifts = motion.refine(frames, optics.lit, shifts)
                toward = shifts.disagreement(frames)
                detail = frames - blur_down @ frames @ blur_across
            # Errors are seen, and changes made, in units of gp's own error.
            relative = [detail * (0.3 / typical), toward * (0.5 / typical), 0.5 * change]
            maps = padded([2 * frames - 1, *(3 * part.tanh() for part in relative)])
            out, memory = refiner(maps, facts, memory, length)
            out = out[..., :height, :width].float().unflatten(0, (count, length)).unbind(2)
            frames = frames.addcmul(spread, out[0]).addcmul(
                out[1].tanh(), 2 * typical * relative[1].tanh()
            )
            if stage < len(self.refiners) - 1:
                frames = frames.clamp(0, 1 if self.sizes.unit_range else None)
                sizes = [(out[k + 2] - bias).sigmoid() * 2 for k, bias in enumerate((2, 1, 3))]
                with torch.autocast(frames.device.type, enabled=False):
                    change = correction(
                        frames, sizes, shifts, problem, optics, self.sizes.data_steps
                    )
                frames = frames.addcmul(typical, change)
        return frames, spread.log() + out[2]

    def prepare(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)
