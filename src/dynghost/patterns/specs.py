"""From a spec such as `fibre:count=188,size=256,seed=0` to its patterns."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from dynghost.errors import InputError, check_memory, check_number, check_seed, check_size, choose
from dynghost.files.arrays import Array
from dynghost.patterns.binary import random_binary
from dynghost.patterns.factored import Factored
from dynghost.patterns.fourier import fourier
from dynghost.patterns.grids import Shape
from dynghost.patterns.hadamard import hadamard
from dynghost.patterns.operator import Operator
from dynghost.patterns.schedule import Schedule
from dynghost.patterns.speckle import fibre, speckle
from dynghost.patterns.steps import with_complements

FAMILIES: Mapping[str, Callable[..., Array | Factored]] = {
    "fibre": fibre,
    "speckle": speckle,
    "hadamard": hadamard,
    "fourier": fourier,
    "random": random_binary,
}
DEFAULT_PATTERNS = "fibre:count=188,size=256,seed=0"
MAX_SIDE = 8192
MAX_COUNT = 2**20
MAX_FACTORED_PIXELS = 2**22
_COMPLETE = (hadamard, fourier)
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}


def make_patterns(spec: str) -> Array:
    """The (M, H, W) float32 patterns that a rig shows for a spec; with `sets=P`, (P, M, H, W).

    >>> make_patterns("speckle:count=5,size=24x32").shape
    (5, 24, 32)
    """
    schedule = from_spec(spec)
    check_dense(spec, (schedule.operator.count, *schedule.shape), "lower count or size")
    return schedule.patterns.numpy()


def from_spec(spec: str) -> Schedule:
    name, _, rest = spec.partition(":")
    family = choose("pattern family", name, FAMILIES)
    own = list(inspect.signature(family).parameters)[1:]
    known = {key: key for key in ["size", "sets", *own, "pairs", "scale"]}
    try:
        options: dict[str, Any] = {}
        for item in filter(str.strip, rest.split(",")):
            key, _, text = item.partition("=")
            key = choose("setting", key, known)
            if key in options:
                raise InputError(f"{key} is given twice; keep one")
            options[key] = _value(text)
        return _build(family, **options)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None


def with_scale(spec: str, factor: float) -> str:
    """
    >>> with_scale("hadamard:scale=2,size=8", 3), with_scale("fourier", 0.5)
    ('hadamard:size=8,scale=6.0', 'fourier:scale=0.5')
    """
    name, _, rest = spec.partition(":")
    options = dict(item.lower().replace(" ", "").partition("=")[::2] for item in rest.split(","))
    options["scale"] = repr(float(options.pop("scale", 1)) * factor)
    return f"{name}:" + ",".join(f"{key}={value}" for key, value in options.items() if key)


def check_dense(name: str, shape: tuple[int, ...], way_out: str) -> None:
    """Methods hold written-out patterns about twice over."""
    check_size(name, shape, way_out)
    check_memory(name, shape, 9, way_out)


def parse_shape(name: str, size: object) -> Shape:
    """
    >>> parse_shape("size", "24x32"), parse_shape("size", 8), parse_shape("size", (2, 3))
    ((24, 32), (8, 8), (2, 3))
    """
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×,]\s*(\d{1,9}))?\s*", text)
    if not match:
        raise InputError(f"{name} must be like 256 or 192x256, not {size!r}")
    shape = int(match[1]), int(match[2] or match[1])
    for side in shape:
        check_number(name, side, 1, MAX_SIDE, whole=True)
    return shape


def _build(
    family: Callable[..., Array | Factored],
    size: object = 256,
    sets: int = 1,
    count: int | None = None,
    pairs: object = False,
    scale: float = 1.0,
    **options: Any,
) -> Schedule:
    shape, paired = parse_shape("size", size), choose("value of pairs", str(pairs), _TRUTH)
    check_number("sets", sets, 1, MAX_COUNT, whole=True)
    check_number("scale", scale, 0, 1e30, above=True)
    check_seed(options.get("seed", 0))
    table = str(options.get("order")).lower() == "table"
    steps = options.get("steps", 4) if family is fourier else 1
    if paired and steps != 1:
        raise InputError("phase steps take the place of pairs; leave pairs out")
    if count is not None:
        check_number("count", count, 1, 4 * MAX_FACTORED_PIXELS, whole=True)
    if family in _COMPLETE:
        if shape[0] * shape[1] > MAX_FACTORED_PIXELS:
            raise InputError(
                f"that is past the limit of {MAX_FACTORED_PIXELS:,} pixels; lower size"
            )
        if count is None and sets > 1:
            check_number("steps", steps, 1, 4, whole=True)
            count = max(1, shape[0] * shape[1] // sets // min(steps, 2)) * steps
    else:
        count = count or 188
        check_number("count", count, 1, MAX_COUNT // sets, whole=True)
    if count and (sets > 1 or family not in _COMPLETE):
        check_dense("the patterns", (sets * count * (1 + paired), *shape), "lower count or size")
    made = family(shape, count and sets * count, **options)
    operator = made if isinstance(made, Factored) else Operator(torch.from_numpy(made))
    if operator.count // sets % steps:
        raise InputError(f"count takes in every phase step, so it must be a multiple of {steps}")
    operator = with_complements(operator) if paired else operator
    operator = operator if sets == 1 else Operator(operator.patterns)
    return Schedule(operator, sets, 2 if paired else steps, table).scaled(scale)


def _value(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()
