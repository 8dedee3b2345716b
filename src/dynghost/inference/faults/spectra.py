"""Covariances that are diagonal in a known basis, with a spectrum that each frame fits anew.

Arrays here are small, so NumPy is the quicker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from dynghost.files.arrays import Array
from dynghost.inference.small import dot

_SLOPES = 0.6, 1.0, 1.4
_MOST_CLASSES = 2048
_HALF_MOMENT = 0.822
"""The mean of √|z| for a standard Gaussian z."""


class Precision(NamedTuple):
    """Q, the inverse covariance of each of T rows of n values.

    Attributes:
        times: x → Q x, for x (..., T, n).
        diagonal: (T, n): 1 over each value's variance, given the others of its row.
        gain: The `Spectrum.gain` of the rows that it was fitted to, (T,).
        gram: B → B Q Bᵀ, (T, K, K), for columns (K, n) that all rows share, if that is quick.
    """

    times: Callable[[Array], Array]
    diagonal: Array
    gain: Array = np.zeros(1)
    gram: Callable[[Array], Array] | None = None


class Spectrum(ABC):
    """Coefficient j has the variance a · (1 + (eⱼ / knee)^slope): white noise, and a scene.

    The amplitude a, the knee and the slope are the likeliest for each row. A row's level is free.

    Args:
        energies: eⱼ, the variances under each of a few priors, (P, K).
        counts: How many coefficients each entry stands for.
    """

    exponent = 2.0
    """β of the coefficients' density, exp(−|c|^β). A small one has heavy tails."""
    knees = 14

    def __init__(self, energies: Array, counts: Array | None = None) -> None:
        self._counts = np.ones(energies.shape[1]) if counts is None else counts
        self._classes: Array | None = None
        if counts is None and energies.shape[1] > _MOST_CLASSES:  # Like energies go together.
            levels = np.round(4 * np.log2(energies / energies.max() + 1e-15)).astype(int)
            keys = (levels * 256 ** np.arange(len(levels))[:, None]).sum(0)
            _, firsts, self._classes = np.unique(keys, return_index=True, return_inverse=True)
            energies, self._counts = energies[:, firsts], np.bincount(self._classes) * 1.0
        shapes = [np.zeros((1, energies.shape[1]))]
        for own in energies:
            ranked = own.repeat(self._counts.astype(int))
            ranked = np.sort(np.append(ranked[ranked > 0], [own.max() or 1.0] * 2))
            least = max(ranked[0], 1e-3 * ranked[len(ranked) // 2]) / 4
            ratios = own / np.geomspace(least, ranked[-3:][0], self.knees)[:, None]
            shapes += [ratios**slope for slope in _SLOPES]
        self._shapes = 1 + np.concatenate(shapes)
        self._weights = (self._counts * self._shapes ** (-self.exponent / 2)).T.copy()
        self._log_dets = (np.log(self._shapes) * self._counts).sum(1)

    @abstractmethod
    def power(self, rows: Array) -> Array:
        """The squared coefficients of rows (T, n), as (T, K)."""

    @abstractmethod
    def precision(self, variances: Array) -> Precision:
        """For coefficients of these variances, (T, K)."""

    def gain(self, rows: Array, floor: Array) -> Array:
        """In −2 log p, how much likelier each row is than as white noise: (T,).

        `floor`, (T, 1), is the least noise that is believed, as a variance.
        """
        costs = self._costs(rows, floor)[0]
        return costs[:, 0] - costs.min(1)

    def fit(self, rows: Array, floor: Array) -> tuple[Precision, Array]:
        """The likeliest precision, and its coefficients' variances (T, K)."""
        costs, amplitudes = self._costs(rows, floor)
        best = costs.argmin(1)
        variances = self._shapes[best] * amplitudes[np.arange(len(rows)), best, None]
        variances = variances if self._classes is None else variances[:, self._classes]
        return self.precision(variances)._replace(gain=costs[:, 0] - costs.min(1)), variances

    def _costs(self, rows: Array, floor: Array) -> tuple[Array, Array]:
        count, sizes = self._counts.sum(), self.power(rows) + floor
        sizes = sizes if self.exponent == 2 else np.sqrt(np.sqrt(sizes)) / _HALF_MOMENT
        if self._classes is not None:
            sizes = np.stack([np.bincount(self._classes, row) for row in sizes]) / self._counts
        amplitudes = (dot(sizes, self._weights) / count) ** (2 / self.exponent)
        return count * np.log(amplitudes) + self._log_dets, amplitudes


class OwnScales(Spectrum):
    """Buckets of coherent patterns: independent, and now and then far larger than expected."""

    exponent, knees = 0.5, 7

    def power(self, rows: Array) -> Array:
        return np.square(rows - middle(rows))

    def precision(self, variances: Array) -> Precision:
        weights = 1 / variances
        shares = weights / weights.sum(1, keepdims=True)
        return Precision(
            lambda x: weights * (x - (shares * x).sum(-1, keepdims=True)), weights * (1 - shares)
        )


class CoarseModes(Spectrum):
    """Buckets of patterns that each see all scales: a few modes of the scene, and white noise.

    Args:
        modes: The buckets of each mode at its prior deviation, (n, K).
    """

    def __init__(self, modes: Array) -> None:
        centred = torch.from_numpy(modes - modes.mean(0))
        wide = modes.shape[1] >= len(modes)
        values, vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
        kept = values > 1e-11 * values[-1]
        values, vectors = values[kept], vectors[:, kept]
        self._vectors = (vectors if wide else centred @ vectors / values.sqrt()).numpy()
        self._squares = np.square(self._vectors).T
        self._rest = len(modes) - 1 - len(values)
        super().__init__(np.append(values, 0)[None], np.append(np.ones(len(values)), self._rest))

    def power(self, rows: Array) -> Array:
        centred = _centred(rows)
        power = np.square(dot(centred, self._vectors))
        rest = np.maximum(np.square(centred).sum(1) - power.sum(1), 0) / max(self._rest, 1)
        return np.concatenate([power, rest[:, None]], 1)

    def precision(self, variances: Array) -> Precision:
        white = 1 / variances[:, -1:]
        weights = 1 / variances[:, :-1] - white

        def times(x: Array) -> Array:
            x = _centred(x)
            return dot(dot(x, self._vectors) * weights, self._vectors.T) + white * x

        def gram(x: Array) -> Array:
            modes = dot(x := _centred(x), self._vectors)
            return dot(modes * weights[:, None], modes.T) + white[..., None] * dot(x, x.T)

        diagonal = dot(weights, self._squares) + white * (1 - 1 / len(self._vectors))
        return Precision(times, np.maximum(diagonal, 1e-9 * white), gram=gram)


class SlowLevel(Spectrum):
    """The n sums of a frame's pairs: a level that changes slowly, and white noise."""

    def __init__(self, count: int) -> None:
        super().__init__(np.arange(1, count)[None] ** -3.0)

    def power(self, rows: Array) -> Array:
        return np.square(np.abs(_mirrored(rows)[:, 1:-1])) / (2 * rows.shape[1])

    def precision(self, variances: Array) -> Precision:
        weights = np.pad(1 / variances, ((0, 0), (1, 1)))
        count = variances.shape[1] + 1
        diagonal = np.repeat(weights.sum(1, keepdims=True) / count, count, 1)
        return Precision(lambda x: np.fft.irfft(_mirrored(x) * weights)[..., :count], diagonal)


def middle(rows: Array) -> Array:
    """A median along the last axis, which is kept, for values that aren't NaN."""
    half = rows.shape[-1] // 2
    return np.partition(rows, half)[..., half, None]


def from_centre(rows: Array) -> Array:
    """Less the middle of each row's bulk, which lies between the two values that a point gives."""
    low, high = quantiles(rows, 0.2, 0.8)
    return rows - (low + high) / 2


def quantiles(rows: Array, *shares: float) -> list[Array]:
    """Along the last axis, which is kept, of the values that aren't NaN. 0 if none are."""
    ranked = np.sort(rows)
    if not np.isnan(ranked[..., -1]).any():
        return [ranked[..., int((rows.shape[-1] - 1) * share + 0.5), None] for share in shares]
    last = (~np.isnan(rows)).sum(-1, keepdims=True) - 1
    places = (last * np.array(shares) + 0.5).astype(int)
    found = np.where(last < 0, 0, np.take_along_axis(ranked, places, -1))
    return [found[..., k, None] for k in range(len(shares))]


def running_median(rows: Array, width: int) -> Array:
    """Of each `width` neighbours that aren't NaN: (..., n) → (..., n − width + 1)."""
    windows = sliding_window_view(rows, width, -1)
    # Sorted all at once, the windows of a long row would take `width` times its memory.
    parts = np.array_split(windows, min(windows.size // 2**16 + 1, windows.shape[-2]), -2)
    return np.concatenate([quantiles(part, 0.5)[0][..., 0].copy() for part in parts], -1)


def _centred(rows: Array) -> Array:
    return rows - rows.sum(-1, keepdims=True) / rows.shape[-1]


def _mirrored(rows: Array) -> Array:
    """The cosine transform, up to a phase."""
    return np.fft.rfft(np.concatenate([rows, rows[..., ::-1]], -1))
