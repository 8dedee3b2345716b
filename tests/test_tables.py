"""Rows that are damaged, missing or out of order never shift the buckets after them."""

from pathlib import Path

import numpy as np
import pytest

import dynghost
from dynghost import InputError
from dynghost.files.arrays import read_array
from dynghost.files.formats import list_variables
from dynghost.files.variables import Hints
from dynghost.pipeline.reconstruction import read_inputs

M, T, NAN = 30, 3, np.nan
RANDOM = np.random.default_rng(1)
PATTERNS = RANDOM.random((M, 4, 5))
FLAT, INDEX = RANDOM.uniform(0.2, 2, T * M).round(4), np.arange(T * M)
TIMES = (INDEX * 1e-3).round(3)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(*columns, separator=","):
    return [separator.join(map(str, row)) for row in zip(*columns, strict=True)]


def inputs_of(lines, patterns=PATTERNS, name="b.csv", **options):
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return read_inputs(name, patterns, **options)


def check(lines, expected, **options):
    np.testing.assert_allclose(inputs_of(lines, **options).buckets.ravel(), expected, rtol=1e-12)


def lost(*places, values=FLAT):
    return np.where(np.isin(np.arange(len(values)), places), NAN, values)


@pytest.mark.parametrize("place", [0, 40, 89])
@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
@pytest.mark.parametrize("first", [None, INDEX, [f"10:00:{t:06.3f}" for t in TIMES]])
def test_a_remark_keeps_its_row_and_a_failed_reading_its_place(first, separator, place):
    header = separator.join(["when", "volts"][first is None :])
    for cell in (f"{FLAT[place]}{separator}shutter open", "OVLD", "ERR", "NaN V", "Err7"):
        cells = [*FLAT[:place], cell, *FLAT[place + 1 :]]
        lines = rows(*[first, cells][first is None :], separator=separator)
        for heading in ([header], []):
            check([*heading, *lines], FLAT if "shutter" in cell else lost(place))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["volts", "xq", *rows(FLAT[1:])], "line 2 has 'xq', which may be a heading or a row"),
        (["volts", "0.4#1", *rows(FLAT[1:])], "line 2 has '0.4#1'"),
        (["t,v", "0,0.4x1", *rows(INDEX, FLAT)[1:]], "line 2 has '0.4x1'"),
        ([*rows(FLAT[:9]), "Pausing", *rows(FLAT[9:])], "line 10 has 'Pausing'"),
        ([*rows(FLAT[:9]), "0.5,0.7", *rows(FLAT[9:])], "line 10 has"),
        (["980 mV", "1.02 A", *rows(f"{v} V" for v in FLAT[2:])], "'mV' in row 1, 'A' in row 2"),
        (["t,v", "0", *rows(INDEX, FLAT)[1:]], "line 2 has fewer"),
        (["time,v", *rows(TIMES, [""] * 90)], "90 time stamps, but no markers .* no readings"),
        (["index,v", *rows(INDEX, [""] * 90)], "only in column 'index'"),
        (["980 mV", *rows(FLAT[1:])], "different units"),
        (["n,v", *rows([0, 1, 2, 2, *INDEX[3:-1]], FLAT)], "'n' repeats or jumps at row 4"),
        (["frame,v", *rows(INDEX[1:] // M, FLAT[1:])], "has 0 in 29 rows"),
        (["pattern,v", *np.delete(rows(INDEX % M // 2, FLAT), 7)], "has 3 in 1 rows"),
        (["pattern,v", *rows(RANDOM.permutation(M), FLAT[:M])], "far from counting"),
        (["t,v", *rows(TIMES + 1e-3 * (INDEX > 40), FLAT)], "'t' leaps at row 42"),
    ],
)
def test_thin_evidence_is_refused_by_name(lines, cause):
    with pytest.raises(InputError, match=f"^b.csv: .*{cause}"):
        inputs_of(lines)


@pytest.mark.parametrize("form", ["{} {}", "{}{}", "7\t{} {}", "7 {} {}", "7,{},{}", "{};{}"])
def test_a_meter_that_changes_range_is_scaled(form):
    cells = [(round(1e3 * v, 1), "mV") if v < 1 else (v, "V") for v in FLAT]
    check(["reading", *(form.format(*cell) for cell in cells)], FLAT)
    check([form.format(v, "mV") for v in FLAT], FLAT)


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("separator", ["\t", ";", " "])
def test_a_mark_that_may_part_thousands_is_asked_about(separator, mark):
    counts = np.append(946, RANDOM.integers(1000, 1100, 10 * M - 1))
    cells = np.array([f"{count:,}".replace(",", mark) for count in counts])
    for columns in (cells.reshape(-1, M).T, cells[:M, None], [range(10 * M), cells]):
        with pytest.raises(InputError, match="--decimal"):
            inputs_of(lines := rows(*columns, separator=separator))
        told = inputs_of(lines, decimal="comma" if mark == "." else "point").buckets.ravel()
        np.testing.assert_array_equal(told, counts[: len(told)])


def test_three_decimals_beside_an_index_are_decimals():
    check(
        rows(range(100, 190), (f"{v + 1:.3f}" for v in FLAT), separator="\t"),
        [float(f"{v + 1:.3f}") for v in FLAT],
    )


CLOCKS = {
    "index": [INDEX],
    "from one": [INDEX + 1],
    "time": [TIMES],
    "jittery time": [(TIMES + RANDOM.uniform(0, 1e-4, T * M)).round(6)],
    "milliseconds": [1_700_000_000_000 + 20 * INDEX],
    "time of day": [[f"2024-01-02 10:00:{t:06.3f}" for t in TIMES]],
    "pattern": [INDEX % M],
    "frame and pattern": [INDEX // M, INDEX % M],
}


@pytest.mark.parametrize("missing", [[41], [1], [30], [7, 8, 70]])
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_skipped_step_is_a_lost_bucket(clock, missing):
    lines = list(np.delete(rows(*CLOCKS[clock], FLAT), missing))
    check(lines, lost(*missing))
    check(lines[:-5], lost(*missing, *range(85, 90)))


def test_a_skipped_step_in_other_shapes_and_formats():
    frames = FLAT.reshape(T, M)
    check(["frame," + "v," * M, *rows([0, 1, 3], *frames.T)], np.insert(frames, 2, NAN, 0).ravel())
    check(np.delete(rows(range(M), *frames), 4), lost(4, 34, 64))
    check(["pattern,v", *np.delete(rows(INDEX % M // 2, FLAT), [6, 7])], lost(6, 7))
    kept = INDEX != 41
    np.savez("b.npz", t=TIMES[kept], volts=FLAT[kept])
    np.save("b.npy", np.c_[TIMES, FLAT][kept])
    for name in ("b.npz", "b.npy"):
        np.testing.assert_array_equal(read_inputs(name, PATTERNS).buckets.ravel(), lost(41))
    samples = np.delete(rows(range(4 * T * M), FLAT.repeat(4)), [50, 51, 52, 200, 201])
    check(samples, FLAT, samples_per_pattern=4)


def test_pauses_and_uneven_clocks_lose_nothing():
    resting = TIMES + 0.005 * (INDEX // M)
    for times in (
        resting,
        (1.04 * INDEX).round() / 1e3,
        RANDOM.uniform(1, 3, T * M).cumsum(),
        TIMES + 0.0137 * (INDEX > 44),
    ):
        check(["time,v", *rows(times, FLAT)], FLAT)
    check(["time,v", *rows(resting, FLAT)[:-5]], lost(*range(85, 90)))
    check(["time,v", *np.delete(rows(resting, FLAT), 41)], lost(41))


def test_rows_out_of_order_are_put_right():
    for clock in (INDEX, TIMES):
        lines = rows(clock, FLAT)
        check(["index,v" if clock is INDEX else "time,v", *lines[::-1]], FLAT)
        lines[5], lines[6] = lines[6], lines[5]
        check(["i,v", *lines], FLAT)


def test_times_come_back_beside_the_buckets_and_may_be_uneven():
    times = TIMES + 1e-3 * (INDEX > 40)
    np.savez("b.npz", when=times, volts=FLAT)
    np.save("times.npy", times)
    stamps = [f"00:00:{t:06.3f}" for t in times]
    for found in (
        inputs_of(["When (s),v", *rows(times, FLAT)], times="when"),
        inputs_of(["when,v", *rows(stamps, FLAT)], times="when"),
        read_inputs("b.npz", PATTERNS, times="when"),
        read_inputs(FLAT.reshape(T, M).T, PATTERNS, times="times.npy"),
        read_inputs(FLAT.repeat(2), PATTERNS, times=times.repeat(2), samples_per_pattern=2),
    ):
        np.testing.assert_allclose(found.times, times.reshape(T, M))
        np.testing.assert_allclose(found.buckets, FLAT.reshape(T, M))
    each_frame = inputs_of(rows([0, 0.1, 0.3], *FLAT.reshape(T, M).T), times=1).times
    np.testing.assert_array_equal(each_frame, np.repeat([[0], [0.1], [0.3]], M, 1))


@pytest.mark.parametrize("steps", [3, 4])
def test_a_log_of_fourier_patterns_is_ordered_by_its_labels(steps):
    spec, scene = f"fourier:size=6x8,steps={steps}", RANDOM.random((6, 8))
    expected = (dynghost.make_patterns(spec) * scene).sum((1, 2))
    # The other half of the plane than the spec's, and row by row.
    plane = [(fy, fx) for fy in range(-2, 4) for fx in range(5) if fx % 4 or fy >= 0]
    y, x = np.indices(scene.shape)
    log = [
        f"{k},{fy},{fx},{phase},"
        + str((scene * (1 + np.cos(2 * np.pi * (fy * y / 6 + fx * x / 8 + phase / 360))) / 2).sum())
        for k, (fy, fx) in enumerate(plane)
        for phase in range(0, 360, 360 // steps)
    ]
    header = ["freq_index,fy,fx,phase_deg,mean_adc"]
    for lines in (header + log, log):
        with pytest.raises(InputError, match="--column"):
            inputs_of(lines, spec)
    for lines in (log, [*RANDOM.permutation(log)], [*RANDOM.permutation(log), *log]):
        for frame in np.atleast_2d(inputs_of(header + lines, spec, column="mean_adc").buckets):
            np.testing.assert_allclose(frame, expected, rtol=1e-6)
    with pytest.raises(InputError, match=r"frequency .* none of the patterns"):
        inputs_of(header + log, f"{spec},count={4 * steps}", column="mean_adc")


def test_an_oscilloscopes_channels_keep_their_names():
    trigger = np.arange(4 * T * M) % 4 == 0
    header = ["X,CH1,CH2,Start,Increment,", "Sequence,Volt,Volt,-3.5e-03,5.0e-06,"]
    lines = rows(range(4 * T * M), FLAT.repeat(4), 5 * trigger, [""] * 4 * T * M)
    check(header + lines, FLAT, trigger="CH2")


def test_real_oscilloscopes_files(data):
    for name, channel, first in (
        ("DS2072A-1", "2 'CH1' 'Volt'", [0, 0.024, 0.008]),
        ("DS1204B-F", "3 'CH4' 'Volt'", [-0.016384, 14.8, 14.4]),
        ("DS1102E-B", "2 'CH1' 'Volt'", [-5.9999998e-06, 4.4]),
    ):
        path = data / "formats" / f"{name}.csv"
        assert f"column {channel}" in dynghost.info(path)
        assert read_array(path, "buckets")[0].tolist() == first
        assert "It would be read" in dynghost.info(path, PATTERNS, column=2, samples_per_pattern=2)


@pytest.mark.parametrize(("separator", "mark"), [("\t", "."), ("\t", ","), (",", ".")])
@pytest.mark.parametrize("timed", [True, False])
def test_labview_text_in_segments(separator, mark, timed):
    name = "Tab" if separator == "\t" else "Comma"
    lines = [
        "LabVIEW Measurement|",
        f"Separator|{name}",
        "Decimal_Separator|.",
        "***End_of_Header***|",
    ]
    for part in np.split(INDEX, 2):
        lines += ["|", "Channels|1|", "Samples|45|", "X0|0.0E+0|", "***End_of_Header***||"]
        lines += ["X_Value|Diode|Comment"]
        lines += rows(TIMES[part] if timed else [""] * 45, FLAT[part], separator="|")
        lines[-45] += "|shutter open"
    lines = [line.replace(".", mark).replace("|", separator) for line in lines]
    check(lines, FLAT, name="b.lvm")
    check(lines, FLAT, name="b.lvm", column="diode")


def test_info_gives_the_layout():
    inputs_of(["Run 7", "n;U", "0;OVLD", *rows(INDEX, FLAT, separator=";")[1:], "Total;9"])
    said = dynghost.info("b.csv")
    for words in ("semicolons", "lines 3 to 92", "line 93 on", "'OVLD' in line 3", "2 'U'"):
        assert words in said


def test_calibrate_takes_trailing_commas_and_leaves_out_an_index(command):
    counter = dynghost.detector("spad")
    counts = np.array([counter.sample(np.full(99, 500.0 * n), n) for n in (0, 1, 9)], int)
    np.save("c.npy", counts)
    Path("rows.csv").write_text(",\n".join(rows(*counts.T)) + ",\n")
    Path("columns.csv").write_text("n,a,b,c,\n" + ",\n".join(rows(range(99), *counts)) + ",\n")
    options = ["--levels", "0,1,9", "--window-ms", 1, "--no-paralysable", "-o", "a.toml"]
    clean, *others = (
        command("calibrate", f, *options) for f in ("c.npy", "rows.csv", "columns.csv")
    )
    assert (clean[0], others) == (0, [clean, clean])


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_look_alike_keep_their_own_values_across_blocks(seed, monkeypatch):
    monkeypatch.setattr("dynghost.files.text._BLOCK", 40)
    rng, lines, volts, seconds = np.random.default_rng(seed), ["when;level"], [], []
    for k in range(400):
        value = round(rng.uniform(-3000, 3000), rng.integers(1, 3))
        digits = f"{value:,}".translate(str.maketrans(".,-", ",.−"))
        forms = [(f"{digits} mV", value / 1e3), (f'"{digits}V"', value), (f"{digits};V", value)]
        cell, expected = (forms * 5 + [("", NAN), ("OVLD", NAN)])[rng.integers(17) * (k > 0)]
        lines += [f"10:{k // 60:02}:{k % 60:02};{cell}", *["# 12;3"] * (rng.random() < 0.1)]
        volts.append(expected)
        seconds.append(36_000 + k)
    Path("b.csv").write_text("\n".join(lines), "utf-8")
    (found,) = list_variables(Path("b.csv"), Hints())
    np.testing.assert_allclose(found.read()[:, 0], volts, rtol=1e-12)
    np.testing.assert_array_equal(found.table.stamps["when"], seconds)


@pytest.mark.parametrize(("last", "readings"), [("7.125", 1), ("946", 2), ("7.1", 1)])
def test_the_last_of_many_rows_may_cast_doubt_on_the_decimal_mark(last, readings, monkeypatch):
    monkeypatch.setattr("dynghost.files.text._BLOCK", 40)
    values = [f"{value:.3f}" for value in 10 ** np.random.default_rng(0).uniform(0, 2.9, 500)]
    Path("b.txt").write_text("\n".join(rows(range(100, 601), [*values, last], separator="\t")))
    assert len(list_variables(Path("b.txt"), Hints())) == readings
