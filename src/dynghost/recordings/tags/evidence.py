"""What the values of a table say about whether they are stamps, where its names don't."""

import numpy as np

from dynghost.files.variables import Array
from dynghost.recordings.tags.survey import Survey, keep_apart, unevenness

_RANDOM = 0.25
"""The least `unevenness` of arrivals, which dead time lowers."""
_FEWEST = 32
"""Stamps: fewer may rise unevenly by chance."""
_USUAL_INPUTS = 3
"""A column with more values than a detector, a marker and a laser give may well be low counts."""
_NORMAL = 3
"""N sorted normal values correlate with the normal quantiles to within about 1 / N."""


def arrive_at_random(survey: Survey) -> bool:
    """True if the times rise, and as unevenly as arrivals do: no clock or ramp is like that."""
    every, times = list(survey.channels.values()), _pooled(survey)
    if sum(c.falls for c in every) > sum(c.count for c in every) / 1000:
        return False
    gaps = np.diff(times).astype(float)
    # A computer's coarse clock gives many rows the same time.
    if len(gaps) < _FEWEST or (gaps == 0).mean() > 0.4:
        return False
    # A program's loop is uneven too, but takes some time for each reading.
    # Its readings would look like many channels, or like delays.
    delayed = len(every) == 1 and every[0].delays is not None
    if (len(every) > _USUAL_INPUTS or delayed) and keep_apart(np.unique(times)):
        return False
    if len(every) == 1 and _is_bell_shaped(times):
        return False
    return unevenness(times) > _RANDOM


def has_own_pace(survey: Survey) -> bool:
    """True if some channel keeps its pace, however many rows lie between its stamps.

    In a table of readings every row takes its time, so that no column can do that.
    """
    pooled = _pooled(survey)
    for channel in survey.channels.values() if len(survey.channels) > 1 else ():
        times = channel.sample[channel.sample <= pooled[-1]]
        gaps, rows = np.diff(times), np.diff(np.searchsorted(pooled, times))
        if len(rows) < 12 or not channel.clocked:
            continue
        # Compare the gaps that hold many rows with those that hold few, in about equal halves.
        usual = np.median(rows)
        many = max(rows > usual, rows >= usual, key=lambda m: min(m.sum(), (~m).sum()))
        if min(many.sum(), (~many).sum()) >= 5 and rows.min() + usual > 0:
            longer, fuller = (np.median(v[many]) - np.median(v[~many]) for v in (gaps, rows))
            if abs(longer) / channel.period < 0.3 * fuller / max(usual, 1):
                return True
    return False


def _is_bell_shaped(values: Array) -> bool:
    """Sorted buckets crowd around their mean, while stamps spread over the whole run."""
    from scipy.special import ndtri

    ranks, values = (np.arange(len(values)) + 0.5) / len(values), values - values[0]
    bell, flat = (1 - np.corrcoef(values, shape)[0, 1] for shape in (ndtri(ranks), ranks))
    return bool(bell < min(0.6 * flat, _NORMAL / len(values)))


def _pooled(survey: Survey) -> Array:
    """The times of all channels, up to where the first sample ends."""
    every = survey.channels.values()
    end = min((c.sample[-1] for c in every if c.count > len(c.sample)), default=survey.last)
    return np.sort(np.concatenate([c.sample[c.sample <= end] for c in every]))
