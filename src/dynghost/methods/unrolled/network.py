"""The unrolled network: learned refinements in turn with steps back to the buckets."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from dynghost.errors import check_number
from dynghost.methods.networks.base import Network
from dynghost.methods.unrolled import maps
from dynghost.methods.unrolled.data_step import Buckets, Covariance, data_step
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.guess import Guess, guess
from dynghost.methods.unrolled.memory import LongMemory
from dynghost.methods.unrolled.problem import FACTS, Problem
from dynghost.methods.unrolled.refiner import Refiner, Sharpener, visits
from dynghost.model import motion
from dynghost.model.rig import Rig

CORRECTED = 4
"""The frames of a stream, with the newest, that its data step takes."""
_GAINS = 0.3, 0.5, 0.5, 0.5, 0.3
"""Of what a stage sees: the detail, the way to the aligned mean and the last change. The follower
also sees the ways to gp's frame and to the unmoved one."""
_FOLLOWER_STEPS = 3
_LEADING = 2
"""A stream's first frames, which go through all the stages."""
_RENEWED = 0.25
"""The newest frame's share in `Past.mean`, which then weighs about as the mean of 8 frames does."""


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

    def __post_init__(self) -> None:
        for name in ("stages", "data_steps"):
            check_number(name, vars(self)[name], 1, 32, whole=True)
        for name in ("fine_width", "middle_width", "coarse_width", "side"):
            check_number(name, vars(self)[name], 8, 512, whole=True)
        for name in ("sharp_width", "memory_width", "follower_width"):
            check_number(name, vars(self)[name], 8 * bool(vars(self)[name]), 512, whole=True)

    def grid(self, rig: Rig) -> WorkingGrid:
        """Where a network of these sizes works, under that rig's patterns."""
        return WorkingGrid(rig, self.side, bool(self.memory_width), bool(self.sharp_width))


class Past:
    """What the stages made of the last `length` frames of a stream, which stand as they are.

    Attributes:
        starts, finals: Those frames before and after, each (S, 1, h, w).
        keys: For each stage and then the follower, what its attention reads.
        refined: For each stage, what went into its data step.
        mean: A running mean of the finals, aligned to the last.
        hurried: Leave out a stage, and align fewer frames.
    """

    def __init__(self, stages: int, length: int = 7) -> None:
        self.starts, self.finals, *self.keys = (
            deque[Tensor](maxlen=length) for _ in range(stages + 3)
        )
        self.refined, self.hurried = [deque[Tensor](maxlen=length) for _ in range(stages)], False
        self.mean = torch.empty(0)

    def skip(self, refined: Tensor) -> None:
        """A frame passes the early stages by. The follower's `refined` stands for theirs."""
        for each in self.refined:
            each.append(refined)
        for keys in self.keys[:-2]:
            keys.clear()


class Stages(Network):
    """`least_black` is the share of a frame that is black in nearly every training scene.

    Its `memory` and `live_memory`, if it has them, serve patterns that change. They have weights of
    their own, since a refiner that served one set too had a third more MSE on Moving MNIST.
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
            # Also shares of three other estimates, and one size of the error.
            own = widths[0], widths[1], sizes.follower_width
            self.follower = Refiner(len(_GAINS) + 1, FACTS + 4, 6, own)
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
        for _, stage in visits(len(self.refiners), 1, past.hurried):
            sharp = last - stage < problem.sharp_stages
            earlier = list(past.finals if stage else past.starts)[-3 * past.hurried :]
            window = torch.cat([*earlier, frames], 1) if earlier else frames
            with maps.full_precision(frames):
                if stage == 0:
                    shifts = motion.search(window, problem.lit)
                if stage < (2 if earlier else 3):  # Against finished frames they settle sooner.
                    shifts = motion.refine(window, problem.lit, shifts)
                    of_new, of_problem = shifts.last(length), shifts.last(total)
                toward = shifts.disagreement(window, of_new)
                if sharp:
                    pull, misfits = (part[:, new] for part in buckets.pull(window[:, -total:]))
            inputs, parts = _inputs(frames, buckets, toward, typical * change)
            out, features = self.refiners[stage](inputs, facts, features, length, past.keys[stage])
            out, trusted = maps.unpadded(out, frames), buckets
            if sharp:
                cues = maps.padded([parts[:, :, 0], parts[:, :, 2], pull / 4])
                inputs = torch.cat([inputs, 3 * maps.compressed(cues)], 1)
                each = inputs, features, misfits.flatten(0, 1), *([] if finer is None else [finer])
                more, finer = maps.in_parts(self.sharpeners[stage], inputs[0, 0].numel(), *each)
                added, extra = maps.unpadded(more, frames).tensor_split([out.shape[2]], 2)
                out = torch.cat([out + added, extra], 2)
                trusted = buckets.doubted(out[:, :, -1].mean((1, 2, 3))[:, None, None])
            out, mean = out.unbind(2), frames + toward
            frames = _changed(frames, spread, typical, inputs, out)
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
                    steps = problem.effort * self.sizes.data_steps
                    change = data_step(parts[0], trusted.unsmeared(parts[0]), covariance, steps)
                change = change[:, new]
                frames = frames.addcmul(typical, change)
        past.starts.append(problem.start[:, new])
        past.finals.append(frames.detach().relu())
        past.mean = mean.detach()
        return frames, spread.log() + out[2]

    def can_follow(self, past: Past) -> bool:
        return bool(self.sizes.follower_width) and len(past.finals) >= _LEADING

    def guess(self, problem: Problem, past: Past) -> Guess:
        """What `follow` starts from, for the problem of one frozen frame, without fine layers."""
        with torch.no_grad(), maps.full_precision(problem.start):
            return guess(problem, past.starts[-1], past.finals[-1], past.mean)

    def follow(self, problem: Problem, past: Past, guessed: Guess) -> tuple[Tensor, Tensor]:
        """As `forward`, for a stream's newest frame alone, in a third of the time.

        The frame before holds what the early stages found. So one U-Net, the follower, takes the
        place of all but the last, and one short data step that of theirs.
        """
        buckets, spread, frames = problem.buckets, problem.spread, guessed.frames
        typical, facts = buckets.typical, problem.patch_facts
        others = guessed.pull, problem.start - frames, guessed.unmoved
        inputs, _ = _inputs(frames, buckets, guessed.mean - frames, *others)
        misfits = guessed.misfits[:, :, None].expand(*facts.shape[:3], -1)
        out, features = self.follower(
            inputs, torch.cat([facts, misfits], 3), None, 1, past.keys[-1]
        )
        out = maps.unpadded(out, frames)
        frames = _changed(frames, spread, typical, inputs, out.unbind(2))
        frames = frames + (maps.tanh(out[:, :, 3:]) * torch.stack(others, 2)).sum(2)
        frames = frames.clamp(0, 1 if self.sizes.unit_range else None)
        size = (out[:, :, 2].sigmoid()) * 2
        with maps.full_precision(frames):
            change = typical * data_step(frames, buckets, buckets.own(size), _FOLLOWER_STEPS)
        past.skip(torch.stack([frames, *[size * 3**-0.5] * 3]).detach())
        frames = frames + change
        inputs, _ = _inputs(frames, buckets, guessed.mean - frames, change)
        out, _ = self.refiners[-1](inputs, facts, features, 1, past.keys[-2])
        out = maps.unpadded(out, frames).unbind(2)
        frames = _changed(frames, spread, typical, inputs, out)
        past.starts.append(problem.start)
        past.finals.append(frames.detach().relu())
        past.mean = guessed.mean.lerp(past.finals[-1], _RENEWED)
        return frames, spread.log() + out[2]


def _inputs(frames: Tensor, buckets: Buckets, *ways: Tensor) -> tuple[Tensor, Tensor]:
    """A U-Net's input, and its maps (S, T, C, h, w) before they were limited.

    Their detail, and the `ways` to other estimates, are seen in units of gp's own error.
    """
    with maps.full_precision(frames):
        parts = torch.stack([buckets.detail(frames), *ways], 2)
    gains = frames.new_tensor(_GAINS[: parts.shape[2]])[:, None, None]
    parts = parts * (gains / buckets.typical[:, None])
    # That is 2 x − 1 of the frames, and 3 tanh(x) of the rest.
    halves = torch.cat([frames[:, :, None], (parts + parts).sigmoid()], 2)
    signed = (halves + halves).sub_(1)
    signed[:, :, 1:] *= 3
    return maps.padded(signed), parts


def _changed(
    frames: Tensor, spread: Tensor, typical: Tensor, inputs: Tensor, out: Sequence[Tensor]
) -> Tensor:
    """With a U-Net's own change, and the share that it takes of the way to the aligned mean."""
    toward = maps.unpadded(inputs[:, 2], frames)
    return frames.addcmul(spread, out[0]).addcmul_(maps.tanh(out[1]), typical * toward, value=2 / 3)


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
