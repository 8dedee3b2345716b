"""Conjugate gradients for one frame at a time, where there are too many patterns to factor."""

import torch
from torch import Tensor

from dynghost.methods.gp.fitting import Fit, fit_space
from dynghost.methods.gp.prior import NOISE_STEPS, Hyper, Space
from dynghost.methods.gp.systems import System, Window
from dynghost.methods.linear_algebra import conjugate_gradients

_RANK = 2048
_DRAWS = 16


class Iterative(System):
    """K is split into its coarsest modes, in float64, and the rest, which float32 can hold.

    The coarse modes and the diagonal of the rest make the preconditioner.
    """

    def __init__(self, space: Space, window: Window) -> None:
        super().__init__(space, window, "frozen")
        self.operator = space.patterns(self.sets)
        self.seen = ~window.values[0].isnan()

    def solve(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        """Here the rows of `buckets` are separate problems for the same frame."""
        key = ("iterative", *hyper[:2], self.sets)
        coarse, fine, fine_energy = self.space.keep(key, lambda: self._split(hyper), 2**25)
        noise = self._noise(hyper)
        scale = self.seen / (fine_energy + noise + 1e-10 * coarse.square().sum(1))

        def factor() -> Tensor:
            core = (coarse.T * scale) @ coarse
            core.diagonal().add_(1)
            return torch.linalg.cholesky(core)

        even = self.window.weights is None and bool(self.seen.all())
        core = self.space.keep((*key, hyper.noise), factor, _RANK**2) if even else factor()

        def apply(alpha: Tensor) -> Tensor:
            rest = self.operator.forward(self.operator.adjoint(alpha.to(fine.dtype)) * fine)
            return (alpha @ coarse @ coarse.T + rest + noise * alpha) * self.seen

        def precondition(residual: Tensor) -> Tensor:
            weights = torch.cholesky_solve(((residual * scale) @ coarse).T, core)
            return (residual - (coarse @ weights).T) * scale

        return conjugate_gradients(apply, buckets.nan_to_num() * self.seen, precondition)

    def loads(self, hyper: Hyper, alpha: Tensor) -> Tensor:
        return alpha

    def variance(self, hyper: Hyper, nodes: int) -> Tensor:
        """From the errors on scenes drawn from the prior, pooled over 5×5 nodes."""
        scenes, buckets = self._draw(hyper)
        errors = self.space.at_nodes(scenes - self.coefficients(hyper, buckets), nodes).square()
        return torch.nn.functional.avg_pool2d(
            errors.mean(0, keepdim=True), 5, 1, 2, count_include_pad=False
        )

    def held_out(self, hyper: Hyper) -> Tensor:
        errors = self.held_out_errors(hyper, torch.cat([self.window.values, self._draw(hyper)[1]]))
        # A mean of n squares in the divisor makes the ratio n / (n − 2) too large.
        return errors[:1] / (errors[1:].square().sum(0) / (_DRAWS - 2)).sqrt()

    def held_out_errors(self, hyper: Hyper, buckets: Tensor) -> Tensor:
        """The errors on a twentieth of the buckets, predicted from the rest; NaN elsewhere."""
        held = torch.rand(len(self.seen), generator=torch.Generator().manual_seed(1)) < 0.05
        window = self.window._replace(values=self.window.values.masked_fill(held, torch.nan))
        predicted = self.operator.forward(
            Iterative(self.space, window).coefficients(hyper, buckets)
        )
        return (buckets - predicted).masked_fill(~held, torch.nan)

    def _noise(self, hyper: Hyper) -> Tensor:
        weights = self.window.weights
        even = torch.ones(len(self.seen), dtype=torch.float64)
        return self.space.ratio(hyper) * (even if weights is None else weights[0].nan_to_num(1))

    def _split(self, hyper: Hyper) -> tuple[Tensor, Tensor, Tensor]:
        spectrum = self.space.spectrum(hyper).flatten()
        top = spectrum.topk(min(_RANK, len(spectrum))).indices
        fine = spectrum.index_fill(0, top, 0).reshape(self.space.modes)
        coarse = self.operator.matrix[:, top].double() * spectrum[top].sqrt()
        return coarse, fine.to(self.operator.matrix.dtype), self.operator.energies(fine)

    def _draw(self, hyper: Hyper) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(0)
        scenes = torch.randn(_DRAWS, *self.space.modes, generator=generator)
        scenes = scenes * self.space.spectrum(hyper).sqrt()
        noise = torch.randn(_DRAWS, len(self.seen), generator=generator) * self._noise(hyper).sqrt()
        return scenes, self.operator.forward(scenes) + noise


def fit_iterative(space: Space, whole: Window, level: float | None) -> Fit:
    """A subset of the patterns can't tell weak noise from fine detail; held-out buckets can."""
    found = fit_space(space, whole, level)
    if level is not None:
        return found
    brightest = int(whole.values.nan_to_num().abs().sum(1).argmax())
    system = Iterative(space, whole.part(slice(brightest, brightest + 1)))

    def error(noise: int) -> float:
        hyper = found.hyper._replace(noise=noise)
        return float(system.held_out_errors(hyper, system.window.values).square().nanmean())

    # Start no lower than where noise matters at all, or the first steps would show no change.
    start = max(found.hyper.noise, 6 * NOISE_STEPS)
    errors = {noise: error(noise) for noise in {found.hyper.noise, start}}
    for step in (NOISE_STEPS, -NOISE_STEPS):
        noise = start
        while 0 <= noise + step <= 14 * NOISE_STEPS:
            noise += step
            errors[noise] = error(noise)
            if not errors[noise] < 0.98 * errors[noise - step]:
                break
    best = min(errors, key=errors.__getitem__)
    if errors[best] < 0.95 * errors[found.hyper.noise]:
        return found._replace(hyper=found.hyper._replace(noise=best))
    return found
