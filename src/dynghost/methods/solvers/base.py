"""What the solvers share: their options, their grid, and a weight that follows the data."""

import copy
import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor

from dynghost import progress
from dynghost.errors import InputError, check_number, choose
from dynghost.inference.fitting import fit_space
from dynghost.inference.likelihood import in_space
from dynghost.methods.base import Method
from dynghost.methods.framewise import Framewise
from dynghost.methods.solvers.bases import BASES
from dynghost.methods.solvers.fidelity import MAX_EXACT, Fidelity
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import Schedule
from dynghost.patterns.grids import enlarge

_ITERATIONS = 80
_BATCH = 2**17
"""Pixels solved for together: enough to share the patterns' traffic, few enough for the cache."""


@dataclass(frozen=True)
class Options:
    """`weight` is a factor on the weight that the solver finds for itself.

    `nonnegative` None holds frames to one sign unless their buckets rule that out.
    `iterations` None leaves their number to the solver.
    """

    basis: str | None = None
    penalty: str = "l1"
    nonnegative: bool | None = None
    weight: float = 1.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        penalty = choose("penalty", self.penalty, {name: name for name in ("l1", "l2")})
        object.__setattr__(self, "penalty", penalty)
        check_number("weight", self.weight, 1e-6, 1e6)
        if self.iterations is not None:
            check_number("iterations", self.iterations, 1, 10**6, whole=True)


def with_either_sign(solver: Any) -> Method:
    """A copy of a solver that lets frames be negative, unless the user forbade that."""
    other = copy.copy(solver)
    other.options = replace(solver.options, nonnegative=bool(solver.options.nonnegative))
    return cast(Method, other)


class Task(NamedTuple):
    """T frames, each scaled so that its whitened buckets `target` (T, M) have an RMS of 1."""

    fidelity: Fidelity
    target: Tensor
    noise: Tensor
    """The deviation of a whitened bucket, (T, 1, 1, 1)."""
    nonnegative: bool

    def misfit(self, frames: Tensor) -> Tensor:
        """The RMS residual, (T, 1, 1, 1)."""
        return self.rms(self.fidelity.forward(frames) - self.target)

    def rms(self, residual: Tensor) -> Tensor:
        seen = self.fidelity.seen.sum(1).clamp(min=1)
        return (residual.square().sum(1) / seen).sqrt().reshape(-1, 1, 1, 1)


class Solver(Framewise[Fidelity]):
    """Works on a grid just fine enough for the patterns, which for speckle is far coarser."""

    joins_sequences = False  # Rounding differs with the batch, and iterations magnify that.
    bases: ClassVar[tuple[str, ...]]
    """Those that it can work with, the default first."""
    signed_below: ClassVar[float] = 0.7
    """Frames get both signs if that cuts a poor misfit to this share."""

    def __init__(self, schedule: Schedule, options: Options | None = None) -> None:
        self.options = options or Options()
        self.basis_name = choose(
            "basis", self.options.basis or self.bases[0], {b: b for b in (*BASES, "tv3d")}
        )
        if self.basis_name == "tv3d":
            raise InputError("only admm has tv3d; use --method admm, or --basis tv")
        self.iterations = self.options.iterations or _ITERATIONS
        self.check()
        self.rig = Rig(schedule)
        self.grid = self.rig.modes
        self.basis = BASES[self.basis_name](self.grid)
        self.lit = schedule.operator.coarse(self.grid).lit()
        super().__init__(schedule)

    def signed(self) -> Method:
        return with_either_sign(self)

    def prepare(self, numbers: Tensor) -> Fidelity:
        operator = self.schedule.operator.coarse(self.grid).subset(numbers)
        exact = len(numbers) <= MAX_EXACT and len(numbers) * math.prod(self.grid) <= 2**25
        everything = torch.ones(1, len(numbers), dtype=torch.bool)
        return Fidelity(operator, operator.gram() if exact else None, everything)

    def check(self) -> None:
        """Refuse options that this solver can't follow."""

    @abstractmethod
    def minimise(self, task: Task) -> Tensor:
        """The frames (T, *grid)."""

    def solve(self, prepared: Fidelity, data: Measurements) -> tuple[Tensor, bool]:
        step, parts = max(4, _BATCH // math.prod(self.grid)), []
        for t in range(0, len(data), step):
            with progress.stage(t / len(data), t / len(data)):
                parts.append(self._batch(prepared, data.select(slice(t, t + step))))
        return torch.cat(parts), True

    def chance(self, task: Task) -> Tensor:
        """The largest coefficient that unit noise in the buckets gives the gradient."""
        fidelity, generator = task.fidelity, torch.Generator().manual_seed(0)
        noises = torch.randn(4, 1, self.schedule.count, generator=generator)
        gradients = (fidelity.adjoint(fidelity.whiten(noise) / fidelity.gain) for noise in noises)
        return torch.stack([self.largest(gradient) for gradient in gradients]).mean(0)

    def largest(self, frames: Tensor) -> Tensor:
        """Of each frame's penalised coefficients, (T, 1, 1, 1)."""
        sizes = self.basis.sizes(self.basis.analyse(frames)) * self.basis.penalised
        return sizes.amax((1, 2, 3), keepdim=True)

    def flat(self, task: Task) -> Tensor:
        """The even frames that fit best, where there is light."""
        buckets = task.fidelity.forward(self.lit.expand(len(task.target), -1, -1))
        level = (buckets * task.target).sum(1) / (buckets.square().sum(1) + 1e-6)
        return level[:, None, None] * self.lit

    def _batch(self, fidelity: Fidelity, data: Measurements) -> Tensor:
        seen, values = data.seen, data.values[0].nan_to_num()
        if not seen.all():
            fidelity = Fidelity(fidelity.operator, fidelity.gram, seen)
        unit = values.abs().amax(1, keepdim=True).clamp(min=1e-300)
        target = fidelity.whiten((values / unit).float())
        # A scene behind an inverting amplifier is negative throughout.
        flat = fidelity.forward(target.new_ones(len(values), *self.grid))
        telling = flat.norm(dim=1, keepdim=True) > 1e-3 * math.sqrt(math.prod(self.grid))
        sign = 1 - 2 * (telling & ((flat * target).sum(1, keepdim=True) < 0))
        size = (
            target.square().sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp(min=1)
        ).sqrt()
        scale = size.clamp(min=1e-30) * sign
        noise = (self._noise(data) / unit).float() * fidelity.gain / scale.abs()
        wanted = self.options.nonnegative
        task = Task(fidelity, target / scale, noise.reshape(-1, 1, 1, 1), wanted is not False)
        frames = self.minimise(task)
        floor = torch.full((len(frames), 1, 1), 0.0 if task.nonnegative else -math.inf)
        if wanted is None and (poor := task.misfit(frames) > 0.1 + 1.7 * task.noise).any():
            free = self.minimise(task._replace(nonnegative=False))
            signed = (poor & (task.misfit(free) < self.signed_below * task.misfit(frames)))[:, 0]
            frames, floor = free.where(signed, frames), floor.masked_fill(signed, -math.inf)
        frames = enlarge(frames, self.schedule.shape).maximum(floor)
        return frames * (size * sign * unit).float()[..., None]

    def _noise(self, data: Measurements) -> Tensor:
        """Each frame's deviation, (T, 1): as told, or as gp's likelihood finds it."""
        found = torch.zeros(len(data), 1, dtype=torch.float64)
        for t in data.light().nonzero()[:, 0].tolist():
            frame = data.select(slice(t, t + 1))
            if (variance := frame.noise) is None:
                fit = (likelihood := in_space(self.rig, frame)).fit(fit_space(likelihood))
                variance = fit.amplitude * self.rig.noise(fit.prior)
            found[t] = math.sqrt(variance)
        return found
