"""Reconstruct a real DMD camera's readings, and compare methods on buckets that they never saw.

The data is that of Kulkarni et al., ReconNet (CVPR 2016), github.com/KuldeepKulkarni/ReconNet:
each scene is 404 separate 33×33 blocks, measured with the same 109 patterns.

    python examples/blocks.py --data DATA -o out

DATA holds `measured/blocks` and `photos`, a folder of photographs to train DynGhost on.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

import dynghost
from dynghost.views.panels import side_by_side

SCENES = ("cameraman", "house")


def read(folder: Path, file: str, variable: str) -> np.ndarray:
    return loadmat(str(folder / f"{file}.mat"))[variable]


def paste(blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    canvas = np.zeros((792, 1188))
    for block, row, column in zip(blocks, (24 - rows) * 33, (columns - 1) * 33, strict=True):
        canvas[row : row + 33, column : column + 33] = block
    return np.rot90(canvas)[198:462, 297:561]


def held_out_error(camera, buckets: np.ndarray, patterns: np.ndarray) -> float:
    """The RMS error on a tenth of the buckets, left out, in percent of their own RMS."""
    held = np.arange(len(patterns)) % 10 == 4
    frames = camera(np.where(held, np.nan, buckets)).frames
    error = np.einsum("mhw,thw->tm", patterns[held], frames) - buckets[:, held]
    return 100 * np.sqrt(np.mean(error**2) / np.mean(buckets[:, held] ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, default=Path("out"))
    parser.add_argument("--steps", type=int, default=3000, help="of DynGhost's training")
    parser.add_argument("--every", type=int, default=1, help="use only every n-th block")
    options = parser.parse_args()
    folder, some = options.data / "measured" / "blocks", slice(None, None, options.every)
    options.output.mkdir(parents=True, exist_ok=True)

    # MATLAB flattens column by column.
    patterns = read(folder, "phi_0_10_1089", "phi").reshape(109, 33, 33).transpose(0, 2, 1)
    rows, columns = (
        read(folder, name, name).ravel().astype(int)[some] for name in ("y_blk_ind", "x_blk_ind")
    )
    scenes = [read(folder, f"{name}_cs_meas_0_10", "cs_meas_0_10")[some] for name in SCENES]

    model = dynghost.train(
        method="dynghost",
        patterns=patterns,
        scenes=options.data / "photos",
        frames=1,
        snr=25,
        steps=options.steps,
        set={"temporal_blocks": 0, "ssim_weight": 0.02},
        output=options.output / "blocks.safetensors",
    )
    cameras = {
        "pinv": dynghost.Reconstructor(patterns, "pinv", stills=True),
        "gp": dynghost.Reconstructor(patterns, "gp", stills=True),
        "dynghost": dynghost.Reconstructor(patterns, model=model, stills=True),
        "general": dynghost.Reconstructor(patterns, stills=True),
    }
    print(f"| Error on held-out buckets, % | {' | '.join(SCENES)} |\n|---|---|---|")
    pictures = {}
    for name, camera in cameras.items():
        errors = [f"{held_out_error(camera, buckets, patterns):.2f}" for buckets in scenes]
        print(f"| `{name}` | {' | '.join(errors)} |")
        pictures[name] = np.stack([paste(camera(b).frames, rows, columns) for b in scenes])
    sheet = side_by_side(pictures, white=np.quantile(pictures["gp"], 0.999))
    Image.fromarray(np.vstack(sheet)).save(options.output / "blocks.png")


if __name__ == "__main__":
    main()
