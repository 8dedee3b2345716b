"""Exact solvers of (K + Σ) α = b for a window of frames, where K = (A C Aᵀ) · k(tᵢ − tⱼ).

Everything here is for a prior amplitude of 1, and in float64: speckle buckets are a large
constant plus small differences, and K spans many orders of magnitude.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.methods.gp.prior import Hyper, Space, time_kernel, time_modes
from dynghost.patterns.schedule import delays


class Window(NamedTuple):
    """Frames from `first` on. `values` (T, M) has NaN for a lost bucket.

    `weights` (T, M) are the buckets' noise variances over their mean; None if all are 1.
    """

    values: Tensor
    weights: Tensor | None
    first: int

    def part(self, frames: slice, patterns: Tensor | slice = slice(None)) -> "Window":
        weights = None if self.weights is None else self.weights[frames, patterns]
        return Window(self.values[frames, patterns], weights, self.first + frames.start)


class Evidence(NamedTuple):
    """bᵀ (K + Σ)⁻¹ b, log det (K + Σ), and the number of buckets."""

    quadratic: float
    log_det: float
    buckets: int


class System(ABC):
    quick = False
    """True if another noise level or correlation time costs next to nothing."""

    def __init__(self, space: Space, window: Window, timing: str) -> None:
        self.space, self.window, self.timing = space, window, timing
        turns = [(window.first + t) % space.schedule.sets for t in range(len(window.values))]
        self.sets = tuple(sorted(set(turns)))
        self.turns = [self.sets.index(turn) for turn in turns]

    def evidence(self, hyper: Hyper) -> Evidence:
        raise NotImplementedError

    @abstractmethod
    def solve(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        """α = (K + Σ)⁻¹ buckets, (T, M), and 0 for a lost bucket."""

    @abstractmethod
    def variance(self, hyper: Hyper, nodes: int) -> Tensor:
        """The posterior variance at up to nodes×nodes points, (T, nodes, nodes)."""

    @abstractmethod
    def held_out(self, hyper: Hyper) -> Tensor:
        """Each bucket's error when predicted without it, over its expected size: (T, M) or NaN."""

    def loads(self, hyper: Hyper, alpha: Tensor) -> Tensor:
        """What each pattern of `sets` adds to each frame: (T, sets·M)."""
        placed = alpha.new_zeros(len(alpha), len(self.sets), self.space.count)
        reach = self._reach(hyper) * alpha
        return placed.index_add(1, torch.tensor(self.turns), reach).flatten(1)

    def coefficients(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        """The posterior mean C Aᵀ α in the cosine basis, (T, *modes)."""
        loads = self.loads(hyper, self.solve(hyper, buckets))
        return self.space.patterns(self.sets).adjoint(loads) * self.space.spectrum(hyper)

    def _times(self) -> Tensor:
        return torch.arange(len(self.turns))[:, None] + delays(self.space.count, self.timing)

    def _reach(self, hyper: Hyper) -> Tensor:
        """k(t − tⱼ) for each frame t and bucket j: (T, T, M)."""
        lags = torch.arange(len(self.turns))[:, None, None] - self._times()
        return time_kernel(lags, hyper.duration, hyper.flow)

    def _covariances(self, hyper: Hyper, nodes: int) -> Tensor:
        """C Aᵀ at the nodes: (sets·M, nodes²)."""
        space, spectrum = self.space, self.space.spectrum(hyper)

        def make() -> Tensor:
            parts = space.patterns(self.sets).patterns.split(64)
            return torch.cat([space.at_nodes(part * spectrum, nodes).flatten(1) for part in parts])

        size = len(self.sets) * space.count * nodes**2
        return space.keep(("covariances", *hyper[:2], self.sets, nodes), make, size)

    def _unexplained(self, hyper: Hyper, nodes: int, explained: Tensor) -> Tensor:
        prior = self.space.prior_at_nodes(hyper, nodes)
        return (prior - explained.unflatten(1, prior.shape)).maximum(1e-14 * prior)


class Separable(System):
    """One set, frozen frames, equal noise, nothing lost: K is a Kronecker product.

    Its eigenvectors are known ahead, so each noise level and correlation time is nearly free.
    """

    quick = True

    def __init__(self, space: Space, window: Window) -> None:
        super().__init__(space, window, "frozen")
        self._spatial: dict[tuple[int, ...], Tensor] = {}
        self._powers: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def evidence(self, hyper: Hyper) -> Evidence:
        # This runs a hundred times a sequence, on arrays so small that NumPy is the quicker.
        key = hyper[:2] + hyper[3:]
        if key not in self._powers:
            (times, time_axes), (values, axes) = self._axes(hyper)
            if hyper[:2] not in self._spatial:
                self._spatial[hyper[:2]] = self.window.values @ axes
            turned = (time_axes.T @ self._spatial[hyper[:2]]).numpy()
            self._powers[key] = (turned * turned).ravel(), np.outer(times, values).ravel()
        power, signal = self._powers[key]
        total = signal + self.space.ratio(hyper)
        return Evidence(float((power / total).sum()), float(np.log(total).sum()), len(total))

    def solve(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        (_, time_axes), (_, axes) = self._axes(hyper)
        return time_axes @ (time_axes.T @ buckets @ axes * self._inverse(hyper)) @ axes.T

    def loads(self, hyper: Hyper, alpha: Tensor) -> Tensor:
        (times, time_axes), _ = self._axes(hyper)
        return (time_axes * times) @ (time_axes.T @ alpha)

    def variance(self, hyper: Hyper, nodes: int) -> Tensor:
        (times, time_axes), (_, axes) = self._axes(hyper)
        gains = (time_axes * times).square() @ self._inverse(hyper)
        return self._unexplained(
            hyper, nodes, gains @ (axes.T @ self._covariances(hyper, nodes)).square()
        )

    def held_out(self, hyper: Hyper) -> Tensor:
        (_, time_axes), (_, axes) = self._axes(hyper)
        diagonal = time_axes.square() @ self._inverse(hyper) @ axes.square().T
        return self.solve(hyper, self.window.values) / diagonal.sqrt()

    def _axes(self, hyper: Hyper) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        in_time = time_modes(len(self.turns), hyper.duration, hyper.flow)
        return in_time, self.space.eigen(hyper, self.sets[0])

    def _inverse(self, hyper: Hyper) -> Tensor:
        (times, _), (values, _) = self._axes(hyper)
        return 1 / (torch.outer(times, values) + self.space.ratio(hyper))


class Dense(System):
    """Any buckets at any times, by a Cholesky factor of K + Σ."""

    def __init__(self, space: Space, window: Window, timing: str) -> None:
        super().__init__(space, window, timing)
        self.seen = ~window.values.isnan()
        self.rows = torch.tensor(self.turns)[:, None] * space.count + torch.arange(space.count)
        self.rows = self.rows[self.seen]
        self._last: dict[str, tuple[tuple[int, ...], Tensor]] = {}

    def evidence(self, hyper: Hyper) -> Evidence:
        factor = self._factor(hyper)
        white = self._whiten(hyper, self.window.values[self.seen][:, None])
        log_det = 2 * float(factor.diagonal().log().sum())
        return Evidence(float(white.square().sum()), log_det, len(white))

    def solve(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        white = self._whiten(hyper, buckets[self.seen][:, None])
        alpha = torch.linalg.solve_triangular(self._factor(hyper).T, white, upper=True)
        return torch.zeros_like(buckets).masked_scatter(self.seen, alpha)

    def variance(self, hyper: Hyper, nodes: int) -> Tensor:
        covariances, explained = self._covariances(hyper, nodes), []
        for reach in self._reach(hyper):
            reach = reach[self.seen][:, None]
            if len(covariances) < min(len(self.rows), covariances.shape[1] / 2):
                # Few patterns: reduce to their number before going to the many nodes.
                links = reach.new_zeros(len(reach), len(covariances))
                white = self._whiten(hyper, links.scatter_(1, self.rows[:, None], reach))
                white = torch.linalg.qr(white, mode="r").R @ covariances
            else:
                white = self._whiten(hyper, reach * covariances[self.rows])
            explained.append(white.square().sum(0))
        return self._unexplained(hyper, nodes, torch.stack(explained))

    def held_out(self, hyper: Hyper) -> Tensor:
        values = self.window.values
        diagonal = torch.cholesky_inverse(self._factor(hyper)).diagonal()
        return values.masked_scatter(
            self.seen, self.solve(hyper, values)[self.seen] / diagonal.sqrt()
        )

    def _whiten(self, hyper: Hyper, columns: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self._factor(hyper), columns, upper=False)
        return white

    def _factor(self, hyper: Hyper) -> Tensor:
        if self._last.get("factor", (None,))[0] != hyper:
            kernel, weights = self._kernel(hyper), self.window.weights
            noise = self.space.ratio(hyper) * (1 if weights is None else weights[self.seen])
            for jitter in (1e-14, 1e-12, 1e-10, 1e-8, 1e-6):  # Rounding can leave K indefinite.
                matrix = kernel.clone()
                matrix.diagonal().mul_(1 + jitter).add_(noise)
                factor, failed = torch.linalg.cholesky_ex(matrix)
                if not failed:
                    break
            self._last["factor"] = hyper, factor
        return self._last["factor"][1]

    def _kernel(self, hyper: Hyper) -> Tensor:
        if self._last.get("space", (None,))[0] != hyper[:2]:
            gram = self.space.gram(hyper, self.sets)
            self._last["space"] = hyper[:2], gram[self.rows][:, self.rows]
        kernel = self._last["space"][1]
        if len(self.turns) == 1 and self.timing == "frozen":
            return kernel
        if self._last.get("kernel", (None,))[0] != hyper[:2] + hyper[3:]:
            # Buckets lie on a regular grid in time, so the kernel is a table of their distance.
            steps = self.space.count if self.timing == "sequential" else 1
            ticks = self.seen.flatten().nonzero()[:, 0].int() // (self.space.count // steps)
            lags = torch.arange(len(self.turns) * steps, dtype=torch.float64) / steps
            distance = (ticks[:, None] - ticks).abs_().flatten()
            table = time_kernel(lags, hyper.duration, hyper.flow).index_select(0, distance)
            self._last["kernel"] = hyper[:2] + hyper[3:], table.view_as(kernel).mul_(kernel)
        return self._last["kernel"][1]


def is_separable(space: Space, window: Window, timing: str) -> bool:
    one_set = space.schedule.sets == 1 or len(window.values) == 1
    even = window.weights is None and not math.isnan(window.values.sum())
    return one_set and even and timing == "frozen"
