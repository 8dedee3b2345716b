"""The live view's rate. Run it while nothing else does."""

import subprocess
import tempfile
import time
from unittest import mock

from common import parser, run

import dynghost
from dynghost.views.live.display import Display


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
    run({"live": live}, parser(__doc__, ["live"]).parse_args())
