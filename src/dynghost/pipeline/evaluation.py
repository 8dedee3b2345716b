"""Scoring frames against the truth."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost import metrics
from dynghost.errors import InputError, check_number, dimensions
from dynghost.files.arrays import Array, as_array, is_path, read_array
from dynghost.precision import single_precision
from dynghost.recordings import Reconstruction, Recording
from dynghost.recordings.recording import is_recording

_FAINTEST = 0.01
"""Of white. It is SSIM's own constant K₁: below it, any two pictures score nearly 1."""


@single_precision()
def evaluate(frames: Any, truth: Any, data_range: float = 1.0) -> dict[str, float]:
    """`mse`, `psnr`, `ssim` and `temporal`, after dividing by `data_range` and clipping to [0, 1].

    Each side is an array, a tensor or a file; or a `Reconstruction` and a `Recording`.

    >>> evaluate(np.full((8, 8), 0.5), np.ones((8, 8)))["mse"]
    0.25
    """
    scores = {
        name: float(v.mean()) for name, v in score_sequences(frames, truth, data_range).items()
    }
    return {"mse": scores["mse"], "psnr": metrics.psnr(scores["mse"]), **scores}


def score_sequences(frames: Any, truth: Any, data_range: float = 1.0) -> dict[str, Array]:
    """`mse`, `ssim` and `temporal` for each sequence."""
    check_number("data_range", data_range, 0, above=True)
    (name, found), (truth_name, scene) = _frames(frames, "frames"), _frames(truth, "truth")
    if found.shape != scene.shape:
        raise InputError(
            f"{name} has shape {dimensions(found.shape)}, but {truth_name} has "
            f"{dimensions(scene.shape)}; compare frames with their own truth"
        )
    low, high = float(scene.min()), float(scene.max())
    faint = 0 < max(high, -low) < _FAINTEST * data_range
    if faint or low < -0.5 * data_range or high > 1.5 * data_range:
        raise InputError(
            f"{truth_name}: runs from {low:.4g} to {high:.4g}, but scores are for values in "
            f"[0, {data_range:g}]; give the value of white with --data-range"
        )
    rows = [_score(a, b, data_range) for a, b in zip(found, scene, strict=True)]
    return dict(zip(("mse", "ssim", "temporal"), np.array(rows).T, strict=True))


def _score(frames: Array, truth: Array, data_range: float) -> list[float]:
    def unit(part: Array) -> Tensor:
        return torch.from_numpy(np.array(part, np.float64, order="C") / data_range).clamp(0, 1)

    step = 2**16 // truth[0].size + 1
    sums = np.zeros(3)
    for start in range(0, len(truth), step):
        # One frame more, for the change into the next chunk.
        a, b = unit(frames[start : start + step + 1]), unit(truth[start : start + step + 1])
        scores = metrics.mse(a[:step], b[:step]), metrics.ssim(a[:step], b[:step])
        sums += [float(score.sum()) for score in (*scores, metrics.temporal_error(a, b))]
    return list(sums / [len(truth), len(truth), max(len(truth) - 1, 1)])


def _frames(source: Any, name: str) -> tuple[str, Array]:
    """Its name for messages, and its frames as (S, T, H, W)."""
    if is_path(source):
        variable, name = name, os.fspath(source)
        path = Path(name)
        if is_recording(path) and variable == "frames":
            raise InputError(f"{name}: is a recording; give the frames first, then the truth")
        source = Recording.load(path) if is_recording(path) else read_array(path, "frames")
    if isinstance(source, Recording):
        if source.truth is None:
            raise InputError(f"{name}: this recording holds no truth; give the true frames")
        source = source.truth
    array = as_array(source.frames if isinstance(source, Reconstruction) else source, name)
    if not 2 <= array.ndim <= 4:
        raise InputError(
            f"{name}: has shape {dimensions(array.shape)}; give (H, W), (T, H, W) or (S, T, H, W)"
        )
    if not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"{name}: holds infinite or NaN values; frames must be finite")
    return name, array.reshape((1, 1, *array.shape)[-4:])
