"""The numbers behind the report's charts of the buckets."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from dynghost.files.arrays import Array
from dynghost.patterns import Schedule

_BINS, _IN_A_BIN = 120, 40
"""Of the lost buckets' density: the most bins, and the fewest buckets that make a share."""
_ALWAYS = 4
"""A pattern with no reading in this many frames out of as many wasn't lost by chance."""


class Gaps(NamedTuple):
    """Buckets with no reading, as masks (frames, M): those `lost`, and those `never` taken."""

    lost: Array
    never: Array

    @classmethod
    def of(cls, buckets: Array, schedule: Schedule) -> "Gaps":
        """Of buckets (..., M). A rig may skip coefficients, or stop within its last frame."""
        rows = np.isnan(buckets).reshape(-1, buckets.shape[-1])
        never = np.zeros_like(rows)
        if schedule.sets == 1 and (len(rows) >= _ALWAYS or (rows == rows[0]).all()):
            never |= rows.all(0)
        # In a run that lost others, the last ones may have been lost too.
        tail = np.logical_and.accumulate(rows[-1, ::-1])[::-1]
        if not tail.all() and tail.sum() > 2 * (rows & ~never)[:-1].sum(1).max(initial=0):
            never[-1] |= tail
        return cls(rows & ~never, never)

    def in_words(self) -> list[str]:
        lost, never, size = int(self.lost.sum()), int(self.never.sum()), self.lost.size
        words = [f"{lost:,} of {size:,} buckets were lost ({100 * lost / size:.3g}%)."] * (lost > 0)
        words += [f"{never:,} of {size:,} possible buckets are not in the recording."] * (never > 0)
        return words or [f"All {size:,} buckets have a reading."]

    def density(self) -> list[float] | None:
        """The percentage of buckets lost, in equal stretches of the recording."""
        if not self.lost.any():
            return None
        frames, flat = len(self.lost), self.lost.ravel()
        bins = int(np.clip(flat.size // _IN_A_BIN, 1, _BINS))
        bins -= bins % frames * (bins > frames)  # So that none lies across two frames.
        return [round(100 * float(part.mean()), 3) for part in np.array_split(flat, bins)]


def curve(values: Array, points: int) -> dict[str, Any]:
    """The highest and the lowest of each `run` of values, in at most so many points."""
    run = math.ceil(len(values) / points)
    runs = np.pad(values, (0, -len(values) % run), "edge").reshape(-1, run)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        ends = {"high": np.nanmax(runs, 1)} | ({"low": np.nanmin(runs, 1)} if run > 1 else {})
    lists = {k: [float(f"{x:.6g}") if np.isfinite(x) else None for x in v] for k, v in ends.items()}
    return {**lists, "run": run}
