"""One method of `peers.py`: prepared, tuned and timed. It runs in either venv."""

import json
import sys
import time
from importlib import metadata

import numpy as np
import torch


def ours(data, method, iterations=None):
    import dynghost

    camera = dynghost.Reconstructor(
        data["patterns"], method, iterations=iterations and int(iterations)
    )
    buckets = data["buckets" if camera.method.frame_by_frame else "sequences"]
    settings = (
        f"{iterations} iterations"
        if iterations
        else ""
        if buckets.ndim == 2
        else "8 frames at a time"
    )
    return lambda: camera(buckets).frames, settings


def spyrit(data):
    """The quicker of its stored inverse on all frames at once, and on one after another."""
    from spyrit.core.inverse import PseudoInverse
    from spyrit.core.meas import Linear

    matrix = torch.from_numpy(data["patterns"]).flatten(1)
    inverse = PseudoInverse(Linear(matrix, meas_shape=(256, 256)), store_H_pinv=True, rcond=1e-6)
    buckets = torch.from_numpy(data["buckets"]).float()
    ways = [lambda: inverse(buckets), lambda: torch.stack([inverse(row) for row in buckets])]
    return min(ways, key=lambda way: timed(way)[1]), f"{metadata.version('spyrit')}, stored inverse"


def deepinverse(data, kind):
    import deepinv
    from deepinv import optim

    matrix = torch.from_numpy(data["patterns"]).flatten(1)
    norm = torch.linalg.eigvalsh(matrix @ matrix.T)[-1].sqrt()
    matrix = matrix / norm
    physics = deepinv.physics.LinearPhysics(
        A=lambda x: x.flatten(1) @ matrix.T, A_adjoint=lambda y: (y @ matrix).view(-1, 1, 256, 256)
    )
    buckets, tuning = (
        torch.from_numpy(data[name]).float() / norm for name in ("buckets", "tuning")
    )

    def solve(y, setting):
        if kind == "least-squares":
            return physics.A_dagger(y, max_iter=setting, tol=1e-7)[:, 0]
        prior = (
            optim.WaveletPrior(level=4, wv="db4")
            if kind == "wavelets"
            else optim.TVPrior(n_it_max=5)
        )
        fista = optim.FISTA(optim.L2(), prior, lambda_reg=setting, stepsize=1.0, max_iter=200)
        zeros = torch.zeros(len(y), 1, 256, 256)
        return fista(y, physics, init=(zeros, zeros))[:, 0]

    def error(setting):
        return np.mean((solve(tuning, setting).clamp(0, 1).numpy() - data["goal"]) ** 2)

    choices = {
        "least-squares": (20, 60, 180),
        "wavelets": (0.007, 0.02, 0.06),
        "tv": (3e-4, 1e-3, 3e-3, 1e-2),
    }
    best = min(choices[kind], key=error)
    words = f"{best} iterations" if kind == "least-squares" else f"200 of FISTA, weight {best}"
    return lambda: torch.cat(
        [solve(part, best) for part in buckets.split(8)]
    ), f"{deepinv.__version__}, {words}"


def timed(job):
    """The result, and the least time of as many runs as fit in two seconds."""
    times = []
    while sum(times) < 2:
        start = time.perf_counter()
        frames = np.asarray(job())
        times.append(time.perf_counter() - start)
    return frames, min(times)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    folder, (name, *rest) = sys.argv[1], sys.argv[2].split()
    data = dict(np.load(f"{folder}/in.npz"))
    makers = {"SPyRiT": lambda: spyrit(data), "DeepInverse": lambda: deepinverse(data, *rest)}
    job, settings = makers.get(name, lambda: ours(data, name, *rest))()
    frames, taken = timed(job)
    np.save(f"{folder}/out.npy", frames)
    print(json.dumps({"ms": 1e3 * taken * 65536 / frames.size, "settings": settings}))
