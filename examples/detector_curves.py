"""Draw the mean and the variance of each detector's counts against the light.

python examples/detector_curves.py docs/detectors.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import torch

import dynghost

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
photons, dots = np.geomspace(0.1, 1e7, 300), np.geomspace(0.1, 1e7, 17)
for name, label in (("snspd", "SNSPD"), ("spad", "SPAD"), ("sipm", "SiPM")):
    counter = dynghost.detector(name)
    mean, variance = counter.response(torch.from_numpy(photons))[:2]
    counts = counter.sample(np.tile(dots, (50_000, 1)), seed=0)
    sampled = counts.mean(0), counts.var(0), counts.var(0) / counts.mean(0)
    for axes, curve, points in zip(
        (left, middle, right), (mean, variance, variance / mean), sampled, strict=True
    ):
        (line,) = axes.plot(photons, curve, label=label)
        axes.plot(dots, points, "o", color=line.get_color(), markersize=3)
left.set(ylabel="Mean count", yscale="log")
middle.set(ylabel="Variance of the count", yscale="log")
right.set(ylabel="Variance / mean (Poisson: 1)")
for axes in (left, middle, right):
    axes.set(xlabel="Photons arriving in 1 ms", xscale="log")
    axes.grid(alpha=0.3)
left.legend(title="Lines: equations\nDots: samples")
figure.savefig(sys.argv[1], dpi=100)
