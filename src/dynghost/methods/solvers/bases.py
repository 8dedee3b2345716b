"""The transforms Ψ under which scenes are sparse, for frames (T, h, w)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dynghost.patterns.grids import Shape, cosines


class Basis(ABC):
    """`penalised` is 0 for the coefficients that hold a scene's level, and 1 for the rest."""

    orthonormal = True
    norm_squared = 1.0
    penalised: Tensor

    @abstractmethod
    def __init__(self, grid: Shape) -> None: ...

    @abstractmethod
    def analyse(self, frames: Tensor) -> Tensor:
        """Ψ x: (T, h, w) → (T, parts, h, w)."""

    @abstractmethod
    def synthesise(self, coefficients: Tensor) -> Tensor:
        """Ψᵀ z."""

    def sizes(self, coefficients: Tensor) -> Tensor:
        """What the ℓ1 penalty sums: (T, 1, h, w)."""
        return coefficients.abs()


class Cosines(Basis):
    def __init__(self, grid: Shape) -> None:
        self.down, self.across = (cosines(n, n).float() for n in grid)
        self.penalised = torch.ones(grid)
        self.penalised[0, 0] = 0

    def analyse(self, frames: Tensor) -> Tensor:
        return (self.down @ frames @ self.across.T)[:, None]

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self.down.T @ coefficients[:, 0] @ self.across


class Wavelets(Basis):
    """Periodic Daubechies wavelets with 4 vanishing moments (db4), down to about 4×4."""

    def __init__(self, grid: Shape) -> None:
        self.levels: list[tuple[Tensor, Tensor]] = []
        while max(grid) > 6 or not self.levels:
            self.levels.append((_one_level(grid[0]), _one_level(grid[1])))
            grid = -(-grid[0] // 2), -(-grid[1] // 2)
        self.penalised = torch.ones(*map(len, self.levels[0]))
        self.penalised[: grid[0], : grid[1]] = 0

    def analyse(self, frames: Tensor) -> Tensor:
        (down, across), *rest = self.levels
        result = down @ frames @ across.T
        for down, across in rest:
            corner = result[:, : len(down), : len(across)]
            corner.copy_(down @ corner @ across.T)
        return result[:, None]

    def synthesise(self, coefficients: Tensor) -> Tensor:
        result = coefficients[:, 0].clone()
        for down, across in reversed(self.levels):
            corner = result[:, : len(down), : len(across)]
            corner.copy_(down.T @ corner @ across)
        return result


class Gradients(Basis):
    """Differences down and across. Their ℓ1 penalty is the isotropic total variation."""

    orthonormal = False
    norm_squared = 8.0

    def __init__(self, grid: Shape) -> None:
        self.penalised = torch.ones(())

    def analyse(self, frames: Tensor) -> Tensor:
        result = frames.new_zeros(len(frames), 2, *frames.shape[1:])
        torch.sub(frames[:, 1:], frames[:, :-1], out=result[:, 0, :-1])
        torch.sub(frames[..., 1:], frames[..., :-1], out=result[:, 1, :, :-1])
        return result

    def synthesise(self, coefficients: Tensor) -> Tensor:
        down, across = coefficients[:, 0, :-1], coefficients[:, 1, :, :-1]
        result = torch.zeros_like(coefficients[:, 0])
        result[:, 1:].add_(down)
        result[:, :-1].sub_(down)
        result[..., 1:].add_(across)
        result[..., :-1].sub_(across)
        return result

    def sizes(self, coefficients: Tensor) -> Tensor:
        down, across = coefficients[:, :1], coefficients[:, 1:]
        return down.square().addcmul_(across, across).sqrt_()


BASES: Mapping[str, type[Basis]] = {"dct": Cosines, "wavelet": Wavelets, "tv": Gradients}


def _daubechies(moments: int) -> Tensor:
    """The minimum-phase factor of Daubechies' polynomial."""
    ys = np.roots([math.comb(moments - 1 + k, k) for k in reversed(range(moments))])
    zeros = [min(np.roots([1, 4 * y - 2, 1]), key=abs) for y in ys]
    taps = np.poly([*zeros, *[-1] * moments]).real
    return torch.from_numpy(taps * math.sqrt(2) / taps.sum())


def _one_level(size: int) -> Tensor:
    """An orthogonal matrix, smooth half first. An odd last pixel joins that half as it is."""
    low, half = _daubechies(4), size // 2
    high = low.flip(0) * (-1) ** torch.arange(len(low))
    places = (2 * torch.arange(half)[:, None] + torch.arange(len(low)) - 2) % max(2 * half, 1)
    smooth, rough = (
        low.new_zeros(half, size).scatter_add_(1, places, taps.expand(half, -1))
        for taps in (low, high)
    )
    return torch.cat([smooth, torch.eye(size)[2 * half :], rough]).float()
