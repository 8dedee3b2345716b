"""The paper's baseline networks."""

import numpy as np
import pytest
import torch

import dynghost
from dynghost.methods.catalogue import NETWORKS

SMALLER = {
    "cnn": {"hidden": 128, "channels": 16, "map_side": 4},
    "unet": {"levels": 2},
    "ghost-gpt": {"hidden": 128, "spatial_blocks": 1},
}


@pytest.mark.parametrize("method", SMALLER)
def test_it_learns_and_takes_each_frame_alone(method, recording, tmp_path):
    path, changes = tmp_path / "m.safetensors", {"validations": 1, "ssim_weight": 0}
    options = {"scenes": "shapes", "snr": 45, "steps": 120, "set": SMALLER[method] | changes}
    dynghost.train(output=path, method=method, patterns=recording.patterns, quiet=True, **options)
    frames = dynghost.reconstruct(recording, model=path).frames
    assert np.mean((frames - recording.truth) ** 2) < 0.5 * recording.truth.var()
    alone = dynghost.reconstruct(recording.buckets[1, 5], recording.patterns, model=path)
    np.testing.assert_allclose(alone.frames, frames[1, 5], atol=1e-5)


def test_the_paper_presets_have_the_papers_sizes():
    with torch.device("meta"):
        cnn, unet, ghost = (
            NETWORKS[name](NETWORKS[name].presets["paper"], 188, (256, 256), 8) for name in SMALLER
        )
    dense = [layer for layer in cnn.layers if isinstance(layer, torch.nn.Linear)]
    assert [layer.out_features for layer in dense] == [512, 512, 4096]
    assert sum(isinstance(layer, torch.nn.ConvTranspose2d) for layer in cnn.layers) == 4
    assert cnn.bias.shape == (256, 256)
    assert [block[0].out_channels for block in unet.down] == [64, 128, 256, 512, 1024]
    assert [block.temporal for block in ghost.blocks] == [False] * 12
