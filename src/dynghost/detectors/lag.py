"""An amplifier that is too slow for the patterns: H in buckets = H · light + noise."""

import math
from typing import NamedTuple

import numpy as np

from dynghost.files.arrays import Array

MOST_LAG = 0.9
_MOST_BRIEF = 0.45
"""From a half on, a brief lag can't be undone."""


class Lag(NamedTuple):
    """Reading i is yᵢ = (1 − share) sᵢ + share · yᵢ₋₁ for the light s, as behind an RC filter.

    If it is `brief`, as when the converter's window is late, sᵢ₋₁ stands in place of yᵢ₋₁.

    >>> Lag(0.25).apply(np.array([0.0, 16.0, 0.0, 0.0])).round(3)
    array([ 0.  , 12.  ,  3.  ,  0.75])
    """

    share: float = 0.0
    brief: bool = False

    @property
    def reversible(self) -> bool:
        return 0 <= self.share <= (_MOST_BRIEF if self.brief else MOST_LAG)

    @property
    def kernel(self) -> Array:
        """A column of H."""
        share = self.share
        return np.array([1 - share, share]) if self.brief else (1 - share) * _powers(share)

    @property
    def inverse(self) -> Array:
        """A column of H⁻¹."""
        share = self.share
        taps = _powers(-share / (1 - share)) if self.brief else np.array([1, -share])
        return taps / (1 - share)

    def apply(self, light: Array) -> Array:
        """H s for a stream (N,), which was steady before it began."""
        return _filtered(light, self.kernel, light[0]) if self.share else light

    def undo(self, readings: Array, before: float) -> Array:
        """H⁻¹ y for a stream (N,) without gaps, which read `before` until it began."""
        return _filtered(readings, self.inverse, before) if self.share else readings


def _powers(ratio: float) -> Array:
    return ratio ** np.arange(1 + math.ceil(math.log(1e-8) / math.log(max(abs(ratio), 1e-8))))


def _filtered(stream: Array, taps: Array, before: float) -> Array:
    return np.convolve(np.append(np.full(len(taps) - 1, before), stream), taps, "valid")
