"""One recording on its way through a method, in chunks, so that its length costs no memory."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynghost.errors import check_memory, check_size, dimensions
from dynghost.files.access import PathLike
from dynghost.files.arrays import Array
from dynghost.files.exports import Export, export
from dynghost.methods.base import Estimate, Fader, lit, windows
from dynghost.recordings import Reconstruction

_PIXELS, _OVERLAP = 2**23, 8
"""Of a chunk, and the frames over which one fades into the next."""
_KIND = 20
"""Doubts that share this many first letters are of one kind."""


class Job:
    """`solve` takes buckets (T, M) and their first frame's number. `shape` is that of all frames.

    `alone` gives it one frame at a time; `seamless` says that chunks need no overlap. `notes`
    say how the input was read. `progress` is told of the frames done, as they are.
    """

    def __init__(
        self,
        solve: Callable[[Tensor, int], Estimate],
        buckets: Tensor,
        shape: tuple[int, ...],
        settings: Mapping[str, Any],
        alone: bool,
        seamless: bool,
    ) -> None:
        self.solve, self.buckets, self.shape, self.settings = solve, buckets, shape, dict(settings)
        self.notes, self.warnings = list[str](), list[str]()
        self.sources: list[Path] = []  # The input files, which no `save` may replace.
        self.progress: Callable[[int], None] = lambda frames: None
        length = 1 if alone else min(max(_PIXELS // math.prod(shape[-2:]), 4 * _OVERLAP), 1024)
        overlap = 0 if alone or seamless else _OVERLAP
        self._windows = list(windows(buckets.shape[1], length, overlap, shortest=True))
        self._estimates: list[Estimate] = []

    def chunks(self, extras: bool = False) -> Iterator[dict[str, Array]]:
        """Runs of `frames` in order, and with `extras` any `std` and `misfit` that they have."""
        self._estimates = []
        for sequence in self.buckets:
            faders = {name: Fader(self._windows) for name in ("frames", "std", "misfit")}
            for window, _ in self._windows:
                found = self.solve(sequence[window], window.start)
                self._estimates.append(replace(found, frames=torch.empty(0)))
                parts = {"frames": found.frames}
                if extras and found.std and found.misfit:
                    parts |= {"std": found.std(), "misfit": found.misfit()}
                chunk = {name: faders[name].add(part).numpy() for name, part in parts.items()}
                self.progress(len(chunk["frames"]))
                yield chunk
        self.settings["timing"] = statistics.mode(found.timing for found in self._estimates)

    def result(self) -> Reconstruction:
        way_out = "write them to a file, with the command or `Reconstructor.job(buckets).save`"
        check_size("the frames", self.shape, way_out)
        check_memory("the frames", self.shape, 4, way_out)
        frames = self._joined((chunk["frames"] for chunk in self.chunks()), self.shape)
        first = self._estimates[0]
        return Reconstruction(
            frames,
            self.settings,
            self.noise_std,
            first.std and (lambda: self._joined(self._extra("std"), self.shape)),
            first.misfit and (lambda: self._joined(self._extra("misfit"), self.shape[:-2])),
            self.doubts,
            self.offset,
            self.notes,
            self.sources,
        )

    def save(self, path: PathLike, fps: float = 10) -> None:
        """As `Reconstruction.save`, but without ever holding all frames."""
        export(Path(path), Export(self.shape, self.chunks, self.settings, fps), self.sources)

    @property
    def noise_std(self) -> float | None:
        noises = [found.noise_std for found in self._estimates if found.noise_std is not None]
        return statistics.median(noises) if noises else None

    @property
    def offset(self) -> float:
        return statistics.median(found.offset for found in self._estimates)

    def doubts(self) -> list[str]:
        """Those of up to 16 sequences. Of stills, what most share: one in hundreds is no cause."""
        stills = self._windows[0][0].stop == 1
        levels = [
            float(sequence[window].nan_to_num().abs().mean())
            for sequence in self.buckets
            for window, _ in self._windows
        ]
        chunks, each = list(zip(self._estimates, levels, strict=True)), len(self._windows)
        each = 1 if stills else each
        numbers = range(len(chunks) // each)
        sample = numbers[:: (len(numbers) + 15) // 16]
        found = [(n, d) for n in sample for d in _of_sequence(chunks[n * each : (n + 1) * each])]
        doubts = list(self.warnings)
        for text, where in _by_kind(found):
            if len(where) == len(sample) or (stills and 2 * len(where) >= len(sample)):
                doubts.append(text)
            elif not stills:
                others = f" (and {', '.join(map(str, where[1:]))})" * (len(where) > 1)
                doubts.append(f"in sequence {where[0]}{others}, {text}")
        return doubts

    def summary(self) -> str:
        """What was understood, in one line, once the frames are done."""
        *leading, height, width = self.shape
        frames = f"{dimensions(leading or [1])} frame{'s' * (math.prod(leading) > 1)}"
        facts = [f"{frames} of {height}x{width}", f"{self.buckets.shape[-1]} patterns"]
        facts += [f"{name} {value}" for name, value in self.settings.items()]
        facts += [] if self.noise_std is None else [f"noise {self.noise_std:.3g}"]
        facts += [f"offset {self.offset:.3g} taken off"] * (self.offset != 0)
        return "; ".join([", ".join(facts), *self.notes])

    def _extra(self, name: str) -> Iterator[Array]:
        for number, found in enumerate(self._estimates):
            if number % len(self._windows) == 0:
                fader = Fader(self._windows)
            yield fader.add(getattr(found, name)()).numpy()

    def _joined(self, parts: Iterator[Array], shape: tuple[int, ...]) -> Array:
        if len(self.buckets) == len(self._windows) == 1:
            (only,) = parts
            return np.ascontiguousarray(only, np.float32).reshape(shape)
        whole, done = np.empty(math.prod(shape), np.float32), 0
        for part in parts:
            whole[done : done + part.size] = part.ravel()
            done += part.size
        return whole.reshape(shape)


def _of_sequence(chunks: list[tuple[Estimate, float]]) -> list[str]:
    """The first doubt of each kind, in up to 8 of the chunks whose level says the light is on."""
    bright = lit([level for _, level in chunks])
    sample, doubts = bright[:: (len(bright) + 7) // 8], []
    found = [(number, doubt) for number in sample for doubt in chunks[number][0].doubts()]
    for text, where in _by_kind(found):
        place = f" (about {(where[0] + 0.5) / len(chunks):.0%} of the way through)"
        doubts.append(text + place * (len(where) < len(sample)))
    return doubts


def _by_kind(found: list[tuple[int, str]]) -> list[tuple[str, list[int]]]:
    """The first doubt of each kind, with every place where that kind was found."""
    kinds: dict[str, tuple[str, list[int]]] = {}
    for place, doubt in found:
        kinds.setdefault(doubt[:_KIND], (doubt, []))[1].append(place)
    return list(kinds.values())
