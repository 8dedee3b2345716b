"""What a U-Net sees and changes under one set of patterns, and what a stream keeps of that."""

from collections import deque
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from dynghost.methods.unrolled import maps
from dynghost.methods.unrolled.data_step import Buckets

GAINS = 0.3, 0.5, 0.5, 0.5, 0.3
"""Of what a stage sees: the detail, the way to the aligned mean and the last change. The follower
also sees the ways to gp's frame and to the unmoved one."""


class Past:
    """What the stages made of the last `length` frames of a stream, which stand as they are.

    Attributes:
        starts, finals: Those frames before and after, each (S, 1, h, w).
        keys, follower_keys: For each stage, and for the follower, what its attention reads.
        absent: For the follower and the last stage, which of those keys to pass over, if any.
        refined: For each stage, the frame that went into its data step, and its error's sizes.
        mean: A running mean of the finals, aligned to the last.
        hurried: Leave out a stage, and align fewer frames.
    """

    def __init__(self, stages: int, length: int = 7) -> None:
        self.starts, self.finals, self.follower_keys, *self.keys = (
            deque[Tensor](maxlen=length) for _ in range(stages + 3)
        )
        self.refined = [deque[Tensor](maxlen=length) for _ in range(stages)]
        self.mean, self.hurried = torch.empty(0), False
        self.absent: Sequence[Tensor | None] = None, None

    def add(self, start: Tensor, final: Tensor, mean: Tensor) -> None:
        self.starts.append(start)
        self.finals.append(final.detach().relu())
        self.mean = mean.detach()

    def rescale(self, factor: float) -> None:
        """Into other units."""
        for frames in (self.starts, self.finals):
            frames.extend([frames.popleft() * factor for _ in range(len(frames))])
        for parts in self.refined:
            old = [parts.popleft() for _ in range(len(parts))]
            parts.extend(torch.cat([each[:1] * factor, each[1:]]) for each in old)
        self.mean = self.mean * factor

    def skip(self, refined: Tensor) -> None:
        """A frame passes the early stages by. The follower's `refined` stands for theirs."""
        for each in self.refined:
            each.append(refined.detach())
        for keys in self.keys[:-1]:
            keys.clear()


def seen(frames: Tensor, buckets: Buckets, *ways: Tensor) -> Tensor:
    """A U-Net's input: 2 x − 1 of the frames, and 3 tanh(x) of their detail and of the `ways`.

    Those lead to other estimates, and are seen in units of gp's own error.
    """
    with maps.full_precision(frames):
        parts = torch.stack([frames, buckets.detail(frames), *ways], 2)
    gains, offsets, factors = _constants(parts.shape[2], frames.device)
    parts[:, :, 1:].mul_(gains / buckets.typical[:, None]).sigmoid_()
    return maps.padded(offsets.addcmul(parts, factors))


@cache
def _constants(count: int, device: torch.device) -> list[Tensor]:
    """For that many maps. tanh(x) is 2 σ(2 x) − 1, which is the quicker."""
    with torch.inference_mode(False):
        gains, sizes = torch.tensor(GAINS[: count - 1]), torch.tensor([1.0] + [3.0] * (count - 1))
        return [part.to(device)[:, None, None] for part in (2 * gains, -sizes, 2 * sizes)]


def changed(
    frames: Tensor, spread: Tensor, typical: Tensor, inputs: Tensor, out: Sequence[Tensor]
) -> Tensor:
    """With a U-Net's own change, and the share that it takes of the way to the aligned mean."""
    toward = typical * maps.unpadded(inputs[:, 2], frames)
    return frames.addcmul(spread, out[0]).addcmul_(maps.tanh(out[1]), toward, value=2 / 3)
