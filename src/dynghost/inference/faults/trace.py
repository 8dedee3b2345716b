"""A stretch of readings in the order of their patterns, and its frames."""

from functools import cached_property

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FEW_CYCLES, FrameModel
from dynghost.inference.faults.spectra import quantiles

_NEIGHBOURS = np.array([-1, 1, -2, 2, -3, 3])


class Layout:
    """How the places `first` to `first + size` of the endless list of patterns fall into frames.

    Under one set, a frame that is cut short borrows the missing readings from the frame beside it.

    Attributes:
        frames: Their numbers, (T,).
        index: Each reading's position in the stretch, (T, M); `size` where there is none.
        own: False for a reading that is borrowed, or missing.
        is_whole: No frame is cut short.
    """

    def __init__(self, model: FrameModel, first: int, size: int) -> None:
        self.model, self.first, self.size, count = model, first, size, model.count
        frames = np.arange(first // count, (first + size - 1) // count + 1)
        index = frames[:, None] * count + np.arange(count) - first
        own = (index >= 0) & (index < size)
        single = model.sets == 1 and size <= count
        kept = [own.mean(1).argmax()] if single else slice(None)
        if model.sets == 1:
            index = index + count * (index < 0) - count * (index >= size)
        present = (index >= 0) & (index < size)
        self.frames, self.index = frames[kept], np.where(present, index, size)[kept]
        self.own = (present if single else own)[kept]
        self.is_whole = not (first % count or size % count)

    @property
    def beginnings(self) -> Array:
        """The readings before which the amplifier held something unknown.

        They are the first of the stretch and of each cycle, since a projector may pause there.
        """
        cycle = self.model.cycle
        return np.maximum(np.arange(-(self.first % cycle), self.size, cycle), 0)

    def rows(self, values: Array, missing: float = np.nan) -> Array:
        """(..., size) → (..., T, M)."""
        if self.is_whole:
            return values.reshape(*values.shape[:-1], *self.index.shape).copy()
        return np.concatenate([values, np.full_like(values[..., :1], missing)], -1)[..., self.index]

    def summed(self, rows: Array) -> Array:
        """The adjoint of `rows`: (T, M) → (size,)."""
        return np.bincount(self.index.ravel(), rows.ravel(), self.size + 1)[:-1]

    def stream(self, rows: Array, missing: float = 0) -> Array:
        """(T, M) → (size,), each from its own frame."""
        if self.is_whole:
            return rows.flatten()
        values = np.full(self.size, missing, rows.dtype)
        values[self.index[self.own]] = rows[self.own]
        return values

    def usual(self, rows: Array) -> Array | None:
        """Each reading's median over the three nearest other cycles, if there are so many."""
        if self._nearest is None:
            return None
        if np.isnan(rows).any():
            return quantiles(np.moveaxis(rows[self._nearest], 1, 2), 0.5)[0][..., 0]
        one, two, three = rows[self._nearest.T]  # Sorting so many short lists is ten times slower.
        return three.clip(np.minimum(one, two), np.maximum(one, two))

    @cached_property
    def _nearest(self) -> Array | None:
        length, sets = len(self.frames), self.model.sets
        if length < FEW_CYCLES * sets:
            return None
        others = np.arange(length)[:, None] + sets * _NEIGHBOURS
        order = np.argsort((others < 0) | (others >= length), 1, kind="stable")[:, :3]
        return np.take_along_axis(others, order, 1)
