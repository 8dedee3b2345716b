"""Flat streams, time stamps, and the sizes and scenes that a smooth prior finds hard."""

import av
import h5py
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import dynghost
from dynghost import InputError, Reconstructor

COMPLETE = "hadamard:size=32,pairs=true"


def mse(result, truth):
    return np.mean((result.frames - truth) ** 2)


def held(result, truth):
    return np.mean(abs(result.frames - truth) <= 1.645 * result.std)


def blob(times, size=16, speed=0.6):
    """A closed form for the scene at any time."""
    y, x = np.indices((size, size))
    across = size / 4 + speed * np.asarray(times)[:, None, None]
    return 0.1 + np.exp(-((y - size / 2) ** 2 + (x - across) ** 2) / (size / 2))


def stream(patterns, times):
    scenes = blob(times, patterns.shape[-1])
    buckets = np.einsum("ihw,ihw->i", patterns[np.arange(len(times)) % len(patterns)], scenes)
    return buckets + np.random.default_rng(0).normal(0, 0.02, len(times))


@pytest.mark.parametrize("method", ["pinv", "admm", "gp", "unrolled"])
@pytest.mark.parametrize(
    "spec", ["stone:size=16", "random:size=16,count=250", "random:size=16,count=70"]
)
def test_a_window_need_not_divide_the_list(method, spec):
    buckets = stream(dynghost.make_patterns(spec), (np.arange(1170) + 0.5) / 100 - 0.5)
    result = dynghost.reconstruct(buckets, spec, method, window=100)
    assert result.frames.shape == (12, 16, 16)
    assert "the last frame has only 70" in result.notes[0]
    truth = blob(np.arange(12))
    assert mse(result, truth) < {"pinv": 0.9, "admm": 0.3}.get(method, 0.02) * truth.var()


def test_a_window_keeps_pairs_together():
    with pytest.raises(InputError, match="multiple of that"):
        Reconstructor(COMPLETE, "pinv", window=101)
    made = dynghost.simulate("shapes", "random:size=8,count=30,sets=4,pairs=true")
    flat = dynghost.reconstruct(
        made.buckets.ravel(), "random:size=8,count=120,pairs=true", "pinv", window=60
    )
    np.testing.assert_allclose(
        flat.frames, dynghost.reconstruct(made, method="pinv").frames, atol=1e-5
    )


def test_uneven_time_stamps_are_used(command):
    spec, rng = "random:size=16,count=500", np.random.default_rng(1)
    pauses = np.where(rng.random(800) < 0.01, 60, 1)
    times = pauses.cumsum() / 120
    buckets, middles = stream(dynghost.make_patterns(spec), times), times.reshape(-1, 80).mean(1)
    np.savetxt(
        "log.csv", np.c_[1.7e9 + times, buckets], "%.6f", ",", header="stamp,volts", comments=""
    )
    words = ["log.csv", "--patterns", spec, "--window", 80, "--method", "gp", "--times", "stamp"]
    for _ in range(2):  # It may replace its own result.
        assert command("reconstruct", *words, "-o", "f.h5")[0] == 0
    with h5py.File("f.h5") as file:
        np.testing.assert_allclose(file["times"][()] - 1.7e9, middles, atol=1e-4)
        error = np.mean((file["frames"][()] - blob(middles)) ** 2)
    assert error < 0.5 * mse(dynghost.reconstruct(buckets, spec, "gp", window=80), blob(middles))
    with pytest.raises(InputError, match="never fall"):
        dynghost.reconstruct(buckets, spec, "gp", window=80, times=times[::-1])


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_one_long_list_shows_the_scene_at_its_middle(method):
    patterns = dynghost.make_patterns("random:size=16,count=1000")
    result = dynghost.reconstruct(stream(patterns, np.linspace(0, 12, 1000)), patterns, method)
    assert result.timing == "sequential"
    assert mse(result, blob([6])[0]) < 0.1 * np.mean((blob(np.arange(13)).mean(0) - blob([6])) ** 2)
    assert "--window" in result.notes[-1]
    still = dynghost.reconstruct(stream(patterns, np.zeros(1000)), patterns, method)
    assert (still.timing, any("--window" in note for note in still.notes)) == ("frozen", False)


def sharp(name, size):
    scene = np.zeros((size, size))
    if name == "box":
        scene[8:24, 8:24], scene[[5, 9, 20, 27], [7, 22, 12, 25]] = 0.1, 1
    scene[4:-4, 4:-4:2] += name == "bars"
    scene[0, 0] += name == "corner"
    return scene


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_a_complete_set_keeps_points_and_lines(size, method):
    spec = f"hadamard:size={size},pairs=true"
    camera, inverse = Reconstructor(spec, method), Reconstructor(spec, "pinv")
    for scene in (sharp(name, size) for name in ("box", "bars", "corner")):
        exact = camera(dynghost.simulate(scene, spec).buckets)
        np.testing.assert_allclose(exact.frames, scene, atol=2e-4)
        assert exact.settings["method"] == "gp"
        for snr in (50, 30):
            buckets = dynghost.simulate(scene, spec, snr=snr).buckets
            assert mse(camera(buckets), scene) < 1.05 * mse(inverse(buckets), scene)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_pairs_tell_the_noise_and_intervals_hold(method):
    made, clean = (dynghost.simulate("shapes", COMPLETE, snr=snr) for snr in (50, None))
    result = dynghost.reconstruct(made, method=method)
    assert result.noise_std == pytest.approx(np.std(made.buckets - clean.buckets), rel=0.1)
    lit = made.truth > 0  # On black, the network is mostly exact.
    assert 0.85 < np.mean(abs(result.frames - made.truth)[lit] <= 1.645 * result.std[lit]) < 0.97


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_intervals_hold_on_letters_under_part_of_a_large_set(method):
    picture = Image.new("L", (128, 128), 25)
    ImageDraw.Draw(picture).text((64, 64), "GHOST", 255, ImageFont.load_default(32), "mm")
    made = dynghost.simulate(
        np.asarray(picture) / 255, "hadamard:size=128,count=1638,pairs=true", snr=60
    )
    # The network's are known to be too wide on a flat ground.
    most = 0.97 if method == "gp" else 0.995
    assert 0.85 < held(dynghost.reconstruct(made, method=method), made.truth) < most


def test_more_speckles_give_a_better_double_slit():
    slits = np.zeros((32, 32))
    slits[8:24, [12, 13, 18, 19]] = 1
    made = (
        dynghost.simulate(slits, f"speckle:size=32,count={n},grain=2.5", snr=40)
        for n in (600, 2500, 10000)
    )
    errors = [mse(dynghost.reconstruct(each), slits) for each in made]
    assert errors == sorted(errors, reverse=True)


def test_motion_within_a_large_hadamard_frame_is_found():
    spec, scene = (
        "hadamard:size=128,count=1638,pairs=true",
        {"motion": "linear", "speed": 3, "frames": 4},
    )
    frozen, moving = (
        dynghost.simulate("shapes", spec, snr=60, timing=t, **scene)
        for t in ("frozen", "sequential")
    )
    found = dynghost.reconstruct(moving)
    assert (dynghost.reconstruct(frozen).timing, found.timing) == ("frozen", "sequential")
    assert mse(found, moving.truth) < 0.9 * mse(
        dynghost.reconstruct(moving, timing="frozen"), moving.truth
    )


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_a_video_schedule_is_sharper_than_one_set(method):
    spec, errors = "hadamard:size=64,count=47", []
    for patterns in (spec, f"{spec},order=video"):
        made = dynghost.simulate("mixed", patterns, frames=40, snr=50, speed=0.05, seed=1)
        errors.append(mse(dynghost.reconstruct(made, method=method), made.truth))
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize("method", ["dgi", "pinv", "fista", "iht", "admm", "gp", "unrolled"])
def test_a_float64_default_changes_nothing(method):
    def run():
        made = dynghost.simulate("shapes", "speckle:size=16,count=30,grain=2", snr=40, frames=3)
        camera = Reconstructor(made.patterns, method)
        results = camera(made.buckets), camera.push(made.buckets[0])
        return [
            (r.frames, r.std, r.misfit, r.doubts, dynghost.evaluate(made.truth, made))
            for r in results
        ]

    expected = run()
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_equal(run(), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.autocast("cpu"):
        np.testing.assert_equal(run(), expected)
        assert torch.is_autocast_enabled("cpu")


def test_long_work_reports_its_progress():
    made = dynghost.simulate(
        "mixed", "stone:size=32,count=256,sets=4", frames=16, snr=60, speed=0.1
    )
    job, steps = Reconstructor(made.patterns).job(made.buckets), []
    job.progress = steps.append
    job.result()
    assert sum(steps) == pytest.approx(16)
    assert len(steps) > 10


def test_measured_buckets_become_a_video_of_a_hand(data, command):
    folder = data / "measured" / "stream"
    spec = f"stone:size=128,order={folder / 'order_128.npz'}"
    status, out, err = command(
        "reconstruct",
        folder / "hand_128.mat",
        "--patterns",
        spec,
        "--window",
        1024,
        "--zoom",
        1,
        "-o",
        "hand.mp4",
    )
    assert (status, err) == (0, "")
    assert "64 frames of 128x128, 1024 patterns, method unrolled" in out
    with av.open("hand.mp4") as video:
        frames = np.array([frame.to_ndarray(format="gray") for frame in video.decode()], float)
    # A bright palm before a dark wall, and fingers that come and go.
    assert frames[:, 55:80, 65:90].mean() > 150 > 40 > frames[:, :10].mean()
    assert (
        np.ptp(frames[:, 20:90, 10:60], axis=0).mean() > 4 * np.ptp(frames[:, 118:], axis=0).mean()
    )


@pytest.mark.parametrize("spec", [COMPLETE, "random:size=32,count=200,pairs=true"])
def test_pairs_survive_unequal_arms_and_room_light(spec):
    made = dynghost.simulate("shapes", spec, snr=60, frames=4)
    camera, uneven = Reconstructor(spec, "gp"), made.buckets.copy()
    uneven[:, 1::2] *= 0.98
    common = (
        np.random.default_rng(0).normal(0, 0.1 * uneven.mean(), uneven[:, ::2].shape).repeat(2, 1)
    )
    plain = mse(camera(made.buckets), made.truth)
    assert mse(camera(uneven / 0.99), made.truth) < 1.3 * plain + 1e-5
    lit = camera(made.buckets + common)
    assert mse(lit, made.truth) < 1.3 * plain
    assert not lit.noise_std > 0.02 * uneven.mean()


def test_parts_of_a_coarse_to_fine_list_do_not_fade_and_take_a_flat():
    spec, times = "hadamard:size=16,pairs=true", np.arange(2048) / 128 - 0.5
    patterns = dynghost.make_patterns(spec)
    buckets, truth = stream(patterns, times / 10), blob(np.arange(16) / 10)
    for flat in (None, patterns.sum((1, 2))):
        result = dynghost.reconstruct(buckets, spec, window=128, flat=flat)
        assert mse(result, truth) < 0.02 * truth.var()
    assert "order=video" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("spec", "window"),
    [("hadamard:size=32,count=100,order=video", None), ("hadamard:size=32,count=200", 600)],
)
def test_repeated_patterns_leave_the_misfit_near_one(spec, window):
    buckets = dynghost.simulate("mixed", spec, snr=50, frames=24, speed=0.2, seed=1).buckets
    result = dynghost.reconstruct(buckets, spec, window=window)
    assert 0.3 < np.nanmedian(result.misfit) < 2
    assert not result.doubts


def test_a_stamp_for_each_frame_keeps_the_timing():
    patterns = dynghost.make_patterns("random:size=16,count=200")
    buckets = stream(patterns, (np.arange(1200) + 0.5) / 100)
    expected = dynghost.reconstruct(buckets, patterns, "gp")
    assert expected.timing == "sequential"
    for shape in (-1, (6, 200)):
        found = dynghost.reconstruct(
            buckets.reshape(shape), patterns, "gp", times=np.arange(6) / 30
        )
        np.testing.assert_allclose(found.frames, expected.frames, atol=1e-4)


def test_a_row_that_a_steady_clock_skips_is_lost_though_the_times_are_named(command):
    times = np.arange(768) / 64
    rows = np.c_[times, stream(dynghost.make_patterns("stone:size=16"), times)]
    np.savetxt("log.csv", np.delete(rows, 300, 0), "%.6f", ",", header="time,volts", comments="")
    found = dynghost.reconstruct("log.csv", "stone:size=16", "gp", window=64, times="time")
    assert mse(found, blob(found.times)) < 0.03 * blob(found.times).var()
    told = command("info", "log.csv", "--patterns", "stone:size=16", "--window", 64)[1]
    assert "1 row(s) that column 'time' skips as lost" in told


def test_a_cut_off_measurement_and_a_trace_are_not_replaced(command, recording, tmp_path):
    dynghost.Recording(recording.buckets, recording.patterns).save("r.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "r.h5").read_bytes()[:-100])
    np.save("trace.npy", recording.buckets.ravel())
    for name in ("cut.h5", "trace.npy"):
        before = (tmp_path / name).read_bytes()
        assert command("reconstruct", "r.h5", "--method", "dgi", "-o", name)[0] == 1
        assert (tmp_path / name).read_bytes() == before


def test_pairs_are_counted_under_sequential_timing():
    made = dynghost.simulate(
        "shapes", "hadamard:size=16,pairs=true", detector="snspd", timing="sequential"
    )
    assert made.buckets.min() == 0
