"""From `gp`'s answer to the network's `Problem`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from dynghost.inference.choice import has_eigenvectors, kronecker
from dynghost.inference.likelihood import Fit
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.data_step import Buckets
from dynghost.methods.unrolled.grid import WorkingGrid
from dynghost.methods.unrolled.preconditioner import (
    Preconditioner,
    bucket_errors,
    is_factored,
    precondition,
)
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.remembered import RememberedBuckets
from dynghost.methods.unrolled.smear import Smear
from dynghost.model.exposure import CrossFade
from dynghost.model.measurements import Measurements
from dynghost.model.rig import from_nodes
from dynghost.patterns import Dense, Fast

_NODES = 16
_FINE = 0.055
"""Of gp's error: detail beyond the grid that is worth its cost."""


@dataclass(frozen=True)
class Units:
    """What it takes to put buckets before the network.

    Attributes:
        scale: The scene's white.
        typical: gp's error where the light is, over `scale`.
        octaves: Of `WorkingGrid.correlations`, for a frame's own error and for that which lasts.
    """

    grid: WorkingGrid
    fit: Fit
    scale: float
    typical: float
    octaves: tuple[int, int]

    def together(self, data: Measurements, start: Tensor) -> Buckets:
        """One window's, under its timing. `start` is gp's frames."""
        grid = self.grid
        if self.fit.sequential and not grid.fades:
            smear = Smear(grid.operator, grid.lit, grid.rig.coherent, data)
            errors = smear.update(start)[1] / self.typical**2
            return replace(self._buckets(data, self.octaves, errors), smears=[smear])
        return self._buckets(data, self.octaves, fading=self.fit.sequential)

    def alone(self, data: Measurements) -> Buckets:
        """As if each frame were frozen, and the only one."""
        # A transform's patterns range over all scales, and must not be blind to the fine ones.
        octave = (
            (self.octaves[0] + 3 * self.octaves[1]) // 4
            if isinstance(self.grid.operator, Fast)
            else self.octaves[0]
        )
        return self._buckets(data, (octave, octave))

    def problem(
        self,
        data: Measurements,
        start: Tensor,
        spread: Tensor,
        facts: Tensor,
        buckets: Buckets,
        alone: Buckets | None,
    ) -> Problem:
        """With all that the grid adds to these."""
        grid = self.grid
        quick = isinstance(grid.operator, Fast) and not (
            grid.sharp or (grid.fades and grid.rig.coherent)
        )
        effort = 1 if quick or (is_factored(grid.rig, data) and not grid.few_sets) else 2
        problem = Problem(
            start,
            spread,
            facts,
            buckets,
            grid.lit,
            effort,
            grid.rounds,
            grid.sharp_stages,
            grid.regions,
        )
        if alone is None:
            return problem
        each = [grid.sampling(numbers) for numbers in data.numbers.split(1)]
        own, finer = self.octaves
        lasting = [part[None, None] for part in (*grid.correlations(finer), *grid.roots(own + 2))]
        remembered = (
            RememberedBuckets(self._blank, grid.distinct[1][data.numbers])
            if grid.rig.coherent
            else None
        )
        return replace(problem, alone=alone, each=each, lasting=lasting, remembered=remembered)

    def alone_problem(self, frame: Measurements, spread: Tensor, facts: Tensor) -> Problem:
        """For a long memory's stream, which starts from no frame of gp's."""
        down, across = (part[None, None] for part in self.grid.correlations(self.octaves[0]))
        alone = self.alone(frame)
        own = replace(alone, down=down, across=across)  # Only its `detail` is used.
        return self.problem(frame, torch.zeros_like(spread), spread, facts, own, alone)

    @cached_property
    def _blank(self) -> Buckets:
        """`RememberedBuckets.blank`."""
        grid, numbers = self.grid, self.grid.distinct[0]
        variances = bucket_errors(grid, numbers, self.octaves[1], 0)[0].float()[None, None]
        variances = variances + 1e-6 * variances.max()
        down, across = (part[None, None] for part in grid.correlations(self.octaves[1]))
        ones, sampling = torch.ones_like(variances), grid.sampling(numbers[None])
        return Buckets(
            0 * ones, variances, ones[..., :1, None], down, across, Preconditioner(ones), sampling
        )

    def _buckets(
        self,
        data: Measurements,
        octaves: tuple[int, int],
        errors: Tensor | float = 0.0,
        fading: bool = False,
    ) -> Buckets:
        grid, rig, prior = self.grid, self.grid.rig, self.fit.prior
        noise, unit = rig.noise(prior) * data.weights, self.scale * grid.pattern_norm
        if not grid.whole:  # What is finer than the grid counts as noise.
            numbers, places = data.distinct
            patterns = rig.select(numbers)
            unseen = rig.cache(
                ("unseen", grid.shape, prior.in_space, patterns.key),
                lambda: patterns.operator.energies(grid.beyond(rig.spectrum(prior))),
            )
            noise = noise + unseen[places]
        noise = noise * (self.fit.amplitude / (unit * self.typical) ** 2)
        preconditioner, floor = precondition(grid, data, octaves, noise + errors, fading)
        down, across = grid.correlations(octaves[0])
        # Windows share their sampling, so it is the preconditioner that leaves out lost buckets.
        whole = data.with_values(data.values.nan_to_num())
        sampling = CrossFade(grid.operator, whole) if fading else None
        return Buckets(
            values=(whole.values / unit).float(),
            noise=(noise + floor).float()[None],
            typical=torch.full((1, 1, 1, 1), self.typical),
            down=down[None, None],
            across=across[None, None],
            preconditioner=preconditioner,
            sampling=sampling.to(down.device) if sampling else grid.sampling(data.numbers),
        )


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
    def fine(self) -> Tensor | None:
        """The coefficients beyond the grid, unless gp has found next to none, as is usual."""
        if self.grid.whole:
            return None
        fine = self.grid.beyond(self.coefficients)
        size = float(fine.norm()) / math.sqrt(len(fine) * math.prod(self.grid.rig.shape))
        return fine if size > _FINE * float(self.spread.min()) else None

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor, float]:
        """Up to 32 frames and their errors on the grid, and their unit: the largest coefficient."""
        step = len(self.data) // 32 + 1
        unit = float(self.coefficients[::step].abs().max()) or 1.0
        spread = from_nodes((self.spread[::step] / unit).float(), self.grid.shape)
        return self.grid.on_grid(self.coefficients[::step] / unit), spread, unit

    @cached_property
    def scale(self) -> float:
        """Twice the lit scene's RMS, which is about its white, with the sign of its mean."""
        (frames, _, unit), average = self._sample, self.grid.average
        rms = math.hypot(math.sqrt(average(frames.square())) * unit, float(self.spread.min()))
        return math.copysign(2 * rms, average(frames)) or 1.0

    @property
    def signed(self) -> bool:
        """True if the scene is surely negative in places, which no training scene is."""
        frames, spread, _ = self._sample
        below = (frames * math.copysign(1, self.scale) + 3 * spread).clamp(max=0)
        return self.grid.average(below.square()) > 2e-3 * self.grid.average(frames.square())

    def shares(self, data: Measurements) -> Tensor:
        """How far a frame's M components stand above the noise of these frames, from 0 to 1."""
        rig, prior = self.posterior.rig, self.posterior.fit.prior
        patterns = rig.select(data.numbers[0])
        if is_factored(rig, data):
            values = kronecker(rig, data).patterns.eigen(prior)[0]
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
        """One window of the frames. `scale` is the scene's white."""
        grid, rig = self.grid, self.posterior.rig
        data, coefficients = self.data.select(window), self.coefficients[window] / scale
        if self.fine is not None:  # Take off gp's part of what is finer than the grid.
            numbers, places = data.distinct
            fine = rig.select(numbers).operator.per_frame(places).forward(self.fine[window])
            data = data.with_values(data.values - fine)
        start = grid.on_grid(coefficients)
        units, spread, facts = self._described(window, scale)
        buckets, alone = units.together(data, start), None
        if grid.remembers:
            same = isinstance(grid.operator, Dense) and not units.fit.sequential
            alone = buckets if same and is_factored(rig, data) else units.alone(data)
        return units.problem(data, start[None], spread, facts, buckets, alone)

    def following(self, scale: float) -> Callable[[Measurements], Problem]:
        """For a long memory: from any later frame to its problem, in the units of these frames."""
        units, spread, facts = self._described(slice(None), scale)
        return partial(units.alone_problem, spread=spread.mean(1, keepdim=True), facts=facts)

    def _described(self, window: slice, scale: float) -> tuple[Units, Tensor, Tensor]:
        """A window's units, and its `Problem.spread` and `Problem.facts`."""
        grid, fit, data = self.grid, self.posterior.fit, self.data.select(window)
        spread = from_nodes((self.spread[window] / abs(scale)).float(), grid.shape).clamp(min=1e-7)
        # The error that is left lies just past the detail that the buckets resolve.
        above = float(self.shares(data).sum())
        resolved = above * (1 - data.lost / data.seen.numel()) + 1
        octave = round(math.log2(resolved / grid.lit_share))
        frames = len(self.posterior.data if grid.remembers else data)
        sets = min(frames, grid.rig.schedule.sets, 24)
        finer = octave + round(0.9 * math.log2(sets)) * grid.remembers
        facts = [
            math.log(resolved / math.prod(grid.shape)) / 2 + 2,
            2 * above / data.count - 1,
            max(0, 2 * math.log2(fit.prior.duration or 0.1) + 3) / 14 - 0.5,
            np.interp(fit.prior.smoothness, [0, 0.5, 1.5], [-1, 0, 1]),
            math.log(sets) / 2,
        ]
        typical = math.exp(grid.average(spread.log()))
        units = Units(grid, fit, scale, typical, (octave, finer))
        return units, spread[None], torch.tensor([facts]).float()
