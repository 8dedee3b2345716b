"""`live`: from options to a running page."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

import dynghost
from dynghost.detectors import PhotonCounter
from dynghost.devices import one_core
from dynghost.errors import InputError, check_number
from dynghost.files.access import PathLike, check_new, check_output
from dynghost.files.channels import channel_names
from dynghost.options.definitions import LiveOptions
from dynghost.options.signatures import take_options, takes_options
from dynghost.patterns import load_patterns
from dynghost.patterns.sources import Storage
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.reconstruction import read_flat
from dynghost.pipeline.rivals import rivals_of
from dynghost.pipeline.simulation import stored_patterns
from dynghost.precision import single_precision
from dynghost.recordings import Recording
from dynghost.recordings.growing import DeferredRecording, GrowingRecording
from dynghost.recordings.options import FileOptions
from dynghost.recordings.recording import SUFFIXES
from dynghost.recordings.tags.recognition import refuse_tags
from dynghost.views.live.channel_lines import ChannelLineParser
from dynghost.views.live.lines import LineParser, SyncedLineParser, from_growing_file, from_pipe
from dynghost.views.live.rig import DemoRig
from dynghost.views.live.server import listen, serving
from dynghost.views.live.session import Session
from dynghost.views.web import colours, render


@takes_options
@single_precision()
def live(
    source: PathLike | None = None,
    patterns: Any = None,
    *,
    demo: bool = False,
    record: PathLike | None = None,
    host: str = "127.0.0.1",
    port: int = 8642,
    seconds: float | None = None,
    started: Callable[[str], None] = print,
    warned: Callable[[str], None] = lambda line: print(line, file=sys.stderr),
    **options: Unpack[LiveOptions],
) -> Session:
    """Show buckets as video in a browser while they arrive, until they end or Ctrl-C.

    In a notebook, interrupting the kernel is Ctrl-C.

    Args:
        source: A text file that grows, or None or "-" for standard input. Each line has one
            bucket, or the M buckets of a frame, in any unit. With `channels`, a bucket is a
            value for each.
        patterns: (M, H, W) or (P, M, H, W), a file or a spec.
        demo: Run a simulated rig, with controls on the page.
        record: A new .h5 file that keeps every bucket.
        host: The address to listen on.
        port: 0 takes any free one.
        seconds: Stop after this long.
        started: Is given the page's address.
        warned: Is given a line for each new warning.

    Returns:
        The ended session, which has counted its `frames`, `lost` buckets and `garbled` lines.

    Example:
        >>> run = live(None, "random:size=8", demo=True, method="dgi", port=0, seconds=0.1)
        http://127.0.0.1:...
    """
    given = dict[str, Any](options)
    file = None if source is None or os.fspath(source) == "-" else Path(source)
    _check(file, patterns, demo, record, given)
    check_number("port", port, 0, 65535, whole=True)
    if seconds is not None:
        check_number("seconds", seconds, 0, above=True)
    with listen(host, port) as listener:
        patterns, label = ("speckle", "Speckle") if patterns is None else (patterns, "Your own")
        schedule = load_patterns(patterns, storage=(storage := take_options(Storage, given)))
        schedule = schedule.windowed(given.pop("window", None))
        if "flat" in given:
            detector = dynghost.detector(given.get("detector", "analog"))
            reading = FileOptions(channels=given.get("channels"))
            given["flat"] = read_flat(given["flat"], reading, None, schedule, detector)
        if demo:  # It has no faults, and the search would slow it.
            given["as_recorded"] = True
        if (sync := given.pop("sync", None)) is not None:
            if "start" in given:
                raise InputError("--sync gives the start; leave out --start")
            given["start"] = 0
        camera = Reconstructor(schedule, **given)
        camera.rivals = rivals_of(patterns, schedule, storage)
        rig = DemoRig(camera, label, given, recorded=record is not None) if demo else None
        session = Session(camera, rig, warned)
        name = "a simulated rig" if demo else str(file or "standard input")
        stream = name, schedule.count, isinstance(camera.detector, PhotonCounter)
        if (keys := channel_names(given.get("channels"))) is not None:
            lines: LineParser = ChannelLineParser(*stream, keys, sync, schedule.length)
        elif sync is not None:
            lines = SyncedLineParser(*stream, sync, schedule.length)
        else:
            lines = LineParser(*stream)
        data = from_growing_file(file, session.ended) if file else from_pipe(0)
        with _interruptible(session):
            if record is not None:
                start = partial(
                    Recording,
                    channels=given.get("channels"),
                    wavelengths=given.get("wavelengths"),
                    patterns=stored_patterns(patterns, schedule, 1),
                    detector=camera.detector,
                    settings={
                        "dynghost": dynghost.__version__,
                        **({"scene": "shapes"} if demo else {}),
                    },
                    steps=schedule.steps,
                )
                session.record = (
                    GrowingRecording(Path(record), start(np.empty((0, schedule.count))))
                    if keys is None
                    else DeferredRecording(Path(record), start)
                )
            shown = (
                "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            )
            with (
                serving(listener, host, session, _page(session, name)),
                contextlib.closing(session),
            ):
                session.start(None if demo else lambda: session.read(lines, data))
                started(f"http://{shown}:{listener.getsockname()[1]}/")
                end = time.monotonic() + (seconds or math.inf)
                # In short waits, since Windows delivers Ctrl-C only between them.
                while time.monotonic() < end and not session.ended.is_set():
                    time.sleep(0.05)
    if session.error:
        raise session.error
    return session


def _check(
    file: Path | None, patterns: Any, demo: bool, record: PathLike | None, options: dict[str, Any]
) -> None:
    if demo and (file or options.keys() & {"detector", "start", "lag", "sync", "channels"}):
        raise InputError("the demo has its own buckets and detectors; leave out --demo, or those")
    if not demo and patterns is None:
        raise InputError("name the rig's patterns with --patterns, or try --demo")
    if file and (not os.path.exists(file) or os.path.isdir(file)):
        raise InputError(f"{file}: no such file; start the program that writes it first")
    if file and os.path.isfile(file):
        refuse_tags(file, str(file), "live can't count them, so use dynghost reconstruct")
    if record is not None:
        check_new(Path(record))
        check_output(Path(record), SUFFIXES)


@contextlib.contextmanager
def _interruptible(session: Session) -> Iterator[None]:
    """Ctrl-C and a request to terminate end the run as the end of its input does."""
    own = threading.current_thread() is threading.main_thread()
    stops = [signal.SIGINT, signal.SIGTERM] * own
    before = [signal.signal(stop, lambda *_: session.ended.set()) for stop in stops]
    try:
        with one_core():  # The browser needs the other.
            yield
    finally:
        for stop, handler in zip(stops, before, strict=True):
            signal.signal(stop, handler)


def _page(session: Session, name: str) -> str:
    method, rig = session.camera.settings["method"], session.rig
    kept = f", recording to {session.record.path}" if session.record else ""
    return render(
        "live.html",
        source=f"From {name}{kept}",
        method=method,
        size=session.camera.schedule.shape,
        uncertain=method in ("gp", "unrolled"),
        rig=rig,
        colours=colours(None),
    )
