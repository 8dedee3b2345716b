"""The paper's benchmark: 188 fibre patterns, 256×256, sequences of 8 frames of test digits."""

import functools

import numpy as np
import torch
from common import header, parser, row, run, scores, with_intervals

import dynghost
from dynghost.detectors import Acquisition

PATTERNS = "fibre:count=188,size=256,seed=0"
CONDITIONS = {
    "30 dB": {"snr": 30},
    "20 dB": {"snr": 20},
    "10 dB": {"snr": 10},
    "Half the buckets lost": {"lost": 0.5},
    "SNSPD, n̄ = 100": {"detector": "snspd", "photons": 100},
    "SPAD, n̄ = 100": {"detector": "spad", "photons": 100},
    "SiPM, n̄ = 100": {"detector": "sipm", "photons": 100},
}


@functools.cache
def clean(data, sequences, split):
    return dynghost.simulate("mnist", PATTERNS, data=data, sequences=sequences, split=split)


def measured(options, model, detector="analog", **conditions):
    """The scores of a method or model. It is told the detector, but not an analog one's noise."""
    made = clean(options.data, options.sequences, options.split)
    light = torch.from_numpy(made.buckets)
    lamp, acquisition = Acquisition(dynghost.detector(detector), **conditions).settle(light)
    buckets = acquisition.measure(light * lamp, torch.Generator().manual_seed(0)).numpy()
    chosen = {"method": model} if model in ("dgi", "pinv", "gp") else {"model": model}
    camera = dynghost.Reconstructor(made.patterns * lamp, detector=detector, **chosen)
    return scores(camera, buckets, made.truth)


def baselines(options):
    made = clean(options.data, options.sequences, options.split)
    mean = dynghost.simulate(
        "mnist", "random:count=1", data=options.data, sequences=200, split="train"
    )

    def constant(image):
        return lambda buckets: np.broadcast_to(image, (*buckets.shape[:2], 256, 256))

    def stretched(camera, buckets):
        frames = camera(buckets).frames
        frames -= frames.min((-2, -1), keepdims=True)
        return frames / frames.max((-2, -1), keepdims=True)

    methods = {"black frame": constant(0.0), "mean image": constant(mean.truth.mean((0, 1)))}
    for name in ("dgi", "pinv"):
        camera = dynghost.Reconstructor(made.patterns, name)
        methods[f"`{name}`, stretched"] = functools.partial(stretched, camera)
    header("No noise", "MSE", "SSIM")
    for name, method in methods.items():
        row(name, *with_intervals(scores(method, made.buckets, made.truth)))


def no_noise(options):
    header("No noise", "MSE", "SSIM")
    for model in options.models:
        row(f"`{model}`", *with_intervals(measured(options, model)))


def noise(options):
    for model in options.models:
        header(f"`{model}`", "MSE", "SSIM")
        for name, conditions in CONDITIONS.items():
            row(name, *with_intervals(measured(options, model, **conditions)))


def photons(options):
    header("SNSPD", "n̄", "MSE", "SSIM")
    for model in options.models:
        for count in (100, 1000):
            row(
                f"`{model}`",
                count,
                *with_intervals(measured(options, model, "snspd", photons=count)),
            )


if __name__ == "__main__":
    PARTS = {"baselines": baselines, "no-noise": no_noise, "noise": noise, "photons": photons}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--models", nargs="+", default=["digits"], help="methods, models, files")
    arguments.add_argument("--sequences", type=int, default=500)
    arguments.add_argument("--split", default="test", help="validation, for tuning")
    run(PARTS, arguments.parse_args())
