"""Finding a constant in the buckets, as room light or a converter's zero adds."""

import math

import torch

from dynghost.detectors import Readings
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import Space

_HINT, _SURE, _SURE_IF_COMPLETE = 3.0, 4.0, 6.0
"""In standard errors. Under a complete set an offset is one pixel, which may be odd by chance."""


def fit_with_offset(space: Space, readings: Readings, timing: str, first: int) -> Posterior:
    """The posterior of the buckets less their offset, if they surely have one.

    An offset passes for noise or detail in the first fit, so the two are found in turn.
    """
    found = plain = Posterior(space, readings, timing, first)
    for attempt in range(5):
        offset, error = _estimate(found)
        if not abs(offset) > (1 if attempt else _HINT) * error:
            break
        found = Posterior(space, readings, timing, first, found.offset + offset)
    sure = _SURE_IF_COMPLETE if space.count >= math.prod(space.shape) else _SURE
    return found if abs(found.offset) > sure * error else plain


def _estimate(posterior: Posterior) -> tuple[float, float]:
    """Generalised least squares for the offset and its error, with the scene's level left free.

    Where all patterns have the same total light the two can't be told apart: the error is infinite.
    """
    space, hyper = posterior.space, posterior.fit.hyper
    window = posterior.excerpt(posterior.window_length()).whole
    turns = (window.first + torch.arange(len(window.values))) % space.schedule.sets
    totals, seen = space.totals[turns], ~window.values.isnan()
    if posterior.unit == 0 or seen.sum() < 16:
        return 0.0, math.inf
    ones = torch.ones_like(totals)
    if (power := float(totals[seen].square().sum())) > 0:
        # Only this part of a constant could not be the scene's level.
        ones = ones - totals * float(totals[seen].sum()) / power
    if ones[seen].abs().max() < 1e-4:
        return 0.0, math.inf
    system = posterior.system(window)
    weights, level = system.solve(hyper, ones), system.solve(hyper, totals)
    weights = weights - level * float((weights * totals).sum()) / (
        float((level * totals).sum()) or 1
    )
    precision = float((weights * ones).sum())
    if not precision > 0:
        return 0.0, math.inf
    offset = float((weights * window.values.nan_to_num()).sum()) / precision
    return offset * posterior.unit, math.sqrt(posterior.fit.amplitude / precision) * posterior.unit
