"""One shift for each frame of a window, found from the frames themselves."""

import copy
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_SEARCH_SIDE = 32


class Shifts:
    """Moves frames (S, T, h, w) by `offsets` (S, T, 2), in pixels, with zeros coming in."""

    def __init__(self, offsets: Tensor, shape: torch.Size) -> None:
        self.offsets = offsets
        self.down, self.across = (_lanczos(offsets[..., a], shape[a - 2]) for a in (0, 1))

    def last(self, count: int) -> "Shifts":
        """Those of the last `count` frames."""
        part = copy.copy(self)
        vars(part).update({name: values[:, -count:] for name, values in vars(self).items()})
        return part

    def apply(self, frames: Tensor) -> Tensor:
        return self.down @ frames @ self.across.mT

    def undo(self, frames: Tensor) -> Tensor:
        """The adjoint of `apply`, and its inverse away from the edges."""
        return self.down.mT @ frames @ self.across

    def cover(self, undone: bool) -> Tensor:
        """Where a moved frame has content: 1, falling to 0 where zeros came in."""
        down, across = (m.sum(-2 if undone else -1) for m in (self.down, self.across))
        return down[..., :, None] * across[..., None, :]

    def template(self, aligned: Tensor) -> Tensor:
        """The mean (S, 1, h, w) of frames that went through `undo`."""
        return aligned.sum(1, keepdim=True) / self.cover(True).sum(1, keepdim=True).clamp(min=0.5)

    def disagreement(self, frames: Tensor) -> Tensor:
        """For each frame, the mean of all frames aligned to it, less the frame."""
        return self.apply(self.template(self.undo(frames))) - frames * self.cover(False)


@torch.no_grad()
def search(frames: Tensor, lit: Tensor) -> Shifts:
    """Rough shifts, from the cross-correlation of each frame with the next."""
    if frames.shape[1] == 1:
        return Shifts(frames.new_zeros(len(frames), 1, 2), frames.shape)
    size = min(frames.shape[-2], _SEARCH_SIDE), min(frames.shape[-1], _SEARCH_SIDE)
    weight = lit * _taper(frames.shape[-2:], frames.device)
    mean = (frames * weight).sum((-2, -1), keepdim=True) / weight.sum()
    spectra = torch.fft.rfft2(functional.adaptive_avg_pool2d((frames - mean) * weight, size))
    cross = spectra[:, 1:] * spectra[:, :-1].conj()
    # Half-whitened: a sharper peak, without trusting the frequencies that hold only error.
    score = torch.fft.irfft2(cross / (cross.abs() + 1e-20).sqrt(), size).flatten(-2)
    peak = (
        (30 * score / (score.amax(-1, keepdim=True).abs() + 1e-20)).softmax(-1).unflatten(-1, size)
    )
    steps = [
        peak.sum(-1 - axis)
        @ torch.fft.fftfreq(size[axis], device=peak.device)
        * frames.shape[axis - 2]
        for axis in (0, 1)
    ]
    path = functional.pad(torch.stack(steps, -1).cumsum(1), (0, 0, 1, 0))
    return Shifts(path - path.mean(1, keepdim=True), frames.shape)


@torch.no_grad()
def refine(frames: Tensor, lit: Tensor, shifts: Shifts) -> Shifts:
    """One Gauss-Newton step of each frame against the mean of all, aligned."""
    if frames.shape[1] == 1 or min(frames.shape[-2:]) < 4:
        return shifts
    aligned = shifts.undo(frames)
    template = shifts.template(aligned)
    slopes = torch.stack(torch.gradient(template[:, 0], dim=(-2, -1)), -1).flatten(1, 2)[:, None]
    covered = ((m.sum(-2) > 0.99).float() for m in (shifts.down, shifts.across))
    down, across = (-functional.max_pool1d(-part, 3, 1, 1) for part in covered)
    inside = down[..., :, None] * across[..., None, :]
    weighted = (inside * shifts.undo(lit) * _taper(frames.shape[-2:], frames.device)).flatten(-2)[
        ..., None, :
    ] * slopes.mT
    normal = weighted @ slopes
    damping = 0.01 * normal.diagonal(0, -2, -1).sum(-1) + 1e-20
    normal = normal + damping[..., None, None] * torch.eye(2, device=frames.device)
    step = torch.linalg.solve_ex(normal, weighted @ (template - aligned).flatten(-2)[..., None])[0]
    path = shifts.offsets + step[..., 0].clamp(-3, 3)
    return Shifts(path - path.mean(1, keepdim=True), frames.shape)


@torch.no_grad()
def or_none(frames: Tensor, shifts: Shifts) -> Shifts:
    """No shift at all for a window whose typical pixel agrees better without.

    Before a fixed camera, one large object that moves would drag the whole frame along.
    """
    gaps = shifts.disagreement(frames), (frames.mean(1, True) - frames) * shifts.cover(False)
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


def _lanczos(offsets: Tensor, size: int) -> Tensor:
    lags = torch.arange(1 - size, size, device=offsets.device) - offsets[..., None]
    taps = torch.sinc(lags) * torch.sinc(lags / 3) * (lags.abs() < 3)
    taps = taps / taps.sum(-1, keepdim=True).clamp(min=0.9)
    return taps.unfold(-1, size, 1).flip(-1)


@lru_cache(maxsize=16)
def _taper(shape: torch.Size, device: torch.device) -> Tensor:
    """1 inside, falling to 0 over the outer eighth of each side."""
    places = ((torch.arange(n, device=device) + 0.5) / n for n in shape)
    down, across = ((8 * torch.minimum(p, 1 - p)).clamp(max=1) for p in places)
    return down[:, None] * across
