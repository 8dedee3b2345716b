"""The prior: Matérn in space, where the cosine basis makes it diagonal, and Matérn in time."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.patterns import Factored, Operator, Schedule
from dynghost.patterns.grids import Shape, cosines

T = TypeVar("T")

LENGTHS = tuple(2.0**-k for k in range(-1, 7))
"""1/κ of the spectrum (κ² + k²)^-(ν+1), as fractions of the frame."""
SMOOTHNESS = (0.0, 0.25, 0.5, 1.0, 1.5)
DURATIONS = (0.0, *(2 ** (k / 2) for k in range(-2, 25)))
"""Correlation times, in frames."""
NOISE_STEPS = 8
"""Steps a decade in the ratio of noise to prior variance."""
NOISE_LEVELS = 17 * NOISE_STEPS + 1
_CACHE_VALUES = 2**26
_MIN_MODES = 64


class Hyper(NamedTuple):
    """Hyperparameters, as indices: into `LENGTHS`, `SMOOTHNESS`, the noise levels, `DURATIONS`.

    `flow` is the smoothness in time: 0, 1 or 2 for ν = 1/2, 3/2 or 5/2.
    """

    length: int = 2
    smoothness: int = 2
    noise: int = 0
    duration: int = 0
    flow: int = 0


def time_kernel(lags: Tensor, duration: int, flow: int) -> Tensor:
    """The correlation of a scene with itself `lags` frames later."""
    if duration == 0:
        return (lags.abs() <= 0.5).double()
    r = lags.abs() * math.sqrt(2 * flow + 1) / DURATIONS[duration]
    return (1 + (flow > 0) * r + (flow > 1) * r * r / 3) * (-r).exp()


@lru_cache(maxsize=4096)
def time_modes(frames: int, duration: int, flow: int) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of the correlations between whole frames."""
    times = torch.arange(frames, dtype=torch.float64)
    values, vectors = torch.linalg.eigh(time_kernel(times[:, None] - times, duration, flow))
    return values.clamp(min=0), vectors


class Space:
    """Patterns in the cosine basis, and what each spatial prior makes of them.

    Modes finer than the patterns can see are left out, which for speckle is nine in ten.
    """

    def __init__(self, schedule: Schedule, shape: Shape, partly_lit: bool) -> None:
        """`schedule` holds the patterns' coefficients, for frames of `shape`."""
        self.schedule, self.shape, self.partly_lit = schedule, shape, partly_lit
        self.count, self.modes = schedule.count, schedule.shape
        self.diagonal = isinstance(schedule.operator, Factored)
        self._down, self._across = (
            cosines(size, modes).float() for size, modes in zip(shape, self.modes, strict=True)
        )
        self._cache: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._cached = 0
        self._samples: dict[int, tuple[Tensor, Space]] = {}
        self._resolved = min(self.count, shape[0] * shape[1]) / 2
        self._unit = schedule.operator.rms**2 * self.modes[0] * self.modes[1]

    @classmethod
    def of(cls, schedule: Schedule) -> "Space":
        if isinstance(schedule.operator, Factored):
            operator = schedule.operator.transformed(*(cosines(n, n) for n in schedule.shape))
            return cls(Schedule(operator), schedule.shape, False)
        patterns, (height, width) = schedule.operator.patterns, schedule.shape
        down, across = cosines(height, height).float(), cosines(width, width).float()
        step = max(1, 2**19 // (height * width))
        modes = [0, 0]
        if max(height, width) > _MIN_MODES:
            for part in patterns.split(step):
                power = (down @ part @ across.T).double().square_()
                power[:, 0, 0] = 0
                modes = [max(modes[axis], _bandwidth(power.sum(2 - axis))) for axis in (0, 1)]
        down, across = down[: max(modes[0], _MIN_MODES)], across[: max(modes[1], _MIN_MODES)]
        small = len(patterns) * len(down) * len(across) <= 2**24
        dtype = torch.float64 if small else torch.float32
        coefficients = torch.empty(len(patterns), len(down), len(across), dtype=dtype)
        for part, out in zip(patterns.split(step), coefficients.split(step), strict=True):
            out[:] = down.double() @ (part.double() @ across.double().T)
        light = torch.linalg.vector_norm(patterns, dim=0)
        partly_lit = bool((light < 0.05 * light.mean()).float().mean() > 0.05)
        return cls(Schedule(Operator(coefficients), schedule.sets), schedule.shape, partly_lit)

    @cached_property
    def totals(self) -> Tensor:
        """Each pattern's coefficient of the constant mode, (P, M)."""
        constant = torch.zeros(self.modes, dtype=torch.float64)
        constant[0, 0] = 1
        return self.schedule.operator.forward(constant).unflatten(0, (-1, self.count))

    def sample(self, count: int) -> tuple[Tensor, "Space"]:
        """A fixed random choice of `count` patterns of each set, and their space."""
        if count not in self._samples:
            chosen = torch.randperm(self.count, generator=torch.Generator().manual_seed(0))[:count]
            self._samples[count] = chosen, self.subset(chosen)
        return self._samples[count]

    def subset(self, chosen: Tensor) -> "Space":
        """Of these patterns of each set. A `Hyper` means the same in both."""
        kept = torch.cat([part.patterns[chosen] for part in self.schedule.parts])
        part = Space(Schedule(Operator(kept), self.schedule.sets), self.shape, self.partly_lit)
        part._resolved, part._unit = self._resolved, self._unit
        return part

    def spectrum(self, hyper: Hyper, modes: Shape | None = None) -> Tensor:
        """The prior variance of each mode, for an amplitude of 1.

        It is 1 at about the finest scale that the patterns resolve, so that the noise ratio
        means much the same under every prior and the search can move one at a time.
        """
        side, (rows, columns) = math.sqrt(self.shape[0] * self.shape[1]), modes or self.modes

        def make() -> Tensor:
            down = torch.arange(rows, dtype=torch.float64) * side / self.shape[0]
            across = torch.arange(columns, dtype=torch.float64) * side / self.shape[1]
            knee = (math.pi * LENGTHS[hyper.length]) ** -2
            falloff = (knee + down[:, None] ** 2 + across**2) / (knee + self._resolved)
            return falloff ** -(SMOOTHNESS[hyper.smoothness] + 1)

        return self.keep(("spectrum", *hyper[:2], rows, columns), make, rows * columns)

    def ratio(self, hyper: Hyper) -> float:
        """The noise variance, for an amplitude of 1."""
        return float(self._unit * 10 ** (hyper.noise / NOISE_STEPS - 11))

    def patterns(self, sets: tuple[int, ...]) -> Operator:
        """The coefficients of these sets' patterns, one set after another."""
        if len(sets) == self.schedule.sets:
            return self.schedule.operator
        if len(sets) == 1:
            return self.schedule.parts[sets[0]]
        return Operator(torch.cat([self.schedule.parts[s].patterns for s in sets]))

    def gram(self, hyper: Hyper, sets: tuple[int, ...]) -> Tensor:
        """A C Aᵀ for these sets, given in ascending order."""
        return self.keep(
            ("gram", *hyper[:2], sets),
            lambda: self.patterns(sets).gram(self.spectrum(hyper)),
            (len(sets) * self.count) ** 2,
        )

    def eigen(self, hyper: Hyper, which: int) -> tuple[Tensor, Tensor]:
        """The eigenvalues and eigenvectors of A C Aᵀ for one set."""

        def make() -> tuple[Tensor, Tensor]:
            values, vectors = torch.linalg.eigh(self.gram(hyper, (which,)))
            # Below this, an eigenvalue is rounding error.
            return values.clamp(min=1e-15 * float(values[-1])), vectors

        return self.keep(("eigen", *hyper[:2], which), make, self.count**2)

    def variances(self, hyper: Hyper, which: int) -> Tensor:
        """The eigenvalues of A C Aᵀ for one set, or the diagonal that stands in for them."""
        if not self.diagonal:
            return self.eigen(hyper, which)[0]
        energies = self.schedule.operator.energies
        return self.keep(
            ("diagonal", *hyper[:2]), lambda: energies(self.spectrum(hyper)), self.count
        )

    def frames(self, coefficients: Tensor) -> Tensor:
        """(T, *modes) → (T, H, W) float32."""
        return self._down.T @ coefficients.float() @ self._across

    def coefficients(self, frames: Tensor) -> Tensor:
        """(T, H, W) → (T, *modes) float64."""
        return (self._down @ frames @ self._across.T).double()

    def at_nodes(self, coefficients: Tensor, nodes: int) -> Tensor:
        """(..., *modes) → values at up to nodes×nodes evenly spread points, corners included."""
        down, across = (b[:k] for b, k in zip(self._bases(nodes), self.modes, strict=True))
        return down.T @ coefficients.double() @ across

    def prior_at_nodes(self, hyper: Hyper, nodes: int) -> Tensor:
        """The prior variance there, with that of the modes left out."""
        down, across = self._bases(nodes)
        return self.keep(
            ("prior", *hyper[:2], nodes),
            lambda: down.square().T @ self.spectrum(hyper, self.shape) @ across.square(),
            nodes**2,
        )

    def from_nodes(self, values: Tensor, grid: Shape | None = None) -> Tensor:
        """(T, *nodes) → (T, H, W) float32."""
        size = grid or self.shape
        return functional.interpolate(values[None].float(), size, None, "bilinear", True)[0]

    def keep(self, key: Hashable, make: Callable[[], T], size: int) -> T:
        """Cache `make()`, which holds `size` values. The longest unused go first."""
        if key not in self._cache:
            self._cache[key] = make(), size
            self._cached += size
            while self._cached > _CACHE_VALUES and len(self._cache) > 4:
                self._cached -= self._cache.popitem(last=False)[1][1]
        self._cache.move_to_end(key)
        kept: T = self._cache[key][0]
        return kept

    def _bases(self, nodes: int) -> list[Tensor]:
        def make(size: int) -> Tensor:
            return cosines(size, size, torch.linspace(0, size - 1, min(size, nodes)).double())

        return self.keep(nodes, lambda: [make(n) for n in self.shape], nodes * sum(self.shape))


def _bandwidth(power: Tensor) -> int:
    """The modes, with a margin, that hold all but a thousandth of each pattern's power (M, K)."""
    beyond = power.flip(1).cumsum(1).flip(1)
    return math.ceil(1.25 * int((beyond > 1e-3 * beyond[:, :1]).sum(1).max()))
