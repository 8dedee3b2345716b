"""Other ways to read the same spec or file of patterns, which the buckets may fit better."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dynghost.files.arrays import is_path
from dynghost.model.doubts import Doubt, Kind
from dynghost.patterns import Schedule
from dynghost.patterns.sources import Fit, Storage, is_spec, read_patterns
from dynghost.patterns.specs import with_settings
from dynghost.recordings.repairs import Fault, Repair

_ORDERS = ("zigzag", "natural", "sequency", "cake", "table")


class Rival(NamedTuple):
    """Another reading of the patterns.

    Attributes:
        kind: What differs.
        name: The reading, for a sentence.
        option: How a user would ask for it.
        overruled: The user asked for another, so this one may only be suggested.
        load: Makes it.
    """

    kind: Fault
    name: str
    option: str
    overruled: bool
    load: Callable[[], Schedule]

    def repair(self, frames: range) -> Repair:
        return Repair(self.kind, frames, self.name)

    def doubt(self) -> str:
        return str(Doubt(Kind.OTHER_READING, self.option))


def rivals_of(patterns: Any, schedule: Schedule, storage: Storage | None = None) -> list[Rival]:
    """For the `patterns` that a user gave, which were read with `storage` as `schedule`."""
    storage, load = storage or Storage(), partial(_read_like, schedule)
    if is_path(patterns) and is_spec(spec := os.fspath(patterns)):
        said = re.search(r"order\s*=\s*([^,\s]*)", spec.lower())
        own = said[1] if said else _ORDERS[0]
        if spec.partition(":")[0].strip().lower() != "hadamard" or own not in _ORDERS:
            return []
        return [
            Rival(
                Fault.ORDER,
                order,
                f"order={order}",
                bool(said),
                partial(load, with_settings(spec, order=order), storage),
            )
            for order in _ORDERS
            if order != own
        ]
    # Square patterns that are flattened the other way give as good a picture, transposed.
    if storage.shape is None or (schedule.shape[0] == schedule.shape[1] and not storage.crop):
        return []
    return [
        Rival(
            Fault.PIXEL_ORDER,
            f"{order} by {order}",
            f"--pixel-order {order}",
            storage.pixel_order is not None,
            partial(load, patterns, replace(storage, pixel_order=order)),
        )
        for order in ("row", "column")
        if order != storage.pixel_order
    ]


def _read_like(schedule: Schedule, source: Any, storage: Storage) -> Schedule:
    def fits(count: int) -> Fit:
        return Fit.EXACTLY if count == schedule.length // schedule.parts else Fit.NOT

    found = read_patterns(source, "patterns", storage, fits).schedule
    return replace(found, window=schedule.window, table=schedule.table)
