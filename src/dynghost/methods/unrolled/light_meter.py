"""A frame's total light, which its buckets mostly know better than the network does."""

import math
from typing import NamedTuple

from torch import Tensor

from dynghost.methods.unrolled.start import Start

_GAIN_ERROR = 0.01
"""About how far off the network's total light is."""
_MOST = 0.05


class LightMeter:
    """The sum of a start's patterns that best measures that, with the noise of one bucket a frame.

    Its `gains` are factors (T,) for frames in units of `scale`.
    """

    def __init__(self, start: Start, scale: float) -> None:
        grid, rig, fit, numbers = (
            start.grid,
            start.grid.rig,
            start.posterior.fit,
            start.data.distinct[0],
        )
        self._start, self._scale, self._patterns = start, scale, rig.select(numbers)
        self._noise = math.sqrt(fit.amplitude * rig.noise(fit.prior)) / scale
        self._spread = start.spread.mean((1, 2)) / abs(scale)

        def probe() -> tuple[Tensor, Tensor, Tensor]:
            weights = self._patterns.totals / (self._patterns.totals.norm() + 1e-300)
            weights = weights * (start.data.count / len(numbers)) ** 0.5
            summed, pixels = self._patterns.operator.adjoint(weights), math.prod(rig.shape)
            coarse = grid.on_grid(summed) * (pixels / grid.lit.numel())
            return summed, rig.frames(summed).flatten(), coarse.flatten()

        self._probe, self._picture, self._coarse = rig.cache(("probe", self._patterns.key), probe)

    def gains(self, frames: Tensor, peaks: Tensor) -> Tensor:
        """For the start's own frames, (T, H, W), whose brightest values are about `peaks`, (T,)."""
        start, patterns, rig = self._start, self._patterns, self._start.grid.rig
        measured = (start.coefficients * self._probe).sum((1, 2))
        if rig.coherent:  # gp's rough answer can be 1% off the constant pattern's own bucket.
            places = start.data.distinct[1]
            seen = patterns.operator.per_frame(places).forward(start.coefficients)
            left = rig.level(start.data.values[0] - seen, patterns.totals[places])
            measured += left * self._probe[0, 0]
        drawn = frames.flatten(1) @ self._picture
        return _factors(measured / self._scale, drawn, self._noise, self._spread / peaks)

    def on_grid(self) -> "GridMeter":
        """For the later frames of a stream."""
        return GridMeter(
            self._coarse, self._coarse.new_tensor(self._noise), self._spread[-1].float()
        )


class GridMeter(NamedTuple):
    """A `LightMeter`'s sum of patterns on the grid, (h w,), its noise, and gp's mean error."""

    probe: Tensor
    noise: Tensor
    spread: Tensor

    def gains(self, frames: Tensor, plain: Tensor) -> Tensor:
        """For a frame and gp's picture of it, each (1, h, w)."""
        measured, drawn = (each.flatten(1) @ self.probe for each in (plain, frames))
        return _factors(measured, drawn, self.noise, self.spread / frames.amax())


def _factors(measured: Tensor, drawn: Tensor, noise: Tensor | float, most: Tensor) -> Tensor:
    """`most` keeps a few bright points from paying for what cutting at zero adds elsewhere."""
    doubt, most = (noise / (_GAIN_ERROR * measured)).square() + 1, most.clamp(max=_MOST)
    return ((measured / drawn - 1) / doubt).nan_to_num(0, 0, 0).clamp(most * -1, most) + 1
