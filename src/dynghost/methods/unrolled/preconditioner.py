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
from dynghost.model.rig import Rig
from dynghost.patterns import Dense, Fast

Preconditioner = Callable[[Tensor], Tensor]
"""Of one window's residuals, (T, M)."""

_NARROWER = 0.3
"""The network's error variance turns out about this share of gp's."""


def precondition(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor, fading: bool
) -> tuple[Preconditioner, float]:
    """For an even error, and buckets of variance `noise` (T, M).

    Args:
        octaves: Of `grid.correlations`, for the error that is a frame's own and that which lasts.
        fading: A is a `CrossFade`.

    Returns:
        It, and the least noise that float32 can work with.
    """
    if is_factored(grid.rig, data):
        return _by_frame(grid, data, octaves[0], noise)
    if grid.rig.coherent:
        return _by_pattern(grid, data, octaves, noise)
    return _by_mode(grid, data, octaves, noise, fading)


def is_factored(rig: Rig, data: Measurements) -> bool:
    """True where it is worth working with the whole matrix of a frame's patterns."""
    if rig.schedule.sets == 1:
        return has_eigenvectors(rig, data)
    return data.count <= SAMPLE and not isinstance(rig.operator, Fast)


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
    """For coherent patterns: each one's buckets together, which tells what lasts."""
    numbers, places = data.numbers.unique(return_inverse=True)
    own, lasting = (_errors(grid, numbers, octave, 0)[0] for octave in octaves)
    floor, times = 1e-6 * float(own.max()) + 1e-12, data.times(False).flatten()
    if octaves[0] == octaves[1]:
        inverse = (data.seen / (own[places] + noise + floor)).float().to(grid.device)
        return lambda residual: residual * inverse, floor

    def signal(patterns: Tensor, buckets: Tensor) -> Tensor:
        lags = (times[buckets][:, None] - times[buckets][..., None]).abs()
        soon, late = ((-lags / lifetime).exp() for lifetime in LIFETIMES)
        brief = own[patterns, None, None] * ((lags == 0) + soon) / 8
        return brief + lasting[patterns, None, None] * (1 + late) / 2

    blocks = Blocks(places.where(data.seen, -1).flatten())
    factors = [f.float().to(grid.device) for f in blocks.factor(signal, (noise + floor).flatten())]
    blocks.move(grid.device)

    def apply(residual: Tensor) -> Tensor:
        white = blocks.multiply(factors, residual.reshape(-1, 1))
        return blocks.multiply(factors, white, adjoint=True).view_as(residual)

    return apply, floor


def _by_mode(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor, fading: bool
) -> tuple[Preconditioner, float]:
    """W (I − U Uᵀ)² W, for a diagonal W. U takes out what a frame's strongest modes add.

    Scrambled transforms have only one that stands out, the level. Speckle has hundreds.
    """
    numbers, places = data.numbers.unique(return_inverse=True)
    shared = data.one_set and not data.lost
    rank = 1 if isinstance(grid.operator, Fast) else 1024 if shared else 384
    own, strong = _errors(grid, numbers, octaves[0], rank)
    floor = 1e-6 * float((own + strong.square().sum(1)).max()) + 1e-12
    rest = (own + _errors(grid, numbers, octaves[1], rank)[0])[places] / 2
    whiten = data.seen * (rest + noise + floor).rsqrt()
    whiten, directions = whiten.mean(0, keepdim=True) if shared else whiten, []
    for weights, patterns, late in zip(whiten, places, data.delays, strict=False):
        modes = weights[:, None] * strong[patterns]
        if fading:  # The level of the frame itself, and those of its two neighbours.
            modes = modes * torch.stack([1 - late.abs(), late.relu(), (-late).relu()], 1)
        sizes, axes = torch.linalg.eigh(modes.T @ modes)
        # Then I − U Uᵀ is (I + modes modesᵀ)^−½.
        root = (1 + sizes.relu()).sqrt()
        directions.append(modes.float() @ (axes * (root * (1 + root)).rsqrt()).float())
    whiten, across = whiten.float().to(grid.device), torch.stack(directions).to(grid.device)

    def apply(residual: Tensor) -> Tensor:
        white = (residual * whiten).unflatten(0, (len(across), -1))
        for _ in range(2):
            white = white - white @ across @ across.mT
        return white.flatten(0, 1) * whiten

    return apply, floor


def _errors(grid: WorkingGrid, numbers: Tensor, octave: int, rank: int) -> tuple[Tensor, Tensor]:
    """What an error adds to these patterns' buckets.

    Returns:
        The variance (K,) from all but its `rank` strongest modes, and each of those: (K, rank).
    """

    def make() -> tuple[Tensor, Tensor]:
        eigen = [torch.linalg.eigh(matrix.double()) for matrix in grid.correlations(octave)]
        roots = ((axes * (values.relu() * _NARROWER**0.5).sqrt()).T for values, axes in eigen)
        patterns = grid.operator.subset(numbers).transformed(*roots)
        weak = torch.ones(grid.shape, dtype=torch.float64)
        if isinstance(patterns, Dense):
            top = patterns.matrix.norm(dim=0).topk(min(rank, weak.numel())).indices
            weak.flatten()[top], strong = 0, patterns.matrix[:, top].double()
        else:
            weak[-1, -1] = not rank  # The last eigenvectors are the constant ones.
            strong = patterns.forward(1 - weak)[:, None]
        return patterns.energies(weak), strong

    return grid.rig.cache(("energies", grid.shape, octave, rank, digest(numbers)), make)
