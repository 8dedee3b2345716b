"""Sequences share the network's passes, and none changes another's result."""

import numpy as np
import pytest
import torch

import dynghost
from dynghost.inference import choice
from dynghost.methods.unrolled.network import Stages
from dynghost.model import motion
from dynghost.patterns import Dense
from dynghost.patterns.packed import Packed

SPEC = "speckle:size=96,count=80"


@pytest.fixture(scope="module")
def camera():
    return dynghost.Reconstructor(SPEC, as_recorded=True)


@pytest.mark.parametrize("frames", [5, 20])
def test_each_sequence_comes_out_as_it_does_alone(camera, frames):
    moving = {"timing": "sequential", "motion": "linear", "speed": 5, "snr": 60}
    kinds = {"snr": 30}, {}, {"snr": 50, "lost": 0.1}, moving, {"snr": 45}
    buckets = [
        dynghost.simulate("shapes", SPEC, frames=frames, seed=seed, **kind).buckets * 10.0**seed
        for seed, kind in enumerate(kinds)
    ]
    buckets.insert(2, 0 * buckets[0])
    together = camera(np.array(buckets))
    for number, own in enumerate(buckets):
        alone = camera(own)
        least = 2e-3 * alone.frames.max()
        np.testing.assert_allclose(together.frames[number], alone.frames, atol=least)
        np.testing.assert_allclose(together.std[number], alone.std, rtol=0.02)
        np.testing.assert_allclose(together.misfit[number], alone.misfit, rtol=0.03)


def test_a_sequence_with_a_lost_bucket_joins_others_under_many_patterns(monkeypatch):
    monkeypatch.setattr(choice, "_EIGEN", 16)  # As thousands of patterns are treated.
    spec = "stone:size=16,count=60"
    buckets = dynghost.simulate("shapes", spec, frames=2, sequences=2, snr=40).buckets
    buckets[1, 1, 5] = np.nan
    camera = dynghost.Reconstructor(spec, as_recorded=True)
    for frames, own in zip(camera(buckets).frames, buckets, strict=True):
        np.testing.assert_allclose(frames, camera(own).frames, atol=2e-3)


def test_all_the_checks_take_one_more_pass(camera, monkeypatch):
    passes, forward = [], Stages.forward

    def counted(network, problem):
        passes.append(len(problem.start))
        return forward(network, problem)

    monkeypatch.setattr(Stages, "forward", counted)
    result = camera(dynghost.simulate("shapes", SPEC, snr=50, sequences=4).buckets)
    assert (result.std.shape, result.misfit.shape, result.doubts) == ((4, 8, 96, 96), (4, 8), [])
    assert passes == [4, 4]


@pytest.mark.parametrize("modes", [(5, 4), (12, 9)])
def test_packed_patterns_are_the_written_out_ones(modes):
    torch.manual_seed(0)
    coefficients, down, across = (
        torch.randn(*n) for n in ((7, *modes), (12, modes[0]), (9, modes[1]))
    )
    patterns = torch.einsum("ya,mab,xb->myx", down, coefficients, across)
    packed, some = Packed(Dense(coefficients), down, across), torch.tensor([5, 0, 3])
    frames, buckets = torch.randn(2, 3, 12, 9), torch.randn(2, 3, 7)
    close = {"atol": 2e-3, "rtol": 1e-4}
    light = torch.einsum("myx,styx->stm", patterns, frames)
    torch.testing.assert_close(packed.forward(frames), light, **close)
    torch.testing.assert_close(packed.subset(some).forward(frames), light[..., some], **close)
    torch.testing.assert_close(
        packed.adjoint(buckets), torch.tensordot(buckets, patterns, 1), **close
    )
    torch.testing.assert_close(packed.mean_square(), patterns.square().mean(0), **close)
    torch.testing.assert_close(
        packed.transformed(down.T, across.T).patterns,
        down.T @ patterns @ across,
        atol=0.05,
        rtol=1e-4,
    )


def test_whole_shifts_spread_a_picture_as_rolling_does():
    picture = torch.nn.functional.pad(torch.rand(2, 1, 4, 7), [3] * 4)
    offsets = torch.tensor([[[1, -2], [0, 0], [-3, 2]], [[2, 2], [-1, 0], [0, 3]]])
    shifts = motion.Shifts(offsets.float(), picture.shape)
    rolled = [
        [own[0].roll(step.tolist(), (0, 1)) for step in path]
        for own, path in zip(picture, offsets, strict=True)
    ]
    rolled = torch.stack([torch.stack(each) for each in rolled])
    torch.testing.assert_close(shifts.spread(picture), rolled)
    torch.testing.assert_close(shifts.gather(rolled), 3 * picture)


def test_many_packed_patterns_leave_out_only_faint_coefficients():
    torch.manual_seed(0)
    radii = torch.arange(8.0)[:, None].hypot(torch.arange(8.0))
    coefficients = torch.randn(600, 8, 8) * torch.where(radii < 6, 1, 1e-3)
    basis = torch.linalg.qr(torch.randn(16, 8)).Q
    packed, patterns = Packed(Dense(coefficients), basis, basis), basis @ coefficients @ basis.T
    frames, buckets = torch.randn(2, 3, 16, 16), torch.randn(2, 3, 600)
    light, pictures = packed.forward(frames), packed.adjoint(buckets)
    assert (
        1e-4 < (light - torch.einsum("myx,styx->stm", patterns, frames)).std() / light.std() < 2e-3
    )
    torch.testing.assert_close(
        (light * buckets).sum(), (pictures * frames).sum(), rtol=1e-3, atol=0
    )
