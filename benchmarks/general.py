"""The default model against gp: on real video, on other rigs, and with time as it really is."""

import functools

import numpy as np
import torch
from common import header, parser, row, run, scores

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
    header(
        "MSE at 40 dB", "`gp --stills`", "`gp`", "`general`", "Against `gp`", "90% intervals hold"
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
        row(name, *(f"{e:.5f}" for e in errors), f"{errors[2] / errors[1] - 1:+.0%}", f"{held:.0%}")


def rigs(options):
    header("Patterns", "SNR, dB", "`gp`", "`general`")
    for spec, snr in RIGS:
        patterns = dynghost.make_patterns(spec)
        truth = np.concatenate(list(clips(options.data, (512, 512), 1).values()))
        truth = np.stack([resize(torch.from_numpy(frames), patterns.shape[1:]) for frames in truth])
        made = dynghost.simulate(truth, patterns, snr=snr)
        row(
            f"`{spec}`", snr or "none", *(f"{mse(c, made):.3g}" for c in cameras(options, patterns))
        )


def sets(options):
    header("MSE on real video, 50 dB", "`gp`", "`general`")
    truth = np.concatenate([sequences[1::2] for sequences in clips(options.data).values()])
    for count in (1, 8):
        made = dynghost.simulate(truth, f"speckle:sets={count}", snr=50)
        row(f"{count} set(s)", *(f"{mse(c, made):.5f}" for c in cameras(options, made.patterns)))


def timing(options):
    header("MSE, a digit at 8 px a frame, 50 dB", "`gp`", "`general`")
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
        row(name, *(f"{mse(camera, made):.5f}" for camera in both))


if __name__ == "__main__":
    PARTS = {"video": video, "rigs": rigs, "sets": sets, "timing": timing}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--model", default="general")
    arguments.add_argument("--split", default="test", help="of the digits")
    run(PARTS, arguments.parse_args())
