"""What the live page shows of the frames: the latest ones on steady scales, and their history."""

import math
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from dynghost.files.arrays import Array
from dynghost.files.shades import bar_range
from dynghost.views.web import pack

_POINTS, _POINT_SECONDS = 300, 0.2
"""Of the charts: a minute or more. A point is the mean of its frames, which steadies it."""
_FOLLOWING = 0.05
"""The share of the way to a frame's own white that the scale goes, so that it doesn't flicker."""


def sharpness(frame: Array) -> float:
    """A frame's RMS spatial frequency, in cycles across it. NaN for a blank one.

    It falls with any blur, and depends neither on the light's level nor on the pixels' size.

    >>> fringes = np.sin(2 * np.pi * 5 * np.arange(200) / 200) * np.ones((20, 1))
    >>> round(sharpness(fringes), 1), round(sharpness(3 * fringes[::2, ::2] + 1), 1)
    (5.0, 4.9)
    """
    values = frame.astype(np.float64)
    steps = sum(np.square(np.diff(values, axis=axis)).sum() for axis in (0, 1)) / frame.size
    variance = values.var()
    return math.sqrt(steps / variance) * max(frame.shape) / math.tau if variance else math.nan


def known_mean(values: Array) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


class Display:
    """One thread calls `add`, and another `panels` and `history`."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._points = deque[list[Any]](maxlen=_POINTS)
        self._in_point: list[tuple[float, float]] = []
        self._frames: Mapping[str, Array] = {}
        self._packed: tuple[Mapping[str, Array], dict[str, Any]] = self._frames, {}
        self._whites: dict[str, float] = {}

    def add(self, frames: Mapping[str, Array], buckets: Array, mended: bool) -> None:
        """The next frame, by its panels' names; "picture" is the result."""
        now, level = time.monotonic() - self._start, known_mean(buckets)
        # Without buckets the picture is a guess.
        figures = math.nan if math.isnan(level) else sharpness(frames["picture"]), level
        if not self._points or now - self._points[-1][0] >= _POINT_SECONDS:
            self._points.append([round(now, 2), None, None, False])
            self._in_point = []
        self._in_point.append(figures)
        means = map(known_mean, np.transpose(self._in_point))
        self._points[-1][1:3] = [None if math.isnan(x) else float(f"{x:.5g}") for x in means]
        self._points[-1][3] |= mended
        self._frames = frames

    def history(self) -> list[list[Any]]:
        """Seconds since the start; sharpness and signal level, or None; and if any was mended."""
        return list(self._points)

    def panels(self) -> dict[str, Any]:
        """Packed once, however many pages ask."""
        if (frames := self._frames) is not self._packed[0]:
            whites = {name: self._white(name, frames[name]) for name in frames if name != "dgi"}
            self._packed = (
                frames,
                {
                    name: pack(frame[None], (0, whites.get(name, whites["picture"])), 256)
                    | {"colours": "error" if name == "std" else "brightness"}
                    for name, frame in frames.items()
                },
            )
        return self._packed[1]

    def _white(self, name: str, frame: Array) -> float:
        """Negative under an inverting amplifier. A blank or unknown frame leaves it as it is."""
        sample = frame[:: -(-len(frame) // 96), :: -(-frame.shape[1] // 96)]
        if not (sample := sample[np.isfinite(sample)]).any():
            return self._whites.get(name, 1.0)
        sign = math.copysign(1, sample.mean())
        wanted = sign * bar_range(sign * sample)[1]
        white = self._whites.get(name, wanted)
        steady = 0.25 < wanted / white < 4
        self._whites[name] = white + _FOLLOWING * (wanted - white) if steady else wanted
        return self._whites[name]
