"""Under a complete set, a guard against any estimate that is worse than the plain inverse."""

from collections.abc import Callable

import torch
from torch import Tensor

from dynghost.inference.noise import is_complete, plain_inverse
from dynghost.inference.posterior import Posterior

_NEARLY_ALL = 0.8
_PROBE = 0.3
"""The noise that is added, over that which the buckets have."""
_HARMLESS = 0.02
"""‖d‖² over ‖n‖², below which it isn't worth a second estimate to learn whether d helps."""


def no_worse_than_inverse(
    posterior: Posterior, frames: Tensor, estimate: Callable[[Posterior], Tensor]
) -> tuple[Tensor, Tensor | None]:
    """Go from the plain inverse y toward the frames x only as far as that lowers the error.

    With d = x − y and y's noise n, the best share is −E⟨n, d⟩ / ‖d‖². Stein's lemma gives
    that without n, from how d answers a little more noise.

    Args:
        frames: (T, H, W), which are `estimate(posterior)`.

    Returns:
        The frames and, if some were moved, the least error that each frame has now: (T, 1, 1).
    """
    rig, data, fit = posterior.rig, posterior.data, posterior.fit
    if fit.sequential or not (fit.noise_seen and fit.amplitude and is_complete(rig, data)):
        return frames, None
    deviations = (fit.amplitude * rig.noise(fit.prior) * data.weights).sqrt()
    if deviations.mean() < 1e-5 * data.light().max():  # The answer would be rounding error.
        return frames, None

    def change(frames: Tensor, buckets: Tensor) -> Tensor:
        seen = rig.operator.per_frame(data.numbers).forward(rig.coefficients(frames))
        return plain_inverse(rig, data.with_values((seen - buckets)[None])).double()

    probe = torch.randn(data.seen.shape, generator=torch.Generator().manual_seed(0)) * deviations
    probe = probe.where(data.seen, torch.nan) * _PROBE
    before = change(frames, data.values[0])
    noise, moved = plain_inverse(rig, data.with_values(probe[None])).double(), _power(before)
    if (moved <= _HARMLESS * _power(noise) / _PROBE**2).all():
        return frames, None
    shaken = Posterior(rig, posterior.measured.with_values(posterior.measured.values + probe), fit)
    after = change(estimate(shaken), data.values[0] + probe)
    shares = (noise * (before - after)).mean((1, 2)) / _PROBE**2 / moved
    if not (shares < _NEARLY_ALL).any():
        return frames, None
    back = (1 - shares.clamp(min=0)).where(shares < _NEARLY_ALL, 0)[:, None, None]
    error = (back * _power(noise)[:, None, None]).sqrt() / _PROBE
    return (frames - back * before).float(), error.float()


def _power(frames: Tensor) -> Tensor:
    return frames.square().mean((1, 2))
