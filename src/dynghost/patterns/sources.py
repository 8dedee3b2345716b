"""Patterns from a spec, an array, or a lab's file as it is."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dynghost.errors import AmbiguousError, InputError, check_number, choose, dimensions
from dynghost.files.access import list_stills
from dynghost.files.arrays import Array, is_path, only, open_variables
from dynghost.files.stacks import PLANES
from dynghost.files.variables import Hints, Variable
from dynghost.patterns.dense import Dense
from dynghost.patterns.grids import Shape
from dynghost.patterns.operator import check_dense
from dynghost.patterns.physics import from_physics, is_physics
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.specs import (
    FAMILIES,
    MAX_COUNT,
    MAX_SIDE,
    from_spec,
    parse_shape,
)
from dynghost.patterns.steps import holds_complements

_MAX_STORED = 2**37
"""Values in a file that `crop` and `bin` reduce."""
_CHUNK, _PICTURES = 2**25, 2**20
"""Values that are read at a time: many from a file that each read may have to go through, and few
from separate pictures."""
_STRIP = 32
"""Columns that are transposed at a time, so that they stay in the processor's cache."""


class Fit(IntEnum):
    """How buckets suit a number of patterns. A flat trace suits many, once it is cut."""

    NOT, PARTLY, WHEN_CUT, EXACTLY = range(4)


@dataclass(frozen=True)
class Storage:
    """How patterns lie in their file, and what to keep. docs/rig.md explains each option."""

    pattern_axis: str | int | None = None
    shape: str | Shape | None = None
    pixel_order: str | None = None
    crop: str | None = None
    bin: int | None = None
    pairs: bool = False
    bits: int | None = None
    zero: str | None = None

    def hints(self, decimal: str | None = None) -> Hints:
        """What the file's reader needs."""
        bits = None if self.bits is None else choose("bits", str(self.bits), {"8": 8, "24": 24})
        return Hints(decimal, bits=bits, zero=self.zero)


class Loaded(NamedTuple):
    """Patterns, and the `variable` that they were read from, unless they are a spec's."""

    schedule: Schedule
    variable: Variable | None = None


def load_patterns(source: Any, name: str = "patterns", storage: Storage | None = None) -> Schedule:
    """The patterns of a spec, a file, a folder or an array, which is called `name` in errors."""
    return read_patterns(source, name, storage or Storage()).schedule


def read_patterns(
    source: Any,
    name: str,
    storage: Storage,
    fits: Callable[[int], Fit] = lambda count: Fit.EXACTLY,
    decimal: str | None = None,
    copy: bool = True,
) -> Loaded:
    """As `load_patterns`, with the buckets to settle what a file leaves open.

    Args:
        source: A spec, a file, a folder, an array, a `Schedule`, what `dynghost.operator` gives,
            or a linear physics of DeepInverse.
        name: What to call an array in errors, and the usual variable of a file.
        storage: The user's options.
        fits: Says how the buckets suit so many patterns.
        decimal: The decimal mark of a file of text.
        copy: An array's owner may change it later, so the patterns must not share its memory.
    """
    if is_physics(source):
        shape = None if storage.shape is None else parse_shape("shape", storage.shape)
        source, storage = from_physics(source, shape), replace(storage, shape=None)
    elif isinstance(source, torch.nn.Module):  # A `PatternOperator`, which imports this module.
        source = getattr(source, "source", source)
    if isinstance(source, Schedule) or (is_path(source) and is_spec(os.fspath(source))):
        if given := [key for key, value in vars(storage).items() if value and key != "pairs"]:
            raise InputError(f"{given[0]} is for patterns from a file; leave it out")
        schedule = source if isinstance(source, Schedule) else from_spec(os.fspath(source))
        if not storage.pairs or schedule.steps == 2:
            return Loaded(schedule)
        if schedule.steps > 2:
            raise InputError("phase steps take the place of pairs; leave out --pairs")
        return Loaded(
            Schedule(schedule.operator.with_complements(), schedule.sets, 2, schedule.table)
        )

    @cache
    def suits(count: int) -> Fit:
        return max(fits(count), fits(2 * count)) if storage.pairs else fits(count)

    found, _ = open_variables(source, name, storage.hints(decimal))
    stacks = [_Stack(v, storage, suits) for v in found if _could_hold(v, storage)]
    if len(stacks) > 1:
        stacks = [stack for stack in stacks if suits(stack.count) > Fit.PARTLY] or stacks
    if not stacks:
        raise _no_stack(max(found, key=lambda variable: math.prod(variable.shape)), storage)
    variable = only([stack.variable for stack in stacks], "patterns")
    return Loaded(stacks[0].schedule(copy and not is_path(source)), variable)


def stack_layout(variable: Variable, storage: Storage) -> str:
    """How a variable would be read, if the buckets suit that."""
    if not _could_hold(variable, storage):
        raise _no_stack(variable, storage)
    stack = _Stack(variable, storage, lambda count: Fit.EXACTLY)
    sets, end = f"{stack.sets} sets of " * (stack.sets > 1), "last" if stack.last else "first"
    return f"{sets}{stack.count} of {dimensions(stack.size)} pixels, along the {end} axis"


def is_spec(text: str) -> bool:
    # One letter before a colon is a Windows drive. Only a setting's value can be a path.
    if not re.fullmatch(r"\s*\w{2,}\s*(:[^/\\=]*(=.*)?)?", text) or os.path.isfile(text):
        return False
    if os.path.isdir(text) and text.lower() in FAMILIES and list_stills(Path(text)):
        raise InputError(f"{text}: is both a folder and a family; write ./{text} or {text}:")
    return text.lower() in FAMILIES or not os.path.isdir(text)


def _could_hold(variable: Variable, storage: Storage) -> bool:
    if storage.shape is None or len(variable.shape) > 2:
        return len(variable.shape) in (3, 4)
    return (
        len(variable.shape) == 2
        and math.prod(parse_shape("shape", storage.shape)) in variable.shape
    )


def _no_stack(variable: Variable, storage: Storage) -> InputError:
    way_out = "reshape the patterns to (M, H, W), or to (P, M, H, W) for P sets in turn"
    if len(variable.shape) == 2 and storage.shape is not None:
        way_out = f"neither axis has the pixels of --shape {storage.shape}; check it"
    elif len(variable.shape) == 2:
        squares = [math.isqrt(n) for n in sorted(variable.shape) if math.isqrt(n) ** 2 == n]
        guess = f", perhaps {squares[-1]}x{squares[-1]}" if squares else ""
        way_out = f"if the patterns are flattened, give --shape HxW{guess}"
    return InputError(f"{variable}: has shape {dimensions(variable.shape)}; {way_out}")


class _Stack:
    """One variable as patterns: which axis is which, settled from its shape alone."""

    def __init__(self, variable: Variable, storage: Storage, suits: Callable[[int], Fit]) -> None:
        self.variable, self.storage, stored = variable, storage, variable.shape
        self.flat, self.axes = len(stored) == 2, len(stored)
        ends = [variable.matlab, not variable.matlab]  # True: the pattern axis is last.
        if variable.stacked and storage.pattern_axis is None:
            ends = [False]
        if self.flat:
            self.size = parse_shape("shape", storage.shape)
            ends = [last for last in ends if stored[1 - last] == math.prod(self.size)]
        if not ends:
            raise _no_stack(variable, storage)
        if storage.pattern_axis is not None:
            names = {"first": False, "0": False, "last": True, "-1": True, str(self.axes - 1): True}
            last = choose("pattern axis", str(storage.pattern_axis), names)
            if last not in ends:
                raise _no_stack(variable, storage)
            ends = [last]
        self.last = ends[self._other_end(ends, suits)]
        self.count = stored[self._axis(self.last)]
        if variable.padding and suits(self.count - variable.padding) >= suits(self.count):
            self.count -= variable.padding
        self.sets = stored[-self.last] if self.axes == 4 else 1
        if not self.flat:
            self.size = (stored[0], stored[1]) if self.last else (stored[-2], stored[-1])
            if storage.shape is not None and parse_shape("shape", storage.shape) != self.size:
                raise InputError(
                    f"{variable}: its patterns are {dimensions(self.size)} and not flattened; "
                    "leave out --shape"
                )

    def _other_end(self, ends: list[bool], suits: Callable[[int], Fit]) -> bool:
        """True if the buckets suit only that. A trace may suit a side's length by chance."""
        stored = self.variable.shape
        counts = [stored[self._axis(last)] for last in ends]
        squares = [
            not self.flat and len(set(stored[:2] if last else stored[-2:])) == 1 for last in ends
        ]
        if len(ends) == 1 or squares[0] or (usual := suits(counts[0])) == Fit.EXACTLY:
            return False
        other, likelier = suits(counts[1]), squares[1] or counts[1] > 2 * counts[0]
        if usual == other and usual != Fit.NOT and squares[1]:
            raise AmbiguousError(
                f"{self.variable}: the buckets fit {counts[0]} patterns along one end, and "
                f"{counts[1]} along the other; choose with --pattern-axis first or last"
            )
        if other == Fit.EXACTLY:
            return likelier or usual < Fit.WHEN_CUT
        only_other = usual == Fit.NOT and other == Fit.WHEN_CUT and counts[1] > counts[0]
        return only_other or (likelier and other > usual)

    def _axis(self, last: bool) -> int:
        return min(2, self.axes - 1) if last else int(self.axes == 4)

    def schedule(self, copy: bool) -> Schedule:
        variable, factor = self.variable, self.storage.bin or 1
        check_number(
            "bin", 1 if self.storage.bin is None else self.storage.bin, 1, MAX_SIDE, whole=True
        )
        window = _window(self.storage.crop, self.size, factor)
        size = [(part.stop - part.start) // factor for part in window]
        if (
            max(size) > MAX_SIDE
            or self.sets * self.count > MAX_COUNT
            or math.prod(variable.shape) > _MAX_STORED
        ):
            raise InputError(
                f"{variable}: {dimensions(variable.shape)} is past the limit of {MAX_COUNT:,} "
                f"patterns, {MAX_SIDE} pixels a side or {_MAX_STORED:,} values; "
                "check --pattern-axis, or use fewer"
            )
        check_dense(
            str(variable),
            (self.sets * self.count, *size),
            "reduce the patterns with --crop or --bin",
        )
        with np.errstate(all="ignore"):
            patterns = self._binned(window, factor, size, copy)
        low, high = patterns.min((1, 2, 3)), patterns.max((1, 2, 3))
        if not np.isfinite([low, high]).all():
            raise InputError(f"{variable}: holds infinite or NaN values; patterns must be finite")
        if ((low == 0) & (high == 0)).any():
            which = "all patterns" if self.sets == 1 else "all patterns of a set"
            raise InputError(f"{variable}: {which} are zero; give the patterns that lit the scene")
        operator = Dense(torch.from_numpy(patterns).flatten(0, 1))
        if self.storage.pairs and (self.count % 2 or not holds_complements(operator.patterns)):
            operator = operator.with_complements()
        return Schedule(operator, self.sets, 1 + self.storage.pairs)

    def _binned(self, window: list[slice], factor: int, size: list[int], copy: bool) -> Array:
        """(P, M, *size) in float32. Without `copy`, it may be the variable's own array."""

        def binned(some: slice) -> Array:
            part = self._read(some)[..., window[0], window[1]]
            blocks = part.reshape(*part.shape[:2], size[0], factor, size[1], factor)
            return part if factor == 1 else blocks.sum((3, 5), np.float32)

        variable = self.variable
        step = (_PICTURES if variable.stacked else _CHUNK) // (self.sets * math.prod(self.size))
        step = (step // PLANES + 1) * PLANES if self.storage.bits else step + 1
        step = self.count if factor == 1 and not variable.sliceable else step
        patterns = np.empty((self.sets, self.count, *size), np.float32)
        for start in range(0, self.count, step):
            part = binned(slice(start, min(start + step, self.count)))
            if step >= self.count and not copy and part.dtype == np.float32 and part.flags.carray:
                return part
            width = size[1] if part.strides[3] == part.itemsize else _STRIP
            for strip in (slice(first, first + width) for first in range(0, size[1], width)):
                patterns[:, start : start + step, :, strip] = part[..., strip]
        return patterns

    def _read(self, some: slice) -> Array:
        """(P, some, H, W)."""
        part = self.variable.read((*[slice(None)] * self._axis(self.last), some))
        if self.flat:
            default = "column" if self.variable.matlab else "row"
            orders = {"row": "C", "c": "C", "column": "F", "f": "F"}
            order: Any = choose("pixel order", self.storage.pixel_order or default, orders)
            return (part.T if self.last else part).reshape(-1, *self.size, order=order)[None]
        if self.last:
            part = part.T.swapaxes(-1, -2)
        return part if self.axes == 4 else part[None]


def _window(crop: str | None, size: Shape, factor: int) -> list[slice]:
    """The rows and columns to keep, cut to whole bins."""
    match = re.fullmatch(
        r"(\d{0,9}):(\d{0,9}),(\d{0,9}):(\d{0,9})", str(crop or ":,:").replace(" ", "")
    )
    if not match:
        raise InputError(f"crop must be rows and then columns, like 100:612,200:712, not {crop!r}")
    window = []
    for side, first, last in zip(size, match.groups()[::2], match.groups()[1::2], strict=True):
        start, stop = int(first or 0), int(last or side)
        if not start + factor <= stop <= side:
            raise InputError(
                f"--crop and --bin don't fit patterns of {dimensions(size)}; check them"
            )
        window.append(slice(start, stop - (stop - start) % factor))
    return window
