"""The short way through the network that `push` takes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import dynghost
from dynghost.detectors import Readings
from dynghost.inference.posterior import Posterior
from dynghost.methods.unrolled import follower, newest, streams
from dynghost.methods.unrolled.network import Sizes
from dynghost.methods.unrolled.newest import NewestFrame, is_plain
from dynghost.methods.unrolled.stage import Past
from dynghost.methods.unrolled.start import Start
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import load_patterns

SPECKLE = "speckle:size=96,grain=4"


def blobs(down, across, side=48):
    """Three round spots, moved by so many pixels."""
    y, x = np.indices((side, side)) * 48 / side - np.reshape([down, across], (2, 1, 1))
    spots = (15, 18, 3.0), (30, 20, 2.0), (24, 33, 4.0)
    return sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / (2 * s**2)) for a, b, s in spots)


def fitted(spec, scene, noise):
    schedule = load_patterns(spec).quickest()
    light = schedule.forward(torch.as_tensor(np.array(scene)))
    light += noise * torch.randn(light.shape, generator=torch.Generator().manual_seed(0))
    grid, data = Sizes().grid(Rig(schedule, True)), Measurements.of(Readings(light), schedule)
    return grid, Posterior.fitted(grid.rig, data, "frozen", False)


def pushed(camera, buckets):
    camera.reset()
    return np.array([camera.push(row).frames for row in buckets])


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("spec", [SPECKLE, "hadamard:size=96,count=150", "random:size=96,count=90"])
def test_the_newest_frame_is_the_posterior_mean(spec, noise):
    grid, posterior = fitted(spec, [blobs(0.3 * t, 0, 96) for t in range(5)], noise)
    assert is_plain(posterior)
    expected = grid.on_grid(posterior.coefficients()[-1:, 0] / 2)
    found = NewestFrame(grid, posterior, 2.0)(posterior.data)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("down", "across", "gain"), [(0, 0, 1), (0.4, -0.7, 1.1), (-4.3, 2.6, 1)])
def test_a_guess_finds_the_shift_and_the_gain(down, across, gain):
    before, after = blobs(0, 0), gain * blobs(down, across)
    grid, posterior = fitted("speckle:size=48,grain=2", [before, after], 0)
    problem, past = Start(grid, posterior, slice(None)).problem(slice(None), 1.0), Past(4)
    past.add(problem.start[:, :1], *[torch.tensor(before).float()[None, None]] * 2)
    guessed = follower.guess(problem.newest(), past)
    assert follower.is_close(guessed.misfits)
    # With the pull, the buckets themselves would hide a wrong shift. The edges are gp's.
    moved = (guessed.frames - guessed.pull)[0, 0].numpy()
    left, change = (np.linalg.norm((m - after)[6:-6, 6:-6]) for m in (moved, before))
    assert left < 0.25 * change + 0.03


def test_a_frame_that_the_last_does_not_foretell_is_not_followed():
    grid, posterior = fitted("speckle:size=48,grain=2", [blobs(0, 0), blobs(0, 0).T], 0)
    problem, past = Start(grid, posterior, slice(None)).problem(slice(None), 1.0), Past(4)
    past.add(problem.start[:, :1], *[torch.tensor(blobs(0, 0)).float()[None, None]] * 2)
    assert not follower.is_close(follower.guess(problem.newest(), past).misfits)


@pytest.mark.parametrize(("scenes", "snr"), [("shapes", None), ("shapes", 40), ("mixed", 50)])
def test_following_is_about_as_good_as_all_the_stages(scenes, snr):
    made = dynghost.simulate(scenes, SPECKLE, snr=snr, frames=12, sequences=4, seed=1)
    camera, errors = dynghost.Reconstructor(made.patterns), []
    network = camera.method.network
    for width in (network.sizes.follower_width, 0):
        network.sizes = replace(network.sizes, follower_width=width)
        frames = np.array([pushed(camera, buckets) for buckets in made.buckets])
        errors.append(np.square(frames - made.truth).mean((1, 2, 3)))
    # One scene can have a hundred times another's error, and either way is a fifth ahead on some.
    assert 0 != np.log(errors[0] / errors[1]).mean() < np.log(1.1)


@pytest.mark.parametrize(
    "conditions", [{"detector": "snspd", "photons": 1e4}, {"lost": 0.05}, {"lost": 0.3}]
)
def test_short_cuts_for_photons_and_losses_cost_next_to_nothing(conditions, monkeypatch):
    made = dynghost.simulate("shapes", SPECKLE, frames=12, seed=4, **conditions)
    camera = dynghost.Reconstructor(made.patterns, detector=made.detector)
    quick = np.square(pushed(camera, made.buckets) - made.truth).mean()
    monkeypatch.setattr(newest, "_NEARLY_EVEN", 0)
    monkeypatch.setattr(streams, "_AS_MANY", 0)
    assert quick < 1.02 * np.square(pushed(camera, made.buckets) - made.truth).mean()


@pytest.mark.parametrize("snr", [None, 40])
def test_a_long_still_stream_settles_far_below_gp_s_error(snr):
    truth = dynghost.simulate("shapes", SPECKLE, frames=1, seed=2).truth.repeat(160, 0)
    made = dynghost.simulate(truth, SPECKLE, snr=snr)
    errors = np.square(pushed(dynghost.Reconstructor(SPECKLE), made.buckets) - truth).mean((1, 2))
    plain = np.square(dynghost.reconstruct(made, method="gp").frames - truth).mean()
    assert errors[-32:].mean() < min(1.1 * errors[-64:-32].mean(), 0.5 * plain)


@pytest.mark.parametrize("kept", [False, True])
def test_fine_tuning_drops_the_follower_unless_it_is_to_be_trained(tmp_path, kept):
    settings = {"validations": 1, "validation_sequences": 1, "stream_share": 1, "batch_frames": 8}
    settings |= {"follower_width": 64} if kept else {}
    options = {"patterns": "speckle:size=64,count=60", "scenes": "shapes", "quiet": True}
    output = tmp_path / "m.safetensors"
    dynghost.train(from_="general", output=output, steps=3, set=settings, **options)
    tuned, general = (dynghost.Model.load(name).network for name in (output, "general"))
    assert hasattr(tuned, "follower") == kept
    if kept:
        assert 0 < (tuned.follower.leave.weight - general.follower.leave.weight).abs().max() < 0.01


def test_push_leaves_the_number_of_threads_as_it_was():
    camera, before = dynghost.Reconstructor(SPECKLE), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        pushed(camera, dynghost.simulate("shapes", SPECKLE, frames=3).buckets)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
