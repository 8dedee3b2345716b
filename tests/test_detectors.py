import numpy as np
import photon_by_photon
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynghost
from dynghost import InputError, detector

COUNTERS = ("snspd", "spad", "sipm")


def at_load(counter, load):
    """The photons at which rate × dead time is `load`."""
    return load / counter.dead / counter.efficiency


@pytest.mark.parametrize("paralysable", [False, True])
@pytest.mark.parametrize(
    ("load", "windows"), [(None, 2_500_000), (0.03, 40_000), (0.3, 8000), (1, 5000)]
)
def test_counts_match_a_photon_by_photon_simulation(load, windows, paralysable):
    # All effects on, and a short window, so that there are enough windows for a variance.
    counter = detector("sipm", window_ms=0.008, dark_counts_per_s=1e4, paralysable=paralysable)
    photons = 0.1 if load is None else at_load(counter, load)
    slow = photon_by_photon.count(counter, photons, windows, seed=1)
    fast = counter.sample(np.full(max(windows, 200_000), photons), seed=1)
    assert fast.mean() == pytest.approx(slow.mean(), rel=0.01)
    assert fast.var() == pytest.approx(slow.var(), rel=0.06)
    if load is None:
        assert np.mean(fast > 1) == pytest.approx(np.mean(slow > 1), rel=0.1)
    if not (paralysable and load == 1):
        estimate, variance = counter.undo(slow)
        assert estimate.mean() == pytest.approx(photons, rel=0.02, abs=0.01)
        assert variance.mean() == pytest.approx(estimate.var(), rel=0.1)


def test_strong_afterpulsing_and_crosstalk_match_it_too():
    counter = detector(
        "spad", window_ms=0.02, afterpulse_probability=0.15, crosstalk_probability=0.25
    )
    slow = photon_by_photon.count(counter, at_load(counter, 0.3), 6000, seed=2)
    fast = counter.sample(np.full(100_000, at_load(counter, 0.3)), seed=2)
    assert fast.mean() == pytest.approx(slow.mean(), rel=0.015)
    assert fast.var() == pytest.approx(slow.var(), rel=0.1)


@pytest.mark.parametrize("paralysable", [False, True])
@pytest.mark.parametrize("name", COUNTERS)
def test_the_inverse_is_unbiased_and_knows_its_variance(name, paralysable):
    counter = detector(name, paralysable=paralysable)
    for photons in np.geomspace(0.1, at_load(counter, 0.5 if paralysable else 1), 6):
        draws = 1_000_000 if photons < 10 else 20_000
        estimate, variance = counter.undo(counter.sample(np.full(draws, photons), seed=3))
        assert estimate.mean() == pytest.approx(photons, rel=0.02, abs=0.1)
        assert variance.mean() == pytest.approx(estimate.var(), rel=0.05)


@pytest.mark.parametrize("name", COUNTERS)
@given(st.sampled_from([0, 1e-9, 1, 1e5, 1e12]), st.booleans(), st.sampled_from([0, 30]))
def test_any_flux_gives_whole_finite_counts(name, photons, paralysable, dead_time):
    counter = detector(name, paralysable=paralysable, dead_time_ns=dead_time)
    counts = counter.sample(np.full(50, photons), seed=0)
    assert np.isfinite(counts).all()
    assert (counts >= 0).all()
    assert (counts == counts.round()).all()
    assert counts.mean() <= 1.05 * counter.ceiling


def test_sampling_is_seeded_and_keeps_the_kind_of_its_input():
    spad, light = detector("SPAD"), np.full(99, 50.0)
    np.testing.assert_array_equal(
        spad.sample(light, seed=1), spad.sample(torch.tensor(light), seed=1)
    )
    assert isinstance(spad.sample(torch.tensor(light)), torch.Tensor)
    assert (spad.sample(light, seed=1) != spad.sample(light, seed=2)).any()
    assert spad.sample(50, seed=0).shape == ()


def test_unsigned_counts_do_not_wrap():
    estimate, _ = detector("sipm").undo(np.array([0, 40_000], np.uint16))
    np.testing.assert_array_equal(estimate, detector("sipm").undo([0.0, 40_000.0])[0])
    assert estimate[0] == pytest.approx(-200)


def test_saturated_readings_are_lost():
    spad = detector("spad")
    assert np.isnan(spad.undo(spad.sample([1e12], seed=0))).all()
    estimate, _ = detector("analog", full_scale=0.1).undo(np.float32([0.05, 0.1, -0.1]))
    assert np.isnan(estimate).tolist() == [False, True, True]


def test_weights_do_not_favour_buckets_that_are_low_by_chance():
    snspd = detector("snspd")
    photons, variance = snspd.weigh(snspd.sample(torch.full((50, 200), 3.0), seed=0))
    assert float((photons / variance).sum() / (1 / variance).sum()) == pytest.approx(3, rel=0.03)


def test_analog_noise_is_set_for_each_sequence():
    scenes = np.ones((2, 50, 4, 4)) * np.array([1, 100])[:, None, None, None]
    clean, noisy = (
        dynghost.simulate(scenes, "random:size=4", snr=snr).buckets for snr in (None, 20)
    )
    ratios = np.mean((noisy - clean) ** 2, (1, 2)) / np.mean(clean**2, (1, 2))
    np.testing.assert_allclose(ratios, 0.01, rtol=0.05)


def test_the_papers_classical_detector_and_lost_buckets(patterns):
    clean = dynghost.simulate("shapes", patterns, sequences=40).buckets
    made = dynghost.simulate("shapes", patterns, sequences=40, relative_noise=0.05, lost=0.2)
    assert np.isnan(made.buckets).mean() == pytest.approx(0.2, abs=0.01)
    assert (np.nanmin(made.buckets), np.nanmax(made.buckets)) == (0, clean.max())
    middle = abs(clean / clean.max() - 0.5) < 0.3
    assert np.nanstd((made.buckets - clean)[middle]) == pytest.approx(0.05 * clean.max(), rel=0.05)


def test_photons_scale_the_patterns(patterns):
    made = dynghost.simulate("shapes", patterns, detector="spad", photons=500, sequences=4)
    assert np.einsum("mhw,sthw->stm", made.patterns, made.truth).mean() == pytest.approx(
        500, rel=1e-4
    )
    assert made.buckets.mean() == pytest.approx((0.7 * 500 + 1) / 0.99, rel=0.03)


def test_refusals_point_to_the_way_out(patterns):
    for counts in ([-1] * 60, [0.5] * 60):
        with pytest.raises(InputError, match="analog"):
            dynghost.reconstruct(counts, patterns, detector="spad")
    with pytest.raises(InputError, match="pairs"):
        detector("spad").sample([-1.0])
    with pytest.raises(InputError, match="pairs"):
        dynghost.simulate("shapes", "hadamard:size=8", detector="spad")


def test_dark_subtracted_patterns_are_not_taken_for_signed_ones(patterns):
    made = dynghost.simulate("shapes", patterns, detector="spad")
    clean, dipped = (dynghost.reconstruct(made, made.patterns - d, "gp") for d in (0, 0.003))
    assert (made.patterns < 0.003).any()
    np.testing.assert_allclose(dipped.frames, clean.frames, atol=0.05)


def test_a_toml_file_as_windows_saves_it(tmp_path):
    text = "# Ours\r\n\r\nEfficiency = 0.7\r\ndark_counts_per_s = 1_000\r\ndead_time_ns = 50\r\n"
    (tmp_path / "a.toml").write_bytes((text + "afterpulse_probability = 1e-2").encode("utf-8-sig"))
    assert detector(tmp_path / "a.toml") == detector("spad")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("efficiency = 70", "efficiency"),
        ("efficiency = 0", "efficiency"),
        ("efficiency = nan", "efficiency"),
        ("efficiency = true", "efficiency"),
        ("efficency = 0.7", "efficency"),
        ("dead_time_ns = -1", "dead_time_ns"),
        ("dead_time_ns = '50 ns'", "dead_time_ns"),
        ("dead_time_ns = 2e6", "dead_time_ns"),
        ("paralysable = 'no'", "paralysable"),
        ("crosstalk_probability = 0.7", "crosstalk_probability"),
        ("efficiency = 0,7", "line 1"),
        ("# nothing", "no parameters"),
    ],
)
def test_bad_parameters_are_refused_by_name(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml.*{cause}"):
        detector(tmp_path / "bad.toml")


def test_a_counter_reads_a_long_recording_as_it_reads_its_parts():
    counter = dynghost.detector("sipm")
    light = np.random.default_rng(0).uniform(0, 1e3, (3, 30_000)).T
    means = counter.mean_response(light)
    np.testing.assert_allclose(means[::97], counter.mean_response(light[::97]), rtol=1e-12)
    whole, some = (counter.undo(counts.round()) for counts in (means, means[::97]))
    np.testing.assert_allclose(np.array(whole)[:, ::97], some, rtol=1e-12)
