"""What has been worked out for a rig, up to a fixed size."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")

_MAX_VALUES = 2**26
_MAX_ENTRIES = 2048


class Cache:
    """The entries that were unused for longest go first."""

    def __init__(self) -> None:
        self._entries, self._size = OrderedDict[Hashable, tuple[Any, int]](), 0

    def __call__(self, key: Hashable, make: Callable[[], T], size: int | None = None) -> T:
        """`make()`, made once. `size` counts its values, unless it is a tensor or several."""
        entries = self._entries
        if key not in entries:
            made: Any = make()
            if size is None:
                size = made.numel() if isinstance(made, Tensor) else sum(t.numel() for t in made)
            entries[key], self._size = (made, size), self._size + size
            while (self._size > _MAX_VALUES and len(entries) > 8) or len(entries) > _MAX_ENTRIES:
                self._size -= entries.popitem(last=False)[1][1]
        entries.move_to_end(key)
        kept: T = entries[key][0]
        return kept

    def trim(self, values: int) -> None:
        """Drop the largest entries until no more than that many values are held.

        >>> cache = Cache()
        >>> cache("small", lambda: 1, 10), cache("large", lambda: 1, 90), cache.trim(50)
        (1, 1, None)
        >>> cache("small", lambda: 2, 10), cache("large", lambda: 2, 90)
        (1, 2)
        """
        for key in sorted(self._entries, key=lambda key: -self._entries[key][1]):
            if self._size > values:
                self._size -= self._entries.pop(key)[1]


def digest(*tensors: Tensor) -> tuple[int, ...]:
    """A key that stands for these values."""
    return (*tensors[0].shape, *(hash(tensor.numpy().tobytes()) for tensor in tensors))
