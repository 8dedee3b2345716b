"""Binary files as other programs write them."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import av
import imagecodecs
import matio
import numpy as np
import pytest
import tifffile
from nptdms import ChannelObject, TdmsWriter
from PIL import Image
from scipy.sparse import csc_array

import dynghost
from dynghost import InputError
from dynghost.files.arrays import read_array
from dynghost.files.formats import READERS
from dynghost.files.labview import read_lvm
from dynghost.files.pictures import read_pictures
from dynghost.pipeline.reconstruction import read_inputs

M = 60
RANDOM = np.random.default_rng(2)
MASKS = RANDOM.random((M, 6, 8)) < 0.5
BUCKETS = np.einsum("mhw,thw->tm", MASKS, RANDOM.random((3, 6, 8)))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patterns_of(source, buckets=BUCKETS, **options):
    return read_inputs(buckets, source, **options).schedule.patterns.numpy()


def cells(arrays):
    row = np.empty((1, len(arrays)), object)
    row[0] = list(arrays)
    return row


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlabs_objects_cells_sparse_matrices_and_struct_arrays(version):
    sparse = csc_array(MASKS.transpose(0, 2, 1).reshape(M, -1).astype(float))
    shots = np.empty((1, M), [("mask", object), ("volts", object)])
    shots["mask"], shots["volts"] = cells(MASKS), cells(BUCKETS[0, :, None, None])
    rig = np.empty((1, 1), [("A", object), ("volts", object)])
    rig["A"][0, 0], rig["volts"][0, 0] = sparse, BUCKETS
    beside = {
        "who": np.array([["Ada"]], np.dtypes.StringDType()),
        "when": np.array([["2024-01-02"]], "datetime64[ms]"),
    }
    for content, options, buckets in (
        ({"masks": cells(MASKS), "volts": BUCKETS}, {}, BUCKETS),
        ({"A": sparse, "volts": cells(BUCKETS[:, None])}, {"shape": "6x8"}, BUCKETS),
        ({"rig": rig}, {"shape": "6x8"}, BUCKETS),
        ({"shots": shots}, {}, BUCKETS[0]),
    ):
        matio.save_to_mat("a.mat", content | beside, version=version)
        found = read_inputs("a.mat:volts", "a.mat", **options)
        np.testing.assert_array_equal(found.schedule.patterns, MASKS)
        np.testing.assert_array_equal(found.buckets, buckets)
    with pytest.raises(InputError, match=r"a\.mat:who: holds objects"):
        read_inputs("a.mat:who", MASKS)


def test_real_matlab_and_labview_files(data):
    def read(name):
        return read_array(data / "formats" / name, "buckets")

    assert read("with-object.mat:F").shape == (128, 128)
    assert read("v73-1.mat:data.arr_two_three").tolist() == [[1, 2], [3, 4], [5, 6]]
    assert read("v73-1.mat:sparse_").nonzero()[0].tolist() == [1, 3]
    assert read("v73-11.mat").tolist() == [1, 2]
    assert read("v73-12.mat:electrode.z_contact").shape == (16,)
    assert read("v73-13.mat").tolist() == [[0, 0, 0], [0, 0, 0]]
    assert read("raw1.tdms:Second Chan")[0] == pytest.approx(1.03030488)


@pytest.mark.parametrize(
    ("mode", "compression"), [("L", "tiff_lzw"), ("1", "group4"), ("1", "group3"), ("P", "raw")]
)
def test_compressed_and_palette_tiffs(mode, compression):
    pages = [Image.fromarray(~mask * np.uint8(1) if mode == "P" else mask) for mask in MASKS]
    for page in pages * (mode == "P"):
        page.putpalette([255, 255, 255, 0, 0, 0])
    first, *rest = (page.convert(mode) for page in pages)
    first.save("p.tif", save_all=True, append_images=rest, compression=compression)
    np.testing.assert_array_equal(patterns_of("p.tif"), MASKS * (1 if mode == "1" else 255))


def test_white_is_zero_is_read_as_shown_unless_the_buckets_disagree():
    tifffile.imwrite("grey.tif", ~MASKS * np.uint8(255), photometric="miniswhite")
    tifffile.imwrite("meant.tif", ~MASKS)
    for name, white in (("grey.tif", 255), ("meant.tif", 1)):
        for sign in (1, -1):
            found = read_inputs(sign * BUCKETS, name)
            np.testing.assert_array_equal(found.schedule.patterns, white * MASKS)
            assert not found.warnings
    np.testing.assert_array_equal(list(read_pictures(Path("meant.tif"))), MASKS)
    tifffile.imwrite("unmeant.tif", MASKS)
    Path("folder").mkdir()
    for number, mask in enumerate(MASKS):
        tifffile.imwrite(f"folder/{number}.tif", mask)
    for name in ("unmeant.tif", "folder"):
        np.testing.assert_array_equal(patterns_of(name), MASKS)
        assert "white-is-zero" in dynghost.reconstruct(BUCKETS, name, "dgi").doubts[0]
        assert not read_inputs(BUCKETS, name, zero="black").warnings
        np.testing.assert_array_equal(patterns_of(name, zero="white"), ~MASKS)


def test_24_patterns_in_each_bmp(command):
    np.save("p.npy", MASKS)
    status, out, _ = command("patterns", "p.npy", "--bits", 24, "--canvas", "20x12", "-o", "p")
    assert (status, "add --bits 24 --crop 0:12,2:18 --bin 2" in out) == (0, True)
    with Image.open("p/pattern_1.bmp") as image:
        red, green, blue = np.asarray(image)[::2, 2:18:2].transpose(2, 0, 1)
    np.testing.assert_array_equal([green & 1, red & 1, blue >> 7], MASKS[[24, 32, 47]])
    with pytest.raises(InputError, match="--bits 24"):
        patterns_of("p")
    window = {"bits": 24, "crop": "0:12,2:18", "bin": 2}
    np.testing.assert_array_equal(patterns_of("p", **window), 4 * MASKS)
    assert len(patterns_of("p", np.ones(72), **window)) == 72
    assert len(patterns_of("p/pattern_0.bmp", np.ones(24), **window)) == 24
    assert len(patterns_of("p", np.ones(3), bits=8)) == 3
    assert "shades of grey" in command("patterns", "speckle:size=8", "--bits", 24, "-o", "q")[2]


def test_deep_video_and_pictures_keep_their_depth():
    frames = RANDOM.integers(3000, 3100, (3, 16, 16), np.uint16)
    with av.open("a.mkv", "w") as video:
        stream = video.add_stream("ffv1", 10, width=16, height=16, pix_fmt="gray16le")
        for frame in [*(av.VideoFrame.from_ndarray(f, "gray16le") for f in frames), None]:
            video.mux(stream.encode(frame))
    np.testing.assert_array_equal(list(read_pictures(Path("a.mkv"))), frames)
    Path("a.png").write_bytes(imagecodecs.png_encode(frames[0, ..., None].repeat(3, -1)))
    np.testing.assert_array_equal(next(read_pictures(Path("a.png"))), frames[0])


def test_tdms_files_that_were_never_finished(command):
    with TdmsWriter("whole.tdms") as writer:
        writer.write_segment([ChannelObject("rig", "volts", BUCKETS.ravel())])
    content = Path("whole.tdms").read_bytes()
    Path("unset.tdms").write_bytes(content[:12] + struct.pack("<q", -1) + content[20:])
    found = read_inputs("unset.tdms", MASKS)
    assert (found.buckets.tolist(), found.warnings) == (BUCKETS.tolist(), [])
    Path("cut.tdms").write_bytes(content[:-77])
    kept = np.append(BUCKETS.ravel()[:-10], [np.nan] * 10)
    np.testing.assert_array_equal(read_inputs("cut.tdms", MASKS).buckets.ravel(), kept)
    np.save("p.npy", MASKS)
    words = "reconstruct cut.tdms --patterns p.npy --method dgi -o a.npy"
    status, _, err = command(*words.split())
    assert (status, err.count("\n"), "at least 10 are missing" in err) == (0, 1, True)


def test_a_tdms_scale_that_cannot_be_applied_is_refused():
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Reciprocal"}
    with TdmsWriter("a.tdms") as writer:
        writer.write_segment([ChannelObject("rig", "volts", BUCKETS.ravel(), scale)])
    with pytest.raises(InputError, match=r"a\.tdms: the scale of rig/volts .*Reciprocal"):
        read_inputs("a.tdms", MASKS)


HOLDER = """
import sys, h5py, numpy
files = [h5py.File("plain.h5", "w"), h5py.File("swmr.h5", "w", libver="latest")]
for file in files:
    file.create_dataset("buckets", data=numpy.load("b.npy"), maxshape=(None, None))
    file.flush()
files[1].swmr_mode = True
print(flush=True)
sys.stdin.read()
"""


def test_hdf5_files_that_another_program_holds_or_left_open():
    np.save("b.npy", BUCKETS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        shutil.copy("swmr.h5", "left.h5")
        for name in ("plain.h5", "swmr.h5", "left.h5"):
            np.testing.assert_array_equal(read_inputs(name, MASKS).buckets, BUCKETS)


def test_raw_binary():
    counts = (100 * BUCKETS).astype("i2")
    for name, values, options in (
        ("a.bin", counts, {"dtype": "INT16"}),
        ("a.dat", counts.astype(">f4"), {"dtype": ">f4"}),
        ("a.raw", np.stack([counts[::-1], counts], -1), {"dtype": "2int16", "column": 2}),
    ):
        values.tofile(name)
        np.testing.assert_array_equal(read_inputs(name, MASKS, **options).buckets, counts)
        with pytest.raises(InputError, match="--dtype"):
            read_inputs(name, MASKS)
    for dtype, cause in (("object", "type of number"), ("7f8", "no multiple")):
        with pytest.raises(InputError, match=cause):
            read_inputs("a.bin", MASKS, dtype=dtype)


def test_a_file_is_parsed_once_for_a_reconstruction_and_anew_for_the_next(tmp_path, monkeypatch):
    parsed, patterns = [], np.random.default_rng(0).random((20, 3, 3))
    monkeypatch.setitem(READERS, ".lvm", lambda *file: parsed.append(file) or read_lvm(*file))
    for count, level in enumerate((1, 2), 1):
        np.savetxt(tmp_path / "b.lvm", level * patterns.sum((1, 2)))
        frames = dynghost.reconstruct(tmp_path / "b.lvm", patterns, "pinv").frames
        np.testing.assert_allclose(frames, level, rtol=1e-3)
        assert len(parsed) == count
