"""Faults in part of a recording that isn't mended are named, and where they are."""

import re

import numpy as np
import pytest

import dynghost

PATTERNS = "speckle:count=60,size=24"


@pytest.fixture(scope="module")
def made():
    return dynghost.simulate("shapes", PATTERNS, snr=50, frames=24, sequences=3, speed=0.3)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_frames_far_from_any_bucket_are_unknown(made, method):
    buckets, camera = made.buckets[0].copy(), dynghost.Reconstructor(PATTERNS, method)
    buckets[3] = buckets[8:14] = np.nan
    result = camera(buckets)
    assert np.isinf(result.std).all((1, 2)).nonzero()[0].tolist() == [9, 10, 11, 12]
    assert not np.isnan(result.std).any()
    assert "from frame 9, whole frames" in result.doubts[0]
    pushed = [camera.push(row) for row in buckets]
    assert [t for t, each in enumerate(pushed) if np.isinf(each.std).any()] == [9, 10, 11, 12, 13]
    assert "whole frames" in pushed[10].doubts[0]


@pytest.mark.parametrize("factor", [0, 10])
@pytest.mark.parametrize(("sets", "lost"), [(1, 0), (1, 0.03), (24, 0)])
def test_a_glitch_is_named(factor, sets, lost):
    made = dynghost.simulate(
        "shapes", f"{PATTERNS},sets={sets}", snr=50, frames=24, speed=0.3, lost=lost
    )
    buckets, camera = made.buckets, dynghost.Reconstructor(made.patterns, "gp", as_recorded=True)
    assert not camera(buckets).doubts
    buckets[20, 7] *= factor
    assert "bucket 7 of frame 20" in camera(buckets).doubts[-1]


def test_one_bad_sequence_is_named(made):
    buckets = made.buckets.copy()
    buckets[2] = np.roll(buckets[2], 1, 1)
    (doubt,) = dynghost.reconstruct(buckets, PATTERNS, "gp", as_recorded=True).doubts
    assert doubt.startswith("in sequence 2, these buckets hold no picture")


def test_a_dark_start_is_no_fault_and_a_wrong_one_is_placed(made, monkeypatch):
    monkeypatch.setattr("dynghost.pipeline.job._PIXELS", 1)
    good, camera = made.buckets[0], dynghost.Reconstructor(PATTERNS, "gp", as_recorded=True)
    rest = np.concatenate([good, good[::-1]] * 2)
    dark = np.random.default_rng(0).normal(0, 1e-3 * good.mean(), (40, 60))
    assert not camera(np.concatenate([dark, rest])).doubts
    doubts = camera(np.concatenate([np.roll(rest[:40], 1, 1), rest])).doubts
    (doubt,) = doubts
    start, stop = map(int, re.search(r"between frames (\d+) and (\d+) hold no", doubt).groups())
    assert start == 0
    assert 32 <= stop <= 48


def test_push_refuses_what_float32_cannot_hold(made):
    with pytest.raises(dynghost.InputError, match="units"):
        dynghost.Reconstructor(PATTERNS, "gp").push(made.buckets[0, 0] * 1e40)


def test_every_sequence_is_checked():
    buckets = dynghost.simulate("shapes", PATTERNS, snr=50, sequences=18).buckets
    buckets[3] = buckets[3][:, np.random.default_rng(0).permutation(60)]
    (doubt,) = dynghost.reconstruct(buckets, PATTERNS, "gp", as_recorded=True).doubts
    assert doubt.startswith("in sequence 3, these buckets hold no picture")


def test_all_of_a_long_recording_is_checked(made):
    buckets = np.tile(np.concatenate([made.buckets[0], made.buckets[0, ::-1]]), (25, 1))
    buckets[700:716] = np.roll(buckets[700:716], 1, 1)
    doubts = dynghost.reconstruct(buckets, PATTERNS, "gp", as_recorded=True).doubts
    start, stop = map(int, re.search(r"between frames (\d+) and (\d+)", " ".join(doubts)).groups())
    assert 680 <= start <= 700 < stop <= 724


def beads(rng):
    y, x = np.indices((32, 32))
    places = rng.uniform(3, 29, (4, 2))
    return np.stack([sum(np.exp(-((y - v) ** 2 + (x - u) ** 2) / 2) for v, u in places)] * 8)


@pytest.mark.parametrize(
    ("spec", "scene", "light"),
    [
        ("random:count=100,size=96x16", "shapes", {"snr": 40}),
        ("hadamard:size=32,count=256,pairs=true", "shapes", {"detector": "snspd", "photons": 2}),
        ("random:count=100,size=32", beads, {"snr": 50}),
        ("hadamard:size=32,count=256", beads, {"snr": 40}),
    ],
)
def test_faint_and_sparse_pictures_are_told_from_none(spec, scene, light):
    rng = np.random.default_rng(5)
    for seed in range(100, 104):
        made = dynghost.simulate(scene(rng) if callable(scene) else scene, spec, seed=seed, **light)
        camera = dynghost.Reconstructor(made.schedule(), "gp", detector=made.detector)
        assert not camera(made.buckets).doubts
        assert "no picture" in camera(rng.permutation(made.buckets, axis=1)).doubts[0]
