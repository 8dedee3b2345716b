"""The unrolled network: learned refinements in turn with steps back to the buckets."""

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynghost.errors import check_number
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled.data_step import data_step
from dynghost.methods.unrolled.grid import LIFETIMES
from dynghost.methods.unrolled.problem import FACTS, Problem
from dynghost.methods.unrolled.refiner import PATCH, LongMemory, Refiner
from dynghost.model import motion
from dynghost.model.flow import Flow

CORRECTED = 4
"""The frames of a stream, with the newest, that its data step takes."""


@dataclass(frozen=True)
class Sizes:
    """docs/training.md explains each. The defaults are those of models that don't store one."""

    stages: int = 4
    data_steps: int = 4
    fine_width: int = 32
    middle_width: int = 64
    coarse_width: int = 80
    side: int = 48
    unit_range: bool = False
    long_memory: bool = False

    def __post_init__(self) -> None:
        for name in ("stages", "data_steps"):
            check_number(name, vars(self)[name], 1, 32, whole=True)
        for name in ("fine_width", "middle_width", "coarse_width", "side"):
            check_number(name, vars(self)[name], 8, 512, whole=True)


class Past:
    """What the stages made of the last `length` frames of a stream, which stand as they are.

    Attributes:
        starts, finals: Those frames before and after, each (S, 1, h, w).
        keys: For each stage, what its attention reads.
        refined: For each stage, what went into its data step.
        hurried: Leave out a stage, and align fewer frames.
    """

    def __init__(self, stages: int, length: int = 7) -> None:
        self.starts, self.finals, *self.keys = (
            deque[Tensor](maxlen=length) for _ in range(stages + 2)
        )
        self.refined, self.hurried = [deque[Tensor](maxlen=length) for _ in range(stages)], False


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
        if sizes.long_memory:
            self.memories = nn.ModuleList(
                LongMemory(copy.deepcopy(refiner), 3, 3 + len(LIFETIMES), widths[0])
                for refiner in self.refiners
            )

    def forward(self, problem: Problem, past: Past | None = None) -> tuple[Tensor, Tensor]:
        """The one step of training, of a recording and of `push`.

        Args:
            problem: A window of frames.
            past: In a stream. Only the window's last frame is then new, and is added to this.

        Returns:
            The new frames (S, T, h, w), before their negative part is cut, and their error's log.
        """
        new = slice(None) if past is None else slice(-1, None)
        last = len(self.refiners) - 1
        # A stream's earlier frames have been through the stages already.
        middle = [*range(1, last)] * (1 if past else problem.rounds)
        past = past or Past(len(self.refiners), 0)
        frames, spread, typical = problem.start[:, new], problem.spread[:, new], problem.typical
        count, length, height, width = frames.shape
        facts, change, memory = _facts(problem, spread), torch.zeros_like(frames), None
        remembers, flow = problem.lasting is not None, None
        blur_down = problem.down / problem.down.sum(-1, keepdim=True)
        blur_across = problem.across / problem.across.sum(-2, keepdim=True)

        def unpadded(maps: Tensor) -> tuple[Tensor, ...]:
            return maps[..., :height, :width].float().unflatten(0, (count, length)).unbind(2)

        for stage in [0, *middle, last] if last else [0]:
            if past.hurried and 1 < stage == last - 1:
                continue
            earlier = list(past.finals if stage else past.starts)[-3 * past.hurried :]
            window = torch.cat([*earlier, frames], 1) if earlier else frames
            with _full_precision(frames):
                if stage == 0:
                    shifts = motion.search(window, problem.lit)
                if stage < 2 or not earlier:  # Against finished frames the shifts soon settle.
                    shifts = motion.refine(window, problem.lit, shifts)
                if remembers:
                    flow = Flow.of(window, problem.regions, 1 if flow else 3, flow)
                    around = _around(window, flow)
                toward = shifts.disagreement(window)[:, new]
                detail = frames - blur_down @ frames @ blur_across
            # Errors are seen, and changes made, in units of gp's own error.
            seen = [
                _tanh(p) for p in (detail * (0.3 / typical), toward * (0.5 / typical), change / 2)
            ]
            refiner = self.refiners[stage]
            if remembers:
                long = cast(LongMemory, self.memories[stage])
                around = [_tanh(part[:, new] * (0.5 / typical)) for part in around]
                refiner, cues = long.refiner, long(3 * _padded(around))
                memory = cues if memory is None else memory + cues
            maps = _padded([2 * frames - 1, *(3 * part for part in seen)])
            maps, memory = refiner(maps, facts, memory, length, past.keys[stage])
            out = unpadded(maps)
            frames = frames.addcmul(spread, out[0]).addcmul(_tanh(out[1]), 2 * typical * seen[1])
            sizes = [
                (out[2 + k] - bias).sigmoid() * 2
                for k, bias in enumerate((2, 1, 3) * (stage < last))
            ]
            if remembers:
                more = unpadded(long.maps(memory))
                for share, difference in zip(more, around, strict=False):
                    frames = frames.addcmul(_tanh(share), 2 * typical * difference)
                sizes += [(part - 2).sigmoid() * 2 for part in more[len(around) :]]
            if stage < last:
                frames = frames.clamp(0, 1 if self.sizes.unit_range else None)
                parts, known = [frames, *sizes], problem.start.shape[1] - length
                before = list(past.refined[stage])[-known:] if known else []
                if past.finals.maxlen:
                    past.refined[stage].append(torch.stack(parts).detach())
                    parts = list(torch.cat([*before, torch.stack(parts)], 2))
                with _full_precision(frames):
                    moves = shifts.last(known + length), flow and flow.last(known + length)
                    change = data_step(parts[0], parts[1:], *moves, problem, self.sizes.data_steps)
                change = change[:, new]
                frames = frames.addcmul(typical, change)
        past.starts.append(problem.start[:, new])
        past.finals.append(frames.detach().relu())
        return frames, spread.log() + out[2]


def _around(frames: Tensor, flow: Flow) -> list[Tensor]:
    """From each frame half way to the one before and the one after, moved; and to the mean."""
    moved = flow.from_before(frames), flow.from_after(frames)
    return [(other - frames) / 2 for other in moved] + [frames.mean(1, True) - frames]


def _facts(problem: Problem, spread: Tensor) -> Tensor:
    """What every stage is told, for each patch: gp's error there, and the facts of its window."""
    error = functional.avg_pool2d(_padded([spread, spread / problem.typical]), PATCH)
    error = error.clamp(min=1e-4).log()
    facts = problem.facts.repeat_interleave(spread.shape[1], 0)[..., None, None]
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
