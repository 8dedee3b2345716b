"""Any buckets at any times, if they are few enough to factor K + Σ."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from dynghost.inference.solver import Evidence, Solution, Solver, cholesky, unexplained
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet, from_nodes

_NODES = 16
"""Each node costs a solve for every frame, so no more than this many a side are worked out."""


class Cholesky(Solver):
    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        seen, (patterns, places) = self.data.seen, self._patterns
        white = self._whiten(prior, buckets[:, seen].T)
        alpha = torch.linalg.solve_triangular(self._factor(prior).T, white, upper=True).T

        def mean(frames: slice) -> Tensor:
            parts = self._reach(prior)[frames] * alpha[:, None]
            loads = parts.new_zeros(*parts.shape[:2], patterns.operator.count)
            loads.index_add_(2, places, parts)
            return patterns.operator.adjoint(loads) * self.rig.spectrum(prior)

        return Solution(torch.zeros_like(buckets).masked_scatter(seen, alpha), mean)

    def likelihood(self, buckets: Tensor) -> Callable[[Prior], Evidence]:
        def evidence(prior: Prior) -> Evidence:
            white = self._whiten(prior, buckets[:, self.data.seen].T)
            log_det = 2 * len(buckets) * float(self._factor(prior).diagonal().log().sum())
            return Evidence(float(white.square().sum()), log_det, white.numel())

        return evidence

    def variance(self, prior: Prior, nodes: int) -> Tensor:
        def make() -> Tensor:
            patterns, places = self._patterns
            links = patterns.at_nodes(prior, _NODES)[places]
            white = (self._whiten(prior, reach[:, None] * links) for reach in self._reach(prior))
            explained = torch.stack([w.square().sum(0) for w in white])
            return unexplained(self.rig.prior_at_nodes(prior, _NODES), explained)

        down, across = self.rig.prior_at_nodes(prior, nodes).shape
        return from_nodes(self.latest("variance", prior, make), (down, across))

    def precision(self, prior: Prior) -> Tensor:
        diagonal = torch.cholesky_inverse(self._factor(prior)).diagonal()
        return torch.zeros_like(self.data.weights).masked_scatter(self.data.seen, diagonal)

    @cached_property
    def _patterns(self) -> tuple[PatternSet, Tensor]:
        """Those that were shown, and each seen bucket's place among them."""
        numbers, places = self.data.distinct
        return self.rig.select(numbers, self.sample), places[self.data.seen]

    @cached_property
    def _times(self) -> Tensor:
        return self.data.times(self.sequential)[self.data.seen]

    def _reach(self, prior: Prior) -> Tensor:
        """k(t − tⱼ) for each frame t and seen bucket j."""
        return prior.correlation(self.data.frame_times[:, None] - self._times)

    def _whiten(self, prior: Prior, columns: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self._factor(prior), columns, upper=False)
        return white

    def _factor(self, prior: Prior) -> Tensor:
        patterns, places = self._patterns

        def in_space() -> Tensor:
            """The whole matrix, or where frames repeat it one frame's block."""
            some = places[: self.data.count] if self.data.one_set and not self.data.lost else places
            return patterns.gram(prior).index_select(0, some).index_select(1, some)

        def in_time() -> Tensor:
            steps = self._times.diff()
            if self.sequential and len(steps) and steps.allclose(steps[0]):  # A Toeplitz matrix.
                lags = prior.correlation(torch.arange(-len(steps), len(steps) + 1) * steps[0])
                return lags.unfold(0, len(self._times), 1).flip(0).contiguous()
            if self.sequential:
                return prior.correlation(self._times[:, None] - self._times)
            return self._reach(prior).index_select(0, self.data.seen.nonzero()[:, 0])

        def make() -> Tensor:
            times, space = (
                self.latest("time", prior.in_time, in_time),
                self.latest("space", prior.in_space, in_space),
            )
            blocks = len(times) // max(len(space), 1), len(space)
            matrix = (times.view(*blocks, *blocks) * space[:, None]).view_as(times)
            matrix.diagonal().add_(self.noise(prior)[self.data.seen])
            return cholesky(matrix)

        return self.latest("factor", prior, make)
