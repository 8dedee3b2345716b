"""The default model against gp: on real video, on other rigs, and with time as it really is."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import parser, run, scores

import dynghost
from dynghost.scenes.base import resize
from dynghost.scenes.clips import read_clip

RIGS = [
    ("random:count=40,size=16", 50),
    ("random:count=400,size=32", None),
    ("hadamard:count=256,size=64", 40),
    ("hadamard:count=1024,size=96x160", 60),
    ("random:count=1024,size=128", None),
    ("speckle:count=60,size=120x200", 30),
    ("fibre:count=188,size=256", None),
    ("speckle:count=400,size=512", 50),
    ("random:count=4096,size=96", 70),
    ("hadamard:size=64", None),
]


@functools.cache
def clips(data, shape=(256, 256), each=8):
    """For each clip, sequences of 8 frames spread over its length."""
    found = {}
    for file in sorted((data / "video").iterdir()):
        clip = read_clip(file, shape).numpy()
        starts = ((np.arange(each) + 0.5) / each * (len(clip) - 8)).astype(int)
        found[file.stem] = np.stack([clip[start : start + 8] for start in starts])
    return found


def cameras(options, patterns):
    return [
        dynghost.Reconstructor(patterns, "gp"),
        dynghost.Reconstructor(patterns, model=options.model),
    ]


def mse(camera, made):
    return scores(camera, made.buckets, made.truth)["mse"].mean()


def video(options):
    patterns = dynghost.make_patterns("speckle")
    gp, ours = cameras(options, patterns)
    yield (
        "MSE at 40 dB",
        "`gp --stills`",
        "`gp`",
        "`general`",
        "Against `gp`",
        "90% intervals hold",
    )
    table = {}
    for name, truth in clips(options.data).items():
        made = dynghost.simulate(truth, patterns, snr=40)
        result = ours(made.buckets)
        held = np.mean(abs(result.frames - truth) <= 1.645 * result.std)
        stills = mse(functools.partial(gp, stills=True), made)
        table[name] = stills, mse(gp, made), dynghost.evaluate(result, made)["mse"], held
    table["all"] = np.mean(list(table.values()), 0)
    for name, (*errors, held) in table.items():
        yield (
            name,
            *(f"{e:.5f}" for e in errors),
            f"{errors[2] / errors[1] - 1:+.0%}",
            f"{held:.0%}",
        )


def rigs(options):
    yield "Patterns", "SNR, dB", "`gp`", "`general`"
    for spec, snr in RIGS:
        patterns = dynghost.make_patterns(spec)
        truth = np.concatenate(list(clips(options.data, (512, 512), 1).values()))
        truth = np.stack([resize(torch.from_numpy(frames), patterns.shape[1:]) for frames in truth])
        made = dynghost.simulate(truth, patterns, snr=snr)
        yield (
            f"`{spec}`",
            snr or "none",
            *(f"{mse(c, made):.3g}" for c in cameras(options, patterns)),
        )


def sets(options):
    yield "MSE on real video, 50 dB", "`gp`", "`general`"
    truth = np.concatenate([sequences[1::2] for sequences in clips(options.data).values()])
    for count in (1, 8):
        made = dynghost.simulate(truth, f"speckle:sets={count}", snr=50)
        yield f"{count} set(s)", *(f"{mse(c, made):.5f}" for c in cameras(options, made.patterns))


def timing(options):
    yield "MSE, a digit at 8 px a frame, 50 dB", "`gp`", "`general`"
    scene = {"data": options.data, "sequences": 30, "motion": "linear", "speed": 8, "snr": 50}
    both = cameras(options, "fibre")
    for name, taken, assumed in (
        ("frozen frames", "frozen", "auto"),
        ("sequential", "sequential", "auto"),
        ("sequential, with `--timing frozen`", "sequential", "frozen"),
    ):
        made = dynghost.simulate("mnist", "fibre", timing=taken, split=options.split, **scene)
        for camera in both:
            camera.timing = assumed
        yield name, *(f"{mse(camera, made):.5f}" for camera in both)


def offset(options):
    yield "Patterns", "Correlation, `gp`", "`general`", "Offsets found where there is none"
    for scenes, spec in (
        ("mnist", "fibre"),
        ("mixed", "speckle"),
        ("mixed", "random:size=32,count=300"),
        ("mixed", "hadamard:size=32,count=256"),
    ):
        made = dynghost.simulate(scenes, spec, snr=40, sequences=8, data=options.data)
        worst, false = [], 0
        for camera in cameras(options, made.patterns):
            pairs = [(camera(b), camera(b + 0.3 * abs(b).mean())) for b in made.buckets]
            worst.append(
                min(np.corrcoef(a.frames.ravel(), b.frames.ravel())[0, 1] for a, b in pairs)
            )
            false += sum(plain.offset != 0 for plain, _ in pairs)
        yield f"`{spec}`, on {scenes}", *(f"{value:.3f}" for value in worst), false


def push(options):
    yield "`general`", "Offline", "`push`", "`push` with `hurry`"
    videos = [
        read_clip(file, (256, 256), 64) for file in sorted((options.data / "video").iterdir())
    ]
    digits = {
        "data": options.data,
        "sequences": 12,
        "frames": 64,
        "motion": "random-walk",
        "speed": 8,
    }
    for name, made in (
        ("Real video", dynghost.simulate(np.stack(videos), "speckle", snr=30)),
        ("Digits", dynghost.simulate("mnist", snr=30, split=options.split, **digits)),
    ):
        camera = dynghost.Reconstructor(made.patterns, model=options.model)

        def pushed(sequences, hurry, camera=camera):
            return [
                camera.reset() or [camera.push(b, hurry=hurry).frames for b in s] for s in sequences
            ]

        errors = [mse(functools.partial(pushed, hurry=hurry), made) for hurry in (False, True)]
        offline = mse(camera, made)
        yield name, f"{offline:.5f}", *(f"{e:.5f} ({e / offline - 1:+.0%})" for e in errors)


def blocks(options):
    script = Path(__file__).parent.parent / "examples" / "blocks.py"
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, script, "--data", options.data, "-o", folder, "--steps", "1500"]
        words += ["--every", "3"]
        lines = subprocess.check_output(words, text=True).splitlines()
    return (line.strip("| ").split(" | ") for line in lines if line.startswith("| "))


def counts(options):
    short, long = sorted((options.data / "measured" / "photon-counts").glob("240321*"))
    spec = "hadamard:size=32,order=natural,pairs=true"
    goal, methods = (
        dynghost.reconstruct(long, spec, "pinv").frames.ravel(),
        ("pinv", "gp", "unrolled"),
    )
    found = (dynghost.reconstruct(short, spec, method).frames.ravel() for method in methods)
    yield "", *methods
    yield "Correlation", *(f"{np.corrcoef(goal, frames)[0, 1]:.3f}" for frames in found)


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (video, rigs, sets, timing, offset, push, blocks, counts)}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--model", default="general")
    arguments.add_argument("--split", default="test", help="of the digits")
    run(PARTS, arguments.parse_args())
