"""The one place where a solver is chosen.

The choice changes the time, and not the answer, unless `Rig.rough` allows that.
"""

import math

from dynghost.inference.by_pattern import ByPattern
from dynghost.inference.cholesky import Cholesky
from dynghost.inference.in_buckets import InBuckets
from dynghost.inference.in_modes import InModes
from dynghost.inference.kronecker import Kronecker, NearlyKronecker
from dynghost.inference.solver import Solver
from dynghost.model.cache import digest
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig
from dynghost.patterns import Fast

# Where each solver stopped being the quickest, on two cores.
_FACTORED = 1600
"""Buckets in one Cholesky factor."""
_LOST = 800
"""Lost buckets in one Kronecker solve."""
_EIGEN = 2048
"""Patterns whose eigenvectors repay their cost on one frame; of coherent ones, half as many."""
_FEW = 640
"""Patterns whose eigenvectors are quick enough to find for each prior that a recording has."""


def choose_solver(rig: Rig, data: Measurements, prior: Prior, sequential: bool) -> Solver:
    """The quickest for these measurements. It is shared by all of the same layout."""

    def make() -> Solver:
        if not sequential and has_eigenvectors(rig, data) and _burden(data) <= _LOST:
            return kronecker(rig, data)
        if rig.rough and rig.coherent and not data.one_set and not misses_coarse(rig, data):
            return ByPattern(rig, data, sequential)
        if data.seen.numel() - data.lost <= _FACTORED * min(1, 16 / len(data)):
            return Cholesky(rig, data, sequential)
        in_modes = InModes(rig, data, sequential)
        return in_modes if in_modes.suits(prior) else InBuckets(rig, data, sequential)

    key = "solver", data.layout, sequential and digest(data.delays)
    with rig.cache.in_passing(data.lost > 0):
        if not sequential and has_eigenvectors(rig, data):
            return rig.cache(key, make, 2**18 + data.lost * (data.count + _burden(data)))
        return rig.cache((key, prior), make, min(2**23, 3 * data.seen.numel() ** 2))


def kronecker(rig: Rig, data: Measurements) -> Kronecker:
    """For one set. A network's start may borrow its eigenvectors, if much is left to fill in."""
    borrows = rig.rough and _FEW < data.count <= math.prod(rig.modes) / 2
    return (NearlyKronecker if borrows else Kronecker)(rig, data)


def _burden(data: Measurements) -> int:
    """The lost buckets, of which those that every frame lacks cost a Kronecker solve far less."""
    return data.lost // min(4, len(data)) if data.lost_throughout else data.lost


def has_eigenvectors(rig: Rig, data: Measurements) -> bool:
    """True for one set of patterns that is worth diagonalising, at a cost of M³."""
    most = _EIGEN / 2 if rig.coherent else _EIGEN * min(len(data), 8) ** (1 / 3)
    if isinstance(rig.operator, Fast):  # Each must be written out once.
        most = min(most, 2**25 / math.prod(rig.modes))
    return data.one_set and data.count <= most


def misses_coarse(rig: Rig, data: Measurements) -> bool:
    """True if most frames are blind to the scene's level, as parts of one long list may be."""
    if data.one_set or not rig.coherent:
        return False
    numbers, places = data.distinct
    levels = rig.select(numbers).totals.abs()[places].amax(1)
    return bool((levels > levels.max() / 2).double().mean() < 0.6)


def window_size(rig: Rig, data: Measurements, sequential: bool) -> tuple[int, int]:
    """How many frames to solve together, and by how many such windows overlap."""
    if not sequential and has_eigenvectors(rig, data):
        length = min(32, _LOST * len(data) * 9 // (10 * _burden(data) + 1))
        if length >= min(4, len(data)):
            return length, length // 2
    if sequential and rig.rough and has_eigenvectors(rig, data):
        return 3, 1  # The network solves these again, as frozen frames.
    if data.one_set:
        length = _FACTORED // data.count
        return (
            (max(4, min(length * 2 // 3, 16)), 2)
            if length >= 4
            else (min(16, 2**20 // data.count + 3), 2)
        )
    # Changing patterns add detail for as long as they are remembered.
    values = math.prod(rig.modes) * (16 if isinstance(rig.operator, Fast) else data.count)
    length = max(8, min(64, 2**26 // values, 2**19 // data.count))
    return length, length // 4
