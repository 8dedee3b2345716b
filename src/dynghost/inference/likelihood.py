"""The marginal likelihood of a sample of the buckets, and the search for its maximum."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.inference.blocks import Independent
from dynghost.inference.choice import has_eigenvectors, kronecker
from dynghost.inference.cholesky import Cholesky
from dynghost.inference.kronecker import Kronecker
from dynghost.inference.solver import Solution, System
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

GRID: Mapping[str, tuple[float, ...]] = {
    "length": tuple(2.0**-k for k in range(-1, 7)),
    "smoothness": (-1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5),
    "noise": tuple(k / 8 - 11 for k in range(17 * 8 + 1)),
    "duration": (0.0, *(2 ** (k / 2) for k in range(-8, 25))),
    "time_smoothness": (0.5, 1.5, 2.5),
    "still": (0.0, 0.5, 0.8, 0.93, 0.98, 0.995),
}
"""The values that are tried. Finer steps gain under 1% in MSE, and share fewer eigenvectors."""
SAMPLE = 640
"""Buckets in one factor of the search."""
_ROUGHNESS = 12.0
"""The cost of a ν of −1, in −2 log p. Such a scene looks like noise, which is the likelier."""


class Fit(NamedTuple):
    """What was found out about a sequence.

    Attributes:
        prior: The covariance of its scene and its noise, over `amplitude`.
        sequential: The scene moves while a frame's patterns are shown.
        offset: A constant in the buckets.
        noise_seen: The noise stands out from the detail that the patterns miss, or was given.
        less_noise: The measurements' variance was only a bound, and the noise is far below it.
        hidden_error: The variance that noise which can't be seen may add to a pixel.
        cost: −2 log p of the sample that it was fitted on.
    """

    prior: Prior
    amplitude: float
    sequential: bool = False
    offset: float = 0.0
    noise_seen: bool = True
    less_noise: bool = False
    hidden_error: float = 0.0
    cost: float = 0.0


class Likelihood:
    """−2 log p(buckets) of a few solvers' data, at the best amplitude or the known noise's."""

    most = math.inf
    """An amplitude past which it soon becomes unlikely."""

    def __init__(self, solvers: Sequence[System], noise: float | None) -> None:
        self.solvers, self.rig, self.noise = solvers, solvers[0].rig, noise
        self._parts = [solver.likelihood(solver.data.values) for solver in solvers]
        self._known: dict[Prior, tuple[float, float]] = {}
        self._solutions: dict[Prior, list[Solution]] = {}

    def __call__(self, prior: Prior) -> float:
        if prior not in self._known:
            if prior.smoothness < 0 and self.rig.modes != self.rig.shape:
                return math.inf  # Nearly all of such a scene would be in modes that nothing sees.
            quadratic = log_det = count = 0.0
            for part in self._parts:
                own = part(prior)
                quadratic, log_det, count = quadratic + own[0], log_det + own[1], count + own[2]
            amplitude = max(quadratic / max(count, 1), 1e-300)
            if self.noise is not None:
                told = max(self.noise / self.rig.noise(prior), 1e-300)
                # Less noise than the lowest ratio allows is as good as none.
                amplitude = max(told, amplitude) if prior.noise == GRID["noise"][0] else told
            cost = quadratic / amplitude + log_det + count * math.log(amplitude)
            cost += 0.1 * count * math.log(max(amplitude / max(self.most, 1e-300), 1)) ** 2
            self._known[prior] = cost + self.penalty(prior), amplitude
        return self._known[prior][0]

    def penalty(self, prior: Prior) -> float:
        return _ROUGHNESS * max(0, -prior.smoothness)

    def fit(self, prior: Prior) -> Fit:
        cost, sequential = self(prior), self.solvers[0].sequential
        return Fit(prior, self._known[prior][1], sequential, cost=cost)

    def solutions(self, prior: Prior) -> list[Solution]:
        """Of each solver's own buckets."""
        if prior not in self._solutions:
            self._solutions[prior] = [each.solve(prior, each.data.values) for each in self.solvers]
        return self._solutions[prior]

    def scan_noise(self, prior: Prior, step: int = 16) -> Prior:
        return min((prior._replace(noise=noise) for noise in GRID["noise"][::step]), key=self)

    def climb(self, prior: Prior, **steps: int) -> Prior:
        """Walk along each named axis of `GRID` in steps of its size, until none gains."""
        cost = self(prior)
        while True:
            start = prior
            for name, size in steps.items():
                for step in (size, -size):
                    # The margin keeps rounding from deciding between equals.
                    while self(other := moved(prior, name, step)) < cost - 0.05:
                        prior, cost = other, self(other)
            if prior == start:
                return prior


@lru_cache(maxsize=2**14)
def moved(prior: Prior, name: str, steps: int) -> Prior:
    values = GRID[name]
    place = min(max(values.index(getattr(prior, name)) + steps, 0), len(values) - 1)
    return prior._replace(**{name: values[place]})


def in_space(rig: Rig, data: Measurements) -> Likelihood:
    """Of a sample that shows the spatial prior, with each frame on its own."""
    if rig.coherent and not (data.one_set and data.count <= SAMPLE):
        frames = 2 if data.one_set else max(2, 4096 // data.count)
        return Likelihood(
            [Independent(rig, piece) for piece in _pieces(data, 1, frames)], data.noise
        )
    sample, part = data.select(slice(None), _columns(data, SAMPLE)), data.count > SAMPLE
    if length := _kronecker_length(sample):
        pieces = _pieces(sample, length, 2)
        return Likelihood([Kronecker(rig, piece, False, part) for piece in pieces], data.noise)
    pieces = _pieces(sample, 1, min(8, max(2, 800 * len(data) // (int(sample.seen.sum()) + 1))))
    # The eigenvectors of a few small sets serve every noise, and every later sequence.
    few = rig.schedule.sets <= 8 and data.count <= 256
    kind = Kronecker if few and not data.lost and data.unevenness < 1e-6 else Cholesky
    return Likelihood([kind(rig, piece, False, True) for piece in pieces], data.noise)


def in_time(rig: Rig, data: Measurements, sequential: bool = False) -> Likelihood:
    """Of a sample that shows how the scene changes, and the noise."""
    solvers: list[System]
    whole = has_eigenvectors(rig, data) and not sequential
    if whole and (length := _kronecker_length(data)):
        solvers = [kronecker(rig, piece) for piece in _pieces(data, length, 2)]
    elif rig.coherent and not sequential and not (whole and data.count <= SAMPLE):
        (piece,) = _pieces(data, 8 if data.one_set else 64, 1)
        if data.one_set:
            piece = piece.select(slice(None), _columns(piece, 2048 * 8 // len(piece)))
        solvers = [Independent(rig, piece)]
    else:
        # Frames ever further apart tell a still background from a slow change.
        length = (
            max(3, round(SAMPLE / data.count)) if data.one_set else max(6, SAMPLE // data.count)
        )
        if sequential and rig.rough and data.one_set:
            length = max(2, length * 2 // 3)  # A third of the work, and as good a start.
        spread = length < 12 and not data.one_set
        (piece,) = _pieces(data, 17 if spread else length, 1)
        if spread and len(piece) > length:
            piece = piece.select(
                torch.tensor([0, 1, 2, 4, 8, 16]).clamp(max=len(piece) - 1).unique()
            )
        piece = piece.select(
            slice(None), _columns(piece, (480 if spread else SAMPLE) // len(piece))
        )
        solvers = [Cholesky(rig, piece, sequential, not data.one_set or piece.count < data.count)]
    return Likelihood(solvers, data.noise)


def _kronecker_length(data: Measurements) -> int:
    """The frames that are quick to rank priors on as a Kronecker product; 0 if too few are."""
    length = min(16, 200 * len(data) // (data.lost + 1))
    return length * (data.one_set and data.unevenness < 0.5 and length >= min(5, len(data)))


def _columns(data: Measurements, count: int) -> Tensor | slice:
    """A fixed random choice among a frame's buckets, without those that are always lost."""
    if data.count <= count:
        return slice(None)
    order = torch.randperm(data.count, generator=torch.Generator().manual_seed(0))
    return order[(~data.seen.any(0))[order].argsort(stable=True)[:count]].sort().values


def _pieces(data: Measurements, length: int, most: int) -> list[Measurements]:
    """Up to `most` runs of `length` frames, spread over those that hold the most light."""
    if len(data) <= length:
        return [data]
    if most == 1 and length > 1 and data.one_set:  # The run that changes as much as the mean does.
        change = data.values.diff(dim=1).square().nanmean((0, 2)).nan_to_num(math.inf)
        usual, runs = change[change < math.inf].mean(), change.unfold(0, length - 1, 1).mean(1)
        start = int((runs - usual).abs().nan_to_num(math.inf).argmin())
        return [data.select(slice(start, start + length))]
    starts = torch.arange(0, len(data) - length + 1, length)
    if len(starts) > most:
        light = data.light().unfold(0, length, length).sum(1)
        starts = starts[light >= light.max() / 4]
    if len(starts) > most:
        starts = starts[((torch.arange(most) + 0.5) * len(starts) / most).long()]
    return [data.select(slice(start, start + length)) for start in starts.tolist()]
