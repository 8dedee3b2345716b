"""Is the default ever the worse choice? Random rigs, noise and scenes, many unlike its training."""

import collections

import numpy as np
from common import parser, run

import dynghost
from dynghost.scenes.base import resize
from dynghost.scenes.clips import read_clip

RIVALS = {"gp": {"method": "gp"}, "pinv": {"method": "pinv"}}
RIVALS["tv3d"] = {"method": "admm", "basis": "tv3d"}
FAMILIES = "random", "speckle", "hadamard", "cosine", "fourier", "stone", "video"
SCENES = "clip", "endoscope", "photograph", "shapes", "point", "lines", "rings"
MARGIN, HOLD = 1.1, (0.8, 0.97)
EXACT = 1e-7
"""An MSE below which frames are as good as right."""


def patterns(rng, family):
    """A spec, the side of its frames, and a number of frames."""
    size, frames = int(rng.choice([16, 32, 32, 64])), int(rng.choice([1, 8, 8]))
    count = 4 * round(np.clip(size**2 * 0.02 ** rng.random(), 40, 1000) / 4)
    if family == "video":
        return f"hadamard:size=64,count={rng.integers(40, 120)},order=video", 64, 24
    spec = f"{family}:size={size},count={count}"
    if family == "stone" or (family in ("random", "speckle") and rng.random() < 0.3):
        spec, frames = f"{spec},sets={min(8, size**2 // count)}", 8
    return spec + ",pairs=true" * (family == "hadamard"), size, frames


def scene(rng, kind, size, frames, options):
    """(frames, size, size), in [0, 1]."""
    t, y, x = np.indices((frames, size, size))
    testing, seed = options.split == "test", int(rng.integers(1000))
    if kind == "clip":
        file = rng.choice(sorted((options.data / ("video" if testing else "validation")).iterdir()))
        return resize(read_clip(file, (64, 64), 96)[seed % 72 :][:frames], (size, size)).numpy()
    if kind == "point":
        (row, column), side = rng.integers(size - 2, size=2), rng.integers(1, 3)
        return 1.0 * (
            (y >= row) & (y < row + side) & ((x - column - rng.integers(3) * t) % size < side)
        )
    if kind == "lines":
        slope, gap = rng.choice([0, 0.5, 1]), rng.integers(size // 4, size)
        return 0.1 + 0.8 * ((x + slope * y + rng.choice([0, 0.5]) * t) % gap < 1)
    if kind == "rings":
        radius = np.hypot(y - size * rng.random(), x - size * rng.random()) / size
        return 0.5 + 0.4 * np.cos(rng.uniform(5, 30) * radius**2 + 0.2 * t)
    photographs = options.data / ("set11" if testing else "photos")
    source = {"endoscope": "kvasir", "photograph": photographs}.get(kind, kind)
    return dynghost.simulate(
        source,
        np.ones((1, size, size)),
        frames=frames,
        seed=seed,
        data=options.data,
        split=options.split,
    ).truth


def cases(options):
    """The scene's kind, the spec, the SNR, the best rival, the MSE over its, and the coverage."""
    for number in range(options.cases):
        rng = np.random.default_rng([number, options.split == "test"])
        kind, snr = SCENES[number % 7], rng.choice([None, 60, 40, 30, 20, 5])
        spec, size, frames = patterns(rng, FAMILIES[number // 7 % 7])
        truth = np.clip(scene(rng, kind, size, frames, options), 0, 1)
        made = dynghost.simulate(truth, spec, snr=snr, seed=number)

        def error(result, truth=truth):
            return np.square(result.frames.clip(0, 1) - truth).mean() + EXACT

        errors = {name: error(dynghost.reconstruct(made, **how)) for name, how in RIVALS.items()}
        ours, best = dynghost.reconstruct(made, model=options.model), min(errors, key=errors.get)
        held = np.mean(abs(ours.frames - truth) <= 1.645 * ours.std)
        yield kind, f"{spec}, {frames}", snr or "none", best, error(ours) / errors[best], held


def sweep(options):
    """Every case that misses goes into `sweep-misses.csv`."""
    yield (
        "Scenes",
        "Cases",
        "MSE over the best rival's, median",
        "Worst",
        f"Over {MARGIN}",
        "Intervals hold under 80%",
        "Over 97%",
    )
    kinds, misses = (
        collections.defaultdict(list),
        ["scene;patterns, frames;SNR;rival;MSE ratio;held"],
    )
    for *names, ratio, held in cases(options):
        kinds[names[0]].append((ratio, held))
        if ratio > MARGIN or not HOLD[0] <= held <= HOLD[1]:
            misses.append(";".join([*map(str, names), f"{ratio:.2f}", f"{held:.2f}"]))
    (options.output / "sweep-misses.csv").write_text("\n".join(misses) + "\n", "utf-8")
    for kind, pairs in {**kinds, "all": np.concatenate(list(kinds.values()))}.items():
        ratios, held = np.transpose(pairs)
        counts = (ratios > MARGIN).sum(), (held < HOLD[0]).sum(), (held > HOLD[1]).sum()
        yield kind, len(pairs), f"{np.median(ratios):.2f}", f"{ratios.max():.3g}", *counts


if __name__ == "__main__":
    arguments = parser(__doc__, ["sweep"])
    arguments.add_argument("--model", default="general")
    arguments.add_argument("--split", default="test", help="validation, for tuning")
    arguments.add_argument("--cases", type=int, default=245)
    run({"sweep": sweep}, arguments.parse_args())
