"""The one interface of the solvers of (K + Σ) α = b, where Kᵢⱼ = (A C Aᵀ)ᵢⱼ · k(tᵢ − tⱼ).

All is for a prior amplitude of 1, and buckets are in float64: speckle buckets are a large
constant plus small differences, so K spans many orders of magnitude.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

T = TypeVar("T")


class Solution(NamedTuple):
    """For buckets (C, T, M)."""

    alpha: Tensor
    """(K + Σ)⁻¹ b, and 0 for a lost bucket."""
    mean: Callable[[slice], Tensor] = NotImplemented
    """The posterior mean C Aᵀ α of some frames, in the cosine basis: (C, frames, *modes)."""
    converged: bool = True
    quadratic: float | None = None
    """bᵀ α, from a solver that has no `likelihood`."""


class Evidence(NamedTuple):
    """bᵀ (K + Σ)⁻¹ b, log det (K + Σ), and the number of buckets."""

    quadratic: float
    log_det: float
    buckets: int


class System(ABC):
    """K + Σ, prepared for the patterns, times, noise and losses of `data`, but not for its values.

    `sample` says that `data` are only a sample, on which priors are ranked.
    """

    def __init__(
        self, rig: Rig, data: Measurements, sequential: bool = False, sample: bool = False
    ) -> None:
        self.rig, self.data, self.sequential, self.sample = rig, data, sequential, sample
        self._latest: dict[str, tuple[Hashable, Any]] = {}

    @abstractmethod
    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        """For buckets (C, T, M), whose values where `data` has lost ones are ignored."""

    def likelihood(self, buckets: Tensor) -> Callable[[Prior], Evidence]:
        """The evidence of these buckets under any prior. Iterative solvers have none."""
        raise NotImplementedError

    def form(self, prior: Prior, buckets: Tensor) -> float:
        """bᵀ (K + Σ)⁻¹ b."""
        return float((self.solve(prior, buckets).alpha * self.known(buckets)).sum())

    def noise(self, prior: Prior) -> Tensor:
        """The diagonal of Σ, (T, M)."""
        return self.rig.noise(prior) * self.data.weights

    def known(self, buckets: Tensor) -> Tensor:
        """With 0 for the lost ones."""
        return buckets.where(self.data.seen, 0) if self.data.lost else buckets

    def latest(self, name: str, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which is kept for as long as `key` stays the same."""
        if name not in self._latest or self._latest[name][0] != key:
            self._latest[name] = key, make()
        kept: T = self._latest[name][1]
        return kept


class Solver(System):
    """A system that gives the whole posterior."""

    @abstractmethod
    def variance(self, prior: Prior, nodes: int) -> Tensor:
        """The posterior variance at up to nodes×nodes points, (T, nodes, nodes)."""

    @abstractmethod
    def precision(self, prior: Prior) -> Tensor:
        """The diagonal of (K + Σ)⁻¹, (T, M): 1 over each bucket's variance, given all others."""


def unexplained(before: Tensor, explained: Tensor) -> Tensor:
    """The prior variance at the nodes, less `explained` (T, nodes²)."""
    return (before - explained.unflatten(1, before.shape)).maximum(1e-14 * before)


def along_time(matrix: Tensor, values: Tensor) -> Tensor:
    """A matrix (J, K) times the second axis of (C, K, ...)."""
    channels, count, *rest = values.shape
    # One channel makes it a plain product, which starts far sooner than a batch of them.
    rows = values.reshape(count, -1) if channels == 1 else values.flatten(2)
    return (matrix.to(values.dtype) @ rows).view(channels, matrix.shape[0], *rest)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor of a covariance, which rounding may have left slightly indefinite."""
    for jitter in (1e-14, 1e-12, 1e-10, 1e-8, 1e-6):
        matrix.diagonal(0, -2, -1).mul_(1 + jitter)
        factor, failed = torch.linalg.cholesky_ex(matrix.mT)  # In LAPACK's own order.
        if not failed.any():
            break
    result: Tensor = factor
    return result
