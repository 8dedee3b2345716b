"""Does the scene move while a frame's patterns are shown? Two quick tests of a frozen fit."""

import torch
from torch import Tensor
from torch.nn import functional

from dynghost.inference.choice import choose_solver
from dynghost.inference.likelihood import Fit, Likelihood
from dynghost.inference.solver import Solution, System, along_time
from dynghost.model import motion
from dynghost.model.cache import digest
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig

_SHARPER = 0.01, 0.004
"""The least fall in total variation that counts, under the rates and under the shifts. Frozen
validation scenes reached 0.006 and 0.001."""


def drift(system: System, data: Measurements, prior: Prior, solution: Solution) -> Tensor:
    """Each bucket's delay times the rate at which the solution says that it changes, (C, T, M).

    `data` are those that were solved. A shared `system` holds another recording's.
    """

    def rate(values: Tensor) -> Tensor:
        times = data.frame_times - data.frame_times[0]
        matrix = system.rig.cache(("rates", digest(times)), lambda: _differences(times))
        return along_time(matrix, values)

    if data.one_set and not data.lost:
        return rate(data.values - system.noise(prior) * solution.alpha) * data.delays
    sampling = system.rig.operator.per_frame(data.numbers)
    return system.known(sampling.forward(rate(solution.mean(slice(None))).float()) * data.delays)


def _differences(times: Tensor) -> Tensor:
    """The matrix that gives the rates of change of values at these times, (T, T)."""
    return torch.gradient(torch.ones_like(times).diag(), spacing=(times,), dim=0)[0]


def slope(likelihood: Likelihood, frozen: Fit) -> float:
    """Of the buckets against their `drift`, by generalised least squares.

    It is 1 under sequential timing and 0 under frozen; also 0 unless it is 3 standard errors.
    """
    prior, along, changes = frozen.prior, 0.0, []
    if len(likelihood.solvers[0].data) < 2:
        return 0.0
    for system, solution in zip(likelihood.solvers, likelihood.solutions(prior), strict=True):
        changes.append((system, change := drift(system, system.data, prior, solution)))
        along += float((solution.alpha * change).sum())
    across = sum(system.form(prior, change) for system, change in changes if along > 0)
    return along / across if along**2 > 9 * frozen.amplitude * across > 0 else 0.0


def ripples(rig: Rig, data: Measurements, prior: Prior) -> bool:
    """True if taking the drift out of the buckets of coherent patterns makes the frames cleaner.

    Their delays move fine detail against coarse. A Gaussian prior is blind to such phases, but
    they leave ripples beside every edge, which total variation sees.
    """
    data = data.brightest(4)
    solver, unit = choose_solver(rig, data, prior, False), float(data.light().max())
    solution = solver.solve(prior, data.values)
    frames = rig.frames(solution.mean(slice(None))[0] / unit)
    if min(rig.shape) < 8 or not (size := float(frames.abs().max())):
        return False
    # Frames that are far apart give the rate better by their shift than by their difference.
    shrink = max(1, min(rig.shape) // 64)
    small = functional.avg_pool2d(frames / size, shrink)
    shift = motion.between(small.unfold(0, 2, 1).movedim(-1, 1), torch.ones(small.shape[1:]))
    slopes = torch.stack(torch.gradient(frames, dim=(1, 2)), -1)
    rates = rig.coefficients(slopes @ -(shrink * shift.mean(0))) * unit
    moved = rig.operator.per_frame(data.numbers).forward(rates) * data.delays
    drifts = torch.stack([drift(solver, data, prior, solution)[0], moved])
    # Less than all of it, since part of any estimated rate is error.
    changes = rig.frames(solver.solve(prior, drifts).mean(slice(None)) * (0.7 / unit))
    pictures = torch.stack([frames, *(frames - changes)]) / size
    variation = pictures.diff(dim=2)[..., 1:].hypot(pictures.diff(dim=3)[:, :, 1:]).sum((1, 2, 3))
    return bool((variation[1:] < (1 - torch.tensor(_SHARPER)) * variation[0]).any())
