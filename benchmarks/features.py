"""Every feature's time, through Python and through the command, and how it grows.

Give words to run only the rows whose names hold one. The other rows keep their results.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from common import RESULTS, as_installed, process, run, seconds
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat
from tags import SPEC, simulated, writers

import dynghost
from dynghost.methods.catalogue import NETWORKS
from dynghost.patterns import load_patterns

HEADER = "Feature", "Small input", "Python, s", "Command, s", "Peak, GB"
AXES = {"b": "Buckets", "p": "Pixels", "f": "Frames"}


class Size(NamedTuple):
    """Buckets a frame, a frame's side in pixels, and frames."""

    buckets: int
    side: int
    frames: int

    def __str__(self):
        return f"{self.buckets:,} × {self.side}² × {self.frames:,}"

    def spec(self, family="speckle"):
        return f"{family}{',' if ':' in family else ':'}count={self.buckets},size={self.side}"

    def grown(self, axis):
        """Ten times the buckets, pixels or frames. "P" is for a side that is a power of two."""
        factors = {"b": (10, 1, 1), "p": (1, 10**0.5, 1), "P": (1, 4, 1), "f": (1, 1, 10)}[axis]
        return Size(*map(round, np.multiply(self, factors).tolist()))


USUAL, FEW = Size(64, 64, 8), Size(40, 32, 4)
LONG, WIDE, STACK = Size(100, 8, 1000), Size(20, 128, 40), Size(200, 128, 1)


class Row(NamedTuple):
    """`make(size)` writes the input, and gives the feature as a function and as a command."""

    make: Callable
    small: Size | None = USUAL
    axes: str = "bpf"


def words(*arguments, **options):
    """Python's options as the command's."""
    flags = {f"--{name.strip('_').replace('_', '-')}": value for name, value in options.items()}
    return [*arguments, *(k if v is True else f"{k}={v}" for k, v in flags.items())]


def reconstruct(source, patterns, output="out.npy", **options):
    def python():
        if output == "out.html":
            return dynghost.report(source, patterns, output=output, **options)
        return dynghost.reconstruct(source, patterns, **options).save(output)

    return python, words("reconstruct", source, patterns=patterns, output=output, **options)


@cache
def measured(size, family="speckle", **rig):
    """Buckets. A long recording plays its first 100 frames to and fro."""
    spec, frames = size.spec(family), size.frames if "speckle" not in family else 100
    rig = rig if "detector" in rig else {"snr": 40, **rig}
    start = dynghost.simulate(
        "mixed", spec, frames=min(frames, size.frames), seed=19, **rig
    ).buckets
    return np.resize([start, start[::-1]], (size.frames, *start.shape[1:]))


def solve(family="speckle", rig=(), small=USUAL, axes="bpf", change=np.asarray, **options):
    """Reconstruct from a .npy file. `change` makes other buckets of the simulated ones."""

    def make(size):
        np.save("in.npy", change(measured(size, family, **dict(rig))))
        return reconstruct("in.npy", size.spec(family), **options)

    return Row(make, small, axes)


def stream(size):
    """A flat trace, whose list of patterns doesn't end with a frame."""
    spec = f"stone:size={size.side}"
    scene = dynghost.simulate("mixed", f"{spec},count=1", frames=size.frames, seed=19).truth
    light = load_patterns(spec).windowed(size.buckets).forward(torch.tensor(scene)).numpy().ravel()
    np.save("in.npy", light * np.random.default_rng(19).normal(1, 1e-3, light.size))
    return reconstruct("in.npy", spec, window=size.buckets)


def stamped(size):
    np.save("in.npy", buckets := measured(size))
    np.save("times.npy", np.random.default_rng(19).uniform(0.9, 1.1, buckets.size).cumsum())
    return reconstruct("in.npy", size.spec(), times="times.npy")


def pushed(size):
    buckets, camera = measured(size), dynghost.Reconstructor(size.spec())
    return lambda: [camera.push(row) for row in buckets], None


def own(size):
    def back_projection(buckets, patterns):
        return np.tensordot(buckets, patterns, 1)

    return partial(dynghost.reconstruct, measured(size), size.spec(), back_projection), None


def train(size, steps=10, **options):
    options |= {"patterns": size.spec(), "steps": steps, "frames": size.frames, "quiet": True}
    brief = {"validations": 1, "validation_sequences": 1, "batch_frames": 2 * size.frames}
    options["output"] = "out.safetensors"
    command = words("train", *(f"--set={k}={v}" for k, v in brief.items()), **options)
    return partial(dynghost.train, set=brief, **options), command


def network(method, size):
    """Untrained, which takes the same time."""
    kind, patterns = NETWORKS[method], load_patterns(size.spec()).operator
    untrained = kind(kind.presets["small"], patterns.count, patterns.shape, 8)
    untrained.start(patterns, torch.tensor(measured(size)).double(), torch.zeros(patterns.shape))
    dynghost.Model(untrained, {}).save("in.safetensors")
    return solve(model="in.safetensors").make(size)


def read(name, write, small=LONG, **options):
    """`write(name, buckets)` saves one flat trace."""

    def make(size):
        write(name, measured(size).ravel())
        return reconstruct(name, size.spec(), method="dgi", **options)

    return Row(make, small, "f")


def hdf5(name, buckets):
    with h5py.File(name, "w") as file:
        file["buckets"] = buckets


def tdms(name, buckets):
    with TdmsWriter(name) as file:
        for part in np.split(buckets, len(buckets) // 1000):
            file.write_segment([ChannelObject("run", "volts", part)])


def text(heading, line):
    """`line(k, bucket)` gives a row."""
    return lambda name, b: Path(name).write_text(
        "\n".join([heading, *map(line, range(len(b)), b.tolist())]) + "\n"
    )


def logged(k, bucket):
    return f"2026-03-01 10:{k // 60000:02}:{k % 60000 / 1000:06.3f},{bucket:.4f} mV"


def scope(name, buckets):
    pulses = np.tile(np.repeat([5.0, 0.0], 5), len(buckets))
    np.savez(name, signal=buckets.repeat(10), trigger=pulses)


def tagged(suffix, size):
    made, table = simulated(size.buckets * size.frames * 100)
    writers(made, table)[suffix][1](path := Path(f"tags.{suffix}"))
    return reconstruct(path, SPEC, method="dgi")


def export(output, size, **options):
    spec = size.spec("random")
    command = words("patterns", spec, output=output, **options)
    return partial(dynghost.export_patterns, spec, output, **options), command


def stored(name, size, **options):
    shutil.rmtree(name, ignore_errors=True)
    Path(name).unlink(missing_ok=True)
    export(name, size, **options)[0]()
    np.save("in.npy", measured(size, "random"))
    return reconstruct("in.npy", name, method="dgi", **options)


def simulate(scene, size, **options):
    options |= {"patterns": size.spec(), "frames": size.frames}
    command = words("simulate", scene, output="out.h5", **options)
    return lambda: dynghost.simulate(scene, **options).save("out.h5"), command


def film(size):
    frames = dynghost.simulate("shapes", "random:count=1,size=240x320", frames=size.frames).truth
    dynghost.Reconstruction(frames, {}).save("in.mp4", zoom=1)
    return simulate("in.mp4", size)


def evaluate(size):
    both = np.random.default_rng(19).random((2, size.frames, size.side, size.side), np.float32)
    for name, frames in zip(names := ("in.npy", "truth.npy"), both, strict=True):
        np.save(name, frames)
    return partial(dynghost.evaluate, *names), words("evaluate", *names)


def info(size):
    np.save("in.npy", measured(size))
    command = words("info", "in.npy", patterns=size.spec())
    return partial(dynghost.info, "in.npy", size.spec()), command


def calibrate(size):
    levels = [0, 1, 3, 10, 30]
    light = 300.0 * np.outer(levels, np.ones(size.buckets))
    np.save("in.npy", dynghost.detector("spad").sample(light))
    command = words("calibrate", "in.npy", levels="0,1,3,10,30", window_ms=1, output="out.toml")
    return partial(dynghost.calibrate, "in.npy", levels, window_ms=1), command


def plan(size):
    options = {"counts": str(size.buckets), "size": size.side, "frames": size.frames}
    options |= {"detectors": "spad", "photons": "1e4,1e6", "sequences": 1, "output": "out"}
    return partial(dynghost.plan, **options), words("plan", **options)


def command_only(row):
    return row._replace(make=lambda size: (None, row.make(size)[1]))


def spectrum(colours):
    return colours @ np.exp(-(((np.arange(32) - np.c_[[8, 16, 24]]) / 8) ** 2))


PAIRS, COLOUR = "hadamard:pairs=true", {"channels": True}
LVM = "LabVIEW Measurement\nSeparator\tTab\n***End_of_Header***\nX_Value\tVoltage\tComment"
ROWS = {
    "Method: the default": solve(),
    "Method: the default, with `std`": solve(output="out.h5"),
    "Method: the default, `push`": Row(pushed),
    "Method: the default, `--stills`": solve(small=FEW, stills=True),
    **{f"Method: `{name}`": solve(method=name) for name in ("gp", "dgi", "pinv")},
    **{f"Method: `{name}`": solve(small=FEW, method=name) for name in ("fista", "admm", "iht")},
    "Method: `tv3d`": solve(small=FEW, method="admm", basis="tv3d"),
    **{
        f"Method: `{n}`": Row(partial(network, n)) for n in ("dynghost", "ghost-gpt", "cnn", "unet")
    },
    "Method: one's own": Row(own),
    **{f"Patterns: `{n}`": solve(n) for n in ("fibre", "random", "hadamard", "cosine", "fourier")},
    "Patterns: `stone`": solve("stone", small=FEW, axes="bPf"),
    "Patterns: `order=video`": solve("hadamard:order=video"),
    "Patterns: new speckle in each frame": solve("speckle:sets=40", small=FEW),
    "Rig: 2% lost": solve(rig={"lost": 0.02}),
    "Rig: sequential timing": solve(rig={"timing": "sequential"}),
    "Rig: a photon counter": solve(PAIRS, {"detector": "spad", "photons": 1e4}, detector="spad"),
    "Stream: `--window`": Row(stream, Size(60, 32, 8), "bPf"),
    "Stream: `--times`": Row(stamped),
    "Stream: a million buckets": command_only(solve(small=Size(125, 64, 800), axes="f")),
    "Repair: a late start, a missed sample": solve(PAIRS, {"start": 37, "missed": 1}),
    "Repair: lag and spikes": solve(PAIRS, {"lag": 0.3, "spikes": 0.005}),
    "Repair: drift and hum": solve(PAIRS, {"drift": 0.2, "hum": 0.05}),
    "Channels: colour": solve(rig=COLOUR, channels="all"),
    "Channels: 32 wavelengths": solve(rig=COLOUR, change=spectrum, channels="all"),
    "Channels: complex": solve(rig=COLOUR, change=lambda b: b[..., 0] + 1j * b[..., 1]),
    "Read: .npy": read("in.npy", np.save),
    "Read: .npz": read("in.npz", np.savez_compressed),
    "Read: .h5": read("in.h5", hdf5),
    "Read: .mat": read("in.mat", lambda name, b: savemat(name, {"b": b}, do_compression=True)),
    "Read: .tdms": read("in.tdms", tdms),
    "Read: raw binary": read("in.bin", lambda name, b: b.astype("f4").tofile(name), dtype="f4"),
    "Read: .lvm": read("in.lvm", text(LVM, lambda k, b: f"{k / 1000:.6f}\t{b:.6f}")),
    "Read: .csv": read("in.csv", text("index,counts", lambda k, b: f"{k},{b:.3f}")),
    "Read: .csv with dates and units": read("in.csv", text("time,level", logged)),
    "Read: a trace and its trigger": read("in.npz", scope, trigger="trigger"),
    **{
        f"Read: time tags, .{suffix}": Row(partial(tagged, suffix), Size(512, 32, 16), "f")
        for suffix in ("npy", "ptu", "csv")
    },
    **{
        f"Read: patterns, {title}": Row(partial(stored, name, **options), STACK, "bp")
        for title, name, options in (
            (".mat", "shown.mat", {}),
            (".tif", "shown.tif", {}),
            ("a folder", "shown", {}),
            ("24 to a picture", "shown", {"bits": 24}),
        )
    },
    "Write: patterns, a folder": Row(partial(export, "out"), STACK, "bp"),
    **{
        f"Write: {suffix or 'a folder'}": solve(
            small=WIDE, axes="pf", method="dgi", output=f"out{suffix}"
        )
        for suffix in (
            ".npy",
            ".npz",
            ".h5",
            ".mat",
            ".tif",
            ".gif",
            ".mp4",
            "",
            ".png",
            ".pdf",
            ".svg",
        )
    },
    "Write: the report": solve(output="out.html"),
    "`simulate`: `mixed`": Row(partial(simulate, "mixed", snr=40)),
    "`simulate`: sequential timing": Row(partial(simulate, "shapes", timing="sequential")),
    "`simulate`: a photon counter": Row(partial(simulate, "shapes", detector="sipm", photons=1e4)),
    "`simulate`: a video file": Row(film),
    "`evaluate`": Row(evaluate, WIDE, "pf"),
    "`info`": Row(info, LONG, "f"),
    "`calibrate`": Row(calibrate, Size(20_000, 1, 5), "b"),
    "`train`: 10 steps of `dynghost`": Row(partial(train, method="dynghost", scenes="shapes"), FEW),
    "`train`: a step of `general`": Row(partial(train, steps=1, from_="general"), FEW),
    "`plan`: one detector, two budgets": Row(plan, FEW),
    "`plan` with no options": Row(lambda _: (None, words("plan", output="out")), None, ""),
    "`demo`": Row(lambda _: (None, words("demo", output="out")), None, ""),
}


def fresh(job):
    """A folder of patterns must be new."""
    shutil.rmtree("out", ignore_errors=True)
    return job()


def through_python(row, size, repeats=1):
    """The seconds; of several runs the last, as the first also imports."""
    python = row.make(size)[0]
    return python and [fresh(partial(seconds, python)) for _ in range(repeats)][-1]


def through_the_command(row, size):
    """The seconds and the peak GB."""
    command = row.make(size)[1]
    return command and fresh(partial(process, sys.executable, "-m", "dynghost", *command))[1:]


def cells(row):
    """The large input is the slowest of those ten times the small one."""
    sizes = [row.small, *(row.small.grown(axis) for axis in row.axes)]
    python, commands = [through_python(row, sizes[0], 2)], cache(partial(through_the_command, row))
    if python[0]:
        times = python = python + [through_python(row, size) for size in sizes[1:]]
    else:
        times = [commands(size)[0] for size in sizes]
    ends = [0, 1 + np.argmax(times[1:])] if row.axes else [0]
    columns = [[times[k] for k in ends] * bool(python[0]), [], []]
    if commands(sizes[0]):
        columns[1:] = zip(*(commands(sizes[k]) for k in ends), strict=True)
    growth = dict.fromkeys(AXES, "–")
    for axis, taken in zip(row.axes, times[1:], strict=True):
        growth[axis.lower()] = (
            f"{(taken / times[0]) ** (1 / math.log10(16) if axis == 'P' else 1):.1f}"
        )
    pairs = (" / ".join(f"{value:.2f}" for value in column) or "–" for column in columns)
    return row.small or "–", *pairs, *growth.values()


def features(options):
    as_installed(Path(dynghost.__file__).parent)
    earlier = options.output / "features.json"
    rows = (
        {row[0]: row for row in json.loads(earlier.read_bytes())["rows"]}
        if earlier.exists()
        else {}
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, row in ROWS.items():
            if any(word.lower() in name.lower() for word in options.words):
                rows[name] = name, *cells(row)
                print(*rows[name], sep=" | ", file=sys.stderr, flush=True)
    yield *HEADER, *AXES.values()
    yield from (rows[name] for name in ROWS if name in rows)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs=1, choices=["features"])
    arguments.add_argument("words", nargs="*", default=[""])
    arguments.add_argument("-o", "--output", type=lambda p: Path(p).resolve(), default=RESULTS)
    run({"features": features}, arguments.parse_args())
