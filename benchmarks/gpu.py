"""The CPU against CUDA on one machine, prepared, on the same buckets of procedural scenes."""

import sys
import traceback
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from common import parser, run, seconds

import dynghost

SPECKLES = "speckle:count=1880,size=128"
VIDEO = "hadamard:size=128,count=512,order=video"
STILL = "hadamard:size=256,count=8192"


class Row(NamedTuple):
    spec: str
    frames: int
    sequences: int | None = None
    job: str = "frames"
    method: str = "unrolled"
    basis: str | None = None


ROWS = {
    "8 sequences of 8 frames, 188 `fibre` patterns, 256×256": Row("fibre", 8, 8),
    "The same with `std`, `misfit` and `doubts`": Row("fibre", 8, 8, "checks"),
    "`push`, 64 frames from the first": Row("fibre", 64, job="push"),
    "64 sequences of 8 frames, `fibre`": Row("fibre", 8, 64),
    "1,880 speckles of 128×128, 16 frames": Row(SPECKLES, 16),
    "`gp` on those speckles": Row(SPECKLES, 16, method="gp"),
    "64 frames of 128×128, 512 Hadamard patterns each, `order=video`": Row(VIDEO, 64),
    "`tv3d` on 16 such frames": Row(VIDEO, 16, method="admm", basis="tv3d"),
    "A still of 256×256, 8,192 Hadamard patterns": Row(STILL, 1),
}


@lru_cache(1)
def patterns(spec):
    return dynghost.operator(spec)


@lru_cache(2)
def camera(spec, method, basis, device):
    return dynghost.Reconstructor(patterns(spec), method, basis=basis, device=device)


def recording(row):
    sizes = {"frames": row.frames, "sequences": row.sequences}
    return dynghost.simulate("shapes", patterns(row.spec), snr=40, seed=100, **sizes)


def reconstruct(row, buckets, device):
    """The frames. They come back to the CPU, so the GPU has finished by then."""
    prepared = camera(row.spec, row.method, row.basis, device)
    if row.job == "push":
        prepared.reset()
        return np.stack([prepared.push(each).frames for each in buckets])
    result = prepared(buckets)
    if row.job == "checks":
        _ = result.std, result.misfit, result.doubts
    return result.frames


def measure(row, made, device):
    """Milliseconds a frame and the MSE, after one run that isn't timed."""
    error = np.square(reconstruct(row, made.buckets, device).clip(0, 1) - made.truth).mean()
    taken = seconds(lambda: reconstruct(row, made.buckets, device))
    return 1e3 * taken / row.frames / (row.sequences or 1), error


def cells(row):
    made = recording(row)
    (cpu, cpu_error), (cuda, error) = (measure(row, made, device) for device in ("cpu", "cuda"))
    return f"{cpu:.3g}", f"{cuda:.3g}", f"{cpu / cuda:.1f}", f"{cpu_error:.3g}", f"{error:.3g}"


def gpu(options):
    times = f"CPU, {torch.get_num_threads()} threads", torch.cuda.get_device_name()
    yield "ms a frame", *times, "Times faster", "MSE, CPU", "MSE, CUDA"
    for title, row in ROWS.items():
        if not any(word in title for word in options.rows):
            continue
        try:
            found = cells(row)
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            found = ["failed"] * 5
        print(title, *found, sep=" | ", file=sys.stderr, flush=True)
        yield title, *found


if __name__ == "__main__":
    arguments = parser(__doc__, ["gpu"])
    arguments.add_argument("--rows", nargs="+", default=[""], help="words of their titles")
    chosen = arguments.parse_args()
    if not torch.cuda.is_available():
        arguments.error("PyTorch finds no CUDA GPU")
    run({"gpu": gpu}, chosen)
