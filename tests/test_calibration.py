import numpy as np
import photon_by_photon
import pytest

from dynghost import InputError, calibrate, detector

LEVELS = [0, 1, 3, 10, 30]


def bench_counts(counter, brightest, seed=0, windows=5000, dark_windows=1_000_000):
    return [
        counter.sample(np.full(windows if x else dark_windows, brightest * x / 30), seed + x)
        for x in LEVELS
    ]


@pytest.mark.parametrize("paralysable", [False, True])
@pytest.mark.parametrize("name", ["snspd", "spad", "sipm"])
def test_it_recovers_a_detector(name, paralysable):
    true = detector(name, paralysable=paralysable)
    found = calibrate(bench_counts(true, 0.4 / true.dead / true.efficiency), LEVELS, window_ms=1)
    assert found.detector.dark_counts_per_s == pytest.approx(true.dark_counts_per_s, rel=0.05)
    assert found.detector.dead_time_ns == pytest.approx(true.dead_time_ns, rel=0.05)
    assert found.detector.paralysable == paralysable


def test_it_recovers_a_photon_by_photon_simulation():
    true = detector("sipm", window_ms=0.008, dark_counts_per_s=1e6)
    counts = [photon_by_photon.count(true, 15 * x, 20_000 if x < 2 else 3000, x) for x in LEVELS]
    found = calibrate(counts, LEVELS, window_ms=0.008).detector
    assert found.dark_counts_per_s == pytest.approx(1e6, rel=0.05)
    assert found.dead_time_ns == pytest.approx(20, rel=0.05)


def test_error_bars_are_the_size_of_the_errors():
    true, pulls = detector("sipm"), []
    for seed in range(0, 1200, 40):
        counts = bench_counts(true, 30_000, seed, 2000, 2000)
        fitted = calibrate(counts, LEVELS, window_ms=1, paralysable=False).fitted
        names = "dark_counts_per_s", "dead_time_ns"
        pulls.append([(fitted[n].value - getattr(true, n)) / fitted[n].error for n in names])
    assert (abs(np.sqrt(np.mean(np.square(pulls), 0)) - 0.9) < 0.45).all()


def test_it_says_what_dim_light_cannot_tell():
    notes = " ".join(calibrate(bench_counts(detector("spad"), 20), LEVELS, window_ms=1).notes)
    for unknown in ("efficiency", "dead_time_ns", "paralysable", "afterpulsing and crosstalk"):
        assert unknown in notes


def test_the_command_writes_a_detector(command):
    np.save("counts.npy", np.uint16(bench_counts(detector("spad"), 2e4, dark_windows=5000)).T)
    line = "calibrate counts.npy --levels 0,1,3,10,30 --window-ms 1 --efficiency 0.7 -o a.toml"
    status, out, _ = command(*line.split())
    assert status == 0
    assert "+-" in out
    assert detector("a.toml").undo([5000])[0] == pytest.approx(
        detector("spad").undo([5000])[0], rel=0.02
    )


@pytest.mark.parametrize(
    ("counts", "levels", "cause"),
    [
        (np.ones((3, 50)), [1, 2, 3], "dark"),
        (np.ones((3, 50)), [0, 1, 2], "no more than the dark"),
        (bench_counts(detector("spad"), 1e4, 0, 500, 500), [0, 3, 1, 10, 30], "order"),
        (np.ones((3, 5)), [0, 1, 2], "at least 30"),
        (np.ones((4, 50)), [0, 1, 2], "3 levels"),
        (np.full((3, 50), 0.5), [0, 1, 2], "whole"),
    ],
)
def test_bad_input(counts, levels, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(counts, levels, window_ms=1)
