"""What motion during a frame adds to its buckets."""

import copy
import math

import torch
from torch import Tensor

from dynghost.model import motion
from dynghost.model.exposure import Exposure
from dynghost.model.measurements import Measurements
from dynghost.patterns import Operator

_WRONG, _UNSETTLED = 0.06, 0.7
"""A smear is off by these shares of itself and of its last change, on validation digits."""


class Smear:
    """Between two frames the scene is both of them, moved to where it is then, and cross-faded."""

    def __init__(self, operator: Operator, lit: Tensor, coherent: bool, data: Measurements) -> None:
        self.operator, self.lit, self.coherent = operator, lit, coherent
        self.data, self._exposures = data, dict[int, Exposure]()
        self._last: Tensor | None = None
        self._steps: Tensor | None = None  # Each stage's frames refine those of the last.

    @torch.no_grad()
    def __call__(self, frames: Tensor) -> Tensor:
        """The buckets (T, M) of frames (T, h, w) under sequential timing, less the frozen ones."""
        frames, data = frames.to(self.lit.device), self.data
        if len(frames) == 1:
            return torch.zeros(data.seen.shape)
        pairs = frames.unfold(0, 2, 1).movedim(-1, 1)
        steps = self._steps = motion.between(pairs, self.lit, self._steps)
        # Cross-fading stands for a move of up to about half a pixel.
        exposure = self._exposure(min(8, 2 ** math.ceil(math.log2(2 * steps.abs().max() + 0.5))))
        pair = (torch.searchsorted(data.frame_times, exposure.knots) - 1).clamp(0, len(pairs) - 1)
        since = (exposure.knots - data.frame_times[pair]) / data.frame_times.diff()[pair]
        since = (since[:, None] - torch.arange(2)).float()
        shifts = motion.Shifts(since[..., None] * steps[pair, None], frames.shape)
        weights = (1 - since.abs()).clamp(min=0) + 1e-3 * (since.abs() <= 1)
        weights = (weights / weights.sum(1, keepdim=True))[..., None, None]
        # Where the move leaves nothing, the unmoved frames fill in.
        moved = shifts.apply(pairs[pair]).addcmul_(1 - shifts.cover, pairs[pair])
        swept = exposure.forward((weights * moved).sum(1)[None])
        return (swept - self._exposure(0).forward(frames[None]))[0]

    def update(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The smear of these frames, and the variance that its error adds to each bucket.

        How far it has moved since the last frames shows how far off it may still be.
        """
        smear, last = self(frames), self._last
        self._last, errors = smear, (_WRONG * smear).square()
        errors += (_UNSETTLED * (smear / 3 if last is None else smear - last)).square()
        if not self.coherent:
            return smear, errors.mean(1, keepdim=True).expand_as(smear)
        return smear, errors.mean(0, keepdim=True).expand_as(smear) if self.data.one_set else errors

    def branch(self) -> "Smear":
        """A copy that goes on from here by itself. It holds no patterns yet, which are large."""
        other = copy.copy(self)
        other._exposures = {}
        return other

    def _exposure(self, steps: float) -> Exposure:
        if (whole := math.ceil(steps)) not in self._exposures:
            self._exposures[whole] = Exposure(self.operator, self.data.numbers, self.data, whole)
        return self._exposures[whole]
