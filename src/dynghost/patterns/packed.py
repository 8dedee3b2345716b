"""Written-out patterns that are applied many times, in single precision."""

import copy
import math
from functools import cached_property

import torch
from torch import Tensor

from dynghost.patterns.dense import Dense
from dynghost.products import Product

_FEWER = 0.6
"""With up to this share of coefficients for each pixel, the way through them is the quicker."""
_MANY = 32
"""Patterns for each pixel of a side. Beside so many the change of basis costs next to nothing."""
_LARGE, _FAINT = 512, 2e-5
"""Of so many patterns, the coefficients that together hold this share of the power are left out.
Speckle fills a quarter circle of its table, so that is 40% of the work."""


class Packed(Dense):
    """The patterns down · C · acrossᵀ, for each C of some `coefficients`.

    Few coefficients stay as they are, as do those of many patterns, which spares a copy of them.
    It is then the frames that go to their basis and back.

    >>> A = Packed(Dense(torch.tensor([[[2.0]], [[3.0]]])), torch.ones(1, 1), torch.ones(2, 1))
    >>> A.patterns[1], A.forward(torch.tensor([[[3.0, 1.0]]]))
    (tensor([[3., 3.]]), tensor([[ 8., 12.]]))
    """

    def __init__(self, coefficients: Dense, down: Tensor, across: Tensor) -> None:
        self.count, self.shape = coefficients.count, (len(down), len(across))
        self._bases: tuple[Tensor, Tensor] | None = down.float(), across.float()
        share = math.prod(coefficients.shape) / math.prod(self.shape)
        if share > (1 if self.count > _MANY * max(self.shape) else _FEWER):
            coefficients, self._bases = coefficients.transformed(*self._bases), None
        self._inner = coefficients

    @cached_property
    def _products(self) -> tuple[Tensor | None, Product, Product]:
        """The coefficients that are worth multiplying, unless all are; and with those, A and Aᵀ."""
        with torch.inference_mode(False):
            matrix = self._inner.matrix.float()
            used = _strong(matrix) if self._bases and self.count >= _LARGE else None
            matrix = matrix if used is None else matrix[:, used]
            return used, Product(matrix), Product(matrix.T)

    @property
    def matrix(self) -> Tensor:  # type: ignore[override]
        return (self._inner.transformed(*self._bases) if self._bases else self._inner).matrix

    def subset(self, numbers: Tensor) -> "Packed":
        if (inner := self._inner.subset(numbers)) is self._inner:
            return self
        part = copy.copy(self)
        part._inner, part.count = inner, inner.count
        vars(part).pop("_products", None)
        return part

    def forward(self, frames: Tensor) -> Tensor:
        if frames.dtype == torch.float64:
            return Dense(self.patterns).forward(frames)
        if self._bases:
            frames = self._bases[0].T @ (frames @ self._bases[1])
        (used, product, _), rows = self._products, frames.flatten(-2)
        return product(rows if used is None else rows.gather(-1, used.expand(*rows.shape[:-1], -1)))

    def adjoint(self, buckets: Tensor) -> Tensor:
        if buckets.dtype == torch.float64:
            return Dense(self.patterns).adjoint(buckets)
        used, _, product = self._products
        rows = product(buckets)
        if used is not None:
            zeros = rows.new_zeros(*rows.shape[:-1], math.prod(self._inner.shape))
            rows = zeros.scatter(-1, used.expand_as(rows), rows)
        frames = rows.view(*buckets.shape[:-1], *self._inner.shape)
        return self._bases[0] @ frames @ self._bases[1].T if self._bases else frames

    def transformed(self, down: Tensor, across: Tensor) -> Dense:
        if self._bases:
            down, across = (m.to(b) @ b for m, b in zip((down, across), self._bases, strict=True))
        return self._inner.transformed(down, across)

    def mean_square(self) -> Tensor:
        return sum(block.square().sum(0) for block in self.blocks()) / self.count  # type: ignore[return-value]

    def to(self, device: torch.device) -> Dense:
        return self if device == self._inner.matrix.device else Dense(self.patterns.to(device))


def _strong(matrix: Tensor) -> Tensor | None:
    """The columns that aren't faint, or None if that is nearly all. The level's doesn't count."""
    power, order = torch.linalg.vector_norm(matrix, dim=0).double().square().sort()
    used = order[power.cumsum(0) >= _FAINT * power[:-1].sum()]
    return used.sort().values if len(used) < 0.8 * len(order) else None
