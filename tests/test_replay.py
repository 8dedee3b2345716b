"""A replay against PyTorch's own result, on values that it wasn't recorded with."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

import dynghost
from dynghost.methods.unrolled import following
from dynghost.replay import Replay

_SEEDED = torch.Generator().manual_seed(0)
WIDE, FILTER = (torch.randn(s, generator=_SEEDED) / 30 for s in [(3000, 192), (5, 4, 3, 3)])


def accumulated(a, b):
    total = torch.ones(4, 8, 6)
    total[1:] += a[1:]
    return total.mul_(b), total[0]


FUNCTIONS = {
    "arithmetic": lambda a, b: (2 - a) * b / (3 / (a.square() + 1)) + a.abs().rsqrt().log(),
    "fused": lambda a, b: a.addcmul(a, b, value=-2).lerp(b, a).relu_().add_(b, alpha=0.5),
    "limits": lambda a, b: (a.clamp(0), a.clamp(max=0.3), a.clamp(-b.abs(), b.abs()), a * (b < 0)),
    "views": lambda a, b: torch.stack([a.mT.reshape(4, 8, 6), b.flip(1)], 1)[:, :, ::2].flatten(1),
    "sums": lambda a, b: (a.sum((0, 2), keepdim=True), b.amax(-1), (a > 0).sum(1), a.mean()),
    "products": lambda a, b: (a @ b.mT).baddbmm(a, b.mT, alpha=-1).softmax(-1),
    "one row": lambda a, b: functional.linear((a + b).view(1, -1), WIDE, WIDE[:, 0]),
    "many rows": lambda a, b: functional.linear(a.flatten() * b[0, :, :1], WIDE),
    "filter": lambda a, b: functional.conv2d(torch.stack([a, b]), FILTER, None, [2, 2], [1, 1]),
    "complex": lambda a, b: torch.fft.irfft2(torch.fft.rfft2(a) * torch.fft.rfft2(b).conj()),
    "a constant that is written to": accumulated,
}


def drawn(seed, shape=(4, 8, 6)):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(seed)).unbind()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replay_gives_what_the_function_does_without_calling_it(name):
    calls = []
    replay = Replay(lambda *given: calls.append(1) or FUNCTIONS[name](*given))
    found = [replay(*drawn(seed)) for seed in range(3)]
    torch.testing.assert_close(found, [FUNCTIONS[name](*drawn(seed)) for seed in range(3)])
    assert len(calls) == 1


def test_other_shapes_and_numbers_are_recorded_anew():
    replay = Replay(lambda a, power: a**power)
    for size, power in [(n, p) for n in (1, 2, 3) for p in (2, 3)] * 2:
        values = torch.arange(size) + 2.0
        torch.testing.assert_close(replay(values, power), values**power)


def test_a_function_that_reads_values_is_called_each_time():
    replay = Replay(lambda a: a * 2 if a.sum() > 0 else a * float(a[0]))
    assert [replay(torch.tensor([x])).item() for x in (1.0, -3.0, -4.0)] == [2, 9, 16]


def test_threads_can_share_a_replay():
    replay, given = Replay(FUNCTIONS["arithmetic"]), [drawn(k, (200, 200)) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: replay(*each), given))
    torch.testing.assert_close(found, [FUNCTIONS["arithmetic"](*each) for each in given])


def pushed(camera, buckets):
    return np.array([camera.push(row).frames for row in buckets])


@pytest.mark.parametrize(
    ("spec", "conditions"),
    [
        ("speckle:size=96,grain=4", {"snr": 40}),
        ("speckle:size=40x70,count=60", {"snr": 40, "lost": 0.05}),
        ("hadamard:size=128,count=150,pairs=true", {"detector": "spad", "photons": 1e4}),
        ("fourier:size=96,count=120", {"snr": 50}),
        ("stone:size=32,count=64", {"snr": 50}),
    ],
)
def test_push_is_the_same_with_a_replay_as_without(spec, conditions, monkeypatch):
    made = dynghost.simulate("shapes", spec, frames=8, seed=3, speed=1, **conditions)
    step, calls = following._step, []
    monkeypatch.setattr(following, "_step", lambda *given: calls.append(1) or step(*given))
    options = {"detector": made.detector}
    replayed = pushed(dynghost.Reconstructor(made.patterns, **options), made.buckets)
    assert 0 < len(calls) < 4
    monkeypatch.setattr(following, "_REPLAYED", 0)
    plain = pushed(dynghost.Reconstructor(made.patterns, **options), made.buckets)
    np.testing.assert_allclose(replayed, plain, atol=2e-3 * plain.max())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(
    ("spec", "method"),
    [
        ("speckle:size=64,count=60", "unrolled"),
        ("hadamard:size=32,count=64", "gp"),
        ("hadamard:size=32,count=64,order=video", "unrolled"),
    ],
)
def test_a_copy_of_a_camera_goes_on_with_its_stream(spec, method, duplicate):
    buckets = dynghost.simulate("shapes", spec, frames=9, snr=40).buckets
    pushed(camera := dynghost.Reconstructor(spec, method), buckets[:5])
    other = duplicate(camera)
    np.testing.assert_allclose(pushed(other, buckets[5:]), pushed(camera, buckets[5:]), atol=1e-4)
