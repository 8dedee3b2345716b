"""The unrolled network: learned refinements in turn with steps back to the buckets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from dynghost.errors import check_number
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled import follower, maps
from dynghost.methods.unrolled.data_step import Buckets, Covariance, data_step
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.memory import LongMemory
from dynghost.methods.unrolled.problem import FACTS, Problem
from dynghost.methods.unrolled.refiner import Refiner, Sharpener, visits
from dynghost.methods.unrolled.stage import GAINS, Past, changed, seen
from dynghost.model import motion
from dynghost.model.rig import Rig

CORRECTED = 4
"""The frames of a stream, with the newest, that its data step takes."""
_FEW = 400
"""Buckets a frame up to which `Sizes.middle_steps` holds. Halving `general`'s there costs 0.5% in
MSE on validation scenes, and under 2,500 speckles 14%."""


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
    sharp_width: int = 0
    memory_width: int = 0
    follower_width: int = 0
    middle_steps: int = 0

    def __post_init__(self) -> None:
        for name in ("stages", "data_steps"):
            check_number(name, vars(self)[name], 1, 32, whole=True)
        check_number("middle_steps", self.middle_steps, 0, 32, whole=True)
        for name in ("fine_width", "middle_width", "coarse_width", "side"):
            check_number(name, vars(self)[name], 8, 512, whole=True)
        for name in ("sharp_width", "memory_width", "follower_width"):
            check_number(name, vars(self)[name], 8 * bool(vars(self)[name]), 512, whole=True)

    def grid(self, rig: Rig) -> WorkingGrid:
        """Where a network of these sizes works, under that rig's patterns."""
        sharpeners = self.stages * bool(self.sharp_width)
        return WorkingGrid(rig, self.side, bool(self.memory_width), sharpeners)


class Stages(Network):
    """`least_black` is the share of a frame that is black in nearly every training scene.

    Its `memory` and `live_memory`, if it has them, serve patterns that change. They have weights of
    their own, since a refiner that served one set too had a third more MSE on Moving MNIST.
    Its `follower`, if it has one, is a short way through the stages for `push`.
    """

    presets: ClassVar[Mapping[str, Sizes]] = {"small": Sizes()}

    def __init__(self, sizes: Sizes, least_black: float = 0.0) -> None:
        super().__init__(sizes, least_black=least_black)
        self.least_black = least_black
        widths = sizes.fine_width, sizes.middle_width // 2 * 2, sizes.coarse_width
        # Each gives a change and a share of the aligned mean; then the error's three sizes
        # for the data step or, from the last, the size of the final error.
        outputs = [5] * (sizes.stages - 1) + [3]
        self.refiners = nn.ModuleList(Refiner(4, FACTS + 2, n, widths) for n in outputs)
        if sizes.sharp_width:
            # They add to those; the last gives a size too, and each a level for the noise.
            self.sharpeners = nn.ModuleList(
                Sharpener(7, widths[0], max(n, 4) + 1, sizes.sharp_width) for n in outputs
            )
        if sizes.follower_width:
            # It has one size of the error, shares of three other estimates, and two of its guess.
            own = widths[0], widths[1], sizes.follower_width
            self.follower = Refiner(len(GAINS) + 1, FACTS + 4, 8, own)
        if sizes.memory_width:
            widths = sizes.memory_width, sizes.memory_width // 2 * 2 + 32, widths[2]
            self.memory = LongMemory(sizes.stages, widths, sizes.data_steps, False)
            self.live_memory = LongMemory(max(1, sizes.stages - 1), widths, sizes.data_steps, True)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, problem: Problem, past: Past | None = None) -> tuple[Tensor, Tensor]:
        """The one step of training, of a recording and of `push`.

        Args:
            problem: A window of frames.
            past: In a stream. Only the window's last frame is then new, and is added to this.

        Returns:
            The new frames (S, T, h, w), before their negative part is cut, and their error's log.
        """
        if problem.alone:
            return self.memory(problem)
        # A stream's earlier frames have been through the stages already.
        new = slice(-1 if past else 0, None)
        past, last = past or Past(len(self.refiners), 0), len(self.refiners) - 1
        frames, spread, buckets = problem.start[:, new], problem.spread[:, new], problem.buckets
        typical, length, total = buckets.typical, frames.shape[1], problem.start.shape[1]
        facts, change = maps.patch_facts(problem.facts, spread, typical), torch.zeros_like(frames)
        features = finer = None
        stages = [stage for _, stage in visits(len(self.refiners), 1, past.hurried)]
        brief = self.sizes.middle_steps and buckets.values.shape[2] <= _FEW
        middle = stages[1:-2] if brief and not problem.sharp_stages else []
        for stage in stages:
            sharp = last - stage < problem.sharp_stages
            earlier = list(past.finals if stage else past.starts)[-3 * past.hurried :]
            window = torch.cat([*earlier, frames], 1) if earlier else frames
            with maps.full_precision(frames):
                if stage == 0:
                    shifts = motion.search(window, problem.lit)
                if stage < 2 or not earlier:  # Against finished frames the shifts soon settle.
                    shifts = motion.refine(window, problem.lit, shifts)
                    of_new, of_problem = shifts.last(length), shifts.last(total)
                toward = shifts.disagreement(window, of_new)
                if sharp:
                    detail = buckets.detail(frames)
                    pull, misfits = (part[:, new] for part in buckets.pull(window[:, -total:]))
            inputs = seen(frames, buckets, toward, typical * change)
            out, features = self.refiners[stage](inputs, facts, features, length, past.keys[stage])
            out, trusted = maps.unpadded(out, frames), buckets
            if sharp:
                cues = maps.padded([detail * (GAINS[0] / typical), change * GAINS[2], pull / 4])
                inputs = torch.cat([inputs, 3 * maps.compressed(cues)], 1)
                each = inputs, features, misfits.flatten(0, 1), *([] if finer is None else [finer])
                more, finer = maps.in_parts(self.sharpeners[stage], inputs[0, 0].numel(), *each)
                added, extra = maps.unpadded(more, frames).tensor_split([out.shape[2]], 2)
                out = torch.cat([out + added, extra], 2)
                trusted = buckets.doubted(out[:, :, -1].mean((1, 2, 3))[:, None, None])
            out, unchanged = out.unbind(2), frames
            frames = changed(frames, spread, typical, inputs, out)
            if stage < last or sharp:
                logits = out[2:] if stage < last else out[3:4]
                sizes = [
                    (logit - bias).sigmoid() * 2
                    for logit, bias in zip(logits, (2, 1, 3), strict=False)
                ]
                frames = frames.clamp(0, 1 if self.sizes.unit_range else None)
                parts = [frames, *sizes]
                if past.finals.maxlen:
                    before = list(past.refined[stage])[length - total :] if total > length else []
                    past.refined[stage].append(torch.stack(parts).detach())
                    parts = list(torch.cat([*before, torch.stack(parts)], 2))
                with maps.full_precision(frames):
                    covariance = _covariance(buckets, of_problem, *parts[1:])
                    steps = self.sizes.middle_steps if stage in middle else self.sizes.data_steps
                    steps *= problem.effort
                    change = data_step(parts[0], trusted.unsmeared(parts[0]), covariance, steps)
                change = change[:, new]
                frames = frames.addcmul(typical, change)
        past.add(problem.start[:, new], frames, unchanged + toward)
        return frames, spread.log() + out[2]

    def can_follow(self, past: Past) -> bool:
        """True if a stream's next frame may go the `follow` way."""
        return bool(self.sizes.follower_width) and len(past.finals) >= follower.LEADING

    def follow(self, problem: Problem, past: Past, guess: follower.Guess) -> tuple[Tensor, Tensor]:
        """As `forward`, for a stream's newest frame alone, in a third of the time."""
        white = 1 if self.sizes.unit_range else None
        return follower.follow(problem, past, guess, (self.follower, self.refiners[-1]), white)


def _covariance(
    buckets: Buckets, shifts: motion.Shifts, own: Tensor, *shared: Tensor
) -> Covariance:
    """Of an error in three parts: each frame's own, one that moves with the scene, and a still one.

    Through the second, frames that move against each other sharpen each other. The arguments are
    the parts' deviations in each pixel.
    """
    if not shared:
        return buckets.own(own)
    moving, still = shared

    def covariance(fields: Tensor) -> Tensor:
        parts = own * fields, shifts.gather(moving * fields), (still * fields).sum(1, keepdim=True)
        alone, moved, stays = buckets.even(torch.cat(parts, 1)).tensor_split([-2, -1], 1)
        return (own * alone).addcmul_(moving, shifts.spread(moved)).addcmul_(still, stays)

    return covariance
