"""The `unrolled` method, on a recording and in a stream."""

import copy
from dataclasses import replace
from functools import cache

import torch

from dynghost.inference.checks import holds_picture
from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Method, Stream
from dynghost.methods.gp import GaussianProcess, GaussianStream, guarded, window_for
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.network import CORRECTED, Past, Stages
from dynghost.methods.unrolled.problem import Start
from dynghost.methods.unrolled.run import Run
from dynghost.model.doubts import Doubt, Kind
from dynghost.patterns import Schedule

_ALL = slice(None)


class Unrolled(Stages):
    name = "unrolled"

    def prepare(self, schedule: Schedule) -> Method:
        return UnrolledMethod(schedule, self)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    def __init__(self, schedule: Schedule, network: Stages) -> None:
        super().__init__(schedule, rough=True)
        self.network = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.grid = WorkingGrid(self.rig, network.sizes.side, network.sizes.long_memory)

    def move(self, device: torch.device) -> None:
        """gp's fit, a search over small float64 matrices, stays on the CPU."""
        self.network.to(device)
        self.grid.device = device

    def stream(self, timing: str) -> Stream:
        return UnrolledStream(self, timing)

    def run(self, posterior: Posterior, frames: slice = _ALL, scale: float | None = None) -> Run:
        return Run(self.network, Start(self.grid, posterior, frames), scale)

    def estimate(self, posterior: Posterior) -> Estimate:
        if reason := (run := self.run(posterior)).needless:
            return replace(super().estimate(posterior), stand_in=("gp", reason))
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
            excerpt = kept.measured.brightest(8 if kept.data.count < 512 else 3)
            return found + self.run(Posterior(self.rig, excerpt, kept.fit)).doubts()

        found = replace(
            plain,
            frames=pictures,
            std=lambda: (again := self.run(kept.lean())).std(not again.foreign),
            misfit=lambda: self.run(kept.lean()).misfit(),
            doubts=doubts,
        )
        return guarded(found, posterior, lambda other: self.run(other, scale=scale).pictures())


class UnrolledStream(GaussianStream):
    """Only the newest frame goes through the U-Nets. Its `misfit` is gp's."""

    method: UnrolledMethod

    def newest(self, posterior: Posterior, renewed: bool) -> Estimate:
        method = self.method
        if renewed:
            run = method.run(posterior, slice(-CORRECTED, None) if method.grid.remembers else _ALL)
            self._needless, recent = (
                run.needless,
                (posterior.data.brightest(8), posterior.fit.prior),
            )
            self._trusted = cache(lambda: not run.foreign and holds_picture(method.rig, *recent))
            if (
                len(posterior.data) == 1
                or self._needless
                or not 0.7 < self._scale / run.scale < 1.4
            ):
                self._past, self._scale = Past(len(method.network.refiners)), run.scale
        if self._needless:
            return replace(super().newest(posterior, renewed), stand_in=("gp", self._needless))
        self._past.hurried, trusted = self.hurried, self._trusted
        start = Start(
            method.grid, posterior, slice(-min(len(self._past.finals) + 1, CORRECTED), None)
        )
        with torch.inference_mode():
            frames, errors = method.network(start.problem(_ALL, self._scale), self._past)
        newest = method.run(posterior, slice(-1, None), self._scale)
        newest.coarse, newest.start.coefficients = (
            (frames[0].cpu(), errors[0].cpu()),
            start.coefficients[-1:],
        )
        plain = method.checked(posterior, slice(-1, None))
        return replace(plain, frames=newest.pictures(), std=lambda: newest.std(trusted()))

    _scale = 0.0
