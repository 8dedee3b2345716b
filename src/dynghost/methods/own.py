"""A user's own function `f(buckets, patterns)` as a method."""

import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import InputError, dimensions
from dynghost.files.arrays import Array, as_array, is_path
from dynghost.methods.base import Estimate, Method
from dynghost.model.measurements import Measurements
from dynghost.options.definitions import MethodLike
from dynghost.patterns import Schedule
from dynghost.startup import leave_in_order


def is_own(method: object) -> bool:
    """True for a function, a class, or text that names one as `module:name`."""
    return callable(method) or bool(re.fullmatch(r"[\w.]*:[\w.]*", str(method)))


def method_name(method: MethodLike) -> str:
    """What a method is called in messages, settings and tables.

    >>> method_name("gp"), method_name(functools.partial(np.tensordot, axes=1))
    ('gp', 'tensordot')
    """
    if isinstance(method, functools.partial):
        return method_name(method.func)
    if isinstance(method, str):
        return method
    return str(getattr(method, "__name__", type(method).__name__)).strip("<>")


def by_title(methods: Any, reserved: Collection[str] = ()) -> dict[str, MethodLike]:
    """One method, a list or a dict of them, or names with commas between, by distinct titles.

    A function gets a number if its name is `reserved` or taken, as with several lambdas.

    >>> list(by_title("gp, dgi,gp")), list(by_title([np.add, np.add.outer, np.dot], ["dot"]))
    (['gp', 'dgi'], ['add', 'outer', 'dot 2'])
    """
    if isinstance(methods, Mapping):
        pairs = [(str(title), method) for title, method in methods.items()]
    else:
        listed = methods.split(",") if isinstance(methods, str) else methods
        each = listed if isinstance(listed, Iterable) and not callable(listed) else [listed]
        each = [os.fspath(method).strip() if is_path(method) else method for method in each]
        pairs = [(method_name(method), method) for method in each]
    titled: dict[str, MethodLike] = {}
    for name, method in pairs:
        if not (isinstance(method, str) or callable(method)):
            raise InputError(f"a method is a name or a function, not a {type(method).__name__}")
        title, number = name, 1
        while titled.get(title, method) != method or (callable(method) and title in reserved):
            title = f"{name} {(number := number + 1)}"
        if method != "":
            titled[title] = method
    return titled


def find_function(method: MethodLike) -> Callable[..., Any]:
    """The function or class, imported if it is named as `module:name`, with its call checked."""
    found, name = _imported(method) if isinstance(method, str) else method, method_name(method)
    wanted = ("patterns",) if isinstance(found, type) else ("buckets", "patterns")
    try:
        inspect.signature(found.forward if isinstance(found, torch.nn.Module) else found).bind(
            *wanted
        )
    except TypeError as error:
        raise InputError(
            f"{name}: can't be called as {name}({', '.join(wanted)}) ({error}); "
            "give a function of the buckets and the patterns"
        ) from None
    except ValueError:  # A compiled function may not tell its signature.
        pass
    return found


def _imported(text: str) -> Callable[..., Any]:
    module, _, name = text.partition(":")
    if not (module and name):
        raise InputError(f"--method {text}: give your own method as my_module:my_method")
    if os.getcwd() not in sys.path:  # As `python -m` has it.
        sys.path.append(os.getcwd())
    leave_in_order()
    try:
        found = getattr(importlib.import_module(module), name)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"--method {text}: can't be imported ({cause}); "
            "put its module in the current folder, and check its name"
        ) from error
    if not callable(found):
        raise InputError(f"--method {text}: is no function or class; name one that is")
    return found


class OwnMethod(Method):
    """Calls a function on each sequence, and checks what it gives back.

    The function gets two float32 arrays: the buckets (T, M), with NaN for lost ones, and the
    patterns as they were shown, (M, H, W). Patterns that change come as (P, M, H, W), where frame
    t saw set t mod P. It returns frames (T, H, W): an array, a tensor or a `Reconstruction`.
    A class is made with the patterns, and its instance is called with the buckets.
    """

    def __init__(self, schedule: Schedule, method: MethodLike) -> None:
        super().__init__(schedule)
        self.function, self.name = find_function(method), method_name(method)
        self._numbers: Tensor | None = None
        self._solve: Callable[[Array], Any]

    def move(self, device: torch.device) -> None:
        raise InputError(f"{self.name} chooses its own device; leave out --device")

    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        numbers = data.numbers[: self.schedule.sets]
        if self._numbers is None or not numbers.equal(self._numbers):
            self._solve, self._numbers = self._prepared(numbers), numbers
        result = self._solve(data.values[0].numpy().astype(np.float32))
        return Estimate(self._checked(result, (len(data), *self.schedule.shape)))

    def _prepared(self, numbers: Tensor) -> Callable[[Array], Any]:
        shown = self.schedule.operator.subset(numbers.flatten()).patterns.numpy()
        patterns = shown.reshape(*numbers.shape[self.schedule.sets == 1 :], *self.schedule.shape)
        # Copies, or `patterns -= patterns.mean()` in one call would spoil the next.
        if isinstance(self.function, type):
            return self.function(patterns.copy())
        return lambda buckets: self.function(buckets, patterns.copy())

    def _checked(self, result: Any, wanted: tuple[int, ...]) -> Tensor:
        way_out = f"return frames (T, H, W), here {dimensions(wanted)}"
        result = getattr(result, "frames", result)
        try:
            frames = as_array(result, self.name)
        except InputError:
            kind = "nothing" if result is None else f"a {type(result).__name__}"
            raise InputError(
                f"{self.name}: gave {kind}, and no array of real numbers; {way_out}"
            ) from None
        if wanted not in (frames.shape, (1, *frames.shape)):
            raise InputError(f"{self.name}: gave {dimensions(frames.shape)} values; {way_out}")
        with np.errstate(over="ignore"):
            frames = np.array(frames, np.float32, order="C").reshape(wanted)
        if not np.isfinite(frames).all():
            raise InputError(
                f"{self.name}: gave NaN or infinity; return finite frames, "
                "and mind that lost buckets are NaN"
            )
        return torch.from_numpy(frames)
