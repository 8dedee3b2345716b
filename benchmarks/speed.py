"""Time and memory, with 188 fibre patterns at 256×256. Run it while nothing else does."""

import statistics
import subprocess
import sys
import tempfile
import time

import torch
from common import header, parser, row, run
from torch.utils.flop_counter import FlopCounterMode

import dynghost


def seconds(job, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_gigabytes():
    import resource  # Not on Windows.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def methods(options):
    header("Method", "Prepare, s", "8 frames, ms a frame", "64 frames", "MFLOP a frame", "Peak, GB")
    patterns = dynghost.make_patterns("fibre")
    short, long = (dynghost.simulate("shapes", patterns, snr=40, frames=n).buckets for n in (8, 64))
    for method in ("gp", "unrolled"):
        start = time.perf_counter()
        camera = dynghost.Reconstructor(patterns, method)
        prepared = time.perf_counter() - start
        each = [1e3 * seconds(lambda b=b, c=camera: c(b), 21) / len(b) for b in (short, long)]
        peak = peak_gigabytes()
        with FlopCounterMode(display=False) as counter:
            camera(long)
        flops = counter.get_total_flops() / 64e6
        row(f"`{method}`", *(f"{n:.2f}" for n in (prepared, *each)), f"{flops:.0f}", f"{peak:.2f}")


def commands(options):
    header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for words in (["--help"], ["demo", "-o", folder]):
            line = [sys.executable, "-m", "dynghost", *words]
            taken = seconds(lambda line=line: subprocess.check_output(line), 3)
            row(f"`dynghost {words[0]}`", f"{taken:.2f}")


def detectors(options):
    with tempfile.TemporaryDirectory() as folder:
        model = dynghost.train(
            output=f"{folder}/m.safetensors",
            scenes="shapes",
            steps=400,
            set={"validations": 1},
            quiet=True,
        )
    step = model.settings["seconds"] / 400
    header("Detector", "Sample a batch, ms", f"Of a small DynGhost's step of {1e3 * step:.0f} ms")
    light, generator = 200 * torch.rand(4, 8, 188, dtype=torch.float64), torch.Generator()
    for name in ("snspd", "spad", "sipm"):
        counter = dynghost.detector(name)
        taken = seconds(lambda counter=counter: counter.draw(light, generator), 101)
        row(f"`{name}`", f"{1e3 * taken:.2f}", f"{taken / step:.1%}")


if __name__ == "__main__":
    PARTS = {"methods": methods, "commands": commands, "detectors": detectors}
    run(PARTS, parser(__doc__, PARTS).parse_args())
