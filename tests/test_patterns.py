import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from dynghost import InputError, make_patterns
from dynghost.patterns import load_patterns
from dynghost.patterns.specs import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@given(st.integers(3, 20), st.integers(3, 20), st.integers(1, 2))
def test_adjoint_identity(family, height, width, count):
    count *= 4
    if family == "stone":
        height = width = 2 ** height.bit_length()
    operator = load_patterns(f"{family}:count={count},size={height}x{width}").operator
    generator = torch.Generator().manual_seed(count)
    frames = torch.randn(2, height, width, dtype=torch.float64, generator=generator)
    buckets = torch.randn(2, count, dtype=torch.float64, generator=generator)
    expected = np.einsum("mhw,thw->tm", operator.patterns, frames)
    np.testing.assert_allclose(operator.forward(frames), expected, atol=1e-6)
    assert float((frames * operator.adjoint(buckets)).sum()) == pytest.approx(
        np.sum(expected * buckets.numpy()), abs=1e-5
    )


def test_speckle_is_fully_developed_with_the_stated_grain():
    patterns = make_patterns("speckle:count=20")
    assert patterns.mean() == pytest.approx(1, abs=1e-4)
    assert np.mean(patterns > 2) == pytest.approx(np.exp(-2), rel=0.05)
    half_grain = np.mean((patterns - 1) * (np.roll(patterns, 5, -1) - 1)) / patterns.var()
    assert half_grain == pytest.approx(0.5, abs=0.03)


def test_fibre_is_speckle_under_the_disc():
    disc = make_patterns("fibre:count=1")[0] / make_patterns("speckle:count=1")[0]
    radius = np.hypot(*(np.indices(disc.shape) - 127.5))
    np.testing.assert_allclose(disc[radius <= 45], 1, atol=1e-6)
    np.testing.assert_allclose(disc[abs(radius - 80) < 0.1], 0.5, atol=0.01)
    assert not disc[radius >= 115].any()


def test_specs_keep_their_meaning():
    """Stored models are tied to these very numbers."""
    bits = make_patterns("random:count=1,size=1x8,seed=0").ravel()
    assert bits.tolist() == [0, 0, 0, 0, 1, 0, 1, 0]
    fingerprint = load_patterns("fibre:count=2,size=32,seed=5").operator.fingerprint
    np.testing.assert_allclose(fingerprint[0], [-1.5486, -0.1117, -1.2613, 0.0454], atol=1e-4)


@pytest.mark.parametrize("size", ["8x8", "4x16"])
def test_hadamard_orders(size):
    natural, sequency, zigzag = (
        make_patterns(f"hadamard:size={size},order={order}").reshape(64, 64)
        for order in ("natural", "sequency", "zigzag")
    )
    np.testing.assert_array_equal(natural, hadamard(64))
    assert np.count_nonzero(np.diff(sequency), axis=1).tolist() == list(range(64))
    images = zigzag.reshape(64, *map(int, size.split("x")))
    changes = sum(
        np.count_nonzero(np.diff(line), axis=1) for line in (images[:, 0], images[..., 0])
    )
    assert (np.diff(changes) >= 0).all()
    np.testing.assert_array_equal(zigzag @ zigzag.T, 64 * np.eye(64))


@given(st.integers(1, 14), st.integers(1, 14))
def test_hadamard_of_any_size_is_complete(height, width):
    matrix = make_patterns(f"hadamard:size={height}x{width}").reshape(height * width, -1)
    assert np.linalg.matrix_rank(matrix) == height * width


def test_coarse_operator_gives_a_smooth_scene_the_same_buckets():
    def scene(height, width):
        y, x = ((torch.arange(n) + 0.5) / n * torch.pi for n in (height, width))
        return 1 + torch.cos(3 * y)[:, None] * torch.cos(5 * x)

    operator = load_patterns("random:count=9,size=48x64").operator
    coarse = operator.coarse((12, 16)).forward(scene(12, 16))
    np.testing.assert_allclose(coarse, operator.forward(scene(48, 64)), rtol=1e-5)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("fiber", "unknown pattern family"),
        ("fibre:cuont=3", "unknown setting 'cuont'"),
        ("fibre:count=0", "count"),
        ("fibre:count=2.5", "count"),
        ("fibre:count=1,count=2", "twice"),
        ("fibre:size=big", "size"),
        ("fibre:grain=nan", "grain"),
        ("random:seed=-1", "seed"),
        ("random:count=1000000,size=4096", "limit"),
        ("hadamard:size=4,count=17", "only 16"),
        ("hadamard:size=4,order=best", "unknown Hadamard order"),
    ],
)
def test_bad_specs(spec, cause):
    with pytest.raises(InputError, match=cause):
        load_patterns(spec)


def test_specs_ignore_case_and_spaces():
    np.testing.assert_array_equal(
        make_patterns("Random: Count = 3, size=4X5,"), make_patterns("random:count=3,size=4x5")
    )


def test_a_camera_keeps_its_patterns_when_their_array_is_used_again():
    patterns = make_patterns("speckle:count=6,size=8")
    kept, schedule = patterns.copy(), load_patterns(patterns)
    patterns[:] = 0
    np.testing.assert_array_equal(schedule.patterns, kept)
