import numpy as np
import pytest
import torch
from scipy.fft import idctn

import dynghost
from dynghost.detectors import Readings
from dynghost.inference import iterative
from dynghost.inference.blocks import Independent
from dynghost.inference.by_pattern import ByPattern
from dynghost.inference.cholesky import Cholesky
from dynghost.inference.in_buckets import InBuckets
from dynghost.inference.in_modes import InModes
from dynghost.inference.kronecker import Kronecker, NearlyKronecker
from dynghost.model.measurements import Measurements
from dynghost.model.prior import Prior
from dynghost.model.rig import Rig
from dynghost.patterns import load_patterns

PRIOR = Prior(
    length=0.25, smoothness=0.5, noise=-2.25, duration=2.8, time_smoothness=1.5, still=0.3
)


def error(result, truth):
    return np.mean((result.frames - truth) ** 2)


def textbook(rig, data, sequential, faded=False):
    """The posterior from matrices over all pixels, and leave-one-out by leaving one out.

    `faded` has the scene cross-fade between the frames, as the iterative solvers do.
    """
    pixels, seen = np.prod(rig.shape), data.seen.numpy().ravel()
    basis = idctn(np.eye(pixels).reshape(-1, *rig.shape), axes=(1, 2), norm="ortho").reshape(
        pixels, -1
    )
    prior = basis.T * rig.spectrum(PRIOR).numpy().ravel() @ basis

    def kernel(first, second):
        r = np.sqrt(3) * abs(lags := first[:, None] - second) / PRIOR.duration
        return 0.7 * (1 + r) * np.exp(-r) + 0.3 * np.exp(-abs(lags) / 1000)

    def in_time(first, second):
        if not faded:
            return kernel(first, second)
        middles = data.frame_times.numpy()
        knots = np.r_[middles[0] - 1, middles, middles[-1] + 1]
        left, right = (
            np.array([np.interp(t, knots, one) for one in np.eye(len(knots))])
            for t in (first, second)
        )
        return left.T @ kernel(knots, knots) @ right

    rows = rig.schedule.operator.patterns[data.numbers.flatten()].flatten(1).double().numpy()[seen]
    b, times = data.values.numpy().ravel()[seen], data.times(sequential).numpy().ravel()[seen]
    total = rows @ prior @ rows.T * in_time(times, times)
    total += np.diag(rig.noise(PRIOR) * data.weights.numpy().ravel()[seen])
    cross = np.stack([prior @ rows.T * row for row in in_time(data.frame_times.numpy(), times)])
    variance = prior.diagonal() - np.einsum("tpi,ij,tpj->tp", cross, np.linalg.inv(total), cross)
    gains = np.linalg.solve(total[1:, 1:], total[1:, 0])
    first_out = (b[0] - gains @ b[1:]) / np.sqrt(total[0, 0] - gains @ total[1:, 0])
    evidence = b @ np.linalg.solve(total, b), np.linalg.slogdet(total)[1], len(b)
    return cross @ np.linalg.solve(total, b), variance, first_out, evidence


def measurements(patterns, *troubles, frames=4):
    """A slow scene's buckets, from frame 2 on."""
    rng, schedule = np.random.default_rng(0), load_patterns(patterns).differences().quickest()
    scene = dynghost.simulate(
        "mixed", np.ones((1, *schedule.shape)), frames=frames, speed=0.2
    ).truth
    values = schedule.forward(torch.from_numpy(scene).double(), 2)
    if "lost" in troubles:
        values[-1, 3:6] = values[1, 4] = torch.nan
    if "unlit" in troubles:  # The same patterns in every frame.
        values[:, 2::4] = torch.nan
    variance = torch.tensor(rng.uniform(0.2, 3, values.shape)) if "uneven" in troubles else None
    times = None
    if "times" in troubles:
        times = (
            torch.tensor(rng.uniform(0.2, 1.8, values.numel()).cumsum()).view_as(values)
            / schedule.count
        )
    return Rig(schedule), Measurements.of(Readings(values, variance), schedule, 2, times)


ONE_SET, SETS = "random:size=6x7,count=11", "random:size=6x7,count=11,sets=3"


@pytest.mark.parametrize(
    "troubles", [(), ("lost",), ("lost", "times"), ("uneven", "lost"), ("unlit", "times")]
)
@pytest.mark.parametrize(
    ("kind", "spec", "sequential"),
    [
        (Kronecker, ONE_SET, False),
        (Kronecker, "fourier:size=5x6,count=24", False),
        (Cholesky, SETS, False),
        (Cholesky, SETS, True),
        (Cholesky, "stone:size=8,count=16,sets=4", True),
    ],
)
def test_the_direct_solvers_give_the_textbook_posterior(kind, spec, sequential, troubles):
    rig, data = measurements(spec, *troubles)
    solver, (mean, variance, first_out, evidence) = (
        kind(rig, data, sequential),
        textbook(rig, data, sequential),
    )
    solution = solver.solve(PRIOR, data.values)
    np.testing.assert_allclose(
        rig.frames(solution.mean(slice(None)))[0].flatten(1),
        mean,
        atol=1e-3 if "uneven" in troubles else 1e-5,
    )
    if kind is Kronecker and "uneven" in troubles:
        return  # The rest is then for the mean noise.
    np.testing.assert_allclose(solver.variance(PRIOR, 64).flatten(1), variance, rtol=1e-4)
    left_out = solution.alpha[0, 0, 0] / solver.precision(PRIOR)[0, 0].sqrt()
    assert float(left_out) == pytest.approx(first_out, rel=1e-4)
    assert solver.likelihood(data.values)(PRIOR) == pytest.approx(evidence, rel=1e-5)


@pytest.mark.parametrize("troubles", [(), ("uneven", "lost", "times")])
@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        (InBuckets, SETS),
        (InBuckets, "speckle:size=8,count=9,sets=12,grain=1.5"),
        (InBuckets, "hadamard:size=8x16,count=20,order=video"),
        (InBuckets, "fourier:size=9x12,count=80"),
        (InModes, "stone:size=8,count=16,sets=4"),
        (InModes, "cosine:size=6x7"),
    ],
)
def test_the_iterative_solvers_give_it_too(kind, spec, sequential, troubles, monkeypatch):
    monkeypatch.setattr(iterative, "TOLERANCE", 1e-4)
    monkeypatch.setattr("dynghost.inference.in_buckets._RANK_WORK", 1)
    monkeypatch.setattr(iterative, "ITERATIONS", 2000)
    rig, data = measurements(spec, *troubles, frames=12)
    solver, (mean, variance, *_) = (
        kind(rig, data, sequential),
        textbook(rig, data, sequential, True),
    )
    solution = solver.solve(PRIOR, data.values)
    found = rig.frames(solution.mean(slice(None)))[0].flatten(1).numpy()
    assert solution.converged
    assert np.sqrt(np.mean((found - mean) ** 2)) < 1e-3 * mean.std()
    assert float(solver.variance(PRIOR, 64).mean()) == pytest.approx(variance.mean(), rel=0.3)


@pytest.mark.parametrize(("order", "troubles"), [(",order=video", ("lost", "uneven")), ("", ())])
def test_cosine_patterns_are_independent_under_the_prior(order, troubles):
    rig, data = measurements(f"cosine:size=8x9,count=12{order}", *troubles, frames=9)
    found = Independent(rig, data).likelihood(data.values)(PRIOR)
    assert found == pytest.approx(textbook(rig, data, False)[3], rel=1e-5)


@pytest.mark.parametrize("trouble", ["lost", "unlit"])
def test_channels_are_solved_alike(trouble):
    rig, data = measurements(ONE_SET, trouble)
    for solver in (kind(rig, data) for kind in (Kronecker, Cholesky, InBuckets)):
        both = solver.solve(PRIOR, torch.cat([data.values, -3 * data.values])).mean(slice(None))
        np.testing.assert_allclose(both[1], -3 * both[0], atol=1e-4)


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
    monkeypatch.setattr("dynghost.inference.choice._EIGEN", 10)
    monkeypatch.setattr("dynghost.inference.choice._FACTORED", 10)
    result = dynghost.reconstruct(made, method="gp")
    assert error(result, made.truth) < 1.1 * error(exact, made.truth)
    assert result.std.mean() == pytest.approx(exact.std.mean(), rel=0.5)
    assert 0.5 < result.misfit[0] < 2


def test_it_meets_the_benchmark_without_inventing_the_unlit_part(data):
    made = dynghost.simulate("mnist", "fibre:size=64", data=data, split="validation", sequences=40)
    assert dynghost.evaluate(dynghost.reconstruct(made, method="gp"), made)["mse"] < 0.007


def test_weak_noise_on_a_still_scene_is_found():
    scene = dynghost.simulate("mixed", "random:count=1,size=16x24", frames=1).truth.repeat(16, 0)
    made = dynghost.simulate(scene, "random:count=100,size=16x24", noise_std=0.05)
    assert dynghost.reconstruct(made, method="gp").noise_std == pytest.approx(0.05, rel=0.2)


def test_a_solve_that_does_not_converge_says_so(monkeypatch):
    made = dynghost.simulate("mixed", "random:count=60,size=24,sets=40", frames=40, speed=0.05)
    assert not dynghost.reconstruct(made, method="gp").doubts
    monkeypatch.setattr(iterative, "ITERATIONS", 1)
    assert "didn't converge" in dynghost.reconstruct(made, method="gp").doubts[0]


def test_noise_far_below_the_unresolved_detail_is_not_given_a_number():
    made = dynghost.simulate("mixed", "random:count=60,size=48", frames=1, seed=1, snr=90)
    result = dynghost.reconstruct(made, method="gp")
    assert np.isnan(result.noise_std)
    assert "noise can't be told" in result.notes[0]


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(("family", "slack"), [("cosine", 1e-4), ("hadamard", 0.06)])
def test_pattern_by_pattern_is_exact_for_cosines_and_near_for_hadamard(
    family, slack, sequential, monkeypatch
):
    """`slack` is the mean's error, over the posterior's own deviation."""
    monkeypatch.setattr("dynghost.inference.by_pattern._TOLERANCE", 1e-5)
    spec = f"{family}:size=8x16,count=12,order=video"
    rig, data = measurements(spec, "lost", "uneven", "times", frames=12)
    mean, variance, first_out, _ = textbook(rig, data, sequential)
    solver = ByPattern(rig, data, sequential)
    solution = solver.solve(PRIOR, data.values)
    found = rig.frames(solution.mean(slice(None)))[0].flatten(1).numpy()
    assert np.sqrt(np.mean((found - mean) ** 2)) < slack * np.sqrt(variance.mean())
    np.testing.assert_allclose(
        solver.variance(PRIOR, 4)[:, 0, 0], variance.mean(1), rtol=10 * slack
    )
    if family == "cosine":
        left_out = solution.alpha[0, 0, 0] / solver.precision(PRIOR)[0, 0].sqrt()
        assert float(left_out) == pytest.approx(first_out, rel=1e-4)


def test_no_earlier_recording_bears_on_the_timing_that_is_found():
    spec = "hadamard:size=32,count=256"
    made = dynghost.simulate("shapes", spec, frames=4, sequences=4, snr=50, timing="sequential")
    camera = dynghost.Reconstructor(spec, "gp", as_recorded=True)
    camera(100 * made.buckets[0, ::-1])
    for buckets in made.buckets:
        alone = dynghost.reconstruct(buckets, spec, "gp", as_recorded=True)
        np.testing.assert_array_equal(camera(buckets).frames, alone.frames)


def test_a_rig_keeps_the_modes_that_its_patterns_see():
    """A quarter more than hold all but a thousandth of each one's power, along each axis."""
    rng, coefficients = np.random.default_rng(0), np.zeros((130, 100, 120))
    coefficients[:, :20, :20] = rng.normal(size=(130, 20, 20))
    coefficients[:, 0, 0], coefficients[7, 59, 3], coefficients[90, 5, 71] = 300, 1.0, 1.0
    coefficients[:, 95, 110] = 0.3
    rig = Rig(load_patterns(idctn(coefficients, axes=(1, 2), norm="ortho")))
    assert rig.modes == (75, 90)
    rows, weights = coefficients[:, :75, :90].reshape(130, -1), rng.random(rig.modes)
    gram = rig.operator.gram(torch.from_numpy(weights))
    np.testing.assert_allclose(gram, rows * weights.ravel() @ rows.T, atol=1e-3)


@pytest.mark.parametrize("lost", [(), ("unlit",)])
@pytest.mark.parametrize(
    "prior",
    [PRIOR, Prior(2**-4, 1.5, -11, 1.0), Prior(2.0, 0.0, -1.0, 4.0), Prior(1.0, 1.0, -4.0)],
)
def test_borrowed_eigenvectors_give_nearly_the_posterior(prior, lost):
    rig, data = measurements("random:size=28,count=200", *lost)
    exact, near = (kind(rig, data) for kind in (Kronecker, NearlyKronecker))
    truth = dynghost.simulate("mixed", np.ones((1, 28, 28)), frames=4, speed=0.2).truth
    ours, theirs = (
        rig.frames(each.solve(prior, data.values).mean(slice(None))[0]) for each in (near, exact)
    )
    error = (theirs.numpy() - truth).std()
    assert (ours - theirs).std() < (1e-5 if prior is PRIOR else 0.2) * error
    ratios = (near.variance(prior, 8) / exact.variance(prior, 8)).sqrt()
    assert 0.9 < ratios.min() <= ratios.max() < 1.2
