import numpy as np
import pytest
import torch
from scipy.fft import dctn, idctn
from scipy.optimize import minimize
from skimage.restoration import denoise_tv_chambolle

import dynghost
from dynghost import InputError, progress
from dynghost.detectors import Readings
from dynghost.methods.catalogue import SOLVERS
from dynghost.methods.solvers.base import Options, Task
from dynghost.methods.solvers.bases import BASES, _daubechies
from dynghost.methods.solvers.data_term import DataTerm
from dynghost.methods.solvers.smoothing import smoother
from dynghost.methods.solvers.variation import Descent, Weights
from dynghost.model.measurements import Measurements
from dynghost.patterns import load_patterns


def matrix_of(function, size):
    return function(torch.eye(size)).reshape(size, -1).T.double().numpy()


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("grid", [(16, 32), (13, 7), (1, 5)])
def test_bases_have_their_adjoints_and_norms(name, grid):
    basis, size = BASES[name](grid), grid[0] * grid[1]
    forward = matrix_of(lambda x: basis.analyse(x.reshape(-1, *grid)), size)
    back = matrix_of(lambda z: basis.synthesise(z.reshape(len(z), -1, *grid)), len(forward))
    np.testing.assert_allclose(back, forward.T, atol=1e-6)
    assert np.linalg.norm(forward, 2) ** 2 <= basis.norm_squared + 1e-5
    if basis.orthonormal:
        np.testing.assert_allclose(back @ forward, np.eye(size), atol=1e-5)


def test_the_cosines_are_scipys_and_the_wavelet_is_db4():
    frame = torch.rand(1, 6, 9)
    np.testing.assert_allclose(
        BASES["dct"]((6, 9)).analyse(frame)[0, 0], dctn(frame[0].numpy(), norm="ortho"), atol=1e-5
    )
    np.testing.assert_allclose(_daubechies(4)[:3], [0.230378, 0.714847, 0.630881], atol=1e-6)


@pytest.mark.parametrize("method", ["fista", "admm"])
@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(("penalty", "nonnegative"), [("l1", True), ("l1", False), ("l2", True)])
def test_the_minimiser_is_that_of_a_general_solver(method, basis, penalty, nonnegative):
    rng, weight = np.random.default_rng(0), 0.05
    schedule = load_patterns(rng.random((14, 4, 6)))
    solver = SOLVERS[method](schedule, Options(basis, penalty, iterations=500))
    fidelity, shape = solver.prepare(torch.arange(14)), (-1, 4, 6)
    target = fidelity.forward(torch.from_numpy(rng.normal(0.4, 1, (1, 4, 6))).float())
    task = Task(fidelity, target, torch.zeros(1, 1, 1, 1), nonnegative)
    ours = solver.minimise(task, lambda *_: torch.full((1, 1, 1, 1), weight)).numpy().ravel()

    a = matrix_of(lambda x: fidelity.forward(x.reshape(shape)), 24)
    psi = matrix_of(lambda x: solver.basis.analyse(x.reshape(shape)) * solver.basis.penalised, 24)
    a, psi = torch.from_numpy(a), torch.from_numpy(psi)

    def cost(x):
        x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        squares = (psi @ x).reshape(-1, 24).square().sum(0)
        rough = (squares + 1e-10).sqrt().sum() if penalty == "l1" else squares.sum() / 2
        value = (a @ x - target[0]).square().sum() / 2 + weight * rough
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    bounds = [(0 if nonnegative else None, None)] * 24
    settings = {"ftol": 1e-12, "maxiter": 500}
    theirs = minimize(cost, np.ones(24), jac=True, method="SLSQP", bounds=bounds, options=settings)
    assert cost(ours)[0] == pytest.approx(theirs.fun, rel=1e-3)
    np.testing.assert_allclose(ours, theirs.x, atol=0.03)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(("reach", "level"), [(32, 1.01), (8, 1.5), (32, 30)])
def test_thirteen_cosines_from_300_gaussian_patterns(method, reach, level):
    rng, terms = np.random.default_rng(reach), np.zeros((32, 32))
    terms[np.divmod(rng.choice(reach**2 - 1, 12, replace=False) + 1, reach)] = rng.normal(size=12)
    scene = idctn(terms, norm="ortho")
    scene -= level * scene.min()
    patterns = rng.normal(size=(300, 32, 32))
    found = dynghost.reconstruct((patterns * scene).sum((1, 2)), patterns, method, basis="dct")
    assert np.linalg.norm(found.frames - scene) < 0.05 * np.linalg.norm(scene - scene.mean())


def test_fista_on_moving_mnist(data):
    made = dynghost.simulate("mnist", data=data, sequences=8, frames=1, split="validation")
    scores = dynghost.evaluate(dynghost.reconstruct(made, method="fista"), made)
    assert scores["mse"] < 0.014
    assert scores["ssim"] > 0.6


@pytest.mark.parametrize("method", ["fista", "admm"])
def test_the_weight_follows_the_noise(method, patterns):
    made = dynghost.simulate("shapes", patterns, snr=22, sequences=6, frames=1)
    found, far_less = (
        dynghost.evaluate(dynghost.reconstruct(made, method=method, weight=weight), made)["mse"]
        for weight in (1, 0.02)
    )
    assert found < 0.8 * far_less


@pytest.mark.parametrize("method", ["fista", "admm"])
def test_the_usual_iterations_flatten_a_noisy_scene_nearly_as_far_as_many(method):
    truth = np.full((2, 32, 32), 0.4)
    truth[:, 8:24, 8:24] = 0.6
    made = dynghost.simulate(truth, "hadamard:size=32,count=400", snr=20)
    usual, many = (dynghost.reconstruct(made, method=method, iterations=n) for n in (None, 1000))
    assert error(usual.frames, truth) < 1.25 * error(many.frames, truth)


def test_the_weight_is_not_far_too_large_under_noise():
    made = dynghost.simulate("shapes", "random:count=300,size=32", snr=30, sequences=4, frames=1)
    found, best = (
        dynghost.evaluate(dynghost.reconstruct(made, method="fista", weight=weight), made)["mse"]
        for weight in (1, 0.3)
    )
    assert found < 2.5 * best


def test_a_signed_scene_keeps_its_negative_part_unless_told(patterns):
    scene = np.subtract(*dynghost.simulate("shapes", patterns, sequences=2).truth[:, 0])
    buckets = (patterns * scene).sum((1, 2))
    free = dynghost.reconstruct(buckets, patterns, "fista").frames
    assert np.corrcoef(free.ravel(), scene.ravel())[0, 1] > 0.7
    held = dynghost.reconstruct(buckets, patterns, "fista", nonnegative=True).frames
    assert held.min() * held.max() >= 0 > free.min() * free.max()


@pytest.mark.parametrize("method", SOLVERS)
def test_many_patterns_need_no_eigenvectors(method, recording, monkeypatch):
    monkeypatch.setattr("dynghost.methods.solvers.base.MAX_EXACT", 0)
    buckets = recording.buckets[0, :2].copy()
    buckets[1, ::9] = np.nan
    found = dynghost.reconstruct(buckets, recording.patterns, method, iterations=60).frames
    assert np.corrcoef(found.ravel(), recording.truth[0, :2].ravel())[0, 1] > 0.6


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("iht", {"basis": "tv"}, "no tv"),
        ("fista", {"basis": "haar"}, "unknown basis"),
        ("admm", {"weight": 0}, "weight"),
        ("fista", {"basis": "tv3d"}, "only admm"),
        ("iht", {"basis": "tv3d"}, "only admm"),
        ("admm", {"basis": "tv3d", "penalty": "l2"}, "no l2"),
        ("gp", {"iterations": 5}, "for the solvers"),
    ],
)
def test_bad_options(patterns, method, options, cause):
    with pytest.raises(InputError, match=cause):
        dynghost.Reconstructor(patterns, method, **options)


def tv3d(*inputs, **options):
    return dynghost.reconstruct(
        *inputs, method="admm", basis="tv3d", **{"iterations": 60, **options}
    )


def error(frames, truth):
    return np.linalg.norm(frames - truth) / np.linalg.norm(truth - truth.mean())


def data_term(patterns, buckets, variance=None, slow=1):
    schedule = load_patterns(patterns)
    data = Measurements.of(Readings(torch.from_numpy(buckets), variance), schedule)
    return DataTerm(schedule.operator, data, False, slow, ~data.seen)


@pytest.fixture(scope="module")
def square():
    """It moves a pixel a frame, past a still bar."""
    frames = np.full((12, 16, 16), 0.1)
    frames[:, 11:14, 2:13] = 0.5
    for t, frame in enumerate(frames):
        frame[3:8, t : t + 4] = 1
    return frames


def test_tv3d_of_a_complete_set_is_scikit_images_denoising():
    noisy = np.random.default_rng(0).normal(np.tri(16), 0.2)
    spec = "hadamard:size=16"
    buckets = (dynghost.make_patterns(spec) * noisy).sum((1, 2), dtype=float)[None]
    ours = Descent(data_term(spec, buckets), torch.zeros(16, 16)).run(Weights(0.15), 300)
    theirs = denoise_tv_chambolle(noisy, 0.15, eps=1e-9, max_num_iter=2000)
    np.testing.assert_allclose(ours[0], theirs, atol=5e-3)


@pytest.mark.parametrize("shape", [(1, 1, 7), (35, 2, 5), (2, 50, 3), (3, 4, 41)])
def test_tv3ds_smoothing_is_just_under_the_exact_inverse(shape):
    """More than that inverse, in any direction, could make the iterations diverge."""
    size, exact = np.prod(shape), np.ones((1, 1))
    for side in shape:
        differences = np.diff(np.eye(side), axis=0)
        exact = np.kron(exact, np.eye(side) + differences.T @ differences)
    values, out = torch.empty(2, *shape)
    smooth = smoother((1.0, 1.0, 1.0), 1, values, out)
    rows = []
    for unit in torch.eye(size):
        values.copy_(unit.view(shape))
        rows.append(smooth().clone())
    ratios = np.linalg.eigvals(torch.stack(rows).flatten(1).numpy() @ exact).real
    assert 0.85 < ratios.min() <= ratios.max() < 1 + 1e-5


def test_tv3d_data_step_is_weighted_least_squares_with_a_free_drift():
    rng = np.random.default_rng(0)
    patterns, buckets, start = rng.random((24, 5, 6)), rng.normal(8, 1, (1, 24)), rng.random(30)
    variance, buckets[0, 3] = rng.uniform(0.5, 2, (1, 24)), np.nan
    term = data_term(patterns, buckets, torch.from_numpy(variance), slow=3)
    dual, pull = term.zeros(), torch.zeros(1, 5, 6)
    ascend = term.ascent(dual, pull, 0.3, 1.0)
    for _ in range(100):
        ascend(torch.tensor(start).float().view(1, 5, 6) - pull)

    seen = ~np.isnan(buckets[0])
    weights = (term.noise / np.sqrt(variance[0]))[seen]
    drift = np.cos(np.pi * np.outer(np.arange(24) + 0.5, [1, 2]) / 24)[seen]
    drift -= np.average(drift, 0, weights**2)
    a = patterns.reshape(24, 30)[seen]
    system = np.r_[np.c_[a, drift] * weights[:, None], 0.3**0.5 * np.eye(30, 32)]
    target = np.r_[weights * (buckets[0, seen] - a @ start), np.zeros(30)]
    np.testing.assert_allclose(-pull.ravel(), np.linalg.lstsq(system, target)[0][:30], atol=1e-3)


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("stone:size=16,count=64,sets=4", {"snr": 60}),
        ("random:size=16,count=64,sets=12", {"snr": 60, "lost": 0.1}),
        ("hadamard:size=16,count=100,pairs=true", {"detector": "snspd", "photons": 3000}),
    ],
)
def test_tv3d_gains_from_time_on_any_rig(spec, options, square):
    made = dynghost.simulate(square, spec, **options)
    alone = dynghost.reconstruct(made, method="admm", iterations=60)
    result = tv3d(made)
    assert error(result.frames, square) < 0.9 * error(alone.frames, square)
    assert not result.doubts


def test_tv3d_ties_frames_loosely_where_that_would_smear_them():
    spec = "hadamard:size=64,count=600"
    made = dynghost.simulate("shapes", spec, frames=3, sequences=2, snr=50, seed=3)
    together, apart = tv3d(made), dynghost.reconstruct(made, method="admm")
    squares = [np.mean((result.frames - made.truth) ** 2) for result in (together, apart)]
    assert squares[0] < 1.4 * squares[1]


def test_tv3d_waits_for_a_spot_to_emerge():
    errors = []
    for row in range(2, 14, 3):
        truth = np.zeros((8, 16, 16))
        truth[:, row : row + 2, 5:7] = 1
        made = dynghost.simulate(truth, "cosine:size=16,count=60")
        errors.append(error(tv3d(made, iterations=None).frames, truth))
    assert np.mean(errors) < 1e-3


def test_tv3d_takes_off_a_drifting_level_in_any_units(square):
    spec = "stone:size=16,count=128,sets=2"
    buckets = dynghost.simulate(square, spec).buckets
    # It is as large as the differences, and has no mean in any frame.
    drift = buckets.std(1).mean() * 3 * np.sin(2 * np.pi * np.arange(buckets.size) / 128)
    frames = tv3d(-1e-12 * (buckets.ravel() + drift), spec).frames
    assert error(-1e12 * frames, square) < 0.15


@pytest.mark.parametrize("timing", ["frozen", "sequential"])
def test_tv3d_finds_the_timing(timing, square):
    made = dynghost.simulate(square[::2], "stone:size=16,count=128,sets=2", timing=timing)
    assert tv3d(made).settings["timing"] == timing


def test_tv3d_goes_in_parts_through_more_patterns_than_it_holds(square, monkeypatch):
    monkeypatch.setattr("dynghost.methods.solvers.tv3d._PATTERN_VALUES", 1)
    monkeypatch.setattr("dynghost.methods.solvers.tv3d._TRIAL_FRAMES", 8)
    monkeypatch.setattr("dynghost.methods.solvers.tuning._MOST_FOLDS", 1)
    made = dynghost.simulate(square, "random:size=16,count=128,sets=12")
    assert error(tv3d(made).frames, square) < 0.05


def test_tv3d_keeps_a_negative_part_unless_told(square):
    spec, scene = "stone:size=16,count=128", square[0] - square[6]
    buckets = (dynghost.make_patterns(spec) * scene).sum((1, 2))
    assert error(tv3d(buckets, spec, iterations=None).frames, scene) < 0.1
    assert tv3d(buckets, spec, nonnegative=True).frames.min() == 0


def test_tv3d_reports_progress_and_an_early_end(square):
    made, reports = dynghost.simulate(square[:1], "stone:size=16,count=128"), []
    camera = dynghost.Reconstructor(made.patterns, "admm", basis="tv3d", iterations=2)
    with progress.watch(reports.append):
        camera.push(made.buckets[0])
    assert reports == sorted(reports)
    assert reports[-1] == pytest.approx(1)
    assert "didn't converge" in camera(made.buckets).doubts[0]


@pytest.mark.parametrize("timing", ["frozen", "sequential"])
@pytest.mark.parametrize(("frames", "shape"), [(1, (1, 1)), (2, (1, 9)), (3, (7, 1)), (5, (3, 35))])
def test_tv3d_on_odd_rigs_keeps_a_faint_scene_on_a_high_level(frames, shape, timing):
    rng = np.random.default_rng(frames)
    patterns, scene = rng.random((2 * np.prod(shape) + 3, *shape)), 1 + 0.01 * rng.random(shape)
    buckets = np.tile((patterns * scene).sum((1, 2)), (frames, 1))
    buckets[2:3] = np.nan
    found = tv3d(buckets, patterns, timing=timing, iterations=None).frames
    np.testing.assert_allclose(found[:2], np.broadcast_to(scene, found[:2].shape), atol=0.005)
