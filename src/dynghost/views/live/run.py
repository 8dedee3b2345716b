"""`live`: from options to a running page."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dynghost
from dynghost.detectors import PhotonCounter
from dynghost.errors import InputError, check_number, dimensions
from dynghost.files.access import PathLike, check_new, check_output
from dynghost.patterns import load_patterns
from dynghost.patterns.sources import Storage
from dynghost.pipeline.camera import Reconstructor
from dynghost.pipeline.reconstruction import take_options
from dynghost.pipeline.simulation import stored_patterns
from dynghost.precision import single_precision
from dynghost.recordings import Recording
from dynghost.recordings.growing import GrowingRecording
from dynghost.recordings.recording import SUFFIXES
from dynghost.views.live.lines import Lines, from_growing_file, from_pipe
from dynghost.views.live.rig import DemoRig
from dynghost.views.live.server import listen, serve
from dynghost.views.live.session import Session
from dynghost.views.web import render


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
    **options: Any,
) -> Session:
    """Show buckets from a growing file, or from standard input, until they end or Ctrl-C.

    `started` is given the page's address. The other options are those of `reconstruct`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    file = None if source is None or os.fspath(source) == "-" else Path(source)
    _check(file, patterns, demo, record, options)
    check_number("port", port, 0, 65535, whole=True)
    if seconds is not None:
        check_number("seconds", seconds, 0, above=True)
    with listen(host, port) as listener:
        patterns = "speckle" if patterns is None else patterns
        schedule = load_patterns(patterns, storage=take_options(Storage, options))
        camera, rig = Reconstructor(schedule, **options), DemoRig(schedule) if demo else None
        session = Session(camera, rig)
        name = "a simulated rig" if demo else str(file or "standard input")
        lines = Lines(name, schedule.count, isinstance(camera.detector, PhotonCounter))
        data = from_growing_file(file, session.ended) if file else from_pipe(0)
        with _running(session):
            if record is not None:
                start = Recording(
                    np.empty((0, schedule.count)),
                    stored_patterns(patterns, schedule, 1),
                    detector=camera.detector,
                    settings={"dynghost": dynghost.__version__},
                    steps=schedule.steps,
                )
                session.record = GrowingRecording(Path(record), start)
            shown = (
                "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            )
            session.start(None if demo else lambda: session.read(lines, data))
            started(f"http://{shown}:{listener.getsockname()[1]}/")
            asyncio.run(serve(listener, host, session, lambda: _page(session, name), seconds))
    if session.error:
        raise session.error
    return session


def _check(
    file: Path | None, patterns: Any, demo: bool, record: PathLike | None, options: dict[str, Any]
) -> None:
    if demo and (file or "detector" in options):
        raise InputError("the demo has its own buckets and detectors; leave out --demo, or those")
    if not demo and patterns is None:
        raise InputError("name the rig's patterns with --patterns, or try --demo")
    if file and (not os.path.exists(file) or os.path.isdir(file)):
        raise InputError(f"{file}: no such file; start the program that writes it first")
    if record is not None:
        check_new(Path(record))
        check_output(Path(record), SUFFIXES)


@contextlib.contextmanager
def _running(session: Session) -> Iterator[None]:
    """Ctrl-C and a request to terminate end the run as the end of its input does."""
    own = threading.current_thread() is threading.main_thread()
    stops = [signal.SIGINT, signal.SIGTERM] * own
    before = [signal.signal(stop, lambda *_: session.ended.set()) for stop in stops]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # One frame is too small to share out, and the browser needs a core.
    try:
        yield
    finally:
        session.close()
        torch.set_num_threads(threads)
        for stop, handler in zip(stops, before, strict=True):
            signal.signal(stop, handler)


def _page(session: Session, name: str) -> str:
    camera, rig = session.camera, session.rig
    method, schedule = camera.settings["method"], camera.schedule
    panels = {"picture": method} | (
        {"std": "uncertainty (std)"} if method in ("gp", "unrolled") else {}
    )
    kept = f", recording to {session.record.path}" if session.record else ""
    return render(
        "live.html",
        summary=f"From {name}: {schedule.count} patterns of {dimensions(schedule.shape)}{kept}",
        panels=panels | ({"dgi": "dgi, to compare", "truth": "the scene"} if rig else {}),
        controls=rig and rig.controls,
        detectors=list(DemoRig.detectors),
    )
