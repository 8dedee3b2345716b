"""The `unrolled` method."""

import copy
from typing import TYPE_CHECKING

import torch

from dynghost.detectors import Readings
from dynghost.methods.base import Stream, blacken
from dynghost.methods.gp.fitting import MAX_DENSE
from dynghost.methods.gp.method import GaussianProcess, Part
from dynghost.methods.gp.offset import fit_with_offset
from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.stream import GaussianStream
from dynghost.methods.unrolled.problem import Bench
from dynghost.methods.unrolled.run import Run, held_out
from dynghost.methods.unrolled.stream import UnrolledStream
from dynghost.methods.unrolled.timing import smear
from dynghost.patterns import Schedule

if TYPE_CHECKING:
    from dynghost.methods.unrolled.network import Unrolled

_SEQUENTIAL_PASSES = 3
UNSUITED = (
    "this model doesn't suit the scene ({}) and may draw what isn't there; "
    "use another --model or --method gp, or fine-tune it with `dynghost train --from`"
)


class UnrolledMethod(GaussianProcess):
    """Starts from gp's answer, and keeps that where the network has nothing to add."""

    def __init__(self, schedule: Schedule, network: "Unrolled") -> None:
        super().__init__(schedule)
        self.network = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        solvable = schedule.count <= MAX_DENSE or self.space.diagonal
        self.bench = Bench(self.space, network.sizes.side) if solvable else None

    def move(self, device: torch.device) -> None:
        """gp's fit, a search over small float64 matrices, stays on the CPU."""
        self.network.to(device)
        if self.bench:
            self.bench.device = device

    def stream(self, timing: str) -> Stream:
        plain = super().stream(timing)
        quick = isinstance(plain, GaussianStream)
        return UnrolledStream(self, self.bench) if quick and self.bench else plain

    def solve(self, readings: Readings, timing: str, first: int) -> Part:
        posterior = fit_with_offset(self.space, readings, timing, first)
        if self.bench is None or posterior.unit == 0:
            return Part.of(posterior)
        network, bench = self.network, self.bench
        run = Run(network, bench, posterior)
        if run.needless:
            return Part.of(posterior)
        if posterior.fit.timing == "sequential":
            # Take what motion during a frame adds out of the buckets, and solve them as frozen.
            frames = bench.on_grid(run.guess.coefficients) * posterior.unit
            for _ in range(_SEQUENTIAL_PASSES):
                frozen = readings._replace(values=readings.values - smear(bench, frames, first))
                still = Posterior(self.space, frozen, "frozen", first, posterior.offset)
                run = Run(network, bench, still)
                frames = run.coarse[0].clamp(min=0) * run.scale * run.posterior.unit
        # Only the buckets and the fit are kept: a run holds as much as the frames do.
        used = run.posterior
        return Part(
            used,
            blacken(run.frames(), readings.values),
            lambda: Run(network, bench, used).std(),
            lambda: held_out(network, bench, used).own.nanmean(1).sqrt().float(),
            posterior.fit.timing,
            lambda: _doubts(network, bench, used.excerpt(8)),
        )


def _doubts(network: "Unrolled", bench: Bench, posterior: Posterior) -> list[str]:
    if network.least_black and Run(network, bench, posterior).foreign:
        return [UNSUITED.format("it knows only objects on black")]
    if bench.space.count > MAX_DENSE:  # So many buckets leave a prior little to draw.
        return []
    _, ours, theirs = held_out(network, bench, posterior)
    enough = (~ours.isnan()).any(0).sum() >= 8
    if enough and ours.nanmean() > 2 * theirs.nanmean():
        return [UNSUITED.format("gp predicts held-out buckets much better")]
    return []
