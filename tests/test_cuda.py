"""Reconstruction and training on a real GPU, against the same on the CPU."""

import numpy as np
import pytest
import torch
from both_devices import DENSE, assert_alike, measured, outcome, rounding_program, whole_and_pushed
from test_training import SPEC, TINY, interrupt_at, read_log

import dynghost

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")

GPU = "cuda"
SPECKLE = "speckle:count=60,size=24x32,grain=2.5"
HADAMARD = "hadamard:size=16,count=64,pairs=true"
COSINE = "cosine:size=16,count=64"
FOURIER = "fourier:size=16,count=64"
STONE = "stone:size=16,count=64,sets=4"
SETS = "random:count=24,size=16,sets=2"
VIDEO = "hadamard:size=32,count=64,order=video"
FEW = {"iterations": 5}
SEQUENTIAL = {"timing": "sequential"}
LOST = {"lost": 0.05}
WIDTHS = {f"{part}_width": 8 for part in ("fine", "middle", "coarse", "memory")}
STEPS = {"validations": 1, "batch_frames": 8}

CASES = {
    "pinv": ("pinv", DENSE, {}, LOST, 1),
    "pinv-fourier": ("pinv", FOURIER, {}, {}, 1),
    "dgi-stone": ("dgi", STONE, {}, LOST, 1),
    "fista": ("fista", DENSE, FEW, LOST, 1),
    "fista-wavelet": ("fista", HADAMARD, FEW | {"basis": "wavelet"}, {}, 0),
    "admm-cosine": ("admm", COSINE, FEW, {}, 1),
    "tv3d": ("admm", DENSE, FEW | {"basis": "tv3d"}, LOST, 0),
    "tv3d-video": ("admm", VIDEO, FEW | {"basis": "tv3d"}, {"frames": 4}, 0),
    "iht": ("iht", DENSE, FEW, {}, 1),
    "gp": ("gp", SPECKLE, {}, {"frames": 4}, 3),
    "gp-lost": ("gp", SPECKLE, {}, LOST, 1),
    "gp-hadamard": ("gp", HADAMARD, {}, LOST, 1),
    "gp-fourier": ("gp", FOURIER, {}, {}, 1),
    "gp-stone": ("gp", STONE, {}, {"frames": 5}, 2),
    "gp-sets-sequential": ("gp", SETS, SEQUENTIAL, SEQUENTIAL, 1),
    "gp-channels": ("gp", DENSE, {"channels": True}, LOST, 1),
    "general-long-push": ("unrolled", SPECKLE, {}, {"frames": 12, "speed": 0.3}, 12),
    "general-batch": ("unrolled", DENSE, {}, LOST | {"sequences": 3}, 0),
    "general-cosine": ("unrolled", COSINE, {}, {}, 1),
    "general-sets": ("unrolled", SETS, {}, {"frames": 3}, 2),
    "general-long-memory": ("unrolled", VIDEO, {}, {"frames": 20}, 6),
    "general-many-speckles": ("unrolled", "speckle:count=1100,size=48", {}, {}, 0),
    "general-fine-stills": ("unrolled", "hadamard:size=128,count=4096", {"stills": True}, {}, 0),
    "general-sequential": ("unrolled", SPECKLE, SEQUENTIAL, SEQUENTIAL | {"frames": 3}, 1),
    "general-photons": (
        "unrolled",
        DENSE,
        {"detector": "spad"},
        {"detector": "spad", "snr": None},
        1,
    ),
    "general-channels": ("unrolled", DENSE, {"channels": True}, {}, 1),
    "digits": ("unrolled", SPECKLE, {"model": "digits"}, {}, 1),
}
"""The method, the patterns, options to reconstruct and to simulate, and the frames to push."""


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def compare(job, slack=1):
    """`job(device)` gives an `outcome`. More allocations than the device's own test show work."""
    expected, before = job("cpu"), allocations()
    found = job(GPU)
    assert allocations() > before + 5
    assert_alike(found, expected, slack)
    return found


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_changes_no_result(case):
    method, spec, options, simulation, pushes = CASES[case]
    buckets = measured(spec, options, **simulation)

    def job(device):
        camera = dynghost.Reconstructor(spec, method, device=device, **options)
        return whole_and_pushed(camera, buckets, pushes)

    # The network amplifies rounding: under a few sets, the buckets' last bit moves it by 1%.
    compare(job, 6 if method == "unrolled" else 1)


def test_a_stream_with_a_window_and_a_fault():
    spec = "random:size=16,count=200"
    stream = -measured(spec, {}, frames=3, snr=45, speed=0.1).ravel()
    found = compare(lambda on: outcome(dynghost.reconstruct(stream, spec, window=80, device=on)))
    assert found["repairs"]


def test_buckets_and_patterns_may_be_on_the_gpu():
    given = measured(DENSE, {}), dynghost.make_patterns(DENSE)

    def job(device):
        buckets, patterns = (torch.tensor(part).to(device) for part in given)
        return whole_and_pushed(dynghost.Reconstructor(patterns, "gp", device=device), buckets)

    compare(job)


def test_a_programs_own_autocast_and_tf32_change_nothing_and_stay():
    buckets, camera = measured(SPECKLE, {}), dynghost.Reconstructor(SPECKLE, device=GPU)
    expected = camera(buckets).frames
    with rounding_program():
        np.testing.assert_allclose(camera(buckets).frames, expected, atol=2e-5)


@pytest.mark.parametrize("spec", [None, DENSE, HADAMARD, COSINE, FOURIER, STONE, VIDEO])
def test_an_operator_and_its_gradients(spec):
    """Without a spec, the patterns are a tensor that gets gradients too."""

    def job(device):
        def drawn(*shape):
            values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
            return values.to(device).requires_grad_()

        learned = {} if spec else {"patterns": drawn(2, 20, 8, 12)}
        operator = dynghost.operator(spec or learned["patterns"])
        learned["scene"] = drawn(3, *operator.shape)
        back = operator.adjoint(buckets := operator(learned["scene"]))
        assert back.device == buckets.device == learned["scene"].device
        back.square().sum().backward()
        found = {"buckets": buckets, "back": back} | {k: v.grad for k, v in learned.items()}
        return {name: part.detach().cpu().numpy() for name, part in found.items()}

    compare(job)


def test_the_command(command):
    np.save("buckets.npy", measured(DENSE, {}))

    def job(device):
        words = "buckets.npy", "--patterns", DENSE, "--device", device, "-o", f"{device}.npy"
        status, _, errors = command("reconstruct", *words)
        assert status == 0, errors
        return {"frames": np.load(f"{device}.npy")}

    compare(job)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dynghost", {"detector": "spad"}),
        ("ghost-gpt", {"snr": 30, "lost": 0.1}),
        ("cnn", {"detector": "sipm"}),
        ("unet", {"snr": 30}),
        ("unrolled", {"patterns": VIDEO, "workers": 1, "set": STEPS | WIDTHS | {"stages": 2}}),
    ],
)
def test_a_network_trains_there_and_its_model_serves_both(method, options, tmp_path):
    options = TINY | {"device": GPU, "set": STEPS} | options
    model = dynghost.train(output=tmp_path / "m.safetensors", method=method, steps=3, **options)
    assert np.isfinite(model.settings["best"]["val_loss"])
    buckets = measured(spec := options["patterns"], {})
    compare(
        lambda on: {"frames": dynghost.reconstruct(buckets, spec, model=model, device=on).frames}
    )


@pytest.mark.parametrize(
    ("method", "sizes"), [("dynghost", {"hidden": 32}), ("unrolled", WIDTHS | {"stages": 2})]
)
def test_a_run_goes_from_the_gpu_to_the_cpu_and_back(method, sizes, tmp_path, monkeypatch):
    path, settings = tmp_path / "m.safetensors", STEPS | sizes | {"validations": 3}
    options = TINY | {"output": path, "method": method, "patterns": SPEC, "set": settings}
    logs = []
    for device, stop in ((GPU, 2), ("cpu", 4)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupt_at(patch, stop)
            dynghost.train(steps=6, **options | {"device": device})
        assert path.with_suffix(".checkpoint").exists()
        logs.append(read_log(path))
    dynghost.train(steps=6, **options | {"device": GPU})
    rows = read_log(path)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert rows[:2] == logs[1][:2] == logs[0]  # Begun afresh on the CPU, the losses would differ.


def test_a_study(tmp_path):
    found = dynghost.bench("length", quick=True, steps=2, output=tmp_path, device=GPU, quiet=True)
    assert all(0 < row["mse"] < 1 for row in found["length"]["rows"])
    assert found["length"]["hardware"]["gpu"] == torch.cuda.get_device_name()
