"""gp's picture of a stream's newest frame, straight on the working grid."""

import torch
from torch import Tensor

from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.patterns.operator import PIECE
from dynghost.products import Product

_NEARLY_EVEN = 0.35
"""Of `Measurements.unevenness`. Up to there, photon counts taken as even had under 1% more MSE."""


def is_plain(posterior: Posterior) -> bool:
    """True for frozen frames of one set, with nearly even noise and nothing lost."""
    data = posterior.data
    even = not (posterior.fit.sequential or data.lost) and data.unevenness < _NEARLY_EVEN
    return even and has_eigenvectors(posterior.rig, data)


class NewestFrame:
    """The last frame of posteriors that are `is_plain` under one fit, in units of `scale`.

    It is `Kronecker`'s mean for even noise, C Aᵀ α. Those terms cancel too far for float32.
    But with A C₀ Aᵀ = V₀ Λ₀ V₀ᵀ for a usual prior, the pictures √C₀ Aᵀ V₀ Λ₀^−½ are orthonormal.
    So the sum goes through those, which are worked out once for a rig.
    """

    def __init__(self, grid: WorkingGrid, posterior: Posterior, scale: float) -> None:
        rig, self._grid, self._prior = grid.rig, grid, posterior.fit.prior
        patterns = rig.select(posterior.data.numbers[0])
        (values, vectors), usual = patterns.eigen(Prior()), rig.spectrum(Prior()).sqrt()
        down, across = (slice(side) for side in grid.shape)

        def pictures() -> Product:
            rows = (vectors / values.sqrt()).T.split(4 * PIECE // usual.numel() + 1)
            parts = [(patterns.operator.adjoint(part) * usual)[:, down, across] for part in rows]
            return Product(torch.cat([part.flatten(1).float() for part in parts]).T)

        key = "eigenpictures", grid.shape, patterns.key
        self._pictures = rig.cache(key, pictures, len(values) * grid.lit.numel())
        self._spectrum = (rig.spectrum(self._prior) / usual)[down, across].float()
        self._values, self._vectors = patterns.eigen(self._prior)
        self._turn = rig.cache(
            (key, self._prior.in_space), lambda: self._vectors.T @ vectors * values.sqrt()
        )
        self._scale, self._times, self._gains = scale, b"", torch.empty(0)

    def __call__(self, data: Measurements) -> Tensor:
        """(1, h, w)."""
        times = data.frame_times.numpy()
        if (lags := (times - times[0]).tobytes()) != self._times:
            self._times, self._gains = lags, self._weights(data.frame_times)
        loads = (data.values[0] @ self._vectors).mul_(self._gains).sum(0, keepdim=True) @ self._turn
        modes = self._pictures(loads.float()).view(1, *self._spectrum.shape)
        return self._grid.on_grid(modes.mul_(self._spectrum))

    def _weights(self, frame_times: Tensor) -> Tensor:
        """The share of each frame's components in the last one's Vᵀ α, (T, M)."""
        times, in_time = self._prior.time_modes(frame_times)
        total = times.outer(self._values) + self._grid.rig.noise(self._prior)
        return (in_time * (in_time[-1] * times / self._scale)) @ total.reciprocal_()
