"""What every method must do, and the two classical ones against their definitions."""

import numpy as np
import pytest
import torch

import dynghost
from dynghost import InputError, Reconstructor
from dynghost.detectors import Readings
from dynghost.methods.catalogue import SOLVERS
from dynghost.model.measurements import Measurements

ANY_PATTERNS = ["dgi", "pinv", "fista", "iht", "admm", "gp", "unrolled"]


@pytest.fixture(params=[*ANY_PATTERNS, "dynghost"])
def prepare(request):
    model = request.getfixturevalue("tied_model") if request.param == "dynghost" else None
    options = {"iterations": 40} if request.param in SOLVERS else {"model": model}
    return lambda patterns: Reconstructor(patterns, request.param, **options)


def test_a_sequence_is_the_same_alone_as_in_a_batch(prepare, recording):
    camera = prepare(recording.patterns)
    batch = camera(torch.tensor(recording.buckets)).frames
    assert (batch.shape, batch.dtype) == ((3, 8, 24, 32), np.float32)
    np.testing.assert_array_equal(camera(recording.buckets[1]).frames, batch[1])
    stills = camera(recording.buckets[:, 0], stills=True).frames
    np.testing.assert_allclose(camera(recording.buckets[2, 0]).frames, stills[2], atol=1e-5)


@pytest.mark.parametrize("frames", [1, 3, 21])
@pytest.mark.parametrize("lost", [0, 0.15])
def test_it_shows_the_scene_at_any_length(prepare, patterns, frames, lost):
    made = dynghost.simulate("shapes", patterns, snr=45, frames=frames, sequences=2, lost=lost)
    found = prepare(patterns)(made.buckets).frames
    assert np.corrcoef(found.ravel(), made.truth.ravel())[0, 1] > 0.4
    assert np.mean((found - made.truth) ** 2) < np.mean(made.truth**2)


def test_zero_buckets_give_black(prepare, patterns):
    result = prepare(patterns)(np.zeros((2, 60), np.uint16))
    assert not result.frames.any()
    assert result.std is None or np.isfinite(result.std).all()
    assert not result.doubts


def test_a_wholly_lost_frame_or_sequence_gives_no_nan(prepare, recording):
    buckets = recording.buckets.copy()
    buckets[0, 3] = buckets[1] = np.nan
    result = prepare(recording.patterns)(buckets)
    assert np.isfinite(result.frames).all()
    assert result.std is None or not np.isnan(result.std).any()


@pytest.mark.parametrize("lamp", [1e-22, 3e5, 1e22])
def test_a_brighter_lamp_gives_the_same_frames(prepare, recording, lamp):
    frames = prepare(recording.patterns)(recording.buckets).frames
    brighter = prepare(recording.patterns * lamp)(recording.buckets * lamp).frames
    np.testing.assert_allclose(brighter, frames, atol=2e-3)


@pytest.mark.parametrize("method", ANY_PATTERNS)
@pytest.mark.parametrize("gain", [1e-12, 65535, -2])
def test_scaled_buckets_give_the_scaled_picture(method, recording, gain):
    camera = Reconstructor(recording.patterns, method, as_recorded=gain < 0)
    scaled = camera(recording.buckets[0] * gain).frames / gain
    np.testing.assert_allclose(scaled, camera(recording.buckets[0]).frames, atol=2e-3)


@pytest.mark.parametrize("method", ANY_PATTERNS)
def test_duplicate_and_dark_patterns_do_no_harm(method, patterns):
    doubled = np.concatenate([patterns, patterns, 0 * patterns[:1]])
    made = [dynghost.simulate("shapes", p) for p in (patterns, doubled)]
    once, twice = (
        dynghost.evaluate(dynghost.reconstruct(m, method=method), m)["mse"] for m in made
    )
    assert twice < 1.3 * once


@pytest.mark.parametrize("method", ["pinv", "gp", "unrolled"])
@pytest.mark.parametrize("spec", ["random:count=200,size=9x13", "hadamard:size=16x32"])
def test_enough_patterns_give_the_exact_scene(method, spec):
    made = dynghost.simulate("mixed", spec, sequences=6, frames=2)
    assert np.mean((dynghost.reconstruct(made, method=method).frames - made.truth) ** 2) < 1e-7


@pytest.mark.parametrize("method", ANY_PATTERNS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 4), (3, 1, 9), (2, 2, 2), (4, 5, 3, 70)])
def test_tiny_and_odd_rigs(method, shape):
    patterns = np.random.default_rng(0).random(shape)
    result = dynghost.reconstruct(dynghost.simulate("mixed", patterns, frames=5), method=method)
    assert result.frames.shape == (5, *shape[-2:])
    assert np.isfinite(result.frames).all()
    assert result.std is None or np.isfinite(result.std).all()
    assert result.misfit is None or result.misfit.shape == (5,)
    assert not result.doubts


@pytest.mark.parametrize("direct", [True, False])
def test_pinv_is_numpys(recording, monkeypatch, direct):
    monkeypatch.setattr("dynghost.methods.pinv._MAX_DIRECT", 4096 * direct)
    buckets = recording.buckets[0, :2].copy()
    buckets[1, ::7] = np.nan
    frames = dynghost.reconstruct(buckets, recording.patterns, "pinv").frames
    for frame, row in zip(frames, buckets, strict=True):
        matrix = recording.patterns.reshape(60, -1).astype(float)[~np.isnan(row)]
        np.testing.assert_allclose(
            frame.ravel(), np.linalg.pinv(matrix) @ row[~np.isnan(row)], atol=1e-5
        )


@pytest.mark.parametrize("method", ["pinv", "dgi"])
@pytest.mark.parametrize("family", ["random", "hadamard"])
def test_sequences_in_chunks_under_changing_sets_are_as_alone(method, family, monkeypatch):
    spec = f"{family}:size=8,count=12,sets=3"
    buckets = dynghost.simulate("shapes", spec, sequences=3, frames=11, lost=0.1).buckets
    camera = Reconstructor(spec, method)
    alone = [camera(own).frames for own in buckets]
    monkeypatch.setattr("dynghost.methods.framewise._CHUNK", 64)
    monkeypatch.setattr("dynghost.methods.pinv._PIECE", 64)
    np.testing.assert_allclose(camera(buckets).frames, alone, atol=1e-5)


@pytest.mark.parametrize("kind", ["<f4", ">f4", "<f8", ">u2", np.longdouble])
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 4)])
def test_buckets_may_lie_in_memory_in_any_way(kind, shape):
    values = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    camera = Reconstructor(np.eye(shape[1])[:, None], "pinv")
    for buckets in (values.astype(kind)[::-1], values.astype(kind, order="F")[:, ::-1]):
        for writeable in (True, False):
            buckets.flags.writeable = writeable
            np.testing.assert_allclose(camera(buckets).frames[:, 0], buckets, atol=1e-6)


def test_dgi_is_its_definition_with_the_best_gain_and_offset(recording):
    matrix, b = recording.patterns.reshape(60, -1).astype(float), recording.buckets[0, 0]
    totals = matrix.sum(1)
    image = np.mean(b[:, None] * matrix, 0) - b.mean() / totals.mean() * np.mean(
        totals[:, None] * matrix, 0
    )
    gain, offset = np.linalg.lstsq(np.stack([matrix @ image, totals], 1), b)[0]
    frame = dynghost.reconstruct(b, recording.patterns, "dgi").frames
    np.testing.assert_allclose(frame.ravel(), gain * image + offset, atol=1e-4)


def test_dgi_inverts_a_complete_hadamard_set():
    made = dynghost.simulate("mixed", "hadamard:size=8")
    np.testing.assert_allclose(
        dynghost.reconstruct(made, method="dgi").frames, made.truth, atol=1e-5
    )


def test_a_tied_model_refuses_other_patterns(tied_model, patterns):
    changed = patterns.copy()
    changed[7] = changed[7, ::-1]
    for other in (patterns[::-1], changed, patterns[:59], patterns.transpose(0, 2, 1)):
        with pytest.raises(InputError, match=r"tied\.safetensors: the model was trained for"):
            Reconstructor(other, model=tied_model)


def test_a_tied_model_takes_other_units_and_warns_of_other_noise(tied_model, recording):
    camera = Reconstructor(recording.patterns, model=tied_model)
    volts = camera(recording.buckets * 1e-3)
    assert np.mean((volts.frames * 1e3 - recording.truth) ** 2) < 0.5 * recording.truth.var()
    assert not camera(recording.buckets).doubts
    assert camera(dynghost.simulate("shapes", recording.patterns, snr=-5).buckets).doubts


@pytest.mark.parametrize(
    ("spec", "window"),
    [
        ("hadamard:size=8", None),
        ("hadamard:size=8,count=20", 30),
        ("hadamard:size=6,count=20", None),
        ("hadamard:size=8x32", None),
        ("hadamard:size=8x32", 100),
        ("hadamard:size=8,count=12,order=video", None),
        ("hadamard:size=8,count=12,order=video", 20),
        ("cosine:size=8,count=20,sets=2", None),
        ("stone:size=8,count=20", None),
        ("fourier:size=8,count=40", None),
    ],
)
def test_pinv_of_a_transforms_patterns_is_numpys(spec, window):
    """Whether they are orthogonal, repeat in a frame, or share a background."""
    camera = dynghost.Reconstructor(spec, "pinv", window=window)
    rng = np.random.default_rng(0)
    used = camera.method.schedule
    values = rng.normal(size=(3, used.count))
    values[1, ::7] = np.nan
    found = camera.method(Measurements.of(Readings(torch.from_numpy(values)), used)).frames
    for frame, numbers, row in zip(found, used.numbers(0, 3), values, strict=True):
        matrix, seen = used.operator.take(numbers, torch.float64).flatten(1).numpy(), ~np.isnan(row)
        expected = np.linalg.pinv(matrix[seen], 1e-6) @ row[seen]
        np.testing.assert_allclose(frame.flatten(), expected, atol=1e-5)


def test_pinv_takes_as_many_windows_as_a_transform_has_patterns():
    spec, buckets = "hadamard:size=4", np.random.default_rng(0).normal(size=(16, 4))
    found = dynghost.reconstruct(buckets.ravel(), spec, "pinv", window=4, as_recorded=True)
    windows = np.tile(np.asarray(dynghost.make_patterns(spec)).reshape(4, 4, 16), (4, 1, 1))
    expected = np.linalg.pinv(windows) @ buckets[..., None]
    np.testing.assert_allclose(found.frames.ravel(), expected.ravel(), atol=1e-5)
