import io
import os
import pickle
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from scipy.io import loadmat

import dynghost
from dynghost import InputError, Model, Reconstruction, Recording
from dynghost.files.access import writing
from dynghost.files.arrays import read_array


@pytest.fixture(scope="module")
def result(recording):
    return dynghost.reconstruct(recording.buckets[0, :3] * 50, recording.patterns, "gp")


def test_array_formats_keep_the_numbers(result, tmp_path):
    for name in ("a.npy", "a.h5", "a.mat", "a.TIF"):
        result.save(tmp_path / name)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["std"], result.std)
        stored = [
            file["frames"][()],
            np.load(tmp_path / "a.npy"),
            tifffile.imread(tmp_path / "a.TIF"),
        ]
    for frames in [*stored, loadmat(tmp_path / "a.mat")["frames"]]:
        np.testing.assert_array_equal(frames, result.frames, strict=True)


@pytest.mark.parametrize("suffix", [".gif", ".mp4"])
def test_pictures_use_one_scale_and_take_odd_sizes(tmp_path, suffix):
    frames = np.zeros((3, 33, 35), np.float32)
    frames[:, :16, :16] = np.array([2e-9, 4e-9, 8e-9])[:, None, None]
    Reconstruction(frames, {}).save(path := tmp_path / f"a{suffix}", zoom=1)
    if suffix == ".gif":
        with Image.open(path) as image:
            shown = np.array([frame.convert("L") for frame in ImageSequence.Iterator(image)])
    else:
        with av.open(path) as video:
            shown = np.array([frame.to_ndarray(format="rgb24")[..., 0] for frame in video.decode()])
    np.testing.assert_allclose(shown[:, 5, 5], [64, 128, 255], atol=3)
    assert shown[:, 25, 25].max() <= 2


def test_a_recording_comes_back_whole(tmp_path, patterns):
    made = dynghost.simulate("shapes", patterns, detector="sipm", lost=0.1, seed=np.int64(7))
    made.save(tmp_path / "a.h5")
    back = Recording.load(tmp_path / "a.h5")
    for name in ("buckets", "patterns", "truth"):
        np.testing.assert_array_equal(getattr(back, name), getattr(made, name), strict=True)
    assert (back.detector, back.settings["seed"]) == (dynghost.detector("sipm"), 7)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade"):
        Recording.load(tmp_path / "a.h5")


def test_files_of_format_version_1_keep_opening(tmp_path):
    stored = Path(__file__).with_name("format_1")
    made = Recording.load(stored / "recording.h5")
    assert made.detector == dynghost.detector("spad")
    frames = dynghost.reconstruct(made, model=stored / "model.safetensors").frames
    np.testing.assert_allclose(frames, np.load(stored / "frames.npy"), atol=1e-4)
    (tmp_path / "m.checkpoint").write_bytes((stored / "run.checkpoint").read_bytes())
    sizes = {"hidden": 4, "spatial_blocks": 1, "temporal_blocks": 1, "width": 4, "validations": 2}
    options = {"patterns": "random:count=6,size=8", "scenes": "shapes", "steps": 4, "set": sizes}
    resumed = dynghost.train(output=tmp_path / "m.safetensors", quiet=True, **options)
    expected = Model.load(stored / "model.safetensors").settings["best"]
    assert resumed.settings["best"] == pytest.approx(expected, rel=1e-3)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.npy").write_text("old")
    with pytest.raises(InputError, match="No space left"), writing(tmp_path / "a.npy") as draft:  # noqa: PT012
        draft.write_text("half")
        raise OSError(28, "full")
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("a.npy", "old")]


def test_pickles_are_refused_unrun(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "a.npy", np.array([Trap()]), allow_pickle=True)
    (tmp_path / "a.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"a\.npy"):
        read_array(tmp_path / "a.npy", "buckets")
    with pytest.raises(InputError, match=r"a\.safetensors"):
        Model.load(tmp_path / "a.safetensors")
    assert not (tmp_path / "ran").exists()


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("buckets", (10**6, 10**6), "f4", chunks=(1, 1000))
    with pytest.raises(InputError, match="limit"):
        read_array(tmp_path / "a.h5", "buckets")


@pytest.mark.parametrize("kind", ["fortran", "big-endian", "float16", "uint16", "masked"])
def test_arrays_as_people_hold_them(recording, kind):
    buckets = (recording.buckets[0] * 4).round().astype(np.float16).astype(float)
    other = {
        "fortran": np.asfortranarray(buckets),
        "big-endian": buckets.astype(">f8"),
        "float16": buckets.astype(np.float16),
        "uint16": buckets.astype(np.uint16),
        "masked": np.ma.masked_greater(buckets, np.median(buckets)),
    }[kind]
    if kind == "masked":
        buckets = other.filled(np.nan)
    expected, found = (
        dynghost.reconstruct(b, recording.patterns, "pinv") for b in (buckets, other)
    )
    np.testing.assert_array_equal(found.frames, expected.frames)


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_damaged_model_is_refused(tied_model, tmp_path_factory, place, cut):
    content = bytearray(tied_model.read_bytes())
    index = int(place * len(content))
    content[index] ^= 0x10
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content[:index] if cut else content)
    with pytest.raises(InputError, match=r"^[^\n]*damaged\.safetensors[^\n]*$"):
        Model.load(path)


@given(place=st.floats(0, 1, exclude_max=True), suffix=st.sampled_from([".npy", ".h5"]))
def test_a_cut_off_file_is_refused(recording, tmp_path_factory, place, suffix):
    path = tmp_path_factory.getbasetemp() / f"cut{suffix}"
    if suffix == ".h5":
        recording.save(path)
        content = path.read_bytes()
    else:
        np.save(buffer := io.BytesIO(), recording.buckets)
        content = buffer.getvalue()
    path.write_bytes(content[: int(place * len(content))])
    with pytest.raises(InputError, match=r"^[^\n]*cut\.[^\n]*$"):
        dynghost.reconstruct(path, recording.patterns)


def test_arrays_in_appended_pages_or_in_a_group(tmp_path):
    array = np.arange(60, dtype=np.float32).reshape(2, 5, 6)
    for page in array:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/buckets"] = array
    for name in ("a.tif", "a.h5"):
        np.testing.assert_array_equal(read_array(tmp_path / name, "buckets"), array)


def test_a_result_can_go_between_processes(result):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).std, result.std)
