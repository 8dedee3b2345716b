"""About (A C Aᵀ + Σ)⁻¹ for the data step, whose C the network has yet to choose."""

from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.inference.blocks import Blocks
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.likelihood import SAMPLE
from dynghost.methods.unrolled.grid import LIFETIMES, WorkingGrid
from dynghost.model.cache import digest
from dynghost.model.exposure import in_groups
from dynghost.model.measurements import Measurements

Preconditioner = Callable[[Tensor], Tensor]
"""Of one window's residuals, (T, M)."""

_NARROWER = 0.3
"""The network's error variance turns out about this share of gp's."""


def precondition(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor
) -> tuple[Preconditioner, float]:
    """For an even error, and buckets of variance `noise` (T, M).

    Args:
        octaves: Of `grid.correlations`, for the error that is a frame's own and that which lasts.

    Returns:
        It, and the least noise that float32 can work with.
    """
    if grid.rig.schedule.sets == 1 and has_eigenvectors(grid.rig, data):
        return _by_frame(grid, data, octaves[0], noise)
    if data.count <= SAMPLE and not grid.rig.coherent:
        return _by_frame(grid, data, octaves[0], noise)
    return _by_pattern(grid, data, octaves, noise)


def _by_frame(
    grid: WorkingGrid, data: Measurements, octave: int, noise: Tensor
) -> tuple[Preconditioner, float]:
    """Wᵀ (I − U Uᵀ) W, for a frame's inverse Cholesky factor W. U spans its lost buckets."""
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


def _by_pattern(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor
) -> tuple[Preconditioner, float]:
    """Wᵀ (I − u uᵀ)² W: W whitens each pattern's buckets, and u takes out a frame's level.

    Coherent patterns need the first, to tell what lasts; incoherent ones need the second.
    """
    numbers, places = data.numbers.unique(return_inverse=True)

    def energies(octave: int) -> tuple[Tensor, Tensor]:
        def make() -> tuple[Tensor, Tensor]:
            eigen = [torch.linalg.eigh(matrix.double()) for matrix in grid.correlations(octave)]
            roots = ((axes * values.relu().sqrt()).T for values, axes in eigen)
            patterns = grid.operator.subset(numbers).transformed(*roots)
            level = torch.zeros(grid.shape, dtype=torch.float64)
            level[-1, -1] = not grid.rig.coherent  # The last eigenvectors are the constant ones.
            return patterns.energies(1 - level), patterns.forward(level)

        errors, levels = grid.rig.cache(("energies", grid.shape, octave, digest(numbers)), make)
        return _NARROWER * errors, _NARROWER**0.5 * levels

    (own, levels), (lasting, _) = map(energies, octaves)
    floor = 1e-6 * float((own + levels.square()).max()) + 1e-12
    if grid.rig.coherent and octaves[1] > octaves[0]:
        blocks, times = Blocks(places.where(data.seen, -1).flatten()), data.times(False).flatten()

        def signal(patterns: Tensor, buckets: Tensor) -> Tensor:
            lags = (times[buckets][:, None] - times[buckets][..., None]).abs()
            soon, late = ((-lags / lifetime).exp() for lifetime in LIFETIMES)
            brief = own[patterns, None, None] * ((lags == 0) + soon) / 8
            return brief + lasting[patterns, None, None] * (1 + late) / 2

        factors = [factor.float() for factor in blocks.factor(signal, (noise + floor).flatten())]

        def by_blocks(residual: Tensor) -> Tensor:
            white = blocks.multiply(factors, residual.reshape(-1, 1).cpu())
            return blocks.multiply(factors, white, adjoint=True).view_as(residual).to(residual.device)

        return by_blocks, floor
    whiten = data.seen * ((own + lasting)[places] / 2 + noise + floor).rsqrt()
    size = (level := whiten * levels[places]).square().sum(1, keepdim=True)
    level = level * ((1 - (1 + size).rsqrt()) / (size + 1e-30)).sqrt()
    whiten, level = (part.float().to(grid.device) for part in (whiten, level))

    def apply(residual: Tensor) -> Tensor:
        white = residual * whiten
        for _ in range(2):
            white = white - level * (level * white).sum(1, keepdim=True)
        return white * whiten

    return apply, floor
