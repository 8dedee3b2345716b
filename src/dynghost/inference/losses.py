"""Lost buckets l, as a low-rank correction: the inverse for the rest is P = Q − Q·l Qₗₗ⁻¹ Qₗ·."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dynghost.inference.solver import cholesky


class Inverse(NamedTuple):
    """Q = (K + σ² I)⁻¹: its eigenvectors in time (T, T) and space (M, M), and its values (T, M)."""

    in_time: Tensor
    in_space: Tensor
    values: Tensor


class Losses(ABC):
    """Qₗₗ has G blocks of n buckets. Arrays (C, T, M) are in Q's eigenvectors.

    Args:
        columns: The L places in a frame where a bucket is ever lost.
        lost: True for those buckets, (T, L).
    """

    def __init__(self, inverse: Inverse, columns: Tensor, lost: Tensor) -> None:
        self.inverse, self._rows, self._lost = inverse, inverse.in_space[columns], lost
        self.factor = cholesky(self._among())

    def white(self, weighted: Tensor) -> Tensor:
        """From Q b, the numbers whose squares add up to bᵀ (Q − P) b: (G, n, C)."""
        return self._whiten(self._pick(weighted @ self._rows.T))

    def surplus(self, weighted: Tensor) -> Tensor:
        """From Q b, what the lost buckets hold beyond the values that the others predict."""
        return self._place(torch.cholesky_solve(self._pick(weighted @ self._rows.T), self.factor))

    @abstractmethod
    def hidden(self, rows: Tensor, links: Tensor) -> Tensor:
        """xᵀ (Q − P) x, (F, N), for each x that is a row (F, T) times a column (M, N)."""

    @abstractmethod
    def _among(self) -> Tensor:
        """Qₗₗ, (G, n, n)."""

    @abstractmethod
    def _pick(self, table: Tensor) -> Tensor:
        """Time modes at the L places (C, T, L) → (G, n, C)."""

    @abstractmethod
    def _place(self, values: Tensor) -> Tensor:
        """(G, n, C) → (C, T, M)."""

    def _whiten(self, columns: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self.factor, columns, upper=False)
        return white


class Throughout(Losses):
    """Every frame lacks the same patterns, so each time mode has a small block of its own."""

    def hidden(self, rows: Tensor, links: Tensor) -> Tensor:
        return rows.square() @ (self._whiten(self._weighted) @ links).square_().sum(1)

    @cached_property
    def _weighted(self) -> Tensor:
        return self._rows * self.inverse.values[:, None]

    def _among(self) -> Tensor:
        return self._weighted @ self._rows.T

    def _pick(self, table: Tensor) -> Tensor:
        return table.permute(1, 2, 0)

    def _place(self, values: Tensor) -> Tensor:
        return values.permute(2, 0, 1).contiguous() @ self._rows


class Scattered(Losses):
    """Any buckets, in one block."""

    def hidden(self, rows: Tensor, links: Tensor) -> Tensor:
        white = (self._whiten(self._reach(row))[0] @ links for row in rows)
        return torch.stack([part.square_().sum(0) for part in white])

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        """The frame of each, and its row of the eigenvectors in space."""
        frames, columns = self._lost.nonzero(as_tuple=True)
        return frames, self._rows[columns]

    def _reach(self, gain: Tensor) -> Tensor:
        """Q between each and a sum of time modes (T,), for each eigenvector in space: (n, M)."""
        (in_time, _, values), (frames, rows) = self.inverse, self._places
        return (in_time * gain @ values)[frames] * rows

    def _among(self) -> Tensor:
        (in_time, _, values), (frames, rows) = self.inverse, self._places
        among, stop = rows.new_zeros(len(rows), len(rows)), 0
        between = (in_time[:, None] * in_time) @ values
        for t, count in enumerate(self._lost.sum(1).tolist()):  # Up to the diagonal.
            if count:
                stop += count
                reach = between[t].index_select(0, frames[:stop]).mul_(rows[:stop])
                among[stop - count : stop, :stop] = rows[stop - count : stop] @ reach.T
        return among.tril_().add_(among.tril(-1).T)[None]

    def _pick(self, table: Tensor) -> Tensor:
        return (self.inverse.in_time @ table)[:, self._lost].T[None]

    def _place(self, values: Tensor) -> Tensor:
        table = values.new_zeros(values.shape[2], *self._lost.shape)
        table[:, self._lost] = values[0].T
        return self.inverse.in_time.T @ table @ self._rows
