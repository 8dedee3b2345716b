"""`gp`: the posterior of a Gaussian process in space and time. docs/methods.md has the maths."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from dynghost import progress
from dynghost.detectors import Readings
from dynghost.heap import give_back
from dynghost.inference.checks import blank_stretches, glitches, holds_picture
from dynghost.inference.choice import has_eigenvectors, kronecker
from dynghost.inference.fitting import LONG_LIST
from dynghost.inference.kronecker import NearlyKronecker
from dynghost.inference.likelihood import GRID, SAMPLE
from dynghost.inference.posterior import Posterior
from dynghost.inference.stein import no_worse_than_inverse
from dynghost.methods.base import Estimate, Method, Stream
from dynghost.methods.flashes import alike
from dynghost.methods.gp_stream import GaussianStream
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig
from dynghost.patterns import Schedule
from dynghost.patterns.schedule import TIMINGS

_FAIR_MISFIT = 1.3
"""Errors have heavier tails than a Gaussian's, so intervals that hold come with up to this."""
_UNCONVERGED = "give --noise-std, if you know it, or use --method admm"


class GaussianProcess(Method):
    """x = C Aᵀ (A C Aᵀ + Σ)⁻¹ b, with C and Σ fitted to each sequence."""

    timings = TIMINGS

    def __init__(self, schedule: Schedule, rough: bool = False) -> None:
        super().__init__(schedule)
        self.rig = Rig(schedule, rough)

    def __del__(self) -> None:
        # What a rig keeps points back to it, and would wait for the garbage collector.
        if rig := getattr(self, "rig", None):
            rig.cache.trim(-1)

    def anticipate(self) -> None:
        """The eigenvectors under every likely prior, where that is quick or one lends them all."""
        rig, schedule = self.rig, self.schedule
        if schedule.sets > 1:
            return
        frame = Measurements.of(Readings(torch.zeros(1, schedule.count).double()), schedule)
        solver = kronecker(rig, frame)
        quick = schedule.count**2 * math.prod(rig.modes) < 5e8 and schedule.count <= SAMPLE
        if quick or (isinstance(solver, NearlyKronecker) and has_eigenvectors(rig, frame)):
            for in_space in itertools.product(GRID["length"], GRID["smoothness"][2:]):
                solver.patterns.eigen(Prior(*in_space))
                give_back()  # Each would leave its work space behind, as a hole.

    def __call__(self, data: Measurements, timing: str = "auto") -> Estimate:
        return self.several([data], timing)[0]

    def several(self, sequences: Sequence[Measurements], timing: str = "auto") -> list[Estimate]:
        parts = [[data.select(part) for part in alike(self.brightness(data))] for data in sequences]
        # This mode starts small operations sooner. Frames are made outside it: callers change them.
        with progress.stage(0, 0.5), torch.inference_mode():
            fitted = progress.each(lambda data: self.fit(data, timing), [*itertools.chain(*parts)])
        with progress.stage(0.5, 1):
            found = iter(self.estimates(fitted))
        return [joined([next(found) for _ in each]) for each in parts]

    def fit(self, data: Measurements, timing: str) -> Posterior:
        return Posterior.fitted(self.rig, data, timing)

    def estimates(self, posteriors: Sequence[Posterior]) -> list[Estimate]:
        return progress.each(self.estimate, posteriors)

    def estimate(self, posterior: Posterior) -> Estimate:
        """gp's own, whatever a subclass makes of it in `estimates`."""
        found = self.plain(posterior, slice(None))
        return guarded(found, posterior, lambda other: self.rig.frames(other.coefficients()[:, 0]))

    def plain(self, posterior: Posterior, frames: slice) -> Estimate:
        """Some frames of the posterior itself."""
        pictures = self.rig.frames(posterior.coefficients(frames)[:, 0])
        return replace(self.checked(posterior, frames), frames=pictures)

    def checked(self, posterior: Posterior, frames: slice) -> Estimate:
        """All but the frames, once they have been solved for. It keeps no solution alive."""
        fit, kept = posterior.fit, posterior.lean()
        stuck = [Doubt(Kind.UNCONVERGED, _UNCONVERGED)] * (not posterior.converged)
        return Estimate(
            torch.empty(0),
            lambda: kept.std(frames),
            lambda: frame_misfits(kept, frames),
            posterior.noise_std,
            TIMINGS[fit.sequential],
            lambda: stuck + glitches(kept) + blank_stretches(kept),
            fit.offset,
            window=window_for(posterior),
        )

    def brightness(self, data: Measurements) -> list[float]:
        """Of each frame, as far as its patterns let frames be compared; NaN where they don't."""
        levels, period = data.light(), self.schedule.sets
        if data.lost:
            levels = levels.where(data.seen.any(1), math.nan)
        if self.rig.coherent and period > 1:  # Only a pattern that sees the level can tell it.
            totals = self.schedule.operator.totals.abs()
            told = ((totals[data.numbers] > totals.max() / 2) & data.seen).any(1)
            return levels.where(told | (levels == 0), math.nan).tolist()
        if self.rig.coherent and data.lost:  # So it is where the coarse ones are lost.
            energies = self.rig.select(data.numbers[0]).energies(Prior())
            levels = levels.where(data.seen.double() @ energies > energies.sum() / 2, math.nan)
        for turn in range(period if 2 * period <= len(data) and period > 1 else 0):
            levels[turn::period] /= levels[turn::period].nan_to_num().max().clamp(min=1e-300)
        return levels.tolist()

    def stream(self, timing: str) -> Stream:
        return GaussianStream(self, timing)


def frame_misfits(posterior: Posterior, frames: slice) -> Tensor:
    """The RMS of `Posterior.held_out` in each of these frames."""
    return posterior.held_out()[frames].square().nanmean((1, 2)).sqrt().float()


def window_for(posterior: Posterior) -> int | None:
    """Buckets a frame that would follow the scene, if it moves within one long list of them."""
    fit, data = posterior.fit, posterior.data
    if not fit.sequential or data.count < LONG_LIST or posterior.rig.coherent:
        return None
    if fit.prior.duration >= (2 if len(data) > 1 else 16):
        return None
    return int(2 ** round(math.log2(data.count * min(fit.prior.duration, 1) / 4)))


def guarded(
    found: Estimate, posterior: Posterior, again: Callable[[Posterior], Tensor]
) -> Estimate:
    """With frames no worse than a plain inverse, and a `std` that held-out buckets bear out.

    `again` makes the frames of another posterior as these were made.
    """
    frames, least = no_worse_than_inverse(posterior, found.frames, again)
    assert found.std
    assert found.misfit
    std, misfit, kept = found.std, cache(found.misfit), posterior.lean()

    def widened() -> Tensor:
        squares = misfit().square().nan_to_num(1, 1)[None]
        excess = functional.avg_pool1d(squares, 9, 1, 4, count_include_pad=False)[0].sqrt()
        errors = std().mul_((excess / _FAIR_MISFIT).clamp(min=1)[:, None, None])
        if not holds_picture(kept.rig, kept.data.brightest(8), kept.fit.prior):
            pictures = again(kept.lean())  # Whatever they show is then invented.
            errors = errors.hypot(pictures - pictures.median())
        return errors if least is None else errors.maximum(least)

    return replace(found, frames=frames, std=widened, misfit=lambda: misfit().clone())


def joined(parts: list[Estimate]) -> Estimate:
    """Runs of frames as one, with the facts of the longest."""
    if len(parts) == 1:
        return parts[0]
    frames, longest = torch.cat([p.frames for p in parts]), max(parts, key=lambda p: len(p.frames))
    # Each check holds only its own kind, so that whoever drops one frees its memory.
    stds, misfits, doubts = zip(*((p.std, p.misfit, p.doubts) for p in parts), strict=True)
    return replace(
        longest,
        frames=frames,
        std=lambda: torch.cat([std() for std in stds]),
        misfit=lambda: torch.cat([misfit() for misfit in misfits]),
        doubts=lambda: [doubt for each in doubts for doubt in each()],
    )
