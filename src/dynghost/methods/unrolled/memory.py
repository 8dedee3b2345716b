"""The network for patterns that change: each place keeps its detail while it stays the same.

A stage refines the frames, and says for each pixel how much of its error stays in place, how much
travels with its region's flow, and how much is the frame's own. In a recording, a data step on all
frames together follows. In a stream, a `sweep` takes over that much of the frame before, and mends
it with the new buckets. Its state is one frame, so that memory has no end and a constant cost.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynghost.methods.unrolled import maps
from dynghost.methods.unrolled.data_step import Buckets, Covariance, data_step
from dynghost.methods.unrolled.problem import FACTS, Problem
from dynghost.methods.unrolled.refiner import LAGS, PATCH, Refiner, visits
from dynghost.methods.unrolled.sweep import plain_sweep, sweep
from dynghost.model import motion
from dynghost.model.flow import Flow, warp

_CARRIED, _LINGERING = 4.0, 10.0
"""Frames over which two parts of the error fade. Halving either changes little."""
_LEAST_LIVE_ERROR = 0.025
"""Of the scene's white. gp's error can be far less, but it knows both the past and the future."""
_GAINS = 0.5, 0.5, 0.5, 0.5, 0.3, 0.5, 0.15
"""Of what a stage sees: the differences of `_around`, the detail, the last change and the pull."""
_CUES, _SHARES, _PARTS = len(_GAINS), 3, 4


class Recall:
    """All that a stream keeps of its earlier frames, for each visit to a stage.

    Attributes:
        start: The picture that the next frame's `plain_sweep` goes on from, (S, 1, h, w).
        inputs, swept: The last frame before the stage and after its sweep, (S, 1, h, w).
        keys: What its attention reads.
        measured: `RememberedBuckets.measured` of the latest frames.
        hurried: Leave out the rounds that scrambled patterns add.
    """

    def __init__(self) -> None:
        self.start: Tensor | None = None
        self.inputs, self.swept = dict[object, Tensor](), dict[object, Tensor]()
        self.keys = defaultdict[object, deque[Tensor]](partial(deque, maxlen=LAGS - 1))
        self.measured: Tensor | None = None
        self.hurried = False

    def rescale(self, factor: float) -> None:
        self.start = None if self.start is None else self.start * factor
        for frames in (self.inputs, self.swept):
            frames.update({visit: frame * factor for visit, frame in frames.items()})


class LongMemory(nn.Module):
    """`widths` are those of its U-Nets. A `live` one is for streams, and not for recordings."""

    def __init__(
        self, stages: int, widths: tuple[int, int, int], data_steps: int, live: bool
    ) -> None:
        super().__init__()
        self.data_steps, self.live, width = data_steps, live, widths[0]
        # A change and the shares of other estimates; then the error's sizes and a sweep's three
        # maps or, from the last stage, the size of the final error.
        outputs = [1 + _SHARES + _PARTS + 3 * live] * (stages - 1) + [1 + _SHARES + 1]
        self.refiners = nn.ModuleList(Refiner(1 + _CUES, FACTS + 4, n, widths) for n in outputs)
        self.levels = nn.ModuleList(nn.Linear(width, 1) for _ in range(stages - 1))
        for weights in self.levels.parameters():
            weights.data.zero_()

    def forward(self, problem: Problem, recall: Recall | None = None) -> tuple[Tensor, Tensor]:
        """As `Stages.forward`.

        In a live one a frame depends on no later one, so frames may come together, or one at a time
        with a `recall`. Of gp's answer, only its mean error is then used.
        """
        alone, live, recall = problem.alone, self.live, recall or Recall()
        assert alone
        frames, spread, typical = problem.start, problem.spread, alone.typical
        if live:
            with torch.no_grad(), maps.full_precision(spread):
                frames = plain_sweep(alone, problem.each, spread, recall.start)
            recall.start = frames[:, -1:]
            if problem.remembered:
                recall.measured = problem.remembered.measured(alone, recall.measured)
            wider = (_LEAST_LIVE_ERROR / typical).clamp(min=1)
            spread, typical = (spread.mean(1, True) * wider).expand_as(frames), typical * wider
            alone = replace(alone, typical=typical, noise=alone.noise / wider[..., 0] ** 2)
        facts, features, flow = maps.patch_facts(problem.facts, spread, typical), None, None
        change, shifts = torch.zeros_like(frames), None
        for visit in visits(len(self.refiners), problem.rounds, recall.hurried):
            with maps.full_precision(frames):
                buckets = alone if live else problem.buckets.unsmeared(frames)
                window = torch.cat([recall.inputs.get(visit, frames[:, :1]), frames], 1)
                flow = Flow.of(window, problem.regions, 1 if flow else 3, flow)
                if not live:
                    shifts = shifts or motion.search(frames, problem.lit)
                    shifts = motion.or_none(frames, motion.refine(frames, problem.lit, shifts))
                steps = flow.at(frames.shape[2:])
                pull, misfits = buckets.pull(frames)
                detail = problem.buckets.detail(frames)
                cues = [*_around(window, steps, shifts), detail, typical * change, typical * pull]
            stage, recall.inputs[visit] = visit[1], frames[:, -1:]
            misfits = misfits.flatten(0, 1)[:, None, None].expand(*facts.shape[:3], -1)
            told, keys = torch.cat([facts, misfits], 3), recall.keys[visit]
            features, frames, *logits = self._refine(
                stage, frames, cues, spread, typical, told, features, keys
            )
            if stage == len(self.levels):
                break
            level = self.levels[stage](features.mean((1, 2))).unflatten(0, frames.shape[:2])
            with maps.full_precision(frames):
                refined, buckets = frames.relu(), buckets.doubted(level)
                sizes = [2 * logit.sigmoid() for logit in logits[:_PARTS]]
                if shifts is None:
                    frames, step = self._remember(
                        problem, buckets, refined, steps, sizes, logits[_PARTS:], recall, visit
                    )
                else:
                    frames, covariance = refined, _covariance(problem, flow, shifts, sizes)
                    step = data_step(
                        frames, buckets, covariance, problem.effort * self.data_steps + 2
                    )
                frames = frames.addcmul(typical, step)
                change = (frames - refined) / typical
        return frames, spread.log() + logits[0]

    def _remember(
        self,
        problem: Problem,
        buckets: Buckets,
        refined: Tensor,
        steps: Tensor,
        sizes: list[Tensor],
        logits: list[Tensor],
        recall: Recall,
        visit: object,
    ) -> tuple[Tensor, Tensor]:
        """A stream's frames after their sweep, and the data step from there."""
        remembered, (own, *_, carried), (*adjustments, kept) = problem.remembered, sizes, logits
        stay, follow = _gates(sizes, *adjustments)
        changing = _in_all(own, carried) if remembered else None
        before = recall.swept.get(visit)
        frames = sweep(refined, stay, (follow, steps), buckets, problem.each, before, changing)
        recall.swept[visit], size = frames[:, -1:], own
        if remembered and recall.measured is not None:
            buckets, size = remembered.buckets(frames, buckets, recall.measured), _in_all(*sizes)
            frames = torch.lerp(refined, frames, kept.sigmoid())
        return frames, data_step(frames, buckets, buckets.own(size), -(-self.data_steps // 2), True)

    def _refine(
        self,
        stage: int,
        frames: Tensor,
        cues: list[Tensor],
        spread: Tensor,
        typical: Tensor,
        facts: Tensor,
        features: Tensor | None,
        keys: deque[Tensor],
    ) -> list[Tensor]:
        """The learned part of a stage: its features, the new frames, and its other maps.

        The first `cues` lead to other estimates of the frames, and it takes a share of each.
        """
        refiner, (count, length, height, width) = cast(Refiner, self.refiners[stage]), frames.shape

        def down(frames: Tensor, typical: Tensor, facts: Tensor, *more: Tensor) -> Sequence[Tensor]:
            seen = (
                3 * maps.compressed(cue * (g / typical))
                for g, cue in zip(_GAINS, more, strict=False)
            )
            return refiner.down(maps.padded([2 * frames - 1, *seen]), facts, (*more, None)[_CUES])

        def up(
            fine: Tensor, middle: Tensor, frames: Tensor, spread: Tensor, *others: Tensor
        ) -> Sequence[Tensor]:
            out, fine = refiner.up(fine, middle)
            added, *rest = maps.unpadded(out, frames).unbind(1)
            frames = frames.addcmul(spread, added)
            for share, other in zip(rest, others, strict=False):
                frames = frames.addcmul(maps.tanh(share), other)
            return fine, frames, *rest[_SHARES:]

        each = frames, spread, typical.expand(-1, length, 1, 1), *cues
        frames, spread, typical, *cues = (part.flatten(0, 1) for part in each)
        more = cues if features is None else [*cues, features]
        fine, middle = maps.in_parts(down, height * width, frames, typical, facts, *more)
        middle = refiner.across(middle, length, keys, self.live)
        fine, *found = maps.in_parts(
            up, height * width, fine, middle, frames, spread, *cues[:_SHARES]
        )
        return [fine, *(part.unflatten(0, (count, length)) for part in found)]


def _around(window: Tensor, steps: Tensor, shifts: motion.Shifts | None) -> list[Tensor]:
    """How the frames of a window, after its first, differ from those around them.

    Returns:
        From each: half way to the one before and the one after, moved by the flow's `steps`; the
        way to the mean of all, aligned by `shifts`; and half way to the one before as it lies. A
        stream has no shifts, and 0 for what it can't know yet.
    """
    frames, before = window[:, 1:], window[:, :-1]
    behind, unmoved = (warp(before, steps) - frames) / 2, (before - frames) / 2
    if shifts is None:
        return [behind, torch.zeros_like(frames), torch.zeros_like(frames), unmoved]
    # The flow is taken as even over the length of a step.
    after = warp(torch.cat([frames[:, 1:], frames[:, -1:]], 1), -steps.roll(-1, 1))
    return [behind, (after - frames) / 2, shifts.disagreement(frames), unmoved]


def _in_all(*sizes: Tensor) -> Tensor:
    """The deviation of a sum of independent errors."""
    return (torch.stack(sizes).square().sum(0) + 1e-8).sqrt()


def _gates(sizes: list[Tensor], fresh: Tensor, stay: Tensor) -> list[Tensor]:
    """A sweep's, from the parts of the error that stay, that move, and that are the frame's own.

    So what a stage has learned of recordings serves a stream. The other arguments adjust that.
    """
    own, lingering, still, carried = (part.square() + 1e-6 for part in sizes)
    logits = [(lingering + still).log() + stay, carried.log(), own.log() + fresh]
    # Smooth, since a share that differs from pixel to pixel would print itself on the memory.
    coarse = functional.avg_pool2d(maps.padded(logits), PATCH)
    shares = functional.interpolate(coarse.softmax(1)[:, :2], scale_factor=PATCH, mode="bilinear")
    return list(maps.unpadded(shares, own).unbind(2))


def _covariance(
    problem: Problem, flow: Flow, shifts: motion.Shifts, sizes: list[Tensor]
) -> Covariance:
    """Of an error in four parts, whose deviations in each pixel are the `sizes`.

    One is each frame's own, one fades in its place, one stays with the whole scene as that shifts,
    and one fades as its region carries it along. What outlasts a frame has been seen by more
    patterns, so it is finer.
    """
    own, lingering, still, carried = sizes
    down, across, root_down, root_across = problem.lasting
    times, flow = torch.arange(own.shape[1], device=own.device), flow.last(own.shape[1])
    kernel = (-(times[:, None] - times).abs() / _LINGERING).exp()

    def covariance(fields: Tensor) -> Tensor:
        mixed = (kernel @ (lingering * fields).flatten(2)).view_as(fields)
        aligned = shifts.gather(still * fields)
        white = flow.carry(root_down.mT @ (carried * fields) @ root_across, _CARRIED, True)
        return (
            problem.buckets.own(own)(fields)
            .addcmul_(lingering, down @ mixed @ across)
            .addcmul_(still, shifts.spread(down @ aligned @ across))
            .addcmul_(carried, root_down @ flow.carry(white, _CARRIED) @ root_across.mT)
        )

    return covariance
