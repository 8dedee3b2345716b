"""`push`, and recordings that go through in chunks."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynghost
from dynghost import InputError, Reconstructor
from dynghost.detectors import Readings
from dynghost.inference.windows import Fader, windows
from dynghost.methods.gp import GaussianProcess
from dynghost.model.measurements import Measurements


def pushed(camera, buckets):
    camera.reset()
    return np.array([camera.push(row).frames for row in buckets])


@pytest.mark.parametrize("method", ["gp", "unrolled"])
@pytest.mark.parametrize("lost", [0, 0.1])
def test_push_is_nearly_as_good_as_offline_and_beats_stills(method, lost, patterns):
    made = dynghost.simulate("shapes", patterns, snr=30, frames=40, speed=0.3, lost=lost, seed=2)
    camera = Reconstructor(patterns, method)
    live, offline, stills = (
        np.mean((frames - made.truth) ** 2)
        for frames in (
            pushed(camera, made.buckets),
            camera(made.buckets).frames,
            camera(made.buckets, stills=True).frames,
        )
    )
    assert live < min(1.25 * offline, stills)


@pytest.mark.parametrize("method", ["dgi", "fista", "gp", "unrolled"])
@pytest.mark.parametrize(
    "spec",
    [
        "speckle:count=40,size=16x20,grain=2",
        "random:count=20,size=8,sets=3",
        "hadamard:size=8,count=30,pairs=true",
    ],
)
def test_push_takes_any_rig_and_survives_darkness_and_loss(method, spec):
    made = dynghost.simulate("shapes", spec, snr=50, frames=7, speed=0.1)
    buckets = made.buckets.copy()
    buckets[0], buckets[2], buckets[3] = np.nan, 0, np.nan
    camera = Reconstructor(spec, method)
    results = [camera.push(row) for row in buckets]
    assert all(np.isfinite(result.frames).all() for result in results)
    assert not results[2].frames.any()
    last = results[-1]
    offline = camera(buckets).frames[-1]
    assert np.corrcoef(last.frames.ravel(), offline.ravel())[0, 1] > 0.7
    assert last.std is None or (last.std.shape, last.misfit.shape) == (last.frames.shape, ())
    with pytest.raises(InputError, match="one frame"):
        camera.push(buckets)


def test_push_follows_a_change_of_light_and_keeps_no_more(recording):
    camera, buckets = Reconstructor(recording.patterns), recording.buckets[0]

    def held():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    first = pushed(camera, buckets)
    np.testing.assert_allclose(
        [camera.push(50 * row).frames / 50 for row in buckets], first, atol=2e-3
    )
    counts = [(pushed(camera, np.tile(buckets, (n, 1))) is None) + held() for n in (5, 10)]
    assert counts[1] < counts[0] + 20


@given(st.integers(1, 60), st.integers(2, 20), st.booleans(), st.booleans())
def test_faded_windows_add_up_to_the_whole(frames, length, half, shortest):
    cover, whole = (
        list(windows(frames, length, None if half else 1, shortest)),
        torch.rand(frames, 2),
    )
    fader = Fader(cover)
    joined = torch.cat([fader.add(whole[window].clone()) for window, _ in cover])
    np.testing.assert_allclose(joined, whole, atol=1e-6)


@pytest.fixture
def long(patterns, monkeypatch):
    monkeypatch.setattr("dynghost.pipeline.job._PIXELS", 1)
    return dynghost.simulate("shapes", patterns, snr=35, frames=90, speed=0.1)


def test_chunks_meet_without_a_jump(long, monkeypatch):
    chunked = dynghost.reconstruct(long).frames
    monkeypatch.undo()
    whole = dynghost.reconstruct(long).frames
    jumps, usual = (
        np.square(np.diff(f - long.truth, axis=0)).mean((1, 2)) for f in (chunked, whole)
    )
    assert jumps.max() < 1.3 * usual.max()
    assert np.mean((chunked - long.truth) ** 2) < 1.1 * np.mean((whole - long.truth) ** 2)


def test_files_written_in_chunks_hold_the_result(long, command):
    long.save("r.h5")
    for name in ("a.npy", "a.npz", "a.h5", "a.tif", "a.gif"):
        assert command("reconstruct", "r.h5", "--method", "gp", "-o", name)[0] == 0
    result = dynghost.reconstruct(long, method="gp")
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(file["std"], result.std, rtol=1e-5)
        np.testing.assert_allclose(file["misfit"], result.misfit, rtol=1e-5)
        stored = [
            file["frames"][()],
            np.load("a.npy"),
            np.load("a.npz")["frames"],
            tifffile.imread("a.tif"),
        ]
    for frames in stored:
        np.testing.assert_array_equal(frames, result.frames)
    with av.open("a.gif") as video:
        shown = [frame.to_ndarray(format="gray") for frame in video.decode()]
    zoom = len(shown[0]) // result.frames.shape[-2]
    shown = np.array(shown)[:, ::zoom, ::zoom]
    assert np.corrcoef(np.ravel(shown), result.frames.clip(0).ravel())[0, 1] > 0.999


_GROWTH = """
import sys, numpy as np, psutil, dynghost.pipeline.job
method, output = sys.argv[1:]
dynghost.pipeline.job._PIXELS, kept = 1, []
camera = dynghost.Reconstructor("speckle:count=4,size=256", method)

def progress(frames):
    held.append(psutil.Process().memory_info().rss)
    # Small arrays that last, as any program has, and that take the ends of freed blocks.
    kept.extend(np.empty(size, np.uint8) for size in range(8, 136, 16) for _ in range(16))

for finish in (lambda job: job.save(output), lambda job: job.result()):
    job, held = camera.job(np.ones((2000, 4))), []
    job.progress = progress
    finish(job)
    print(max(held) - held[0])
"""


@pytest.mark.parametrize(("method", "suffix"), [("pinv", ".npy"), ("gp", ".npy"), ("gp", ".h5")])
def test_a_file_never_holds_all_frames_in_memory(tmp_path, method, suffix):
    """By resident memory, since Python's own tracing doesn't see tensors. In a process of its own,
    since what earlier tests have freed would hide any growth."""
    words = sys.executable, "-c", _GROWTH, method, tmp_path / f"a{suffix}"
    into_a_file, into_memory = map(int, subprocess.check_output(words).split())
    (tmp_path / f"a{suffix}").unlink()
    size = 2000 * 256 * 256 * 4
    assert into_a_file < size / 4
    assert size / 2 < into_memory < size * 5 / 4


@pytest.mark.parametrize(("stills", "batches"), [(False, [2, 1]), (True, [20, 4])])
def test_sequences_and_stills_go_together_in_batches(recording, monkeypatch, stills, batches):
    camera = Reconstructor(recording.patterns, "gp", stills=stills)
    alone = [camera(buckets) for buckets in recording.buckets]
    sizes, steps, solve = [], [], camera.method.several
    monkeypatch.setattr("dynghost.pipeline.job._BATCH_FRAMES", 20)
    camera.method.several = lambda some, timing: sizes.append(len(some)) or solve(some, timing)
    job = camera.job(recording.buckets)
    job.progress = steps.append
    chunks = list(job.chunks(extras=True))
    assert (sizes, sum(steps)) == (batches, pytest.approx(24))
    for name in ("frames", "std", "misfit"):
        expected = np.concatenate([getattr(each, name) for each in alone])
        assert np.array_equal(np.concatenate([chunk[name] for chunk in chunks]), expected)


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".tif", ".mp4"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "full")])
def test_an_interrupted_run_harms_no_earlier_result(long, command, monkeypatch, suffix, fault):
    long.save("r.h5")
    Path(f"out{suffix}").write_text("earlier")
    solve = GaussianProcess.several

    def failing(method, sequences, timing):
        if sequences[0].first > 30:
            raise fault
        return solve(method, sequences, timing)

    monkeypatch.setattr(GaussianProcess, "several", failing)
    status, _, err = command("reconstruct", "r.h5", "--method", "gp", "-o", f"out{suffix}")
    assert (status != 0, err.count("\n") <= 1) == (True, True)
    assert sorted(file.name for file in Path().iterdir()) == [f"out{suffix}", "r.h5"]
    assert Path(f"out{suffix}").read_text() == "earlier"


@pytest.mark.parametrize(
    "spec",
    [
        "speckle:count=40,size=16,sets=2",
        "fourier:size=64,count=2200",
        "stone:size=16,count=64,sets=4",
        "hadamard:size=16,count=20,order=video",
    ],
)
def test_the_network_never_reads_from_its_device(spec):
    """Tensors on the meta device have no values, and refuse to mix with the CPU's."""
    method = Reconstructor(spec).method
    method.network.to("meta")
    readings = Readings(method.schedule.forward(torch.rand(3, *method.schedule.shape)).double())
    timing = "sequential" if method.grid.scrambled else "frozen"
    run = method.run(method.fit(Measurements.of(readings, method.schedule), timing))
    frames, _ = method.network(run.start.problem(slice(None), 1.0).to(method.network.device))
    assert (frames.shape, frames.is_meta) == ((1, 3, *method.grid.shape), True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_gives_what_the_cpu_does(recording):
    cpu, cuda = (Reconstructor(recording.patterns, device=name) for name in ("cpu", "cuda"))
    buckets = recording.buckets[0]
    np.testing.assert_allclose(cuda(buckets).frames, cpu(buckets).frames, atol=0.02)
    np.testing.assert_allclose(pushed(cuda, buckets), pushed(cpu, buckets), atol=0.02)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_a_rig_is_freed_with_its_camera_and_waits_for_no_collection(recording, method):
    gc.disable()
    try:
        camera = Reconstructor(recording.patterns, method)
        assert camera(recording.buckets[0]).std is not None
        rig = weakref.ref(camera.method.rig)
        del camera
        assert rig() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["gp", "unrolled"])
def test_push_takes_up_its_earlier_frames_when_their_light_returns(method):
    spec = "speckle:size=64,count=100"
    truth = dynghost.simulate("shapes", spec, frames=1, seed=2).truth.repeat(16, 0)
    truth[12:14] *= 0.01
    buckets, camera = (
        dynghost.simulate(truth, spec, snr=20).buckets,
        dynghost.Reconstructor(spec, method),
    )
    errors = [
        np.square(camera.push(b).frames - t).mean() for b, t in zip(buckets, truth, strict=True)
    ]
    camera.reset()
    alone = np.square(camera.push(buckets[14]).frames - truth[14]).mean()
    assert errors[14] < min(0.85 * alone, 1.15 * errors[11])
