"""A rig's patterns in the cosine basis, and what each prior makes of them."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.model.cache import Cache, digest
from dynghost.model.prior import Prior
from dynghost.patterns import Dense, Fast, Operator, Schedule
from dynghost.patterns.drawn import Drawn
from dynghost.patterns.grids import Shape, cosines
from dynghost.patterns.operator import PIECE

_MIN_MODES, _MARGIN = 64, 1.25
_SKETCHED_MODES = 2048


class Rig:
    """All of a schedule's patterns. Modes finer than they can see are left out.

    Attributes:
        operator: From a scene's cosine coefficients (..., *modes) to its buckets.
        unit: A pattern's mean squared norm, which `Prior.noise` is measured against.
        partly_lit: The patterns leave a good part of the frame dark.
        rough: A network will mend the posterior, so one that is close will do.
    """

    def __init__(self, schedule: Schedule, rough: bool = False) -> None:
        self.rough = rough
        self.schedule, self.shape, self.cache = schedule, schedule.shape, Cache()
        operator, self.partly_lit = schedule.operator, False
        bases = [cosines(side, side) for side in self.shape]
        if isinstance(operator, Fast):
            self.operator: Operator = operator.transformed(*bases)
        else:
            down, across = bases = [b[:k] for b, k in zip(bases, _bandwidth(operator), strict=True)]
            light = operator.mean_square().sqrt()
            self.partly_lit = bool((light < 0.05 * light.mean()).float().mean() > 0.05)
            # Float64 spares conversions, and one set is applied far more often than each of many.
            exact = operator.count * len(down) * len(across) <= 2 ** (
                22 if schedule.sets > 1 else 24
            )

            def transformed(patterns: Operator) -> Dense:
                dtype = torch.float64 if exact else torch.float32
                return Dense.between(down, Dense(patterns.patterns), across, dtype)

            drawn = isinstance(operator, Drawn)
            self.operator = operator.mapped(transformed) if drawn else transformed(operator)  # type: ignore[attr-defined]
        self.modes, self._bases = self.operator.shape, [basis.float() for basis in bases]
        self.unit = self.operator.rms**2 * math.prod(self.modes)
        self._resolved = min(schedule.count, math.prod(self.shape)) / 2

    @property
    def device(self) -> torch.device:
        return self._bases[0].device

    def select(self, numbers: Tensor, sketched: bool = False) -> "PatternSet":
        """These patterns, (K,). `sketched` is for a sample, which only has to rank priors."""
        key = "patterns", sketched, digest(numbers)
        size = len(numbers) * (3 if isinstance(self.operator, Fast) else math.prod(self.modes) // 2)
        return self.cache(key, lambda: PatternSet(self, numbers, key, sketched), size)

    @cached_property
    def coherent(self) -> bool:
        """True for a fast transform whose patterns each see their own scale, as Hadamard's do.

        The buckets of different patterns are then all but independent.
        """
        if not isinstance(self.operator, Fast):
            return False
        energies = self.operator.energies(self.spectrum(Prior())).sort().values
        return bool(energies[-1 - len(energies) // 20] > 8 * energies[len(energies) // 2])

    def spectrum(self, prior: Prior) -> Tensor:
        """The prior variance of each mode."""
        return self.cache(("spectrum", prior.in_space), lambda: self._spectrum(prior, self.modes))

    def total_variance(self, prior: Prior) -> Tensor:
        """The sum of `spectrum`, with the modes that are left out."""
        return self.cache(
            ("total", prior.in_space), lambda: self._spectrum(prior, self.shape).sum()
        )

    def _spectrum(self, prior: Prior, modes: Shape) -> Tensor:
        return prior.spectrum(self.frequencies(modes), self._resolved)

    def frequencies(self, modes: Shape) -> Tensor:
        """The squared frequency of each mode."""
        side = math.sqrt(math.prod(self.shape))
        down, across = (
            torch.arange(k, device=self.device).double() * side / n
            for k, n in zip(modes, self.shape, strict=True)
        )
        return down[:, None] ** 2 + across**2

    def coarsest(self, count: int) -> Tensor:
        """The places of that many modes, in a flattened table of them."""
        return self.cache("ranks", lambda: self.frequencies(self.modes).flatten().argsort())[:count]

    def noise(self, prior: Prior) -> float:
        """The noise's variance, for an amplitude of 1."""
        return float(self.unit * 10**prior.noise)

    def level(self, buckets: Tensor, totals: Tensor) -> Tensor:
        """The coefficient of the constant mode that best explains each frame's buckets (..., M).

        `totals` are their patterns' own. It is 0 where those that aren't NaN can't tell.
        """
        power = totals.square().where(~buckets.isnan(), 0).sum(-1)
        return (buckets * totals).nansum(-1) / (power + 1e-6 * self.unit)

    def frames(self, coefficients: Tensor) -> Tensor:
        """(..., *modes) → (..., H, W) float32."""
        return self._bases[0].T @ coefficients.float() @ self._bases[1]

    def coefficients(self, frames: Tensor) -> Tensor:
        """(..., H, W) → (..., *modes) float64."""
        return (self._bases[0] @ frames @ self._bases[1].T).double()

    def at_nodes(self, coefficients: Tensor, nodes: int) -> Tensor:
        """(..., *modes) → values at up to nodes×nodes evenly spread points, corners included."""
        down, across = (b[:k] for b, k in zip(self.node_bases(nodes), self.modes, strict=True))
        return down.T @ coefficients.double() @ across

    def node_coefficients(self, places: Tensor, nodes: int) -> Tensor:
        """The transpose of `at_nodes`, for these places (K,) in a flattened table: (K, *modes)."""
        down, across = (b[:k].T for b, k in zip(self.node_bases(nodes), self.modes, strict=True))
        return down[places // len(across), :, None] * across[places % len(across), None]

    def prior_at_nodes(self, prior: Prior, nodes: int) -> Tensor:
        """The prior variance at those points, with that of the modes left out."""
        down, across = self.node_bases(nodes)
        return self.cache(
            ("prior", prior.in_space, nodes),
            lambda: down.square().T @ self._spectrum(prior, self.shape) @ across.square(),
        )

    def node_bases(self, nodes: int) -> list[Tensor]:
        """Along each axis, every mode's value at those points: (side, nodes)."""

        def basis(size: int) -> Tensor:
            at = torch.linspace(0, size - 1, min(size, nodes)).double()
            return cosines(size, size, at).to(self.device)

        return self.cache(("nodes", nodes), lambda: [basis(side) for side in self.shape])


class PatternSet:
    """Some of a rig's patterns, A, and the covariances of their buckets under a prior C."""

    def __init__(self, rig: Rig, numbers: Tensor, key: object, sketched: bool) -> None:
        self.rig, self.operator, self.key = rig, rig.operator.subset(numbers), key
        self._sketched = sketched and math.prod(rig.modes) > _SKETCHED_MODES

    @cached_property
    def totals(self) -> Tensor:
        """Each pattern's coefficient of the constant mode, (M,)."""
        return self.coarse(1)[:, 0]

    def coarse(self, count: int) -> Tensor:
        """The coefficients of the `count` coarsest modes, (M, count), in float64."""

        def make() -> Tensor:
            places, width = self.rig.coarsest(count), self.rig.modes[1]
            if isinstance(self.operator, Dense):
                return self.operator.matrix.index_select(1, places).double()
            rows, columns = places // width, places % width
            crop = (
                torch.eye(n)[: k.max() + 1]
                for n, k in zip(self.rig.modes, (rows, columns), strict=True)
            )
            small = self.operator.transformed(*crop)
            if small.count <= count:
                return torch.cat([part[:, rows, columns] for part in small.blocks(torch.float64)])
            units = places.new_zeros(len(places), *small.shape, dtype=torch.float64)
            units[torch.arange(len(places)), rows, columns] = 1
            return torch.cat([small.forward(part) for part in units.split(32)]).T

        return self.rig.cache((self.key, "coarse", count), make)

    def energies(self, prior: Prior, beyond: int = 0) -> Tensor:
        """The diagonal of A C Aᵀ, (M,), without the `beyond` coarsest modes."""

        def make() -> Tensor:
            spectrum = (
                self.rig.spectrum(prior).flatten().index_fill(0, self.rig.coarsest(beyond), 0)
            )
            return self.operator.energies(spectrum.view(self.rig.modes))

        return self.rig.cache((self.key, "energies", prior.in_space, beyond), make)

    def gram(self, prior: Prior) -> Tensor:
        """A C Aᵀ, (M, M). If sketched, the fine modes add only to its diagonal."""
        return self.rig.cache((self.key, "gram", prior.in_space), lambda: self._gram(prior))

    def eigen(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """The eigenvalues and eigenvectors of `gram`."""

        def make() -> tuple[Tensor, Tensor]:
            values, vectors = torch.linalg.eigh(self._gram(prior))
            # Below this, an eigenvalue is rounding error.
            return values.clamp(min=1e-15 * float(values[-1])), vectors

        return self.rig.cache((self.key, "eigen", prior.in_space), make)

    def basis(self, prior: Prior) -> tuple[float, float]:
        """A key that is the same for priors with the same eigenvectors."""
        return prior.in_space

    def scenes(self, prior: Prior, loads: Tensor) -> Tensor:
        """C Aᵀ loads: (..., M) → (..., *modes)."""
        return self.operator.adjoint(loads).mul_(self.rig.spectrum(prior))

    def prior_at_nodes(self, prior: Prior, nodes: int) -> Tensor:
        return self.rig.prior_at_nodes(prior, nodes)

    def at_nodes(self, prior: Prior, nodes: int) -> Tensor:
        """A C at the rig's nodes: the covariance of each bucket with each, (M, nodes²)."""
        key = self.key, "nodes", prior.in_space, nodes
        return self.rig.cache(key, lambda: self._at_nodes(prior, nodes))

    def rows_at_nodes(self, prior: Prior, nodes: int) -> Iterator[Tensor]:
        """The rows of `at_nodes`, a few at a time."""
        spectrum = self.rig.spectrum(prior)
        step = PIECE // spectrum.numel() + 1
        pieces = (p for block in self.operator.blocks(torch.float64) for p in block.split(step))
        return (self.rig.at_nodes(p * spectrum, nodes).flatten(1) for p in pieces)

    def links(self, prior: Prior, nodes: int) -> Tensor:
        """`at_nodes` for each eigenvector of `gram`, in place of each bucket."""
        key = self.key, "links", prior.in_space, nodes
        return self.rig.cache(key, lambda: self.eigen(prior)[1].T @ self._at_nodes(prior, nodes))

    def _gram(self, prior: Prior) -> Tensor:
        spectrum = self.rig.spectrum(prior)
        if not self._sketched:
            return self.operator.gram(spectrum)
        coarse = Dense(self.coarse(_SKETCHED_MODES)[:, None])
        gram = coarse.gram(spectrum.flatten()[self.rig.coarsest(_SKETCHED_MODES)])
        gram.diagonal().add_(self.energies(prior, _SKETCHED_MODES))
        return gram

    def _at_nodes(self, prior: Prior, nodes: int) -> Tensor:
        return torch.cat(list(self.rows_at_nodes(prior, nodes)))


def from_nodes(values: Tensor, grid: Shape) -> Tensor:
    """Values at nodes (T, n, n) → at every pixel (T, *grid)."""
    return functional.interpolate(values[None], grid, None, "bilinear", True)[0]


def _bandwidth(operator: Operator) -> list[int]:
    """The modes along each axis that hold all but a thousandth of each pattern's power."""
    patterns, shape = operator.typical.patterns, operator.shape
    bases, needed = [cosines(n, n).float() for n in shape], [int(_MIN_MODES / _MARGIN)] * 2
    for piece in patterns.split(PIECE // math.prod(shape) + 1):
        axes = [k for k in (0, 1) if max(_MIN_MODES, _MARGIN * needed[k]) < shape[k]]
        if not axes:
            break
        piece = (piece - piece.mean((1, 2), keepdim=True)).div_(operator.rms)
        wanted = (1 - 1e-3) * torch.linalg.vecdot(piece, piece).sum(1, keepdim=True)
        for axis in axes:
            # Most patterns need no more than those before them did.
            for rows in (bases[axis][: needed[axis]], bases[axis]):
                parts = piece @ rows.T if axis else rows @ piece
                short = parts.square_().sum(2 - axis).cumsum(1) < wanted
                if not short[:, -1].any():
                    break
            needed[axis] = max(needed[axis], int(short.sum(1).max()) + 1)
    return [math.ceil(_MARGIN * count) for count in needed]
