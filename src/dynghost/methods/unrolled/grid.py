"""The grid that the network works on, and a rig's patterns there."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.model.cache import digest
from dynghost.model.rig import Rig
from dynghost.patterns import Dense, Fast, Operator, Sampling
from dynghost.patterns.grids import coarse_grid, cosines, enlarge
from dynghost.patterns.packed import Packed

_FEWEST, _LEAST_SHARE = 100, 0.09
"""With fewer buckets, or fewer a pixel of patterns that mix all scales, fine layers invent detail:
on validation clips they then had up to a fifth more MSE."""
_NEARLY = 0.7
"""A grid that has this share of the frame's side might as well be the frame's, if it sharpens."""
_BLURRED = 0.5
"""Patterns that see only this share of the modes measure no finest detail. Fine layers in the last
stage alone then take two thirds of the time, and in noise have less error."""
_MOST_TO_SLIDE = 400
"""Buckets a frame, up to which gp has a Cholesky factor for the shortest window that slides."""
_SLIDING_BUCKETS, _SHORTEST, _LONGEST = 800, 4, 8
"""In such a window: the buckets, and the limits of its frames. Longer ones gain little."""


class WorkingGrid:
    """It grows with the number of patterns, until it is the frame's own.

    So the network always meets the finest measured detail at about the same size in pixels.

    Attributes:
        operator: The patterns on the grid, over `pattern_norm`.
        lit, lit_share: Where they shine, from 0 to 1, and the mean of that.
        whole: The grid holds every mode that the patterns see.
        regions: The grid on which motion is found: twice as fine as one frame's buckets resolve.
        remembers: The patterns change from frame to frame, and the network has a long memory.
        fades: It remembers a fast transform's, and takes sequential timing as a `CrossFade`. A
            `Smear` has one shift for the whole frame, and is only as good as the frames are.
        scrambled: Those patterns each mix all scales, as those of `stone` do.
        sharp: The grid is the frame's own, under one set, and the network has layers for that.
        sharp_stages: How many of the last stages run those layers.
        few_sets: It remembers up to 8 sets that mix all scales, and has time to be thorough.
        sliding: The frames that `push` solves together, if those sets are written out and small;
            else 0.
        rounds: How often the middle stages run. Scrambled patterns spread what moves over the
            whole frame, and each stage gathers only a part of it. Under a few sets of speckle, a
            second round takes 5% off the MSE.
    """

    def __init__(self, rig: Rig, side: int, long_memory: bool, sharpeners: int) -> None:
        self.rig, schedule = rig, rig.schedule
        sets = min(schedule.sets, 32 if long_memory else 8)
        self.remembers = long_memory and schedule.sets > 1
        self.fades = self.remembers and isinstance(rig.operator, Fast)
        self.scrambled = self.fades and not rig.coherent
        wanted = side * max(1, math.sqrt(schedule.count * sets**0.75 / 400))
        self.shape = coarse_grid(rig.shape, round(wanted / 8) * 8)
        fewest = max(_FEWEST, 0 if rig.coherent else _LEAST_SHARE * math.prod(rig.shape))
        sharpens = sharpeners > 0 and not self.remembers and schedule.count >= fewest
        if sharpens and rig.modes == rig.shape and wanted**2 > _NEARLY**2 * math.prod(rig.shape):
            self.shape = rig.shape
        self.sharp = sharpens and self.shape == rig.shape
        blurred = math.prod(rig.modes) <= _BLURRED * math.prod(rig.shape)
        self.sharp_stages = (1 if blurred else sharpeners) * self.sharp
        self.few_sets = self.remembers and not rig.coherent and sets <= 8
        slides = self.few_sets and not self.fades and schedule.count <= _MOST_TO_SLIDE
        self.sliding = slides * min(max(_SLIDING_BUCKETS // schedule.count, _SHORTEST), _LONGEST)
        self.rounds = 2 if self.scrambled or self.few_sets else 1
        self.regions = coarse_grid(self.shape, round(2 * math.sqrt(schedule.count)))
        self._kept = min(self.shape[0], rig.modes[0]), min(self.shape[1], rig.modes[1])
        self._bases = [cosines(n, k).float() for n, k in zip(self.shape, self._kept, strict=True)]
        self._zoom = math.sqrt(math.prod(rig.shape) / math.prod(self.shape))
        self.whole, self.pattern_norm = self._kept == rig.modes, math.sqrt(rig.unit) * self._zoom
        if self.shape == rig.shape and self.whole and not isinstance(rig.operator, Dense):
            self.operator: Operator = schedule.operator.scaled(1 / self.pattern_norm)
        else:
            down, across = (
                functional.pad(basis.T, (0, modes - len(basis)))
                for basis, modes in zip(self._bases, rig.modes, strict=True)
            )
            down = down * (self._zoom / self.pattern_norm)
            if isinstance(rig.operator, Dense):
                self.operator = Packed(rig.operator, down, across)
            else:
                self.operator = rig.operator.transformed(down, across)
        self.lit = self.operator.lit()
        self.lit_share = float(self.lit.mean())

    @cached_property
    def distinct(self) -> tuple[Tensor, Tensor]:
        """Of a transform: the number of each different pattern, and every pattern's place there."""
        assert isinstance(self.operator, Fast)
        places = self.operator.distinct()[1]
        numbers = torch.empty(int(places.max()) + 1, dtype=torch.long)
        return numbers.scatter_(0, places, torch.arange(len(places))), places

    def sampling(self, numbers: Tensor) -> Sampling:
        """A in single precision, for frames under these patterns, (T, M)."""
        each = self.lit.numel() // 4 if isinstance(self.operator, Dense) else 16
        return self.rig.cache(
            ("sampling", self.shape, digest(numbers)),
            lambda: self.operator.per_frame(numbers).to(self.lit.device),
            min(numbers.numel(), self.operator.count) * each,
        )

    def on_grid(self, coefficients: Tensor) -> Tensor:
        """A scene's cosine coefficients (..., *modes) → its values on the grid."""
        kept = coefficients[..., : self._kept[0], : self._kept[1]].float()
        return self._bases[0].T @ kept @ self._bases[1] / self._zoom

    def enlarged_modes(self, frames: Tensor) -> Tensor:
        """Frames on the grid → the cosine coefficients (..., *modes) of their `enlarge`."""

        def make() -> list[Tensor]:
            sides = zip(self.shape, self.rig.shape, self.rig.modes, strict=True)
            return [cosines(n, k).float() @ enlarge(torch.eye(m), (n, m)) for m, n, k in sides]

        down, across = self.rig.cache(("enlarged", self.shape), make)
        return down @ frames @ across.T

    def beyond(self, coefficients: Tensor) -> Tensor:
        """The coefficients that `on_grid` drops."""
        fine = coefficients.clone()
        fine[..., : self._kept[0], : self._kept[1]] = 0
        return fine

    def average(self, frames: Tensor) -> float:
        """The mean over the lit pixels."""
        return float((frames * self.lit).mean()) / self.lit_share

    def correlations(self, octave: int) -> list[Tensor]:
        """Along each axis, of an error past the first 2^octave modes. Their diagonals are 1."""
        return self.rig.cache(
            ("correlations", self.shape, octave),
            lambda: [(root := self._root(n, n, octave)) @ root.T for n in self.shape],
        )

    def roots(self, octave: int) -> list[Tensor]:
        """For each axis, the matrix that makes such an error of white noise on half the pixels."""
        return self.rig.cache(
            ("roots", self.shape, octave),
            lambda: [self._root(n, -(-n // 2), octave) for n in self.shape],
        )

    def error_modes(self, octave: int) -> list[Tensor]:
        """For each axis, such an error's cosines that the patterns see, as rows of their size."""
        return [
            self._deviations(n, n, octave)[: len(basis), None].float() * basis
            for n, basis in zip(self.shape, self._bases, strict=True)
        ]

    def _root(self, size: int, modes: int, octave: int) -> Tensor:
        deviations = self._deviations(size, modes, octave)
        return ((cosines(size, modes).T * deviations) @ cosines(modes, modes)).float()

    def _deviations(self, size: int, modes: int, octave: int) -> Tensor:
        knee = 0.8 * math.sqrt(2.0**octave * size * size / math.prod(self.shape))
        spectrum = (1 + (torch.arange(modes) / knee) ** 2).double() ** -2
        return (spectrum * size / spectrum.sum()).sqrt()
