"""ADMM for  min ‖A x − b‖² / 2μ + Σ |∇x| + Σ α |∂ₜx| + Σ β |∇∂ₜx|,  in primal–dual form.

Each term has a dual y, of the shape of its differences D x. An iteration adds ρ times the first
differences to their y, or ρ² times the second, and cuts y back to its term's weight. The scene then
moves by −P⁻¹ Σ Dᵀ y, with P = (1 + ρ Lₜ)(1 + ρ Lᵥ)(1 + ρ Lₕ) for the Laplacians L along the axes.
Plain ADMM's P lacks the products of Lᵥ and Lₕ. A larger one is safe (Chambolle and Pock, 2011), and
this one's inverse is a short filter along each axis.

α and β are inverse to the local size of their terms, so that the still parts of a scene gather
the buckets of many frames, and the moving parts don't. The numbers here were chosen by the MSE on
validation scenes, under seven kinds of pattern.
"""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dynghost import progress
from dynghost.methods.solvers.data_term import DataTerm, dot
from dynghost.methods.solvers.smoothing import local_mean, smoother

_CHANGE, _MOVING_EDGE = (0.8, 0.1), (1.7, 0.2)
"""α and β are a / (ε + their term's local size over the mean gradient), with these (a, ε)."""
_PACE, _MOST_SLACK = 0.175, 5.0
"""The cost is scaled, which sets the length of the steps and not the minimum. The scale is this
share of √(ρ · contrast · height of the edges), so that a point of light grows quickly too; but no
less than μ over the second number, or the buckets would hardly pull."""
_GROWING = 6
"""After this many rounds the scale may only double, and then grow ever less: it has a bound."""
_REACH = 5.0
"""The most that the differences' duals tend to pull on a pixel, over the scale."""
_RATES, _SIDE = (0.4, 0.8), 160
"""ρ is the frame's side over this, within these. Wide shapes settle sooner with more, and points
with less."""
_BOUNDS = 0.05
"""The step of the dual for the sign."""
_FIRST_GUESS = 0.01
"""μ over the contrast, while it is unknown. With none, the weakest patterns would amplify noise."""
_RELAXATION = 1.8
_BLUR, _BLUR_IN_TIME, _SKETCH_STEPS, _SKETCH_SLACK = 8, 0.7, 3, 0.03
"""The first sketch reaches squared frequencies of `_BLUR` times the buckets a pixel."""
_ROUNDS = 2, 3, 5, 5, 5, 10
"""Iterations from one renewal of the weights to the next. The last repeats."""
_SWING = 6
"""Rounds in which a few points of light swing about their minimum, and hardly settle."""
_EVEN_ROUNDS = 2
"""In these, α and β are the same everywhere."""


class Weights(NamedTuple):
    """μ in the scene's units or None, a factor on α and β, and the scene's sign or 0 for both."""

    space: float | None
    time: float = 1.0
    sign: int = 0


class _Limits(NamedTuple):
    """How far each dual may go in one round."""

    edges: float
    moving: Tensor
    changes: tuple[Tensor, Tensor]
    pixels: tuple[Tensor | None, Tensor | None]


class Descent:
    """The way to the minimum, which can be taken up again under other weights.

    All work is in place: on large scenes, fresh memory costs more than the arithmetic.

    Args:
        term: The buckets.
        dark: (h, w). It weighs a further term Σ dark · |x|, which holds pixels that get no light.

    Attributes:
        moved: The RMS of the scene's last step, over its contrast.
    """

    def __init__(self, term: DataTerm, dark: Tensor) -> None:
        self.term, self.dark, self.moved = term, dark, math.inf
        # The scene, and the duals of its pixels and its two slopes.
        self._frames = dark.new_zeros(4, *term.shape)
        # The duals of their changes in time, between two frames of zeros.
        self._changes = dark.new_zeros(3, term.shape[0] + 1, *term.shape[1:])
        self._dual, self._scale, self._rounds = term.zeros(), 1.0, 0
        self._rate = min(max(math.sqrt(dark.numel()) / _SIDE, _RATES[0]), _RATES[1])
        self._some = slice(None, None, term.shape[0] // 8 + 1)
        _sketch(term, self._frames[0])

    def branch(self, term: DataTerm) -> "Descent":
        """A copy that goes on under `term`, which may have more frames at both ends."""
        other, length = copy.copy(self), self.term.shape[0]
        margin = (term.shape[0] - length) // 2
        other.term, other._dual = term, self._dual.clone()
        other._frames = self._frames[:, torch.arange(-margin, length + margin).clamp(0, length - 1)]
        other._changes = functional.pad(self._changes, (0, 0, 0, 0, margin, margin))
        return other

    def run(self, weights: Weights, steps: int, settled: float = 0.0) -> Tensor:
        """The scene (K, h, w), that many iterations on, or once it has `moved` under `settled`."""
        scene, room, done = self._frames[0], self._frames.new_zeros(7, *self.term.shape), 0
        (ahead, estimate), pull = room[:2].copy_(scene), self.term.adjoint(self._dual)
        iterate, last = self._iteration(room, pull), deque[Tensor](maxlen=_SWING)
        while done < steps:
            progress.report(done / steps)
            length = _ROUNDS[min(self._rounds, len(_ROUNDS) - 1)]
            length = length if steps - done >= 1.5 * length else steps - done
            seen = estimate[self._some].flatten(1)
            contrast = float(seen.std(1, False).mean() + 0.01 * seen.abs().mean()) + 1e-12
            limits, slack = self._renew(weights, contrast, room, pull)
            ascend = self.term.ascent(self._dual, pull, slack, _RELAXATION)
            with torch.inference_mode():  # Its operations start sooner, which small scenes feel.
                for _ in range(length):
                    ascend(ahead)
                    way = iterate(limits)
            # The relaxed scene overshoots to either side in turn, and a scale that followed it
            # could feed that.
            torch.lerp(scene, ahead, (1 - _RELAXATION) / (2 - _RELAXATION), out=estimate)
            self._rounds, done = self._rounds + 1, done + length
            self.moved = float(way[self._some].square().mean().sqrt()) / max(contrast, self._scale)
            if done > _SWING * _ROUNDS[-1]:
                last.append(estimate.clone())
            if self.moved < settled and self._rounds >= len(_ROUNDS):
                break
        if len(last) == _SWING and _swings(path := torch.stack(list(last))):
            return path.mean(0)
        return estimate.clone()

    def _renew(
        self, weights: Weights, contrast: float, room: Tensor, pull: Tensor
    ) -> tuple[_Limits, float]:
        """The limits that suit the scene in `room[1]`, and the slack of the buckets."""
        scene, slopes, work, gaps = room[1], room[3:5], room[5:, 1:], room[2, 1:]
        torch.sub(*_ends(scene, 1), out=slopes[0, :, :-1])
        torch.sub(*_ends(scene, 2), out=slopes[1, :, :, :-1])
        sizes = slopes[:, self._some].abs()
        usual = float(sizes.mean()) + 1e-3 * contrast
        height = dot(sizes, sizes) / (usual * sizes.numel()) + 0.01 * contrast
        space = _FIRST_GUESS * contrast if weights.space is None else weights.space
        most = self._scale * (1 + (_GROWING / self._rounds) ** 2) if self._rounds else math.inf
        wanted = _PACE * math.sqrt(self._rate * contrast * height)
        scale = max(min(wanted, most), space / _MOST_SLACK)
        # What the buckets pull beyond the other terms' reach is a swing, which must not grow.
        balanced = _REACH * self._scale / (math.sqrt(dot(pull, pull) / pull.numel()) + 1e-30)
        for duals in (self._frames[2:], self._changes):
            duals.mul_(scale / self._scale)
        for duals in (self._frames[1], self._dual, pull):
            duals.mul_(1 + min(balanced, 1) * (scale / self._scale - 1))
        self._scale, factor = scale, weights.time * scale

        if self._rounds < _EVEN_ROUNDS or len(scene) == 1:
            even = (factor * a / (1 + floor) for a, floor in (_CHANGE, _MOVING_EDGE))
            alpha, beta = map(scene.new_tensor, even)
        else:
            alpha = _reweigh(torch.sub(*_ends(scene, 0), out=gaps).abs_(), usual, factor, *_CHANGE)
            torch.sub(*_ends(slopes, 1), out=work).abs_()
            beta = _reweigh(work[0].lerp_(work[1], 0.5), usual, factor, *_MOVING_EDGE)
        dark = self.dark * (scale / _BOUNDS)
        pixels = None if weights.sign > 0 else -dark, None if weights.sign < 0 else dark
        return _Limits(scale, beta, (-alpha, alpha), pixels), space / scale

    def _iteration(self, room: Tensor, pull: Tensor) -> Callable[[_Limits], Tensor]:
        """All of one but the buckets' part, with its views made once. It gives the scene's step.

        The duals see `room[0]`, the scene twice as far along that step.
        """
        scene, pixels, edges = self._frames[0], self._frames[1], self._frames[2:]
        changes, moving = self._changes[0, 1:-1], self._changes[1:, 1:-1]
        (ahead, total, spare), slopes, work = room[:3], room[3:5], room[5:, 1:]
        gaps, parts = spare[1:], (slopes[0, :, :-1], slopes[1, :, :, :-1])
        in_time, *in_space = (_ends(ahead, axis) for axis in range(3))
        slopes_in_time, totals = _ends(slopes, 1), (_ends(total, 1), _ends(total, 2))
        next_change, last_change = _ends(self._changes[0], 0)
        next_moving, last_moving = _ends(self._changes[1:], 1)
        solve = smoother([rate := self._rate] * 3, 1, total, spare)

        def iterate(limits: _Limits) -> Tensor:
            pixels.lerp_(torch.add(pixels, ahead, out=spare).clamp_(*limits.pixels), _RELAXATION)
            torch.add(pull, pixels, alpha=_BOUNDS, out=total)
            for ends, part in zip(in_space, parts, strict=True):
                torch.sub(*ends, out=part)
            if len(gaps):
                torch.add(changes, torch.sub(*in_time, out=gaps), alpha=rate, out=gaps)
                changes.lerp_(gaps.clamp_(*limits.changes), _RELAXATION)
                total.add_(last_change).sub_(next_change)
                _cut(moving, torch.sub(*slopes_in_time, out=work), limits.moving, gaps, rate**2)
            _cut(edges, slopes, limits.edges, spare, rate)
            torch.add(edges, last_moving, out=slopes).sub_(next_moving)
            for (later, earlier), part in zip(totals, parts, strict=True):
                later.add_(part)
                earlier.sub_(part)
            way = solve()
            torch.add(scene, way, alpha=-2 / (1 + _BOUNDS), out=ahead)
            scene.sub_(way, alpha=_RELAXATION / (1 + _BOUNDS))
            return way

        return iterate


def _ends(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Without the first along an axis, and without the last."""
    count = values.shape[axis] - 1
    return values.narrow(axis, 1, count), values.narrow(axis, 0, count)


def _swings(scenes: Tensor) -> bool:
    """True if they end nearer to their start than half the way that they went."""
    steps = scenes.diff(dim=0).flatten(1)
    return bool(2 * steps.sum(0).norm() < steps.norm(dim=1).sum())


def _cut(
    dual: Tensor, differences: Tensor, weight: Tensor | float, spare: Tensor, rate: float
) -> None:
    """Add differences (2, ...) to their dual at this `rate`, and cut it to the length `weight`."""
    down, across = torch.add(dual, differences, alpha=rate, out=differences)
    torch.mul(down, down, out=spare).addcmul_(across, across).rsqrt_().mul_(weight).clamp_(max=1)
    dual.lerp_(differences.mul_(spare), _RELAXATION)


def _sketch(term: DataTerm, scene: Tensor) -> None:
    """Fit the levels, and then the coarse modes: under few buckets, ADMM would swing about them."""
    strength, slope = scene.numel() / (_BLUR * term.zeros().numel()), torch.empty_like(scene)
    blur = smoother((_BLUR_IN_TIME, strength, strength), 2, slope, torch.empty_like(scene))
    metric, residual = term.metric(_SKETCH_SLACK), term.residual(scene)
    # One level for all comes first, since the buckets may say little of a frame at either end.
    for axes in ((0, 1, 2), (1, 2), *[()] * _SKETCH_STEPS):
        slope.copy_(term.adjoint(even := metric(residual)[0]))
        if axes:
            way = slope.copy_(slope.mean(axes, keepdim=True))
        else:
            way = blur()
            way -= way.mean((1, 2), keepdim=True)
        buckets = term.forward(way)
        if (curvature := metric(buckets)[1]) > 1e-30:
            length = dot(buckets, even) / curvature
            scene.add_(way, alpha=length)
            residual.sub_(buckets, alpha=length)


def _reweigh(sizes: Tensor, usual: float, factor: float, gain: float, floor: float) -> Tensor:
    near, enlarge = local_mean(sizes)
    return enlarge(near.add_(floor * usual).reciprocal_().mul_(factor * gain * usual))
