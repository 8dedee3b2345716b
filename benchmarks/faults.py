"""A rig's faults: what each costs once it is mended, and what the search costs where there is none."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import parser, run
from streams import CLIPS, clip

import dynghost

RIGS = {
    "Hadamard pairs": "hadamard:size=64,count=600,pairs=true",
    "Speckle": "speckle:size=64,count=400",
}
VALIDATION = dict.fromkeys(["pendulum-and-cars.mp4"], (20, 150, 300, 450))
FRAMES, SNR = 16, 66


def placeholders(buckets, rng):
    buckets.flat[rng.choice(buckets.size, len(buckets) // 8 + 1)] = -9999


FAULTS = {
    "Start": lambda rng, count: {"start": int(rng.choice([2, rng.integers(1, count)]))},
    "Missed sample": lambda rng, count: {"missed": 1},
    "Doubled sample": lambda rng, count: {"doubled": 1},
    "Lag of 10 to 30%": lambda rng, count: {"lag": rng.uniform(0.1, 0.3)},
    "Spikes in 0.3%": lambda rng, count: {"spikes": 0.003},
    "`-9999`": lambda rng, count: {"then": placeholders},
    "Dead pattern": lambda rng, count: {"dead": 1},
    "Drift of 3%": lambda rng, count: {"drift": 0.03},
    "Hum of 1%": lambda rng, count: {"hum": 0.01},
    "Inverted": lambda rng, count: {"inverted": True},
}
FAULTS["All together"] = lambda rng, count, each=tuple(FAULTS.values()): {
    name: value for fault in each for name, value in fault(rng, count).items()
}


def clips(options):
    """Real video, (16, 64, 64) each."""
    if options.split == "validation":
        (name, starts), folder = *VALIDATION.items(), options.data / "validation"
        return [clip(folder / name, start, FRAMES, 64) for start in starts]
    return [clip(options.data / "video" / name, start, FRAMES, 64) for name, start in CLIPS.items()]


def error(result, truth):
    return float(np.square(result.frames - truth[-len(result.frames) :]).mean())


def faulty(scene, spec, seed, then=None, **faults):
    buckets = dynghost.simulate(scene, spec, snr=SNR, seed=seed, **faults).buckets
    if then:
        then(buckets, np.random.default_rng(seed))
    return buckets


def mended(options):
    kinds = {"still": lambda v: v[[8] * 8], "moving": lambda v: v, "one frame": lambda v: v[8:9]}
    columns = list(itertools.product(RIGS, kinds))
    yield "MSE over the faultless one's: mean (worst)", *(f"{a}, {b}" for a, b in columns)
    cameras = {name: dynghost.Reconstructor(spec, options.method) for name, spec in RIGS.items()}
    cases = list(enumerate(clips(options) * options.repeats))
    plain = {
        (rig, kind, seed): error(cameras[rig](faulty(kinds[kind](v), RIGS[rig], seed)), kinds[kind](v))
        for (rig, kind), (seed, v) in itertools.product(columns, cases)
    }
    for title, fault in FAULTS.items():
        if not title.startswith(tuple(os.environ.get('ONLY','').split(','))): continue
        cells = []
        for rig, kind in columns:
            camera, ratios = cameras[rig], []
            for seed, video in cases:
                scene, rng = kinds[kind](video), np.random.default_rng(seed)
                faults = fault(rng, camera.schedule.count)
                result = camera(faulty(scene, RIGS[rig], seed, **faults))
                ratios.append(error(result, scene) / plain[rig, kind, seed])
                if options.verbose and ratios[-1] > 1.25:
                    print(title, rig, kind, seed, faults.get('start'), faults.get('lag'), f"{ratios[-1]:.2f}", [(r.kind.name, r.detail[:40]) for r in result.repairs], flush=True)
            cells.append(f"{np.mean(ratios):.2f} ({max(ratios):.2f})")
        yield title, *cells


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (mended,)}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--method", default="gp")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--verbose", action="store_true")
    run(PARTS, arguments.parse_args())
