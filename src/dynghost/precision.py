"""Keeps a program's own default dtype and `torch.autocast` from changing our results."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.Lock()
_waiting: list[torch.dtype] = []
"""For each call in progress, the default that it found. The last to end restores the first's."""


@contextmanager
def single_precision() -> Iterator[None]:
    """Make float32 PyTorch's default within. It is also a decorator."""
    with _LOCK:
        _waiting.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    casting = torch.is_autocast_enabled("cpu")  # Each thread has its own.
    torch.set_autocast_enabled("cpu", False)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cpu", casting)
        with _LOCK:
            found = _waiting.pop()
            if not _waiting:
                torch.set_default_dtype(found)
