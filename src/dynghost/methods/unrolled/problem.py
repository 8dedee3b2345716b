"""What the network is given: `gp`'s answer and the physics, on the working grid, without units."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from dynghost.methods.unrolled import maps
from dynghost.methods.unrolled.data_step import Buckets
from dynghost.methods.unrolled.remembered import RememberedBuckets
from dynghost.patterns import Sampling
from dynghost.patterns.grids import Shape
from dynghost.replay.trees import mapped

FACTS = 5


@dataclass(frozen=True)
class Problem:
    """S windows of T frames under the same patterns. Frames are in units of the scene's scale.

    Attributes:
        start: gp's frames, (S, T, h, w).
        spread: gp's error in each pixel, (S, T, h, w).
        facts: Numbers that describe the measurement, (S, FACTS).
        buckets: All of them together.
        lit: Where the patterns shine, (h, w).
        effort: A factor on the data step's iterations, where the preconditioner is a poor one.
        rounds, sharp_stages, regions: As in `WorkingGrid`.
        alone: For a long memory: the buckets as if each frame were frozen, and the only one.
        each: For that too: A of each frame.
        lasting: And `WorkingGrid.correlations` of the error that outlasts a frame's patterns, then
            `WorkingGrid.roots` of that which travels with the scene.
        remembered: And for a stream, if the patterns each see their own scale.
    """

    start: Tensor
    spread: Tensor
    facts: Tensor
    buckets: Buckets
    lit: Tensor
    effort: int
    rounds: int
    sharp_stages: int
    regions: Shape
    alone: Buckets | None = None
    each: Sequence[Sampling] = ()
    lasting: Sequence[Tensor] = ()
    remembered: RememberedBuckets | None = None

    def with_frames(self, start: Tensor, values: Tensor) -> "Problem":
        """With other frames of gp's, and other values of the buckets."""
        buckets = replace(self.buckets, values=values.to(self.start))
        return replace(self, start=start.to(self.start), buckets=buckets)

    @cached_property
    def patch_facts(self) -> Tensor:
        return maps.patch_facts(self.facts, self.spread, self.buckets.typical)

    def newest(self) -> "Problem":
        """That of the last frame alone, under one set of patterns."""
        start, spread = self.start[:, -1:], self.spread[:, -1:]
        return replace(self, start=start, spread=spread, buckets=self.buckets.frame(-1))

    def joins(self, other: "Problem") -> bool:
        """True if the two can go through the network together, and gain by it."""
        ours, theirs = self.buckets, other.buckets
        alike = ours.sampling is theirs.sampling and bool(ours.smears) == bool(theirs.smears)
        alike &= (self.start.shape, self.effort) == (other.start.shape, other.effort)
        return alike and ours.preconditioner.joins(theirs.preconditioner)

    @classmethod
    def join(cls, windows: Sequence["Problem"]) -> "Problem":
        first = windows[0]
        if len(windows) == 1:
            return first
        blanks = [w.remembered.blank for w in windows if w.remembered]
        return replace(
            first,
            start=torch.cat([w.start for w in windows]),
            spread=torch.cat([w.spread for w in windows]),
            facts=torch.cat([w.facts for w in windows]),
            buckets=Buckets.join([w.buckets for w in windows]),
            alone=first.alone and Buckets.join([w.alone for w in windows if w.alone]),
            lasting=[torch.cat(axis) for axis in zip(*(w.lasting for w in windows), strict=True)],
            remembered=first.remembered and first.remembered._replace(blank=Buckets.join(blanks)),
        )

    def to(self, device: torch.device) -> "Problem":
        """For a network on that device, which needs no float64."""
        if device == self.start.device:
            return self
        parts = [vars(self)[field.name] for field in fields(self)]
        return Problem(*mapped(parts, lambda part: part.to(device), _Movable))


@runtime_checkable
class _Movable(Protocol):
    """A tensor or a `Sampling`. A `Smear` stays where it is."""

    def to(self, device: torch.device) -> object: ...
