"""One live run: a thread that takes every bucket, and one that reconstructs what it can."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dynghost.files.arrays import Array
from dynghost.files.exports import grey_range
from dynghost.pipeline.camera import Reconstructor
from dynghost.recordings import Reconstruction
from dynghost.recordings.growing import GrowingRecording
from dynghost.views.live.lines import Lines
from dynghost.views.live.rig import DemoRig
from dynghost.views.web import picture

DEMO_RATE = 30
_BACKLOG, _CHECK_SECONDS = 4, 3


class Session:
    """`ended` is set by the end of the input, by `error`, or by whoever wants it to stop."""

    def __init__(self, camera: Reconstructor, rig: DemoRig | None) -> None:
        self.camera, self.rig, self.ended = camera, rig, threading.Event()
        self.record: GrowingRecording | None = None
        self.error: BaseException | None = None
        self.frames = self.lost = self.skipped = self.garbled = self.heading = self.shown = 0
        self._waiting: deque[tuple[Array, Array | None]] = deque()
        self._changed, self._writing = threading.Condition(), threading.Lock()
        self._latest: tuple[Reconstruction, dict[str, Array]] | None = None
        self._levels, self._times = deque[float | None](maxlen=150), deque[float](maxlen=45)
        self._whites: dict[str, float] = {}
        self._doubts, self._checked = "", time.monotonic()
        self._worker = threading.Thread(target=self._guarded, args=[self._reconstruct], daemon=True)

    def start(self, read: Callable[[], None] | None) -> None:
        """`read` may be stuck at the end, and is left so. The demo's rig needs no thread."""
        self._worker.start()
        if read:
            threading.Thread(target=self._guarded, args=[read], daemon=True).start()

    def close(self) -> None:
        self.ended.set()
        with self._writing:
            if self.record:
                self.record.close()
        if self._worker.ident:
            self._worker.join()

    def read(self, lines: Lines, source: Iterable[bytes]) -> None:
        for data in source:
            rows, self.garbled, self.heading = lines.feed(data), lines.garbled, lines.heading
            self._receive(rows, lines.pending)

    def state(self) -> dict[str, Any]:
        """What the page shows."""
        panels, result = {}, None
        if self._latest is not None:
            result, frames = self._latest
            for name, frame in frames.items():
                white = self._white("picture" if name in ("dgi", "truth") else name, frames)
                note = f"white is {white:.3g}"
                panels[name] = {
                    "picture": picture(frame * np.sign(white), 0, abs(white)),
                    "note": note,
                }
        levels, times = list(self._levels), list(self._times)
        idle = not times or time.monotonic() - times[-1] > 2 + times[-1] - times[-2:][0]
        rate = 0 if idle or len(times) < 2 else (len(times) - 1) / (times[-1] - times[0])
        numbers = {
            "level": f"{levels[-1]:.4g}" if levels and levels[-1] is not None else "–",
            "noise": f"{result.noise_std:.3g}" if result and result.noise_std is not None else "–",
            "rate": f"{rate:.1f}",
            **{name: vars(self)[name] for name in ("frames", "skipped", "garbled", "lost")},
        }
        status = "Waiting for buckets." if idle else self._doubts
        return {"panels": panels, "numbers": numbers, "levels": levels, "status": status}

    def _white(self, name: str, frames: dict[str, Array]) -> float:
        """It follows the frames slowly, so that the picture doesn't flicker."""
        sample = np.nan_to_num(frames[name][::3, ::3], posinf=0)
        sign = math.copysign(1, sample.mean())
        wanted = sign * grey_range(sample * sign)[1]
        white = self._whites.get(name, wanted)
        steady = 0.25 * abs(white) < wanted * math.copysign(1, white) < 4 * abs(white)
        self._whites[name] = white + 0.05 * (wanted - white) if steady else wanted
        return self._whites[name]

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self.error = self.error or error
        finally:
            self.ended.set()

    def _receive(self, rows: Array, pending: list[float], scene: Array | None = None) -> None:
        with self._writing:
            if self.ended.is_set():
                return
            if self.record and (len(rows) or pending):
                last = np.pad(pending, (0, -len(pending) % rows.shape[1]), constant_values=np.nan)
                self.record.write(self.frames, np.vstack([rows, last.reshape(-1, rows.shape[1])]))
        self.frames, self.lost = self.frames + len(rows), self.lost + int(np.isnan(rows).sum())
        self._levels += [None if np.isnan(r).all() else float(np.nanmean(r)) for r in rows[-150:]]
        sets = self.camera.schedule.sets
        with self._changed:
            self._waiting += [(row, scene) for row in rows]
            # In whole rounds, so that each frame still meets its own set of patterns.
            for _ in range(max(0, len(self._waiting) - _BACKLOG) // sets * sets):
                self._waiting.popleft()
                self.skipped += 1
            self._changed.notify()

    def _reconstruct(self) -> None:
        rig, due, controls = self.rig, time.monotonic(), None
        while not self.ended.is_set():
            if rig:
                due = max(due + 1 / DEMO_RATE, time.monotonic() - 0.2)
                self.ended.wait(due - time.monotonic())
                if controls != rig.controls[:2] and self.frames % rig.schedule.sets == 0:
                    controls = rig.controls[:2]
                    self.camera.reset()
                buckets, scene = rig.measure()
                self._receive(buckets[None], [], scene)
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting, 0.05):
                    continue
                row, truth = self._waiting.popleft()
            self._show(row, truth)

    def _show(self, row: Array, truth: Array | None) -> None:
        result = self.camera.push(row, hurry=bool(self.rig or self.skipped))
        frames = {"picture": result.frames} | ({} if result.std is None else {"std": result.std})
        if self.rig and truth is not None:
            frames |= {"dgi": self.rig.dgi.push(row).frames, "truth": truth}
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            self._doubts = " ".join(f"Warning: {doubt}." for doubt in result.doubts)
            self._checked = time.monotonic()
        self._times.append(time.monotonic())
        self._latest, self.shown = (result, frames), self.shown + 1
