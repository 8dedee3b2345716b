"""One recording on its way through a method, in chunks, so that its length costs no memory."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from dynghost import progress
from dynghost.errors import check_memory, check_size, dimensions
from dynghost.files.access import PathLike
from dynghost.files.arrays import Array
from dynghost.files.channels import Planes
from dynghost.files.exports import Export, export
from dynghost.files.looks import Look
from dynghost.heap import without_holes
from dynghost.inference.windows import Fader, windows
from dynghost.methods.base import Estimate
from dynghost.model.doubts import Kind, in_words
from dynghost.options.definitions import ExportOptions
from dynghost.options.signatures import takes_options
from dynghost.pipeline.mending import Mender
from dynghost.precision import single_precision
from dynghost.recordings import Reconstruction
from dynghost.recordings.repairs import Repair, with_repairs

_PIXELS, _FRAMES, _OVERLAP = 2**23, 256, 8
"""The most in a chunk, and the frames over which one fades into the next."""
_VALUES = 2**26
"""Of a chunk, in all its channels."""
_BATCH_VALUES, _BATCH_FRAMES = 2**22, 256
"""Short sequences and stills go to the method together, up to so many pixels and frames."""
_CHECKED_STILLS = 16

Piece = tuple[int, slice]
"""A sequence's number, and some of its frames."""


class Job:
    """A reconstruction that is ready to run: into memory, into a file, or chunk by chunk.

    Args:
        solve: Reconstructs each of some pieces on its own.
        buckets: (S, T, M). Of several channels, a sum that stands for them all.
        shape: Of all frames, with any channels.
        settings: The method's name and options.
        alone: Each frame is a piece of its own.
        seamless: Chunks need no overlap.
        planes: The frames' channels, and whether they are complex.

    Attributes:
        leading, size: The parts of `shape` that count the frames, and their pixels.
        notes, warnings: How the input was read, and reasons to doubt it.
        repairs: The rig's faults that have been mended in `buckets`.
        mender: What mended them. A `Reconstructor` that is given it mends them alike.
        times: Of the frames, (S, T), if the buckets had time stamps.
        progress: Is told of frames, or parts of one, as they are done.
        observe: Is shown each run of frames (n, H, W) on its way to a file or a report.

    Example:
        >>> import dynghost
        >>> job = dynghost.Reconstructor("random:count=40,size=8", "dgi").job(np.ones((3, 40)))
        >>> [chunk["frames"].shape for chunk in job.chunks()]
        [(3, 8, 8)]
    """

    def __init__(
        self,
        solve: Callable[[Sequence[Piece]], list[Estimate]],
        buckets: Tensor,
        shape: tuple[int, ...],
        settings: Mapping[str, Any],
        alone: bool,
        seamless: bool,
        planes: Planes,
    ) -> None:
        self.solve, self.buckets, self.shape, self.settings = solve, buckets, shape, dict(settings)
        self.notes, self.warnings = list[str](), list[str]()
        self.sources: list[Path] = []  # The input files, which no `save` may replace.
        self.times: Array | None = None
        self.repairs: list[Repair] = []
        self.mender: Mender | None = None
        self.progress: Callable[[float], None] = lambda frames: None
        self.observe: Callable[[Array], None] = lambda frames: None
        self.planes, one = planes, shape[: len(shape) - len(planes.tail)]
        self.leading, self.size = one[:-2], one[-2:]
        self.dtype = np.dtype(np.complex64 if planes.is_complex else np.float32)
        length = min(max(_PIXELS // math.prod(self.size), 4 * _OVERLAP), _FRAMES)
        if planes.axis:
            length = min(length, max(_VALUES // math.prod(shape[-3:]), 4))
        length, overlap = (
            1 if alone else length,
            0 if alone or seamless else min(_OVERLAP, length // 4),
        )
        self._windows = windows(buckets.shape[1], length, overlap, shortest=True)
        each = max(math.prod(self.size), buckets.shape[2]) * math.prod(planes.tail)
        together = min(_BATCH_VALUES // each, _BATCH_FRAMES) // len(self._windows[0][1])
        self._batch = max(together, 1) if alone or len(self._windows) == 1 else 1
        self._estimates: list[Estimate] = []
        self._asked, self._remarks, self._done = dict(settings), list[str](), 0.0

    def chunks(self, extras: bool = False) -> Iterator[dict[str, Array]]:
        """Reconstruct, and give runs of "frames" (n, H, W) in order, through all sequences.

        Args:
            extras: Add each run's "std", "misfit" and "times", as far as there are any.
        """
        return self._chunks(extras, False)

    def _chunks(self, extras: bool, keeps_std: bool) -> Iterator[dict[str, Array]]:
        """What gives `std` later can hold a map for each frame, so only a `result` keeps it."""
        self._estimates, self._done, makers, given = [], 0.0, Counter[Any](), 0
        for number, (found, parts) in enumerate(self._solved(extras)):
            if number % len(self._windows) == 0:
                faders = {name: Fader(self._windows) for name in ("frames", "std", "misfit")}
            self._estimates.append(found if keeps_std else replace(found, std=None))
            chunk = {name: faders[name].add(part).numpy() for name, part in parts.items()}
            start, given = given, given + len(chunk["frames"])
            self._reach(given)
            makers[found.stand_in] += given - start
            if extras and self.times is not None:
                chunk["times"] = self.times.ravel()[start:given]
            self.observe(chunk["frames"])
            yield chunk
        self._conclude(makers)

    def result(self) -> Reconstruction:
        """Reconstruct all frames into memory."""
        way_out = "write them to a file, with the command or `Reconstructor.job(buckets).save`"
        check_size("the frames", self.shape, way_out)
        check_memory("the frames", self.shape, self.dtype.itemsize, way_out)
        frames = self._joined((chunk["frames"] for chunk in self._chunks(False, True)), self.shape)
        first = self._estimates[0]
        noise, offset = self._noise_and_offset()
        return Reconstruction(
            frames,
            self.settings,
            noise,
            first.std and (lambda: self._joined(self._extra("std"), self.shape)),
            first.misfit and (lambda: self._joined(self._extra("misfit"), self.leading)),
            self.doubts,
            offset,
            self.notes + self._remarks,
            self.sources,
            None if self.times is None else self.times.reshape(self.leading),
            self.repairs,
            self.planes.axis,
        )

    def exported(self, look: Look) -> Export:
        """As `export` takes it."""
        settings = with_repairs(self.settings, self.repairs)
        return Export(
            self.shape,
            self.chunks,
            settings,
            dtype=self.dtype,
            look=look,
            times=self.times,
            channels=self.planes.axis,
        )

    @takes_options
    def save(
        self, path: PathLike, fps: float | None = None, **options: Unpack[ExportOptions]
    ) -> None:
        """Reconstruct straight into a file, without ever holding all frames.

        Args:
            path: As for `Reconstruction.save`.
            fps: The rig's frames a second.

        Example:
            >>> import dynghost
            >>> made = dynghost.simulate("shapes", "random:count=40,size=8")
            >>> dynghost.Reconstructor(made.patterns, "gp").job(made.buckets).save("frames.h5")
        """
        export(Path(path), self.exported(Look(fps=fps, **options)), self.sources)

    @property
    def noise_std(self) -> float | None:
        """The median over the chunks, and over any channels; NaN if most can't tell."""
        if self._estimates and self._estimates[0].channels:
            each = per_channel(self._estimates)[0]
            return None if each is None else float(np.median(each))
        noises = [found.noise_std for found in self._estimates if found.noise_std is not None]
        told = [noise for noise in noises if not math.isnan(noise)]
        return (
            statistics.median(told if 2 * len(told) >= len(noises) else [math.nan])
            if noises
            else None
        )

    @property
    def offset(self) -> float:
        return statistics.median(found.offset for found in self._estimates)

    @single_precision()
    def doubts(self) -> list[str]:
        """Those of every sequence. Of stills, what most share: one in hundreds is no cause."""
        light, each = self.buckets.nan_to_num().abs().mean(2), len(self._windows)
        stills = self._windows[0][0].stop == 1
        if stills:
            light, each = light.reshape(-1, 1), 1
        checked = range(0, len(light), -(-len(light) // _CHECKED_STILLS) if stills else 1)
        kinds: dict[Kind, dict[int, str]] = {}
        for number in checked:
            found = [
                d for e in self._estimates[number * each : (number + 1) * each] for d in e.doubts()
            ]
            first = number % self.buckets.shape[1] if stills else 0
            for kind, text in in_words(found, light[number].tolist(), first).items():
                kinds.setdefault(kind, {})[number] = text
        doubts = list(self.warnings)
        for texts in kinds.values():
            (number, text), *others = texts.items()
            if len(texts) == len(checked) or (stills and 2 * len(texts) >= len(checked)):
                doubts.append(text)
            elif not stills:
                more = ", ".join([str(n) for n, _ in others[:12]] + ["more"] * (len(others) > 12))
                doubts.append(f"in sequence {number}{f' (and {more})' * bool(more)}, {text}")
        return doubts

    def summary(self) -> str:
        """What was understood, in one line, once the frames are done."""
        leading, (height, width), (axis, is_complex) = self.leading, self.size, self.planes
        noun = f"{'complex ' * is_complex}frame{'s' * (math.prod(leading) > 1)}"
        frames = f"{dimensions(leading or [1])} {noun}"
        facts = [
            f"{frames} of {height}x{width}" + f" in {axis}" * bool(axis),
            f"{self.buckets.shape[-1]} patterns",
        ]
        facts += [f"{name} {value}" for name, value in self.settings.items()]
        noise, offset = self._noise_and_offset()
        if self.noise_std is not None and not math.isnan(self.noise_std):
            facts.append(f"noise {_in_words(noise)}")
        facts += [f"offset {_in_words(offset)} taken off"] * bool(np.any(offset))
        return "; ".join([", ".join(facts), *self.notes, *self._remarks])

    def _solved(self, extras: bool) -> Iterator[tuple[Estimate, dict[str, Tensor]]]:
        """Each piece's estimate without its frames, and its arrays by their names."""
        spans = [window for window, _ in self._windows]
        pieces = itertools.product(range(len(self.buckets)), spans)
        for batch in without_holes(iter(lambda: list(itertools.islice(pieces, self._batch)), [])):
            first, window = batch[0]
            start = first * self.buckets.shape[1] + window.start
            share = len(batch) * (window.stop - window.start)
            with single_precision(), progress.watch(lambda p: self._reach(start + p * share)):  # noqa: B023
                with progress.stage(0, 0.4 if extras else 0.9):
                    found = self.solve(batch)
                parts = [{"frames": each.frames} for each in found]
                found = [replace(each, frames=torch.empty(0)) for each in found]
                for name, end in (("std", 0.65), ("misfit", 0.9)) if extras else ():
                    with progress.stage(end - 0.25, end):
                        for each, own in zip(found, parts, strict=True):
                            own |= {name: check()} if (check := getattr(each, name)) else {}
            while found:  # Nothing here keeps a piece's arrays once they have been given.
                yield found.pop(0), parts.pop(0)

    def _noise_and_offset(self) -> tuple[Any, Any]:
        """Each is a number, or an array with one for each channel."""
        return (
            per_channel(self._estimates) if self.planes.several else (self.noise_std, self.offset)
        )

    def _reach(self, frames: float) -> None:
        if frames > self._done:
            self.progress(frames - self._done)
            self._done = frames

    def _conclude(self, makers: Counter[Any]) -> None:
        """Settle `settings` and the remarks, from how many frames each stand-in made."""
        self.settings |= self._asked
        self._remarks, others = [], makers.total() - makers.pop(None, 0)
        if others:
            (name, reason), total = makers.most_common(1)[0][0], math.prod(self.leading)
            share = "the frames" if others == total else f"{others} of the {total} frames"
            self._remarks.append(f"{name} made {share}, since {reason}")
            if 2 * others > total:
                self.settings |= {"method": name}
                self.settings.pop("model", None)
        self.settings["timing"] = statistics.mode(found.timing for found in self._estimates)
        if self.noise_std is not None and math.isnan(self.noise_std):
            self._remarks.append("the noise can't be told from the scene's finest detail")
        wanted = [found.window for found in self._estimates if found.window]
        if 2 * len(wanted) > len(self._estimates):
            self._remarks.append(
                "the scene moves within a frame, so each shows it at the middle of its buckets; "
                f"try --window {statistics.median_low(wanted)}"
            )

    def _extra(self, name: str) -> Iterator[Array]:
        for number, found in enumerate(without_holes(self._estimates)):
            if number % len(self._windows) == 0:
                fader = Fader(self._windows)
            with single_precision():
                values = getattr(found, name)()
            yield fader.add(values).numpy()

    def _joined(self, parts: Iterator[Array], shape: tuple[int, ...]) -> Array:
        if len(self.buckets) == len(self._windows) == 1:
            (only,) = parts
            return np.ascontiguousarray(only, _single(only)).reshape(shape)
        whole, done = np.empty(0), 0
        for part in parts:
            whole = whole if whole.size else np.empty(math.prod(shape), _single(part))
            # PyTorch copies with all cores.
            torch.from_numpy(whole[done : done + part.size]).copy_(torch.from_numpy(part.ravel()))
            done += part.size
        return whole.reshape(shape)


def per_channel(estimates: Sequence[Estimate]) -> tuple[Any, Any]:
    """The median noise and offset of estimates with channels: arrays (C,), or else numbers."""
    noises, offsets = zip(*(found.channels for found in estimates if found.channels), strict=True)
    noise = torch.stack(noises).nanquantile(0.5, 0).numpy()[()]
    offset = np.asarray(np.median(torch.stack(offsets).numpy(), 0))[()]
    return None if estimates[0].noise_std is None else noise, offset


def _in_words(values: Any) -> str:
    """A number, a few, or the range of many."""
    if np.size(values) <= 4:
        return " / ".join(f"{value:.3g}" for value in np.ravel(values))
    return f"{np.min(values):.3g} to {np.max(values):.3g}"


def _single(values: Array) -> type:
    return np.complex64 if np.iscomplexobj(values) else np.float32
