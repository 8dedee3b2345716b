"""The data term of a whole sequence, ½ Σ (A x + drift − b)² / variance, for any rig.

Most patterns share a large constant part c, so a bucket is a level c · x plus a small difference.
The level follows the scene's total light, the lamp and the detector's offset, and a change of 1%
in any of them can be as large as the differences. So only its mean over a frame is put down to
the scene. Its course within the frame is the drift: a few slow cosines that are free.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dynghost.model.exposure import Exposure
from dynghost.model.measurements import Measurements
from dynghost.patterns import Dense, Fast, Operator
from dynghost.patterns.grids import cosines

_STEPS, _TOLERANCE = 40, 0.15
"""Of conjugate gradients. Each solve goes on from the last, so it can be rough; but with 8 steps,
ADMM swung about under more speckles than pixels."""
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
        self.shape, self._held = (len(exposure.knots), *operator.shape), held & data.seen
        self._steps = 1 if operator.orthogonal else _STEPS
        norms = operator.energies(torch.ones(operator.shape, dtype=torch.float64))[numbers]
        unit = float(norms.mean() + 1e-6 * self._common.square().sum()) or 1.0
        self.noise = None if data.noise is None else math.sqrt(data.noise / unit)
        self._every = (data.seen / (unit * data.weights.clamp(min=1e-3)).sqrt()).float()
        self._weights, self._values = self._every * ~held, data.values[0].nan_to_num().float()

        self._slow = cosines(data.count, slow).T.float() * self._every[..., None]
        self._fit = torch.linalg.pinv(self._slow * ~held[..., None], rtol=1e-3)
        self._mean = self._weights / self._weights.norm(dim=1, keepdim=True).clamp(min=1e-30)
        late = data.delays.abs().clamp(max=1) * sequential
        self._norms = (norms * (1 - 2 * late * (1 - late))).float() * self._every.square()
        means = self._adjoint(self._mean)[exposure.frames]
        self._mean_norm = means.square().sum((1, 2))[:, None]

    def closest(self, scene: Tensor, dual: Tensor, pull: Tensor, slack: float) -> None:
        """Find argmin ½ ‖A x + drift − b‖² + ½ slack ‖x − scene‖², as scene + Aᵀ y.

        Conjugate gradients on (A Aᵀ + slack) y = b − A scene improve `dual`, y (T, M), and `pull`,
        Aᵀ y, in place, and `scene` is used up. For orthogonal patterns one step all but solves it.
        """
        residual = self._weights * (self._values - self._forward(scene.add_(pull))) - slack * dual
        direction, before, start = torch.zeros_like(dual), math.inf, 0.0
        for left in reversed(range(self._steps)):
            # y stays orthogonal to the drift, whose rounding error would swamp a small residual.
            mean = (residual * self._mean).sum(1, keepdim=True) * self._mean
            fast = self._fast(residual) * ~self._held
            residual = fast + mean
            smoothed = self._fast(fast / (self._norms + slack + _FLOOR)) * ~self._held
            smoothed += mean / (self._mean_norm + slack + _FLOOR)
            size = float((smoothed * residual).sum())
            if size <= _TOLERANCE**2 * (start := start or size) or size < 1e-30:
                return
            direction, before = smoothed + size / before * direction, size
            image = self._adjoint(direction)
            curvature = image.flatten() @ image.flatten() + slack * direction.square().sum()
            step = size / float(curvature)
            dual.add_(direction, alpha=step)
            pull.add_(image, alpha=step)
            if left:
                residual -= step * (self._weights * self._forward(image) + slack * direction)

    def zeros(self) -> Tensor:
        return torch.zeros_like(self._values)

    def errors(self, scene: Tensor) -> Tensor:
        """Of the held-out buckets, as a scene and the others' drift predict them."""
        return self._fast(self._every * (self._values - self._forward(scene)))[self._held]

    def _forward(self, scene: Tensor) -> Tensor:
        level = scene[self.exposure.frames].flatten(1) @ self._common.flatten()
        return self.exposure.forward(scene[None])[0] + level[:, None]

    def _adjoint(self, dual: Tensor) -> Tensor:
        buckets = dual * self._weights
        scene = self.exposure.adjoint(buckets[None])[0]
        scene[self.exposure.frames].addcmul_(buckets.sum(1)[:, None, None], self._common)
        return scene

    def _fast(self, buckets: Tensor) -> Tensor:
        """Less their slow part."""
        return buckets - (self._slow @ (self._fit @ buckets[..., None]))[..., 0]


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


def _centred(operator: Operator) -> tuple[Operator, Tensor]:
    """The patterns less their common part, and that part (H, W)."""
    if isinstance(operator, Fast):
        common = torch.zeros(operator.shape) if operator.background is None else operator.background
        return replace(operator, background=None), common.float()
    common = operator.patterns.mean(0)
    return Dense(operator.patterns - common), common
