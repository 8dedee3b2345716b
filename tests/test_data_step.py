"""The network's physics: its data step, preconditioners and sweeps, against linear algebra."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dynghost.detectors import Readings
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled.data_step import data_step
from dynghost.methods.unrolled.memory import Recall
from dynghost.methods.unrolled.method import Unrolled
from dynghost.methods.unrolled.network import Sizes
from dynghost.methods.unrolled.problem import Problem
from dynghost.methods.unrolled.start import Start
from dynghost.methods.unrolled.sweep import sweep
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import load_patterns
from dynghost.scenes.showcase import pendulum

SIZES = Sizes(fine_width=8, middle_width=8, coarse_width=8, sharp_width=8, memory_width=8)
CHANGING = [
    "cosine:size=16,count=24,order=video",
    "stone:size=16,count=32,sets=8",
    "random:size=16,count=30,sets=3",
]


def start(spec, scene, lost=0.0, noise=0.02, timing="frozen"):
    schedule, generator = load_patterns(spec).quickest(), torch.Generator().manual_seed(0)
    light = schedule.forward(torch.as_tensor(scene).double())
    light += noise * torch.randn(light.shape, generator=generator)
    light[torch.rand(light.shape, generator=generator) < lost] = torch.nan
    grid = SIZES.grid(Rig(schedule, rough=True))
    data = Measurements.of(Readings(light), schedule)
    return Start(grid, Posterior.fitted(grid.rig, data, timing, False), slice(None))


@pytest.mark.parametrize("lost", [0, 0.1])
@pytest.mark.parametrize(
    "spec", ["speckle:size=16,count=30", "hadamard:size=16,count=30", *CHANGING]
)
def test_the_data_step_converges_to_the_textbook_update(spec, lost):
    begun = start(spec, pendulum(4, 16), lost, noise=0.2)
    buckets, seen = begun.problem(slice(None), 1.0).buckets, begun.data.seen.flatten()
    frames, size = torch.rand(2, 1, 4, 16, 16, generator=torch.Generator().manual_seed(1))
    units = torch.eye(1024).view(-1, 4, 16, 16)
    a = buckets.sampling.forward(units).flatten(1).T[seen].double()
    c = buckets.own(size + 0.5)(units).flatten(1).double()
    residual, noise = (
        part.flatten()[seen].double() for part in (buckets.residual(frames), buckets.noise)
    )
    exact = c @ a.T @ torch.linalg.solve(a @ c @ a.T + noise.diag(), residual)
    found = data_step(frames, buckets, buckets.own(size + 0.5), 60).flatten()
    assert (found - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize(
    ("spec", "timing"), [("random:size=16,count=100", "frozen"), (CHANGING[1], "sequential")]
)
def test_joined_windows_are_each_solved_as_alone_whatever_they_lost(spec, timing):
    starts = (start(spec, pendulum(4, 16), lost, timing=timing) for lost in (0.2, 0, 0.05))
    parts = [begun.problem(slice(None), 1.0) for begun in starts]
    network = Unrolled(SIZES)
    with torch.no_grad():
        together, alone = network(Problem.join(parts))[0], [network(part)[0] for part in parts]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=0)


def test_a_sweep_gathers_every_cosine_that_it_has_met_until_it_is_told_to_forget():
    scene = pendulum(1, 16).repeat(40, 0)
    begun = start(CHANGING[0], scene, noise=0)
    problem, blank = begun.problem(slice(None), 1.0), torch.zeros(1, 40, 16, 16)
    buckets = replace(problem.alone, noise=0 * problem.alone.noise)
    stay, frames = blank + 1, torch.arange(40)
    stay[:, 30] = 0
    found = sweep(blank, stay, None, buckets, problem.each, None)[0]
    for met in (frames[:30], frames[30:31], frames[30:]):
        a = begun.grid.rig.schedule.operator.take(begun.data.numbers[met].unique()).flatten(1)
        known = torch.linalg.pinv(a) @ a @ torch.from_numpy(scene[0]).flatten()
        np.testing.assert_allclose(found[met[-1]].flatten(), known, atol=0.01)


def test_a_sweep_carries_the_picture_along_the_flow():
    problem = start(CHANGING[0], pendulum(3, 16)).problem(slice(None), 1.0)
    first, ones = torch.rand(1, 1, 16, 16), torch.ones(1, 3, 16, 16)
    steps = torch.tensor([2 * 2 / 16, 0]).expand(1, 3, 16, 16, 2)
    unheeded = replace(problem.alone, noise=1e20 * problem.alone.noise)
    found = sweep(0 * ones, 0 * ones, (ones, steps), unheeded, problem.each, first)
    torch.testing.assert_close(found[0, 2, :, :10], first[0, 0, :, 6:], atol=1e-5, rtol=0)


@pytest.mark.parametrize("spec", CHANGING)
def test_a_stream_is_trained_on_many_frames_at_once_just_as_it_runs_one_by_one(spec):
    begun, memory = start(spec, pendulum(11, 16), lost=0.05), Unrolled(SIZES).live_memory
    following, recall = begun.following(1.0), Recall()
    with torch.no_grad():
        for weights in memory.levels.parameters():
            weights.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        whole = memory(begun.problem(slice(None), 1.0))
        each = [memory(following(begun.data.select(slice(t, t + 1))), recall) for t in range(11)]
    for together, parts in zip(whole, zip(*each, strict=True), strict=True):
        torch.testing.assert_close(together, torch.cat(parts, 1), atol=0.01, rtol=0)


@pytest.mark.parametrize("noise", [0.01, 1.0, 30.0])
def test_under_one_set_the_preconditioner_is_about_the_inverse(noise):
    begun = start("speckle:size=16,count=30", pendulum(1, 16), noise=noise)
    buckets, units = begun.problem(slice(None), 1.0).buckets, torch.eye(30)[None]
    errors = buckets.sampling.forward(buckets.even(buckets.sampling.adjoint(units)))
    values = torch.linalg.eigvals(buckets.preconditioner(0.3 * errors + units * buckets.noise)).real
    assert 0.8 < values.min() <= values.max() < 1.25
