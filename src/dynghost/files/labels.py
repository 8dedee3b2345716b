"""Telling a column that numbers or times its rows from one that holds readings."""

import re
from collections.abc import Sequence
from enum import Enum

import numpy as np

from dynghost.files.variables import Array


class Label(Enum):
    """What a column's name says that it is. Each value matches the name, without its unit."""

    FRAME = r"frames?( ?(no|nr|num|number|index|idx|id))?"
    PHASE = r"(phase|phi)( ?(deg|degrees|rad|step|shift|index|idx))?|step"
    INDEX = r"#|row|seq|sequence|unnamed.*|pattern|mask|(.+ |pattern)?(no|nr|idx|index)|pattern ?id"
    TIME = r"(time|zeit|elapsed|millis|micros|date ?|seconds?)(time)?( ?stamp)?( [mun]?s)?|x value"
    SHORT = r"(t|s|ms|us|x|n|i|k|id|sample)( [mun]?s)?|.*time|time.*|x axis|.*(number|id)"
    """A time or an index if it rises. It may also be a current, a count or a lock-in's X."""
    DOWN = r"(f|k|freq|frequency) ?y"
    ACROSS = r"(f|k|freq|frequency) ?x"


def label_of(names: Sequence[str]) -> Label | None:
    """What the first of a column's names says.

    >>> label_of(["Time (µs)"]).name, label_of(["freq_index"]).name, label_of(["mean_adc"])
    ('TIME', 'INDEX', None)
    """
    for name in names[:1]:
        words = re.sub(r"[\s_.-]+", " ", re.sub(r"[(\[/].*", "", name)).strip().lower()
        for label in Label:
            if re.fullmatch(label.value, words):
                return label
    return None


def is_clock(column: Array, names: Sequence[str] = ()) -> bool:
    """True for a time or an index: by its name, or because it counts, even if it skips.

    >>> is_clock(np.array([0, 1, 2, 0, 1, 2])), is_clock(np.array([3, 1, 4, 1, 5, 9]))
    (True, False)
    """
    label = label_of(names)
    if label in (Label.FRAME, Label.INDEX, Label.TIME):
        return True
    known = np.isfinite(column)
    if known.mean() < 0.9:
        return False
    column = column[known].astype(float)
    steps = np.diff(column)
    if label is Label.SHORT:
        return len(steps) == 0 or bool((steps >= 0).mean() > 0.7)
    if len(steps) == 0 or not steps.any():
        return False
    rising, whole = bool((steps >= 0).all()), bool((column % 1 == 0).all())
    # It counts the rows, or the patterns within each frame; or it counts the frames.
    counts = (steps == 1).mean() > 0.7 or (rising and steps.max() == 1)
    if counts and whole and column.min() in (0, 1) and column[0] < 3:
        return True
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    if not (rising and usual > 0 and len(steps) > 1):
        return False
    # By chance, few readings in a row rise evenly, and not many rise at all.
    multiples = steps / usual
    even = np.abs(multiples - multiples.round()).max() < 0.25
    return bool(len(steps) >= 24 or (even and (multiples.round() == 1).mean() > 0.6))
