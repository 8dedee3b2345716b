"""One shift for each frame of a window, found from the frames themselves."""

import math
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_SEARCH_SIDE = 32


class Shifts:
    """Moves frames (S, T, h, w) by `offsets` (S, T, 2), in pixels, with zeros coming in."""

    def __init__(
        self, offsets: Tensor, shape: torch.Size, matrices: tuple[Tensor, Tensor] | None = None
    ) -> None:
        self.offsets, self.shape = offsets, shape[-2:]
        self.down, self.across = matrices or _lanczos(offsets, self.shape)

    def last(self, count: int) -> "Shifts":
        """Those of the last `count` frames."""
        if count >= self.offsets.shape[1]:
            return self
        matrices = self.down[:, -count:], self.across[:, -count:]
        return Shifts(self.offsets[:, -count:], self.shape, matrices)

    def apply(self, frames: Tensor) -> Tensor:
        return self.down @ frames @ self.across.mT

    def undo(self, frames: Tensor) -> Tensor:
        """The adjoint of `apply`, and its inverse away from the edges."""
        return self.down.mT @ frames @ self.across

    def spread(self, picture: Tensor) -> Tensor:
        """`apply` to one picture (S, 1, h, w), for every frame."""
        moved = self._stacked.bmm(picture[:, 0])
        return moved.view(*self.offsets.shape[:2], *self.shape) @ self.across.mT

    def gather(self, frames: Tensor) -> Tensor:
        """The adjoint of `spread`: the sum of the frames after `undo`."""
        return self._stacked.mT.bmm((frames @ self.across).flatten(1, 2))[:, None]

    @cached_property
    def cover(self) -> Tensor:
        """Where a moved frame has content: 1, falling to 0 where zeros came in."""
        return self.down.sum(-1, keepdim=True) * self.across.sum(-1)[..., None, :]

    @cached_property
    def depth(self) -> Tensor:
        """How many frames `gather` adds up in each pixel, and at least a half."""
        return self.down.sum(-2).mT.bmm(self.across.sum(-2)).clamp(min=0.5)[:, None]

    def disagreement(self, frames: Tensor, new: "Shifts | None" = None) -> Tensor:
        """For each frame, or the `new` last ones: the mean of all aligned to it, less the frame."""
        new = new or self
        mean = new.spread(self.gather(frames) / self.depth)
        return mean.addcmul(frames[:, -mean.shape[1] :], new.cover, value=-1)

    @cached_property
    def _stacked(self) -> Tensor:
        return self.down.flatten(1, 2)


@torch.no_grad()
def steps(frames: Tensor, lit: Tensor) -> Tensor:
    """Roughly the shift from each frame to the next, (S, T − 1, 2), by cross-correlation."""
    down, across, lags = _search_grid(frames.shape[-2:], frames.device)
    weight, size = lit * _taper(frames.shape[-2:], frames.device), (len(down), len(across))
    weighted = frames * weight
    mean = weighted.sum((-2, -1), keepdim=True) / weight.sum()
    spectra = torch.fft.rfft2(down @ weighted.addcmul_(mean, weight, value=-1) @ across.T)
    cross = spectra[:, 1:] * spectra[:, :-1].conj()
    # Half-whitened: a sharper peak, without trusting the frequencies that hold only error.
    score = torch.fft.irfft2(cross * cross.abs().clamp(min=1e-20).rsqrt(), size).flatten(-2)
    top = score.amax(-1, keepdim=True).abs().clamp(min=1e-20)
    return (score * (30 / top)).softmax(-1) @ lags


def search(frames: Tensor, lit: Tensor) -> Shifts:
    """Rough shifts, from the `steps`."""
    if frames.shape[1] == 1:
        return Shifts(frames.new_zeros(len(frames), 1, 2), frames.shape)
    path = functional.pad(steps(frames, lit).cumsum(1), (0, 0, 1, 0))
    return Shifts(path - path.mean(1, keepdim=True), frames.shape)


def slopes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Down and across, by central differences."""
    down, across = (_slope(size, frames.device) for size in frames.shape[-2:])
    return down @ frames, frames @ across.T


@torch.no_grad()
def refine(frames: Tensor, lit: Tensor, shifts: Shifts) -> Shifts:
    """One Gauss-Newton step of each frame against the mean of all, aligned."""
    if frames.shape[1] == 1 or min(frames.shape[-2:]) < 4:
        return shifts
    aligned = shifts.undo(frames)
    template = aligned.sum(1, keepdim=True) / shifts.depth
    slope = torch.cat(slopes(template), 1).flatten(2)
    weights = (shifts.undo(_inner(lit)) * _taper(shifts.shape, frames.device)).flatten(2)
    normal = weights.bmm((slope[:, :, None] * slope[:, None]).flatten(1, 2).mT)
    damping = (0.01 * normal[..., ::3].sum(-1, keepdim=True)).clamp(min=1e-20)
    normal[..., ::3] += damping
    pull = (weights * (template - aligned).flatten(2)).bmm(slope.mT)
    path = shifts.offsets + torch.linalg.solve_ex(normal.unflatten(2, (2, 2)), pull)[0].clamp(-3, 3)
    return Shifts(path - path.mean(1, keepdim=True), frames.shape)


@torch.no_grad()
def or_none(frames: Tensor, shifts: Shifts) -> Shifts:
    """No shift at all for a window whose typical pixel agrees better without.

    Before a fixed camera, one large object that moves would drag the whole frame along.
    """
    gaps = shifts.disagreement(frames), (frames.mean(1, True) - frames) * shifts.cover
    moved, still = (gap[..., ::2, ::2].abs().sqrt().mean((1, 2, 3)) for gap in gaps)
    return Shifts(shifts.offsets * (moved < still)[:, None, None], frames.shape)


def between(pairs: Tensor, lit: Tensor, about: Tensor | None = None) -> Tensor:
    """The shift (S, 2) from the first of each pair of frames (S, 2, h, w) to the second."""
    if about is None:
        shifts = refine(pairs, lit, search(pairs, lit))
    else:
        shifts = Shifts(torch.stack([-about, about], 1) / 2, pairs.shape)
    shifts = refine(pairs, lit, shifts)
    return shifts.offsets[:, 1] - shifts.offsets[:, 0]


def _lanczos(offsets: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """For each axis, the matrices that move a line of pixels."""
    most = max(shape)
    lags = torch.arange(most - 1, -most, -1, device=offsets.device) - offsets[..., None]
    angles = lags.abs().clamp(min=1e-6) * math.pi  # `torch.sinc` is far slower.
    taps = 3 * angles.sin() * (angles / 3).sin() / angles.square() * (angles < 3 * math.pi)
    taps = taps / taps.sum(-1, keepdim=True).clamp(min=0.9)
    down, across = (
        taps[..., axis, most - size : most + size - 1].unfold(-1, size, 1).flip(-2)
        for axis, size in enumerate(shape)
    )
    return down, across


def _inner(lit: Tensor) -> Tensor:
    """Without its outermost pixels, where the zeros that come in would pass for an edge."""
    return functional.pad(lit[1:-1, 1:-1], (1, 1, 1, 1))


@lru_cache(maxsize=16)
def _slope(size: int, device: torch.device) -> Tensor:
    """The matrix of central differences, which are one-sided at the ends."""
    identity = torch.eye(size, device=device)
    return torch.gradient(identity, dim=0)[0] if size > 1 else 0 * identity


@lru_cache(maxsize=16)
def _search_grid(shape: torch.Size, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each axis the matrix that averages frames down to it; and its places' lags, (n, 2)."""
    down, across = (
        functional.adaptive_avg_pool1d(torch.eye(size, device=device), min(size, _SEARCH_SIDE)).T
        for size in shape
    )
    lags = (torch.fft.fftfreq(len(m), device=device) * m.shape[1] for m in (down, across))
    return down, across, torch.cartesian_prod(*lags)


@lru_cache(maxsize=16)
def _taper(shape: torch.Size, device: torch.device) -> Tensor:
    """1 inside, falling to 0 over the outer eighth of each side."""
    places = ((torch.arange(n, device=device) + 0.5) / n for n in shape)
    down, across = ((8 * torch.minimum(p, 1 - p)).clamp(max=1) for p in places)
    return down[:, None] * across
