import numpy as np
import pytest
import torch
from scipy.fft import dctn, idctn
from scipy.optimize import minimize

import dynghost
from dynghost import InputError
from dynghost.methods.catalogue import SOLVERS
from dynghost.methods.solvers.base import Options, Task
from dynghost.methods.solvers.bases import BASES, _daubechies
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
    fidelity, shape = solver.whole[0], (-1, 4, 6)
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
        ("gp", {"iterations": 5}, "for the solvers"),
    ],
)
def test_bad_options(patterns, method, options, cause):
    with pytest.raises(InputError, match=cause):
        dynghost.Reconstructor(patterns, method, **options)
