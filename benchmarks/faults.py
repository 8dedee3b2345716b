"""A rig's faults: what each costs once it is mended, and what the search costs where there is none."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import parser, run
from streams import CLIPS, clip

import dynghost
from dynghost.patterns import load_patterns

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


def plain_scenes(rng, side, frames):
    """Scenes that could pass for faults, (T, H, W) each."""
    y, x = np.indices((side, side))
    t = np.arange(frames)[:, None, None]
    staging = {"frames": frames, "seed": int(rng.integers(2**31)), "split": "validation"}

    def drawn(source, **more):
        return dynghost.simulate(source, f"random:size={side},count=1", **staging | more).truth

    def points():
        scene = np.zeros((frames, side, side))
        for place in rng.uniform(0, side, (rng.choice([1, 2, 5, 20]), 2)):
            down, across = (place + t[:, 0] * rng.normal(0, rng.choice([0, 1]), 2)).T.astype(int)
            scene[t.ravel(), down % side, across % side] = rng.uniform(0.3, 1)
        return scene

    def stripes():
        across = (x, y, x + y, 2 * x - y)[rng.integers(4)] + t * rng.choice([0, 0.3, 1])
        wave = np.sin(2 * np.pi * (across + 0.5) / rng.choice([2, 4, 8, 16, 5.3, 11]))
        return (wave > 0) * 1.0 if rng.random() < 0.6 else 0.5 + 0.5 * wave

    def flash():
        other = (0, drawn("shapes"), stripes())[rng.integers(3)]
        return (0.2 * drawn("mixed") + 0.8 * (t == frames // 2) * (other + drawn("mixed")) / 2)

    return {
        "Textures and shapes": lambda: drawn(rng.choice(["mixed", "shapes"])),
        "Points": points,
        "Stripes": stripes,
        "Flashes": flash,
        "Cuts": lambda: np.where(t < frames // 2, drawn("mixed"), drawn("mixed", seed=int(rng.integers(99)))),
        "Fades": lambda: drawn("mixed", speed=0.2) * (1 - rng.choice([0.03, 0.9]) * t / frames),
    }


PLAIN_RIGS = (
    "hadamard:size=64,count=600,pairs=true",
    "speckle:size=64,count=400",
    "hadamard:size=32,pairs=true",
    "hadamard:size=32,order=natural",
    "hadamard:size=32,count=300",
    "hadamard:size=32,count=256,order=cake,pairs=true",
    "hadamard:size=32,count=100,order=video,sets=8,pairs=true",
    "cosine:size=32,count=200",
    "fourier:size=32,count=400",
    "fibre:size=64,count=188",
    "random:size=32,count=200",
    "random:size=32,count=100,pairs=true",
    "speckle:size=32,count=100,sets=4",
    "stone:size=32,count=256,sets=4",
)


def harmless(options):
    yield "Faultless recordings", "Number", "With a repair", "Worst MSE over `--as-recorded`"
    tally, cameras = {}, {}
    for seed in range(first := 1000 * (options.split == "test"), first + options.recordings):
        rng = np.random.default_rng(seed)
        spec, frames = PLAIN_RIGS[seed % len(PLAIN_RIGS)], int(rng.choice([1, 4, 8, 16]))
        schedule = load_patterns(spec)
        scenes = plain_scenes(rng, schedule.shape[0], frames)
        scene = scenes[kind := list(scenes)[rng.integers(len(scenes))]]().clip(0).astype(np.float32)
        light = {"snr": (20, 40, 66, None)[rng.integers(4)]}
        if rng.random() < 0.3 and not schedule.operator.signed:
            light = {"detector": "spad", "photons": rng.choice([0.5, 5, 100, 3000])}
        more = {"lost": rng.choice([0, 0, 0, 0.05]), "seed": seed}
        more["timing"] = "sequential" if rng.random() < 0.25 and "snr" in light else "frozen"
        made = dynghost.simulate(scene + 1e-6 * ("photons" in light), spec, **light, **more)
        key = spec, light.get("detector", "analog")
        if key not in cameras:
            cameras[key] = dynghost.Reconstructor(spec, options.method, detector=key[1])
        ratio, job = 1.0, cameras[key].job(made.buckets)
        if job.repairs:  # Without one, the buckets go to the method untouched.
            both = (dynghost.reconstruct(made.buckets, spec, options.method, detector=key[1], as_recorded=off) for off in (False, True))
            lamp = np.nanmean(made.buckets) / schedule.forward(torch.from_numpy(scene)).mean() / 0.7 if "photons" in light else 1
            ours, theirs = (error(result, scene * float(lamp)) for result in both)
            ratio = ours / theirs
        if options.verbose and (job.repairs or job.warnings):
            print(seed, spec, kind, frames, light, more, f"{ratio:.3f}", [(r.kind.name, r.detail[:40]) for r in job.repairs], [w[:60] for w in job.warnings], flush=True)
        tally.setdefault(kind, []).append((bool(job.repairs), ratio))
    for kind, rows in [*sorted(tally.items()), ("All", sum(tally.values(), []))]:
        repaired, ratios = zip(*rows, strict=True)
        yield kind, len(rows), sum(repaired), f"{max(ratios):.3f}"


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (mended, harmless)}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--method", default="gp")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--recordings", type=int, default=300)
    arguments.add_argument("--verbose", action="store_true")
    run(PARTS, arguments.parse_args())
