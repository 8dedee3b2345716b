"""Fast transforms, whose rows are patterns: each gives all of a frame's buckets at once."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from dynghost.patterns.grids import Shape

_LARGEST_FACTOR = 64
_PROBES = 32


class Transform(ABC):
    """A matrix of `size` rows, each a real or complex picture of `shape`."""

    size: int
    shape: Shape
    is_complex = False

    @abstractmethod
    def analyse(self, frames: Tensor) -> Tensor:
        """The product with every row: (..., H, W) → (..., size)."""

    @abstractmethod
    def synthesise(self, table: Tensor) -> Tensor:
        """The sum of the rows under these weights: (..., size) → (..., H, W)."""

    @abstractmethod
    def rows(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        """(K, H, W)."""

    @abstractmethod
    def energies(self, weights: Tensor, places: Tensor, phases: Tensor) -> Tensor:
        """Σ weights · Re(phase · row)² over the pixels, for these rows: (K,)."""

    @abstractmethod
    def transformed(self, down: Tensor, across: Tensor) -> "Transform":
        """With down · row · acrossᵀ for each row."""

    @abstractmethod
    def to(self, device: torch.device) -> "Transform":
        """On that device, and in single precision."""

    def narrowed(self, places: Tensor) -> tuple["Transform", Tensor]:
        """A transform that is no slower and has these rows, and their places in it."""
        return self, places


@dataclass(eq=False)
class Separable(Transform):
    """Row u · V + v is the column `down[u]` times the row `across[v]`: two small products."""

    down: Tensor
    across: Tensor

    def __post_init__(self) -> None:
        self.size, self.is_complex = len(self.down) * len(self.across), self.down.is_complex()
        self.shape = self.down.shape[1], self.across.shape[1]

    def analyse(self, frames: Tensor) -> Tensor:
        down, across = self._factors(frames.dtype, frames.device)
        return (down @ (frames.to(down.dtype) @ across.T)).flatten(-2)

    def synthesise(self, table: Tensor) -> Tensor:
        down, across = self._factors(table.dtype, table.device)
        return down.T @ table.unflatten(-1, (len(down), -1)) @ across

    def rows(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        down, across = self._factors(dtype, places.device)
        return down[places // len(across), :, None] * across[places % len(across), None]

    def energies(self, weights: Tensor, places: Tensor, phases: Tensor) -> Tensor:
        def total(down: Tensor, across: Tensor, phases: Tensor) -> Tensor:
            # It multiplies in the quicker order, which matters where one factor is narrowed.
            table = torch.linalg.multi_dot([down, weights.to(down.dtype), across.T])
            return (table.flatten()[places] * phases).real

        factors = *self._factors(weights.dtype, weights.device), phases
        energies = total(*(factor.square() for factor in factors))
        if self.is_complex:  # (Re z)² = (|z|² + Re z²) / 2
            energies = (energies + total(*(f.abs().square() for f in factors))).relu() / 2
        return energies

    def transformed(self, down: Tensor, across: Tensor) -> "Separable":
        return Separable(self.down @ down.to(self.down).T, self.across @ across.to(self.down).T)

    def to(self, device: torch.device) -> "Separable":
        return Separable(*self._factors(torch.float32, device))

    def narrowed(self, places: Tensor) -> tuple["Separable", Tensor]:
        us, u = _distinct(places // len(self.across))
        vs, v = _distinct(places % len(self.across))
        return Separable(self.down[us], self.across[vs]), u * len(vs) + v

    def _factors(self, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
        dtype = dtype.to_complex() if self.is_complex else dtype
        return self.down.to(device, dtype), self.across.to(device, dtype)


def _distinct(numbers: Tensor) -> tuple[Tensor, Tensor]:
    """As `unique` with its inverse, for small whole numbers, which need no sorting."""
    used = numbers.flatten().bincount() > 0
    return used.nonzero()[:, 0], (used.cumsum(0) - 1)[numbers]


@dataclass(eq=False)
class Scrambled(Transform):
    """Row k is S[k, pixels[y, x]], where S is a Kronecker power of the symmetric ±1 `kernel`.

    `basis` holds the matrices of `transformed`, which can't be folded into S.
    """

    kernel: Tensor
    pixels: Tensor
    basis: Separable | None = None

    def __post_init__(self) -> None:
        self.size, (height, width) = self.pixels.numel(), self.pixels.shape
        self.shape = (height, width) if self.basis is None else self.basis.shape

    def analyse(self, frames: Tensor) -> Tensor:
        flat = frames.flatten(-2) if self.basis is None else self.basis.analyse(frames)
        return self._multiply(flat.gather(-1, self._sources.expand_as(flat)))

    def synthesise(self, table: Tensor) -> Tensor:
        places = self.pixels.flatten().expand_as(table)
        return self._pictures(self._multiply(table).gather(-1, places))

    def rows(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        rows, rest = torch.ones(len(places), 1, dtype=dtype), self.size
        for factor in self._factors:
            rest //= len(factor)
            own = factor.to(dtype)[places // rest % len(factor)]
            rows = (rows[:, :, None] * own[:, None]).flatten(1)
        return self._pictures(rows.gather(1, self.pixels.flatten().expand_as(rows)))

    def energies(self, weights: Tensor, places: Tensor, phases: Tensor) -> Tensor:
        """Estimated from random pictures of variance `weights`; exact if those are even."""
        if self.basis is None:
            return weights.sum() * phases.square()
        signs = torch.randint(2, (_PROBES, *self.shape), generator=torch.Generator().manual_seed(0))
        probes = (2 * signs - 1) * weights.sqrt().float()
        return self.analyse(probes)[:, places].square().mean(0) * phases.square()

    def transformed(self, down: Tensor, across: Tensor) -> "Scrambled":
        if self.basis is None:
            return replace(self, basis=Separable(down.double().T, across.double().T))
        return replace(self, basis=self.basis.transformed(down, across))

    def to(self, device: torch.device) -> "Scrambled":
        if self.pixels.device == device and self.kernel.dtype == torch.float32:
            return self
        basis = self.basis and self.basis.to(device)
        return Scrambled(self.kernel.to(device, torch.float32), self.pixels.to(device), basis)

    def _pictures(self, flat: Tensor) -> Tensor:
        return flat.unflatten(-1, self.shape) if self.basis is None else self.basis.synthesise(flat)

    def _multiply(self, flat: Tensor) -> Tensor:
        """S times the last axis, one Kronecker factor at a time."""
        result, after = flat, self.size
        for factor in self._factors:
            after //= len(factor)
            if after > 1:
                result = factor.to(flat) @ result.reshape(-1, len(factor), after)
            else:
                result = result.reshape(-1, len(factor)) @ factor.to(flat)
        return result.view_as(flat)

    @cached_property
    def _factors(self) -> list[Tensor]:
        digits, most = (round(math.log(n, len(self.kernel))) for n in (self.size, _LARGEST_FACTOR))
        groups = torch.arange(digits).tensor_split(max(1, -(-digits // most)))
        one = self.kernel.new_ones(1, 1)
        return [reduce(torch.kron, [self.kernel] * len(group), one) for group in groups]

    @cached_property
    def _sources(self) -> Tensor:
        return self.pixels.flatten().argsort()
