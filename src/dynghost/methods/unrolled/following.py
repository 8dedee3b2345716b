"""The follower in a stream: one function of tensors whose shapes stay, so that it is replayed."""

from collections import deque
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.methods.unrolled.follower import guess, is_close
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.light_meter import GridMeter
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.refiner import LAGS
from dynghost.methods.unrolled.stage import Past
from dynghost.replay import Replay

_REPLAYED = 64**2
"""Pixels of a grid up to which a replay, on one core, is the quicker."""
_TAPE_VALUES = 2**21
"""About what a replay holds."""
_LEAST_RANK = 16
"""Of the directions of lost buckets. Each rank needs a tape of its own, so few may occur."""


class _Last(NamedTuple):
    """Of a `Past`: its last frame, and the keys of the follower and of the last stage."""

    start: Tensor
    final: Tensor
    mean: Tensor
    keys: tuple[Tensor, ...]


def followed(
    network: Stages, grid: WorkingGrid, problem: Problem, past: Past, meter: GridMeter
) -> Tensor | None:
    """The newest frame and its error's log, (2, 1, h, w), which join the `past`.

    None if the last frame foretold it too badly to go on from, unless the past is `hurried`.
    """
    step = partial(_step, network)
    if grid.lit.numel() <= _REPLAYED:
        step = grid.rig.cache("follower", partial(Replay, step), _TAPE_VALUES)  # type: ignore[arg-type]
    attended, like = (past.follower_keys, past.keys[-1]), past.keys[-1][-1]
    keys, absent = zip(*(_filled(each, like) for each in attended), strict=True)
    last = _Last(past.starts[-1], past.finals[-1], past.mean, keys)
    with torch.inference_mode():
        both, misfits, refined, new = step(_rounded(problem), last, absent, meter)
    if not (past.hurried or is_close(misfits)):
        return None
    past.skip(refined)
    past.add(new.start, new.final, new.mean)
    for each, key in zip(attended, new.keys, strict=True):
        each.append(key)
    return both


def _step(
    network: Stages, problem: Problem, last: _Last, absent: tuple[Tensor, ...], meter: GridMeter
) -> tuple[Tensor, Tensor, Tensor, _Last]:
    """The frame with its error's log, `Guess.misfits`, and its `Past.refined` and `_Last`."""
    past = Past(len(network.refiners))
    past.add(last.start, last.final, last.mean)
    attended, past.absent = (past.follower_keys, past.keys[-1]), absent
    for each, keys in zip(attended, last.keys, strict=True):
        each.append(keys)
    frames, errors = network.follow(problem, past, guessed := guess(problem, past))
    both = torch.cat([frames * meter.gains(past.finals[-1][0], problem.start[0]), errors], 0)
    new = _Last(problem.start, frames, past.mean, tuple(each[-1] for each in attended))
    return both, guessed.misfits, past.refined[0][-1], new


def _filled(keys: deque[Tensor], like: Tensor) -> tuple[Tensor, Tensor]:
    """The keys of `LAGS` − 1 frames, and −∞ for each that is only there to make up that number."""
    missing = LAGS - 1 - len(keys)
    absent = like.new_zeros(LAGS)
    absent[:missing] = -torch.inf
    return torch.cat([*[like] * missing, *keys], 1), absent


def _rounded(problem: Problem) -> Problem:
    """With the number of directions of lost buckets made up to a power of two, by zeros."""
    preconditioner = problem.buckets.preconditioner
    if (directions := preconditioner.directions) is None:
        return problem
    rank = directions.shape[-1]
    more = max(_LEAST_RANK, 2 ** (rank - 1).bit_length()) - rank
    preconditioner = preconditioner._replace(directions=functional.pad(directions, (0, more)))
    return replace(problem, buckets=replace(problem.buckets, preconditioner=preconditioner))
