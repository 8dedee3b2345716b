"""Which rows of a transform are shown when: the first few, one's own, or a schedule for video."""

import bisect
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import InputError, check_number, dimensions
from dynghost.files.arrays import Array, named, open_variables
from dynghost.patterns.grids import Shape

VIDEO_PERIOD = 128
"""Frames after which a video schedule repeats, unless `sets` says."""
_MAX_ROWS = 2**24
_KNEE_STEPS = 2**44
"""In one unit of log f₀."""


class Ordering(NamedTuple):
    """Pattern k is row `rows[k]` of a transform, with its entry `pixels[y, x]` at (y, x)."""

    rows: Array
    pixels: Array | None = None

    @classmethod
    def load(cls, file: str) -> "Ordering":
        found = [named(open_variables(file, "order")[1], name) for name in cls._fields]
        if len(found[0]) != 1:
            raise InputError(f"{file}: has no variable `rows`; save the patterns' numbers as that")
        if any(math.prod(v.shape) > _MAX_ROWS for each in found for v in each):
            raise InputError(f"{file}: is past the limit of {_MAX_ROWS:,} numbers; use fewer")
        return cls(found[0][0].read(), found[1][0].read() if found[1] else None)

    def checked(self, shape: Shape) -> tuple[Tensor, Tensor | None]:
        """The rows (K,) and the pixels (H, W), if they suit patterns of this shape."""
        size = math.prod(shape)
        for name, values in zip(self._fields, self, strict=True):
            if values is not None and not (values.size and np.isin(values, np.arange(size)).all()):
                raise InputError(
                    f"`{name}` must be whole numbers from 0 to {size - 1}; check size, and "
                    "subtract 1 if they count from 1"
                )
        if self.rows.size != max(self.rows.shape, default=1):
            raise InputError(f"`rows` has shape {dimensions(self.rows.shape)}; save it as a list")
        rows = torch.from_numpy(self.rows.astype(np.int64).ravel())
        if self.pixels is None:
            return rows, None
        if self.pixels.shape != shape or len(np.unique(self.pixels)) != size:
            raise InputError(
                f"`pixels` must be {dimensions(shape)} and hold each number once; check size"
            )
        return rows, torch.from_numpy(np.ascontiguousarray(self.pixels, np.int64))


def first(rows: Tensor, count: int | None, sets: int, speed: float | None = None) -> Tensor:
    """The first `sets` times `count` of these rows; without a count, as many as fill whole sets."""
    if speed is not None:
        raise InputError("speed is for order=video; leave it out")
    count = max(1, len(rows) // sets) if count is None else count
    if sets * count > len(rows):
        raise InputError(f"there are only {len(rows)} such patterns; lower count or raise size")
    return rows[: sets * count]


def frequencies(u: Array, v: Array) -> Array:
    """The spatial frequency of each pattern with (H, 1) and (W,) sign changes. 1 is the top."""
    return np.hypot(u / u.size, v / v.size)


def video(frequency: Array, count: int | None, sets: int, speed: float | None) -> Tensor:
    """The rows to show in `sets` frames of `count`: coarse ones always, and fine ones in turn.

    A pattern of frequency f is due at the rate min(1, (f₀ / f)^p) a frame, with f₀ set by the
    count. Each adds its rate to a credit every frame, and those with the most are shown.

    Args:
        frequency: Of every row of the transform.
        count: Patterns a frame.
        sets: Frames.
        speed: How fast the scene moves, in pixels a frame. Detail that is gone before its turn
            comes again isn't worth a bucket, so a faster scene gets a higher power p.
    """
    speed = 1.0 if speed is None else speed
    check_number("speed", speed, 0, 1000)
    ranked = np.argsort(frequency, axis=None, kind="stable")
    count = len(first(torch.from_numpy(ranked), count, 1))
    # Past half the top frequency a scene has too little for its share of the buckets.
    ranked = ranked[: max(int((frequency <= 0.5).sum()), 8 * count)]
    frequency, power = frequency.ravel()[ranked] + 1e-9, 1.5 + min(speed, 30) / 2

    def rates(knee: int) -> Array:
        return np.minimum(1, math.exp(knee / _KNEE_STEPS) / frequency) ** power

    knees = range(-50 * _KNEE_STEPS, _KNEE_STEPS)
    rate = rates(knees[bisect.bisect(knees, count - 1e-6, key=lambda knee: rates(knee).sum())])
    credit, shown = np.random.RandomState(0).random_sample(len(rate)), []  # A frozen stream.
    credit[rate == 1] = np.inf
    for _ in range(sets):
        credit += rate
        shown.append(_largest(credit, count))
        credit[shown[-1]] -= 1
    return torch.from_numpy(ranked[np.concatenate(shown)])


def _largest(values: Array, count: int) -> Array:
    """The places of so many largest values, rising. Of equal ones, the first.

    >>> _largest(np.array([1, 3, 2, 5, 2]), 3).tolist()
    [1, 2, 3]
    """
    chosen = values > (least := np.partition(values, -count)[-count])
    chosen[np.flatnonzero(values == least)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)
