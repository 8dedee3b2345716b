"""Our methods beside DeepInverse's and SPyRiT's, on the same Moving MNIST buckets.

The peers need torchvision, so they get a venv of their own:

    python -m venv peers-venv
    peers-venv/bin/pip install torch torchvision deepinv spyrit ptwt PyWavelets
    python benchmarks/peers.py peers --python peers-venv/bin/python
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import parser, process, run

import dynghost

SEQUENCES = 16
OURS = ["unrolled", "gp", "pinv", "fista 200", "fista 20"]
THEIRS = ["SPyRiT pinv", "DeepInverse least-squares", "DeepInverse wavelets", "DeepInverse tv"]


def peers(options):
    """Every method is scored on frame i mod 8 of sequence i, and runs in a process of its own."""
    yield "Method", "Settings", "MSE", "SSIM", "ms a frame", "Peak, GB"
    test = dynghost.simulate("mnist", data=options.data, sequences=SEQUENCES)
    tuning = dynghost.simulate(
        "mnist", data=options.data, sequences=4, frames=1, split="validation"
    )
    chosen = np.arange(SEQUENCES), np.arange(SEQUENCES) % 8
    with tempfile.TemporaryDirectory() as name:
        arrays = {
            "patterns": test.patterns,
            "sequences": test.buckets,
            "buckets": test.buckets[chosen],
        }
        np.savez(f"{name}/in.npz", tuning=tuning.buckets[:, 0], goal=tuning.truth[:, 0], **arrays)
        for method in [*OURS, *THEIRS]:
            python = sys.executable if method in OURS else options.python
            output, _, peak = process(
                python, Path(__file__).with_name("peer_worker.py"), name, method
            )
            found, frames = json.loads(output.splitlines()[-1]), np.load(f"{name}/out.npy")
            scores = dynghost.evaluate(
                frames[chosen] if frames.ndim == 4 else frames, test.truth[chosen]
            )
            numbers = (
                f"{scores['mse']:.5f}",
                f"{scores['ssim']:.3f}",
                f"{found['ms']:.4g}",
                f"{peak:.2f}",
            )
            yield method.rstrip("0123456789 "), found["settings"], *numbers


if __name__ == "__main__":
    arguments = parser(__doc__, ["peers"])
    arguments.add_argument("--python", required=True, help="of the peers' venv")
    run({"peers": peers}, arguments.parse_args())
