"""Patterns that are rows of a fast transform, applied without ever being written out."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dynghost.patterns.operator import Operator, Sampling
from dynghost.patterns.transforms import Separable, Transform


@dataclass(eq=False)
class Fast(Operator):
    """Pattern i is background + Re(phases[i] · row places[i] of the transform).

    A x costs one transform of the frame, whichever rows are used, and however many.
    """

    transform: Transform
    places: Tensor
    phases: Tensor
    background: Tensor | None = None
    orthogonal: bool = True

    def __post_init__(self) -> None:
        self.count, self.shape = self.places.shape[-1], self.transform.shape

    @classmethod
    def of(cls, transform: Transform, places: Tensor, orthogonal: bool = True) -> "Fast":
        """These rows as they are."""
        ones = torch.ones(len(places), dtype=torch.float64)
        return cls(*transform.narrowed(places), ones, None, orthogonal)

    def lifted(self) -> "Fast":
        """½ + ½ pattern, or in proportion: what a projector shows of one within ±1."""
        half = torch.full(self.shape, float(self.phases.abs().max()) / 2, dtype=torch.float64)
        return replace(self, phases=self.phases / 2, background=half)

    def take(self, numbers: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        rows = self.transform.rows(self.places[numbers], dtype)
        patterns = (rows * self.phases[numbers, None, None].to(rows.dtype)).real
        if self.background is None:
            return patterns
        patterns = patterns + self.background.to(patterns)
        # Rounding must not leave negative light in a dark fringe.
        return patterns.masked_fill_(patterns.abs() < 4e-7 * self.phases.abs().max(), 0)

    def subset(self, numbers: Tensor) -> "Fast":
        if numbers.shape == (self.count,) and (numbers.diff() == 1).all():
            return self
        transform, places = self.transform.narrowed(self.places[numbers])
        return replace(self, transform=transform, places=places, phases=self.phases[numbers])

    def _changing(self, numbers: Tensor) -> Sampling:
        return replace(self, places=self.places[numbers], phases=self.phases[numbers])

    def forward(self, frames: Tensor) -> Tensor:
        table = self.transform.analyse(frames)
        buckets = table.gather(-1, self.places.expand(*table.shape[:-1], -1))
        buckets = (buckets * self.phases.to(table.dtype)).real
        if self.background is None:
            return buckets
        return buckets + (frames.flatten(-2) @ self.background.flatten().to(frames))[..., None]

    def adjoint(self, buckets: Tensor) -> Tensor:
        dtype = buckets.dtype.to_complex() if self.transform.is_complex else buckets.dtype
        if self._in_rows is None:
            loads = buckets * self.phases.to(dtype)
            table = loads.new_zeros(*loads.shape[:-1], self.transform.size)
            table.scatter_add_(-1, self.places.expand_as(loads), loads)
        else:
            numbers, phases = self._in_rows
            table = buckets.gather(-1, numbers.expand_as(buckets)).to(dtype).mul_(phases.to(dtype))
        frames = self.transform.synthesise(table)
        if self.background is None:
            return frames.real
        return frames.real.addcmul(buckets.sum(-1)[..., None, None], self.background.to(buckets))

    def energies(self, weights: Tensor) -> Tensor:
        energies = self.transform.energies(weights, self.places, self.phases)
        if self.background is None:
            return energies
        weighted = weights * self.background
        return (energies + 2 * self.forward(weighted) - (weighted * self.background).sum()).relu()

    def transformed(self, down: Tensor, across: Tensor) -> "Fast":
        background = self.background
        if background is not None:
            background = down.to(background) @ background @ across.to(background).T
        transform = self.transform.transformed(down, across)
        return replace(self, transform=transform, background=background)

    def mixed(self, mixing: Tensor) -> "Fast":
        """The steps of a run share their row, and each row of `mixing` sums to 0."""
        parts, steps = mixing.shape
        phases = (self.phases.unflatten(0, (-1, steps)) @ mixing.to(self.phases).T).flatten()
        places = self.places[::steps].repeat_interleave(parts)
        return replace(self, places=places, phases=phases, background=None)

    def with_complements(self) -> "Fast":
        phases = torch.stack([self.phases, -self.phases], 1).flatten()
        both = replace(self, places=self.places.repeat_interleave(2), phases=phases)
        if self.background is not None:
            return both
        return both.lifted()

    def scaled(self, factor: float) -> "Fast":
        background = None if self.background is None else self.background * factor
        return replace(self, phases=self.phases * factor, background=background)

    def to(self, device: torch.device) -> "Fast":
        """In single precision too, which spares each product a conversion."""
        dtype = torch.complex64 if self.transform.is_complex else torch.float32
        return replace(
            self,
            transform=self.transform.to(device),
            places=self.places.to(device),
            phases=self.phases.to(device, dtype),
            background=None if self.background is None else self.background.float().to(device),
        )

    def distinct(self) -> tuple["Fast", Tensor]:
        """Each pattern once, in the order of first showing, and every pattern's number there."""
        phases = torch.view_as_real(self.phases.to(torch.complex128))
        kinds = phases[:, 0].unique(return_inverse=True)[1] * self.count
        kinds = (kinds + phases[:, 1].unique(return_inverse=True)[1]).unique(return_inverse=True)[1]
        keys, same = (kinds * self.transform.size + self.places).unique(return_inverse=True)
        first = torch.empty_like(keys).scatter_reduce(
            0, same, torch.arange(self.count), "amin", include_self=False
        )
        shown, order = first.sort()
        return self.subset(shown), order.argsort()[same]

    def lit(self) -> Tensor:
        return torch.ones(self.shape, dtype=torch.float32)

    @cached_property
    def signed(self) -> bool:
        return self.background is None

    @cached_property
    def _in_rows(self) -> tuple[Tensor, Tensor] | None:
        """If each row is one pattern: their numbers and phases, in the order of the rows."""
        if self.places.shape != (size := self.transform.size,):
            return None
        numbers = torch.full_like(self.places, -1)
        numbers[self.places] = torch.arange(size, device=numbers.device)
        return (numbers, self.phases[numbers]) if numbers.min() >= 0 else None


def factorise(operator: Operator) -> Fast | None:
    """Written-out Hadamard patterns, in any order, as a fast transform; None for any others."""
    patterns = operator.typical.patterns
    corners = patterns[:, :1, 0]
    if len(patterns) < operator.count or (corners == 0).any():
        return None
    down, across = patterns[:, :, 0] / corners, patterns[:, 0] / corners
    if (down.abs() != 1).any() or (across.abs() != 1).any():
        return None
    (down, rows), (across, columns) = (
        f.double().unique(dim=0, return_inverse=True) for f in (down, across)
    )
    if any(len(f) > f.shape[1] or (f @ f.T).triu(1).any() for f in (down, across)):
        return None
    places = rows * len(across) + columns
    found = Fast(Separable(down, across), places, corners[:, 0].double())
    # A pattern beside its negative is no orthogonal pair.
    found.orthogonal = found.distinct()[0].count == len(places.unique())
    pairs = zip(found.blocks(), operator.blocks(), strict=True)
    return found if all(ours.equal(theirs) for ours, theirs in pairs) else None
