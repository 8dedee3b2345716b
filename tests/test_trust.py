"""Faults in part of a recording are named, and where they are."""

import numpy as np
import pytest

import dynghost
from dynghost.methods.gp.trust import NO_PICTURE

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
def test_a_glitch_is_named(made, factor):
    buckets, camera = made.buckets[0].copy(), dynghost.Reconstructor(PATTERNS, "gp")
    assert not camera(buckets).doubts
    buckets[20, 7] *= factor
    assert "pattern 7's, in frame 20" in camera(buckets).doubts[0]


def test_one_bad_sequence_is_named(made):
    buckets = made.buckets.copy()
    buckets[2] = np.roll(buckets[2], 1, 1)
    (doubt,) = dynghost.reconstruct(buckets, PATTERNS, "gp").doubts
    assert doubt.startswith("in sequence 2, these buckets hold no picture")


def test_a_dark_start_is_no_fault_and_a_wrong_one_is_placed(made, monkeypatch):
    monkeypatch.setattr("dynghost.pipeline.job._PIXELS", 1)
    good, camera = made.buckets[0], dynghost.Reconstructor(PATTERNS, "gp")
    rest = np.concatenate([good, good[::-1]] * 2)
    dark = np.random.default_rng(0).normal(0, 1e-3 * good.mean(), (40, 60))
    assert not camera(np.concatenate([dark, rest])).doubts
    doubts = camera(np.concatenate([np.roll(rest[:40], 1, 1), rest])).doubts
    assert doubts[0] == f"{NO_PICTURE} (about 8% of the way through)"
    assert [doubt[:37] for doubt in doubts[1:]] == ["some buckets between frames 21 and 40"]


def test_push_refuses_what_float32_cannot_hold(made):
    with pytest.raises(dynghost.InputError, match="units"):
        dynghost.Reconstructor(PATTERNS, "gp").push(made.buckets[0, 0] * 1e40)
