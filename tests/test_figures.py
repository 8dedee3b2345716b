"""Figures, videos and folders of frames."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from matplotlib import colormaps, pyplot
from matplotlib.figure import Figure
from PIL import Image

import dynghost
from dynghost import InputError, Reconstruction
from dynghost.studies import figures as charts

FRAMES = np.random.default_rng(0).random((12, 24, 32), np.float32)
RESULT = Reconstruction(FRAMES, {"method": "gp"}, std=lambda: FRAMES / 10)
SMALL = ["reconstruct", "b.npy", "--patterns", "random:count=6,size=8", "--method", "dgi", "-o"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(pyplot.rcParams, "backend", "agg")
    np.save("b.npy", FRAMES[:4, 0, :6])
    yield
    pyplot.close("all")


def images(figure):
    return [axes.images[0] for axes in figure.axes if axes.images]


def words(svg):
    return [text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")]


def test_a_strip_holds_the_chosen_frames_on_one_scale():
    options = {"compare": {"other": 2 * FRAMES}, "cmap": "Viridis", "range": (0.1, 0.9), "fps": 200}
    shown = images(RESULT.plot("1,4:9:4,-1", uncertainty=True, **options))
    chosen = FRAMES[[1, 4, 8, 11]]
    expected = np.concatenate([chosen, 2 * chosen, chosen / 10])
    np.testing.assert_array_equal([image.get_array() for image in shown], expected)
    assert {(i.get_clim(), i.cmap.name) for i in shown[:8]} == {((0.1, 0.9), "viridis")}
    assert (shown[8].cmap.name, shown[7].colorbar.extend) == ("magma", "both")
    assert [i.axes.get_title() for i in shown[:4]] == ["5 ms", "20 ms", "40 ms", "55 ms"]
    assert [i.axes.get_ylabel() for i in shown[::4]] == ["gp\n(result)", "other", "uncertainty"]


def test_headings_are_numbers_or_stamps_without_a_frame_rate():
    def headings(result, frames=None):
        return [image.axes.get_title() for image in images(result.plot(frames))]

    assert headings(RESULT) == [f"frame {t}" for t in (0, 3, 6, 8, 11)]
    assert headings(Reconstruction(FRAMES[0], {})) == [""]
    batch = Reconstruction(
        FRAMES.reshape(2, 6, 24, 32), {}, times=np.arange(12.0).reshape(2, 6) ** 2
    )
    assert headings(batch, [2, 7]) == ["seq. 0, t = 4", "seq. 1, t = 13"]


@pytest.mark.parametrize(
    ("size", "label", "pixels"),
    [
        ("50um", "200 µm", 4),
        ("0.25 mm", "2 mm", 8),
        ("1e-7m", "500 nm", 5),
        ("2 mrad", "10 mrad", 5),
    ],
)
def test_the_scale_bar_is_as_long_as_it_says(size, label, pixels):
    figure = RESULT.plot(0, pixel_size=size)
    figure.draw_without_rendering()
    (bar,), picture = figure.axes[0].artists, figure.axes[0].get_window_extent()
    assert bar.txt_label.get_text() == label
    assert bar.size_bar.get_window_extent().width / picture.width * 32 == pytest.approx(pixels)
    assert picture.width / picture.height == pytest.approx(32 / 24)


def test_unknown_uncertainty_has_a_colour_of_its_own():
    std = np.where(np.arange(32) < 16, np.inf, FRAMES[0])
    image = images(Reconstruction(FRAMES[0], {}, std=lambda: std).plot(uncertainty=True))[1]
    unknown = image.to_rgba(image.get_array())[0, 0]
    assert np.linalg.norm(image.cmap(np.linspace(0, 1, 256)) - unknown, axis=1).min() > 0.3
    assert image.get_clim()[1] <= 1


def test_users_text_stays_text_in_an_svg():
    text = r"$\frac$ <script>alert(1)</script> & 光"
    RESULT.save("a.svg", frames=0, title=f"{text}\x07", compare={text: FRAMES}, pixel_size="1 $<$")
    assert {text, rf"{text}\x07", "5 $<$"} <= set(words("a.svg"))


def test_the_command_writes_figures_with_other_methods(command, recording):
    recording.save("r.h5")
    options = "--method gp --compare dgi,truth --uncertainty --frames 1,9 --fps 4 --pixel-size 1mm"
    for name in ("a.svg", "a.PDF", "a.png"):
        assert command("reconstruct", "r.h5", *options.split(), "-o", name)[::2] == (0, "")
    assert {"gp", "dgi", "truth", "uncertainty", "seq. 1, 250 ms", "5 mm"} <= set(words("a.svg"))
    assert {"(result)", "Brightness (bucket units)"} <= set(words("a.svg"))
    assert b"/FontFile2" in Path("a.PDF").read_bytes()  # TrueType, as journals ask.
    with Image.open("a.png") as image:
        assert (round(image.info["dpi"][0]), image.width > 1500) == (300, True)


@pytest.mark.parametrize(("suffix", "error"), [(".gif", 0), (".mp4", 6)])
@pytest.mark.parametrize(("zoom", "factor"), [(None, 11), (16, 16)])
def test_a_video_is_enlarged_by_a_whole_factor_in_its_colours(suffix, error, zoom, factor):
    frames = FRAMES[:, ::8, ::8].repeat(8, 1).repeat(8, 2)
    Reconstruction(frames, {}).save(
        f"a{suffix}", cmap="inferno", range="0:2", frames="::5", zoom=zoom
    )
    with av.open(f"a{suffix}") as video:
        shown = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])
    assert shown.shape == (3, 24 * factor, 32 * factor, 3)
    expected = 255 * colormaps["inferno"]((frames[::5, 4::8, 4::8] * 127.5).round().astype(int))
    middles = shown[:, 4 * factor :: 8 * factor, 4 * factor :: 8 * factor]
    np.testing.assert_allclose(middles, expected[..., :3], atol=error + 0.5)


def test_a_folder_of_16_bit_frames_gives_the_values_back():
    frames = (FRAMES - 0.2) * 1e-6
    Reconstruction(frames, {}).save("frames")
    scale = json.loads(Path("frames/scale.json").read_text())
    stored = np.array([Image.open(file) for file in sorted(Path("frames").glob("*.png"))])
    assert (stored.dtype, stored.min(), stored.max()) == (np.uint16, 0, 65535)
    np.testing.assert_allclose(scale["offset"] + scale["step"] * stored, frames, atol=1e-11)
    RESULT.save("frames", frames=[3])
    assert sorted(os.listdir("frames")) == ["frame_0003.png", "scale.json"]


def test_a_folder_replaces_nothing_but_earlier_frames(command):
    Reconstruction(FRAMES[:6, :8, :8], {}).save("slides")
    RESULT.save("annotated")
    Path("annotated/notes.txt").write_text("mine")
    Path("camera").mkdir()
    Path("camera/frame_0000.png").write_text("measured")
    Path("log").write_text("measured")
    before = sorted(Path().rglob("*"))
    for name in ("annotated", "camera", "log", ".", "nowhere/frames"):
        status, _, err = command(*SMALL, name)
        assert (status, err.count("\n")) == (1, 1), name
    assert "holds an input" in command(*SMALL, "slides", "--patterns", "slides")[2]
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "full")])
def test_an_interrupted_folder_leaves_the_earlier_one(monkeypatch, fault):
    RESULT.save("frames", frames=0)
    before, save = sorted(Path().rglob("*")), Image.Image.save

    def failing(image, path, **options):
        if path.name == "frame_0005.png":
            raise fault
        save(image, path, **options)

    monkeypatch.setattr(Image.Image, "save", failing)
    with pytest.raises((InputError, KeyboardInterrupt)):
        RESULT.save("frames")
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.png --frames 4", "from 0 to 3"),
        ("a.png --frames 1-3", "such as 0,3,6"),
        ("a.gif --frames 3:1", "from 0 to 3"),
        ("a.png --cmap sunset", "unknown cmap"),
        ("a.png --range 2:1", "a low and a high"),
        ("a.png --range -1e308:1e308", "between -1e+30 and 1e+30"),
        ("a.gif --range 0:1e-320", "too narrow"),
        ("a.png --range 1e9:", "both of its ends"),
        ("a.png --pixel-size 50", "with its unit"),
        ("a.png --pixel-size 5e-6", "with its unit"),
        ("a.png --uncertainty", "dgi has no model of its error"),
        ("a.png --compare truth", "holds no truth"),
        ("a.png --title µ光", "lacks '光'"),
        ("a.pdf --pixel-size 5米", "end the name in .svg"),
        ("a.png --zoom 2", "takes no --zoom"),
        ("a.mp4 --zoom 5000", "lower zoom to 1024"),
        ("a.mp4 --compare gp", "a report or a figure"),
        ("a.npy --cmap gray", "takes no --cmap"),
        ("a.html --frames 1", "takes no --frames"),
        ("a.jpg", "unknown output format"),
    ],
)
def test_a_bad_option_is_one_line_and_writes_nothing(command, arguments, cause):
    status, _, err = command(*SMALL, *arguments.split())
    assert (status, err.count("\n"), cause in err) == (1, 1, True), err
    assert os.listdir() == ["b.npy"]


def test_plot_refuses_what_it_cannot_draw_and_leaves_no_figure_open():
    many = dynghost.Reconstruction(np.ones((99, 2, 2), np.float32), {})
    for options in (
        {"compare": "gp"},
        {"compare": {"a": FRAMES}},
        {"frames": ":"},
        {"range": "5:"},
    ):
        with pytest.raises(InputError):
            many.plot(**options)
    assert not pyplot.get_fignums()


def test_a_png_replaces_only_our_own(command):
    Image.fromarray(np.full((4, 4), 40000, np.uint16)).save("camera.png")
    pyplot.imsave("saved.PNG", FRAMES[0])
    Path("cut.png").write_bytes(Path("camera.png").read_bytes()[:20])
    for path in map(Path, ("camera.png", "saved.PNG", "cut.png")):
        before, (status, _, err) = path.read_bytes(), command(*SMALL, path)
        assert (status, err.count("\n"), "delete it first" in err) == (1, 1, True)
        with pytest.raises(InputError, match="measurement"):
            charts.save(path, Figure((1, 1)))
        assert path.read_bytes() == before
    RESULT.plot(0).savefig("plot.png", dpi=20)
    RESULT.save("frames", frames=0)
    Figure((1, 1)).savefig("plan.png", dpi=90)  # As release 0.2.0 wrote its charts.
    for name in ("plot.png", "frames/frame_0000.png", "plan.png"):
        for _ in range(2):
            charts.save(Path(name), Figure((1, 1)))
    for _ in range(2):
        RESULT.save("plot.png", frames=0)


@pytest.mark.parametrize(("name", "rate"), [("a.gif", 50), ("a.mp4", 60)])
def test_a_video_too_fast_to_play_is_slowed(command, name, rate):
    assert f"slowed from 5000 to {rate}" in command(*SMALL, name, "--fps", 5000)[1]
    with av.open(name) as video:
        times = [frame.time for frame in video.decode()]
    np.testing.assert_allclose(times, np.arange(4) / rate, atol=1e-4)


def test_a_name_with_a_dot_can_be_a_folder(command):
    assert "create it first" in command(*SMALL, "run_0.5")[2]
    for name in ("run_0.5/", "run_0.5", "run.html/"):
        assert command(*SMALL, name)[::2] == (0, "")
        assert Path(name, "frame_0003.png").is_file()


def test_rescaled_frames_are_not_said_to_be_in_bucket_units(command):
    assert command(*SMALL, "a.svg", "--gain", 2, "--frames", 0, "--compare", "dgi")[0] == 0
    assert {"Brightness", "dgi (result), frame 0", "dgi"} <= set(words("a.svg"))


def test_a_tiff_replaces_only_a_result(command):
    Image.fromarray(np.full((4, 4), 40000, np.uint16)).save("camera.tif")
    assert "may hold a measurement" in command(*SMALL, "camera.tif")[2]
    for words in [SMALL, ["patterns", "hadamard:size=4", "-o"]] * 2:
        assert command(*words, "a.tif")[::2] == (0, "")
