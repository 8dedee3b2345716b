"""Time and memory. Run it while nothing else does."""

import subprocess
import tempfile
import time
from unittest import mock

import torch
from common import parser, run, seconds
from torch.utils.flop_counter import FlopCounterMode

import dynghost
from dynghost.views.live.display import Display


def unit():
    """The milliseconds a frame of the plainest linear method."""
    a, b = torch.rand(8, 188), torch.rand(188, 65536)
    return 1e3 * seconds(lambda: a @ b, 51) / 8


def each_frame(camera, buckets, repeats=7):
    camera(buckets)
    return 1e3 * seconds(lambda: camera(buckets), repeats) / len(buckets)


def cost(options):
    patterns, one = dynghost.make_patterns("fibre"), unit()
    buckets = dynghost.simulate("shapes", patterns, snr=30, frames=64).buckets
    yield (
        f"ms a frame (units of {one:.2f} ms)",
        "8 frames",
        "64 frames",
        "`push`",
        "Prepare, s",
        "MFLOP a frame",
    )
    for method in ("gp", "unrolled"):
        prepared = seconds(lambda m=method: dynghost.Reconstructor(patterns, m), 3)
        camera = dynghost.Reconstructor(patterns, method)
        times = [each_frame(camera, part) for part in (buckets[:8], buckets)]
        times.append(1e3 * seconds(lambda c=camera: [c.push(row) for row in buckets], 3) / 64)
        with FlopCounterMode(display=False) as counter:
            camera(buckets)
        cells = (f"{ms:.2f} ({ms / one:.1f})" for ms in times)
        yield method, *cells, f"{prepared:.2f}", f"{counter.get_total_flops() / 64e6:.0f}"


def live(options):
    """With Chromium showing the page on the same cores. A driver would take time of its own."""
    calls, browsers = {"add": [], "pictures": []}, []

    def counted(name):
        method = getattr(Display, name)

        def call(*given):
            calls[name].append(time.monotonic())
            return method(*given)

        return mock.patch.object(Display, name, call)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        words = ["chromium", "--headless", "--no-sandbox", "--remote-debugging-port=0"]
        words.append(f"--user-data-dir={profile}")

        def show(address):
            browsers.append(subprocess.Popen([*words, address], stderr=subprocess.DEVNULL))

        with counted("add"), counted("pictures"):
            dynghost.live(demo=True, port=0, seconds=9, started=show)
        browsers[0].terminate()
        browsers[0].wait()
    since = calls["add"][-1] - 5
    yield "`live --demo`, frames a second", "Reconstructed", "Shown"
    yield "Over 5 s", *(f"{sum(t > since for t in times) / 5:.1f}" for times in calls.values())


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (cost, live)}
    run(PARTS, parser(__doc__, PARTS).parse_args())
