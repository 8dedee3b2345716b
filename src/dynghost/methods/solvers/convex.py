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
_START, _SETTLING = 0.06, 0.5
"""λ at first, against the largest coefficient, and the share of the iterations of its fall."""
_ROUND = 3
"""Iterations from one renewal of λ to the next."""
_PULL = 0.03
"""1 over the longest step."""
_DUAL_STEP = 1.9
"""Times 1 / ‖Ψ‖², where 2 is the limit. Under a large λ, wide areas take many steps to flatten."""


def darkness(lit: Tensor) -> Tensor:
    """d, (h, w), from `Operator.lit`."""
    return (1 - lit) * _DARK / math.sqrt(lit.numel())


class Proximal:
    """argmin ½ ‖x − v‖² + λ R(Ψ x) + λ ‖dark · x‖₁ for x ≥ 0, by steps on its dual.

    Each call goes on from the last one's dual, so a few steps are enough. They come in pairs,
    since each overshoots the finest detail, and an odd number would make the solver swing.
    """

    def __init__(self, basis: Basis, penalty: str, nonnegative: bool, dark: Tensor) -> None:
        self.basis, self.penalty, self.nonnegative, self.dark = basis, penalty, nonnegative, dark
        self._last: tuple[Tensor, Tensor] | None = None

    def __call__(self, frames: Tensor, weight: Tensor, pairs: int) -> Tensor:
        """The dual is held over λ, so that its limit is 1 whatever λ is."""
        basis = self.basis
        steps, length = (1, 1.0) if basis.orthonormal else (2 * pairs, _DUAL_STEP)
        rate = length / basis.norm_squared / weight
        if self._last is None:
            self._last = torch.zeros_like(basis.analyse(frames)), torch.zeros_like(frames)
        (dual, pull), factor = self._last, -weight[:, 0]
        least = weight[:, 0] * self.dark
        if self.nonnegative:
            frames = frames - least

        def allowed(pull: Tensor) -> Tensor:
            moved = torch.addcmul(frames, pull, factor)
            return moved.relu_() if self.nonnegative else moved.sub_(moved.clamp(-least, least))

        for _ in range(steps):
            dual.addcmul_(basis.analyse(allowed(pull)), rate)
            dual /= basis.sizes(dual).clamp_(min=1) if self.penalty == "l1" else 1 + rate
            pull = basis.synthesise(dual.mul_(basis.penalised) if basis.orthonormal else dual)
        self._last = dual, pull
        return allowed(pull)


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
        noise, weight = task.noise, largest

        def weights(iteration: int, residual: Tensor) -> Tensor:
            nonlocal noise, weight
            if iteration % _ROUND:
                return weight
            progress = min(iteration / (_SETTLING * self.iterations), 1)
            if iteration < 0.9 * self.iterations:
                noise = task.noise.minimum(1.4 * task.rms(residual))
            final = options.weight * (_QUIET * largest + _NOISY[self.basis_name] * chance * noise)
            if options.penalty == "l2":
                weight = 3 * final / largest
            else:
                weight = final.maximum(final**progress * (_START * largest) ** (1 - progress))
            return weight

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
            stepped = task.fidelity.adjoint(residual / -share).add_(leader)
            leader = proximal(stepped, weights(iteration, residual) / share, 1)
            frames = frames.lerp(leader, share)
        return frames


class Admm(Convex):
    """Boyd et al. (2011), over-relaxed, on the split x = z: x fits the buckets and z is sparse."""

    def descend(self, task: Task, proximal: Proximal, weights: Weights) -> Tensor:
        frames = self.flat(task).relu()
        gap, dual = torch.zeros_like(frames), torch.zeros_like(task.target)
        pull = max(_PULL, math.sqrt(_PULL) * min(1, self.schedule.count / self.lit.numel()))
        for iteration in range(self.iterations):
            fitted = task.fidelity.closest(frames - gap, task.target, pull, dual)
            weight = weights(iteration, pull * dual)
            gap += frames.lerp(fitted, 1.7)
            frames = proximal(gap, weight / pull, 2)
            gap -= frames
        return frames
