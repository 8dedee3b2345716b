"""One live run: a thread that takes every bucket, and one that reconstructs what it can."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from dynghost.errors import InputError, dimensions
from dynghost.files.arrays import Array
from dynghost.files.channels import Planes
from dynghost.files.portrayals import Portrayal
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.vetting import saturation
from dynghost.recordings import Reconstruction
from dynghost.recordings.growing import DeferredRecording, GrowingRecording
from dynghost.views.live.display import Display, nan_mean
from dynghost.views.live.lines import LineParser
from dynghost.views.live.rig import DemoRig, MeasuredFrame
from dynghost.views.verdict import sentence

DEMO_RATE = 120
"""The most frames a second. A slower computer runs the demo's rig more slowly, and skips none."""
_MOST_WAITING_FRAMES = 4
_TIMED_FRAMES, _TIMED_SECONDS = 256, 1.5
"""The rate is taken over at most so many frames, and so long."""
_CHECK_SECONDS, _PROMPT_SECONDS = 3, 0.5
"""The time between checks, which are slow: as a rule, and in a lull or after a change."""
_FINISHING_SECONDS = 1
"""The time given to frames that still wait when the input ends."""


class Session:
    """A live run, from the first bucket to the last. `dynghost.live` returns it when it has ended.

    Args:
        camera: Reconstructs the frames, unless the demo's `rig` has changed its patterns.
        rig: The demo's, or None if buckets are read.
        warned: Is given a line when a warning first comes up.

    Attributes:
        ended: Set by the end of the input, by an error, or by whoever wants the run to stop.
        error: What ended the run, if it failed.
        frames: How many were received; `shown` of them were reconstructed, and `skipped` were
            passed over to keep up.
        lost: How many buckets had no reading.
        garbled: How many lines could not be read; `heading` more stood above the first bucket.
        warnings: The reasons to doubt the latest frames.
        display: The page's pictures and charts.
    """

    def __init__(
        self, camera: Reconstructor, rig: DemoRig | None, warned: Callable[[str], None]
    ) -> None:
        self.camera, self.rig, self.ended = camera, rig, threading.Event()
        self.record: GrowingRecording | DeferredRecording | None = None
        self.error: BaseException | None = None
        self.frames = self.lost = self.skipped = self.garbled = self.heading = self.shown = 0
        self.warnings: list[str] = []
        self._mended: list[str] = []
        self._waiting: deque[MeasuredFrame] = deque()
        self._changed, self._writing = threading.Condition(), threading.Lock()
        self.display, self._times = Display(), deque[float](maxlen=_TIMED_FRAMES)
        self._level, self._noise, self._notice = math.nan, math.nan, ""
        self._unchecked: tuple[Reconstruction, list[str]] | None = None
        self._unshown: tuple[Reconstruction, Mapping[str, Array], bool] | None = None
        self._checked, self._checked_notice = time.monotonic(), ""
        self._warned, self._warned_of, self._closed = warned, set[str](), False
        self._worker = threading.Thread(
            target=self._run_or_end, args=[self._reconstruct], daemon=True
        )

    def start(self, read: Callable[[], None] | None) -> None:
        """Start reconstructing, and run `read`, if any, in a thread that may block for ever."""
        self._worker.start()
        if read:
            threading.Thread(target=self._run_or_end, args=[read], daemon=True).start()

    def close(self) -> None:
        """End the run, close its recording, and wait for the last frames."""
        self.ended.set()
        with self._writing:
            if self.record:
                self._run_or_end(self.record.close)
        if self._worker.ident:
            self._worker.join()
        self._closed = True

    def read(self, lines: LineParser, source: Iterable[bytes]) -> None:
        """Parse, record and queue everything that `source` gives."""
        for data in source:
            rows, self.garbled, self.heading = lines.feed(data), lines.garbled, lines.heading
            self._receive(rows, lines.stacked(lines.pending), map(MeasuredFrame, rows))
            with self._writing:
                if self.record and lines.surplus and not self.ended.is_set():
                    places, readings = zip(*lines.surplus, strict=True)
                    self.record.set_aside(np.column_stack([places, lines.stacked(readings)]))
            lines.surplus.clear()

    def state(self) -> dict[str, Any]:
        """What the page shows beside the pictures."""
        times, history = list(self._times), self.display.history()
        times = [t for t in times[:-2] if times[-1] - t < _TIMED_SECONDS] + times[-2:]
        idle = not times or time.monotonic() - times[-1] > 2 + times[-1] - times[-2:][0]
        status = "waiting" if idle else "running"
        if self._closed:
            status = "failed" if self.error else "ended"
        running = status == "running" and len(times) > 1
        figures = {
            "sharpness": (history and history[-1][1]) or math.nan,
            "level": self._level,
            "noise": self._noise,
            "rate": (len(times) - 1) / max(times[-1] - times[0], 1e-3) if running else math.nan,
        }
        numbers = {
            name: "–" if math.isnan(value) else f"{value:.{4 if name == 'level' else 3}g}"
            for name, value in figures.items()
        }
        numbers |= {name: vars(self)[name] for name in ("frames", "skipped", "garbled", "lost")}
        schedule = self.camera.schedule
        return {
            "status": status,
            "failure": _cause(self.error) if status == "failed" else "",
            "warnings": list(map(sentence, self.warnings)),
            "repairs": list(map(sentence, self.camera.repairs)),
            "mended": self._mended,
            "notice": self._notice,
            "patterns": f"{schedule.count} patterns of {dimensions(schedule.shape)} a frame",
            "history": history,
            "numbers": numbers,
            "controls": self.rig.controls._asdict() if self.rig else {},
        }

    def _run_or_end(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self.error = self.error or error
        finally:
            self.ended.set()

    def _receive(self, rows: Array, pending: Array, measured: Iterable[MeasuredFrame]) -> None:
        with self._writing:
            if self.ended.is_set():
                return
            if self.record and (len(rows) or len(pending)):
                last = np.full((min(len(pending), 1), *rows.shape[1:]), np.nan)
                last.reshape(-1, *rows.shape[2:])[: len(pending)] = pending
                self.record.write(self.frames, np.vstack([rows, last]))
        self.frames, self.lost = self.frames + len(rows), self.lost + int(np.isnan(rows).sum())
        self._level = nan_mean(rows[-1]) if len(rows) else self._level
        sets = self.camera.schedule.sets
        with self._changed:
            self._waiting += measured
            # In whole rounds, so that each frame still meets its own set of patterns.
            for _ in range(max(0, len(self._waiting) - _MOST_WAITING_FRAMES) // sets * sets):
                self._waiting.popleft()
                self.skipped += 1
            self._changed.notify()

    def _reconstruct(self) -> None:
        due = time.monotonic()
        while not self.ended.is_set():
            if self.rig:
                due = max(due + 1 / DEMO_RATE, time.monotonic() - 0.2)
                self.ended.wait(due - time.monotonic())
                measured, self.camera = self.rig.measure(), self.rig.camera
                self._receive(measured.buckets[None], np.empty(0), [measured])
            self._reconstruct_next()
            if self.display.due:
                self._show()
            now = time.monotonic()
            lull = bool(self._times) and now - self._times[-1] > _PROMPT_SECONDS
            prompt = lull or self._notice != self._checked_notice
            if now - self._checked > (_PROMPT_SECONDS if prompt else _CHECK_SECONDS):
                self._check()
        due = time.monotonic() + _FINISHING_SECONDS
        while self._waiting and time.monotonic() < due:
            self._reconstruct_next()
        self._show()
        self._check()

    def _reconstruct_next(self) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, 0.05):
                return
            buckets, pictures, saturated = self._waiting.popleft()
        result = self.camera.push(buckets, hurry=bool(self.rig or self.skipped))
        if saturated is None:
            saturated = saturation(torch.from_numpy(buckets.T), self.camera.detector)
        blank = "No buckets in this frame" if np.isnan(buckets).all() else ""
        self._notice = "Saturated: too much light" if saturated else blank
        self.display.add(nan_mean(buckets), bool(result.repairs))
        self._unshown = result, pictures, bool(blank)
        self._mended = list(dict.fromkeys(repair.kind.name.lower() for repair in result.repairs))
        self._times.append(time.monotonic())
        self._unchecked, self.shown = (result, saturated), self.shown + 1

    def _show(self) -> None:
        """Only a frame that is shown has its uncertainty worked out."""
        if self._unshown is None:
            return
        (result, pictures, blank), self._unshown = self._unshown, None
        self._noise = (
            math.nan if result.noise_std is None or blank else float(np.median(result.noise_std))
        )
        shown = Portrayal(Planes(result.axis))
        errors = {} if result.std is None else {"std": shown.errors(result.std, result.frames)}
        frames = {"picture": shown.pictures(result.frames), **errors, **pictures}
        self.display.show(frames, blank, busy=bool(self.rig or self._waiting))

    def _check(self) -> None:
        """Renew the warnings. They stand until later frames give none, whatever else happens."""
        if self._unchecked is None:
            return
        (result, saturated), self._unchecked = self._unchecked, None
        self.warnings = list(dict.fromkeys([*saturated, *map(str, result.doubts)]))
        self._checked, self._checked_notice = time.monotonic(), self._notice
        for warning in self.warnings:
            self._warn_once(f"Warning: {warning}")

    def _warn_once(self, line: str) -> None:
        # The same line with other numbers, every few seconds, would bury the rest.
        if (gist := re.sub(r"[-\d.]+", "", line)) not in self._warned_of:
            self._warned_of.add(gist)
            self._warned(line)


def _cause(error: BaseException | None) -> str:
    return sentence(error if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
