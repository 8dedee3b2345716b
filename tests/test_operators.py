"""Patterns that are never written out, against their definitions."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import dctn
from scipy.linalg import hadamard

import dynghost
from dynghost import InputError, Recording, make_patterns
from dynghost.patterns import Fast, load_patterns, specs
from dynghost.patterns.drawn import Drawn


@pytest.fixture
def order(tmp_path):
    rng = np.random.default_rng(0)
    rows, pixels = rng.permutation(256), rng.permutation(256).reshape(16, 16)
    np.savez(file := tmp_path / "My Order.npz", rows=rows, pixels=pixels)
    return file, rows, pixels


def test_stone_and_hadamard_in_ones_own_order(order):
    file, rows, pixels = order
    stone = functools.reduce(np.kron, [0.5 - np.eye(4)[::-1]] * 4)
    np.testing.assert_array_equal(
        make_patterns(f"stone:size=16,order={file}"), stone[rows][:, pixels] > 0
    )
    spec = f"hadamard:size=16,order={file}"
    np.testing.assert_array_equal(make_patterns(spec), hadamard(256)[rows][:, pixels])
    np.savez(file, rows=rows[:9])
    np.testing.assert_array_equal(make_patterns(spec), hadamard(256)[rows[:9]].reshape(9, 16, 16))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pixels": np.arange(16)}, "no variable `rows`"),
        ({"rows": np.arange(1, 17)}, "subtract 1"),
        ({"rows": [0.5]}, "whole numbers"),
        ({"rows": [0], "pixels": np.zeros((4, 4))}, "each number once"),
        ({"rows": [0], "pixels": np.arange(16).reshape(2, 8)}, "must be 4x4"),
    ],
)
def test_a_bad_ordering_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "o.npz", **arrays)
    with pytest.raises(InputError, match=f"o.npz.*{cause}"):
        make_patterns(f"stone:size=4,order={tmp_path / 'o.npz'}")


def test_cosines_give_scipys_transform_lowest_first():
    patterns, scene = make_patterns("cosine:size=6x9"), np.random.default_rng(0).random((6, 9))
    assert abs(patterns).max() == 1
    expected = dctn(scene).ravel() / 4
    frequency = np.hypot(np.arange(6)[:, None] / 6, np.arange(9) / 9)
    ranked = expected[np.argsort(frequency, axis=None, kind="stable")]
    np.testing.assert_allclose(np.tensordot(patterns, scene), ranked, atol=1e-5)


@pytest.mark.parametrize(
    "spec",
    [
        "stone:size=16,count=16,sets=16",
        "hadamard:size=8x16,count=10,order=video,pairs=true",
        "fourier:size=6x7,count=8,sets=3",
        "random:size=5x6,count=4,sets=2",
        "speckle:size=8,count=3,sets=20,grain=2",
    ],
)
def test_each_frame_sees_its_own_patterns_and_has_an_adjoint(spec):
    schedule, generator = load_patterns(spec), torch.Generator().manual_seed(0)
    frames = torch.randn(2, 11, *schedule.shape, generator=generator).double()
    buckets = torch.randn(2, 11, schedule.count, generator=generator).double()
    sampling = schedule.operator.per_frame(schedule.numbers(5, 11))
    shown = schedule.patterns[(5 + torch.arange(11)) % schedule.sets].double()
    expected = torch.einsum("tmhw,sthw->stm", shown, frames)
    np.testing.assert_allclose(sampling.forward(frames), expected, atol=1e-5)
    assert float((sampling.adjoint(buckets) * frames).sum()) == pytest.approx(
        float((expected * buckets).sum()), abs=1e-3
    )


@pytest.mark.parametrize("family", ["random", "speckle", "fibre"])
def test_drawn_patterns_are_those_that_would_be_held(family, monkeypatch):
    spec = f"{family}:size=128,count=30,sets=5,seed=4,pairs=true,scale=2"
    held = load_patterns(spec)
    monkeypatch.setattr(specs, "_HELD", 0)
    drawn, some = load_patterns(spec), torch.tensor([299, 3, 140, 141])
    assert isinstance(drawn.operator, Drawn)
    np.testing.assert_array_equal(drawn.operator.take(some), held.operator.take(some))
    buckets = dynghost.simulate("shapes", held, frames=3, snr=50).buckets
    found = [dynghost.reconstruct(buckets, patterns, "gp").frames for patterns in (drawn, held)]
    np.testing.assert_allclose(*found, atol=5e-3)


def test_an_endless_list_of_speckles_is_never_written_out():
    made = dynghost.simulate("shapes", "speckle:size=64,count=60,sets=100000", snr=50, speed=0.1)
    assert isinstance(made.patterns, str)
    assert np.corrcoef(dynghost.reconstruct(made).frames.ravel(), made.truth.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("family", ["hadamard", "cosine"])
def test_a_video_schedule_shows_coarse_patterns_always_and_fine_ones_in_turn(family):
    def shown(speed):
        schedule = load_patterns(f"{family}:size=32,count=24,order=video,speed={speed}").quickest()
        numbers = schedule.numbers(0, schedule.sets)
        assert (numbers.sort().values.diff() > 0).all()
        changes = sum(
            (schedule.operator.patterns.sign().diff(dim=k) != 0).sum((1, 2)) for k in (1, 2)
        )
        return numbers.flatten().bincount()[changes.argsort(stable=True)] / schedule.sets

    slow, fast = shown(0.2), shown(10)
    assert slow[:3].tolist() == [1, 1, 1]
    assert slow[10:30].mean() > 3 * slow[-100:].mean() > 0
    assert (fast == 1).sum() > (slow == 1).sum()


def test_greys_are_dithered_for_a_mirror_array(tmp_path):
    spec = "cosine:size=8,count=5,pairs=true"
    assert "dithered" in dynghost.export_patterns(spec, tmp_path / "p", canvas="64x64", bits=1)
    for file, pattern in zip(sorted((tmp_path / "p").iterdir()), make_patterns(spec), strict=True):
        with Image.open(file) as picture:
            greys = np.asarray(picture).reshape(8, 8, 8, 8).mean((1, 3))
        np.testing.assert_allclose(greys, pattern, atol=0.07)


def test_a_recording_keeps_its_ordering(order, tmp_path, monkeypatch):
    monkeypatch.setattr(Fast, "patterns", None)
    spec, scene = f"stone:size=16,order={order[0]}", np.random.default_rng(0).random((1, 16, 16))
    buckets = load_patterns(spec).forward(torch.from_numpy(scene))
    Recording(buckets, spec).save(tmp_path / "r.h5")
    order[0].unlink()
    found = dynghost.reconstruct(tmp_path / "r.h5", method="pinv")
    np.testing.assert_allclose(found.frames, scene, atol=1e-4)
