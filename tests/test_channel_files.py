"""Channels and complex values in files: read, written, shown and streamed."""

import json
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import tifffile
from imagecodecs import png_decode
from pages import in_view, painted
from PIL import Image
from playwright.sync_api import expect
from scipy.io import loadmat, savemat

import dynghost
from dynghost import InputError, Recording, reconstruct, simulate
from dynghost.files.arrays import read_array
from dynghost.pipeline.reconstruction import read_inputs
from dynghost.views.live.channel_lines import ChannelLineParser

SPEC = "hadamard:size=8"
RIG = ["--patterns", SPEC, "--method", "pinv"]
QUARTERS = np.array([[(1, 0, 0), (0, 1, 0)], [(0, 0, 1), (1, 1, 0)]], float)
SCENE = QUARTERS.repeat(4, 0).repeat(4, 1) * np.array([1, 0.9])[:, None, None, None]
BUCKETS = simulate(SCENE, SPEC).buckets + np.random.default_rng(0).normal(0, 1e-3, (2, 64, 3))
ROWS = BUCKETS.reshape(-1, 3)
CUBE = SCENE @ np.exp(-((np.linspace(0, 2, 20) - np.arange(3)[:, None]) ** 2) * 3)
WAVE = SCENE[..., 0] * 1j - SCENE[..., 2]


def table(header, *columns, separator=",", decimal="."):
    rows = np.column_stack(columns).tolist()
    lines = (separator.join(repr(value).replace(".", decimal) for value in row) for row in rows)
    Path("b.csv").write_text("\n".join([*filter(None, [header]), *lines]))
    return "b.csv"


def quarters(picture):
    """The colours at the middle of each, from 0 to 1."""
    height, width = picture.shape[:2]
    return picture[height // 4 :: height // 2, width // 4 :: width // 2, :3] / picture.max()


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("save", "option", "names"),
    [
        (lambda: table("t,B,R,G", np.arange(128) / 9, ROWS[:, [2, 0, 1]]), "r,G,b", "RGB"),
        (
            lambda: table("Time;R;G;B", np.arange(128) / 9, ROWS, separator=";", decimal=","),
            "all",
            "RGB",
        ),
        (lambda: table("", np.arange(128), ROWS), "all", "123"),
        (lambda: table("", ROWS[:, ::-1], ROWS[:, 0]), "3,2,1", "123"),
        (lambda: table("", ROWS), "R,G,B", "RGB"),
        (lambda: np.save("b.npy", BUCKETS) or "b.npy", "all", "123"),
        (lambda: savemat("b.mat", {"y": BUCKETS, "fps": 25}) or "b.mat", "R,G,B", "RGB"),
        (lambda: savemat("b.mat", dict(zip("RGB", ROWS.T, strict=True))) or "b.mat", "all", "RGB"),
        (
            lambda: (
                np.savez("b.npz", **{n: BUCKETS[..., "RGB".index(n)] for n in "BGR"}) or "b.npz"
            ),
            "R,G,B",
            "RGB",
        ),
    ],
)
def test_channels_as_labs_save_them(command, save, option, names):
    status, out, err = command("reconstruct", save(), *RIG, "--channels", option, "-o", "f.npz")
    assert (status, err, "in 3 channels" in out) == (0, "", True)
    with np.load("f.npz") as stored:
        np.testing.assert_allclose(stored["frames"], SCENE, atol=1e-3)
        assert stored["channels"].tolist() == list(names)


def test_a_raw_trace_with_a_reference_and_a_missing_row():
    lamp, trigger = np.linspace(0.9, 1.1, 128), np.tile([1, 0, 0, 0], 128)
    file = table("sync,ref,R,G,B", trigger, lamp.repeat(4), (ROWS * lamp[:, None]).repeat(4, 0))
    found = read_inputs(file, SPEC, channels=True, trigger="sync", reference="ref")
    np.testing.assert_allclose(found.buckets, BUCKETS, atol=1e-9)
    file = table("index,R,G,B", np.delete(np.c_[np.arange(128), ROWS], 70, 0))
    found = read_inputs(file, SPEC, channels="R,G,B").buckets.reshape(-1, 3)
    assert np.isnan(found[70]).all()
    np.testing.assert_allclose(found[71:], ROWS[71:])


@pytest.mark.parametrize(
    "save",
    [
        lambda: table("R,G,B", ROWS[:64]),
        lambda: table("", ROWS[:64]),
        lambda: table("R,G,B", ROWS),
        lambda: np.save("b.npy", ROWS[:64]) or "b.npy",
    ],
)
def test_columns_that_may_be_frames_or_channels_get_both_readings(command, save):
    _, out, err = command("reconstruct", save(), *RIG, "-o", "f.npy")
    assert "--channels all" in out + err
    assert "frame" in out + err


@pytest.mark.parametrize(
    ("buckets", "options", "words"),
    [
        (BUCKETS, {}, "add --channels all"),
        (ROWS[:64].T, {"channels": True}, "move the channels to the last axis"),
        (ROWS[:, 0], {"channels": True}, "has one axis"),
        (BUCKETS, {"channels": "R,G"}, "there are 2 channels"),
        (BUCKETS, {"channels": "R,R,B"}, "different names"),
        (BUCKETS, {"channels": "1,4"}, "has 3 channels"),
        (BUCKETS, {"channels": True, "wavelengths": [1, 2]}, "2 numbers for 3 channels"),
        (ROWS[:, 0], {"wavelengths": "400:700"}, "add --channels"),
        (ROWS, {"channels": True, "column": 1}, "give one of them"),
        (ROWS[:, 0] * 1j, {"detector": "spad"}, "is complex"),
    ],
)
def test_what_cannot_be_read_as_channels_is_refused(buckets, options, words):
    with pytest.raises(InputError, match=words):
        reconstruct(buckets, SPEC, "pinv", **options)


@pytest.mark.parametrize("unit", ["", " nm"])
def test_a_cube_keeps_its_wavelengths(command, unit):
    wavelengths = np.linspace(400.5, 780.5, 20)
    file = table(
        ",".join(f"{w}{unit}" for w in wavelengths), simulate(CUBE, SPEC).buckets.reshape(-1, 20)
    )
    for name in ("c.h5", "c.mat", "c.tif", "c.h5"):
        assert command("reconstruct", file, *RIG, "--channels", "all", "-o", name)[0] == 0
        assert dynghost.evaluate(name, CUBE, 2)["mse"] < 1e-10
    with h5py.File("c.h5") as stored:
        np.testing.assert_array_equal(stored["wavelengths"], wavelengths)
    np.testing.assert_array_equal(loadmat("c.mat")["wavelengths"][0], wavelengths)
    with tifffile.TiffFile("c.tif") as stack:
        facts = stack.imagej_metadata
        assert (facts["channels"], facts["frames"], facts["Labels"][21]) == (20, 2, "420.5")
        np.testing.assert_allclose(stack.asarray()[1, 7], CUBE[1, ..., 7], atol=1e-5)
    savemat("b.mat", {"lambda": wavelengths, "spectra": simulate(CUBE[0], SPEC).buckets})
    assert reconstruct("b.mat", SPEC, "pinv", channels=True).wavelengths[1] == 420.5


def test_a_spectrometers_other_tables():
    wavelengths, buckets = 400 + np.arange(20.0) ** 1.1, simulate(CUBE[0], SPEC).buckets
    above = "," + ",".join(map(str, wavelengths))
    for given in ((above, np.arange(64), buckets), ("", wavelengths, buckets.T)):
        result = reconstruct(table(*given), SPEC, "pinv", channels=True)
        np.testing.assert_allclose(result.frames, CUBE[0], atol=1e-5)
        np.testing.assert_array_equal(result.wavelengths, wavelengths)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    "heading", ["532,1064", "405,450,470,532,785", "785,532,405", "wl_405,wl_532,wl_785"]
)
def test_a_few_uneven_wavelengths_in_a_heading(heading, whole):
    wavelengths = [float(name.removeprefix("wl_")) for name in heading.split(",")]
    scene = CUBE[0, ..., : len(wavelengths)] * 1e4
    buckets = simulate(scene[None], SPEC, channels=True).buckets[0] + np.pi / 1e3
    file = table(heading, buckets.round() if whole else buckets)
    result = reconstruct(file, SPEC, "pinv", channels=True)
    assert list(result.wavelengths) == wavelengths
    np.testing.assert_allclose(result.frames, scene, atol=1)
    chosen = reconstruct(file, SPEC, "pinv", channels="532").frames
    np.testing.assert_allclose(chosen[..., 0], scene[..., wavelengths.index(532)], atol=1)


def test_a_spare_row_of_readings_is_not_taken_for_wavelengths():
    result = reconstruct(table("", np.r_[ROWS, ROWS[:1]] * [1, 2, 5]), SPEC, "pinv", channels=True)
    assert result.wavelengths is None
    np.testing.assert_allclose(result.frames[:2], SCENE * [1, 2, 5], atol=0.01)


@pytest.mark.parametrize("kind", ["rows", "columns", "text"])
def test_spectra_beside_their_wavelengths_are_not_taken_for_frames(kind):
    wavelengths, buckets = np.linspace(400, 780, 20), simulate(CUBE[0], SPEC).buckets
    savemat(file := "b.mat", {"wl": wavelengths, "b": buckets if kind == "rows" else buckets.T})
    if kind == "text":
        file = table(
            ",".join(["Wavelength", *(f"p{k}" for k in range(64))]), wavelengths, buckets.T
        )
    with pytest.raises(InputError, match="--channels all, or --column all if each is a frame"):
        reconstruct(file, SPEC, "pinv")
    cube = reconstruct(file, SPEC, "pinv", channels=True).frames
    np.testing.assert_allclose(cube, CUBE[0], atol=1e-5)
    assert reconstruct(file, SPEC, "pinv", column="all").frames.shape == (20, 8, 8)


def test_a_matrix_for_each_colour():
    savemat("b.mat", {"fps": 9, **{name: BUCKETS[..., k] for k, name in enumerate("RGB")}})
    with pytest.raises(InputError, match="--channels R,G,B"):
        reconstruct("b.mat", SPEC, "pinv")
    frames = reconstruct("b.mat", SPEC, "pinv", channels=True).frames
    np.testing.assert_allclose(frames, SCENE, atol=0.01)


@pytest.mark.parametrize(
    "heading", ["Y,X", "X,Y,R,theta", "R,theta", "Phase (rad),Amplitude", "R,theta (deg)"]
)
def test_a_lock_ins_columns_are_read_by_their_names(heading):
    lamp = np.tile([0.5, 1.5, 1.25, 0.75], 32)
    scene = WAVE + np.random.default_rng(0).random((8, 8)) * (0.3 + 0.2j)
    z = simulate(scene, SPEC).buckets.ravel() * lamp
    outputs = {"X": z.real, "Y": z.imag, "R": abs(z), "Amplitude": abs(z)}
    columns = [outputs.get(name, np.angle(z, "rad" not in name)) for name in heading.split(",")]
    file = table(f"{heading},lamp", *columns, lamp)
    result = reconstruct(file, SPEC, "pinv", quadratures="all", reference="lamp")
    np.testing.assert_allclose(result.frames, scene, atol=1e-4)


def test_small_angles_of_no_unit_are_refused():
    file = table("R,theta", ROWS[:, 0], np.sin(ROWS[:, 1]))
    with pytest.raises(InputError, match="degrees or radians"):
        reconstruct(file, SPEC, "pinv", quadratures="R,theta")


def test_recordings_have_the_oldest_format_that_holds_them(command):
    scenes = {2: {"scene": CUBE[..., 0]}, 4: {"scene": CUBE, "wavelengths": "400:780"}}
    for version, given in scenes.items():
        simulate(patterns=SPEC, **given).save("r.h5")
        with h5py.File("r.h5") as stored:
            assert stored.attrs["format_version"] == version
    assert Recording.load("r.h5").wavelengths[1] == reconstruct("r.h5", method="dgi").wavelengths[1]
    assert "2 frame(s) in 20 channels from 400 to 780" in dynghost.info("r.h5", SPEC)
    assert (
        command("reconstruct", "r.h5", "--method", "pinv", "--show", "600", "-o", "a.png")[0] == 0
    )
    assert "from 1 to 20" in command("reconstruct", "r.h5", "--show", "red", "-o", "a.gif")[2]


def test_three_channels_are_colours_in_pictures_and_come_back_from_them(command):
    result = reconstruct(BUCKETS[..., ::-1], SPEC, "gp", channels="blue,green,red")
    for name in ("v.mp4", "v.gif", "folder", "stack.tif"):
        result.save(name)
    with av.open("v.mp4") as video, Image.open("v.gif") as gif:
        pictures = [next(video.decode()).to_ndarray(format="rgb24"), np.array(gif.convert("RGB"))]
    pictures.append(png_decode(Path("folder/frame_0000.png").read_bytes()))
    pictures.append(result.plot(0, uncertainty=True).axes[0].images[0].get_array())
    for picture in pictures:
        np.testing.assert_allclose(quarters(picture), QUARTERS, atol=0.03)
    for name in ("v.mp4", "v.gif", "folder/frame_0000.png"):
        assert (
            command("simulate", name, "--patterns", SPEC, "--channels", "all", "-o", "r.h5")[0] == 0
        )
        np.testing.assert_allclose(quarters(Recording.load("r.h5").truth[0]), QUARTERS, atol=0.15)
    with pytest.raises(InputError, match="--show"):
        result.save("v.gif", cmap="viridis")
    assert "<video" in result._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("steps", [0, 2, 3, 4])
def test_complex_buckets_in_files(command, steps):
    buckets = simulate(WAVE, SPEC).buckets
    if steps:
        turns = [1, -1j] if steps == 2 else np.exp(2j * np.pi * np.arange(steps) / steps)
        columns = (buckets.reshape(-1, 1) * turns).real + 40 * (steps > 2)
        given = [
            table(",".join("XYZW"[:steps]), columns),
            "--quadratures",
            ",".join("XYZW"[:steps]),
        ]
    else:
        given = [savemat("b.mat", {"z": buckets.ravel(), "fps": 3}) or "b.mat"]
    for name in ("f.npy", "f.mat", "f.h5", "f.tif", "f.png", "f.gif", "f")[: 1 if steps else None]:
        status, out, _ = command("reconstruct", *given, *RIG, "-o", name)
        assert (status, "2 complex frames" in out) == (0, True)
        if Path(name).suffix not in (".png", ".gif", ""):
            assert dynghost.evaluate(name, WAVE)["mse"] < 1e-10
    assert steps or json.loads(Path("f/scale.json").read_text())["channels"] == [
        "real",
        "imaginary",
    ]


def test_complex_text():
    buckets = simulate(WAVE, SPEC).buckets
    np.savetxt("numpy.txt", buckets)
    Path("matlab.csv").write_text("\n".join(f"{z.real:g}{z.imag:+g}i" for z in buckets.ravel()))
    for name in ("numpy.txt", "matlab.csv"):
        np.testing.assert_allclose(reconstruct(name, SPEC, "pinv").frames, WAVE, atol=1e-4)


def test_complex_text_in_blocks(monkeypatch):
    monkeypatch.setattr("dynghost.files.complex_text._BLOCK", 30)
    cells = {"1.5-2i": 1.5 - 2j, "(2+-3e1j)": 2 - 30j, "-4 + 5im": -4 + 5j, "7": 7, "NaN": np.nan}
    lines = [f"{k};{cell}" + "\n# 1+2i" * (k % 3 == 0) for k, cell in enumerate([*cells] * 8)]
    Path("z.csv").write_text("\n".join(["k;z", *lines]))
    found = read_array("z.csv", "buckets", complex_too=True)
    np.testing.assert_array_equal(found, np.c_[[*cells.values()] * 8])
    Path("z.csv").write_text("\n".join(["k;z", *lines, "40"]))
    with pytest.raises(InputError, match="line 56 is no row of 2"):
        read_array("z.csv", "buckets", complex_too=True)


@pytest.mark.parametrize(
    ("text", "keys", "sync"),
    [
        ("1,2\n3,4\nOVLD\n7,8\n9", [], None),
        ("Ready\ntime;G (V);R (V)\n0,1;2,0;1\n0,2;4;3\n0,3;;\n0,4;8;7\n", ["R", "G"], None),
        ("index a b\n0 1 2\n1 3 4\n2 ? ?\n3 7 8\n", [], None),
        ("1,2,3,4\nnan,nan,7,8\n", ["R", "G"], None),
        ("1,2,1\n3,4,0\nnan,nan,1\n7,8,0\n", [], 3),
    ],
)
def test_live_lines_with_channels(text, keys, sync):
    lines = ChannelLineParser("pipe", 2, False, keys, sync, 2)
    frames = [
        frame for k in range(0, len(text), 5) for frame in lines.feed(text[k : k + 5].encode())
    ]
    np.testing.assert_array_equal(frames, [[[1, 2], [3, 4]], [[np.nan] * 2, [7, 8]]])


def test_live_shows_and_records_colour():
    file = table("R,G,B", ROWS[:100])
    Path(file).write_text(Path(file).read_text() + "\n")
    run = dynghost.live(file, SPEC, method="pinv", channels=True, record="r.h5", port=0, seconds=1)
    sent = run.display.pictures()
    heading = json.loads(sent[4 : 4 + int.from_bytes(sent[:4], "little")])
    assert (run.frames, heading["picture"]["shape"][0]) == (1, 3)
    kept = Recording.load("r.h5").buckets.reshape(-1, 3)
    np.testing.assert_array_equal(kept[:100], ROWS[:100])
    assert np.isnan(kept[100:]).all()


@pytest.mark.parametrize("scene", [SCENE, CUBE], ids=["colour", "cube"])
def test_a_click_in_the_report_plots_the_spectrum(visit, scene):
    made = simulate(scene[0], "hadamard:size=8,pairs=true", snr=70)
    dynghost.report(made, output="r.html", method="gp", compare="pinv")
    page = visit(Path("r.html").absolute().as_uri())
    expect(page.locator("#result .scale span span").last).not_to_be_empty()
    if scene is SCENE:
        np.testing.assert_allclose(quarters(painted(page, "#result")), QUARTERS, atol=0.02)
    page.locator("#result .view").click(position={"x": 20, "y": 20})
    expect(page.locator("#spectrum path.line")).to_have_count(1)
    in_view(page, "#spectrum")
    shown = page.evaluate("spectrumChart().series.at(-1).high")
    np.testing.assert_allclose(shown, scene[0, 0, 0], atol=0.01)
