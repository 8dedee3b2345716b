"""Long streams of buckets: measured video, real clips under changing patterns, and large stills."""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import parser, process, run
from PIL import Image
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter1d

import dynghost
from dynghost import metrics
from dynghost.files.pictures import read_pictures
from dynghost.patterns import load_patterns

METHODS = {"tv3d": {"method": "admm", "basis": "tv3d"}, "gp": {"method": "gp"}, "default": {}}
RECORDINGS = "car_128", "hand_128", "hand_256"
WINDOW, LOST, SLOW = 1024, 0.05, 150
CLIPS = {
    "car-detection.mp4": 50,
    "bottle-detection.mp4": 440,
    "bigbuckbunny.mp4": 30,
    "thermal-hedgehog.tif": 40,
}
SCHEDULES = {
    "One Hadamard set": "hadamard:size=128,count=188",
    "Hadamard, `order=video`": "hadamard:size=128,count=188,order=video",
    "Cosine, `order=video`": "cosine:size=128,count=188,order=video",
}


def predicted(frames, spec):
    """Every bucket, from the frames interpolated linearly to its time."""
    schedule, frames = load_patterns(spec).windowed(WINDOW), torch.from_numpy(frames).double()
    places = np.arange(len(frames))
    before, own, after = (
        schedule.forward(frames[(places + shift).clip(0, places[-1])]).numpy()
        for shift in (-1, 0, 1)
    )
    delay = (np.arange(WINDOW) + 0.5) / WINDOW - 0.5
    return (own + abs(delay) * (np.where(delay < 0, before, after) - own)).ravel()


def held_out_error(buckets, prediction, kept):
    """On the lost buckets, over their own RMS: less a slow level, and with one gain fitted."""
    weight = gaussian_filter1d(kept * 1.0, SLOW)
    real, ours = (b - gaussian_filter1d(b * kept, SLOW) / weight for b in (buckets, prediction))
    gain = real[kept] @ ours[kept] / (ours[kept] @ ours[kept])
    return np.linalg.norm((real - gain * ours)[~kept]) / np.linalg.norm(real[~kept])


def measured(options):
    yield "Recording", "Method", "Held-out error", "Seconds", "Peak GB"
    source = options.data / "measured" / "stream"
    for name in options.recordings:
        buckets, size = loadmat(source / f"{name}.mat")["data"].ravel().astype(float), name[-3:]
        spec = f"stone:size={size},order={source / f'order_{size}.npz'}"
        kept = np.random.default_rng(0).random(len(buckets)) >= LOST
        for method in options.methods:
            with tempfile.TemporaryDirectory() as folder:
                stream, frames = Path(folder, "buckets.npy"), Path(folder, "frames.npy")
                np.save(stream, np.where(kept, buckets, np.nan))
                words = [f"--{option}={value}" for option, value in METHODS[method].items()]
                words += ["--patterns", spec, "--window", WINDOW, "-o", frames]
                _, taken, peak = process(
                    sys.executable, "-m", "dynghost", "reconstruct", stream, *words
                )
                error = held_out_error(buckets, predicted(np.load(frames), spec), kept)
            yield name, f"`{method}`", f"{error:.3f}", f"{taken:.1f}", f"{peak:.2f}"


def clip(file, start, frames=64, size=128):
    """The central square in grey, reduced by Lanczos. Counts are stretched over [0, 1]."""
    pictures = np.stack(list(itertools.islice(read_pictures(file), start, start + frames)))
    height, width = pictures.shape[1:]
    side = min(height, width)
    squares = pictures[:, (height - side) // 2 :, (width - side) // 2 :][:, :side, :side]
    images = (Image.fromarray(square.astype(np.float32)) for square in squares)
    small = np.stack([image.resize((size, size), Image.Resampling.LANCZOS) for image in images])
    low, high = (0, 255) if pictures.dtype == np.uint8 else np.percentile(small, [1, 99.95])
    return ((small - low) / (high - low)).clip(0, 1)


def psnr(frames, truth):
    return metrics.psnr(np.square(frames.clip(0, 1) - truth).mean())


def long(options):
    yield "PSNR, dB", "Method", *(name.split(".")[0] for name in CLIPS), "Mean", "ms a frame"
    clips = [clip(options.data / "video" / name, start) for name, start in CLIPS.items()]
    shown = [np.stack(clips)]
    for title, spec in SCHEDULES.items():
        made = [dynghost.simulate(truth, spec, snr=50).buckets for truth in clips]
        for method in options.methods:
            camera, start = dynghost.Reconstructor(spec, **METHODS[method]), time.perf_counter()
            found = np.stack([camera(buckets).frames for buckets in made])
            each = 1e3 * (time.perf_counter() - start) / sum(map(len, made))
            decibels = np.array([psnr(*pair) for pair in zip(found, clips, strict=True)])
            if method == "default" and title in list(SCHEDULES)[:2]:
                shown.append(found)
            cells = (f"{value:.1f}" for value in (*decibels, decibels.mean()))
            yield title, f"`{method}`", *cells, f"{each:.0f}"
    # Of the two clips whose licence asks only for credit, and which hold the most detail.
    sheet = np.block([[frames[k, 32] for frames in shown] for k in (1, 2)])
    picture = Image.fromarray((255 * sheet.clip(0, 1)).round().astype(np.uint8))
    picture.resize([2 * side for side in picture.size], Image.Resampling.NEAREST).save(
        options.output / "long.png"
    )


def pushed(options):
    yield "PSNR of frames 32 to 63, dB", "Offline", "`push`", "ms a `push`"
    clips = [clip(options.data / "video" / name, start) for name, start in CLIPS.items()]
    for title, spec in list(SCHEDULES.items())[1:]:
        camera, scores = dynghost.Reconstructor(spec), []
        for truth in clips:
            buckets, start = dynghost.simulate(truth, spec, snr=50).buckets, time.perf_counter()
            live = camera.reset() or [camera.push(row).frames for row in buckets]
            each = 1e3 * (time.perf_counter() - start) / len(live)
            both = camera(buckets).frames, np.stack(live)
            scores.append([*(psnr(frames[32:], truth[32:]) for frames in both), each])
        yield title, *(f"{value:.1f}" for value in np.mean(scores, 0))


def stills(options):
    yield "PSNR, dB", "`pinv`", "`gp`", "`general`"
    files = sorted((options.data / "set11").iterdir())
    pictures = [np.asarray(Image.open(file).convert("L"))[None] / 255 for file in files]
    for family in ("hadamard", "cosine"):
        scores = []
        for truth in pictures:
            spec = f"{family}:size={truth.shape[1]},count={round(truth.size / 10)}"
            made = dynghost.simulate(truth, spec)
            found = (dynghost.reconstruct(made, method=m) for m in ("pinv", "gp", "unrolled"))
            scores.append([psnr(result.frames, truth) for result in found])
        yield f"`{family}`", *(f"{value:.1f}" for value in np.mean(scores, 0))


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (measured, long, pushed, stills)}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments.add_argument("--recordings", nargs="+", choices=RECORDINGS, default=RECORDINGS)
    run(PARTS, arguments.parse_args())
