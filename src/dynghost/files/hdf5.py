"""Opening HDF5 files, always through a Python file.

HDF5's own file driver refuses a file that another program holds or has left open. And HDF5
can crash the process once a write fails, so it is never told.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import h5py


@contextmanager
def open_hdf5(path: Path) -> Iterator["h5py.File"]:
    """The file for reading, whoever else has it open."""
    import h5py

    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


@contextmanager
def create_hdf5(path: Path) -> Iterator[tuple["h5py.File", Callable[[], None]]]:
    """A new file, and a check that raises if a write has failed. The end checks too."""
    import h5py

    with _HeldErrors(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.check
        finally:
            stream.check()


class _HeldErrors(io.FileIO):
    """A file that keeps a failed write to itself until asked."""

    _error: BaseException | None = None

    def write(self, buffer: Any) -> int:
        view = rest = memoryview(buffer).cast("B")
        try:
            while len(rest) and not self._error:
                rest = rest[super().write(rest) :]
        except BaseException as error:  # Ctrl-C as well.
            self._error = error.with_traceback(None)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def check(self) -> None:
        if self._error:
            raise self._error


class OrderedWrites(io.RawIOBase):
    """A stream for HDF5 to change a file through, such that the file opens at every moment.

    Left alone, HDF5 may write a pointer before what it points to. Here its writes wait in memory
    until `commit`, so it never meets a disk's error either.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._position = file, 0
        self._stored = self._size = os.fstat(file.fileno()).st_size
        self._waiting: dict[int, bytes] = {}

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        self._file.seek(start)
        view[:] = self._file.read(len(view)).ljust(len(view), b"\0")
        for offset, data in self._waiting.items():
            low, high = max(offset, start), min(offset + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        earlier = self._waiting.get(self._position, b"")
        self._waiting[self._position] = data + earlier[len(data) :]
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def commit(self) -> None:
        """Write what is new, and then what refers to it.

        If the file's size changes, so does its structure, and each step must be on the disk
        before the next.
        """
        waiting, self._waiting = self._waiting, {}
        growing, resized = self._size > self._stored, self._size != self._stored

        def turn(offset: int) -> tuple[bool, int, int]:
            # The superblock, at 0, says how far the file goes. A node of the chunks' index has
            # its height in byte 5, and a parent must know of a split before its child does.
            height = waiting[offset][5] if waiting[offset].startswith(b"TREE") else 256
            return (offset == 0) != growing, -height, offset

        for offset in [offset for offset in waiting if offset >= self._stored]:
            self._put(offset, waiting.pop(offset))
        if growing:
            self._file.truncate(self._size)
        for offset in sorted(waiting, key=turn):
            if resized:
                os.fsync(self._file.fileno())
            self._put(offset, waiting[offset])
        if resized:
            os.fsync(self._file.fileno())
            self._file.truncate(self._size)
        self._stored = self._size

    def _put(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        while data:  # On a nearly full disk, a write takes only what fits.
            data = data[self._file.write(data) :]
