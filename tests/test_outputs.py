"""No measurement is lost: to an output, a second run, a full disk or a power cut."""

import io
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

import dynghost
from dynghost import InputError, Recording
from dynghost.errors import check_number
from dynghost.files.access import writing
from dynghost.files.exports import WRITERS
from dynghost.files.hdf5 import OrderedWrites
from dynghost.recordings.growing import GrowingRecording

RANDOM = np.random.default_rng(0)
PATTERNS, BUCKETS = RANDOM.random((6, 8, 8)), RANDOM.random((4, 6))
RECONSTRUCT = ["reconstruct", "b.npy", "--patterns", "p.npy", "--method", "dgi", "-o"]
SIMULATE = ["simulate", "shapes", "--patterns", "p.npy", "-o"]
NO_FRAMES = Recording(np.empty((0, 3)), np.ones((3, 2, 2)))


@pytest.fixture(autouse=True)
def _among_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", BUCKETS)
    np.save("p.npy", PATTERNS)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@contextmanager
def full_disk(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_command_replaces_a_measurement_or_an_input(command):
    for folder in ("slides", "demo"):
        Path(folder).mkdir()
    for number, pattern in enumerate(PATTERNS):
        tifffile.imwrite(f"slides/p{number}.tif", pattern)
    Recording(BUCKETS, PATTERNS).save("monday.h5")
    savemat("lab.mat", {"volts": BUCKETS})
    np.savez("lab.npz", volts=BUCKETS)
    with h5py.File("lab.h5", "w") as file:
        file["volts"] = BUCKETS
    before = contents()
    for words in (
        *([*RECONSTRUCT, name] for name in ("monday.h5", "lab.mat", "lab.npz", "lab.h5")),
        [*SIMULATE, "monday.h5"],
        ["patterns", "random:size=4", "-o", "monday.h5"],
        ["reconstruct", "b.npy", "--patterns", "slides", "-o", "slides/p3.tif"],
        ["patterns", "slides", "-o", "slides/../slides/p3.tif"],
    ):
        status, _, err = command(*words)
        assert (status, err.count("\n"), "would be lost" in err) == (1, 1, True), words
    assert contents() == before


def test_no_save_replaces_a_measurement_or_an_input(monkeypatch):
    Recording(BUCKETS, PATTERNS).save("monday.h5")
    dynghost.export_patterns(PATTERNS, "p.h5")
    (made := dynghost.simulate("shapes", "p.h5")).save("made.h5")
    np.save("lamp.npy", 1 + BUCKETS)
    result = dynghost.reconstruct("b.npy", "p.npy", "dgi", reference="lamp.npy")
    camera, before = dynghost.Reconstructor("p.npy", "dgi"), contents()
    Path("elsewhere").mkdir()
    for saver, name in (
        *((result, name) for name in ("b.npy", "p.npy", "lamp.npy", "monday.h5")),
        *((run(BUCKETS[0]), "p.npy") for run in (camera, camera.job, camera.push)),
        (dynghost.reconstruct(Recording.load("made.h5"), method="dgi"), "made.h5"),
        (Recording(2 * BUCKETS, PATTERNS), "monday.h5"),
        (made, "monday.h5"),
        (made, "p.h5"),
    ):
        with pytest.raises(InputError, match="would be lost"):
            saver.save(name)
    assert contents() == before
    monkeypatch.chdir("elsewhere")
    with pytest.raises(InputError, match="also an input"):
        result.save("../b.npy")


def test_running_again_replaces_the_earlier_result(command):
    for _ in range(2):
        Recording(BUCKETS, PATTERNS).save("monday.h5")
        assert command(*SIMULATE, "made.h5")[0] == 0
        for suffix in (".h5", ".mat", ".npz", ".npy"):
            assert command(*RECONSTRUCT, f"out{suffix}", "--method", "gp")[0] == 0
            assert command("patterns", "random:size=4", "-o", f"shown{suffix}")[0] == 0


def test_a_result_that_cannot_take_its_name_is_kept_under_another(command, monkeypatch):
    def in_use(*_):
        raise PermissionError(13, "Access is denied")

    command(*RECONSTRUCT, "out.npy")
    Path("out-2.npy").write_text("taken")
    monkeypatch.setattr(os, "replace", in_use)
    status, _, err = command(*RECONSTRUCT, "out.npy")
    assert (status, err.count("\n"), "is in out-3.npy" in err) == (1, 1, True)
    np.testing.assert_array_equal(np.load("out-3.npy"), np.load("out.npy"))


def test_a_recording_begun_during_a_long_job_is_not_replaced():
    with pytest.raises(InputError, match=r"is in a-2\.h5"), writing(Path("a.h5")):
        Recording(BUCKETS, PATTERNS).save("a.h5")
    np.testing.assert_array_equal(Recording.load("a.h5").buckets, BUCKETS)


def test_of_two_live_recordings_only_the_first_gets_the_name():
    first = GrowingRecording(Path("two.h5"), NO_FRAMES)
    with pytest.raises(InputError, match="exists"):
        GrowingRecording(Path("two.h5"), NO_FRAMES)
    first.write(0, np.ones((2, 3)))
    first.close()
    assert Recording.load("two.h5").buckets.shape == (2, 3)


def test_a_live_recording_opens_after_every_write_to_the_disk(monkeypatch):
    # A chunk for each frame, so that the nodes of the chunks' index split.
    monkeypatch.setattr("dynghost.recordings.growing._CHUNK", 3)
    monkeypatch.setattr("dynghost.recordings.growing._MOST_GROWTH", 9)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rows, lengths, put = np.arange(390.0).reshape(-1, 3), [0], OrderedWrites._put

    def put_and_open(*arguments):
        put(*arguments)
        found = Recording.load("a.h5").buckets
        np.testing.assert_array_equal(found, rows[: len(found)])
        assert len(found) >= lengths[-1]
        lengths.append(len(found))

    monkeypatch.setattr(OrderedWrites, "_put", put_and_open)
    growing = GrowingRecording(Path("a.h5"), NO_FRAMES)
    for first, last in ((0, 1), (0, 2), (2, 13), (13, 128)):
        growing.write(first, rows[first:last])
    growing.write(128, rows[128:])
    growing.close()
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["buckets"], rows)
    assert len(lengths) > 300


def test_a_live_recording_reaches_the_disk_with_no_further_write(monkeypatch):
    growing, synced = GrowingRecording(Path("a.h5"), NO_FRAMES), threading.Event()
    growing.write(0, np.ones((1, 3)))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.set())
    growing.write(1, np.ones((1, 3)))
    assert synced.wait(10)
    growing.close()


@pytest.mark.skipif(os.name == "nt", reason="POSIX limits")
def test_live_on_a_full_disk_keeps_what_it_has():
    line = "live --patterns random:count=3,size=4 --method dgi --port 0 --record r.h5"
    done = subprocess.run(
        ["bash", "-c", f'ulimit -f 20; exec "$0" -m dynghost {line}', sys.executable],
        input="".join(f"{n}\n" for n in range(9000)),
        capture_output=True,
        text=True,
    )
    kept = Recording.load("r.h5").buckets
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"after {len(kept)} frames" in done.stderr
    assert len(kept) > 100
    np.testing.assert_array_equal(kept.ravel(), np.arange(kept.size))


@pytest.mark.parametrize("suffix", ["recording.h5", *WRITERS])
def test_a_full_disk_is_one_line_and_leaves_nothing(suffix):
    frames = RANDOM.random((20, 64, 64), np.float32)
    whole = Recording(BUCKETS, PATTERNS, frames)
    saver, before = dynghost.Reconstruction(frames, {}) if suffix in WRITERS else whole, contents()
    for size in (500, 3000, 20_000):
        with pytest.raises(InputError, match="can't be written"), full_disk(size):
            saver.save(f"a{suffix}")
    assert contents() == before


def test_a_console_that_lacks_a_letter_is_no_crash(command, monkeypatch):
    np.save("σ.npy", BUCKETS)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("info", "σ.npy")[0] == 0
    assert console.buffer.getvalue().startswith(rb"\u03c3.npy: 4x6")


def test_a_message_is_true_of_the_value_that_it_quotes():
    with pytest.raises(InputError, match=r"holds 3156538930\.25, but"):
        dynghost.reconstruct(np.full(6, 3156538930.25), PATTERNS, detector="spad")
    with pytest.raises(InputError, match=r"no point or exponent, not 1000\.0"):
        check_number("count", 1e3, whole=True)


def test_frames_far_under_white_are_not_scored_as_perfect():
    frames, truth = RANDOM.random((2, 16, 16)) * 1e-3
    with pytest.raises(InputError, match="--data-range"):
        dynghost.evaluate(frames, truth)
    assert dynghost.evaluate(frames, truth, 1e-3)["ssim"] < 0.2
