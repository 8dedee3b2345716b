"""Patterns that change: each region's motion, and what is kept and forgotten."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.data import brick

import dynghost
from dynghost.detectors import Readings
from dynghost.methods.unrolled.data_step import Buckets
from dynghost.methods.unrolled.preconditioner import Preconditioner
from dynghost.methods.unrolled.remembered import RememberedBuckets
from dynghost.model import motion
from dynghost.model.exposure import CrossFade
from dynghost.model.flow import Flow, warp
from dynghost.model.measurements import Measurements
from dynghost.patterns import load_patterns
from dynghost.scenes.showcase import pendulum

FIXED = "hadamard:size=64,count=64"
VIDEO = f"{FIXED},order=video"


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def errors(frames, truth):
    return np.square(np.asarray(frames) - truth).mean((1, 2))


def test_two_halves_that_move_apart_each_get_their_own_flow():
    texture = ndimage.gaussian_filter(noise(64, 64).numpy(), 3, mode="wrap") + 0.5
    up, down = (ndimage.shift(texture, (step, 0), mode="grid-wrap") for step in (-1.5, 1.0))
    frames = torch.tensor(np.stack([texture, np.hstack([up[:, :32], down[:, 32:]])]))[None]
    flow = Flow.of(frames, (32, 32), 4)
    came_from = 32 * flow.steps[0, 0, 6:-6, :, 1]
    assert float(came_from[:, 3:11].median()) == pytest.approx(1.5, rel=0.3)
    assert float(came_from[:, -11:-3].median()) == pytest.approx(-1.0, rel=0.3)
    moved = warp(frames[:, :1], flow.at((64, 64)))
    assert (moved - frames[:, 1:]).std() < 0.4 * frames.diff(dim=1).std()


@pytest.mark.parametrize("panning", [False, True])
def test_a_pan_shifts_the_whole_frame_and_a_passing_object_does_not(panning):
    ground = ndimage.gaussian_filter(noise(48, 48).numpy(), 1.5, mode="wrap")
    frames = torch.tensor(np.stack([np.roll(ground, t * panning, 1) for t in range(5)]))[None]
    for t in range(0 if panning else 5):
        frames[0, t, 16:30, 14 + t : 28 + t] = 2
    shifts = motion.Shifts(torch.tensor([[[0, t - 2.0] for t in range(5)]]), frames.shape)
    assert motion.or_none(frames, shifts).offsets.equal(shifts.offsets * panning)


def test_a_change_of_exposure_is_not_motion():
    frames = noise(1, 1, 32, 32).abs() * torch.tensor([1.0, 0.5])[:, None, None]
    assert Flow.of(frames, (16, 16), 3).steps.abs().max() < 1e-4


def test_carrying_has_an_adjoint_which_is_its_gradient_and_keeps_the_variance_at_rest():
    flow, a, b = (
        Flow(0.2 * noise(2, 4, 3, 3, 2)),
        noise(2, 5, 9, 7, seed=1),
        noise(2, 5, 9, 7, seed=2),
    )
    product, back = (flow.carry(a.requires_grad_(), 3.0) * b).sum(), flow.carry(b, 3.0, True)
    assert product.item() == pytest.approx((a * back).sum().item(), rel=1e-4)
    torch.testing.assert_close(torch.autograd.grad(product, a)[0], back)
    rest = Flow(torch.zeros(1, 9, 2, 2, 2)).carry(noise(1, 10, 100, 100), 3.0)[0].flatten(1)
    lags = np.abs(np.subtract.outer(range(10), range(10)))
    np.testing.assert_allclose(rest.cov(), np.exp(-lags / 3), atol=0.05)


def test_a_cross_fade_is_each_pattern_on_the_scene_at_its_own_time():
    schedule, frames = load_patterns("stone:size=8,count=16,sets=4"), noise(1, 3, 8, 8).double()
    data = Measurements.of(Readings(torch.zeros(3, 16).double()), schedule)
    fade, times = CrossFade(schedule.operator, data), data.times(True).flatten().numpy()
    scenes = np.array([np.interp(times, range(3), pixel) for pixel in frames[0].flatten(1).T]).T
    patterns = schedule.operator.patterns[data.numbers.flatten()].flatten(1).numpy()
    np.testing.assert_allclose(
        fade.forward(frames).flatten(), (patterns * scenes).sum(1), atol=1e-9
    )
    buckets = noise(1, 3, 16, seed=1).double()
    assert float((fade.forward(frames) * buckets).sum()) == pytest.approx(
        float((frames * fade.adjoint(buckets)).sum())
    )


def test_detail_is_gathered_on_both_sides_of_a_cut():
    before = pendulum(1, 64).repeat(24, 0)
    truth = np.concatenate([before, before[:, ::-1].swapaxes(1, 2)])
    video, fixed = (
        errors(dynghost.reconstruct(dynghost.simulate(truth, spec, snr=50)).frames, truth)
        for spec in (VIDEO, FIXED)
    )
    assert (video < fixed).all()
    assert video[[20, 27]].max() < 1.25 * video[[5, 42]].mean()


def test_push_gathers_detail_that_one_set_cannot():
    truth, found = pendulum(40, 64), []
    for spec in (VIDEO, FIXED):
        camera, made = dynghost.Reconstructor(spec), dynghost.simulate(truth, spec, snr=50)
        found.append(errors([camera.push(row).frames for row in made.buckets], truth))
    video, fixed = found
    assert video[-8:].mean() < 0.85 * min(fixed[-8:].mean(), video[0])


@pytest.mark.parametrize(
    ("spec", "faults"),
    [
        ("random:size=32,count=64,sets=4", {}),
        ("speckle:size=48,count=100,sets=2", {"lost": 0.1}),
    ],
)
def test_push_under_a_few_sets_is_near_a_recording_that_ends_at_each_frame(spec, faults):
    made = dynghost.simulate("shapes", spec, frames=12, snr=50, speed=0.4, seed=5, **faults)
    camera = dynghost.Reconstructor(spec)
    pushed = [camera.push(row).frames for row in made.buckets]
    ends = [camera(made.buckets[: t + 1]).frames[-1] for t in range(8, 12)]
    assert errors(pushed, made.truth)[8:].mean() < 1.5 * errors(ends, made.truth[8:]).mean()


def test_push_under_a_few_sets_outlasts_a_gap_and_may_begin_to_hurry():
    spec, truth = "random:size=32,count=64,sets=4", pendulum(1, 32).repeat(26, 0)
    camera, buckets = dynghost.Reconstructor(spec), dynghost.simulate(truth, spec, snr=50).buckets
    buckets[6:16] = np.nan
    frames = [camera.push(row, hurry=t >= 20).frames for t, row in enumerate(buckets)]
    np.testing.assert_array_equal(frames[15], frames[5])
    found = errors(frames, truth)
    assert found[19:].max() < 0.8 * found[0]


def test_push_keeps_detail_for_hundreds_of_frames_and_follows_the_light():
    truth = pendulum(1, 32).repeat(260, 0) * np.repeat([1, 10, 0.5], [200, 30, 30])[:, None, None]
    spec = "cosine:size=32,count=24,order=video"
    camera, made = dynghost.Reconstructor(spec), dynghost.simulate(truth, spec)
    found = errors([camera.push(row).frames for row in made.buckets], truth) / truth.var((1, 2))
    assert found[40:200].max() < 0.6 * found[0]
    assert found[200:].max() < 1.5 * found[0]


def test_push_shows_the_first_frame_after_noisy_darkness():
    truth = pendulum(1, 32).repeat(38, 0) * (np.arange(38) >= 36)[:, None, None]
    spec = "hadamard:size=32,count=48,order=video"
    camera, made = dynghost.Reconstructor(spec), dynghost.simulate(truth, spec, noise_std=0.1)
    found = errors([camera.push(row).frames for row in made.buckets], truth)
    fresh = dynghost.Reconstructor(spec, start=36 * 48).push(made.buckets[36])
    assert found[36:].max() < 1.2 * errors([fresh.frames], truth[36:37])


def test_a_model_grows_new_parts_that_leave_its_answers_as_they_were(tmp_path):
    options = {"patterns": "random:size=16,count=30,sets=2", "scenes": "shapes", "quiet": True}
    settings = {"memory_width": 8, "sharp_width": 8, "validations": 1}
    grown = dynghost.train(
        from_="digits", output=tmp_path / "m.safetensors", steps=2, set=settings, **options
    )
    made = dynghost.simulate("shapes", "speckle:size=96,count=60", snr=40)
    before, after = (dynghost.reconstruct(made, model=model).frames for model in ("digits", grown))
    np.testing.assert_array_equal(before, after)
    assert grown.network.memory.levels[0].weight.any()


@pytest.mark.parametrize("family", ["hadamard", "cosine"])
def test_push_goes_on_when_frames_lose_their_constant_pattern(family):
    truth, spec = pendulum(12, 32), f"{family}:size=32,count=40,order=video"
    camera, whole = dynghost.Reconstructor(spec), dynghost.simulate(truth, spec, snr=50).buckets
    holed, found = whole.copy(), []
    holed[[4, 7, 8], whole[[4, 7, 8]].argmax(1)] = np.nan
    for buckets in (whole, holed):
        camera.reset()
        found.append(errors([camera.push(row).frames for row in buckets], truth))
    assert (found[1] < 1.3 * found[0]).all()


def test_a_table_is_the_posterior_mean_of_each_pattern_given_its_memory_and_new_buckets():
    rows, ones = load_patterns("hadamard:size=4,count=4").operator, torch.ones(1, 1, 4)
    unused = [ones[..., :1, None]] * 3
    table = RememberedBuckets(
        Buckets(ones, 2 * ones, *unused, Preconditioner(ones), rows), torch.tensor([[1, 1, 2]])
    )
    seen, values = torch.tensor([[[1.0, 1, 0]]]), torch.tensor([[[3.0, 6, 9]]])
    new = Buckets(values, torch.tensor([[[1.0, 4, 1]]]), *unused, Preconditioner(seen), rows)
    measured = table.measured(new, torch.tensor([[[1.0, 0, 0, 0]]]))
    assert measured.tolist() == [[[1, 1, 0, 0]]]
    old = rows.forward(memory := noise(1, 1, 4, 4))[0, 0]
    old[1] = (old[1] / 2 + 3 / 1 + 6 / 4) / (1 / 2 + 1 / 1 + 1 / 4)
    torch.testing.assert_close(table.buckets(memory, new, measured).values[0, 0], old)


def test_a_still_keeps_the_light_that_its_constant_pattern_measured():
    truth = brick()[None, :128, :128] / 255
    found = dynghost.reconstruct(dynghost.simulate(truth, "hadamard:size=128,count=1638")).frames
    assert found.mean() == pytest.approx(truth.mean(), rel=2e-3)
