"""The shipped models, timing, pattern sets and trust."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import dynghost
from dynghost.methods import models
from dynghost.model import motion
from dynghost.model.doubts import Kind
from dynghost.scenes import Staging, open_scenes

FIBRE, SPECKLE = "fibre:size=96,seed=3", "speckle:size=96,seed=3"


@pytest.fixture(scope="module")
def cameras():
    return {
        "gp": dynghost.Reconstructor(SPECKLE, "gp"),
        "general": dynghost.Reconstructor(SPECKLE),
        "digits": dynghost.Reconstructor(SPECKLE, model="digits"),
    }


def error(result, made):
    return dynghost.evaluate(result, made)["mse"]


def test_shipped_models_are_small_and_cheap(monkeypatch):
    monkeypatch.setattr("dynghost.products._ONEDNN", False)  # The counter would not see its work.
    for name in models.SHIPPED:
        assert (
            Path(models.__file__).with_name("shipped") / f"{name}.safetensors"
        ).stat().st_size < 8e6
    camera, made = dynghost.Reconstructor("speckle"), dynghost.simulate("shapes", "speckle", snr=40)
    camera(made.buckets)
    with FlopCounterMode(display=False) as counter:
        camera(made.buckets)
    assert 50e6 < counter.get_total_flops() / 8 < 200e6


def test_shifts_have_an_adjoint_and_are_found():
    scene = open_scenes("shapes", Staging((48, 48))).draw([1], 1).expand(1, 4, 48, 48)
    offsets = torch.tensor([[[-3.3, 1.0], [-1.0, 2.4], [1.5, -0.7], [2.8, -2.7]]])
    shifts = motion.Shifts(offsets, scene.shape)
    a, b = torch.randn(2, *scene.shape, generator=torch.Generator().manual_seed(0))
    assert float((shifts.apply(a) * b).sum()) == pytest.approx(
        float((a * shifts.undo(b)).sum()), abs=1e-2
    )
    frames, lit = shifts.apply(scene), torch.ones(48, 48)
    found = motion.refine(frames, lit, motion.refine(frames, lit, motion.search(frames, lit)))
    np.testing.assert_allclose(found.offsets, offsets, atol=0.05)


def test_general_beats_gp_and_knows_its_error(cameras):
    made = dynghost.simulate("mixed", SPECKLE, snr=50, sequences=12)
    result = cameras["general"](made.buckets)
    assert error(result, made) < 0.9 * error(cameras["gp"](made.buckets), made)
    assert 0.84 < np.mean(abs(result.frames - made.truth) <= 1.645 * result.std) < 0.96
    assert 0.6 < np.median(cameras["general"](made.buckets[:4]).misfit) < 1.5
    assert not result.doubts


def test_digits_meet_the_benchmark_and_gain_from_motion(data):
    made = dynghost.simulate("mnist", "fibre", data=data, sequences=6, split="validation")
    camera = dynghost.Reconstructor("fibre", model="digits")
    scores = dynghost.evaluate(camera(made.buckets), made)
    assert scores["mse"] < 0.0008
    assert scores["ssim"] > 0.955
    assert scores["mse"] < 0.6 * error(camera(made.buckets, stills=True), made)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_pattern_sets_in_turn_sharpen_a_slow_scene(method):
    made = [
        dynghost.simulate("shapes", f"speckle:count=50,size=48,sets={sets}", snr=50, speed=0.05)
        for sets in (1, 8)
    ]
    np.testing.assert_allclose(
        made[1].buckets[3], np.einsum("mhw,hw->m", made[1].patterns[3], made[1].truth[3]), rtol=0.05
    )
    one, eight = (error(dynghost.reconstruct(m, method=method), m) for m in made)
    assert eight < 0.4 * one


def test_sequential_buckets_are_taken_at_their_own_times():
    ramp = np.arange(4.0)[:, None, None] * np.ones((2, 2))
    buckets = dynghost.simulate(ramp, np.full((5, 2, 2), 0.25), timing="sequential").buckets
    times = np.arange(4)[:, None] + (np.arange(5) + 0.5) / 5 - 0.5
    np.testing.assert_allclose(buckets, times.clip(0, 3), atol=1e-6)


@pytest.mark.parametrize("name", ["gp", "general"])
def test_motion_during_a_frame_is_noticed_and_modelled(cameras, name):
    options = {"snr": 50, "motion": "linear", "speed": 3, "sequences": 2}
    frozen, moving = (
        dynghost.simulate("shapes", SPECKLE, timing=t, **options) for t in ("frozen", "sequential")
    )
    assert cameras[name](frozen.buckets).timing == "frozen"
    found = cameras[name](moving.buckets)
    assert found.timing == "sequential"
    ignored = dynghost.reconstruct(moving, method=found.settings["method"], timing="frozen")
    assert error(found, moving) < 0.9 * error(ignored, moving)


@pytest.mark.parametrize("name", ["gp", "general", "digits"])
@pytest.mark.parametrize("fault", ["order", "noise", "offset noise"])
def test_buckets_without_a_picture_are_called_out(cameras, name, fault):
    rng = np.random.default_rng(0)
    buckets = dynghost.simulate("shapes", SPECKLE, snr=40).buckets
    noise = rng.normal(0, buckets.std(), buckets.shape)
    wrong = {"order": buckets[:, ::-1], "noise": noise, "offset noise": noise + buckets.mean()}
    result = cameras[name](wrong[fault])
    assert result.doubts == [Kind.NO_PICTURE.value]
    departure = abs(result.frames - np.median(result.frames))
    assert np.mean(departure > 3 * result.std) < 0.01


def test_digits_on_a_photograph_is_called_out(cameras, data):
    made = dynghost.simulate(data / "kvasir", SPECKLE, snr=50, sequences=3)
    (doubt,) = cameras["digits"](made.buckets).doubts
    assert "doesn't suit" in doubt
    digits = dynghost.simulate("mnist", SPECKLE, data=data, snr=20, sequences=3)
    assert not cameras["digits"](digits.buckets).doubts
    assert not cameras["general"](made.buckets).doubts


def test_a_model_that_predicts_worse_than_gp_is_called_out():
    model = dynghost.Model.load("general")
    with torch.no_grad():
        model.network.refiners[-1].leave.weight.mul_(-40)
    result = dynghost.reconstruct(dynghost.simulate("shapes", SPECKLE), model=model)
    assert "held-out" in result.doubts[0]


def test_a_scene_with_negative_parts_keeps_them(cameras):
    scenes = dynghost.simulate("shapes", SPECKLE, sequences=2).truth
    made = dynghost.simulate(scenes[0] - 0.5 * scenes[1], SPECKLE)
    assert cameras["general"](made.buckets).frames.min() < 0.7 * made.truth.min()


@pytest.mark.parametrize("name", ["gp", "general"])
def test_dim_frames_beside_bright_ones_are_as_good_as_alone(cameras, name):
    buckets = dynghost.simulate("shapes", SPECKLE, frames=12).buckets
    dimmed = cameras[name](buckets * np.repeat([1, 0.02], 6)[:, None])
    np.testing.assert_allclose(
        dimmed.frames[6:] / 0.02, cameras[name](buckets[6:]).frames, atol=2e-3
    )
    assert dimmed.std[6:].mean() < 0.05 * dimmed.std[:6].mean()
    assert not dimmed.doubts


def test_the_picture_does_not_jump_between_windows(cameras):
    made = dynghost.simulate("shapes", SPECKLE, frames=38, snr=35, speed=0.2, sequences=3)
    errors = cameras["general"](made.buckets).frames - made.truth
    jumps = np.mean(np.diff(errors, axis=1) ** 2, (0, 2, 3))
    assert jumps.max() < 2.5 * np.median(jumps)


def test_a_missed_sample_is_called_out_with_its_frames():
    camera = dynghost.Reconstructor(SPECKLE, "gp", as_recorded=True)
    stream = dynghost.simulate("shapes", SPECKLE, frames=41, snr=45, speed=1).buckets.ravel()
    (doubt,) = camera(np.delete(stream, 24 * 188)[: 40 * 188].reshape(40, 188)).doubts
    assert "between frames 16 and 39" in doubt
    rows = stream[: 40 * 188].reshape(40, 188).copy()
    rows[32:] = np.roll(rows[32:], 1, 1)
    assert "between frames 24 and 39" in [camera.push(row) for row in rows][-1].doubts[0]


@pytest.mark.parametrize(
    ("spec", "options", "before"),
    [
        ("speckle:size=64,seed=2", {"snr": 40}, 0.001889),
        ("hadamard:size=32,count=200,pairs=true", {"snr": 45, "lost": 0.05}, 0.001297),
        ("random:size=24,count=40,sets=4", {"snr": 50}, 0.004459),
    ],
)
def test_a_model_fine_tuned_by_release_0_2_is_as_good_as_it_was(spec, options, before):
    """`before` is the MSE that release had with it."""
    made = dynghost.simulate("shapes", spec, sequences=3, **options)
    model = Path(__file__).with_name("format_1") / "fine-tuned.safetensors"
    assert error(dynghost.reconstruct(made, model=model), made) < 1.15 * before


def test_a_run_that_release_0_2_began_goes_on(tmp_path):
    stored = Path(__file__).with_name("format_1") / "unrolled.checkpoint"
    (tmp_path / "m.checkpoint").write_bytes(stored.read_bytes())
    sizes = {"stages": 2, "fine_width": 8, "middle_width": 8, "coarse_width": 8}
    model = dynghost.train(
        output=tmp_path / "m.safetensors",
        method="unrolled",
        patterns="random:count=30,size=16",
        scenes="shapes",
        steps=4,
        quiet=True,
        set={**sizes, "validations": 2, "validation_sequences": 2},
    )
    assert (model.settings["steps_run"], model.network.sizes.memory_width) == (4, 0)


@pytest.mark.parametrize(
    ("spec", "side"),
    [
        ("random:count=200,size=32", 1),
        ("random:count=200,size=32", 2),
        ("cosine:count=432,size=32", 1),
    ],
)
def test_a_moving_point_is_found_all_but_exactly(spec, side):
    truth = np.zeros((8, 32, 32))
    for t in range(8):
        truth[t, 12 : 12 + side, 5 + 2 * t : 5 + 2 * t + side] = 1
    found = dynghost.reconstruct(dynghost.simulate(truth, spec, snr=60)).frames
    assert np.linalg.norm(found - truth) < 0.04 * np.linalg.norm(truth)


def test_thin_lines_are_not_taken_for_noise():
    y, x = np.indices((16, 16))
    truth = 0.1 + 0.8 * ((x + y) % 5 == 0)[None]
    found = dynghost.reconstruct(dynghost.simulate(truth, "random:size=16,count=190", snr=60))
    assert np.square(found.frames - truth).mean() < 0.2 * truth.var()


def test_a_model_that_is_handed_in_stays_as_it_was(patterns):
    model = dynghost.Model.load("digits")
    dynghost.Reconstructor(patterns, model=model)
    assert all(weights.requires_grad for weights in model.network.parameters())


@pytest.mark.parametrize(("count", "most"), [(150, 1.05), (450, 1.0)])
def test_a_shorter_middle_step_is_taken_only_under_few_patterns_and_costs_little(count, most):
    made = dynghost.simulate("mixed", f"speckle:count={count},size=128", sequences=3, snr=50)
    model, errors = dynghost.Model.load("general"), []
    for steps in (2, 0):
        model.network.sizes = replace(model.network.sizes, middle_steps=steps)
        errors.append(error(dynghost.reconstruct(made, model=model), made))
    assert (errors[0] == errors[1]) == (count > 400)
    assert errors[0] <= most * errors[1]
