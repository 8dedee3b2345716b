"""Our methods beside DeepInverse's and SPyRiT's, on the same buckets.

The peers need torchvision, so they get a venv of their own:

    python -m venv peers-venv
    peers-venv/bin/pip install torch torchvision deepinv spyrit ptwt PyWavelets
    python benchmarks/peers.py --python peers-venv/bin/python --tune   # Their settings.
    python benchmarks/peers.py --python peers-venv/bin/python          # Their rows.
    python benchmarks/peers.py                                         # Our rows.

Each run keeps the stored rows that it doesn't make.
"""

import argparse
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import RESULTS
from peer_cases import CASES
from peer_worker import timed

import dynghost
from dynghost.studies.run import environment
from dynghost.studies.tables import table

SETTINGS = Path(__file__).with_name("peer_settings.json")
OPTIONS = {"default": {}, "tv3d": {"method": "admm", "basis": "tv3d"}}
GUESSES = {
    "DeepInverse wavelets": {"weight": 0.1},
    "DeepInverse TV": {"step": 0.1, "weight": 0.003},
    "DeepInverse 3-D TV": {"step": 0.01, "time": 3.0, "weight": 0.0003},
}
FACTORS = {"step": 3, "weight": 3, "time": 1.4}
FIRST_ITERATIONS, MOST_ITERATIONS, WORTH = 100, 800, 0.95
"""Iterations are doubled while that cuts the error to this share."""
PATIENCE = 1.0
EQUAL = 1.001
"""Errors within this ratio differ by rounding."""


def ours(case, name):
    """Our frames and their seconds. `adjoint` is the bare transform, with no check of its input."""
    if name == "adjoint":
        rig, buckets = dynghost.operator(case.patterns), torch.from_numpy(case.buckets)
        return timed(lambda: rig.adjoint(buckets).div_(np.prod(rig.shape)), PATIENCE)
    options = OPTIONS.get(name, {"method": name})
    camera = dynghost.Reconstructor(case.patterns, window=case.window, **options)
    buckets = case.scored if name == "fista" else case.buckets
    return timed(lambda: camera(buckets).frames, PATIENCE)


@contextmanager
def peer(case, name, python):
    """A function from settings to the peer's frames, their seconds, and its version."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", **case.arrays(slow=name in GUESSES))
        words = python, Path(__file__).with_name("peer_worker.py"), folder, name
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, **pipes) as worker:

            def solve(settings, patience=0):
                print(json.dumps([settings, patience]), file=worker.stdin, flush=True)
                seconds, version = json.loads(worker.stdout.readline())
                return np.load(f"{folder}/out.npy"), seconds, version

            yield solve


def tune(case, name, python, start):
    """One setting after another, from `start` on, on a validation case."""
    with peer(case, name, python) as solve:

        @cache
        def error(**settings):
            found = case.error(solve(settings)[0])
            print(name, settings, f"{found:.4g}", flush=True)
            return found

        def walk(best, key, factor, gain):
            while best["iterations"] < MOST_ITERATIONS:
                other = best | {key: type(best[key])(float(f"{best[key] * factor:.2g}"))}
                if not error(**other) < gain * error(**best):
                    break
                best = other
            return best

        best, before = start | {"iterations": FIRST_ITERATIONS}, None
        while best != before:
            before = best
            for key in GUESSES[name]:
                raised = walk(best, key, FACTORS[key], 0.99)
                best = raised if raised != best else walk(best, key, 1 / FACTORS[key], 0.99)
        return walk(walk(best, "iterations", 2, WORTH), "iterations", 0.5, 1 / WORTH)


def verdict(theirs, rows):
    """Our methods that are at least twice as fast as this peer, at no more error."""
    ratios = {
        row["method"]: theirs["ms"] / row["ms"]
        for row in rows
        if row["case"] == theirs["case"]
        and "version" not in row
        and row["error"] <= EQUAL * theirs["error"]
    }
    if not ratios:
        return "**None.** Each has more error"
    ranked = sorted(ratios, key=ratios.get, reverse=True)
    words = [f"`{name}` {ratios[name]:.{0 if ratios[name] >= 10 else 2}f}×" for name in ranked]
    wins = sum(ratio >= 2 for ratio in ratios.values())
    return ", ".join(words[:wins]) or f"**None.** The nearest is {words[0]}"


def cells(row, rows):
    error, time = CASES[row["case"]].in_words(row["error"]), format(float(f"{row['ms']:.3g}"), "g")
    if "version" not in row:
        return [CASES[row["case"]].title, f"`{row['method']}`", error, time, ""]
    library, kind = row["method"].split(" ", 1)
    steps = f", {row['iterations']} iterations" if row["iterations"] else ""
    name = f"{library} {row['version']}, {kind}{steps}"
    return [CASES[row["case"]].title, name, error, time, verdict(row, rows)]


def store(file, new):
    """Put a row among the stored ones, and make the table again."""
    stored = json.loads(file.read_text("utf-8")).get("measured", []) if file.exists() else []
    known = {(row["case"], row["method"]): row for row in (*stored, new)}
    order = [(key, name) for key, case in CASES.items() for name in (*case.ours, *case.theirs)]
    rows = [known[key] for key in order if key in known]
    result = {
        "command": "python benchmarks/peers.py",
        **environment(),
        "header": ["Case", "Method", "Error", "ms a frame", "Twice as fast, at no more error"],
        "rows": [cells(row, rows) for row in rows],
        "measured": rows,
    }
    file.write_text(json.dumps(result, indent=1) + "\n", "utf-8")
    return table(result["header"], result["rows"])


def main(options):
    settings, shown = json.loads(SETTINGS.read_text("utf-8")), ""
    for key in options.cases:
        case = CASES[key](options.data, validation=options.tune)
        for name in case.theirs if options.python else case.ours:
            if options.methods and name not in options.methods:
                continue
            if options.tune:
                if name in GUESSES:
                    start = settings.setdefault(key, {}).get(name, GUESSES[name])
                    settings[key][name] = tune(case, name, options.python, start)
                    SETTINGS.write_text(json.dumps(settings, indent=1) + "\n", "utf-8")
                continue
            row = {"case": key, "method": name}
            if options.python:
                own = settings[key][name] if name in GUESSES else {}
                with peer(case, name, options.python) as solve:
                    frames, seconds, row["version"] = solve(own, PATIENCE)
                row["iterations"] = own.get("iterations")
            else:
                frames, seconds = ours(case, name)
            row |= {"error": case.error(frames), "ms": 1e3 * seconds / np.prod(frames.shape[:-2])}
            shown = store(options.output / "peers.json", row)
    print(shown)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--python", help="of the peers' venv; without it, our methods run")
    arguments.add_argument("--tune", action="store_true", help="find the peers' settings")
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--methods", nargs="+")
    data = os.environ.get("DYNGHOST_DATA", "../shared/data")
    arguments.add_argument("--data", type=Path, default=data)
    arguments.add_argument("-o", "--output", type=Path, default=RESULTS)
    main(arguments.parse_args())
