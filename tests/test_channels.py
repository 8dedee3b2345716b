"""Colour, spectra and complex buckets, through the methods."""

import numpy as np
import pytest
from skimage import data as pictures
from skimage.transform import resize

import dynghost
from dynghost import InputError, Reconstructor, reconstruct, simulate

SPECKLE, PAIRS = "speckle:count=96,size=16,grain=2", "hadamard:size=16,pairs=true"
ROWS, COLUMNS = np.mgrid[:16, :16]


@pytest.fixture(scope="module")
def video():
    """(6, 16, 16, 3): a slow pan."""
    photo = pictures.astronaut()[::4, ::4]
    return np.stack([resize(photo[:64, 20 + t : 84 + t], (16, 16)) for t in range(6)])


@pytest.fixture(scope="module")
def camera():
    return Reconstructor(SPECKLE)


def error(frames, truth):
    return float(np.mean(abs(frames - truth) ** 2))


def wave(frames=3):
    """A complex scene whose phase goes round more than once."""
    phases = COLUMNS / 2 + np.arange(frames)[:, None, None] / 10
    return np.exp(1j * phases - (ROWS - 8) ** 2 / 60)


def test_together_beats_one_by_one_with_intervals_that_hold(video, camera):
    made = simulate(video, SPECKLE, snr=30)
    together = camera(made.buckets, channels=True)
    apart = np.stack([camera(made.buckets[..., k]).frames for k in range(3)], -1)
    assert together.frames.shape == together.std.shape == video.shape
    assert (together.frames.dtype, together.misfit.shape, together.doubts) == ("float32", (6,), [])
    assert error(together.frames, video) < 0.9 * error(apart, video)
    assert 0.8 < np.mean(abs(together.frames - video) < 1.645 * together.std) < 0.97


@pytest.mark.parametrize("gains", [(1e-6, 30, 1), (1, -2, 1), (1e12, 1e-12, 1)])
def test_a_channels_gain_scales_only_that_channel(video, gains):
    buckets, camera = simulate(video, SPECKLE, snr=35).buckets, Reconstructor(SPECKLE, "gp")
    plain, scaled = camera(buckets, channels=True), camera(buckets * gains, channels=True)
    np.testing.assert_allclose(scaled.frames / gains, plain.frames, atol=2e-3)
    np.testing.assert_allclose(scaled.std / np.abs(gains), plain.std, rtol=0.02)


def test_each_channel_has_its_own_noise_and_offset(video):
    spec, noise, offset = "random:count=128,size=16", np.array([0.2, 1, 5]), np.array([0, 40, 0])
    clean = simulate(video, spec).buckets
    buckets = clean + offset + noise * np.random.default_rng(0).normal(size=clean.shape)
    result = reconstruct(buckets, spec, "gp", channels=True)
    np.testing.assert_allclose(result.noise_std[1:], noise[1:], rtol=0.3)
    np.testing.assert_allclose(result.offset, offset, atol=12)
    for k in range(3):
        alone = reconstruct(buckets[..., k], spec, "gp").frames
        assert error(result.frames[..., k], video[..., k]) < 1.1 * error(alone, video[..., k])


@pytest.mark.parametrize("method", ["dgi", "pinv", "admm", lambda b, p: np.tensordot(b, p, 1)])
def test_a_method_without_a_prior_takes_them_one_by_one(video, method):
    buckets, camera = simulate(video[:2], SPECKLE, snr=40).buckets, Reconstructor(SPECKLE, method)
    result, pushed = camera(buckets, channels=True), camera.push(buckets[0], channels=True)
    np.testing.assert_allclose(result.frames[..., 1], camera(buckets[..., 1]).frames, atol=1e-5)
    assert (result.std, pushed.frames.shape) == (None, (16, 16, 3))


@pytest.mark.parametrize("spec", [PAIRS, "fourier:size=16"])
@pytest.mark.parametrize("count", [1, 2, 12])
def test_unrelated_channels_of_a_complete_set_come_back_exactly(spec, count):
    scene = np.random.default_rng(count).random((16, 16, count))
    result = reconstruct(simulate(scene, spec, channels=True))
    np.testing.assert_allclose(result.frames, scene, atol=2e-3)


def test_a_narrow_line_keeps_its_height(video, camera):
    cube = video[0] @ np.exp(-((np.linspace(0, 2, 32) - np.arange(3)[:, None]) ** 2)) / 4
    cube[:, 6:10, 11] += 1
    frames = camera(simulate(cube, SPECKLE, snr=50).buckets, channels=True).frames
    line = (frames[..., 11] - frames[..., [10, 12]].mean(-1))[:, 6:10].mean()
    assert 0.9 < line < 1.1
    assert abs(frames[..., 12] - cube[..., 12])[:, 6:10].mean() < 0.06


def test_more_lines_than_components_are_kept():
    rng, cube = np.random.default_rng(0), np.full((16, 16, 64), 0.3)
    for channel in range(0, 64, 4):
        y, x = rng.uniform(3, 13, 2)
        cube[..., channel] += np.exp(-((ROWS - y) ** 2 + (COLUMNS - x) ** 2) / 8)
    result = reconstruct(simulate(cube, SPECKLE, snr=60), method="gp")
    assert abs(result.frames - cube).max() < 0.1
    assert np.mean(abs(result.frames - cube) < 1.645 * result.std) > 0.8


@pytest.mark.parametrize("count", [3, 40])
def test_channels_may_lose_different_buckets(video, count):
    scene = video @ np.random.default_rng(1).random((3, count)) / 3
    buckets, camera = simulate(scene, SPECKLE, snr=40).buckets, Reconstructor(SPECKLE, "gp")
    holed = np.where(np.random.default_rng(0).random(buckets.shape) < 0.2, np.nan, buckets)
    holed[:, 5], holed[..., 1] = np.nan, np.nan
    whole, result = camera(buckets, channels=True), camera(holed, channels=True)
    kept = np.arange(count) != 1
    errors = [error(found.frames[..., kept], scene[..., kept]) for found in (result, whole)]
    assert errors[0] < 1.3 * errors[1]
    assert not result.frames[..., 1].any()
    assert np.isinf(result.std[..., 1]).all()
    assert "channel 2 is lost" in result.doubts[0]


def test_photon_counts_a_window_stills_and_a_flat(video):
    made = simulate(video, PAIRS, detector="spad", photons=3000)
    assert error(reconstruct(made, method="gp").frames, video) < 4e-3
    assert error(reconstruct(made, method="gp", stills=True).frames, video) < 8e-3
    stream = made.buckets.reshape(-1, 3)
    cut = reconstruct(
        stream, made.patterns, "gp", window=1024, channels=True, detector="spad", pairs=False
    )
    assert cut.frames.shape == (3, 16, 16, 3)
    lamp = (1 + COLUMNS / 16)[..., None] * [1, 5, 0.2]
    blank, seen = (simulate(scene, PAIRS).buckets for scene in (lamp, video * lamp))
    evened = reconstruct(seen, PAIRS, "gp", channels=True, flat=blank)
    np.testing.assert_allclose(evened.frames, video, atol=2e-3)


@pytest.mark.parametrize(
    "fault",
    [{"start": 37}, {"missed": 1}, {"lag": 0.2}, {"spikes": 0.005}, {"drift": 0.05}, {"hum": 0.02},
     {"complements_first": True}],
    ids=str,
)  # fmt: skip
def test_a_rigs_faults_are_mended_in_every_channel(video, fault):
    camera = Reconstructor(PAIRS, "gp", channels=True)
    clean, faulty = (simulate(video, PAIRS, snr=55, **each).buckets for each in ({}, fault))
    result = camera(faulty)
    assert len(result.repairs) == 1
    assert error(result.frames[1:5], video[1:5]) < 2 * error(camera(clean).frames, video)
    if "start" in fault or "lag" in fault:
        last = [camera.push(frame) for frame in faulty[:5]][-1]
        assert [repair.kind for repair in last.repairs] == [result.repairs[0].kind]
        assert error(last.frames, video[4]) < 4 * error(camera(clean).frames, video)


def test_push_follows_the_recording(video, camera):
    buckets = simulate(video, SPECKLE, snr=35).buckets
    camera.reset()
    pushed = [camera.push(frame, channels=True) for frame in buckets]
    whole = camera(buckets, channels=True)
    assert error(pushed[-1].frames, video[-1]) < 1.35 * error(whole.frames[-1], video[-1])
    assert pushed[-1].std.shape == camera.push(buckets[0] * np.nan, channels=True).frames.shape
    with pytest.raises(InputError, match="reset"):
        camera.push(buckets[0, :, 0])
    camera.reset()


@pytest.mark.parametrize("method", [None, "gp", "pinv", "admm"])
def test_complex_buckets_give_complex_frames_that_are_not_clipped(method):
    made, camera = simulate(scene := wave(), SPECKLE, snr=50), Reconstructor(SPECKLE, method)
    result = camera(made.buckets)
    assert (result.frames.dtype, result.frames.shape) == ("complex64", scene.shape)
    assert error(result.frames, scene) < 0.2 * error(0, scene)
    assert max(result.frames.real.min(), result.frames.imag.min()) < -0.8
    assert error(camera.push(made.buckets[0]).frames, scene[0]) < 0.2 * error(0, scene)
    assert result.doubts == []
    assert dynghost.evaluate(result, made)["mse"] == pytest.approx(
        error(result.frames, scene), 1e-3
    )


def test_the_phase_that_is_called_zero_changes_nothing(camera):
    scene = (0.2 + (COLUMNS > 5)) * np.exp(1j * ROWS / 8)
    buckets, turn = simulate(scene, SPECKLE, snr=40).buckets, np.exp(2.2j)
    plain, turned = camera(buckets), camera(buckets * turn)
    assert error(turned.frames / turn, plain.frames) < 0.05 * error(plain.frames, scene)
    assert np.mean(abs(plain.frames - scene) < 1.517 * plain.std) > 0.8  # Rayleigh's 90%.


def test_signed_and_complex_channels(camera):
    scene = np.stack([wave().real, wave().imag, abs(wave())], -1)
    result = camera(simulate(scene, SPECKLE, snr=50).buckets, channels=True)
    assert error(result.frames, scene) < 0.01
    both = np.stack([wave(), wave() * 0.5j], -1)
    result = reconstruct(simulate(both, SPECKLE, snr=50, channels=["1 THz", "2 THz"]), method="gp")
    assert (result.channels, result.std.shape) == (["1 THz", "2 THz"], both.shape)
    assert error(result.frames, both) < 0.01


@pytest.mark.parametrize("method", [None, "gp", "pinv"])
def test_dark_channels_are_black(video, method):
    buckets = simulate(video[:2] * [1, 0, 1], SPECKLE).buckets
    camera = Reconstructor(SPECKLE, method, channels=True)
    assert not camera(buckets).frames[..., 1].any()
    assert not camera(0 * buckets).frames.any()
    assert not camera.push(0 * buckets[0]).frames.any()
    assert np.isfinite(camera.push(buckets[0]).frames).all()


def test_channels_that_show_different_things_are_no_worse_than_one_by_one(camera):
    scene = np.zeros((16, 16, 2))
    scene[2:7, 3:12, 0] = scene[5:14, 8:13, 1] = 1
    buckets = simulate(scene, SPECKLE, snr=40).buckets
    apart = np.stack([camera(buckets[:, k]).frames for k in range(2)], -1)
    assert error(camera(buckets, channels=True).frames, scene) < 1.02 * error(apart, scene)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
@pytest.mark.parametrize("light", [0, 1])
@pytest.mark.parametrize("spec", [SPECKLE, "hadamard:size=16,count=64,pairs=true"])
def test_a_very_noisy_channel_is_no_worse_than_alone(video, spec, light, method):
    scene, camera = video[:4] * [1, 1, light], Reconstructor(spec, method)
    clean = simulate(scene, spec).buckets
    noise = np.array([0.001, 0.01, 0.3]) * clean[..., 0].mean()
    buckets = clean + noise * np.random.default_rng(0).normal(size=clean.shape)
    together, alone = camera(buckets, channels=True), camera(buckets[..., 2]).frames
    blue = together.frames[..., 2]
    assert error(blue, scene[..., 2]) < error(alone, scene[..., 2]) + 1e-3
    if light:
        assert np.mean(abs(blue - scene[..., 2]) < 1.645 * together.std[..., 2]) > 0.7


def test_a_colour_that_goes_off_leaves_no_ghost(video, camera):
    scene = video.copy()
    scene[3:, ..., 0] *= 0.05
    buckets = simulate(scene, SPECKLE, snr=40).buckets
    red, alone = camera(buckets, channels=True).frames[3:, ..., 0], camera(buckets[..., 0]).frames
    assert error(red, scene[3:, ..., 0]) < 1.5 * error(alone[3:], scene[3:, ..., 0])
    stream = Reconstructor(SPECKLE)
    pushed = np.stack([stream.push(frame, channels=True).frames for frame in buckets])
    assert error(pushed[3:, ..., 0], scene[3:, ..., 0]) < 3 * error(red, scene[3:, ..., 0])


def test_detail_that_the_channels_share_is_not_taken_for_noise():
    random, spec = np.random.default_rng(0), "hadamard:size=16"
    # Alone, white grain can't be told from noise. Two of the channels have it.
    scene = np.sin(COLUMNS / 5)[..., None] + random.normal(0, 3, (16, 16, 1)) * [1, -1, 0]
    buckets = simulate(scene[None], spec, channels=True).buckets[0]
    grain = (buckets[:, 0] - buckets[:, 2]).std()
    buckets = buckets + random.normal(0, grain / 3, buckets.shape)
    noise = reconstruct(buckets, spec, "gp", channels=True).noise_std
    assert noise.max() < 2 * grain / 3


def test_grey_frames_three_pixels_wide_are_not_scored_as_colours(tmp_path):
    scene = np.random.default_rng(0).random((9, 12, 3))
    patterns = np.random.default_rng(1).random((20, 12, 3))
    result = reconstruct(np.tensordot(scene, patterns, ([1, 2], [1, 2])), patterns, "gp")
    result.save(tmp_path / "grey.npz")
    grey = dynghost.evaluate(result.frames, scene, channels=False)
    assert grey["temporal"] > 0
    assert (
        dynghost.evaluate(result, scene) == dynghost.evaluate(tmp_path / "grey.npz", scene) == grey
    )
