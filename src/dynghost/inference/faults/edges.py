"""The evidence in the signs of coherent buckets: those of a picture gather its changes in edges."""

import numpy as np
import torch

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel
from dynghost.inference.faults.spectra import middle

_SHUFFLES = 8


def sharpness(model: FrameModel, row: Array, frame: int) -> float:
    """For one frame's readings (M,) under coherent patterns; 0 or more.

    It is −2 log p under a Laplace law of the plain inverse's steps, with random signs less with
    the true ones.
    """
    schedule, frames = model.schedule, np.array([frame])
    values = model.tamed(row[None], frames)
    values = np.where(model.all_on[model.places(frames)], 0, values - middle(values))[0]
    signs = np.random.default_rng(0).choice([-1, 1], (_SHUFFLES, len(values)))
    loads = torch.from_numpy(np.vstack([values, signs * values])).float()
    pictures = schedule.operator.subset(schedule.numbers(int(frame), 1)[0]).adjoint(loads)
    variation = sum(pictures.diff(dim=axis).abs().sum((1, 2)) for axis in (1, 2)) + 1e-30
    logs = variation.double().log().numpy()
    gain = logs[1:].mean() - logs[0]
    # Where a few buckets make the picture, as for stripes, their signs change it by chance.
    return float(
        np.clip(gain * min(2 * len(values), abs(gain) / (logs[1:].var() + 1e-12)), 0, None)
    )
