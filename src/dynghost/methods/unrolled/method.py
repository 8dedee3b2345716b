"""The `unrolled` method."""

import copy
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.devices import float64_device
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Method, Stream, blacken
from dynghost.methods.gp import GaussianProcess, guarded, window_for
from dynghost.methods.solvers.base import Options
from dynghost.methods.solvers.tv3d import SpaceTimeVariation
from dynghost.methods.unrolled import rivals
from dynghost.methods.unrolled.held_out import HeldOut
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.run import NEGATIVE, NOTHING_RESOLVED, Run
from dynghost.methods.unrolled.start import Start
from dynghost.methods.unrolled.streams import NetworkStream, RememberingStream
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.patterns import Schedule

_ALL = slice(None)


class Unrolled(Stages):
    name = "unrolled"

    def prepare(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    tries_rivals = True
    """False saves half a second or more on each sequence where another answer may be better."""

    def __init__(self, schedule: Schedule, network: Stages) -> None:
        super().__init__(schedule, rough=True)
        self.network = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.grid = network.sizes.grid(self.rig)

    def move(self, device: torch.device) -> None:
        """To one that has no float64, the network goes alone."""
        if float64_device(device) == device:
            super().move(device)
        else:
            self.network.to(device)

    def stream(self, timing: str) -> Stream:
        kind = RememberingStream if self.grid.remembers else NetworkStream
        return kind(self, timing, self.network, self.grid)

    def run(self, posterior: Posterior, frames: slice = _ALL, scale: float | None = None) -> Run:
        return Run(self.network, Start(self.grid, posterior, frames), scale)

    def estimate(self, posterior: Posterior) -> Estimate:
        reason = (run := self.run(posterior)).needless
        # gp rings around a point of light, far below zero.
        if reason and not (reason == NEGATIVE and HeldOut(self.excerpt(posterior)).ratio < 0.5):
            found = replace(super().estimate(posterior), stand_in=("gp", reason))
            return self._mixed(found, run) if reason == NOTHING_RESOLVED else found
        if (
            posterior.fit.sequential
            and has_eigenvectors(self.rig, posterior.data)
            and len(posterior.data) > 1
        ):
            # Frozen frames are quick to solve exactly, and from there the MSE is a tenth lower.
            found = self.estimate(self.fit(run.frozen(), "frozen"))
            return replace(found, timing="sequential", window=window_for(posterior))
        # A run holds as much as its frames do, so the checks make their own.
        scale = run.scale
        pictures, plain, kept = run.pictures(), self.checked(posterior, _ALL), posterior.lean()

        def doubts() -> list[Doubt]:
            found = plain.doubts()
            if any(doubt.kind is Kind.NO_PICTURE for doubt in found):
                return found
            if (excerpt := self.excerpt(kept)).foreign:
                return [*found, Doubt(Kind.UNSUITED, "it knows only objects on black")]
            return found + HeldOut(excerpt).doubts()

        found = replace(
            plain,
            frames=pictures,
            std=lambda: (again := self.run(kept.lean())).std(not again.foreign),
            misfit=lambda: HeldOut(self.run(kept.lean())).misfit(),
            doubts=doubts,
        )
        found = guarded(found, posterior, lambda other: self.run(other, scale=scale).pictures())
        return self._mixed(found, run)

    def excerpt(self, posterior: Posterior) -> Run:
        """A few bright frames, which are enough to judge by. A long memory needs more."""
        length = ((8, 3), (12, 6))[self.grid.remembers][posterior.data.count >= 512]
        return self.run(Posterior(self.rig, posterior.measured.brightest(length), posterior.fit))

    def _mixed(self, found: Estimate, run: Run) -> Estimate:
        """With gp's answer and that of total variation, as far as held-out buckets favour them."""
        # A model of objects on black knows more of them than its rivals do.
        if self.network.least_black or not (self.tries_rivals and rivals.worth_a_trial(run)):
            return found
        kept, std, stands_in = run.posterior.lean(), found.std, found.stand_in is not None
        used = rivals.affordable(run)
        solve = self._variation.tuned(kept.data.select(_ALL, used), found.timing)

        def variation(data: Measurements) -> Estimate:
            return solve(data.select(_ALL, used))

        shares = rivals.trial(self.excerpt(kept), variation, stands_in)

        def mix(run: Run, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
            plain = self.rig.frames(run.start.coefficients)
            if not stands_in:  # Like the network's answer, it keeps to one sign.
                plain = plain.where(plain.sign() * run.scale > 0, 0)
            if own is None:
                own = plain if stands_in else run.pictures()
            others = [variation(kept.data).frames] if shares.variation else []
            return rivals.mixture([own, plain, *others], shares)

        # The cache has a fixed size, so a long recording doesn't keep this for all its frames.
        (frames, apart), key = mix(run, found.frames), ("disagreement", object())
        self.rig.cache(key, lambda: apart)

        def mixed_std() -> Tensor:
            assert std
            apart = self.rig.cache(key, lambda: mix(self.run(kept.lean()))[1])
            return (std() * min(shares.left, 1)).hypot(apart)

        frames = blacken(frames, kept.measured.values[0])
        stand_in = None if shares.variation else found.stand_in
        return replace(found, frames=frames, std=mixed_std, stand_in=stand_in)

    @cached_property
    def _variation(self) -> SpaceTimeVariation:
        return SpaceTimeVariation(self.schedule, Options())
