"""K without the correlations between different patterns: a small block for each pattern."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from dynghost.inference.solver import Evidence, Solution, System, along_time, cholesky
from dynghost.model.exposure import in_groups
from dynghost.model.prior import Prior
from dynghost.model.rig import PatternSet


class Blocks:
    """Whitens buckets under a covariance that links only those of the same pattern.

    Args:
        places: Each bucket's pattern, (n,), or −1 for one that is lost.
    """

    def __init__(self, places: Tensor) -> None:
        seen = (places >= 0).nonzero()[:, 0]
        # Patterns that were shown about equally often go in one batch.
        sizes = places[seen].bincount()[places[seen]].log2().ceil()
        self.groups = []
        for size in sizes.unique():
            members = seen[sizes == size]
            patterns, keys = places[members].unique(return_inverse=True)
            entries, present = in_groups(keys, len(patterns))
            self.groups.append((patterns, members[entries], present))
        # Where each bucket lies among the groups' entries; a lost one, in zeros after them.
        entries, present = (
            torch.cat([g[k].flatten() for g in self.groups] + [seen[:0]]) for k in (1, 2)
        )
        self._rows = torch.full_like(places, len(entries))
        self._rows[entries[present > 0]] = present.nonzero()[:, 0]

    def factor(self, signal: Callable[[Tensor, Tensor], Tensor], noise: Tensor) -> list[Tensor]:
        """The inverse Cholesky factors of the blocks.

        Args:
            signal: For G patterns and their buckets (G, V), the covariances (G, V, V).
            noise: Each bucket's variance, (n,).
        """
        factors = []
        for patterns, buckets, present in self.groups:
            matrix, own = signal(patterns, buckets), noise.take(buckets)
            if buckets.shape[1] == 1:  # These have no padding.
                factors.append(own[..., None].add_(matrix).rsqrt_())
                continue
            pairs = present[:, None] & present[..., None]
            matrix = matrix * pairs
            matrix.diagonal(0, 1, 2).add_(own.where(present, 1))
            identity = torch.eye(buckets.shape[1], dtype=matrix.dtype)
            inverse = torch.linalg.solve_triangular(cholesky(matrix), identity, upper=False)
            factors.append(inverse.mul_(pairs))
        return factors

    def multiply(self, factors: list[Tensor], columns: Tensor, adjoint: bool = False) -> Tensor:
        """The factors, or their transposes, times columns (n, k)."""
        results = []
        for (_, buckets, _), factor in zip(self.groups, factors, strict=True):
            parts = columns.index_select(0, buckets.flatten()).unflatten(0, buckets.shape)
            matrix = factor.mT if adjoint else factor
            results.append(
                (matrix * parts if buckets.shape[1] == 1 else matrix @ parts).flatten(0, 1)
            )
        return torch.cat([*results, torch.zeros_like(columns[:1])]).index_select(0, self._rows)

    def diagonal(self, factors: list[Tensor]) -> Tensor:
        """That of the covariance's inverse, (n,), with 0 for a lost bucket."""
        parts = [factor.square().sum(1).flatten() for factor in factors]
        return torch.cat([*parts, torch.zeros(1, dtype=torch.float64)])[self._rows]


class Independent(System):
    """For coherent patterns the blocks are nearly all of K. By itself it gives no mean."""

    def solve(self, prior: Prior, buckets: Tensor) -> Solution:
        white = self._blocks.multiply(self._factors(prior), self.known(buckets).flatten(1).T)
        alpha = self._blocks.multiply(self._factors(prior), white, adjoint=True)
        return Solution(alpha.T.reshape(buckets.shape))

    def likelihood(self, buckets: Tensor) -> Callable[[Prior], Evidence]:
        data = self.data
        regular = data.one_set and len(data.distinct[0]) == data.count and not data.lost
        if regular and data.unevenness < 1e-6 and not self.sequential:
            return partial(self._in_time_modes, buckets)
        columns = self.known(buckets).flatten(1).T
        parts = [columns[places] * present[..., None] for _, places, present in self._blocks.groups]

        def evidence(prior: Prior) -> Evidence:
            quadratic = log_det = 0.0
            for factor, part in zip(self._factors(prior), parts, strict=True):
                white = factor * part if part.shape[1] == 1 else factor @ part
                quadratic += float(white.square().sum())
                log_det -= 2 * float(factor.diagonal(0, 1, 2).log().nan_to_num(neginf=0).sum())
            return Evidence(
                quadratic, len(buckets) * log_det, columns.numel() - len(buckets) * self.data.lost
            )

        return evidence

    def _in_time_modes(self, buckets: Tensor, prior: Prior) -> Evidence:
        """If every block is a multiple of the same matrix plus the noise, none needs a factor."""
        (patterns, places), count = self._patterns, self.data.count
        times, modes = prior.time_modes(self.data.frame_times)
        total = times.outer(patterns.energies(prior)[places[:count]]).add_(self.rig.noise(prior))
        quadratic = float((along_time(modes.T, buckets).square_() / total).sum())
        return Evidence(quadratic, len(buckets) * float(total.log().sum()), buckets.numel())

    @cached_property
    def _patterns(self) -> tuple[PatternSet, Tensor]:
        numbers, places = self.data.distinct
        return self.rig.select(numbers), places.where(self.data.seen, -1).flatten()

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self._patterns[1])

    def _factors(self, prior: Prior) -> list[Tensor]:
        def signal(patterns: Tensor, buckets: Tensor) -> Tensor:
            energies = self._patterns[0].energies(prior).take(patterns).view(-1, 1, 1)
            if buckets.shape[1] == 1:
                return energies

            def in_time() -> Tensor:
                times = self.data.times(self.sequential).take(buckets)
                return prior.correlation(times[:, None] - times[..., None])

            return energies * self.latest(f"time of {buckets.shape[1]}", prior.in_time, in_time)

        return self.latest(
            "factors", prior, lambda: self._blocks.factor(signal, self.noise(prior).flatten())
        )
