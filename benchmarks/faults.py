"""A rig's faults: what each costs once mended, and what the search costs where there is none."""

import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import parser, run
from matplotlib.figure import Figure
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter
from scipy.signal import max_len_seq
from streams import CLIPS, LOST, WINDOW, clip, held_out_error, predicted

import dynghost
from dynghost.patterns import load_patterns
from dynghost.pipeline.reconstruction import read_inputs

RIGS = {
    "Hadamard pairs": "hadamard:size=64,count=600,pairs=true",
    "Speckle": "speckle:size=64,count=400",
}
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
    "Inverted detector": lambda rng, count: {"inverted": True},
}
ALONE = tuple(FAULTS.values())
FAULTS["All together"] = lambda rng, count: {
    name: value for fault in ALONE for name, value in fault(rng, count).items()
}


def clips(options):
    """Real video, (16, 64, 64) each."""
    if options.split == "validation":
        file = options.data / "validation" / "pendulum-and-cars.mp4"
        return [clip(file, start, FRAMES, 64) for start in (20, 150, 300, 450)]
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
    yield "MSE over the faultless one's: median (worst)", *(f"{a}, {b}" for a, b in columns)
    cameras = {name: dynghost.Reconstructor(spec, options.method) for name, spec in RIGS.items()}
    cases = list(enumerate(clips(options) * options.repeats))
    plain = {
        (rig, kind, seed): error(
            cameras[rig](faulty(kinds[kind](v), RIGS[rig], seed)), kinds[kind](v)
        )
        for (rig, kind), (seed, v) in itertools.product(columns, cases)
    }
    for title, fault in FAULTS.items():
        cells = []
        for rig, kind in columns:
            camera, ratios = cameras[rig], []
            for seed, video in cases:
                scene, rng = kinds[kind](video), np.random.default_rng(seed)
                faults = fault(rng, camera.schedule.count)
                result = camera(faulty(scene, RIGS[rig], seed, **faults))
                ratios.append(error(result, scene) / plain[rig, kind, seed])
            cells.append(f"{np.median(ratios):.2f} ({max(ratios):.2f})")
        yield title, *cells


def streamed(options):
    """For `push` and the default method, on 8 moving frames. The clips take turns."""
    ways = {"`gp`, `push`": ("gp", True), "Default": (None, False), "Default, `push`": (None, True)}
    columns = list(itertools.product(RIGS, ways))
    yield "MSE over the faultless one's, on one clip", *(f"{a}, {b}" for a, b in columns)
    videos, plain = [video[:8] for video in clips(options)], {}
    cameras = {(rig, way): dynghost.Reconstructor(RIGS[rig], ways[way][0]) for rig, way in columns}

    def mse(rig, way, number, seed, **faults):
        camera, video = cameras[rig, way], videos[number]
        buckets = faulty(video, RIGS[rig], seed, **faults)
        if not ways[way][1]:
            return error(camera(buckets), video)
        camera.reset()
        frames = np.stack([camera.push(row).frames for row in buckets])
        # A late trace completes each frame at the push that has its last buckets, or the next.
        return min(np.square(frames[2:] - video[k : k + 6]).mean() for k in (1, 2))

    for seed, (title, fault) in enumerate(FAULTS.items()):
        cells, number = [], seed % len(videos)
        for column in columns:
            if (column, number) not in plain:
                plain[column, number] = mse(*column, number, seed)
            faults = fault(np.random.default_rng(seed), cameras[column].schedule.count)
            cells.append(f"{mse(*column, number, seed, **faults) / plain[column, number]:.2f}")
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
        return 0.2 * drawn("mixed") + 0.8 * (t == frames // 2) * (other + drawn("mixed")) / 2

    return {
        "Textures and shapes": lambda: drawn(rng.choice(["mixed", "shapes"])),
        "Points": points,
        "Stripes": stripes,
        "Flashes": flash,
        "Cuts": lambda: np.where(
            t < frames // 2, drawn("mixed"), drawn("mixed", seed=int(rng.integers(99)))
        ),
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
    "cyclic",
    "sliding",
)


def plain_patterns(name):
    """A spec, or patterns that are each the one before, moved by a pixel."""
    if name == "cyclic":
        row = max_len_seq(8)[0]
        return np.stack([np.roll(row, k).reshape(15, 17) for k in range(255)]) * 1.0
    if name == "sliding":
        field = gaussian_filter(np.random.default_rng(0).normal(size=(2, 32, 332)), (0, 1, 1))
        mask = np.square(field).sum(0)
        return np.stack([mask[:, k : k + 32] for k in range(300)]) / mask.max()
    return name


def harmless(options):
    yield "Faultless recordings", "Number", "With a repair", "Worst MSE over `--as-recorded`"
    tally, cameras = {}, {}
    for seed in range(first := 2000 * (options.split == "test"), first + options.recordings):
        rng = np.random.default_rng(seed)
        name, frames = PLAIN_RIGS[seed % len(PLAIN_RIGS)], int(rng.choice([1, 4, 8, 16]))
        schedule = load_patterns(spec := plain_patterns(name))
        scenes = plain_scenes(rng, schedule.shape[1], frames)
        scene = scenes[kind := list(scenes)[rng.integers(len(scenes))]]().clip(0).astype(np.float32)
        scene = scene[:, : schedule.shape[0]]
        light = {"snr": (20, 40, 66, None)[rng.integers(4)]}
        if rng.random() < 0.3 and not schedule.operator.signed:
            light = {"detector": "spad", "photons": rng.choice([0.5, 5, 100, 3000])}
        more = {"lost": rng.choice([0, 0, 0, 0.05]), "seed": seed}
        more["timing"] = "sequential" if rng.random() < 0.25 and "snr" in light else "frozen"
        made = dynghost.simulate(scene, spec, **light, **more)
        key = name, light.get("detector", "analog")
        if key not in cameras:
            cameras[key] = dynghost.Reconstructor(spec, options.method, detector=key[1])
        ratio, job = 1.0, cameras[key].job(made.buckets)
        if job.repairs:  # Without one, the buckets go to the method untouched.
            both = (
                dynghost.reconstruct(made, method=options.method, as_recorded=off)
                for off in (False, True)
            )
            ours, theirs = (error(result, scene) for result in both)
            ratio = ours / theirs
            print(seed, name, kind, frames, light, more, ratio, *job.repairs, file=sys.stderr)
        tally.setdefault(kind, []).append((bool(job.repairs), ratio))
    for kind, rows in [*sorted(tally.items()), ("All", [*itertools.chain(*tally.values())])]:
        repaired, ratios = zip(*rows, strict=True)
        yield kind, len(rows), sum(repaired), f"{max(ratios):.3f}"


def searching(options):
    yield "Faultless recording", "CPU seconds of the command", "With `--as-recorded`", "Added"
    cases = [(spec, frames) for spec in RIGS.values() for frames in (1, 16, 500)]
    cases += [(f"hadamard:size={size},pairs=true", 1) for size in (256, 512)]
    cases.append(("hadamard:size=128,order=video", 64))
    for spec, frames in cases:
        made = dynghost.simulate("mixed", spec, snr=SNR, frames=frames, speed=0.2)
        with tempfile.TemporaryDirectory() as folder:
            np.save(buckets := Path(folder, "buckets.npy"), made.buckets)
            words = [sys.executable, "-m", "dynghost", "reconstruct", buckets, "--patterns", spec]
            words += ["--method", options.method, "-o", Path(folder, "frames.npy")]
            times = [
                [cpu_seconds(words), cpu_seconds([*words, "--as-recorded"])]
                for _ in range(options.repeats)
            ]
        ours, plain = map(statistics.median, zip(*times, strict=True))
        yield (
            f"`{spec}`, {frames} frame{'s' * (frames > 1)}",
            f"{ours:.2f}",
            f"{plain:.2f}",
            f"{ours / plain - 1:.0%}",
        )


def cpu_seconds(words):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(words, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def found(options):
    """With no repair, the buckets reach the method as they were, so the error is the same."""
    yield "Measured set", "Repairs", "Held-out error", "With `--as-recorded`"
    root = options.data / "measured"
    blocks = {"patterns": root / "blocks" / "phi_0_10_1089.mat", "shape": "33x33", "stills": True}
    cases = [(file, blocks) for file in root.glob("blocks/*cs_meas*")]
    for file in root.glob("photon-counts/*.npy"):
        side = 16 if "_256_" in file.name else 32
        cases.append((file, {"patterns": f"hadamard:size={side},order=natural,pairs=true"}))
    cases += [(f, {"patterns": "hadamard:size=64,order=table"}) for f in root.glob("quantum/*.txt")]
    for file, column in itertools.product(root.glob("phase-steps/*.csv"), (2, 3, 4)):
        cases.append((file, {"patterns": "hadamard:size=32,order=natural", "column": column}))
    for file, how in sorted(cases, key=lambda case: case[0]):
        repairs = read_inputs(file, method=options.method, **how).job().repairs
        name = f"{file.parent.name}/{file.stem}" + f", column {how.get('column')}" * (
            "column" in how
        )
        yield name, "; ".join(repairs) or "None", "", ""
    for file in sorted(root.glob("stream/*.mat")):
        buckets, size = loadmat(file)["data"].ravel().astype(float), file.stem[-3:]
        spec = f"stone:size={size},order={file.parent / f'order_{size}.npz'}"
        kept = np.random.default_rng(0).random(len(buckets)) >= LOST
        stream, how = np.where(kept, buckets, np.nan), {"method": options.method, "window": WINDOW}
        repairs, errors = read_inputs(stream, spec, **how).job().repairs, ["", ""]
        for off in (False, True) if repairs else ():
            frames = dynghost.reconstruct(stream, spec, as_recorded=off, **how).frames
            errors[off] = f"{held_out_error(buckets, predicted(frames, spec), kept):.4f}"
        yield f"stream/{file.stem}", "; ".join(repairs) or "None", *errors


def picture(options):
    """Of the clip whose licence asks only for credit."""
    yield "MSE", "As recorded", "Mended"
    video = clip(options.data / "video" / "bigbuckbunny.mp4", 30, 4, 64)
    pairs, speckle = RIGS.values()
    cases = {
        "no fault": (pairs, {}),
        "--start 2": (pairs, {"start": 2}),
        "--missed 1": (pairs, {"missed": 1}),
        "--lag 0.3": (pairs, {"lag": 0.3}),
        "--spikes 0.003": (pairs, {"spikes": 0.003}),
        "--dead 1": (pairs, {"dead": 1}),
        "--complements-first": (pairs, {"complements_first": True}),
        "order=cake": (f"{pairs},order=cake", {}),
        "speckle, no fault": (speckle, {}),
        "--drift 0.03": (speckle, {"drift": 0.03}),
        "--hum 0.01": (speckle, {"hum": 0.01}),
        "--inverted": (speckle, {"inverted": True}),
    }
    figure = Figure((9, 6.9), layout="constrained")
    axes = figure.subplots(4, 6).reshape(2, 2, 6).transpose(0, 2, 1).reshape(-1, 2)
    for (title, (spec, faults)), both in zip(cases.items(), axes, strict=True):
        scene = video[-1:] if "drift" in faults else video
        buckets, said = faulty(scene, spec, 1, **faults), spec.removesuffix(",order=cake")
        results = [
            dynghost.reconstruct(buckets, said, "gp", as_recorded=off) for off in (True, False)
        ]
        for panel, result, name in zip(both, results, ("as recorded", "mended"), strict=True):
            panel.imshow(result.frames[-1], cmap="gray", vmin=0, vmax=1)
            panel.set(xticks=[], yticks=[], ylabel=name * panel.get_subplotspec().is_first_col())
        both[0].set_title(title, fontsize=9)
        yield title, *(f"{error(result, scene):.4f}" for result in results)
    figure.savefig(options.output / "faults.png", dpi=90)


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (mended, streamed, harmless, searching, found, picture)}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--method", default="gp")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--recordings", type=int, default=300)
    run(PARTS, arguments.parse_args())
