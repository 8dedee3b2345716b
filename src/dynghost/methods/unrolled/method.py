"""The `unrolled` method."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost import progress
from dynghost.devices import float64_device
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Method, Stream, blacken
from dynghost.methods.gp import GaussianProcess, guarded, window_for
from dynghost.methods.solvers.base import Options
from dynghost.methods.solvers.tv3d import SpaceTimeVariation
from dynghost.methods.unrolled import layers, rivals
from dynghost.methods.unrolled.held_out import excerpt, stands_aside
from dynghost.methods.unrolled.network import Stages
from dynghost.methods.unrolled.run import NOTHING_RESOLVED, Run
from dynghost.methods.unrolled.shared_checks import SharedChecks
from dynghost.methods.unrolled.start import Start
from dynghost.methods.unrolled.streams import NetworkStream
from dynghost.model.doubts import Doubt, Kind
from dynghost.model.measurements import Measurements
from dynghost.patterns import Schedule

_ALL = slice(None)


class Unrolled(Stages):
    name = "unrolled"

    def prepare(self, schedule: Schedule) -> Method:
        return copy.deepcopy(self).become(schedule)

    def become(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    tries_rivals = True
    """False saves half a second or more on each sequence where another answer may be better."""

    def __init__(self, schedule: Schedule, network: Stages) -> None:
        super().__init__(schedule, rough=True)
        self.network = network.eval()
        layers.fix(self.network)
        self.grid = network.sizes.grid(self.rig)
        # Over half of the weights are in parts that only some rigs use.
        unused = ["memory", "live_memory"] * (not self.grid.remembers)
        for part in unused + ["sharpeners"] * (not self.grid.sharp):
            setattr(network, part, None)

    def move(self, device: torch.device) -> None:
        """To one that has no float64, the network goes alone."""
        if float64_device(device) == device:
            super().move(device)
        else:
            self.network.to(device)

    def stream(self, timing: str) -> Stream:
        return NetworkStream(self, timing, self.network, self.grid)

    def run(self, posterior: Posterior, frames: slice = _ALL, scale: float | None = None) -> Run:
        return Run(self.network, Start(self.grid, posterior, frames), scale)

    def estimates(self, posteriors: Sequence[Posterior]) -> list[Estimate]:
        with torch.inference_mode():
            runs = [self.run(posterior) for posterior in posteriors]
            reasons = [stands_aside(run) for run in runs]
        found = {k: self._stand_in(runs[k], reason) for k, reason in enumerate(reasons) if reason}
        rest = [k for k, reason in enumerate(reasons) if not reason]
        with progress.stage(0, 0.7):
            Run.together([runs[k] for k in rest])
        # Frozen frames are quick to solve exactly, and from there the MSE is a tenth lower.
        if moving := [k for k in rest if self._freezes(posteriors[k])]:
            with progress.stage(0.7, 1):
                again = self.estimates([self.fit(runs[k].frozen(), "frozen") for k in moving])
            for k, each in zip(moving, again, strict=True):
                found[k] = replace(each, timing="sequential", window=window_for(posteriors[k]))
        rest = [k for k in rest if k not in found]
        checks = SharedChecks([runs[k] for k in rest])
        for number, k in enumerate(rest):
            found[k] = self._mixed(self._finished(runs[k], checks, number), runs[k])
        return [found[k] for k in range(len(runs))]

    def _stand_in(self, run: Run, reason: str) -> Estimate:
        found = replace(self.estimate(run.posterior), stand_in=("gp", reason))
        return self._mixed(found, run) if reason == NOTHING_RESOLVED else found

    def _freezes(self, posterior: Posterior) -> bool:
        data = posterior.data
        return posterior.fit.sequential and len(data) > 1 and has_eigenvectors(self.rig, data)

    def _finished(self, run: Run, checks: SharedChecks, number: int) -> Estimate:
        """The frames of a run, with its checks. It is the `number`th of those `checks`."""
        pictures, plain = run.pictures(), self.checked(run.posterior, _ALL)
        scale, trusted, errors = run.scale, not run.foreign, run.coarse[1].half()
        kept, plain_doubts = run.lean(), plain.doubts

        def doubts() -> list[Doubt]:
            found = plain_doubts()
            if any(doubt.kind is Kind.NO_PICTURE for doubt in found):
                return found
            if not trusted:
                return [*found, Doubt(Kind.UNSUITED, "it knows only objects on black")]
            return found + checks.doubts(number)

        found = replace(
            plain,
            frames=pictures,
            std=lambda: kept.lean().std(trusted, errors),
            misfit=lambda: checks.misfit(number),
            doubts=doubts,
        )
        return guarded(found, run.posterior, lambda other: self.run(other, scale=scale).pictures())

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

        shares = rivals.trial(excerpt(run), variation, stands_in)

        def mix(run: Run, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
            plain = self.rig.frames(run.start.coefficients)
            if not stands_in:  # Like the network's answer, it keeps to one sign.
                plain = plain.where(plain.sign() * run.scale > 0, 0)
            if own is None:
                own = plain if stands_in else run.pictures()
            others = [variation(kept.data).frames] if shares.variation else []
            return rivals.mixture([own, plain, *others], shares)

        # A long recording keeps this only for its latest frames.
        (frames, apart), key = mix(run, found.frames), ("disagreement", object())
        with self.rig.cache.in_passing(True):
            self.rig.cache(key, lambda: apart)

        def mixed_std() -> Tensor:
            assert std
            with self.rig.cache.in_passing(True):
                apart = self.rig.cache(key, lambda: mix(self.run(kept.lean()))[1])
            return (std() * min(shares.left, 1)).hypot(apart)

        frames = blacken(frames, kept.measured.values[0])
        stand_in = None if shares.variation else found.stand_in
        return replace(found, frames=frames, std=mixed_std, stand_in=stand_in)

    @cached_property
    def _variation(self) -> SpaceTimeVariation:
        return SpaceTimeVariation(self.schedule, Options())
