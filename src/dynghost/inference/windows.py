"""Long runs of frames go through in windows, which are cross-faded."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=64)
def windows(
    frames: int, length: int, overlap: int | None = None, shortest: bool = False
) -> list[tuple[slice, Tensor]]:
    """Cover `frames` with windows, each with weights that cross-fade them.

    They are evenly spread, and overlap by at least `overlap` frames: by default, half.
    `shortest` makes them no longer than their number needs.

    >>> [(w.start, w.stop) for w, _ in windows(7, 4)]
    [(0, 4), (1, 5), (3, 7)]
    """
    length = min(length, frames)
    hop = max(1, length - (length // 2 if overlap is None else overlap))
    gaps = -(-(frames - length) // hop)
    if shortest:
        length -= (length + gaps * hop - frames) // (gaps + 1)
    starts = [k * (frames - length) // max(gaps, 1) for k in range(gaps + 1)]
    # Frames near a window's ends have the fewest neighbours, so they count least.
    place = torch.arange(1, length + 1, dtype=torch.float64)
    taper = place.minimum(place.flip(0))
    total = torch.zeros(frames, dtype=torch.float64)
    for start in starts:
        total[start : start + length] += taper
    return [(slice(k, k + length), taper / total[k : k + length]) for k in starts]


class Fader:
    """Joins the results of `windows`, given in order."""

    def __init__(self, cover: Sequence[tuple[slice, Tensor]]) -> None:
        self._cover, self._number, self._pending = cover, 0, torch.empty(0)

    def add(self, values: Tensor) -> Tensor:
        """The frames that no later window adds to. `values` are changed."""
        window, fade = self._cover[self._number]
        self._number += 1
        if len(self._cover) == 1:
            return values
        ready = (
            self._cover[self._number][0].start - window.start
            if self._number < len(self._cover)
            else len(fade)
        )
        for part in (slice(0, len(self._pending)), slice(max(ready, len(self._pending)), None)):
            values[part] *= fade[part].to(values).reshape(-1, *[1] * (values.ndim - 1))
        if len(self._pending):
            values[: len(self._pending)] += self._pending
        self._pending = values[ready:].clone()
        return values[:ready]
