"""From values to greys and colours."""

import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array

SAMPLES = 2**20
"""The most values that a range is taken from."""
ERROR_CMAP = "magma"
"""Uncertainty and error have colours of their own, so that neither passes for the picture."""
UNKNOWN = "#7fb2c9"
"""An infinite uncertainty. Neither grey nor `ERROR_CMAP` has this colour."""
_HEADROOM = 1.25
"""A peak within this factor of the usual white is no outlier: clipping it would gain little."""


def grey_range(frames: Array, peak: float | None = None) -> tuple[float, float]:
    """Black and white for a whole video: zero, and a high value that few pixels pass."""
    # An odd stride keeps the sample from lining up with the columns.
    sample = frames.reshape(-1)[:: frames.size // SAMPLES | 1]
    low, high = map(float, np.quantile(sample, [0.001, 0.999]))
    peak = float(frames.max()) if peak is None else peak
    if high <= 0.01 * peak:  # A few bright points on a dark ground.
        high = peak
    return (low if -low > high / 2 else 0.0), high


def bar_range(frames: Array) -> tuple[float, float]:
    """The ends of a colour bar: as `grey_range`, but it clips only outliers, and is never empty.

    >>> bar_range(np.array([0.5, 2, np.inf])), bar_range(np.zeros(3))
    ((0.0, 2.0), (0.0, 1.0))
    """
    known = frames[np.isfinite(frames)]
    if not known.any():
        return 0.0, 1.0
    (low, high), peak = grey_range(known), float(known.max())
    high = peak if peak - low <= _HEADROOM * (high - low) else high
    return (low, high) if high > low else (low, 0.0)


def to_grey(frame: Array, black: float, white: float, dtype: type = np.uint8) -> Array:
    """Whole numbers over the full range of `dtype`."""
    top = np.iinfo(dtype).max
    scaled = (frame.astype(np.float64) - black) * (top / (white - black) if white > black else 0)
    return np.asarray(scaled.clip(0, top).round().astype(dtype))


def cmap_name(name: object) -> str:
    """Matplotlib's own spelling of a colour map's name."""
    from matplotlib import colormaps

    names = {known.lower(): known for known in colormaps} | {known: known for known in colormaps}
    found = isinstance(name, str) and (names.get(name) or names.get(name.strip().lower()))
    if not found:
        raise InputError(
            f"unknown cmap {name!r}; choose one of Matplotlib's, such as gray, viridis or inferno"
        )
    return found


def palette(cmap: str | None) -> Array:
    """Red, green and blue for each of 256 greys: (256, 3) uint8."""
    if cmap is None:
        return np.arange(256, dtype=np.uint8)[:, None].repeat(3, 1)
    from matplotlib import colormaps

    colours = colormaps[cmap_name(cmap)](np.linspace(0, 1, 256))
    return np.asarray((255 * colours[:, :3]).round().astype(np.uint8))
