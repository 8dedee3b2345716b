"""GPUs and clusters, with PyTorch's answers mocked, and the meta device in a GPU's place."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dynghost
from dynghost import InputError, devices
from dynghost.devices import choose_device, has_bfloat16, move_network
from dynghost.training.machines import Placement, find_placement

META = torch.device("meta")
SPEC = "random:count=16,size=16"
TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpus(monkeypatch):
    """Pretends to have CUDA devices. NVML counts them even where the driver is too old."""

    def pretend(count=1, driver=True, fault=None, capability=8):
        def ones(*shape, device=None, real=torch.ones, **options):
            on_gpu = device is not None and torch.device(device).type == "cuda"
            if on_gpu and fault:
                raise RuntimeError(f"{fault}\nCompile with more checks")
            return real(*shape, device=None if on_gpu else device, **options)

        monkeypatch.setattr(torch, "ones", ones)
        answers = {
            "device_count": count,
            "is_available": driver and count > 0,
            "current_device": 0,
            "device": nullcontext(),
            "get_device_properties": SimpleNamespace(major=capability),
            "_check_bf16_tensor_supported": True,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return pretend


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"count": 0}, "finds none"),
        ({"driver": False}, "finds none"),
        ({"fault": TOO_OLD}, TOO_OLD),
    ],
)
def test_a_gpu_that_cannot_compute_is_passed_over_or_named(gpus, machine, cause):
    gpus(**machine)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match=rf"^no CUDA device .*{cause}\); .*--device cpu$"):
        choose_device("cuda")


def test_each_process_gets_its_own_gpu(gpus):
    gpus(2)
    found = [choose_device("auto"), choose_device("CUDA:1"), choose_device("auto", 1)]
    assert list(map(str, found)) == ["cuda:0", "cuda:1", "cuda:1"]
    with pytest.raises(InputError, match="3 CUDA devices are needed, but PyTorch finds 2"):
        choose_device("auto", 2)
    gpus(2, fault=TOO_OLD)
    with pytest.raises(InputError, match="no kernel"):
        choose_device("auto", 0)


def test_mps_is_taken_only_when_named(gpus, monkeypatch):
    gpus(0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("auto").type == "cpu"
    assert choose_device("mps", test=False).type == "mps"


@pytest.mark.parametrize(("capability", "native"), [(6, False), (7, False), (8, True), (9, True)])
def test_bfloat16_is_used_only_where_it_is_native(gpus, capability, native):
    gpus(capability=capability)
    assert torch.cuda.is_bf16_supported()
    assert has_bfloat16(choose_device()) == native
    assert not any(has_bfloat16(torch.device(kind)) for kind in ("cpu", "mps"))


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    "words",
    [
        "train -o m.safetensors",
        "bench snr --quick",
        "live --demo --port 0",
        f"reconstruct b.txt --patterns {SPEC} -o f.npy",
    ],
)
def test_every_command_refuses_a_missing_device_in_one_line(gpus, command, tmp_path, words, device):
    gpus(0)
    (tmp_path / "b.txt").write_text("1\n" * 16)
    status, _, err = command(*words.split(), "--device", device)
    assert (status, err.count("\n"), device in err.lower()) == (1, 1, True)
    assert [file.name for file in tmp_path.iterdir()] == ["b.txt"]


class NoFloat64(TorchDispatchMode):
    """Makes the meta device refuse float64, as mps does."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for part in tree_leaves(result):
            if isinstance(part, torch.Tensor) and part.is_meta:
                assert part.dtype not in (torch.float64, torch.complex128), function
        return result


@pytest.mark.parametrize("method", ["dynghost", "cnn", "unet", "unrolled"])
def test_training_puts_no_float64_on_a_device_that_has_none(method, monkeypatch, tmp_path):
    def first_loss(task, *_):
        with NoFloat64():
            move_network(task.network, META)
            assert task.loss(0, 0.5, META).is_meta
        raise KeyboardInterrupt

    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", {"meta"})
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no meta.
    monkeypatch.setattr("dynghost.training.run.Loop", first_loss)
    options = {"patterns": SPEC, "scenes": "shapes", "lost": 0.1, "set": {"batch_frames": 8}}
    with pytest.raises(KeyboardInterrupt):
        dynghost.train(output=tmp_path / "m.safetensors", method=method, device="cpu", **options)


@pytest.mark.parametrize(
    "spec", [SPEC, "fourier:size=16,count=64", "stone:size=16,count=64,sets=4"]
)
def test_reconstruction_puts_no_float64_on_the_device(spec, monkeypatch):
    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", {"meta"})
    camera = dynghost.Reconstructor(spec)
    buckets = camera.schedule.forward(torch.rand(3, 16, 16, generator=torch.manual_seed(0)))
    with NoFloat64():
        camera.method.move(META)
        for reconstruct in (lambda: camera(buckets), lambda: camera.push(buckets[0])):
            # It gets as far as fetching the network's frames.
            with pytest.raises(NotImplementedError, match="copy out of meta"):
                reconstruct()


BATCH = {"JOB_ID": 41, "NTASKS": 4, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "NODELIST": "a,b"}
STEP = BATCH | {"STEP_ID": 2, "STEP_NUM_TASKS": 4, "STEP_NODELIST": "gpu[07-09,12],big1"}
THIRD = STEP | {"PROCID": 3, "LOCALID": 1, "NODEID": 1}


@pytest.mark.parametrize(
    ("slurm", "options", "expected"),
    [
        (BATCH, (1, 1), (0, 1, 0, 1)),
        (BATCH, (4, 1), (0, 4, 0, 4)),
        (STEP | {"STEP_NUM_TASKS": 1}, (1, 1), (0, 1, 0, 1)),
        (STEP | {"PTY_PORT": 4000}, (1, 1), (0, 1, 0, 1)),
        (THIRD, (1, 1), (3, 4, 1, 1, "gpu07")),
        (THIRD, (2, 2), (3, 4, 1, 1, "gpu07")),
        (THIRD | {"LOCALID": 0}, (2, 4), (6, 8, 0, 2, "gpu07")),
    ],
)
def test_srun_gives_the_ranks_and_an_allocation_alone_does_not(
    gpus, monkeypatch, slurm, options, expected
):
    gpus(2)
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert find_placement(*options)[:5] == Placement(*expected)[:5]


def test_tasks_that_do_not_fit_and_a_missing_address_are_refused(gpus, monkeypatch):
    with pytest.raises(InputError, match="MASTER_ADDR"):
        find_placement(nodes=2)
    for name, value in THIRD.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    gpus(1)
    assert find_placement().local_rank == 0  # As with --gpus-per-task.
    with pytest.raises(InputError, match="don't fit the 4 processes"):
        find_placement(3)
    with pytest.raises(InputError, match="one process"):
        dynghost.bench("snr", quick=True, device="cpu")
