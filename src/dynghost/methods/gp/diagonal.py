"""Hadamard and Fourier sets of any size, under which the prior is nearly diagonal."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dynghost.files.arrays import Array
from dynghost.methods.gp.prior import Hyper, Space, time_modes
from dynghost.methods.gp.systems import Evidence, System, Window
from dynghost.methods.linear_algebra import conjugate_gradients
from dynghost.patterns import Factored


class Diagonal(System):
    """The likelihood takes K's diagonal for all of it. The solution is by conjugate gradients."""

    quick = True

    def __init__(self, space: Space, window: Window) -> None:
        super().__init__(space, window, "frozen")
        self.operator, self.seen = space.schedule.operator, ~window.values.isnan()
        self._powers: dict[tuple[int, ...], Array] = {}

    def evidence(self, hyper: Hyper) -> Evidence:
        times, axes = time_modes(len(self.turns), hyper.duration, hyper.flow)
        values, known = self.window.values, self.seen.any(0)
        if hyper[3:] not in self._powers:
            filled = values.where(self.seen, values.nanmean(0))[:, known]
            self._powers[hyper[3:]] = (axes.T @ filled).square().numpy()
        total = np.outer(times, self.space.variances(hyper, 0)[known]) + self.space.ratio(hyper)
        quadratic = float((self._powers[hyper[3:]] / total).sum())
        return Evidence(quadratic, float(np.log(total).sum()), total.size)

    def solve(self, hyper: Hyper, buckets: Tensor, tolerance: float = 1e-4) -> Tensor:
        space, operator, seen, noise = self.space, self.operator, self.seen, self._noise(hyper)
        times, axes = time_modes(len(self.turns), hyper.duration, hyper.flow)
        in_time, spectrum = (axes * times) @ axes.T, space.spectrum(hyper)
        inverse = 1 / (torch.outer(times, space.variances(hyper, 0)) + noise.mean(0))

        def apply(flat: Tensor) -> Tensor:
            alpha = flat.view_as(seen)
            signal = operator.forward(operator.adjoint(in_time @ alpha) * spectrum)
            return ((signal + noise * alpha) * seen).view_as(flat)

        def precondition(flat: Tensor) -> Tensor:
            return (axes @ (axes.T @ flat.view_as(seen) * inverse) * seen).view_as(flat)

        def invert(flat: Tensor) -> Tensor:
            """A complete set only turns the cosine basis, in which K is diagonal."""
            weights = _inverse_norms(space)
            modes = operator.adjoint(axes.T @ flat.view_as(seen) * weights)
            modes = modes / (times[:, None, None] * spectrum + noise.mean() * weights.median())
            return (axes @ operator.forward(modes) * weights).view_as(flat)

        target = (buckets.nan_to_num() * seen).reshape(1, -1)
        chosen = invert if _is_complete(space, self.window) else precondition
        return conjugate_gradients(apply, target, chosen, tolerance, 150).view_as(seen)

    def variance(self, hyper: Hyper, nodes: int) -> Tensor:
        """The mean error on a scene drawn from the prior: these patterns light all pixels alike."""
        scenes, buckets = self._draw(hyper)
        errors = (scenes - self._roughly(hyper, buckets)).square().mean((1, 2), keepdim=True)
        return errors.expand(-1, *(min(side, nodes) for side in self.space.shape))

    def held_out(self, hyper: Hyper) -> Tensor:
        held = torch.arange(self.space.count) % 19 == 9
        rest = Diagonal(
            self.space, self.window._replace(values=self.window.values.masked_fill(held, torch.nan))
        )
        sizes = (self.space.variances(hyper, 0) + self._noise(hyper)).sqrt()
        found, expected = (
            ((b - self.operator.forward(rest._roughly(hyper, b))) / sizes).masked_fill(
                ~held, torch.nan
            )
            for b in (self.window.values, self._draw(hyper)[1])
        )
        return found / expected.square().nanmean().sqrt()

    def _roughly(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        loads = self.loads(hyper, self.solve(hyper, buckets, 3e-3))
        return self.operator.adjoint(loads) * self.space.spectrum(hyper)

    def loads(self, hyper: Hyper, alpha: Tensor) -> Tensor:
        times, axes = time_modes(len(self.turns), hyper.duration, hyper.flow)
        return (axes * times) @ (axes.T @ alpha)

    def _noise(self, hyper: Hyper) -> Tensor:
        weights = self.window.weights
        weights = torch.ones(1, 1).double() if weights is None else weights.nan_to_num(1)
        return self.space.ratio(hyper) * weights

    def _draw(self, hyper: Hyper) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(0)
        times, axes = time_modes(len(self.turns), hyper.duration, hyper.flow)
        white = torch.randn(len(times), *self.space.modes, generator=generator).double()
        scenes = torch.tensordot(axes * times.sqrt(), white, 1) * self.space.spectrum(hyper).sqrt()
        noise = torch.randn(self.seen.shape, generator=generator) * self._noise(hyper).sqrt()
        return scenes, self.operator.forward(scenes) + noise


def most_noise(space: Space, window: Window) -> float:
    """For a complete set, the variance that the smoothest parts of a frame leave room for.

    To the likelihood sharp edges look like noise, but noise would be everywhere.
    """
    operator, values = space.schedule.operator, window.values[0]
    if not _is_complete(space, window) or min(space.shape) < 16:
        return math.inf
    frame = space.frames(operator.adjoint(values * _inverse_norms(space)))
    detail = (frame.diff(dim=0).diff(dim=1) / 2).square()
    blocks = functional.avg_pool2d(detail[None], 8).flatten()
    return 2 * float(blocks.quantile(0.2) / _inverse_norms(space).median())


def _is_complete(space: Space, window: Window) -> bool:
    operator = space.schedule.operator
    enough = space.count >= math.prod(space.shape) and not window.values.isnan().any()
    return enough and isinstance(operator, Factored) and operator.orthogonal


def _inverse_norms(space: Space) -> Tensor:
    """1 over each pattern's squared norm, and 0 for the sines that are dark."""

    def make() -> Tensor:
        norms = space.schedule.operator.energies(torch.ones(space.modes, dtype=torch.float64))
        return torch.where(norms > 1e-9 * norms.max(), 1 / norms, 0)

    return space.keep("norms", make, space.count)
