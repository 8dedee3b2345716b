"""The default mixes in gp and total variation where held-out buckets favour them."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.data import camera

import dynghost
from dynghost.methods.unrolled import rivals


def errors(*sizes):
    generator = torch.Generator().manual_seed(0)
    return torch.tensor(sizes)[:, None] * torch.randn(3, 20000, generator=generator).double()


def test_independent_errors_are_weighed_by_their_inverse_variances():
    precisions = np.array([1, 1 / 4, 1 / 2])
    *shares, left = rivals.weigh(errors(*precisions**-0.5), 20000)
    np.testing.assert_allclose(shares, precisions / precisions.sum(), atol=0.04)
    assert left == pytest.approx(precisions.sum() ** -0.5, rel=0.03)


def test_buckets_that_cannot_tell_favour_the_network():
    shares = rivals.weigh(errors(1.0, 0, 0)[:1].expand(3, -1), 100)
    assert shares.network > max(shares.gp, shares.variation)


def test_a_point_that_gp_takes_for_noise_is_found():
    truth = np.zeros((8, 16, 16))
    truth[range(8), 5, range(3, 11)] = 1
    made = dynghost.simulate(truth, "stone:size=16,count=40,sets=6", snr=30)
    plain, ours = (dynghost.reconstruct(made, method=name).frames for name in ("gp", None))
    assert np.square(ours - truth).mean() < 0.2 * np.square(plain - truth).mean()


@pytest.mark.parametrize(
    "spec",
    [
        "speckle:size=64,count=172,sets=8,seed=3",  # More patterns than other scenes are worth.
        "random:size=64,count=100,seed=3",  # The network's grid is coarser than the frame.
    ],
)
def test_a_point_is_found_on_a_larger_rig(spec):
    truth = np.zeros((8, 64, 64))
    truth[range(8), 20, range(30, 38)] = 1
    found = dynghost.reconstruct(dynghost.simulate(truth, spec, snr=60)).frames
    assert np.square(found - truth).sum() < 0.05 * truth.sum()


def test_a_point_in_noise_is_found_from_a_part_of_many_written_out_patterns():
    truth = np.zeros((8, 64, 64))
    truth[:, 40, 17] = 1
    made = dynghost.simulate(truth, "stone:size=64,count=1000,sets=4", snr=8)
    found = dynghost.reconstruct(made.buckets, np.asarray(made.patterns)).frames
    assert np.square(found - truth).sum() < 0.1 * truth.sum()


@pytest.mark.parametrize("spec", ["random:size=32,count=300", "hadamard:size=32,count=200"])
@pytest.mark.parametrize("frame", [0, 3])
def test_a_frame_without_buckets_is_no_worse_than_gps(spec, frame):
    truth = np.stack([camera()[100 + t : 228 + t : 4, 200:328:4] / 255 for t in range(4)])
    buckets = dynghost.simulate(truth, spec, snr=60).buckets
    buckets[frame] = np.nan
    plain, ours = (dynghost.reconstruct(buckets, spec, name).frames for name in ("gp", None))
    assert np.square(ours - truth)[frame].mean() < 1.1 * np.square(plain - truth)[frame].mean()


def test_a_very_smooth_scene_is_about_as_good_as_with_gp():
    smooth = ndimage.gaussian_filter(camera()[::4, ::4] / 255, 6)
    truth = np.stack([smooth[t : t + 96, :96] for t in range(8)])
    made = dynghost.simulate(truth, "speckle:size=96,count=120", snr=60)
    plain, ours = (dynghost.reconstruct(made, method=name).frames for name in ("gp", None))
    assert np.square(ours - truth).mean() < 1.1 * np.square(plain - truth).mean()
