"""The pursuit of points and beads, against one over atoms that are written out."""

import numpy as np
import pytest
import torch

from dynghost.detectors import Readings
from dynghost.inference import points
from dynghost.model.measurements import Measurements
from dynghost.model.rig import Rig
from dynghost.patterns import load_patterns


def pursued(atoms, level, buckets):
    def left(columns, values):
        return values - columns @ np.linalg.lstsq(columns, values)[0]

    chosen, norms = level, np.linalg.norm(left(level, atoms), axis=0)
    for _ in range(6):
        matches = left(chosen, buckets) @ atoms / (norms + 1e-3 * norms.max())
        chosen = np.column_stack([chosen, atoms[:, abs(matches).argmax()]])
    return np.square(left(chosen, buckets / abs(buckets).max())).sum()


@pytest.mark.parametrize("spec", ["random:count=60,size=24x40", "hadamard:size=16,count=100"])
def test_the_cost_is_that_of_a_plain_matching_pursuit(spec):
    rig, random = Rig(schedule := load_patterns(spec)), np.random.default_rng(0)
    scene = torch.zeros(1, *rig.shape).double()
    scene[0, 5, 9] = scene[0, 11, 2] = 1
    buckets = schedule.forward(scene) + torch.tensor(random.normal(0, 0.02, schedule.count))
    frame = Measurements.of(Readings(buckets), schedule)
    patterns = rig.select(frame.numbers[0])
    atoms = np.hstack([patterns.at_nodes(*bead).numpy() for bead in points._BEADS])
    level = np.column_stack([np.ones(frame.count), patterns.totals.numpy()])
    orders = np.stack([random.permutation(frame.count), np.arange(frame.count)])
    costs = points.as_points(rig, frame, torch.tensor(orders))
    expected = [pursued(atoms, level, buckets[0].numpy()[order]) for order in orders]
    np.testing.assert_allclose((costs * 1.5 / frame.count).exp(), expected, rtol=1e-6)
    assert costs[1] < costs[0] - 100
