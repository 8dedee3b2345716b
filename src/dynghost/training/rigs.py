"""Random rigs, so that a network learns scenes and not patterns."""

import math

import numpy as np
from numpy.random import Generator

from dynghost.files.arrays import Array
from dynghost.patterns import Operator, Schedule, load_patterns
from dynghost.patterns.binary import random_binary
from dynghost.patterns.grids import Shape, cosines
from dynghost.patterns.hadamard import hadamard
from dynghost.patterns.speckle import fibre, speckle

SIDE = 128
"""Twice the working grid: enough for scenes to have detail that the grid can't hold."""


def random_rig(rng: Generator, fibre_share: float, changing: bool) -> Array:
    """Patterns (P, M, H, W), with P = 1 unless `changing`. `fibre_share` are the benchmark's."""
    seed = int(rng.integers(2**16, 2**32))  # Small seeds are left to users and tests.
    if rng.random() < fibre_share:
        return fibre((SIDE, SIDE), 188 if rng.random() < 0.85 else 100, seed).patterns.numpy()[None]
    if rng.random() < 0.4:
        return speckle((SIDE, SIDE), 188, seed).patterns.numpy()[None]
    if rng.random() < 0.17 and changing:
        # 8 sets of 188 are slow to fit. These are as dense, against the grid and the grain.
        return speckle((SIDE, SIDE), 8 * 80, seed, 7.7).patterns.numpy().reshape(8, 80, SIDE, SIDE)
    sets = int(rng.integers(3, 9)) if rng.random() < 0.14 and changing else 1
    small = rng.random() < 0.5
    side = _log_uniform(rng, 32 if sets > 1 else 16, 72) if small else SIDE
    stretch = 1 if rng.random() < 0.6 else _log_uniform(rng, 0.7, 1.4)
    shape = round(side * stretch), round(side / stretch)
    pixels = math.prod(shape)
    count = round(
        _log_uniform(rng, 40, 80) if sets > 1 else min(_log_uniform(rng, 40, 480), pixels * 1.2)
    )
    kind, total = rng.random(), count * sets
    patterns: Operator | Array
    if kind < 0.3:
        grain = _log_uniform(rng, 0.25, 0.9) * side / math.sqrt(total)
        patterns = (speckle if kind < 0.24 else fibre)(shape, total, seed, min(grain, side / 4))
    elif kind < 0.5:
        patterns = random_binary(shape, total, seed)
    elif kind < 0.62 or total > pixels:
        patterns = rng.standard_normal((total, *shape), np.float32)
    elif kind < 0.76:
        patterns = _raster(shape, total)
    elif kind < 0.84:
        patterns = _fringes(shape, total)
    else:
        patterns = hadamard(shape, total)
    patterns = patterns.patterns.numpy() if isinstance(patterns, Operator) else patterns
    return patterns.reshape(sets, count, *shape)


def video_rig(rng: Generator) -> Schedule:
    """Patterns that change in every frame. The frames are small, so that sequences can be long."""
    kind, seed = rng.random(), rng.integers(2**16, 2**32)
    if kind < 0.48:
        family, speed = "hadamard" if kind < 0.26 else "cosine", _log_uniform(rng, 0.4, 2.5)
        spec = (
            f"{family}:size=64,count={round(_log_uniform(rng, 36, 90))},order=video,speed={speed}"
        )
    elif kind < 0.7:
        count = int(rng.choice([64, 128, 256, 256, 256]))
        spec = f"stone:size=64,count={count},sets={4096 // count}"
    elif kind < 0.75:
        family = "random:" if kind < 0.72 else "speckle:grain=2.3,"
        spec = f"{family}size=48,count={round(_log_uniform(rng, 50, 110))},sets=24,seed={seed}"
    elif kind < 0.87:  # As dense, against the grid and the grain, as 8 sets of the benchmark's.
        count, sets = round(_log_uniform(rng, 70, 130)), rng.choice([4, 8, 8, 8])
        family, grain = (
            rng.choice(["speckle"] * 4 + ["fibre"]),
            53 / math.sqrt(count) * _log_uniform(rng, 0.7, 1.3),
        )
        spec = f"{family}:size=96,grain={grain:.2f},count={count},sets={sets},seed={seed}"
    else:
        family, size = rng.choice(["speckle", "random", "stone"]), int(rng.choice([16, 32, 32, 64]))
        count = round(_log_uniform(rng, 32, min(250, size**2 / 3)))
        sets = min(int(rng.choice([2, 3, 4, 8, 8])), size**2 // count)
        spec = f"{family}:size={size},count={count},sets={sets}" + f",seed={seed}" * (
            family != "stone"
        )
    return load_patterns(spec).quickest()


def still_rig(rng: Generator) -> Schedule:
    """The coarsest 1 to 25% of a transform. The working grid makes larger ones look the same."""
    count = round(
        _log_uniform(rng, 1100, 4000) if rng.random() < 0.8 else _log_uniform(rng, 160, 800)
    )
    return load_patterns(f"{rng.choice(['hadamard', 'cosine'])}:size=128,count={count}").quickest()


def odd_rig(rng: Generator) -> Schedule:
    """Small frames under anything up to a complete set, a few rows, or a surfeit of speckles."""
    families = ["hadamard", "hadamard", "cosine", "cosine", "random", "random", "speckle", "stone"]
    family, seed = rng.choice(families), rng.integers(2**16, 2**32)
    if rng.random() < 0.06:  # More than their grain resolves, as a camera that records them gives.
        count, grain = rng.integers(1050, 1250), rng.uniform(4.5, 6.5)
        return load_patterns(f"speckle:size=96,count={count},grain={grain:.2f},seed={seed}")
    sides = [int(rng.choice([16, 32, 32, 64]))] * 2
    if rng.random() < 0.08:
        family = rng.choice(["random", "random", "hadamard"])
        sides = [round(_log_uniform(rng, 1, 10)), round(_log_uniform(rng, 64, 256))][
            :: rng.choice([-1, 1])
        ]
    pixels = math.prod(sides)
    count = round(np.clip(pixels * _log_uniform(rng, 0.03, 1.3), 36, min(pixels, 800)))
    spec = f"{family}:size={sides[0]}x{sides[1]},count={count}"
    return load_patterns(spec + f",seed={seed}" * (family in ("random", "speckle"))).quickest()


def _raster(shape: Shape, count: int) -> Array:
    """One tile of the frame at a time."""
    rows = min(shape[0], math.ceil(math.sqrt(count * shape[0] / shape[1])))
    down = np.arange(shape[0])[:, None] * rows // shape[0]
    across = np.arange(shape[1]) * math.ceil(count / rows) // shape[1]
    return np.equal.outer(np.arange(count), (across * rows + down) % count).astype(np.float32)


def _fringes(shape: Shape, count: int) -> Array:
    """The coarsest cosines."""
    down, across = (cosines(side, side).numpy() for side in shape)
    frequency = np.hypot(np.arange(shape[0])[:, None] / shape[0], np.arange(shape[1]) / shape[1])
    u, v = np.divmod(np.argsort(frequency, axis=None, kind="stable")[:count], shape[1])
    return down[u, :, None] * across[v, None, :]


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
