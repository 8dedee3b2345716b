"""ADMM for  min ‖A x − b‖² / 2μ + Σ |∇x| + Σ α |∂ₜx| + Σ β |∇∂ₜx|,  in Douglas–Rachford form.

Each term keeps a state s, its own copy of D x for its differences D. An iteration reflects every
s in its term's proximal point z, finds the x whose differences are nearest to all 2 z − s, and
adds D x − z to s. A 3-D cosine transform makes that middle step diagonal.

α and β are inverse to the local size of their terms, so that the still parts of a scene gather
the buckets of many frames, and the moving parts don't. The numbers here were chosen by the PSNR
after 40 iterations on the validation clip and on `mixed` scenes, under four kinds of pattern.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost import progress
from dynghost.methods.solvers.data_term import DataTerm
from dynghost.patterns.grids import cosines

_CHANGE, _MOVING_EDGE = (0.8, 0.1), (1.7, 0.2)
"""α and β are a / (ε + their term's local size over the mean gradient), with these (a, ε)."""
_THRESHOLD = 0.2
"""By how much a gradient shrinks in a step, over the scene's contrast."""
_DATA, _BOUNDS = 1.0, 0.01
"""What the copies for the buckets and for the sign count in the middle step. The others count 1."""
_FIRST_GUESS = 0.01
"""μ over the contrast, while it is unknown. With none, the weakest patterns would amplify noise."""
_RELAXATION = 1.8
_BLUR, _SKETCH_STEPS, _SKETCH_SLACK = 8, 3, 0.03
"""The first sketch reaches squared frequencies of `_BLUR` times the buckets a pixel."""
_ROUND = 5
"""Iterations between updates of α and β. The first round also finds the contrast."""


class Weights(NamedTuple):
    """μ in the scene's units or None, a factor on α and β, and the scene's sign or 0 for both."""

    space: float | None
    time: float = 1.0
    sign: int = 0


def minimise(term: DataTerm, weights: Weights, dark: Tensor, steps: int) -> tuple[Tensor, float]:
    """The scene (K, h, w), and the RMS of its last step over its contrast.

    `dark` (h, w) weighs a further term Σ dark · |x|, which holds the pixels that get no light.
    All work is in place: on large scenes, fresh memory costs more than the arithmetic.
    """
    shape, some = term.shape, slice(None, None, term.shape[0] // 8 + 1)
    bases = [cosines(n, n).float() for n in shape]
    time, down, across = (2 - 2 * torch.cos(torch.arange(n) * math.pi / n) for n in shape)
    gains = 1 / (_DATA + _BOUNDS - 1 + (1 + time[:, None, None]) * (1 + down[:, None] + across))
    scene, total, spare, fitted, pull, bounded = torch.zeros(6, *shape)
    edges, slopes = torch.zeros(2, 2, *shape)
    changes, moving, work = torch.zeros(5, shape[0] - 1, *shape[1:]).split([1, 2, 2])
    low, high = -dark / _BOUNDS, dark / _BOUNDS
    dual, moved = term.zeros(), 0.0
    alpha, beta = (torch.tensor(weights.time * a / (1 + e)) for a, e in (_CHANGE, _MOVING_EDGE))
    filled = dual.numel() / scene.numel()
    blur = (1 + (down[:, None] + across) / (_BLUR * filled)) ** -2 / (1 + 2 * time[:, None, None])
    _sketch(term, scene, lambda image: _filter(image, blur, bases, spare, total))
    for step in range(steps):
        progress.report(step / steps)
        torch.sub(scene[:, 1:], scene[:, :-1], out=slopes[0, :, :-1])
        torch.sub(scene[..., 1:], scene[..., :-1], out=slopes[1, :, :, :-1])
        torch.sub(slopes[:, 1:], slopes[:, :-1], out=work)
        torch.sub(scene[1:], scene[:-1], out=spare[1:])
        states = fitted, bounded, edges, moving, changes
        for state, new in zip(states, (scene, scene, slopes, work, spare[1:]), strict=True):
            state.add_(new, alpha=_RELAXATION if step else 1)

        if step < _ROUND:
            seen = scene[some].flatten(1)
            contrast = float(seen.std(1, False).mean() + 0.01 * seen.abs().mean()) + 1e-12
            threshold = _THRESHOLD * contrast
        if step % _ROUND == 0 and 0 < step <= steps - _ROUND and shape[0] > 1:
            usual = float(slopes[:, some].abs().mean()) + 1e-3 * contrast
            alpha = _reweigh(spare[1:].abs_(), usual, weights.time, *_CHANGE)
            beta = _reweigh(work.abs_()[0].lerp_(work[1], 0.5), usual, weights.time, *_MOVING_EDGE)

        space = _FIRST_GUESS * contrast if weights.space is None else weights.space
        slack = _DATA * space / threshold
        term.closest(total.copy_(fitted), dual, pull, slack)
        torch.add(fitted, pull, alpha=2, out=total).mul_(_DATA)
        fitted.mul_(1 - _RELAXATION).sub_(pull, alpha=_RELAXATION)
        least = None if weights.sign > 0 else low * threshold
        torch.clamp(bounded, least, None if weights.sign < 0 else high * threshold, out=spare)
        total.add_(bounded, alpha=_BOUNDS).sub_(spare, alpha=2 * _BOUNDS)
        bounded.lerp_(spare, _RELAXATION)
        _reflect(edges, threshold, 1.0, slopes, spare)
        _spread(_reflect(moving, threshold, beta, work, spare[1:]), 1, slopes)
        _spread(_reflect(changes, threshold, alpha, work[:1], spare[1:])[0], 0, total)
        _spread(slopes[0, :, :-1], 1, total)
        _spread(slopes[1, :, :, :-1], 2, total)

        before = scene[some].clone()
        _filter(total, gains, bases, spare, scene)
        scene, total = total, scene
        moved = float((scene[some] - before).square().mean().sqrt()) / contrast
    return scene.clone(), moved


def _reflect(
    state: Tensor, threshold: float, weight: Tensor | float, out: Tensor, spare: Tensor
) -> Tensor:
    """2 z − s, for z the vectors s (parts, ...) shortened by threshold · weight. s loses its z."""
    torch.addcmul(torch.tensor(1e-30), state[0], state[0], out=spare)
    for part in state[1:]:
        spare.addcmul_(part, part)
    factor = spare.rsqrt_().mul_(weight).mul_(-2 * threshold).add_(1).clamp_(min=-1)
    torch.mul(state, factor, out=out)
    state.mul_(1 - _RELAXATION / 2).sub_(out, alpha=_RELAXATION / 2)
    return out


def _spread(differences: Tensor, axis: int, total: Tensor) -> None:
    """Add the adjoint of taking differences along an axis."""
    total.narrow(axis, 1, differences.shape[axis]).add_(differences)
    total.narrow(axis, 0, differences.shape[axis]).sub_(differences)


def _filter(scene: Tensor, gains: Tensor, bases: list[Tensor], *spare: Tensor) -> Tensor:
    """Multiply a scene's cosine coefficients by `gains`, in place."""
    for time, down, across in (bases, [basis.T for basis in bases]):
        torch.matmul(down, torch.matmul(scene, across.T, out=spare[0]), out=spare[1])
        torch.matmul(time, spare[1].flatten(1), out=scene.flatten(1))
        if time is bases[0]:
            scene.mul_(gains)
    return scene


def _sketch(term: DataTerm, scene: Tensor, blur: Callable[[Tensor], Tensor]) -> None:
    """Fit the coarse modes by steepest descent: under few buckets, ADMM would swing about them."""

    def slope(at: Tensor) -> Tensor:
        term.closest(at, term.zeros(), pull := torch.zeros_like(at), _SKETCH_SLACK)
        return pull

    scene += slope(scene.clone()).mean((1, 2), keepdim=True)
    for _ in range(_SKETCH_STEPS):
        here = slope(scene.clone())
        way = blur(here.clone())
        way -= way.mean((1, 2), keepdim=True)
        gain, left = (float(pull.flatten() @ way.flatten()) for pull in (here, slope(scene + way)))
        if gain > left:
            scene.add_(way, alpha=gain / (gain - left))


def _reweigh(sizes: Tensor, usual: float, factor: float, gain: float, floor: float) -> Tensor:
    """From the mean of `sizes` (K, h, w) over 5 frames and 12×12 pixels."""
    block = min(4, *sizes.shape[1:])
    coarse = functional.avg_pool2d(sizes, block, ceil_mode=True)
    padded = functional.pad(coarse[None], (1, 1, 1, 1, 2, 2), "replicate")
    weights = factor * gain / (floor + functional.avg_pool3d(padded, (5, 3, 3), 1) / usual)
    return functional.interpolate(weights, sizes.shape[1:], mode="bilinear")[0]
