import functools
import gzip
import hashlib
import http.server
import struct
import threading

import av
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from dynghost import InputError, Reconstruction, simulate
from dynghost.scenes import Clock, Staging, mnist, open_scenes
from dynghost.scenes.motions import MOTIONS


def write_idx(path, images):
    path.write_bytes(gzip.compress(struct.pack(">4I", 0x803, *images.shape) + images.tobytes()))


@pytest.fixture
def dots(tmp_path):
    """MNIST files whose digits are a dot in the middle, each with its own grey."""
    images = np.zeros((60, 28, 28), np.uint8)
    images[:, 13:15, 13:15] = 100 + np.arange(60)[:, None, None]
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", images[:40])
    write_idx(tmp_path / "t10k-images-idx3-ubyte.gz", images[40:])
    return tmp_path


def centroids(frames):
    places = np.indices(frames.shape[-2:]) - (np.array(frames.shape[-2:])[:, None, None] - 1) / 2
    return np.einsum("thw,ahw->ta", frames, places) / np.sum(np.asarray(frames), (1, 2))[:, None]


def test_motions_follow_their_definitions():
    def path(name, frames=12):
        return MOTIONS[name](np.random.default_rng(1), frames, 4)

    np.testing.assert_allclose(np.hypot(*np.diff(path("linear"), axis=0).T), 4)
    np.testing.assert_allclose(np.hypot(*path("circular").T), 12)
    np.testing.assert_allclose(path("circular").mean(0), 0, atol=1e-9)
    np.testing.assert_allclose(np.hypot(*(path("oscillatory") / [4, 12]).T), 1)
    np.testing.assert_allclose(np.hypot(*np.diff(path("accelerating"), 2, axis=0).T), 0.8)
    assert np.diff(path("random-walk", 5000), axis=0).std() == pytest.approx(2, rel=0.03)
    steps = np.diff(path("stop-and-go", 3001), axis=0).reshape(-1, 3, 2)
    np.testing.assert_allclose(steps.std(1), 0, atol=1e-9)
    assert np.hypot(*steps[:, 0].T).mean() == pytest.approx(0.7 * 4, rel=0.06)


def test_digits_start_centred_and_move_at_the_stated_speed(dots):
    scenes = open_scenes("mnist", Staging((96, 128), motion="linear", speed=3), dots)
    path = centroids(scenes.draw([0], 6)[0])
    np.testing.assert_allclose(path[0], 0, atol=0.02)
    np.testing.assert_allclose(np.hypot(*np.diff(path, axis=0).T), 3, atol=0.05)
    between = centroids(scenes.at(0, Clock(6, np.array([-0.5, 2.25]))))
    np.testing.assert_allclose(between, np.outer([-0.5, 2.25], path[5] / 5), atol=0.05)


def test_no_digit_is_in_two_splits(dots):
    greys = [
        set(open_scenes("mnist", Staging((28, 28), split), dots).digits.max((1, 2)))
        for split in ("train", "validation", "test")
    ]
    assert all(greys)
    assert sum(map(len, greys)) == len(set.union(*greys)) == 60


def test_mnist_is_downloaded_once_and_checked(dots, tmp_path_factory, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=dots)
    file, cache = dots / "t10k-images-idx3-ubyte.gz", tmp_path_factory.mktemp("cache")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.os_cache", lambda name: cache)
        monkeypatch.setattr(mnist, "URL", f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(InputError, match="hash is wrong"):
            mnist.download("t10k")
        assert not list(cache.iterdir())
        monkeypatch.setitem(mnist.MD5, "t10k", hashlib.md5(file.read_bytes()).hexdigest())
        assert mnist.download("t10k").read_bytes() == file.read_bytes()
        server.shutdown()
    assert len(open_scenes("mnist", Staging((28, 28))).digits) == 20
    with pytest.raises(InputError, match="--data"):
        mnist.download("train")


@pytest.mark.parametrize("source", ["shapes", "mixed"])
def test_procedural_scenes_are_seeded_in_range_and_alike_on_any_grid(source):
    scenes = open_scenes(source, Staging((96, 128)))
    fine = scenes.draw(range(12), 4)
    assert torch.equal(fine[5], scenes.draw([5], 4)[0])
    assert 0 <= fine.min() < fine.max() <= 1
    assert fine.diff(dim=1).abs().mean() > 1e-3
    coarse = scenes.draw(range(12), 4, (48, 64))
    assert (torch.nn.functional.avg_pool2d(fine, 2) - coarse).abs().mean() < 0.01


def test_stills_drift_and_are_reflected_at_the_border(tmp_path):
    picture = np.random.default_rng(0).integers(100, 200, (32, 32), np.uint8)
    Image.fromarray(picture).save(tmp_path / "STILL.PNG")
    (tmp_path / "._STILL.PNG").write_bytes(b"a resource fork")
    frames = open_scenes(tmp_path, Staging((32, 32), speed=3)).draw([0], 5)[0]
    np.testing.assert_allclose(frames[0], picture / 255, atol=1e-5)
    assert frames.min() >= 100 / 255 - 1e-5
    assert (frames[4] - frames[0]).abs().mean() > 0.05


@pytest.mark.parametrize("saved", ["stack", "pages", "colour", "counts"])
def test_tiff_stacks_as_programs_save_them(tmp_path, saved):
    stack = np.random.default_rng(0).integers(0, 256, (3, 12, 16), np.uint8)
    stack[0, 0, :2] = 0, 255
    path = tmp_path / "stack.tif"
    if saved == "pages":
        for page in stack:
            tifffile.imwrite(path, page, append=True)
    elif saved == "colour":
        tifffile.imwrite(path, np.stack([stack] * 3, -1), photometric="rgb")
    else:
        values = 3000 + 2 * stack.astype(np.uint16) if saved == "counts" else stack
        tifffile.imwrite(path, values, photometric="minisblack")
    np.testing.assert_allclose(simulate(path, "random:size=12x16").truth, stack / 255, atol=1e-6)


def test_a_video_plays_whole_and_in_order(tmp_path):
    frames = np.linspace(0, 1, 20, dtype=np.float32)[:, None, None] * np.ones((32, 48), np.float32)
    Reconstruction(frames, {}).save(tmp_path / "ramp.mp4")
    truth = simulate(tmp_path / "ramp.mp4", "random:size=16").truth
    np.testing.assert_allclose(truth.mean((1, 2)), frames[:, 0, 0], atol=0.02)
    with pytest.raises(InputError, match="has 20 frames"):
        simulate(tmp_path / "ramp.mp4", "random:size=16", frames=21)


def test_kvasir_by_root_or_by_its_own_folder(data):
    both = [simulate("kvasir", "random:count=2,size=64", data=d) for d in (data, data / "kvasir")]
    np.testing.assert_array_equal(both[0].truth, both[1].truth)
    assert both[0].truth.std() > 0.05


def test_long_sequences_are_drawn_in_chunks_without_a_seam():
    scenes = open_scenes("mixed", Staging((16, 16)))
    np.testing.assert_allclose(scenes.draw([3], 300)[0], scenes.at(3, Clock(300)), atol=1e-4)


@pytest.mark.parametrize("frames_kept", [1000, 40])
def test_training_on_a_clip_keeps_runs_from_all_of_it(tmp_path, monkeypatch, frames_kept):
    monkeypatch.setattr("dynghost.scenes.footage.TRAINING_VALUES", frames_kept * 64)
    ramp = np.arange(250, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", ramp)
    sources = [
        open_scenes(tmp_path, Staging((8, 8), split), frames=4) for split in ("train", "validation")
    ]
    train, validation = ((255 * s.draw(range(99), 4)[..., 0, 0]).round() for s in sources)
    assert (train.diff() == 1).all()
    assert train.min() < 10 < 120 < train.max() < validation.min()
    assert sum(s.clips[0].numel() for s in sources) <= frames_kept * 64


@pytest.mark.parametrize("name", ["pages.tif", "imagej.tif", "a.avi", "a.mkv"])
def test_cut_off_scenes_are_refused(tmp_path, name):
    frames, path = (
        np.random.default_rng(0).integers(0, 256, (40, 32, 32), np.uint8),
        tmp_path / name,
    )
    if name == "pages.tif":
        for frame in frames:
            tifffile.imwrite(path, frame, append=True, metadata=None)
    elif name == "imagej.tif":
        tifffile.imwrite(path, frames, imagej=True)
    else:
        with av.open(path, "w") as video:
            stream = video.add_stream("ffv1", 10, width=32, height=32, pix_fmt="gray")
            for frame in [*(av.VideoFrame.from_ndarray(f, "gray") for f in frames), None]:
                video.mux(stream.encode(frame))
    np.testing.assert_allclose(
        simulate(path, "random:count=1,size=32").truth, frames / 255, atol=1e-6
    )
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    with pytest.raises(InputError, match="cut off"):
        simulate(path, "random:count=1,size=32")
