"""The data term of a whole sequence, ½ Σ (A x + drift − b)² / variance, for any rig.

Most patterns share a large constant part c, so a bucket is a level c · x plus a small difference.
The level follows the scene's total light, the lamp and the detector's offset, and a change of 1%
in any of them can be as large as the differences. So only its mean over a frame is put down to
the scene. Its course within the frame is the drift: a few slow cosines that are free.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.model.exposure import Exposure
from dynghost.model.measurements import Measurements
from dynghost.patterns import Dense, Fast, Operator
from dynghost.patterns.grids import cosines

Metric = Callable[[Tensor], tuple[Tensor, float]]
"""From a residual r (T, M) to S r and r · S r, for a symmetric S."""

_FLOOR = 1e-3
"""Keeps the preconditioner finite for a blank pattern."""


class DataTerm:
    """Holds the buckets, weighted so that a typical pattern has the norm 1.

    Args:
        operator: The patterns.
        data: The buckets, in units that float32 can square.
        sequential: Each bucket saw the scene at its own time, between the frames.
        slow: The cosines of each frame's level, the constant among them.
        held: (T, M): True for buckets that are kept out of the fit, to judge it.

    Attributes:
        shape: Of the scene, (K, h, w). Under sequential timing it has a frame more at each end.
        noise: The deviation of a weighted bucket, if it is known.
    """

    def __init__(
        self, operator: Operator, data: Measurements, sequential: bool, slow: int, held: Tensor
    ) -> None:
        used, numbers = data.numbers.unique(return_inverse=True)
        operator, self._common = _centred(operator.subset(used))
        self.exposure = exposure = Exposure(operator, numbers, data, int(sequential))
        exposure.move(data.values.device)  # For single precision.
        self.shape, self._held = (len(exposure.knots), *operator.shape), held & data.seen
        norms = operator.energies(torch.ones(operator.shape, dtype=torch.float64))[numbers]
        shared = 0 if self._common is None else dot(self._common, self._common)
        unit = float(norms.mean()) + 1e-6 * shared or 1.0
        self.noise = None if data.noise is None else math.sqrt(data.noise / unit)
        self._every = (data.seen / (unit * data.weights.clamp(min=1e-3)).sqrt()).float()
        self._weights, self._values = self._every * ~held, data.values[0].nan_to_num().float()

        self._slow = cosines(data.count, slow).float() * self._every[:, None]
        self._mean = self._weights / self._weights.norm(dim=1, keepdim=True).clamp(min=1e-30)
        late = data.delays.abs().clamp(max=1) * sequential
        self._norms = (norms * (1 - 2 * late * (1 - late))).float() * self._every.square()
        means = self.adjoint(self._mean)[exposure.frames]
        self._mean_norm = means.square().sum((1, 2))[:, None]
        self._target, self._step = self._weights * self._values, math.inf

    def metric(self, slack: float) -> Metric:
        """About (A Aᵀ + slack)⁻¹, for duals that are orthogonal to the drift.

        It takes the level of each frame and the rest of its buckets each as if they were alone.
        """
        gains = (self._norms + (slack + _FLOOR)).rsqrt_().mul_(self._weights > 0)[:, None]
        slow = (self._slow * gains).double()
        gram = slow @ slow.mT
        gram.diagonal(0, 1, 2).add_(1e-9 * gram[:, 0, :1] + 1e-30)
        axes = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), slow, upper=False).float()
        mean = (self._mean * (self._mean_norm + (slack + _FLOOR)).rsqrt_())[:, None]
        axes_t, mean_t = axes.mT, mean.mT

        def apply(residual: Tensor) -> tuple[Tensor, float]:
            rows = residual.unsqueeze(1)
            fast, level = rows * gains, torch.bmm(rows, mean_t)
            fast.baddbmm_(torch.bmm(fast, axes_t), axes, alpha=-1)
            # Not the result times the residual: the drift's rounding error would swamp that.
            size = dot(fast, fast) + dot(level, level)
            return fast.mul_(gains).addcmul_(level, mean).squeeze(1), size

        return apply

    def ascent(
        self, dual: Tensor, pull: Tensor, slack: float, share: float
    ) -> Callable[[Tensor], None]:
        """A function of the scene x that moves `dual`, y (T, M), and keeps `pull` at Aᵀ y.

        y gains `share` times δ, where (A Aᵀ + slack) δ = A x − b − slack y. One preconditioned
        step of steepest descent stands for δ: it is all but exact for orthogonal patterns, and for
        others the next call makes up for what it misses. The step never grows again. If it is too
        long for the strongest patterns, they swing until they set it, so nothing can diverge.
        """
        metric = self.metric(slack)

        def ascend(scene: Tensor) -> None:
            direction, size = metric(self.forward(scene).sub_(self._target).sub_(dual, alpha=slack))
            if size > 1e-30:
                image = self.adjoint(direction)
                step = size / (dot(image, image) + slack * dot(direction, direction))
                self._step = min(self._step, step)
                dual.add_(direction, alpha=share * self._step)
                pull.add_(image, alpha=share * self._step)

        return ascend

    def zeros(self) -> Tensor:
        return torch.zeros_like(self._values)

    def residual(self, scene: Tensor) -> Tensor:
        return self._target - self.forward(scene)

    def errors(self, scene: Tensor) -> Tensor:
        """Of the held-out buckets, as a scene and the others' drift predict them."""
        left = self._every * (self._values - self._buckets(scene))
        return (left - (left[:, None] @ self._fit @ self._slow)[:, 0])[self._held]

    def forward(self, scene: Tensor) -> Tensor:
        """A x, weighted: (K, h, w) → (T, M)."""
        return self._buckets(scene).mul_(self._weights)

    def adjoint(self, dual: Tensor) -> Tensor:
        buckets = dual * self._weights
        scene = self.exposure.adjoint(buckets[None])[0]
        if self._common is not None:
            scene[self.exposure.frames].addcmul_(buckets.sum(1).view(-1, 1, 1), self._common)
        return scene

    def _buckets(self, scene: Tensor) -> Tensor:
        buckets = self.exposure.forward(scene[None])[0]
        if self._common is None:
            return buckets
        return buckets.add_(scene[self.exposure.frames].flatten(1) @ self._common.view(-1, 1))

    @cached_property
    def _fit(self) -> Tensor:
        """From the buckets that aren't held out to the drift's cosines, (T, M, slow)."""
        return torch.linalg.pinv(self._slow * ~self._held[:, None], rtol=1e-3)


def dot(a: Tensor, b: Tensor) -> float:
    return float(torch.dot(a.reshape(-1), b.reshape(-1)))


def slow_cosines(data: Measurements) -> int:
    """How many cosines a frame's level may need: 1 if it looks steady.

    Drift shows as the slowest cosines of the buckets having over twice the power of the rest.
    It falls about as k⁻⁴, so at three times the last such frequency a hundredth is left.
    """
    values, most = data.values[0], min(data.count // 8, 64)
    if most < 2:
        return 1
    values = values - values.nanmedian(1, keepdim=True).values
    # The coarsest of Hadamard's patterns have huge buckets, which would hide it.
    limit = 5 * values.abs().nanmedian(1, keepdim=True).values
    power = torch.fft.rfft(values.clamp(-limit, limit).nan_to_num(), 2 * data.count)
    shift = torch.exp(-0.5j * math.pi * torch.arange(data.count + 1) / data.count)
    power = (power * shift).real.square().mean(0)[1:]
    strong = power > 2 * power.median()
    strong = strong[:-1] | strong[1:]  # A symmetric drift lacks every other cosine.
    return min(1 + 3 * int(strong.cumprod(0).sum()), most)


def _centred(operator: Operator) -> tuple[Operator, Tensor | None]:
    """The patterns less their common part, and that part (H, W) if there is one."""
    if isinstance(operator, Fast):
        common = None if operator.background is None else operator.background.float().contiguous()
        return replace(operator, background=None), common
    common = operator.patterns.mean(0)
    return Dense(operator.patterns - common), common
