"""Giving the system back the memory that glibc's allocator has no more use for.

PyTorch aligns its arrays. For an aligned block glibc looks for a hole that is a little larger, and
hands the two ends out as small blocks. While those live, the block's hole is just too small for the
next of its size. So a loop that makes a large array and keeps a small one takes new memory in every
round, though it holds none of it. Other allocators don't, and with them this module does nothing.
"""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_SLACK = 2**25
"""Bytes of new holes that are let be, since memory that was given back is slow to use again."""
_FREE = 8
"""The place of `fordblks`, the bytes in holes, among the numbers of `mallinfo`."""


class _Statistics(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 10),)


_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _glibc:
    _glibc.mallinfo.restype = _Statistics


def give_back() -> None:
    """All holes. To fill them again takes about a millisecond for each megabyte."""
    if _glibc:
        _glibc.malloc_trim(0)


def without_holes(rounds: Iterable[T]) -> Iterator[T]:
    """The rounds of a long loop. Between them, holes that pile up are given back."""
    usual = None
    for number, each in enumerate(rounds):
        if _glibc and number:
            free = _glibc.mallinfo().numbers[_FREE]
            if usual is None:
                usual = free
            elif ctypes.c_int(free - usual).value > _SLACK:  # The count wraps at 4 GiB.
                give_back()
                usual = free
        yield each
