import numpy as np
import pytest
import torch
from scipy.fft import idctn

import dynghost
from dynghost.methods.gp import posterior
from dynghost.methods.gp.iterative import Iterative
from dynghost.methods.gp.prior import DURATIONS, Hyper, Space
from dynghost.methods.gp.systems import Dense, Separable, Window
from dynghost.patterns import load_patterns

HYPER = Hyper(length=3, smoothness=2, noise=70, duration=6, flow=1)


def error(result, truth):
    return np.mean((result.frames - truth) ** 2)


def textbook(patterns, space, window, delays):
    """The posterior from matrices over all pixels, and leave-one-out by leaving one out."""
    frames, count = window.values.shape
    basis = idctn(np.eye(42).reshape(42, 6, 7), axes=(1, 2), norm="ortho").reshape(42, 42)
    prior = basis.T * space.spectrum(HYPER).numpy().ravel() @ basis

    def in_time(lags):
        r = np.sqrt(3) * abs(lags) / DURATIONS[HYPER.duration]
        return (1 + r) * np.exp(-r)

    seen = ~window.values.isnan().numpy().ravel()
    rows = np.concatenate([patterns[(window.first + t) % len(patterns)] for t in range(frames)])
    rows, b = rows.reshape(-1, 42)[seen].astype(float), window.values.numpy().ravel()[seen]
    times = (np.arange(frames)[:, None] + delays).ravel()[seen]
    weights = np.ones(len(b)) if window.weights is None else window.weights.numpy().ravel()[seen]
    total = rows @ prior @ rows.T * in_time(times[:, None] - times)
    total += np.diag(space.ratio(HYPER) * weights)
    cross = np.stack([prior @ rows.T * in_time(t - times) for t in range(frames)])
    variance = prior.diagonal() - np.einsum("tpi,ij,tpj->tp", cross, np.linalg.inv(total), cross)
    gains = np.linalg.solve(total[1:, 1:], total[1:, 0])
    first_out = (b[0] - gains @ b[1:]) / np.sqrt(total[0, 0] - gains @ total[1:, 0])
    evidence = b @ np.linalg.solve(total, b), np.linalg.slogdet(total)[1], len(b)
    assert count == len(delays)
    return cross @ np.linalg.solve(total, b), variance, first_out, evidence


@pytest.mark.parametrize("case", ["separable", "lost", "uneven", "sets", "sequential", "iterative"])
def test_every_solver_gives_the_textbook_posterior(case):
    rng = np.random.default_rng(0)
    patterns = rng.random((3 if case in ("sets", "sequential") else 1, 11, 6, 7), np.float32)
    values = torch.tensor(rng.random((1 if case == "iterative" else 4, 11)))
    if case in ("lost", "sequential", "iterative"):
        values[-1, 3:6] = torch.nan
    weights = (
        torch.tensor(rng.uniform(0.2, 3, values.shape)) if case in ("uneven", "iterative") else None
    )
    space, window = Space.of(load_patterns(patterns)), Window(values, weights, 2)
    timing = "sequential" if case == "sequential" else "frozen"
    special = {"separable": Separable, "iterative": Iterative}
    system = special[case](space, window) if case in special else Dense(space, window, timing)
    delays = ((np.arange(11) + 0.5) / 11 - 0.5) * (timing == "sequential")
    mean, variance, first_out, evidence = textbook(patterns, space, window, delays)
    found = space.frames(system.coefficients(HYPER, values))
    np.testing.assert_allclose(found.flatten(1), mean, atol=1e-5)
    if case == "iterative":
        assert float(system.variance(HYPER, 64).mean()) == pytest.approx(variance.mean(), rel=0.25)
        return
    np.testing.assert_allclose(system.variance(HYPER, 64).flatten(1), variance, rtol=1e-5)
    assert float(system.held_out(HYPER)[0, 0]) == pytest.approx(first_out, rel=1e-5)
    assert system.evidence(HYPER) == pytest.approx(evidence, rel=1e-6)


@pytest.mark.parametrize("lost", [0, 0.3])
@pytest.mark.parametrize("snr", [10, 25])
def test_it_finds_the_noise(patterns, snr, lost):
    clean = dynghost.simulate("shapes", patterns, frames=16).buckets
    result = dynghost.reconstruct(
        dynghost.simulate("shapes", patterns, frames=16, snr=snr, lost=lost), method="gp"
    )
    assert result.noise_std == pytest.approx(
        np.sqrt(np.mean(clean**2)) * 10 ** (-snr / 20), rel=0.25
    )
    assert result.misfit.mean() == pytest.approx(1, abs=0.2)


def test_frames_help_each_other_and_fill_in_a_lost_one(patterns):
    made = dynghost.simulate("shapes", patterns, snr=20, frames=70, speed=0.05)
    camera = dynghost.Reconstructor(patterns, "gp")
    together = error(camera(made.buckets), made.truth)
    assert together < 0.85 * error(camera(made.buckets, stills=True), made.truth)
    made.buckets[30] = np.nan
    assert np.mean((camera(made.buckets).frames - made.truth)[30] ** 2) < 1.5 * together


def test_std_covers_the_truth(patterns):
    made = dynghost.simulate("mixed", patterns, snr=35, sequences=24)
    result = dynghost.reconstruct(made, method="gp")
    assert 0.83 < np.mean(abs(result.frames - made.truth) < 1.645 * result.std) < 0.96


def test_dim_photon_buckets_weigh_more_than_bright_ones(patterns):
    uneven = patterns * np.geomspace(0.01, 1, 60, dtype=np.float32)[:, None, None]
    made = dynghost.simulate("shapes", uneven, detector="snspd", photons=100, sequences=4)
    photons, variance = dynghost.detector("snspd").undo(made.buckets)
    even = dynghost.reconstruct(photons, made.patterns, "gp", noise_std=np.sqrt(variance.mean()))
    assert error(dynghost.reconstruct(made, method="gp"), made.truth) < 0.95 * error(
        even, made.truth
    )


def test_saturated_buckets_are_lost_not_values(recording):
    top = np.quantile(recording.buckets[0], 0.85)
    clipped = recording.buckets[0].clip(max=top)
    told = dynghost.reconstruct(clipped, recording.patterns, "gp", full_scale=top)
    lost = dynghost.reconstruct(np.where(clipped < top, clipped, np.nan), recording.patterns, "gp")
    np.testing.assert_array_equal(told.frames, lost.frames)
    assert "saturated" in told.doubts[0]
    assert not lost.doubts


@pytest.mark.parametrize("snr", [None, 45])
def test_conjugate_gradients_do_as_well_as_factoring(monkeypatch, snr):
    made = dynghost.simulate("shapes", "random:count=900,size=48", snr=snr, frames=1)
    exact = dynghost.reconstruct(made, method="gp")
    monkeypatch.setattr(posterior, "MAX_DENSE", 800)
    monkeypatch.setattr("dynghost.methods.gp.iterative._RANK", 400)
    result = dynghost.reconstruct(made, method="gp")
    assert error(result, made.truth) < 1.25 * error(exact, made.truth)
    assert result.std.mean() == pytest.approx(exact.std.mean(), rel=0.5)
    assert 0.5 < result.misfit[0] < 2


def test_it_meets_the_benchmark_without_inventing_the_unlit_part(data):
    made = dynghost.simulate("mnist", "fibre:size=64", data=data, split="validation", sequences=40)
    assert dynghost.evaluate(dynghost.reconstruct(made, method="gp"), made)["mse"] < 0.007


def test_weak_noise_on_a_still_scene_is_found():
    scene = dynghost.simulate("mixed", "random:count=1,size=16x24", frames=1).truth.repeat(16, 0)
    made = dynghost.simulate(scene, "random:count=100,size=16x24", noise_std=0.05)
    assert dynghost.reconstruct(made, method="gp").noise_std == pytest.approx(0.05, rel=0.2)
