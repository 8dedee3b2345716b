"""The data term ½ ‖W (A x − b)‖², preconditioned so that a gradient step of 1 suits it.

Speckle's constant part gives A one singular value hundreds of times the rest, and a step that is
safe for it moves nothing else. W cuts the singular values above the median down to the median,
and scales that to 1. The weak ones keep their weight, so noise is not amplified.
"""

from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.patterns import Operator

MAX_EXACT = 1024
"""With more patterns than this, only the largest `_CUT` singular values are cut."""
_CUT = 4


class Fidelity:
    """For one set of patterns. `seen` (1 or T, M) is False for lost buckets."""

    def __init__(self, operator: Operator, gram: Tensor | None, seen: Tensor) -> None:
        self.operator, self.gram, self.seen = operator, gram, seen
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

    def whiten(self, buckets: Tensor) -> Tensor:
        """W b, for (T, M)."""
        buckets = buckets * self.seen
        return (buckets - self._weigh(buckets, self._cuts)) * self.gain

    def forward(self, frames: Tensor) -> Tensor:
        return self.whiten(self.operator.forward(frames))

    def adjoint(self, residual: Tensor) -> Tensor:
        return self.operator.adjoint(self.whiten(residual))

    def closest(self, frames: Tensor, target: Tensor, pull: float) -> Tensor:
        """argmin ½ ‖W A x − target‖² + ½ pull ‖x − frames‖²."""
        residual = target - self.forward(frames)
        if self.gram is not None:
            return frames + self.adjoint(
                self._weigh(residual, self._reached / (self._values + pull))
            )
        weights, _ = conjugate_gradients(
            lambda w: self.forward(self.adjoint(w)) + pull * w, residual, tolerance=1e-2
        )
        return frames + self.adjoint(weights)

    @cached_property
    def _reached(self) -> Tensor:
        return self._values > 1e-6

    def _weigh(self, buckets: Tensor, factors: Tensor) -> Tensor:
        """Multiply the part along each singular vector by its factor."""
        rows = buckets.unflatten(0, (len(self._axes), -1))
        return (rows @ self._axes * factors.mT @ self._axes.mT).flatten(0, 1)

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
