"""Patterns that are products of a column and a row, applied without ever being written out."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.errors import check_size
from dynghost.patterns.operator import Operator


@dataclass(eq=False)
class Factored(Operator):
    """Pattern i is level + Re(phases[i] · down[rows[i]] ⊗ across[columns[i]]).

    A x is then two small matrix products, whatever the number of patterns. `orthogonal` says
    that distinct patterns are, once their level is gone.
    """

    down: Tensor
    across: Tensor
    rows: Tensor
    columns: Tensor
    phases: Tensor
    level: float = 0.0
    orthogonal: bool = True

    def __post_init__(self) -> None:
        used, self.rows = self.rows.unique(return_inverse=True)
        self.down = self.down[used]
        used, self.columns = self.columns.unique(return_inverse=True)
        self.across = self.across[used]
        self.count, self.shape = len(self.rows), (self.down.shape[1], self.across.shape[1])
        self._places = self.rows * len(self.across) + self.columns
        self._coarse = {}

    @cached_property
    def patterns(self) -> Tensor:  # type: ignore[override]
        check_size("the patterns", (self.count, *self.shape), "lower count or size")
        patterns = torch.empty(self.count, *self.shape)
        for indices in torch.arange(self.count).split(2**20 // math.prod(self.shape) + 1):
            patterns[indices] = self.take(indices)
        return patterns

    def take(self, indices: Tensor) -> Tensor:
        down = self.phases[indices, None] * self.down[self.rows[indices]]
        products = (down[:, :, None] * self.across[self.columns[indices], None]).real + self.level
        return products.float() if self.signed else products.float().relu()

    def forward(self, frames: Tensor) -> Tensor:
        down, across, phases = self._factors(frames.dtype)
        table = (down @ frames.to(down.dtype) @ across.T).flatten(-2)
        buckets = (table[..., self._places] * phases).real
        return buckets + self.level * frames.sum((-2, -1))[..., None] if self.level else buckets

    def adjoint(self, buckets: Tensor) -> Tensor:
        down, across, phases = self._factors(buckets.dtype)
        table = down.new_zeros(*buckets.shape[:-1], len(down) * len(across))
        table = table.index_add_(-1, self._places, buckets * phases).unflatten(-1, (len(down), -1))
        frames = (down.T @ table @ across).real
        return frames + self.level * buckets.sum(-1)[..., None, None] if self.level else frames

    def energies(self, weights: Tensor) -> Tensor:
        def total(down: Tensor, across: Tensor, phases: Tensor) -> Tensor:
            return (
                (down @ weights.to(down.dtype) @ across.T).flatten()[self._places] * phases
            ).real

        factors = self.down, self.across, self.phases
        energies = total(*(f.square() for f in factors))
        if self.down.is_complex():  # (Re z)² = (|z|² + Re z²) / 2
            energies = (energies + total(*(f.abs().square() for f in factors))).relu() / 2
        if self.level:
            energies += self.level * (2 * self.forward(weights) - self.level * weights.sum())
        return energies

    def transformed(self, down: Tensor, across: Tensor) -> Operator:
        if self.level:
            return Operator(self.patterns).transformed(down, across)
        down, across = down.to(self.down.dtype), across.to(self.down.dtype)
        return replace(self, down=self.down @ down.T, across=self.across @ across.T)

    def mixed(self, mixing: Tensor) -> Operator:
        steps, phases = mixing.shape[1], self.phases.unflatten(0, (-1, mixing.shape[1]))
        rows, columns = (
            i[::steps].repeat_interleave(len(mixing)) for i in (self.rows, self.columns)
        )
        phases = (phases @ mixing.to(phases.dtype).T).flatten()
        return replace(self, rows=rows, columns=columns, phases=phases, level=0.0)

    def to(self, device: torch.device) -> Operator:
        moved = copy.copy(self)
        vars(moved).update(
            {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        )
        return moved

    def scaled(self, factor: float) -> Operator:
        return replace(self, phases=self.phases * factor, level=self.level * factor)

    def lit(self) -> Tensor:
        return torch.ones(self.shape)

    @cached_property
    def signed(self) -> bool:
        return self.level == 0

    def _factors(self, dtype: torch.dtype) -> list[Tensor]:
        dtype = dtype.to_complex() if self.down.is_complex() else dtype
        return [factor.to(dtype) for factor in (self.down, self.across, self.phases)]


def factorise(operator: Operator) -> Factored | None:
    """Written-out Hadamard patterns, in any order, as factors again; None for any others."""
    patterns, corners = operator.patterns, operator.patterns[:, :1, 0]
    if (corners == 0).any():
        return None
    down, across = patterns[:, :, 0] / corners, patterns[:, 0] / corners
    if (down.abs() != 1).any() or (across.abs() != 1).any():
        return None
    (down, rows), (across, columns) = (
        f.double().unique(dim=0, return_inverse=True) for f in (down, across)
    )
    if any(len(f) > f.shape[1] or (f @ f.T).triu(1).any() for f in (down, across)):
        return None
    found = Factored(down, across, rows, columns, corners[:, 0].double())
    parts = torch.arange(operator.count).split(256)
    distinct = len((rows * len(across) + columns).unique()) == operator.count
    return found if distinct and all(found.take(p).equal(patterns[p]) for p in parts) else None
