"""The evidence in the signs of coherent buckets: a picture's gather its changes in edges."""

import numpy as np
import torch

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.spectra import middle

_SHUFFLES = 8
_MOST_STEPS = 2**14


def sharpness(model: FrameModel, row: Array, frame: int) -> float:
    """For one frame's readings (M,) under coherent patterns; 0 or more.

    It is −2 log p under a Laplace law of the plain inverse's steps, with random signs less with
    the true ones.
    """
    values = model.tamed(row[None], np.array([frame]))[0]
    signs = np.random.default_rng(0).choice([-1, 1], (_SHUFFLES, len(values)))
    loads = np.vstack([np.ones(len(values)), signs]) * (values - middle(values))
    logs = np.log(abs(steps_of(model, loads, frame)).sum(1, dtype=float) + 1e-30)
    gain = logs[1:].mean() - logs[0]
    # Where a few buckets make the picture, as for stripes, their signs change it by chance.
    return float(max(0, gain * min(2 * len(values), abs(gain) / (logs[1:].var() + 1e-12))))


def steps_of(model: FrameModel, loads: Array, frame: int) -> Array:
    """Between neighbouring pixels of Aᵀ loads, for loads (K, m). Of a large picture, a sample."""
    schedule, all_on = model.schedule, model.all_on[model.places(np.array([frame]))]
    patterns = schedule.operator.subset(schedule.numbers(int(frame), 1)[0])
    pictures = patterns.adjoint(torch.from_numpy(loads * ~all_on).float())
    steps = torch.cat([pictures.diff(dim=axis).flatten(1) for axis in (1, 2)], 1)
    return steps[:, :: steps.shape[1] // _MOST_STEPS | 1].numpy()
