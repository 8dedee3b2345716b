"""What the live page shows of the frames: the latest ones on steady scales, and their history."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dynghost.files.arrays import Array
from dynghost.files.shades import bar_range
from dynghost.views.web import binned

_CHART_POINTS, _POINT_SECONDS = 300, 0.2
"""The charts span a minute or more. A point is the mean of its frames, which steadies it."""
_FRESH_SECONDS = 0.1
"""How old the grey scales may grow, and the pictures while no page takes them."""
_WHITE_SECONDS = 0.7
"""The time in which the grey scale's top follows the frames' own, so that it won't flicker."""
_UNKNOWN = 255


def sharpness(frame: Array) -> float:
    """A frame's RMS spatial frequency, in cycles across it. NaN for a blank one.

    It falls with any blur, and depends neither on the light's level nor on the pixels' size.

    >>> fringes = np.sin(2 * np.pi * 5 * np.arange(200) / 200) * np.ones((20, 1))
    >>> round(sharpness(fringes), 1), round(sharpness(3 * fringes[::2, ::2] + 1), 1)
    (5.0, 4.9)
    """
    values = np.atleast_3d(frame).mean(2, np.float64)
    steps = sum(np.square(np.diff(values, axis=axis)).sum() for axis in (0, 1)) / values.size
    variance = values.var()
    return math.sqrt(steps / variance) * max(values.shape) / math.tau if variance else math.nan


def nan_mean(values: Array) -> float:
    """The mean of the values that aren't NaN; NaN, without a warning, if there are none."""
    known = values[~np.isnan(values)]
    return float(known.sum()) / known.size if known.size else math.nan


class Display:
    """The pictures and charts of the live page.

    The reconstruction's thread calls `add` for each frame, and `show` when that is `due`. The
    server's takes `pictures` and `history`.

    Attributes:
        shown: How many times there have been new pictures.
        on_shown: Is called at each.
    """

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._points = deque[list[Any]](maxlen=_CHART_POINTS)
        self._levels, self._sharpnesses = list[float](), list[float]()
        self._whites, self._sharpness = dict[str, float](), math.nan
        self._pictures, self._taken = b"", True
        self._shown_at = self._scaled_at = -math.inf
        self.shown = 0
        self.on_shown: Callable[[], object] = lambda: None

    @property
    def due(self) -> bool:
        """False while no page has taken the last pictures, unless those have grown old."""
        return self._taken or time.monotonic() - self._shown_at > _FRESH_SECONDS

    def add(self, level: float, mended: bool) -> None:
        """Chart a frame's mean bucket, and whether a fault was mended in it."""
        now = time.monotonic() - self._start
        if not self._points or now - self._points[-1][0] >= _POINT_SECONDS:
            sharp = self._points[-1][1] if self._points else None  # Until one is shown.
            self._points.append([round(now, 2), sharp, None, False])
            self._levels, self._sharpnesses = [], []
        self._chart(2, self._levels, level)
        self._points[-1][3] |= mended

    def show(self, frames: Mapping[str, Array], guessed: bool, busy: bool) -> None:
        """Make the last frame ready for the page.

        Args:
            frames: Its pictures, (H, W) or (H, W, 3) by name: "picture" is the result.
            guessed: It had no buckets.
            busy: The next frame is waiting, so a recent scale and sharpness will do.
        """
        self._shown_at = now = time.monotonic()
        age, new = now - self._scaled_at, frames.keys() - {"dgi", *self._whites}
        if new or not busy or age > _FRESH_SECONDS:
            share, self._scaled_at = min(age / _WHITE_SECONDS, 0.3), now
            self._whites = {k: self._white(k, frames[k], share) for k in frames if k != "dgi"}
            self._sharpness = math.nan if guessed else sharpness(frames["picture"])
        self._chart(1, self._sharpnesses, self._sharpness)
        self._pictures, self._taken = _message(frames, self._whites), False
        self.shown += 1
        self.on_shown()

    def history(self) -> list[list[Any]]:
        """The charts' points: [seconds, sharpness, mean bucket, whether a fault was mended]."""
        return list(self._points)

    def pictures(self) -> bytes:
        """The latest, for `showPictures` in live.js. All pages get the same."""
        self._taken = True
        return self._pictures

    def _chart(self, column: int, values: list[float], value: float) -> None:
        if not math.isnan(value):
            values.append(value)
        self._points[-1][column] = float(f"{sum(values) / len(values):.5g}") if values else None

    def _white(self, name: str, frame: Array, share: float) -> float:
        """The value shown as white: negative under an inverting amplifier, and kept if blank."""
        sample = frame[:: -(-len(frame) // 96), :: -(-frame.shape[1] // 96)]
        if not (sample := sample[np.isfinite(sample)]).any():
            return self._whites.get(name, 1.0)
        sign = math.copysign(1, sample.mean())
        wanted = sign * bar_range(sign * sample)[1]
        white = self._whites.get(name, wanted)
        steady = 0.25 < wanted / white < 4
        return white + share * (wanted - white) if steady else wanted


def _message(frames: Mapping[str, Array], whites: Mapping[str, float]) -> bytes:
    """A heading's length, that heading in JSON, and then a byte for each pixel of each panel.

    Nothing is deflated, which would take both ends longer than drawing does.
    """
    heading, panels = {}, []
    for name, frame in frames.items():
        white, values = whites.get(name, whites["picture"]), binned(frame[None])
        with np.errstate(all="ignore"):
            codes = (values / (step := white / (_UNKNOWN - 1)) + 0.5).clip(0, _UNKNOWN - 1)
        codes[~np.isfinite(values)] = _UNKNOWN
        panels.append(codes.astype(np.uint8).tobytes())
        heading[name] = {
            "shape": codes.shape,
            "least": 0,
            "step": step,
            "limits": (0, white),
            "unknown": _UNKNOWN,
            "colours": "error" if name == "std" else "brightness",
        }
    text = json.dumps(heading).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, *panels])
