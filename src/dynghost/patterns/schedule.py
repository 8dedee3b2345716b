"""Which pattern is shown when."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import InputError, check_number
from dynghost.files.arrays import Array
from dynghost.patterns.dense import Dense
from dynghost.patterns.fast import Fast, factorise
from dynghost.patterns.operator import Operator
from dynghost.patterns.steps import mixing

TIMINGS = ("frozen", "sequential")
_MAX_WINDOW = 2**24


@dataclass(frozen=True, eq=False)
class Schedule:
    """A list of patterns that is shown over and over, `count` of them in each frame.

    Attributes:
        operator: The patterns.
        parts: Into how many frames the list divides, unless there is a `window`.
        steps: Patterns come in runs of this many: 2 for pairs, and 3 or 4 for phase steps.
        table: A frame's buckets may come as an H×W table.
        window: Buckets a frame, which need not divide the list.
        order: The list, as numbers of `operator`'s patterns, if it repeats some.
        differenced: The patterns are differences of those shown.
        measured: Buckets may come in an array of this shape, at the places where it is True.
    """

    operator: Operator
    parts: int = 1
    steps: int = 1
    table: bool = False
    window: int | None = None
    order: Tensor | None = None
    differenced: bool = False
    measured: Array | None = None

    @property
    def length(self) -> int:
        """Of the list."""
        return self.operator.count if self.order is None else len(self.order)

    @property
    def listed(self) -> Tensor:
        """The list, as `operator` numbers its patterns."""
        return torch.arange(self.length) if self.order is None else self.order

    @property
    def count(self) -> int:
        """Patterns a frame, M."""
        return self.window or self.length // self.parts

    @property
    def sets(self) -> int:
        """Frames after which the same patterns come again, P."""
        return self.length // math.gcd(self.length, self.count)

    @property
    def shape(self) -> tuple[int, int]:
        return self.operator.shape

    @property
    def patterns(self) -> Tensor:
        """(M, H, W), or (P, M, H, W) for several sets."""
        shown = self.operator.subset(self.numbers(0, self.sets).flatten())
        return shown.patterns.unflatten(0, (self.sets, -1)).squeeze(0)

    @cached_property
    def balanced(self) -> bool:
        """True if the steps of every pattern add up to the same light in each pixel."""
        some = self.operator.take(torch.arange(min(self.operator.count, 16 * self.steps)))
        sums = some.unflatten(0, (-1, self.steps)).sum(1)
        return bool((sums - sums[0]).abs().max() <= 1e-6 * sums.abs().max())

    def numbers(self, first: int, frames: int) -> Tensor:
        """The patterns of these frames, as `operator` numbers them: (T, M)."""
        if self.length == self.count:
            return self.listed.expand(frames, -1)
        places = torch.arange(first * self.count, (first + frames) * self.count) % self.length
        return (places if self.order is None else self.order[places]).view(frames, self.count)

    def forward(self, frames: Tensor, first: int = 0) -> Tensor:
        """Frozen frames (T, H, W), numbered from `first`, → buckets (T, M)."""
        if self.sets == 1:
            return self._set(0).forward(frames)
        buckets = frames.new_empty(len(frames), self.count)
        for t in range(min(self.sets, len(frames))):
            buckets[t :: self.sets] = self._set(first + t).forward(frames[t :: self.sets])
        return buckets

    def sweep(self, scene: Callable[[Array], Tensor], frames: range, steps: int = 16) -> Tensor:
        """Buckets (T, M) under sequential timing, of a `scene` that gives frames at any times.

        The scene is drawn `steps` times a frame, and cross-faded in between.
        """
        place = (delays(self.count) + 0.5) * steps
        shares = (1 - (place - torch.arange(steps + 1)[:, None]).abs()).clamp(min=0)
        moments = np.linspace(-0.5, 0.5, steps + 1)
        each = (self._set(t).forward(scene(t + moments)) for t in frames)
        return torch.stack([(buckets * shares).sum(0) for buckets in each])

    def windowed(self, window: int | None) -> "Schedule":
        """With `window` buckets in each frame, whatever the sets were."""
        if window is None:
            return self
        check_number("window", window, 1, _MAX_WINDOW, whole=True)
        if window % self.steps:
            raise InputError(
                f"the patterns come in runs of {self.steps}, so window must be a multiple of that"
            )
        return replace(self, window=int(window), table=False)

    def scaled(self, factor: float) -> "Schedule":
        return self if factor == 1 else replace(self, operator=self.operator.scaled(factor))

    def differences(self) -> "Schedule":
        """The signed patterns that the steps amount to."""
        if self.steps == 1:
            return self
        weights = mixing(self.steps)
        window = self.window and self.window // self.steps * len(weights)
        return Schedule(self.operator.mixed(weights), self.parts, window=window, differenced=True)

    def dense(self) -> "Schedule":
        """With its patterns written out."""
        return replace(self, operator=Dense(self.operator.patterns))

    def quickest(self) -> "Schedule":
        """As a fast transform where the patterns are one, with each of them listed once."""
        operator = self.operator
        fast = operator if isinstance(operator, Fast) else factorise(operator)
        if fast is None:
            return self
        distinct, order = fast.distinct()
        return replace(self, operator=distinct, order=order)

    def _set(self, frame: int) -> Operator:
        whole = self.count == self.length and self.order is None
        return self.operator if whole else self.operator.subset(self.numbers(frame, 1)[0])


def delays(count: int) -> Tensor:
    """When each of a frame's buckets is taken, if evenly: in frames after the frame's own time.

    >>> delays(4).tolist()
    [-0.375, -0.125, 0.125, 0.375]
    """
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count - 0.5
