"""One recording, saved in every form that a lab might, gives one result."""

import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter
from PIL import Image
from scipy.io import savemat

import dynghost
from dynghost import InputError
from dynghost.pipeline.reconstruction import read_inputs

M, T = 30, 3
RANDOM = np.random.default_rng(0)
PATTERNS = RANDOM.integers(0, 256, (M, 5, 7)).astype(np.uint8)
BUCKETS = RANDOM.uniform(900, 2000, (T, M)).round(4)
FLAT, TIMES = BUCKETS.ravel(), np.arange(T * M) * 1e-3


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(*columns, separator=",", comma=False):
    lines = "\n".join(separator.join(map(str, row)) for row in zip(*columns, strict=True)) + "\n"
    return lines.replace(".", ",") if comma else lines


def save_v73(path, **arrays):
    """As MATLAB lays it out: a header, and HDF5 with each array's axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_(
                "uint8" if array.dtype == np.uint8 else "double"
            )
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[f"run/{name}"] = array


def save_tdms(path, **arrays):
    with TdmsWriter(str(path)) as writer:
        writer.write_segment([ChannelObject("rig", *item) for item in arrays.items()])


def save_folder(path, patterns):
    Path(path).mkdir()
    (Path(path) / "notes.txt").write_text("not a picture")
    for number, pattern in enumerate(patterns):
        Image.fromarray(pattern).save(f"{path}/p{number}.{'png' if number % 2 else 'BMP'}")


def buckets_of(source, **options):
    return read_inputs(source, PATTERNS, **options).buckets


TEXTS = {
    "wide": text(*BUCKETS.T),
    "turned": text(*BUCKETS, separator="\t"),
    "one column": text(FLAT),
    "one row": " ".join(map(str, FLAT)),
    "decimal commas": text(*BUCKETS.T, separator=";", comma=True),
    "one column of decimal commas": text(FLAT, comma=True),
    "spaces and decimal commas": text(TIMES, FLAT, separator="  ", comma=True),
    "quoted decimal commas": text(range(T * M), (f'"{v}"' for v in FLAT), comma=True),
    "thousands": text(range(T * M), (f"{v:,.4f}" for v in FLAT), separator="\t"),
    "title": "Run 7, 2024\n\nRate,1000\nTime (µs),Signal (V)\n" + text(TIMES, FLAT),
    "units": "t,v\n-,-\n" + text(TIMES, FLAT),
    "comments": "# time value\n" + text(TIMES, FLAT, separator=" ") + "# end\n",
    "time stamps": "Rate,1000\nwhen,v\n"
    + text((f"2024-01-02 10:00:{t:06.3f}" for t in TIMES), FLAT),
    "data frame": text([""], *([k] for k in range(M))) + text(range(T), *BUCKETS.T),
    "turned data frame": ",0,1,2\n" + text(range(M), *BUCKETS),
    "frame and pattern": "a;b;c\n" + text(*np.divmod(range(T * M), M), FLAT, separator=";"),
    "empty rows": "\n\n" + text(*BUCKETS.T).replace("\n", "\n" + "," * (M - 1) + "\n\n"),
    "a gap between frames": "\n".join(map(text, BUCKETS)),
    "trailing separator": text(*BUCKETS.T).replace("\n", ",\n"),
    "settings above": "Gain,10\nRate,1000\nPoints,30\nRun 12\n"
    + text(*(["p7", *b] for b in BUCKETS.T)),
    "dates": text(["01.03.2024"] * 90, (str(v).replace(".", ",") for v in FLAT), separator=";"),
    "index and decimal commas": text(range(90), FLAT, separator=" ", comma=True),
    "rounded times": text([0.033, 0.067, 0.1], *BUCKETS.T),
    "numbers as headings": "0,1,2\n" + text(*BUCKETS),
    "footer": text(TIMES, FLAT) + "Total,12\nEnd of data\n",
    "settings beside the data": text(
        ["Length", "Units", "Scale", *[""] * 87], [90, "V", 2, *[""] * 87], TIMES, FLAT
    ),
}


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("cp1252", "\r"), ("utf-16", "\n")]
)
def test_text(form, encoding, end):
    Path("b.CSV").write_bytes(TEXTS[form].replace("\n", end).encode(encoding))
    np.testing.assert_array_equal(buckets_of("b.CSV"), BUCKETS)


@pytest.mark.parametrize("array", [BUCKETS, BUCKETS.T, FLAT, FLAT[None], np.c_[TIMES, FLAT]])
def test_array_formats(array):
    beside = {"rate": np.array([[1e3]]), "t": TIMES, "stack": PATTERNS}
    np.save("b.npy", array)
    np.savez("b.npz", volts=array, **beside)
    savemat("b.mat", {"volts": array, "note": "text", **beside})
    savemat("struct.mat", {"run": {"volts": array, "rate": 5}})
    save_v73("new.mat", volts=array, **beside)
    save_h5("b.h5", volts=array, **beside)
    save_tdms("b.tdms", time=TIMES, volts=FLAT)
    for name in [*Path().iterdir(), "b.mat:volts", "b.h5:volts", "struct.mat:run.volts"]:
        np.testing.assert_array_equal(buckets_of(name), BUCKETS, err_msg=str(name))


def test_patterns_in_every_form():
    matlab, columns = PATTERNS.transpose(1, 2, 0), PATTERNS.transpose(0, 2, 1).reshape(M, -1)
    np.save("last.npy", matlab)
    np.savez("p.npz", masks=PATTERNS.astype(float), b=BUCKETS)
    savemat("p.mat", {"masks": matlab})
    savemat("first.mat", {"masks": PATTERNS})
    save_v73("new.mat", masks=matlab)
    save_h5("p.h5", masks=PATTERNS)
    tifffile.imwrite("p.tif", PATTERNS)
    tifffile.imwrite("colour.tif", PATTERNS[..., None].repeat(3, -1))
    save_folder("shown", PATTERNS)
    for name in Path().iterdir():
        np.testing.assert_array_equal(
            read_inputs(BUCKETS, name).schedule.patterns, PATTERNS, str(name)
        )
    savemat("rows.mat", {"A": columns})
    save_v73("columns.mat", A=columns.T)
    np.savetxt("rows.csv", PATTERNS.reshape(M, -1), "%d", ",")
    for name in ("rows.mat", "columns.mat", "rows.csv"):
        np.testing.assert_array_equal(
            read_inputs(BUCKETS, name, shape="5x7").schedule.patterns, PATTERNS
        )
    reduced = PATTERNS[:, 1:5, 2:6].reshape(M, 2, 2, 2, 2).sum((2, 4))
    for name in ("last.npy", "new.mat", "p.tif", "shown"):
        found = read_inputs(BUCKETS, name, crop="1:,2:7", bin=2).schedule.patterns
        np.testing.assert_array_equal(found, reduced)


def test_where_both_ends_fit_the_format_decides():
    cube = RANDOM.random((6, 4, 6)).astype(np.float32)
    np.save("p.npy", cube)
    savemat("p.mat", {"p": cube})
    for name, axis, last in (
        ("p.npy", None, 0),
        ("p.mat", None, 1),
        ("p.npy", "last", 1),
        ("p.mat", 0, 0),
    ):
        inputs = read_inputs(cube[:, 0], name, pattern_axis=axis)
        np.testing.assert_array_equal(inputs.schedule.patterns, np.moveaxis(cube, -last, 0))
        np.testing.assert_array_equal(inputs.buckets, cube[:, 0])


def test_a_flat_trace_does_not_turn_the_patterns_by_chance():
    for shape, size, count in (((30, 5, 7), 84, 30), ((4, 4, 30), 90, 30), ((8, 16, 16), 16, 8)):
        assert read_inputs(np.ones(size), np.ones(shape)).schedule.count == count
    with pytest.raises(InputError, match="--pattern-axis"):
        read_inputs(np.ones(60), np.ones((4, 4, 30)))


def test_empty_cells_are_lost_and_a_short_last_frame_is_kept(command):
    cells, expected = FLAT.astype(str), FLAT.copy()
    cells[[0, 41, 59]], expected[[0, 41, 59]] = ["#DIV/0!", "", ""], np.nan
    Path("b.txt").write_text("when,v\n" + text(["10:00:01"] * 90, ["", *cells[1:]]))
    np.testing.assert_array_equal(buckets_of("b.txt").ravel(), expected)
    for content in (text(cells), text(TIMES, cells), text(*cells.reshape(T, M).T, separator=";")):
        Path("b.txt").write_text(content)
        np.testing.assert_array_equal(buckets_of("b.txt").ravel(), expected)
    Path("b.dat").write_text(text(FLAT[:-7]))
    np.testing.assert_array_equal(buckets_of("b.dat").ravel(), [*FLAT[:-7], *[np.nan] * 7])
    np.save("p.npy", PATTERNS)
    out = command("reconstruct", "b.dat", "--patterns", "p.npy", "--method", "gp", "-o", "a.npy")[1]
    assert out.count("\n") == 1
    assert all(
        s in out for s in ("3 frames of 5x7, 30 patterns", "timing", "noise", "only 23 of its 30")
    )


@pytest.mark.parametrize(
    ("content", "words", "choice"),
    [
        (
            "t,left,right\n" + text(TIMES, FLAT, FLAT[::-1]),
            "'left', 'right'.*--column",
            {"column": "LEFT"},
        ),
        (text(FLAT[::-1], FLAT), "1, 2.*--column", {"column": 2}),
        ("a (V),b (V)\n" + text(FLAT[:M], FLAT[M : 2 * M]), "--column all", {"column": "a"}),
        (
            text(range(90), (f"{v:,.0f}" for v in FLAT), separator=";"),
            "--decimal",
            {"decimal": "point"},
        ),
    ],
)
def test_two_readings_are_named_and_can_be_chosen(content, words, choice):
    Path("b.csv").write_text(content)
    with pytest.raises(InputError, match=f"^b.csv: .*{words}"):
        buckets_of("b.csv")
    np.testing.assert_allclose(buckets_of("b.csv", **choice).ravel()[:M], BUCKETS[0], atol=0.5)


def test_two_variables_are_named_and_can_be_chosen():
    savemat("b.mat", {"dark": BUCKETS[::-1], "lit": BUCKETS, "A": PATTERNS, "B": PATTERNS[::-1]})
    with pytest.raises(InputError, match=r"dark \(3x30\), lit \(3x30\).*b\.mat:dark"):
        buckets_of("b.mat")
    with pytest.raises(InputError, match=r"A \(30x5x7\), B .*b\.mat:A"):
        read_inputs("b.mat:lit", "b.mat")
    np.testing.assert_array_equal(read_inputs("b.mat:lit", "b.mat:A").buckets, BUCKETS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text([*FLAT[:1], "1.2.x", *FLAT[2:]]), "line 2 has '1.2.x'"),
        ("t,v\n" + text(["about 0.0", *TIMES[1:]], FLAT), "line 2 has 'about 0.0'"),
        (text(BUCKETS[0, :-1]), "29 buckets, but there are 30"),
        (text(*BUCKETS.T).replace(f",{BUCKETS[1, 5]}", ""), "line 2 has fewer"),
        (text([*FLAT[:9], "", *FLAT[9:-5]]), "empty lines"),
        (text([0, *FLAT[:-5]]), "heading"),
        ("only,words\n", "no table"),
    ],
)
def test_text_that_would_shift_the_buckets_is_refused(content, cause):
    Path("b.csv").write_text(content)
    with pytest.raises(InputError, match=f"^b.csv: .*{cause}"):
        buckets_of("b.csv")


def trace(period=12.5, idle=0):
    """The signal, with two samples of settling, and each sample's place within its pattern."""
    number, phase = np.divmod(np.arange(int(T * M * period)), period)
    signal = np.where(phase < 2, np.roll(FLAT, 1)[number.astype(int)], FLAT[number.astype(int)])
    return (
        np.pad(signal, idle),
        np.pad(number, idle, constant_values=-1),
        np.pad(phase / period, idle, constant_values=1),
    )


@pytest.mark.parametrize("idle", [0, 12, 40])
@pytest.mark.parametrize(
    "kind", ["pulse", "low pulse", "clock", "toggle", "gate", "missed", "stray"]
)
def test_a_trigger_cuts_a_trace(kind, idle):
    signal, number, phase = trace(idle=idle)
    trigger = {
        "pulse": phase < 0.15,
        "low pulse": phase > 0.15,
        "clock": phase < 0.5,
        "toggle": (number % 2 == 0),
        "gate": phase < 0.6,
        "missed": (phase < 0.15) & (number != 40) & (number != 60),
        "stray": (phase < 0.15) | ((number == 7) & (abs(phase - 0.5) < 0.06)),
    }[kind]
    signal = signal * trigger if kind == "gate" else signal
    volts = 5 * trigger + RANDOM.normal(0, 0.2, len(trigger))
    Path("b.csv").write_text("time,CH1,CH2\n" + text(np.arange(len(signal)) / 1e6, signal, volts))
    np.testing.assert_allclose(buckets_of("b.csv", trigger="ch2", skip=3), BUCKETS)


def test_a_trigger_that_the_signal_cannot_explain_is_asked_about():
    _, _, phase = trace()
    noisy = np.c_[RANDOM.normal(size=len(phase)), phase < 0.5]
    with pytest.raises(InputError, match="--edge"):
        buckets_of(noisy, trigger=2)
    assert buckets_of(noisy, trigger=2, edge="rising").shape == (T, M)


def test_two_frames_of_pairs_are_told_from_two_columns_of_pairs():
    frames = np.stack([BUCKETS[:2, :15], 3000 - BUCKETS[:2, :15]], -1).reshape(2, M)
    for table in (frames.T, frames.reshape(-1, 2)):
        np.testing.assert_array_equal(read_inputs(table, PATTERNS[:15], pairs=True).buckets, frames)


def test_fractional_periods_and_a_reference():
    signal, number, _ = trace()
    lamp = RANDOM.uniform(0.5, 1.5, T * M)
    drift = lamp[number.astype(int)]
    save_tdms("b.tdms", diode=signal * drift, monitor=7 * drift)
    found = buckets_of("b.tdms", samples_per_pattern=12.5, skip=0.16, reference="monitor")
    np.testing.assert_allclose(found, BUCKETS * lamp.mean())
    np.save("lamp.npy", lamp)
    np.testing.assert_allclose(buckets_of(FLAT * lamp, reference="lamp.npy"), found)


def test_gain_and_flat_give_the_scene_in_its_own_units():
    scene, light = dynghost.simulate("mixed", "random:size=8x16").truth[0], np.linspace(0.3, 1, 16)
    patterns = dynghost.make_patterns("random:size=8x16,count=200")
    volts, blank = (-0.02 * (patterns * light * s).sum((1, 2)) for s in (scene, 1))
    np.testing.assert_allclose(
        dynghost.reconstruct(volts, patterns, gain=-0.02).frames, scene * light, atol=1e-3
    )
    np.savetxt("blank.txt", blank)
    np.testing.assert_allclose(
        dynghost.reconstruct(volts, patterns, flat="blank.txt").frames, scene, atol=1e-3
    )


def test_huge_or_pickled_content_is_refused_from_its_header():
    header = {"descr": "<f8", "fortran_order": False, "shape": (50_000, 1000, 1000)}
    with zipfile.ZipFile("p.npz", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match=r"p\.npz.*limit"):
        read_inputs(np.ones(50_000), "p.npz", bin=50)
    with pytest.raises(InputError, match=r"p\.npz.*limit.*--crop"):
        read_inputs(np.ones(50_000), "p.npz")
    np.savez("b.npz", a=np.array([{}]))
    with pytest.raises(InputError, match=r"b\.npz.*pickled"):
        buckets_of("b.npz")


SAVERS = {
    "csv": lambda path: Path(path).write_text(TEXTS["title"]),
    "npy": lambda path: np.save(path, BUCKETS),
    "npz": lambda path: np.savez(path, b=BUCKETS),
    "mat": lambda path: savemat(path, {"b": BUCKETS}, do_compression=True),
    "h5": lambda path: save_h5(path, b=BUCKETS),
    "tdms": lambda path: save_tdms(path, b=FLAT),
    "tif": lambda path: tifffile.imwrite(path, BUCKETS),
}


@pytest.mark.parametrize("suffix", SAVERS)
@settings(max_examples=60)
@given(
    junk=st.binary(max_size=40) | st.text('019.,;-e \t\n"#', max_size=200).map(str.encode),
    place=st.floats(0, 1),
    rest=st.booleans(),
)
def test_any_bytes_give_buckets_or_one_line(suffix, junk, place, rest):
    path = Path(f"odd.{suffix}")
    SAVERS[suffix](path)
    content = path.read_bytes()
    cut = int(place * len(content))
    path.write_bytes(content[:cut] + junk + content[cut + len(junk) :] * rest)
    try:
        message = dynghost.info(path, PATTERNS).splitlines()[-1]
    except InputError as error:
        message = str(error)
    assert "It would be read as" in message or (path.name in message and "\n" not in message)


def test_info(command, recording):
    Path("b.csv").write_text(TEXTS["title"].replace("Signal", "\x1b[2J"), "utf-8")
    savemat("p.mat", {"masks": PATTERNS.transpose(1, 2, 0)})
    recording.save("r.h5")
    for words, expected in (
        (["b.csv"], "a time or index"),
        (["b.csv", "--patterns", "p.mat"], "3 frame(s) under 30 patterns of 5x7"),
        (["p.mat"], "30 of 5x7 pixels, along the last axis"),
        (["r.h5"], "3x8x60 buckets"),
        (["digits"], "a model for unrolled"),
    ):
        status, out, _ = command("info", *words)
        assert (status, expected in out, "\x1b" in out) == (0, True, False)


def test_the_measured_photon_counts(data):
    short, long = sorted((data / "measured" / "photon-counts").glob("240321*"))
    spec = "hadamard:size=32,order=natural,pairs=true"
    # The corner pixel takes up the first pair, which is off the scale.
    goal, plain, ours = (
        dynghost.reconstruct(file, spec, method).frames.ravel()[1:]
        for file, method in ((long, "pinv"), (short, "pinv"), (short, None))
    )
    assert np.corrcoef(goal, ours)[0, 1] > np.corrcoef(goal, plain)[0, 1]
