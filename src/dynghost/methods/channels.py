"""Several channels through one method: together where it has a prior, or else one by one."""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor

from dynghost import progress
from dynghost.inference.components import Components, find_components
from dynghost.inference.gaps import filled
from dynghost.inference.guidance import guided
from dynghost.inference.leftover import FEW_NODES, Leftover
from dynghost.inference.posterior import Posterior
from dynghost.methods.base import Estimate, Method, PerChannel
from dynghost.methods.flashes import alike
from dynghost.methods.gp import GaussianProcess, guarded, joined
from dynghost.model.channels import Channels
from dynghost.model.measurements import Measurements

_ALL = slice(None)
_FEW, _UNRELATED = 4, 0.27
"""Photographs' colours have under 0.05 of their brightness's detail, and drawn scenes' up to 0.4.
Past this share, up to so many channels had less error one by one."""
_STRONG = 0.5
"""Of more channels, up to two other components of this strength get the network too."""
_NOISE_MARGIN = 1.5
"""A channel's noise is taken to be at most this many times what was found."""


def reconstruct_channels(method: Method, channels: Channels, timing: str) -> Estimate:
    """Frames (T, H, W, C).

    Under `gp` and `unrolled`, the method itself makes only the channels' brightness. That guides
    gp on their other components, so the whole takes little longer than one channel does.
    """
    if not isinstance(method, GaussianProcess):
        return stacked(_each(method.signed() if channels.quadratures else method, channels, timing))
    dead, channels = dead_in(channels), filled(method.rig, channels)
    components = find_components(method.rig, channels)
    runs = alike_in_colour(method, channels, components)
    if len(runs) == 1:
        return _together(method, channels, components, timing, dead)
    found, length = [], len(channels.data)
    for frames in runs:
        with progress.stage(frames.start / length, frames.stop / length):
            some = channels.select(frames)
            found.append(_together(method, some, find_components(method.rig, some), timing, dead))
    return joined(found)


def alike_in_colour(
    method: GaussianProcess, channels: Channels, components: Components
) -> list[slice]:
    """Split frames where one of a few colours goes on or off, since the components change there."""
    length = len(channels.data)
    if components.signed or components.leftover:
        return [slice(0, length)]
    channels = channels.less(components.offset)
    whole = torch.tensor(method.brightness(channels.summed(components.weights[0])))
    starts = set[int]()
    for channel in range(channels.count):
        shares = torch.tensor(method.brightness(channels.single(channel))) / whole
        starts |= {run.start for run in alike(shares.where(whole > 0, math.nan).tolist())}
    return [slice(*ends) for ends in itertools.pairwise([*sorted(starts), length])]


def _together(
    method: GaussianProcess, channels: Channels, components: Components, timing: str, dead: Tensor
) -> Estimate:
    """Frames (T, H, W, C) whose channels have these components throughout."""
    channels = channels.less(components.offset)
    if _are_unrelated(method, channels, components):
        same = torch.eye(channels.count, dtype=torch.float64)
        components = components._replace(weights=same, loadings=same, guessed=0 * same[0])
        return recombined(method, channels, components, _each(method, channels, timing), _ALL, dead)
    data = channels.summed(components.weights[0])
    with progress.stage(0, 0.7):
        first = _sharpened(method, data, timing, components.signed)
    parts, count = [first], len(components.weights)
    guide = first.frames if lends_edges(method, components) else None
    for number, weights in enumerate(components.weights[1:], 1):
        with progress.stage(0.7 + 0.3 * (number - 1) / count, 0.7 + 0.3 * number / count):
            own, pieces = channels.summed(weights), []
            for frames in alike(method.brightness(data)):
                posterior = method.fit(own.select(frames), first.timing)
                pieces.append(
                    fainter(method, posterior, guide if guide is None else guide[frames], _ALL)
                )
            parts.append(found := joined(pieces))
            strong = number <= 2 and components.strengths[number] > _STRONG
            if strong and channels.count > _FEW and _has_network(method):
                # Its own edges need not be the guide's. Their errors differ, so the mean is best.
                other = _sharpened(method, own, first.timing, True).frames
                parts[-1] = replace(found, frames=(found.frames + other) / 2)
    return recombined(method, channels, components, parts, _ALL, dead)


def _each(method: Method, channels: Channels, timing: str) -> list[Estimate]:
    found = []
    for channel in range(count := channels.count):
        with progress.stage(channel / count, (channel + 1) / count):
            found.append(method(channels.single(channel), timing))
    return found


def _has_network(method: GaussianProcess) -> bool:
    return type(method) is not GaussianProcess


def lends_edges(method: GaussianProcess, components: Components) -> bool:
    """gp's own frames have no edges to lend, and a signed scene's other parts don't follow them."""
    return _has_network(method) and not components.signed


def _are_unrelated(method: GaussianProcess, channels: Channels, components: Components) -> bool:
    """True for a few channels of light that show different things, as two dyes may.

    The network then gains more from each being dark in places than from their sum's lesser noise.
    """
    few = 1 < channels.count <= _FEW and not components.signed
    first, others = components.strengths[0].clamp(min=1), components.strengths[1:].sum()
    return few and _has_network(method) and bool(others > _UNRELATED * first)


def fainter(
    method: GaussianProcess, posterior: Posterior, guide: Tensor | None, frames: slice
) -> Estimate:
    """Some frames of one of the fainter components."""
    posterior.nodes = FEW_NODES
    found = method.plain(posterior, frames if guide is None else _ALL)
    if frames == _ALL:
        kept = guarded(found, posterior, lambda other: method.plain(other, _ALL).frames)
        # Where a plain inverse beat the prior, a guide would only smooth away what that saved.
        found, guide = kept, guide if kept.frames is found.frames else None
    elif guide is not None:
        found = replace(method.checked(posterior, frames), frames=found.frames)
    if guide is None:
        return found
    return replace(found, frames=guided(posterior, found.frames, guide)[frames])


def dead_in(channels: Channels) -> Tensor:
    """(C,): True for one that has lost every bucket, unlike the others."""
    dead = channels.data.values.isnan().flatten(1).all(1)
    return dead & ~dead.all()


def _sharpened(method: GaussianProcess, data: Measurements, timing: str, signed: bool) -> Estimate:
    """One component through the method itself."""
    lift = lift_for(method, data) if signed else 0.0
    return lowered(method(lifted(method, data, lift), timing), lift)


def lift_for(method: GaussianProcess, data: Measurements) -> float:
    """A level that keeps a signed scene well above zero, where a network would cut it off."""
    if not _has_network(method):
        return 0.0
    frames = method.rig.frames(method.fit(data, "frozen").coefficients()[:, 0])
    return max(0.0, float(0.25 * frames.abs().max() - 1.25 * frames.min()))


def lifted(method: Method, data: Measurements, lift: float) -> Measurements:
    if not lift:
        return data
    return data.with_values(data.values + lift * method.schedule.operator.totals[data.numbers])


def lowered(found: Estimate, lift: float) -> Estimate:
    return replace(found, frames=found.frames - lift) if lift else found


def recombined(
    method: GaussianProcess,
    channels: Channels,
    components: Components,
    parts: list[Estimate],
    which: slice,
    dead: Tensor,
) -> Estimate:
    """The channels' frames, from those of their components. The checks are the first's."""
    first, data, (weights, loadings, *_) = parts[0], channels.data, components
    factor = _noise_factor(channels, components, parts)
    frames = torch.stack([part.frames for part in parts], -1) @ loadings.T.float()
    offset = components.offset + loadings @ loadings.new_tensor([part.offset for part in parts])
    rest = None
    if components.leftover:
        most = None
        if not math.isnan(factor) or method.rig.operator.orthogonal:
            most = _NOISE_MARGIN * components.usual_noise * (0 if math.isnan(factor) else factor)
        left = data.values - torch.tensordot(loadings, torch.tensordot(weights, data.values, 1), 1)
        rest = Leftover(method.rig, data.with_values(left), first.timing == "sequential", most)
        for members, pictures in rest.frames(which):
            frames.index_add_(3, members, pictures)
        offset = offset + rest.offset
    deviations = [part.std for part in parts if part.std]

    def std() -> Tensor:
        errors = torch.stack([each() for each in deviations], -1)
        unknown, errors = errors.isinf().any(-1, keepdim=True), errors.nan_to_num(0, 0)
        # Float32 can't hold the squares of extreme units.
        sizes = errors.amax((0, 1, 2)).double() * loadings
        units = sizes.abs().amax(1).clamp(min=1e-300)
        shares = errors / errors.amax((0, 1, 2)).clamp(min=1e-37)
        total = (shares.square() @ (sizes.T / units).square().float()).sqrt_().mul_(units.float())
        for members, more in rest.errors(which) if rest else ():
            total[..., members] = total[..., members].hypot(more)
        detail = first.frames.double().std((1, 2), correction=0)[:, None, None, None]
        total = total.hypot((detail * components.guessed * loadings[:, 0]).float())
        return total.masked_fill_(unknown | dead, math.inf)

    facts = PerChannel(components.noise * factor, offset)
    return replace(first, frames=frames, std=std, channels=facts)


def _noise_factor(channels: Channels, components: Components, parts: list[Estimate]) -> float:
    """The noise that the components' own fits find, over that of the sample. NaN if none can."""
    if channels.noise is not None and not channels.data.at_most:
        return 1.0
    found = components.noise.new_tensor([part.noise_std for part in parts])
    expected = (components.weights * components.noise).norm(dim=1)
    return float((found / expected.clamp(min=1e-300)).nanquantile(0.5))


def stacked(each: list[Estimate]) -> Estimate:
    """Channels that were reconstructed one by one. Such methods have no `std` or `misfit`."""
    noise = [math.nan if part.noise_std is None else part.noise_std for part in each]
    facts = (torch.tensor(v, dtype=torch.float64) for v in (noise, [p.offset for p in each]))
    doubts = [part.doubts for part in each]
    return Estimate(
        torch.stack([part.frames for part in each], -1),
        noise_std=each[0].noise_std,
        doubts=lambda: [doubt for own in doubts for doubt in own()],
        channels=PerChannel(*facts),
    )
