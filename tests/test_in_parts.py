"""Large inputs are worked through in parts, which must not show in the result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import dynghost
from dynghost.patterns import Dense, load_patterns, sources
from dynghost.patterns.sources import Storage
from dynghost.recordings import traces


@given(st.integers(0, 1000), st.sampled_from([0, 0.4, 2]))
def test_a_traces_means(seed, skip):
    random = np.random.default_rng(seed)
    trace = np.where(random.random(90) < 0.1, np.nan, random.random(90))
    starts, stops = np.sort([*random.integers(5, 91, 38), 0, 4]).reshape(-1, 2).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traces, "_SPANS", 3)
        means = traces.average(trace, (starts, stops), skip)
    for mean, start, stop in zip(means, starts, stops, strict=True):
        kept = trace[start:stop][int(np.ceil(skip if skip >= 1 else skip * (stop - start))) :]
        kept = kept[~np.isnan(kept)]
        np.testing.assert_allclose(mean, kept.mean() if len(kept) else np.nan)


@pytest.mark.parametrize("dtype", ["u1", "f4", ">f4", "f8"])
def test_patterns_in_any_layout(monkeypatch, tmp_path, dtype):
    monkeypatch.setattr(sources, "_CHUNK", 1000)
    patterns = np.random.default_rng(0).integers(0, 256, (11, 3, 70)).astype(dtype)
    np.savez(tmp_path / "rows.npz", patterns)
    np.save(tmp_path / "columns.npy", np.asfortranarray(patterns))
    savemat(tmp_path / "last.mat", {"patterns": patterns.transpose(1, 2, 0)})
    for source in (patterns, *tmp_path.iterdir()):
        np.testing.assert_array_equal(load_patterns(source).patterns, patterns)


@pytest.mark.parametrize("bits", [8, 24])
def test_patterns_in_pictures(monkeypatch, tmp_path, bits):
    monkeypatch.setattr(sources, "_PICTURES", 100)
    dynghost.export_patterns(spec := "random:count=60,size=4x6", tmp_path / "shown", bits=bits)
    read = load_patterns(tmp_path / "shown", storage=Storage(bits=bits)).patterns
    np.testing.assert_array_equal(read > 0, dynghost.make_patterns(spec))


@pytest.mark.parametrize("gradients", [False, True])
def test_single_precision_patterns_on_a_double_precision_scene(monkeypatch, gradients):
    monkeypatch.setattr("dynghost.patterns.dense.BLOCK", 1)
    random = np.random.default_rng(0)
    patterns, scene = random.random((5, 20, 30), np.float32), random.random((20, 30))
    operator, frame = Dense(torch.tensor(patterns)), torch.tensor(scene, requires_grad=gradients)
    buckets = operator.forward(frame)
    np.testing.assert_allclose(buckets.detach(), (patterns * scene).sum((1, 2)))
    ones = torch.ones(5).double()
    back = torch.autograd.grad(buckets, frame, ones)[0] if gradients else operator.adjoint(ones)
    np.testing.assert_allclose(back, patterns.sum(0, float))
