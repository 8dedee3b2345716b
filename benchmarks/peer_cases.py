"""The cases of `peers.py`. Each has a smaller twin for validation, on which the peers are tuned.

A case has `patterns`, `window` and `buckets` for us, `arrays` for the peers, and an `error`.
"""

import numpy as np
import torch
from scipy.io import loadmat
from scipy.linalg import hadamard
from scipy.ndimage import gaussian_filter1d
from streams import CLIPS, LOST, SLOW, WINDOW, clip, held_out_error, predicted

import dynghost

SIDE = 128


class Case:
    window = None

    @staticmethod
    def in_words(error):
        return f"{error:.3g}"


class MovingMnist(Case):
    """Frame i mod 8 of sequence i is scored. The slow solvers get only those frames."""

    title = "Moving MNIST"
    ours = "default", "gp", "fista", "pinv"
    theirs = (
        "SPyRiT stored inverse",
        "DeepInverse least squares",
        "DeepInverse wavelets",
        "DeepInverse TV",
    )

    def __init__(self, data, validation):
        count, split = (4, "validation") if validation else (16, "test")
        made = dynghost.simulate("mnist", data=data, sequences=count, split=split)
        self.chosen = np.arange(count), np.arange(count) % 8
        self.patterns, self.buckets = made.patterns, made.buckets
        self.scored, self.truth = made.buckets[self.chosen], made.truth[self.chosen]

    def arrays(self, slow):
        buckets = self.scored if slow else np.concatenate(self.buckets)
        return {"patterns": self.patterns, "buckets": buckets.astype(np.float32)}

    def error(self, frames):
        if frames.size > self.truth.size:
            frames = frames.reshape(-1, 8, *self.truth.shape[1:])[self.chosen]
        return float(np.square(frames.clip(0, 1) - self.truth).mean())


class LongVideo(Case):
    """The error is the geometric mean of the clips' MSEs, which gives the mean of their PSNRs."""

    title = "Long video"
    patterns, clips = f"hadamard:size={SIDE},count=188,order=video", tuple(CLIPS)
    ours = "default", "tv3d", "gp", "pinv", "adjoint"
    theirs = "DeepInverse least squares", "DeepInverse 3-D TV"

    def __init__(self, data, validation):
        if validation:
            self.truth = clip(data / "validation" / "pendulum-and-cars.mp4", 100, 32)[None]
        else:
            self.truth = np.stack([clip(data / "video" / name, CLIPS[name]) for name in self.clips])
        made = (dynghost.simulate(truth, self.patterns, snr=50).buckets for truth in self.truth)
        self.buckets = np.stack(list(made)).astype(np.float32)

    def arrays(self, slow):
        """A pattern's place in Sylvester's matrix is its bucket of the scene made of all places."""
        rows = hadamard(SIDE, float)
        scene = torch.from_numpy(rows @ np.arange(SIDE**2).reshape(SIDE, SIDE) @ rows / SIDE**2)
        places = dynghost.operator(self.patterns)(scene.expand(self.truth.shape[1], -1, -1))
        return {"side": SIDE, "places": places.round().long().numpy(), "buckets": self.buckets}

    def error(self, frames):
        squares = np.square(frames.reshape(self.truth.shape).clip(0, 1) - self.truth)
        return float(np.exp(np.log(squares.mean((1, 2, 3))).mean()))

    @staticmethod
    def in_words(error):
        return f"{error:.3g} ({-10 * np.log10(error):.1f} dB)"


class CompleteSet(LongVideo):
    title = "Hadamard, all"
    patterns, clips = f"hadamard:size={SIDE}", ("bigbuckbunny.mp4",)
    ours, theirs = ("default", "gp", "pinv", "adjoint"), ("SPyRiT fast inverse",)


class PartOfASet(CompleteSet):
    title, patterns = "Hadamard, an eighth", f"hadamard:size={SIDE},count={SIDE**2 // 8}"


class MeasuredVideo(Case):
    """The twin is 16 frames of the kept buckets, of which it holds out another 5%."""

    title, window = "Measured video", WINDOW
    ours, theirs = ("default", "tv3d", "gp"), ("DeepInverse 3-D TV",)

    def __init__(self, data, validation):
        folder = data / "measured" / "stream"
        self.order = np.load(file := folder / f"order_{SIDE}.npz")
        self.patterns = f"stone:size={SIDE},order={file}"
        self.real = loadmat(folder / f"car_{SIDE}.mat")["data"].ravel().astype(float)
        draws = np.random.default_rng(0).random(len(self.real))
        self.kept, self.known = draws >= LOST, np.ones(len(draws), bool)
        if validation:
            part = slice(SIDE**2, 2 * SIDE**2)
            self.real, self.kept, self.known = (
                self.real[part],
                draws[part] >= 2 * LOST,
                self.kept[part],
            )
        self.buckets = np.where(self.kept, self.real, np.nan)

    def arrays(self, slow):
        """The peer has no model of drift, so it gets the buckets less their slow level."""
        smooth = [gaussian_filter1d(self.kept * b, SLOW) for b in (self.real, 1.0)]
        fast = self.buckets - smooth[0] / smooth[1]
        fast *= 0.1 * SIDE / np.nanstd(fast)  # For a scene with a picture's contrast.
        return {
            "side": SIDE,
            "places": np.resize(self.order["rows"], len(fast)).astype(int).reshape(-1, WINDOW),
            "pixels": self.order["pixels"].ravel().astype(int),
            "buckets": fast.reshape(1, -1, WINDOW).astype(np.float32),
        }

    def error(self, frames):
        prediction = predicted(frames.reshape(-1, SIDE, SIDE), self.patterns)
        return float(held_out_error(*(b[self.known] for b in (self.real, prediction, self.kept))))


CASES = {
    "mnist": MovingMnist,
    "complete": CompleteSet,
    "part": PartOfASet,
    "long": LongVideo,
    "measured": MeasuredVideo,
}
