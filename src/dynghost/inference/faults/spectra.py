"""Covariances that are diagonal in a known basis, with a spectrum that each frame fits anew.

Arrays here are small, so NumPy is the quicker. Products go through PyTorch, since NumPy's BLAS
would wake threads that fight PyTorch's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from dynghost.files.arrays import Array

_SLOPES, _KNEES = (0.6, 1.0, 1.4), 14
_HALF_MOMENT = 0.822
"""The mean of √|z| for a standard Gaussian z."""


class Precision(NamedTuple):
    """Q, the inverse covariance of each of T rows of n values.

    Attributes:
        times: x → Q x, for x (..., T, n).
        diagonal: (T, n): 1 over each value's variance, given the others of its row.
    """

    times: Callable[[Array], Array]
    diagonal: Array


def dot(left: Array, right: Array) -> Array:
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


class Spectrum(ABC):
    """Coefficient j has the variance a · (1 + (eⱼ / knee)^slope): white noise, and a scene.

    The amplitude a, the knee and the slope are the likeliest for each row. A row's level is free.

    Args:
        energies: eⱼ, the variances under the usual prior, (K,).
        counts: How many coefficients each entry stands for.
    """

    exponent = 2.0
    """β of the coefficients' density, exp(−|c|^β). A small one has heavy tails."""

    def __init__(self, energies: Array, counts: Array | None = None) -> None:
        self._counts = np.ones(len(energies)) if counts is None else counts
        ranked = np.sort(np.append(energies[energies > 0], [energies.max() or 1.0] * 2))
        least = max(ranked[0], 1e-3 * ranked[len(ranked) // 2]) / 4
        ratios = energies / np.geomspace(least, ranked[-3:][0], _KNEES)[:, None]
        self._shapes = 1 + np.concatenate([0 * ratios[:1], *(ratios**p for p in _SLOPES)])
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

    def variances(self, rows: Array, floor: Array) -> Array:
        """The likeliest, (T, K)."""
        costs, amplitudes = self._costs(rows, floor)
        best = costs.argmin(1)
        return self._shapes[best] * amplitudes[np.arange(len(rows)), best, None]

    def _costs(self, rows: Array, floor: Array) -> tuple[Array, Array]:
        count, sizes = self._counts.sum(), self.power(rows) + floor
        if self.exponent == 2:
            amplitudes = dot(sizes, self._weights) / count
        else:
            amplitudes = (dot(np.sqrt(np.sqrt(sizes)), self._weights) / count / _HALF_MOMENT) ** 4
        return count * np.log(amplitudes) + self._log_dets, amplitudes


class OwnScales(Spectrum):
    """Buckets of coherent patterns: independent, and now and then far larger than expected."""

    exponent = 0.5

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
        super().__init__(np.append(values, 0), np.append(np.ones(len(values)), self._rest))

    def power(self, rows: Array) -> Array:
        centred = rows - rows.mean(1, keepdims=True)
        power = np.square(dot(centred, self._vectors))
        rest = (np.square(centred).sum(1) - power.sum(1)).clip(0) / max(self._rest, 1)
        return np.column_stack([power, rest])

    def precision(self, variances: Array) -> Precision:
        white = 1 / variances[:, -1:]
        weights = 1 / variances[:, :-1] - white

        def times(x: Array) -> Array:
            x = x - x.mean(-1, keepdims=True)
            return dot(dot(x, self._vectors) * weights, self._vectors.T) + white * x

        diagonal = dot(weights, self._squares) + white * (1 - 1 / len(self._vectors))
        return Precision(times, diagonal.clip(1e-9 * white))


class SlowLevel(Spectrum):
    """The n sums of a frame's pairs: a level that changes slowly, and white noise."""

    def __init__(self, count: int) -> None:
        super().__init__(np.arange(1, count) ** -3.0)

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


def quantiles(rows: Array, *shares: float) -> list[Array]:
    """Along the last axis, which is kept, of the values that aren't NaN. 0 if none are."""
    ranked, last = np.sort(rows), (~np.isnan(rows)).sum(-1, keepdims=True) - 1
    places = (last * np.array(shares) + 0.5).astype(int)
    found = np.where(last < 0, 0, np.take_along_axis(ranked, places, -1))
    return [found[..., k, None] for k in range(len(shares))]


def _mirrored(rows: Array) -> Array:
    """The cosine transform, up to a phase."""
    return np.fft.rfft(np.concatenate([rows, rows[..., ::-1]], -1))
