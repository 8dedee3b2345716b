"""About (A C Aᵀ + Σ)⁻¹ for the data step, whose C the network has yet to choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.likelihood import SAMPLE
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.model.cache import digest
from dynghost.model.exposure import in_groups
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Dense, Fast, Operator
from dynghost.products import Product

_NARROWER = 0.3
"""The network's error variance turns out about this share of gp's."""
_SMALL = 2**18
"""Entries of a matrix. Past that, it is quicker for windows to go alone than to bring their own."""
_STRIP = 384
"""Columns of a triangle that are inverted together."""


@dataclass(frozen=True)
class Whitening:
    """W for each frame of S windows, or once for all: (S or 1, T or 1, M, M)."""

    matrices: Tensor

    @cached_property
    def forward(self) -> Callable[[Tensor], Tensor]:
        return _product(self.matrices)

    @cached_property
    def adjoint(self) -> Callable[[Tensor], Tensor]:
        return _product(self.matrices.mT)

    def frame(self, t: int) -> "Whitening":
        return self if self.matrices.shape[1] == 1 else Whitening(self.matrices[:, t, None])


class Preconditioner(NamedTuple):
    """D Wᵀ (I − U Uᵀ)² W D for each frame of S windows, less a part that a pattern's buckets share.

    A matrix is given for each of the T frames, or once for all. Parts that aren't needed are None.

    Attributes:
        weights: The diagonal D, (S, T, M), and 0 for a lost bucket.
        whitening: W.
        directions: U, (S, T or 1, M, rank).
        shared, patterns: q and each bucket's pattern, (S, T, M). That part is q qᵀ for each.
    """

    weights: Tensor
    whitening: Whitening | None = None
    directions: Tensor | None = None
    shared: Tensor | None = None
    patterns: Tensor | None = None

    def __call__(self, residual: Tensor) -> Tensor:
        white = residual * self.weights
        if self.whitening is not None:
            white = self.whitening.forward(white)
        if self.directions is not None:
            for _ in range(2):
                white = white - _times(_times(white, self.directions), self.directions.mT)
        if self.whitening is not None:
            white = self.whitening.adjoint(white)
        if self.shared is None or self.patterns is None:
            return white * self.weights
        patterns, parts = self.patterns.flatten(1), (self.shared * residual).flatten(1)
        sums = torch.zeros_like(parts).scatter_add(1, patterns, parts).gather(1, patterns)
        return (white * self.weights).addcmul(self.shared, sums.view_as(residual), value=-1)

    def frame(self, t: int) -> "Preconditioner":
        """Of that frame alone."""
        weights, directions = self.weights[:, t, None], self.directions
        if directions is not None:
            directions = directions[:, t % directions.shape[1], None]
        return Preconditioner(weights, self.whitening and self.whitening.frame(t), directions)

    def joins(self, other: "Preconditioner") -> bool:
        """True if `join` is cheap."""
        if self.whitening and other.whitening and self.whitening is not other.whitening:
            return self.whitening.matrices.numel() <= _SMALL
        parts = (part for part in (self.directions, other.directions) if part is not None)
        return all(part[0, 0].numel() <= _SMALL for part in parts)

    @classmethod
    def join(cls, windows: Sequence["Preconditioner"]) -> "Preconditioner":
        """Windows that have lost fewer buckets than others get directions of zero."""

        def joined(parts: Sequence[Tensor | None]) -> Tensor | None:
            if not (given := [part for part in parts if part is not None]):
                return None
            frames, rank = (max(part.shape[axis] for part in given) for axis in (1, -1))
            whole = (0 * given[0] if part is None else part for part in parts)
            padded = (functional.pad(part, (0, rank - part.shape[-1])) for part in whole)
            return torch.cat([part.expand(-1, frames, *part.shape[2:]) for part in padded])

        weights, whitenings, *rest = zip(*windows, strict=True)
        whitening = whitenings[0]
        if any(other is not whitening for other in whitenings):
            whitening = Whitening(torch.cat([other.matrices for other in whitenings]))
        return cls(torch.cat(weights), whitening, *map(joined, rest))


def _product(matrices: Tensor) -> Callable[[Tensor], Tensor]:
    if matrices.shape[:2] == (1, 1):
        return Product(matrices[0, 0])
    return partial(_times, matrices=matrices.mT)


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    """Each frame's row (S, T, M) times its matrix, (S, T or 1, M, N)."""
    return (rows.unflatten(1, (matrices.shape[1], -1)) @ matrices).flatten(1, 2)


def precondition(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor, fading: bool
) -> tuple[Preconditioner, float]:
    """For an even error in one window, whose buckets have the variance `noise` (T, M).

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
    """W is a frame's inverse Cholesky factor, and U spans its lost buckets."""
    cache = grid.rig.cache

    def gram(numbers: Tensor) -> Tensor:
        def make() -> Tensor:
            return _gram(grid.operator.subset(numbers).transformed(*grid.error_modes(octave)))

        return cache(("errors", grid.shape, octave, digest(numbers)), make)

    key, first = ("floor", grid.shape, octave, digest(data.numbers[0])), data.numbers[0]
    floor = cache(key, lambda: 1e-6 * float(gram(first).abs().sum(1).max()) + 1e-12, 1)

    def whitening(numbers: Tensor, noise: Tensor) -> Whitening:
        # Rounded, so that windows can share it: to half an octave, and more roughly about that.
        usual = (octaves := (noise + floor).log2()).mean()
        levels = (2 * usual).round() / 2 + (octaves - usual).round()
        size = len(numbers) ** 2 * (3 if data.one_set else 1)

        def make() -> Whitening:
            matrix = gram(numbers).to(torch.float64, copy=True).mul_(_NARROWER)
            matrix.diagonal().add_(2**levels)
            factor = torch.linalg.cholesky(matrix.T).float()  # In LAPACK's own order.
            return Whitening(_inverse(factor)[None, None])

        return cache(("whitening", grid.shape, octave, digest(numbers, levels)), make, size)

    if data.one_set:
        whiten = whitening(first, noise.mean(0))
    else:
        each = [whitening(*frame).matrices for frame in zip(data.numbers, noise, strict=True)]
        whiten = Whitening(torch.cat(each, 1))
    lost, matrices = None, whiten.matrices[0]
    if data.lost:
        seen = data.seen[: 1 if data.one_set and data.lost_throughout else None]
        frames, columns = (~seen).nonzero(as_tuple=True)
        places, present = in_groups(frames, len(seen))
        spans = matrices.mT[torch.arange(len(seen))[:, None] % len(matrices), columns[places]]
        lost = (torch.linalg.qr(spans.mT).Q * present[:, None])[None]
    return Preconditioner(data.seen.float()[None], whiten, lost), floor


def _gram(patterns: Operator) -> Tensor:
    """A Aᵀ in single precision. Only the rows up to the diagonal are multiplied."""
    blocks, rows = [block.flatten(1) for block in patterns.blocks()], []
    for number, block in enumerate(blocks):
        row = torch.cat([*map(Product(block), blocks[: number + 1])]).T
        rows.append(functional.pad(row, (0, patterns.count - row.shape[1])))
    gram = torch.cat(rows).tril_()
    return gram.add_(gram.tril(-1).T)


def _inverse(factor: Tensor) -> Tensor:
    """Of a lower triangle. Two thirds of a plain solve's work would go into zeros."""
    inverse = torch.zeros_like(factor)
    for start in range(0, len(factor), _STRIP):
        units = inverse[start:, start : start + _STRIP].fill_diagonal_(1)
        units.copy_(torch.linalg.solve_triangular(factor[start:, start:], units, upper=False))
    return inverse


def _by_pattern(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor
) -> tuple[Preconditioner, float]:
    """For coherent patterns: each one's buckets have errors of their own, and one that lasts.

    The inverse of such a diagonal plus a constant is Sherman and Morrison's.
    """
    numbers, places = data.distinct
    own, lasting = (bucket_errors(grid, numbers, octave, 0)[0][places] for octave in octaves)
    floor = 1e-6 * float(own.max()) + 1e-12
    if octaves[0] == octaves[1]:
        return Preconditioner((data.seen / (own + noise + floor)).sqrt().float()[None]), floor
    inverse = data.seen / (own / 4 + lasting / 8 + noise + floor)
    sums = places.flatten().bincount(inverse.flatten())[places]
    shared = (inverse * (lasting / (1 + lasting * sums)).sqrt()).float()[None]
    return Preconditioner(inverse.sqrt().float()[None], None, None, shared, places[None]), floor


def _by_mode(
    grid: WorkingGrid, data: Measurements, octaves: tuple[int, int], noise: Tensor, fading: bool
) -> tuple[Preconditioner, float]:
    """U takes out what a frame's strongest modes add.

    Scrambled transforms have only one that stands out, the level. Speckle has hundreds.
    """
    numbers, places = data.distinct
    shared = data.one_set and not data.lost
    rank = 1 if isinstance(grid.operator, Fast) else 1024 if shared else 384
    own, strong = bucket_errors(grid, numbers, octaves[0], rank)
    floor = 1e-6 * float((own + strong.square().sum(1)).max()) + 1e-12
    rest = (own + bucket_errors(grid, numbers, octaves[1], rank)[0])[places] / 2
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
    weights = whiten.float().expand(1, len(data), -1)
    return Preconditioner(weights, None, torch.stack(directions)[None]), floor


def bucket_errors(
    grid: WorkingGrid, numbers: Tensor, octave: int, rank: int
) -> tuple[Tensor, Tensor]:
    """What an error adds to these patterns' buckets.

    Returns:
        The variance (K,) from all but its `rank` strongest modes, and each of those: (K, rank).
    """

    def roots() -> list[Tensor]:
        eigen = [torch.linalg.eigh(matrix.double()) for matrix in grid.correlations(octave)]
        return [(axes * (values.relu() * _NARROWER**0.5).sqrt()).T for values, axes in eigen]

    def make() -> tuple[Tensor, Tensor]:
        modes = grid.rig.cache(("error modes", grid.shape, octave), roots)
        patterns = grid.operator.subset(numbers).transformed(*modes)
        weak = torch.ones(grid.shape, dtype=torch.float64)
        if isinstance(patterns, Dense):
            top = patterns.matrix.norm(dim=0).topk(min(rank, weak.numel())).indices
            weak.flatten()[top], strong = 0, patterns.matrix[:, top].double()
        else:
            weak[-1, -1] = not rank  # The last eigenvectors are the constant ones.
            strong = patterns.forward(1 - weak)[:, None]
        return patterns.energies(weak), strong

    return grid.rig.cache(("energies", grid.shape, octave, rank, digest(numbers)), make)
