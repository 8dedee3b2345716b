"""From a recording's time stamps, in any unit, to times in frames."""

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import InputError, dimensions
from dynghost.files.arrays import Array
from dynghost.patterns.schedule import delays


def in_frame_periods(stamps: Array, shape: tuple[int, int, int]) -> tuple[Tensor, Array]:
    """A missing stamp is put evenly between its neighbours.

    Args:
        stamps: One for each bucket, or for each frame. A last frame may be short of some.
        shape: Of the buckets, (S, T, M).

    Returns:
        Each bucket's time in usual frame periods, (S, T, M), and each frame's in the stamps' own
        unit, (S, T): the mean of its buckets'.
    """
    sequences, frames, count = shape
    missing = sequences * frames * count - stamps.size
    each = (
        count if missing == 0 or (0 < missing < count and stamps.size > frames * sequences) else 1
    )
    if each == 1 and stamps.size != sequences * frames:
        raise InputError(
            f"times: has {stamps.size} values for {dimensions(shape)} buckets; "
            "give one for each bucket, or for each frame"
        )
    # From the first, so that seconds since 1970 keep their digits.
    known = stamps[np.isfinite(stamps)]
    origin = known.min() if known.size else 0
    flat = np.pad(
        (stamps - origin).astype(float).ravel(), (0, missing * (each > 1)), constant_values=np.nan
    )
    times = np.stack([_filled(row) for row in flat.reshape(sequences, -1)]).reshape(
        sequences, frames, each
    )
    middles = times.mean(2)
    each = each if np.ptp(times, axis=2).any() else 1  # A frame's stamp, given to all its buckets.
    if (np.diff(times.reshape(sequences, -1)) < 0).any() or (np.diff(middles) <= 0).any():
        raise InputError(
            "times: must rise from frame to frame, and never fall; check that they are times"
        )
    period = (
        np.median(np.diff(middles)) if frames > 1 else np.ptp(times) * count / max(count - 1, 1)
    )
    scaled = torch.from_numpy((times - middles[:, :1, None]) / (period or 1))
    return scaled + (delays(count) if each < count else 0), middles + origin


def rearranged(stamps: Array, shape: tuple[int, int, int], sources: list[Array | None]) -> Array:
    """The stamps of buckets (S, T, M), once each sequence's have been put in other places.

    A source, (T, M), says which of its sequence's buckets is in each place, or −1 for none.
    """
    in_frame_periods(stamps, shape)  # Its checks speak of the buckets as they were given.
    sequences, frames, count = shape
    each = stamps.size > sequences * frames
    flat = np.full(sequences * frames * (count if each else 1), np.nan)
    flat[: stamps.size] = stamps.ravel()
    parts = []
    for own, source in zip(flat.reshape(sequences, -1), sources, strict=True):
        if source is None:
            parts.append(own)
        elif each:
            # A single frame may have begun in the middle of its cycle.
            moved = np.append(own, np.nan)[source.ravel()]
            parts.append(moved if len(source) > 1 else np.sort(moved))
        else:
            parts.append(own[: len(source)])
    return np.stack(parts)


def _filled(stamps: Array) -> Array:
    (places,) = np.isfinite(stamps).nonzero()
    if len(places) == len(stamps):
        return stamps
    if len(places) < 2:
        raise InputError("times: nearly all are missing; check that they are times")
    trend = np.arange(len(stamps)) * (np.ptp(stamps[places]) / np.ptp(places))
    return np.asarray(trend + np.interp(np.arange(len(stamps)), places, (stamps - trend)[places]))
