"""One set of patterns and frozen frames: K is the Kronecker product of time and space."""

import math
from collections.abc import Callable, Hashable
from functools import cache, cached_property

import numpy as np
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.losses import Inverse, Losses, Scattered, Throughout
from dynghost.inference.small import dot
from dynghost.inference.solver import Evidence, Solution, Solver, along_time, unexplained
from dynghost.model.borrowed import Borrowed
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet
from dynghost.patterns.operator import PIECE


class Kronecker(Solver):
    """Q = (K + σ² I)⁻¹ is diagonal in the eigenvectors of the two factors, which are prepared.

    Lost buckets are a correction to it. Under uneven noise it is the preconditioner, and
    `variance` and the evidence take the noise's mean.
    """

    @cached_property
    def patterns(self) -> PatternSet | Borrowed:
        return self.rig.select(self.data.numbers[0], self.sample)

    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        (times, in_time), (values, in_space) = self._axes(prior)
        converged = True
        if self.data.unevenness < 1e-6:
            alpha = self._invert(prior, self._turned(prior, buckets))
        else:

            def apply(alpha: Tensor) -> Tensor:
                parts = along_time(in_time.T, alpha) @ in_space * times.outer(values)
                signal = along_time(in_time, parts) @ in_space.T
                return self.known(signal + self.noise(prior) * alpha)

            alpha, converged = conjugate_gradients(
                apply, self.known(buckets), lambda left: self._invert(prior, left @ in_space), 1e-4
            )

        def mean(frames: slice) -> Tensor:
            loads = along_time((in_time[frames] * times) @ in_time.T, alpha)
            return self.patterns.scenes(prior, loads)

        return Solution(alpha, mean, converged)

    def likelihood(self, buckets: Tensor) -> Callable[[Prior], Evidence]:
        # This runs fifty times a sequence, on arrays so small that NumPy is the quicker.
        channels, frames, _ = buckets.shape
        count, lost = channels * (self.data.seen.numel() - self.data.lost), self.data.lost
        unit = self.rig.unit

        @cache
        def in_space(spatial: tuple[float, float]) -> tuple[Array, Array]:
            prior = Prior(*spatial)
            return self._turned(prior, buckets).numpy(), self.patterns.eigen(prior)[
                0
            ].numpy() / unit

        @cache
        def spectra(
            spatial: tuple[float, float], temporal: tuple[float, ...]
        ) -> tuple[Array, Array, int]:
            """The power along K's eigenvectors, its eigenvalues over `unit`, and their repeats."""
            (parts, values), prior = in_space(spatial), Prior(*spatial, 0.0, *temporal)
            if prior.duration == prior.still == 0:
                return np.square(parts).sum((0, 1)), values, channels * frames
            times, in_time = (each.numpy() for each in prior.time_modes(self.data.frame_times))
            return np.square(dot(in_time.T, parts)).sum(0), times[:, None] * values, channels

        def evidence(prior: Prior) -> Evidence:
            power, signal, repeats = spectra(prior.in_space, prior.in_time)
            total = signal + 10**prior.noise
            quadratic = float((power / total).sum()) / unit
            # Logarithms in single precision are several times quicker, and fine enough to rank by.
            logs = float(np.log(total.astype(np.float32)).sum(dtype=float))
            log_det = repeats * (logs + total.size * math.log(unit))
            if lost:
                losses = self._losses(prior)
                in_time, _, values = losses.inverse
                white = losses.white(along_time(in_time.T, self._turned(prior, buckets)) * values)
                quadratic = max(quadratic - float(white.square().sum()), 0)
                log_det += 2 * channels * float(losses.factor.diagonal(0, 1, 2).log().sum())
            return Evidence(quadratic, log_det, count)

        return evidence

    def form(self, prior: Prior, buckets: Tensor) -> float:
        if self.data.unevenness < 1e-6:  # Half the products of a solve.
            return self.likelihood(buckets)(prior).quadratic
        return super().form(prior, buckets)

    def variance(self, prior: Prior, nodes: int) -> Tensor:
        def make() -> Tensor:
            (times, in_time), _ = self._axes(prior)
            links = self.patterns.links(prior, nodes)
            before = self.patterns.prior_at_nodes(prior, nodes)
            return unexplained(before, self._forms(prior, in_time * times, links))

        return self.latest("variance", (prior, nodes), make)

    def precision(self, prior: Prior) -> Tensor:
        def make() -> Tensor:
            in_time, in_space, _ = self._inverse(prior)
            variance = 1 / self._forms(prior, in_time, in_space.T).clamp(min=1e-300)
            # The part of a bucket's variance that is its own noise needn't be the mean's.
            return self.known(1 / (variance + (self.noise(prior) - self.rig.noise(prior))))

        return self.latest("precision", prior, make)

    def _axes(self, prior: Prior) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        return self.latest(
            "axes",
            (prior.in_time, prior.in_space),
            lambda: (prior.time_modes(self.data.frame_times), self.patterns.eigen(prior)),
        )

    def _inverse(self, prior: Prior) -> Inverse:
        def make() -> Inverse:
            (times, in_time), (values, in_space) = self._axes(prior)
            total = times.outer(values).add_(self.rig.noise(prior))
            return Inverse(in_time, in_space, total.reciprocal_())

        return self.latest("Q", prior, make)

    def _losses(self, prior: Prior) -> Losses:
        kind = Throughout if self.data.lost_throughout else Scattered
        return self.latest("lost", prior, lambda: kind(self._inverse(prior), *self._lost))

    @cached_property
    def _lost(self) -> tuple[Tensor, Tensor]:
        columns = (~self.data.seen.all(0)).nonzero()[:, 0]
        return columns, ~self.data.seen[:, columns]

    def _turned(self, prior: Prior, buckets: Tensor) -> Tensor:
        """In the eigenvectors in space. Those of `data` itself are asked for again and again."""
        own = self._own if buckets is self.data.values else {}
        if (key := self.patterns.basis(prior)) not in own:
            own[key] = self._filled(buckets) @ self.patterns.eigen(prior)[1]
        return own[key]

    @cached_property
    def _own(self) -> dict[Hashable, Tensor]:
        return {}

    def _invert(self, prior: Prior, turned: Tensor) -> Tensor:
        in_time, in_space, values = self._inverse(prior)
        parts = along_time(in_time.T, turned)
        if self.data.lost:  # With the values that the others predict, the lost buckets' α is 0.
            parts -= self._losses(prior).surplus(parts * values)
        return self.known(along_time(in_time, parts.mul_(values)) @ in_space.T)

    def _forms(self, prior: Prior, rows: Tensor, links: Tensor) -> Tensor:
        """xᵀ (K + σ² I)⁻¹ x, (F, N), for each x that is a row (F, T) times a column (M, N)."""
        weights, step = rows.square() @ self._inverse(prior).values, PIECE // links.shape[1] + 1
        forms = weights.new_zeros(len(rows), links.shape[1])
        for start in range(0, len(links), step):
            forms.addmm_(weights[:, start : start + step], links[start : start + step].square())
        return forms - self._losses(prior).hidden(rows, links) if self.data.lost else forms

    def _filled(self, buckets: Tensor) -> Tensor:
        """Any values will do for the lost ones; likely ones lose fewer digits."""
        if not self.data.lost:
            return buckets
        known = self.known(buckets)
        means = known.sum(1, keepdim=True) / self.data.seen.sum(0).clamp(min=1)
        return known.where(self.data.seen, means)


class NearlyKronecker(Kronecker):
    """The same in `Borrowed` eigenvectors. It is close, and a new prior costs next to nothing."""

    @cached_property
    def patterns(self) -> Borrowed:
        return Borrowed(self.rig.select(self.data.numbers[0], self.sample))
