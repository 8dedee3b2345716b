"""About (A C Aᵀ + Σ)⁻¹ for the data step, whose C the network has yet to choose."""

from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.likelihood import SAMPLE
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.model.cache import digest
from dynghost.model.exposure import in_groups
from dynghost.model.measurements import Measurements

Preconditioner = Callable[[Tensor], Tensor]
"""Of one window's residuals, (T, M)."""

_NARROWER = 0.3
"""The network's error variance turns out about this share of gp's."""


def precondition(
    grid: WorkingGrid, data: Measurements, octave: int, noise: Tensor
) -> tuple[Preconditioner, float]:
    """For an even error of `grid.correlations(octave)`, and buckets of variance `noise` (T, M).

    It is Wᵀ (I − U D Uᵀ)² W, frame by frame: W whitens, and U takes out a few directions more.

    Returns:
        It, and the least noise that float32 can work with.
    """
    exact = has_eigenvectors(grid.rig, data) or (data.count <= SAMPLE and not grid.rig.coherent)
    return (_factored if exact else _diagonal)(grid, data, octave, noise)


def _factored(
    grid: WorkingGrid, data: Measurements, octave: int, noise: Tensor
) -> tuple[Preconditioner, float]:
    """W is the inverse Cholesky factor of a frame's patterns, and U spans its lost buckets."""
    (down, across), cache = grid.correlations(octave), grid.rig.cache

    def gram(numbers: Tensor) -> Tensor:
        def make() -> Tensor:
            patterns = grid.operator.subset(numbers)
            return torch.cat([patterns.forward(down @ p @ across) for p in patterns.blocks()])

        return cache(("errors", grid.shape, octave, digest(numbers)), make)

    floor = 1e-6 * float(gram(data.numbers[0]).abs().sum(1).max()) + 1e-12

    def whitening(numbers: Tensor, noise: Tensor) -> Tensor:
        levels = (4 * (noise + floor).log2()).round()  # Rounded, so that windows can share it.

        def make() -> Tensor:
            matrix = _NARROWER * gram(numbers).double() + (2 ** (levels / 4)).diag()
            factor, identity = torch.linalg.cholesky(matrix), torch.eye(len(matrix)).double()
            return torch.linalg.solve_triangular(factor, identity, upper=False).float()

        return cache(("whitening", grid.shape, octave, digest(numbers, levels)), make)

    if data.one_set:
        whiten = whitening(data.numbers[0], noise.mean(0))[None]
    else:
        whiten = torch.stack([whitening(*frame) for frame in zip(data.numbers, noise, strict=True)])
    lost = None
    if data.lost:
        frames, columns = (~data.seen).nonzero(as_tuple=True)
        places, present = in_groups(frames, len(data))
        spans = whiten.mT[torch.arange(len(data))[:, None] % len(whiten), columns[places]]
        lost = (torch.linalg.qr(spans.mT).Q * present[:, None]).to(grid.device)
    whiten, seen = whiten.to(grid.device), data.seen.to(grid.device)

    def apply(residual: Tensor) -> Tensor:
        white = (residual if lost is None else residual * seen).unflatten(0, (len(whiten), -1))
        white = white @ whiten.mT
        if lost is None:
            return (white @ whiten).flatten(0, 1)
        rows = white.reshape(len(lost), 1, -1)
        return ((rows - rows @ lost @ lost.mT).view_as(white) @ whiten).flatten(0, 1) * seen

    return apply, floor


def _diagonal(
    grid: WorkingGrid, data: Measurements, octave: int, noise: Tensor
) -> tuple[Preconditioner, float]:
    """W is diagonal, and U is what the scene's level gives all of a frame's buckets."""
    numbers, places = data.numbers.unique(return_inverse=True)

    def energies() -> tuple[Tensor, Tensor]:
        eigen = [torch.linalg.eigh(matrix.double()) for matrix in grid.correlations(octave)]
        # The last eigenvector along each axis is the constant one.
        rooted = grid.operator.subset(numbers).transformed(
            *((v * d.relu().sqrt()).T for d, v in eigen)
        )
        level = torch.zeros(grid.shape, dtype=torch.float64)
        level[-1, -1] = 1
        return rooted.energies(1 - level), rooted.forward(level)

    errors, levels = grid.rig.cache(("energies", grid.shape, octave, digest(numbers)), energies)
    floor = 1e-6 * float((errors + levels.square()).max()) + 1e-12
    whiten = data.seen * (_NARROWER * errors[places] + noise + floor).rsqrt()
    level = whiten * levels[places] * _NARROWER**0.5
    size = level.square().sum(1, keepdim=True)
    level = level * ((1 - (1 + size).rsqrt()) / (size + 1e-30)).sqrt()
    whiten, level = (part.float().to(grid.device) for part in (whiten, level))

    def apply(residual: Tensor) -> Tensor:
        white = residual * whiten
        for _ in range(2):
            white = white - level * (level * white).sum(1, keepdim=True)
        return white * whiten

    return apply, floor
