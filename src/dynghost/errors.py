"""The one error that bad input raises, and the checks that every layer shares."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

MAX_VALUES = 2**31
"""The most values in one array: 8 GiB of float32."""
_SURELY_THERE = 0.25
"""GB: PyTorch alone takes as much."""


class InputError(ValueError):
    """Input that can't be used. It is a `ValueError`.

    Its message is one line with the file or the argument, the cause, and the way out.

    Example:
        >>> import dynghost
        >>> try:
        ...     dynghost.make_patterns("hadamard:size=0")
        ... except dynghost.InputError as error:
        ...     print(error)
        hadamard:size=0: size must be a whole number, at least 1, at most 8192, not 0
    """


class AmbiguousError(InputError):
    """Input that fits, but in more than one way."""


class UnknownOptionError(InputError, TypeError):
    """A keyword that the function doesn't have, which Python too calls a `TypeError`."""


def choose(kind: str, name: str, table: Mapping[str, T]) -> T:
    """Look a name up, in any letter case.

    >>> choose("basis", "DCT", {"dct": 1})
    1
    """
    key = str(name).strip().lower()
    if key not in table:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(table)}")
    return table[key]


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    whole: bool = False,
    above: bool = False,
) -> None:
    """Refuse anything but a finite number in [low, high], or in (low, high] with `above`."""
    kind: type[Any] = numbers.Integral if whole else numbers.Real
    finite = isinstance(value, kind) and not isinstance(value, bool) and abs(value) < math.inf
    if finite and (low < value if above else low <= value) and value <= high:
        return
    bounds = [f"{'above' if above else 'at least'} {low:.10g}"] if low > -math.inf else []
    bounds += [f"at most {high:.10g}"] if high < math.inf else []
    if whole and isinstance(value, numbers.Real) and not finite and value % 1 == 0:
        bounds.append("written with no point or exponent")
    wanted = ", ".join([f"a {'whole' if whole else 'finite'} number", *bounds])
    raise InputError(f"{name} must be {wanted}, not {value!r}")


def check_seed(seed: int) -> None:
    check_number("seed", seed, 0, 2**32 - 1, whole=True)


def check_size(what: str, shape: Sequence[int], way_out: str) -> None:
    """Refuse an array past `MAX_VALUES` before it is made."""
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{what}: {dimensions(shape)} values are past the limit of {MAX_VALUES:,}; {way_out}"
        )


def check_memory(what: str, shape: Sequence[int], each: float, way_out: str) -> None:
    """Refuse a job that needs `each` bytes for every value, if the machine has fewer."""
    if (needed := math.prod(shape) * each / 1e9) < _SURELY_THERE:
        return
    import psutil

    if needed > (total := psutil.virtual_memory().total / 1e9):
        raise InputError(
            f"{what}: {dimensions(shape)} values need about {needed:.3g} GB, past this machine's "
            f"limit of {total:.3g} GB; {way_out}"
        )


def dimensions(shape: Sequence[int]) -> str:
    """A shape as people write it.

    >>> dimensions((8, 188))
    '8x188'
    """
    return "x".join(map(str, shape)) or "a single number"
