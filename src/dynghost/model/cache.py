"""What has been worked out for a rig, up to a fixed size."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")

_MAX_VALUES = 2**26
_MAX_ENTRIES = 2048
_MAX_PASSING = 2**22
"""Of those values, for entries that are unlikely to be needed again."""
_FEWEST = 8
_LARGE = 2**18


class Cache:
    """The entries that were unused for longest go first, and to make room the large ones do."""

    def __init__(self) -> None:
        self._entries, self._size = OrderedDict[Hashable, tuple[Any, int]](), 0
        self._passing, self._in_passing = dict[Hashable, int](), False

    def __call__(self, key: Hashable, make: Callable[[], T], size: int | None = None) -> T:
        """`make()`, made once. `size` counts its values, unless it is a tensor or several.

        >>> cache = Cache()
        >>> _ = cache("small", lambda: "first", 1)
        >>> _ = [cache(key, lambda: "first", 2**22) for key in range(20)]
        >>> [cache(key, lambda: "again", 1) for key in ("small", 0, 19)]
        ['first', 'again', 'first']
        """
        entries, passing = self._entries, self._passing
        if key not in entries:
            made: Any = make()
            if size is None:
                size = made.numel() if isinstance(made, Tensor) else sum(t.numel() for t in made)
            entries[key], self._size = (made, size), self._size + size
            if self._in_passing:
                passing[key] = size
                while len(passing) > _FEWEST and sum(passing.values()) > _MAX_PASSING:
                    self._drop(next(iter(passing)))
            while len(entries) > _MAX_ENTRIES:
                self._drop(next(iter(entries)))
            while len(entries) > _FEWEST and self._size > _MAX_VALUES:
                # A small one frees nothing, and may have cost as much. The newest are in use.
                older = list(entries)[:-_FEWEST]
                self._drop(next((k for k in older if entries[k][1] >= _LARGE), older[0]))
        elif key in passing:
            size = passing.pop(key)
            passing |= {key: size} if self._in_passing else {}
        entries.move_to_end(key)
        kept: T = entries[key][0]
        return kept

    @contextmanager
    def in_passing(self, passing: bool) -> Iterator[None]:
        """What is made within depends on chance, as on which buckets were lost.

        Only the latest of it is kept, or a long stream would fill the cache with it.

        >>> cache = Cache()
        >>> cache("lasting", lambda: "first", 2**21)
        'first'
        >>> with cache.in_passing(True):
        ...     _ = [cache(frame, lambda: "first", 2**21) for frame in range(20)]
        >>> [cache(key, lambda: "again", 1) for key in ("lasting", 0, 19)]
        ['first', 'again', 'first']
        """
        before, self._in_passing = self._in_passing, self._in_passing or passing
        try:
            yield
        finally:
            self._in_passing = before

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
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        self._size -= self._entries.pop(key)[1]
        self._passing.pop(key, None)


def digest(*tensors: Tensor) -> tuple[int, ...]:
    """A key that stands for these values."""
    return (*tensors[0].shape, *(hash(tensor.numpy().tobytes()) for tensor in tensors))
