"""The network on the windows of several sequences, in as few batches as will do."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost import progress
from dynghost.inference.choice import window_size
from dynghost.inference.windows import windows
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.start import Start

WINDOW = 14
"""Frames of one set that go through together. More cost quality, since one shift must fit them."""
_MANY = 1024
"""Buckets a frame, from which windows need no overlap: on validation scenes it gained nothing."""
_BATCH = 5 * 2**16
"""Pixels of the working grid. Larger batches are no quicker."""


class _Window(NamedTuple):
    sequence: int
    frames: slice
    fade: Tensor
    problem: Problem


@torch.inference_mode()
def through(network: Stages, sequences: Sequence[tuple[Start, float]]) -> list[Tensor]:
    """For each start and its scale: the frames and the log of their errors, (2, T, h, w)."""
    results = [
        start.grid.lit.new_zeros(2, len(start.data), *start.grid.shape) for start, _ in sequences
    ]
    for batch in _batches(sequences):
        problem = Problem.join([window.problem for window in batch])
        found = torch.stack(network(problem.to(network.device)), 1).to(results[0].device)
        for (number, frames, fade, _), both in zip(batch, found, strict=True):
            results[number][:, frames].addcmul_(both, fade[:, None, None].to(both))
        progress.report((number + frames.stop / results[number].shape[1]) / len(results))
    return results


def _batches(sequences: Sequence[tuple[Start, float]]) -> Iterator[list[_Window]]:
    batch: list[_Window] = []
    for number, (start, scale) in enumerate(sequences):
        data, grid = start.data, start.grid
        length, overlap = WINDOW, int(data.count < _MANY)
        if grid.remembers and not data.one_set:
            length, overlap = window_size(grid.rig, data, False)[0], 6
        for frames, fade in windows(len(data), length, overlap, shortest=True):
            problem = start.problem(frames, scale)
            if batch and not problem.joins(batch[0].problem):
                yield batch
                batch = []
            batch.append(_Window(number, frames, fade, problem))
            if grid.remembers or (len(batch) + 1) * problem.start.numel() > _BATCH:
                yield batch
                batch = []
    if batch:
        yield batch
