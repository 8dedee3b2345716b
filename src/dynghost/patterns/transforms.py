"""Fast transforms, whose rows are patterns: each gives all of a frame's buckets at once."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from dynghost.patterns.grids import Shape
from dynghost.products import Product

_FACTOR, _LAST_FACTOR = 16, 64
"""The largest sides of a Kronecker power's factors. The last is one product, and far quicker."""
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
        self._ready = dict[tuple[torch.dtype, torch.device], tuple[Tensor, Product, Product]]()

    def analyse(self, frames: Tensor) -> Tensor:
        down, across, _ = self._products(frames.dtype, frames.device)
        return (down @ across(frames.to(down.dtype))).flatten(-2)

    def synthesise(self, table: Tensor) -> Tensor:
        down, _, back = self._products(table.dtype, table.device)
        return back(down.T @ table.unflatten(-1, (len(down), -1)))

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
        return type(self)(*self._factors(torch.float32, device))

    def narrowed(self, places: Tensor) -> tuple["Separable", Tensor]:
        us, u = _distinct(places // len(self.across))
        vs, v = _distinct(places % len(self.across))
        if len(us) * len(vs) == self.size:
            return self, places
        return Separable(self.down[us], self.across[vs]), u * len(vs) + v

    def _products(
        self, dtype: torch.dtype, device: torch.device
    ) -> tuple[Tensor, Product, Product]:
        """`down`, and the products with `across` and with its transpose."""
        if (dtype, device) not in self._ready:
            down, across = self._factors(dtype, device)
            self._ready[dtype, device] = down, Product(across), Product(across.T)
        return self._ready[dtype, device]

    def _factors(self, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
        dtype = dtype.to_complex() if self.is_complex else dtype
        return self.down.to(device, dtype), self.across.to(device, dtype)


class Walsh(Separable):
    """Both factors are all of Sylvester's matrix, so their product splits into smaller ones."""

    def analyse(self, frames: Tensor) -> Tensor:
        return self._power(frames.flatten(-2))

    def synthesise(self, table: Tensor) -> Tensor:
        return self._power(table).unflatten(-1, self.shape)

    @cached_property
    def _power(self) -> "_Power":
        return _Power(self.down.new_tensor([[1, 1], [1, -1]]), self.size)


class _Power:
    """The Kronecker power of a symmetric ±1 `kernel` that has this side, as a few small factors."""

    def __init__(self, kernel: Tensor, side: int) -> None:
        digits, most, last = (
            int(math.log(n + 0.5, len(kernel))) for n in (side, _FACTOR, _LAST_FACTOR)
        )
        groups = -(-(rest := max(digits - last, 0)) // most)
        counts = [(rest + k) // groups for k in range(groups)] + [digits - rest]
        self.factors = [reduce(torch.kron, [kernel] * n, kernel.new_ones(1, 1)) for n in counts]
        self._last = Product(self.factors[-1].float())

    def __call__(self, flat: Tensor) -> Tensor:
        """Its product with the last axis."""
        result, after = flat, flat.shape[-1]
        for factor in self.factors[:-1]:
            after //= len(factor)
            result = factor.to(flat) @ result.reshape(-1, len(factor), after)
        alike = (flat.dtype, flat.device) == (torch.float32, self._last.weights.device)
        last = self._last if alike else Product(self.factors[-1].to(flat))
        return last(result.reshape(-1, after)).view(flat.shape)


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
        return self._power(flat.gather(-1, self._sources.expand_as(flat)))

    def synthesise(self, table: Tensor) -> Tensor:
        places = self.pixels.flatten().expand_as(table)
        return self._pictures(self._power(table).gather(-1, places))

    def rows(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        rows, rest = torch.ones(len(places), 1, dtype=dtype), self.size
        for factor in self._power.factors:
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

    @cached_property
    def _power(self) -> _Power:
        return _Power(self.kernel, self.size)

    @cached_property
    def _sources(self) -> Tensor:
        return self.pixels.flatten().argsort()
