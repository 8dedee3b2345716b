"""From a spec such as `fibre:count=188,size=256,seed=0`, a file or an array, to patterns."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dynghost.errors import InputError, check_number, check_seed, check_size, choose, dimensions
from dynghost.files.arrays import Array, as_array, is_path, read_array
from dynghost.patterns.binary import random_binary
from dynghost.patterns.grids import Shape
from dynghost.patterns.hadamard import hadamard
from dynghost.patterns.operator import Operator
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.speckle import fibre, speckle

FAMILIES: Mapping[str, Callable[..., Array]] = {
    "fibre": fibre,
    "speckle": speckle,
    "hadamard": hadamard,
    "random": random_binary,
}
DEFAULT_PATTERNS = "fibre:count=188,size=256,seed=0"
MAX_SIDE = 8192
MAX_COUNT = 2**20


def make_patterns(spec: str) -> Array:
    """The (M, H, W) float32 patterns of a spec; with `sets=P`, (P, M, H, W).

    >>> make_patterns("speckle:count=5,size=24x32").shape
    (5, 24, 32)
    """
    name, _, rest = spec.partition(":")
    family = choose("pattern family", name, FAMILIES)
    known = {key: key for key in ["size", "sets", *list(inspect.signature(family).parameters)[1:]]}
    try:
        options: dict[str, Any] = {}
        for item in filter(str.strip, rest.split(",")):
            key, _, text = item.partition("=")
            key = choose("setting", key, known)
            if key in options:
                raise InputError(f"{key} is given twice; keep one")
            options[key] = _value(text)
        shape = _shape(options.pop("size", 256))
        sets = options.pop("sets", 1)
        check_number("sets", sets, 1, MAX_COUNT, whole=True)
        count = options.pop("count", shape[0] * shape[1] // sets if family is hadamard else 188)
        check_number("count", count, 1, MAX_COUNT // sets, whole=True)
        check_size("the patterns", (sets * count, *shape), "lower count or size")
        check_seed(options.get("seed", 0))
        patterns = family(shape, sets * count, **options)
        return patterns if sets == 1 else patterns.reshape(sets, count, *shape)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None


def load_patterns(source: Any, name: str = "patterns") -> Schedule:
    """The patterns of a spec, a file, an array or a tensor. `name` is an array's, for errors."""
    if isinstance(source, Schedule):
        return source
    if not is_path(source):
        array = as_array(source, name)
    elif _is_spec(name := os.fspath(source)):
        array = make_patterns(name)
    else:
        array = read_array(Path(name), "patterns")
    if array.ndim not in (3, 4):
        raise InputError(
            f"{name}: has shape {dimensions(array.shape)}; reshape the patterns to (M, H, W), "
            "or to (P, M, H, W) for P sets in turn"
        )
    if max(array.shape[-2:]) > MAX_SIDE or math.prod(array.shape[:-2]) > MAX_COUNT:
        raise InputError(
            f"{name}: {dimensions(array.shape)} is past the limit of {MAX_COUNT:,} patterns and "
            f"{MAX_SIDE} pixels a side; check that the shape is (M, H, W)"
        )
    with np.errstate(over="ignore"):
        # A caller's array is copied, so that changing it later can't spoil what was prepared.
        array = array.astype(np.float32, order="C", copy=not is_path(source))
    sets = len(array) if array.ndim == 4 else 1
    low, high = array.reshape(sets, -1).min(1), array.reshape(sets, -1).max(1)
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name}: holds infinite or NaN values; patterns must be finite")
    if ((low == 0) & (high == 0)).any():
        which = "all patterns" if sets == 1 else "all patterns of a set"
        raise InputError(f"{name}: {which} are zero; give the patterns that lit the scene")
    return Schedule(Operator(torch.from_numpy(array).flatten(0, -3)), sets)


def _is_spec(text: str) -> bool:
    # One letter before a colon is a Windows drive.
    return bool(re.fullmatch(r"\s*\w{2,}\s*(:[^/\\]*)?", text)) and not os.path.isfile(text)


def _value(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def _shape(size: object) -> Shape:
    match = re.fullmatch(r"(\d{1,9})(?:\s*[xX×]\s*(\d{1,9}))?", str(size))
    if not match:
        raise InputError(f"size must be like 256 or 192x256 (height x width), not {size!r}")
    shape = int(match[1]), int(match[2] or match[1])
    for side in shape:
        check_number("size", side, 1, MAX_SIDE, whole=True)
    return shape
