"""The peers of `peers.py`, in their own venv.

It is given a folder with a case's arrays and a method's name. For each line of settings on its
input it writes the frames into that folder, and answers with the time that they took.
"""

import json
import math
import sys
import time
from functools import reduce
from importlib import metadata

import numpy as np
import torch
from scipy.linalg import hadamard


def timed(job, patience):
    """The result, and the least time of as many runs as begin within `patience` seconds."""
    times = []
    while not times or sum(times) < patience:
        start = time.perf_counter()
        frames = job()
        times.append(time.perf_counter() - start)
    return np.asarray(frames), min(times)


def quickest(*jobs):
    return min(jobs, key=lambda job: timed(job, 0.2)[1])


def spyrit_stored(case):
    """On all frames at once, or on one after another."""
    from spyrit.core.inverse import PseudoInverse
    from spyrit.core.meas import Linear

    patterns, buckets = case["patterns"], case["buckets"]
    rig = Linear(patterns.flatten(1), meas_shape=patterns.shape[1:])
    inverse = PseudoInverse(rig, store_H_pinv=True, rcond=1e-6)
    return quickest(lambda: inverse(buckets), lambda: torch.stack([inverse(b) for b in buckets]))


def spyrit_hadamard(case):
    """Its rows are in the order of their sign changes, and are measured in falling `order`."""
    from spyrit.core.meas import HadamSplit2d

    side, places, buckets = int(case["side"]), case["places"][0], case["buckets"][0]
    changes = torch.from_numpy(np.count_nonzero(np.diff(hadamard(side)), axis=1))
    order = torch.zeros(side, side)
    order[changes[places // side], changes[places % side]] = torch.arange(len(places), 0.0, -1)
    rig = HadamSplit2d(side, len(places), order)
    return lambda: rig.fast_pinv(buckets)


def orthonormal(case):
    """A physics with orthonormal rows, on which its solvers are quickest, and buckets to match.

    Written-out patterns go through their SVD. Transforms are matrix products, which are quicker
    than DeepInverse's own Hadamard transform.
    """
    from deepinv.physics import LinearPhysics

    buckets = case["buckets"]
    if "patterns" in case:
        shape = -1, 1, *case["patterns"].shape[1:]
        u, sizes, v = torch.linalg.svd(case["patterns"].flatten(1).double(), full_matrices=False)
        v, mixing = v.float().contiguous(), (u / sizes).float()
        physics = LinearPhysics(lambda x: x.flatten(1) @ v.T, lambda y: (y @ v).view(shape))
        return physics, lambda: buckets @ mixing

    side, seen, pixels = int(case["side"]), ~buckets.isnan(), case.get("pixels")
    places = case["places"].expand_as(buckets)
    if pixels is None:
        down = across = torch.from_numpy(hadamard(side)).float() / math.sqrt(side)
    else:  # STOne
        kernel, digits = 0.5 - torch.eye(4).flip(0), side.bit_length() - 1
        down, across = (reduce(torch.kron, [kernel] * ((digits + k) // 2)) for k in (0, 1))
        sources = pixels.argsort()

    def transform(values):
        return (down @ (values.unflatten(-1, (len(down), -1)) @ across)).flatten(-2)

    def forward(video):
        flat = video[:, 0].flatten(-2)
        flat = flat if pixels is None else flat.gather(-1, sources.expand_as(flat))
        return transform(flat).gather(-1, places[: len(flat)]) * seen[: len(flat)]

    def adjoint(rows):
        table = rows.new_zeros(*rows.shape[:2], side**2).scatter_(-1, places[: len(rows)], rows)
        flat = transform(table)
        flat = flat if pixels is None else flat.gather(-1, pixels.expand_as(flat))
        return flat.unflatten(-1, (side, side))[:, None]

    return LinearPhysics(forward, adjoint), lambda: buckets.nan_to_num() / side


def deepinverse(case, kind):
    """From settings to a job."""
    from deepinv import optim
    from deepinv.models import TVDenoiser

    physics, whitened = orthonormal(case)
    floor = None if "pixels" in case else 0.0  # The measured video comes without its level.

    class Fit(optim.L2):
        """In the closed forms that orthonormal rows allow, and held to one sign."""

        def grad(self, x, y, physics, *_, **__):
            return physics.A_adjoint(physics.A(x) - y)

        def prox(self, x, y, physics, *_, gamma=1.0, **__):
            x = torch.sub(x, self.grad(x, y, physics), alpha=gamma / (1 + gamma))
            return x if floor is None else x.clamp_(min=floor)

    def without_cost(prior):
        prior.explicit_prior = False  # Or else each iteration would work out the cost too.
        return prior

    def least_squares():
        return physics.A_adjoint(whitened())[:, 0]

    def wavelets(weight, iterations):
        prior = without_cost(optim.WaveletPrior(level=4, wv="db4", clamp_min=floor))
        solver = optim.FISTA(Fit(), prior, lambda_reg=weight, stepsize=1.0, max_iter=iterations)
        start = physics.A_adjoint(y := whitened())
        return solver(y, physics, init=(start, start))[:, 0]

    def variation(weight, step, iterations, time=None):
        """Chambolle and Pock's, with a factor on the differences in `time` if it is 3-D."""
        factors = None if time is None else torch.tensor([time, 1.0, 1.0])

        def weighed(differences):
            return differences if factors is None else differences * factors

        solver = optim.PDCP(
            lambda x: weighed(TVDenoiser.nabla(x)),
            lambda u: TVDenoiser.nabla_adjoint(weighed(u)),
            Fit(),
            without_cost(optim.L12Prior()),
            lambda_reg=weight,
            stepsize=step / weight,
            stepsize_dual=weight / step / (8 + 4 * (time or 0) ** 2),
            max_iter=iterations,
            g_first=True,
        )
        parts = []
        for y in whitened().split(1) if time else [whitened()]:
            start = physics.A_adjoint(y)
            if time:  # Least squares for a still scene, which is far nearer than each frame's own.
                shown = case["places"].flatten().bincount()[case["places"]]
                start = physics.A_adjoint(y / shown).sum(2, keepdim=True).expand_as(start)
            dual = torch.zeros(*start.shape, start.ndim - 2)
            parts.append(solver(y, physics, init=(start, start, dual))[:, 0])
        return torch.cat(parts)

    solve = {"least squares": least_squares, "wavelets": wavelets}.get(kind, variation)
    return lambda settings: lambda: solve(**settings)


def prepared(case, name):
    """From settings to a job, and the library's version."""
    library, kind = name.split(" ", 1)
    if library == "DeepInverse":
        return deepinverse(case, kind), metadata.version("deepinv")
    job = (spyrit_stored if "patterns" in case else spyrit_hadamard)(case)
    return lambda _: job, metadata.version("spyrit")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    folder, name = sys.argv[1:]
    arrays = {key: torch.from_numpy(value) for key, value in np.load(f"{folder}/in.npz").items()}
    jobs, version = prepared(arrays, name)
    for line in sys.stdin:
        settings, patience = json.loads(line)
        frames, seconds = timed(jobs(settings), patience)
        np.save(f"{folder}/out.npy", frames)
        print(json.dumps([seconds, version]), flush=True)
