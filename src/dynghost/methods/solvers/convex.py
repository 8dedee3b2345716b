"""`fista` and `admm`: two ways to min ½ ‖W (A x − b)‖² + λ R(Ψ x) + λ ‖d · x‖₁, for x ≥ 0.

R is the ℓ1 norm, or half the squared ℓ2 norm. d is 0 where the patterns shed light: without that
term, nothing would hold the pixels outside a fibre's disc.
"""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.methods.solvers.base import Solver, Task
from dynghost.methods.solvers.bases import Basis

Weights = Callable[[int, Tensor], Tensor]
"""λ (T, 1, 1, 1) for an iteration, given the residual (T, M)."""

_QUIET = 0.002
"""λ without noise, against the gradient's largest coefficient."""
_NOISY = {"dct": 0.6, "wavelet": 0.6, "tv": 0.4}
"""What noise adds to λ, against the largest coefficient that it would give alone."""
_DARK = 6.0
"""d where there is no light, times the side of the grid."""
_SETTLING = 0.6
"""The share of the iterations over which λ falls."""
_PULL = 0.03
"""1 over the longest step."""


def darkness(lit: Tensor) -> Tensor:
    """d, (h, w), from `Operator.lit`."""
    return (1 - lit) * _DARK / math.sqrt(lit.numel())


class Proximal:
    """argmin ½ ‖x − v‖² + λ R(Ψ x) + λ ‖dark · x‖₁ for x ≥ 0, by steps on its dual.

    Each call goes on from the last one's dual, so one or two steps are enough.
    """

    def __init__(self, basis: Basis, penalty: str, nonnegative: bool, dark: Tensor) -> None:
        self.basis, self.penalty, self.nonnegative, self.dark = basis, penalty, nonnegative, dark
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def __call__(self, frames: Tensor, weight: Tensor, steps: int) -> Tensor:
        basis, rate = self.basis, 1 / self.basis.norm_squared
        if self._last is None:
            self._last = torch.zeros_like(basis.analyse(frames)), torch.zeros_like(frames), weight
        dual, pull, before = self._last
        dual, pull = dual.mul_(weight / before), pull.mul_((weight / before)[:, 0])
        least = weight[:, 0] * self.dark
        for _ in range(1 if basis.orthonormal else steps):
            dual = dual.add_(basis.analyse(self._allowed(frames - pull, least)), alpha=rate)
            if self.penalty == "l1":
                dual *= weight / basis.sizes(dual).clamp_(min=weight)
            else:
                dual *= weight / (weight + rate)
            pull = basis.synthesise(dual.mul_(basis.penalised) if basis.orthonormal else dual)
        self._last = dual, pull, weight
        return self._allowed(frames - pull, least)

    def _allowed(self, frames: Tensor, least: Tensor) -> Tensor:
        if self.nonnegative:
            return frames.sub_(least).relu_()
        return frames - frames.clamp(-least, least)


class Convex(Solver):
    bases = ("tv", "wavelet", "dct")

    @abstractmethod
    def descend(self, task: Task, proximal: Proximal, weights: Weights) -> Tensor: ...

    def minimise(self, task: Task, weights: Weights | None = None) -> Tensor:
        dark = darkness(self.lit)
        proximal = Proximal(self.basis, self.options.penalty, task.nonnegative, dark)
        return self.descend(task, proximal, weights or self._weights(task))

    def _weights(self, task: Task) -> Weights:
        """λ falls to its final value, since a small one moves the frames only slowly.

        Detail that is sparse but not smooth looks like noise to gp. The residual tells them
        apart: it shrinks with λ only if there is no noise.
        """
        options, chance = self.options, self.chance(task)
        excess = task.target - task.fidelity.forward(self.flat(task))
        largest = self.largest(task.fidelity.adjoint(excess)).clamp(min=1e-4)
        noise = task.noise

        def weights(iteration: int, residual: Tensor) -> Tensor:
            nonlocal noise
            progress = min(iteration / (_SETTLING * self.iterations), 1)
            if iteration < 0.9 * self.iterations:
                noise = task.noise.minimum(1.4 * task.rms(residual))
            final = options.weight * (_QUIET * largest + _NOISY[self.basis_name] * chance * noise)
            if options.penalty == "l2":
                return 3 * final / largest
            return final.maximum(final**progress * (0.2 * largest) ** (1 - progress))

        return weights


class Fista(Convex):
    """Beck and Teboulle (2009), in the form of Tseng (2008): a mean of ever longer steps.

    The usual form, with momentum, swings out of control when its proximal step is inexact.
    """

    def descend(self, task: Task, proximal: Proximal, weights: Weights) -> Tensor:
        frames = leader = self.flat(task).relu()
        for iteration in range(self.iterations):
            share = max(2 / (iteration + 2), _PULL)
            residual = task.fidelity.forward(frames.lerp(leader, share)) - task.target
            stepped = leader - task.fidelity.adjoint(residual / share)
            leader = proximal(stepped, weights(iteration, residual) / share, 2)
            frames = frames.lerp(leader, share)
        return frames


class Admm(Convex):
    """Boyd et al. (2011), over-relaxed, on the split x = z: x fits the buckets and z is sparse."""

    def descend(self, task: Task, proximal: Proximal, weights: Weights) -> Tensor:
        frames = torch.zeros(len(task.target), *self.grid)
        gap = torch.zeros_like(frames)
        pull = max(_PULL, math.sqrt(_PULL) * min(1, self.schedule.count / self.lit.numel()))
        for iteration in range(self.iterations):
            fitted = task.fidelity.closest(frames - gap, task.target, pull)
            weight = weights(iteration, task.fidelity.forward(fitted) - task.target)
            gap += frames.lerp(fitted, 1.5)
            frames = proximal(gap, weight / pull, 3)
            gap -= frames
        return frames
