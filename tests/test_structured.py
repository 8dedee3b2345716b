"""Hadamard and Fourier sets, pairs, and the offset."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.linalg import hadamard

import dynghost
from dynghost import InputError, Recording, make_patterns
from dynghost.patterns import Dense, Fast, load_patterns
from dynghost.patterns.fast import factorise

SPECS = [
    "hadamard:size=4x8,order=cake",
    "hadamard:size=6x5,pairs=true",
    "fourier:size=5x6,steps=3",
    "cosine:size=5x6,count=9,pairs=true",
    "stone:size=4",
    "stone:size=16,count=9,pairs=true",
]


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


@pytest.mark.parametrize("spec", SPECS)
def test_factors_act_as_the_written_out_patterns(spec):
    shown = load_patterns(spec).scaled(3)
    for fast in (shown.operator, shown.differences().operator):
        assert isinstance(fast, Fast)
        plain, frames = Dense(fast.patterns), torch.rand(2, *fast.shape).double()
        buckets = torch.rand(2, fast.count).double()
        for name, argument in (("forward", frames), ("adjoint", buckets), ("energies", frames[0])):
            np.testing.assert_allclose(
                *(getattr(o, name)(argument) for o in (fast, plain)), atol=1e-4
            )
        np.testing.assert_allclose(*(o.coarse((3, 2)).patterns for o in (fast, plain)), atol=1e-4)
    np.testing.assert_allclose(
        *(s.differences().patterns for s in (shown, shown.dense())), atol=1e-5
    )


def test_cake_cutting_counts_pieces():
    pieces = [ndimage.label(p > 0)[1] + ndimage.label(p < 0)[1] for p in make_patterns(SPECS[0])]
    assert pieces == sorted(pieces)


@pytest.mark.parametrize("steps", [3, 4])
def test_phase_steps_give_numpys_fourier_transform(steps):
    schedule, scene = load_patterns(f"fourier:size=5x6,steps={steps}"), torch.rand(5, 6).double()
    cosine, sine = schedule.differences().operator.forward(scene).reshape(-1, 2).T.numpy()
    both = np.concatenate([cosine + 1j * sine, cosine - 1j * sine])
    assert np.abs(np.fft.fft2(scene.numpy()).reshape(-1, 1) - both).min(1).max() < 1e-9


def test_only_hadamard_patterns_are_factorised():
    patterns = make_patterns("hadamard:size=4x8")[np.random.default_rng(0).permutation(20)] * -2
    np.testing.assert_array_equal(factorise(load_patterns(patterns).operator).patterns, patterns)
    patterns[7, 2, 3] *= -1
    assert factorise(load_patterns(patterns).operator) is None


@pytest.mark.parametrize("spec", ["hadamard:size=128x64,pairs=true", "fourier:size=90x128,steps=3"])
@pytest.mark.parametrize("method", ["pinv", "gp", "unrolled"])
def test_large_complete_sets_are_exact_and_never_written_out(spec, method, monkeypatch, tmp_path):
    monkeypatch.setattr(Fast, "patterns", None)
    made = dynghost.simulate("mixed", spec, frames=1, seed=1)
    made.save(tmp_path / "r.h5")
    found = dynghost.reconstruct(tmp_path / "r.h5", method=method)
    assert np.mean((found.frames - made.truth) ** 2) < 1e-5


@pytest.mark.parametrize("spec", ["hadamard:size=64,count=1100", "fourier:size=64,count=2200"])
def test_part_of_a_large_set(spec):
    made = dynghost.simulate("mixed", spec, frames=3, noise_std=1.5, lost=0.02, seed=1)
    results = {m: dynghost.reconstruct(made, method=m) for m in ("pinv", "fista", "gp", "unrolled")}
    errors = {m: np.mean((found.frames - made.truth) ** 2) for m, found in results.items()}
    assert errors["unrolled"] < errors["gp"] < errors["pinv"] > errors["fista"]
    for found in (results["gp"], results["unrolled"]):
        assert 0.75 < np.mean(abs(found.frames - made.truth) < 1.645 * found.std) < 0.99
        assert 0.4 < found.misfit.mean() < 2.5
        assert not found.doubts


def test_a_large_recording_of_counts_keeps_its_lamp():
    made = dynghost.simulate(
        "shapes", "hadamard:size=128,pairs=true", detector="snspd", photons=1e5, frames=1
    )
    assert made.buckets.shape == (1, 32768)
    assert dynghost.reconstruct(made, method="pinv").frames.mean() == pytest.approx(
        made.truth.mean(), 0.02
    )


def test_a_table_of_walsh_coefficients():
    walsh = hadamard(16)[np.argsort(np.count_nonzero(np.diff(hadamard(16)), axis=1))]
    table = walsh @ dynghost.simulate("mixed", "random:size=16").truth[0] @ walsh.T
    table[9:] = table[:, 6:] = 0
    spec = "hadamard:size=16,order=table"
    found = dynghost.reconstruct(table, spec, "pinv")
    np.testing.assert_allclose(found.frames, walsh.T @ table @ walsh / 256, atol=1e-5)
    assert found.notes == ["the first 9x6 of the table as measured"]


def test_pairs_in_every_form_give_one_picture():
    spec = "hadamard:size=8x16,order=natural,count=100"
    made = dynghost.simulate("mixed", f"{spec},pairs=true", frames=2, noise_std=0.1)
    signed, flat = make_patterns(spec), made.buckets
    differences = flat[:, ::2] - flat[:, 1::2]
    expected = dynghost.reconstruct(differences, signed, "gp", noise_std=0.1 * 2**0.5).frames
    for patterns in (spec, signed, signed > 0, made.patterns):
        for buckets in (flat + 50, flat.ravel(), flat.reshape(-1, 2), flat.reshape(2, -1, 2)):
            found = dynghost.reconstruct(buckets, patterns, "gp", pairs=True, noise_std=0.1)
            np.testing.assert_allclose(found.frames, expected, atol=1e-4)
    with pytest.raises(InputError, match="--pairs"):
        dynghost.reconstruct(flat, signed)


@pytest.mark.parametrize("method", ["gp", "unrolled"])
@pytest.mark.parametrize(
    "spec", ["speckle:size=48", "fibre:size=48", "random:size=32,count=300", "hadamard:size=16"]
)
def test_an_offset_leaves_the_picture_as_it_was(method, spec):
    made = dynghost.simulate("shapes", spec, snr=55, frames=4)
    camera = dynghost.Reconstructor(made.patterns, method)
    plain, raised = camera(made.buckets), camera(made.buckets + 0.3 * abs(made.buckets).mean())
    assert plain.offset == 0
    assert correlation(plain.frames, raised.frames) > 0.98
    if not spec.startswith("speckle"):  # Its patterns are equally bright, so it can't be told.
        assert raised.offset == pytest.approx(0.3 * abs(made.buckets).mean(), rel=0.2)


@pytest.mark.parametrize(
    ("spec", "output", "reading"),
    [
        ("hadamard:size=8x16,count=60,pairs=true", "shown", ["--pairs"]),
        ("hadamard:size=8x16,count=60,pairs=true", "p.mat", ["--pairs"]),
        ("hadamard:size=8x16,count=60", "shown", []),
        ("fourier:size=8x12,count=120", "shown", []),
        ("speckle:size=16x24,count=60,grain=2", "shown", []),
        *(("random:size=8x12,count=40", f"p.{end}", []) for end in ("npy", "npz", "h5", "tif")),
    ],
)
def test_exported_patterns_give_the_same_picture(command, spec, output, reading):
    np.save("b.npy", dynghost.simulate("mixed", spec, frames=2, seed=1, snr=50).buckets)
    status, out, _ = command(
        "patterns", spec, "-o", output, *["--canvas", "80x50"] * ("." not in output)
    )
    assert status == 0
    reading = [*reading, *out.partition("add ")[2].partition(";")[0].split()]
    for name, words in (("spec", [spec]), ("file", [output, *reading])):
        assert (
            command(
                "reconstruct", "b.npy", "--method", "gp", "-o", f"{name}.npy", "--patterns", *words
            )[0]
            == 0
        )
    assert correlation(np.load("spec.npy"), np.load("file.npy")) > 0.99


def test_pictures_are_scaled_centred_and_never_mixed_with_old_ones(command):
    assert command("patterns", "random:size=3x4,count=12", "--canvas", "22x10", "-o", "p")[0] == 0
    files = sorted(Path("p").iterdir())
    with Image.open(files[10]) as image:
        assert (image.mode, image.size, len(files)) == ("1", (22, 10), 12)
        expected = np.kron(make_patterns("random:size=3x4,count=12")[10], np.ones((3, 3)))
        np.testing.assert_array_equal(image, np.pad(expected, ((0, 1), (5, 5))))
    status, _, err = command("patterns", "random:size=3x4,count=2", "-o", "p")
    assert (status, "not empty" in err, sorted(Path("p").iterdir())) == (1, True, files)


def test_recordings_of_format_version_2_keep_opening():
    stored = Path(__file__).with_name("format_2")
    for name, steps in (("pairs", 2), ("spec", 4)):
        made = Recording.load(stored / f"{name}.h5")
        assert made.schedule().steps == steps
        found = dynghost.reconstruct(made, method="pinv")
        np.testing.assert_allclose(found.frames, made.truth, atol=1e-5)
