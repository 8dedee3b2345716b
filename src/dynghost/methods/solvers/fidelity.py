"""The data term ½ ‖W (A x − b)‖², preconditioned so that a gradient step of 1 suits it.

Speckle's constant part gives A one singular value hundreds of times the rest, and a step that is
safe for it moves nothing else. W cuts the singular values above the median down to the median,
and scales that to 1. The weak ones keep their weight, so noise is not amplified.
"""

import torch
from torch import Tensor

from dynghost.patterns import Operator

MAX_EXACT = 1024
"""With more patterns than this, only the largest `_CUT` singular values are cut."""
_CUT = 4


class Fidelity:
    """For one set of patterns. `seen` (1 or T, M) is False for lost buckets."""

    def __init__(self, operator: Operator, gram: Tensor | None, seen: Tensor) -> None:
        self.operator, self.gram, self.seen = operator, gram, seen
        self._single = operator.to(seen.device)  # For single precision.
        if gram is None:
            values, self._axes = self._largest()
            cap = 1.2 * values[:, :1]  # A few rounds leave the estimate a little low.
        else:
            values, self._axes = torch.linalg.eigh(gram * seen[:, None] * seen[..., None])
            useful = values.masked_fill(values <= 1e-9 * values[:, -1:], torch.nan)
            cap = useful.nanmedian(1, keepdim=True).values.nan_to_num(1)
        cap = cap.clamp(min=1e-30)
        self._values = (values / cap).clamp(0, 1).float()[..., None]
        self._cuts = (1 - (cap / values.clamp(min=1e-30)).clamp(max=1).sqrt()).float()[..., None]
        self._axes = self._axes.float()
        self.gain = cap.rsqrt().float()
        """What W does to a typical bucket: (1 or T, 1)."""
        self._gains = self.gain * seen

    def whiten(self, buckets: Tensor) -> Tensor:
        """W b, for (T, M)."""
        buckets = buckets * self._gains
        return buckets.sub_(self._weigh(buckets, self._cuts))

    def forward(self, frames: Tensor) -> Tensor:
        return self.whiten(self._single.forward(frames))

    def adjoint(self, residual: Tensor) -> Tensor:
        return self._single.adjoint(self.whiten(residual))

    def closest(self, frames: Tensor, target: Tensor, pull: float, dual: Tensor) -> Tensor:
        """argmin ½ ‖W A x − target‖² + ½ pull ‖x − frames‖², as frames + (W A)ᵀ y.

        `dual` holds the last y, to go on from, and is given this one. The residual is −pull · y.
        """
        if self.gram is not None:
            dual.copy_(self._weigh(target - self.forward(frames), 1 / (self._values + pull)))
            return self.adjoint(dual).add_(frames)
        # One step of steepest descent will do, since the next call makes up for what it misses.
        frames = self.adjoint(dual).add_(frames)
        way = (target - self.forward(frames)).sub_(dual, alpha=pull)
        image, size = self.adjoint(way), way.square().sum(1, keepdim=True)
        step = size / (image.square().sum((1, 2))[:, None] + pull * size + 1e-30)
        dual.addcmul_(way, step)
        return frames.addcmul_(image, step[..., None])

    def _weigh(self, buckets: Tensor, factors: Tensor) -> Tensor:
        """Multiply the part along each singular vector by its factor."""
        rows, axes = buckets.unflatten(0, (len(self._axes), -1)).squeeze(0), self._axes.squeeze(0)
        return ((rows @ axes).mul_(factors.mT.squeeze(0)) @ axes.mT).view_as(buckets)

    def _largest(self) -> tuple[Tensor, Tensor]:
        """The top eigenvalues of A Aᵀ, ascending, and their vectors, by subspace iteration."""
        seen, operator = self.seen[:, None], self.operator
        generator = torch.Generator().manual_seed(0)
        images = torch.randn(_CUT, operator.count, generator=generator) * seen
        for _ in range(12):
            axes = torch.linalg.qr(images.mT).Q
            images = operator.forward(operator.adjoint(axes.mT * seen)) * seen
        values, turns = torch.linalg.eigh((images @ axes).double())
        return values, axes.double() @ turns
