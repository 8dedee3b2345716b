"""One set of patterns and frozen frames: K is the Kronecker product of time and space."""

from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dynghost.files.arrays import Array
from dynghost.inference.conjugate_gradients import conjugate_gradients
from dynghost.inference.solver import Evidence, Solution, Solver, cholesky
from dynghost.model.exposure import in_groups
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet


class Kronecker(Solver):
    """Q = (K + σ² I)⁻¹ is diagonal in the eigenvectors of the two factors, which are prepared.

    Lost buckets l are a low-rank correction: the inverse for the rest is Q − Q·l Qₗₗ⁻¹ Qₗ·.
    Under uneven noise that is the preconditioner, and `variance` and the evidence take its mean.
    """

    @cached_property
    def patterns(self) -> PatternSet:
        return self.rig.select(self.data.numbers[0], self.sample)

    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        (times, in_time), (values, in_space) = self._axes(prior)
        correlation, converged = (in_time * times) @ in_time.T, True
        if self.data.unevenness < 1e-6:
            alpha = self._invert(prior, self._filled(buckets))
        else:

            def apply(alpha: Tensor) -> Tensor:
                signal = in_time @ (in_time.T @ alpha @ in_space * times.outer(values)) @ in_space.T
                return self.known(signal + self.noise(prior) * alpha)

            alpha, converged = conjugate_gradients(
                apply, self.known(buckets), lambda residual: self._invert(prior, residual), 1e-4
            )

        def mean(frames: slice) -> Tensor:
            loads = correlation[frames] @ alpha
            return self.patterns.operator.adjoint(loads) * self.rig.spectrum(prior)

        return Solution(alpha, mean, converged)

    def likelihood(self, buckets: Tensor) -> Callable[[Prior], Evidence]:
        # This runs a hundred times a sequence, on arrays so small that NumPy is the quicker.
        # Not for products, though: its BLAS would wake threads that fight PyTorch's.
        filled, lost = self._filled(buckets), self.data.lost

        by_space: dict[Hashable, Tensor] = {}
        by_both: dict[Hashable, tuple[Array, Array]] = {}

        def evidence(prior: Prior) -> Evidence:
            if (key := (prior.in_space, prior.in_time)) not in by_both:
                (times, in_time), (values, in_space) = self._axes(prior)
                if key[0] not in by_space:
                    by_space[key[0]] = filled @ in_space
                by_both[key] = (
                    (in_time.T @ by_space[key[0]]).numpy(),
                    times.numpy()[:, None] * values.numpy(),
                )
            parts, signal = by_both[key]
            total = signal + self.rig.noise(prior)
            weighted = parts / total
            quadratic, log_det = float((parts * weighted).sum()), float(np.log(total).sum())
            if lost:
                (_, in_time), (_, in_space) = self._axes(prior)
                factor, (frames, columns) = self._lost_factor(prior), self._lost
                at_lost = (
                    (in_time @ torch.from_numpy(weighted))[:, frames] * in_space[columns]
                ).sum(2)
                white = torch.linalg.solve_triangular(factor, at_lost.T, upper=False)
                quadratic = max(quadratic - float(white.square().sum()), 0)
                log_det += 2 * float(factor.diagonal().log().sum())
            return Evidence(quadratic, len(parts) * log_det, len(parts) * (total.size - lost))

        return evidence

    def variance(self, prior: Prior, nodes: int) -> Tensor:
        def make() -> Tensor:
            (times, in_time), (_, in_space) = self._axes(prior)
            links, gains = in_space.T @ self.patterns.at_nodes(prior, nodes), in_time * times
            explained = gains.square() @ self._inverse(prior) @ links.square()
            if self.data.lost:
                frames, columns = self._lost
                for t, gain in enumerate(gains):
                    at_lost = (in_time * gain @ self._inverse(prior))[frames] * in_space[columns]
                    explained[t] -= (self._whiten(prior, at_lost) @ links).square().sum(0)
            return self.unexplained(prior, nodes, explained)

        return self.latest("variance", (prior, nodes), make)

    def precision(self, prior: Prior) -> Tensor:
        (_, in_time), (_, in_space) = self._axes(prior)
        diagonal = in_time.square() @ self._inverse(prior) @ in_space.square().T
        if self.data.lost:
            frames, columns = self._lost
            for t, row in enumerate(self._between_frames(prior)):
                at_lost = row[frames] * in_space[columns] @ in_space.T
                diagonal[t] -= self._whiten(prior, at_lost).square().sum(0)
        # The part of a bucket's variance that is its own noise needn't be the mean's.
        variance = 1 / diagonal.clamp(min=1e-300) + (self.noise(prior) - self.rig.noise(prior))
        return self.known(1 / variance)

    def _axes(self, prior: Prior) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        return self.latest(
            "axes",
            (prior.in_time, prior.in_space),
            lambda: (prior.time_modes(self.data.frame_times), self.patterns.eigen(prior)),
        )

    def _inverse(self, prior: Prior) -> Tensor:
        """Q's eigenvalues, (T, M)."""
        (times, _), (values, _) = self._axes(prior)
        return self.latest("Q", prior, lambda: 1 / (times.outer(values) + self.rig.noise(prior)))

    def _invert(self, prior: Prior, buckets: Tensor) -> Tensor:
        (_, in_time), (_, in_space) = self._axes(prior)

        def times_q(values: Tensor) -> Tensor:
            return in_time @ (in_time.T @ values @ in_space * self._inverse(prior)) @ in_space.T

        alpha = times_q(buckets)
        if not self.data.lost:
            return alpha
        # Give the lost buckets the values that the others predict: then their α is 0.
        change, lost = torch.zeros_like(alpha), ~self.data.seen
        change[:, lost] = torch.cholesky_solve(alpha[:, lost].T, self._lost_factor(prior)).T
        return self.known(times_q(buckets - change))

    def _filled(self, buckets: Tensor) -> Tensor:
        """Any values will do for the lost ones; likely ones lose fewer digits."""
        if not self.data.lost:
            return buckets
        known = self.known(buckets)
        means = known.sum(1, keepdim=True) / self.data.seen.sum(0).clamp(min=1)
        return known.where(self.data.seen, means)

    @cached_property
    def _lost(self) -> tuple[Tensor, ...]:
        """The frame and the column of each."""
        return (~self.data.seen).nonzero(as_tuple=True)

    @cached_property
    def _lost_by_frame(self) -> tuple[Tensor, Tensor]:
        places, present = in_groups(self._lost[0], len(self.data))
        return self._lost[1][places], present

    def _between_frames(self, prior: Prior) -> Tensor:
        """Q between two frames, for each eigenvector in space: (T, T, M)."""
        in_time = self._axes(prior)[0][1]
        return (in_time[:, None] * in_time) @ self._inverse(prior)

    def _lost_factor(self, prior: Prior) -> Tensor:
        """The Cholesky factor of Qₗₗ."""

        def make() -> Tensor:
            in_space, (frames, columns) = self._axes(prior)[1][1], self._lost
            padded, present = self._lost_by_frame
            right = self._between_frames(prior)[:, frames] * in_space[columns]
            return cholesky((in_space[padded] @ right.mT)[present])

        return self.latest("lost", prior, make)

    def _whiten(self, prior: Prior, rows: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self._lost_factor(prior), rows, upper=False)
        return white
