"""A recording that is written as it arrives, and opens whenever the writer is killed."""

import contextlib
from pathlib import Path

import h5py
import numpy as np

from dynghost.errors import InputError
from dynghost.files.arrays import Array
from dynghost.recordings.recording import Recording

_BLOCK = 2**15
"""Values that the file grows by."""


class GrowingRecording:
    """Room is made well ahead, so a write only overwrites NaN, and then the count `length`.

    Neither touches the file's structure, which a kill could leave half changed.
    """

    def __init__(self, path: Path, start: Recording) -> None:
        """`start` has the patterns and the detector."""
        start.save(path)
        self.path, count = path, start.buckets.shape[-1]
        self._stream = path.open("r+b", buffering=0)  # So that a full disk is an ordinary error.
        self._file, self._rows = h5py.File(self._stream, "r+"), _BLOCK // count + 1
        del self._file["buckets"]
        self._buckets = self._file.create_dataset(
            "buckets", (0, count), "f8", maxshape=(None, count), chunks=(self._rows, count)
        )
        self._length, self._frames = self._file.create_dataset("length", data=0), 0
        self._make_room(0)

    def write(self, first: int, rows: Array) -> None:
        """Put buckets (n, M) at frame `first`. The last row may be incomplete, and come again."""
        try:
            self._make_room(first + len(rows))
            self._buckets[first : first + len(rows)] = rows
            self._file.flush()
            self._length[()] = self._frames = first + len(rows)
            self._file.flush()
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.path}: can't be written after {self._frames} frames, which it keeps; "
                "free some space"
            ) from error

    def close(self) -> None:
        with self._stream, contextlib.suppress(OSError, RuntimeError), self._file:
            self._buckets.resize(self._frames, 0)
        if not self._frames:
            self.path.unlink()

    def _make_room(self, frames: int) -> None:
        if (have := len(self._buckets)) <= frames:
            self._buckets.resize((frames // self._rows + 1) * self._rows, 0)
            self._buckets[have:] = np.nan
            self._file.flush()
