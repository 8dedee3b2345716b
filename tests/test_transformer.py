from dataclasses import replace

import numpy as np
import pytest
import torch

from dynghost.detectors import Readings
from dynghost.methods.networks.normalisations import NORMALISATIONS, Intake
from dynghost.methods.networks.transformer import DynGhost
from dynghost.patterns import load_patterns
from dynghost.training.recipes import ABLATIONS, RECIPES, adjust


def influence(**changes):
    """Which frames change when the buckets of frame 2 of 4 do."""
    torch.manual_seed(0)
    operator = load_patterns("random:count=6,size=8").operator
    network = DynGhost(replace(DynGhost.presets["small"], **changes), 6, (8, 8), 4)
    network.start(operator, torch.rand(99, 6).double(), torch.full((8, 8), 0.5))
    buckets = torch.rand(1, 4, 6).double().repeat(2, 1, 1)
    buckets[1, 2] += 1
    frames = network(Readings(buckets), operator, (8, 8))
    return ((frames[0] - frames[1]).abs().amax((1, 2)) > 1e-6).tolist()


def test_attention_in_time():
    assert influence() == [True, True, True, True]
    assert influence(causal=True) == [False, False, True, True]
    assert influence(temporal_blocks=0) == [False, False, True, False]


def test_the_paper_preset_has_the_papers_sizes():
    with torch.device("meta"):
        network = DynGhost(DynGhost.presets["paper"], 188, (256, 256), 8)
    assert [block.temporal for block in network.blocks] == [False, True] * 4
    assert network.embed.weight.shape == (31, 65_536)
    assert network.logits.weight.shape == (65_536, 3008)
    assert sum(p.numel() for p in network.parameters()) == 199_572_655


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_each_ablation_changes_both_presets(ablation):
    for preset, recipe in RECIPES.items():
        assert adjust(DynGhost.presets[preset], recipe, ABLATIONS[ablation]) != (
            DynGhost.presets[preset],
            recipe,
        )


def test_normalisations():
    n = np.array([0.0, 1, 8])
    expected = {
        "none": n,
        "sqrt": [0, 1, 2.8284],
        "log1p": [0, 0.6931, 2.1972],
        "anscombe": [1.2247, 2.3452, 5.7879],
        "freeman-tukey": [1, 2.4142, 5.8284],
        "min-max": [0, 0.125, 1],
        "z-score": (n - 3) / n.std(),
    }
    for name, normalise in NORMALISATIONS.items():
        np.testing.assert_allclose(normalise(torch.tensor(n)), expected[name], atol=1e-4)


def test_intake_whitens_and_fills_lost_buckets_from_the_rest():
    torch.manual_seed(0)
    buckets = 100 + torch.randn(5000, 4).double() @ torch.randn(4, 4).double()
    intake = Intake(4, "none", True)
    intake.fit(buckets)
    np.testing.assert_allclose(intake(buckets).T.cov(), np.eye(4), atol=0.01)
    buckets[:, 3] = buckets[:, 0] - buckets[:, 1]
    intake.fit(buckets)
    row = buckets[:1].index_fill(1, torch.tensor([3]), torch.nan)
    np.testing.assert_allclose(intake.fill(row), buckets[:1], atol=1e-3)
