"""This version against release 0.2.0, on the same buckets. Run it while nothing else does.

The two take turns, since a shared machine's speed changes from one second to the next.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import as_installed, parser, process, run

import dynghost

RELEASE, ROOT = "92a4707", Path(__file__).parents[1]
TIMED, EARLIER = 6, 3
"""Recordings: those that count, and the others that a prepared rig has met before them."""
ROWS = {
    "8 sequences of 8 frames, 188 `fibre` patterns, 256×256": ("frames", "fibre", 8, 8),
    "The same with `std`, `misfit` and `doubts`": ("checks", "fibre", 8, 8),
    "`push`, 64 frames from the first": ("push", "fibre", None, 64),
    "1,880 speckles of 128×128, 16 frames": ("frames", "speckle:count=1880,size=128", None, 16),
    "`dynghost reconstruct`, 64 frames, from the command's start": ("command", "fibre", None, 64),
}


def recordings(patterns, sequences, frames, data):
    """Digits, shapes and mixed scenes, at 40 dB and without noise. The `TIMED` ones come first."""
    for number in range(TIMED + EARLIER):
        scenes = ("mnist", "shapes", "mixed")[number % 3]
        options = {"frames": frames, "snr": (40, None)[number % 2], "seed": 100 + number}
        options |= {"data": data} if scenes == "mnist" else {}
        yield dynghost.simulate(scenes, patterns, sequences=sequences, **options)


def prepared(file, job, versions):
    """For each recording and version: seconds, peak GB and the frames, on its first run."""
    words = [sys.executable, Path(__file__).with_name("release_worker.py"), file, job]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen(words, env=version, **pipes) for version in versions]

    def once(worker, number):
        print(number, file=worker.stdin, flush=True)
        return *map(float, worker.stdout.readline().split()), np.load(f"{file}.out.npy")

    for number in range(-EARLIER, TIMED):
        both = [once(worker, number) for worker in workers]
        if number >= 0:
            yield both
    for worker in workers:
        worker.communicate()


def commands(file, spec, versions):
    output, source = file.with_name("out.npy"), file.with_name("buckets.npy")
    words = (
        sys.executable,
        "-m",
        "dynghost",
        "reconstruct",
        source,
        "--patterns",
        spec,
        "-o",
        output,
    )
    for buckets in np.load(file)["buckets"][:TIMED]:
        np.save(source, buckets)
        yield [(*process(*words, env=version)[1:], np.load(output)) for version in versions]


def release(options):
    yield (
        "",
        "0.2.0",
        "Now",
        "Times faster",
        "MSE over 0.2.0's",
        "Its worst",
        "Peak GB, 0.2.0",
        "Now",
    )
    with tempfile.TemporaryDirectory() as name:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src"])
        subprocess.run(["tar", "-x", "-C", name], input=archive, check=True)
        for root in (name, ROOT):
            as_installed(Path(root) / "src")
        versions = [os.environ | {"PYTHONPATH": f"{root}/src"} for root in (name, ROOT)]
        for title, (job, spec, sequences, frames) in ROWS.items():
            if not any(word in title for word in options.rows):
                continue
            patterns, file = dynghost.make_patterns(spec), Path(name) / "in.npz"
            made = list(recordings(patterns, sequences, frames, options.data))
            np.savez(file, patterns=patterns, buckets=[each.buckets for each in made])
            runs = (
                commands(file, spec, versions)
                if job == "command"
                else prepared(file, job, versions)
            )
            found = [
                [
                    (taken, peak, dynghost.evaluate(out, each.truth)["mse"])
                    for taken, peak, out in both
                ]
                for both, each in zip(runs, made[:TIMED], strict=True)
            ]
            (before, old_peak, old_mse), (now, peak, mse) = np.transpose(found, (1, 2, 0))
            unit, factor = (
                ("s", 1) if job == "command" else ("ms a frame", 1e3 / frames / (sequences or 1))
            )
            times = (f"{np.median(each) * factor:.3g} {unit}" for each in (before, now))
            errors = f"{mse.sum() / old_mse.sum():.2f}", f"{(mse / old_mse).max():.2f}"
            peaks = f"{old_peak.max():.2f}", f"{peak.max():.2f}"
            yield title, *times, f"{np.median(before / now):.1f}", *errors, *peaks
            print(np.round([before / now, mse / old_mse], 2), file=sys.stderr)


if __name__ == "__main__":
    arguments = parser(__doc__, ["release"])
    arguments.add_argument("--rows", nargs="+", default=[""], help="words of their titles")
    run({"release": release}, arguments.parse_args())
