"""What the network is given: `gp`'s answer and the physics, on a working grid, without units."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.methods.gp.posterior import Posterior
from dynghost.methods.gp.prior import DURATIONS, Space
from dynghost.methods.gp.systems import System
from dynghost.methods.gp.trust import ordinary_patterns
from dynghost.patterns import Operator, Schedule
from dynghost.patterns.grids import coarse_grid, cosines

FACTS = 5
_NODES = 16


class Problem(NamedTuple):
    """S windows of T frames. Frames are in units of the scene's scale."""

    start: Tensor
    """gp's frames, (S, T, h, w)."""
    spread: Tensor
    """gp's error in each pixel, (S, T, h, w)."""
    typical: Tensor
    """gp's error where the light is, (S, 1, 1, 1)."""
    buckets: Tensor
    """(S, T, M), and 0 where lost."""
    noise: Tensor
    """The buckets' variance over `typical`², (S, T, M)."""
    whitening: Tensor
    """W with Wᵀ W = (A C Aᵀ + noise)⁻¹, 0 for lost buckets: (S, 1 or T, M, M), or its diagonal."""
    down: Tensor
    across: Tensor
    """The correlation C of the remaining error along each axis, (S, 1, h, h) and (S, 1, w, w)."""
    facts: Tensor
    """Numbers that describe the measurement, (S, FACTS)."""

    @classmethod
    def join(cls, parts: Sequence["Problem"], device: torch.device | None = None) -> "Problem":
        if len(parts) == 1:
            return cls(*(field.to(device) for field in parts[0]))
        fields = zip(*parts, strict=True)
        return cls(*(torch.cat(torch.broadcast_tensors(*field)).to(device) for field in fields))


class Optics(NamedTuple):
    """The patterns of a window on the working grid, (1 or T, M, h·w), and where they shine."""

    patterns: Tensor | Operator
    lit: Tensor

    def forward(self, frames: Tensor) -> Tensor:
        if isinstance(self.patterns, Operator):
            return self.patterns.forward(frames)
        if len(self.patterns) == 1:
            return frames.flatten(-2) @ self.patterns[0].T
        return (frames.flatten(-2).transpose(0, 1) @ self.patterns.mT).transpose(0, 1)

    def adjoint(self, buckets: Tensor) -> Tensor:
        if isinstance(self.patterns, Operator):
            return self.patterns.adjoint(buckets)
        if len(self.patterns) == 1:
            return (buckets @ self.patterns[0]).unflatten(-1, self.lit.shape)
        return (
            (buckets.transpose(0, 1) @ self.patterns).transpose(0, 1).unflatten(-1, self.lit.shape)
        )


class Guess(NamedTuple):
    """gp's answer for a whole sequence, in the units of its `Posterior`."""

    posterior: Posterior
    coefficients: Tensor
    spread: Tensor


class Bench:
    """One set of patterns, prepared for the network.

    The grid grows with the number of patterns, so that the network always meets the finest
    measured detail at about the same size in pixels, until it is the frame's own.
    """

    def __init__(self, space: Space, side: int) -> None:
        self.space, self.side, count = space, side, space.count
        self.device = torch.device("cpu")
        wanted = side * max(1, math.sqrt(count * min(space.schedule.sets, 8) ** 0.75 / 400))
        self.grid = coarse_grid(space.shape, round(wanted / 8) * 8)
        self.kept = min(self.grid[0], space.modes[0]), min(self.grid[1], space.modes[1])
        self._bases = [cosines(n, k).float() for n, k in zip(self.grid, self.kept, strict=True)]
        self._zoom = math.sqrt(math.prod(space.shape) / math.prod(self.grid))
        down, across = (
            functional.pad(basis.T, (0, modes - len(basis)))
            for basis, modes in zip(self._bases, space.modes, strict=True)
        )
        # Patterns that are all finer than the grid leave nothing here, and must not divide by 0.
        self.pattern_norm = (
            space.schedule.operator.rms * math.sqrt(math.prod(space.modes)) * self._zoom
        )
        coarse = space.schedule.operator.transformed(
            down * (self._zoom / self.pattern_norm), across
        )
        coarse = coarse if space.diagonal else Operator(coarse.patterns.float())
        self.schedule = Schedule(coarse, space.schedule.sets)
        self.lit = self.schedule.operator.lit()

    @cached_property
    def total_light(self) -> tuple[Tensor, Tensor]:
        """For each set, the sum of patterns that best measures a scene's overall brightness.

        As coefficients and as images, weighted so that its noise is that of one bucket.
        """
        parts, totals = self.space.schedule.parts, self.space.totals
        sums = [
            part.adjoint(t / (t.norm() + 1e-300)) for part, t in zip(parts, totals, strict=True)
        ]
        return torch.stack(sums), self.space.frames(torch.stack(sums))

    def on_grid(self, coefficients: Tensor) -> Tensor:
        """A scene's cosine coefficients (..., *modes) → its values on the grid."""
        kept = coefficients[..., : self.kept[0], : self.kept[1]].float()
        return self._bases[0].T @ kept @ self._bases[1] / self._zoom

    def beyond_grid(self, coefficients: Tensor) -> Tensor:
        """The coefficients that `on_grid` drops."""
        fine = coefficients.clone()
        fine[..., : self.kept[0], : self.kept[1]] = 0
        return fine

    def guess(self, posterior: Posterior) -> Guess:
        hyper, amplitude = posterior.fit.hyper, posterior.fit.amplitude
        size = math.prod(self.space.modes)

        def both(system: System) -> Tensor:
            mean = system.coefficients(hyper, system.window.values)
            return torch.cat([mean.flatten(1), system.variance(hyper, _NODES).flatten(1)], 1)

        joined = posterior.blend(both)
        nodes = [min(side, _NODES) for side in self.space.shape]
        spread = (joined[:, size:] * amplitude).sqrt().unflatten(1, nodes)
        return Guess(posterior, joined[:, :size].unflatten(1, self.space.modes), spread)

    def scale(self, guess: Guess) -> float:
        """Twice the lit scene's RMS, which is about its white, with the sign of its mean."""
        frames = self.on_grid(guess.coefficients[:: len(guess.coefficients) // 32 + 1])
        rms = math.sqrt(float(self.average(frames.square())) + float(guess.spread.min()) ** 2)
        return math.copysign(2 * rms, float(self.average(frames)))

    def average(self, frames: Tensor) -> Tensor:
        """The mean over the lit pixels."""
        return (frames * self.lit).mean() / self.lit.mean()

    def optics(self, first: int, frames: int) -> Optics:
        operator, lit = self._on_device
        if self.space.diagonal:
            return Optics(operator, lit)
        sets = operator.matrix.unflatten(0, (self.schedule.sets, -1))
        return Optics(sets if len(sets) == 1 else sets[self.turns(first, frames)], lit)

    @cached_property
    def _on_device(self) -> tuple[Operator, Tensor]:
        return self.schedule.operator.to(self.device), self.lit.to(self.device)

    @cached_property
    def held(self) -> Tensor:
        """True for the tenth of the patterns that a check leaves out."""
        held = torch.zeros(self.space.count, dtype=torch.bool)
        return held.index_fill(0, ordinary_patterns(self.space)[1::10], True)

    @cached_property
    def rest(self) -> "Bench":
        """For the other patterns alone."""
        rest = Bench(self.space.subset((~self.held).nonzero()[:, 0]), self.side)
        rest.device = self.device
        return rest

    def problem(self, guess: Guess, frames: slice, scale: float) -> Problem:
        """One window of a sequence. `scale` is the scene's, in the units of `guess`."""
        posterior, space = guess.posterior, self.space
        window, fit = posterior.whole.part(frames), posterior.fit
        coefficients = guess.coefficients[frames]
        spread = space.from_nodes(guess.spread[frames] / abs(scale), self.grid).clamp(min=1e-7)
        typical = float(self.average(spread.log()).exp())
        turns, seen = self.turns(window.first, len(spread)), ~window.values.isnan()
        unit = scale * self.pattern_norm
        fine = space.schedule.forward(self.beyond_grid(coefficients), window.first)
        weights = torch.ones_like(fine) if window.weights is None else window.weights
        noise = space.ratio(fit.hyper) * weights.nan_to_num(1) + self._unseen(posterior)[turns]
        noise = noise * fit.amplitude / (unit * typical) ** 2

        # The error that is left lies just past the detail that the buckets resolve.
        values = space.variances(fit.hyper, int(turns[0]))
        shares = values / (values + space.ratio(fit.hyper) / math.sqrt(len(turns)))
        resolved = float(shares.sum() * seen.double().mean()) + 1
        octave = round(math.log2(resolved / float(self.lit.mean())))
        down, across = self._correlations(octave)
        whitening, floor = self._whitening(octave, turns, seen, noise.mean(0))
        facts = [
            math.log(resolved / math.prod(self.grid)) / 2 + 2,
            2 * float(shares.mean()) - 1,
            2 * fit.hyper.duration / len(DURATIONS) - 0.5,
            fit.hyper.smoothness / 2 - 1,
            math.log(min(len(turns), space.schedule.sets)) / 2,
        ]
        parts = (
            self.on_grid(coefficients) / scale,
            spread,
            torch.tensor(typical).reshape(1, 1, 1),
            ((window.values - fine) / unit).nan_to_num(),
            noise + floor,
            whitening,
            down[None],
            across[None],
            torch.tensor(facts),
        )
        return Problem(*(part.float()[None] for part in parts))

    def turns(self, first: int, frames: int) -> Tensor:
        return (first + torch.arange(frames)) % self.schedule.sets

    def _unseen(self, posterior: Posterior) -> Tensor:
        """The variance that detail finer than the grid adds to each bucket: (P, M)."""
        space, hyper = self.space, posterior.fit.hyper
        return space.keep(
            ("unseen", self.grid, *hyper[:2]),
            lambda: space.schedule.operator.energies(self.beyond_grid(space.spectrum(hyper))),
            space.schedule.operator.count,
        ).unflatten(0, (-1, space.count))

    def _correlations(self, octave: int) -> list[Tensor]:
        """Along each axis, for an error past the first 2^octave modes. Their diagonals are 1."""

        def make(size: int) -> Tensor:
            knee = 0.8 * math.sqrt(2.0**octave * size * size / math.prod(self.grid))
            spectrum = (1 + (torch.arange(size) / knee) ** 2).double() ** -2
            basis = cosines(size, size)
            return ((basis.T * spectrum / spectrum.mean()) @ basis).float()

        key = ("correlations", self.grid, octave)
        return self.space.keep(key, lambda: [make(n) for n in self.grid], 2 * max(self.grid) ** 2)

    def _whitening(
        self, octave: int, turns: Tensor, seen: Tensor, noise: Tensor
    ) -> tuple[Tensor, float]:
        """Also the least noise that float32 can work with."""
        down, across = self._correlations(octave)
        if self.space.diagonal:

            def diagonal() -> Tensor:
                eigen = (torch.linalg.eigh(matrix.double()) for matrix in (down, across))
                roots = ((axes * values.relu().sqrt()).T for values, axes in eigen)
                return self.schedule.operator.transformed(*roots).energies(self.lit.double())

            errors = self.space.keep(("errors", self.grid, octave), diagonal, len(noise))
            floor = 1e-6 * float(errors.max()) + 1e-12
            return seen * (0.3 * errors + noise + floor).rsqrt(), floor

        def gram(turn: int) -> Tensor:
            part = self.schedule.parts[turn]

            def make() -> Tensor:
                rows = [part.forward(down @ p @ across).double() for p in part.patterns.split(256)]
                return torch.cat(rows)

            return self.space.keep(("errors", self.grid, octave, turn), make, part.count**2)

        if self.schedule.sets == 1 and (seen == seen[0]).all():
            turns, seen = turns[:1], seen[:1]
        floor = 1e-6 * float(gram(int(turns[0])).abs().sum(1).max()) + 1e-12
        inverses = []
        for turn, mask in zip(turns.tolist(), seen, strict=True):
            # The network's prior for the error turns out narrower than gp's.
            matrix = 0.3 * gram(turn) * mask * mask[:, None] + (noise + floor).diag()
            factor = torch.linalg.cholesky(matrix)
            inverses.append(
                torch.linalg.solve_triangular(factor, mask.double().diag(), upper=False).float()
            )
        return torch.stack(inverses), floor
