"""In a stream, the buckets that every pattern seen so far would give now.

A refiner can be bold only if a data step then restores what is known. A recording has all its
buckets for that. A stream has only the newest frame's, so its memory stands in for the older ones.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.methods.unrolled.data_step import Buckets
from dynghost.methods.unrolled.preconditioner import Preconditioner

_STALENESS = 0.01
"""A remembered bucket's variance, over that which the estimate's error gives it."""


class RememberedBuckets(NamedTuple):
    """For a transform whose K different patterns come in turn, as those of `order=video` do.

    Attributes:
        blank: Has each pattern once. Its `noise` is the variance that the lasting error gives a
            bucket, (S, 1, K).
        shown: Which of the K each real bucket has, (T, M).
    """

    blank: Buckets
    shown: Tensor

    def measured(self, new: Buckets, before: Tensor | None) -> Tensor:
        """1 for each pattern that has had a bucket up to each frame, and else 0: (S, T, K).

        `before` is the result for the frames before, if the stream began before `new`.
        """
        seen = (new.preconditioner.weights > 0).float()
        counts = seen.new_zeros(*seen.shape[:2], self.blank.noise.shape[2])
        counts = counts.scatter_add(2, self.shown.expand_as(seen), seen).cumsum(1)
        return (counts if before is None else counts + before[:, -1:]).clamp(max=1)

    def buckets(self, memory: Tensor, new: Buckets, measured: Tensor) -> Buckets:
        """Those of the frames `memory`, each moved toward a `new` one if its noise allows."""
        values, shown = self.blank.sampling.forward(memory), self.shown.expand_as(new.values)
        variances = self.blank.noise.expand_as(values)
        own, seen = variances.gather(2, shown), new.preconditioner.weights > 0
        # A frame may show a pattern twice.
        precision = torch.ones_like(values).scatter_add(2, shown, seen * own / new.noise)
        pull = seen * own / new.noise * (new.values - values.gather(2, shown))
        return replace(
            self.blank,
            values=values + torch.zeros_like(values).scatter_add(2, shown, pull) / precision,
            noise=_STALENESS * variances,
            typical=new.typical,
            preconditioner=Preconditioner(measured * variances.rsqrt()),
        )
