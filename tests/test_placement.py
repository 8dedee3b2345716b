"""Whole reconstructions on a stand-in for a GPU, against the same on the CPU."""

import numpy as np
import pytest
import torch
from both_devices import DENSE, assert_alike, measured, rounding_program, whole_and_pushed
from second_device import CPU, DEVICE, second_device

import dynghost
from dynghost import InputError, devices
from dynghost.placement import placed, working_on


@pytest.fixture
def work(monkeypatch):
    """Any device but "cpu" is the stand-in. This is the arithmetic that each has done."""
    monkeypatch.setattr(
        "dynghost.pipeline.camera.choose_device", lambda name: CPU if name == "cpu" else DEVICE
    )
    with second_device() as work:
        yield work


def test_the_stand_in_fails_as_cuda_does_until_operands_follow(work):
    here = torch.arange(3.0)
    there = placed({"a": [here]}, DEVICE)["a"][0]
    steps = [
        lambda: (there + here).tolist(),
        lambda: torch.cat([here[:0], 2 * there]).tolist(),
        lambda: here.clone().add_(there).tolist(),
        lambda: (2 * there).numpy(),
        lambda: (2 * here)[there.long()].tolist(),
    ]
    for step in steps:
        with pytest.raises(RuntimeError):
            step()
        with working_on(DEVICE):
            assert list(step()) == [0, 2, 4]


@pytest.mark.parametrize(
    ("method", "spec", "options"),
    [
        ("pinv", DENSE, {}),
        ("dgi", "stone:size=16,count=64,sets=2", {}),
        ("fista", DENSE, {"iterations": 3}),
        ("gp", "hadamard:size=16,count=64,pairs=true", {}),
        ("gp", "random:count=24,size=16,sets=2", {"timing": "sequential"}),
        ("gp", DENSE, {"channels": True}),
        ("unrolled", DENSE, {}),
    ],
)
def test_a_device_does_nearly_all_the_work_and_changes_no_result(method, spec, options, request):
    buckets = measured(spec, options)
    buckets[1, 5] = np.nan
    expected = whole_and_pushed(dynghost.Reconstructor(spec, method, **options), buckets)
    work = request.getfixturevalue("work")
    camera = dynghost.Reconstructor(spec, method, device="cuda", **options)
    work.clear()
    assert_alike(whole_and_pushed(camera, buckets), expected)
    assert work[DEVICE] > 0.9 * work.total()


def test_faults_are_mended_before_the_device_gets_the_buckets(request):
    made = dynghost.simulate("shapes", DENSE, frames=2, snr=45)
    expected = dynghost.reconstruct(-made.buckets, DENSE, "gp")
    request.getfixturevalue("work")
    found = dynghost.reconstruct(-made.buckets, DENSE, "gp", device="auto")
    assert found.repairs == expected.repairs != []
    np.testing.assert_allclose(found.frames, expected.frames, atol=1e-4)


def test_a_device_that_would_be_left_idle_is_refused(work, monkeypatch):
    assert dynghost.Reconstructor(DENSE, np.dot, device="auto").method.device == CPU
    with pytest.raises(InputError, match="chooses its own device"):
        dynghost.Reconstructor(DENSE, np.dot, device="cuda")
    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", {DEVICE.type})
    with pytest.raises(InputError, match="has no float64"):
        dynghost.Reconstructor(DENSE, "gp", device="mps")


def test_a_gpu_works_in_full_float32_and_a_programs_own_choice_returns():
    with rounding_program(), working_on(torch.device("cuda")):
        assert not torch.is_autocast_enabled("cuda")
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
