"""What the network is given: `gp`'s answer and the physics, on the working grid, without units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynghost.inference.choice import has_eigenvectors
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.preconditioner import Preconditioner, is_factored, precondition
from dynghost.methods.unrolled.smear import Smear
from dynghost.model.exposure import CrossFade
from dynghost.model.measurements import Measurements
from dynghost.model.rig import from_nodes
from dynghost.patterns import Dense, Fast, Sampling
from dynghost.patterns.grids import Shape

FACTS = 5
_NODES = 16


class Problem(NamedTuple):
    """S windows of T frames under the same patterns. Frames are in units of the scene's scale.

    Attributes:
        start: gp's frames, (S, T, h, w).
        spread: gp's error in each pixel, (S, T, h, w).
        typical: gp's error where the light is, (S, 1, 1, 1).
        buckets: (S, T, M), and 0 where lost.
        noise: The buckets' variance over `typical`², (S, T, M).
        down, across: The remaining error's correlation along each axis, (S, 1, h, h), (S, 1, w, w).
        facts: Numbers that describe the measurement, (S, FACTS).
        preconditioners: For each window's data step.
        smears: For each window, under sequential timing.
        lasting: Under patterns that change: as `down` and `across` for the error that outlasts
            them, and then `WorkingGrid.roots` for the error that travels with the scene.
        sampling: A.
        lit: Where the patterns shine, (h, w).
        regions: As in `WorkingGrid`.
        effort: A factor on the data step's iterations, where the preconditioner is a poor one.
        rounds: How often the middle stages run. Scrambled patterns spread what moves over the
            whole frame, and each stage gathers only a part of it.
    """

    start: Tensor
    spread: Tensor
    typical: Tensor
    buckets: Tensor
    noise: Tensor
    down: Tensor
    across: Tensor
    facts: Tensor
    preconditioners: list[Preconditioner]
    smears: list[Smear]
    lasting: tuple[Tensor, ...] | None
    sampling: Sampling
    lit: Tensor
    regions: Shape
    effort: int
    rounds: int

    @classmethod
    def join(cls, parts: Sequence["Problem"]) -> "Problem":
        if len(parts) == 1:
            return parts[0]
        fields = list(zip(*parts, strict=True))
        tensors = [torch.cat(field) for field in fields[:8]]
        lists = [[entry for part in field for entry in part] for field in fields[8:10]]
        lasting = parts[0].lasting and tuple(map(torch.cat, zip(*fields[10], strict=True)))
        return cls(*tensors, *lists, lasting, *parts[0][11:])  # type: ignore[arg-type,call-arg]


@dataclass(eq=False)
class Start:
    """gp's answer for some `frames` of a posterior, which the network starts from."""

    grid: WorkingGrid
    posterior: Posterior
    frames: slice

    @cached_property
    def data(self) -> Measurements:
        return self.posterior.data.select(self.frames)

    @cached_property
    def coefficients(self) -> Tensor:
        """(T, *modes)."""
        return self.posterior.coefficients(self.frames)[:, 0]

    @cached_property
    def spread(self) -> Tensor:
        """The error at nodes, (T, n, n)."""
        posterior, fit = self.posterior, self.posterior.fit
        if fit.sequential and has_eigenvectors(posterior.rig, self.data):
            # The timing all but leaves it as it is, and this is far quicker.
            posterior = Posterior(posterior.rig, posterior.measured, fit._replace(sequential=False))
        return posterior.variance(_NODES)[self.frames].sqrt()

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor]:
        """Up to 32 frames and their errors on the grid, in units of the largest coefficient."""
        step = len(self.data) // 32 + 1
        unit = float(self.coefficients[::step].abs().max()) or 1.0
        spread = from_nodes((self.spread[::step] / unit).float(), self.grid.shape)
        return self.grid.on_grid(
            self.coefficients[::step] / unit
        ).double() * unit, spread.double() * unit

    @cached_property
    def scale(self) -> float:
        """Twice the lit scene's RMS, which is about its white, with the sign of its mean."""
        frames, average = self._sample[0], self.grid.average
        rms = math.sqrt(average(frames.square()) + float(self.spread.min()) ** 2)
        return math.copysign(2 * rms, average(frames)) or 1.0

    @property
    def signed(self) -> bool:
        """True if the scene is surely negative in places, which no training scene is."""
        frames, spread = self._sample
        below = (frames * math.copysign(1, self.scale) + 3 * spread).clamp(max=0)
        return self.grid.average(below.square()) > 2e-3 * self.grid.average(frames.square())

    def shares(self, data: Measurements) -> Tensor:
        """How far a frame's M components stand above the noise of these frames, from 0 to 1."""
        rig, prior = self.posterior.rig, self.posterior.fit.prior
        patterns = rig.select(data.numbers[0])
        if is_factored(rig, data):
            values = patterns.eigen(prior)[0]
        elif rig.coherent:
            values = patterns.energies(prior)
        elif isinstance(patterns.operator, Dense):  # So many are all but orthogonal in the modes.
            values = patterns.operator.matrix.norm(dim=0) ** 2 * rig.spectrum(prior).flatten()
            values = values.topk(min(data.count, len(values))).values
        else:  # Every mode adds about as much to each bucket.
            spectrum = rig.spectrum(prior).flatten()
            values = spectrum[rig.coarsest(data.count)] * patterns.energies(prior, 1).sum()
            values = values / (spectrum.sum() - spectrum[0] + 1e-300)
        return values / (values + rig.noise(prior) / math.sqrt(len(data)))

    def problem(self, window: slice, scale: float) -> Problem:
        """One window of the frames, on the grid's device. `scale` is the scene's white."""
        grid, rig, fit = self.grid, self.posterior.rig, self.posterior.fit
        data, coefficients, prior = self.data.select(window), self.coefficients[window], fit.prior
        spread = from_nodes((self.spread[window] / abs(scale)).float(), grid.shape).clamp(min=1e-7)
        typical, unit = math.exp(grid.average(spread.log())), scale * grid.pattern_norm
        buckets, noise = data.values[0], rig.noise(prior) * data.weights
        if not grid.whole:  # What is finer than the grid: gp's part of it, and the rest as noise.
            numbers, places = data.numbers.unique(return_inverse=True)
            patterns = rig.select(numbers)
            buckets = buckets - patterns.operator.per_frame(places).forward(
                grid.beyond(coefficients)
            )
            unseen = rig.cache(
                ("unseen", grid.shape, prior.in_space, patterns.key),
                lambda: patterns.operator.energies(grid.beyond(rig.spectrum(prior))),
            )
            noise = noise + unseen[places]
        noise = noise * (fit.amplitude / (unit * typical) ** 2)
        start, smears = grid.on_grid(coefficients / scale), []
        # A smear is only as good as the frames, which scrambled patterns leave poor for long.
        at_first, fading = noise, fit.sequential and grid.scrambled
        if fit.sequential and not fading:
            smears = [Smear(grid, data)]
            at_first = noise + smears[0].update(start)[1] / typical**2

        # The error that is left lies just past the detail that the buckets resolve.
        shares = self.shares(data)
        resolved = float(shares.sum()) * (1 - data.lost / data.seen.numel()) + 1
        octave = round(math.log2(resolved / float(grid.lit.mean())))
        sets = min(len(self.posterior.data if grid.long_memory else data), rig.schedule.sets, 24)
        finer = octave + round(0.9 * math.log2(sets)) * grid.long_memory
        lasting = [*grid.correlations(finer), *grid.roots(octave + 2)] if grid.remembers else []
        preconditioner, floor = precondition(grid, data, (octave, finer), at_first, fading)
        facts = [
            math.log(resolved / math.prod(grid.shape)) / 2 + 2,
            2 * float(shares.sum()) / data.count - 1,
            max(0, 2 * math.log2(prior.duration or 0.1) + 3) / 14 - 0.5,
            np.interp(prior.smoothness, [0, 0.5, 1.5], [-1, 0, 1]),
            math.log(sets) / 2,
        ]
        down, across = grid.correlations(octave)

        def batch(part: Tensor) -> Tensor:
            return part.float()[None].to(grid.device)

        return Problem(
            start=batch(start),
            spread=batch(spread),
            typical=batch(torch.tensor([[[typical]]])),
            buckets=batch((buckets / unit).nan_to_num()),
            noise=batch(noise + floor),
            down=batch(down[None]),
            across=batch(across[None]),
            facts=batch(torch.tensor(facts)),
            preconditioners=[preconditioner],
            smears=smears,
            lasting=tuple(batch(part[None]) for part in lasting) or None,
            sampling=CrossFade(grid.operator, data).to(grid.device)
            if fading
            else grid.sampling(data.numbers),
            lit=grid.lit.to(grid.device),
            regions=grid.regions,
            effort=1 if is_factored(rig, data) or isinstance(rig.operator, Fast) else 2,
            rounds=2 if grid.scrambled else 1,
        )
